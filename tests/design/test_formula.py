"""Reading formulas: names, responses, offsets, and mistakes."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corrteach.design import build_design
from corrteach.errors import InputError


@pytest.mark.parametrize(
    "name",
    [
        "I",
        "C",
        "T",
        "pi",
        "log",
        "class",
        "lambda",
        "gape.width",
        ".x",
        "größe",
        "体重",
        "ऊँचाई",
        "`wind (m/s)`",
        "`2020`",
    ],
)
def test_any_column_name(name, table):
    column = name.strip("`")
    design = build_design(f"y ~ {name} + I({name}^2) + log({name})", table.rename(columns={"z": column}))
    assert design.columns[1:] == (column, f"I({name}^2)", f"log({name})")
    np.testing.assert_allclose(design.X[0, :, 1:].T, [table.z, table.z**2, np.log(table.z)])


def test_responses(table):
    counts = build_design("cbind(k,  year-k) ~ x", table)
    assert counts.response == "cbind(k,  year-k)"
    np.testing.assert_array_equal([counts.y, counts.trials], [table.k, table.year])
    np.testing.assert_array_equal(build_design("flag ~ x", table).y, table.flag)
    np.testing.assert_array_equal(build_design("a == 'low' ~ x", table).y, table.a == "low")
    np.testing.assert_allclose(build_design("k / year ~ x", table).y, table.k / table.year)
    text = build_design("b ~ x", table)
    assert text.response_levels == ("u", "v") and text.trials is None
    np.testing.assert_array_equal(text.y, table.b == "v")


def test_offsets_add_up(table):
    design = build_design("y ~ offset(log(z)) + x + offset(k)", table)
    assert design.columns == ("Intercept", "x")
    np.testing.assert_allclose(design.offset, [np.log(table.z) + table.k])


def test_dot_leaves_out_columns_with_another_job(table):
    design = build_design("log(z) ~ . + (1|a)", table[["z", "x", "a", "b"]], extra=["b"])
    assert design.columns == ("Intercept", "x")


def test_long_formula():
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(210, 201))).add_prefix("x")
    assert len(build_design("x0 ~ " + "\n + ".join(wide.columns[1:]), wide).columns) == 201


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ Yaer", "'Yaer'.*Did you mean 'year'"),
        ("y ~ x - Flag", "'Flag'.*Did you mean 'flag'"),
        ("y ~ (1|flags)", "Did you mean 'flag'"),
        ("y + x", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x +", "ends where a column name"),
        ("y ~ log(x", r"ends where '\)'"),
        ("y ~ wind speed", "'speed' at character 10.*backticks"),
        ("y ~ x + x^2", r"I\(x\^2\)"),
        ("y ~ 2 * x", r"I\("),
        ("y ~ x + 1|a", "brackets"),
        ("y ~ x:(1|a)", "only be added"),
        ("y ~ math.log(z)", r"Did you mean log\(\)"),
        ("y ~ Factor(k)", r"Did you mean factor\(\)"),
        ("y ~ print('hello')", "no function print"),
        ("y ~ log(z, 2, z)", "does not take these arguments"),
        ("y ~ log(a)", "a must be numbers"),
        ("y ~ poly(k, 2)", "distinct values"),
        ("y ~ relevel(a, ref='none')", "no level 'none'"),
        ("y ~ factor(a, levels=c('low', 'Mid'))", "leaves out 'high'"),
        ("log(k - 2) ~ x", r"log\(k - 2\) is -inf in row \d+, where k is 2"),
        ("y ~ scale(sqrt(x))", r"is nan in row \d+, where x is -"),
        ("y ~ I(log(x) > 0)", "is nan in row"),
        ("a ~ x", "exactly two levels"),
        ("cbind(k) ~ x", "two columns"),
        ("y ~ x + y", "both sides"),
        ("y ~ " + "(" * 2000 + "x" + ")" * 2000, "nested"),
        ("y ~ a*b*c*k*x*z*year*flag*gap*log(z)*exp(z)*sin(z)*cos(z)*abs(x)", "5,000 terms"),
    ],
    ids=lambda text: text[:25],
)
def test_mistakes_are_explained(formula, message, table):
    with pytest.raises(InputError, match=message):
        build_design(formula, table)


TABLE = pd.read_csv(Path(__file__).with_name("r_table.csv"))
ATOMS = [
    *TABLE.columns,
    "0",
    "1",
    "2",
    "1e999",
    ".",
    "pi",
    "T",
    "FALSE",
    "'low'",
    "a__",
    "`x`",
    "c()",
    "c(1, 2)",
]
OPERATORS = [*"+-*/:^|&<@", "||", "==", "!=", "%in%"]
FUNCTIONS = [
    "",
    "-",
    "!",
    "I",
    "c",
    "cbind",
    "factor",
    "relevel",
    "offset",
    "log",
    "scale",
    "poly",
    "mean",
    "sd",
    "pmin",
]
JOINS = [", ", ", raw=", ", levels=", ", scale=", ", node="]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds("({} | {})".format, inner, inner)
        | st.builds("{}({})".format, st.sampled_from(FUNCTIONS), inner)
        | st.builds("{}({}{}{})".format, st.sampled_from(FUNCTIONS), inner, st.sampled_from(JOINS), inner)
    ),
    max_leaves=6,
)
SCRAPS = st.lists(st.sampled_from([*ATOMS, *OPERATORS, *FUNCTIONS, *"()~,=`'\" "]), max_size=8).map("".join)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(
    st.just("y") | EXPRESSIONS, EXPRESSIONS | SCRAPS | st.text(max_size=8), st.sampled_from(["lme4", "phyr"])
)
def test_only_input_errors_escape(left, right, dialect):
    with contextlib.suppress(InputError):
        design = build_design(f"{left} ~ {right}", TABLE, dialect=dialect)
        assert np.isfinite(design.X).all() and np.isfinite(design.y).all()
        np.testing.assert_allclose(design.for_table(TABLE.iloc[design.positions], random=True).X, design.X)


@pytest.mark.parametrize(
    ("right", "cause"),
    [
        ("(1|" + ":".join(["(a/b)"] * 40) + ")", "over 200 random terms"),
        ("+".join(f"(0 + I(x + {j})|a)" for j in range(201)), "over 200 random terms"),
        ("(0 + I(1e200 * x)|a)", "larger units"),
    ],
    ids=["groups", "slopes", "overflow"],
)
def test_random_terms_that_no_fit_could_handle(table, right, cause):
    with pytest.raises(InputError, match=cause):
        build_design(f"z ~ {right}", table)


def test_python_spellings_mean_what_rs_do_and_keep_their_names(table):
    python = build_design("np.log(z) ~ np.exp(x) + np.arcsin(np.sqrt(k / year)) + C(k) + (1|C(a))", table)
    r = build_design("log(z) ~ exp(x) + asin(sqrt(k / year)) + factor(k) + (1|a)", table)
    np.testing.assert_array_equal(python.y, r.y)
    np.testing.assert_array_equal(python.X, r.X)
    np.testing.assert_array_equal(python.random[0].codes, r.random[0].codes)
    assert python.columns[1] == "np.exp(x)"
    assert python.columns[-1].startswith("C(k)[T.")


@pytest.mark.parametrize("term", ["ifelse(log(x) > 0, 1, 0)", "I(z - mean(log(x)))", "I(z / sd(sqrt(x)))"])
def test_a_value_that_is_no_number_is_not_hidden_by_the_function_around_it(term, table):
    with pytest.raises(InputError, match="is nan in row 0, where x is -0.569"):
        build_design(f"y ~ {term}", table)
