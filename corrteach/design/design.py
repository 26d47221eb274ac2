"""The Design: the checked arrays that a model is fitted to, and the same arrays for other values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from corrteach.arrays import Floats, Ints
from corrteach.design.columns import (
    Column,
    as_array,
    as_table,
    complete_rows,
    is_logical,
    named_column,
    numbers_in,
    read_labels,
    read_values,
)
from corrteach.design.expressions import FACTOR_FUNCTIONS, Evaluator, Variable
from corrteach.design.factors import Factor
from corrteach.design.formula import Bar, columns_in, unwrapped
from corrteach.design.groups import RandomTerm, regrouped
from corrteach.design.matrix import Aliases, Coding, FixedTerm, fixed_terms, model_matrix, without_columns
from corrteach.design.notes import Dropped, on_aliases, on_text
from corrteach.design.syntax import Node, name_node
from corrteach.errors import InputError


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a Design needs to build its matrices again from other values."""

    response: tuple[Node, ...]
    fixed: tuple[Coding, ...]  # with every column, even those that are `aliases`
    aliases: Aliases | None
    offsets: tuple[Node, ...]
    bars: tuple[Bar, ...]
    effects: tuple[tuple[Coding, ...], ...]  # for each bar
    variables: Mapping[Node, Variable]
    data: Mapping[str, Column]
    learnt: dict[Node, dict[str, Floats]]

    def predictors(self) -> list[Node]:
        codings = (coding for block in (self.fixed, *self.effects) for coding in block)
        return list(dict.fromkeys(node for coding in codings for node in coding.term))

    def groups(self) -> list[str]:
        return [part.column for bar in self.bars for part in bar.parts]

    def estimated(self) -> tuple[Coding, ...]:
        """The fixed terms with the columns that have a coefficient."""
        return without_columns(self.fixed, self.aliases.names) if self.aliases else self.fixed

    def thinned(self, whole: Floats) -> Floats:
        """Rows of the whole matrix without its aliases. A row that cannot be estimated is NaN."""
        if not self.aliases:
            return whole
        return np.where(
            self.aliases.estimable(whole)[..., None], whole.compress(self.aliases.kept, -1), np.nan
        )

    def columns(self) -> list[str]:
        """The columns of a table that the right side of the formula reads."""
        return columns_in([*self.predictors(), *self.offsets], self.data) + self.groups()


