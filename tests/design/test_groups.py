"""Random terms in lme4's notation and in phyr's."""

import numpy as np
import pytest

from corrteach.design import build_design
from corrteach.errors import InputError


def keys(design):
    return [f"{' + '.join(term.names)}|{term.group}" for term in design.random]


@pytest.mark.parametrize(
    ("dialect", "terms", "expected"),
    [
        ("lme4", "(1|b) + x + (1|a)", ["1|b", "1|a"]),
        ("lme4", "(x|a)", ["1 + x|a"]),
        ("lme4", "(0 + x|a) + (z - 1|a)", ["x|a", "z|a"]),
        ("lme4", "(x + z||a)", ["1|a", "x|a", "z|a"]),
        ("lme4", "(b|a)", ["1 + b[T.v]|a"]),
        ("lme4", "(b||a)", ["1|a", "b[u] + b[v]|a"]),
        ("lme4", "(1|a:b)", ["1|a:b"]),
        ("lme4", "(1|a/b/c)", ["1|a", "1|b:a", "1|c:b:a"]),
        ("lme4", "(1|factor(k))", ["1|factor(k)"]),
        ("phyr", "(x|a)", ["x|a"]),
        ("phyr", "(b|a)", ["b[T.v]|a"]),
        ("phyr", "(1|a__) + (x|a__)", ["1|a", "1|a__", "x|a", "x|a__"]),
        ("phyr", "(1|a) + (1|a__)", ["1|a", "1|a__"]),
        ("phyr", "(1|a__) + (0 + x|a) + (x|a__)", ["1|a", "1|a__", "x|a", "x|a__"]),
        ("phyr", "(1|a__@b) + (1|a@b__) + (1|`a`__@b__)", ["1|a__@b", "1|a@b__", "1|a__@b__"]),
    ],
)
def test_terms_expand(dialect, terms, expected, table):
    assert keys(build_design(f"y ~ {terms}", table, dialect=dialect)) == expected


def test_combined_group_has_only_the_cells_that_occur(table):
    table = table.query("not (a == 'low' and b == 'v')")
    (term,) = build_design("y ~ (x|a__@b)", table, dialect="phyr").random
    assert list(term.levels) == ["high:u", "high:v", "low:u", "Mid:u", "Mid:v"]
    assert list(term.levels[term.codes]) == list(table.a + ":" + table.b)
    assert [(part.column, part.related) for part in term.parts] == [("a", True), ("b", False)]
    assert all(list(part.levels[part.codes]) == list(table[part.column]) for part in term.parts)
    np.testing.assert_array_equal(term.values, table.x.to_numpy()[None, :, None])


def test_a_column_may_itself_end_in_underscores(table):
    (term,) = build_design("y ~ (1|a__)", table.rename(columns={"a": "a__"})).random
    assert term.group == "a__" and not term.parts[0].related


@pytest.mark.parametrize(
    ("dialect", "terms", "message"),
    [
        ("lme4", "(1|a) + (1|a)", "twice"),
        ("lme4", "(1|a) + (x|a)", r"\(1\|a\) is in the formula twice"),
        ("lme4", "(1|a:b) + (1|a/b)", "twice"),
        ("lme4", "(1|a@b)", "pglmm"),
        ("lme4", "(1|a + b)", "Cannot group by"),
        ("lme4", "(0|a)", "Left of the bar"),
        ("lme4", "(I(0 * x)|a)", r"I\(0 \* x\) is 0 in every row"),
        ("lme4", "(x + I(2 * x)|a)", "collinear with x"),
        ("phyr", "(1 + x|a__)", "separate terms"),
        ("phyr", "(a|b)", "one column"),
        ("phyr", "(1|yaer__)", "Did you mean 'year'"),
    ],
)
def test_mistakes_are_explained(dialect, terms, message, table):
    with pytest.raises(InputError, match=message):
        build_design(f"y ~ {terms}", table, dialect=dialect)


def test_labels_that_look_alike_are_one_group():
    labels = ["Åby", "A\u030aby", "Åby\u200b", "Lund  N", "Lund\u00a0N", " Lund N"]
    (term,) = build_design("y ~ (1|g)", {"y": np.arange(6.0), "g": labels}).random
    assert term.levels.tolist() == ["Åby", "Lund N"]
    assert term.codes.tolist() == [0, 0, 0, 1, 1, 1]
