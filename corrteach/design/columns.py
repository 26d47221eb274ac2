"""Reading the columns of a user's table as numbers, labels or times."""

import os
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from corrteach.arguments import shown
from corrteach.arrays import Flags, Floats, Ints
from corrteach.design.factors import NUMBER, Factor, factor_from_codes, factor_of
from corrteach.errors import InputError

Column = NDArray[Any] | Factor  # an array holds floats, or booleans with none missing

MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "<na>", "null"})
MISSING_SPELLINGS = MISSING_WORDS | {word.upper() for word in MISSING_WORDS} | {"NaN"}
NUMBER_WITH_UNIT = re.compile(r"[-+−<>~$€£ ]*[.,]?\d|\([0-9.,]+\)$")  # (1.2) is −1.2 in a spreadsheet
DATE = re.compile(r"[0-9]{1,4}([-/.])\w{1,3}\1[0-9]{1,4}\b")
# "5 mg" and "10 mg" are treatments; more distinct values than this, all with a unit, are measurements.
MOST_TREATMENTS = 8

ISO_DATE = r"\s*\d{4}-\d\d?-\d\d?([ T].*)?"


def as_table(table: Any, *mentions: object) -> pd.DataFrame:
    """The data as a table. An index, as groupby leaves one, is a column too if `mentions` has its name."""
    if isinstance(table, pd.DataFrame):
        wanted = [name for name in table.index.names if isinstance(name, str) and name not in table]
        added = {name: table.index.get_level_values(name) for name in wanted if _is_mentioned(name, mentions)}
        return table.assign(**added) if added else table
    if isinstance(table, str) and "~" in table[1:]:
        raise InputError("The formula comes first, and the table second.")
    if isinstance(table, str | os.PathLike):
        raise InputError(
            f"The data must be a table, not a file name. Read it first: read_table({str(table)!r})."
        )
    if library_of(table) == "polars" and hasattr(table, "collect"):
        raise InputError("This polars table is lazy, and holds no data yet. Give table.collect().")
    if library_of(table) == "polars" and hasattr(table, "get_columns"):
        table = {column.name: column for column in table.get_columns()}
    elif library_of(table) == "pyarrow" and hasattr(table, "column_names"):
        return as_table(table.to_pandas(integer_object_nulls=True), *mentions)
    if not isinstance(table, Mapping):
        raise InputError(
            f"The data must be a pandas or polars DataFrame or a dict of columns, not {type(table).__name__}."
        )
    try:
        columns = {name: for_pandas(column) for name, column in table.items()}
        one_row = all(np.ndim(column) == 0 for column in columns.values())
        return pd.DataFrame(columns, index=[0] if one_row and columns else None)
    except (ValueError, TypeError) as error:
        names = ", ".join(map(str, table))
        raise InputError(f"The columns {names} do not make a table: {error}.") from error


def library_of(value: object) -> str:
    """Tables of polars and Arrow are known by this, so that neither need be installed."""
    return type(value).__module__.partition(".")[0]


def for_pandas(column: Any) -> Any:
    """A column of polars or Arrow with its categories in their own order. Any other is left as it is."""
    if library_of(column) == "pyarrow" and hasattr(column, "to_pandas"):
        return column.to_pandas(integer_object_nulls=True).array
    if library_of(column) != "polars" or not hasattr(column, "dtype"):
        return column
    # polars' own to_pandas needs pyarrow.
    if type(column.dtype).__name__ in ("Categorical", "Enum"):
        return pd.Categorical(column.to_list(), column.drop_nulls().unique().sort().to_list())
    if column.dtype.is_nested() or (column.dtype.is_integer() and column.null_count()):
        return pd.Series(column.to_list(), dtype=object if column.dtype.is_nested() else "Int64").array
    return column.to_numpy()


