"""Find the table among the lines of a file, under one rule:

    Every line that could be data is in the result, or the file is refused, naming the line.

So a line is left out only if it holds no observation: a title, a note, the units, or the names again.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from corrteach.arrays import Flags
from corrteach.data.cells import MISSING, MISSING_NUMBER, is_number
from corrteach.errors import InputError

MAX_CELLS = 100_000_000
SAMPLE_ROWS = 400  # the top of a file, from which its separator and header are judged
_GAPS = MISSING | MISSING_NUMBER | {"#REF!", "#VALUE!", "#NAME?"}
_starts_as_number = re.compile(r"[-+−<>~$€£]?\s*[.,]?\d").match  # dates and "12 cm" too
_is_date = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b").match
opens_a_note = re.compile(r"(?i)[#*]+(\s|$)|##|(notes?|sources?|key)\s*:|\(\d+ rows").match
_is_unit = re.compile(
    r"\((?![\d.,]+\)).+\)|\[.+\]|[-%]|[-+=: ]{3,}"
    r"|°[CF]|[kmµ]?g|[kcmµ]m[23²³]?|m[23²³]|m[lL]|ha|min|days|(?!\d|[nN]/[aA])\w{1,3}/\w{1,3}"
).fullmatch
_SUMMARY = r"total(s|e|es)?|sum(s|mary|me|a)?|means?|averages?|avg|gesamt|mittelwert|moyenne"
_is_summary = re.compile(rf"(?i)(grand |overall )?({_SUMMARY})(:| ?\(.*\)| (of|for|over|all) .*)?").fullmatch
_mentions_summary = re.compile(rf"(?i)total|\b({_SUMMARY}|all|overall)\b").search
_is_statistic = re.compile(
    r"(?i)(s\.?[de]\.?m?|st\w*\.? ?(dev|err)\w*|n|count|median|m(in|ax)(imum)?):?"
).fullmatch


class Grid:
    """The rows of a file that are not empty, as stripped `cells`, each with its line and written width."""

    def __init__(self, rows: Iterable[tuple[int, Sequence[str]]]) -> None:
        flat: list[str] = []
        lines, widths, widest = [], [], 1
        for line, row in rows:
            if "".join(row).strip():
                flat += map(str.strip, row)
                lines.append(line)
                widths.append(len(row))
                widest = max(widest, len(row))
                if len(lines) * widest > MAX_CELLS:
                    raise InputError(
                        f"it has {len(lines) * widest:,} cells or more, and the limit is {MAX_CELLS:,}. "
                        "Save only the part that you need."
                    )
        self.lines, self.widths = np.array(lines, dtype=int), np.array(widths, dtype=int)
        self.cells = np.full((len(lines), widest), "", dtype=object)
        self.cells[np.arange(widest) < self.widths[:, None]] = np.fromiter(flat, object, len(flat))

    def filled(self, row: int) -> list[str]:
        return list(filter(None, self.cells[row]))

    def named(self, row: int) -> str:
        """A row as a message names it."""
        return f"line {self.lines[row]} ({self.filled(row)[0][:40]})"

    def follows_gap(self) -> Flags:
        return np.diff(self.lines, prepend=self.lines[0]) > 1

    def keep(self, rows: Flags) -> None:
        self.cells, self.lines, self.widths = self.cells[rows], self.lines[rows], self.widths[rows]


def _pattern(cell: str) -> str:
    """What "12 cm" has in common with "9.5 cm", or "p1" with "p2"."""
    return re.sub(r"\d+([.,]\d+)?", "0", cell)


def _outline(cell: str) -> str:
    """What "Parus major" has in common with "Pica pica"."""
    return re.sub(r"[^\W\d]+", "a", _pattern(cell))


class Sample:
    """What the rows of a table look like, judged well below the top, where the titles are."""

    def __init__(self, grid: Grid, start: int = 0) -> None:
        self.grid = grid
        rows = range(start, min(start + SAMPLE_ROWS, len(grid.lines)))
        plain = [row for row in rows if not _is_remark(grid.filled(row)[0])] or list(rows)
        full = [row for row in plain if len(grid.filled(row)) > 1]
        self.has_columns = 2 * len(full) >= len(plain) - plain.index(full[0]) if full else False
        body = full if self.has_columns and len(full) > 1 else plain
        self.cells = grid.cells[body[len(body) // 2 :]]
        self.used: list[int] = np.flatnonzero(self.cells.astype(bool).any(0)).tolist()
        self.numeric = []
        for place in self.used:
            entries = [cell for cell in self.cells[:, place] if cell not in _GAPS][:20]
            if 2 * len(list(filter(_starts_as_number, entries))) > len(entries):
                self.numeric.append(place)

    def recurs(self, row: int, place: int) -> bool:
        """Whether other rows have a cell like this one, in its column."""
        cells = self.grid.cells[row]
        others = self.cells[(self.cells != cells).any(1), place] if cells[place] else []
        return _pattern(cells[place]) in map(_pattern, others)

    def resembles(self, row: int) -> bool:
        """Whether half of a row's labels, or more, are like those of other rows."""
        cells = self.grid.cells[row]
        labels = [place for place in self.used if cells[place] not in _GAPS and not is_number(cells[place])]
        return 2 * sum(self.recurs(row, place) for place in labels) >= max(len(labels), 1)

    def words(self, row: int) -> list[str]:
        """The cells of a row that stand over numbers and are not values themselves."""
        return [
            cell
            for place in self.numeric
            if not ((cell := self.grid.cells[row, place]) in _GAPS or is_number(cell) or _is_date(cell))
            and not (_starts_as_number(cell) and self.recurs(row, place))
        ]

    def holds_values(self, row: int) -> bool:
        """Whether most of what a row has over the numbers is numbers too, other than a run of years."""
        over = list(filter(None, self.grid.cells[row, self.numeric]))
        return 2 * len(self.words(row)) < len(over) and not (_are_years(over) and not self._has_years())

    def _has_years(self) -> bool:
        return _are_years(self.cells[-1, self.numeric].tolist())

    def covers(self, row: int) -> bool:
        """Whether a row has a cell over each column of numbers. Row names, in the first, need none."""
        places = [place for place in self.numeric if place != self.used[0]]
        return all(self.grid.cells[row, places]) and self.grid.widths[row] > self.used[-1]

    def holds_names(self, row: int) -> bool:
        """Whether a row can only be column names: it has various words wherever the others have numbers."""
        over = [cell for cell in self.grid.cells[row, self.numeric] if cell]
        if not over or not self.covers(row) or self.holds_values(row):
            return False
        is_various = len(set(over)) > 1 or len(over) == 1
        return _are_years(over) or (is_various and self.words(row) == over)


