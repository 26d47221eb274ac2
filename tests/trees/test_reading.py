import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corrteach import InputError, Tree, read_tree, read_trees, vcv
from corrteach.trees import random_tree, star

NEWICK = "((A_a:1,B:1):2,(C:2,D:0.5):1);"
NUMBERED = "((4:1,2:1):2,(3:2,1:0.5):1);"
SHARED = [[3, 2, 0, 0], [2, 3, 0, 0], [0, 0, 3, 1], [0, 0, 1, 1.5]]
TRANSLATED = (
    f"#NEXUS\nbegin trees;\ntranslate\n 4 'A_a',\n 2 B,\n 3 C,\n 1 D\n;\ntree one = [&U] {NUMBERED}\nend;"
)

SPELLINGS = {
    "plain": NEWICK,
    "no semicolon": NEWICK[:-1] + "\n",
    "wrapped": NEWICK.replace(",", ",\r\n  ").replace(":", ": "),
    "UTF-16": NEWICK.encode("utf-16"),
    "title": "Dated tree (final)\n\n" + NEWICK,
    "named and wrapped": "best = " + NEWICK.replace(",", ",\n"),
    "IQ-TREE support": NEWICK.replace("):2", ")99.1/100:2"),
    "RAxML support": NEWICK.replace("):2", "):2[98]"),
    "annotations": NEWICK.replace(":1", '[&range={1,2},note="it\'s; (so)"]:1E0'),
    "Mesquite notes": NEWICK.replace("):2", "):2<color = 5 , width = 2 >"),
    "nested comment": "[one [two] ;]" + NEWICK,
    "root edge": NEWICK.replace(";", "root:7;"),
    "double quotes": NEWICK.replace("B", '"B"'),
    "translation": TRANSLATED,
    "sample still running": TRANSLATED.removesuffix("end;"),
    "BEAST state": TRANSLATED.replace("one =", "STATE_0 [&lnP=-1.5,joint=-2] ="),
    "numbers from the taxa block": (
        f"#nexus begin taxa; taxlabels D B[&!color=#ff0000] C 'A_a'; end;"
        f"begin trees; tree * t={NUMBERED} end;"
    ),
    "MrBayes consensus": TRANSLATED.replace("one =", "con_50_majrule =").replace(
        ":2,", '[&prob=1.0e+00,prob(percent)="100",prob+-sd="100+-0"]:2.0e+00[&length_95%HPD={1.5,2.5}],'
    ),
    "Mesquite project": (
        "#NEXUS\n[written by Mesquite]\nBEGIN TREES;\n\tTitle 'Trees from \"a.nex\"';\n\tLINK Taxa = Taxa;\n"
        "\tTRANSLATE\n[0] \t\t1 D,\n[1] \t\t2 B,\n[2] \t\t3 C,\n[3] \t\t4 A_a;\n"
        f"\tTREE 'Tree # 1' = {NUMBERED[:-1]}[% ] [%  setBetweenBits = selected ];\nEND;\n"
        "Begin MESQUITE;\n\ttell It;\n\t\tsetTree '(1,(2,3));';\n\tendTell;\nend;"
    ),
    "other blocks": (
        "#NEXUS\nBEGIN DATA; MATRIX A_a (01)1; END;\nBEGIN NOTES; TEXT TEXT='don''t; (ever'; END;\n"
        f"BEGIN TREES; TITLE 'x = y'; UTREE 'a = b' = {NEWICK} END;\n"
        'begin figtree; set a="b;"; tree x; end;'
    ),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "my.tre"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_tree(saved, spelling):
    matrix = vcv(read_tree(saved(SPELLINGS[spelling])))
    assert list(matrix.index) == ["A_a", "B", "C", "D"]
    np.testing.assert_allclose(matrix, SHARED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no tree"),
        ("species,mass\nA,1\n", "no tree"),
        ("<?xml version='1.0'?><phyloxml/>", "XML"),
        (NEWICK[:17], "cut short"),
        (NEWICK.replace(";", ");"), "has no '\\('"),
        (NEWICK + NEWICK, "read_trees"),
        (NEWICK[:-1] + "\n" + NEWICK, "must end with ';'"),
        (NEWICK.replace("2,(", "2("), "comma is missing"),
        (NEWICK.replace("C:2", "C:2my"), "2my"),
        (NEWICK.replace("C:2", "C:inf"), "inf"),
        (NEWICK.replace(".", ","), "0,5 has a decimal comma"),
        (NEWICK.replace("C", ""), "tip number 3 has no name"),
        (NEWICK.replace("C", "'C"), "quote"),
        (NEWICK.replace("C", "C[oops"), "square brackets"),
        (TRANSLATED.replace(" 3 C,\n", ""), "tip 3"),
        (TRANSLATED.replace("3 C,", "3 C"), "TRANSLATE"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        read_tree(saved(content))
    assert "my.tre" in str(refusal.value)


def test_a_sample_with_burnin(saved):
    path = saved("\n".join(f"(A:{i},B:{i});" for i in range(1, 9)))
    assert [tree.height for tree in read_trees(path)] == list(range(1, 9))
    assert [tree.height for tree in read_trees(path, burnin=0.75)] == [7, 8]
    assert [tree.height for tree in read_trees(path, burnin=7)] == [8]
    with pytest.raises(InputError, match="leaves none"):
        read_trees(path, burnin=8)
    with pytest.raises(InputError, match="tree 2 of"):
        read_trees(saved(NEWICK + NEWICK[:10] + ";" + NEWICK))


@pytest.mark.parametrize("nexus", [False, True])
def test_a_half_written_last_tree_is_left_out_wherever_it_stops(saved, nexus):
    last = "tree STATE_9 [&lnP=-1.5] = " * nexus + (NUMBERED if nexus else NEWICK).replace(
        ":2", "[&rate=1]:2"
    )
    whole = (TRANSLATED.removesuffix("end;") if nexus else NEWICK) + "\n"
    for stop in range(4, last.rindex(")") + 1):
        with pytest.warns(UserWarning, match="Tree 2 of .*my.tre.* half written"):
            (tree,) = read_trees(saved(whole + last[:stop] + "\0" * (stop % 2)))
        np.testing.assert_allclose(vcv(tree), SHARED)
    assert len(read_trees(saved(whole + last[:-1]))) == 2
    with pytest.raises(InputError, match="cut short"):
        read_trees(saved(NEWICK[:10]))


def test_apostrophes_inside_bare_names():
    assert read_tree("(Darwin's_finch,(Cory's shearwater,B));").tips == (
        "Darwin's_finch",
        "Cory's shearwater",
        "B",
    )


def test_writing_keeps_every_digit(tmp_path):
    tree = random_tree(40, seed=1)
    tree.write(tmp_path / "out.nwk")
    np.testing.assert_array_equal(vcv(read_tree(tmp_path / "out.nwk")), vcv(tree))
    for text in (NEWICK, "((A,B:1e-07,C),((D)));"):
        assert Tree.from_newick(text).to_newick() == text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("a1_ é'\"()[]:;,=\n#<", min_size=1, max_size=6), min_size=3, max_size=3))
def test_awkward_names_survive_writing(names):
    assert Tree.from_newick(star(3).rename(names).to_newick()).tips == tuple(names)


def test_damaged_text_raises_only_input_error():
    rng = np.random.default_rng(0)
    originals = [text for text in SPELLINGS.values() if isinstance(text, str)]
    read = 0
    for _ in range(4000):
        text = list(originals[rng.integers(len(originals))])
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text[place] = rng.choice([*"(),:;[]'\"= \n-e1²\0", "", "()", "nan"])
        with contextlib.suppress(InputError):
            tree = Tree.from_newick("".join(text))
            assert Tree.from_newick(tree.to_newick()).tips == tree.tips
            assert "tips" in repr(tree)
            assert np.isfinite(vcv(tree.root_at_midpoint()).to_numpy()).all()
            read += 1
    assert 100 < read < 3900
