import base64
import io

import numpy as np
import pytest
from PIL import Image

from corrteach.plot.canvas import Canvas, compact_uri


def on_the_site(pixels):
    picture = base64.b64decode(compact_uri(pixels).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"))


@pytest.mark.parametrize("width", [0.05, 0.45])
@pytest.mark.parametrize("bands", [("#f2f2f2", "#f7f7f7"), ("#fcfcfc", "#f0f4fa")])
def test_white_stays_white_and_pale_bands_keep_their_colours(bands, width):
    canvas = Canvas((5, 3), 100)
    with canvas.figure() as fig:
        ax = fig.subplots()
        ax.scatter(*np.random.default_rng(1).random((2, 200)), c=np.arange(200), alpha=0.5)
        for start, band in zip((0, 0.5), bands, strict=True):
            ax.axvspan(start, start + width, color=band, zorder=0)
    drawn, shown = np.asarray(canvas.pixels()), on_the_site(canvas.pixels())
    for fill in ("#ffffff", *bands):
        filled = (drawn == list(bytes.fromhex(fill[1:]))).all(axis=-1)
        assert filled.any()
        assert np.array_equal(shown[filled], drawn[filled])


def test_a_picture_of_one_colour_is_unchanged():
    assert (on_the_site(Image.new("RGB", (4, 3), "white")) == 255).all()
