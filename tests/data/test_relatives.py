from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

import corrteach as ct

# 5 and 6 are the offspring of full sibs, and 1 and 2 have no rows.
FAMILY = pd.DataFrame({"animal": [5, 3, 4, 6, 7], "dam": [3, 1, 1, 3, 5], "sire": [4, 2, 2, 4, np.nan]})


def test_relationships_in_a_family():
    a = ct.pedigree(FAMILY)
    assert a.index.tolist() == a.columns.tolist() == [5, 3, 4, 6, 7, 1, 2]
    assert np.diag(a).tolist() == [1.25, 1, 1, 1.25, 1, 1, 1]
    assert [a.loc[pair] for pair in [(1, 2), (3, 4), (3, 5), (5, 6), (5, 7)]] == [0, 0.5, 0.75, 0.75, 0.625]


def test_twice_the_kinship_in_any_row_order():
    rng = np.random.default_rng(1)
    parents = [[int(rng.integers(i)) if i and rng.random() < 0.9 else None for _ in "ds"] for i in range(40)]

    @cache
    def kinship(i, j):
        if i is None or j is None:
            return 0
        if i == j:
            return (1 + kinship(*parents[i])) / 2
        return sum(kinship(parent, min(i, j)) for parent in parents[max(i, j)]) / 2

    table = pd.DataFrame(parents, columns=["mum", "dad"]).rename_axis("id").sample(frac=1, random_state=1)
    a = ct.pedigree(table, "id", "mum", "dad").loc[range(40), range(40)]
    np.testing.assert_allclose(a, [[2 * kinship(i, j) for j in range(40)] for i in range(40)])


@pytest.mark.parametrize("code", [None, "", 0, "0", -999, "*", "NA", "Unknown"])
def test_unknown_parents_make_no_siblings(code):
    a = ct.pedigree({"animal": ["a", "b"], "dam": [code, code], "sire": [code, code]})
    assert a.values.tolist() == [[1, 0], [0, 1]]


def test_other_ways_of_keeping_a_pedigree():
    expected = ct.pedigree(FAMILY)
    measured_twice = pd.concat([FAMILY, FAMILY.assign(dam=np.nan)])
    for table in (measured_twice, FAMILY.astype("category"), pl.DataFrame(FAMILY.to_dict("list"))):
        pd.testing.assert_frame_equal(ct.pedigree(table), expected)
    spelt = {"animal": ["F_1", "b", "c"], "dam": [None, "f 1", "F_1 "], "sire": [None, "M", "m"]}
    assert ct.pedigree(spelt).loc["b"].to_dict() == {"F_1": 0.5, "b": 1, "c": 0.5, "M": 0.5}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FAMILY.assign(dam=[3, 7, 1, 3, 5]), "loop: [357] is its own ancestor"),
        (FAMILY.assign(dam=[5, 1, 1, 3, 5]), "loop: 5"),
        (FAMILY.assign(animal=[5, 3, 4, 6, 6]), "6 has two parents in dam"),
        (FAMILY.assign(animal=[5, 3, None, 6, 7]), "no animal in row 2"),
        (FAMILY.rename(columns={"sire": "father"}), "no column 'sire'.*father"),
        ({"animal": range(1, 20_000), "dam": 0, "sire": 0}, "19,999 animals"),
    ],
)
def test_pedigree_refusals(table, message):
    with pytest.raises(ct.InputError, match=message):
        ct.pedigree(table)


TREE = ct.read_tree("(((a:1,b:2):0.5,c:1.5):1,(d:3,(e:0.2,f:0.7):1):2);")
TRAITS = pd.DataFrame({"sp": list("abcdef"), "x": [1, 2.5, 4, -1, 7, 5.5], "y": [3.0, 1, 4, 1, 5, 9]})


def test_contrasts_are_apes_in_any_row_order():
    found = ct.pic("x", TRAITS.sample(frac=1, random_state=1), TREE, "sp")
    ape = [-0.915970542934, -1.53093108924, -0.866025403784, -3.76090215596, 1.58113883008]
    np.testing.assert_allclose(found, ape)
    assert found.index.tolist() == ["a - d", "a - c", "a - b", "d - e", "e - f"]


@pytest.mark.parametrize("newick", [TREE.to_newick(), "((a:1,b:2,z:1,c:1):1,(d:3,e:0,f:1):2);"])
def test_regression_on_contrasts_is_pgls(newick):
    tree, table = ct.read_tree(newick), TRAITS.set_index("sp")
    contrasts = {"x": ct.pic("x", table, tree), "y": ct.pic("log(y)", table, tree)}
    through_origin, gls = ct.lm("y ~ 0 + x", contrasts), ct.pgls("log(y) ~ x", table, tree, "BM")
    assert through_origin.params["x"] == pytest.approx(gls.params["x"])
    assert through_origin.pvalues["x"] == pytest.approx(gls.pvalues["x"])


def test_species_that_the_tree_lacks_can_be_dropped():
    assert len(ct.pic("x", TRAITS, TREE.drop("c"), "sp", unmatched="drop")) == 4


@pytest.mark.parametrize(
    ("table", "tree", "species", "message"),
    [
        (TRAITS.assign(x=[1, np.nan, 3, 4, 5, 6]), TREE, "sp", "missing for b.*dropna"),
        (TRAITS.assign(sp=list("abcdee")), TREE, "sp", "e has several rows"),
        (TRAITS, TREE.drop("c"), "sp", "Not in the tree: c"),
        (TRAITS, TREE, None, "species="),
        (TRAITS[:3], ct.read_tree("((a:0,b:0):1,c:1);"), "sp", "cannot tell"),
        (TRAITS[:3], ct.read_tree("((a,b),c);"), "sp", "no branch lengths"),
    ],
)
def test_pic_refusals(table, tree, species, message):
    with pytest.raises(ct.InputError, match=message):
        ct.pic("x", table, tree, species)


@pytest.mark.parametrize("gap", ["#N/A", "<NA>", "NULL"])
def test_a_spreadsheets_word_for_a_gap_is_no_parent(gap):
    founders = {"animal": ["a", "b"], "dam": [gap, gap], "sire": [gap, gap]}
    np.testing.assert_array_equal(ct.pedigree(founders), np.eye(2))