def _is_remark(first: str) -> bool:
    is_label = re.fullmatch(r"#\w*\d+|\w+\d:", first)
    return (first.startswith("#") or first.endswith(":") or bool(opens_a_note(first))) and not is_label


def _are_years(cells: list[str]) -> bool:
    years = [int(cell) if re.fullmatch("[0-9]{4}", cell) else 0 for cell in cells if is_number(cell)]
    return len(years) > 1 and all(1800 < early < late < 2200 for early, late in pairwise(years))


def find_header(grid: Grid) -> int:
    """The row of the column names: the first with several cells, unless it leaves numbers without a name."""
    sample = Sample(grid)
    last = min(SAMPLE_ROWS, len(grid.lines)) - 1

    def is_title(row: int) -> bool:
        cells = grid.filled(row)
        if len(cells) == 2 and cells[0].endswith(":") and not cells[1].endswith(":"):
            return True
        if _is_remark(cells[0]):  # "#OTU ID" is a name, if no better line follows
            fits = grid.widths[row] == grid.widths[row + 1] and len(cells) >= len(sample.used) > 1
            return not fits or sample.holds_names(row + 1) or _is_remark(grid.filled(row + 1)[0])
        names_all_but_rows = len(sample.used) == 2 and grid.cells[row, sample.used[1]]
        return sample.has_columns and len(cells) == 1 and not (names_all_but_rows or is_number(cells[0]))

    rows = [row for row in range(last) if not is_title(row)] + [last]
    header = rows[0]
    if not sample.covers(header):
        header = next((row for row in rows if sample.holds_names(row)), header)
    _check_nothing_above(sample, header, rows[: rows.index(header)])
    names = grid.cells[header]
    is_alike = sample.recurs(header, sample.used[0]) and not _are_years(names.tolist())
    is_sure = sample.holds_names(header) and not re.search(r"\d", names[sample.used[0]])  # "treatment"
    if (is_alike or sample.resembles(header)) and not (is_sure or sample.holds_values(header)):
        raise InputError(
            f"{grid.named(header)} is like the rows below it, so it could be data. Put a row above it with a "
            f"name for every column; if these are the names, give header={grid.lines[header]}."
        )
    numbers = list(filter(is_number, names))
    is_counted = len(numbers) > 2 and numbers == [str(number + 1) for number in range(len(numbers))]
    if sample.holds_values(header) and not (is_counted and not is_number(names[0])):
        raise InputError(
            f"line {grid.lines[header]} holds numbers where the column names should be. Add a row of names "
            f"above it; if these are the names, give header={grid.lines[header]}; if the columns were split "
            'wrongly, give sep=";" or whatever separates them.'
        )
    if header < last and sample.holds_names(second := header + 1) and not _is_units(grid.filled(second)):
        is_repeat = (grid.cells[second] == grid.cells[header]).all()
        if not is_repeat and not any(sample.recurs(second, place) for place in sample.used):
            upper, lower = grid.lines[[header, second]]
            raise InputError(
                f"lines {upper} and {lower} both look like column names. Give the line that has them, "
                f"header={upper} or header={lower}, and delete any row of units below it."
            )
    return header


