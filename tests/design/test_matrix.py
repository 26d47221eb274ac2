"""Model matrices against R's, and the refusal of those that cannot be fitted."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from corrteach.design import build_design
from corrteach.errors import InputError

LINES = Path(__file__).with_name("r_matrices.tsv").read_text(encoding="utf-8").splitlines()
FROM_R = {formula: (names, sums) for formula, names, sums in (line.split("\t") for line in LINES)}


def plain(name):
    return re.sub(r"\[T\.|[\[\]() ]", "", name)


@pytest.mark.parametrize("formula", FROM_R)
def test_matrix_is_that_of_r(formula, table):
    names, sums = FROM_R[formula]
    design = build_design(formula, table)
    assert list(map(plain, design.columns)) == list(map(plain, names.split(";")))
    weighted = np.sin(design.positions + 1) @ design.X[0]
    np.testing.assert_allclose(weighted, np.array(sums.split(";"), dtype=float), rtol=1e-9, atol=1e-11)
    assert design.X.flags.c_contiguous


@pytest.mark.parametrize("formula", FROM_R)
def test_one_new_row_gets_its_row_of_the_matrix(formula, table):
    design = build_design(formula, table)
    new = design.for_table(table.iloc[design.positions[[7]]].drop(columns="y"), random=False)
    np.testing.assert_allclose(new.X, design.X[:, [7]], atol=1e-12)
    np.testing.assert_allclose(new.offset, design.offset[:, [7]])


def test_terms_describe_their_columns(table):
    design = build_design("y ~ x * a + factor(k)", table)
    assert design.columns == (
        "Intercept",
        "x",
        "a[T.low]",
        "a[T.Mid]",
        "factor(k)[T.10]",
        "x:a[T.low]",
        "x:a[T.Mid]",
    )
    assert [(term.name, term.variables, term.columns) for term in design.terms] == [
        ("Intercept", set(), slice(0, 1)),
        ("x", {"x"}, slice(1, 2)),
        ("a", {"a"}, slice(2, 4)),
        ("factor(k)", {"factor(k)"}, slice(4, 5)),
        ("x:a", {"x", "a"}, slice(5, 7)),
    ]
    assert [term.codes is not None for term in design.terms] == [False, False, True, True, False]
    assert list(design.levels["a"][design.terms[2].codes]) == list(table.a)
    assert list(design.levels["k"]) == [2, 10]


@pytest.mark.parametrize("unit", [1e-150, 1e-8, 1, 1e150])
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + z + twice", "twice is collinear with x:"),
        ("y ~ 0 + x + twice", "twice is collinear with x:"),
        ("y ~ a + x + year + z + both", "both is collinear with x, z:"),
        ("y ~ of_a + x + a", "of_a is collinear with a:"),
        ("y ~ 0 + of_a + a", "of_a is collinear with a:"),
        ("y ~ x + same", "same is constant"),
        ("y ~ a + coarse", r"coarse\[T.TRUE\] is collinear with a:"),
    ],
)
def test_collinear_columns_are_named_in_any_units(formula, message, unit, table):
    numbers = {"twice": 2 * table.x, "both": 3 + table.x - table.z, "of_a": table.a.str.len(), "same": 0.1}
    table = table.assign(coarse=table.a == "high", **{name: unit * value for name, value in numbers.items()})
    with pytest.raises(InputError, match=message):
        build_design(formula, table)


def test_large_offsets_are_not_collinearity(table):
    table = table.assign(year=2020 + table.year % 3, seconds=1.7e9 + table.z, tiny=1e-12 * table.x)
    assert len(build_design("y ~ year + I(year^2) + seconds + tiny", table).columns) == 5


@pytest.mark.parametrize(
    "formula", ["y ~ a * b", "y ~ 0 + a:b", "y ~ a / b", "y ~ a * b * x", "y ~ a * b * c"]
)
@pytest.mark.parametrize("empty", [("low", "v"), ("high", "u")])
def test_an_empty_cell_loses_its_columns_and_cannot_be_predicted(formula, empty, table):
    is_empty = (table.a == empty[0]) & (table.b == empty[1])
    design, whole = build_design(formula, table[~is_empty]), build_design(formula, table).X[0][~is_empty]
    assert np.linalg.matrix_rank(design.X[0]) == np.linalg.matrix_rank(whole) == len(design.columns)
    assert f"no rows for {':'.join(empty)}" in design.inestimable[0]
    rows = design.for_table(table, random=False).X[0]
    assert np.isnan(rows[is_empty]).all()
    np.testing.assert_array_equal(rows[~is_empty], design.X[0])


def test_more_coefficients_than_rows(table):
    with pytest.raises(InputError, match="more coefficients than its 48 rows"):
        build_design("y ~ factor(z) + a", table)


@pytest.mark.parametrize("formula", ["y ~ x - offset(z)", "y ~ -offset(z) + x", "y ~ x - (a + offset(z))"])
def test_an_offset_after_a_minus_is_refused(formula, table):
    with pytest.raises(InputError, match=r"offset\(-\(z\)\)"):
        build_design(formula, table)
    np.testing.assert_array_equal(build_design("y ~ x + offset(-(z))", table).offset[0], -table.z)


def test_huge_matrix_is_refused_before_it_is_made():
    rows = np.arange(200_000)
    with pytest.raises(InputError, match="160.00 GB; the limit is 1 GB"):
        build_design("y ~ factor(g)", pd.DataFrame({"y": rows, "g": rows // 2}))
