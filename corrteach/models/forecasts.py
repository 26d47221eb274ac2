"""The next year, an unsampled place, an unmeasured species: each borrows from the rows that resemble it.

With c the covariances of a new row's random part with the rows fitted, and v its own variance, the best
linear unbiased prediction (universal kriging; Goldberger 1962) and the variance of its error are

    x′β̂ + c′V⁻¹(y − Xβ̂)      and      v − c′V⁻¹c + d′·Cov(β̂)·d,    where d = x − X′V⁻¹c.

In a GLMM, y and V are the working response and its covariance at the mode.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from corrteach import trees
from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.design.columns import read_numbers
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.kernels import Kernel
from corrteach.models.parts.model import Model
from corrteach.models.parts.related import covariances_with, labels_of
from corrteach.solvers.linalg import dot, one_blas_thread
from corrteach.solvers.residuals.correlated import Correlated
from corrteach.solvers.residuals.evolved import Evolved

MOST_PAIRS = 300_000_000  # of a new row and a fitted one, for intervals

# For some of the new rows: their covariances with the fitted rows (new, fitted), and their own variances.
Part = Callable[[slice], tuple[Floats, Floats]]


def locating_columns(model: Model) -> tuple[str, ...]:
    """The columns that say when or where a row is."""
    return model.residual.locator.columns if isinstance(model.residual, Correlated) else ()


def is_located(model: Model, table: pd.DataFrame) -> bool:
    """Whether the table gives times or places, or names a species that is in the tree but not in the fit."""
    residual = model.residual
    if isinstance(residual, Evolved) and names_species(model, table):
        names = _species(residual, table)
        labels, fitted = labels_of(residual.source, "species"), list(residual.names)
        tips = trees.match_tips(labels, fitted + names.dropna().tolist(), "drop")
        return len(np.unique(tips[tips >= 0])) > len(fitted)
    return bool(columns := locating_columns(model)) and all(column in table for column in columns)


def names_species(model: Model, table: pd.DataFrame) -> bool:
    """Whether the table names species as that of a `pgls` did: in a column, or as its index."""
    if not (
        isinstance(residual := model.residual, Evolved) and model.is_gaussian and residual.source is not None
    ):
        return False
    if residual.column is not None:
        return residual.column in table
    return not (pd.api.types.is_integer_dtype(table.index) and table.index.name is None)


def has_relatives(model: Model, j: int) -> bool:
    """Whether a level of this term that the fit did not see can borrow from those that it did."""
    return any(model.random.relatives[j]) and model.design.random[j].parts[0].column in model.random.sources


def forecast(
    model: Model, estimates: Estimates, new: Design, *, bands: bool, by_request: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    """c′V⁻¹(y − Xβ̂), d, v − c′V⁻¹c, and the share of the residual's variance that is left as noise.

    Unless it is `by_request`, a species that was measured stays on the regression line.
    """
    residual, held, count = model.residual, model.at(estimates), len(new.y)
    parts = [_term(model, estimates, new, j) for j in range(len(new.random))]
    noise: Floats = np.ones(count)
    if isinstance(residual, Evolved):
        part, noise = _evolved(residual, estimates, new, by_request)
        parts.append(part)
    elif isinstance(residual, Correlated) and (residual.latent or new is not model.design):
        if is_located(model, new.source):
            parts.append(_field(residual, estimates, new, new is model.design))
            noise *= estimates.theta.get("nugget", 0)
        elif residual.latent:
            parts.append(lambda some: (np.zeros((len(noise[some]), 1)), estimates.variances["latent"]))
    with one_blas_thread(), np.errstate(all="ignore"):
        if not bands and isinstance(residual, Correlated) and all(one.codes.min() >= 0 for one in new.random):
            return _means_alone(held, residual, estimates, new), new.X[0], np.zeros(count), noise
        rows = len(model.design.y)
        if count * rows > MOST_PAIRS:
            raise InputError(
                f"From {rows:,} rows, this forecast is limited to {MOST_PAIRS // rows:,} new rows at a time; "
                f"these are {count:,}. Give fewer, or leave out interval=, or use random=False."
            )
        weigh, step, found = _weigher(held, estimates), int(np.clip(2e6 // rows, 4, 256)), []
        for start in range(0, count, step):
            cross, own = zip(*(part(slice(start, start + step)) for part in parts), strict=True)
            explained, products = weigh(sum(cross, np.zeros(rows)))
            found.append(np.c_[products, np.maximum(sum(own) - explained, 0)])
    both = np.concatenate(found)
    return both[:, -2], new.X[0] - both[:, :-2], both[:, -1], noise


def _weigher(model: Model, estimates: Estimates) -> Callable[[Floats], tuple[Floats, Floats]]:
    """For covariances c (new, fitted): c′V⁻¹c, and c′V⁻¹[X, y − Xβ̂]."""
    design, theta, scale = model.design, estimates.extras["theta"], estimates.extras["scale"]
    X = design.X[0].T
    if model.is_gaussian and model.residual.correlated:
        known = np.r_[X, design.y - model.fixed_part(estimates.params)]

        def weigh(cross: Floats) -> tuple[Floats, Floats]:
            products = model.covariance.load(np.r_[cross, known][None])(theta[:, None], np.arange(1))[1]
            first = products[0, 0, : len(cross)] / scale
            return first.diagonal(), first[:, len(cross) :]

        return weigh
    modes = model.modes(design.y[None], estimates, slice(0, 1))
    smoother = model.covariance.smoother(theta, modes.weights)

    def smoothed(cross: Floats) -> tuple[Floats, Floats]:
        weighted = modes.weights * cross
        solved = weighted - modes.weights * np.concatenate([smoother.smooth(one[None]) for one in weighted])
        return dot(solved, cross) / scale, np.c_[solved @ X.T, cross @ modes.score[0]] / scale

    return smoothed


def _means_alone(model: Model, residual: Correlated, estimates: Estimates, new: Design) -> Floats:
    """c′V⁻¹(y − Xβ̂) without c, so that a series takes linear time."""
    modes = model.modes(model.design.y[None], estimates, slice(0, 1))
    if new is model.design:
        return modes.random[0]
    means = np.zeros(len(new.y))
    if model.random:
        means += model.random.predicted(new.random, estimates.extras["theta"], modes.score)
    if is_located(model, new.source):
        pull = modes.score * np.sqrt(residual.row_variances(estimates)) / estimates.extras["scale"]
        value, shared = estimates.theta[residual.field.fading.name], 1 - estimates.theta.get("nugget", 0)
        reached = residual.field.reaching(value, *residual.locator.locate(new), pull)[0]
        means += shared * np.sqrt(residual.new_variances(estimates, new)) * reached
    return means


def _field(residual: Correlated, estimates: Estimates, new: Design, are_fitted: bool) -> Part:
    (positions, groups), nugget = residual.locator.locate(new), estimates.theta.get("nugget", 0)
    variances = residual.new_variances(estimates, new) * np.ones(len(groups))
    value, sd = estimates.theta[residual.field.fading.name], np.sqrt(residual.row_variances(estimates))

    def part(some: slice) -> tuple[Floats, Floats]:
        alike = (1 - nugget) * residual.field.between(value, positions[some], groups[some])[0]
        if are_fitted:
            alike += nugget * np.eye(len(alike), len(groups), some.start)
        # A latent nugget is a part of the mean. In a normal model it is noise around the mean.
        own = variances[some] * (1 if residual.latent else 1 - nugget)
        return np.sqrt(variances[some, None]) * alike * sd, own

    return part


def _evolved(residual: Evolved, estimates: Estimates, new: Design, by_request: bool) -> tuple[Part, Floats]:
    names = _species(residual, new.source)
    labels, rate = labels_of(residual.source, "species"), estimates.variances["sigma2"]
    tips, fitted = _matched(labels, names.tolist(), "the tree"), trees.match_tips(labels, residual.names)
    on_line, heights = np.isin(tips, fitted) & (not by_request), residual.heights[:, 0]

    def part(some: slice) -> tuple[Floats, Floats]:
        shared, own = covariances_with(residual.source, tips[some], fitted)
        apart, same = own[:, None] + heights - 2 * shared, tips[some, None] == fitted
        cross = residual.process.between(shared, apart, same, estimates.theta) * ~on_line[some, None]
        own = residual.process.between(own, 0 * own, np.True_, estimates.theta) * ~on_line[some]
        return rate * cross, rate * own

    return part, on_line.astype(float)


def _term(model: Model, estimates: Estimates, new: Design, j: int) -> Part:
    term, fitted = new.random[j], model.design.random[j]
    covariance = model.random.covariances(estimates.extras["theta"], estimates.extras["scale"])[j][0]
    loadings = term.values[0] @ covariance

    def part(some: slice) -> tuple[Floats, Floats]:
        alike = term.codes[some, None] == fitted.codes
        own: Floats = np.ones(1)
        if any(model.random.relatives[j]):
            among, own = _kinship(model, estimates, j, term.codes[some], new.source.iloc[some])
            alike = among[:, fitted.codes]
        return alike * (loadings[some] @ fitted.values[0].T), own * dot(loadings[some], term.values[0, some])

    return part


def _kinship(
    model: Model, estimates: Estimates, j: int, codes: Ints, table: pd.DataFrame
) -> tuple[Floats, Floats]:
    """The rows and the diagonal of a term's matrix A, for levels that the fit need not have seen."""
    term = model.design.random[j]
    column = term.parts[0].column
    source, known = model.random.sources[column], model.random.related[column]
    names = np.where(codes < 0, table.get(column), term.levels.to_numpy(object)[codes]).tolist()
    if isinstance(source, Kernel) and source.parameter == "range":
        places = source.source.to_numpy()
        if set(source.source.columns) <= set(table.columns):
            points = np.column_stack([read_numbers(table[axis]) for axis in source.source.columns])
        else:
            points = places[_matched(source.labels, names, f"the coordinates for {column}")]
        sampled = places[trees.match_tips(source.labels, term.levels)]
        apart = np.linalg.norm(
            np.where(codes[:, None] < 0, points, sampled[codes])[:, None] - sampled, axis=2
        )
    else:
        whole = source.source if isinstance(source, Kernel) else source
        labels = labels_of(whole, column)
        levels = trees.match_tips(labels, term.levels)
        shared, own = covariances_with(whole, _matched(labels, names, f"cov[{column!r}]"), levels)
        if not trees.is_tree(whole):
            return shared, own
        heights = (known.tree or trees.tree_for(whole, term.levels)[0]).heights
        if not isinstance(source, Kernel):
            return shared / np.sqrt(np.outer(own, heights)), np.ones(1)
        apart = own[:, None] + heights - 2 * shared
    decay = model.random.rates[column]
    return np.exp(-decay.convert(estimates.theta[decay.name]) * apart), np.ones(1)


def _species(residual: Evolved, table: pd.DataFrame) -> pd.Series:
    return table.index.to_series() if residual.column is None else table[residual.column]


def _matched(labels: Sequence[Any], names: Sequence[Any], source: str) -> Ints:
    known = trees.match_tips(labels, [labels[0], *names], "drop")[1:]
    if known.min() < 0:
        raise InputError(
            f"{names[int(known.argmin())]} is not in {source}, so it has no neighbours to borrow from. "
            "Check the spelling, or add it there and fit again; for a typical one, use random=False."
        )
    return known
