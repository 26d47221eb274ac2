"""Model checks: whitening against dense matrices, and simulated checks of right and wrong models."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from tests.dense import random_covariance
from tests.reference.tables import FOLDER, table


@pytest.fixture(scope="module")
def d():
    return table("mixed")


def assert_whitened(fit, V, tolerance=1e-3):
    raw = (fit.responses - fit.model.fixed_part(fit.estimates.params))[0]
    values, axes = np.linalg.eigh(V)
    expected = axes @ (axes.T @ raw / np.sqrt(values))
    assert ct.checks.residuals(fit).to_numpy() == pytest.approx(expected, abs=tolerance)


def test_a_linear_model_gives_rstandard(d):
    found = ct.checks.residuals(ct.lm("y ~ x + trt", d))
    assert found[:3].tolist() == pytest.approx([0.4144404114, -0.7363826595, 0.0673995557])


@pytest.mark.parametrize("formula", ["y ~ x + (1|g)", "big ~ x + (x|g) + (1|h)"])
def test_whitening_a_mixed_model(d, formula):
    fit = ct.lmm(formula, d)
    assert_whitened(fit, random_covariance(fit, d) + fit.variances["residual"] * np.eye(len(d)))


@pytest.mark.parametrize("model", ["BM", "lambda", "OU"])
def test_whitening_a_phylogenetic_regression(model):
    traits, tree = table("ou"), ct.read_tree(FOLDER / "data" / "ou_tree.nwk")
    fit = ct.pgls("Y ~ x", traits, tree, model, "sp")
    V = ct.vcv(tree).loc[traits["sp"], traits["sp"]].to_numpy()
    heights = np.diag(V)
    if model == "lambda":
        V = fit.theta["lambda"] * V + (1 - fit.theta["lambda"]) * np.diag(heights)
    elif model == "OU":
        alpha = fit.theta["alpha"]
        V = np.exp(-alpha * (heights + heights[:, None] - 2 * V)) * -np.expm1(-2 * alpha * V) / (2 * alpha)
    assert_whitened(fit, fit.variances["sigma2"] * V)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e6])
def test_whitening_with_a_polytomy_and_branches_of_almost_no_length(unit):
    tree = ct.Tree.from_newick("((a:0,b:1):1,(c:1e-7,d:1e-7):3,(e:1,f:2,g:1):1e-17,h:2);").keep_root()
    traits = pd.DataFrame({"sp": list("abcdefgh"), "y": unit * np.array([3, 1, 4, 4.001, 5, 9, 2, 6])})
    fit = ct.pgls("y ~ 1", traits, tree, "BM", "sp")
    assert_whitened(fit, fit.variances["sigma2"] * ct.vcv(tree).loc[traits["sp"], traits["sp"]], 1e-4)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + (1|g)"])
def test_whitening_a_meta_analysis(d, formula):
    fit = ct.meta(formula, d, vi="effort")
    assert_whitened(fit, random_covariance(fit, d) + np.diag(d["effort"] + fit.variances["residual"]))


def test_whitened_community_residuals_have_the_spare_df_as_their_sum_of_squares():
    cov = {"sp": ct.read_tree(FOLDER / "data" / "community_tree.nwk")}
    fit = ct.pglmm("Y ~ 1 + (1|sp__) + (1|sp__@site)", table("community"), cov)
    assert (ct.checks.residuals(fit) ** 2).sum() == pytest.approx(fit.nobs - 1, rel=1e-3)


def test_quantile_residuals_are_uniform_despite_ties_unless_the_family_is_wrong():
    rng = np.random.default_rng(1)
    counts = pd.DataFrame({"y": rng.negative_binomial(0.5, 0.3, 2000)}, index=np.arange(2000) + 7)
    right, wrong = (ct.glm("y ~ 1", counts, family) for family in ("nbinom2", "poisson"))
    found = ct.checks.quantile_residuals(right, 300, seed=1)
    assert found.index.equals(counts.index) and found.equals(ct.checks.quantile_residuals(right, 300, seed=1))
    assert stats.kstest(found, "uniform").pvalue > 0.01
    assert stats.kstest(ct.checks.quantile_residuals(wrong, 300, seed=1), "uniform").pvalue < 1e-10
    assert np.isfinite(ct.checks.residuals(wrong)).all()


def test_dispersion_and_zeros_expose_the_poisson(d):
    poisson, source = ct.glm("over ~ x + trt", d, "poisson"), ct.glmm("over ~ x + (1|g)", d, "nbinom2")
    right = ct.glmm(source.formula, d.assign(over=source.simulate(seed=1)[0]), "nbinom2")
    test = ct.checks.dispersion(poisson, 199, seed=1)
    assert test.statistic == pytest.approx(5.92425, rel=1e-4)  # R's quasi-Poisson dispersion
    assert test.pvalue == 1 / 200 and test.null.mean() == pytest.approx(1, abs=0.03)
    zeros = ct.checks.zeros(poisson, 199, seed=1)
    assert zeros.statistic == (d["over"] == 0).sum() and zeros.pvalue == 1 / 200
    assert zeros.null.mean() == pytest.approx(np.exp(-poisson.fittedvalues).sum(), abs=0.7)
    assert ct.checks.dispersion(right, 49, seed=1).pvalue > 0.05
    assert ct.checks.zeros(right, 199, seed=1).pvalue > 0.05


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0.015, 0.09), (0.3, 0.7, 1)])
def test_a_negative_binomial_cannot_hide_extra_zeros_in_its_k(share, least, most):
    rng = np.random.default_rng(0)
    Y = rng.poisson(rng.gamma(4, 1, (200, 120))) * (rng.random((200, 120)) >= share)
    tests = [ct.checks.zeros(ct.glm("y ~ 1", {"y": y}, "nbinom2"), 99, seed=rng) for y in Y]
    assert least < np.mean([test.pvalue <= 0.05 for test in tests]) <= most


def test_checks_that_mean_nothing_are_refused(d):
    with pytest.raises(ct.InputError, match="fitted to match"):
        ct.checks.zeros(ct.glm("I(over > 2) ~ x", d, "binomial"))
    with pytest.raises(ct.InputError, match="continuous"):
        ct.checks.zeros(ct.lm("y ~ x", d))
    with pytest.raises(ct.InputError, match="cannot be overdispersed"):
        ct.checks.dispersion(ct.glm("I(over > 2) ~ x", d, "binomial"))
    with pytest.raises(ct.InputError, match="nothing to simulate"):
        ct.checks.dispersion(ct.glm("over ~ x", d, "quasipoisson"))


def test_residuals_take_memory_for_the_rows_and_not_for_the_simulations():
    rng = np.random.default_rng(1)
    fit = ct.glm("y ~ x", {"x": rng.normal(size=20_000), "y": rng.binomial(1, 0.4, 20_000)}, "binomial")
    tracemalloc.start()
    ct.checks.residuals(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
