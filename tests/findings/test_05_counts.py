"""What chapter 5 claims, by seeded simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import corrteach as ct
from tests.findings.margins import conservative, exceeds, holds_level, inflated, margin, rejection_rate

N = 3000
FORMULA, UNINFECTED = "Diplo_intensity ~ Treatment", "Treatment[T.Uninfected]"


def two_groups(k, fish, ratio=1):
    rng, design = np.random.default_rng(1), pd.DataFrame({"x": np.repeat([0, 1], fish), "y": range(2 * fish)})
    Y = rng.poisson(6 * ratio ** design["x"].to_numpy() * rng.gamma(k, 1 / k, (N, 2 * fish)))
    refits = {name: ct.glm("y ~ x", design, name).refit(Y) for name in ("poisson", "quasipoisson", "nbinom2")}
    refits["lm"] = ct.lm("y ~ x", design).refit(np.log1p(Y))
    assert not any(fits.n_failed for fits in refits.values())
    return {name: rejection_rate(fits.pvalues["x"]) for name, fits in refits.items()}


@pytest.mark.parametrize(("k", "fish"), [(3, 20), (3, 50), (10, 20)])
def test_overdispersion_inflates_the_poisson_test_at_any_sample_size(k, fish):
    rates, expected = two_groups(k, fish), 2 * stats.norm.sf(1.96 / np.sqrt(1 + 6 / k))
    assert rates["poisson"] == pytest.approx(expected, abs=margin(expected, N))
    assert holds_level(rates["quasipoisson"], N) and holds_level(rates["lm"], N)


def test_the_negative_binomial_z_test_needs_a_fair_sample():
    small = two_groups(3, 5)
    assert inflated(small["nbinom2"], N)
    assert not inflated(small["quasipoisson"], N) and not inflated(small["lm"], N)
    assert holds_level(two_groups(3, 50)["nbinom2"], N)


def test_transforming_costs_power_when_counts_are_very_aggregated():
    rates = two_groups(0.3, 50, ratio=2)
    assert exceeds(rates["quasipoisson"], rates["lm"], N) and exceeds(rates["nbinom2"], rates["lm"], N)


def test_the_checks_reject_the_poisson_for_the_sticklebacks():
    poisson, nbinom = (ct.glm(FORMULA, ct.datasets.sticklebacks(), name) for name in ("poisson", "nbinom2"))
    for check in (ct.checks.dispersion, ct.checks.zeros):
        assert check(poisson, seed=1).pvalue < 0.002 and check(nbinom, seed=1).pvalue > 0.1


def test_families_weaken_the_evidence_about_uninfected_fish():
    fish = ct.datasets.sticklebacks()
    plain, mixed = ct.glm(FORMULA, fish, "nbinom2"), ct.glmm(FORMULA + " + (1|Fish_family)", fish, "nbinom2")
    assert [plain.pvalues[UNINFECTED], mixed.pvalues[UNINFECTED]] == pytest.approx([0.020, 0.089], abs=5e-4)
    Y = mixed.simulate(N, params={UNINFECTED: 0}, seed=2)
    assert inflated(rejection_rate(plain.refit(Y).pvalues[UNINFECTED]), N)
    assert holds_level(rejection_rate(mixed.refit(Y).pvalues[UNINFECTED]), N)


def test_ignoring_families_errs_in_the_direction_that_the_design_sets():
    def rates(split):
        family, place = np.divmod(np.arange(96), 8)
        design = pd.DataFrame({"g": family, "x": 1 * ((family % 2 == 0) != (place < split)), "y": place})
        plain, mixed = ct.glm("y ~ x", design, "nbinom2"), ct.glmm("y ~ x + (1|g)", design, "nbinom2")
        Y = mixed.simulate(N, {"Intercept": np.log(6), "x": 0}, {"1|g": 0.16}, {"k": 5}, seed=1)
        return [rejection_rate(fit.refit(Y).pvalues["x"]) for fit in (plain, mixed)]

    plain, mixed = rates(split=0)
    assert plain > 0.25 and exceeds(plain, mixed, N) and inflated(mixed, N)
    plain, mixed = rates(split=4)
    assert conservative(plain, N) and holds_level(mixed, N)


def test_anova_repairs_the_negative_binomial_test_in_a_small_experiment():
    Y = np.random.default_rng(1).negative_binomial(3, 3 / 9, (N, 10))
    refits = ct.glm("y ~ x", {"x": np.repeat([0, 1], 5), "y": Y[0]}, "nbinom2").refit(Y)
    assert inflated(rejection_rate(refits.pvalues["x"]), N)
    # The data sets share their simulated nulls, whose luck about doubles the variance of the rate.
    assert holds_level(rejection_rate(ct.anova(refits)["pvalue"]["x"]), N // 2)


def test_anova_repairs_the_test_of_a_treatment_given_to_whole_families():
    rng, family, n = np.random.default_rng(1), np.arange(96) // 8, 1000
    Y = rng.poisson(6 * np.exp(rng.normal(0, 0.4, (n, 12)))[:, family] * rng.gamma(5, 1 / 5, (n, 96)))
    refits = ct.glmm("y ~ x + (1|g)", {"g": family, "x": family % 2, "y": Y[0]}, "nbinom2").refit(Y)
    assert inflated(rejection_rate(refits.pvalues["x"]), n)
    assert holds_level(rejection_rate(ct.anova(refits)["pvalue"]["x"]), n)


def test_a_better_family_accounts_for_the_chicks_with_no_ticks():
    ticks = ct.datasets.grouse_ticks()
    poisson, nbinom = (ct.glm("TICKS ~ HEIGHT + YEAR", ticks, name) for name in ("poisson", "nbinom2"))
    assert ct.checks.zeros(poisson, seed=2).pvalue < 0.002 and ct.checks.zeros(nbinom, seed=2).pvalue > 0.1


def test_extra_zeros_are_found_beside_large_counts_and_pass_for_a_small_k_beside_small_ones():
    def both_models(mean):
        rng = np.random.default_rng(1)
        Y = rng.negative_binomial(3, 3 / (3 + mean), (200, 200)) * (rng.random((200, 200)) > 0.3)
        return (ct.glm("y ~ 1", {"y": Y[0]}, "nbinom2", zeros=zeros).refit(Y) for zeros in (None, "~ 1"))

    plain, extra = both_models(mean=6)
    shares = expit(extra.theta["zeros: Intercept"])
    assert np.mean(extra.aic < plain.aic) > 0.95 and plain.theta["k"].median() < 1
    assert shares.mean() == pytest.approx(0.3, abs=3.5 * shares.sem())
    plain, extra = both_models(mean=1)
    assert np.mean(extra.aic < plain.aic) < 0.5
    assert expit(extra.theta["zeros: Intercept"]).std() > 3 * shares.std()


def test_nudging_bare_quadrats_makes_the_answer_depend_on_the_nudge_and_the_ordered_beta_needs_none():
    rng, x = np.random.default_rng(1), np.repeat([0, 1], 1000)
    cover = rng.beta(5 * expit(-x), 5 * expit(x)) * (rng.random(2000) > expit(x - 2))
    slopes = [
        ct.glm("y ~ x", {"x": x, "y": np.maximum(cover, nudge)}, "beta").params["x"] for nudge in (1e-2, 1e-8)
    ]
    ordered = ct.glm("y ~ x", {"x": x, "y": cover}, "ordbeta")
    assert abs(slopes[0] / slopes[1] - 1) > 0.1
    assert ordered.params["x"] == pytest.approx(-1, abs=3.5 * ordered.bse["x"])
