"""Drawings for chapter 7: slopes within species and across them, and maps of a field."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike

from corrteach.models.results import Fit
from corrteach.plot.matrices import SIGNED
from corrteach.plot.palette import (
    BLUE,
    CYCLE,
    HIGHLIGHT,
    ORANGE,
    TRUTH,
    colour,
)

SPECIES_SHOWN = 8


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
    fig.colorbar(image, cax=panels[-1].inset_axes((1.06, 0, 0.06, 1)), label=label)
