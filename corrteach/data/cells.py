"""Decide what the columns of a table hold: numbers, true and false, or labels."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from corrteach.errors import InputError

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"})
# These could be labels, so they count as missing only among numbers.
MISSING_NUMBER = frozenset(
    {"na", "Na", "N/a", "n.a.", "N.A.", "NAN", "NULL", "missing", "Missing"}
    | {"#NV", "#DIV/0!", "#NUM!", "#NULL!"}
    | {".", "-", "--", "---", "–", "—", "−", "?"}
)
# Among a few doses "None" is the control; among many measurements it is a gap.
_MISSING_MEASUREMENT = frozenset({"None", "null"})
_MOST_DOSES = 10
_MINUS = "−–‐‑"
_THOUSANDS = {".": ", '’\u00a0\u2009\u202f", ",": ". '’\u00a0\u2009\u202f"}
_TO_PYTHON = {
    mark: str.maketrans({mark: "."} | dict.fromkeys(_MINUS, "-") | dict.fromkeys(groups))
    for mark, groups in _THOUSANDS.items()
}
_NUMBER = {
    mark: rf"[-+{_MINUS}]?+(?:(?:[1-9][0-9]{{0,2}}+(?:[{groups}][0-9]{{3}})++|[0-9]++|(?=[{mark}][0-9]))"
    rf"(?:[{mark}][0-9]*+)?+(?:[eE][-+{_MINUS}]?[0-9]++)?+|(?ai:inf(?:inity)?))"
    for mark, groups in _THOUSANDS.items()
}
_EITHER_NUMBER = "|".join(_NUMBER.values())
is_number = re.compile(_EITHER_NUMBER).fullmatch


class _Column:
    """A column as its distinct spellings, each of which is looked at once."""

    def __init__(self, cells: np.ndarray, missing: Collection[str]) -> None:
        self.codes, self.spellings = pd.factorize(cells)
        spellings = pd.Series(self.spellings, dtype=object)
        self.is_label = ~spellings.isin({*MISSING, *missing}).to_numpy()
        gaps = MISSING_NUMBER | (_MISSING_MEASUREMENT if self.is_label.sum() > _MOST_DOSES else set())
        self.is_entry = self.is_label & ~spellings.isin(gaps).to_numpy()
        self.entries: list[str] = self.spellings[self.is_entry].tolist()
        self.joined = "\0".join([*self.entries, ""])
        marked = "." in self.joined or "," in self.joined
        # The decimal marks under which every entry is a number; with none in sight, either will do.
        self.marks = [mark for mark in (".," if marked else ".") if self.all_match(_NUMBER[mark])]
        self.shown_mark = self.marks[0] if marked and len(self.marks) == 1 else None

    def all_match(self, pattern: str) -> bool:
        return bool(re.fullmatch(rf"(?:(?:{pattern})\0)*+", self.joined))

    def example(self, mark: str) -> str:
        return next((entry for entry in self.entries if mark in entry), "") if mark in self.joined else ""

    def numbers(self, mark: str) -> Any:
        """The column as numbers, unless that would spoil identifiers."""
        values = np.full(len(self.spellings), np.nan)
        numbers = np.array(self.joined.translate(_TO_PYTHON[mark]).split("\0")[:-1], dtype=float)
        values[self.is_entry] = numbers
        is_whole = bool(self.entries) and not re.search(f"[{mark}eEnN]", self.joined)
        if self.all_match("[0-9]++(?:E[0-9]++)?") and "E" in self.joined:  # the plot 1E2 is not 100
            are_codes = True
        elif is_whole:  # 007, and tags too long for a float to tell apart
            are_codes = np.abs(numbers).max() >= 1e15 or bool(re.search(r"\0[0][0-9]", "\0" + self.joined))
        else:  # 1.1 beside 1.10
            are_codes = self.all_match(r"[0-9]++[.e][1-9][0-9]*+") and len(set(numbers)) < len(numbers)
        if are_codes:
            return pd.array(np.where(self.is_entry, self.spellings, None), "string")[self.codes]
        return (values.astype(np.int64) if is_whole and self.is_entry.all() else values)[self.codes]

    def text(self, mark: str) -> Any:
        labels = self.spellings[self.is_label].tolist()
        values = np.full(len(self.spellings), np.nan, dtype=object)
        if all(label.lower() in ("true", "false") for label in labels):
            values[self.is_label] = [label.lower() == "true" for label in labels]
            return pd.Series(values).astype(bool if self.is_label.all() else "boolean").array[self.codes]
        if mark == "," and "," in self.joined:
            # A model names the stray word in a column of numbers, provided that it can read the numbers.
            numeric = set(filter(re.compile(_NUMBER[mark]).fullmatch, labels))
            if 2 * len(numeric) >= len(labels):
                labels = [
                    label.translate(_TO_PYTHON[mark]) if label in numeric else label for label in labels
                ]
        values[self.is_label] = labels
        return pd.Series(values).infer_objects().array.take(self.codes)


def typed_table(
    cells: dict[str, np.ndarray],
    *,
    separator: str | None,
    decimal: str | None,
    missing: Collection[str],
    text: Collection[str],
) -> pd.DataFrame:
    """Convert each column of text. One such as 1,234 that reads two ways follows the rest of the file.

    A workbook has no `separator`. Labels that must not pass for numbers get pandas' "string" type.
    """
    columns = {name: _Column(raw, missing) for name, raw in cells.items() if name not in text}
    shown = {column.shown_mark for column in columns.values() if column.shown_mark}
    if separator is None:  # a workbook's own numbers say nothing of how its text was typed
        shown -= {"."}
    codes = [float(code.replace(",", ".")) for code in missing if re.fullmatch(r"[-+]?\d+([.,]\d+)?", code)]
    table = {}
    for name, raw in cells.items():
        if name in text:
            table[name] = pd.Series(raw, dtype="string").mask(np.isin(raw, ["", *missing]))
            continue
        values = _typed(name, columns[name], shown, separator, decimal)
        is_coded = values.dtype.kind in "if" and np.isin(values, codes)  # -999 may be written -999.00
        table[name] = np.where(is_coded, np.nan, values) if np.any(is_coded) else values
    return pd.DataFrame(table)


def _typed(name: str, column: _Column, shown: set[str], separator: str | None, decimal: str | None) -> Any:
    file_mark = decimal or (min(shown) if len(shown) == 1 else None)
    marks, comma = column.marks, column.example(",")
    # In a workbook, 1,234 among numbers such as 2.5 is as likely a slip as a thousand and more.
    in_doubt = separator is None and marks == ["."] and bool(comma) and "." not in comma
    if (len(marks) == 2 or in_doubt) and file_mark is None and (comma or shown or separator == ";"):
        raise InputError(
            f"in column {name!r}, {comma or column.example('.')} could have a decimal mark or a "
            'thousands separator. Say which mark is decimal, with decimal="." or decimal=",".'
        )
    if (not marks and column.all_match(_EITHER_NUMBER)) or (in_doubt and file_mark == ","):
        raise InputError(
            f"column {name!r} mixes decimal marks: {column.example('.')} and {comma}. "
            f"Use one of them throughout, or keep the column as labels with text=[{name!r}]."
        )
    holds_lists = marks == [","] and separator == "," and "." in shown and decimal != ","  # such as "1,2"
    if marks and not holds_lists and (column.entries or not column.is_label.any()):
        return column.numbers(marks[0] if len(marks) == 1 else file_mark or ".")
    return column.text(file_mark or ("," if separator == ";" else "."))