def with_column(table: pd.DataFrame, given: Any, option: str) -> tuple[pd.DataFrame, str]:
    """The table, and the name of its column for an option that takes a name or a value for each row."""
    if isinstance(given, str):
        return table, given
    given = for_pandas(given)
    if isinstance(given, pd.Series) and not given.index.equals(table.index):
        if not (given.index.is_unique and table.index.isin(given.index).all()):
            raise InputError(
                f"{option}= is a Series, so it is matched to the table by row label, but their labels "
                "differ. Put it in the table, and give the name of its column."
            )
        given = given.reindex(table.index)
    elif np.ndim(given) != 1 or len(given) != len(table):
        raise InputError(
            f"{option}= takes the name of a column, or a value for each of the table's {len(table):,} rows; "
            f"not {shown(given)}."
        )
    name = option
    while name in table:
        name += "="
    return table.assign(**{name: given}), name


def _is_mentioned(name: str, mentions: Iterable[object]) -> bool:
    whole_name = re.compile(rf"(?<![\w.]){re.escape(name)}(?:__)?(?![\w.])")
    return any(isinstance(text, str) and whole_name.search(text) for text in mentions)


def column_keys(table: pd.DataFrame) -> dict[str, list[Any]]:
    """The table's own labels for its columns, under their names as text."""
    keys: dict[str, list[Any]] = {}
    for key in table.columns.tolist():
        keys.setdefault(str(key), []).append(key)
    return keys


def no_such_column(name: str, available: Iterable[str]) -> InputError:
    names = list(available)
    folded = {column.casefold(): column for column in names}
    nearest = [folded[match] for match in get_close_matches(name.casefold(), folded)]
    if nearest:
        return InputError(
            f"The table has no column {name!r}. Did you mean {' or '.join(map(repr, nearest))}?"
        )
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return InputError(f"The table has no column {name!r}. Its columns are: {listed or 'none'}.")


def named_column(table: pd.DataFrame, name: object) -> Any:
    keys = column_keys(table)
    if str(name) not in keys:
        raise no_such_column(str(name), keys)
    return raw_column(table, keys[str(name)])


def raw_column(table: pd.DataFrame, keys: list[Any]) -> Any:
    """The column's NumPy or pandas array, not yet copied."""
    if len(keys) > 1:
        raise InputError(f"The table has {len(keys)} columns named {str(keys[0])!r}. Rename all but one.")
    column = table[keys[0]]
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):  # Arrow's categories
        return for_pandas(column.array.__arrow_array__())
    return column.to_numpy() if isinstance(dtype, np.dtype) else column.array


def row_name(index: pd.Index, position: int) -> str:
    return f"row {index[position]}" if index.is_unique else f"row {position} (counting from 0)"


def read_labels(values: Any, name: str) -> Factor:
    """The column as a factor. Among numbers "NA" is a gap; among words it may be North America."""
    try:
        factor = factor_of(values)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Each cell of {name} must hold one number or one label ({error}).") from error
    if factor.declared or factor.levels.dtype != object or MISSING_SPELLINGS.isdisjoint(factor.labels()):
        return factor
    filled = ["" if label in MISSING_SPELLINGS else label for label in factor.labels()]
    if is_declared_text(values) or not all(NUMBER.fullmatch(label) for label in filled if label):
        return factor
    return factor_from_codes(factor.codes, np.array(filled, dtype=object))


