"""The reference grid: the rows of the model matrix that give modelled means (Searle and others 1980)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import shown
from corrteach.arrays import Floats
from corrteach.design.columns import select
from corrteach.design.design import Design, read_like, recoded
from corrteach.design.expressions import FACTOR_FUNCTIONS, Evaluator, Variable
from corrteach.design.factors import Factor, factor_of, label_of, loose
from corrteach.design.formula import columns_in, unwrapped
from corrteach.design.matrix import model_matrix
from corrteach.design.syntax import Node
from corrteach.errors import InputError

Names = str | Sequence[str]
MOST_ROWS = 20_000


@dataclass(frozen=True)
class Grid:
    """The row of the whole model matrix, aliases and all, and the offset, that give each mean."""

    index: pd.Index  # the levels of `by`, then those of the factor
    cells: pd.MultiIndex  # the factor's alone
    X: Floats
    offset: Floats
    others: Mapping[str, pd.Index]  # the values of the predictors that are held, or averaged over


def reference_grid(design: Design, factor: Names, by: Names, at: Mapping[str, Any] | None) -> Grid:
    """Each term is averaged over its own predictors only, so many factors make no huge grid."""
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= takes predictors with their values, such as {{'x': [1, 2]}}; not {at!r}.")
    recipe, known = design.recipe, spellings(design)
    chosen = {_predictor(name, known): wanted for name, wanted in (at or {}).items()}
    own, within = (_predictors(names, known) for names in (factor, by or ()))
    own, within = (
        [name if name in chosen else _stand_in(name, design) for name in one] for one in (own, within)
    )
    named = within + own
    if not own or len(set(named)) < len(named):
        raise InputError('Name each predictor once, as in means(fit, "treatment", by="sex").')
    made = _made_factors(design, {*named, *chosen})

    def sources(nodes: Sequence[Node]) -> list[str]:
        lists = ([node.label] if node in made else columns_in([node], recipe.data) for node in nodes)
        return [name for names in lists for name in names]

    everything = dict.fromkeys([*named, *sources([*_variables(design), *recipe.offsets])])
    values = {name: _values(design, name, chosen) for name in everything}
    count = prod(len(values[name]) for name in named)
    check_rows(count, "Name fewer factors, or choose some of their levels with at=.")

    def crossed(names: Sequence[str]) -> pd.MultiIndex:
        return pd.MultiIndex.from_product([values[name] for name in names], names=names)

    def table_for(nodes: Sequence[Node]) -> pd.DataFrame:
        return crossed(list(dict.fromkeys(named + sources(nodes)))).to_frame(index=False)

    blocks = [np.empty((count, 0))]
    for coding in recipe.fixed:
        table = table_for(coding.term)
        variables = {node: _variable(design, node, table, is_made=node in made) for node in coding.term}
        blocks.append(
            model_matrix([coding], variables, len(table)).reshape(count, -1, len(coding.columns)).mean(1)
        )
    offset = _evaluator(design, recipe.offsets, table_for(recipe.offsets)).summed(recipe.offsets)
    index = crossed(named) if len(named) > 1 else crossed(named).get_level_values(0)
    others = {name: one for name, one in values.items() if name not in named}
    return Grid(index, crossed(own), np.hstack(blocks), offset.reshape(count, -1).mean(1), others)


def observed_values(design: Design, name: str) -> pd.Index:
    """Each row's value of a column, or of a variable that the formula makes."""
    if name in design.frame:
        return pd.Index(design.frame[name])
    (variable,) = (design.recipe.variables[node] for node in _variables(design) if node.label == name)
    return pd.Index(variable.levels[variable.codes] if isinstance(variable, Factor) else variable[0])


def spellings(design: Design) -> dict[str, str]:
    """The name of each predictor in tables, under each way to write it: "year" for "factor(year)" too."""
    variables = _variables(design)
    known = {name: name for name in columns_in([*variables, *design.recipe.offsets], design.recipe.data)}
    for node in variables:
        if _is_discrete(design, node):
            column = unwrapped(node, ("I", *FACTOR_FUNCTIONS))
            known.setdefault(node.label, column.value if column.kind == "name" else node.label)
    return known


def position_of(label: str, labels: list[str], option: str) -> int:
    matches = [j for j, other in enumerate(labels) if loose(other) == loose(label)]
    if label not in labels and len(matches) != 1:
        raise InputError(f"{option} is {label!r}, which is not one of the levels: {', '.join(labels[:20])}.")
    return labels.index(label) if label in labels else matches[0]


