"""Predicted means and their bands."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.design.columns import as_table
from corrteach.errors import InputError
from corrteach.models.forecasts import forecast, has_relatives, is_located, locating_columns, names_species
from corrteach.models.hypotheses.contrast_limits import honest_errors
from corrteach.models.hypotheses.term_tests import Tests
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.solvers.families.family import IDENTITY
from corrteach.solvers.likelihood.gaussian import SmallSample
from corrteach.solvers.linalg import times
from corrteach.solvers.residuals.evolved import Evolved


def predict(
    model: Model,
    estimates: Estimates,
    new: Any,
    random: bool | str | None,
    scale: str,
    interval: str | None,
    level: float,
) -> pd.Series | pd.DataFrame:
    """Bands are built on the link scale, and those of a typical group allow for few units as `means` does.

    Those of a named group or a forecast treat the variances as known, except through their t quantile.
    """
    link = model.link if choose("scale", scale, ["response", "link"]) == "response" else IDENTITY
    own_mean = scale == "response" and model.family.has_own_mean
    if interval is not None:
        interval = choose("interval", interval, ["confidence", "prediction"])
    table, by_request, whole, model = _new_rows(model, new), random is not None, model, model.at(estimates)
    design, random = _rows_to_predict(model, table, random, interval)
    X = design.X[0]
    eta: Floats = X @ estimates.params[0] + design.offset[0]
    known: Floats = np.zeros(len(eta))
    among_groups: Floats = np.zeros(len(eta))
    noise: Floats = np.ones(len(eta))  # the share of the residual's variance that a new observation adds
    is_typical = not (random is True and (model.random or _borrows(model, design)))
    if random is True and len(eta) and _borrows(model, design):
        effects, X, known, noise = forecast(
            whole, estimates, design, bands=bool(interval), by_request=by_request
        )
        eta = eta + effects
    elif random is True and len(eta) and model.random:
        effects, X, known = _conditional(model, estimates, design, bands=interval is not None)
        eta = eta + effects
    elif model.is_mixed and len(eta) and (random == "average" or interval == "prediction"):
        among_groups += estimates.variances.get("latent", 0)
        if model.random:
            theta, size = estimates.extras["theta"], estimates.extras["scale"]
            among_groups += model.random.row_variances(design.random, theta, size)

    def mean(function: Any, values: Floats) -> Floats:
        with np.errstate(over="ignore", divide="ignore"):
            return _averaged(function, values, among_groups) if random == "average" else function(values)

    covariance = estimates.matrices.get("joint" if own_mean else "covariance")
    if own_mean:  # from here η is the link of the whole mean, which holds any averaging over groups
        value, by_eta, by_theta = mean_and_slopes(
            model, estimates, design, lambda function: mean(function, eta)
        )
        eta, among_groups = link.of(value), np.zeros(len(eta))
        by_eta, by_theta = by_eta / link.slope(eta), by_theta / link.slope(eta)[:, None]
        X, known = np.c_[X * by_eta[:, None], by_theta], known * by_eta**2
    columns = {"estimate": mean(link.inverse, eta)}
    if interval is not None:
        assert covariance is not None
        error, rest = np.sqrt(np.abs(np.einsum("ij,ij->i", X @ covariance[0], X))), known
        df = df_of_rest = contrast_df(estimates, design.X[0])
        if is_typical:
            tests = Tests(whole, whole.design.y[None], estimates)
            error, df, _ = honest_errors(tests, design.X[0], error, df, tested=False)
        if interval == "prediction":
            rest = rest + among_groups + _residual_variance(model, estimates, design, noise)
            if is_typical:
                df_of_rest = np.where(np.isinf(df_of_rest), _df_of_variances(model), df_of_rest)
        t, t_of_rest = special.stdtrit([df, df_of_rest], (1 + checked_level(level)) / 2)
        variance, reach = error**2 + rest, np.sqrt((t * error) ** 2 + t_of_rest**2 * rest)
        ends = np.sort(
            [mean(link.inverse, end) for end in link.within_range(eta - reach, eta + reach)], axis=0
        )
        columns |= {
            "se": np.abs(mean(link.slope, eta)) * np.sqrt(variance),
            "lower": ends[0],
            "upper": ends[1],
        }
    result = pd.DataFrame(columns, design.index if table is None else design.positions)
    if table is not None:  # a row with a missing predictor keeps its place, as NaN
        result = result.reindex(range(len(table))).set_axis(table.index)
    return result if interval else result["estimate"]


def predict_each(
    model: Model,
    estimates: Estimates,
    responses: Callable[[], Floats],
    new: Any,
    random: bool | str | None,
    scale: str,
) -> pd.DataFrame:
    """Each data set's predictions, (data sets, new rows); NaN for one that has no estimates."""
    link = model.link if choose("scale", scale, ["response", "link"]) == "response" else IDENTITY
    table = _new_rows(model, new)
    constants = [value for learnt in model.design.recipe.learnt.values() for value in learnt.values()]
    if table is not None and model.sets > 1 and constants:
        raise InputError("scale() and poly() differ among these data sets. To predict, refit without them.")
    asked, (design, random) = random, _rows_to_predict(model, table, random, None)
    labels = design.index if table is None else table.index
    means = np.full((len(estimates.llf), len(labels)), np.nan)
    if random is False or not (model.is_mixed or _borrows(model, design)):
        with np.errstate(over="ignore"):
            eta = times(design.X, estimates.params) + design.offset
            fixed = eta if link is IDENTITY else model.family_at(estimates).on_rows(design).mean(eta)
        means[:, slice(None) if table is None else design.positions] = fixed
    elif model.sets > 1:
        raise InputError("With predictors or a tree for each data set, use random=False, or fittedvalues.")
    else:
        for j in np.flatnonzero(np.isfinite(estimates.params).all(1)).tolist():
            own = model.with_design(replace(model.design, y=responses()[j])) if random is True else model
            means[j] = predict(own, estimates.take(slice(j, j + 1)), table, asked, scale, None, 0.95)
    return pd.DataFrame(means, columns=labels)


