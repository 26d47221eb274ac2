"""What every back end gives: the algebra of V(θ) = W⁻¹ + G(θ), for weights W and random terms G = ZΛΛ′Z′.

A normal model needs log|V| and [X y]′V⁻¹[X y]: `load`. The Laplace approximation and predictions need the
covariance of the rows' random part given the data, S = (G⁻¹ + W)⁻¹: `smoother`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.linalg import Sets
from corrteach.solvers.parameters import Parameters

# products(θ (sets, points, K), sets) gives log|V| (sets, points) and the cross-products
# (sets, points, p + 1, p + 1) for those of the loaded data sets.
Products = Callable[[Floats, Ints], tuple[Floats, Floats]]


class Smoother(Protocol):
    """S for one θ and one set of weights in each data set."""

    @property
    def logdet(self) -> Floats:
        """log|I + WG|."""

    def smooth(self, by_row: Floats) -> Floats:
        """S·t."""

    def variances(self) -> Floats:
        """The diagonal of S."""

    def slopes(self, left: Floats, right: Floats) -> Floats:
        """The derivatives in θ of log|I + WG| − left′·G·right, with W held fixed."""


@dataclass
class Modes:
    """The random effects at their most likely values given the data, by row."""

    random: Floats  # their part of the linear predictor
    score: Floats
    weights: Floats


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """A shortcut for one structure does only what it is quick at, and leaves the rest to `general`."""

    parameters: Parameters
    general: "Covariance | None" = field(default=None, kw_only=True)
    weights: Floats | None = field(default=None, kw_only=True)  # W for `load`, if it is not 1

    least_residual = 1e-6  # the residual's smallest share of the variance that costs no digits

    @property
    @abstractmethod
    def cells(self) -> int:
        """About how many numbers are held for each data set and θ."""

    @property
    def is_costly(self) -> bool:
        """Whether each θ takes so long that exact gradients, from the smoother, beat differences."""
        return False

    def workload(self, rows: int, columns: int) -> tuple[int, int]:
        """The numbers that one data set's normal likelihood holds, and how many a batch had best hold."""
        return rows * columns + self.cells, 1_500_000

    def take(self, sets: Sets) -> Self:
        """The covariance of these data sets."""
        return self if self.general is None else replace(self, general=self.general.take(sets))

    def weighted(self, weights: Floats) -> "Covariance":
        """The covariance whose `load` has these weights (sets, rows), in place of 1."""
        return self._general.weighted(weights)

    def load(self, columns: Floats) -> Products:
        """Do the work that does not depend on θ, for columns [X y]′ of shape (sets, p + 1, rows)."""
        return self._general.load(columns)

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        """G·t."""
        return self._general.prior(theta, by_row)

    def smoother(self, theta: Floats, weights: Floats) -> Smoother:
        return self._general.smoother(theta, weights)

    def modes(self, theta: Floats, residuals: Floats, weights: Floats) -> Modes:
        """The random effects that best explain y − Xβ. The score is V⁻¹(y − Xβ)."""
        pull = weights * residuals
        random = self.smoother(theta, weights).smooth(pull)
        return Modes(random, pull - weights * random, weights)

    @property
    def _general(self) -> "Covariance":
        assert self.general is not None, "a model with no random terms has no use for this"
        return self.general


def point_by_point(
    compute: Callable[[Floats, Ints], tuple[Floats, Floats]], cells: int, budget: int
) -> Products:
    """Treat each θ as a data set of its own, and take as many at a time as fit in the cache."""
    step = max(1, budget // cells)

    def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
        batch = theta.shape[:2]
        flat, owners = theta.reshape(batch[0] * batch[1], theta.shape[-1]), np.repeat(sets, batch[1])
        parts = [compute(flat[j : j + step], owners[j : j + step]) for j in range(0, len(flat), step)]
        logdet, cross = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return logdet.reshape(batch), cross.reshape(*batch, *cross.shape[1:])

    return products
