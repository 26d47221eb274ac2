"""Profile likelihoods in one parameter: their top, and the limits at which they have fallen far enough."""

from collections.abc import Callable

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.parameters import SD
from corrteach.solvers.search.differences import Values, by_differences
from corrteach.solvers.search.optimise import minimise

# profile(values, sets) has a row for each pair: the log-likelihood, and then the coefficients.
Profile = Callable[[Floats, Ints], Floats]

TIE = 1e-6
RIVAL = 0.3  # how far below the highest point of the grid another peak is still followed
# A profile bends sharply where a variance reaches zero. Halving goes on until a parabola fits it this well.
SMOOTH = 1e-3
MOST_HALVINGS = 7


def highest_point(profile: Profile, grid: Floats, count: int) -> tuple[Floats, Floats]:
    """Each data set's best value, and how far the coefficients move over one standard error of it.

    Each new value costs a model of its own. So peaks on the grid are narrowed by halving, and data sets keep
    asking for the same few values and are fitted together. A profile that is nowhere higher than at the end
    of the grid gets that end.
    """

    def at(values: Floats, sets: Ints) -> Floats:
        return profile(values.ravel(), sets.repeat(values.shape[1])).reshape(*values.shape, -1)

    rows = at(np.tile(grid, (count, 1)), np.arange(count))
    heights = rows[..., 0]
    top, middle = heights.max(1), heights[:, 1:-1]
    best = np.where(heights[:, -1] > top - TIE, grid[-1], grid[heights.argmax(1)])
    wobble = np.zeros(rows[:, 0, 1:].shape)
    is_peak = (middle >= heights[:, :-2]) & (middle > heights[:, 2:] + TIE)
    sets, first = np.nonzero(is_peak & (middle > top[:, None] - RIVAL))
    if not sets.size:
        return best, wobble

    # From here each row is a peak, between the first and the last of three values.
    three, live = np.arange(3), np.arange(len(sets))
    values, rows = grid[first[:, None] + three], rows[sets[:, None], first[:, None] + three]
    for _ in range(MOST_HALVINGS):
        old, old_rows, each = values[live], rows[live], np.arange(len(live))[:, None]
        between = (old[:, 1:] + old[:, :-1]) / 2
        new_rows, bulge = (
            at(between, sets[live]),
            _parabola(old, old_rows)[1][:, None] * np.diff(old) ** 2 / 8,
        )
        surprise = np.abs(new_rows[..., 0] - (old_rows[:, 1:, 0] + old_rows[:, :-1, 0]) / 2 - bulge).max(1)
        five, five_rows = np.insert(old, [1, 2], between, 1), np.insert(old_rows, [1, 2], new_rows, 1)
        kept = five_rows[:, 1:-1, 0].argmax(1)[:, None] + three
        values[live], rows[live] = five[each, kept], five_rows[each, kept]
        if not (live := live[~(surprise < SMOOTH)]).size:
            break
    slopes, curvature = _parabola(values, rows)
    is_bent = np.isfinite(curvature) & (curvature > TIE)
    vertex = np.where(is_bent, values[:, :2].mean(1) + slopes[:, 0, 0] / curvature, values[:, 1])
    height = rows[:, 1, 0] + np.where(is_bent, curvature * (vertex - values[:, 1]) ** 2 / 2, 0)
    np.maximum.at(top, sets, height)
    won = height == top[sets]
    best[sets[won]] = vertex[won]
    won &= is_bent
    wobble[sets[won]] = slopes[won, :, 1:].mean(1) / np.sqrt(curvature[won, None])
    return best, wobble


def _parabola(values: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The slopes of both chords through three rows, and minus the log-likelihood's second derivative."""
    slopes = np.diff(rows, axis=1) / np.diff(values)[..., None]
    return slopes, 2 * (slopes[:, 0, 0] - slopes[:, 1, 0]) / (values[:, 2] - values[:, 0])


def crossing(
    excess: Callable[[Floats, Ints], Floats], ends: Floats, heights: Floats, tolerance: float
) -> Floats:
    """Where excess(x, problems) is zero between `ends` (2, problems), whose `heights` differ in sign.

    This is the Illinois form of the rule of false position.
    """
    (old, new), (before, now), live = ends.copy(), heights.copy(), np.arange(ends.shape[1])
    for _ in range(100):
        x = new[live] - now[live] * (new - old)[live] / (now - before)[live]
        height = excess(x, live)
        crossed = height * now[live] < 0
        old[live], before[live] = np.where(crossed, (new[live], now[live]), (old[live], before[live] / 2))
        new[live], now[live] = x, height
        if not (live := live[np.abs(height) > tolerance]).size:
            break
    return new


def share_limits(deviance: Values, theta: Floats, is_sd: Flags, chosen: int, reach: float) -> Floats:
    """One variance's shares of the total (sets, 2), either side of θ, where the deviance has risen by reach².

    With the share held at h, the other coordinates give variances sₖ. The model has (1 − h)·sₖ for those
    terms and h·Σsₖ for the chosen one, which is well defined from h = 0 to h = 1.
    """
    free, every = np.arange(theta.shape[1]) != chosen, np.arange(len(theta))
    others, variances = is_sd[free], SD.variance(theta) * is_sd
    total = variances.sum(1)
    estimate = np.where(total > 0, variances[:, chosen] / total, 0.5)  # with no variance, any share fits
    best = deviance(theta[:, None], every)[:, 0]
    # Start a little inside the boundary, where a variance of zero can tell which way to move.
    rest = variances[:, free][:, others] + 1e-3 * (total[:, None] + 0.1)
    start = theta[:, free]
    start[:, others] = SD.coordinate(np.sqrt(rest / rest.sum(1, keepdims=True) * (total[:, None] + 1e-2)))

    def excess(share: Floats, sets: Ints) -> Floats:
        def values(points: Floats, live: Ints) -> Floats:
            held, parts = share[live, None], SD.variance(points[..., others])
            points[..., others] = SD.coordinate(np.sqrt((1 - held[..., None]) * parts))
            full = np.empty((*points.shape[:2], len(free)))
            full[..., free], full[..., chosen] = points, SD.coordinate(np.sqrt(held * parts.sum(-1)))
            return deviance(full, sets[live])

        rise = minimise(by_differences(values, len(others)), start[sets], tolerance=1e-5).value - best[sets]
        # The root of the rise is close to a straight line. A share that cannot be fitted at all is far out.
        return np.sqrt(np.clip(np.nan_to_num(rise, nan=np.inf), 0, 9 * reach**2)) - reach

    sets, limits = np.repeat(every, 2), np.tile([0.0, 1.0], len(theta))
    at_limits = excess(limits, sets)
    if (inside := np.flatnonzero((at_limits > 0) & np.isfinite(best[sets]))).size:
        ends = np.stack([estimate[sets[inside]], limits[inside]])
        heights = np.stack([np.full(len(inside), -reach), at_limits[inside]])
        limits[inside] = crossing(lambda share, live: excess(share, sets[inside[live]]), ends, heights, 1e-4)
    return np.where(np.isfinite(best)[:, None], limits.reshape(-1, 2), np.nan)
