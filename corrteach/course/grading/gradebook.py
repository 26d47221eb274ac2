"""The folder of results. grades.csv is made from the record, which first takes in what was typed there."""

import csv
import hashlib
import io
import math
import re
import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from corrteach.course.grading.feedback import feedback_page
from corrteach.course.grading.marks import Mark
from corrteach.course.grading.master import Master
from corrteach.course.grading.record import (
    COLUMNS,
    REVISION,
    Attempt,
    Cells,
    Record,
    Row,
    column_of,
    csv_readings,
    number_in,
)
from corrteach.course.grading.students import Student, is_section
from corrteach.course.notebooks import write_whole
from corrteach.errors import InputError
from corrteach.text import read_text

_NEEDED = {"student", "notebook", "score"}
_FROM_TABLE = "table:"
"""Starts the key of a student who is known only by a name in grades.csv."""


class Gradebook:
    """Results join those already in the folder."""

    def __init__(self, folder: Path, masters: Sequence[Master]) -> None:
        if folder.is_file():
            raise InputError(f"{folder} is a file. Give a folder for the results with --out.")
        self.folder, self.path = folder, folder / "grades.csv"
        self.record = Record(folder / "attempts.jsonl")
        self.columns = list(COLUMNS)
        self.above: list[list[str]] = []
        self.below: list[Cells] = []
        """Lines that are kept as they are, such as a title above the header, or the class's means."""
        self.backup: Path | None = None
        self._doubts: dict[str, str] = {}
        if self.path.exists():
            self._take_in(self._read(), {master.name: master for master in masters})
        self.before = self.shown()

    def rows(self, exercise: str) -> list[Row]:
        return [row for row in self.record.rows.values() if row.exercise == exercise]

    @property
    def students(self) -> list[Student]:
        return [student for row in self.record.rows.values() for student in row.students]

    def _read(self) -> list[Cells]:
        """The table's lines, however a spreadsheet has saved them."""
        for separator, lines in csv_readings(self.path):
            for place, header in enumerate(lines):
                if {name.strip().lower() for name in header} >= _NEEDED:
                    self.above, lines = lines[:place], lines[place + 1 :]
                    self.columns = _column_names(header, max(map(len, lines), default=0))
                    if separator != ",":
                        lines = [
                            [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in line] for line in lines
                        ]
                    return [dict(zip(self.columns, line, strict=False)) for line in lines if any(line)]
        if not read_text(self.path).strip():
            return []
        raise InputError(
            f"{self.path} has no columns student, notebook and score, so new grades cannot be added to it. "
            "Rename it, or give another folder with --out."
        )

    def _take_in(self, lines: list[Cells], masters: Mapping[str, Master]) -> None:
        """Record every cell that differs from what was written there, and every row that is new."""
        unseen = self.shown()
        for line in lines:
            key, written = self._as_written(line, lines, unseen)
            unseen.pop(key, None)
            if not written:
                master = masters.get(line.get("notebook", ""))
                was_unreadable = not line.get("notebook") and line.get("note") and line.get("max_score")
                if not line.get("student") or not (master or was_unreadable):
                    self.below.append(line)
                    continue
                key = self._adopt(line, master).key
                written = self.record.cells[key]
            row, typed = self.record.row(key), {}
            for name in sorted((written.keys() | line.keys()) - {"notebook", REVISION}):
                text = line.get(name, "")  # an emptied cell goes back to what was graded
                if not _same(written.get(name, ""), text) and text != row.typed.get(name, ""):
                    typed[name] = text
            if typed:
                self.record.add(row.key, typed=typed)

    def _as_written(self, line: Cells, lines: list[Cells], unseen: dict[str, Cells]) -> tuple[str, Cells]:
        """A line's row, and its cells before any editing. The table may be a stale copy, saved over ours."""
        key, written = self.record.history.get(line.get(REVISION, ""), ("", {}))
        if written and _names_match(written, line):
            return key, written
        if written and not any(_names_match(written, other) for other in lines):  # renamed, and not copied
            return key, written
        alike = [(key, cells) for key, cells in unseen.items() if _names_match(cells, line)]
        return min(alike, key=lambda item: item[1]["student"] != line["student"], default=("", {}))

    def _adopt(self, line: Cells, master: Master | None) -> Row:
        """Record a row from version 0.2 or the instructor. A score that is not its points' sum was typed."""
        marks = [
            Mark(test.name, "", number_in(line.get(column_of(test.name), "")) or 0, test.points, "", "")
            for test in (master.tests if master else ())
            if not test.extra
        ]
        name, exercise = line["student"].removeprefix("'"), line.get("notebook", "")
        student = Student(f"{_FROM_TABLE}{len(self.record.rows)}:{name}", name, line.get("id", ""))
        attempt = Attempt(marks, [line["note"]] if line.get("note") else [])
        key = _key(student, exercise)
        return self.record.add(key, exercise=exercise, label=name, student=student, attempt=attempt)

    def enrol(self, exercise: str, files: Mapping[Student, set[str]]) -> dict[Student, str]:
        """Find or make each student's row for an exercise, given their files' hashes. Return its key."""
        rows = self.rows(exercise)
        by_student = {student.key: row for row in rows for student in row.students}
        present = {student.key for student in files}
        free = [row for row in rows if present.isdisjoint(student.key for student in row.students)]
        labels = {student.key: row.label for row in self.record.rows.values() for student in row.students}
        names = Counter(student.name for student in files)
        taken, keys = {row.label for row in rows}, {}
        for student, hashes in files.items():
            is_only_one = names[student.name] == 1
            same = [row for row in free if _is_row_of(row, student, hashes, is_only_one)]
            if student.key in by_student:
                row = by_student[student.key]
            elif len(same) == 1:
                free.remove(same[0])
                row = self.record.add(same[0].key, student=student)
            else:
                label = labels.get(student.key, student.name if is_only_one else student.in_full)
                label = _unused(label, student, taken)
                row = self.record.add(
                    _key(student, exercise), exercise=exercise, label=label, student=student
                )
                taken.add(label)
                if exercise and any(other.label == student.name for other in free):
                    self._doubts[row.key] = student.name
            keys[student] = row.key
            # What could not be read earlier had no exercise, and gives way to what can.
            for old in self.rows("") if exercise else ():
                if "score" not in old.typed and _is_row_of(old, student, set(), is_only_one):
                    self.record.add(row.key, absorbs=old.key)
        return keys

    def join(self, exercise: str, listed: Student, students: Sequence[Student]) -> None:
        """Give one row to someone on the class list, and to the students who are that person."""
        keys = {student.key for student in (listed, *students)}
        rows = [row for row in self.rows(exercise) if any(it.key in keys for it in row.students)]
        row = rows[0] if rows else self.record.add(_key(listed, exercise), exercise=exercise)
        for other in rows[1:]:
            self.record.add(row.key, absorbs=other.key)
        if listed not in row.students:
            taken = {other.label for other in self.rows(exercise) if other is not row}
            self.record.add(row.key, student=listed, label=_unused(listed.name, listed, taken))

    def add(self, key: str, attempts: Sequence[Attempt]) -> Row:
        """Record attempts, and bring the row's feedback page up to date."""
        row = self.record.row(key)
        for attempt in attempts:
            if attempt not in row.attempts[-len(attempts) :]:  # grading again need not repeat itself
                self.record.add(key, attempt=attempt)
        page = self.folder / "feedback" / _page_name(row)
        if row.best.file or row.best in attempts or not page.exists():  # version 0.2's page has its hints
            page.parent.mkdir(parents=True, exist_ok=True)
            page.write_text(feedback_page(row), encoding="utf-8", errors="replace")
        return row

    def shown(self) -> dict[str, Cells]:
        """The table's rows by key. What could not be read makes no row for someone who has another."""
        rows = [row for row in self.record.rows.values() if row.attempts]
        placed = {student.key for row in rows if row.exercise for student in row.students}
        rows = [
            row
            for row in rows
            if row.exercise or row.typed or not any(it.key in placed for it in row.students)
        ]
        return {
            row.key: self.record.cells[row.key]
            for row in sorted(rows, key=lambda row: (row.label.casefold(), row.exercise))
        }

    def changes(self) -> list[str]:
        """Every mark that this run has changed."""
        lines = []
        for key, old in self.before.items():
            new = self.record.cells.get(self.record.row(key).key, old)
            for column in ("score", "extra"):
                was, now = old.get(column, "0"), new.get(column, "0")
                if not _same(was, now):
                    lines.append(f"{new['student']}, {new['notebook']}: {column} from {was} to {now}")
        return lines

    def namesakes(self) -> list[str]:
        """The new rows that have the name of an earlier one, with nothing to show that they are the same."""
        rows = [(self.record.row(key), name) for key, name in self._doubts.items()]
        return [f"{row.label} and {name}, in {row.exercise}" for row, name in rows if len(row.students) == 1]

    def write(self) -> None:
        """Write grades.csv. Before a row of it first changes, it is copied."""
        shown = self.shown()
        if (
            self.backup is None
            and self.path.exists()
            and any(shown.get(key) != it for key, it in self.before.items())
        ):
            self.backup = self.folder / time.strftime("grades-before-%Y-%m-%d-%H%M%S.csv")
            while self.backup.exists():
                self.backup = self.backup.with_stem(self.backup.stem + "+")
            shutil.copyfile(self.path, self.backup)
        columns = list(dict.fromkeys([*self.columns, *(name for cells in shown.values() for name in cells)]))
        columns.sort(key=lambda name: name == REVISION and name not in self.columns)
        text = io.StringIO()
        table = csv.writer(text)
        table.writerows([*self.above, [name.partition("\n#")[0] for name in columns]])
        table.writerows([cells.get(name, "") for name in columns] for cells in [*shown.values(), *self.below])
        try:
            # Without the byte-order mark, Excel garbles accents.
            write_whole(self.path, text.getvalue().encode("utf-8-sig"))
        except PermissionError:
            raise InputError(
                f"{self.path} cannot be written. Close it in your spreadsheet program, and grade again."
            ) from None


