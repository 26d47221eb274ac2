"""Who a file's name says that it is from. Names that merely resemble each other are two students."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

NOTEBOOK_ENDING = re.compile(r"\.ipynb(\.txt|\.json)?$", re.IGNORECASE)
"""Browsers and mail programs add the second ending."""

_PLATFORMS = [
    (platform, re.compile(pattern))
    for platform, pattern in (
        ("Moodle", r"(?P<name>.*?)_(?P<id>\d+)_assignsubmission_[a-z]*_?(?P<file>.*)"),
        ("Blackboard", r"(?P<id>.+?_.+?)_attempt_\d{4}(-\d\d){5}_?(?P<file>.*)"),
        ("Brightspace", r"(?P<id>\d+)-\d+ - (?P<name>.+?) ?- [^-]*\b20\d\d\b[^-]*?( - (?P<file>.+))?"),
        ("Canvas", r"(LATE_)?(?P<id>anon_[0-9A-Za-z]{5})_([1-9]\d*_(?P<file>.+)|(link|text)\.html)"),
        (
            "Canvas",
            r"(?P<name>[^\W_A-Z]*)_(LATE_|late_)?(?P<id>[1-9]\d*)_([1-9]\d*_(?P<file>.+)|(link|text)\.html)",
        ),
    )
]
_ANYONES = re.compile(
    r"(re)?(submissions?|submitted)|(chapter|exercise|solution|assignment|notebook|answer|download|upload)s?"
    r"|hand|ins?|handins?|homework|hw|week|class|late|untitled|archive|desktop|gradebook"
    r"|copy|of|my|final|draft|old|new|backup|revised|version|v|\d{1,4}"
)
_SECTION = re.compile(
    r"(?i)(?<![a-z])(section|group|lab|cohort|class|(mon|tues|wednes|thurs|fri)day)(?![a-z])"
)


@dataclass(frozen=True)
class Student:
    """Whoever handed something in."""

    key: str
    """The same for two hand-ins only if they are surely one person's."""
    name: str
    id: str = ""
    platform: str = ""
    place: str = ""
    """The folder that their work came in, such as "section B", if its name tells classes apart."""

    @property
    def in_full(self) -> str:
        """A name to tell them from a namesake."""
        return f"{self.name} ({self.id or self.place})" if self.id or self.place else self.name


def from_platforms(paths: Sequence[Path], known: Collection[str]) -> dict[Path, tuple[Student, str]]:
    """For each of one folder's files that a platform named: the student, and the name that they gave it."""
    found = {}
    for path in paths:
        name = readable(path.name)
        for platform, pattern in _PLATFORMS:
            if match := pattern.fullmatch(name):
                id, person = match["id"], match.groupdict().get("name")
                key = f"{platform}:{id}"
                if platform == "Blackboard":
                    person = id = _blackboard_user(
                        path.with_name(name[: match.start("file")].rstrip("_") + ".txt"), id
                    )
                found[path] = Student(key, person or id, id, platform), match["file"] or name
                break
        slug = path.parent.name.removesuffix("submissions")
        if path.is_dir() and slug.endswith("-") and name.startswith(slug):
            user = name.removeprefix(slug)
            found[path] = Student(f"GitHub:{user.lower()}", user, user, "GitHub"), name
    # People name files like Canvas too: bio_501_1234567_quiz. But then the whole class has one "id".
    canvas = {student for student, _ in found.values() if student.platform == "Canvas"}
    is_download = len({it.id for it in canvas}) > 1 and len({it.name for it in canvas}) > 1
    doubtful = {
        it
        for it in canvas
        if it.id.isdigit() and not (is_download or it.key in known or (len(it.id) > 4 and it.name.isalpha()))
    }
    return {path: named for path, named in found.items() if named[0] not in doubtful}


def _blackboard_user(receipt: Path, title_and_user: str) -> str:
    """Both parts can hold a "_", so ask the receipt, whose first line is like "Name: Ana Silva (a_s)"."""
    first_line = (
        receipt.read_bytes()[:300].decode(errors="replace").partition("\n")[0] if receipt.is_file() else ""
    )
    user = first_line.strip().rpartition("(")[2].removesuffix(")")
    if user and title_and_user.endswith(f"_{user}"):
        return user
    return re.sub(r"^(.* )?[^_]*(_\d\d?)*_", "", title_and_user)


def readable(name: str) -> str:
    """One spelling for each accented letter (macOS has its own), and nothing that a terminal acts on."""
    name = unicodedata.normalize("NFC", name)
    return "".join("?" if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in name)


def stem(name: str) -> str:
    """A file's name without its ending."""
    return readable(re.sub(r"(?i)\.zip$", "", NOTEBOOK_ENDING.sub("", name)))


def without_exercise(name: str, exercises: Sequence[str]) -> str:
    """What is left of a name without the exercise's."""
    for exercise in sorted(exercises, key=len, reverse=True):
        name = (
            re.sub(rf"(?i)[\s_-]*(?<![^\W_]){re.escape(exercise)}(?![^\W_])[\s_-]*", " ", name).strip()
            or name
        )
    return name


def could_be_anyones(name: str, context: Sequence[str]) -> bool:
    """Whether a name has only words like "homework (2)", or those in ``context``. A number is a name."""
    given = {word for other in context for word in _words(other)}
    return not name.isdigit() and all(word in given or _ANYONES.fullmatch(word) for word in _words(name))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def is_section(name: str) -> bool:
    """Whether a folder is named like a part of a class."""
    return bool(_SECTION.search(name)) and name.lower() != "class"
