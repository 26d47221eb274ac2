"""Profile likelihoods in one parameter: their top, and the limits at which they have fallen far enough."""

from collections.abc import Callable

import numpy as np

from corrteach.arrays import Floats, Ints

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
