"""Modelled means of the levels of a factor, and the contrasts between them (Searle and others 1980)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arguments import checked_level, choose, shown
from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.design.factors import label_of, loose
from corrteach.design.formula import columns_in
from corrteach.design.syntax import Node, Parser
from corrteach.errors import InputError
from corrteach.inference.multiplicity import ADJUSTMENTS, adjusted
from corrteach.inference.tables import Table, check_fit
from corrteach.models.prediction import contrast_df
from corrteach.models.results import Fit
from corrteach.solvers.families import IDENTITY, LOGIT, Link

Names = str | Sequence[str]
MOST_ROWS = 20_000


def means(
    fit: Fit,
    factor: Names,
    *,
    by: Names = (),
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    level: float = 0.95,
) -> pd.DataFrame:
    """The modelled mean of each level of `factor`, with its `se`, `df` and interval, as R's emmeans gives it.

    Other factors are averaged over with equal weights, numeric predictors are held at their means, and random
    effects are zero. `by` gives the means within each level of another factor. `at={"x": [1, 2]}` chooses the
    values of any predictor; `at={"area": 1}` turns counts with `offset(log(area))` into counts per unit area.

    The averaging is done on the link scale, which `scale="link"` reports. Otherwise the results are carried
    back through the link, or through a log, square root, logit or arcsine of the response in the formula.
    """
    grid = reference_grid(fit, factor, by, at)
    link = response_scale(fit) if choose("scale", scale, ["response", "link"]) == "response" else IDENTITY
    eta, se, df = _estimate(fit, grid.X, grid.offset)
    reach = special.stdtrit(df, (1 + checked_level(level)) / 2)
    return Table(_carried_back(link, eta, se, df, reach), grid.index)


def contrasts(
    fit: Fit,
    factor: Names,
    *,
    ref: Any = None,
    by: Names = (),
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    adjust: str = "tukey",
    level: float = 0.95,
) -> pd.DataFrame:
    """Compare the `means` of all pairs of levels, or of each level with the level `ref`.

    On a log scale the contrasts are ratios ("b / a"), and on a logit scale odds ratios. Otherwise, or with
    `scale="link"`, they are differences ("b - a") on the scale of the linear predictor. The name of the index
    says which.

    P-values and intervals allow for the number of comparisons within each level of `by`. `adjust` is "tukey",
    "dunnett", "sidak", "bonferroni", "holm", "fdr" or "none". Tukey's method is for all pairs: with `ref` it
    gives way to Šidák's, as in emmeans.
    """
    grid, adjust = reference_grid(fit, factor, by, at), choose("adjustment", adjust, ADJUSTMENTS)
    labels = [" ".join(map(label_of, cell)) for cell in grid.cells]
    if len(labels) < 2:
        name = grid.cells.names[0]
        raise InputError(f"{name} has one value here. Choose two or more, as in at={{{name!r}: [1, 2]}}.")
    families = len(grid.index) // len(labels)
    if ref is None:
        if adjust == "dunnett":
            raise InputError('adjust="dunnett" compares each level with a control. Name the control in ref=.')
        _check_size(families * len(labels) * (len(labels) - 1) // 2, "Compare with one level, using ref=.")
        pairs = list(combinations(range(len(labels)), 2))
    else:
        base = _position(" ".join(map(label_of, ref if isinstance(ref, tuple) else [ref])), labels, "ref")
        pairs = [(base, other) for other in range(len(labels)) if other != base]
        adjust = "sidak" if adjust == "tukey" else adjust
    first, second = (len(labels) * np.arange(families)[:, None] + np.array(pairs).T[:, None]).reshape(2, -1)
    eta, se, df = _estimate(fit, grid.X[second] - grid.X[first], grid.offset[second] - grid.offset[first])
    if not se.all():
        raise InputError(f"No coefficient of {fit.formula} tells some of these levels apart: they are equal.")
    pvalue, reach = adjusted(
        adjust, (eta / se).reshape(families, -1), df.reshape(families, -1), checked_level(level)
    )
    kind, link = _contrast_scale(response_scale(fit), choose("scale", scale, ["response", "link"]))
    sign = "-" if link is IDENTITY else "/"
    index = pd.Index([f"{labels[b]} {sign} {labels[a]}" for a, b in pairs] * families, name=kind)
    if within := grid.index.names[: -grid.cells.nlevels]:
        index = pd.MultiIndex.from_arrays(
            [*(grid.index.get_level_values(name)[first] for name in within), index]
        )
    columns = _carried_back(link, eta, se, df, reach.ravel())
    return Table(columns | {"statistic": eta / se, "pvalue": pvalue.ravel()}, index)


@dataclass(frozen=True)
class Grid:
    """The row of the model matrix, and the offset, that give each mean."""

    index: pd.Index  # the levels of `by`, then those of the factor
    cells: pd.MultiIndex  # the factor's alone
    X: Floats
    offset: Floats


def reference_grid(fit: Fit, factor: Names, by: Names, at: Mapping[str, Any] | None) -> Grid:
    """Each term is averaged over its own predictors only, so many factors make no huge grid."""
    check_fit(fit, "A table of means or contrasts")
    design = fit.model.design
    values = _reference_values(design, at)
    own, within = _predictors(factor, values), _predictors(by or (), values)
    named = within + own
    if not own or len(set(named)) < len(named):
        raise InputError('Name each predictor once, as in means(fit, "treatment", by="sex").')
    count = prod(len(values[name]) for name in named)
    _check_size(count, "Name fewer factors, or choose some of their levels with at=.")

    def crossed(names: Sequence[str]) -> pd.MultiIndex:
        return pd.MultiIndex.from_product([values[name] for name in names], names=names)

    def rows_for(nodes: Sequence[Node]) -> Design:
        varied = list(dict.fromkeys(named + columns_in(nodes, design.recipe.data)))
        held = {name: column[0] for name, column in values.items() if name not in varied}
        return design.for_table(crossed(varied).to_frame(index=False).assign(**held), random=False)

    X = np.empty((count, len(design.columns)))
    for coding, term in zip(design.recipe.fixed, design.terms, strict=True):
        block = rows_for(coding.term).X[0, :, term.columns]
        X[:, term.columns] = block.reshape(count, -1, block.shape[1]).mean(1)
    offset = rows_for(design.recipe.offsets).offset.reshape(count, -1).mean(1)
    index = crossed(named)
    return Grid(index if len(named) > 1 else index.get_level_values(0), crossed(own), X, offset)


def response_scale(fit: Fit) -> Link:
    """The way from the data's own units to the linear predictor: the link, or the formula's transform."""
    model = fit.model
    if model.link is not IDENTITY:
        return model.link
    node, calls = Parser(fit.formula).sides()[1], []
    while node.kind in ("call", "()") and len(node.args) == 1:
        calls += [node.value] * (node.kind == "call" and node.value != "I")
        node = node.args[0]
    parts = node.args if node.kind == "sum" else (node,)
    shift = sum(float(part.value) for part in parts if part.kind == "number")
    name = " of ".join(calls)
    if name == "log1p":
        name, shift = "log", shift + 1
    if name not in _TRANSFORMS:
        return IDENTITY
    link = _TRANSFORMS[name]
    name += f"(y + {shift:g})" * (shift != 0)  # a ratio of y + 1 is no ratio of y, so it stays a difference
    return Link(name, lambda y: link.of(y + shift), lambda eta: link.inverse(eta) - shift, link.slope)


def _logarithm(name: str, base: float) -> Link:
    unit = np.log(base)
    return Link(name, lambda y: np.log(y) / unit, lambda eta: base**eta, lambda eta: unit * base**eta)


_TRANSFORMS = {
    "log": _logarithm("log", np.e),
    "log2": _logarithm("log2", 2.0),
    "log10": _logarithm("log10", 10.0),
    "qlogis": LOGIT,
    "sqrt": Link("sqrt", np.sqrt, lambda eta: np.maximum(eta, 0) ** 2, lambda eta: 2 * eta),
    "asin of sqrt": Link(
        "asin of sqrt",
        lambda p: np.arcsin(np.sqrt(p)),
        lambda eta: np.sin(np.clip(eta, 0, np.pi / 2)) ** 2,
        lambda eta: np.sin(2 * eta),
    ),
}


def _contrast_scale(link: Link, scale: str) -> tuple[str, Link]:
    """What a difference in the linear predictor is called, and the way to it."""
    if scale == "response" and link.name in ("logit", "qlogis"):
        return "odds ratio", _TRANSFORMS["log"]
    if scale == "response" and link.name in ("log", "log2", "log10"):
        return "ratio", _TRANSFORMS[link.name]
    return "difference" + f" in {link.name}" * (link is not IDENTITY), IDENTITY


def _estimate(fit: Fit, X: Floats, offset: Floats) -> tuple[Floats, Floats, Floats]:
    estimates = fit.estimates
    variance = np.einsum("ij,ij->i", X @ estimates.matrices["covariance"][0], X)
    return X @ estimates.params[0] + offset, np.sqrt(np.abs(variance)), contrast_df(estimates, X)


def _carried_back(link: Link, eta: Floats, se: Floats, df: Floats, reach: Floats) -> dict[str, Floats]:
    """The interval's ends are transformed, so it is lopsided. The standard error is the delta method's."""
    ends = np.array([eta - reach * se, eta + reach * se])
    with np.errstate(over="ignore", divide="ignore"):
        lower, upper = np.sort(link.inverse(np.maximum(ends, 0) if link.name == "inverse" else ends), axis=0)
        se = np.abs(link.slope(eta)) * se
        return {"estimate": link.inverse(eta), "se": se, "df": df, "lower": lower, "upper": upper}


def _reference_values(design: Design, at: Mapping[str, Any] | None) -> dict[str, pd.Index]:
    """The values of each predictor. As in emmeans, a numeric one with only two values counts as a factor."""
    recipe = design.recipe
    in_terms = columns_in([node for coding in recipe.fixed for node in coding.term], recipe.data)
    values = {}
    for name in dict.fromkeys(in_terms + columns_in(recipe.offsets, recipe.data)):
        seen = pd.Index(design.frame[name])
        distinct = design.levels[name] if name in design.levels else seen.unique().sort_values()
        is_factor = name in design.levels or len(distinct) <= 2 or seen.dtype.kind not in "iuf"
        values[name] = distinct if is_factor else pd.Index([np.mean(seen)])
    if at is not None and not isinstance(at, Mapping):
        raise InputError(f"at= takes predictors with their values, such as {{'x': [1, 2]}}; not {at!r}.")
    for name, wanted in (at or {}).items():
        (known,) = _predictors(name, values)
        chosen = pd.Index(np.ravel(wanted)).unique()
        if known in design.levels:
            labels = list(map(label_of, values[known]))
            chosen = values[known][[_position(label_of(one), labels, f"at[{name!r}]") for one in chosen]]
        elif chosen.dtype.kind not in "biuf" or not np.isfinite(chosen).all():
            raise InputError(f"at[{name!r}] must be one or more numbers; not {wanted!r}.")
        if chosen.empty:
            raise InputError(f"at[{name!r}] is empty. Give one or more values.")
        values[known] = chosen
    return values


def _predictors(names: Names, values: Mapping[str, pd.Index]) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple) else [names]
    if len(listed) == 1 and isinstance(names, str) and names not in values:
        listed = [part.strip().strip("`") for part in names.replace("*", ":").split(":")]
    for name in listed:
        if not isinstance(name, str) or name not in values:
            raise InputError(
                f"{shown(name)} is not a fixed predictor of this model, which has: "
                f"{', '.join(values) or 'none'}. Give one's name, in quotes."
            )
    return [str(name) for name in listed]


def _position(label: str, labels: list[str], option: str) -> int:
    matches = [j for j, other in enumerate(labels) if loose(other) == loose(label)]
    if label not in labels and len(matches) != 1:
        raise InputError(f"{option} is {label!r}, which is not one of the levels: {', '.join(labels[:20])}.")
    return labels.index(label) if label in labels else matches[0]


def _check_size(rows: int, advice: str) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"That table would have {rows:,} rows; the limit is {MOST_ROWS:,}. {advice}")
