"""`weights=`, against R's lm, glm and emmeans, and through the tools."""

import numpy as np
import pytest
from scipy import stats

import corrteach as ct
from tests.reference.tables import table

D = table("zeros").assign(t=np.resize(list("abc"), 300))


@pytest.mark.parametrize(
    ("response", "family", "want"),
    [
        ("count", "poisson", [1.401274, 0.2652289, 0.01665677, 0.01649025, -3987.507]),
        ("count", "quasipoisson", [1.401274, 0.2652289, 0.07998771, 0.07918807, np.nan]),
        ("share", "gamma", [-0.8722923, 0.2817664, 0.0278601, 0.02862059]),
    ],
)
def test_a_weighted_glm_is_rs(response, family, want):
    fit = ct.glm(f"{response} ~ x", D, family, "log", weights="w")
    np.testing.assert_allclose([*fit.params, *fit.bse, fit.llf][: len(want)], want, rtol=1e-4)


def test_a_weighted_gamma_row_is_a_mean_in_likelihoods_and_intervals():
    fit, scaled = (ct.glm("share ~ x", D, "gamma", "log", weights=w) for w in (D.w, 100 * D.w))
    ratio = D.share / fit.fittedvalues
    shape = D.w / np.mean(2 * D.w * (ratio - 1 - np.log(ratio)))
    want = stats.gamma.logpdf(D.share, shape, scale=fit.fittedvalues / shape).sum()
    assert [fit.llf, scaled.llf] == pytest.approx([want, want])
    limits = [ct.intervals(one).loc["dispersion"] for one in (fit, scaled)]
    np.testing.assert_allclose(100 * limits[0], limits[1], rtol=1e-3)
    assert limits[0]["lower"] < (D.w / shape).mean() < limits[0]["upper"]
    np.testing.assert_allclose(ct.r2(fit), ct.r2(scaled), rtol=1e-6)


def test_means_residuals_predictions_and_r2_are_rs():
    fit = ct.lm("y ~ x + t", D, weights="w")
    want = [[0.06485779, -0.06147246, -0.08015145], [0.0868543, 0.08712995, 0.08638043]]
    np.testing.assert_allclose(ct.means(fit, "t")[["estimate", "se"]].T, want, rtol=1e-6)
    np.testing.assert_allclose(ct.checks.residuals(fit)[:3], [1.696208, 1.804331, 1.283161], rtol=1e-6)
    band = fit.predict(D.head(1).assign(w=1), interval="prediction")
    np.testing.assert_allclose(band[["lower", "upper"]], [[-3.148834, 2.836779]], rtol=1e-6)
    assert ct.r2(fit)["marginal"] == pytest.approx(0.2899382)


@pytest.mark.parametrize(("model", "formula"), [(ct.lm, "y ~ x"), (ct.lmm, "y ~ x + (1|site)")])
def test_draws_are_as_precise_as_their_weights_whose_unit_does_not_matter(model, formula):
    fit, scaled = model(formula, D, weights="w"), model(formula, D, weights=1000 * D.w)
    variance = fit.variances.get("1|site", 0) + fit.variances["residual"] / D.w
    np.testing.assert_allclose(fit.simulate(4000, seed=1).var(0), variance, rtol=0.1)
    for tool in (ct.r2, ct.anova, ct.checks.residuals, lambda one: one.predict(interval="confidence")):
        np.testing.assert_allclose(tool(scaled), tool(fit), rtol=1e-3, atol=2e-3)


def test_weighted_counts_pass_their_own_check_of_dispersion():
    fit = ct.glm("count ~ x", D, "poisson", weights="w")
    own = ct.glm("y ~ x", D.assign(y=fit.simulate(seed=1)[0]), "poisson", weights="w")
    assert ct.checks.dispersion(own, 50, seed=1, n_jobs=1).statistic == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.lm("y ~ x", D.assign(w=D.x), weights="w"), "above 0"),
        (lambda: ct.glm("count ~ x", D, "poisson", weights="w", zeros="~ 1"), "takes no weights"),
        (lambda: ct.glmm("count ~ (1|site)", D, "poisson", weights="w"), "offset"),
        (lambda: ct.lrt(ct.lm("y ~ x", D, weights="w"), ct.lm("y ~ 1", D)), "different weights"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ct.InputError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"correlation": ct.ar1("day"), "dispersion": "~ t"}])
def test_a_new_row_has_its_own_weight_so_forecasts_do_not_depend_on_their_unit(options):
    table = D.head(42).assign(day=range(42))
    bands = []
    for one in (table, table.assign(w=100 * table.w)):
        fit = ct.gls("y ~ x", one.head(40), weights="w", **options)
        bands.append(fit.predict(one.tail(2), interval="prediction"))
    np.testing.assert_allclose(*bands, rtol=1e-4)
    with pytest.raises(ct.InputError, match="depends on its weight"):
        fit.predict(table.drop(columns="w"), interval="prediction")


def test_r2_does_not_credit_a_term_with_what_the_weights_add():
    with pytest.raises(ct.InputError, match="different weights"):
        ct.r2(ct.lmm("y ~ x + (1|site)", D, weights="w"), ct.lm("y ~ x", D))
