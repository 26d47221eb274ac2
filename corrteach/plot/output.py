"""Put a picture, with its alt text, into a notebook or onto a page of the site."""

import base64
import html
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from corrteach.errors import InputError
from corrteach.plot.canvas import PAGE_DPI, SIZE, Canvas, Size
from corrteach.surroundings import building_site, in_notebook

STILL_DPI = 168
EXACT_COLOURS = 24  # enough for the background and the flat fills of a figure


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
