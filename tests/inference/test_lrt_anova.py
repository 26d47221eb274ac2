"""Likelihood ratio tests and type II tables. The literal numbers are those of R's car and lmerTest."""

import numpy as np
import pytest

import corrteach as ct
from tests.reference.tables import table


@pytest.fixture(scope="module")
def d():
    return table("mixed")


@pytest.mark.parametrize(
    ("model", "statistics", "pvalues"),
    [
        (
            lambda d: ct.lm("y ~ x * trt", d),
            [10.0476526, 12.2387791, 0.4283246],
            [1.6863286e-3, 7.8427588e-6, 0.65200582],
        ),
        (
            lambda d: ct.lmm("y ~ x * trt + (x|g)", d, ddf="kenward-roger"),
            [16.23566864, 15.97201181, 0.33378588],
            [7.7983069e-4, 2.7540381e-7, 0.71651338],
        ),
        (lambda d: ct.lmm("y ~ x + trt + (x|g)", d), [16.219493, 16.246290], [7.4296729e-4, 2.1418445e-7]),
        (
            lambda d: ct.glm("count ~ x * trt", d, "poisson"),
            [33.5461887, 10.6627594, 7.4349899],
            [6.9591607e-9, 4.8373912e-3, 0.024294751],
        ),
        (
            lambda d: ct.glm("count > 3 ~ x * trt", d, "quasibinomial"),
            [4.0443121, 2.3400228, 2.5603970],
            [0.044320438, 0.310363396, 0.277982110],
        ),
    ],
)
def test_anova_agrees_with_r(d, model, statistics, pvalues):
    fit = model(d)
    result = ct.anova(fit, "lrt" if "dispersion" in fit.theta else None)
    np.testing.assert_allclose(result.statistic, statistics, rtol=2e-4)
    np.testing.assert_allclose(result.pvalue, pvalues, rtol=1e-3)


def test_anova_of_a_glmm_is_the_lrt_of_each_term(d):
    full, reduced = (ct.glmm(f"count ~ {fixed} + (1|g)", d, "poisson") for fixed in ("x + trt", "x"))
    assert ct.anova(full).statistic["trt"] == pytest.approx(ct.lrt(full, reduced).statistic)
    assert ct.anova(full, test="wald").pvalue["x"] == pytest.approx(full.pvalues["x"])


def test_firth_tests_keep_the_penalty_of_the_full_model():
    full, reduced = (ct.glm(f, table("binary"), "binomial", firth=True) for f in ("Y ~ x1 + x2", "Y ~ x2"))
    assert ct.lrt(full, reduced).statistic == pytest.approx(8.961987, rel=1e-6)
    assert ct.anova(full).statistic["x1"] == pytest.approx(8.961987, rel=1e-6)


def test_reml_fits_with_the_same_fixed_effects_are_compared_as_they_are(d):
    full, reduced = ct.lmm("y ~ x + trt + (x|g)", d), ct.lmm("y ~ trt + x + (1|g)", d)
    test = ct.lrt(full, reduced)
    assert test.statistic == pytest.approx(2 * (full.llf - reduced.llf))
    assert test.df == 2 and test.on_boundary and "boundary" in str(test)


def test_a_reml_fit_meets_a_linear_model_by_ml(d):
    reduced = ct.lm("y ~ x", d)
    test = ct.lrt(ct.lmm("y ~ x + (1|g)", d), reduced)
    assert test.statistic == pytest.approx(2 * (ct.lmm("y ~ x + (1|g)", d, reml=False).llf - reduced.llf))
    assert "refitted by ML" in str(test)


def test_refits_give_one_test_for_each_data_set(d):
    formulas = "y ~ x + (1|g)", "y ~ 1 + (1|g)"
    fits = [ct.lmm(formula, d) for formula in formulas]
    Y = fits[1].simulate(3, seed=1)
    singles = [ct.lrt(*(ct.lmm(formula, d.assign(y=y)) for formula in formulas)).pvalue for y in Y]
    np.testing.assert_allclose(ct.lrt(*(fit.refit(Y) for fit in fits)).pvalue, singles, atol=1e-6)


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (lambda d: (ct.lm("y ~ 1", d), ct.lm("y ~ x", d)), "Swap"),
        (lambda d: (ct.lm("y ~ trt", d), ct.lm("y ~ x", d)), "not nested"),
        (lambda d: (ct.lmm("y ~ x + (1|g)", d), ct.lmm("y ~ 1 + (1|h)", d)), "not nested"),
        (lambda d: (ct.lm("log(mass) ~ x", d), ct.lm("mass ~ 1", d)), "responses"),
        (lambda d: (ct.lm("count ~ x", d), ct.glm("count ~ 1", d, "poisson")), "density"),
        (lambda d: [ct.glm(f"y > 1 ~ {x}", d, "quasibinomial") for x in "x1"], "no likelihood"),
    ],
)
def test_models_that_cannot_be_compared_are_refused(d, models, words):
    with pytest.raises(ct.InputError, match=words):
        ct.lrt(*models(d))
