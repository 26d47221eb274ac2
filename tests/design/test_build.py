"""Designs made from a design: other predictors, new rows, fewer terms."""

import pickle

import numpy as np
import pandas as pd
import pytest

from corrteach.design import build_design, with_column
from corrteach.errors import InputError


@pytest.mark.parametrize(
    "terms",
    ["x * a + z", "poly(x, 3) + scale(x):z", "I(x > 0) * a + z", "0 + I(x > 0):z", "z + offset(x^2) + (x|a)"],
)
def test_a_batch_of_predictors_equals_its_single_designs(terms, table):
    draws = np.random.default_rng(1).normal(size=(4, len(table)))
    batch = build_design(f"y ~ {terms}", table).with_predictors({"x": draws, "z": table.z + 1})
    assert batch.X.flags.c_contiguous
    for k, x in enumerate(draws):
        single = build_design(f"y ~ {terms}", table.assign(x=x, z=table.z + 1))
        pairs = [(batch.X, single.X), (batch.offset, single.offset)]
        pairs += [(a.values, b.values) for a, b in zip(batch.random, single.random, strict=True)]
        for many, one in pairs:
            np.testing.assert_allclose(many[k % len(many)], one[0], atol=1e-12)


def test_only_what_depends_on_a_predictor_gets_the_sets_axis(table):
    design = build_design("y ~ x + offset(z) + (1|a) + (0 + x|a)", table)
    batch = design.with_predictors({"x": np.ones((5, 48))})
    assert [len(array) for array in (batch.X, batch.offset, *(t.values for t in batch.random))] == [
        5,
        1,
        1,
        5,
    ]
    np.testing.assert_array_equal(design.X[0, :, 1], table.x)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"w": np.ones(48)}, "'w' is not one.*x, z"),
        ({"a": np.ones(48)}, "'a' is categorical"),
        ({"k": np.ones(48)}, "'k' is categorical"),
        ({"b": np.ones(48)}, "'b' is a grouping column"),
        ({"x": np.ones((48, 3))}, r"shape \(48, 3\)"),
        ({"x": ["no"] * 48}, "numbers"),
        ({"x": np.full(48, np.nan)}, "finite"),
        ({"x": np.ones((2, 48)), "z": np.ones((3, 48))}, "same number of data sets"),
        ({"z": np.zeros((2, 48))}, r"log\(z\) is -inf in row 0 of data set 0"),
    ],
)
def test_unusable_predictors(data, message, table):
    table["k"] = table.k / 4
    with pytest.raises(InputError, match=message):
        build_design("y ~ x + log(z) + a + factor(k) + (1|b)", table).with_predictors(data)


def test_new_groups_are_coded_by_the_fitted_levels(table):
    design = build_design("y ~ x + (x|a) + (1|a:k)", table.query("not (a == 'low' and k == 10)"))
    new = {"x": [1, 2, np.nan, 3, 4], "a": ["mid ", "new", "low", "low", "low"], "k": [10.0, 2, 2, 10, "2"]}
    predicted = design.for_table(new, random=True)
    assert list(predicted.positions) == [0, 1, 3, 4] and np.isnan(predicted.y).all()
    assert [list(term.codes) for term in predicted.random] == [[2, -1, 1, 1], [4, -1, -1, 2]]
    assert predicted.random[1].levels.equals(design.random[1].levels)
    np.testing.assert_array_equal(predicted.random[0].values[0], [[1, 1], [1, 2], [1, 3], [1, 4]])


def test_new_rows_need_only_the_predictors(table):
    design = build_design("y ~ x + a + flag + (z|b)", table)
    predicted = design.for_table({"x": [0, 1], "a": "low", "flag": 1}, random=False)
    assert predicted.random == ()
    np.testing.assert_array_equal(predicted.X[0], [[1, 0, 1, 0, 1], [1, 1, 1, 0, 1]])
    assert design.for_table({"x": np.nan, "a": "low", "flag": True}, random=False).X.shape == (1, 0, 5)
    assert design.for_table(table.iloc[:0], random=True).X.shape == (1, 0, 5)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": 1, "a": "huge"}, "level 'huge'.*high, low, Mid"),
        ({"x": "big", "a": "low"}, "x should hold numbers"),
        ({"X": 1, "a": "low"}, "no column 'x'"),
    ],
)
def test_unusable_new_rows(new, message, table):
    with pytest.raises(InputError, match=message):
        build_design("y ~ x + a", table).for_table(new, random=False)


def test_keeping_some_terms(table):
    full = build_design("gap ~ x * a + (1|b)", table)
    kept, direct = full.keeping(["Intercept", "a"]), build_design("gap ~ a + (1|b)", table)
    assert kept.columns == direct.columns and kept.random is full.random and kept.X.flags.c_contiguous
    assert [term.columns for term in kept.terms] == [term.columns for term in direct.terms]
    np.testing.assert_array_equal(kept.X, direct.X)
    np.testing.assert_array_equal(kept.for_table(pd.DataFrame({"a": ["Mid"]}), random=False).X, [[[1, 0, 1]]])
    assert full.keeping([]).X.shape == (1, 44, 0)


def test_a_design_can_be_sent_to_another_process(table):
    design = pickle.loads(pickle.dumps(build_design("y ~ scale(x) + (1|a)", table)))
    np.testing.assert_allclose(design.for_table(table, random=True).X, design.X)


def test_a_submodel_shares_the_rows_of_its_model(table):
    design = build_design("y ~ x", table, submodels={"zeros": "~ a + scale(gap)", "dispersion": None})
    zeros, direct = design.submodels["zeros"], build_design("y ~ a + scale(gap)", table)
    assert list(design.submodels) == ["zeros"] and zeros.columns == direct.columns
    np.testing.assert_array_equal(design.positions, direct.positions)
    np.testing.assert_array_equal(zeros.X, direct.X)
    new = design.for_table(table, random=False, submodels=["zeros"])
    np.testing.assert_array_equal(new.X, design.X)
    np.testing.assert_allclose(new.submodels["zeros"].X, zeros.X)
    assert design.for_table({"x": [1]}, random=False).submodels == {}
    assert design.with_predictors({"gap": np.arange(88.0).reshape(2, 44)}).submodels["zeros"].X.shape[0] == 2


@pytest.mark.parametrize(("side", "message"), [("y ~ x", "nothing left of"), ("~ (1|a)", "no random terms")])
def test_unusable_submodels(side, message, table):
    with pytest.raises(InputError, match=f"zeros= takes.*{message}"):
        build_design("y ~ x", table, submodels={"zeros": side})


def test_an_option_is_a_column_an_array_or_a_labelled_series(table):
    for given in ("z", table.z.to_numpy(), table.z.iloc[::-1]):
        wider, name = with_column(table.assign(weights=0), given, "weights")
        design = build_design("gap ~ x", wider, extra=[name])
        np.testing.assert_array_equal(design.numbers(name), table.z[table.gap.notna()])
        np.testing.assert_array_equal(
            design.for_table(wider, random=False, extra=[name]).numbers(name), table.z
        )
    for given in ([1, 2], 3, table.z.iloc[1:]):
        with pytest.raises(InputError, match="weights="):
            with_column(table, given, "weights")
