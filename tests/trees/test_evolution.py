import numpy as np
import pandas as pd
import pytest

from corrteach import InputError, Tree, vcv
from corrteach.trees import ancestral_states, simulate_paths, simulate_traits, yule_tree

TREE = Tree.from_newick("((A:1,B:2):2,(C:2,(D:0.5,E:3,F:1):1.5):1);")
OTHER = Tree.from_newick("(((F:1,A:1):1,(C:1,D:1):1):3,(B:1,E:2):1);")
PROCESSES = [{}, {"lam": 0.4}, {"alpha": 0.3}]


def assert_covariance(draws, expected):
    """Every entry is within 4.5 Monte Carlo errors."""
    expected = np.asarray(expected)
    error = np.sqrt((expected**2 + np.outer(np.diag(expected), np.diag(expected))) / len(draws))
    assert (np.abs(draws.T @ draws / len(draws) - expected) < 4.5 * error).all()


@pytest.mark.parametrize("process", PROCESSES)
def test_traits_have_the_tree_covariance(process):
    draws = simulate_traits(TREE, 40_000, sd=2, root=5, seed=1, **process)
    assert_covariance(draws - 5, 4 * vcv(TREE, **process))


@pytest.mark.parametrize("process", PROCESSES)
def test_one_draw_on_each_of_many_trees_is_matched_by_name(process):
    draws = simulate_traits([TREE, OTHER] * 5000, seed=1, **process)
    assert_covariance(draws[::2], vcv(TREE, **process))
    assert_covariance(draws[1::2], vcv(OTHER, **process).loc[list(TREE.tips), list(TREE.tips)])


@pytest.mark.parametrize("process", [*PROCESSES, {"lam": 0.0}])
def test_paths_join_up_and_end_on_the_same_trait(process):
    paths = simulate_paths(TREE, sd=2, root=1, seed=3, **process)
    np.testing.assert_allclose(paths.at_tips, simulate_traits(TREE, sd=2, root=1, seed=3, **process))
    np.testing.assert_allclose(paths.values[:, 0], paths.at_nodes[TREE.parent[:-1]])
    np.testing.assert_allclose(paths.values[:, -1], paths.at_nodes[:-1])
    np.testing.assert_allclose(paths.times[:6, -1], TREE.heights)


def test_points_along_a_path_follow_the_ou_process():
    n = 10_000
    rays = Tree([n] * n + [-1], np.full(n + 1, 2.0), range(n))
    values = simulate_paths(rays, alpha=1, steps=4, seed=1).values[:, 1:]
    time = np.array([0.5, 1, 1.5, 2])
    earlier, apart = np.minimum.outer(time, time), np.abs(np.subtract.outer(time, time))
    assert_covariance(values, np.exp(-apart) * (1 - np.exp(-2 * earlier)) / 2)


def test_ancestors_minimise_the_weighted_squared_changes():
    trait = pd.Series([6, 1, 4, 2, 8, 3.0], index=list("fedcba"))
    value = np.r_[trait[::-1], ancestral_states(TREE, trait).sort_values("node").estimate]
    slope = (value[:-1] - value[TREE.parent[:-1]]) / TREE.length[:-1]
    np.testing.assert_allclose(np.bincount(TREE.parent[:-1], slope)[6:], np.append(slope[6:], 0), atol=1e-12)


def test_ancestors_have_names_and_the_errors_of_kriging():
    tree = yule_tree(12, seed=1)
    trait, shared = simulate_traits(tree, 1, seed=2)[0], vcv(tree)
    precision, ancestors = np.linalg.inv(shared), ancestral_states(tree, trait, level=0.9)
    centred = trait - precision.sum(0) @ trait / precision.sum()
    assert ancestors.index.is_unique and ancestors.tips.iloc[0] == 12
    for name, row in ancestors.iterrows():
        first, last = name.split(" + ")
        assert shared.loc[first, last] == pytest.approx(row.depth)
        with_tips = np.minimum(shared[first], row.depth)
        weights = precision @ with_tips
        variance = row.depth - weights @ with_tips + (1 - weights.sum()) ** 2 / precision.sum()
        assert row.se**2 == pytest.approx(variance * (centred @ precision @ centred) / 11)
        assert row.upper - row.estimate == pytest.approx(1.795885 * row.se)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate_traits([TREE, TREE.drop("B")]), "differ in B"),
        (lambda: simulate_traits([TREE, TREE.with_lengths(np.nan)]), "no branch lengths"),
        (lambda: simulate_traits([TREE, TREE], 5), "one draw on each"),
        (lambda: simulate_traits(TREE, alpha=-1), "alpha"),
        (lambda: simulate_traits(TREE, 10**9), "limit"),
        (lambda: ancestral_states(TREE, [1, 2, np.nan, 4, 5, 6]), "for C"),
        (lambda: ancestral_states(Tree.from_newick("((a:1,b:2):1,c:1,d:3);"), [1, 2, 3, 4]), "unrooted"),
        (lambda: ancestral_states(Tree.from_newick("((a:0,b:0):1,c:1);"), [1, 2, 3]), "cannot tell.*a, b"),
        (lambda: ancestral_states(Tree.from_newick("((a:1,a:1):1,c:2);"), [1, 2, 3]), "duplicate"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()