def _column_names(header: list[str], width: int) -> list[str]:
    """A name of its own for each column, though a spreadsheet's may be blank or repeated."""
    names: list[str] = []
    for place, name in enumerate(header + [""] * (width - len(header))):
        name = name.strip().lower() if name.strip().lower() in (*COLUMNS, REVISION) else name
        names.append(name if name and name not in names else f"{name}\n#{place}")
    return names


def _same(written: str, read: str) -> bool:
    """Whether a cell is unchanged, but for what a spreadsheet does to numbers and to rare letters."""
    ours, theirs = number_in(written), number_in(read)
    if ours is not None and theirs is not None:
        return math.isclose(ours, theirs, rel_tol=0.005 if "E" in read else 0)
    return read.strip() in (
        written.strip(),
        written.lstrip("'"),
        written.encode("cp1252", "replace").decode("cp1252"),
    )


def _names_match(written: Cells, line: Cells) -> bool:
    return all(_same(written[name], line.get(name, "")) for name in ("student", "notebook"))


def _is_row_of(row: Row, student: Student, files: set[str], is_only_one: bool) -> bool:
    """Whether a row is a student's: by their key, by a file that has moved, or else by its only name."""
    if any(it.key == student.key for it in row.students):
        return True
    if all(it.key.startswith(_FROM_TABLE) or it.platform == "list" for it in row.students):
        # Version 0.2 kept only the end of a Blackboard user's name, and the whole of a folder's.
        names = [student.in_full, *[student.name, student.id.rpartition("_")[2]] * is_only_one]
        whole = {"Brightspace": rf"{student.id}-\d+ - .*", "GitHub": f".+-{re.escape(student.id)}"}
        is_whole = student.platform in whole and re.fullmatch(whole[student.platform], row.label)
        return bool(is_whole) or any(name and _same(name, row.label) for name in names)
    has_name = any(it.name == student.name and not (it.id and student.id) for it in row.students)
    return has_name and not is_section(student.place) and any(it.file in files for it in row.graded)


def _unused(label: str, student: Student, taken: set[str]) -> str:
    numbered = (f"{student.name} ({number})" for number in range(2, len(taken) + 3))
    return next(name for name in (label, student.in_full, *numbered) if name not in taken)


def _key(student: Student, exercise: str) -> str:
    return f"{exercise}|{student.key}"


def _page_name(row: Row) -> str:
    """A name that every system allows, and that no other student's page has, even ignoring case."""
    name = f"{row.label}-{row.exercise}"
    safe = re.sub(r"[^\w-]+", "_", name).strip("_-").encode()[:150].decode(errors="ignore")
    return f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}.html"
