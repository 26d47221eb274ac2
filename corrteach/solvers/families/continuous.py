"""Measurements: the normal distribution, and the gamma for positive ones."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from corrteach.arrays import Flags, Floats
from corrteach.errors import InputError
from corrteach.solvers.families.family import IDENTITY, INVERSE, LOG, Family
from corrteach.solvers.families.gamma_functions import stirling_error
from corrteach.solvers.parameters import Positive


class Gaussian(Family):
    """ℓ = −(y − η)²/2, in units of the SD. The variance, and any correlation, belong to the `Residual`."""

    distribution, links = "gaussian", (IDENTITY,)
    values, measure, takes_weights = "numbers", "density", True

    def allows(self, y: Floats) -> Flags:
        return np.isfinite(y)

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return -((y - eta) ** 2) / 2

    def constants(self, y: Floats) -> Floats:
        return np.full(y.shape, -np.log(2 * np.pi) / 2)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        return y - eta, np.ones(eta.shape)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return np.zeros(eta.shape)

    def variance(self, mean: Floats) -> Floats:
        return np.ones(mean.shape)

    def start(self, y: Floats) -> Floats:
        return y

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        return rng.normal(mean, 1 if weights is None else weights**-0.5)

    def given(self, theta: Mapping[str, Floats]) -> Self:
        return self

    def __reduce__(self) -> str:
        """Unpickle as the constant, so that `family is NORMAL` holds in other processes too."""
        return "NORMAL"


NORMAL = Gaussian(IDENTITY)


class Gamma(Family):
    """Variance φμ², with a log or inverse link. With r = y/μ, the kernel is (log r − r + 1)/φ."""

    distribution, links, parameters = "gamma", (INVERSE, LOG), (Positive("dispersion"),)
    values, measure, takes_weights = "numbers above 0", "density", True
    has_noise = True

    @property
    def dispersion(self) -> Floats:
        return self.own[0] if self.own else np.ones((1, 1))

    @property
    def plain(self) -> Family:
        return Gamma(self.link)

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        return np.log(-2 * self.plain.kernel(eta, y).mean(1, keepdims=True))

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        ratio = self._ratio(eta, y)
        return (np.log(ratio) + (1 - ratio)) / self.dispersion

    def constants(self, y: Floats) -> Floats:
        return -np.log(2 * np.pi * self.dispersion) / 2 - stirling_error(1 / self.dispersion) - np.log(y)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        if self.link is LOG:
            weight = self._ratio(eta, y) / self.dispersion
            return weight - 1 / self.dispersion, weight
        return (1 / eta - y) / self.dispersion, self.expected_weight(eta)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return -weight if self.link is LOG else -2 * weight / eta

    def expected_weight(self, eta: Floats) -> Floats:
        return (np.ones(eta.shape) if self.link is LOG else 1 / eta**2) / self.dispersion

    def variance(self, mean: Floats) -> Floats:
        return self.dispersion * mean**2

    def start(self, y: Floats) -> Floats:
        return (y + np.exp(np.log(y).mean(1, keepdims=True))) / 2

    def allows(self, y: Floats) -> Flags:
        return y > 0

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        if np.isinf(self.dispersion).any():
            raise InputError("A gamma distribution needs a finite dispersion.")
        if (mean <= 0).any():
            raise InputError('These parameters give a gamma response negative means. Use link="log".')
        shape = np.broadcast_to((1 if weights is None else weights) / (self.dispersion + 1e-30), mean.shape)
        return np.maximum(mean * rng.standard_gamma(shape) / shape, np.finfo(float).tiny)

    def _ratio(self, eta: Floats, y: Floats) -> Floats:
        return y * (np.exp(-eta) if self.link is LOG else eta)
