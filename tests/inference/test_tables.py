from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import corrteach as ct
from corrteach.inference.tables import Table, health


@pytest.fixture(scope="module")
def species():
    trees = [ct.trees.yule_tree(24, seed=seed) for seed in range(3)]
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"y": rng.normal(size=24), "diet": np.tile(["<fruit>", "leaves", "meat"], 8)})
    return table.assign(species=list(trees[0].tips)), trees


def test_tables_print_every_column_and_stay_data_frames(species):
    fit, empty = ct.lm("y ~ diet", species[0]), ct.lm("y ~ 1", species[0])
    tables = [ct.compare(fit, empty), ct.means(fit, "diet"), ct.contrasts(fit, "diet"), ct.anova(fit)]
    with pd.option_context("display.max_columns", 3, "display.width", 30):
        for table in tables:
            assert str(table).splitlines()[0].split() == list(table.columns)
            assert "<fruit>" not in table._repr_html_()
            assert type(table.round(2)) is type(table.iloc[:1]) is pd.DataFrame
    assert f"{fit.aic:.2f}" in str(tables[0]).split()
    tables[1]["estimate"] = "text"
    assert "text" in str(tables[1])


def test_a_long_table_is_cut_short_and_says_so():
    table = pd.DataFrame({"y": np.sin(np.arange(60)), "g": np.repeat(list("abcdefghijklmnopqrst"), 3)})
    printed = str(ct.contrasts(ct.lm("y ~ g", table), "g"))
    assert len(printed.splitlines()) < 70 and "190 rows" in printed


@pytest.mark.parametrize(
    "use",
    [
        ct.compare,
        ct.bootstrap,
        ct.posterior,
        ct.checks.residuals,
        lambda pooled: ct.means(pooled, "diet"),
        lambda pooled: ct.lrt(pooled, pooled),
        lambda pooled: ct.r2(pooled, pooled),
        lambda pooled: ct.bootstrap_lrt(pooled, pooled),
        lambda pooled: ct.permutation_test(pooled, "x"),
    ],
)
def test_a_pooled_result_is_refused_with_what_to_do(species, use):
    pooled = ct.pgls("y ~ diet", *species, model="BM", species="species")
    with pytest.raises(ct.InputError, match=r"pooled over 3 trees.*trees\[0\]"):
        use(pooled)


def test_a_table_prints_its_test_and_the_health_of_its_fits():
    well, ill = (SimpleNamespace(formula=f, health=h) for f, h in [("y ~ 1", []), ("y ~ x", ["<Ill>."])])
    table = Table({"pvalue": [0.5]}).about(well, ill, test="F-tests.", notes=["Mind."])
    assert str(table).splitlines()[-3:] == ["F-tests.", "Mind.", "In y ~ x: <Ill>."]
    assert "In y ~ x: &lt;Ill&gt;." in table._repr_html_()
    assert health(ill, ill) == health(ill) == ("<Ill>.",)
