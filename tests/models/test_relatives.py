"""The animal model and errors of measurement, against dense likelihoods."""

import numpy as np
import pandas as pd
import pytest

import corrteach as ct
from corrteach.solvers.covariance.pedigree import Rotated
from tests.dense import gaussian_loglik
from tests.reference.tables import FOLDER, table

TREE, MEASURED = ct.read_tree(FOLDER / "data" / "measured_tree.nwk"), table("measured")


def birds(records):
    """Overlapping generations with inbreeding, each bird measured one of these numbers of times."""
    rng, ids = np.random.default_rng(3), np.arange(1, 141)
    parents = [rng.choice(ids[: j - 1], 2, replace=False) if j > 20 else [np.nan] * 2 for j in ids]
    d = pd.DataFrame(parents, columns=["dam", "sire"]).assign(animal=ids, nest=rng.integers(15, size=140))
    A = ct.pedigree(d)
    d["own"] = np.linalg.cholesky(A) @ rng.normal(size=140) + rng.normal(0, 0.7, 140) + np.sin(d.nest)
    d = d.loc[d.index.repeat(rng.choice(records, 140))].reset_index(drop=True)
    return d.assign(x=rng.normal(size=len(d)), y=d.own + rng.normal(0, 0.6, len(d))), A


@pytest.mark.parametrize(
    ("terms", "records"),
    [("(1|animal)", [1]), ("(1|animal__)", [1, 1, 2, 4]), ("(1|animal__) + (1|animal)", [2])],
)
def test_an_animal_model_has_the_dense_likelihood(terms, records):
    d, A = birds(records)
    fit = ct.lmm(f"y ~ x + {terms} + (1|nest)", d, cov={"animal": A})
    related = "1|animal__" if "__" in terms else "1|animal"
    V = fit.variances["residual"] * np.eye(len(d))
    for key, variance in fit.variances.drop("residual").items():
        groups = d[key[2:].rstrip("_")].to_numpy()
        V += variance * (A.loc[groups, groups].to_numpy() if key == related else groups[:, None] == groups)
    assert isinstance(fit.model.covariance, Rotated) and len(fit.variances) == 3 + ("__" in terms)
    assert fit.llf == pytest.approx(gaussian_loglik(d.y, np.c_[np.ones(len(d)), d.x], V, True), abs=1e-7)
    h2 = fit.heritability()
    assert h2["estimate"] == pytest.approx(fit.row_variances[related] / fit.row_variances.sum())
    assert h2["lower"] < h2["estimate"] < h2["upper"]


def test_a_permanent_environment_is_a_copied_column():
    d, A = birds([2, 3])
    fit = ct.lmm("y ~ x + (1|animal__)", d, cov={"animal": A})
    copied = ct.lmm("y ~ x + (1|again) + (1|animal)", d.assign(again=d.animal), cov={"animal": A})
    np.testing.assert_allclose(fit.variances, copied.variances, rtol=1e-5)
    np.testing.assert_allclose(fit.predict(d.head()), copied.fittedvalues.head(), rtol=1e-5)
    responses = fit.simulate(3, seed=1)
    np.testing.assert_allclose(fit.refit(responses).llf, copied.refit(responses).llf)
    assert ct.lrt(fit, ct.lmm("y ~ x + (1|animal)", d)).df == 1


@pytest.mark.parametrize(("cov", "message"), [(True, r"write \(1\|animal\) alone"), (False, "but not how")])
def test_a_permanent_environment_needs_repeats_and_a_pedigree(cov, message):
    d, A = birds([1])
    with pytest.raises(ct.InputError, match=message):
        ct.lmm("y ~ x + (1|animal__)", d, cov={"animal": A} if cov else None)


@pytest.mark.parametrize("model", ["BM", "lambda", "OU"])
def test_errors_of_measurement_add_to_the_diagonal(model):
    tree = TREE.with_lengths(
        TREE.length * np.random.default_rng(1).uniform(0.7, 1.3, TREE.n_nodes)
    ).keep_root()
    d = MEASURED.assign(se=MEASURED.se.where(MEASURED.index > 2, 0))
    B = ct.vcv(tree).loc[d.sp, d.sp]
    fit, on_matrix = (ct.pgls("y ~ x", d, source, model, "sp", se="se") for source in (tree, B))
    R = B.to_numpy()
    if model == "lambda":
        R = R * np.maximum(fit.theta["lambda"], np.eye(len(d)))
    elif model == "OU":
        alpha, apart = fit.theta["alpha"], np.add.outer(R.diagonal(), R.diagonal()) - 2 * R
        R = np.exp(-alpha * apart) * -np.expm1(-2 * alpha * R) / (2 * alpha)
    V = fit.variances["sigma2"] * R + np.diag(d.se**2)
    assert fit.llf == pytest.approx(gaussian_loglik(d.y, np.c_[np.ones(len(d)), d.x], V), abs=1e-6)
    assert on_matrix.llf == pytest.approx(fit.llf, abs=1e-6)
    values, vectors = np.linalg.eigh(V)
    for one in (fit, on_matrix):
        whitened = vectors / np.sqrt(values) @ vectors.T @ fit.resid
        np.testing.assert_allclose(ct.checks.residuals(one), whitened, atol=5e-3)
        np.testing.assert_allclose(one.simulate(4000, seed=1).var(0), V.diagonal(), rtol=0.1)


def test_errors_of_zero_change_nothing_and_huge_ones_explain_everything():
    plain, exact = (ct.pgls("y ~ x", MEASURED.assign(e=0.0), TREE, species="sp", se=se) for se in (None, "e"))
    np.testing.assert_allclose([exact.llf, *exact.bse], [plain.llf, *plain.bse], rtol=1e-4)
    swamped = ct.pgls("y ~ x", MEASURED.assign(se=10.0), TREE, species="sp", se="se")
    assert swamped.variances["sigma2"] == 0 and "explain all" in " ".join(swamped.health)
    with pytest.raises(ct.InputError, match="cannot be negative"):
        ct.pgls("y ~ x", MEASURED.assign(se=-1.0), TREE, species="sp", se="se")
    with pytest.raises(ct.InputError, match="not nested"):
        ct.lrt(swamped, ct.pgls("y ~ 1", MEASURED, TREE, species="sp"))


def test_errors_go_with_their_species_onto_other_trees():
    trees = [TREE, TREE.transform_lambda(0.5)]
    fits = [ct.pgls("y ~ x", MEASURED, tree, "BM", "sp", se="se") for tree in trees]
    refits = fits[0].refit([MEASURED.y] * 2, trees=trees)
    np.testing.assert_allclose(refits.llf, [fit.llf for fit in fits])
    np.testing.assert_allclose(refits.variances, [fit.variances for fit in fits], rtol=1e-4)