def mean_and_slopes(
    model: Model, estimates: Estimates, rows: Design, at: Callable[[Callable[[Floats], Floats]], Floats]
) -> tuple[Floats, Floats, Floats]:
    """One fit's mean in some rows, and its slopes on η and on the family's parameters (rows, parameters).

    `at` applies a function to the rows' η.
    """
    family, step = model.family.on_rows(rows), 1e-5
    names = [one.name for one in family.parameters]

    def moved(eta_by: float = 0.0, **by: float) -> Floats:
        there = family.given({name: estimates.theta[name] + by.get(name, 0.0) for name in names})
        return at(lambda eta: there.mean(eta[None] + eta_by)[0])

    slopes = [(moved(**{name: step}) - moved(**{name: -step})) / (2 * step) for name in ("eta_by", *names)]
    return moved(), slopes[0], np.column_stack(slopes[1:])


def contrast_df(estimates: Estimates, contrasts: Floats) -> Floats:
    """The degrees of freedom of each row of `contrasts` times the coefficients, for one fit."""
    if "wobble" not in estimates.matrices:
        return np.full(len(contrasts), estimates.df[0].min(initial=np.inf))
    plain, wobble = estimates.matrices["plain"], estimates.matrices["wobble"]
    with np.errstate(invalid="ignore"):  # a row of zeros has no variance, and any df will do
        return np.nan_to_num(SmallSample(plain, wobble, plain).contrast_df(contrasts)[0], nan=np.inf)


def _df_of_variances(model: Model) -> int:
    """Those of the least known variance. In a meta-analysis they give Higgins and others' (2009) k − 2."""
    counts = [len(term.levels) for term in model.design.random]
    return max(min([*counts, len(model.design.y) - len(model.design.columns)]) - 1, 1)


def _new_rows(model: Model, new: Any) -> pd.DataFrame | None:
    if isinstance(new, pd.Series):  # one row, as table.iloc[0] gives
        return new.to_frame().T.infer_objects()
    return None if new is None else as_table(new, model.design.formula, *locating_columns(model))


