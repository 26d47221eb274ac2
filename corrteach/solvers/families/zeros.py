"""Extra zeros: a row is 0 with probability π, where logit π = Zγ, and otherwise follows another family.

With f that family's probability of a zero, a zero has ℓ = log(π + (1 − π)f) (Lambert 1992). It came from the
family with probability r = (1 − π)f/(π + (1 − π)f), and its score is r times the family's. A gamma or beta
has f = 0, so there π is the probability of any zero: a hurdle.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.design import Design
from corrteach.solvers.families.counts import Poisson
from corrteach.solvers.families.family import LOG, OWN_STEP, WITH_ZEROS, Family
from corrteach.solvers.fixed_effects import Predictors, orthogonalise
from corrteach.solvers.linalg import Sets, dot, take, times
from corrteach.solvers.parameters import LogOdds, Parameter


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroInflated(Family):
    """`own` holds γ, and `base` its own parameters, which come first. `Z` is (sets, rows, `columns`).

    γ is searched for as `back` times the coefficients of orthogonal columns. A lone intercept can reach −∞.
    """

    base: Family
    columns: tuple[str, ...]
    Z: Floats
    offset: Floats
    back: Floats
    # A search asks several things of one η, which it never changes in place.
    _last: list[Floats] = field(default_factory=list, init=False, repr=False)

    concave, has_own_mean = False, True

    @classmethod
    def around_family(cls, base: Family, zeros: Design) -> Self:
        back = orthogonalise(zeros.X.reshape(1, -1, len(zeros.columns)))[1][0]
        return cls(
            base.link,
            base.trials,
            base=base,
            columns=zeros.columns,
            Z=zeros.X,
            offset=zeros.offset,
            back=back,
        )

    def for_design(self, design: Design) -> Family:
        return self.around_family(self.base, design.submodels["zeros"])

    def on_rows(self, new: Design) -> Self:
        return replace(self, Z=new.submodels["zeros"].X, offset=new.submodels["zeros"].offset)

    def take(self, sets: Sets) -> Self:
        if len(self.Z) == len(self.offset) == 1:
            return self
        return replace(self, Z=take(self.Z, sets), offset=take(self.offset, sets))

    @property
    def name(self) -> str:
        return f"zero-inflated {self.base.name}"

    @property
    def values(self) -> str:
        return f"0, or {self.base.values}" if self._is_hurdle else self.base.values

    @property
    def measure(self) -> str:  # type: ignore[override]
        return WITH_ZEROS if self._is_hurdle else self.base.measure

    @property
    def takes_trials(self) -> bool:  # type: ignore[override]
        return self.base.takes_trials

    @property
    def has_noise(self) -> bool:  # type: ignore[override]
        return self.base.has_noise

    @property
    def coefficients(self) -> list[str]:
        return [f"zeros: {column}" for column in self.columns]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return *self.base.parameters, *map(LogOdds if self._is_constant else Parameter, self.coefficients)

    @property
    def plain(self) -> Family:
        return Poisson(LOG) if self.link is LOG and not self.takes_trials else self.base.plain

    @property
    def contains_plain(self) -> bool:
        return False

    def why_not_nested(self, reduced: Family) -> str | None:
        if not isinstance(reduced, ZeroInflated):
            return self.base.why_not_nested(reduced)
        larger = Predictors(self.Z)
        for column in (*np.moveaxis(reduced.Z, -1, 0), reduced.offset - self.offset):
            if np.abs(column - larger.linear(larger.project(column))).max() > 1e-7 * np.abs(column).max():
                return "the second has a term in zeros= that the first lacks. Use compare"
        return self.base.why_not_nested(reduced.base)

    @property
    def theta(self) -> dict[str, Floats]:
        return self.base.theta | {
            name: one[:, 0] for name, one in zip(self.coefficients, self.own, strict=True)
        }

    def given(self, theta: Mapping[str, Floats]) -> Self:
        own = tuple(theta[name][:, None] for name in self.coefficients)
        return replace(self, base=self.base.given(theta), own=own)

    def at(self, x: Floats, y: Floats) -> Self:
        first = len(self.base.parameters)
        own = LogOdds().value(x[..., first:]) if self._is_constant else x[..., first:] @ self.back.T
        base = self.base.at(x[..., :first], y) if first else self.base
        return replace(self, base=base, own=tuple(np.moveaxis(own[..., None], -2, 0)))

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        """Most of the zeros are extra, and the other rows have the mean that is then left to them."""
        share = np.clip((y == 0).mean(1, keepdims=True) * (1 if self._is_hurdle else 0.6), 0.02, 0.9)
        mean = self.link.inverse(eta)
        mean = mean / (1 - share) if self.plain.name == "poisson" else mean / (1 - share + share * mean)
        typical = mean * (1 if self.trials is None else self.trials)
        others = self.base.first_guess(self.link.of(mean), np.where(y == 0, typical, y))
        logit = special.logit(share) - self.offset
        if self._is_constant:
            return np.c_[others, LogOdds().coordinate(logit.mean(1))]
        return np.c_[others, ((self.Z @ self.back) * logit[..., None]).mean(1)]

    def boundary_note(self, theta: Mapping[str, Floats]) -> str | None:
        notes = [self.base.boundary_note(theta)]
        if self._is_constant and np.isneginf(theta[self.coefficients[0]][0]):
            notes.append(
                "There are no extra zeros: their probability is 0, the boundary of its range, and the fit is "
                "the one without zeros=."
            )
        return " ".join(filter(None, notes))

    def allows(self, y: Floats) -> Flags:
        return (y == 0) | self.base.allows(y)

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return self._mixed_kernel(self._of_base(eta, y)[0], y)

    def constants(self, y: Floats) -> Floats:
        return self.base.constants(self._for_base(y)) * (y != 0)

    def constant(self, y: Floats) -> Floats:
        return super().constant(y) if self._is_hurdle else self.base.constant(y)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        _, score, weight, r, rest = self._of_base(eta, y)
        return r * score, r * (weight - rest * score**2)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        _, score, weight, r, rest = self._of_base(eta, y)
        slope = self.base.weight_slope(eta, self._for_base(y), score, weight)
        return r * (slope + rest * score * (3 * weight - (rest - r) * score**2))

    # Differences would cost the square of γ's length. But r rises by u = r(1 − r) for each unit of the base's
    # kernel, and falls by u for each of logit π, so only the base's one parameter needs them.

    def own_derivatives(self, x: Floats, eta: Floats, y: Floats) -> tuple[Floats, ...]:
        here, first, (columns, bend) = self.at(x, y), len(self.base.parameters), self._on_logit(x)
        kernel, score, weight, r, rest = here._of_base(eta, y)
        extra, u, constant = here._odds / (1 + here._odds), r * rest, here.constant(y)
        slopes, bends, mixed = np.empty(x.shape), np.empty((*x.shape, x.shape[1])), []
        slopes[:, first:] = times(columns.mT, rest - extra)
        bends[:, first:, first:] = (columns.mT * (u - extra * (1 - extra))[:, None]) @ columns
        bends[:, -1, -1] += bend * (rest - extra).sum(1)
        if first:
            kernels, scores, _, constants = self._near(x, eta, y)
            by_own = _slope(kernels)
            slopes[:, 0] = dot(r, by_own) + _slope(constants)
            curvature = dot(r, kernels.sum(0) - 2 * kernel) + constants.sum(0) - 2 * constant
            bends[:, 0, 0] = curvature / OWN_STEP**2 + dot(u, by_own**2)
            bends[:, 0, 1:] = bends[:, 1:, 0] = -times(columns.mT, u * by_own)
            mixed = [r * _slope(scores) + u * score * by_own]
        mixed += [-u * score * column for column in np.moveaxis(columns, -1, 0)]
        llf = here._mixed_kernel(kernel, y).sum(1) + constant
        return llf, r * score, r * (weight - rest * score**2), slopes, bends, np.array(mixed)

    def own_slopes(self, x: Floats, eta: Floats, y: Floats, by_weight: Floats, by_score: Floats) -> Floats:
        _, score, weight, r, rest = self._of_base(eta, y)
        through_r = r * rest * (by_weight * (weight - (rest - r) * score**2) + by_score * score)
        slopes = times(self._on_logit(x)[0].mT, 2 * (self._odds / (1 + self._odds) - rest) - through_r)
        if not self.base.parameters:
            return slopes
        kernels, scores, weights, constants = self._near(x, eta, y)
        total = dot(through_r - 2 * r, kernels) + dot(r * by_weight, weights) - 2 * constants
        return np.c_[_slope(total + dot(r * (by_score - 2 * rest * score * by_weight), scores)), slopes]

    def mean(self, eta: Floats) -> Floats:
        return self.base.mean(eta) / (1 + self._odds)

    def variance(self, mean: Floats) -> Floats:
        return self.base.variance(mean * (1 + self._odds)) / (1 + self._odds) + self._odds * mean**2

    def expected_weight(self, eta: Floats) -> Floats:
        lost: Floats | float = 0.0  # by not knowing which zeros are extra
        if not self._is_hurdle:
            _, score, _, r, _ = self._of_base(eta, np.zeros(1))
            lost = self._odds * r * score**2
        return (self.base.expected_weight(eta) - lost) / (1 + self._odds)

    def start(self, y: Floats) -> Floats:
        """A zero may be an extra one, so it starts where the other rows are."""
        start, seen = self.base.start(self._for_base(y)), y != 0
        return np.where(seen, start, ((start * seen).sum(1) + 0.5)[:, None] / (seen.sum(1) + 1)[:, None])

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        return self.base.draw(rng, mean) * (rng.random(mean.shape) * (1 + self._odds) < 1)

    @cached_property
    def _odds(self) -> Floats:
        """π/(1 − π)."""
        logit = self.offset
        for j, coefficient in enumerate(self.own):
            logit = logit + np.clip(coefficient, -1e100, 1e100) * self.Z[..., j]
        return np.exp(np.clip(logit, -600, 300))

    @property
    def _is_hurdle(self) -> bool:
        return self.base.measure == "density"

    @property
    def _is_constant(self) -> bool:
        return self.columns == ("Intercept",)

    def _for_base(self, y: Floats) -> Floats:
        """With any value in place of zeros that the base cannot take. They then count for nothing."""
        return np.where(y == 0, 0.5, y) if self._is_hurdle else y

    def _of_base(self, eta: Floats, y: Floats) -> tuple[Floats, ...]:
        """The base's kernel, score and weight; r, and 1 − r with all its digits."""
        if not (self._last and self._last[0] is eta and self._last[1] is y):
            given, odds = self._for_base(y), self._odds * (y == 0)
            kernel = self.base.kernel(eta, given)
            chance = self._chance(kernel, y)
            either = chance + odds
            self._last[:] = eta, y, kernel, *self.base.derivatives(eta, given), chance / either, odds / either
        return tuple(self._last[2:])

    def _chance(self, kernel: Floats, y: Floats) -> Floats:
        """f in the rows that are zero, where a count's kernel is its whole log-probability; 1 elsewhere."""
        return 1.0 * (y != 0) if self._is_hurdle else np.exp(kernel * (y == 0))

    def _mixed_kernel(self, kernel: Floats, y: Floats) -> Floats:
        either = self._chance(kernel, y) + self._odds * (y == 0)
        return kernel * (y != 0) + np.log(either / (1 + self._odds))

    def _near(self, x: Floats, eta: Floats, y: Floats) -> tuple[Floats, ...]:
        """The base's kernel, score, weight and constant, a step above and a step below its parameter."""
        base, given = (
            self.base.at(x[:, :1] + np.reshape([OWN_STEP, -OWN_STEP], (2, 1, 1)), y),
            self._for_base(y),
        )
        constants = np.broadcast_to(replace(self, base=base).constant(y), (2, len(y)))
        return base.kernel(eta, given), *base.derivatives(eta, given), constants

    def _on_logit(self, x: Floats) -> tuple[Floats, Floats | float]:
        """The slopes of logit π on γ's coordinates, and for a lone intercept its second derivative."""
        if not self._is_constant:
            return self.Z @ self.back, 0.0
        slope, bend = LogOdds().derivatives(x[:, -1])
        return self.Z * slope[:, None, None], bend


def _slope(pair: Floats) -> Floats:
    return (pair[0] - pair[1]) / (2 * OWN_STEP)