def _check_nothing_above(sample: Sample, header: int, passed: list[int]) -> None:
    """Refuse if a line above the names could be data. Those `passed` over have several cells."""
    grid, names = sample.grid, sample.grid.filled(header)
    # The first of them has no names above it, and a second may be a subtitle. More could be a table.
    doubtful = [row for row in passed[1:] if len(passed) > 2 or any(map(is_number, grid.cells[row]))]
    for row in range(header):
        cells = grid.filled(row)
        could_be_names = row in passed and grid.widths[row] >= len(names) and 2 * len(cells) > len(names)
        if could_be_names or (cells[0] == names[0] and row + 1 < header):
            doubtful.append(row + 1)
        elif sample.resembles(row) and not opens_a_note(cells[0]):
            doubtful.append(row)
    if doubtful:
        raise InputError(
            f"{grid.named(min(doubtful))} could be data, but line {grid.lines[header]} looks like column "
            f"names. To leave out all that is above those, give header={grid.lines[header]}; otherwise give "
            "header= the line that has the names. Save each table in a file of its own."
        )


def _is_units(cells: list[str]) -> bool:
    """Whether these are all units, such as "(mm)" or "g", or a ruled line."""
    return all(map(_is_unit, cells)) and (len(cells) > 1 or cells[0].startswith(("(", "[", "---")))


