"""Counts: the Poisson distribution, and two negative binomials."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.errors import InputError
from corrteach.solvers.families.family import LOG, Family
from corrteach.solvers.families.gamma_functions import log1p, log_rising, power_sum
from corrteach.solvers.parameters import SD, StandardDeviation

NEGLIGIBLE_DISPERSION = 1e-30  # stands in for zero, where a formula divides by it


class Poisson(Family):
    """ℓ = y·η − e^η − log y!."""

    distribution, links = "poisson", (LOG,)
    takes_weights = True

    @property
    def values(self) -> str:
        return "numbers, 0 or more" if self.quasi else "counts (whole numbers, 0 or more)"

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return y * eta - np.exp(eta)

    def constants(self, y: Floats) -> Floats:
        return -special.gammaln(y + 1)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        return y - mean, mean

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return weight

    def variance(self, mean: Floats) -> Floats:
        return mean

    def start(self, y: Floats) -> Floats:
        return y + 0.1

    def allows(self, y: Floats) -> Flags:
        return (y >= 0) & (y == np.round(y))

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        return rng.poisson(mean).astype(float) if weights is None else rng.poisson(mean * weights) / weights

    def expected_weight(self, eta: Floats) -> Floats:
        return np.exp(eta)


class NegativeBinomial(Poisson):
    """Poisson counts whose rates vary as a gamma does.

    Its parameter is searched for as the SD whose square is variance/mean − 1 for an average row.
    """

    takes_weights = False

    @property
    def dispersion(self) -> Floats:
        return self.own[0]

    @property
    def plain(self) -> Family:
        return Poisson(self.link)

    @abstractmethod
    def shape(self, mean: Floats) -> Floats:
        """The k of each row's gamma distribution."""

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self.shape(mean)

    def expected_weight(self, eta: Floats) -> Floats:
        mean = np.exp(eta)
        return mean / (1 + mean / self.shape(mean))

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        mean = np.exp(eta)
        excess = ((y - mean) ** 2).sum(1, keepdims=True) / mean.sum(1, keepdims=True) - 1
        return SD.coordinate(np.sqrt(np.maximum(excess, 0.1)))

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        if np.isinf(self.dispersion).any():
            raise InputError("A negative binomial needs k above 0, and a finite dispersion.")
        shape = np.broadcast_to(self.shape(mean), mean.shape)
        return rng.poisson(mean * rng.standard_gamma(shape) / shape).astype(float)

    def boundary_note(self, theta: Mapping[str, Floats]) -> str | None:
        if self.given(theta).dispersion.any():
            return None
        limit = "k is infinite" if "k" in theta else "the dispersion is zero"
        return (
            f"The counts are not overdispersed: {limit}, the boundary of its range, and the fit is the "
            "Poisson one."
        )

    @property
    def _positive(self) -> Floats:
        return self.dispersion + NEGLIGIBLE_DISPERSION


class QuadraticNegativeBinomial(NegativeBinomial):
    """nbinom2: variance μ + αμ², with α = 1/k. ℓ = y·η − (y + k)·log(1 + αμ) + log_rising(y, k) − log y!."""

    distribution, parameters = "nbinom2", (StandardDeviation("k"),)
    holds_own_fixed = True  # as in MASS

    def at(self, x: Floats, y: Floats) -> Self:
        return replace(self, own=(SD.variance(x) / (y.mean(1, keepdims=True) + 0.1),))

    @property
    def theta(self) -> dict[str, Floats]:
        return {"k": 1 / self.dispersion[:, 0]}

    def given(self, theta: Mapping[str, Floats]) -> Self:
        with np.errstate(divide="ignore"):
            return replace(self, own=(1 / theta["k"][:, None],))

    def shape(self, mean: Floats) -> Floats:
        return 1 / self._positive

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return y * eta - (y + 1 / self._positive) * log1p(self._positive * np.exp(eta))

    def constants(self, y: Floats) -> Floats:
        return log_rising(y, 1 / self._positive) + super().constants(y)

    def constant(self, y: Floats) -> Floats:
        largest = y.max()
        if not largest < 4 * y.shape[1]:
            return super().constant(y)
        # Small counts repeat, so sum over j, weighted by how many of the counts exceed j.
        j, width = np.arange(int(largest)), int(largest) + 1
        cells = y.astype(np.intp) + width * np.arange(len(y))[:, None]
        tally = np.bincount(cells.ravel(), minlength=width * len(y)).reshape(len(y), width)
        exceeding = y.shape[1] - tally.cumsum(1)[:, :-1]
        return (exceeding * np.log((1 + j * self.dispersion) / (1 + j))).sum(-1)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        mean = np.exp(eta)
        damping = 1 / (1 + self.dispersion * mean)
        return (y - mean) * damping, (1 + self.dispersion * y) * mean * damping * damping

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return weight * (2 / (1 + self.dispersion * np.exp(eta)) - 1)


class LinearNegativeBinomial(NegativeBinomial):
    """nbinom1: variance (1 + φ)μ, so k = μ/φ. ℓ = y·η − (y + k)·log(1 + φ) + log_rising(y, k) − log y!.

    The weight of a count far above its mean is negative.
    """

    distribution, parameters = "nbinom1", (StandardDeviation("dispersion"),)
    concave = False

    def at(self, x: Floats, y: Floats) -> Self:
        return replace(self, own=(SD.variance(x),))

    def shape(self, mean: Floats) -> Floats:
        return np.maximum(mean, NEGLIGIBLE_DISPERSION) / self._positive

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        k = self.shape(np.exp(eta))
        return y * eta - (y + k) * np.log1p(self._positive) + log_rising(y, k)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        k = self.shape(np.exp(eta))
        score = power_sum(1, y, k) - k * np.log1p(self._positive)
        return score, power_sum(2, y, k) - score

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return 3 * weight + 2 * (score - power_sum(3, y, self.shape(np.exp(eta))))
