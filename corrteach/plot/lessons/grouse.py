"""Drawings for chapter 1: a survey of stations along routes, and what different analyses make of it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.plot.palette import BLUE, DATA, DOTS, HIGHLIGHT, NULL, TRUTH, colour, jitter

ROWS_PER_SLICE = 80
MOST_SLICES = 12
SMALLEST_P = 1e-5
P_TICKS = {SMALLEST_P: "≤0.00001", 1e-3: "0.001", 0.05: "0.05", 1: "1"}


def counts_against_binomial(
    fig: FigureBase, x: ArrayLike, y: ArrayLike, trials: int = 8, *, z: ArrayLike | None = None
) -> list[Axes]:
    """Draw counts ``y`` out of ``trials`` against ``x``, and their variance beside the binomial np(1 − p).

    The binomial rule is about counts with the same p. If x has an effect, the variance of all the counts
    exceeds np(1 − p) with no overdispersion at all. So the rule is checked within narrow slices of x, each
    with its own p, and the variance is taken about the slice's own straight line. Given the latent values
    ``z``, a first panel shows them too. Returns the panels.
    """
    predictor, counts = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if predictor.ndim != 1 or predictor.shape != counts.shape or len(counts) < 3:
        raise InputError(
            f"x and y need the same length, 3 or more, but have shapes {predictor.shape} and {counts.shape}."
        )
    if not np.isfinite(predictor).all() or not ((counts >= 0) & (counts <= trials)).all():
        raise InputError(f"Every x must be a number, and every y a count from 0 to trials={trials}.")
    centres, means, variances, rows = slice_moments(predictor, counts).T
    binomial = means * (1 - means / trials)
    panels = list(fig.subplots(1, 2 if z is None else 3))
    if z is not None:
        panels[0].plot(predictor, z, "o", **DOTS)
        panels[0].set(xlabel="x", ylabel="Z = logit p", title="Latent values")

    left, right = panels[-2:]
    left.plot(predictor, counts + 0.5 * jitter(len(counts)), "o", **DOTS)
    left.plot(centres, means, color=BLUE)
    left.set(
        xlabel="x", ylabel=f"Y, out of {trials}", ylim=(-0.5, trials + 0.5), title="Counts and their mean"
    )

    right.plot(centres, variances, "o-", color=HIGHLIGHT, label="variance of Y")
    right.plot(centres, binomial, "--", color=TRUTH, label="np(1 − p)")
    title = f"{rows @ variances / (rows @ binomial):.1f} × binomial" if binomial.any() else "No variation"
    # The scale stays put through all but extreme overdispersion, so that a slider shows the variance grow.
    right.set(
        xlabel="x",
        ylabel="Variance at this x",
        ylim=(0, max(trials * (trials + 2) / 8, 1.35 * variances.max())),
        title=title,
    )
    right.legend(loc="upper right")
    return panels


def slice_moments(x: Floats, y: Floats) -> Floats:
    """For each slice of x: mean x, mean y, the variance of y about a line in x, and the number of rows."""
    slices = int(np.clip(len(x) // ROWS_PER_SLICE, 1, MOST_SLICES))
    levels, which = np.unique(x, return_inverse=True)
    if len(levels) > slices:
        which = np.searchsorted(np.quantile(x, np.arange(1, slices) / slices), x)
    moments = []
    for members in (which == index for index in np.flatnonzero(np.bincount(which) >= 3)):
        within, response = x[members], y[members]
        design = np.column_stack([np.ones(len(within)), within - within[0]])
        line, _, rank, _ = np.linalg.lstsq(design, response)
        variance = np.sum((response - design @ line) ** 2) / (len(within) - rank)
        moments.append((within.mean(), response.mean(), variance, len(within)))
    return np.array(moments)


def route_totals(ax: Axes, totals: ArrayLike, expected: ArrayLike) -> None:
    """Draw how many routes had 0, 1, 2, ... detections, beside the ``expected`` number of each."""
    model = np.asarray(expected, dtype=float)
    observed = np.bincount(np.asarray(totals, dtype=int), minlength=len(model))
    ax.bar(np.arange(len(observed)), observed, color=NULL, label="the survey")
    ax.plot(model, "o-", color=TRUTH, linewidth=1, label="if all stations were alike")
    ax.set(xlabel="Stations on the route with a grouse", ylabel="Number of routes")
    ax.set_xticks(np.arange(len(observed)))
    ax.legend(loc="upper right")


def route_map(ax: Axes, survey: pd.DataFrame, shares: ArrayLike, title: str = "") -> None:
    """Draw each route, with a disc whose area is its entry in ``shares`` (0 to 1, in order of ROUTE).

    LAT and LONG are UTM metres. Tables differ in which of the two holds the northing, so the larger is taken
    for it, as it is anywhere more than 8° north of the equator.
    """
    east, north = sorted(["LAT", "LONG"], key=lambda column: survey[column].mean())
    stations = survey.sort_values(["ROUTE", "STATION"])
    places = stations[[east, north]]
    routes = ((places - places.min()) / 1000).groupby(stations["ROUTE"])
    ax.add_collection(LineCollection([road.to_numpy() for _, road in routes], colors=DATA, linewidths=0.9))
    centres = routes.mean()
    areas = 330 * np.asarray(shares, dtype=float)
    ax.scatter(centres[east], centres[north], areas, color=colour(8), alpha=0.55, linewidths=0)
    ax.set(xlabel="km east", ylabel="km north", title=title, aspect="equal")
    ax.margins(0.06)
    ax.label_outer()


def detections(ax: Axes, wind: ArrayLike, heard: ArrayLike, slices: int = 6) -> None:
    """Draw each station's 0 or 1 against its wind, and the share of ones in equal-sized slices of wind."""
    stations = pd.DataFrame({"wind": np.asarray(wind), "heard": np.asarray(heard)})
    ax.plot(stations["wind"], stations["heard"] + 0.1 * jitter(len(stations)), "o", **DOTS)
    means = stations.groupby(pd.qcut(stations["wind"], slices, labels=False, duplicates="drop")).mean()
    ax.plot(means["wind"], means["heard"], "o-", color=TRUTH, label="share of stations with a grouse")
    ax.set(xlabel="WIND at the station", ylabel="Grouse heard", ylim=(-0.08, 1.08), title="Stations")
    ax.legend(loc=(0.05, 0.65))


