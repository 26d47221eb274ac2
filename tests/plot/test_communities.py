import numpy as np
import pytest
from matplotlib.figure import Figure

import corrteach as ct
from tests.communities import ATTRACTION, TWO_TREES, community, term_matrix


def drawn_order(tree):
    return [tree.tips[tip] for tip in tree.drawing_order]


def shown(ax):
    return ax.images[0].get_array().filled(np.nan)


def test_a_table_is_level_with_its_trees():
    table, cov = community(6, 5, gaps=3, repeats=2)
    ax = Figure().subplots()
    ct.plot.community(ax, table, "Y", cov)
    expected = table.pivot_table("Y", "sp", "site").loc[drawn_order(cov["sp"]), drawn_order(cov["site"])]
    np.testing.assert_allclose(shown(ax), expected)
    assert [label.get_text() for label in ax.get_yticklabels()] == drawn_order(cov["sp"])
    assert len(ax.collections) == 2


def test_sites_sort_by_their_numbers_or_by_a_column():
    table, _ = community(3, 12)
    first, second = Figure().subplots(2)
    ct.plot.community(first, table, table.env.to_numpy())
    ct.plot.community(second, table, "env", order="env")
    assert [label.get_text() for label in first.get_xticklabels()] == [f"s{j}" for j in range(12)]
    assert (np.diff(shown(second)[0]) > 0).all()


@pytest.mark.parametrize("repulsion", [False, True])
def test_each_matrix_is_the_covariance_of_its_term(repulsion):
    table, cov = community(5, 4)
    terms = f"{TWO_TREES} + (env|sp__)"
    panels = ct.plot.random_terms(Figure(), terms, table, cov, repulsion=repulsion, variances={"1|sp__": 3})
    cells = [(site, sp) for site in drawn_order(cov["site"]) for sp in drawn_order(cov["sp"])]
    in_order = table.set_index(["site", "sp"]).loc[cells].reset_index()
    assert len(panels) == 9
    for key, (above, _) in panels.items():
        expected = term_matrix(key, in_order, cov, repulsion) * (3 if key == "1|sp__" else 1)
        np.testing.assert_allclose(shown(above), expected, atol=1e-8)


def test_each_table_comes_from_its_term_alone():
    table, cov = community(6, 4)
    fit = ct.pglmm(f"Y ~ {ATTRACTION}", table, cov)

    def tables(size, **options):
        sizes = dict.fromkeys(fit.variances.index, size)
        panels = ct.plot.random_terms(Figure(), fit, variances=sizes, seed=1, **options)
        return {key: shown(below) for key, (_, below) in panels.items()}

    small, large = tables(1), tables(4, terms=["(1|site)", "residual"])
    assert not np.ptp(small["1|sp__"], axis=1).any() and np.ptp(small["1|sp__"], axis=0).all()
    assert not np.ptp(small["1|site"], axis=0).any()
    np.testing.assert_allclose(large["1|site"], 2 * small["1|site"])


def test_a_large_table_shows_the_matrix_of_its_first_sites():
    table, cov = community(25, 60)
    above, below = ct.plot.random_terms(Figure(), "Y ~ (1|sp__)", table, cov)["1|sp__"]
    assert shown(above).shape == (100, 100) and shown(below).shape == (25, 60)
    assert "first 4 of 60" in above.get_xlabel()


def test_refusals():
    table, cov = community(4, 3)
    with pytest.raises(ct.InputError, match="no term '1\\|plot'"):
        ct.plot.random_terms(Figure(), ATTRACTION, table, cov, variances={"1|plot": 1})
    with pytest.raises(ct.InputError, match="formula and a table"):
        ct.plot.random_terms(Figure(), ATTRACTION)
    with pytest.raises(ct.InputError, match="3 values"):
        ct.plot.community(Figure().subplots(), table, [1, 2, 3])
    with pytest.raises(ct.InputError, match="plot"):
        ct.plot.community(Figure().subplots(), table, "Y", columns="plot")


def test_bars_of_a_fit_are_the_sd_that_each_term_adds_to_a_cell():
    table, cov = community(8, 15)
    fit = ct.pglmm("Y ~ 1 + (1|site) + (1|sp__@site)", table, {"sp": cov["sp"]})
    matrix = ct.vcv(cov["sp"]).to_numpy()
    diagonal = matrix.diagonal().mean() / np.linalg.det(matrix) ** (1 / 8)
    ax = Figure().subplots()
    ct.plot.standard_deviations(ax, fit)
    assert fit.variances["1|sp__@site"] > 0
    added = fit.variances.to_numpy() * [1, diagonal, 1]
    assert [bar.get_width() ** 2 for bar in ax.patches] == pytest.approx(added)


@pytest.mark.parametrize("repulsion", [False, True])
def test_a_panel_says_if_it_is_repulsion_and_has_a_key(repulsion):
    table, cov = community(6, 5)
    formula, cov = "Y ~ 1 + (1|site) + (1|sp__@site)", {"sp": cov["sp"]}
    for model in (formula, ct.pglmm(formula, table, cov, repulsion=repulsion)):
        panels = ct.plot.random_terms(Figure(), model, table, cov, repulsion=repulsion)
        assert ["repulsion" in above.get_title() for above, _ in panels.values()] == [False, repulsion]
        assert all(ax.images[0].colorbar for pair in panels.values() for ax in pair)
