"""The starts from which to find the highest peak of the two-state likelihood, which often has many.

Strong signal with small coefficients can rival weak signal with large ones, and a slope of either sign can
pass for noise at the tips. So searches start from a dozen regions. With strong signal each crease of the
likelihood is a ridge and the peaks come in rows, so the best peak's neighbours are then tried too.

Several slopes have too many directions for a grid, so two clouds of starts are added: a wide one for the
narrow peaks of strong signal, and a close one for the small peaks that creases cut into the best.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.families.binomial import Logistic
from corrteach.solvers.families.family import LOGIT
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.likelihood.glm import fit_firth
from corrteach.solvers.likelihood.two_state import RATE, TwoState
from corrteach.solvers.linalg import invert
from corrteach.solvers.pruning import Forks
from corrteach.solvers.search.differences import by_differences
from corrteach.solvers.search.multistart import Starts, multistart
from corrteach.solvers.search.optimise import Minimum, minimise

SMOOTH, ROUGH, FINE, FINEST = 4e-2, 1e-2, 1e-3, 1e-4  # roundings of the creases
# How far above the best deviance a search may start: from a region, and from a neighbour of the best peak.
WORTH_A_LOOK, WORTH_A_HOP = 8.0, 3.0
CLOSE = 0.1  # deviances that only a fine search can tell apart
STRONG = 1.5  # the rate below which the peaks come in rows
STRETCHES = np.array([0.55, 0.75, 0.9, 1.1, 1.3, 1.7])  # of the coefficients, from a peak to its neighbours
MOST_HOPS = 3
# The clouds have one start for each of these rates and distances: the best of a few points.
WIDE_RATES, CLOSE_DISTANCES, FEW = np.geomspace(0.02, 4, 64), np.geomspace(0.01, 0.2, 12), 4
# How far behind they may start. Strong signal makes peaks so narrow that a poor start may be under the best.
WIDE_REACH, CLOSE_REACH = np.interp(np.log(WIDE_RATES), np.log([0.7, 2.5]), [20, 5]), 0.5


@dataclass(frozen=True)
class Region:
    """A grid of starts: `shares` of the coefficients for independent species, at these `rates`."""

    rates: tuple[float, ...]
    shares: tuple[float, ...] = (1.0,)
    sizes: tuple[float, ...] = ()  # of the slopes, in place of their shares
    intercept: float | None = None  # to take shares of, in place of that for independent species

    def points(self, independent: Floats) -> Floats:
        """The grid, (sets, points, K)."""
        share, size, rate = np.array(list(product(self.shares, self.sizes or [1], self.rates))).T[..., None]
        grid = np.empty((len(independent), len(rate), independent.shape[1] + 1))
        grid[..., :-1], grid[..., -1:] = share * independent[:, None], RATE.coordinate(rate)
        if self.sizes:
            grid[..., 1:-1] = size * _unit(independent[:, None, 1:])
        if self.intercept:
            grid[..., :1] = share * self.intercept
        return grid


REGIONS = (
    Region((50,)),
    Region((3, 8)),
    Region((2,), (0, 0.5, 1)),
    Region((0.6,), (0.2, 0.5)),
    *(Region((0.02,), shares) for shares in [(0.05, 0.15, 0.25), (0.35, 0.45), (0.55, 0.65), (0.78,)]),
    Region((0.02,), (-0.3, -0.1), sizes=(0.3, 0.7, 1.3)),
    Region((1.5, 5), (0.5, 1), sizes=(0.25, 0.6)),
    Region((0.7, 2.5), (0.5, 1), sizes=(-0.2, -0.5)),
    Region((0.7, 2), (0, 0.15, 0.3), sizes=(0,)),
    Region((0.3,), (0, 0.2), sizes=(0, 0.3)),
    Region((2, 8, 30), sizes=(-0.05,)),
    Region((0.5, 1.5), (1.8, 3)),
    Region((0.4, 1.2), (-1, 1), sizes=(-1.3, -0.6, 0.6, 1.3), intercept=2),
)


@dataclass
class TwoStateFit:
    """The optimum, in the original units. `llf` leaves out the penalty."""

    params: Floats
    covariance: Floats
    alpha: Floats
    llf: Floats
    converged: Flags
    on_edge: Flags


def fit_two_state(forks: Forks, predictors: Predictors, offset: Floats, y: Floats) -> TwoStateFit:
    """Maximise ℓ + ½·log|X′WV⁻¹WX|."""
    search, sets = Climber(forks, predictors, offset, y), np.arange(len(y))
    independent = fit_firth(Logistic(LOGIT), predictors, predictors, offset, y).coefficients
    rough = search.highest_peak(independent)
    found = search.descend(rough.x, sets, FINEST, 1e-6, rough.hessian)
    if search.has_several_slopes:
        search.sharpen(found)
    edges = np.full(found.x.shape, np.nan)
    edges[:, -1] = RATE.edge(found.x[:, -1])
    on_edge = found.settle(edges, 1e-6)[:, -1]
    llf, information = search.evaluate(found.x[:, None], sets, 0.0)
    return TwoStateFit(
        predictors.original(found.x[:, :-1]),
        predictors.original_covariance(invert(information[:, 0])[0]),
        RATE.value(found.x[:, -1]) / forks.mean_height,
        llf[:, 0],
        found.converged | rough.converged,  # on a crease the gradient never vanishes
        on_edge,
    )


class Climber(TwoState):
    @property
    def has_several_slopes(self) -> bool:
        return self.predictors.Q.shape[-1] > 2

    def highest_peak(self, independent: Floats) -> Minimum:
        """Climb from the best start of all, and then from every other that has a chance."""
        sets, grids = np.arange(len(self.y)), [region.points(independent) for region in REGIONS]
        points = np.concatenate(grids, 1)
        region = np.repeat(np.arange(len(grids)), [grid.shape[1] for grid in grids])
        by_region = np.where(region == np.unique(region)[:, None], self.screen(points, sets)[:, None], np.inf)
        starts, deviance = points[sets[:, None], by_region.argmin(2)], by_region.min(2)
        first = deviance.argmin(1)
        deviance[sets, first] = np.inf

        def candidates(found: Minimum) -> Iterator[Starts]:
            regions = Starts(starts, deviance - found.value[:, None] < WORTH_A_LOOK)
            yield self.from_afar(found, independent, regions) if self.has_several_slopes else regions
            yield from self.neighbours(found)
            if independent.shape[1] > 1:
                yield self.nearby(found, independent)

        return multistart(self.climb, starts[sets, first], sets, candidates)

    def from_afar(self, found: Minimum, independent: Floats, regions: Starts) -> Starts:
        """The regions and the wide cloud, climbed over creases rounded enough to let a search travel."""
        starts, deviance = self.pick(_wide_cloud(independent), SMOOTH)
        climb = partial(self.climb, rounding=SMOOTH, margin=4)
        worth = deviance < found.value[:, None] + WIDE_REACH
        return Starts(np.hstack([regions.points, starts]), np.hstack([regions.worth, worth]), search=climb)

    def neighbours(self, found: Minimum) -> Iterator[Starts]:
        """Where the signal is strong, move on from peak to neighbouring peak for as long as that helps."""
        sets = np.flatnonzero(RATE.value(found.x[:, -1]) < STRONG)
        for _ in range(MOST_HOPS):
            if not sets.size:
                break
            starts, before = np.repeat(found.x[:, None], len(STRETCHES), 1), found.value[sets]
            starts[..., :-1] *= STRETCHES[:, None]
            worth = np.zeros(starts.shape[:2], bool)
            worth[sets] = self.screen(starts[sets], sets) < before[:, None] + WORTH_A_HOP
            yield Starts(starts, worth)
            sets = sets[found.value[sets] < before - 1e-4]

    def nearby(self, found: Minimum, independent: Floats) -> Starts:
        """All the creases meet at slopes of zero. There can be a peak there, and on each side of it."""
        sets, starts = np.arange(len(self.y)), np.repeat(found.x[:, None], 3, 1)
        starts[..., 1:-1] = np.array([[-0.03], [0], [0.03]]) * _unit(independent[:, None, 1:])
        worth = self.deviance(starts, sets, FINE) < found.value[:, None] + CLOSE
        if self.has_several_slopes:
            more, deviance = self.pick(
                np.hstack([_close_cloud(found.x, independent), self.no_slopes()]), FINE
            )
            starts, worth = (
                np.hstack([starts, more]),
                np.hstack([worth, deviance < found.value[:, None] + CLOSE_REACH]),
            )
        return Starts(starts, worth, search=partial(self.descend, rounding=FINE, tolerance=1e-5))

    def no_slopes(self) -> Floats:
        """Points (sets, 1, few, K) with weak signal, where every species has the observed mean."""
        mean = (self.y.sum(1, keepdims=True) + 0.5) / (self.y.shape[1] + 1)
        coefficients = self.predictors.project(np.log(mean / (1 - mean)) - self.offset)
        return _at_rates(coefficients[:, None, None], np.geomspace(4, 30, FEW))

    def sharpen(self, found: Minimum) -> None:
        """Where creases meet, even the finest rounding costs height. They all meet at slopes of zero."""
        sets, points = np.arange(len(self.y)), np.repeat(found.x[:, None], 3, 1)
        points[:, 1, 1:-1] = 0
        if (strong := np.flatnonzero(RATE.value(found.x[:, -1]) < STRONG)).size:
            points[strong, 2] = self.descend(found.x[strong], strong, FINEST / 10, 1e-6).x
        found.x = points[sets, self.screen(points, sets, 0).argmin(1)]

    def pick(self, points: Floats, rounding: float) -> tuple[Floats, Floats]:
        """The best of each few `points` (sets, starts, few, K), and its deviance."""
        flat = points.reshape(len(points), -1, points.shape[-1])
        deviance = self.screen(flat, np.arange(len(points)), rounding).reshape(points.shape[:-1])
        return np.take_along_axis(points, deviance.argmin(2)[..., None, None], 2)[:, :, 0], deviance.min(2)

    def screen(self, points: Floats, sets: Ints, rounding: float = ROUGH) -> Floats:
        """The deviance, or infinity where it cannot be computed."""
        return np.nan_to_num(self.deviance(points, sets, rounding), nan=np.inf, posinf=np.inf)

    def climb(
        self,
        start: Floats,
        sets: Ints,
        *,
        known: Minimum | None = None,
        rounding: float = ROUGH,
        margin: float = 1,
    ) -> Minimum:
        """A rough search, and then a fine one unless it has lost to the `known` peak or come back to it."""
        # Next to a crease a search underrates what it has left to gain, so it gives up later than usual.
        lenient = known and replace(known, value=known.value + margin)
        found = self.descend(start, sets, rounding, 1e-3, known=lenient)
        hopeful = np.ones(len(sets), bool)
        if known is not None:
            hopeful = (np.abs(found.x - known.x).max(1) > 0.03) & (found.value < known.value + CLOSE)
        found.value[:] = np.inf
        if (own := np.flatnonzero(hopeful)).size:
            fine = self.descend(found.x[own], sets[own], FINE, 1e-5, found.hessian[own])
            fine.converged |= found.converged[own]
            found.improve(own, fine)
        return found

    def descend(
        self,
        start: Floats,
        sets: Ints,
        rounding: float,
        tolerance: float,
        hessian: Floats | None = None,
        known: Minimum | None = None,
    ) -> Minimum:
        """BFGS, with gradients by differences. So is the first Hessian, unless it is given."""
        values = partial(self.deviance, rounding=rounding)
        objective = by_differences(values, start.shape[1], bfgs=True, first=hessian)
        return minimise(objective, start, sets, tolerance=tolerance, iterations=60, known=known)


def _wide_cloud(independent: Floats) -> Floats:
    """Points (sets, starts, few, K) around the line from zero through the `independent` coefficients."""
    noise = _noise(independent, len(WIDE_RATES))
    shares = 1.5 * np.random.default_rng(0).permutation(np.linspace(0, 1, len(WIDE_RATES))) ** 1.5
    centres = shares[:, None, None] * independent[:, None, None]
    noise[..., 0] *= 0.7
    noise[..., 1:] *= 0.3 * (np.linalg.norm(centres[..., 1:], axis=-1, keepdims=True) + 0.3)
    return _at_rates(centres + noise, WIDE_RATES[:, None])


def _close_cloud(peak: Floats, independent: Floats) -> Floats:
    """Points (sets, starts, few, K) on spheres around the `peak`, at its rate."""
    points = np.tile(peak[:, None, None], (1, len(CLOSE_DISTANCES), FEW, 1))
    points[..., :-1] += CLOSE_DISTANCES[:, None, None] * _unit(_noise(independent, len(CLOSE_DISTANCES)))
    return points


def _at_rates(coefficients: Floats, rates: Floats) -> Floats:
    coefficients, rates = np.broadcast_arrays(coefficients, RATE.coordinate(rates)[..., None])
    return np.concatenate([coefficients, rates[..., :1]], -1)


def _noise(independent: Floats, starts: int) -> Floats:
    """Fixed normal draws (sets, starts, few, p), signed by the data since row order can flip a column."""
    draws = np.random.default_rng(0).normal(size=(starts, FEW, independent.shape[1]))
    return draws * np.copysign(1, independent)[:, None, None]


def _unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
