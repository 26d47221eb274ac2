"""Numbers as colours: a covariance matrix, any other table, and the colour bar that explains them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.image import AxesImage
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from corrteach.errors import InputError
from corrteach.plot.palette import BLUE, NULL, TRUTH, VERMILION

# Zero is white, and a positive entry has the same blue whether or not others are negative.
SIGNED = LinearSegmentedColormap.from_list("signed", ["#7A2E00", VERMILION, "white", BLUE, "#08306B"], N=255)
POSITIVE = LinearSegmentedColormap.from_list("positive", ["white", BLUE, "#08306B"])
MOST_NUMBERED = 12
MOST_LABELLED = 24
# Places for a colour bar: left, bottom, width and height, as fractions of its panel.
BESIDE, BELOW = (1.04, 0, 0.05, 1), (0.1, -0.07, 0.8, 0.04)


def covariance(
    ax: Axes,
    matrix: ArrayLike,
    labels: Sequence[object] | None = None,
    *,
    title: str = "",
    vmax: float | None = None,
    numbers: bool | None = None,
    colourbar: bool = True,
) -> AxesImage:
    """Draw a square matrix: white for zero, blue for positive entries, orange for negative ones.

    ``labels`` names the rows and defaults to a DataFrame's index. A run of equal labels, such as the
    stations of one route, is named once and ruled off as a block. Cells show their numbers in a matrix of
    up to 12 rows, unless ``numbers`` says otherwise. ``vmax`` is the darkest value: fix it under a slider,
    so that a larger variance looks darker. ``colourbar=False`` leaves out the key.
    """
    values = np.asarray(matrix, dtype=float)
    if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.size:
        raise InputError(f"A covariance matrix is square, but this one has shape {values.shape}.")
    if not np.isfinite(values).all():
        raise InputError("The covariance matrix has missing or infinite entries. Check how it was computed.")
    if labels is None and isinstance(matrix, pd.DataFrame):
        labels = list(matrix.index)
    if labels is not None and len(labels) != len(values):
        raise InputError(f"There are {len(labels)} labels for {len(values)} rows. Give one for each row.")

    darkest = vmax or np.abs(values).max() or 1.0
    values = np.where(np.abs(values) < 1e-10 * darkest, 0, values)  # rounding error is not a negative entry
    image = shade(ax, values, darkest)
    ax.spines[:].set_visible(True)
    ax.set_title(title)
    _label_rows(ax, [] if labels is None else [str(label) for label in labels])
    if len(values) <= MOST_NUMBERED if numbers is None else numbers:
        _write_numbers(ax, values, darkest)
    if colourbar:
        colour_bar(ax, image, inset=BESIDE)
    return image


def shade(ax: Axes, values: np.ndarray, darkest: float, aspect: Any = None) -> AxesImage:
    """Draw a table of values as cells in the colours of `covariance`. A missing one is grey."""
    shades, lowest = (SIGNED, -darkest) if (values < 0).any() else (POSITIVE, 0)
    scale: dict[str, Any] = {"cmap": shades.with_extremes(bad=NULL), "vmin": lowest, "vmax": darkest}
    return ax.imshow(values, aspect=aspect, interpolation="nearest", interpolation_stage="data", **scale)


def colour_bar(
    ax: Axes, colours: ScalarMappable, label: str = "", *, inset: Any = None, **options: Any
) -> Colorbar:
    """A slim key to a panel's colours. An `inset` keeps close to a panel of fixed shape."""
    place: dict[str, Any] = {"ax": ax} if inset is None else {"cax": ax.inset_axes(inset)}
    options.setdefault("ticks", MaxNLocator(4, steps=[1, 2, 5, 10]))
    bar = ax.figure.colorbar(colours, **place, **options)
    bar.ax.tick_params(labelsize=8, length=2, pad=1.5)
    bar.ax.spines[:].set_linewidth(0.5)
    bar.set_label(label, fontsize=9)
    return bar


def _label_rows(ax: Axes, labels: list[str]) -> None:
    starts = [row for row, label in enumerate(labels) if row == 0 or label != labels[row - 1]]
    if not 0 < len(starts) <= MOST_LABELLED:
        ax.set(xticks=[], yticks=[])
        return
    edges = np.array([*starts, len(labels)]) - 0.5
    middles, names = (edges[:-1] + edges[1:]) / 2, [labels[row] for row in starts]
    crowded = len(names) * (max(map(len, names)) + 1) > 36
    ax.tick_params(length=0, labelsize=9 if len(names) <= 15 else 7)
    ax.set_xticks(middles, names, rotation=90 if crowded else 0)
    ax.set_yticks(middles, names)
    if len(starts) < len(labels):
        for rule in (ax.hlines, ax.vlines):
            rule(edges[1:-1], edges[0], edges[-1], color="#999999", linewidth=0.6)


def _write_numbers(ax: Axes, values: np.ndarray, darkest: float) -> None:
    """The numbers are one collection of outlines, since a text for each cell is too slow for a slider."""
    largest = np.abs(values).max()
    decimals = int(np.clip(1 - np.floor(np.log10(largest or 1)) + (len(values) <= 6), 0, 6))
    rounded = np.round(values, decimals) + 0.0
    words = {value: f"{value:g}".replace("-", "−") for value in np.unique(rounded)}
    # In units of one cell, so that the numbers fit whatever the size of the panel.
    height = min(0.045 * len(values), 0.55, 1.45 / max(map(len, words.values())))
    outlines = {}
    for value, word in words.items():
        outline = TextPath((0, 0), word, size=1)
        centre = (outline.vertices[:, 0].max() / 2 + 0.03, 0.36)
        outlines[value] = outline.transformed(
            Affine2D().translate(-centre[0], -centre[1]).scale(height, -height)
        )
    paths = [
        outlines[value].transformed(Affine2D().translate(column, row))
        for (row, column), value in np.ndenumerate(rounded)
    ]
    inks = [
        "white" if abs(value) > 0.42 * darkest else TRUTH if value else "#8A9097" for value in rounded.flat
    ]
    ax.add_collection(PathCollection(paths, facecolors=inks, linewidths=0, in_layout=False), autolim=False)
