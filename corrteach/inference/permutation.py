"""Permutation tests: shuffle one column, and refit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from corrteach.arrays import Floats, Ints, Seed
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.inference.simulated import Data, Measure, SimulatedTest, chosen, ratio_statistic, simulate_test
from corrteach.inference.tables import check_fit
from corrteach.models.results import Fit


def permutation_test(
    fit: Fit,
    statistic: str | Measure | Fit,
    n: int = 2000,
    seed: Seed = None,
    *,
    shuffle: str | None = None,
    within: str | ArrayLike | None = None,
    wald: bool = False,
    tail: str | None = None,
    n_jobs: int | None = None,
) -> SimulatedTest:
    """Test a statistic of `fit` against its values in `n` shuffles of the data.

    The response is shuffled, unless `shuffle` names a numeric predictor. `within` keeps each value in its
    group: it names a column of the model, or gives a label for each row. The null hypothesis is that the
    values shuffled could have come in any order, so rows that are correlated under it must not be mixed.

    `statistic`, `wald` and `tail` are as in `bootstrap_test`. A reduced fit as the statistic stands for the
    likelihood ratio against it.
    """
    check_fit(fit, "permutation_test")
    design = fit.model.design
    if isinstance(statistic, Fit):
        if wald or tail not in (None, "upper"):
            raise InputError("The likelihood ratio is tested in its upper tail. Leave out wald= and tail=.")
        measured = ratio_statistic(fit, statistic)[0]
        correlated_under_null = bool(statistic.model.random_keys)
    else:
        measured = chosen(fit, statistic, tail, wald)
        correlated_under_null = bool(fit.model.random_keys) and statistic in design.columns
    if correlated_under_null and within is None:
        raise InputError(
            "The rows are correlated even if this null hypothesis is true, and shuffling them freely would "
            'hide that and give false positives. Shuffle inside groups with within="name", or use '
            "bootstrap_test or bootstrap_lrt."
        )
    groups = _groups(design, within)
    predictor = None if shuffle == design.response else shuffle
    if predictor is None:
        _check_same_exposure(design, groups)
        values = design.y
        if sum(bool(term.variables) for term in design.terms) > 1:
            note = (
                "Shuffling the response cuts its link to every predictor, so H0 is that none has an effect."
            )
            measured = replace(measured, notes=(*measured.notes, note))
    else:
        values = _predictor(design, predictor)
    shuffled = predictor or design.response
    if not _varies_within(values, groups):
        raise InputError(f"{shuffled} is constant within each group, so shuffling it there changes nothing.")

    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Data]:
        mixed = values[shuffles(rng, count, groups)]
        return (np.broadcast_to(design.y, mixed.shape), {predictor: mixed}) if predictor else (mixed, None)

    where = "" if within is None else f" within {within if isinstance(within, str) else 'groups'}"
    title = f"Permutation test ({shuffled} shuffled{where})"
    formulas = (fit.formula,) + ((f"against {statistic.formula}",) if isinstance(statistic, Fit) else ())
    return simulate_test(
        title, formulas, measured, draw, n=n, seed=seed, n_jobs=n_jobs, own_predictors=bool(predictor)
    )


def shuffles(rng: np.random.Generator, count: int, groups: Ints) -> Ints:
    """`count` random orders of the rows, in which each row trades places only within its group."""
    order = np.empty((count, len(groups)), np.intp)
    order[:, np.argsort(groups, kind="stable")] = np.argsort(groups + rng.random(order.shape), axis=1)
    return order


def for_rows_used(design: Design, labels: Any, option: str) -> np.ndarray:
    """Labels for a fit's rows, from a column of the table or a list for all its rows or for those used."""
    if isinstance(labels, pd.Series) and labels.index.is_unique and design.index.isin(labels.index).all():
        return labels.loc[design.index].to_numpy()
    rows, found = len(design.y), np.asarray(labels)
    is_column = isinstance(labels, pd.Series) and len(labels) > design.positions.max()
    if is_column or found.shape == (rows + design.dropped,):
        found = found[design.positions]
    if found.shape != (rows,):
        raise InputError(f'{option} is a column, as in d["site"], or a label for each of the {rows:,} rows.')
    return found


def _predictor(design: Design, name: str) -> Floats:
    if not isinstance(name, str):
        raise InputError(f"shuffle takes the name of one predictor, not {name!r}.")
    try:
        design.with_predictors({name: design.frame.get(name, design.y)})
    except InputError as refusal:
        raise InputError(
            f"{name} cannot be shuffled. {refusal} Code a treatment as 0 and 1, or leave out shuffle= to "
            "shuffle the response."
        ) from None
    return design.numbers(name)


def _groups(design: Design, within: str | ArrayLike | None) -> Ints:
    if within is None:
        return np.zeros(len(design.y), np.intp)
    if isinstance(within, str):
        if within not in design.frame:
            raise InputError(
                f"The model has no column {within!r}, only {', '.join(design.frame)}. To shuffle within "
                f"another column, pass the column itself: within=table[{within!r}]."
            )
        labels = np.asarray(design.frame[within])
    else:
        labels = for_rows_used(design, within, "within")
    codes = pd.factorize(labels)[0]
    if codes.min() < 0:
        raise InputError(f"within has no label for row {design.index[codes.argmin()]}. Give every row one.")
    return codes


def _varies_within(values: Floats, groups: Ints) -> bool:
    first_rows = np.unique(groups, return_index=True)[1]
    return bool((values != values[first_rows[groups]]).any())


def _check_same_exposure(design: Design, groups: Ints) -> None:
    for what, values in (("numbers of trials", design.trials), ("offsets", design.offset[0])):
        if values is not None and _varies_within(values, groups):
            raise InputError(
                f"The rows have different {what}, so their responses cannot trade places. Shuffle a "
                'predictor instead, with shuffle="name", or use bootstrap_test.'
            )
