"""From a wide site × species table, as ecologists keep it, to the long form that models need."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import one_or_many
from corrteach.arrays import Floats
from corrteach.design.columns import MISSING_WORDS, as_table, no_such_column
from corrteach.errors import InputError

TOTAL = re.compile(r"total|^sum\b|^all$", re.IGNORECASE)
_SITE_NAME = (
    r"(site|plot|station|sample|quadrat|transect|relev[eé]|trap|stand)"
    r"[ _.]*(id|no|nr|num|number|code|name|#)?\.?"
    r"|(\w+[ _.]+)?id([ _.]+\w+)?\.?|number|row|unnamed: 0"
)
SITE_HEADING = re.compile(rf"{_SITE_NAME}|n[or]\.?|#|x|", re.IGNORECASE)
# Numbers under these headings describe the sites.
DESCRIPTION = re.compile(
    rf"{_SITE_NAME}|(year|month|date|visit|block|replicate|latitude|longitude|elevation|altitude|depth"
    r"|richness)([\W_].*)?",
    re.IGNORECASE,
)
TICKS = frozenset({"x", "+", "r", "*", "-", "✓"})  # marks of presence and absence, not a site's description


def long_table(
    wide: Any,
    value: str = "abundance",
    *,
    site: str | None = None,
    keep: str | Iterable[str] = (),
    blank: float | str | None = None,
) -> pd.DataFrame:
    """One row for each species at each site, with the columns ``site``, ``sp``, `value` and the sites' own.

    Parameters
    ----------
    wide
        A pandas or polars table with a row for each site and a column for each species. For the other way
        round, pass ``table.set_index("species").T``.
    value
        What to call the numbers in the cells.
    site
        The column that names the sites. By default that is the index, or else the first column if it holds
        text or has a heading such as "site" or "plot". With neither, the rows are numbered.
    keep
        Columns of numbers that describe the sites, such as ``["pH", "elevation"]``. Columns of text are
        kept unasked. Every other column is a species, so one with a heading such as "year" is refused.
    blank
        ``0`` if an empty cell means that the species was absent, or ``"missing"`` if it was not looked for.
        By default blanks are missing in a table that also has zeros, and refused in one that has none.
    """
    wide = as_table(wide)
    if blank not in (None, 0, "missing"):
        raise InputError(f'blank must be 0 (absent) or "missing" (not looked for), not {blank!r}.')
    if wide.columns.nlevels > 1 or wide.index.nlevels > 1:
        raise InputError("The table has several rows or columns of headings. Reduce each to one.")
    wide = wide.rename(columns=lambda name: str(name).strip())
    if not wide.columns.is_unique:
        twice = wide.columns[wide.columns.duplicated()][0]
        raise InputError(f"The table has two columns named {twice!r}. Add them up, or rename one.")
    kept = list(map(str, one_or_many(keep)))
    for name in kept if site is None or site == wide.index.name else [*kept, site]:
        if name not in wide.columns:
            raise no_such_column(str(name), wide.columns)

    sites, wide = _sites(wide.dropna(how="all") if _is_numbered(wide) else wide, site, kept)
    counts = {name: _numbers(wide[name], sites) for name in wide.columns if name not in kept}
    species = {name: cells for name, cells in counts.items() if cells is not None}
    if not species or not len(sites):
        raise InputError("The table has no numbers for any species. Each species needs a column of them.")
    for name in species:
        if DESCRIPTION.fullmatch(name):
            raise InputError(
                f"{name} would be counted as a species. If it describes the sites, add keep=[{name!r}]; if "
                f"it names them, site={name!r}. If it is a species, rename it."
            )
    described = wide.drop(columns=list(species)).reset_index(drop=True)
    if clash := [name for name in ("site", "sp", value) if [*described, "site", "sp", value].count(name) > 1]:
        raise InputError(f"The long table would have two columns named {clash[0]!r}. Rename one.")
    cells = _filled(np.column_stack(list(species.values())), blank)
    _check_no_totals(cells, list(species), sites)
    rows = np.repeat(np.arange(len(sites)), len(species))
    long = pd.DataFrame({"site": sites[rows], "sp": list(species) * len(sites), value: cells.ravel()})
    return pd.concat([long, described.iloc[rows].reset_index(drop=True)], axis=1)


def _is_numbered(wide: pd.DataFrame) -> bool:
    """Whether the index only counts the rows."""
    return wide.index.name is None and wide.index.dtype.kind in "iu"


def _sites(wide: pd.DataFrame, site: str | None, kept: list[str]) -> tuple[pd.Index, pd.DataFrame]:
    """The name of each row's site, and the other columns."""
    column = site if site in wide.columns else None
    if site is None and _is_numbered(wide) and len(wide.columns) and wide.columns[0] not in kept:
        heading, first = wide.columns[0], wide.iloc[:, 0]
        numbers = pd.to_numeric(first, errors="coerce")
        if 2 * numbers.count() < first.count() or SITE_HEADING.fullmatch(heading):
            column = heading
        elif len(first) > 4 and (numbers.astype(float).diff()[1:] > 0).all():
            raise InputError(
                f"{heading} rises from row to row, as the numbers of sites do. If it names them, add "
                f"site={heading!r}. If it is a species, pass table.rename_axis('site')."
            )
    sites = wide.index if column is None else pd.Index(wide[column])
    where = "the index" if column is None else f"the column {column}"
    if sites.hasnans:
        raise InputError(
            f"Row {sites.isna().argmax() + 1} has no site in {where}. Name it, or remove the row."
        )
    if site is None and not sites.is_unique:
        raise InputError(
            f"{sites[sites.duplicated()][0]} is in {where} twice, so that may not name the sites. "
            "Say which column does with site=, even if it is this one and sites were visited more than once."
        )
    return sites, wide if column is None else wide.drop(columns=column)


def _numbers(column: pd.Series, sites: pd.Index) -> Floats | None:
    """A species' cells, or None for a column that describes the sites in words or dates."""
    if column.dtype.kind in "mM":
        return None
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    unread = np.flatnonzero(np.isnan(numbers) & column.notna().to_numpy())
    words = {row: str(column.iloc[row]).strip().casefold() for row in unread}
    stray = [row for row, word in words.items() if word and word not in MISSING_WORDS]
    if not stray:  # unless they were declared to be labels, as by read_table(text=)
        return None if column.dtype in ("category", pd.StringDtype()) else numbers
    if np.isnan(numbers).all() and not {words[row] for row in stray} <= TICKS:
        return None
    raise InputError(
        f"{column.name} has {column.iloc[stray[0]]!r} at site {sites[stray[0]]}. A species' cells must be "
        f"numbers. If this column describes the sites, add keep=[{column.name!r}]."
    )


def _check_no_totals(cells: Floats, species: list[str], sites: pd.Index) -> None:
    """A spreadsheet's margins would pass for one more species, or one more site."""
    for kind, names, lines in (("column", species, cells.T), ("row", sites, cells)):
        for name, line in zip(names, np.nan_to_num(lines), strict=True):
            if TOTAL.search(str(name)) and np.allclose(2 * line, np.nansum(lines, axis=0)):
                raise InputError(f"The {kind} {name} is the sum of the other {kind}s. Remove it first.")


def _filled(cells: Floats, blank: Any) -> Floats:
    empty = np.isnan(cells)
    if blank is None and empty.any() and not (cells == 0).any():
        raise InputError(
            f"The table has {empty.sum():,} empty cells and no zeros. Say blank=0 if those species were "
            'absent, or blank="missing" if they were not looked for.'
        )
    return np.where(empty, 0.0, cells) if blank == 0 else cells
