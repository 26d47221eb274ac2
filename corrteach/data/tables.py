"""Read a table from a CSV, TSV or Excel file, as people save them."""

import contextlib
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import one_or_many
from corrteach.data.cells import is_number, typed_table
from corrteach.data.layout import (
    SAMPLE_ROWS,
    Grid,
    check_no_summary,
    find_header,
    keep_data,
    named_columns,
    opens_a_note,
)
from corrteach.errors import InputError
from corrteach.text import existing_file, read_text

MAX_BYTES = 200_000_000
_OTHER_FORMATS = re.compile(r"\.(xls|xlsb|ods|numbers|rds|rdata|rda|sav|zip|gz|pdf)")


def read_table(
    path: str | os.PathLike[str],
    sheet: str | None = None,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    missing: str | float | Iterable[str | float] = (),
    text: str | Iterable[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV or .xlsx file of up to 200 MB into a pandas table.

    The separator, decimal mark and encoding are worked out from the file. Every line that could be data is in
    the result, or the file is refused, naming the line. Titles, notes, units and empty rows are left out;
    a row of totals and a second table are refused. Identifiers such as 007 and dates stay text. Row names, as
    R writes them, become a column called ``row``, unless they only repeat the index or count rows that the
    next column names. If a file could be read in two ways, the message names the option that settles it.

    Parameters
    ----------
    path
        The file.
    sheet
        The name of the sheet, if a workbook holds several tables.
    sep
        The character between columns; ``" "`` stands for any white space.
    decimal
        ``"."`` or ``","``: the decimal mark, for numbers such as 1,234 that could have either.
    header
        The line that has the column names, counting from 1 as an editor or a spreadsheet does.
    missing
        Your own codes for a missing value, such as ``-999``. Empty cells, NA and the like always count.
    text
        Columns to keep exactly as they are written, such as a region called NA or a plot called Total.
        A formula takes them for factors, even if they are numbers, such as years.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    if sep is not None and (not isinstance(sep, str) or len(sep) != 1 or sep in '"\r\n\0'):
        raise InputError(f'sep must be one character, such as ";", or " " for any white space, not {sep!r}.')
    labels, codes = (list(map(str, one_or_many(given))) for given in (text, missing))
    file = existing_file(path, MAX_BYTES)
    suffix = file.suffix.lower()
    if _OTHER_FORMATS.fullmatch(suffix):
        raise InputError(
            f"{file} is a {suffix} file, which cannot be read. Open it and save it as .xlsx or CSV."
        )
    content = None if suffix in (".xlsx", ".xlsm") else read_text(file).rstrip("\0\x1a")
    try:
        separator = None
        merged: list[Any] = []
        if content is None:
            from corrteach.data.workbooks import read_sheet  # openpyxl is slow to import

            grid, merged = read_sheet(file, sheet)
        elif sheet is not None:
            raise InputError("only an .xlsx workbook has sheets. Leave out sheet=.")
        else:
            grid, separator = _split(content, sep)
        if sep is None and (inner := _table_in_one_column(grid)):
            grid, separator = _split(inner, None)
        lines = grid.lines.tolist()
        if not lines:
            raise InputError("it is empty. Save the table with a row of column names above the data.")
        if header is not None and header not in lines:
            raise InputError(f"header={header!r} is not a line with text on it. Lines count from 1.")
        names = keep_data(grid, find_header(grid) if header is None else lines.index(header))
        places = named_columns(names, grid.cells)
        if unknown := [name for name in labels if name not in places]:
            raise InputError(f"text= names {unknown[0]!r}, but the columns are {', '.join(places)}.")
        columns = {name: grid.cells[:, place] for name, place in places.items()}
        table = typed_table(columns, separator=separator, decimal=decimal, missing=codes, text=labels)
        for name, place in places.items():
            for cells in merged if name not in labels else []:
                if cells.min_col == place + 1 and cells.max_row >= grid.lines[0]:
                    raise InputError(
                        f"the cells {cells.coord} are merged and hold one number, which could belong to each "
                        "or be their sum. Unmerge them and give each its value, or, if it is a label such "
                        f"as a year, add text={name!r}."
                    )
        if len(columns) > 1:
            check_no_summary(table, grid, labels)
        return table
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _split(text: str, separator: str | None) -> tuple[Grid, str]:
    """The cells of a text, and its separator, which is worked out unless it is given."""
    if "\0" in text:
        raise InputError("this is not a text file that can be read. Save it as CSV in UTF-8, or as .xlsx.")
    if declared := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE):  # Excel's hint
        separator = separator or declared[1]
        text = text[declared.end() - 1 :]
    separator = separator or _best_separator(text)
    try:
        grid = Grid(_records(text, separator))
    except csv.Error:
        # R writes a quote inside a value as \", and people leave spaces after a closing quote.
        mended = text if separator == " " else re.sub(rf'(?m)" +(?=[{re.escape(separator)}]|$)', '"', text)
        try:
            grid = Grid(_records(mended.replace('\\"', '""'), separator))
        except csv.Error as error:
            raise InputError(str(error)) from None
    if separator in " \t" or text.startswith('"'):
        _name_row_names(grid)
    return grid, separator


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    """A space stands for any run of white space."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record, with the line on which it starts."""
    reader, line = _reader(io.StringIO(text), separator, strict=True), 1
    with contextlib.suppress(csv.Error):
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, separator):
                break
            yield line, row
            line = reader.line_num + 1
        else:
            return
    raise csv.Error(
        f"line {line} has a quotation mark that is not closed where its value ends, or a value too "
        "long for a table. Close the quotation or remove the mark."
    )


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Two stray quotes, such as ditto marks, would make one value of the lines between them."""
    lines = [line.split(separator) for line in separator.join(row).split("\n") if line]
    is_even = separator != " " and all(len(cells) == len(row) for cells in lines)
    return (
        len(row) > 1
        and any(
            len(cells) == len(row) and (any(map(is_number, cells)) or (is_even and len(row) > 2))
            for cells in lines[1:]
        )
        and len(lines[0]) == len(row)
    )


def _best_separator(text: str) -> str:
    """The one that splits the longest run of lines, since the others miss the names or the data."""
    top = islice(re.finditer(r"(?m)^[\t;,| ]*+.{1,50000}", text), SAMPLE_ROWS)
    lines = [line[0] for line in top if not opens_a_note(line[0])]
    merits: dict[str, tuple[int, int]] = {}
    for separator in "\t;,| ":  # in order of preference
        rows = [next(_reader([line], separator, strict=False)) for line in lines]
        if 3 * sum(len(row) > 1 for row in rows) <= len(rows):
            continue
        # Any sentence has spaces, so they must give rows of one length.
        runs = (list(run) for _, run in groupby(rows, len if separator == " " else lambda row: len(row) > 1))
        run = max((run for run in runs if len(run[0]) > 1), key=len)
        is_even = len(run) > 1 and 2 * list(map(len, run)).count(len(run[0])) > len(run)
        if separator == "\t" and is_even and '" "' not in lines[0]:
            return separator  # outside quotes, nobody types a tab in a value
        above = lines[: rows.index(run[0])][-1:]
        if separator == " " and any(
            other in line and '" "' not in line for other in merits for line in above
        ):
            continue  # these spaces are in labels, under names that another separator parts
        numbers = sum(bool(is_number(cell.strip())) for cell in chain.from_iterable(run))
        most = max((found for _, found in merits.values()), default=1)
        if separator != " " or numbers >= most or all('" "' in line for line in lines):
            merits[separator] = len(run), numbers
    return max(merits, key=merits.__getitem__, default="\t")  # a tab leaves a single column whole


def _name_row_names(grid: Grid) -> None:
    """R's write.table leaves the row names out of the header: they get an empty name."""
    top = next((row for row, cell in enumerate(grid.cells[:-1, 0]) if not cell.startswith("#")), None)
    if top is None or (grid.widths[top + 1 :] != grid.widths[top] + 1).any():
        return
    below = grid.cells[top + 1 :, : grid.widths[top] + 1]
    is_title = grid.widths[top] == 1 and not any(map(is_number, below[0]))
    if any(below[:, -1]) and len(set(below[:, 0])) == len(below) and not is_title:
        grid.cells[top] = np.roll(grid.cells[top], 1)
        grid.widths[top] += 1


def _table_in_one_column(grid: Grid) -> str | None:
    """The text of a CSV file that a spreadsheet opened with the wrong separator, and saved again."""
    first = grid.cells[:20, 0].tolist() if grid.cells.shape[1] == 1 else []
    if len(first) > 1 and any(all(separator in cell for cell in first) for separator in ",;\t"):
        steps = np.diff(grid.lines, prepend=1).tolist()
        return "".join("\n" * step + cell for step, cell in zip(steps, grid.cells[:, 0], strict=True))
    return None
