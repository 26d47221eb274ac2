"""Check a table against a formula, and build the Design."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arrays import Floats
from corrteach.design.columns import (
    Column,
    as_table,
    column_keys,
    complete_rows,
    is_missing,
    raw_column,
    read_labels,
    read_values,
    select,
)
from corrteach.design.design import Design, Recipe
from corrteach.design.expressions import LEARNING_FUNCTIONS, Evaluator, Variable
from corrteach.design.factors import Factor
from corrteach.design.formula import Dialect, Formula, columns_in, read_formula, read_submodel
from corrteach.design.groups import check_distinct, code_effects, random_term
from corrteach.design.matrix import check_independent, code_terms, estimable_matrix, model_matrix
from corrteach.design.notes import Dropped
from corrteach.design.syntax import Node
from corrteach.errors import InputError


def build_design(
    formula: str,
    table: object,
    *,
    extra: Sequence[str] = (),
    submodels: Mapping[str, str | None] | None = None,
    dialect: Dialect = "lme4",
) -> Design:
    """Check a table against an R formula and build the model's arrays.

    `extra` names other columns that the model needs. `submodels` has one-sided formulas for other parts of
    the model, as in {"zeros": "~ x"}. A row with a missing value in any of these columns is dropped.
    """
    if not isinstance(formula, str):
        raise InputError(
            f"The formula comes first and is text, such as 'y ~ x'; this is a {type(formula).__name__}."
        )
    sides = {name: side for name, side in (submodels or {}).items() if side is not None}
    frame = as_table(table, formula, *extra, *sides.values())
    keys = column_keys(frame)
    parsed = read_formula(formula, tuple(keys), tuple(map(str, extra)), dialect)
    parsed_sides = {name: read_submodel(name, side, parsed, tuple(keys)) for name, side in sides.items()}
    formulas = (parsed, *parsed_sides.values())
    alone, computed = parsed.alone, parsed.computed
    for one in parsed_sides.values():
        alone, computed = alone | one.alone, computed | one.computed
    columns: dict[str, Column] = {}
    for name in dict.fromkeys(name for one in formulas for name in one.columns):
        raw = raw_column(frame, keys[name])
        if name in alone or name in computed or raw.dtype.kind == "f":
            columns[name] = read_values(
                raw, name, frame.index, alone=name in alone, computed=name in computed
            )
        else:
            columns[name] = read_labels(raw, name)
    positions, index, data = complete_rows(columns, frame.index)
    rows = len(positions)
    if not rows:
        raise nothing_left(columns, len(frame))

    evaluator = Evaluator(
        data, index, learn_constants(formulas, columns, frame.index) if rows < len(frame) else {}
    )
    y, trials, response_levels = read_response(parsed, evaluator)
    no_trials = 0 if trials is None else int((empty := (trials == 0) & (y == 0)).sum())
    if no_trials == rows:
        raise InputError(f"{parsed.written_response} is 0 and 0 in every row, so there are no trials.")
    if no_trials:  # such rows say nothing, and R too leaves them out
        kept = np.flatnonzero(~empty)
        positions, index, rows = positions[kept], index[kept], len(kept)
        data = {name: select(column, kept) for name, column in data.items()}
        evaluator = Evaluator(data, index, learn_constants(formulas, columns, frame.index))
        y, trials, _ = read_response(parsed, evaluator)

    shared: dict[str, Any] = {
        "response": parsed.written_response,
        "y": y,
        "trials": trials,
        "response_levels": response_levels,
        "source": frame.iloc[positions] if rows < len(frame) else frame.copy(deep=False),
        "positions": positions,
        "index": index,
        "dropped": len(frame) - rows,
        "no_trials": no_trials,
    }
    others = {
        name: Design(sides[name], **shared, **right_side(one, evaluator))
        for name, one in parsed_sides.items()
    }
    left_out = Dropped(columns, frame.index.copy(deep=True), positions) if rows < len(frame) else None
    return Design(formula, **shared, **right_side(parsed, evaluator), submodels=others, left_out=left_out)


def right_side(parsed: Formula, evaluator: Evaluator) -> dict[str, Any]:
    """The fields of a Design that come from the terms of its formula."""
    data, rows = evaluator.data, len(evaluator.index)
    variables = {node: checked(node, evaluator.variable(node)) for node in parsed.predictors}
    fixed = code_terms(parsed.fixed, variables, rows)
    X, aliases = estimable_matrix(fixed, variables, rows)

    effects = tuple(code_effects(bar, variables, rows) for bar in parsed.bars)
    random = tuple(
        random_term(bar, codings, model_matrix(codings, variables, rows), data)
        for bar, codings in zip(parsed.bars, effects, strict=True)
    )
    check_distinct(random)
    for term, codings in zip(random, effects, strict=True):
        if term.names != ("1",):
            check_independent(term.values[0], codings, variables)
    recipe = Recipe(
        parsed.response,
        fixed,
        aliases,
        parsed.offsets,
        parsed.bars,
        effects,
        variables,
        data,
        evaluator.learnt,
    )
    return {"X": X, "offset": evaluator.summed(parsed.offsets), "random": random, "recipe": recipe}


def without_rows(design: Design, table: pd.DataFrame, unwanted: Any, **options: Any) -> Design:
    """The design built again without some of its rows. Positions still refer to the caller's table."""
    kept = np.setdiff1d(np.arange(len(table)), design.positions[unwanted])
    smaller = build_design(design.formula, table.iloc[kept], **options)
    return replace(smaller, positions=kept[smaller.positions], left_out=design.left_out)


