"""Turn a figure into pixels in the course's style, and put them, with their alt text, in a notebook or page.

It is quick enough to follow a slider. Nothing uses pyplot, and the style holds only while a figure is drawn.
"""

import base64
import html
import io
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, FigureBase, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import AutoLocator
from matplotlib.transforms import Bbox
from PIL import Image

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.plot.palette import CYCLE
from corrteach.surroundings import building_site, in_notebook

Size = tuple[float, float]
SIZE = (7.5, 3.2)
PAGE_DPI = 96  # a browser's pixels to the inch
SPARE = (0.12, 0.06)  # inches beside and above each panel, which its tick labels may grow into

STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#555555",
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=CYCLE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # otherwise every tick label is measured again to place the title
    "figure.facecolor": "white",
    "figure.titlesize": 11.5,
    "font.size": 10,
    "image.interpolation": "nearest",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
}

# Matplotlib's settings are global, and JupyterLab may run a slider in one thread and a cell in another.
_drawing = threading.RLock()

STILL_DPI = 168
EXACT_COLOURS = 24  # enough for the background and the flat fills of a figure


class Canvas:
    """A surface for a run of similar figures, which share its layout and its measurements of text."""

    def __init__(self, size: Size, dpi: float) -> None:
        self._size, self._dpi = size, dpi
        self._layout = RememberedLayout()
        self._blank = Figure(size, dpi)
        self._agg = FigureCanvasAgg(self._blank)

    @contextmanager
    def figure(self) -> Iterator[Figure]:
        """An empty figure, which is painted when the block ends."""
        with _styled():
            # Clearing a figure rebuilds each of its axes before dropping it; a new one costs nothing.
            figure = Figure(self._size, self._dpi, layout=self._layout)
            figure.set_canvas(self._agg)
            self._agg.figure = figure
            figure.add_axobserver(_thin_ticks)
            yield figure
            self._agg.draw()
            if self._layout.forget_if_outgrown(figure):
                self._agg.draw()

    def frame(self, draw: Callable[[Figure], object]) -> Image.Image:
        """The picture that `draw` makes on an empty figure, which is then let go."""
        with self.figure() as figure:
            draw(figure)
        self._agg.figure = self._blank
        return self.pixels()

    def pixels(self) -> Image.Image:
        """A copy of the figure that was painted last."""
        rgba = self._agg.buffer_rgba()
        height, width = self._agg.renderer.height, self._agg.renderer.width
        return Image.frombytes("RGB", (int(width), int(height)), rgba, "raw", "RGBX")


@contextmanager
def _styled() -> Iterator[None]:
    """Unlike ``rc_context`` this puts back only what it set, and so undoes nothing that the user did."""
    with _drawing:
        theirs = {name: matplotlib.rcParams[name] for name in STYLE}
        matplotlib.rcParams.update(STYLE)
        try:
            yield
        finally:
            matplotlib.rcParams.update(theirs)


def _thin_ticks(figure: Figure) -> None:
    """Give a new panel about five ticks an axis. Ticks are half the cost of a frame, and more add little."""
    for ax in figure.axes[-1:]:
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(locator := axis.get_major_locator(), AutoLocator):
                locator.set_params(nbins=min(max(axis.get_tick_space(), 2), 6))


@dataclass
class _Solution:
    subfigures: list[Floats]
    axes: list[Bbox]
    headings: list[tuple[float, float]]
    label_room: Floats | None = None


class RememberedLayout(ConstrainedLayoutEngine):
    """Solved once for a run of frames: the same panels get the same positions, while their labels fit."""

    def __init__(self) -> None:
        super().__init__(w_pad=SPARE[0], h_pad=SPARE[1], wspace=0, hspace=0.03)
        self._solutions: dict[Hashable, _Solution] = {}

    def execute(self, fig: Figure) -> None:
        """Place the panels. Matplotlib calls this before it paints."""
        plan = _plan(fig)
        solution = self._solutions.get(plan)
        if solution is None:
            super().execute(fig)
            self._solutions[plan] = _Solution(
                [part.bbox_relative.get_points().copy() for part in _subfigures(fig)],
                [ax.get_position(original=True) for ax in fig.axes],
                [text.get_position() for text in _headings(fig)],
            )
            return
        for part, corners in zip(_subfigures(fig), solution.subfigures, strict=True):
            part.bbox_relative.set_points(corners)
        for ax, position in zip(fig.axes, solution.axes, strict=True):
            if ax.get_in_layout() and (ax.get_subplotspec() or ax.get_label() == "<colorbar>"):
                ax.set_position(position)
                ax.set_in_layout(True)
        for text, place in zip(_headings(fig), solution.headings, strict=True):
            text.set_position(place)

    def forget_if_outgrown(self, fig: Figure) -> bool:
        """After painting: have the tick labels used up the spare room, so that it must be done again?"""
        plan = _plan(fig)
        solution = self._solutions.get(plan)
        if solution is None:  # the figure chose another layout for itself
            return False
        used = _label_room(fig)
        if solution.label_room is None:
            solution.label_room = used + SPARE
        if not (used > solution.label_room).any():
            return False
        del self._solutions[plan]
        self.execute(fig)
        self._solutions[plan].label_room = used + SPARE
        return True


