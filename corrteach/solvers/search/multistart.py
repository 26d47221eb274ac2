"""The search for the highest of several peaks. Each likelihood gives `multistart` its candidate starts.

With few groups, a likelihood often has one peak where a variance is zero and another where it is not, and the
other variances differ between the two. So after a first search each parameter in turn is sent to its other
side: a variance to zero, handing what it had to whichever term takes it best; a variance of zero back inside;
a correlation to the opposite sign, and to ±1. Where the data object strongly, that is all it costs.
Elsewhere a new search starts, and is dropped as soon as it heads back to the known peak or falls behind.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.linalg import diagonal, invert
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.search.differences import Values, by_differences
from corrteach.solvers.search.optimise import TOLERANCE, Minimum, Objective, minimise

REACH = 7.0  # the most deviance that the other parameters are expected to win back
REACH_INSIDE = 2.0  # the same when a variance leaves zero, which seldom leads to another peak
DECISIVE = 9.0  # an SD this many standard errors from zero has no other side worth trying
ON_EDGE = 0.03
SMALLER = 0.3
FEWEST_AT_ONCE = 16
# Triangles T of length 1, with rank 1.
SINGULAR = np.array([[np.cos(angle), np.sin(angle), 0] for angle in np.radians([-60, -22, 22, 60])])
ROUGH = 1e-4  # the tolerance of a rival search; one that wins is then continued
BETTER = 1e-6  # a difference of deviance that is more than rounding


class Search(Protocol):
    def __call__(self, start: Floats, sets: Ints, *, known: Minimum | None = None) -> Minimum:
        """`minimise`, for one objective."""


@dataclass
class Starts:
    """Candidate `points` (sets, points, K), and which of them are `worth` a search.

    A rival search gives up early. A `thorough` one, from one point for each data set, goes to its end.
    """

    points: Floats
    worth: Flags
    thorough: bool = False
    search: Search | None = None  # in place of the first one


def multistart(
    search: Search, first: Floats, sets: Ints, candidates: Callable[[Minimum], Iterable[Starts]]
) -> Minimum:
    """Search from `first`, and then from each round of candidates, which sees the best that is known."""
    found = search(first, sets)
    for starts in candidates(found):
        owners, again = np.nonzero(starts.worth)[0], starts.search or search
        if not owners.size:
            continue
        points = starts.points[starts.worth]
        if not starts.thorough:
            rivals = again(points, sets[owners], known=found.take(owners))
            deviance, ends = np.full(starts.worth.shape, np.inf), starts.points.copy()
            deviance[starts.worth], ends[starts.worth] = or_infinity(rivals.value), rivals.x
            owners = np.flatnonzero(deviance.min(1) < found.value - BETTER)
            points = ends[owners, deviance[owners].argmin(1)]
        if owners.size:
            found.improve(owners, again(points, sets[owners]))
    return found


def minimise_values(values: Values, parameters: Parameters, sets: Ints) -> Minimum:
    """Minimise a deviance by differences, from the best of its starts."""
    values, starts = partial(_in_pieces, values, max(len(sets), FEWEST_AT_ONCE)), parameters.starts
    points = starts[None].repeat(len(sets), 0)
    at_starts = or_infinity(values(points, sets))
    first = starts[at_starts.argmin(1)]
    if parameters.is_sd.sum() > 2:  # the starts have all SDs alike, and some are far smaller
        shrunk = first[:, None] * (1 - (1 - SMALLER) * np.eye(parameters.size))
        helps = values(shrunk, sets) < at_starts.min(1, keepdims=True)
        first = np.where(helps & parameters.is_sd, SMALLER * first, first)

    def candidates(found: Minimum) -> Iterator[Starts]:
        yield _unstuck(found, parameters)
        if parameters.size == 1:  # nothing else can move: try the edge if it is better, and any second dip
            edge = parameters.edges(found.x)[:, None]
            hopes = np.column_stack([_lesser_dips(at_starts) - 2, values(edge, sets) + BETTER])
            yield Starts(np.concatenate([points, edge], 1), hopes < found.value[:, None])
        else:
            yield from _along_rates(parameters, at_starts)
            yield from other_sides(found, values, sets, parameters)
        for _ in range(4):
            if (folded := parameters.fold(found.x)) is None:
                break
            strayed = (folded != np.abs(found.x)).any(1) & np.isfinite(found.value)
            found.value[strayed] += BETTER
            yield Starts(folded[:, None], strayed[:, None], thorough=True)

    search = partial(_newton_search, by_differences(values, parameters.size), parameters, TOLERANCE)
    return multistart(search, first, sets, candidates)


def minimise_exactly(
    objective: Objective, values: Values, parameters: Parameters, sets: Ints, first: Floats
) -> Minimum:
    """Minimise a deviance of variances alone, whose values are too dear for differences or a grid."""

    def candidates(found: Minimum) -> Iterator[Starts]:
        yield _unstuck(found, parameters)
        yield from other_sides(
            found, partial(_in_pieces, values, max(len(sets), FEWEST_AT_ONCE)), sets, parameters
        )

    return multistart(partial(_newton_search, objective, parameters, BETTER), first, sets, candidates)


def _unstuck(found: Minimum, parameters: Parameters) -> Starts:
    """Halfway back to the middle, for searches that did not converge."""
    stuck = ~found.converged & np.isfinite(found.value)
    return Starts((found.x[:, None] + parameters.starts.mean(0)) / 2, stuck[:, None], thorough=True)


def _along_rates(parameters: Parameters, at_starts: Floats) -> Iterator[Starts]:
    """A rate of decay can peak anywhere, and has no slope while its variance is zero."""
    for j, one in parameters.shapes.items():
        if one.peaks_anywhere:
            by_rate = np.where(parameters.starts[:, j] == one.starts[:, None], at_starts[:, None], np.inf)
            near = by_rate.min(2) < at_starts.min(1, keepdims=True) + REACH
            yield Starts(parameters.starts[by_rate.argmin(2)], near)


def other_sides(
    found: Minimum, values: Values, sets: Ints, parameters: Parameters, first: int = 0, reach: float = REACH
) -> Iterator[Starts]:
    """The best peak with each of θ, which begins at the coordinate `first`, on its other side in turn."""
    edge = parameters.edges(found.x[:, first:])
    moved = np.flatnonzero(~np.isnan(edge).all(0) | (np.arange(parameters.size) < parameters.n_entries))
    size, each, places = len(moved), np.arange(len(moved)), first + moved
    theta, edge = found.x[:, places], edge[:, moved]
    on_edge, is_sd = np.abs(theta - edge) < ON_EDGE, (edge == 0) & parameters.is_sd[moved]
    errors = np.sqrt(2 * diagonal(invert(found.hessian)[0])[:, places])
    in_doubt = ~np.isnan(edge) & ~(is_sd & (np.minimum(np.abs(theta), 1) > DECISIVE * errors))
    if not in_doubt.any():
        return
    in_doubt |= np.isnan(edge) & in_doubt.any(1, keepdims=True)
    inside = np.copysign(parameters.typical[moved], theta)
    other_side = np.where(np.isnan(edge), -theta, np.where(on_edge, inside, edge))

    # From here the axes are the data set, the coordinate that moves, and the one that takes its variance.
    giver, taker = theta[:, :, None], theta[:, None]
    hands_over = (is_sd & ~on_edge)[:, :, None] & is_sd[:, None]
    merged = np.copysign(SD.coordinate(np.hypot(SD.value(giver), SD.value(taker))), taker)
    points = np.tile(found.x[:, None, None], (1, size, size, 1))
    points[:, :, each, places] = np.where(hands_over, merged, taker)
    points[:, each, :, places] = other_side.T[..., None]
    tried = (hands_over | np.eye(size, dtype=bool)) & in_doubt[..., None]
    deviance = np.full(hands_over.shape, np.inf)
    deviance[tried] = or_infinity(values(points[tried][:, None], sets[np.nonzero(tried)[0]]))[:, 0]
    best = np.take_along_axis(points, deviance.argmin(2)[..., None, None], 2)[:, :, 0]
    # A term that was at zero may need several times the variance that it is handed, so it starts further off.
    to_unused = np.take_along_axis(on_edge, deviance.argmin(2), 1)
    hope = np.where(on_edge, REACH_INSIDE, reach * (1 + to_unused))
    best[:, each, places] += np.where(to_unused & ~on_edge, theta / 4, 0)  # and the two may share it
    yield Starts(best, deviance.min(2) < found.value[:, None] + hope)

    # An intercept and a slope that are perfectly correlated can peak at several ratios of the two.
    for part in parameters.slices:
        if part.stop - part.start > 1:
            triangle = slice(first + part.start, first + part.start + 3)
            length = np.linalg.norm(SD.value(found.x[:, triangle]), axis=1)
            length = np.copysign(
                np.maximum(length, parameters.typical[part.start]), found.x[:, triangle.start]
            )
            points = np.repeat(found.x[:, None], len(SINGULAR), 1)
            points[..., triangle] = SD.coordinate(length[:, None, None] * SINGULAR)
            yield Starts(points, values(points, sets) < found.value[:, None] + reach)


def or_infinity(deviance: Floats) -> Floats:
    return np.where(np.isfinite(deviance), deviance, np.inf)


def _in_pieces(values: Values, piece: int, x: Floats, sets: Ints) -> Floats:
    """Rival searches repeat their data sets, and a solver copies each one's arrays: bound how many."""
    if len(sets) <= piece:
        return values(x, sets)
    return np.concatenate([values(x[j : j + piece], sets[j : j + piece]) for j in range(0, len(sets), piece)])