def nothing_left(columns: Mapping[str, Column], rows: int) -> InputError:
    if not rows:
        return InputError("The table has no rows. If you filtered it, check the condition.")
    counts = {name: int(is_missing(column).sum()) for name, column in columns.items()}
    listed = ", ".join(f"{name} in {count:,}" for name, count in counts.items() if count)
    return InputError(
        f"All {rows:,} rows have a missing value ({listed}), so none is left. "
        "Fill in or leave out those columns."
    )


def learn_constants(
    formulas: Sequence[Formula], columns: Mapping[str, Column], index: pd.Index
) -> dict[Node, Any]:
    """As in R, scale(x) uses every row that has an x, even those dropped for another missing value."""
    learnt: dict[Node, Any] = {}
    for expression in (node for one in formulas for node in (*one.response, *one.predictors, *one.offsets)):
        for node in expression.walk():
            if node.kind == "call" and node.value in LEARNING_FUNCTIONS:
                _, labels, data = complete_rows({n: columns[n] for n in columns_in([node], columns)}, index)
                Evaluator(data, labels, learnt).evaluate(node)
    return learnt


def read_response(
    parsed: Formula, evaluator: Evaluator
) -> tuple[Floats, Floats | None, tuple[str, str] | None]:
    if len(parsed.response) == 2:
        successes, failures = map(evaluator.numbers, parsed.response)
        return successes, successes + failures, None
    node = parsed.response[0]
    value = evaluator.evaluate(node)
    if not isinstance(value, Factor):
        return evaluator.finite(node, value), None, None
    value.check_spelling(node.label)
    labels = value.labels()
    if len(labels) != 2:
        raise InputError(
            f"The response {node.label} is categorical with {len(labels):,} level{'s' * (len(labels) > 1)} "
            f"({', '.join(map(repr, labels[:5]))}). It must be numbers, or have exactly two levels."
        )
    return value.codes.astype(float), None, (labels[0], labels[1])


def checked(node: Node, variable: Variable) -> Variable:
    if isinstance(variable, Factor):
        variable.check_spelling(node.label)
        if (variable.codes == variable.codes[0]).all():
            raise InputError(
                f"{node.label} has only one level ({variable.labels()[variable.codes[0]]!r}) in the rows "
                "used, so there is nothing to compare it with. Remove it from the formula."
            )
    return variable
