"""pgls against the dense likelihood, its own single fits, and the covariances that it should simulate."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corrteach as ct
from corrteach import trees
from tests.dense import gaussian_loglik
from tests.models.phylogenies import SEEDS, SHAPES, by_row, design_matrix, ladder, species_table, tree_of

MODELS = ["BM", "lambda", "OU"]
TREE = trees.yule_tree(30, seed=1)
D = species_table(TREE, 1)


def pgls(formula="y ~ x", d=D, tree=TREE, model="lambda", **options):
    return ct.pgls(formula, d, tree, model, "sp", **options)


def covariance(tree, d, theta):
    return by_row(ct.vcv(tree, lam=theta.get("lambda", 1), alpha=theta.get("alpha", 0)), d)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    SHAPES, st.integers(7, 25), SEEDS, st.sampled_from(MODELS), st.booleans(), st.sampled_from([0, 0.6, 1])
)
def test_the_fit_is_the_top_of_the_dense_likelihood(shape, n, seed, model, reml, lam):
    tree = tree_of(shape, n, seed)
    d = species_table(tree, seed, lam)
    fit, X, y = pgls(d=d, tree=tree, model=model, reml=reml), design_matrix(d), d.y.to_numpy()

    def profile(theta):
        V = covariance(tree, d, theta)
        unscaled = np.linalg.inv(X.T @ np.linalg.solve(V, X))
        params = unscaled @ X.T @ np.linalg.solve(V, y)
        squares = (y - X @ params) @ np.linalg.solve(V, y - X @ params)
        llf = gaussian_loglik(y, X, V * squares / (n - 2 * reml), reml)
        return llf, *params, *np.sqrt(np.diag(unscaled) * squares / (n - 2)), squares / (n - 2 * reml)

    assert fit.converged
    np.testing.assert_allclose(
        [fit.llf, *fit.params, *fit.bse, *fit.variances], profile(fit.theta), 1e-6, 1e-8
    )
    rivals = {
        "BM": [{}],
        "lambda": [{"lambda": lam} for lam in np.linspace(0, 1, 21)],
        "OU": [{"alpha": rate / tree.heights.mean()} for rate in np.geomspace(0.01, 50, 21)],
    }
    assert fit.llf > max(profile(theta)[0] for theta in rivals[model]) - 1e-6


@pytest.mark.parametrize("shape", ["level", "uneven", "polytomies", "ladder", "ancestor"])
def test_sweeping_and_rotating_agree(shape):
    tree = tree_of(shape, 20, 3)
    d = species_table(tree, 3)
    rotated = pgls(d=d, tree=tree)
    swept = rotated.refit(rotated.responses.repeat(2, 0), trees=[tree, tree])
    np.testing.assert_allclose([swept.llf[0], *swept.bse.iloc[0]], [rotated.llf, *rotated.bse], rtol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_batch_with_its_own_trees_and_predictors_equals_single_fits(model):
    sample = [tree_of(shape, 30, 2) for shape in ["level", "uneven", "polytomies", "ladder", "ancestor"]]
    sample += [trees.yule_tree(35, seed=2), TREE.rename(TREE.tips[::-1])]
    fit, X = pgls(model=model), np.random.default_rng(0).normal(size=(len(sample), 30))
    Y = fit.simulate(len(sample), data={"x": X}, trees=sample, seed=1)
    fits = fit.refit(Y, data={"x": X}, trees=sample)
    singles = [pgls(d=D.assign(x=x, y=y), tree=t, model=model) for x, y, t in zip(X, Y, sample, strict=True)]
    np.testing.assert_allclose(fits.llf, [one.llf for one in singles], atol=1e-6)
    np.testing.assert_allclose(fits.bse, [one.bse for one in singles], rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "theta"), [("BM", {}), ("lambda", {"lambda": 0.4}), ("OU", {"alpha": 0.7})]
)
@pytest.mark.parametrize("own_trees", [False, True])
def test_simulated_traits_have_the_covariance_of_the_model(model, theta, own_trees):
    tree, other = tree_of("uneven", 8, 1), tree_of("polytomies", 8, 2)
    d, count = species_table(tree, 1), 10_000
    fit = pgls(d=d, tree=tree, model=model)
    Y = fit.simulate(count, {"x": 0}, {"sigma2": 2}, theta, 1, trees=[other] * count if own_trees else None)
    expected = 2 * covariance(other if own_trees else tree, d, theta)
    np.testing.assert_allclose(np.cov(Y.T), expected, atol=0.06 * expected.max())


def test_estimates_land_exactly_on_both_boundaries():
    fit = pgls()
    for lam in (0, 1):
        fits = fit.refit(fit.simulate(100, theta={"lambda": lam}, seed=1))
        assert (fits.theta["lambda"] == lam).mean() > 0.4
        assert np.array_equal(fits.at_boundary, fits.theta["lambda"].isin([0, 1]))
    alternating = pd.DataFrame({"sp": TREE.tips, "y": np.arange(30) % 2})
    assert "λ is estimated at 0" in repr(pgls("y ~ 1", alternating))


def test_a_deep_ladder_needs_no_matrix():
    tree = ladder(3000)
    assert pgls(d=species_table(tree, 1), tree=tree).theta["lambda"] == pytest.approx(0.6, abs=0.15)


def test_the_unit_of_time_changes_only_the_rates():
    fit, older = pgls(model="OU"), pgls(tree=TREE.scale(1e6 * TREE.height), model="OU")
    np.testing.assert_allclose([older.llf, 1e6 * older.theta["alpha"]], [fit.llf, fit.theta["alpha"]], 1e-6)


def test_rows_are_matched_by_name_and_what_is_left_out_is_counted():
    expected = pgls(d=D.iloc[2:])
    assert ct.pgls("y ~ x", D.iloc[2:].set_index("sp"), TREE).llf == pytest.approx(expected.llf)
    messy = D.assign(sp=["unknown", None, *D.sp[2:].str.upper()])
    fit = pgls(d=messy, unmatched="drop")
    pd.testing.assert_series_equal(fit.resid, expected.resid)
    assert "lacks them: unknown" in repr(fit) and "2 of its 30 tips" in repr(fit)
    assert pickle.loads(pickle.dumps(fit)).llf == fit.llf


def test_nested_models_can_be_tested():
    uneven = tree_of("uneven", 30, 1)
    for full, reduced in [
        (pgls(), ct.lm("y ~ x", D)),
        (pgls(model="OU"), ct.lm("y ~ x", D)),
        (pgls(), pgls(model="BM", tree=TREE.scale(7))),
        (pgls(tree=uneven), pgls(tree=uneven.transform_lambda(0), model="BM")),
    ]:
        test = ct.lrt(full, reduced)
        assert test.df == 1 and test.on_boundary
        assert test.statistic == pytest.approx(2 * (full.llf - reduced.llf), abs=1e-5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ct.lrt(pgls(), pgls("y ~ 1", model="OU")), "not nested"),
        (lambda: ct.lrt(pgls(model="BM"), ct.lm("y ~ 1", D)), "not nested"),
        (lambda: ct.lrt(pgls(), pgls("y ~ 1", tree=ladder(30))), "different trees"),
        (lambda: ct.lrt(pgls(tree=tree_of("uneven", 30, 1)), ct.lm("y ~ x", D)), "not level"),
        (lambda: ct.pgls("y ~ x", D, TREE), 'species="sp"'),
        (lambda: ct.pgls("y ~ x", D, TREE, "sp"), 'species="sp"'),
        (lambda: ct.pgls("y ~ x", D, TREE, species=D.sp), "name of a column"),
        (lambda: pgls(d=pd.concat([D, D.iloc[:1]])), f"several for {D.sp[0]}"),
        (lambda: pgls(tree=trees.star(TREE.tips)), "star"),
        (lambda: pgls().simulate(theta={"lambda": 1.2}), "from 0 to 1"),
        (lambda: pgls().refit([D.y] * 2, trees=[TREE, TREE.drop(["t4"])]), "Tree 2 lacks t4"),
        (lambda: pgls().refit([D.y] * 2, trees=[TREE, TREE.with_lengths(np.nan)]), "Tree 2 of 2.*no branch"),
        (lambda: pgls().refit([D.y] * 3, trees=[TREE] * 2), "trees for 2"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ct.InputError, match=words):
        call()


def test_pooling_follows_rubins_rules():
    sample = trees.yule_tree(30, size=8, seed=1)
    pooled, singles = pgls(tree=sample), [pgls(tree=tree) for tree in sample]
    slopes = [one.params["x"] for one in singles]
    between = (1 + 1 / 8) * np.var(slopes, ddof=1)
    total = np.mean([one.bse["x"] ** 2 for one in singles]) + between
    old, observed = 7 * (total / between) ** 2, 29 / 31 * 28 * (1 - between / total)
    np.testing.assert_allclose(
        [pooled.params["x"], pooled.bse["x"] ** 2, pooled.df["x"]],
        [np.mean(slopes), total, old * observed / (old + observed)],
        rtol=1e-4,
    )
    assert pooled.conf_int(pooled.pvalues["x"]).loc["x", "lower"] == pytest.approx(0, abs=1e-7)
    assert "pooled over 8 trees" in repr(pooled)
    with pytest.raises(AttributeError, match=r"see \.fits\.llf"):
        _ = pooled.llf
    assert ct.pool(pgls(), [TREE] * 3).bse["x"] == pytest.approx(pgls().bse["x"], rel=1e-5)