def _rows_to_predict(
    model: Model, table: pd.DataFrame | None, random: Any, interval: str | None
) -> tuple[Design, bool | str]:
    design, places = model.design, locating_columns(model)
    groups = {part.column: part for term in design.random for part in term.parts}
    if not (isinstance(random, bool | np.bool_ | None) or str(random) in ("average", "groups")):
        raise InputError(f'random must be True, False, "average" or "groups"; not {random!r}.')
    if table is None:
        return design, random if random == "average" else random is None or bool(random)
    located = is_located(model, table)
    if random is None:
        random = any(column in table for column in groups) if groups else located
    # With no groups, True can only ask for a forecast, and a column that it lacks is refused.
    is_forecast = not isinstance(random, str) and bool(random and places) and (located or not groups)
    random = random if random == "average" else bool(random)
    unused = set() if is_forecast or interval == "prediction" else {"dispersion"}
    submodels = set(design.submodels) - unused
    if random is False and interval != "prediction":
        return design.for_table(table, random=False, submodels=submodels), random
    if random is not True:  # the spread among groups needs the random slopes, but any group will do
        any_group = {column: design.frame[column][0] for column in groups if column not in table}
        return design.for_table(table.assign(**any_group), random=True, submodels=submodels), random
    rows = design.for_table(table, random=True, extra=places if is_forecast else (), submodels=submodels)
    hidden = [] if is_forecast else list(places[:1])  # a time may be there only as a predictor
    rows = replace(rows, source=rows.source.drop(columns=hidden, errors="ignore"))
    _check_groups_seen(model, table, rows, is_forecast)
    return rows, random


def _check_groups_seen(model: Model, table: pd.DataFrame, rows: Design, is_forecast: bool) -> None:
    """At a new time or place, or in a new species, the other groups may well be new too."""
    is_new = np.full(len(rows.y), is_forecast)
    for j, term in enumerate(rows.random):
        is_new |= (term.codes < 0) & has_relatives(model, j)
    for term in rows.random:
        # A cell of related species and sites is predicted from its relatives, even if it was not observed.
        by_parts = any(part.related for part in term.parts)
        unseen = np.min([part.codes for part in term.parts] if by_parts else [term.codes], axis=0) < 0
        if (unseen := unseen & ~is_new).any():
            row = rows.positions[unseen.argmax()]
            label = ":".join(str(table[part.column].iloc[row]) for part in term.parts)
            raise InputError(
                f"{term.group} {label} was not in the data fitted, so it has no random effect. Check the "
                'spelling; for new groups, use random=False (a typical group) or random="average".'
            )


def _borrows(model: Model, new: Design) -> bool:
    """Whether the rows take more from the data than the effects of groups that were fitted."""
    if locating_columns(model):
        return model.is_mixed or (new is not model.design and is_located(model, new.source))
    if isinstance(model.residual, Evolved):
        return new is not model.design and names_species(model, new.source)
    return any((term.codes < 0).any() and has_relatives(model, j) for j, term in enumerate(new.random))


def _conditional(
    model: Model, estimates: Estimates, new: Design, *, bands: bool
) -> tuple[Floats, Floats, Floats]:
    """The random effects of new rows, the part of their X that those do not absorb, and their variance.

    Only `bands` need the last two. For them the new rows join the data with no weight, and are smoothed.
    """
    design, count = model.design, len(new.y)
    with np.errstate(all="ignore"):
        modes = model.modes(design.y[None], estimates, slice(0, 1))
    effects = model.random.predicted(new.random, estimates.extras["theta"], modes.score)
    if not bands:
        return effects, new.X[0], np.zeros(count)

    def padded(by_row: Floats) -> Floats:
        return np.pad(by_row, [(0, 0), (0, count)])

    smoother = model.random.with_rows(new.random).smoother(estimates.extras["theta"], padded(modes.weights))

    def smoothed(by_row: Floats) -> Floats:
        return smoother.smooth(padded(by_row))[0, -count:]

    absorbed = np.reshape([smoothed(modes.weights * column) for column in design.X[0].T], (-1, count)).T
    variance = smoother.variances()[0, -count:] * estimates.extras["scale"]
    return effects, new.X[0] - absorbed, variance


def _averaged(function: Any, eta: Floats, variance: Floats) -> Floats:
    """The mean of function(η + u) over u ~ N(0, variance), by Gauss–Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    terms = (
        weight * function(eta + node * np.sqrt(variance)) for node, weight in zip(nodes, weights, strict=True)
    )
    return sum(terms, np.zeros(len(eta))) / weights.sum()


def _residual_variance(model: Model, estimates: Estimates, new: Design, share: Floats) -> Floats:
    if not model.is_gaussian:
        raise InputError('interval="prediction" is for models with normal residuals. Use simulate.')
    return share * model.residual.new_variances(estimates, new)
