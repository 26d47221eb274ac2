"""Intervals for every parameter. `tests/bench/levels.py` is the full study of their coverage."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import corrteach as ct
from tests.bench import levels


def first(name):
    return next(levels.fits(name, 1))


def test_variances_and_their_share_get_the_profile_limits_of_a_dense_likelihood():
    rng, g = np.random.default_rng(2), levels.groups(levels.UNEVEN)
    y = rng.normal(size=9)[g] + rng.normal(size=len(g))
    found = ct.intervals(ct.lmm("y ~ (1|g)", {"g": g, "y": y}), level=0.9)

    def deviance(among, within):
        inverse = np.linalg.inv(V := among * (g[:, None] == g) + within * np.eye(len(g)))
        e = y - (inverse @ y).sum() / inverse.sum()
        return np.linalg.slogdet(V)[1] + np.log(inverse.sum()) + e @ inverse @ e

    profiles = {
        "1|g": lambda value, other: deviance(value, other),
        "residual": lambda value, other: deviance(other, value),
        "share of 1|g": lambda value, total: deviance(value * total, (1 - value) * total),
    }
    best = deviance(*found.estimate[["1|g", "residual"]])
    for name, profile in profiles.items():
        for limit in found.loc[name, ["lower", "upper"]]:
            least = optimize.minimize_scalar(lambda other: profile(limit, other), bounds=(0.01, 30)).fun  # noqa: B023
            assert least - best == pytest.approx(stats.chi2.ppf(0.9, 1), abs=0.03)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("pgls, λ, 25 species", {"theta": {"lambda": 0.7}}),
        ("glmm, binary, 8 groups of 15", {"variances": {"1|g": 1.0}}),
        ("meta, 9 studies, 3 levels", {"variances": {"residual": 0.1}}),
    ],
)
def test_intervals_cover(name, truth):
    fit = first(name)
    found = ct.intervals(fit.refit(fit.simulate(300, seed=1, **truth)))
    for key, value in (dict(fit.params) | next(iter(truth.values()))).items():
        assert 0.91 < ((found["lower"][key] <= value) & (value <= found["upper"][key])).mean() < 0.995, key


def test_an_interval_excludes_zero_when_anova_rejects():
    tree, rng = levels.tree_of(25), np.random.default_rng(3)
    x, y = levels.evolved(rng, tree), levels.evolved(rng, tree, 0.5)
    verdicts = []
    for slope in np.linspace(0, 1.5, 6):
        fit = ct.pgls("y ~ x", pd.DataFrame({"x": x, "y": y + slope * x}, tree.tips), tree)
        limits = ct.intervals(fit).loc["x"]
        verdicts.append((ct.anova(fit).pvalue["x"] < 0.05, limits.lower * limits.upper > 0))
    assert set(verdicts) == {(False, False), (True, True)}


def test_a_function_of_the_parameters_gets_its_own_row():
    fit = first("glmm, binary, 8 groups of 15")
    found = ct.intervals(fit, sd=lambda p: np.sqrt(p["1|g"]))
    np.testing.assert_allclose(found.loc["sd"] ** 2, found.loc["1|g"], rtol=0.01, atol=1e-6)
    with pytest.raises(ct.InputError, match=r"1\|g"):
        ct.intervals(fit, share=lambda p: p["1|plot"])


def test_rates_of_change_and_decay_have_limits():
    rng, place = np.random.default_rng(1), np.arange(100) % 25
    places = pd.DataFrame(rng.uniform(size=(25, 2)))
    d = {"place": place, "y": rng.poisson(np.exp(2 + np.sin(6 * places[0].to_numpy()[place])))}
    mapped = ct.glmm(
        "y ~ x + (1|place)", d | {"x": np.arange(100) // 25}, "poisson", cov={"place": ct.spatial(places)}
    )
    for fit, name in ((mapped, "range"), (first("plog, 40 species"), "alpha")):
        found = ct.intervals(fit).loc[name]
        assert 0 <= found.lower < 0.7 * found.estimate and found.upper > 1.4 * found.estimate


def test_a_meta_analysis_has_limits_for_i2():
    fit = first("meta, 24 effects in 6 studies")
    found = ct.intervals(fit).loc["I2"]
    assert 0 <= found.lower < found.estimate < found.upper < 1
    assert found.estimate == pytest.approx(fit.i2["total"])


@pytest.mark.parametrize("name", ["glmm, nbinom2, 6 groups of 8", "meta, 24 effects in 6 studies"])
def test_means_on_few_groups_cover(name):
    def covers(fit):
        mean, band = (
            ct.means(fit, "x", scale="link"),
            fit.predict({"x": [0, 1]}, scale="link", interval="confidence"),
        )
        np.testing.assert_allclose(mean[["lower", "upper"]], band[["lower", "upper"]])
        return (mean.lower <= levels.MEANS[name]) & (levels.MEANS[name] <= mean.upper)

    assert 0.915 < np.mean([covers(fit) for fit in levels.fits(name, 120)]) < 0.99


def test_a_band_among_relatives_is_as_wide_as_the_simulated_limits():
    fit = first("pgls, λ, 25 species")
    band = fit.predict({"x": [0]}, interval="confidence").iloc[0]
    width, wald = (
        np.ptp(one.loc["Intercept", ["lower", "upper"]]) for one in (ct.intervals(fit), fit.conf_int())
    )
    assert band.upper - band.lower == pytest.approx(width, rel=0.01) and width > 1.1 * wald


def test_a_meta_analysis_predicts_with_t_on_two_fewer_df_than_studies():
    fit = ct.meta("y ~ 1", {"y": [0.1, 0.9, -0.7, 0.4, 1.5], "v": [0.01] * 5}, vi="v")
    band, t = fit.predict(interval="prediction").iloc[0], stats.t.ppf(0.975, [4, 3])
    reach = np.hypot(t[0] * fit.bse.iloc[0], t[1] * fit.variances.iloc[0] ** 0.5)
    assert band.upper - band.estimate == pytest.approx(reach, rel=1e-4)


def test_means_within_a_few_blocks_say_that_their_limits_are_narrow():
    fish = ct.datasets.sticklebacks(seed=5).query("Treatment != 'Uninfected'")
    fit = ct.glmm("Diplo_intensity ~ Treatment + (1|Fish_family)", fish, "nbinom2")
    means = ct.means(fit, "Treatment")
    np.testing.assert_allclose(means["lower"], [3.821, 7.763, 3.451], 1e-3)
    band = fit.predict({"Treatment": means.index}, random=False, interval="confidence")
    assert "too narrow" in str(means) and (band["lower"].to_numpy() < 0.95 * means["lower"]).all()


def test_a_small_p_of_a_slope_is_near_that_of_anova():
    rng, g = np.random.default_rng(1), levels.groups([10] * 6)
    y = rng.poisson(np.exp(1 + 1.5 * (g % 2) + levels.effects(rng, g, 0.4)))
    fit = ct.glmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": y}, "poisson")
    pvalue = ct.anova(fit).pvalue["x"]
    assert pvalue < 0.02 and 0.4 < ct.slopes(fit, "x").pvalue.iloc[0] / pvalue < 2.5


def test_hundreds_of_comparisons_within_blocks_do_not_rest_on_the_blocks():
    rng, (block, kind) = np.random.default_rng(1), np.divmod(np.arange(100), 25)
    d = {"block": block, "kind": kind.astype(str), "y": levels.effects(rng, block) + rng.normal(size=100)}
    np.testing.assert_allclose(ct.contrasts(ct.lmm("y ~ C(kind) + (1|block)", d), "kind")["df"], 72, 1e-3)


def test_the_limits_of_a_switching_rate_cover():
    fit = first("plog, 40 species")
    truth = 0.5  # about two switches from the root to a tip
    fits = fit.refit(fit.simulate(150, params={"Intercept": 0, "x": 0.5}, theta={"alpha": truth}, seed=3))
    found = ct.intervals(fits)
    assert np.mean((found["lower"]["alpha"] <= truth) & (truth <= found["upper"]["alpha"])) > 0.915
    assert "too narrow" in str(found)


@pytest.mark.parametrize("seed", [0, 8])
def test_with_no_residual_left_the_limits_are_those_of_a_grid_of_both_variances(seed):
    rng, tree = np.random.default_rng(seed), ct.trees.yule_tree(30, height=1, seed=seed)
    shared = ct.vcv(tree).to_numpy()
    x, y = rng.normal(size=30), np.linalg.cholesky(shared) @ rng.normal(size=30)
    fit = ct.lmm("y ~ x + (1|sp)", {"sp": tree.tips, "x": x, "y": y}, cov={"sp": tree})
    assert fit.at_boundary and "residual variance has run off towards zero" in fit.health[0]

    contrasts = np.linalg.svd(np.c_[np.ones(30), x])[0][:, 2:]  # REML is the likelihood of these
    values, vectors = np.linalg.eigh(contrasts.T @ shared @ contrasts)
    inherited, residual = np.geomspace(0.05, 5, 900), np.r_[0, np.geomspace(1e-3, 1, 900)]
    variances = inherited[:, None, None] * values + residual[:, None]
    deviance = (np.log(variances) + (y @ contrasts @ vectors) ** 2 / variances).sum(-1)
    inside = deviance < deviance.min() + 3.8415
    table = ct.intervals(fit)[["lower", "upper"]]
    assert table.loc["1|sp"].to_numpy() == pytest.approx(inherited[inside.any(1)][[0, -1]], rel=0.02)
    assert table.loc["residual"].to_numpy() == pytest.approx(residual[inside.any(0)][[0, -1]], rel=0.02)


def test_a_residual_that_is_tiny_but_measured_by_replicates_is_not_on_the_boundary():
    rng, g = np.random.default_rng(1), np.arange(40) // 4
    assert not ct.lmm("y ~ 1 + (1|g)", {"g": g, "y": rng.normal(rng.normal(size=10)[g], 1e-4)}).at_boundary


def test_limits_under_the_inverse_link_do_not_depend_on_the_units():
    rng, g = np.random.default_rng(1), np.arange(40) // 4
    y = rng.gamma(50, 1 / 50, 40) / rng.normal(3, 0.4, 10)[g]
    small, large = (
        ct.intervals(ct.glmm("y ~ 1 + (1|g)", {"g": g, "y": unit * y}, "gamma")).loc["1|g"]
        for unit in (1, 1e4)
    )
    assert 1e8 * large.to_numpy() == pytest.approx(small.to_numpy(), rel=1e-3)
