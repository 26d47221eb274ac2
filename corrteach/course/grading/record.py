"""The record of attempts: a file to which lines are only ever added, and the rows that they add up to."""

import contextlib
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from corrteach.course.grading.marks import Mark, possible, total
from corrteach.course.grading.students import Student, readable
from corrteach.text import read_text

COLUMNS = ("student", "notebook", "score", "max_score", "note", "id")
REVISION = "revision"
"""The column that says which state of which row a line of the table was, before anyone edited it."""

Cells = dict[str, str]


@dataclass(frozen=True)
class Attempt:
    """One notebook, as one version of the master marked it. Without a ``file``, nothing was run."""

    marks: list[Mark]
    notes: list[str]
    label: str = ""
    file: str = ""
    """A hash of its bytes."""
    code: str = ""
    """A hash of its cells' text, which saving it again does not change."""
    master: str = ""


@dataclass
class Row:
    """One student's attempts at one exercise."""

    key: str
    exercise: str
    label: str = ""
    students: list[Student] = field(default_factory=list)
    """The identities that are known to be this one person."""
    attempts: list[Attempt] = field(default_factory=list)
    typed: Cells = field(default_factory=dict)
    """What the instructor has written in the table."""

    @property
    def graded(self) -> list[Attempt]:
        """The attempts that were run: for each notebook its best run under the last master to mark it."""
        standing: dict[str, Attempt] = {}
        for attempt in self.attempts:
            earlier = standing.get(attempt.code)
            if attempt.file and not (
                earlier and earlier.master == attempt.master and _rank(earlier) > _rank(attempt)
            ):
                standing[attempt.code] = attempt
        return list(standing.values())

    @property
    def best(self) -> Attempt:
        """The attempt that counts. Of equals, it is the last."""
        not_run = [attempt for attempt in self.attempts if not attempt.file]
        return max(reversed(not_run + self.graded), key=_rank)

    @property
    def marks(self) -> list[Mark]:
        """The best attempt's, with the best of any attempt at the extra tasks."""
        extra = max([self.best, *self.graded], key=lambda attempt: total(attempt.marks, extra=True))
        return [mark for mark in self.best.marks if not mark.extra] + [
            mark for mark in extra.marks if mark.extra
        ]

    @property
    def notes(self) -> list[str]:
        best, last = self.best, self.attempts[-1]
        notes = list(best.notes)
        if others := [f"{it.label} scored {total(it.marks):g}" for it in self.graded if it is not best]:
            counted = best.label or "the mark already in the table"
            notes.insert(
                0,
                f"counted {counted}, the highest scoring of {len(others) + 1} versions ({', '.join(others)})",
            )
        if best.file and best.master != next(it.master for it in reversed(self.attempts) if it.file):
            notes.append(f"{best.label} was marked by an earlier master: grade it again")
        if not last.file:
            notes += [f"later: {note}" for note in last.notes if note not in notes]
        return notes

    def _as_typed(self, mark: Mark) -> Mark:
        points = number_in(self.typed.get(column_of(mark.question), ""))
        return mark if points is None else replace(mark, points=points)

    def cells(self) -> Cells:
        """The row as the table shows it."""
        marks = [self._as_typed(mark) for mark in self.marks]
        cells = {
            "student": as_text(self.label),
            "notebook": as_text(self.exercise),
            "score": f"{total(marks):g}",
            "max_score": f"{possible(marks):g}",
            "note": as_text("; ".join(self.notes)),
            "id": as_text(next((it.id for it in reversed(self.students) if it.id), "")),
        }
        if any(mark.extra for mark in marks):
            cells["extra"] = f"{total(marks, extra=True):g}"
        cells |= {column_of(mark.question): f"{mark.points:g}" for mark in marks}
        cells |= self.typed
        # The letter keeps a spreadsheet from reading it as a number.
        return cells | {REVISION: "r" + hashlib.sha256(repr((self.key, cells)).encode()).hexdigest()[:10]}


def _rank(attempt: Attempt) -> tuple[float, float, bool, int]:
    marks = attempt.marks
    return (
        total(marks),
        total(marks, extra=True),
        bool(attempt.file),
        bool(attempt.file) * sum(it.attempted for it in marks),
    )


def column_of(question: str) -> str:
    """The table's column for a question's points."""
    return f"question-{question}" if question in (*COLUMNS, "extra", REVISION) else as_text(question)


def csv_readings(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """A file's lines under each separator with which a spreadsheet may have saved it."""
    text = re.sub(r"\Asep=.\n", "", read_text(path))
    for separator in ",;\t":
        with contextlib.suppress(csv.Error):
            yield separator, list(csv.reader(io.StringIO(text), delimiter=separator))


def number_in(cell: str) -> float | None:
    """The number that a spreadsheet's cell holds, with either decimal mark."""
    is_number = re.fullmatch(r"\s*-?\d+([.,]\d+)?([eE]\+\d+)?\s*", cell)
    return float(cell.replace(",", ".")) if is_number else None


def as_text(value: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    value = readable(value)
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value


class Record:
    """A JSON object a line, which gives one row a student, an attempt, typed cells or another row."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[str, Row] = {}
        self.cells: dict[str, Cells] = {}
        """How each row that has an attempt stands now."""
        self.history: dict[str, tuple[str, Cells]] = {}
        """Every state that a row has been in, by its revision."""
        self._merged: dict[str, str] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                self._apply(json.loads(line))
            except (ValueError, KeyError, TypeError):  # a line cut short by a crash; the table has the rest
                continue

    def row(self, key: str) -> Row:
        """The row with this key, or the one that it has become part of."""
        while key in self._merged:
            key = self._merged[key]
        return self.rows[key]

    def add(self, key: str, **change: Any) -> Row:
        """Change a row, first on the disk."""
        line = json.dumps({"row": key, **change}, default=asdict)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            is_cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_cut_short + line.encode() + b"\n")
        return self._apply(json.loads(line))

    def _apply(self, change: dict[str, Any]) -> Row:
        if "exercise" in change:
            self._merged.pop(change["row"], None)
            self.rows.setdefault(change["row"], Row(change["row"], change["exercise"]))
        row = self.row(change["row"])
        row.label = change.get("label", row.label)
        if "student" in change:
            row.students.append(Student(**change["student"]))
        if attempt := change.get("attempt"):
            row.attempts.append(Attempt(**attempt | {"marks": [Mark(**mark) for mark in attempt["marks"]]}))
        if "absorbs" in change and (other := self.row(change["absorbs"])) is not row:
            del self.rows[other.key]
            self._merged[other.key] = row.key
            row.students[:0] = other.students
            row.attempts[:0] = other.attempts if other.exercise else []
            row.typed = other.typed | row.typed
        row.typed = {name: text for name, text in (row.typed | change.get("typed", {})).items() if text}
        if row.attempts:
            cells = self.cells[row.key] = row.cells()
            self.history[cells[REVISION]] = row.key, cells
        return row
