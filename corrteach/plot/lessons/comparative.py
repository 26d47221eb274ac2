"""Drawings for chapters 3, 6 and 7, which compare species: along a tree, in pairs, and across studies."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, Normalize, TwoSlopeNorm
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from corrteach.arrays import Floats
from corrteach.design.formula import columns_in
from corrteach.errors import InputError
from corrteach.models.results import Fit
from corrteach.plot import trees
from corrteach.plot.matrices import BESIDE, SIGNED, colour_bar
from corrteach.plot.palette import (
    BLUE,
    CYCLE,
    DATA,
    HIGHLIGHT,
    INDIGO,
    NULL,
    ORANGE,
    PINK,
    TRUTH,
    colour,
    line_style,
)
from corrteach.plot.trees import TRAIT_SHADES
from corrteach.trees import Paths

SIDES = {"invasive": (-0.18, PINK, "^"), "native": (0.18, INDIGO, "o")}
SPECIES_SHOWN = 8


def paths(
    ax: Axes, history: Paths, *, labels: bool = False, limits: tuple[float, float] | None = None
) -> LineCollection:
    """Draw the result of ``simulate_paths``: random walks that split at the nodes, a dot at each split.

    A branch takes its colour from its place in the tree, so relatives look alike. ``limits`` fixes the range
    of the trait's axis.
    """
    if not isinstance(history, Paths):
        raise InputError("Give the result of ct.trees.simulate_paths(tree).")
    tree = history.tree
    colours = matplotlib.colormaps["plasma"](0.85 * trees.node_rows(tree) / max(tree.n_tips - 1, 1))
    walks = [
        np.column_stack([times, values])[: np.argmax(times) + 1]
        for times, values in zip(history.times, history.values, strict=True)
    ]
    lines = LineCollection(walks, colors=colours[:-1], linewidths=1.0)
    ax.add_collection(lines)
    inner = slice(tree.n_tips, None)
    ax.scatter(tree.depth[inner], history.at_nodes[inner], s=12, c="white", edgecolors="black", zorder=3)
    ax.scatter(tree.heights, history.at_tips, s=16, c=colours[: tree.n_tips], zorder=3)
    ax.set(xlabel="time since the root", ylabel="trait")
    if limits is not None:
        ax.set_ylim(limits)
    if labels:
        ax.autoscale_view()
        heights = _spread(history.at_tips, np.ptp(ax.get_ylim()) / max(18, tree.n_tips))
        # Names that must move apart are tied to their walks, or they would seem to belong to others.
        ends = np.column_stack([tree.heights, history.at_tips])
        places = np.column_stack([tree.heights + 0.06 * tree.height, heights])
        ties = LineCollection(list(np.stack([ends, places], axis=1)), colors=NULL, linewidths=0.7)
        ax.add_collection(ties)
        trees.name_tips(ax, tree.tips, places, "left")
    return lines


def _spread(places: Floats, gap: float) -> Floats:
    """Places for labels, in the same order and at least `gap` apart, each moved as little as can be."""
    order, room = np.argsort(places), gap * np.arange(len(places))
    return (isotonic_regression(places[order] - room).x + room)[np.argsort(order)]


def species_regressions(
    ax: Axes, x: ArrayLike, y: ArrayLike, fits: Mapping[str, Fit], shade: ArrayLike | None = None
) -> None:
    """Draw species as points, with the line of each fit of y on x, and its slope and P-value above.

    ``shade`` colours the points as the same values colour the tips in ``tree(ax, tree, trait=shade)``. Any
    other predictors of a fit are held at their means.
    """
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if shade is None:
        ax.scatter(x, y, s=24, color=DATA)
    else:
        ax.scatter(x, y, s=30, c=np.asarray(shade), cmap=TRAIT_SHADES, edgecolors=DATA, linewidths=0.4)
    ends = np.array([np.nanmin(x), np.nanmax(x)])
    for name, fit in fits.items():
        design, j = fit.model.design, _coefficient_of(x, fit)
        centre, slope, pvalue = design.X[0].mean(0), fit.params.iloc[j], fit.pvalues.iloc[j]
        intercept = centre @ fit.params + design.offset.mean() - slope * centre[j]
        test = "P < 0.001" if pvalue < 0.001 else f"P = {pvalue:.3f}"
        label = f"{name}: slope {slope:.2f} (SE {fit.bse.iloc[j]:.2f}), {test}".replace("-", "−")
        style: dict[str, Any] = {**line_style(name), "label": label}
        ax.plot(ends, intercept + slope * ends, **style)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def _coefficient_of(x: Floats, fit: Fit) -> int:
    """The coefficient whose predictor has the values x, if that is all that the model does with them."""
    design = fit.model.design
    terms = [term for term in design.terms if term.variables]
    for coding, term in zip(design.recipe.estimated(), design.terms, strict=True):
        values = design.X[0, :, term.columns]
        others = [node for other in design.recipe.fixed if other.name != coding.name for node in other.term]
        is_alone = set(columns_in(coding.term, design.frame)).isdisjoint(columns_in(others, design.frame))
        is_x = np.isin(values.round(9), x.round(9)).all()
        if term in terms and values.shape[1] == 1 and is_alone and (is_x or len(terms) == 1):
            return term.columns.start
    raise InputError(f"{fit.formula} is no straight line in these values of x. Draw it with plot.fitted.")


def rates_by_damage(ax: Axes, pvalues: pd.DataFrame, bins: pd.Categorical, *, title: str = "") -> None:
    """Draw how often each column of P-values is below 0.05, in bins of distance from the true tree.

    The bars are two Monte Carlo standard errors each way. An empty bin is left blank. The axis is a
    square-root scale, on which 5% and 10% lie well apart.
    """
    groups = (pvalues < 0.05).groupby(bins, observed=False)
    rates, errors = groups.mean(), groups.sem()
    places = np.arange(len(rates))
    for method in pvalues:
        style = {"color": colour(method), "marker": "o", "markersize": 4, "label": method}
        ax.errorbar(places, rates[method], 2 * errors[method], **style)
    ax.axhline(0.05, color=TRUTH, linestyle="--", linewidth=0.8)
    ax.set_xticks(places, rates.index)
    ax.set_yscale("function", functions=(lambda rate: np.sqrt(np.maximum(rate, 0)), np.square))
    ax.set_yticks(
        [0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.7, 1], ["0", "1%", "5%", "10%", "20%", "40%", "70%", "100%"]
    )
    ax.set(ylim=(0, 1), xlabel="Wrong splits in the tree", ylabel="False-positive rate", title=title)
    ax.legend(loc="lower right", ncols=2)


def paired_species(ax: Axes, table: pd.DataFrame, trait: str, *, sort: bool = False) -> None:
    """Draw each measurement, and join the means of the two species of a pair.

    The table has the columns ``pair`` and ``origin``, which is "invasive" or "native". ``sort`` puts the
    pairs in the order of their means.
    """
    means = table.groupby(["pair", "origin"])[trait].mean().unstack().reindex(columns=list(SIDES))
    if sort:
        means = means.loc[means.mean(axis=1).sort_values().index]
    places = np.arange(len(means))
    shifts = np.array([shift for shift, _, _ in SIDES.values()])
    ax.plot(places + shifts[:, None], means.to_numpy().T, color=NULL, linewidth=1.5)
    for origin, (shift, hue, marker) in SIDES.items():
        rows = table[table["origin"] == origin]
        across = means.index.get_indexer(rows["pair"]) + shift
        ax.plot(across, rows[trait], ".", color=hue, alpha=0.5, markersize=5.5, markeredgewidth=0)
        ax.plot(places + shift, means[origin], marker, color=hue, label=origin)
    ax.set_xticks(places, means.index.astype(str))
    ax.set(xlabel="Pair", ylabel=trait)
    ax.legend(loc="upper left", ncols=2, columnspacing=0.6, handletextpad=0, borderaxespad=0)


def rates_by_setting(
    fig: FigureBase, table: pd.DataFrame, variances: Sequence[str], labels: Sequence[str]
) -> None:
    """Write out each method's false-positive rate at every setting, from a table of ``ct.power``.

    The three grid columns in ``variances`` make the rows, the blocks of columns, and the columns within a
    block. A rate of 5% is white, a higher one orange and a lower one blue.
    """
    down, block, within = variances
    methods = table.groupby("method", sort=False)
    shades = {"cmap": SIGNED.reversed(), "norm": TwoSlopeNorm(5, -7, 65), "aspect": "auto"}
    axes = fig.subplots(len(methods), squeeze=False)[:, 0]
    for ax, (method, rows) in zip(axes, methods, strict=True):
        percent = 100 * rows.pivot(index=down, columns=[block, within], values="power").sort_index(axis=1)
        image = ax.imshow(percent, origin="lower", **shades)
        for (row, column), rate in np.ndenumerate(percent):
            ink = TRUTH if rate < 32 else "white"
            ax.text(column, row, f"{rate:.0f}", ha="center", va="center", fontsize=9, color=ink)
        width, blocks = rows[within].nunique(), percent.columns.unique(block)
        starts = width * np.arange(len(blocks)) - 0.5
        ax.vlines(starts[1:], -0.5, len(percent) - 0.5, color=TRUTH, linewidth=1)
        ax.set_xticks(range(percent.shape[1]), [f"{value:g}" for _, value in percent.columns])
        ax.set_yticks(range(len(percent)), [f"{value:g}" for value in percent.index])
        ax.tick_params(length=0, labelbottom=ax is axes[-1])
        ax.spines[:].set_visible(True)
        ax.set_ylabel(f"{method}\n{labels[0]}", linespacing=1.6)
    top = axes[0].secondary_xaxis("top")
    top.set_xticks(starts + width / 2, [f"{labels[1]} = {value:g}" for value in blocks], fontsize=10)
    top.tick_params(length=0)
    axes[-1].set_xlabel(labels[2])
    key = fig.colorbar(
        image, ax=axes, label="False positives (%)", ticks=[0, 5, 20, 40, 60], aspect=35, pad=0.02
    )
    key.ax.set(yscale="linear", ylim=(0, 65))


def slopes_within(ax: Axes, table: pd.DataFrame, fit: Fit) -> None:
    """Draw a few species from across the range of mass, with the fitted lines within and between species.

    `table` has the columns of `datasets.brains`, and the `between` and `within` that `fit` used.
    """
    means = table.groupby("species")[["mass", "between", "brain"]].mean().sort_values("mass")
    shown = means.iloc[np.linspace(1, len(means) - 2, SPECIES_SHOWN).round().astype(int)]
    rows = table[table["species"].isin(shown.index)]
    hues = np.array(CYCLE)[shown.index.get_indexer(rows["species"])]
    ax.scatter(rows["mass"], rows["brain"], 9, hues, alpha=0.55, linewidths=0)
    params, reach = fit.params, np.array([-110, 110])
    lines = [np.c_[mass + reach, brain + params["within"] * reach] for mass, _, brain in shown.to_numpy()]
    ax.add_collection(LineCollection(lines, colors=CYCLE, linewidths=2))
    overall = means["brain"].mean() + params["between"] * (means["between"] - means["between"].mean())
    ax.plot(means["mass"], overall, color=TRUTH, label="between species")
    ax.set(xlim=(200, 1800), ylim=(6, 27), xlabel="Body mass (g)", ylabel="Brain mass (g)")
    ax.legend(loc="upper left")


def estimate_dots(ax: Axes, estimates: pd.DataFrame, truth: Mapping[str, float]) -> None:
    """Draw each column of `estimates` as a strip of dots, with a bar at its true value."""
    places = np.arange(estimates.shape[1])
    spread = places + np.linspace(-0.25, 0.25, len(estimates))[:, None]
    ax.scatter(spread, estimates, 14, colour("meta"), alpha=0.7, linewidths=0)
    ax.hlines([truth[name] for name in estimates], places - 0.35, places + 0.35, color=TRUTH, label="truth")
    ax.set_xticks(places, estimates.columns)
    ax.set_xlim(-0.6, len(places) - 0.4)


def slope_intervals(ax: Axes, limits: pd.DataFrame, truth: Sequence[float]) -> None:
    """Draw the `lower` and `upper` limits of three slopes, with dashed lines at the first two's `truth`."""
    rows, hues = np.arange(len(limits)), [BLUE, ORANGE, HIGHLIGHT]
    ax.vlines(truth, -0.6, len(rows) - 0.4, colors=hues[:2], linestyles="--", linewidth=1)
    ax.hlines(rows, limits["lower"], limits["upper"], colors=hues, linewidth=2.5)
    ax.scatter(limits.mean(axis=1), rows, 40, hues)
    ax.set_yticks(rows, limits.index)
    ax.set_ylim(len(rows) - 0.4, -0.6)


def grid_maps(fig: FigureBase, maps: Mapping[str, ArrayLike], label: str, *, signed: bool = False) -> None:
    """Draw square grids side by side, on one colour scale. Values run west to east, then south to north.

    With `signed`, positive values are blue and negative ones red.
    """
    values = np.array(list(maps.values()), float)
    side, panels = round(values.shape[1] ** 0.5), fig.subplots(1, len(maps), sharey=True, squeeze=False)[0]
    norm = CenteredNorm(0, np.abs(values).max()) if signed else Normalize(values.min(), values.max())
    scale = {"norm": norm, "cmap": SIGNED if signed else None, "extent": (0.5, side + 0.5, 0.5, side + 0.5)}
    for ax, title, cells in zip(panels, maps, values, strict=True):
        image = ax.imshow(cells.reshape(side, side), origin="lower", **scale)
        ax.set(title=title, xlabel="East", xticks=[1, side], yticks=[1, side])
    panels[0].set_ylabel("North")
    colour_bar(panels[-1], image, label, inset=BESIDE)
