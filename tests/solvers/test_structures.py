"""Each way of holding the random effects gives what their dense covariance matrix gives."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corrteach as ct
from corrteach.solvers import sparse_cholesky
from corrteach.solvers.covariance import blocked, layout, thin
from corrteach.solvers.covariance.blocked import Blocked
from corrteach.solvers.covariance.coupling import SparseCoupling
from corrteach.solvers.covariance.tree import Nested
from tests.dense import random_covariance

NESTED = ["(1|region/g)", "(1|g) + (1|land) + (1|region)", "(0 + x|g) + (0 + x|region)"]
ON_A_TREE = ["(1|sp)", "(1|sp) + (1|region)", "(1|g) + (1|sp) + (1|region)", "(0 + x|sp)"]
CROSSED = ["(1|g) + (1|h)", "(x|g) + (1|h)", "(1|region/g) + (x|h)", "(x|g) + (1|h) + (1|k)"]


def model_of(terms, seed, rows=150):
    """A fitted model, and a function that gives its G at any θ from the table and the variances alone."""
    rng = np.random.default_rng(seed)
    g = rng.integers(40, size=rows)
    region = rng.permutation(np.arange(40) % 12)[g]  # every tip is used, so pruning leaves the root
    # Tips at different heights, so that their variances need scaling.
    tree = ct.trees.random_tree([f"s{j}" for j in range(12)], seed=rng)
    columns = {"g": g, "region": region, "land": region // 5, "sp": [f"s{j}" for j in region]}
    columns |= {"h": rng.integers(6, size=rows), "k": rng.integers(4, size=rows)}
    d = pd.DataFrame(columns | {"x": rng.normal(size=rows), "y": rng.normal(size=rows)})
    model = ct.lmm(f"y ~ x + {terms}", d, cov={"sp": tree} if "sp" in terms else None).model
    shared = ct.vcv(tree).loc[d.sp, d.sp].to_numpy()
    related = {"sp": shared / np.sqrt(np.outer(np.diag(shared), np.diag(shared)))}

    def dense_prior(theta):
        variances, correlations, _ = (
            pd.DataFrame(kind, [0]).iloc[0] for kind in model.random.describe(theta[None])
        )
        return random_covariance(SimpleNamespace(variances=variances, correlations=correlations), d, related)

    return model, dense_prior, rng


def check_against_dense(structure, dense_prior, rng, *, equal_weights):
    rows, size = len(structure.parameters.effects[0].groups), structure.parameters.size
    theta, (left, right) = rng.normal(size=(2, size)), rng.normal(size=(2, 2, rows))
    theta[1, rng.integers(size)] = 0
    weights = np.ones((2, rows)) if equal_weights else rng.gamma(2, size=(2, rows))
    columns, smoother = rng.normal(size=(2, 3, rows)), structure.smoother(theta, weights)
    products = structure.weighted(weights[:1] if equal_weights else weights).load(columns)
    logdet, cross = products(np.stack([theta, theta / 2], 1), np.arange(2))
    for j in range(2):
        G, W = dense_prior(theta[j]), np.diag(weights[j])
        S, V = np.linalg.solve(np.eye(rows) + G @ W, G), G + np.linalg.inv(W)

        def height(at, j=j, W=W):
            G = dense_prior(at)
            return np.linalg.slogdet(np.eye(rows) + W @ G)[1] - left[j] @ G @ right[j]

        slopes = [(height(theta[j] + move) - height(theta[j] - move)) / 2e-5 for move in 1e-5 * np.eye(size)]
        for ours, dense in [
            (structure.prior(theta, left)[j], G @ left[j]),
            (smoother.logdet[j], np.linalg.slogdet(V @ W)[1]),
            (smoother.smooth(left)[j], S @ left[j]),
            (smoother.variances()[j], np.diag(S)),
            (logdet[j, 0], np.linalg.slogdet(V)[1]),
            (cross[j, 0], columns[j] @ np.linalg.solve(V, columns[j].T)),
        ]:
            np.testing.assert_allclose(ours, dense, rtol=1e-8, atol=1e-8)
        np.testing.assert_allclose(smoother.slopes(left, right)[j], slopes, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("terms", NESTED + ON_A_TREE)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_nested_terms_are_swept_as_a_tree(terms, seed, equal_weights):
    model, dense_prior, rng = model_of(terms, seed)
    swept = model.covariance.general or model.covariance
    assert isinstance(swept, Nested)
    check_against_dense(swept, dense_prior, rng, equal_weights=equal_weights)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("equal_weights", [False, True])
@pytest.mark.parametrize("terms", CROSSED)
def test_crossed_terms_with_either_coupling(terms, equal_weights, sparse, monkeypatch):
    model, dense_prior, rng = model_of(terms, 1)
    if sparse:
        monkeypatch.setattr(layout, "SMALL_COUPLING", 0)
        monkeypatch.setattr(layout, "LINK_COST", 1e-3)
        monkeypatch.setattr(blocked, "CELLS_AT_ONCE", 1)
    blocks = Blocked(model.random.parameters)
    assert isinstance(blocks.layout.coupling, SparseCoupling) == sparse
    check_against_dense(blocks, dense_prior, rng, equal_weights=equal_weights)


@pytest.mark.parametrize("core", [2, 12, 100])
@pytest.mark.parametrize(
    "terms", ["(1|g) + (1|h)", "(x||g) + (1|h)", "(1|region/g) + (0 + x|h)", "(1|g) + (1|h) + (1|k)"]
)
@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_thinly_crossed_terms_with_any_size_of_core(terms, core, seed, equal_weights):
    model, dense_prior, rng = model_of(terms, seed, rows=110)
    small = patch.object(sparse_cholesky, "SMALL_CORE", core)
    with small, patch.multiple(thin, FEWEST_CROSSING=1, MOST_FILLED=np.inf):
        structure = thin.Thin.of(model.random.parameters)
    assert bool(structure.plan.rounds) == (core < 100)
    check_against_dense(structure, dense_prior, rng, equal_weights=equal_weights)


THIN = "x + (1|g) + (1|h)"


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: ct.lmm(f"y ~ {THIN}", d),
        lambda d: ct.lmm(f"y ~ {THIN}", d, weights="w", ddf="kenward-roger"),
        lambda d: ct.lmm(f"y ~ {THIN}", d, dispersion="~ x"),
        lambda d: ct.lmm(f"noise ~ {THIN}", d),
        lambda d: ct.lmm(f"precise ~ {THIN}", d),
        lambda d: ct.meta(f"y ~ {THIN}", d, "w"),
        lambda d: ct.glmm(f"count ~ {THIN}", d, "poisson"),
        lambda d: ct.glmm(f"huge ~ {THIN}", d, "poisson"),
        lambda d: ct.glmm(f"count ~ {THIN}", d, "poisson", method="pql"),
        lambda d: ct.glmm(f"I(count * kept) ~ {THIN}", d, "poisson", zeros="~ 1"),
    ],
)
def test_a_thin_design_gives_what_the_blocks_give(fit):
    rng = np.random.default_rng(0)
    g, h, x = rng.integers(420, size=1300), rng.integers(330, size=1300), rng.normal(size=1300)
    eta, noise = (
        0.3 * x + 0.6 * rng.normal(size=420)[g] + 0.4 * rng.normal(size=330)[h],
        rng.normal(size=1300),
    )
    d = pd.DataFrame({"g": g, "h": h, "x": x, "y": eta + noise, "noise": noise, "precise": eta + noise / 300})
    d = d.assign(count=rng.poisson(np.exp(eta + 1)), huge=rng.poisson(np.exp(eta + 12)))
    d = d.assign(w=rng.uniform(0.3, 1, 1300), kept=rng.binomial(1, 0.8, 1300))

    def results():
        one = fit(d)
        assert one.converged
        numbers = one.params, one.bse, one.variances, 1 / one.df, one.fittedvalues, [one.llf]
        bands = one.predict(d[:4].assign(g=g[4:8]), interval="confidence", random=True)
        return type(one.model.covariance.general or one.model.covariance), np.hstack(
            [*numbers, *bands.to_numpy()]
        )

    kind, ours = results()
    with patch.object(thin, "FEWEST_CROSSING", np.inf):
        other, expected = results()
    assert (kind, other) == (thin.Thin, Blocked)
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("sets", "side"), [(200, 2), (110, 3), (120, 5)])
def test_many_separate_factorials_give_what_the_blocks_give(sets, side):
    rng = np.random.default_rng(0)
    own, sire, dam = np.indices((sets, side, side)).reshape(3, -1)
    y = rng.normal(size=(sets, side, 1)) + rng.normal(size=(sets, 1, side))
    d = pd.DataFrame({"sire": own * side + sire, "dam": own * side + dam})
    d["y"] = y.ravel() + rng.normal(size=len(d))
    fit, binary = ct.lmm("y ~ 1 + (1|sire) + (1|dam)", d), "I(y > 0) ~ 1 + (1|sire) + (1|dam)"
    ours = fit.llf, ct.glmm(binary, d, "binomial").llf
    assert isinstance(fit.model.covariance.general or fit.model.covariance, thin.Thin)
    with patch.object(thin, "FEWEST_CROSSING", np.inf):
        expected = ct.lmm("y ~ 1 + (1|sire) + (1|dam)", d).llf, ct.glmm(binary, d, "binomial").llf
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


def test_a_huge_variance_in_a_thin_design_costs_the_degrees_of_freedom_no_digits():
    rng = np.random.default_rng(0)
    x, a, b = rng.normal(size=1100), rng.integers(380, size=1100), rng.integers(340, size=1100)
    y = 1e4 * rng.normal(size=380)[a] + 0.5 * rng.normal(size=340)[b] + rng.normal(size=1100)
    fit = ct.lmm("y ~ x + (1|a) + (1|b)", {"y": y, "x": x, "a": a, "b": b})
    np.testing.assert_allclose(fit.df, [358.0, 695.5], atol=0.1)  # as with dense matrices


def test_a_tree_too_large_for_its_matrix_is_fitted_predicted_and_compared():
    rng = np.random.default_rng(0)
    tree = ct.trees.yule_tree(17_000, height=1, seed=rng)
    inherited, x = ct.trees.simulate_traits(tree, seed=rng), rng.normal(size=tree.n_tips)
    d = pd.DataFrame({"sp": tree.tips, "x": x, "y": x + inherited + rng.normal(size=len(x))})
    with pytest.raises(ct.InputError, match="17,000 tips"):
        ct.vcv(tree)
    fit, null = (ct.lmm(f"y ~ {fixed} + (1|sp)", d, False, cov={"sp": tree}) for fixed in "x1")
    assert fit.llf == pytest.approx(ct.pgls("y ~ x", d, tree, species="sp").llf, abs=1e-5)
    np.testing.assert_allclose(fit.predict(d[:5]), fit.fittedvalues[:5], atol=1e-8)
    assert ct.lrt(fit, null).pvalue < 1e-10


def test_one_large_region_among_many_small_ones_is_no_harder():
    rng = np.random.default_rng(0)
    g = np.arange(40_000) // 2
    region = np.maximum(g - 5_000, 0) // 2
    y = rng.normal(size=len(g))[g] + 2 * rng.normal(size=len(g))[region] + rng.normal(size=len(g))
    fit = ct.lmm("y ~ 1 + (1|region/g)", pd.DataFrame({"g": g, "region": region, "y": y}))
    np.testing.assert_allclose(np.sort(fit.variances), [1, 1, 4], rtol=0.08)


@pytest.mark.parametrize("terms", ["(1|sp)", "(1|sp) + (1|twin)"])
@pytest.mark.parametrize("residual", [False, True])
def test_a_meta_analysis_on_a_large_tree_equals_one_on_its_matrix(terms, residual):
    rng = np.random.default_rng(0)
    tree = ct.trees.yule_tree(210, height=1, seed=rng)
    d = pd.DataFrame({"sp": tree.tips * 2, "twin": tree.tips * 2, "v": rng.gamma(2, 0.1, 420)})
    d["y"] = np.tile(ct.trees.simulate_traits(tree, seed=rng) + rng.normal(size=210), 2) + rng.normal(
        size=420
    )
    swept, dense = (
        ct.meta(f"y ~ 1 + {terms}", d, "v", {"sp": given}, residual) for given in (tree, ct.vcv(tree))
    )
    assert swept.model.random.phylogeny
    np.testing.assert_allclose([swept.llf, *swept.bse], [dense.llf, *dense.bse], rtol=1e-5)
    np.testing.assert_allclose(swept.random_effects["1|sp"], dense.random_effects["1|sp"], atol=1e-4)
    on_trees = swept.refit(np.stack([d.y, d.y]), trees=[tree, tree])
    np.testing.assert_allclose(on_trees.llf, swept.llf, rtol=1e-8)