@dataclass(frozen=True, eq=False)
class Design:
    """The response, model matrix and random terms of one model.

    The first axis of `X`, `offset` and the random terms' `values` runs over data sets, and has length 1
    when they all share it.
    """

    formula: str
    response: str
    y: Floats  # (rows,); the successes for cbind()
    trials: Floats | None  # successes + failures for cbind()
    response_levels: tuple[str, str] | None  # the labels that became 0 and 1
    X: Floats  # (sets, rows, p)
    offset: Floats  # (sets, rows)
    random: tuple[RandomTerm, ...]
    positions: Ints  # of the rows used, in the caller's table
    index: pd.Index
    dropped: int
    recipe: Recipe = field(repr=False)
    source: pd.DataFrame = field(repr=False)  # the rows used, whole, for checks that name other columns
    no_trials: int = 0  # how many of the rows dropped had no successes and no failures
    submodels: Mapping[str, "Design"] = field(default_factory=dict)  # of one-sided formulas, on these rows
    left_out: Dropped | None = field(default=None, repr=False)

    @property
    def written(self) -> str:
        """The formula, and those of its other parts."""
        return ", ".join([self.formula, *(f"{name} {one.formula}" for name, one in self.submodels.items())])

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the printed fit: which rows were dropped, and what became of the terms."""
        recipe = self.recipe
        dropped = self.left_out.notes({*recipe.groups(), *self.levels}) if self.left_out else ()
        others = (f"In {name}=: {note}" for name, one in self.submodels.items() for note in one.notes)
        return (*dropped, *on_text(recipe.variables), *self.inestimable, *others)

    @property
    def inestimable(self) -> tuple[str, ...]:
        """The notes on terms that lost columns to empty cells, which every result of the fit should carry."""
        recipe = self.recipe
        return tuple(on_aliases(recipe.aliases, recipe.fixed, recipe.variables)) if recipe.aliases else ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for coding in self.recipe.estimated() for name in coding.columns)

    @cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        return fixed_terms(self.recipe.estimated(), self.recipe.variables)

    @cached_property
    def frame(self) -> Mapping[str, NDArray[Any] | pd.Categorical]:
        """The columns of the table that the model uses, in the rows used."""
        return {name: as_array(column) for name, column in self.recipe.data.items()}

    @cached_property
    def levels(self) -> Mapping[str, pd.Index]:
        """The levels of each column that is a factor in the fixed part, or feeds one as labels."""
        levels, data = {}, self.recipe.data
        for node in dict.fromkeys(node for coding in self.recipe.fixed for node in coding.term):
            variable, source = self.recipe.variables[node], unwrapped(node, ("I", *FACTOR_FUNCTIONS))
            if source.kind == "name" and isinstance(variable, Factor):
                levels[source.value] = pd.Index(variable.levels)
            elif node.kind != "name":
                for name in columns_in([node], data):
                    if isinstance(column := data[name], Factor):
                        levels.setdefault(name, pd.Index(column.levels))
        return levels

    def numbers(self, column: str) -> Floats:
        """An `extra` column that must be finite numbers, such as sampling variances."""
        values = self.recipe.data[column]
        if isinstance(values, Factor):
            numeric = values.levels.dtype != object
            values = values.levels[values.codes] if numeric else numbers_in(values, column, self.index)
        return Evaluator({column: values}, self.index, {}).numbers(name_node(column))

    def with_predictors(self, data: Mapping[str, ArrayLike]) -> "Design":
        """The design with other values, of shape (rows,) or (sets, rows), for some numeric predictors.

        scale() and poly() start afresh in each data set, as they would in a fit of its own.
        """
        recipes = [design.recipe for design in (self, *self.submodels.values())]
        nodes = [node for recipe in recipes for node in (*recipe.predictors(), *recipe.offsets)]
        return self._replacing(replacements(data, self.recipe.data, nodes, self.recipe.groups(), len(self.y)))

    def _replacing(self, changed: Mapping[str, Floats]) -> "Design":
        recipe, rows = self.recipe, len(self.y)

        def is_affected(nodes: Iterable[Node]) -> bool:
            return any(name in changed for name in columns_in(nodes, recipe.data))

        def rebuilt(codings: Sequence[Coding], matrix: Floats) -> Floats:
            affected = is_affected(node for coding in codings for node in coding.term)
            return model_matrix(codings, variables, rows) if affected else matrix

        learnt = {node: constants for node, constants in recipe.learnt.items() if not is_affected([node])}
        evaluator = Evaluator({**recipe.data, **changed}, self.index, learnt)
        variables = dict(recipe.variables)
        variables |= {node: evaluator.variable(node) for node in recipe.predictors() if is_affected([node])}
        X = rebuilt(recipe.fixed, self.X)
        return replace(
            self,
            X=X.compress(recipe.aliases.kept, axis=2) if recipe.aliases and X is not self.X else X,
            offset=evaluator.summed(recipe.offsets) if is_affected(recipe.offsets) else self.offset,
            random=tuple(
                replace(term, values=rebuilt(effects, term.values))
                for term, effects in zip(self.random, recipe.effects, strict=True)
            ),
            recipe=replace(recipe, variables=variables, data=evaluator.data, learnt=learnt),
            submodels={name: design._replacing(changed) for name, design in self.submodels.items()},
        )

    def for_table(
        self, new: object, *, random: bool, extra: Sequence[str] = (), submodels: Collection[str] = ()
    ) -> "Design":
        """The same columns and levels on new rows, to predict. Rows with missing values are left out.

        The new rows need only the `extra` columns and the `submodels` that are named here. A row of X that
        the data cannot estimate, as in an empty cell, is NaN.
        """
        own = self if random else replace(self, recipe=replace(self.recipe, bars=(), effects=()))
        others = {name: self.submodels[name] for name in submodels}
        table = as_table(new, *(design.formula for design in (self, *others.values())), *extra)
        needed = [name for design in (own, *others.values()) for name in design.recipe.columns()]
        columns = {name: read_like(self.recipe.data[name], table, name) for name in (*needed, *extra)}
        complete = complete_rows(columns, table.index)
        others = {name: design._on_rows(*complete, len(table), {}) for name, design in others.items()}
        return replace(own._on_rows(*complete, len(table), others), source=table.iloc[complete[0]])

    def _on_rows(
        self,
        positions: Ints,
        index: pd.Index,
        data: Mapping[str, Column],
        given: int,
        submodels: Mapping[str, "Design"],
    ) -> "Design":
        recipe, nodes, rows = self.recipe, self.recipe.predictors(), len(positions)
        evaluator = Evaluator(data, index, recipe.learnt, fitting=False)
        variables = {node: recoded(node, evaluator.variable(node), recipe.variables[node]) for node in nodes}
        return replace(
            self,
            y=np.full(rows, np.nan),
            trials=None,
            X=recipe.thinned(model_matrix(recipe.fixed, variables, rows)),
            offset=evaluator.summed(recipe.offsets),
            random=tuple(
                replace(
                    regrouped(term, bar, recipe.data, data), values=model_matrix(effects, variables, rows)
                )
                for term, bar, effects in zip(self.random, recipe.bars, recipe.effects, strict=False)
            ),
            positions=positions,
            index=index,
            dropped=given - rows,
            submodels=submodels,
            left_out=None,
            recipe=replace(recipe, variables=variables, data=data),
        )

    def with_terms_of(self, submodel: str) -> "Design":
        """Only for a grid of predictors: as if the terms of that formula were this one's too."""
        own, other = self.recipe, self.submodels[submodel].recipe
        both = replace(
            own,
            fixed=own.fixed + other.fixed,
            offsets=own.offsets + other.offsets,
            variables={**own.variables, **other.variables},
        )
        return replace(self, recipe=both)

    def keeping(self, terms: Collection[str]) -> "Design":
        """The design with only these fixed terms. The intercept is the term "Intercept"."""
        names = [term.name for term in self.terms]
        if unknown := [name for name in terms if name not in names]:
            raise InputError(f"The model has no term {unknown[0]!r}. Its terms are: {', '.join(names)}.")
        kept = [
            j for term in self.terms if term.name in terms for j in range(len(self.columns))[term.columns]
        ]
        recipe = self.recipe
        fixed = tuple(coding for coding in recipe.fixed if coding.name in terms)
        aliases = recipe.aliases and recipe.aliases.among(
            np.array([coding.name in terms for coding in recipe.fixed for _ in coding.columns])
        )
        X = self.X.take(np.array(kept, dtype=np.intp), axis=2)
        return replace(self, X=X, recipe=replace(recipe, fixed=fixed, aliases=aliases))

    def holding(self, weights: Floats, value: float) -> "Design":
        """The design under the constraint weights·β = value, with one coefficient fewer, to be refitted."""
        solved = np.abs(weights).argmax()
        column = self.X[..., solved] / weights[solved]
        X = np.delete(self.X - column[..., None] * weights, solved, axis=2)
        free = Coding("free", (), (), self.columns[:solved] + self.columns[solved + 1 :])
        recipe = replace(self.recipe, fixed=(free,), aliases=None)
        return replace(self, X=np.ascontiguousarray(X), offset=self.offset + value * column, recipe=recipe)


