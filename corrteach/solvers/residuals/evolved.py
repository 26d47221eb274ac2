"""Residuals that evolved along a tree, with one row for each species.

With B the path lengths that species share and d the distances between them, each R is D·T·D, where T holds
the shared path lengths of the same tree with other branch lengths and D is diagonal (Ho and Ané 2014). So one
sweep of contrasts gives log|R| and the cross-products, in time and memory linear in the tips.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.solvers.families.family import Family
from corrteach.solvers.linalg import Sets, eigen, patternless, times, whiten_by
from corrteach.solvers.parameters import SD, Interval, Parameter, StandardDeviation, Truth
from corrteach.solvers.pruning import Forks, stationary_lengths
from corrteach.solvers.residuals.independent import Residual


class Process:
    """Brownian motion, R = B. Other ways to evolve are subclasses, with one parameter each."""

    title = "Brownian motion"
    parameters: tuple[Interval, ...] = ()
    keys = frozenset({"a tree"})
    allows_twins = False  # tips at no distance from each other, which make R singular

    def named(self, theta: Floats, height: Floats) -> dict[str, Floats]:
        """The parameter that the user sees, for θ (sets, ..., K) and trees of this mean height."""
        return {}

    def tip_variance(self, theta: Floats) -> Floats | float:
        """R's diagonal, for a tip of the mean height and as a share of that height."""
        return 1.0

    def matrix(self, shared: Floats, theta: Mapping[str, Floats]) -> Floats:
        """R (sets, tips, tips), from B."""
        return shared[None]

    def between(self, shared: Floats, apart: Floats, same: Any, theta: Mapping[str, Floats]) -> Floats:
        """One fit's R for any pairs of species, from B, d, and whether they are the same species."""
        return shared

    def branches(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, Floats | None]:
        """The branch lengths of T (nodes, sets, points), and log(1/D) unless D is the identity."""
        return forks.length[..., None], None

    def steps(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, Floats | None]:
        """The variance gained along each branch, and the share of its parent's value that a node keeps."""
        return forks.length, None

    def draw(self, rng: np.random.Generator, forks: Forks, mean: Floats, truth: Truth) -> Floats:
        variance, kept = self.steps(forks, truth.theta)
        return np.add(
            forks.walk(rng, len(mean), truth.variances["sigma2"] * variance, kept).T, mean, order="C"
        )

    def why_not_independent(self, heights: Floats) -> str | None:
        return "Brownian motion has no parameter that makes species independent. Use AIC"

    def boundary_note(self, theta: Mapping[str, Floats], height: float) -> str | None:
        return None


class Pagel(Process):
    """R = λB + (1 − λ)diag(B). The search is finest near λ = 1: close relatives make the last 1% matter."""

    title, parameters = "Pagel's λ", (Interval("lambda", 1.0, 0.0, knee=0.05, limits=(0, 1)),)
    keys, allows_twins = Process.keys | {title}, True

    def named(self, theta: Floats, height: Floats) -> dict[str, Floats]:
        return {"lambda": self.parameters[0].value(theta[..., 0])}

    def matrix(self, shared: Floats, theta: Mapping[str, Floats]) -> Floats:
        return shared * np.maximum(theta["lambda"][:, None, None], np.eye(len(shared)))

    def between(self, shared: Floats, apart: Floats, same: Any, theta: Mapping[str, Floats]) -> Floats:
        return shared * np.maximum(theta["lambda"], same)

    def branches(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, None]:
        lengths = forks.length[..., None] * theta["lambda"]
        lengths[: forks.n_tips] += forks.heights[..., None] * (1 - theta["lambda"])
        return lengths, None

    def steps(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, None]:
        return self.branches(forks, {"lambda": theta["lambda"][:, None]})[0][..., 0], None

    def why_not_independent(self, heights: Floats) -> str | None:
        if (np.ptp(heights, axis=0) <= 0.01 * heights.mean(0)).all():
            return None
        return (
            "the tips are not level, so at λ = 0 the species are independent but differ in variance. "
            'Test against pgls(formula, data, tree.transform_lambda(0), model="BM")'
        )

    def boundary_note(self, theta: Mapping[str, Floats], height: float) -> str:
        brownian = theta["lambda"][0] == 1
        return f"λ is estimated at {brownian:d}, the end of its range: {_meaning(brownian)}."