def route_shares(ax: Axes, wind: ArrayLike, shares: ArrayLike, title: str = "Routes") -> None:
    """Draw the share of each route's stations with a detection against the route's mean wind."""
    ax.plot(wind, shares, "o", color=DATA, alpha=0.6, markeredgewidth=0)
    ax.set(xlabel="Mean WIND on the route", ylabel="Share with a grouse", ylim=(-0.08, 1.08), title=title)


def route_values(ax: Axes, values: ArrayLike, reach: float) -> None:
    """Draw an array of (routes, stations), route by route, on a scale from −reach to reach."""
    table = np.asarray(values, dtype=float)
    routes = np.arange(1, len(table) + 1)
    ax.axhline(0, color=NULL, linewidth=1)
    ax.hlines(table.mean(axis=1), routes - 0.35, routes + 0.35, color=colour(9))
    across = routes[:, None] + np.linspace(-0.25, 0.25, table.shape[1])
    ax.plot(across.ravel(), table.ravel(), "o", color=DATA)
    ax.set(xticks=routes, xlabel="Route", ylabel="Value", ylim=(-reach, reach), title="One draw")


def shrinkage(
    ax: Axes,
    as_factor: ArrayLike,
    as_random: ArrayLike,
    *,
    ylabel: str = "Route's logit at average wind",
    limits: tuple[float, float] = (-7, 4),
) -> None:
    """Join each route's estimate as a level of a factor to its estimate as a random effect.

    Estimates beyond ``limits`` are drawn as arrowheads at the edge, and counted.
    """
    ends = np.column_stack([np.asarray(as_factor, dtype=float), np.asarray(as_random, dtype=float)])
    shown = ends.clip(*limits)
    ax.add_collection(
        LineCollection([[(0, left), (1, right)] for left, right in shown], colors=NULL, linewidths=0.7)
    )
    _estimates(ax, np.zeros(len(ends)), ends[:, 0], limits, 7)
    _estimates(ax, np.ones(len(ends)), ends[:, 1], limits, 8)
    for edge, beyond in zip(limits, (ends[:, 0] < limits[0], ends[:, 0] > limits[1]), strict=True):
        if beyond.any():
            ax.text(-0.06, edge, f"{beyond.sum()} off\nthe scale", ha="right", va="center", fontsize=9)
    ax.set_xticks([0, 1], ["as a factor", "as a random effect"])
    ax.set(xlim=(-0.55, 1.4), ylabel=ylabel, xlabel="How the route enters the model")


