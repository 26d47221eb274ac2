import pickle

import numpy as np
import pytest

from corrteach import InputError, Tree, vcv
from corrteach.trees import (
    as_tree,
    check_rooted,
    distances,
    grafen_tree,
    random_tree,
    simulate_traits,
    tree_for,
)

UNEVEN = Tree.from_newick("((A:1,B:2):2,(C:2,(D:0.5,E:3,F:1):1.5):1);")
UNROOTED = Tree.from_newick("(A:1,B:2,(C:2,(D:0.5,E:0.9):1.5):1);")


def ragged_tree(seed):
    """Polytomies, single children, and tips that are not numbered in drawing order."""
    rng = np.random.default_rng(seed)
    loose, parent = list(range(9)), [-1] * 9
    while len(loose) > 1 or rng.random() < 0.3:
        rng.shuffle(loose)
        count = rng.integers(1, 4)
        for child in loose[:count]:
            parent[child] = len(parent)
        loose = [*loose[count:], len(parent)]
        parent.append(-1)
    return Tree(parent, rng.uniform(0.1, 1, len(parent)), "ABCDEFGHI")


def shared_by_definition(tree):
    descends = np.zeros((tree.n_tips, tree.n_nodes))
    for tip in range(tree.n_tips):
        node = tip
        while node >= 0:
            descends[tip, node], node = 1, tree.parent[node]
    return descends * tree.length @ descends.T


@pytest.mark.parametrize("seed", range(20))
def test_matrices_pruning_and_rooting_on_ragged_trees(seed):
    tree = ragged_tree(seed)
    shared, apart = vcv(tree), distances(tree)
    np.testing.assert_allclose(shared, shared_by_definition(tree))

    level = {node: i for i, nodes in enumerate(tree.levels) for node in nodes}
    assert all(level[node] < level[tree.parent[node]] for node in range(tree.n_nodes - 1))

    names = ["G", "B", "E", "A"]
    block = shared.loc[names, names].to_numpy()
    assert tree.prune(names).tips == tuple(names)
    np.testing.assert_allclose(vcv(tree.prune(names)), block - block.min(), atol=1e-12)

    midpoint, outgroup = tree.root_at_midpoint(), tree.root("c")
    assert midpoint.height == pytest.approx(apart.to_numpy().max() / 2)
    assert outgroup.parent[2] == outgroup.n_nodes - 1
    for rooted in (midpoint, outgroup):
        np.testing.assert_allclose(distances(Tree(rooted.parent, rooted.length, rooted.tips)), apart)
        assert len(rooted.children[-1]) == 2

    expected = 0.3 * shared + 0.7 * np.diag(np.diag(shared))
    np.testing.assert_allclose(vcv(tree.transform_lambda(0.3)), expected)
    np.testing.assert_allclose(vcv(tree, alpha=0.8), np.exp(-0.8 * apart) * (1 - np.exp(-1.6 * shared)) / 1.6)


def test_rooting_on_a_clade_that_spans_the_old_root():
    assert UNROOTED.root(["A", "B"]).to_newick() == "((A:1,B:2):0.5,(C:2,(D:0.5,E:0.9):1.5):0.5);"
    assert UNEVEN.root(["A", "B"]).to_newick() == "((A:1,B:2):1.5,(C:2,(D:0.5,E:3,F:1):1.5):1.5);"
    with pytest.raises(InputError, match="No branch parts the outgroup \\(A, D\\)"):
        UNROOTED.root(["A", "D"])
    with pytest.raises(InputError, match="every tip"):
        UNROOTED.root(UNROOTED.tips)


def test_an_unrooted_tree_stays_so_until_it_is_rooted():
    for changed in (UNROOTED, UNROOTED.drop("A"), UNROOTED.scale(), UNROOTED.grafen()):
        with pytest.raises(InputError, match="keep_root"):
            check_rooted(pickle.loads(pickle.dumps(changed)))
    assert UNROOTED.keep_root().is_rooted and UNROOTED.root("A").is_rooted
    assert UNEVEN.prune(["D", "E", "F"]).is_rooted
    assert Tree.from_newick("(A:1,B:1.001,C:1);").is_rooted


def test_ou_tree_has_the_ou_matrix_or_is_refused():
    level = grafen_tree(10, seed=1).scale(3)
    for alpha in (0, 1e-9, 0.7, 500):
        np.testing.assert_allclose(vcv(level.transform_ou(alpha)), vcv(level, alpha=alpha), atol=1e-12)
    np.testing.assert_array_equal(UNEVEN.transform_ou(0).length, UNEVEN.length)
    with pytest.raises(InputError, match="not level"):
        UNEVEN.transform_ou(1)
    with pytest.raises(InputError, match="from 0 to 1"):
        UNEVEN.transform_lambda(1.2)


def test_grafen_lengths():
    matrix = vcv(Tree.from_newick("((A,B),(C,(D,E,F)));").grafen(2))
    np.testing.assert_allclose(matrix.loc["D"], 1 - np.array([5, 5, 3, 0, 2, 2]) ** 2 / 25)


def test_a_tree_cannot_be_changed():
    for tree in (UNEVEN, pickle.loads(pickle.dumps(UNEVEN)), random_tree(4, seed=1)):
        with pytest.raises(ValueError, match="read-only"):
            tree.length[0] = 5
        with pytest.raises(AttributeError):
            tree.tips = ()
    assert UNEVEN.rename({"b": "Bee"}).tips[:3] == ("A", "Bee", "C")
    assert repr(UNROOTED) == "<Tree of 5 tips, heights 1 to 3.4, unrooted: A, B, C, D, E>"


@pytest.mark.parametrize(
    ("parent", "tips"), [([2, 2, 0], "AB"), ([2, 2, -1], "A"), ([1, 3, 3, -1], "AB"), ([2, 5, -1], "AB")]
)
def test_arrays_that_are_no_tree(parent, tips):
    with pytest.raises(InputError):
        Tree(parent, np.ones(len(parent)), tips)


def test_a_deep_ladder_needs_no_recursion_and_no_matrix():
    n = 17_000
    text = "(" * (n - 1) + "t0:1" + ":1".join(f",t{i}:{i})" for i in range(1, n)) + ";"
    ladder = Tree.from_newick(text)
    assert ladder.is_level and ladder.to_newick() == text
    assert tree_for(ladder.root("t0"), ladder.tips[::-1])[0].n_tips == n
    assert simulate_traits(ladder, 2, seed=1).shape == (2, n)
    with pytest.raises(InputError, match="17,000 tips.*limit is 2 GB"):
        vcv(ladder)


def test_toytree_both_ways():
    import toytree

    awkward = UNEVEN.rename({"A": "Homo sapiens (x)"})
    back = as_tree(awkward.to_toytree())
    np.testing.assert_allclose(vcv(back.prune(awkward.tips)), vcv(awkward))
    theirs = toytree.tree(UNEVEN.to_newick()).ladderize()
    np.testing.assert_allclose(vcv(theirs).loc[list("ABCDEF"), list("ABCDEF")], vcv(UNEVEN))
    with pytest.raises(InputError, match="read_tree"):
        as_tree("tree.nwk")


def test_a_tip_that_is_named_by_a_number_is_dropped_by_it():
    assert Tree.from_newick("((1:1,2:1):1,(3:1,4:1):1);").drop(3).tips == ("1", "2", "4")
