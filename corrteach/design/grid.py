"""The reference grid: the rows of the model matrix that give modelled means (Searle and others 1980)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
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
from corrteach.design.matrix import Coding, model_matrix
from corrteach.design.syntax import Node, name_node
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


def reference_grid(
    design: Design, factor: Names | None, by: Names, at: Mapping[str, Any] | None, *, slope: str | None = None
) -> Grid:
    """Each term is averaged over its own predictors only, so many factors make no huge grid.

    With `slope`, the rows are the derivatives with respect to that predictor, and `factor` may be None.
    """
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= takes predictors with their values, such as {{'x': [1, 2]}}; not {at!r}.")
    recipe, known = design.recipe, spellings(design)
    chosen = {_predictor(name, known): wanted for name, wanted in (at or {}).items()}
    varied, per = (None, None) if slope is None else _slope_on(design, slope)
    own, within = (
        _predictors(names, known) for names in (() if one is None else one for one in (factor, by))
    )
    own, within = (
        [name if name in chosen else _stand_in(name, design) for name in one] for one in (own, within)
    )
    if varied and factor is None:
        own = [varied]
    elif varied and varied not in own + within and np.size(chosen.get(varied, ())) > 1:
        within = [*within, varied]  # slopes at several places are not averaged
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

    def columns(coding: Coding | None, table: pd.DataFrame) -> Floats:
        if coding is None:
            return _evaluator(design, recipe.offsets, table).summed(recipe.offsets).T
        variables = {node: _variable(design, node, table, is_made=node in made) for node in coding.term}
        return model_matrix([coding], variables, len(table))[0]

    blocks = []
    block: Any
    for coding in (*recipe.fixed, None):  # the offset comes last
        needed = [*named, *sources(coding.term if coding else recipe.offsets), *([varied] if varied else [])]
        table = crossed(list(dict.fromkeys(needed))).to_frame(index=False)
        if varied and per:
            sides = _either_side(design, table, varied)
            low, high = (_evaluator(design, [per], side).numbers(per) for side in sides)
            block = (columns(coding, sides[1]) - columns(coding, sides[0])) / (high - low)[:, None]
        else:
            block = columns(coding, table)
        blocks.append(block.reshape(count, -1, block.shape[1]).mean(1))
    index = crossed(named) if len(named) > 1 else crossed(named).get_level_values(0)
    others = {name: one for name, one in values.items() if name not in named}
    rows = np.hstack(blocks)
    return Grid(index, crossed(own), rows[:, :-1], rows[:, -1], others)


def whole_grid(design: Design, grid: Grid) -> pd.DataFrame:
    """New rows to predict for: the grid's own, each crossed with the values of all the other predictors."""
    if made := [name for name in [*grid.index.names, *grid.others] if name not in design.frame]:
        raise InputError(f"To predict at each level of {made[0]}, make it a column of the table, and refit.")
    recipes = [one.recipe for one in (design, *design.submodels.values())]
    nodes = [node for recipe in recipes for node in (*recipe.predictors(), *recipe.offsets)]
    values = {name: grid.index.unique(name) for name in grid.index.names} | dict(grid.others)
    values |= {
        name: _values(design, name, {}) for name in columns_in(nodes, design.frame) if name not in values
    }
    check_rows(prod(map(len, values.values())), "Choose some levels of the other factors with at=.")
    return pd.MultiIndex.from_product(values.values(), names=list(values)).to_frame(index=False)


def exposure(design: Design, grid: Grid) -> str:
    """Words such as " at area = 2", for the numbers in an offset that the grid holds."""
    places = []
    for name in columns_in(design.recipe.offsets, design.frame):
        if name in grid.others and (values := grid.others[name]).dtype.kind in "iuf":
            listed = " and ".join(f"{value:.3g}" for value in values)
            places.append(f"{name} = {listed}" if len(values) == 1 else f"the average of {name} = {listed}")
    return f" at {', '.join(places)}" if places else ""


def held_offsets(design: Design, grid: Grid) -> Floats:
    """Each row's offset, were the predictors that the grid does not name held as they are there."""
    offsets = design.recipe.offsets
    names = columns_in(offsets, design.frame)
    table = pd.DataFrame({name: design.frame[name] for name in names}, range(len(design.y)))
    held = [name for name in names if name in grid.others]
    cells = product(*(grid.others[name] for name in held))
    tables = (table.assign(**dict(zip(held, cell, strict=True))) for cell in cells)
    return np.mean([_evaluator(design, offsets, one).summed(offsets)[0] for one in tables], axis=0)


def measurement(design: Design, name: str) -> str | None:
    """The numeric column behind "mass" or "log(mass)"; None if the model takes it as a factor."""
    for node in [*_variables(design), *design.recipe.offsets]:
        columns = columns_in([node], design.recipe.data)
        column = columns[0] if len(columns) == 1 and _unspaced(node.label) == _unspaced(name) else name
        is_factor = node in design.recipe.variables and _is_discrete(design, node)
        if column in columns and not is_factor and len(_values(design, column, {})) == 1:
            return column
    return None


def is_logged(design: Design, column: str) -> bool:
    """Whether the formula takes the logarithm of this column."""
    calls = (inner for node in _variables(design) for inner in node.walk() if inner.kind == "call")
    return any(call.value in ("log", "log2", "log10") and call.args[0].label == column for call in calls)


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


def _slope_on(design: Design, name: object) -> tuple[str, Node]:
    """The column that is varied for a slope, and the expression of whose units the slope is."""
    numeric: dict[str, tuple[str, Node]] = {}
    for node in _variables(design):
        variable, columns = design.recipe.variables[node], columns_in([node], design.recipe.data)
        if not isinstance(variable, Factor):
            for column in columns:
                if column not in design.levels and design.frame[column].dtype == float:
                    numeric.setdefault(column, (column, name_node(column)))
                    if len(variable) == len(columns) == 1:
                        numeric[node.label] = (column, node)
    for spelling, found in numeric.items():
        if isinstance(name, str) and _unspaced(spelling) == _unspaced(name):
            return found
    raise InputError(
        f"{shown(name)} is not a numeric predictor of this model, so it has no slope. "
        f"The model has: {', '.join(numeric) or 'none'}."
    )


def _either_side(design: Design, table: pd.DataFrame, column: str) -> list[pd.DataFrame]:
    """The table with a column a little lower and a little higher. Positive values stay positive."""
    seen, values = np.asarray(design.frame[column], dtype=float), table[column].to_numpy(dtype=float)
    step = 1e-4 * np.where((values > 0) & (seen.min() >= 0), np.minimum(values, seen.std()), seen.std())
    return [table.assign(**{column: values + side * step}) for side in (-1, 1)]


def _unspaced(name: str) -> str:
    return "".join(name.split()).strip("`")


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
    whole = _unspaced(names) in map(_unspaced, known)
    return [_predictor(name, known) for name in ([names] if whole else names.replace("*", ":").split(":"))]


def _predictor(name: object, known: Mapping[str, str]) -> str:
    if isinstance(name, str):
        unspaced = {_unspaced(spelling): predictor for spelling, predictor in known.items()}
        if found := known.get(name) or unspaced.get(_unspaced(name)):
            return found
    raise InputError(
        f"{shown(name)} is not a fixed predictor of this model, which has: "
        f"{', '.join(dict.fromkeys(known.values())) or 'none'}. Give one's name, in quotes."
    )
