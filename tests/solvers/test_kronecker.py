"""The solvers for two-way tables, on random tables and terms, against rows × rows matrices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corrteach.models.parts.community import community_design
from corrteach.models.parts.model import Model
from corrteach.models.pglmm import CommunityLikelihood
from corrteach.solvers.covariance.by_site import site_by_site
from corrteach.solvers.covariance.kronecker import Kronecker
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.residuals.independent import Residual
from tests.communities import community, covariance

ONE_TREE = ["1|sp__", "1|site", "env|sp__", "env2|sp", "trait|site", "trait2|site", "1|sp@site"]
SECOND_TREE = ["1|site__", "trait|site__", "1|sp@site__", "1|sp__@site__"]
SIZES = {"n_species": st.integers(3, 7), "n_sites": st.integers(3, 7), "seed": st.integers(0, 999)}


def model_of(terms, table, cov, repulsion, sets, rng):
    """The model with a new trait and environment for each of `sets` data sets, and their tables."""
    formula = "Y ~ " + " + ".join(f"({term})" for term in terms)
    design, random, _ = community_design(formula, table, cov, repulsion, "refuse")
    new = {}
    for name, side in (("env", "site"), ("trait", "sp")):
        codes = table.groupby(side).ngroup().to_numpy()
        if sets > 1 and f"{name}|" in formula:
            new[name] = rng.normal(size=(sets, codes.max() + 1))[:, codes]
    tables = [table.assign(**{name: values[j] for name, values in new.items()}) for j in range(sets)]
    model = Model(design, NORMAL, random, Residual(), CommunityLikelihood(), name="")
    return model.with_design(design.with_predictors(new)), tables


def dense(model, theta, table, cov, repulsion):
    variances = model.random.describe(theta[None])[0]
    return covariance({key: value[0] for key, value in variances.items()}, table, cov, repulsion)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    terms=st.lists(st.sampled_from([*ONE_TREE, "1|sp__@site", *SECOND_TREE]), min_size=1, unique=True).filter(
        lambda terms: all(name in "".join(terms) for name in ("sp", "site"))
    ),
    gaps=st.integers(0, 3),
    repulsion=st.booleans(),
    sets=st.integers(1, 3),
    **SIZES,
)
def test_kronecker_is_the_dense_covariance(terms, gaps, repulsion, sets, n_species, n_sites, seed):
    rng = np.random.default_rng(seed)
    table, cov = community(n_species, n_sites, seed, gaps)
    model, tables = model_of(terms, table, cov, repulsion, sets, rng)
    size = len(model.design.random)
    theta = rng.normal(size=(sets, 2, size)) * (rng.random((sets, 2, size)) < 0.8)
    columns = rng.normal(size=(sets, 3, len(table)))
    columns[:, 0] = 1
    live = np.arange(sets)[::-1]
    assert isinstance(model.covariance, Kronecker)
    logdet, cross = model.covariance.load(columns)(theta[live], live)
    solved = model.covariance.modes(theta[:, 1], columns[:, -1], np.ones((1, 1))).score
    for place, j in enumerate(live):
        V = np.eye(len(table)) + dense(model, theta[j, 1], tables[j], cov, repulsion)
        assert logdet[place, 1] == pytest.approx(np.linalg.slogdet(V)[1], abs=1e-8)
        assert cross[place, 1] == pytest.approx(columns[j] @ np.linalg.solve(V, columns[j].T), abs=1e-8)
        assert solved[j] == pytest.approx(np.linalg.solve(V, columns[j, -1]), abs=1e-8)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    terms=st.lists(st.sampled_from(ONE_TREE), unique=True),
    gaps=st.integers(0, 3),
    repeats=st.integers(0, 3),
    repulsion=st.booleans(),
    sets=st.integers(1, 2),
    **SIZES,
)
def test_sites_smooth_as_the_dense_covariance(
    terms, gaps, repeats, repulsion, sets, n_species, n_sites, seed
):
    rng = np.random.default_rng(seed)
    table, cov = community(n_species, n_sites, seed, gaps, repeats)
    model, tables = model_of([*terms, "1|sp__@site"], table, cov, repulsion, sets, rng)
    theta = rng.normal(size=(sets, len(model.design.random)))
    weights, left, right = np.exp(rng.normal(size=(3, sets, len(table))) * [[[2]], [[1]], [[1]]])
    smoother = site_by_site(model.covariance, *model.random.sides).smoother(theta, weights)
    j, identity = sets - 1, np.eye(len(table))

    def objective(at):
        G = dense(model, at, tables[j], cov, repulsion)
        return np.linalg.slogdet(identity + weights[j, :, None] * G)[1] - left[j] @ G @ right[j]

    G = dense(model, theta[j], tables[j], cov, repulsion)
    S = np.linalg.solve(identity + G * weights[j], G)
    assert smoother.logdet[j] == pytest.approx(objective(theta[j]) + left[j] @ G @ right[j])
    assert smoother.smooth(left)[j] == pytest.approx(S @ left[j], abs=1e-7)
    assert smoother.variances()[j] == pytest.approx(np.diag(S), abs=1e-7)
    step = 1e-5 * rng.normal(size=theta.shape[1])
    change = (objective(theta[j] + step) - objective(theta[j] - step)) / 2
    assert smoother.slopes(left, right)[j] @ step == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize(
    ("terms", "repeats"),
    [(["1|sp__", "1|site"], 1), (["cell|sp__", "1|site"], 0), (["env|sp__@site"], 0), (["1|sp__"], 0)],
)
def test_other_tables_and_terms_are_left_to_the_general_solver(terms, repeats):
    table, cov = community(5, 4, repeats=repeats)
    assert not isinstance(model_of(terms, table, {"sp": cov["sp"]}, False, 1, None)[0].covariance, Kronecker)
