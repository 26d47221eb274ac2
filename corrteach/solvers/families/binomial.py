"""Successes out of `trials`. The mean is the probability of a success."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.errors import InputError
from corrteach.solvers.families.family import (
    CLOGLOG,
    LOG,
    LOGIT,
    PROBIT,
    Family,
    Link,
    expit,
    logistic_density,
)
from corrteach.solvers.linalg import dot, log_product


class Binomial(Family):
    """ℓ = y·log p + (trials − y)·log(1 − p), for any link."""

    distribution = "binomial"
    links: ClassVar[tuple[Link, ...]] = (LOGIT, PROBIT, CLOGLOG, LOG)
    takes_trials = takes_weights = True

    @classmethod
    def of(cls, link: Link, trials: Floats | None, quasi: bool) -> Family:
        return (Logistic if link is LOGIT else Binomial)(link, trials, quasi)

    @property
    def values(self) -> str:
        if self.trials is not None:
            return "whole numbers of successes and failures"
        values = "proportions from 0 to 1" if self.quasi else "0 or 1"
        return f"{values} (for several trials a row, write cbind(successes, failures))"

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return self._derivative(0, eta, y)

    def constants(self, y: Floats) -> Floats:
        if self.trials is None:
            return np.zeros((len(y), 1))
        return -np.log1p(self.trials) - special.betaln(y + 1, self.trials - y + 1)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        return self._derivative(1, eta, y), -self._derivative(2, eta, y)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return -self._derivative(3, eta, y)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean) / (1 if self.trials is None else self.trials)

    def start(self, y: Floats) -> Floats:
        return (y + 0.5) / (2 if self.trials is None else self.trials + 1)

    def allows(self, y: Floats) -> Flags:
        if self.trials is None:
            return (y == 0) | (y == 1)
        return (y >= 0) & (y <= self.trials) & (y == np.round(y))

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        if weights is not None:
            raise InputError("Weighted counts of successes have no distribution to simulate. Drop weights=.")
        if self.trials is None:
            return (rng.random(mean.shape) < mean).astype(float)
        return rng.binomial(self.trials.astype(int), np.minimum(mean, 1)).astype(float)

    def _times_trials(self, per_trial: Floats) -> Floats:
        return per_trial if self.trials is None else per_trial * self.trials

    def _derivative(self, order: int, eta: Floats, y: Floats) -> Floats:
        success, failure = _LOG_PROBABILITIES[self.link.name]
        failures = (1 if self.trials is None else self.trials) - y
        return y * success(order, eta) + failures * failure(order, eta)


class Logistic(Binomial):
    """The logit link, where ℓ = y·η − trials·log(1 + e^η) has short derivatives."""

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        return y * eta - self._times_trials(np.maximum(eta, 0) + np.log(1 + np.exp(-np.abs(eta))))

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        return self._derivatives_at(expit(eta), y)

    def evaluate(self, eta: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Exponentials and logarithms are most of a logistic fit's time, and 0s and 1s need only one."""
        if self.trials is not None:
            return super().evaluate(eta, y)
        small, likely = np.exp(-np.abs(eta)), eta > 0
        total = 1 + small
        kernel = dot(y - likely, eta) - log_product(total)
        return kernel, *self._derivatives_at(np.maximum(small, likely) / total, y)

    def _derivatives_at(self, probability: Floats, y: Floats) -> tuple[Floats, Floats]:
        expected = self._times_trials(probability)
        weight = 1 - probability
        weight *= expected
        return y - expected, weight

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        return weight * (1 - 2 * self.observed(y - score))

    def expected_weight(self, eta: Floats) -> Floats:
        return self._times_trials(logistic_density(eta))


def _log_normal_cdf(order: int, eta: Floats, sign: int = 1) -> Floats:
    """A derivative of log Φ(±η)."""
    z = sign * eta
    if order == 0:
        return special.log_ndtr(z)
    ratio = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))  # φ/Φ
    if order == 1:
        return sign * ratio
    second = -ratio * (z + ratio)
    return second if order == 2 else -sign * (ratio + second * (z + 2 * ratio))


def _log_of_exp(order: int, eta: Floats) -> Floats:
    """A derivative of log e^η."""
    return eta if order == 0 else np.full_like(eta, order == 1)


def _log_one_minus_exp(order: int, eta: Floats) -> Floats:
    """A derivative of log(1 − e^η)."""
    if order == 0:
        return np.log(-np.expm1(eta))
    odds = 1 / np.expm1(-eta)
    return -odds * (1, 1 + odds, (1 + odds) * (1 + 2 * odds))[order - 1]


def _log_gumbel(order: int, eta: Floats) -> Floats:
    """A derivative of log(1 − exp(−e^η))."""
    rate = np.exp(np.clip(eta, -300, 6.5))
    if order == 0:
        return np.log(-np.expm1(-rate))
    first = rate / np.expm1(rate)
    second = first * (1 - rate - first)
    return (first, second, second * (1 - rate - 2 * first) - first * rate)[order - 1]


def _log_gumbel_survival(order: int, eta: Floats) -> Floats:
    """A derivative of log exp(−e^η)."""
    return -np.exp(np.minimum(eta, 300))


# Derivatives of log p and of log(1 − p).
_LOG_PROBABILITIES: dict[str, tuple[Callable[[int, Floats], Floats], ...]] = {
    "probit": (_log_normal_cdf, partial(_log_normal_cdf, sign=-1)),
    "log": (_log_of_exp, _log_one_minus_exp),
    "cloglog": (_log_gumbel, _log_gumbel_survival),
}
