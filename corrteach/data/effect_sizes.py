"""The effect sizes of a meta-analysis, and their sampling variances, from what papers report."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaln

from corrteach.arguments import choose
from corrteach.arrays import Floats
from corrteach.design.columns import as_table, named_column, read_values, row_name, with_column
from corrteach.errors import InputError

METAFOR_NAMES = {"ROM": "lnRR", "SMD": "g", "ZCOR": "z"}


def effect_sizes(measure: str, data: Any, **columns: Any) -> pd.DataFrame:
    """A copy of the table with each row's effect size as ``yi`` and its sampling variance as ``vi``.

    `columns` says where the table has each quantity. For two groups, these are the means ``m1`` and ``m2``,
    the standard deviations ``sd1`` and ``sd2`` (not standard errors), and the sample sizes ``n1`` and ``n2``;
    group 1 is the treatment. For a correlation they are ``r`` and ``n``. A row that lacks one gets NaN::

        effect_sizes("z", d, r="correlation", n="mothers")

    ``"lnRR"``, the log response ratio (Hedges, Gurevitch and Curtis 1999)
        log(m₁/m₂), with variance sd₁²/(n₁m₁²) + sd₂²/(n₂m₂²).
    ``"g"``, Hedges' (1981) standardised difference
        J(m₁ − m₂)/s, with variance 1/n₁ + 1/n₂ + g²/(2n₁ + 2n₂). The pooled SD s has ν = n₁ + n₂ − 2 degrees
        of freedom, and J = Γ(ν/2)/(√(ν/2) Γ((ν − 1)/2)) removes the bias of small samples.
    ``"z"``, Fisher's
        artanh r, with variance 1/(n − 3).

    These are the defaults of metafor's ``escalc``, whose names "ROM", "SMD" and "ZCOR" also work.
    """
    measure = choose("measure", measure, [*METAFOR_NAMES.values(), *METAFOR_NAMES])
    measure = METAFOR_NAMES.get(measure, measure)
    needed = ["r", "n"] if measure == "z" else ["m1", "sd1", "n1", "m2", "sd2", "n2"]
    if set(columns) != set(needed):
        raise InputError(
            f"{measure} needs the columns {', '.join(f'{name}=' for name in needed)} and no others; "
            f"you gave {', '.join(columns) or 'none'}."
        )
    table = as_table(data, *columns.values())
    numbers = {name: _numbers(table, name, columns[name]) for name in needed}

    def refuse(wrong: ArrayLike, need: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            seen = ", ".join(f"{name} = {values[row]:g}" for name, values in numbers.items())
            raise InputError(
                f"{measure} needs {need}, but {row_name(table.index, row)} has {seen}. Correct it, or leave "
                "it out and say so."
            )

    refuse(np.isinf(list(numbers.values())).any(0), "finite numbers")
    if measure == "z":
        r, n = numbers.values()
        refuse(np.abs(r) >= 1, "a correlation between −1 and 1")
        refuse(n <= 3, "a sample of more than 3")
        yi, vi = np.arctanh(r), 1 / (n - 3)
    else:
        m1, sd1, n1, m2, sd2, n2 = numbers.values()
        refuse((n1 < 1) | (n2 < 1), "samples of 1 or more")
        refuse((sd1 < 0) | (sd2 < 0) | (sd1 + sd2 == 0), "SDs that are not negative, and not both zero")
        if measure == "lnRR":
            refuse((m1 <= 0) | (m2 <= 0), 'means above zero (unlike "g")')
            yi, vi = np.log(m1 / m2), sd1**2 / (n1 * m1**2) + sd2**2 / (n2 * m2**2)
        else:
            df, squares = n1 + n2 - 2, (n1 - 1) * sd1**2 + (n2 - 1) * sd2**2
            refuse((df <= 1) | (squares == 0), "4 or more observations, with some spread")
            unbiasing = np.exp(gammaln(df / 2) - gammaln((df - 1) / 2)) / np.sqrt(df / 2)
            yi = unbiasing * (m1 - m2) / np.sqrt(squares / df)
            vi = 1 / n1 + 1 / n2 + yi**2 / (2 * (n1 + n2))
    return table.assign(yi=yi, vi=np.where(np.isnan(yi), np.nan, vi))


def _numbers(table: pd.DataFrame, option: str, given: Any) -> Floats:
    table, name = with_column(table, given, option)
    values = read_values(named_column(table, name), name, table.index)
    if not isinstance(values, np.ndarray):
        raise InputError(f"{option}= needs numbers, but {name} holds labels. Name a column of numbers.")
    return values.astype(float)
