"""The distribution of a test's statistic, simulated from the model fitted under its null hypothesis."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.solvers.covariance.correlated import CorrelatedRows
from corrteach.solvers.parameters import Truth
from corrteach.solvers.residuals.correlated import Correlated
from corrteach.solvers.residuals.fields import Map
from corrteach.surroundings import progress

DRAWS = 1000  # at least this many stand behind a P-value near 0.05
MOST_ROWS, MOST_SECONDS = 1000, 0.01  # the largest model that is simulated unasked, and its cost for a refit
TIE = 1e-6

# Of responses (sets, rows), and the coefficients that they were drawn from.
Statistic = Callable[[Floats, Floats], Floats]


def refit_seconds(model: Model, estimates: Estimates) -> float:
    """About how long a refit takes in a batch, judged by size alone so that every computer decides alike."""
    terms = zip(model.design.random, map(any, model.random.relatives), strict=True)
    relatives = max(
        (max(len(part.levels) for part in term.parts) for term, related in terms if related), default=0
    )
    searched = len(estimates.correlations) + len(estimates.theta) + len(estimates.variances)
    cells = len(model.design.y) * (1 + len(model.design.columns) / 4) + relatives**2 / 20
    if isinstance(model.residual, Correlated) and isinstance(
        backend := model.at().covariance, CorrelatedRows
    ):
        field = backend.residual.field
        cells *= 1 + backend.terms.Z.shape[1] / 4
        if isinstance(field, Map):
            cells += field.cells / (8 if backend.has_ladder else 1) * max(1, len(field.groups) / 500)
        cells *= 20 if model.random.rates else 1
        return (2e-7 if model.is_gaussian else 3e-6) * cells * searched**1.7
    if model.is_gaussian:
        slowness = 30 if relatives and estimates.theta else 3 if estimates.theta else 1
        slowness *= 1 if model.residual.scaled else 25
        return 2e-7 * cells * slowness * max(searched - 1, 1) ** 2
    slowness = 100 if model.residual.correlated else 5 if model.design.random else 3
    if model.family.parameters and model.family.name not in ("gamma", "nbinom2"):
        slowness *= 5  # its parameters are tied to the mean
    return 2e-7 * cells * slowness * (10 if relatives and estimates.theta else 1) * searched**1.7


def is_affordable(model: Model, estimates: Estimates) -> bool:
    return len(model.design.y) <= MOST_ROWS and refit_seconds(model, estimates) <= MOST_SECONDS


@dataclass
class NullDraws:
    """Simulated statistics (data sets, draws), NaN where a refit failed. A pool of data sets shares them."""

    values: Floats
    pools: list[Ints]

    def pvalues(self, observed: Floats, log_tail: Callable[[Floats], Floats]) -> Floats:
        """(1 + draws as extreme)/(1 + draws), and beyond the tenth largest draw a smooth tail.

        `log_tail` is the logarithm of a large-sample P-value. Where that is wrong by a power, its excess over
        a high threshold is exponential, and the largest tenth of the draws give the rate.
        """
        pvalues = np.full(len(observed), np.nan)
        for pool, draws in self._sorted():
            own = observed[pool]
            extreme = len(draws) - np.searchsorted(draws, own - TIE * (1 + own))
            top = -log_tail(draws[-(len(draws) // 10 + 2) :])
            with np.errstate(all="ignore"):
                smooth = 0.1 * np.exp((log_tail(own) + top[0]) / (top[1:] - top[0]).mean())
            counted = (1 + extreme) / (1 + len(draws))
            smooth = np.clip(smooth, extreme / len(draws), 11 / (1 + len(draws)))
            pvalues[pool] = np.where((extreme < 10) & np.isfinite(smooth), smooth, counted)
        return np.where(np.isnan(observed), np.nan, pvalues)

    def quantiles(self, level: float) -> Floats:
        critical = np.full(len(self.values), np.nan)
        for pool, draws in self._sorted():
            critical[pool] = np.quantile(draws, level, method="higher")
        return critical

    def together(self) -> "NullDraws":
        """All the draws, as those of one data set."""
        return NullDraws(self.values.reshape(1, -1), [np.arange(1)])

    def _sorted(self) -> Iterator[tuple[Ints, Floats]]:
        for pool in self.pools:
            draws = self.values[pool].ravel()
            if len(draws := np.sort(draws[~np.isnan(draws)])) >= 20:
                yield pool, draws


def simulate(
    model: Model, y: Floats, null: Estimates, statistic: Statistic, observed: Floats | None = None
) -> NullDraws:
    """Draws for each data set's `null` estimates. Given one `observed` value, stop if P is plainly large.

    The seed comes from the order of the responses, so the same data give the same draws in any units, and
    no one run of luck is shared by all data.
    """
    rng = np.random.default_rng(zlib.crc32(np.argsort(y, kind="stable").astype("<i8").tobytes()))
    sets = len(null.params)
    seconds = refit_seconds(model, null)
    wanted = (
        np.clip(0.1 / seconds, DRAWS, 5 * DRAWS) if len(y) == 1 else np.clip(0.5 / seconds, DRAWS, 8 * DRAWS)
    )
    wanted = wanted if model.sets == 1 else DRAWS  # each round has only one draw for each tree or predictor
    each = max(-(-int(wanted) // sets), 2)
    at_once = 1 if model.sets > 1 else max(1, int(min(1 / seconds, DRAWS)) // sets)
    parts: list[Floats] = []
    may_stop = sets == 1 and observed is not None
    with progress(each * sets, "simulated data sets") as advance:
        for count in _rounds(each, at_once, early=may_stop):
            truth = null if sets == 1 else null.take(np.tile(np.arange(sets), count))
            parts.append(_drawn(model, rng, count * sets, truth, statistic).reshape(count, sets).T)
            advance(count * sets)
            if may_stop and observed is not None and _is_plainly_large(np.hstack(parts) >= observed):
                break
    values = np.hstack(parts)
    return NullDraws(values, _pools(values, null))


def _is_plainly_large(extreme: Flags) -> bool:
    """Whether P is above 0.1 by four standard errors."""
    return bool(extreme.mean() > 0.1 + 4 * 0.3 / np.sqrt(extreme.size))


def _rounds(total: int, largest: int, *, early: bool) -> list[int]:
    sizes: list[int] = []
    while left := total - sum(sizes):
        sizes.append(min(left, largest, 100 * 3 ** min(len(sizes), 3) if early else left))
    return sizes


def _drawn(
    model: Model, rng: np.random.Generator, count: int, null: Estimates, statistic: Statistic
) -> Floats:
    def usable(values: dict[str, Floats]) -> dict[str, Floats]:
        return {name: np.where(np.isnan(value), 0.5, value) for name, value in values.items()}

    truth = Truth(np.nan_to_num(null.params), usable(null.variances), null.correlations, usable(null.theta))
    try:
        with np.errstate(all="ignore"):
            y = model.draw(rng, count, truth)
    except InputError:  # as when an inverse link gives negative means
        return np.full(count, np.nan)
    return np.where(null.converged, statistic(y, truth.params), np.nan)


def _pools(values: Floats, null: Estimates) -> list[Ints]:
    """Data sets in pools of about `DRAWS` draws, together if their null estimates give like statistics."""
    sets = len(values)
    count = int(np.clip(values.size // DRAWS, 1, sets))
    if count == 1 or count == sets:
        return np.array_split(np.arange(sets), count)
    ranks = values.argsort(axis=None).argsort().reshape(values.shape).mean(1)
    features = np.column_stack([*null.variances.values(), *null.theta.values(), null.params[:, :1]])
    below = (np.searchsorted(np.sort(column), column) / sets for column in features.T)
    predictors = np.column_stack([np.ones(sets), *below])
    return np.array_split(np.argsort(predictors @ np.linalg.lstsq(predictors, ranks)[0]), count)