def against_truth(
    ax: Axes,
    truth: ArrayLike,
    as_factor: ArrayLike,
    as_random: ArrayLike,
    limits: tuple[float, float] = (-7, 4),
) -> None:
    """Draw both estimates of each route's logit against the value that it was simulated with."""
    true = np.asarray(truth, dtype=float)
    ax.plot(limits, limits, "--", color=TRUTH, linewidth=1)
    _estimates(ax, true, np.asarray(as_factor, dtype=float), limits, 7, "factor")
    _estimates(ax, true, np.asarray(as_random, dtype=float), limits, 8, "random effect")
    ax.set(xlim=(limits[0] - 3, limits[1] + 2), xlabel="Route's true logit", ylabel="Estimate")
    ax.legend(loc="upper left", handletextpad=0.1)


def method_pvalues(ax: Axes, pvalues: pd.Series, others: pd.DataFrame | None = None) -> None:
    """Draw one P-value for each method on a log scale, filled where it is below 0.05.

    ``others`` holds more data sets, with a column for each method. They are drawn as small ticks.
    """
    rows, values = np.arange(len(pvalues)), pvalues.to_numpy(dtype=float)
    hues = [colour(method) for method in pvalues.index]
    places = _log_p(values)
    ax.axvline(np.log10(0.05), color=TRUTH, linestyle="--", linewidth=1)
    if others is None:
        ax.hlines(rows, places, 0, colors=hues, linewidth=1)
    else:
        for row, (method, hue) in enumerate(zip(pvalues.index, hues, strict=True)):
            ax.plot(_log_p(others[method]), np.full(len(others), row), "|", color=hue, markersize=8)
    faces = [hue if value < 0.05 else "white" for hue, value in zip(hues, values, strict=True)]
    ax.scatter(places, rows, 55, facecolors=faces, edgecolors=hues, linewidths=1.6, zorder=3)
    for row, value in enumerate(values):
        ax.text(0.15, row, "no fit" if np.isnan(value) else f"{value:#.2g}", va="center", fontsize=9)
    ax.set_xticks(_log_p(list(P_TICKS)), P_TICKS.values())
    ax.set_yticks(rows, pvalues.index)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(-5.2, 0.7), ylim=(len(rows) - 0.4, -0.6), xlabel="P-value for wind (log scale)")


def pvalue_pairs(ax: Axes, first: pd.Series, second: pd.Series, title: str = "") -> None:
    """Draw two methods' P-values on the same data sets against each other. The Series' names label them."""
    ax.axline((0, 0), slope=1, color=TRUTH, linestyle="--", linewidth=1)
    ax.plot(_log_p(first), _log_p(second), "o", color=DATA, alpha=0.4, markersize=3, markeredgewidth=0)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks([-4, -2, 0], ["0.0001", "0.01", "1"])
    ax.set(xlabel=f"P, {first.name}", ylabel=f"P, {second.name}", title=title)
    ax.set(xlim=(-5.2, 0.2), ylim=(-5.2, 0.2))


def _log_p(pvalues: ArrayLike) -> Floats:
    return np.log10(np.asarray(pvalues, dtype=float).clip(SMALLEST_P))


def _estimates(
    ax: Axes, x: Floats, y: Floats, limits: tuple[float, float], method: int, label: str = ""
) -> None:
    """Dots for the estimates within the limits, and arrowheads at the edges for the rest."""
    low, high = limits
    shown = y.clip(low, high)
    face = "none" if method == 7 else colour(method)
    for marker, chosen in {"o": shown == y, "v": y < low, "^": y > high}.items():
        name = label if marker == "o" else ""
        ax.plot(x[chosen], shown[chosen], marker, color=colour(method), mfc=face, markersize=4, label=name)
    ax.set_ylim(low - 0.07 * (high - low), high + 0.07 * (high - low))
