"""Shares: the beta distribution, the same with exact 0s and 1s, and successes whose probability is a beta."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.errors import InputError
from corrteach.solvers.families.binomial import Binomial, Logistic
from corrteach.solvers.families.counts import NEGLIGIBLE_DISPERSION
from corrteach.solvers.families.family import LOGIT, WITH_ZEROS, Family, Link, expit
from corrteach.solvers.families.gamma_functions import hurwitz_zeta, log_rising, power_sum, stirling_error
from corrteach.solvers.parameters import SD, LogOdds, Precision, StandardDeviation


class Beta(Family):
    """Shares with mean μ and variance μ(1 − μ)/(1 + φ), for the precision φ (Ferrari and Cribari-Neto 2004).

    With a = μφ and b = (1 − μ)φ, ℓ = (a − 1)·log y + (b − 1)·log(1 − y) − log B(a, b).
    """

    distribution, links, parameters = "beta", (LOGIT,), (Precision("precision"),)
    values, measure, concave = "shares above 0 and below 1", "density", False
    has_noise = True

    @property
    def plain(self) -> Family:
        return Logistic(LOGIT)

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        spread = (self.plain.pearson(expit(eta), y) ** 2).mean(1, keepdims=True)
        return -np.log(np.maximum(1 / spread - 1, 0.2))

    def allows(self, y: Floats) -> Flags:
        return (y > 0) & (y < 1)

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        a, b = self._shapes(eta)
        return _gamma_part(a, self.own[0] * y) + _gamma_part(b, self.own[0] * (1 - y))

    def constants(self, y: Floats) -> Floats:
        return stirling_error(self.own[0]) - np.log(2 * np.pi * self.own[0]) / 2 - np.log(y * (1 - y))

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        a, b = self._shapes(eta)
        score = a * b / (a + b) * (special.logit(y) - special.digamma(a) + special.digamma(b))
        return score, self.expected_weight(eta) - (b - a) / (a + b) * score

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        a, b = self._shapes(eta)
        skew, spread = (b - a) / (a + b), a * b / (a + b) ** 2
        third = 2 * (hurwitz_zeta(3, b) - hurwitz_zeta(3, a)) * (spread * (a + b)) ** 3
        return 3 * skew * weight + 2 * (skew**2 + spread) * score + third

    def expected_weight(self, eta: Floats) -> Floats:
        a, b = self._shapes(eta)
        return (a * b / (a + b)) ** 2 * (hurwitz_zeta(2, a) + hurwitz_zeta(2, b))

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean) / (1 + self.own[0])

    def start(self, y: Floats) -> Floats:
        return (y + y.mean(1, keepdims=True)) / 2

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        if not (np.isfinite(self.own[0]) & (self.own[0] > 0)).all():
            raise InputError("A beta distribution needs a finite precision above 0.")
        mean = np.clip(mean, 1e-15, 1 - 1e-15)  # a draw that rounds to 0 or 1 could not be refitted
        return np.clip(rng.beta(mean * self.own[0], (1 - mean) * self.own[0]), 1e-300, 1 - 1e-16)

    def _shapes(self, eta: Floats) -> tuple[Floats, Floats]:
        return self.own[0] * expit(eta), self.own[0] * expit(-eta)


def _gamma_part(shape: Floats, x: Floats) -> Floats:
    """shape·log x − x − log Γ(shape) + ½·log 2π, in a form that keeps its digits at any precision."""
    ratio = x / shape
    return shape * (np.log(ratio) + (1 - ratio)) + np.log(shape) / 2 - stirling_error(shape)


class OrderedBeta(Family):
    """Shares that can be exactly 0 or 1 (Kubinec 2023). One η serves both those and the beta in between.

    P(0) = expit(c₀ − η) and P(1) = expit(η − c₁), for the cut points c₀ < c₁. What is left for the beta is
    (1 − P(0))(1 − P(1))(1 − e^(c₀ − c₁)). Data with no 0s have c₀ = −∞, and those with no 1s have c₁ = ∞.
    """

    distribution, links = "ordbeta", (LOGIT,)
    parameters = (*Beta.parameters, LogOdds("lower cut"), LogOdds("upper cut", sign=-1))
    values, measure, concave, has_own_mean = "shares from 0 to 1", WITH_ZEROS, False, True
    has_noise = True

    @property
    def plain(self) -> Family:
        return Logistic(LOGIT)

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        mean = expit(eta)
        precision = self._beta.first_guess(eta, np.where((y > 0) & (y < 1), y, mean))
        lower = np.log(((y == 0).sum(1) + 0.1) / (np.exp(-eta) * (y > 0) + 0.01).sum(1))
        upper = -np.log(((y == 1).sum(1) + 0.1) / (np.exp(eta) * (y < 1) + 0.01).sum(1))
        overlap = np.maximum(lower - upper + 0.5, 0) / 2
        cuts = zip(self.parameters[1:], (lower - overlap, upper + overlap), strict=True)
        return np.column_stack([precision, *(one.coordinate(value) for one, value in cuts)])

    def boundary_note(self, theta: Mapping[str, Floats]) -> str | None:
        absent = [end for end, cut in (("0", "lower cut"), ("1", "upper cut")) if np.isinf(theta[cut][0])]
        note = (
            f"No share is exactly {' or '.join(absent)}, so the fit gives that no chance (an infinite cut)."
        )
        return note if absent else None

    def allows(self, y: Floats) -> Flags:
        return (y >= 0) & (y <= 1)

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        zero, one = self.own[1] - eta, eta - self.own[2]
        own = np.where(y == 0, zero, np.where(y == 1, one, self._beta.kernel(eta, _inside(y))))
        return own - (y < 1) * np.log1p(np.exp(zero)) - (y > 0) * np.log1p(np.exp(one))

    def constants(self, y: Floats) -> Floats:
        between = self._beta.constants(_inside(y)) + np.log(-np.expm1(self.own[1] - self.own[2]))
        return between * ((y > 0) & (y < 1))

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        (zero, one), between = self._ends(eta), (y > 0) & (y < 1)
        score, weight = self._beta.derivatives(eta, _inside(y))
        score = between * score + (y < 1) * (zero - (y == 0)) + (y > 0) * ((y == 1) - one)
        return score, between * weight + (y < 1) * zero * (1 - zero) + (y > 0) * one * (1 - one)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        zero, one = (end * (1 - end) * (1 - 2 * end) for end in self._ends(eta))
        slope = self._beta.weight_slope(eta, _inside(y), *self._beta.derivatives(eta, _inside(y)))
        return ((y > 0) & (y < 1)) * slope - (y < 1) * zero + (y > 0) * one

    def expected_weight(self, eta: Floats) -> Floats:
        zero, one = self._ends(eta)
        ends = zero * (1 - zero) * (1 - one) + one * (1 - one) * (1 - zero)
        return (1 - zero - one) * self._beta.expected_weight(eta) + ends

    def mean(self, eta: Floats) -> Floats:
        zero, one = self._ends(eta)
        return one + (1 - zero - one) * expit(eta)

    def variance(self, mean: Floats) -> Floats:
        eta = np.zeros(mean.shape)
        for halving in range(45):  # the η that has this mean
            eta = eta + np.sign(mean - self.mean(eta)) * 20 / 2**halving
        (zero, one), centre = self._ends(eta), expit(eta)
        return one + (1 - zero - one) * (self._beta.variance(centre) + centre**2) - mean**2

    def start(self, y: Floats) -> Floats:
        return self._beta.start(y)

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        if (self.own[1] > self.own[2]).any():
            raise InputError("theta['lower cut'] cannot be above theta['upper cut'].")
        zero, one = self._ends(special.logit(np.clip(mean, 1e-15, 1 - 1e-15)))
        shares, chance = self._beta.draw(rng, mean), rng.random(mean.shape)
        return np.where(chance < zero, 0.0, np.where(1 - chance <= one, 1.0, shares))

    @property
    def _beta(self) -> Beta:
        return Beta(self.link, own=self.own[:1])

    def _ends(self, eta: Floats) -> tuple[Floats, Floats]:
        """P(0) and P(1)."""
        return special.expit(self.own[1] - eta), special.expit(eta - self.own[2])


def _inside(y: Floats) -> Floats:
    """With any share that a beta can take in place of 0s and 1s, whose beta terms are then left out."""
    return np.where((y == 0) | (y == 1), 0.5, y)


class BetaBinomial(Binomial):
    """Successes out of n trials, whose probability varies from row to row as a beta of precision φ.

    The binomial variance is multiplied by 1 + (n − 1)/(1 + φ). With a = pφ and b = (1 − p)φ, ℓ is the
    binomial's plus log_rising(y, a) + log_rising(n − y, b) − log_rising(n, φ). `own` is 1/φ, and is
    searched for as the SD whose square is n/φ for an average row.
    """

    distribution, links, parameters = "betabinomial", (LOGIT,), (StandardDeviation("precision"),)
    takes_weights = concave = False

    @classmethod
    def of(cls, link: Link, trials: Floats | None, quasi: bool) -> Family:
        if trials is None or trials.max() == 1:
            raise InputError(
                'family="betabinomial" needs several trials in a row: write cbind(successes, failures). For '
                'a single 0 or 1, use family="binomial"; for shares that are not counts, family="ordbeta".'
            )
        return cls(link, trials)

    @property
    def plain(self) -> Family:
        return Logistic(LOGIT, self.trials)

    def at(self, x: Floats, y: Floats) -> Self:
        return replace(self, own=(SD.variance(x) / self._n.mean(),))

    @property
    def theta(self) -> dict[str, Floats]:
        return {"precision": 1 / self.own[0][:, 0]}

    def given(self, theta: Mapping[str, Floats]) -> Self:
        with np.errstate(divide="ignore"):
            return replace(self, own=(1 / theta["precision"][:, None],))

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        excess = (self.plain.pearson(expit(eta), y) ** 2).mean(1, keepdims=True) - 1
        return SD.coordinate(np.sqrt(np.maximum(excess, 0.1)))

    def boundary_note(self, theta: Mapping[str, Floats]) -> str | None:
        if np.isfinite(theta["precision"][0]):
            return None
        return (
            "The successes are not overdispersed: the precision is infinite, the boundary of its range, and "
            "the fit is the binomial one."
        )

    def kernel(self, eta: Floats, y: Floats) -> Floats:
        (p, q), precision = self._chances(eta), self._precision
        rising = log_rising(y, p * precision) + log_rising(self._n - y, q * precision)
        return self.plain.kernel(eta, y) + rising - log_rising(self._n, precision)

    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        (p, q), (a1, b1), (a2, b2) = self._chances(eta), self._sums(1, eta, y), self._sums(2, eta, y)
        return q * a1 - p * b1, p * q * (a1 + b1) - q**2 * (a1 - a2) - p**2 * (b1 - b2)

    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        (p, q), ((a1, b1), (a2, b2), (a3, b3)) = (
            self._chances(eta),
            (self._sums(j, eta, y) for j in (1, 2, 3)),
        )
        mixed = (q - p) * (a1 + b1) + 3 * q * (a1 - a2) - 3 * p * (b1 - b2)
        return p * q * mixed - q**3 * (a1 - 3 * a2 + 2 * a3) + p**3 * (b1 - 3 * b2 + 2 * b3)

    def variance(self, mean: Floats) -> Floats:
        return super().variance(mean) * (1 + (self._n - 1) / (1 + self._precision))

    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        return super().draw(rng, Beta(self.link, own=(self._precision,)).draw(rng, mean))

    @property
    def _n(self) -> Floats:
        assert self.trials is not None
        return self.trials

    @property
    def _precision(self) -> Floats:
        return 1 / (self.own[0] + NEGLIGIBLE_DISPERSION)

    def _chances(self, eta: Floats) -> tuple[Floats, Floats]:
        return expit(eta) + 1e-100, expit(-eta) + 1e-100

    def _sums(self, power: int, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Σ(a/(a + j))^power over the successes, and the same with b over the failures."""
        p, q = self._chances(eta)
        return power_sum(power, y, p * self._precision), power_sum(power, self._n - y, q * self._precision)
