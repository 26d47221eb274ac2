"""First and second derivatives from a function's values at a few points, all evaluated in one batch."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations, count
from math import factorial

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.search.optimise import Objective

# values(x, sets) gives the deviance at several points for each data set: (sets, points, K) to (sets, points).
Values = Callable[[Floats, Ints], Floats]

STEP = 5e-4
NUDGE = 1e-7  # the step of a one-sided gradient


def by_differences(
    values: Values, size: int, *, bfgs: bool = False, first: Floats | None = None
) -> Objective:
    """The objective of one search, for a function with no derivatives of its own.

    With `bfgs` only the first Hessian is worked out, and not even that if it is given as `first`.
    """
    stencil, calls = central(size), count()

    def objective(x: Floats, sets: Ints) -> tuple[Floats, Floats, Floats | None]:
        is_first = next(calls) == 0
        if not bfgs or (is_first and first is None):
            around = values(x[:, None] + stencil.offsets, sets)
            return around[:, 0], *stencil.derivatives(around)
        around = values(x[:, None] + NUDGE * np.eye(size + 1, size, -1), sets)
        return around[:, 0], (around[:, 1:] - around[:, :1]) / NUDGE, np.array(first) if is_first else None

    return objective


class Stencil:
    """Points around x, of which the first is x itself: `along` each axis, and `across` each pair of axes.

    The derivatives are those of a polynomial of this degree through the points of each axis or plane.
    """

    def __init__(
        self,
        size: int,
        along: Sequence[int],
        across: Sequence[tuple[int, int]],
        degree: int,
        step: float = STEP,
    ) -> None:
        axes, pairs = np.eye(size), list(combinations(range(size), 2))
        points = [np.zeros(size), *(move * axis for move in along for axis in axes)]
        points += [first * axes[j] + second * axes[k] for j, k in pairs for first, second in across]
        self.size, self.offsets = size, step * np.array(points)

        line = _weights([(move, 0) for move in along], [(order, 0) for order in range(1, degree + 1)])
        plane = _weights(
            [*((move, 0) for move in along), *((0, move) for move in along), *across],
            [(j, order - j) for order in range(1, degree + 1) for j in range(order + 1)],
        )
        on_axis = 1 + np.arange(size * len(along)).reshape(len(along), size).T
        off_axes = 1 + on_axis.size + np.arange(len(pairs) * len(across)).reshape(len(pairs), len(across))
        first, second = np.zeros((size, len(points))), np.zeros((size, size, len(points)))
        for j, own in enumerate(on_axis):
            first[j, own], second[j, j, own] = line[1, 0], line[2, 0]
        for (j, k), own in zip(pairs, off_axes, strict=True):
            second[j, k, np.r_[on_axis[j], on_axis[k], own]] = plane[1, 1]
            second[k, j] = second[j, k]
        self._weights = np.concatenate([first / step, second.reshape(size**2, len(points)) / step**2])

    def derivatives(self, values: Floats) -> tuple[Floats, Floats]:
        """From values (sets, points, ...), the gradients (sets, K, ...) and Hessians (sets, K, K, ...)."""
        changes = values - values[:, :1]
        sets, points, *shape = values.shape
        both = self._weights @ changes.reshape(sets, points, -1) if shape else changes @ self._weights.T
        size = self.size
        return both[:, :size].reshape(sets, size, *shape), both[:, size:].reshape(sets, size, size, *shape)


@cache
def central(size: int, precise: bool = False, step: float = STEP) -> Stencil:
    """Central differences. Mixed derivatives are good to second order only if `precise`."""
    return Stencil(size, [1, -1], [(1, 1), (-1, -1)] if precise else [(1, 1)], degree=2, step=step)


@cache
def forward(size: int) -> Stencil:
    """Differences that never step backwards, for variances that may be zero. Good to second order."""
    return Stencil(size, [1, 2, 3], [(1, 1), (2, 1), (1, 2)], degree=3)


def _weights(moves: list[tuple[int, int]], orders: list[tuple[int, int]]) -> dict[tuple[int, int], Floats]:
    """For each derivative, its weights on the changes at these moves, from Taylor's series."""
    terms = [[x**j * y**k / (factorial(j) * factorial(k)) for j, k in orders] for x, y in moves]
    return dict(zip(orders, np.linalg.pinv(terms), strict=True))
