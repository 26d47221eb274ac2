import subprocess
import sys

import numpy as np
import pytest

from corrteach import InputError, Tree
from corrteach.trees import check_distinguishable_tips, check_tree, match_tips, tree_for

TIPS = ["Parus_major", "Pica pica", "Corvus_corax", "7"]


@pytest.mark.parametrize(
    ("newick", "message"),
    [
        ("((A,B),C);", "no branch lengths.*grafen"),
        ("((A:1,B):1,C:2);", "no branch length above B"),
        ("((A:1,B:1),C:2);", "ancestor of A and B"),
        ("((A:1,B:1):1,C:-2);", "negative branch length above C"),
        ("((A_a:1,'A a':1):1,C:2);", "duplicate tips: A_a, A a"),
        ("((A:1,B:1):1,C:0);", "C lies at the root"),
        ("((A:1,B:2,C:3):1);", "unrooted"),
    ],
)
def test_a_bad_tree_is_refused_by_name(newick, message):
    with pytest.raises(InputError, match=message):
        check_tree(Tree.from_newick(newick))


def test_names_match_whatever_their_case_and_spacing():
    names = [" parus  MAJOR", "Pica_pica", 7.0, "corvus\xa0corax", "Pica pica", 7]
    assert match_tips(TIPS, names).tolist() == [0, 1, 3, 2, 1, 3]


def test_case_decides_only_when_it_must():
    assert match_tips(["ab", "AB"], ["AB", "ab"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="More than one name in the tree matches Ab"):
        match_tips(["ab", "AB"], ["Ab"])


@pytest.mark.parametrize("others", [0, 3000])
def test_a_misspelling_is_refused_with_the_nearest_tip(others):
    tips = [f"Parus_species{i}" for i in range(others)] + TIPS
    with pytest.raises(InputError, match="Parus mayor \\(nearest: Parus_major"):
        match_tips(tips, ["Parus mayor", "Pica pica"])
    assert match_tips(tips, ["Parus mayor", "Pica pica"], "drop").tolist() == [-1, others + 1]


def test_dropping_every_name_is_refused():
    with pytest.raises(InputError, match="No name matches; those in the matrix look like Parus_major"):
        match_tips(TIPS, ["x", "y"], "drop", source="the matrix")
    with pytest.raises(InputError, match="unmatched must be"):
        match_tips(TIPS, TIPS, "ignore")


def test_only_the_part_of_the_tree_in_use_must_be_sound():
    tree = Tree.from_newick("(((A:1,B:0):1,C:2):5,(D,D):-1);")
    pruned, tip = tree_for(tree, ["c", "A", "Z", "C ", "B"], "drop")
    assert pruned.tips == ("C", "A", "B")
    assert tip.tolist() == [0, 1, -1, 0, 2]
    np.testing.assert_allclose(pruned.heights, [2, 2, 1])
    with pytest.raises(InputError, match="matches D"):
        tree_for(tree, ["A", "D"])
    with pytest.raises(InputError, match="two species"):
        tree_for(tree, ["A", "a"])


def test_pruning_that_leaves_the_tips_level_shows_the_root():
    tree = Tree.from_newick("(((a:1,b:1):1,c:2):1,((d:1,e:1):1,f:2):1,outgroup:4);")
    assert not tree.is_rooted and not tree.drop(["a", "d", "e", "f"]).is_rooted
    assert tree.drop("outgroup").is_rooted and tree_for(tree, "abcdef")[0].is_level
    with pytest.raises(InputError, match="unrooted"):
        tree_for(tree.grafen(), "abcdef")


def test_tips_that_cannot_be_told_apart_have_a_check_of_their_own():
    twins, _ = tree_for(Tree.from_newick("(((A:0,B:1):0,D:0):1,C:2);"), "ABCD")
    with pytest.raises(InputError, match="relatives: A, D\\."):
        check_distinguishable_tips(twins)
    check_distinguishable_tips(twins.transform_lambda(0.9))
    with pytest.raises(InputError, match="a lies at the root"):
        tree_for(Tree.from_newick("((a:0,b:0):0,c:1);"), "abc")
    with pytest.raises(InputError, match="c lies at the root"):
        check_distinguishable_tips(Tree.from_newick("((a:1,b:1):1,c:0);"))


def test_trees_need_no_toytree():
    script = (
        "import sys, corrteach as ct; ct.vcv(ct.datasets.mammals()[1]); assert 'toytree' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
