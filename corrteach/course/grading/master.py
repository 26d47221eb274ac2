"""A master notebook: its questions, and which of its cells a student's cell is."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from corrteach.course.handout import digest, labels, student_version
from corrteach.course.notebooks import Json, files_used, notebook_json, notebooks_in
from corrteach.errors import InputError

Role = Literal["text", "setup", "free", "answer", "test"]
"""A set-up cell is locked; a free cell is code that the student may change."""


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
        cells.append(
            Cell(
                role,
                name,
                cell.get("id"),
                cell["source"],
                released["source"],
                heading,
                points,
                extra,
                is_study,
            )
        )
    return Master(path.stem, tuple(cells), files_used(notebook, path.parent), manual_points, digest(handout))


def read_masters(folder: Path) -> list[Master]:
    """Read the notebooks in a folder that have tests."""
    masters = [master for master in map(read_master, notebooks_in(folder)) if master.tests]
    if not masters:
        raise InputError(
            f"No notebook in {folder} has a test cell. Mark one as nbgrader's 'Autograder tests'."
        )
    return masters
