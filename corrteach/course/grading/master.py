"""A master notebook: its questions, and which notebooks and cells were made from it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from corrteach.course.handout import digest, labels, student_version
from corrteach.course.notebooks import Json, files_used, notebook_json, notebooks_in
from corrteach.errors import InputError

Role = Literal["text", "setup", "free", "answer", "test"]
"""A set-up cell is locked; a free cell is code that the student may change."""

_STAMPS_OF_0_2 = {
    "aed4fc83c3ac6f41": "00_primer",
    "a366319afae1e2d8": "01_hierarchical_grouse",
    "80875119272d3ad8": "02_good_properties",
    "73410d7cb8e433a8": "03_phylogenetic_comparative",
    "92587bdcecfa91ac": "04_phylogenetic_community",
    "eea692dfab3c4bec": "05_counts",
    "a5afe648477a1533": "06_paired_designs",
    "5de8b1710d2d59b7": "07_comparative_meta_analysis",
}
"""Version 0.2 stamped a hand-out with its digest alone, and not with its master's name."""


@dataclass(frozen=True)
class Cell:
    """A cell of a master."""

    role: Role
    name: str
    """nbgrader's grade_id, or else the cell's id."""
    id: str | None
    source: str
    released: str
    """The source as the student received it."""
    heading: str
    points: float
    extra: bool
    """Whether it is tagged "extra": its points are then kept apart from the score."""
    is_study: bool
    """Whether it is tagged "study": its question may then run for much longer."""

    @property
    def hidden(self) -> str:
        """The code still to run once the visible part of a test has passed."""
        if self.source == self.released:
            return ""
        rest = self.source.removeprefix(self.released.rstrip())
        first_statement = re.search(r"(?m)^[ \t]*[^#\s]", rest)
        inside_a_block = first_statement and len(first_statement[0]) > 1
        return self.source if inside_a_block else rest


@dataclass(frozen=True)
class Master:
    """The questions of one exercise notebook."""

    name: str
    cells: tuple[Cell, ...]
    files: dict[Path, Path]
    manual_points: float
    """Points that nbgrader would leave for a person to award. They are not part of the score."""
    released: str
    """The digest of the students' copy."""

    @property
    def version(self) -> str:
        """Changes when anything that could change a mark does."""
        code = [
            (cell.name, cell.source, cell.points, cell.extra) for cell in self.cells if cell.role != "text"
        ]
        return fingerprint(repr(code).encode(), self.files)

    @property
    def tests(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.role == "test"]

    @property
    def max_score(self) -> float:
        return sum(test.points for test in self.tests if not test.extra)

    def answers_to(self, test: Cell) -> list[Cell]:
        """The last run of answer cells before a test."""
        answers: list[Cell] = []
        for cell in reversed(self.cells[: self.cells.index(test)]):
            if cell.role == "answer":
                answers.insert(0, cell)
            elif cell.role == "test" and answers:
                break
        return answers

    def title(self, test: Cell) -> str:
        """A question's heading, with its name if the heading alone does not single it out."""
        if sum(other.heading == test.heading for other in self.tests) == 1 and test.heading:
            return test.heading
        return f"{test.heading} ({test.name})" if test.heading else test.name

    def original_of(self, cell: Json) -> Cell | None:
        """The master's cell that a student's cell is, or is a copy of."""
        if labelled := self.labelled(cell):
            return labelled
        source = squeezed(cell["source"])
        same = [own for own in self.cells if source in (squeezed(own.released), squeezed(own.source))]
        return same[0] if source and len(same) == 1 else None

    def labelled(self, cell: Json) -> Cell | None:
        """The master's cell whose label a student's cell has. Colab moves the id into the metadata."""
        for label in (labels(cell).get("grade_id"), cell.get("id"), cell["metadata"].get("id")):
            for own in self.cells:
                if label and label in (own.name, own.id):
                    return own
        return None

    def names_asked(self, test: Cell) -> set[str]:
        """The variables and functions that a test expects of the student."""
        defined = set().union(*(names_defined(answer.source) for answer in self.answers_to(test)))
        return defined & set(re.findall(r"\w+", test.source))


def fingerprint(content: bytes, files: dict[Path, Path]) -> str:
    """A hash of a notebook with the files that it uses."""
    total = hashlib.sha256(content)
    for _, path in sorted(files.items()):
        total.update(path.read_bytes())
    return total.hexdigest()[:16]


def squeezed(source: str) -> str:
    """Source without its white space, which pasting and formatters change."""
    return "".join(source.split())


def names_defined(source: str) -> set[str]:
    """The names that code defines at its top level. It need not be valid Python."""
    pattern = r"(?m)^(?:(?:def|class) +(\w+)|(\w[\w, ]*)=(?!=))"
    return {name for match in re.findall(pattern, source) for name in re.findall(r"\w+", " ".join(match))}


