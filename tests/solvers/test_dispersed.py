"""The families with a dispersion, against SciPy's distributions and plain sums."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from corrteach.solvers.families.beta import Beta
from corrteach.solvers.families.continuous import Gamma
from corrteach.solvers.families.counts import LinearNegativeBinomial, QuadraticNegativeBinomial
from corrteach.solvers.families.family import INVERSE, LOG, LOGIT
from corrteach.solvers.families.gamma_functions import log1p, log_rising, power_sum

FAMILIES = [
    (QuadraticNegativeBinomial(LOG), lambda mu, phi: stats.nbinom(1 / phi, 1 / (1 + phi * mu))),
    (LinearNegativeBinomial(LOG), lambda mu, phi: stats.nbinom(mu / phi, 1 / (1 + phi))),
    (Gamma(LOG), lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi)),
    (Gamma(INVERSE), lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi)),
]
DISPERSIONS = np.array([[0.02], [0.7], [5.0]])


@pytest.mark.parametrize("k", [1e-6, 0.3, 11.9, 12.1, 1e4, 1e12, 1e30])
def test_gamma_ratios_equal_their_sums_at_any_k(k):
    y, k = np.array([0.0, 1, 2, 13, 500]), np.array([k])
    steps = [np.arange(count) / k for count in y]
    assert log_rising(y, k) == pytest.approx([np.log1p(j).sum() for j in steps], abs=1e-11)
    for power in (1, 2, 3):
        assert power_sum(power, y, k) == pytest.approx([((1 + j) ** -power).sum() for j in steps], abs=1e-10)


@pytest.mark.parametrize("largest", [9, 4000])
@pytest.mark.parametrize(("family", "distribution"), FAMILIES)
def test_likelihood_variance_and_derivatives(family, distribution, largest):
    family, mean = replace(family, own=(DISPERSIONS,)), np.tile([0.4, 2, 3, largest], (3, 1))
    y, eta = np.tile([1.0, 7, 2, largest], (3, 1)), family.link.of(mean)
    exact = distribution(mean, DISPERSIONS)
    density = exact.logpdf if isinstance(family, Gamma) else exact.logpmf
    assert family.kernel(eta, y).sum(1) + family.constant(y) == pytest.approx(density(y).sum(1))
    assert family.variance(mean) == pytest.approx(exact.var())

    def slope(function):
        step = 1e-5 * (eta if family.link is INVERSE else 1)
        return pytest.approx((function(eta + step) - function(eta - step)) / (2 * step), rel=1e-5, abs=1e-3)

    score, weight = family.derivatives(eta, y)
    assert score == slope(lambda eta: family.kernel(eta, y))
    assert weight == slope(lambda eta: -family.derivatives(eta, y)[0])
    assert family.weight_slope(eta, y, score, weight) == slope(lambda eta: family.derivatives(eta, y)[1])


@pytest.mark.parametrize(("family", "distribution"), FAMILIES)
def test_draws_have_the_right_distribution(family, distribution):
    drawn = replace(family, own=(DISPERSIONS,)).draw(np.random.default_rng(1), np.full((3, 20_000), 4.0))
    for value in (1, 4, 9):
        expected = distribution(4.0, DISPERSIONS[:, 0]).cdf(value)
        assert (drawn <= value).mean(1) == pytest.approx(expected, abs=0.015)


def test_the_beta_likelihood_and_its_derivatives():
    precision = np.array([[0.5], [8.0], [900.0]])
    family, y = Beta(LOGIT, own=(precision,)), np.tile([0.001, 0.3, 0.5, 0.97], (3, 1))
    eta = np.tile([-3.0, 0.2, 0, 2], (3, 1))
    mean = family.mean(eta)
    exact = stats.beta(mean * precision, (1 - mean) * precision)
    assert family.kernel(eta, y) + family.constants(y) == pytest.approx(exact.logpdf(y))
    assert family.variance(mean) == pytest.approx(exact.var())

    def slope(function):
        return pytest.approx((function(eta + 1e-5) - function(eta - 1e-5)) / 2e-5, rel=1e-5, abs=1e-5)

    score, weight = family.derivatives(eta, y)
    assert score == slope(lambda eta: family.kernel(eta, y))
    assert weight == slope(lambda eta: -family.derivatives(eta, y)[0])
    assert family.weight_slope(eta, y, score, weight) == slope(lambda eta: family.derivatives(eta, y)[1])


def test_the_beta_likelihood_keeps_its_digits_as_it_becomes_normal():
    family, eta = Beta(LOGIT, own=(np.full((1, 1), 1e14),)), np.array([[-2.0, 0, 1]])
    mean = family.mean(eta)
    sd = np.sqrt(family.variance(mean))
    y = mean + sd * [1, -2, 0.5]
    assert family.kernel(eta, y) + family.constants(y) == pytest.approx(
        stats.norm.logpdf(y, mean, sd), abs=1e-5
    )


def test_log1p_keeps_every_digit():
    x = np.r_[0, np.geomspace(1e-300, 1e300, 2001), np.geomspace(1e-18, 10, 2001)]
    np.testing.assert_allclose(log1p(x), np.log1p(x), rtol=1e-15, atol=0)