def read_values(
    values: Any, name: str, index: pd.Index, *, alone: bool = False, computed: bool = True
) -> Column:
    """Numbers where the column holds numbers, however they are stored; otherwise a factor.

    Text of digits is numbers where the formula has `computed` with it, and a factor where it stands `alone`.
    """
    kind = values.dtype.kind
    if isinstance(values, np.ndarray) and kind in "biuf":
        return values.astype(bool if kind == "b" else float)
    if kind in "iuf":
        return np.array(values.to_numpy(dtype=float, na_value=np.nan))
    if kind in "mM" or isinstance(values.dtype, pd.PeriodDtype):
        raise dates_refused(name)
    if kind == "c":
        raise InputError(f"{name} holds complex numbers. Use their real part or their size.")
    factor = read_labels(values, name)
    if factor.declared or is_logical(factor):
        return factor
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("floating", "mixed-integer-float"):
        return np.where(factor.codes < 0, np.nan, values).astype(float)  # labels keep only 15 digits
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("date", "datetime", "timedelta"):
        raise dates_refused(name)
    if not is_meant_as_numbers(factor):
        return factor
    if not computed and is_declared_text(values) and not has_strays(factor):
        return factor
    numbers = numbers_in(factor, name, index)
    if not (alone and is_text(values)):
        return numbers
    if doubt := "the formula computes with it" if computed else why_not_labels(values, factor, numbers):
        raise InputError(
            f"{name} is text, which makes a factor, but it holds only numbers and {doubt}. For a slope, "
            f"write as.numeric({name}), or convert the column with pd.to_numeric. For a mean at each value, "
            f"write factor({name})."
        )
    return factor


def is_text(values: Any) -> bool:
    if values.dtype == object:
        return pd.api.types.infer_dtype(values) == "string"
    return pd.api.types.is_string_dtype(values.dtype)


def is_declared_text(values: Any) -> bool:
    """Whether it has a type for text that pandas gives only on request, as read_table(text=) does."""
    return getattr(values.dtype, "na_value", None) is pd.NA and is_text(values)


def has_strays(factor: Factor) -> bool:
    """Whether plain numbers have one with a unit among them, or a word among too many to be treatments."""
    labels = factor.labels()
    others = [label for label in labels if not NUMBER.fullmatch(label)]
    if len(others) in (0, len(labels)):
        return False
    return len(labels) > MOST_TREATMENTS or any(map(NUMBER_WITH_UNIT.match, others))


def why_not_labels(values: Any, factor: Factor, numbers: Floats) -> str | None:
    """A sign that text of digits is measurements, which became text by accident."""
    filled = numbers[~np.isnan(numbers)]
    if len(filled) + pd.isna(values).sum() < len(numbers):
        return 'gaps that are written as text, such as "NA"'
    if 2 * len(factor.levels) > len(filled):
        return "few of them repeat"
    if len(factor.levels) > MOST_TREATMENTS and (filled % 1).any():
        return "many of them have decimals"
    if len(np.unique(filled)) < len(factor.levels):
        return "spells one of them in two ways"
    return None


def is_logical(factor: Factor) -> bool:
    return 0 < len(factor.levels) <= 2 and set(factor.labels()) <= {"FALSE", "TRUE"}


def is_meant_as_numbers(factor: Factor) -> bool:
    """Whether numbers make up half of the filled cells, or most of the distinct values."""
    labels = factor.labels()
    numeric = np.fromiter(map(NUMBER_WITH_UNIT.match, labels), bool)
    if 0 < numeric.sum() <= MOST_TREATMENTS:
        numeric = np.array([bool(NUMBER.fullmatch(label.replace(",", "."))) for label in labels], dtype=bool)
    if not numeric.any():
        return False
    counts = np.bincount(factor.codes + 1, minlength=len(labels) + 1)[1:]
    filled = np.array([label.casefold() not in MISSING_WORDS for label in labels])
    return bool(2 * counts[numeric].sum() >= counts[filled].sum() or 2 * numeric.sum() > filled.sum())


