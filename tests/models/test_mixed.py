"""Mixed models on random designs, against the dense likelihoods and against their own single fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import comb, expit, ndtr

import corrteach as ct
from corrteach.solvers.covariance.blocked import Blocked
from corrteach.solvers.covariance.spectral import Spectral
from corrteach.solvers.likelihood.gaussian import Likelihood
from tests.dense import gaussian_loglik, laplace_loglik, random_covariance
from tests.reference.tables import table

RANDOM_TERMS = [
    "(1|g)",
    "(0 + x|g)",
    "(x|g)",
    "(x||g)",
    "(1|g) + (1|h)",
    "(1|g/h)",
    "(x|g) + (1|h)",
    "(1|g) + (z|h)",
    "(x + z|g)",
]
ROW_LIKELIHOODS = {
    ("binomial", "logit"): lambda y, eta: stats.binom.logpmf(y, 5, expit(eta)),
    ("binomial", "probit"): lambda y, eta: stats.binom.logpmf(y, 5, ndtr(eta)),
    ("binomial", "cloglog"): lambda y, eta: (
        np.log(comb(5, y) * (-np.expm1(-np.exp(eta))) ** y) - (5 - y) * np.exp(eta)
    ),
    ("poisson", "log"): lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
}
seeds = st.integers(0, 10_000)


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def survey(seed, balanced=False):
    rng = np.random.default_rng(seed)
    if balanced:
        g, h = np.repeat(np.arange(8), 9), np.tile(np.arange(3), 24)
    else:
        g, h = rng.integers(8, size=72), rng.integers(4, size=72)
    x, z = rng.normal(size=(2, 72))
    sd = rng.choice([0, 0.3, 0.7], size=3)
    eta = 0.3 * x + sd[0] * rng.normal(size=8)[g] + sd[1] * rng.normal(size=8)[g] * x / 2
    eta += sd[2] * rng.normal(size=4)[h]
    responses = {
        "y": eta + rng.normal(size=72),
        "binomial": rng.binomial(5, expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return pd.DataFrame({"g": g, "h": h, "x": x, "z": z, **responses})


@quick(60)
@given(seeds, st.sampled_from(RANDOM_TERMS), st.booleans(), st.booleans())
def test_lmm_is_the_dense_likelihood_at_a_peak(seed, terms, reml, balanced):
    d = survey(seed, balanced)
    fit = ct.lmm(f"y ~ x + {terms}", d, reml=reml)
    X, G = np.c_[np.ones(len(d)), d.x], random_covariance(fit, d)
    R = fit.variances["residual"] * np.eye(len(d))
    inverse = np.linalg.inv(G + R)
    assert fit.converged
    assert fit.llf == pytest.approx(gaussian_loglik(d.y, X, G + R, reml), abs=1e-7)
    for random, residual in [(1.02, 1), (0.98, 1), (1, 1.02), (1, 0.98)]:
        assert gaussian_loglik(d.y, X, random * G + residual * R, reml) < fit.llf + 1e-7
    np.testing.assert_allclose(fit.cov_params(), np.linalg.inv(X.T @ inverse @ X), rtol=1e-6, atol=1e-12)
    fixed = X @ fit.params
    np.testing.assert_allclose(fit.fittedvalues, fixed + G @ inverse @ (d.y - fixed), atol=1e-7)


@quick(25)
@given(seeds, st.sampled_from(RANDOM_TERMS), st.sampled_from(list(ROW_LIKELIHOODS)))
def test_glmm_is_the_dense_laplace_approximation_at_a_peak(seed, terms, family_and_link):
    d, family = survey(seed), family_and_link[0]
    response = "cbind(binomial, 5 - binomial)" if family == "binomial" else family
    fit = ct.glmm(f"{response} ~ x + {terms}", d, *family_and_link)
    fixed, G = fit.params["Intercept"] + fit.params["x"] * d.x.to_numpy(), random_covariance(fit, d)

    def dense(fixed, G):
        return laplace_loglik(lambda eta: ROW_LIKELIHOODS[family_and_link](d[family].values, eta), fixed, G)

    assert fit.converged
    assert fit.llf == pytest.approx(dense(fixed, G), abs=2e-5)
    for shift, stretch in [(0.02, 1), (-0.02, 1), (0, 1.05), (0, 0.95)]:
        assert dense(fixed + shift, stretch * G) < fit.llf + 2e-5


@pytest.mark.parametrize("terms", RANDOM_TERMS)
@pytest.mark.parametrize("response", ["y", "poisson"])
def test_a_batch_with_new_predictors_equals_its_single_fits(terms, response):
    def fitted(d):
        formula = f"{response} ~ x + {terms}"
        return ct.lmm(formula, d) if response == "y" else ct.glmm(formula, d, "poisson")

    d = survey(3)
    fit, X = fitted(d), np.random.default_rng(0).normal(size=(5, len(d)))
    Y = fit.simulate(5, seed=1, data={"x": X})
    batch = fit.refit(Y, data={"x": X})
    singles = [fitted(d.assign(x=x, **{response: y})) for x, y in zip(X, Y, strict=True)]
    np.testing.assert_allclose(batch.llf, [one.llf for one in singles], atol=1e-5)
    np.testing.assert_allclose(batch.pvalues, [one.pvalues for one in singles], atol=2e-3)
    np.testing.assert_allclose(
        batch.fittedvalues, [one.fittedvalues for one in singles], rtol=2e-3, atol=2e-3
    )


def test_balanced_designs_take_the_spectral_solver_and_agree_with_the_blocked_one():
    fit = ct.lmm("y ~ x + (1|g) + (1|h)", survey(1, balanced=True))
    model, theta = fit.model, np.random.default_rng(0).normal(size=(1, 6, 2))
    assert isinstance(model.covariance, Spectral)
    spectral, blocked = (
        Likelihood(solver, model.predictors, fit.responses, reml=True).solve(theta).deviance
        for solver in (model.covariance, Blocked(model.random.parameters))
    )
    np.testing.assert_allclose(spectral, blocked, rtol=1e-11)


def test_random_effects_add_up_to_the_fitted_values():
    d = table("mixed")
    fit = ct.lmm("y ~ x + (x|g) + (1|h)", d)
    effects = {key: values[d[key[-1]]].to_numpy() for key, values in fit.random_effects.items()}
    random = effects["1|g"] + effects["x|g"] * d.x + effects["1|h"]
    np.testing.assert_allclose(fit.predict(d, random=False) + random, fit.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("terms", ["(1|g)", "(x|g)", "(1|g) + (1|h)"])
def test_units_and_origins_do_not_matter(terms):
    d = table("mixed")
    plain = ct.lmm(f"y ~ x + {terms}", d, reml=False)
    odd = ct.lmm(f"y ~ x + {terms}", d.assign(y=d.y * 1e-8, x=d.x * 3 + 2000), reml=False)
    assert odd.llf == pytest.approx(plain.llf - len(d) * np.log(1e-8), abs=1e-6)
    assert odd.pvalues["x"] == pytest.approx(plain.pvalues["x"], rel=1e-3)


@pytest.mark.parametrize("noise", [1e-2, 1e-4])
def test_nearly_perfect_repeatability_matches_the_analysis_of_variance(noise):
    rng = np.random.default_rng(2)
    y = rng.normal(size=(12, 1)) + noise * rng.normal(size=(12, 4))
    fit = ct.lmm("y ~ 1 + (1|g)", pd.DataFrame({"y": y.ravel(), "g": np.repeat(np.arange(12), 4)}))
    within = y.var(1, ddof=1).mean()
    np.testing.assert_allclose(fit.variances, [y.mean(1).var(ddof=1) - within / 4, within], rtol=1e-4)
    assert fit.df["Intercept"] == pytest.approx(11, rel=1e-3)


def test_a_variance_at_zero_is_exactly_zero_and_explained():
    fit = ct.lmm("noise ~ 1 + (1|g)", table("mixed"))
    assert fit.variances["1|g"] == 0 and fit.at_boundary and fit.converged
    assert "estimated at zero" in str(fit)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_larger_model_never_ends_below_the_one_nested_in_it(family):
    d = table("stations")
    full, reduced = ct.glmm("GROUSE ~ WIND + (1|ROUTE)", d, family), ct.glm("GROUSE ~ WIND", d, family)
    Y = reduced.simulate(400, seed=1)
    refits = full.refit(Y)
    assert refits.n_failed == 0
    assert (refits.llf > reduced.refit(Y).llf - 1e-6).all()
    assert 0.4 < refits.at_boundary.mean() < 0.7


def test_simulated_data_have_the_covariance_asked_for():
    d = survey(4)
    fit = ct.lmm("y ~ x + (x|g)", d)
    variances = {"1|g": 1.0, "x|g": 0.25, "residual": 0.5}
    Y = fit.simulate(40_000, {"x": 2}, variances, seed=1, correlations={"1,x|g": -0.6})
    x, same = d.x.to_numpy(), d.g.to_numpy()[:, None] == d.g.to_numpy()
    expected = same * (1 + 0.25 * np.outer(x, x) - 0.3 * (x[:, None] + x)) + 0.5 * np.eye(len(d))
    np.testing.assert_allclose(Y.mean(0), fit.params["Intercept"] + 2 * x, atol=0.05)
    np.testing.assert_allclose(np.cov(Y.T), expected, atol=0.15)


def test_related_levels_follow_their_matrix():
    d, rng = survey(5), np.random.default_rng(1)
    root = rng.normal(size=(8, 8))
    matrix = pd.DataFrame(root @ root.T)
    fit = ct.lmm("y ~ x + (1|g) + (1|h)", d, cov={"g": matrix.iloc[::-1, ::-1]})
    h = d.h.to_numpy()
    V = np.tensordot(fit.variances, [matrix.loc[d.g, d.g], h[:, None] == h, np.eye(len(d))], 1)
    assert fit.variances["1|g"] > 0
    assert fit.llf == pytest.approx(gaussian_loglik(d.y, np.c_[np.ones(len(d)), d.x], V, reml=True))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: ct.lmm("y ~ x", d), "no random term"),
        (lambda d: ct.lmm("y ~ x + (1|row)", d.assign(row=d.index)), "residual variance"),
        (lambda d: ct.lmm("y ~ factor(g) + (1|g)", d), "Keep one"),
        (lambda d: ct.lmm("y ~ x + (1|g)", d, reml=False, ddf="kenward-roger"), "REML"),
        (lambda d: ct.lmm("y ~ x + (1|g)", d.assign(y=2 * d.x)), "exactly"),
        (lambda d: ct.glmm("y > 0 ~ x + (1|row)", d.assign(row=d.index), "binomial"), "single 0 or 1"),
        (lambda d: ct.glmm("y > 0 ~ x + (1|g)", d, "quasibinomial"), "needs a likelihood"),
    ],
)
def test_models_that_cannot_be_fitted_are_refused(call, words):
    with pytest.raises(ct.InputError, match=words):
        call(survey(0))


def test_crossed_terms_past_the_limit_are_refused():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"y": rng.normal(size=60_000), **{k: rng.integers(15_000, size=60_000) for k in "gh"}})
    with pytest.raises(ct.InputError, match="the limit is"):
        ct.lmm("y ~ 1 + (1|g) + (1|h)", d)


@pytest.mark.parametrize("terms", ["(1|g) + (1|h)", "(1|g) + (1|row)"])
def test_large_counts_have_the_standard_errors_of_their_gaussian_limit(terms):
    d = survey(6).assign(row=range(72))
    small = ct.glmm(f"poisson ~ x + {terms}", d, "poisson")
    y = small.simulate(1, {"Intercept": 10}, dict.fromkeys(small.variances.index, 1), seed=1)[0]
    fit = ct.glmm(small.formula, d.assign(poisson=y), "poisson")
    X, V = np.c_[np.ones(len(d)), d.x], random_covariance(fit, d) + np.diag(1 / fit.fittedvalues)
    assert fit.converged
    np.testing.assert_allclose(fit.bse**2, np.diag(np.linalg.inv(X.T @ np.linalg.solve(V, X))), rtol=0.01)