def read_master(path: Path) -> Master:
    """Read one master."""
    notebook = notebook_json(path)
    handout = student_version(notebook, path.name)
    cells: list[Cell] = []
    heading, manual_points = "", 0.0
    for cell, released in zip(notebook["cells"], handout["cells"], strict=True):
        marks = labels(cell)
        role: Role
        if cell["cell_type"] != "code":
            role = "text"
            heading = (re.findall(r"(?m)^#+ +(.+)", released["source"]) or [heading])[-1].strip()
        elif marks.get("solution"):
            role = "answer"
        elif marks.get("grade"):
            role = "test"
        else:
            role = "setup" if marks.get("locked") else "free"
        points = float(marks.get("points", 0))
        manual_points += points * (role != "test")
        name = marks.get("grade_id") or cell.get("id") or f"cell-{len(cells) + 1}"
        extra, is_study = (tag in cell["metadata"].get("tags", ()) for tag in ("extra", "study"))
        sources = cell["source"], released["source"]
        cells.append(Cell(role, name, cell.get("id"), *sources, heading, points, extra, is_study))
    return Master(path.stem, tuple(cells), files_used(notebook, path.parent), manual_points, digest(handout))


def read_masters(folder: Path) -> list[Master]:
    """Read the notebooks in a folder that have tests."""
    masters = [master for master in map(read_master, notebooks_in(folder)) if master.tests]
    if not masters:
        raise InputError(
            f"No notebook in {folder} has a test cell. Mark one as nbgrader's 'Autograder tests'."
        )
    return masters


def recognise(notebook: Json, masters: Sequence[Master]) -> Master | None:
    """The master that a notebook was made from, judged by its contents and never by its file's name."""
    stamp = notebook["metadata"].get("corrteach")
    stamp = stamp if isinstance(stamp, dict) else {}
    released = str(stamp.get("released", ""))
    origin = str(stamp.get("master") or _STAMPS_OF_0_2.get(released, ""))
    code = [cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    defined = set().union(*map(names_defined, code))
    candidates = [
        (master.name == origin, evidence, -place)
        for place, master in enumerate(masters)
        if (evidence := _evidence(notebook, defined, master))
        and not _is_another_exercise(notebook, defined, master, origin, released)
    ]
    return masters[-max(candidates)[2]] if candidates else None


def _evidence(notebook: Json, defined: set[str], master: Master) -> int:
    """How much of this master is in a notebook; 0 if too little to call it this exercise."""
    sources = {squeezed(cell["source"]) for cell in notebook["cells"]}
    found = {own for cell in notebook["cells"] if (own := master.labelled(cell))}
    labelled = sum(cell.role in ("answer", "test") for cell in found)
    same = [cell for cell in master.cells if cell.released.strip() and squeezed(cell.released) in sources]
    text = sum(cell.role == "text" for cell in same)
    tests = sum(cell.role == "test" for cell in same)
    required = [test for test in master.tests if not test.extra]
    answered = sum(bool(master.names_asked(test) & defined) for test in required)
    # Labels alone are not enough, since any two assignments may both have a "q1".
    enough = (labelled and (text or answered)) or tests or 2 * answered > len(required)
    return labelled + text + tests + answered if enough else 0


def _is_another_exercise(
    notebook: Json, defined: set[str], master: Master, origin: str, released: str
) -> bool:
    """Whether the notebook only resembles the master, as a quiz that began as a copy of it does."""
    if released == master.released:
        return False
    kept = {test for test in master.tests if master.names_asked(test) & defined}
    foreign = reworded = 0
    for cell in notebook["cells"]:
        if cell["cell_type"] != "code" or not labels(cell).get("grade") or labels(cell).get("solution"):
            continue
        own = master.labelled(cell)
        asked = master.names_asked(own) if own else set()
        if own and (not asked or asked & {*defined, *re.findall(r"\w+", cell["source"])}):
            kept.add(own)
            reworded += squeezed(cell["source"]) not in (squeezed(own.released), squeezed(own.source))
        else:
            foreign += 1
    if origin == master.name:  # the master may have been corrected since, but not replaced
        return foreign > len(kept)
    missing = sum(test not in kept and not test.extra for test in master.tests)
    is_retitled = _title(master) not in squeezed("".join(cell["source"] for cell in notebook["cells"]))
    if origin:  # the master may have been renamed since, but no more
        return bool(foreign or missing or (reworded and is_retitled))
    if not released:  # an editor dropped the stamp, so what is missing or reworded may be the student's doing
        return bool(foreign) and (is_retitled or foreign + missing >= len(kept))
    return bool(foreign or missing or reworded) if is_retitled else foreign + missing > len(kept)


def _title(master: Master) -> str:
    text = "\n".join(cell.released for cell in master.cells if cell.role == "text")
    heading = re.search(r"(?m)^# +(.+)", text)
    return squeezed(heading[1]) if heading else ""
