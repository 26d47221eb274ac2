"""What a fit cannot estimate, or estimates badly, is refused or said; and its rows are known by label."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import corrteach as ct
from tests.dense import gaussian_loglik

RNG = np.random.default_rng(1)
G = np.repeat(np.arange(10), 6)
GROUPED = pd.DataFrame({"g": G, "twin": [f"s{j}" for j in G], "treated": G % 2, "v": 0.5}).assign(
    y=3 * RNG.normal(size=10)[G] + RNG.normal(size=60), count=RNG.poisson(3, 60)
)
TREE = ct.trees.yule_tree(40, seed=1)
TRAIT = pd.Series(ct.trees.simulate_traits(TREE, seed=1), TREE.tips)
SPECIES = pd.DataFrame({"y": TRAIT + RNG.normal(size=40), "x": RNG.normal(size=40)}).sort_index()
PAIRS = ct.read_tree("(((a:.02,b:.02):.98,(c:.02,d:.02):.98):1,((e:.02,f:.02):.98,(g:.02,h:.02):.98):1);")
TWINS = ct.read_tree("(((a:0,b:0):1,c:1):1,((d:.5,e:.5):0,f:.5):1.5);")
SIX = pd.DataFrame({"y": [1.0, 2, 3, 2, 5, 7]}, index=list("abcdef"))


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        (lambda: ct.lmm("y ~ (1|g) + (1|twin)", GROUPED), r"\(1\|twin\) cannot be told from \(1\|g\)"),
        (lambda: ct.meta("y ~ (1|g) + (1|twin)", GROUPED, "v"), r"\(1\|twin\) cannot be told from \(1\|g\)"),
        (lambda: ct.glmm("count ~ (1|g) + (1|twin)", GROUPED, "poisson"), "cannot be told from"),
        (lambda: ct.lmm("y ~ treated + (treated|g)", GROUPED), "varies within groups"),
        (lambda: ct.lmm("y ~ treated + (1|g)", GROUPED[G < 2]), "more groups"),
    ],
)
def test_variances_that_only_have_a_sum_are_refused(fit, words):
    with pytest.raises(ct.InputError, match=words):
        fit()


def test_a_runaway_variance_is_a_failure_that_says_why():
    d = {"sp": TREE.tips, "x": SPECIES.x.to_numpy()}
    traits = (ct.trees.simulate_traits(TREE, seed=seed) > 0 for seed in range(12))
    fits = (
        ct.glmm("y ~ x + (1|sp)", d | {"y": y}, "binomial", cov={"sp": TREE}) for y in traits if y.std() > 0.4
    )
    fit = next(fit for fit in fits if fit.variances["1|sp"] > 100)
    assert not fit.converged and fit.pvalues.isna().all() and "run off" in fit.health[0]


def test_penalised_fits_flag_separation_and_keep_their_estimates():
    yes = np.array([0, 1, 0, 1, 1, 1, 0, 0])
    d = pd.DataFrame({"yes": yes, "x": 2.0 * yes}, index=list("abcdefgh"))
    pooled = ct.plog("yes ~ x", d, [PAIRS, PAIRS.scale(2)])
    for fit in (ct.plog("yes ~ x", d, PAIRS), ct.glm("yes ~ x", d, "binomial", firth=True), pooled):
        assert "only the penalty" in " ".join(fit.health) and 0 < fit.params["x"] < 5
    assert pooled.n_trees == 2 and pooled.fits.separated.all()


def test_r2_against_a_model_that_it_contains_is_not_negative():
    flat = pd.DataFrame({"y": [1, -1, 2, -2, 1.5, -1.5, 0.5, -0.5]}, index=list("abcdefgh"))
    assert ct.r2(ct.pgls("y ~ 1", flat, PAIRS, "OU"), ct.lm("y ~ 1", flat)) == 0


def test_a_community_prints_what_each_term_adds_to_a_row():
    places = pd.DataFrame(np.random.default_rng(2).random((8, 2)))
    d = pd.MultiIndex.from_product([range(8), range(12)], names=["site", "sp"]).to_frame(index=False)
    field = np.linalg.cholesky(np.exp(-cdist(places, places))) @ RNG.normal(size=(8, 12))
    d["y"] = 3 * field.ravel() + RNG.normal(size=96)
    fit = ct.pglmm("y ~ (1|sp@site__)", d, {"site": ct.spatial(places)})
    correlations = np.exp(-cdist(places, places) / fit.theta["range"])
    adds = fit.variances["1|sp@site__"] / np.linalg.det(correlations) ** (1 / 8)
    assert fit.row_variances["1|sp@site__"] == pytest.approx(adds)
    assert "Adds to a row" in str(fit) and f"{adds:#.4g}" in str(fit)


def test_refits_match_labelled_values_by_label():
    fit = ct.pgls("y ~ x", SPECIES, TREE)
    shuffled = SPECIES.sample(frac=1, random_state=1)
    for responses in (shuffled.y, shuffled[["y"]].T):
        assert fit.refit(responses, data={"x": shuffled.x}).llf == pytest.approx(fit.llf)
    with pytest.raises(ct.InputError, match="cannot be matched"):
        fit.refit(SPECIES.y.rename(str.upper))
    with pytest.raises(ct.InputError, match="to_numpy"):  # 0, 1, 2, … could be labels or places
        ct.lm("y ~ treated", GROUPED[::-1]).refit(pd.Series(GROUPED.y[::-1].to_numpy()))


def test_the_responses_of_a_fit_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        ct.lmm("y ~ (1|g)", GROUPED).responses[0, 0] = 0


def test_a_gamma_band_holds_its_estimate():
    rng = np.random.default_rng(0)
    fits = (
        ct.glm("y ~ x", {"x": x, "y": rng.gamma(3, np.exp(x))}, "gamma") for x in rng.normal(size=(9, 20))
    )
    bands = pd.concat(fit.predict(interval="confidence") for fit in fits)
    assert ((bands.lower > 0) & (bands.lower < bands.estimate) & (bands.estimate < bands.upper)).all()
    assert np.isinf(bands.upper).any()


def test_tips_at_no_distance_are_fitted_wherever_their_covariance_is_not_singular():
    assert ct.pgls("y ~ 1", SIX, TWINS).llf == pytest.approx(-12.76183, abs=1e-5)  # phylolm's
    twice = pd.concat([SIX, SIX.add([0.3, -1, 0.2, 1, 0, -0.4], axis=0)]).rename_axis("sp").reset_index()
    swept, dense = (ct.lmm("y ~ (1|sp)", twice, cov={"sp": one}) for one in (TWINS, ct.vcv(TWINS)))
    assert swept.llf == pytest.approx(dense.llf)
    for history in (TWINS, ct.vcv(TWINS)):
        with pytest.raises(ct.InputError, match="a and b|a, b"):
            ct.pgls("y ~ 1", SIX, history, "BM")


def test_clones_are_fitted_where_numpy_raises_no_error_for_a_singular_matrix(monkeypatch):
    """That is how it behaves in a browser."""
    twice = pd.concat([SIX, SIX.add([0.3, -1, 0.2, 1, 0, -0.4], axis=0)]).rename_axis("sp").reset_index()
    expected, raising = ct.lmm("y ~ (1|sp)", twice, cov={"sp": TWINS}).llf, np.linalg.cholesky

    def silent(matrices):
        try:
            return raising(matrices)
        except np.linalg.LinAlgError:
            return np.full(matrices.shape, np.nan)

    monkeypatch.setattr(np.linalg, "cholesky", silent)
    assert ct.lmm("y ~ (1|sp)", twice, cov={"sp": ct.vcv(TWINS)}).llf == pytest.approx(expected)


@pytest.mark.parametrize("model", ["BM", "lambda", "OU"])
def test_pgls_on_a_labelled_matrix_is_pgls_on_its_tree(model):
    matrix = ct.vcv(TREE).sample(frac=1, random_state=2)
    one, other = (ct.pgls("y ~ x", SPECIES, history, model) for history in (matrix, TREE))
    np.testing.assert_allclose([one.llf, *one.bse, *one.theta], [other.llf, *other.bse, *other.theta], 1e-4)
    np.testing.assert_allclose(ct.checks.residuals(one), ct.checks.residuals(other), atol=5e-3)
    drawn, swept = (fit.simulate(4000, seed=1) for fit in (one, other))
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(swept.T), atol=0.15 * swept.var())


def test_pgls_takes_a_matrix_that_no_tree_has():
    points = RNG.random((40, 2))
    matrix = pd.DataFrame(np.exp(-4 * cdist(points, points)), SPECIES.index, SPECIES.index)
    fit = ct.pgls("y ~ x", SPECIES, matrix, "BM")
    V = fit.variances["sigma2"] * matrix.to_numpy()
    assert fit.llf == pytest.approx(gaussian_loglik(SPECIES.y, np.c_[np.ones(40), SPECIES.x], V))


def test_dropped_species_are_named_in_a_pooled_fit_too():
    gap = SPECIES.assign(x=SPECIES.x.mask(SPECIES.index == "t7"))
    assert all("t7" in str(ct.pgls("y ~ x", gap, one)) for one in (TREE, [TREE, TREE.scale(2)]))


@pytest.mark.parametrize("reml", [True, False])
def test_a_large_crossed_design_has_the_optimum_and_the_df_of_its_dense_likelihood(reml):
    rng = np.random.default_rng(3)
    g, h, x = rng.integers(70, size=400), rng.integers(65, size=400), rng.normal(size=400)
    y = rng.normal(size=70)[g] + rng.normal(size=65)[h] * 0.6 + rng.normal(size=400)
    d = pd.DataFrame({"g": g, "h": h, "x": x, "y": y, "w": rng.gamma(5, 0.2, 400)})
    fit, X = ct.lmm("y ~ x + (1|g) + (1|h)", d, reml, weights="w"), np.c_[np.ones(400), x]
    parts = np.array([g[:, None] == g, h[:, None] == h, np.diag(1 / d.w)], float)
    at, steps = fit.variances[["1|g", "1|h", "residual"]].to_numpy(), 1e-3 * np.eye(3)

    def height(variances):
        return gaussian_loglik(y, X, np.tensordot(variances, parts, 1), reml)

    def uncertainty(variances):
        return np.linalg.inv(X.T @ np.linalg.solve(np.tensordot(variances, parts, 1), X)).diagonal()

    assert fit.llf == pytest.approx(height(at))
    assert all(abs(height(at + step) - height(at - step)) < 2e-5 for step in steps)
    bends = [
        [height(at + a + b) - height(at + a - b) - height(at - a + b) + height(at - a - b) for a in steps]
        for b in steps
    ]
    slopes = np.array([uncertainty(at + step) - uncertainty(at - step) for step in steps])
    wobble = np.einsum("ip,ij,jp->p", slopes, np.linalg.inv(-np.array(bends)), slopes)
    np.testing.assert_allclose(fit.df, 2 * uncertainty(at) ** 2 / wobble, rtol=2e-3)
