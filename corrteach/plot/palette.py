"""The colours of the course. A method keeps its colour from the first chapter to the last.

The hues come from two schemes made for colour-blind readers, Okabe and Ito's and Paul Tol's. There are
more methods than hues that anyone can tell apart, so methods that never meet in a figure share one.
"""

import re
import zlib
from typing import Any

import numpy as np

from corrteach.arrays import Floats

BLUE, SKY, INDIGO = "#0072B2", "#56B4E9", "#332288"
ORANGE, VERMILION, WINE = "#E69F00", "#D55E00", "#882255"
GREEN, PINK, OLIVE = "#009E73", "#CC79A7", "#807A1A"

DATA = "#5B6B7A"
TRUTH = "#111111"
NULL = "#B4BAC1"
HIGHLIGHT = VERMILION
CYCLE = (BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, INDIGO, WINE, OLIVE)

# The nine analyses of the grouse survey. Those at the level of the station match the plain names below.
NUMBERED = dict(
    zip("123456789", (OLIVE, WINE, PINK, SKY, ORANGE, VERMILION, INDIGO, BLUE, GREEN), strict=True)
)

# The first pattern found in a name decides, so tests come before the models that they are applied to.
NAMED = {
    r"hybrid": PINK,
    r"boot\w* (of )?(the )?(b\d|slope|parameter|estimate|λ|lambda|α|alpha)": PINK,
    r"boot\w* (of )?(the )?wald|wald boot\w*": SKY,
    r"boot\w*": BLUE,
    r"negative binomial|neg ?bin\w*|nbinom\d?|nb\d?": BLUE,
    r"k|blomberg\w*": INDIGO,
    r"permut\w*": OLIVE,
    r"firth\w*": INDIGO,
    r"anova": BLUE,
    r"wald": WINE,
    r"lrt|likelihood ratio|χ2|χ²|chi ?squared?": GREEN,
    r"paired t": PINK,
    r"pairs only": BLUE,
    r"pql": GREEN,
    r"laplace": WINE,
    r"quasi\w*": PINK,
    r"factor": INDIGO,
    r"observation level|olre": SKY,
    r"pglmm|glmm": BLUE,
    r"plog|phylogenetic logistic": PINK,
    r"pgls|gls": SKY,
    r"lmm|mixed|meta|multilevel": GREEN,
    r"poisson|glm|logistic|binomial": VERMILION,
    r"lm|ols|linear model": ORANGE,
    r"reml": BLUE,
    r"ml": ORANGE,
    r"bm|brownian": GREEN,
    r"ou|α|alpha": PINK,
    r"λ|lambda": BLUE,
    r"data|observed": DATA,
    r"truth|true": TRUTH,
    r"null|h0": NULL,
}
DASHES = {OLIVE: ":", WINE: "--", PINK: "-.", VERMILION: "--", INDIGO: ":", SKY: "-."}
DOTS: dict[str, Any] = {"color": DATA, "alpha": 0.35, "markersize": 3, "markeredgewidth": 0}


def colour(method: str | int) -> str:
    """The colour of a method, from its name as a legend would give it.

    ``"GLMM"``, ``"glmm"``, ``"8 GLMM"`` and ``8`` are one colour. A leading number from 1 to 9 means that
    analysis of the grouse survey. A name with both a model and a test, such as ``"PGLS Wald"``, takes the
    colour of the test. Any other name gets a colour of the palette, the same one on every run.
    """
    return _hues(method)[0]


def line_style(method: str | int) -> dict[str, str]:
    """Colour, dashes and label of a method's curve: ``ax.plot(x, y, **line_style("Wald"))``.

    The dashes tell curves apart where colour cannot, as in print. In a name with both a model and a test,
    such as ``"LRT of OU"``, they follow the model.
    """
    hues = _hues(method)
    return {"color": hues[0], "linestyle": DASHES.get(hues[-1], "-"), "label": str(method)}


def _hues(method: str | int) -> list[str]:
    """The colour of each method that a name mentions."""
    words = " ".join(re.findall(r"[^\W_]+", str(method).casefold()))
    if number := re.match(r"(?:method )?([1-9])\b", words):
        return [NUMBERED[number[1]]]
    hues = []
    for pattern, hue in NAMED.items():
        words, found = re.subn(rf"\b(?:{pattern})\b", "", words)
        if found:
            hues.append(hue)
    return hues or [CYCLE[zlib.crc32(words.encode()) % len(CYCLE)]]


def jitter(count: int) -> Floats:
    """Offsets from −½ to ½ that spread tied points evenly, and keep them still under a slider."""
    golden_ratio = (np.sqrt(5) - 1) / 2
    return np.arange(count) * golden_ratio % 1 - 0.5
