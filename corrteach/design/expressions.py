"""The arithmetic inside a formula, from a fixed list of R's functions.

Rows run along the last axis, so a column of shape (sets, rows) goes through the same code as one of (rows,).
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arrays import Floats
from corrteach.design.columns import Column, row_name
from corrteach.design.factors import Factor, factor_of, label_of
from corrteach.design.syntax import Node
from corrteach.errors import InputError

Basis = tuple[Floats, ...]  # the columns of one numeric variable: several for poly()
Variable = Factor | Basis

MAX_DEGREE = 25
LOGICAL_LEVELS = np.array([False, True])
CONSTANTS = {"TRUE": np.True_, "FALSE": np.False_, "T": np.True_, "F": np.False_, "pi": np.float64(np.pi)}
OPERATORS: dict[str, Callable[..., Any]] = {
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
UNARY: dict[str, Callable[..., Any]] = {"-": np.negative, "+": np.positive, "!": np.logical_not}
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "log2": lambda x: np.log2(x),
    "log10": lambda x: np.log10(x),
    "log1p": lambda x: np.log1p(x),
    "exp": lambda x: np.exp(x),
    "sqrt": lambda x: np.sqrt(x),
    "abs": lambda x: np.abs(x),
    "sin": lambda x: np.sin(x),
    "cos": lambda x: np.cos(x),
    "asin": lambda x: np.arcsin(x),
    "qlogis": lambda p: np.log(p / (1 - p)),
    "pmin": lambda x, y: np.minimum(x, y),
    "pmax": lambda x, y: np.maximum(x, y),
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test, yes, no)),
    "as.numeric": lambda x: x,
    "offset": lambda x: x,
}
FACTOR_FUNCTIONS = ("factor", "as.factor", "relevel")
# These take constants from the data, and keep them for new rows.
LEARNING_FUNCTIONS = ("scale", "poly", "mean", "sd")
FUNCTIONS = ("I", "c", *ELEMENTWISE, *FACTOR_FUNCTIONS, *LEARNING_FUNCTIONS)


def total(x: Floats) -> Floats:
    """The sum over rows. It skips what is not finite, so that a refusal can name the row at fault."""
    return np.sum(x, axis=-1, keepdims=True, where=np.isfinite(x))


def mean(x: Floats) -> Floats:
    return total(x) / total(np.isfinite(x))


def spread(deviations: Floats) -> Floats:
    return np.sqrt(total(deviations**2) / (total(np.isfinite(deviations)) - 1))


@dataclass
class Evaluator:
    """Evaluates expressions on some rows. `learnt` holds the constants of scale() and its like."""

    data: Mapping[str, Column]
    index: pd.Index
    learnt: dict[Node, dict[str, Floats]]
    fitting: bool = True

    def variable(self, node: Node) -> Variable:
        """The finite columns, or the levels, that an expression gives to a model."""
        value = self.evaluate(node)
        if isinstance(value, Factor):
            return value
        if isinstance(value, np.ndarray) and value.dtype == bool:
            return Factor(self.for_each_row(value).astype(np.intp), LOGICAL_LEVELS, declared=True)
        return tuple(self.finite(node, part) for part in (value if isinstance(value, tuple) else (value,)))

    def numbers(self, node: Node) -> Floats:
        return self.finite(node, self.evaluate(node))

    def summed(self, offsets: Iterable[Node]) -> Floats:
        return sum(map(self.numbers, offsets), np.zeros((1, len(self.index))))

    def for_each_row(self, value: Any) -> Any:
        rows = len(self.index)
        return value if value.shape[-1:] == (rows,) else value * np.ones(rows, dtype=value.dtype)

    def finite(self, node: Node, value: Any) -> Floats:
        numbers = self.for_each_row(self.numeric(node, value))
        if np.isfinite(numbers).all():
            return numbers
        faults = np.argwhere(~np.isfinite(numbers))
        first = tuple(faults[0])
        place = row_name(self.index, first[-1]) + (f" of data set {first[0]}" if len(first) > 1 else "")
        inputs = {
            name: np.broadcast_to(column, numbers.shape)[first]
            for name in (inner.value for inner in node.walk() if inner.kind == "name" and inner is not node)
            if isinstance(column := self.data.get(name), np.ndarray)
        }
        cause = "".join(f", where {name} is {number:g}" for name, number in inputs.items())
        others = f" (the first of {len(faults):,} such rows)" if len(faults) > 1 else ""
        raise InputError(
            f"{node.label} is {numbers[first]} in {place}{cause}{others}. A model needs finite numbers: "
            "correct the value, or use a transformation that suits it."
        )

    def evaluate(self, node: Node) -> Any:
        if node.kind == "name":
            return self.data[node.value] if node.value in self.data else CONSTANTS[node.value]
        if node.kind == "number":
            return np.float64(node.value)
        if node.kind == "text":
            return node.value
        if node.kind in ("()", "keyword"):
            return self.evaluate(node.args[0])
        values = [self.evaluate(arg) for arg in node.args]
        with np.errstate(all="ignore"):
            return self.call(node, values) if node.kind == "call" else self.operate(node, values)

    def numeric(self, node: Node, value: Any) -> Floats:
        if isinstance(value, np.ndarray | np.generic):
            return np.asarray(value, dtype=float)
        if isinstance(value, Factor):
            examples = ", ".join(map(repr, value.labels()[:3]))
            raise InputError(f"{node.label} must be numbers here, but is categorical ({examples}).")
        raise InputError(f"{node.label} cannot be used here: one number for each row is needed.")

    def operate(self, node: Node, values: list[Any]) -> Any:
        has_labels = any(isinstance(value, Factor | str) for value in values)
        if node.value == "%in%" or (node.value in ("==", "!=") and has_labels):
            return self.matches(node, values) != (node.value == "!=")
        numbers = [self.numeric(arg, value) for arg, value in zip(node.args, values, strict=True)]
        if node.kind == "sum":
            return reduce(np.add, numbers)
        operators = UNARY if node.kind == "unary" else OPERATORS
        if node.value not in operators:
            raise InputError(f"Cannot compute {node.text}: {node.value} has no meaning in arithmetic.")
        result = operators[node.value](*numbers)
        if result.dtype == bool and any(np.isnan(operand).any() for operand in numbers):
            return np.where(np.isnan(reduce(np.add, numbers)), np.nan, result)  # to be refused, not FALSE
        return result

    def matches(self, node: Node, values: list[Any]) -> Any:
        column, wanted = values[::-1] if isinstance(values[1], Factor) else values
        factor = self.factor(node, column)
        if isinstance(wanted, Factor):
            return np.array(factor.labels())[factor.codes] == np.array(wanted.labels())[wanted.codes]
        if self.fitting and not factor.declared:
            factor.check_spelling(next(arg.label for arg in node.args if arg.kind != "text"))
        return np.isin(factor.labels(), self.constant_labels(node, wanted))[factor.codes]

    def constant_labels(self, node: Node, value: Any) -> list[str]:
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | np.generic) for item in items):
            raise InputError(f'{node.text} needs labels written out, such as "a" or c("a", "b").')
        return [label_of(item) for item in items]

    def call(self, node: Node, values: list[Any]) -> Any:
        name = node.value
        if name not in FUNCTIONS:
            nearest = get_close_matches(name.split(".")[-1], FUNCTIONS, n=1)
            advice = (
                f"Did you mean {nearest[0]}()?" if nearest else "Compute a new column in the table first."
            )
            raise InputError(
                f"Formulas have no function {name}(). {advice} They have: {', '.join(FUNCTIONS)}."
            )
        if name == "c":
            return values
        if name in ELEMENTWISE:
            values = [self.numeric(arg, value) for arg, value in zip(node.args, values, strict=True)]
        pairs = list(zip(node.args, values, strict=True))
        positional = [value for arg, value in pairs if arg.kind != "keyword"]
        named = {arg.value: value for arg, value in pairs if arg.kind == "keyword" and arg.value != "na.rm"}
        if name in ("mean", "sd") and self.fitting and positional:
            self.finite(node.args[0], positional[0])  # or the rows at fault would be passed over
        try:
            if name in ELEMENTWISE:
                return ELEMENTWISE[name](*positional, **named)
            method = {"I": "identity", "as.factor": "declare", "factor": "declare"}.get(name, name)
            return getattr(self, method)(node, *positional, **named)
        except TypeError as error:
            raise InputError(
                f"Cannot compute {node.text}: {name}() does not take these arguments."
            ) from error

    def identity(self, node: Node, x: Any) -> Any:
        return x

    def factor(self, node: Node, x: Any) -> Factor:
        if isinstance(x, Factor):
            return x
        numbers = self.finite(node, x)
        if numbers.ndim > 1:
            raise InputError(f"{node.text} is categorical, so it must be the same in every data set.")
        return factor_of(numbers.astype(bool) if x.dtype == bool else numbers)

    def declare(self, node: Node, x: Any, levels: Any = None) -> Factor:
        factor = self.factor(node, x)
        if levels is None:
            return Factor(factor.codes, factor.levels, declared=True)
        wanted = self.constant_labels(node, levels)
        if unlisted := [label for label in factor.labels() if label not in wanted]:
            raise InputError(f"{node.text} leaves out {unlisted[0]!r}. List every level, or drop those rows.")
        return self.reordered(factor, wanted.index)

    def relevel(self, node: Node, x: Any, ref: Any) -> Factor:
        factor = self.factor(node, x)
        labels, reference = factor.labels(), self.constant_labels(node, [ref])[0]
        # As in R, a number is the position of the level, counting from 1.
        if not isinstance(ref, str) and ref in range(1, len(labels) + 1):
            reference = labels[int(ref) - 1]
        if self.fitting:
            factor.check_spelling(node.args[0].label)
            if reference not in labels:
                raise InputError(f"{node.text}: there is no level {reference!r}, only {labels[:20]}.")
        return self.reordered(factor, lambda label: label != reference)

    @staticmethod
    def reordered(factor: Factor, rank: Callable[[str], int]) -> Factor:
        order = np.argsort([rank(label) for label in factor.labels()], kind="stable")
        return Factor(order.argsort()[factor.codes], factor.levels[order], declared=True)

    def learn(self, node: Node, name: str, compute: Callable[[Floats], Floats], x: Floats) -> Floats:
        constants = self.learnt.setdefault(node, {})
        if name not in constants:
            constants[name] = compute(self.for_each_row(x))
        return constants[name]

    def mean(self, node: Node, x: Any) -> Floats:
        return self.learn(node, "mean", mean, self.numeric(node.args[0], x))

    def sd(self, node: Node, x: Any) -> Floats:
        return self.learn(node, "sd", spread, self.numeric(node.args[0], x) - self.mean(node, x))

    def scale(self, node: Node, x: Any, center: Any = np.True_, scale: Any = np.True_) -> Floats:
        """(x - mean) / sd. Either may be FALSE, or a number to use instead."""
        x = self.numeric(node.args[0], x)
        x = x - (self.mean(node, x) if center is np.True_ else self.numeric(node, center))
        if scale is np.False_:
            return x
        return x / (self.learn(node, "sd", spread, x) if scale is np.True_ else self.numeric(node, scale))

    def poly(self, node: Node, x: Any, degree: Any = 1.0, raw: Any = np.False_) -> Basis:
        """Orthonormal polynomials: q[k+1] is proportional to (x - a[k]) q[k] - b[k] q[k-1], a = sum(x q²)."""
        x = self.for_each_row(self.numeric(node.args[0], x))
        if not isinstance(degree, float) or degree not in range(1, MAX_DEGREE + 1):
            raise InputError(f"{node.text} needs one predictor, and a degree from 1 to {MAX_DEGREE}.")
        if self.numeric(node, raw).any():
            return tuple(x**power for power in range(1, int(degree) + 1))
        if node not in self.learnt and (np.count_nonzero(np.diff(np.sort(x)), axis=-1) < degree).any():
            raise InputError(f"{node.text} needs more than {degree:g} distinct values. Use a lower degree.")
        x = x - self.mean(node, x)
        previous, current = 0 * x, 1 + 0 * x
        basis = []
        for power in range(int(degree) + 1):
            length = np.sqrt(self.learn(node, f"length {power}", total, current**2))
            current = current / length
            basis.append(current)
            centre = self.learn(node, f"centre {power}", total, x * current**2)
            previous, current = current, (x - centre) * current - length * previous
        return tuple(basis[1:])
