"""The findings of chapter 8, from the chapter's own studies on fresh seeds."""

import ast

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import corrteach as ct
from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from tests.findings.margins import conservative, exceeds, holds_level, inflated, margin, rejection_rate

CHAPTER = {"np": np, "ct": ct, "cdist": cdist, "places": np.random.default_rng(8).uniform(0, 100, (80, 2))}
for cell in read_notebook(materials.folder("chapters") / "08_time_and_space.ipynb").cells:
    for node in ast.parse(cell.source).body if cell.cell_type == "code" else ():
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            exec(ast.unparse(node), CHAPTER)


def rates(study, n, *settings):
    pvalues = CHAPTER[study](np.random.default_rng(80), n, *settings)
    return {method: rejection_rate(values) for method, values in pvalues.items()}


def test_the_mean_of_a_series_is_as_good_as_that_of_its_independent_years():
    means = CHAPTER["series"](np.random.default_rng(8), 40_000, 40, 0.6).mean(1)
    assert 1 / means.var() == pytest.approx(CHAPTER["independent_years"](40, 0.6), rel=0.03)


def test_unrelated_series_fool_the_lm_only_if_both_have_memory():
    both, errors_only = rates("two_series", 4000, 0.8, 0.8), rates("two_series", 4000, 0, 0.8)
    assert abs(both["LM"] - 0.34) < margin(0.34, 4000) and abs(both["GLS"] - 0.07) < margin(0.07, 4000)
    assert holds_level(errors_only["LM"], 4000)
    power = rates("two_series", 1000, 0, 0.8, 0.3)
    assert power["GLS"] > power["LM"] + 0.25


@pytest.mark.parametrize(("years", "wald"), [(15, 0.13), (30, 0.09)])
def test_only_anova_holds_its_level_for_a_trend(years, wald):
    found = rates("trends", 2000, years)
    assert abs(found["LM"] - 0.31) < margin(0.31, 2000) and abs(found["GLS Wald"] - wald) < margin(wald, 2000)
    assert inflated(found["GLS Wald"], 2000) and holds_level(found["GLS anova"], 2000)


def test_counting_error_passes_for_forgetfulness_without_a_nugget():
    rng = np.random.default_rng(8)
    counted = CHAPTER["series"](rng, 200, 100, 0.8) + rng.normal(size=(200, 100))
    first = {"y": counted[0], "year": np.arange(100)}
    without, with_nugget = (
        ct.gls("y ~ 1", first, ct.ar1("year", nugget=nugget)).refit(counted).theta.median()
        for nugget in (False, True)
    )
    assert without["rho"] == pytest.approx(0.38, abs=0.05)
    assert with_nugget[["rho", "nugget"]].tolist() == pytest.approx([0.8, 0.5], abs=0.06)


def test_a_random_intercept_does_not_allow_for_drift_but_a_slope_or_a_series_does():
    found = rates("repeated", 2000, 0.6)
    assert abs(found["(1|id)"] - 0.25) < margin(0.25, 2000)
    assert holds_level(found["(week|id)"], 2000) and holds_level(found["(1|id), AR(1)"], 2000)


def test_the_autocorrelation_shows_a_drift_from_about_three_tenths():
    def caught(rho, seed):
        fit = ct.lmm("y ~ week * diet + (1|id)", CHAPTER["growth"](np.random.default_rng(seed), 1, rho)[1])
        first_lag = ct.checks.autocorrelation(fit, "week", by="id", lags=8).iloc[0]
        return first_lag["estimate"] > first_lag["upper"]

    assert sum(caught(0.3, seed) for seed in range(20)) >= 12 > 3 > sum(caught(0, seed) for seed in range(20))


def test_an_sd_for_each_group_mends_unequal_variances():
    few, many = rates("islands", 3000, 10), rates("islands", 3000, 50)
    assert few["LM"] > 0.25 and conservative(many["LM"], 3000) and inflated(few["GLS Wald"], 3000)
    assert holds_level(few["GLS anova"], 3000) and holds_level(many["GLS anova"], 3000)


def test_patches_fool_the_lm_only_if_the_predictor_has_them_too():
    both, errors_only = rates("maps", 1000, 25), rates("maps", 1000, 0.1)
    assert both["LM"] > 0.28 and exceeds(both["LM"], both["GLS"], 1000)
    assert holds_level(both["GLS"], 1000) and holds_level(errors_only["LM"], 1000)


def test_the_real_analyses_agree_with_nlme_and_lose_their_small_p_values():
    mares = ct.datasets.mares()
    formula = "follicles ~ sin(2 * pi * cycle) + cos(2 * pi * cycle) + (1|mare)"
    usual, memory = ct.lmm(formula, mares), ct.lmm(formula, mares, correlation=ct.ar1("day", by="mare"))
    assert [memory.theta["rho"], memory.llf] == pytest.approx([0.6074, -775.223], abs=1e-3)
    assert usual.pvalues.iloc[-1] < 0.002 and memory.pvalues.iloc[-1] > 0.05
