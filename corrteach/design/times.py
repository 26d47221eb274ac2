"""Columns that say when or where each row was observed."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from corrteach.arrays import Floats
from corrteach.errors import InputError

ISO_DATE = r"\s*\d{4}-\d\d?-\d\d?([ T].*)?"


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
    _check(column, dates.notna().to_numpy(), "dates such as 2024-01-31")
    return (dates - pd.Timestamp(0, tz="UTC")).to_numpy()


def read_numbers(column: pd.Series, wanted: str = "numbers") -> Floats:
    numbers = pd.to_numeric(np.asarray(column), errors="coerce").astype(float)
    _check(column, np.isfinite(numbers), wanted)
    return numbers


def _check(column: pd.Series, usable: np.ndarray, wanted: str) -> None:
    if not usable.all():
        row = usable.argmin()
        raise InputError(
            f"{column.name} must hold {wanted}, but row {column.index[row]} has {column.iloc[row]}."
        )