def keep_data(grid: Grid, header: int) -> list[str]:
    """Leave only the rows that could be data, each with a cell for every name. Returns the names."""
    names, width, line = grid.cells[header], grid.widths[header], grid.lines[header]
    filled, after_gap = grid.cells.astype(bool), grid.follows_gap()
    first, count = grid.cells[np.arange(len(filled)), filled.argmax(1)], filled.sum(1)
    is_ragged = (grid.widths <= np.flatnonzero(names)[-1]) | filled[:, width:].any(1)
    is_data = np.arange(len(filled)) > header
    sample = Sample(grid, min(header + 1, len(filled) - 1))

    for row in np.flatnonzero(is_data & (is_ragged | np.fromiter(map(opens_a_note, first), bool))).tolist():
        has_number = any(map(is_number, grid.cells[row]))
        if opens_a_note(first[row]) and (is_ragged[row] or (count[row] <= 2 and not has_number)):
            is_data[row] = first[row] in "#*" and not is_ragged[row] and count[row] > 1
        elif re.match(r"#(?!\d)", first[row]) and is_ragged[row] and not has_number:
            is_data[row] = False
        elif first[row].startswith("# "):
            raise InputError(f"{grid.named(row)} could be data or a comment. Delete the line, or its #.")

    # Closing remarks stand alone in their rows: after an empty line, or where they cannot be a label.
    end = max(header, np.flatnonzero(is_data & (count > 1)).max(initial=0)) + 1
    for row in range(end, len(filled)) if sample.has_columns and end > header + 1 else []:
        place = filled[row].argmax()
        is_apart = after_gap[end : row + 1].any() and not after_gap[header + 2 : end].any()
        is_sentence = len(first[row].split()) > 3 or ": " in first[row]
        is_misplaced = is_sentence and (is_ragged[row] or place in sample.numeric)
        if (is_apart or is_misplaced) and place == sample.used[0]:
            is_label = _outline(first[row]) in map(_outline, sample.cells[:, place])
            is_data[row] &= is_label or bool(_starts_as_number(first[row]))

    for row in np.flatnonzero(is_data)[:1]:
        cells = grid.filled(row)
        is_ruled = not "".join(cells).strip("-+=: ")
        are_units = _is_units(cells) and sample.words(row) and not sample.recurs(row, sample.used[0])
        is_data[row] = not (are_units or (is_ruled and len("".join(cells).strip("+")) > 1))

    shares_name = ((grid.cells == names) & filled).any(1) | (first == first[header])
    for row in np.flatnonzero(is_data & (shares_name | after_gap | np.r_[False, count[:-1] == 1])).tolist():
        is_repeat = (grid.cells[row] == names).all()
        if is_repeat and (count[row - 1] > 1 or count[row] == 1 or not is_data[row - 1]):
            is_data[row] = False
        elif is_repeat or _opens_another_table(sample, row, names, after_gap[row] or count[row - 1] == 1):
            raise InputError(
                f"{grid.named(row)} looks like the column names of a second table. Save each table in a file "
                "of its own, or join them under one row of names."
            )

    if not is_data.any():
        raise InputError(f"there are no rows of data under the column names on line {line}.")
    for row in np.flatnonzero(is_data & is_ragged)[:1]:
        raise InputError(
            f"line {grid.lines[row]} has {grid.widths[row]} values, but line {line} names {count[header]} "
            "columns. Give every column a name and every row a value for each (NA if it is missing), and put "
            "quotes round any value that contains the separator. If the names are elsewhere, give header=."
        )
    grid.keep(is_data)
    return [" ".join(name.split()) for name in names]


def _opens_another_table(sample: Sample, row: int, names: np.ndarray, is_apart: bool) -> bool:
    cells = sample.grid.filled(row)
    shared = len(set(cells) & set(names))
    if sample.holds_values(row):
        return is_apart and cells[0] == names[sample.used[0]] and len(cells) > 1
    words = {word for word in sample.words(row) if not _starts_as_number(word)}
    is_unlike = len(words) > 1 or (bool(words) and not sample.recurs(row, sample.used[0]))
    return shared + is_apart > 1 or (bool(words) and shared > 0) or (is_unlike and is_apart)


