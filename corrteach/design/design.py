"""The Design: the checked arrays that a model is fitted to, and the same arrays for other values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from corrteach.arrays import Floats, Ints
from corrteach.design.columns import Column, as_array, as_table, complete_rows, numbers_in
from corrteach.design.expressions import FACTOR_FUNCTIONS, Evaluator, Variable
from corrteach.design.factors import Factor
from corrteach.design.formula import Bar, columns_in
from corrteach.design.groups import RandomTerm, regrouped
from corrteach.design.matrix import Coding, FixedTerm, fixed_terms, model_matrix
from corrteach.design.new_values import read_like, recoded, replacements
from corrteach.design.syntax import Node, name_node
from corrteach.errors import InputError


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a Design needs to build its matrices again from other values."""

    fixed: tuple[Coding, ...]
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
    no_trials: int = 0  # how many of the rows dropped had no successes and no failures
    submodels: Mapping[str, "Design"] = field(default_factory=dict)  # of one-sided formulas, on these rows

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for coding in self.recipe.fixed for name in coding.columns)

    @cached_property
    def terms(self) -> tuple[FixedTerm, ...]:
        return fixed_terms(self.recipe.fixed, self.recipe.variables)

    @cached_property
    def frame(self) -> Mapping[str, NDArray[Any] | pd.Categorical]:
        """The columns of the table that the model uses, in the rows used."""
        return {name: as_array(column) for name, column in self.recipe.data.items()}

    @cached_property
    def levels(self) -> Mapping[str, pd.Index]:
        """The levels of each column that is a factor in the fixed part, or feeds one as labels."""
        levels, data = {}, self.recipe.data
        for node in dict.fromkeys(node for coding in self.recipe.fixed for node in coding.term):
            variable, source = self.recipe.variables[node], node
            while source.kind == "call" and source.value in ("I", *FACTOR_FUNCTIONS):
                source = source.args[0]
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
        return replace(
            self,
            X=rebuilt(recipe.fixed, self.X),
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

        The new rows need only the `extra` columns and the `submodels` that are named here.
        """
        own = self if random else replace(self, recipe=replace(self.recipe, bars=(), effects=()))
        others = {name: self.submodels[name] for name in submodels}
        table = as_table(new, *(design.formula for design in (self, *others.values())), *extra)
        needed = [name for design in (own, *others.values()) for name in design.recipe.columns()]
        columns = {name: read_like(self.recipe.data[name], table, name) for name in (*needed, *extra)}
        complete = complete_rows(columns, table.index)
        others = {name: design._on_rows(*complete, len(table), {}) for name, design in others.items()}
        return own._on_rows(*complete, len(table), others)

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
            X=model_matrix(recipe.fixed, variables, rows),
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
            recipe=replace(recipe, variables=variables, data=data),
        )

    def keeping(self, terms: Collection[str]) -> "Design":
        """The design with only these fixed terms. The intercept is the term "Intercept"."""
        names = [term.name for term in self.terms]
        if unknown := [name for name in terms if name not in names]:
            raise InputError(f"The model has no term {unknown[0]!r}. Its terms are: {', '.join(names)}.")
        kept = [
            j for term in self.terms if term.name in terms for j in range(len(self.columns))[term.columns]
        ]
        fixed = tuple(coding for coding in self.recipe.fixed if coding.name in terms)
        X = self.X.take(np.array(kept, dtype=np.intp), axis=2)
        return replace(self, X=X, recipe=replace(self.recipe, fixed=fixed))
