"""Linear and generalised linear models, with statsmodels as a second oracle."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import linprog

import corrteach as ct
from corrteach.solvers.fixed_effects import AbsorbedFactor
from tests.reference.tables import table

links = sm.families.links


def assert_same(ours, theirs, rtol=1e-5):
    for quantity in ("params", "bse"):
        np.testing.assert_allclose(
            getattr(ours, quantity), getattr(theirs, quantity)[ours.params.index], rtol=rtol, atol=1e-8
        )
    assert ours.llf == pytest.approx(theirs.llf)
    np.testing.assert_allclose(ours.fittedvalues, theirs.fittedvalues, rtol=rtol)


@pytest.mark.parametrize("right", ["x * trt", "x + g", "0 + g + x", "g", "x + h + g + x:trt"])
def test_lm_agrees_with_statsmodels(right):
    d = table("mixed")
    ours, theirs = ct.lm(f"y ~ {right}", d), smf.ols(f"y ~ {right}", d).fit()
    assert_same(ours, theirs)
    np.testing.assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1).loc[ours.params.index])
    assert isinstance(ours.model.predictors, AbsorbedFactor) == ("g" in right)


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize(
    ("link", "their_link"),
    [("logit", links.Logit), ("probit", links.Probit), ("cloglog", links.CLogLog), ("log", links.Log)],
)
def test_binomial_links_agree_with_statsmodels(link, their_link):
    d = table("stations")
    theirs = smf.glm("GROUSE ~ WIND", d, family=sm.families.Binomial(their_link())).fit(tol=1e-13)
    assert_same(ct.glm("GROUSE ~ WIND", d, "binomial", link), theirs)


@pytest.mark.parametrize("right", ["x + trt", "x + g"])
def test_poisson_with_an_offset_agrees_with_statsmodels(right):
    d = table("mixed")
    theirs = smf.glm(f"count ~ {right}", d, family=sm.families.Poisson(), exposure=d.effort).fit(tol=1e-13)
    assert_same(ct.glm(f"count ~ {right} + offset(log(effort))", d, "poisson"), theirs)


def test_separation_is_flagged_exactly_when_a_line_divides_the_data():
    d = table("binary").head(14)
    fit = ct.glm("Y ~ x1 + x2", d, "binomial")
    Y = fit.simulate(150, params={"x1": 1.5, "x2": 1.5}, seed=1)
    refits, X = fit.refit(Y), np.c_[np.ones(len(d)), d.x1, d.x2]

    def divisible(y):
        signed = (2 * y - 1)[:, None] * X
        return -linprog(-signed.sum(0), A_ub=-signed, b_ub=np.zeros(len(y)), bounds=(-1, 1)).fun > 1e-9

    assert 20 < refits.separated.sum() < 130
    assert refits.separated.tolist() == [divisible(y) for y in Y]
    assert refits.n_failed == 0 and np.isfinite(refits.llf).all()


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_two_levels_of_zeros_leave_the_standard_error_of_a_slope_alone_in_a_large_refit(family):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.normal(size=90), "g": np.resize(list("abc"), 90)})
    rest = (d.g == "c").to_numpy()
    Y = rng.binomial(1, 0.5, (400, 90)) * rest
    d["y"] = Y[0]
    refits = ct.glm("y ~ x + g", d, family).refit(Y)
    without = ct.glm("y ~ x", d[rest], family).refit(Y[:, rest])
    assert refits.n_failed == 0 and refits.separated.all()
    assert refits.bse["x"].to_numpy() == pytest.approx(without.bse["x"].to_numpy(), rel=1e-4)


def test_levels_with_no_successes_do_not_change_the_slope():
    d = table("stations")
    informative = d[d.groupby("ROUTE").GROUSE.transform("sum") > 0]
    every, some = (ct.glm("GROUSE ~ WIND + factor(ROUTE)", rows, "binomial") for rows in (d, informative))
    assert every.separated and every.converged
    assert every.params["WIND"] == pytest.approx(some.params["WIND"], rel=1e-6)
    assert every.bse["WIND"] == pytest.approx(some.bse["WIND"], rel=1e-5)


def test_firth_has_the_errors_and_profile_limits_of_logistf():
    fit = ct.glm("Y ~ x1 + x2", table("binary"), "binomial", firth=True)
    np.testing.assert_allclose(fit.bse, [0.4939239, 0.4767325, 0.5793169], rtol=1e-5)
    limits = [[-1.2965844, 0.7853398], [0.3829872, 2.4135697], [0.2641239, 2.7839104]]
    np.testing.assert_allclose(fit.conf_int(), limits, rtol=1e-5)
    assert fit.llf == pytest.approx(-10.67096, abs=1e-5)


@pytest.mark.parametrize(
    "options", [{"family": "gaussian"}, {"family": "binomial"}, {"family": "binomial", "firth": True}]
)
def test_a_batch_with_new_predictors_equals_its_single_fits(options):
    d = table("binary")
    fit, X = ct.glm("Y ~ x1 + x2", d, **options), np.random.default_rng(0).normal(size=(8, len(d)))
    Y = fit.simulate(8, seed=2, data={"x1": X})
    singles = [ct.glm("Y ~ x1 + x2", d.assign(x1=x, Y=y), **options) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(
        fit.refit(Y, data={"x1": X}).pvalues, [one.pvalues for one in singles], atol=1e-4
    )


def test_a_predictor_that_the_factor_determines_is_refused_in_a_refit():
    d = table("stations")
    fit = ct.glm("GROUSE ~ WIND + factor(ROUTE)", d, "binomial")
    with pytest.raises(ct.InputError, match="collinear"):
        fit.refit(fit.simulate(3, seed=1), data={"WIND": d.groupby("ROUTE").WIND.transform("mean")})


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x", {"family": "binomal"}, "must be one of"),
        ("count ~ x", {"family": "poisson", "link": "logit"}, "must be one of"),
        ("count ~ x", {"family": "binomial"}, "cbind"),
        ("mass ~ x", {"family": "quasibinomial"}, "proportions"),
        ("cbind(count, 3 - count) ~ x", {"family": "binomial"}, "successes and failures"),
        ("cbind(count, over) ~ x", {"family": "poisson"}, "one-column"),
        ("I(0 * count) ~ x", {"family": "poisson"}, "every row"),
        ("y > 0 ~ x", {"family": "binomial", "link": "probit", "firth": True}, "logit"),
        ("count ~ x + (1|g)", {"family": "poisson"}, "glmm"),
    ],
)
def test_unsuitable_responses_and_options_are_refused(formula, options, words):
    with pytest.raises(ct.InputError, match=words):
        ct.glm(formula, table("mixed"), **options)


def test_one_row_of_successes_and_failures_estimates_a_probability():
    fit = ct.glm("cbind(heads, tails) ~ 1", pd.DataFrame({"heads": [2], "tails": [8]}), "binomial")
    assert fit.fittedvalues[0] == pytest.approx(0.2)
