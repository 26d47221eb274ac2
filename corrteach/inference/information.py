"""Ranking models by information criteria."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import choose
from corrteach.errors import InputError
from corrteach.inference.lrt import check_same_data, on_equal_terms
from corrteach.inference.tables import Table, check_fit
from corrteach.models.parts.methods import Firth
from corrteach.models.results import Fit, pearson


def compare(
    *fits: Any, criterion: str | None = None, dispersion: float | None = None, **named: Fit
) -> pd.DataFrame:
    """Rank fits of the same data, best first: `compare(one, other)` or `compare(poisson=one, nbinom=other)`.

    With K `parameters` and n rows, AIC = −2·llf + 2K, AICc = AIC + 2K(K + 1)/(n − K − 1) and
    BIC = −2·llf + K·log n. `delta` is each fit's distance from the best by `criterion` (AIC by default), and
    `weight` is exp(−delta/2), scaled to sum to 1. REML fits are refitted by ML, unless all of them are REML
    fits with the same fixed effects; the column `method` says which likelihood was used.

    For overdispersed Poisson or binomial fits, `criterion="QAIC"` ranks by −2·llf/ĉ + 2(K + 1), and "QAICc"
    corrects that as AICc does. ĉ is `dispersion`, or else Pearson's χ² over n − K in the largest model; a ĉ
    below 1 counts as 1 (Burnham and Anderson 2002).
    """
    default = "AIC" if dispersion is None else "QAIC"
    criterion = choose("criterion", criterion or default, ["AIC", "AICc", "BIC", "QAIC", "QAICc"])
    names, given = _named(fits, named)
    check_same_data(given)
    for name, fit in zip(names, given, strict=True):
        _check_rankable(name, fit, given[0])
    equal, _ = on_equal_terms(given)
    llf, rows = np.array([fit.llf for fit in equal]), equal[0].nobs
    count = np.array([fit.n_parameters for fit in equal])

    def corrected(count: Any) -> Any:
        spare = rows - count - 1
        return np.where(spare > 0, 2 * count * rows / np.maximum(spare, 1), np.inf)

    table = {
        "method": ["REML" if fit.model.is_reml else "ML" for fit in equal],
        "parameters": count,
        "llf": llf,
        "AIC": 2 * count - 2 * llf,
        "AICc": corrected(count) - 2 * llf,
        "BIC": np.log(rows) * count - 2 * llf,
    }
    if dispersion is not None or criterion.startswith("Q"):
        inflation = _inflation(equal, dispersion)
        table["dispersion"] = np.full(len(llf), inflation)
        table["QAIC"] = 2 * (count + 1) - 2 * llf / inflation
        table["QAICc"] = corrected(count + 1) - 2 * llf / inflation
    result = pd.DataFrame(table, pd.Index(names, name="model")).sort_values(criterion, kind="stable")
    if np.isinf(result[criterion].iloc[0]):
        raise InputError(f"{rows} rows are too few for {criterion} with these models. Use smaller models.")
    result["delta"] = result[criterion] - result[criterion].iloc[0]
    support = np.exp(-result["delta"] / 2)
    return Table(result.assign(weight=support / support.sum())).about(*equal, test=f"Ranked by {criterion}.")


def _named(fits: Sequence[Any], named: Mapping[str, Fit]) -> tuple[list[str], list[Fit]]:
    """A fit without a name goes by its formula, and by its kind as well where formulas repeat."""
    only = fits[0] if len(fits) == 1 else None
    if isinstance(only, Mapping):
        fits, named = [], {**only, **named}
    elif isinstance(only, list | tuple):
        fits = only
    every = [*fits, *named.values()]
    for fit in every:
        check_fit(fit, "compare")
    if not every:
        raise InputError("compare needs fitted models, as in compare(first, second).")
    formulas = [fit.model.design.written for fit in fits]
    names = [
        one + f": {fit.model.title}" * (formulas.count(one) > 1)
        for fit, one in zip(fits, formulas, strict=True)
    ]
    names += map(str, named)
    return [name + f" [{j + 1}]" * (names.count(name) > 1) for j, name in enumerate(names)], every


def _check_rankable(name: str, fit: Fit, first: Fit) -> None:
    if not fit.converged:
        raise InputError(f"{name} did not converge, so its likelihood means nothing. Leave it out.")
    if isinstance(fit.model.method, Firth) and not np.array_equal(fit.model.design.X, first.model.design.X):
        raise InputError(
            "Firth's penalty differs from one formula to the next, so these fits cannot be ranked. "
            "Fit them with firth=False, or test one against another with lrt."
        )


def _inflation(fits: Sequence[Fit], dispersion: float | None) -> float:
    """ĉ, the one factor by which every model's variance is taken to be too small."""
    for fit in fits:
        if fit.model.family.name not in ("poisson", "binomial"):
            raise InputError(
                f"QAIC is for Poisson and binomial fits; {fit.formula} ({fit.model.title}) estimates its own "
                "variance. Use AIC."
            )
    if dispersion is None:
        largest = max(fits, key=lambda fit: (fit.n_parameters, fit.llf))
        if largest.nobs <= largest.n_parameters:
            raise InputError(f"{largest.formula} leaves no rows to estimate ĉ from. Give it as dispersion=.")
        dispersion = float((pearson(largest) ** 2).sum() / (largest.nobs - largest.n_parameters))
    if not (isinstance(dispersion, int | float | np.number) and 0 < dispersion < np.inf):
        raise InputError(f"dispersion must be a positive number, such as 2.5; not {dispersion!r}.")
    return max(float(dispersion), 1.0)