class OrnsteinUhlenbeck(Process):
    """R = exp(−αd)(1 − exp(−2αB))/(2α). The search runs over α times the mean height."""

    title, parameters = "Ornstein–Uhlenbeck", (Interval("alpha", 1e-7, 50.0, knee=0.5),)
    keys = Process.keys | {title}

    def named(self, theta: Floats, height: Floats) -> dict[str, Floats]:
        return {"alpha": (self.parameters[0].value(theta[..., 0]).T / height).T}

    def tip_variance(self, theta: Floats) -> Floats:
        return special.exprel(-2 * self.parameters[0].value(theta[..., 0]))

    def matrix(self, shared: Floats, theta: Mapping[str, Floats]) -> Floats:
        alpha, heights = self._finite(theta)[:, None, None], np.diag(shared)
        distances = heights + heights[:, None] - 2 * shared
        return np.exp(-alpha * distances) * -np.expm1(-2 * alpha * shared) / (2 * alpha)

    def between(self, shared: Floats, apart: Floats, same: Any, theta: Mapping[str, Floats]) -> Floats:
        alpha = self._finite(theta)
        return np.exp(-alpha * apart) * -np.expm1(-2 * alpha * shared) / (2 * alpha)

    def branches(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        lengths, log_scale = stationary_lengths(forks, theta["alpha"])
        lengths[-1] = 0
        lengths /= 2 * theta["alpha"]
        return lengths, log_scale

    def steps(self, forks: Forks, theta: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        alpha = self._finite(theta)
        return -np.expm1(-2 * alpha * forks.length) / (2 * alpha), np.exp(-alpha * forks.length)

    def why_not_independent(self, heights: Floats) -> None:
        return None

    def boundary_note(self, theta: Mapping[str, Floats], height: float) -> str:
        brownian = theta["alpha"][0] * height < 1
        return f"α is at the {'bottom' if brownian else 'top'} of its range: {_meaning(brownian)}."

    def _finite(self, theta: Mapping[str, Floats]) -> Floats:
        if np.isinf(theta["alpha"]).any():
            raise InputError("theta['alpha'] must be finite. For independent species, simulate from lm.")
        return np.maximum(theta["alpha"], 1e-100)


def _meaning(brownian: bool) -> str:
    if brownian:
        return "the residuals are as alike in relatives as under Brownian motion"
    return "the residuals show little or no signal"


class Switching(Process):
    """A binary trait that switches between 0 and 1 (Ives and Garland 2010).

    At rate α it is drawn afresh, as 1 with probability p = mean(μ). At the tips, just enough 1s become 0s, or
    0s become 1s, to give each species its mean μ.
    """

    parameters = (Interval("alpha", np.exp(-4), np.exp(4), knee=0.1),)  # α times the mean height
    keys = frozenset({"switching on a tree"})

    def draw(self, rng: np.random.Generator, forks: Forks, mean: Floats, truth: Truth) -> Floats:
        count, p, alpha = len(mean), mean.mean(1), truth.theta["alpha"]
        switches, fresh = rng.random((count, 2, len(forks.length))).transpose(1, 2, 0).copy()
        kept = switches < np.exp(-np.minimum(alpha, 1e100) * forks.length)
        kept[-1] = False
        state = forks.down(((fresh < p) & ~kept).astype(float), kept.astype(float)).T
        chance, p = rng.random(mean.shape), p[:, None]
        lowered, raised = (state > 0) & (chance * p < mean), (state > 0) | (chance * (1 - p) >= 1 - mean)
        return np.where(mean < p, lowered, raised).astype(float)

    def why_not_independent(self, heights: Floats) -> None:
        return None

    def boundary_note(self, theta: Mapping[str, Floats], height: float) -> str:
        if theta["alpha"][0] * height > 1:
            return "α is at the top of its range: the trait shows little or no signal."
        return "α is at the bottom of its range: the signal is as strong as the model allows."


@dataclass(frozen=True, eq=False)
class MeasurementErrors:
    """Known variances, which add to the diagonal of σ²R. The solver works in multiples of the SD `unit`."""

    variances: Floats
    unit: float

    @property
    def in_units(self) -> Floats:
        """Zero becomes a number too small to matter."""
        return np.maximum(self.variances / self.unit**2, 1e-12)


@dataclass(frozen=True, eq=False)
class Evolved(Residual):
    """Row i is the species `names[i]`. Their history is a tree (`OnTree`), or its matrix B (`OnMatrix`).

    With `errors`, σ² cannot be profiled out, and θ ends with the SD that evolution gives a tip.
    """

    process: Process
    names: Sequence[Any]
    errors: MeasurementErrors | None = field(default=None, kw_only=True)
    # To forecast other species: the whole tree or matrix, and the column of names unless they are the index.
    source: Any = field(default=None, kw_only=True)
    column: str | None = field(default=None, kw_only=True)

    correlated = True

    @property
    @abstractmethod
    def heights(self) -> Floats:
        """diag(B), as (tips, trees)."""

    @abstractmethod
    def shared_paths(self, at_tips: Floats) -> Floats:
        """B times vectors (tips, sets)."""

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        if not self.errors:
            return self.process.parameters
        return *(one.with_rivals() for one in self.process.parameters), StandardDeviation("sigma2")

    @property
    def known(self) -> dict[str, Floats]:
        return {"sampling": self.errors.variances} if self.errors else {}

    @property
    def scaled(self) -> bool:
        return self.errors is None

    @property
    def unit(self) -> float:
        return self.errors.unit if self.errors else 1.0

    def rate(self, theta: Floats) -> Floats:
        """σ² in the solver's units, for θ (sets, ..., K) with `errors`."""
        return ((SD.variance(theta[..., -1]) / self.process.tip_variance(theta)).T / self.heights.mean(0)).T

    def measured(self, rng: np.random.Generator, values: Floats) -> Floats:
        """True values, with any errors of measurement added."""
        return rng.normal(values, np.sqrt(self.errors.variances)) if self.errors else values

    @property
    def keys(self) -> set[str]:
        return set(self.process.keys)

    @property
    def sets(self) -> int:
        return self.heights.shape[1]

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        sigma2 = scale * self.rate(theta) if self.errors else scale
        return {"sigma2": sigma2}, self.process.named(theta, self.heights.mean(0))

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        """That of a species at the mean height, with no relative among the rest."""
        height = self.heights.mean(0)
        return truth.variances["sigma2"] * self.process.between(height, 0 * height, True, truth.theta)

    def why_not_nested(self, reduced: Residual) -> str | None:
        """One vector with no pattern tells whether two matrices are the same, in any unit."""
        if not isinstance(reduced, Evolved):
            return self.process.why_not_independent(self.heights)
        probe = patternless(len(self.names))[:, None] * np.ones(max(self.sets, reduced.sets))
        other, images = reduced.shared_paths(probe), [self.shared_paths(probe)]
        if isinstance(self.process, Pagel):  # at λ = 0 the tree is a star
            images.append(self.heights * probe)
        other /= np.linalg.norm(other, axis=0)
        if any(np.allclose(image / np.linalg.norm(image, axis=0), other, atol=1e-6) for image in images):
            return None
        return "they have different trees. Use AIC"

    def boundary_note(self, truth: Truth) -> str | None:
        if self.errors and truth.variances["sigma2"][0] == 0:
            unknown = "".join(f" The estimate of {name} then means nothing." for name in truth.theta)
            return f"Errors of measurement explain all the residual variation.{unknown}"
        return self.process.boundary_note(truth.theta, self.heights[:, 0].mean())


@dataclass(frozen=True, eq=False)
class OnTree(Evolved):
    forks: Forks

    @property
    def heights(self) -> Floats:
        return self.forks.heights

    def shared_paths(self, at_tips: Floats) -> Floats:
        return self.forks.shared_paths(at_tips)

    def take(self, sets: Sets) -> Self:
        return self if self.sets == 1 else replace(self, forks=self.forks.take(sets))

    def draw(self, rng: np.random.Generator, mean: Floats, family: Family, truth: Truth) -> Floats:
        return self.measured(rng, self.process.draw(rng, self.forks, mean, truth))


@dataclass(frozen=True, eq=False)
class OnMatrix(Evolved):
    shared: Floats

    @property
    def heights(self) -> Floats:
        return np.diag(self.shared)[:, None]

    def shared_paths(self, at_tips: Floats) -> Floats:
        return self.shared @ at_tips

    def whiten(self, theta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        return whiten_by(self._matrices(theta), columns)

    def solve(self, theta: Floats, by_row: Floats) -> Floats:
        return np.linalg.solve(self._matrices(theta), by_row[..., None])[..., 0]

    def draw(self, rng: np.random.Generator, mean: Floats, family: Family, truth: Truth) -> Floats:
        values, vectors = eigen(self.process.matrix(self.shared, truth.theta))
        sds = np.sqrt(np.maximum(values, 0) * truth.variances["sigma2"][:, None])
        return self.measured(rng, mean + times(vectors, sds * rng.standard_normal(mean.shape)))

    def _matrices(self, theta: Floats) -> Floats:
        named = self.process.named(theta, self.heights.mean(0))
        matrices = self.process.matrix(self.shared, named) * np.ones((len(theta), 1, 1))
        if self.errors:
            return matrices * self.rate(theta)[:, None, None] + np.diag(self.errors.in_units)
        return matrices
