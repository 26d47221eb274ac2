"""What the primer says about P-values, intervals, and the assumptions of a linear model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from tests.findings.margins import conservative, exceeds, holds_level, inflated, margin, rejection_rate

N = 4000
ANIMAL = np.arange(60)
SITE, ON_ISLAND = ANIMAL // 5, ANIMAL >= 30


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def pvalues(Y, x):
    return ct.lm("y ~ x", pd.DataFrame({"y": Y[0], "x": x.astype(float)})).refit(Y).pvalues["x"]


def test_pvalues_are_uniform_under_the_null_hypothesis(rng):
    found = pvalues(rng.normal(66, 2, (N, 60)), ON_ISLAND)
    shares = np.histogram(found, np.linspace(0, 1, 11))[0] / N
    assert shares == pytest.approx(0.1, abs=margin(0.1, N))
    assert holds_level(rejection_rate(found), N)


@pytest.mark.parametrize("errors", [stats.pearson3(2), stats.uniform(), stats.t(4)])
def test_non_normal_errors_hardly_matter(rng, errors):
    assert holds_level(rejection_rate(pvalues(errors.rvs((N, 60), random_state=rng), ON_ISLAND)), N)


@pytest.mark.parametrize(("islanders", "verdict"), [(10, inflated), (30, holds_level), (50, conservative)])
def test_unequal_variances_hurt_in_unequal_groups(rng, islanders, verdict):
    variable = islanders > ANIMAL
    Y = rng.normal(0, np.where(variable, 3, 1), (N, 60))
    assert verdict(rejection_rate(pvalues(Y, variable)), N)


@pytest.mark.parametrize(("colder", "verdict"), [(0, holds_level), (1, inflated)])
def test_a_noisy_predictor_is_flattened_and_spoils_the_test_of_its_correlate(rng, colder, verdict):
    winter = rng.normal(size=(N, 60)) - colder * ON_ISLAND
    Y, recorded = rng.normal(-1.5 * winter, 1.5), rng.normal(winter, 1)
    fit = ct.lm("y ~ x + winter", pd.DataFrame({"y": Y[0], "x": 1.0 * ON_ISLAND, "winter": recorded[0]}))
    refits = fit.refit(Y, data={"winter": recorded})
    slopes = refits.params["winter"]
    assert slopes.mean() == pytest.approx(-0.75, abs=3.5 * slopes.sem())
    assert verdict(rejection_rate(refits.pvalues["x"]), N)


def test_clustered_errors_hurt_when_the_predictor_is_clustered_too(rng):
    Y = rng.normal(size=(N, 12))[:, SITE] + rng.normal(size=(N, 60))
    assert rejection_rate(pvalues(Y, ON_ISLAND)) == pytest.approx(0.28, abs=margin(0.28, N))
    assert conservative(rejection_rate(pvalues(Y, ANIMAL % 2)), N)
    assert holds_level(rejection_rate(pvalues(Y.reshape(N, 12, 5).mean(2), ON_ISLAND[::5])), N)


def test_the_marten_result_is_common_in_the_world_that_made_it(rng):
    martens = ct.datasets.martens()
    fit = ct.lm("femur ~ land + sex", martens)
    means = 65 + 2 * (martens["sex"] == "male").to_numpy() + rng.normal(0, 1.5, (N, 12))[:, SITE]
    found = fit.refit(rng.normal(means, 1.5)).pvalues["land[T.island]"]
    assert np.mean(found <= fit.pvalues["land[T.island]"]) == pytest.approx(0.08, abs=margin(0.08, N))


def test_confidence_intervals_cover_95_percent(rng):
    Y = rng.normal(68, 2.1, (N, 5))
    limits = ct.lm("y ~ 1", pd.DataFrame({"y": Y[0]})).refit(Y).conf_int()
    assert holds_level(np.mean((limits["lower"] > 68) | (limits["upper"] < 68)), N)


def test_the_worked_likelihoods():
    five = ct.datasets.martens().query("site == 'A'")
    likelihoods = [stats.norm.pdf(five["femur"], mean, 2.1).prod() for mean in (64, 66, 68)]
    assert likelihoods == pytest.approx([3.367e-6, 3.560e-5, 4.037e-6], rel=2e-4)
    assert ct.lm("femur ~ 1", five).params["Intercept"] == pytest.approx(66.04)


def test_an_interaction_needs_four_times_the_animals_of_an_overall_effect(rng):
    def power(formula, term, copies):
        x, z = np.tile(ON_ISLAND, copies) - 0.5, np.tile(ANIMAL % 2, copies) - 0.5
        Y = rng.normal(x * z if term == "x:z" else x, 2, (N, len(x)))
        return rejection_rate(ct.lm(formula, {"y": Y[0], "x": x, "z": z}).refit(Y).pvalues[term])

    overall = power("y ~ x + z", "x", copies=1)
    assert exceeds(overall, 2 * power("y ~ x * z", "x:z", copies=1), N)
    assert power("y ~ x * z", "x:z", copies=4) == pytest.approx(overall, abs=margin(overall, N // 2))


def test_a_useless_parameter_is_always_within_2_aic_and_sometimes_wins(rng):
    martens, noise = ct.datasets.martens(), rng.normal(size=(N, 60))
    padded = ct.lm("femur ~ land + sex + noise", martens.assign(noise=noise[0]))
    refits = padded.refit(np.tile(martens["femur"], (N, 1)), data={"noise": noise})
    behind = refits.aic - ct.lm("femur ~ land + sex", martens).aic
    wins = stats.f.sf(56 * np.expm1(2 / 60), 1, 56)  # the F at which twice the gain in log-likelihood is 2
    assert 1.99 < behind.max() <= 2 + 1e-9
    assert np.mean(behind < 0) == pytest.approx(wins, abs=margin(wins, N))
