"""The data, with the means that a model gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from corrteach.design.factors import label_of
from corrteach.design.formula import columns_in
from corrteach.design.syntax import Parser
from corrteach.errors import InputError
from corrteach.inference import modelled_means
from corrteach.models.results import Fit
from corrteach.plot.palette import CYCLE, DATA, HIGHLIGHT, jitter
from corrteach.solvers.families import IDENTITY, LOG


def means(
    ax: Axes,
    fit: Fit,
    factor: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    colour: str = HIGHLIGHT,
    title: str = "",
) -> pd.DataFrame:
    """Draw each level's observations beside its modelled mean and interval, and return ``ct.means``.

    Counts with an offset are rescaled to the exposure at which the means are taken. The observations are
    not adjusted for any other predictor.
    """
    grid = modelled_means.reference_grid(fit, factor, by or (), at)
    if grid.cells.nlevels > 1 or grid.index.nlevels > 2:
        raise InputError("The plot takes one factor for the axis, and at most one more in by=.")
    table = modelled_means.means(fit, factor, by=by or (), at=at, level=level)
    model, design, levels = fit.model, fit.model.design, grid.cells.get_level_values(0)
    scale = modelled_means.response_scale(fit)
    observed = model.observed(design.y) if model.link is not IDENTITY else scale.inverse(design.y)
    if model.link is LOG:
        observed = observed * np.exp(grid.offset.mean() - design.offset[0])
    places = levels.get_indexer(pd.Index(design.frame[str(levels.name)]))
    groups = table.index.unique(0) if by else [None]
    width = 0.8 / len(groups)
    for j, group in enumerate(groups):
        part = table.iloc[j * len(levels) : (j + 1) * len(levels)]
        rows = (places >= 0) & (np.asarray(design.frame[str(table.index.names[0])]) == group if by else True)
        centre, hue = width * (j + 0.5) - 0.4, CYCLE[j % len(CYCLE)] if by else colour
        across = places[rows] + centre + width * (0.45 * jitter(rows.sum()) - 0.12)
        ax.plot(across, observed[rows], "o", color=hue if by else DATA, alpha=0.4, markersize=3.5, mew=0)
        across = np.arange(len(levels)) + centre + 0.25 * width
        # The interval of a separated level is endless, and must not set the scale.
        top = max(observed.max(), part["estimate"].max())
        upper = np.minimum(part["upper"], top + 10 * np.ptp(observed))
        ax.vlines(across, part["lower"], upper, color=hue, linewidth=2)
        ax.plot(across, part["estimate"], "o", color=hue, label=label_of(group) if by else None)
    if by:
        ax.legend(title=by, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xticks(range(len(levels)), [label_of(one) for one in levels])
    ylabel = "Proportion" if design.trials is not None else design.response
    if model.link is IDENTITY and scale is not IDENTITY:
        columns = columns_in([Parser(fit.formula).sides()[1]], design.frame)
        ylabel = columns[0] if len(columns) == 1 else f"{ylabel}, transformed back"
    ax.set(xlim=(-0.5, len(levels) - 0.5), xlabel=levels.name, ylabel=ylabel, title=title)
    return table
