"""Negative binomial, quasi-Poisson and gamma models. The literal numbers are those of R's glm and glmmTMB."""

import numpy as np
import pandas as pd
import pytest

import corrteach as ct
from tests.reference.tables import table

MODELS = [
    (f"{response} ~ x{random}", family, link)
    for response, family, link in [
        ("over", "nbinom2", None),
        ("over", "nbinom1", None),
        ("mass", "gamma", "log"),
    ]
    for random in ("", " + (1|g)")
]


@pytest.fixture(scope="module")
def d():
    return table("mixed")


def fitted(formula, d, family, link=None):
    return (ct.glmm if "|" in formula else ct.glm)(formula, d, family, link)


@pytest.mark.parametrize(
    ("formula", "family", "slope", "error", "theta", "llf"),
    [
        ("over ~ x + trt", "nbinom1", 0.03615665, 0.05154307, 3.765907, -749.842721),
        ("over ~ x + (x|g)", "nbinom2", 0.13935774, 0.09228731, 1.532483, -732.067077),
        ("over ~ x + (1|g) + offset(log(effort))", "nbinom1", 0.07879073, 0.04784705, 2.245350, -716.753757),
        ("mass ~ x + trt", "gamma", -0.05099307, 0.01067516, 0.7083305, -692.168117),
        ("mass ~ x + (1|g)", "gamma", -0.05510658, 0.00892074, 0.4997705, -667.270083),
    ],
)
def test_agrees_with_r(d, formula, family, slope, error, theta, llf):
    fit = fitted(formula, d, family)
    assert [fit.params["x"], fit.bse["x"], fit.theta.item()] == pytest.approx([slope, error, theta], rel=1e-3)
    assert fit.llf == pytest.approx(llf, abs=1e-4)


def test_gamma_terms_are_tested_by_scaled_deviance(d):
    terms = ct.anova(ct.glm("mass ~ x + trt", d, "Gamma"), test="lrt")
    assert terms["statistic"].tolist() == pytest.approx([20.4135086, 1.0710917], rel=1e-5)


@pytest.mark.parametrize(("formula", "family", "link"), MODELS)
def test_a_batch_equals_its_single_fits(d, formula, family, link):
    fit, rng = fitted(formula, d, family, link), np.random.default_rng(1)
    X = rng.normal(size=(4, len(d)))
    theta = {fit.theta.index[0]: [0.01, 0.5, 3, 3]}
    Y = fit.simulate(4, theta=theta, data={"x": X}, seed=rng)
    Y[3] = np.nan
    fits = fit.refit(Y, data={"x": X})
    assert fits.converged.tolist() == [True, True, True, False]
    for j in range(3):
        one = fitted(formula, d.assign(x=X[j], over=Y[j], mass=Y[j]), family, link)
        assert fits.llf[j] == pytest.approx(one.llf, abs=1e-5)
        for name in ("params", "bse", "theta", "fittedvalues"):
            assert getattr(fits, name).iloc[j].to_numpy() == pytest.approx(getattr(one, name), 1e-3, 1e-4)


@pytest.mark.parametrize(("family", "limit"), [("nbinom2", np.inf), ("nbinom1", 0)])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1|g)"])
def test_counts_without_overdispersion_give_the_poisson_fit(d, formula, family, limit):
    even = d.assign(y=np.random.default_rng(1).binomial(8, 0.5, len(d)))
    fit, poisson = fitted(formula, even, family), fitted(formula, even, "poisson")
    assert fit.converged and fit.at_boundary and fit.theta.item() == limit
    assert fit.llf == pytest.approx(poisson.llf, abs=1e-5)
    assert fit.bse.to_numpy() == pytest.approx(poisson.bse, rel=1e-3)
    assert "not overdispersed" in repr(fit)
    Y = fit.simulate(200, seed=1)
    assert Y.var() == pytest.approx(Y.mean(), rel=0.03)
    assert ct.lrt(fit, poisson).pvalue == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("family", ["nbinom2", "nbinom1"])
def test_tiny_sparse_samples_converge_and_never_end_below_the_poisson(family):
    small = pd.DataFrame({"g": np.arange(12) // 3, "x": np.sin(np.arange(12)), "y": np.arange(12) % 5})
    fit = ct.glmm("y ~ x + (1|g)", small, family)
    theta = {"k": 0.125} if family == "nbinom2" else {"dispersion": 8}
    Y = fit.simulate(150, {"Intercept": -1}, {"1|g": 4}, theta, seed=2)
    fits = fit.refit(Y)
    assert (fits.converged == (fits.variances["1|g"] <= 100)).all()  # a runaway is a failure
    assert (fits.tvalues.isna().all(axis=1) == ~fits.converged).all()  # or a bootstrap would count it
    assert (fits.llf > ct.glmm("y ~ x + (1|g)", small, "poisson").refit(Y).llf - 1e-3).all()


def test_a_level_of_zeros_is_separated(d):
    fit = ct.glm("y ~ trt", d.assign(y=d["over"] * (d["trt"] != "c")), "nbinom2")
    rest = ct.glm("over ~ trt", d[d["trt"] != "c"], "nbinom2")
    assert fit.separated and fit.converged
    assert [fit.llf, fit.theta["k"]] == pytest.approx([rest.llf, rest.theta["k"]], rel=1e-5)


@pytest.mark.parametrize("formula", ["mass ~ x", "mass ~ x + (1|g)"])
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_the_inverse_link_does_not_depend_on_units(d, formula, unit):
    fit, scaled = fitted(formula, d, "gamma"), fitted(formula, d.assign(mass=d["mass"] * unit), "gamma")
    assert scaled.converged and not scaled.separated
    assert scaled.tvalues.to_numpy() == pytest.approx(fit.tvalues, rel=1e-4)
    assert (scaled.fittedvalues / unit).to_numpy() == pytest.approx(fit.fittedvalues, rel=1e-4)


def test_only_the_poisson_is_nested_in_a_negative_binomial(d):
    full = ct.glm("over ~ x", d, "nbinom2")
    test = ct.lrt(full, ct.glm("over ~ x", d, "poisson"))
    assert test.on_boundary and test.df == 1 and test.pvalue < 1e-10
    assert not ct.lrt(full, ct.glm("over ~ 1", d, "nbinom2")).on_boundary
    with pytest.raises(ct.InputError, match="not a special case"):
        ct.lrt(full, ct.glm("over ~ 1", d, "nbinom1"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ct.glm("mass ~ x", d, "nbinom2"), "whole numbers"),
        (lambda d: ct.glm("over ~ x", d, "gamma"), "above 0"),
        (lambda d: ct.glm("y ~ x", d, "quasipoisson"), "0 or more"),
        (lambda d: ct.glm("over ~ x", d, "nbinom2", firth=True), "firth"),
        (lambda d: ct.glmm("over ~ x + (1|g)", d, "quasipoisson"), "likelihood"),
        (lambda d: ct.glm("over ~ x", d, "nbinom2").simulate(theta={"k": 0}), "k above 0"),
    ],
)
def test_refusals(d, call, message):
    with pytest.raises(ct.InputError, match=message):
        call(d)