def named_columns(names: list[str], cells: np.ndarray) -> dict[str, int]:
    """The place of each column, under a name of its own. Those that say nothing are left out."""
    kept = {place: name for place, name in enumerate(names) if name or any(cells[:, place])}
    first, *others = kept
    if not kept[first]:
        kept[first], numbers = "row", cells[:, first].tolist()
        # From 0 they are the index. From 1 they may be the only names that the rows have.
        labels = set(cells[:, others[0]])
        are_spare = len(labels) == len(cells) and not any(map(is_number, labels)) and "" not in labels
        if any(numbers == list(map(str, range(start, start + len(cells)))) for start in {0, int(are_spare)}):
            del kept[first]
    # As in R, the second column called `mass` becomes `mass.1`.
    places: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for number, (place, name) in enumerate(kept.items(), 1):
        name = unique = name or f"column_{number}"
        while unique in places or (unique != name and unique in names):
            repeats[name] += 1
            unique = f"{name}.{repeats[name]}"
        places[unique] = place
    return places


def check_no_summary(table: pd.DataFrame, grid: Grid, text: Collection[str]) -> None:
    """Refuse a row of totals or means, known by its label or by its arithmetic."""
    numbers = table.select_dtypes("number").to_numpy(float)
    # The evidence (see `_adds_up`) that each suspect needs: the less its label says, the more.
    suspects, called = {0: 10, len(table) - 1: 10}, {}
    for place, (name, column) in enumerate(table.items()):
        if column.dtype.kind != "O" and place > 0:
            continue
        if len(gaps := np.flatnonzero(column.isna())) <= len(table) / 3:
            suspects |= dict.fromkeys(gaps[:1].tolist() + gaps[-1:].tolist(), 2)
        labels = column.dropna().unique().tolist() if column.dtype.kind == "O" else []
        for label in islice(filter(_mentions_summary, labels), 100):
            rows = np.flatnonzero(column.isin([label]))
            opens_one_row = len(rows) == 1 and label == grid.filled(rows[0])[0]
            if opens_one_row and _is_summary(label) and name not in text:
                called[int(rows[0])] = name
            # After "root" and "shoot", "total" is a level, which comes in full rows.
            elif len(rows) == 1 or column.iloc[rows - 1].nunique() > 1 or table.iloc[rows[0]].hasnans:
                suspects[int(rows[0])] = 1
    name = table.columns[0]
    if len(apart := np.flatnonzero(grid.follows_gap())) == 1 and name not in text:
        called |= {row: name for row in apart.tolist() if _is_statistic(grid.filled(row)[0])}
    remedies = {row: f"add text={name!r}" for row, name in called.items()}
    for row, needed in suspects.items():
        if _adds_up(numbers, row, needed):
            remedies[row] = "give it a label of another kind and move it among the others"
    if remedies:
        raise InputError(
            f"{grid.named(min(remedies))} looks like a summary of other rows. Delete it. If it is an "
            f"observation, {remedies[min(remedies)]}."
        )


def _adds_up(numbers: np.ndarray, row: int, needed: int) -> bool:
    """Whether most of a row's numbers are the sums of those above it (below, for the first), or the means.

    The evidence is the count of columns that agree times the count of additions in them, so that a rare
    species, whose sum is its one count, neither helps nor hinders.
    """
    others = np.nan_to_num(numbers[:row] if row else numbers[1:], posinf=0, neginf=0)
    additions = (others != 0).sum(0) - 1
    telling = np.isfinite(numbers[row]) & (additions > 0)
    with np.errstate(all="ignore"):
        agrees = np.isclose(numbers[row], others.sum(0), rtol=1e-3 if needed < 10 else 1e-6, atol=0)
        if needed < 10 and row > 3 and telling.sum() > 1:
            means = others.sum(0) / np.isfinite(numbers[:row]).sum(0)
            is_near = np.abs(numbers[row] - means) < 0.02 * np.nanstd(others, 0)
            agrees |= is_near & (numbers[row, is_near] % 1).any()  # whole numbers may be near by chance
    agrees &= telling
    return bool(2 * agrees.sum() > telling.sum() and agrees.sum() * additions[agrees].sum() >= needed)