def _subfigures(fig: FigureBase) -> list[SubFigure]:
    return [part for child in fig.subfigs for part in (child, *_subfigures(child))]


def _headings(fig: Figure) -> list[Text]:
    """The titles and axis labels that belong to a whole figure or subfigure."""
    return [
        text
        for part in (fig, *_subfigures(fig))
        for text in part.texts
        if text.get_text()
        and text.get_text() in (part.get_suptitle(), part.get_supxlabel(), part.get_supylabel())
    ]


def _plan(fig: Figure) -> tuple[object, ...]:
    """What two figures must share to share a layout: their grid, and the lines of text around it."""
    panels = []
    for ax in fig.axes:
        cell = ax.get_subplotspec()
        grid = cell and (
            cell.get_geometry(),
            str(cell.get_gridspec().get_width_ratios()),
            str(cell.get_gridspec().get_height_ratios()),
        )
        labels = ax.get_title(), ax.get_title("left"), ax.get_title("right"), ax.get_xlabel(), ax.get_ylabel()
        keys = tuple(_longest_tick_label(key.yaxis) for key in ax.child_axes)  # colour bars at its side
        panels.append((grid, ax.axison, keys, *(len(label.splitlines()) for label in labels)))
    headings = tuple(len(text.get_text().splitlines()) for text in _headings(fig))
    return tuple(panels), headings, len(_subfigures(fig)), len(fig.legends)


def _longest_tick_label(axis: Axis) -> int:
    labels = axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
    return max(map(len, labels), default=0)


def _label_room(fig: Figure) -> Floats:
    """Inches that the tick labels take beside and below each panel.

    Painting puts an axis label just outside the tick labels, so its place measures them for free.
    """
    room = np.zeros((len(fig.axes), 2))
    for row, ax in zip(room, fig.axes, strict=True):
        if ax.axison:
            x, y = ax.yaxis.label.get_position()[0], ax.xaxis.label.get_position()[1]
            if ax.yaxis.get_visible() and ax.yaxis.label.get_transform().transform((x, 0))[0] == x:
                row[0] = max(ax.bbox.x0 - x, x - ax.bbox.x1)
            if ax.xaxis.get_visible() and ax.xaxis.label.get_transform().transform((0, y))[1] == y:
                row[1] = max(ax.bbox.y0 - y, y - ax.bbox.y1)
    return room / fig.dpi


@contextmanager
def figure(alt: str, size: Size = SIZE) -> Iterator[Figure]:
    """A matplotlib figure in the course's style, shown when the block ends::

        with ct.plot.figure("Detection falls as wind rises.") as fig:
            ax = fig.subplots()
            ax.plot(wind, detection)

    ``alt`` says what the figure shows to a reader who cannot see it, and ``size`` is in inches. Outside a
    notebook nothing is shown: call ``fig.savefig`` to keep the figure.
    """
    if not isinstance(alt, str) or not alt.strip():
        raise InputError('A figure needs a sentence that describes it: ct.plot.figure("What it shows").')
    canvas = Canvas(size, STILL_DPI)
    with canvas.figure() as fig:
        yield fig
    if not in_notebook():
        return
    pixels = canvas.pixels()
    if building_site():
        show({"text/html": image_tag(compact_uri(pixels), alt, size)}, alt, size)
    else:
        picture = png(pixels)
        show({"text/html": image_tag(data_uri(picture, "png"), alt, size), "image/png": picture}, alt, size)


def page_width(size: Size) -> int:
    return round(size[0] * PAGE_DPI)


def show(formats: dict[str, Any], alt: str, size: Size) -> None:
    """Send one output in several formats, of which the reader's program picks the best that it knows."""
    from IPython.display import display  # a script need not wait for it

    metadata = {"image/png": {"alt": alt, "width": page_width(size)}} if "image/png" in formats else {}
    display({**formats, "text/plain": f"Figure: {alt}"}, metadata=metadata, raw=True)


def image_tag(uri: str, alt: str, size: Size) -> str:
    return (
        f'<img alt="{html.escape(alt)}" width="{page_width(size)}" '
        f'style="max-width:100%;height:auto;padding:0" src="{uri}">'
    )


def png(pixels: Image.Image) -> bytes:
    """Quick to make, for a picture that stays on this computer."""
    file = io.BytesIO()
    pixels.save(file, "png", compress_level=1)
    return file.getvalue()


def compact_uri(pixels: Image.Image) -> str:
    """Small, for a picture that goes into a web page."""
    rough = pixels.quantize(128, Image.Quantize.FASTOCTREE)
    entries, palette = np.array(rough), (rough.getpalette() or [])[: 3 * 128]
    # Quantizing averages similar colours, such as white and a pale band, so put the commonest back exactly.
    packed = np.asarray(pixels.convert("RGBA")).view(np.uint32)[..., 0]
    colours, areas = np.unique(packed, return_counts=True)
    for exact in colours[np.argsort(areas)[-EXACT_COLOURS:]]:
        entries[packed == exact] = len(palette) // 3
        palette.extend(exact.tobytes()[:3])
    reduced = Image.fromarray(entries)
    reduced.putpalette(palette)
    file = io.BytesIO()
    reduced.save(file, "webp", lossless=True, method=1, quality=30)
    return data_uri(file.getvalue(), "webp")


def data_uri(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
