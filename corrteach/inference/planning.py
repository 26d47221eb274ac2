"""A study that has not been done: a design of another size or with no response, and true values for it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import check_count, check_memory, choose
from corrteach.arrays import Floats
from corrteach.design import as_table
from corrteach.design.syntax import Parser
from corrteach.errors import InputError
from corrteach.inference.tables import check_converged
from corrteach.models.parts.model import Model
from corrteach.models.results import Fit
from corrteach.models.simulation import overrides
from corrteach.solvers.residuals.correlated import Correlated


def without_data(model: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The model fitted to a stand-in for the response, of the first kind that its family takes."""
    if len(arguments) < 2 or not isinstance(arguments[0], str):
        raise InputError(
            'Give the formula and the table next, as in calibrate(ct.lmm, "y ~ x + (1|g)", plan).'
        )
    formula, table = arguments[0], as_table(arguments[1], arguments[0])
    names = {node.value for node in Parser(formula).sides()[1].walk() if node.kind == "name"}
    absent = [name for name in names if name not in table or table[name].isna().all()]
    if len(absent) > 1:
        raise InputError("The plan must say how many trials each row has: write cbind(yes, trials - yes).")
    shares = np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, len(table)))

    def fitted(response: Floats) -> Any:
        return model(formula, table.assign(**dict.fromkeys(absent, response)), *arguments[2:], **options)

    for response in (shares, shares * (shares > 0.3)):
        with suppress(InputError):
            return fitted(response)
    return fitted(shares.round())


def resized(fit: Fit, groups: Mapping[str, int] | None, rows: int | None) -> Fit:
    """The same model on a design with these numbers of groups, and then of rows."""
    if groups is None and rows is None:
        return fit
    design = fit.model.design
    if not isinstance(groups, Mapping | None):
        column = next(iter(design.recipe.groups()), "tank")
        raise InputError(f"groups= names a column and its number of levels, as in {{{column!r}: 12}}.")
    if fit.call and not isinstance(fit.call[2].get("weights"), str | None):
        raise InputError("To resize a design, put its weights in the table, and give weights= their name.")
    table = pd.DataFrame(dict(design.frame))
    for column, count in (groups or {}).items():
        column = choose("column of groups", column, list(table))
        table = _recycled(fit.model, table, column, check_count(f"groups[{column!r}]", count, 2))
    if rows is not None:
        table = _recycled(fit.model, table, None, check_count("rows", rows, 2))
    return fit.on_table(table)


def _recycled(model: Model, table: pd.DataFrame, column: str | None, count: int) -> pd.DataFrame:
    """Groups (or rows) are taken in turn from each treatment and block. What is nested in them is renamed."""
    units = pd.Series(np.arange(len(table)) if column is None else pd.factorize(table[column])[0])
    size, design, residual = units.max() + 1, model.design, model.residual
    series = residual.locator.by if isinstance(residual, Correlated) else ()
    nested = {
        name
        for name in {*design.recipe.groups(), *series, *filter(None, [column])}
        if units.groupby(table[name], observed=True).nunique().max() == 1
    }
    terms = zip(design.random, map(any, model.random.relatives), strict=True)
    related = {part.column for term, is_related in terms if is_related for part in term.parts}
    if nested & related or (residual.correlated and not nested & set(series)):
        raise InputError(
            "These are related, so nothing says how others would be. Give calibrate the model, the formula "
            "and a table, with its tree, matrix, times or places, of the size that you plan."
        )
    check_memory(f"{count:,} groups", count * table.size // size, "Ask for fewer.")
    alike = table.groupby(units).nunique().max() == 1
    labels = [
        name for name in set(design.recipe.columns()) if alike[name] and table[name].nunique() <= size / 2
    ]
    shuffled = table.groupby(units).first().sample(frac=1, random_state=0)
    strata = shuffled.groupby([shuffled[name] for name in sorted(labels)] or np.zeros(size), observed=True)
    turn = (strata.cumcount() + 0.5) / np.bincount(strata.ngroup())[strata.ngroup()]
    taken = pd.DataFrame({"unit": np.resize(turn.sort_values(kind="stable").index, count)})
    chosen = taken.assign(copy=np.arange(count) // size).merge(units.rename("unit").reset_index())
    larger = table.iloc[chosen["index"]].reset_index(drop=True)
    for name in nested:
        larger[name] = larger.groupby([name, chosen["copy"]], observed=True).ngroup()
    return larger


def with_truth(fit: Fit, pilot: Fit | None, given: Mapping[str, Any]) -> Fit:
    """The fit with true values for its estimates: those given, or else the pilot's."""
    if pilot is not None:
        check_converged(pilot)
    values: dict[str, Any] = {}
    for kind, stated in given.items():
        names = list(getattr(fit, kind).index)
        known = dict(getattr(pilot, kind)) if pilot else dict.fromkeys(names * (kind == "correlations"), 0.0)
        known |= overrides(fit.model, fit.estimates, kind, stated, 1)
        if missing := [name for name in names if name not in known]:
            raise InputError(f"Say what you expect to be true, as in {kind}={dict.fromkeys(missing, 0.5)}.")
        values[kind] = {name: np.array(known[name], float, ndmin=1) for name in names}
    for name in {"residual", "sigma2"} & set(values["variances"]) if _needs_residual(fit.model) else ():
        if values["variances"][name] == 0:
            raise InputError(f"variances[{name!r}] must be above zero, or every fit would be exact.")
    values["params"] = np.reshape(list(values["params"].values()), (1, -1))
    return Fit(fit.model, replace(fit.estimates, **values), fit.responses)


def _needs_residual(model: Model) -> bool:
    """Not if sampling errors, or a term with an effect for every row, make the rows differ."""
    rows = len(model.design.y)
    return model.residual.scaled and all(len(term.levels) < rows for term in model.design.random)
