"""Who handed in what: files, folders and zip files, sorted by student."""

import contextlib
import hashlib
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from corrteach.course.grading.students import (
    NOTEBOOK_ENDING,
    Student,
    could_be_anyones,
    from_platforms,
    is_section,
    readable,
    stem,
    without_exercise,
)
from corrteach.errors import InputError

MAX_UNPACKED_BYTES = 2 * 10**9
"""For one zip file, with the zip files inside it."""
MAX_UNPACKED_FILES = 50_000
MAX_ZIP_DEPTH = 3

_CLUTTER = ("__MACOSX", "__pycache__", "site-packages", "node_modules")


@dataclass
class Entry:
    """A file, or a folder or zip file with what is in it."""

    path: Path
    label: str
    """Where it is, as the instructor would find it."""
    children: list["Entry"] | None = None
    problem: str = ""
    renamed: dict[str, Path] = field(default_factory=dict)
    """The files that came with it through a platform, by the names that the student gave them."""

    @property
    def name(self) -> str:
        return stem(self.path.name)

    @property
    def is_notebook(self) -> bool:
        return self.children is None and bool(NOTEBOOK_ENDING.search(self.path.name))

    @property
    def work(self) -> list["Entry"]:
        """What it holds that has a notebook in it, or may have had."""
        return [
            it for it in self.children or () if any(part.is_notebook or part.problem for part in it.walk())
        ]

    def walk(self) -> list["Entry"]:
        return [self, *(entry for child in self.children or () for entry in child.walk())]

    def digest(self) -> str:
        """A hash of the notebook, or of those inside."""
        total = hashlib.sha256()
        for entry in self.walk():
            if entry.is_notebook and os.access(entry.path, os.R_OK):
                with entry.path.open("rb") as file:
                    total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()[:16]


@dataclass
class _Allowance:
    size: int
    files: int


class Collector:
    """Finds the students in some paths. Zip files are unpacked into ``scratch``."""

    def __init__(
        self, exercises: Sequence[str], scratch: Path, out: Path, known: Collection[Student] = ()
    ) -> None:
        self.exercises, self.scratch, self.out = exercises, scratch, out.resolve()
        self.known = {word for student in known for word in (student.key, student.name, student.id) if word}
        self.skipped: list[str] = []
        """Files that are no notebook and no student's."""
        self._found: dict[str, tuple[Student, list[Entry]]] = {}

    def collect(self, paths: Sequence[Path]) -> dict[Student, list[Entry]]:
        """Each student, with all that they handed in."""
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(f"There is no file or folder {missing[0]}.")
        given = defaultdict(list)
        for path in dict.fromkeys(Path(os.path.abspath(path)) for path in paths):
            entry = self._read(path, readable(path.name) if path.is_file() or len(paths) > 1 else "")
            if entry.problem and len(paths) == 1:
                raise InputError(entry.problem)
            given[path.parent].append(entry)
        for parent, entries in given.items():
            for entry in self._add_from_platforms(entries):
                self._add_given(entry, parent, alone=len(paths) == 1)
        files = [entry for _, entries in self._found.values() for top in entries for entry in top.walk()]
        if not any(entry.is_notebook or entry.problem for entry in files):
            raise InputError(f"Found no notebook (.ipynb) in {', '.join(map(str, paths))}.")
        return dict(sorted(self._found.values(), key=lambda found: found[0].name))

    def _read(self, path: Path, label: str, allowance: _Allowance | None = None, depth: int = 0) -> Entry:
        entry, folder = Entry(path, label), path
        try:
            if path.suffix.lower() == ".zip" and path.is_file():
                entry.children = []
                allowance = allowance or _Allowance(MAX_UNPACKED_BYTES, MAX_UNPACKED_FILES)
                folder, depth = Path(tempfile.mkdtemp(dir=self.scratch)), depth + 1
                if depth > MAX_ZIP_DEPTH:
                    raise InputError(f"{label} is inside too many other zip files.")
                _unpack(path, folder, allowance)
            if folder.is_dir():
                entry.children = [
                    self._read(child, f"{label}/{readable(child.name)}".lstrip("/"), allowance, depth)
                    for child in sorted(folder.iterdir())
                    if self._is_handed_in(child)
                ]
        except (InputError, OSError) as error:
            entry.children, entry.problem = [], str(error)
        return entry

    def _is_handed_in(self, path: Path) -> bool:
        if path.name.startswith(".") or path.name in _CLUTTER:
            return False
        if path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()):
            return False  # a link to a folder above would never end
        if path.is_dir() and not any(path.rglob("*.[iI][pP][yY][nN][bB]*")):
            is_feedback = path.name == "feedback" and path.with_name("grades.csv").exists()
            holds_grades = self.out.is_relative_to(path.resolve()) or any(path.rglob("grades.csv"))
            return not (is_feedback or holds_grades)
        return True

    def _add_given(self, entry: Entry, parent: Path, alone: bool) -> None:
        """Add a path from the command line: a class, or one student's file or folder."""
        if entry.name == "exercises" or (entry.is_notebook and entry.name in self.exercises):
            owner = parent.parent if parent.name == "exercises" else parent
            if self._is_named(owner.name) and not is_section(owner.name) and not self._names_in(entry)[1:]:
                return self._add(entry, self._above(owner.parent), readable(owner.name))
        if entry.children is None:
            return self._add(entry, self._above(parent))
        as_released = all(it.is_notebook and it.name in self.exercises for it in entry.work)
        is_course = any(it.name == "exercises" for it in entry.work)
        is_known = self._is_named(entry.name) and entry.name in self.known
        if self._is_class(entry, alone) or (alone and not (as_released or is_course or is_known)):
            return self._add_class(entry, [parent.name] * is_section(parent.name))
        return self._add(entry, self._above(parent))

    def _above(self, folder: Path) -> list[str]:
        return [folder.parent.name] * is_section(folder.parent.name) + [folder.name]

    def _is_named(self, name: str, *context: str) -> bool:
        return not could_be_anyones(name, [*self.exercises, *context])

    def _names_in(self, folder: Entry) -> list[Entry]:
        """What a folder holds under names that could be people's, and are not just its own again."""
        named = []
        for child in folder.work:
            named += [child] if self._is_named(child.name, folder.name) else self._names_in(child)
        return named

    def _is_class(self, folder: Entry, alone: bool) -> bool:
        """Whether a folder holds several students. In doubt it does, since a row too many loses no mark."""
        if from_platforms([child.path for child in folder.children or ()], self.known):
            return True
        named = self._names_in(folder)
        if is_section(folder.name):
            return bool(named)
        if not self._is_named(folder.name):
            return bool(named) or (alone and not all(it.name in self.exercises for it in folder.work))
        if folder.name in self.known:
            return False
        return sum(alone or it.children is not None or it.name in self.known for it in named) > 1

    def _add_class(self, folder: Entry, above: list[str]) -> None:
        above, alone = [*above, folder.name], len(folder.work) == 1
        for child in self._add_from_platforms(folder.children or []):
            if child.children and self._is_class(child, alone):
                self._add_class(child, above)
            else:
                self._add(child, above)

    def _add_from_platforms(self, entries: list[Entry]) -> list[Entry]:
        """Add the entries that a platform named, and return the rest."""
        named = from_platforms([entry.path for entry in entries], self.known)
        together: dict[str, dict[str, Path]] = defaultdict(dict)
        for entry in entries:
            if entry.path in named:
                student, own_name = named[entry.path]
                self._found.setdefault(student.key, (student, []))[1].append(entry)
                is_canvas = student.platform == "Canvas"
                if entry.children is None:
                    entry.renamed = together[
                        student.key if is_canvas else entry.path.name.removesuffix(own_name)
                    ]
                    entry.renamed[own_name] = entry.path
                    if is_canvas:  # it calls a second upload of data.csv data-1.csv
                        entry.renamed.setdefault(re.sub(r"-\d+(?=\.\w+$)", "", own_name), entry.path)
        return [entry for entry in entries if entry.path not in named]

    def _add(self, entry: Entry, above: list[str], name: str = "") -> None:
        """Add a file or folder as a student's own. ``above`` names the folders that it came in."""
        if entry.children is None and not entry.is_notebook:
            self.skipped.append(entry.label)
            return
        name = name or entry.name
        folders = list(filter(is_section, above)) or list(filter(self._is_named, above))
        place = readable("/".join(folders))
        # Tomorrow's "homework.ipynb" is someone else's.
        key = f"{place}/{name}" if self._is_named(name) else f"{place}/{name}/{entry.digest()}"
        shown = without_exercise(name, self.exercises)
        student = Student(key, shown if self._is_named(shown) else name, place=place)
        self._found.setdefault(key, (student, []))[1].append(entry)


