"""Drawings for chapter 6: species in pairs, and rejection rates on a grid of settings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import FigureBase

from corrteach.plot.matrices import SIGNED
from corrteach.plot.palette import INDIGO, NULL, PINK, TRUTH

SIDES = {"invasive": (-0.18, PINK, "^"), "native": (0.18, INDIGO, "o")}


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
    for origin, (shift, colour, marker) in SIDES.items():
        rows = table[table["origin"] == origin]
        across = means.index.get_indexer(rows["pair"]) + shift
        ax.plot(across, rows[trait], ".", color=colour, alpha=0.5, markersize=5.5, markeredgewidth=0)
        ax.plot(places + shift, means[origin], marker, color=colour, label=origin)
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
        ax.imshow(percent, origin="lower", **shades)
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
