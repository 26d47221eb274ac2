"""Marginal and conditional R², against the formulas of Nakagawa, Johnson and Schielzeth (2017)."""

import numpy as np
import pytest

import corrteach as ct
from tests.reference.tables import table

D = table("zeros").assign(row=lambda d: d.index)
MEAN, SHARE = D["count"].mean(), D.share.mean()
CASES = {
    "gaussian": ("y", lambda fit: fit.variances["residual"]),
    "binomial": ("cbind(alive, trials - alive)", lambda fit: np.pi**2 / 3),
    "poisson": ("count", lambda fit: np.log(1 + 1 / MEAN)),
    "nbinom2": ("count", lambda fit: np.log(1 + 1 / MEAN + 1 / fit.theta["k"])),
    "beta": ("share", lambda fit: 1 / (SHARE * (1 - SHARE) * (1 + fit.theta["precision"]))),
}


@pytest.mark.parametrize("family", CASES)
def test_r2_shares_out_the_variance_on_the_link_scale(family):
    response, left = CASES[family]
    fit = ct.glmm(f"{response} ~ x + (1|site)", D, family)
    parts = np.cumsum([fit.params["x"] ** 2 * D.x.var(), fit.variances["1|site"], left(fit)])
    np.testing.assert_allclose(ct.r2(fit)[["marginal", "conditional"]], parts[:2] / parts[2])
    np.testing.assert_allclose(ct.r2(fit.refit(fit.responses)).iloc[0], ct.r2(fit))


def test_random_slopes_count_whatever_their_origin():
    d = D.assign(y=D.y + D.x * np.sin(D.site.factorize()[0]))
    here, moved = (ct.r2(ct.lmm("y ~ x + (x|site)", d.assign(x=d.x + shift))) for shift in (0, 10))
    np.testing.assert_allclose(here, moved, rtol=1e-4)
    assert here["conditional"] > ct.r2(ct.lmm("y ~ x + (1|site)", d))["conditional"] + 0.1


def test_an_effect_for_each_row_and_extra_zeros_explain_nothing():
    by_row = ct.r2(ct.glmm("count ~ x + (1|row)", D, "poisson"))
    assert by_row["marginal"] == by_row["conditional"]
    fit = ct.glm("count ~ x", D, "poisson", zeros="~ 1")
    fixed, odds = fit.params["x"] ** 2 * D.x.var(), np.exp(fit.theta["zeros: Intercept"])
    assert ct.r2(fit)["marginal"] == pytest.approx(fixed / (fixed + np.log(1 + 1 / MEAN + odds)))


def test_that_of_lm_is_the_ordinary_one():
    np.testing.assert_allclose(ct.r2(ct.lm("y ~ x", D)), D.x.corr(D.y) ** 2)


def test_a_tree_needs_a_reduced_model():
    tree = ct.trees.yule_tree(20, seed=1)
    with pytest.raises(ct.InputError, match="reduced model"):
        ct.r2(ct.pgls("y ~ x", D.head(20).set_axis(tree.tips), tree))
