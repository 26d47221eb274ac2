"""Newton's method on many small problems at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.linalg import dot, eigen, invert, times

# objective(x, sets) gives each data set's value, gradient and Hessian. After its first call it may give
# None for the Hessians, which are then updated from the gradients (BFGS).
Objective = Callable[[Floats, Ints], tuple[Floats, Floats, Floats | None]]

TOLERANCE = 1e-8  # of the deviance that a further step would gain
GOOD_ENOUGH = 1e-3  # the same, for a search that rounding error has brought to a halt
LONGEST_STEP = 1.5
SHORT, SMALL_GAIN = 0.002, 1e-4  # the most for a step that is taken on trust
FLAT = 1e-7
SAME_PEAK = 0.1  # how near to a known minimum a step must lead for the search to give up
# It also gives up when this many times the gain that it expects, plus this margin, would not catch up.
OPTIMISM, MARGIN = 3.0, 0.3


@dataclass
class Minimum:
    """Where each search ended, and the Hessian there."""

    x: Floats
    value: Floats
    hessian: Floats
    converged: Flags

    def take(self, sets: Ints) -> "Minimum":
        return Minimum(*(array[sets] for array in vars(self).values()))

    def improve(self, sets: Ints, other: "Minimum") -> None:
        """Take over the results of a second search on these data sets, where they are no worse."""
        better = ~(other.value > self.value[sets] + 10 * TOLERANCE) & np.isfinite(other.value)
        for name, array in vars(self).items():
            array[sets[better]] = getattr(other, name)[better]

    def settle(self, edges: Floats, tolerance: float = TOLERANCE) -> Flags:
        """Put coordinates exactly on `edges` (NaN for none) where that costs nothing; say which are there."""
        gap = np.abs(self.x - edges)
        cost = np.einsum("bii->bi", self.hessian) * gap**2 / 2
        on_edge = (gap < 0.05) & (cost < 20 * tolerance)
        self.x = np.where(on_edge, edges, self.x)
        return on_edge


def minimise(
    objective: Objective,
    start: Floats,
    sets: Ints | None = None,
    *,
    tolerance: float = TOLERANCE,
    iterations: int = 200,
    known: Minimum | None = None,
    floor: Floats | None = None,
    limit: Floats | None = None,
) -> Minimum:
    """Minimise from `start` (sets, K), halving steps that go uphill and dropping finished data sets.

    Given a `known` minimum for each start, a search gives up once it heads there or cannot hope to beat it.
    No coordinate goes below its `floor` (sets, K). A search is abandoned if one's size passes its `limit`.
    """
    sets = np.arange(len(start)) if sets is None else sets
    x = start.copy()
    value, gradient, first = objective(x, sets)
    assert first is not None
    found = Minimum(x.copy(), value.copy(), first.copy(), np.zeros(len(x), bool))
    hessian, live = first, np.arange(len(x))
    step, gain, convex = _newton(gradient, hessian, x, floor)
    promise, arriving = _promise(step, gradient, hessian), np.zeros(len(x), bool)
    if known is not None:
        same_peak = np.minimum(np.abs(start - known.x).max(1) / 3, SAME_PEAK)
    for iteration in range(iterations + 1):
        done = ~(promise > tolerance) | arriving | (iteration == iterations)
        if limit is not None:
            done |= (np.abs(x) > limit).any(1)
        if known is not None:
            behind = value - known.value[live]
            returning = np.abs(x + step - known.x[live]).max(1) < same_peak[live]
            done |= (returning & (behind > 0)) | (behind > OPTIMISM * gain + MARGIN)
        if done.any():
            ended, going = live[done], ~done
            # The last step is too short to need checking, and squares the error that is left.
            last = (arriving | (gain <= tolerance) & (np.abs(step).max(1) < 0.01))[done]
            found.x[ended] = x[done] + np.where(last[:, None], step[done], 0)
            found.value[ended] = value[done] - np.where(last, gain[done], 0)
            found.hessian[ended] = hessian[done]
            found.converged[ended] = (gain[done] < GOOD_ENOUGH) & np.isfinite(value[done])
            if not going.any():
                break
            live, floor = live[going], floor if floor is None else floor[going]
            x, value, gradient, hessian, convex, step, gain = (
                array[going] for array in (x, value, gradient, hessian, convex, step, gain)
            )
        new_value, new_gradient, new_hessian = objective(x + step, sets[live])
        previous = gain * (new_hessian is not None)
        if new_hessian is None:
            new_hessian = _bfgs(convex, step, new_gradient - gradient)
        moved = (new_value < value) & np.isfinite(new_gradient.sum(1))
        stalled = moved & (value - new_value < tolerance / 10)
        onward = _newton(new_gradient, new_hessian, x + step, floor)
        proposal = (x + step, new_value, new_gradient, new_hessian, *onward)
        if (stayed := np.flatnonzero(~moved)).size:
            retreat = (x, value, gradient, hessian, 0.35 * step, gain, convex)
            for new, old in zip(proposal, retreat, strict=True):
                new[stayed] = old[stayed]
        x, value, gradient, hessian, step, gain, convex = proposal
        promise = np.where(stalled, 0, _promise(step, gradient, hessian))
        # If the gains go on shrinking at this rate, the next step leaves nothing worth another look.
        arriving = moved & (gain < np.minimum(np.sqrt(previous * tolerance / 10), SMALL_GAIN))
        arriving &= np.abs(step).max(1) < SHORT
    return found


def _newton(
    gradient: Floats, hessian: Floats, x: Floats, floor: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """A downhill step, the gain that the gradient promises, and a positive definite Hessian."""
    inverse, logdet = invert(hessian)
    step, convex = -times(inverse, gradient), hessian.copy()
    gain = -dot(gradient, step) / 2
    bent = ~np.isfinite(logdet)
    if bent.any():
        curvature, axes = eigen(hessian[bent])
        slope = times(axes.mT, gradient[bent])
        size = np.maximum(np.abs(curvature), FLAT)
        length = np.minimum(np.abs(slope) / size, LONGEST_STEP)
        # On a ridge, such as a variance of zero that should be larger, the slope alone leads nowhere. Step
        # off it only near its lowest point, which may be a minimum after all.
        stuck = (curvature < -1e-4) & (dot(np.abs(slope), length) < 0.05)[:, None]
        length[stuck] = np.maximum(length[stuck], 0.2)
        step[bent] = times(axes, -np.copysign(length, slope))
        gain[bent] = dot(np.abs(slope), length) / 2
        convex[bent] = (axes * size[:, None]) @ axes.mT
    if floor is not None and (blocked := (held := x + step < floor).any(1)).any():
        slope, curved = gradient[blocked], convex[blocked]
        step[blocked] = bounded_step(slope, curved, (floor - x)[blocked], held[blocked])
        gain[blocked] = _promise(step[blocked], slope, curved)
    longest = np.abs(step).max(1, keepdims=True)
    return step * (LONGEST_STEP / np.maximum(longest, LONGEST_STEP)), gain, convex


def bounded_step(gradient: Floats, hessian: Floats, least: Floats, held: Flags) -> Floats:
    """The s ≥ `least` that minimises g′s + s′Hs/2, from a guess at which coordinates are `held` there."""
    identity = np.eye(held.shape[1])
    for _ in range(2 * len(identity)):
        step = np.where(held, least, 0)
        among_free = np.where(held[:, None] | held[:, :, None], identity, hessian)
        step -= times(invert(among_free)[0], ~held * (gradient + times(hessian, step)))
        before, held = held, np.where(held, gradient + times(hessian, step) > 0, step < least)
        if (held == before).all():
            break
    return np.maximum(step, least)


def _promise(step: Floats, gradient: Floats, hessian: Floats) -> Floats:
    """How far the quadratic model falls along this step."""
    return -dot(step, gradient + times(hessian, step) / 2)


def _bfgs(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """Update the Hessian from the change of gradient, with Powell's damping to keep it positive."""
    expected = times(hessian, step)
    assumed, seen = dot(step, expected)[:, None], dot(step, change)[:, None]
    trust = np.where(seen < 0.2 * assumed, 0.8 * assumed / (assumed - seen), 1.0)
    change = trust * change + (1 - trust) * expected
    added = change[:, :, None] * (change / dot(step, change)[:, None])[:, None]
    return hessian + added - expected[:, :, None] * (expected / assumed)[:, None]
