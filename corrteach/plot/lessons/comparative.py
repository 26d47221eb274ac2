"""Drawings for chapter 3: a trait's random walks, regressions across species, and tests on a wrong tree."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.models.results import Fit
from corrteach.plot import trees
from corrteach.plot.palette import DATA, NULL, TRUTH, colour, line_style
from corrteach.plot.trees import TRAIT_SHADES
from corrteach.trees import Paths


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

    ``shade`` colours the points as the same values colour the tips in ``tree(ax, tree, trait=shade)``.
    """
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if shade is None:
        ax.scatter(x, y, s=24, color=DATA)
    else:
        ax.scatter(x, y, s=30, c=np.asarray(shade), cmap=TRAIT_SHADES, edgecolors=DATA, linewidths=0.4)
    ends = np.array([x.min(), x.max()])
    for name, fit in fits.items():
        (intercept, slope), pvalue = fit.params, fit.pvalues.iloc[1]
        test = "P < 0.001" if pvalue < 0.001 else f"P = {pvalue:.3f}"
        label = f"{name}: slope {slope:.2f} (SE {fit.bse.iloc[1]:.2f}), {test}".replace("-", "−")
        style: dict[str, Any] = {**line_style(name), "label": label}
        ax.plot(ends, intercept + slope * ends, **style)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def rates_by_damage(ax: Axes, pvalues: pd.DataFrame, bins: pd.Categorical, *, title: str = "") -> None:
    """Draw how often each column of P-values is below 0.05, in bins of distance from the true tree.

    The bars are two Monte Carlo standard errors each way. An empty bin is left blank.
    """
    groups = (pvalues < 0.05).groupby(bins, observed=False)
    rates, errors = groups.mean(), groups.sem()
    places = np.arange(len(rates))
    for method in pvalues:
        style = {"color": colour(method), "marker": "o", "markersize": 4, "label": method}
        ax.errorbar(places, rates[method], 2 * errors[method], **style)
    ax.axhline(0.05, color=TRUTH, linestyle="--", linewidth=0.8)
    ax.set_xticks(places, rates.index)
    ax.set(ylim=(0, 1), xlabel="Wrong splits in the tree", ylabel="False-positive rate", title=title)
    ax.legend(loc="upper left", ncols=2)
