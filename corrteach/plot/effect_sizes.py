"""The two pictures of a meta-analysis: the forest plot and the funnel plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from corrteach.arguments import checked_level
from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.inference.permutation import for_rows_used
from corrteach.models.results import Fit
from corrteach.plot.palette import DATA, NULL, TRUTH, colour
from corrteach.solvers.residuals.independent import Known

MOST_LABELLED = 60


def forest(
    ax: Axes, fit: Fit, labels: Sequence[Any] | pd.Series | None = None, *, level: float = 0.95
) -> None:
    """Draw each estimate with its own confidence interval, in order of size. Precise ones have larger dots.

    With no moderators, a diamond spans the interval of the overall mean, and the line through it the
    prediction interval for a new true effect. With moderators, a tick marks what they predict for each row.
    `labels` is a column of the table, or one name for each row used; up to 60 rows are named.
    """
    y, sds, predicted = _rows(fit, "forest")
    design, pooled = fit.model.design, colour("meta")
    order, rows = np.argsort(y, kind="stable"), np.arange(len(y))
    y, sds, reach = y[order], sds[order], special.ndtri((1 + checked_level(level)) / 2)
    few = len(y) <= MOST_LABELLED
    ax.hlines(
        rows, y - reach * sds, y + reach * sds, color=DATA if few else NULL, linewidth=1 if few else 0.7
    )
    precision = 1 / np.maximum(sds, np.median(sds[sds > 0]) / 3)
    ax.scatter(y, rows, (45 if few else 12) * precision / precision.max(), DATA, linewidths=0, zorder=3)
    if (y - reach * sds).min() < 0 < (y + reach * sds).max():
        ax.axvline(0, color=TRUTH, linestyle=":", linewidth=1)
    names = np.array(design.index if labels is None else for_rows_used(design, labels, "labels"))
    ticks: dict[float, str] = dict(zip(rows.tolist(), map(str, names[order]), strict=True)) if few else {}
    gap = max(1.5, len(y) / 14)
    if design.columns != ("Intercept",) or design.offset.any():
        ax.plot(predicted[order], rows, "|", color=pooled, markersize=8 if few else 3, label="predicted")
        ax.legend(loc="lower right")
        gap = 0
    else:
        mean, _, lower, upper = fit.predict(random=False, interval="confidence", level=level).iloc[0]
        wide = fit.predict(random=False, interval="prediction", level=level).iloc[0]
        ax.hlines(-gap, wide["lower"], wide["upper"], color=pooled, linewidth=1.5)
        ax.fill([lower, mean, upper, mean], gap * np.array([-1, -0.65, -1, -1.35]), color=pooled, zorder=3)
        ticks[-gap] = "Overall"
    ax.set_yticks(list(ticks), list(ticks.values()), parse_math=False)
    ax.tick_params("y", length=0, labelsize=9 if len(y) <= 25 or not few else 7)
    ax.spines["left"].set_visible(False)
    ax.set(ylim=(-1.5 * gap - 0.6, len(y) - 0.4), ylabel="" if few else f"{len(y):,} estimates, in order")
    ax.set_xlabel(design.response, parse_math=False)


def funnel(ax: Axes, fit: Fit, *, level: float = 0.95) -> None:
    """Draw the estimates against their standard errors, with the most precise at the top.

    The shaded funnel holds `level` of the estimates if sampling error is all that separates them; the dashed
    lines add the estimated variances. With moderators, their prediction is first taken from each estimate.
    """
    y, sds, predicted = _rows(fit, "funnel")
    design, reach = fit.model.design, special.ndtri((1 + checked_level(level)) / 2)
    moderated = design.columns != ("Intercept",) or design.offset.any()
    centre = 0.0 if moderated else predicted[0]
    heights = np.linspace(0, 1.08 * sds.max(), 40)
    edge = reach * heights
    ax.fill_betweenx(
        heights, centre - edge, centre + edge, color=NULL, alpha=0.45, lw=0, label="sampling error"
    )
    variances = [fit.predict(random=False, interval=kind)["se"] ** 2 for kind in ("prediction", "confidence")]
    if (among := float((variances[0] - variances[1]).mean())) > 0:
        edge = reach * np.sqrt(heights**2 + among)
        ax.plot(centre - edge, heights, "--", color=colour("meta"), linewidth=1.2, label="plus heterogeneity")
        ax.plot(centre + edge, heights, "--", color=colour("meta"), linewidth=1.2)
    ax.vlines(centre, 0, heights[-1], color=TRUTH, linewidth=1)
    size = float(np.clip(2000 / len(y), 5, 20))
    ax.scatter(y - predicted + centre, sds, size, DATA, alpha=0.7, linewidths=0, zorder=3)
    # The strip above zero is left to the legend.
    ax.set(ylim=(heights[-1], -0.2 * heights[-1]), ylabel="Standard error")
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= heights[-1]])
    ax.set_xlabel(f"Residual of {design.response}" if moderated else design.response, parse_math=False)
    ax.legend(loc="upper center", ncols=2, columnspacing=1, handlelength=1.4, borderaxespad=0, fontsize=8)


def _rows(fit: Fit, plot: str) -> tuple[Floats, Floats, Floats]:
    """The estimates, their standard errors, and what the fixed effects predict."""
    if not (isinstance(fit, Fit) and isinstance(known := fit.model.residual, Known)):
        raise InputError(f"{plot} draws one fit from ct.meta, after the axes: {plot}(ax, fit).")
    model = fit.model
    return model.design.y, np.sqrt(known.sampling), model.fixed_part(fit.estimates.params)[0]
