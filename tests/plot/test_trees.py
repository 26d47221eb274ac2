import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from corrteach import InputError, Tree, plot, vcv
from corrteach.plot.canvas import Canvas
from corrteach.plot.trees import TRAIT_SHADES
from corrteach.trees import simulate_paths

# Its tips are not numbered in the order in which they are drawn, which is A, B, C, D.
TREE = Tree.from_newick("((A:1,B:2):2,(C:2,D:0.5):1);").prune(["A", "C", "B", "D"])
TRAIT = pd.Series({"D": 4.0, "C": 3.0, "B": 2.0, "A": 1.0})


@pytest.mark.parametrize("root", ["left", "right", "top", "bottom"])
def test_each_name_stands_at_the_end_of_its_branch(root):
    ax = Figure().subplots()
    ends = [tuple(branch[-1]) for branch in plot.tree(ax, TREE, root=root).get_segments()[:4]]
    assert ends == [text.get_position() for text in ax.texts]
    assert [text.get_text() for text in ax.texts] == list("ACBD")
    expected = [(3, 0), (3, 2), (4, 1), (1.5, 3)]
    assert ends == (expected if root in ("left", "right") else [end[::-1] for end in expected])


def test_a_branch_ends_in_the_colour_of_its_tip():
    lines = plot.tree(Figure().subplots(), TREE, trait=TRAIT, limits=(0, 5))
    np.testing.assert_allclose(lines.get_array().reshape(6, -1)[:4, -1], [1, 3, 2, 4])
    assert lines.get_clim() == (0, 5)


@pytest.mark.parametrize("size", [(7.5, 3.2), (5, 6)])
@pytest.mark.parametrize("matrix", [None, vcv(TREE).iloc[::-1], vcv(TREE).to_numpy()])
def test_rows_are_level_with_tips(size, matrix):
    with Canvas(size, 60).figure() as fig:
        axes = plot.tree_and_matrix(fig, TREE, matrix, trait=TRAIT)
    np.testing.assert_allclose(axes[1].images[0].get_array(), vcv(TREE).loc[list("ABCD"), list("ABCD")])
    np.testing.assert_allclose(axes[2].collections[-1].get_offsets(), [[1, 0], [2, 1], [3, 2], [4, 3]])
    pixels = np.array([ax.transData.transform([(0, 0), (0, 3)])[:, 1] for ax in axes])
    assert np.ptp(pixels, axis=0).max() < 1


def test_walks_end_at_the_tips_and_names_keep_apart():
    history, ax = simulate_paths(TREE, sd=0.01, seed=1), Figure().subplots()
    ends = [walk[-1] for walk in plot.paths(ax, history, labels=True, limits=(-9, 9)).get_segments()[:4]]
    np.testing.assert_allclose(ends, np.column_stack([TREE.heights, history.at_tips]))
    assert np.diff(sorted(text.get_position()[1] for text in ax.texts)).min() > 0.9


def test_names_stay_text_and_lengths_are_optional():
    awkward = Tree.from_newick("(('$\\nonsense$','<b>&'),C);")
    with Canvas((5, 3), 60).figure() as fig:
        left, right = fig.subfigures(1, 2)
        assert len(plot.tree(left.subplots(), awkward).get_segments()) == 4
        plot.tree_and_matrix(right, awkward.grafen())
    assert "&lt;b&gt;&amp;" in plot.draw(awkward)._repr_html_()


def test_toytree_colours_each_tip_by_its_own_value(monkeypatch):
    import toytree

    seen = {}
    draw = toytree.ToyTree.draw
    monkeypatch.setattr(
        toytree.ToyTree, "draw", lambda toy, **style: draw(toy, **(seen.update(style) or style))
    )
    assert "<svg" in plot.draw(TREE, trait=TRAIT, matrix=True)._repr_html_()
    for name, colour in zip(seen["tip_labels"], seen["edge_colors"], strict=False):
        np.testing.assert_allclose(to_rgba(colour), TRAIT_SHADES((TRAIT[name] - 1) / 3), atol=0.01)


def test_a_trait_or_matrix_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="Not in the trait: D"):
        plot.tree(Figure().subplots(), TREE, trait=TRAIT.drop("D"))
    with pytest.raises(InputError, match="4 tips"):
        plot.tree_and_matrix(Figure(), TREE, np.eye(3))


def test_a_notebook_shows_a_toytree_as_described_html_alone():
    canvas = plot.draw(TREE, alt='Five "tips"')
    assert 'aria-label="Five &quot;tips&quot;"' in canvas._repr_html_()
    assert canvas._repr_png_() is None


def test_a_coloured_tree_has_a_key_that_names_its_trait():
    trait = pd.Series(range(TREE.n_tips), TREE.tips, name="body_mass")
    key = plot.tree(Figure().subplots(), TREE, trait=trait, limits=(-1, 9)).colorbar
    assert key.ax.get_xlabel() == "body mass" and key.ax.get_xlim() == (-1, 9)
    assert plot.tree(Figure().subplots(), TREE, trait=trait, colourbar=False).colorbar is None
    assert "body mass" in plot.draw(TREE, trait=trait)._repr_html_()


def test_a_tree_is_drawn_where_toytree_cannot_be_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "toytree", None)
    assert plot.draw(TREE, trait=TRAIT, matrix=True) is None
    with pytest.raises(InputError, match="Leave out its option node_sizes="):
        plot.draw(TREE, node_sizes=4)


@pytest.mark.parametrize("stored", [dict, pd.Series, lambda diet: pd.Series(diet, dtype="category")])
def test_categories_colour_their_tips_and_the_clades_that_agree(stored):
    ax, diet = Figure().subplots(), {"D": "seeds", "C": "meat", "B": "seeds", "A": "seeds"}
    colours = plot.tree(ax, TREE, trait=stored(diet)).get_colors()
    meat, seeds, grey = map(to_rgba, (*plot.CYCLE[:2], plot.NULL))
    assert list(map(tuple, colours[:4])) == [seeds, meat, seeds, seeds]
    assert tuple(colours[TREE.parent[0]]) == seeds and tuple(colours[TREE.parent[1]]) == grey
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["meat", "seeds"]
