"""Permutation tests. A shuffle must destroy what is tested, and nothing that the null hypothesis keeps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from corrteach.arrays import Flags, Floats, Ints, Seed
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.inference.simulated import (
    Data,
    Measure,
    SimulatedTest,
    chosen,
    is_coefficient,
    ratio_statistic,
    simulate_test,
)
from corrteach.inference.tables import check_fit
from corrteach.models import report
from corrteach.models.parts.model import Model
from corrteach.models.results import Fit

Draw = Callable[[np.random.Generator, int], tuple[Floats, Data]]
BOOTSTRAP = "use bootstrap_test or bootstrap_lrt"


def permutation_test(
    fit: Fit,
    statistic: str | Measure | Fit,
    n: int = 2000,
    seed: Seed = None,
    *,
    shuffle: str | None = None,
    within: str | ArrayLike | None = None,
    wald: bool | None = None,
    tail: str | None = None,
    n_jobs: int | None = None,
) -> SimulatedTest:
    """Test a statistic of `fit` against its values in `n` shuffles of the data.

    `statistic` and `tail` are as in `bootstrap_test`, and a reduced fit stands for the likelihood ratio
    against it. The null hypothesis keeps the rest of the model. A function does not say what it tests, so
    beside other terms, `shuffle` must name the numeric predictor that has no effect.

    `within` keeps each value in its group: it names a column of the model, or gives a label for each row.
    Rows that are correlated under the null hypothesis must not be mixed, so a test that would is refused.

    Shuffling the response is exact if the null hypothesis makes the rows of a group alike. Otherwise a
    Gaussian model has the residuals of its other terms shuffled (Freedman and Lane 1983), and any other model
    the predictor (Draper and Stoneman 1966). Both are approximate, and divide a coefficient by its standard
    error; `wald=True` does so in an exact test too.
    """
    check_fit(fit, "permutation_test")
    model, design = fit.model, fit.model.design
    groups = _groups(design, within)
    predictor = None if shuffle in (None, design.response) else shuffle
    moved = None if predictor is None else _columns_moved(design, predictor)
    if isinstance(statistic, Fit):
        if wald or tail not in (None, "upper"):
            raise InputError("The likelihood ratio is tested in its upper tail. Leave out wald= and tail=.")
        measured, reduced = ratio_statistic(fit, statistic)
        null = Null(reduced.model, np.ones(len(reduced.model.design.columns), bool), set())
    else:
        measured = chosen(fit, statistic, tail, wald or False)
        null = _null_of(fit, statistic, moved, groups)
    _check_shuffle(model, null, groups)
    tested = np.count_nonzero(_left_by(null.X, design.X[0]), axis=0) > 0
    if moved is not None and not (tested.any() and moved[tested].all()):
        raise InputError(f"Shuffling {predictor} does not test {measured.name}. Leave out shuffle=.")

    unequal = _unequal_rows(model, groups)
    exact = not (unequal or _varies_within(np.c_[null.X, null.offset], groups))
    if wald is None and not exact and is_coefficient(fit, statistic):
        measured = chosen(fit, str(statistic), tail, wald=True)
    if exact:  # shuffling a predictor would pair the same values
        shuffled, draw = shuffle or design.response, _shuffling(np.zeros(fit.nobs), design.y, groups)
    elif model.is_gaussian and not unequal:
        shuffled = f"residuals of {design.response}"
        draw = _shuffling(*_split(design.y, null, groups), groups)
    else:
        obstacle = unequal or "offsets or values of other predictors"
        shuffled = _predictor_to_shuffle(design, null, tested, shuffle, obstacle)
        if not measured.is_pivotal:
            raise InputError(
                f"The rows have different {obstacle}, so shuffling {shuffled} would change the spread of "
                f"this statistic. Name a coefficient without wald=False, give a reduced fit, or {BOOTSTRAP}."
            )
        draw = _shuffling_predictor(design, shuffled, groups)
    names = [term.name for term in design.terms if tested[term.columns].any()]
    if callable(statistic) or (names and isinstance(statistic, str) and statistic not in design.columns):
        names = names or sorted(null.dropped)
        measured = replace(measured, notes=(f"H0 is that there is no effect of {', '.join(names)}.",))

    where = "" if within is None else f" within {within if isinstance(within, str) else 'groups'}"
    others = (statistic,) if isinstance(statistic, Fit) else ()
    return simulate_test(
        f"Permutation test ({shuffled} shuffled{where})",
        report.of_pair(measured.fit.model, null.model) if others else (fit.formula,),
        measured,
        draw,
        n=n,
        seed=seed,
        n_jobs=n_jobs,
        others=others,
        own_predictors=not exact,
    )


@dataclass(frozen=True)
class Null:
    """A null hypothesis: a model with only the `kept` columns, and without the `dropped` random parts."""

    model: Model
    kept: Flags
    dropped: set[str]

    @property
    def X(self) -> Floats:
        return self.model.design.X[0][:, self.kept]

    @property
    def offset(self) -> Floats:
        return self.model.design.offset[0]


def _null_of(fit: Fit, statistic: str | Measure, moved: Flags | None, groups: Ints) -> Null:
    """What the statistic tests. Any other than a coefficient or a random part must have only one choice."""
    model, design = fit.model, fit.model.design
    every, random = np.ones(len(design.columns), bool), _disturbed(model, groups)
    if is_coefficient(fit, statistic):
        return Null(model, np.array(design.columns) != statistic, set())
    if isinstance(statistic, str) and "|" in statistic:
        return Null(model, every, {statistic})
    if isinstance(statistic, str) and statistic in fit.estimates.theta and random and not design.random:
        spreads = {key for key in random if key.startswith("dispersion: ")}
        return Null(model, every, {statistic} if statistic in spreads else random - spreads)
    if moved is not None:
        return Null(model, ~moved, set())
    varied = [term for term in design.terms if _varies_within(design.X[0][:, term.columns], groups)]
    if len(names := [term.name for term in varied] + sorted(random)) > 1:
        raise InputError(
            f"A shuffle would cut the response's link to {' and '.join(names)} alike, and this statistic "
            "does not say which it tests. Give the name of a coefficient or a variance, or a reduced fit, or "
            "use bootstrap_test."
        )
    for term in varied:
        every[term.columns] = False
    return Null(model, every, random)


def _disturbed(model: Model, groups: Ints) -> set[str]:
    """The parts of the covariance that change when rows trade places within these groups."""
    keys = {key for key in model.random_keys if "|" not in key} - {"residual"}
    for term in model.design.random:
        columns = ":".join(sorted(part.column for part in term.parts))
        one_row_each = len(np.unique(term.codes)) == len(groups)
        for name, values in zip(term.names, term.values[0].T, strict=True):
            is_noise = one_row_each and f"{name}|{columns}" in model.random_keys  # related levels are not
            if _varies_within(values, groups) or (_varies_within(term.codes, groups) and not is_noise):
                keys.add(f"{name}|{term.group}")
    return keys


def _check_shuffle(model: Model, null: Null, groups: Ints) -> None:
    if correlated := sorted(_disturbed(null.model, groups) - null.dropped):
        enough = [
            term.group
            for term in null.model.design.random
            if not _disturbed(null.model, term.codes) - null.dropped and _is_changed(model, null, term.codes)
        ]
        remedy = f'Shuffle inside groups with within="{enough[0]}", or' if enough else "Instead,"
        raise InputError(
            f"The rows are correlated or unequally variable even if this null hypothesis is true "
            f"({', '.join(correlated)}), and this shuffle would hide that and give false positives. "
            f"{remedy} {BOOTSTRAP}."
        )
    if not _is_changed(model, null, groups):
        raise InputError(
            "Shuffling changes nothing in what is tested, which is the same for all the rows that can trade "
            f"places, or follows from the other terms. Instead, {BOOTSTRAP}."
        )


def _is_changed(model: Model, null: Null, groups: Ints) -> bool:
    """Whether a shuffle changes anything that the model has and the null hypothesis lacks."""
    fixed = _left_by(_centred(null.X, groups), _centred(model.design.X[0], groups))
    return bool(fixed.any() or _disturbed(model, groups))


def _unequal_rows(model: Model, groups: Ints) -> str:
    """What, if anything, makes some rows of a group more precise than others."""
    if model.design.trials is not None and _varies_within(model.design.trials, groups):
        return "numbers of trials"
    zeros = model.design.submodels.get("zeros")
    if zeros and _varies_within(np.c_[zeros.X[0], zeros.offset[0]], groups):
        return "chances of an extra zero"
    known = model.residual.known.values()
    return "sampling variances or weights" if any(_varies_within(one, groups) for one in known) else ""


def _split(y: Floats, null: Null, groups: Ints) -> tuple[Floats, Floats]:
    """The fitted values of the null hypothesis, with a mean for each group, and its residuals."""
    X, centred = _centred(null.X, groups), _centred((y - null.offset)[:, None], groups)
    residuals = _left_by(X, centred)[:, 0]
    # Fitting has shrunk them, and each refit will shrink them again.
    spare, rank = len(y) - groups.max() - 1, np.linalg.matrix_rank(_unit_length(X))
    return y - residuals, residuals * np.sqrt(spare / max(spare - rank, 1))


def _predictor_to_shuffle(
    design: Design, null: Null, tested: Flags, shuffle: str | None, obstacle: str
) -> str:
    """The numeric predictor that makes the columns tested, and nothing that the null hypothesis keeps."""
    kept = null.model.design
    for name in [shuffle] if shuffle else design.frame:
        try:
            moved, other = _columns_moved(design, name), _with_shuffled(design, name)
        except InputError:
            continue
        random = [(term.values, new.values) for term, new in zip(design.random, other.random, strict=True)]
        stays = all((old == new).all() for old, new in [(design.offset, other.offset), *random])
        stays &= not any(name in one.recipe.columns() for one in design.submodels.values())
        if tested.any() and (moved == tested).all() and stays and (kept is design or name not in kept.frame):
            return name
    raise InputError(
        f"The rows have different {obstacle}, so their responses cannot trade places. A predictor can, if "
        "it is numeric (code a treatment as 0 and 1) and is used in what is tested and nowhere else. "
        f"Otherwise, {BOOTSTRAP}."
    )


def _shuffling(fitted: Floats, residuals: Floats, groups: Ints) -> Draw:
    return lambda rng, count: (fitted + residuals[shuffles(rng, count, groups)], None)


def _shuffling_predictor(design: Design, name: str, groups: Ints) -> Draw:
    y, values = design.y, design.numbers(name)
    return lambda rng, count: (np.tile(y, (count, 1)), {name: values[shuffles(rng, count, groups)]})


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


def _with_shuffled(design: Design, name: str) -> Design:
    """The design with a few other orders of one predictor."""
    if not isinstance(name, str):
        raise InputError(f"shuffle takes the name of one predictor, not {name!r}.")
    try:
        design.with_predictors({name: design.frame.get(name, design.y)})
    except InputError as refusal:
        raise InputError(f"{name} cannot be shuffled. {refusal} Leave out shuffle=.") from None
    values = design.numbers(name)
    return design.with_predictors({name: [np.roll(values, 1), np.random.default_rng(0).permutation(values)]})


def _columns_moved(design: Design, name: str) -> Flags:
    """Which columns of the model matrix are made from this predictor."""
    return (_with_shuffled(design, name).X != design.X).any(axis=(0, 1))


def _groups(design: Design, within: str | ArrayLike | None) -> Ints:
    if within is None:
        return np.zeros(len(design.y), np.intp)
    if isinstance(within, str):
        named = {**design.frame, **{term.group: term.codes for term in design.random}}
        if within not in named:
            raise InputError(
                f"The model has no column {within!r}, only {', '.join(named)}. To shuffle within "
                f"another column, pass the column itself: within=table[{within!r}]."
            )
        labels = np.asarray(named[within])
    else:
        labels = for_rows_used(design, within, "within")
    codes = pd.factorize(labels)[0]
    if codes.min() < 0:
        raise InputError(f"within has no label for row {design.index[codes.argmin()]}. Give every row one.")
    return codes


def _from_first(values: np.ndarray, groups: Ints) -> np.ndarray:
    """Each row's difference from the first of its group: exactly zero where a group is constant."""
    _, first_rows, group = np.unique(groups, return_index=True, return_inverse=True)
    return values - values[first_rows[group]]


def _varies_within(values: np.ndarray, groups: Ints) -> bool:
    return bool(_from_first(values, groups).any())


def _centred(X: Floats, groups: Ints) -> Floats:
    """Each column minus the mean of each group."""
    columns = pd.DataFrame(_from_first(X, groups))
    return (columns - columns.groupby(groups).transform("mean")).to_numpy(float)


def _unit_length(X: Floats) -> Floats:
    lengths = np.linalg.norm(X, axis=0)
    return X / np.where(lengths > 0, lengths, 1)


def _left_by(X: Floats, columns: Floats) -> Floats:
    """The residuals of each column's regression on X; exactly zero if X spans it."""
    X = _unit_length(X)
    left = columns - X @ np.linalg.lstsq(X, columns)[0]
    return left * (np.linalg.norm(left, axis=0) > 1e-9 * np.linalg.norm(columns, axis=0))