def check_rows(rows: int, advice: str) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"That table would have {rows:,} rows; the limit is {MOST_ROWS:,}. {advice}")


def _variables(design: Design) -> list[Node]:
    return list(dict.fromkeys(node for coding in design.recipe.fixed for node in coding.term))


def _is_discrete(design: Design, node: Node) -> bool:
    """As in emmeans, numbers with only two values count as a factor."""
    variable = design.recipe.variables[node]
    return isinstance(variable, Factor) or (len(variable) == 1 and len(pd.unique(variable[0].ravel())) <= 2)


def _made_factors(design: Design, named: set[str]) -> list[Node]:
    """Factors such as I(area > 1), which have levels of their own, as if they were columns of the table.

    They follow from their columns instead where the caller names one, or where all are factors of the model.
    """
    columns = {node: unwrapped(node, ("I", *FACTOR_FUNCTIONS)) for node in _variables(design)}
    discrete = {node: column for node, column in columns.items() if _is_discrete(design, node)}
    factors = {column.value for column in discrete.values() if column.kind == "name"}
    made = []
    for node, column in discrete.items():
        sources = set(columns_in([node], design.recipe.data))
        if column.kind != "name" and (node.label in named or not (sources & named or sources <= factors)):
            made.append(node)
    return made


def _stand_in(name: str, design: Design) -> str:
    """A measurement that the model knows only through one factor, such as I(area > 1), means that factor."""
    users = [node for node in _variables(design) if name in columns_in([node], design.recipe.data)]
    if len(users) == 1 and users[0] in _made_factors(design, set()) and len(_values(design, name, {})) == 1:
        return users[0].label
    return name


def _values(design: Design, name: str, chosen: Mapping[str, Any]) -> pd.Index:
    """The values that `at=` chose; or else a factor's levels, or a measurement's mean."""
    levels = design.levels.get(name)
    for node, variable in design.recipe.variables.items():
        if node.label == name and name not in design.frame and isinstance(variable, Factor):
            levels = pd.Index(variable.levels)
    if name not in chosen:
        if levels is not None:
            return levels
        seen = observed_values(design, name)
        distinct = seen.unique().sort_values()
        return distinct if len(distinct) <= 2 or seen.dtype.kind not in "iuf" else pd.Index([np.mean(seen)])
    wanted = pd.Index(np.ravel(chosen[name])).unique()
    if wanted.empty:
        raise InputError(f"at[{name!r}] is empty. Give one or more values.")
    if levels is not None:
        labels = list(map(label_of, levels))
        return levels[[position_of(label_of(one), labels, f"at[{name!r}]") for one in wanted]]
    if wanted.dtype.kind not in "biuf" or not np.isfinite(wanted).all():
        raise InputError(f"at[{name!r}] must be one or more numbers; not {chosen[name]!r}.")
    return wanted


def _evaluator(design: Design, nodes: Sequence[Node], table: pd.DataFrame) -> Evaluator:
    recipe = design.recipe
    columns = {name: read_like(recipe.data[name], table, name) for name in columns_in(nodes, recipe.data)}
    data = {name: select(column, None) for name, column in columns.items()}
    return Evaluator(data, table.index, recipe.learnt, fitting=False)


def _variable(design: Design, node: Node, table: pd.DataFrame, *, is_made: bool) -> Variable:
    fitted = design.recipe.variables[node]
    if not is_made:
        return recoded(node, _evaluator(design, [node], table).variable(node), fitted)
    values = table[node.label].to_numpy()
    return recoded(node, factor_of(values), fitted) if isinstance(fitted, Factor) else (values.astype(float),)


def _predictors(names: Names, known: Mapping[str, str]) -> list[str]:
    if not isinstance(names, str):
        return [_predictor(name, known) for name in (names if isinstance(names, list | tuple) else [names])]
    whole = "".join(names.split()) in {"".join(name.split()) for name in known}
    return [_predictor(name, known) for name in ([names] if whole else names.replace("*", ":").split(":"))]


def _predictor(name: object, known: Mapping[str, str]) -> str:
    if isinstance(name, str):
        unspaced = {"".join(spelling.split()): predictor for spelling, predictor in known.items()}
        if found := known.get(name) or unspaced.get("".join(name.split()).strip("`")):
            return found
    raise InputError(
        f"{shown(name)} is not a fixed predictor of this model, which has: "
        f"{', '.join(dict.fromkeys(known.values())) or 'none'}. Give one's name, in quotes."
    )
