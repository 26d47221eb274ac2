"""The findings of chapter 2, from the chapter's own study functions with other seeds."""

import numpy as np
import pytest
from scipy import stats

import corrteach as ct
from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from corrteach.inference.simulated import simulated_pvalue
from tests.findings.margins import (
    STANDARD_ERRORS,
    conservative,
    exceeds,
    holds_level,
    inflated,
    margin,
    rejection_rate,
)

CHAPTER = read_notebook(materials.folder("chapters") / "02_good_properties.ipynb")
SOURCES = {cell.id: cell.source for cell in CHAPTER.cells}
CELLS = {"imports", "batch", "shortcuts", "five-study", "curved", "nine-models", "nine-study"}
CELLS |= {"design", "slopes-study", "crossed", "few"}


@pytest.fixture(scope="module")
def lesson():
    names = {}
    for name, source in SOURCES.items():
        if name in CELLS:
            exec(source, names)
    return names


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def rates(study, n_sims, **point):
    """Each method's rejection rate. The grouse methods go by their numbers."""
    table = ct.power(study, n_sims, seed=2, **point)
    assert table["failed"].sum() <= n_sims / 500
    return {
        int(row.method[0]) if row.method[0].isdigit() else row.method: row.power for row in table.itertuples()
    }


def near(values, expected):
    return abs(values.mean() - expected) < STANDARD_ERRORS * values.std() / np.sqrt(len(values))


@pytest.mark.parametrize(("n", "b1", "sd_e"), [(10, 1, 1), (5, -1, 3)])
def test_the_slope_is_unbiased_and_its_statistic_follows_t(lesson, rng, n, b1, sd_e):
    fits = lesson["regressions"](rng, 20_000, n, b1, sd_e)
    t = (fits.params["x"] - b1) / fits.bse["x"]
    assert near(fits.params["x"], b1)
    assert stats.kstest(t, stats.t(n - 2).cdf).pvalue > 1e-3 > stats.kstest(t, "norm").pvalue


def test_the_ml_variance_is_low_by_df_over_n_and_spreads_less(lesson, rng):
    fits = lesson["regressions"](rng, 20_000)
    ml, reml = (fits.resid**2).mean(axis=1), fits.variances["residual"]
    assert near(ml, 8 / 10) and near(reml, 1)
    assert ml.std() < reml.std()


@pytest.mark.parametrize("sd_e", [1, 2, 3])
@pytest.mark.parametrize("n", [100, 1000])
def test_the_spread_of_the_slope_falls_with_the_root_of_n(lesson, rng, n, sd_e):
    slopes = lesson["regressions"](rng, 2000, n, sd_e=sd_e).params["x"]
    assert near((slopes - 1) ** 2, sd_e**2 / n)


def test_in_small_binary_samples_only_the_lm_and_the_bootstrap_of_h0_are_right(lesson):
    null = rates(lesson["five_tests"], 3000, n=20, b1=0)
    assert conservative(null["Wald"], 3000)
    assert inflated(null["LRT"], 3000) and inflated(null["bootstrap of b1"], 3000)
    assert holds_level(null["bootstrap of H0"], 3000) and holds_level(null["LM"], 3000)


def test_the_bootstrap_of_h0_is_not_inflated_with_no_draws_shared(lesson):
    names = dict(lesson)
    exec(SOURCES["nested"].replace("default_rng(1)", "default_rng(2)"), names)
    assert not inflated(rejection_rate(names["by_bootstrap"]), 500)
    assert near(names["by_bootstrap"], 0.5)
    shift = names["by_bootstrap"] - names["lrts"].pvalue
    assert shift.mean() > 0 and not near(shift, 0)


def test_stopping_at_the_first_change_of_sign_rejects_as_often_as_making_all_40_refits(lesson, rng):
    X1, X2, Y, first = lesson["plant_plots"](rng, 2000, 30, 0.7)
    fulls = ct.glm("y ~ x1 + x2", first, "binomial").refit(Y, data={"x1": X1, "x2": X2})
    signs = np.sign([fulls.refit(fulls.simulate(seed=rng)).params["x1"] for _ in range(40)])
    in_full = np.mean(abs(signs.sum(axis=0)) == 40)
    stopped = rejection_rate(lesson["bootstrap_of_b1"](fulls, X1, X2, rng))
    assert stopped == pytest.approx(in_full, abs=margin(in_full, 2000))


def test_those_two_are_about_equally_powerful_and_wald_is_weaker(lesson):
    power = rates(lesson["five_tests"], 2000, n=30, b1=1.5)
    assert abs(power["bootstrap of H0"] - power["LM"]) < margin(power["LM"], 2000)
    assert exceeds(power["bootstrap of H0"], power["Wald"], 2000)