def replacements(
    data: Mapping[str, ArrayLike],
    fitted: Mapping[str, Column],
    nodes: Sequence[Node],
    groups: Collection[str],
    rows: int,
) -> dict[str, Floats]:
    """Checked copies of the new values for numeric columns that the expressions `nodes` read."""
    if not isinstance(data, Mapping | pd.DataFrame):
        raise InputError(
            f"New predictors go in a dict, such as {{'x': values}}, not a {type(data).__name__}."
        )
    predictors = columns_in(nodes, fitted)
    calls = (inner for node in nodes for inner in node.walk() if inner.kind == "call")
    labels = {*groups, *columns_in((call for call in calls if call.value in FACTOR_FUNCTIONS), fitted)}
    numeric = [
        name
        for name in predictors
        if name not in labels and isinstance(column := fitted[name], np.ndarray) and column.dtype != bool
    ]
    changed = {}
    for name, values in data.items():
        if name not in numeric:
            role = (
                "a grouping column" if name in groups else "categorical" if name in predictors else "not one"
            )
            raise InputError(
                f"Only numeric predictors can be replaced, and {name!r} is {role}. "
                f"This model has: {', '.join(numeric) or 'none'}."
            )
        try:
            array = np.array(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The new values of {name} must be an array of numbers ({error}).") from error
        if array.ndim not in (1, 2) or array.shape[-1] != rows or not array.size:
            raise InputError(
                f"The new values of {name} have shape {array.shape}. The fit used {rows} rows, "
                f"so the shape must be ({rows},) or (data sets, {rows})."
            )
        if not np.isfinite(array).all():
            place = np.argwhere(~np.isfinite(array))[0].tolist()
            raise InputError(
                f"The new values of {name} must be finite, but {name}{place} is {array[*place]}."
            )
        changed[name] = array
    merged = {**fitted, **changed}
    sets = {
        name: len(a) for name, a in merged.items() if isinstance(a, np.ndarray) and a.ndim == 2 and len(a) > 1
    }
    if len(set(sets.values())) > 1:
        raise InputError(f"The new predictors must have the same number of data sets, but have {sets}.")
    return {name: array[0] if array.shape == (1, rows) else array for name, array in changed.items()}


def read_like(fitted: Column, table: pd.DataFrame, name: str) -> Column:
    """A column of new rows, read as the same kind of thing as in the fit."""
    raw = named_column(table, name)
    if isinstance(fitted, Factor):
        return read_labels(raw, name)
    column = read_values(raw, name, table.index)
    if isinstance(column, Factor) and not is_logical(column):
        return numbers_in(column, name, table.index)
    return column


def recoded(node: Node, new: Variable, fitted: Variable) -> Variable:
    """A variable of new rows, with the levels that it had in the fit."""
    if not isinstance(fitted, Factor):
        return (new.codes.astype(float),) if isinstance(new, Factor) else new
    if not isinstance(new, Factor):  # 0 and 1 given for a column of FALSE and TRUE
        if not np.isin(new[0], (0, 1)).all():
            raise InputError(f"{node.label} must be True or False, as it was in the fit.")
        return replace(fitted, codes=new[0].astype(np.intp))
    codes = new.codes_in(fitted)
    if (codes < 0).any():
        unseen = new.labels()[new.codes[codes < 0][0]]
        raise InputError(
            f"{node.label} has the level {unseen!r}, which the fit did not see, so its effect is unknown. "
            f"The fitted levels are: {', '.join(fitted.labels()[:20])}."
        )
    return replace(fitted, codes=codes)
