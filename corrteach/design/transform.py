"""The way back from a transformed response, such as log(101 - y), to the data's own units.

The expression itself is inverted, by bisection, so no list of known transforms is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from corrteach.arrays import Floats
from corrteach.design.design import Design
from corrteach.design.expressions import Evaluator
from corrteach.design.formula import columns_in, unwrapped
from corrteach.design.syntax import Node
from corrteach.errors import InputError

INNER = Node("", "name", "")  # stands for the part of the response that is solved for; no column has its name
MOST_KNOTS = 200


@dataclass(frozen=True, eq=False)
class Transform:
    """response = of(inner), which rises or falls throughout the `knots`, sorted values that span the data."""

    inner: str
    of: Callable[[Floats], Floats]
    knots: Floats

    @cached_property
    def sign(self) -> float:
        return float(np.sign(np.diff(self.of(self.knots[[0, -1]]))[0]))

    @cached_property
    def domain(self) -> Floats:
        """The knots, continued each way for as long as the function is defined and keeps its direction."""
        return np.r_[self._beyond(self.knots[0], -1)[::-1], self.knots, self._beyond(self.knots[-1], 1)]

    def inverse(self, response: Floats) -> Floats:
        """A value that the function never takes, such as a negative root, gives the end of its domain."""
        target, heights = self.sign * response, self.sign * self.of(self.domain)
        above = np.searchsorted(heights, target).clip(1, len(heights) - 1)
        low, high = self.domain[above - 1], self.domain[above]
        for _ in range(60):
            middle = low / 2 + high / 2
            short = self.sign * self.of(middle) < target
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        ends = np.where(np.abs(self.domain[[0, -1]]) > 1e300, [-np.inf, np.inf], self.domain[[0, -1]])
        return np.select(
            [target <= heights[0], target >= heights[-1], np.isfinite(target)], [*ends, high], np.nan
        )

    def slope(self, inner: Floats) -> Floats:
        """The derivative, over a step that is small beside the distance to either end of the domain."""
        room = np.minimum(inner - self.domain[0], self.domain[-1] - inner)
        step = 1e-5 * np.minimum(room, np.abs(inner) + np.ptp(self.knots))
        return (self.of(inner + step) - self.of(inner - step)) / ((inner + step) - (inner - step))

    def multiple_of(self, function: Callable[[Floats], Floats], whole: float = 1.0) -> float | None:
        """b, if the transform is a + b·function(inner/whole), as log10(y) and scale(log(y)) are of log."""
        with np.errstate(all="ignore"):
            own, other = self.of(self.knots), function(self.knots / whole)
            multiple = (own[-1] - own[0]) / (other[-1] - other[0])
            misfit = np.ptp(own - multiple * other)
        return float(multiple) if misfit < 1e-10 * np.ptp(own) else None

    def _beyond(self, start: float, direction: int) -> Floats:
        """Steps that double until one goes too far, and then finer ones towards the place where it did."""
        found, trial = np.empty(0), start + direction * np.r_[0, 2.0 ** np.arange(-1000, 1000)]
        for _ in range(12):
            heights = direction * self.sign * self.of(trial)
            with np.errstate(invalid="ignore"):
                onward = heights[1:] >= np.minimum(heights * (1 - 1e-13), heights * (1 + 1e-13))[:-1]
            if onward.all():
                return np.r_[found, trial]
            # The last step that gained may already have crossed a turning point.
            last = max(int(onward.argmin()) - 1, 0)
            found = np.r_[found, trial[: last + 1]]
            trial = np.linspace(trial[last], trial[onward.argmin() + 1], 128)
        # The edge is known only to rounding error, and is most often zero.
        return np.r_[found[direction * found < 0], 0.0] if abs(found[-1]) < 1e-14 * abs(start) else found


def response_transform(design: Design) -> Transform | None:
    """The transform from the innermost part of the response of which all the rest is a monotone function.

    That is y in log(y/(1 - y)), and y/area in log(y/area). None if it is the whole response.
    """
    recipe = design.recipe
    if len(recipe.response) > 1 or design.response_levels:
        return None
    evaluator = Evaluator(recipe.data, design.index, recipe.learnt, fitting=False)
    whole = unwrapped(recipe.response[0])
    for inner in list(dict.fromkeys(whole.walk()))[:-1]:
        outer = _substituted(whole, inner, evaluator)
        if inner.kind == "keyword" or columns_in([outer], {"", *recipe.data}) != [""]:
            continue
        values = evaluator.evaluate(inner)
        if not isinstance(values, np.ndarray) or values.dtype != float or not np.isfinite(values).all():
            continue

        def of(values: Floats, outer: Node = outer) -> Floats:
            return np.asarray(replace(evaluator, data={"": values}).evaluate(outer), dtype=float)

        seen = np.quantile(values, np.linspace(0, 1, MOST_KNOTS))
        knots = np.sort(np.r_[seen, np.linspace(seen[0], seen[-1], MOST_KNOTS)])
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-9 * np.abs(knots)]  # apart by more than rounding
        try:
            steps = np.diff(of(knots))
        except InputError:  # it is used as a label, as in y %in% c(1, 2)
            continue
        if len(steps) and np.isfinite(steps).all() and ((steps > 0).all() or (steps < 0).all()):
            return Transform(unwrapped(inner).label, of, knots)
    return None


def _substituted(node: Node, inner: Node, evaluator: Evaluator) -> Node:
    """The expression as a function of `inner`. It keeps its text, by which its constants were learnt."""
    if node.kind == "call" and node.value in ("mean", "sd"):
        return Node(node.text, "number", repr(evaluator.evaluate(node).item()))
    if node == inner:
        return INNER
    return replace(node, args=tuple(_substituted(arg, inner, evaluator) for arg in node.args))