def test_the_lm_holds_with_correlated_predictors_unless_their_relation_is_curved(lesson):
    straight, curved = (rates(lesson["shapes"], 2000, relation=shape) for shape in ("straight", "curved"))
    assert holds_level(straight["LM"], 2000) and holds_level(curved["GLM"], 2000)
    assert curved["LM"] > 0.5 - margin(0.5, 2000)


def test_false_positives_of_the_nine_methods(lesson):
    null = rates(lesson["nine_tests"], 12_000, b1=0)
    assert all(holds_level(null[method], 12_000) for method in (1, 3, 8, 9))
    assert all(inflated(null[method], 12_000) for method in (2, 4, 5, 6, 7))
    assert max(null[4], null[7]) < 0.08 < 0.1 < min(null[2], null[5], null[6])


def test_summing_to_routes_costs_most_of_the_power(lesson):
    power = rates(lesson["nine_tests"], 1000, b1=-0.45)
    assert all(exceeds(power[8], 2 * power[method], 1000) for method in (1, 3, 4))
    assert abs(power[8] - power[9]) < margin(power[8], 1000)


def test_a_bootstrap_of_h0_repairs_the_factor_method(lesson, rng):
    def ratios(responses):
        reduced = lesson["without_wind"].refit(responses)
        return ct.lrt(lesson["with_wind"].refit(responses), reduced), reduced

    observed, reduced = ratios(lesson["models"][8].simulate(10_000, {"WIND": 0}, seed=rng))
    null = ratios(reduced.simulate(seed=rng))[0].statistic
    assert inflated(rejection_rate(observed.pvalue), 10_000)
    # The pooled critical value is as noisy as the rate, which halves the effective number of data sets.
    assert holds_level(rejection_rate(simulated_pvalue(observed.statistic, null)), 5000)


def test_with_route_mean_wind_the_extra_rows_add_nothing(lesson):
    survey = lesson["d"]
    flat = survey.assign(WIND=survey.groupby("ROUTE")["WIND"].transform("mean"))
    models = lesson["fit_methods"](flat)

    def study(rng, n_sims):
        return lesson["wind_pvalues"](models, lesson["surveys"](models[8], rng, n_sims, -0.6, 1.42))

    power = rates(study, 2000)
    assert power[8] == pytest.approx(power[4], abs=0.002)
    assert abs(power[9] - power[3]) < margin(power[3], 2000)
    with pytest.raises(ct.InputError, match="WIND is collinear with factor"):
        ct.glm("GROUSE ~ WIND + factor(ROUTE)", flat, "binomial")


def test_long_routes_are_costly_only_for_a_predictor_of_the_route(lesson):
    short, long = (rates(lesson["planned_survey"], 1000, stations=stations) for stations in (2, 40))
    assert exceeds(short["x is constant"], 3 * long["x is constant"], 1000)
    assert exceeds(long["x varies along a route"], 0.7 * short["x varies along a route"], 1000)


@pytest.mark.parametrize("groups", [10, 40])
def test_slopes_that_differ_need_a_random_slope(lesson, groups):
    null = rates(lesson["slope_study"], 3000, sd_v=0.5, groups=groups)
    assert null["(1|g)"] > 0.15
    assert holds_level(null["(x|g)"], 3000)


def test_a_crossed_group_cannot_be_left_out(lesson):
    null = rates(lesson["observers"], 2000)
    assert null["(1|route)"] > 0.3
    assert holds_level(null["(1|route) + (1|observer)"], 2000)


def test_with_few_groups_the_t_test_holds_and_dropping_them_does_not(lesson):
    null = rates(lesson["tank_study"], 4000, tanks=6)
    assert holds_level(null["t-test"], 4000)
    assert inflated(null["LRT"], 4000) and exceeds(null["test, then drop"], null["LRT"], 4000)


def test_a_variance_of_zero_gives_the_t_test_the_df_of_the_fish_and_anova_keeps_those_of_the_tanks(
    lesson, rng
):
    Y, first = lesson["experiments"](rng, 10_000, tanks=4)
    refits = ct.lmm("y ~ x + (1|tank)", first).refit(Y)
    at_zero, by_t = refits.variances["1|tank"] == 0, refits.pvalues["x"]
    assert refits.df["x"].to_numpy() == pytest.approx(np.where(at_zero, 30, 2), rel=0.01)
    assert rejection_rate(by_t[at_zero]) == pytest.approx(0.24, abs=margin(0.24, at_zero.sum()))
    assert inflated(rejection_rate(by_t), 10_000)
    assert holds_level(rejection_rate(ct.anova(refits)["pvalue"]["x"]), 10_000)
