"""Drawings for the primer and chapter 2: likelihood, Bayes' rule, and how estimates and residuals vary."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike
from scipy import stats

from corrteach.arrays import Floats
from corrteach.plot.matrices import colour_bar
from corrteach.plot.palette import BLUE, DATA, HIGHLIGHT, NULL, TRUTH, jitter


def dots_by_group(
    ax: Axes, values: ArrayLike, groups: ArrayLike, *, xlabel: str = "", ylabel: str = ""
) -> None:
    """Draw a column of dots for each group, in order of first appearance, with a bar at its mean."""
    codes, names = pd.factorize(np.asarray(groups))
    heights = np.asarray(values, dtype=float)
    ax.plot(
        codes + 0.4 * jitter(len(codes)), heights, "o", color=DATA, alpha=0.7, markersize=4, markeredgewidth=0
    )
    places = np.arange(len(names))
    ax.hlines(pd.Series(heights).groupby(codes).mean(), places - 0.33, places + 0.33, color=HIGHLIGHT)
    ax.set_xticks(places, [str(name) for name in names])
    ax.set(xlim=(-0.6, len(names) - 0.4), xlabel=xlabel, ylabel=ylabel)


def density_at_data(ax: Axes, values: ArrayLike, mean: float, sd: float, limits: tuple[float, float]) -> None:
    """Draw a normal curve with a stem up to it from each value. The likelihood is the stems' product."""
    observed, grid = np.asarray(values, dtype=float), np.linspace(*limits, 200)
    heights = stats.norm.pdf(observed, mean, sd)
    ax.plot(grid, stats.norm.pdf(grid, mean, sd), color=BLUE)
    ax.vlines(observed, 0, heights, color=HIGHLIGHT)
    ax.plot(observed, np.zeros_like(observed), "o", color=DATA, clip_on=False, zorder=3)
    ax.set(xlim=limits, ylabel="Density", title=f"likelihood = {heights.prod():.3e}")


def likelihood_surface(
    ax: Axes, means: Floats, sds: Floats, surface: Floats, at: tuple[float, float]
) -> None:
    """Shade a log-likelihood with a row for each SD, and mark its peak and the point ``at``."""
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    levels = [-8, -4, -2, -1, -0.5, -0.1, 0]
    shades = ax.contourf(means, sds, surface - surface.max(), levels, cmap="Blues", alpha=0.8)
    colour_bar(ax, shades, "Compared with the peak", ticks=levels, pad=0.02)
    ax.plot(means[column], sds[row], "+", color=TRUTH, markersize=10)
    ax.plot(*at, "o", color=HIGHLIGHT, markeredgecolor="white", markersize=9, clip_on=False, zorder=3)
    ax.set(xlabel="μ (mm)", ylabel="σ (mm)")


def bayes_square(ax: Axes, prior: float, reliability: float) -> None:
    """Draw a population as a unit square, infected on the left, with the positive tests in colour."""
    areas = {
        "infected, positive": (0, 0, prior, reliability, HIGHLIGHT),
        "infected, negative": (0, reliability, prior, 1 - reliability, DATA),
        "healthy, positive": (prior, 0, 1 - prior, 1 - reliability, BLUE),
        "healthy, negative": (prior, 1 - reliability, 1 - prior, reliability, NULL),
    }
    for name, (left, bottom, width, height, colour) in areas.items():
        label = f"{name}: {1e6 * width * height:,.0f}"
        ax.add_patch(Rectangle((left, bottom), width, height, color=colour, linewidth=0, label=label))
    ax.spines[:].set_visible(False)
    ax.set(aspect=1, xlabel="Share of animals", ylabel="Share of their tests")
    ax.legend(title="In a million animals", loc="center left", bbox_to_anchor=(1.03, 0.5), alignment="left")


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
