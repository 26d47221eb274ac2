"""A class list: who on it each student is, and the file that takes their marks back to the platform."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from corrteach.course.grading.record import as_text, csv_readings, number_in
from corrteach.course.grading.students import Student, is_section
from corrteach.errors import InputError

_IDS = (
    *("githubusername", "username", "id", "studentid", "idnumber", "studentnumber", "orgdefinedid"),
    *("sisuserid", "sisloginid", "identifier", "emailaddress", "email"),
)
_NAMES = ("student", "fullname", "studentname", "name")
_FIRST_NAMES, _LAST_NAMES = ("firstname", "givenname"), ("lastname", "surname", "familyname")
_ALL_NAMES = _NAMES + _FIRST_NAMES + _LAST_NAMES


@dataclass(frozen=True)
class _Person:
    student: Student
    ids: frozenset[str]
    names: frozenset[str]
    line: int


class Roster:
    """Canvas's gradebook export, Moodle's grading worksheet, or any table with names or ids."""

    def __init__(self, path: Path) -> None:
        header, *lines = _read(path)
        self.lines = [header, *((line + [""] * len(header))[: len(header)] for line in lines)]
        self.columns = [_plain(re.sub(r" \(\d+\)$", "", name)) for name in header]  # Canvas has "quiz (812)"
        self.platform = "list"
        if {"id", "section"} <= set(self.columns) and self.columns[0] in ("student", "lastname"):
            is_canvas = "sisloginid" in self.columns or self._points_possible(self.lines)
            self.platform = "Canvas" if is_canvas else "list"
        elif {"identifier", "grade", "maximumgrade"} <= set(self.columns):
            self.platform = "Moodle"
        self.people: dict[str, _Person] = {}
        for person in filter(None, map(self._person, range(1, len(self.lines)))):
            if self.people.setdefault(person.student.key, person) is not person:
                twice = person.student.id or person.student.name
                raise InputError(f"{path} lists {twice} twice. Give each student one row, with an id.")
        if not self.people:
            raise InputError(f"{path} lists no students.")

    @property
    def students(self) -> list[Student]:
        return [person.student for person in self.people.values()]

    @staticmethod
    def _points_possible(lines: list[list[str]]) -> list[str] | None:
        return next((line for line in lines if _plain(line[0]) == "pointspossible"), None)

    def _person(self, number: int) -> _Person | None:
        cells = dict(zip(self.columns, self.lines[number], strict=True))

        def values(*columns: str) -> list[str]:  # Brightspace puts a # before its ids
            return [text for name in columns if (text := cells.get(name, "").strip().lstrip("#"))]

        ids = values(*_IDS)
        if self.platform == "Moodle":  # "Participant 101", where 101 is also in the names of their files
            ids = re.findall(r"\d+$", cells["identifier"]) + ids
        in_parts = " ".join(values(*_FIRST_NAMES)[:1] + values(*_LAST_NAMES)[:1])
        name = next(filter(None, [*values("identifier") * ("githubusername" in cells), *values(*_NAMES)]), "")
        name = name or in_parts or next(iter(values("identifier") + ids), "")
        if not name or (self.platform == "Canvas" and not values("id")):
            return None
        id, words = ids[0] if ids else "", re.split(r"[,\s]+", name)
        return _Person(
            Student(f"{self.platform}:{id or name}", name, id, self.platform),
            frozenset(_id(part) for text in ids for part in (text, text.partition("@")[0])),
            frozenset(_plain("".join(words[cut:] + words[:cut])) for cut in range(len(words))),
            number,
        )

    def match(self, students: Iterable[Student]) -> dict[Student, list[Student]]:
        """For each person on the list, the students who are that person beyond doubt."""
        by_id, by_name = defaultdict(list), defaultdict(list)
        for student in students:
            if student.key in self.people:
                by_id[student.key].append(student)
            elif student.platform != self.platform:
                # Moodle's and Brightspace's ids are their own: on another list, one is a coincidence.
                said = [student.id] if student.platform not in ("Moodle", "Brightspace") else []
                if not student.platform:
                    said += [student.name, *re.findall(r"[^\W_]*\d{5,}[^\W_]*", student.name)]
                ids, name = set(map(_id, filter(None, said))), _plain(student.name)
                with_id = [key for key, person in self.people.items() if ids & person.ids]
                with_name = [key for key, person in self.people.items() if name and name in person.names]
                if len(with_id) == 1:
                    by_id[with_id[0]].append(student)
                elif len(with_name) == 1:
                    by_name[with_name[0]].append(student)
        for key, namesakes in by_name.items():
            if len({it.id or it.place for it in namesakes if it.id or is_section(it.place)}) <= 1:
                by_id[key] += namesakes
        return {person.student: by_id[key] for key, person in self.people.items()}

    def grade_of(self, student: Student, exercise: str) -> str:
        """The grade that the platform already has."""
        cells = dict(zip(self.columns, self.lines[self.people[student.key].line], strict=True))
        return cells.get("grade" if self.platform == "Moodle" else _plain(exercise), "")

    def write_upload(self, path: Path, exercise: str, scores: Mapping[Student, str], most: float) -> None:
        """Write the list again with these scores, scaled to the platform's maximum. Other grades stay."""
        if self.platform != "Moodle" and self.columns.count(_plain(exercise)) > 1:
            raise InputError(
                f"The class list has several columns for {exercise}, so the marks are in grades.csv but in "
                "no upload. Delete the columns that are not meant, and grade again."
            )
        columns = [*self.columns, _plain(exercise)]
        lines = [[*line, "" if number else exercise] for number, line in enumerate(self.lines)]
        target = columns.index("grade" if self.platform == "Moodle" else _plain(exercise))
        if self.platform == "Moodle":
            kept = list(range(len(self.columns)))
        elif self.platform == "Canvas":
            kept = [*range(columns.index("section") + 1), target]
        else:
            kept = [*(place for place, name in enumerate(columns) if name in _IDS + _ALL_NAMES), target]
        possible = self._points_possible(lines) or [""] * len(columns)
        possible[target] = possible[target] or f"{most:g}"
        for student, score in scores.items():
            line = lines[self.people[student.key].line]
            out_of = line[columns.index("maximumgrade")] if self.platform == "Moodle" else possible[target]
            points, maximum = number_in(score), number_in(out_of)
            line[target] = as_text(score)  # which may be a word, such as Canvas's EX for excused
            if points is not None and maximum and most:
                line[target] = f"{round(points * maximum / most, 2):g}"
        with path.open("w", encoding="utf-8", newline="") as file:
            for line in lines:
                cells = [as_text(line[it]) if columns[it] in _ALL_NAMES else line[it] for it in kept]
                csv.writer(file).writerow(cells)


def _read(path: Path) -> list[list[str]]:
    """The lines of a table from its header on."""
    if path.suffix.lower() in (".xlsx", ".ods"):
        raise InputError(f"{path} is a workbook. Save the class list as CSV.")
    known, readings = {*_IDS, *_NAMES, *_LAST_NAMES}, []
    for _, every_line in csv_readings(path):
        lines = list(filter(any, every_line))
        for place, line in enumerate(lines[:10]):
            readings.append((len(known & set(map(_plain, line))), -place, lines[place:]))
    count, _, lines = max(readings, key=lambda reading: reading[:2], default=(0, 0, []))
    if not count:
        raise InputError(
            f"{path} has no column of names or ids. Export it with English headings, "
            "or head a column Name, ID, Username or Email."
        )
    return lines


def _plain(text: str) -> str:
    """Only the letters and digits, without capitals or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _id(text: str) -> str:
    """An id, whether or not it has been through a spreadsheet."""
    return text.casefold().lstrip("0")