def _newton_search(
    objective: Objective,
    parameters: Parameters,
    tolerance: float,
    start: Floats,
    sets: Ints,
    *,
    known: Minimum | None = None,
) -> Minimum:
    if known is not None:  # a rival is judged by the gain that it expects, which tempering would understate
        return minimise(objective, start, sets, tolerance=ROUGH, known=known)

    def tempered(x: Floats, live: Ints) -> tuple[Floats, Floats, Floats | None]:
        value, gradient, hessian = objective(x, live)
        assert hessian is not None
        _temper(hessian, gradient, x - parameters.edges(x))
        return value, gradient, hessian

    return minimise(tempered, start, sets, tolerance=tolerance)


def _temper(hessian: Floats, gradient: Floats, from_edge: Floats) -> None:
    """Raise the curvature where Newton's step would leap across a fold, or far out from one.

    Beyond its optimum the deviance rises only as the logarithm of an SD, and a parabola is a poor guide.
    """
    curvature, size = diagonal(hessian), np.abs(from_edge)
    inward = gradient * from_edge > 0
    least = np.abs(gradient) / (0.6 * np.where(inward, size, np.maximum(size, 0.3)))
    np.copyto(curvature, least, where=(least > (1 + inward) * curvature) & (size > ON_EDGE))


def _lesser_dips(values: Floats) -> Floats:
    """The values that are below both their neighbours, but for the lowest; infinity elsewhere."""
    rises = values[:, 1:] > values[:, :-1]
    dips = values.copy()
    dips[:, 1:][rises] = dips[:, :-1][~rises] = dips[np.arange(len(values)), values.argmin(1)] = np.inf
    return dips