def _unpack(archive: Path, folder: Path, allowance: _Allowance) -> None:
    """Unpack under ``folder`` and nowhere else, whatever the members' names."""
    try:
        with zipfile.ZipFile(archive) as members:
            listed = members.infolist()
            size = sum(member.file_size for member in listed)
            if size > allowance.size or len(listed) > allowance.files:
                raise InputError(
                    f"{archive.name} unpacks to more than {MAX_UNPACKED_BYTES / 1e9:g} GB or "
                    f"{MAX_UNPACKED_FILES:,} files. Unpack it yourself, and grade the folder."
                )
            allowance.size -= size
            allowance.files -= len(listed)
            for member in listed:
                _unpack_member(members, member, folder)
    except InputError:
        raise
    except (zipfile.BadZipFile, RuntimeError, ValueError):
        raise InputError(f"{archive.name} is damaged. Download it again.") from None


def _unpack_member(members: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> None:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS and Linux write UTF-8 names without saying so
        decoded = name.encode("cp437", errors="replace").decode("utf-8", errors="replace")
        name = name if "\ufffd" in decoded else decoded
    forbidden = r'[<>:"|?*]' if os.name == "nt" else r"\x00"
    parts = [re.sub(forbidden, "_", part) for part in re.split(r"[/\\]", name) if part.strip(". ")]
    if member.is_dir() or not parts:
        with contextlib.suppress(OSError):
            folder.joinpath(*map(_shortened, parts)).mkdir(parents=True, exist_ok=True)
        return
    target = folder.joinpath(*map(_shortened, parts))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        while target.exists():  # a zip file can hold one name twice
            target = target.with_stem(f"{target.stem} (2)")
        copy = target.open("wb")
    except OSError:  # a path that this system cannot make: its owner is told that something is damaged
        with contextlib.suppress(OSError):
            next(path for path in target.parents if os.path.isdir(path)).joinpath("unreadable.ipynb").touch()
        return
    with copy:
        try:
            with members.open(member) as source:
                shutil.copyfileobj(source, copy)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError):
            copy.truncate(0)  # that student's row will say that the file is damaged


def _shortened(name: str) -> str:
    """A name that the disk can hold. A platform's prefix can take one past the limit."""
    raw = name.encode(errors="replace")
    if len(raw) <= 240:
        return name
    return (raw[:212] + hashlib.sha256(raw).hexdigest()[:8].encode() + raw[-20:]).decode(errors="ignore")
