"""The default test of each term. `tests/bench/levels.py` is the full study of its levels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from tests.bench import levels

TANK = np.repeat(np.arange(6), 8)


def first(name):
    return next(levels.fits(name, 1))


def counts(slope, seed=1):
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.exp(1 + slope * (TANK % 2) + 0.4 * rng.normal(size=6)[TANK]))
    return ct.glmm("y ~ x + (1|g)", {"g": TANK, "x": TANK % 2, "y": y}, "poisson")


@pytest.mark.parametrize("spread", [0.01, 2])
@pytest.mark.parametrize("reml", [True, False])
def test_balanced_groups_get_the_exact_test_on_their_means(spread, reml):
    means = spread * np.array([0.3, 1.0, -0.4, 1.1, 0.2, 2.0])
    d = {"g": TANK, "x": np.array(list("abc"))[TANK % 3], "y": means[TANK] + np.tile(np.arange(8.0), 6) / 3}
    fit = ct.lmm("y ~ x + (1|g)", d, reml=reml)
    assert (fit.variances["1|g"] == 0) == (spread < 1)
    found, exact = ct.anova(fit).loc["x"], stats.f_oneway(*means.reshape(2, 3).T)
    assert [found.statistic, found.df_denominator, found.pvalue] == pytest.approx(
        [exact[0], 3, exact[1]], 1e-4
    )

    error = np.sqrt(means.reshape(2, 3).var(0, ddof=1).mean())
    pair = ct.contrasts(fit, "x", adjust="none").iloc[0]
    assert [pair.df, pair.se] == pytest.approx([3, error], 1e-4)
    limits = ct.intervals(fit).loc["x[T.b]"]
    assert [limits.lower, limits.upper] == pytest.approx([pair.lower, pair.upper], 1e-4)


def test_a_meta_analysis_gets_the_test_of_knapp_and_hartung():
    d = pd.DataFrame({"y": [0.1, 0.9, -0.3, 1.4, 0.6, 0.2], "v": [0.02, 0.1, 0.05, 0.2, 0.04, 0.08]})
    fit = ct.meta("y ~ 1", d, vi="v")
    weights = 1 / (d.v + fit.variances["residual"])
    mean = np.average(d.y, weights=weights)
    error = np.sqrt(np.average((d.y - mean) ** 2, weights=weights) / 5)
    assert ct.anova(fit).pvalue["Intercept"] == pytest.approx(2 * stats.t.sf(mean / error, 5))
    assert "Knapp and Hartung" in str(ct.anova(fit))


def test_a_quasi_family_gets_an_f_test():
    fit = first("glm, quasibinomial, 15 rows, 3 levels")
    ours, by_r = ct.anova(fit).loc["x"], ct.anova(fit, "lrt").loc["x"]
    assert ours.pvalue == pytest.approx(stats.f.sf(by_r.statistic / 2, 2, 12))


@pytest.mark.parametrize(
    "name",
    [
        "glm, nbinom2, 16 rows, 4 levels",
        "glmm, Poisson, 9 uneven groups, 3 levels",
        "glmm by PQL, binary, 8 groups",
    ],
)
def test_refits_hold_the_level_that_the_wald_test_misses(name):
    fit = first(name)
    Y = fit.simulate(
        600, dict.fromkeys(fit.params.index[1:], 0), dict.fromkeys(fit.variances.index, 0.5), seed=1
    )
    ours, wald = ((ct.anova(fit.refit(Y), test)["pvalue"]["x"] <= 0.05).mean() for test in (None, "wald"))
    assert 0.025 < ours < 0.08 < wald


def test_uneven_groups_hold_their_level():
    assert 0.025 < levels.false_alarms("lmm, 9 uneven groups, 3 levels", 2000, False, [None])["anova"] < 0.08


def test_a_simulated_p_is_the_same_every_time_and_in_any_units():
    tree, rng = levels.tree_of(25), np.random.default_rng(1)
    d = pd.DataFrame({"x": levels.evolved(rng, tree), "y": levels.evolved(rng, tree, 0.6)}, tree.tips)
    found = [ct.anova(ct.pgls("y ~ x", table, tree)) for table in (d, d, 100 * d + 3)]
    assert "simulated" in str(found[0])
    assert found[0].pvalue["x"] == found[1].pvalue["x"] == pytest.approx(found[2].pvalue["x"])


def test_simulation_stops_early_for_a_large_p_and_can_give_a_tiny_one():
    assert "against 100 data sets" in ct.anova(counts(0)).attrs["test"]
    assert 0 < ct.anova(counts(8)).pvalue["x"] < 2e-4


def test_plenty_of_groups_need_no_simulation():
    rng, g = np.random.default_rng(1), np.repeat(np.arange(80), 3)
    y = rng.poisson(np.exp(1 + 0.5 * rng.normal(size=80)[g]))
    fit = ct.glmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": y}, "poisson")
    assert ct.anova(fit).pvalue["x"] == ct.anova(fit, "lrt").pvalue["x"]
    assert "anova" not in str(fit)


def test_a_mean_over_many_relatives_has_few_degrees_of_freedom():
    tree, rng = ct.trees.grafen_tree(320, seed=1), np.random.default_rng(1)
    d = {"sp": tree.tips, "v": np.full(320, 1e-6), "y": levels.evolved(rng, tree, 0.2)}
    by_lmm = ct.lmm("y ~ (1|sp)", d, cov={"sp": tree})
    found = ct.anova(ct.meta("y ~ (1|sp)", d, vi="v", cov={"sp": tree})).loc["Intercept"]
    assert (
        found.df_denominator == pytest.approx(by_lmm.df["Intercept"], rel=0.1) and found.df_denominator < 20
    )


def test_pql_names_its_test_and_refuses_a_likelihood_ratio():
    fit = first("glmm by PQL, binary, 8 groups")
    assert "F-test on the means of the 8 levels of g" in str(ct.anova(fit))
    assert "Wald χ² against" in str(ct.anova(fit, "simulation"))
    with pytest.raises(ct.InputError, match="PQL"):
        ct.anova(fit, "lrt")


def test_a_treatment_of_zeros_is_found_in_data_too_large_to_simulate():
    rng, g = np.random.default_rng(1), np.arange(1200) % 6
    d = {"g": g, "x": g % 2, "y": g % 2 * rng.poisson(np.exp(1 + 0.2 * rng.normal(size=6)[g]))}
    found = ct.anova(ct.glmm("y ~ x + (1|g)", d, "poisson"))
    assert found.pvalue["x"] < 0.02 and "separation" in found.attrs["test"]


def test_uneven_pairs_are_simulated():
    species = levels.groups([10, 1, 2, 10, 10, 10, 1, 2, 10, 1, 2, 10])
    d = {"pair": species // 2, "sp": species, "x": species % 2, "y": np.random.default_rng(1).normal(size=69)}
    assert "simulated" in str(ct.anova(ct.lmm("y ~ x + (1|pair) + (1|sp)", d, ddf="kenward-roger")))


@pytest.mark.parametrize("count", [200, 60_000])
def test_refits_have_their_tests_whether_or_not_they_kept_their_matrices(count):
    rng = np.random.default_rng(1)
    fit = ct.lmm("y ~ x + (1|g)", {"g": TANK, "x": rng.normal(size=48), "y": rng.normal(size=48)})
    refits = fit.refit(fit.simulate(count, seed=rng))
    assert bool(refits.estimates.matrices) == (count == 200)
    np.testing.assert_allclose(ct.anova(refits)["pvalue"]["x"], refits.pvalues["x"], rtol=1e-8)


def test_refits_get_the_tests_of_their_single_fits():
    fit = first("lmm, 9 uneven groups, 3 levels")
    Y, d = fit.simulate(3, seed=1), dict(fit.model.design.frame)
    singles = [ct.anova(ct.lmm(fit.formula, d | {"y": y})).pvalue for y in Y]
    np.testing.assert_allclose(ct.anova(fit.refit(Y))["pvalue"], singles, rtol=1e-4)


def test_doubt_about_the_tree_widens_a_pooled_test():
    trees, rng = [ct.trees.yule_tree(20, seed=seed) for seed in range(5)], np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.normal(size=20), "y": rng.normal(size=20)}, trees[0].tips)
    pooled = ct.pgls("y ~ x", d, trees, "BM")
    assert ct.anova(pooled).pvalue["x"] == pytest.approx(pooled.pvalues["x"])
    assert ct.intervals(pooled).lower["x"] <= pooled.conf_int().lower["x"]
    with_signal = ct.pgls("y ~ x", d, trees)
    assert ct.anova(with_signal).pvalue["x"] >= with_signal.pvalues["x"] - 1e-9


def test_a_printed_fit_shows_the_test_that_holds_its_level():
    fit = counts(1)
    header, _, slope = (line.split() for line in str(fit).split("Coefficients")[1].splitlines()[:3])
    assert header[-2:] == ["anova", "P"]
    assert float(slope[-1]) == pytest.approx(ct.anova(fit).pvalue["x"], 0.01)
    assert float(slope[-2]) == pytest.approx(fit.pvalues["x"], 0.05)
    assert "anova" not in str(first("lm, 10 rows, 3 levels"))


def test_a_fit_too_large_to_simulate_at_once_prints_its_p_as_approximate():
    printed = str(first("plog, 40 species"))
    assert "approx. P" in printed and "anova" in printed


def test_contrasts_of_few_groups_agree_with_anova():
    fit = counts(1)
    pair = ct.contrasts(fit, "x").iloc[0]
    assert pair.df == 4 and pair.pvalue == pytest.approx(ct.anova(fit).pvalue["x"], abs=0.02)
