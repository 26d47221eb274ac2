"""Drawings for chapter 2: how estimates and residuals vary."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from corrteach.plot.palette import DATA, HIGHLIGHT, NULL, TRUTH


def sampling_distribution(
    ax: Axes,
    estimates: ArrayLike,
    truth: float | None,
    limits: tuple[float, float],
    *,
    xlabel: str = "Estimate",
    title: str = "",
) -> None:
    """Draw a histogram of estimates between fixed ``limits``, with lines at their mean and at the ``truth``.

    The height is a density of all the estimates, those beyond the limits included, so that a theoretical
    curve can be laid over it. With ``truth=None`` there are no lines.
    """
    values = np.asarray(estimates, dtype=float)
    counts, edges = np.histogram(values, 60, limits)
    heights = counts / (len(values) * np.diff(edges))
    ax.stairs(heights, edges, fill=True, color=NULL)
    ax.set(xlim=limits, xlabel=xlabel, ylabel="Density", title=title, yticks=[])
    ax.set_ylim(0, 1.35 * heights.max() or 1)
    if truth is not None:
        mean = values.mean()
        ax.axvline(truth, ymax=0.78, color=TRUTH, linewidth=1.5, label=f"truth: {truth:.2f}")
        ax.axvline(mean, ymax=0.78, color=HIGHLIGHT, linestyle="--", label=f"mean: {mean:.2f}")
        ax.legend(loc="upper right")


def residual_spread(ax: Axes, x: ArrayLike, residuals: ArrayLike, *, xlabel: str, bands: int = 8) -> None:
    """Draw residuals against ``x``, with ± their root mean square in bands of equally many points."""
    places, values = np.asarray(x, dtype=float), np.asarray(residuals, dtype=float)
    groups = np.array_split(np.argsort(places), bands)
    centres = [places[rows].mean() for rows in groups]
    spread = np.sqrt([np.mean(values[rows] ** 2) for rows in groups])
    ax.plot(places, values, ".", color=DATA, alpha=0.3, markersize=4)
    ax.plot(centres, spread, "o-", color=HIGHLIGHT, label="± one SD")
    ax.plot(centres, -spread, "o-", color=HIGHLIGHT)
    reach = np.abs(values).max()
    ax.set(xlabel=xlabel, ylabel="Residual", ylim=(-1.1 * reach, 1.35 * reach))
    ax.legend(loc="upper right")
