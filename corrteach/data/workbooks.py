"""Read a sheet of an Excel workbook as rows of cells."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet.cell_range import CellRange

from corrteach.data.cells import is_number
from corrteach.data.layout import SAMPLE_ROWS, Grid
from corrteach.errors import InputError
from corrteach.text import plain_text

MAX_UNPACKED_BYTES = 300_000_000
_LAST_ROW = 1_048_576
# Streaming a sheet is twice as fast as loading it, but tells of neither merged cells nor formulas.
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)""")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c (?P<cell>[^<>]*+)>\s*+<(?:\w+:)?f\b[^<>]*+>(?:[^<]*+</(?:\w+:)?f>)?\s*+"
    rb"(?:<(?:\w+:)?v\b[^<>]*+>(?P<result>[^<]*+))?"
)


def read_sheet(file: Path, sheet: str | None) -> tuple[Grid, list[CellRange]]:
    """The cells of the named sheet, or of the only one that holds a table; and its merged numbers."""
    try:
        with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):  # about styles
            reader = ExcelReader(stream, read_only=True, data_only=True)
            size = sum(part.file_size for part in reader.archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"the workbook unpacks to {size / 1e6:,.0f} MB, and the limit is "
                    f"{MAX_UNPACKED_BYTES / 1e6:,.0f} MB. Save the sheet as CSV."
                )
            reader.read()
            chosen = _choose(reader.wb.worksheets, sheet)
            parts = {found.name: part.target for found, part in reader.parser.find_sheets()}
            xml, book = map(reader.archive.read, [parts[chosen.title], reader.parser.workbook_part_name])
            _check_calculated(xml, is_stale=bool(re.search(rb'fullCalcOnLoad="(1|true)"', book)))
            grid = Grid(_rows(chosen))
            grid.widths[:] = grid.cells.shape[1]
            return grid, _fill_merged(grid, xml)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise InputError(
            "this is not an Excel workbook, or it is damaged or has a password. Save it as .xlsx or CSV."
        ) from error


def _check_calculated(xml: bytes, is_stale: bool) -> None:
    """A program that writes formulas leaves their results out, or makes all 0 and marks the book as stale."""
    formulas = list(_FORMULA.finditer(xml))
    all_zero = is_stale and all(formula["result"] in (b"0", b"") for formula in formulas)
    for formula in formulas:
        is_empty_text = formula["result"] == b"" and b't="str"' in formula["cell"]
        if all_zero or not (formula["result"] or is_empty_text):
            cell = b"".join(re.findall(rb'\br="(\w+)"', formula["cell"])).decode()
            raise InputError(
                f"the sheet has formulas whose results were never worked out, such as that of cell {cell}. "
                "Open it in Excel or LibreOffice, recalculate it and save it."
            )


def _fill_merged(grid: Grid, xml: bytes) -> list[CellRange]:
    """What is merged down several rows is given to each. Returns the merged cells that hold a number."""
    numbers = []
    for cells in (CellRange(found.decode()) for found in _MERGED.findall(xml)):
        top, end = np.searchsorted(grid.lines, [cells.min_row, cells.max_row + 1])
        block = grid.cells[top:end, cells.min_col - 1 : cells.max_col]
        if block.size:
            block[:, 0] = block[0, 0]
            numbers += [cells] if block.size > 1 and is_number(block[0, 0]) else []
    return numbers


def _choose(sheets: list[Any], name: str | None) -> Any:
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == str(name).strip().casefold():
                return sheet
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise InputError(f"there is no sheet called {name!r}. Give one of these names: {titles}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    if len(visible) == 1:
        return visible[0]
    widths = {
        sheet: [sum(map(bool, row)) for _, row in islice(_rows(sheet), SAMPLE_ROWS)] for sheet in visible
    }
    tables = [sheet for sheet in visible if sum(width > 1 for width in widths[sheet]) > 1]
    tables = tables or [sheet for sheet in visible if widths[sheet]] or visible[:1]
    if len(tables) > 1:
        titles = ", ".join(repr(sheet.title) for sheet in tables)
        raise InputError(
            f"several sheets hold a table: {titles}. Choose one, as in sheet={tables[0].title!r}."
        )
    return tables[0]


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs record them wrongly
    for line, values in enumerate(islice(sheet.iter_rows(values_only=True), _LAST_ROW), 1):
        if values.count(None) < len(values):  # a formatted row runs to the edge of the sheet
            last = max(place for place, value in enumerate(values) if value is not None)
            yield line, [_spell(value) for value in values[: last + 1]]


def _spell(value: object) -> str:
    if isinstance(value, str):
        return plain_text(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    text = "" if value is None else str(value)
    if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):
        return text + "0"  # so that 1.234 cannot be taken for a thousand and more
    return text