def numbers_in(factor: Factor, name: str, index: pd.Index) -> Floats:
    """The numbers that the labels spell, or a refusal that names the first cell that is not one."""
    labels = factor.labels()
    numbers = np.array([float(label) if NUMBER.fullmatch(label) else np.nan for label in labels] + [np.nan])
    filled = np.array([label.casefold() not in MISSING_WORDS for label in labels] + [False])
    stray = np.flatnonzero((filled & np.isnan(numbers))[factor.codes])
    if len(stray):
        cell = labels[factor.codes[stray[0]]]
        if DATE.match(cell) and np.isnan(numbers).all():
            raise dates_refused(name)
        others = f" (the first of {len(stray):,} such cells)" if len(stray) > 1 else ""
        if NUMBER.fullmatch(cell.replace(",", ".")):
            others += ". read_table reads decimal commas and thousands separators"
        raise InputError(
            f"{name} should hold numbers, but {row_name(index, stray[0])} has {cell!r}{others}. "
            f"Leave only a number there, or nothing. If {name} is categorical, write factor({name})."
        )
    return numbers[factor.codes]


def dates_refused(name: str) -> InputError:
    return InputError(
        f"{name} holds dates or times. Turn them into numbers first, such as days since the start, "
        f"or write factor({name}) to give each its own level."
    )


def is_missing(column: Column) -> Flags:
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def select(column: Column, rows: Ints | None) -> Column:
    """These rows (None for all), which have no missing values."""
    column = column if rows is None else column[rows]
    if not isinstance(column, Factor):
        return column
    if is_logical(column) and not column.declared:
        return (np.array(column.labels()) == "TRUE")[column.codes]
    return column.without_unused()


def complete_rows(columns: Mapping[str, Column], index: pd.Index) -> tuple[Ints, pd.Index, dict[str, Column]]:
    """The positions, labels and values of the rows that miss nothing."""
    missing = np.zeros(len(index), dtype=bool)
    for column in columns.values():
        missing |= is_missing(column)
    positions = (~missing).nonzero()[0]
    rows = positions if len(positions) < len(index) else None
    data = {name: select(column, rows) for name, column in columns.items()}
    return positions, index.copy(deep=True) if rows is None else index[rows], data


def as_array(column: Column) -> NDArray[Any] | pd.Categorical:
    if not isinstance(column, Factor):
        return column
    if column.declared:
        return pd.Categorical.from_codes(column.codes, column.levels, validate=False)
    return column.levels[column.codes]


def read_times(column: pd.Series) -> NDArray[Any]:
    """Numbers, or for dates the timedelta since 1970. As text, only year-month-day is unambiguous."""
    if column.dtype.kind not in "Mif":
        column = pd.Series(np.asarray(column), column.index, name=column.name)
    kind = pd.api.types.infer_dtype(column)
    if kind == "period":
        column = column.astype(pd.PeriodDtype(column.iloc[0].freq)).dt.start_time
    elif kind.startswith("timedelta"):
        return pd.to_timedelta(column).to_numpy()
    elif not (kind.startswith("date") or (kind == "string" and column.str.fullmatch(ISO_DATE).any())):
        numbers = read_numbers(column, "numbers, or dates made by pd.to_datetime(column, format=…)")
        if len(numbers) and ((numbers >= 1800_01_01) & (numbers <= 2200_12_31) & (numbers % 1 == 0)).all():
            raise InputError(
                f"{column.name} looks like dates written as 20240131. Convert it with "
                'pd.to_datetime(column.astype("Int64").astype("string"), format="%Y%m%d"), or if they are '
                "plain numbers, subtract the smallest."
            )
        return numbers
    dates = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    _check_usable(column, dates.notna().to_numpy(), "dates such as 2024-01-31")
    return (dates - pd.Timestamp(0, tz="UTC")).to_numpy()


def read_numbers(column: pd.Series, wanted: str = "numbers") -> Floats:
    numbers = pd.to_numeric(np.asarray(column), errors="coerce").astype(float)
    _check_usable(column, np.isfinite(numbers), wanted)
    return numbers


def _check_usable(column: pd.Series, usable: np.ndarray, wanted: str) -> None:
    if not usable.all():
        row = int(usable.argmin())
        raise InputError(
            f"{column.name} must hold {wanted}, but {row_name(column.index, row)} has {column.iloc[row]}."
        )
