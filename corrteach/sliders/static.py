"""Sliders on the site, where no Python runs: pictures drawn ahead, in one block of HTML."""

import html
import itertools
import json
import math
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from corrteach.plot.canvas import compact_uri, image_tag, page_width
from corrteach.sliders.slider import Slider, spell

if TYPE_CHECKING:
    from corrteach.sliders.explorer import Explorer

FEWEST_STOPS, MOST_STOPS = 3, 21
BLOCK_BYTES = 1_000_000  # so that a page with nine such figures stays under 10 MB

Position = tuple[int, ...]

STYLE = (files("corrteach.sliders") / "sliders.css").read_text("utf-8")

SCRIPT = """((block, figure) => {
  const inputs = [...block.querySelectorAll("input")];
  const key = () => inputs.map(input => input.value).join();
  const show = moved => {
    if (!(key() in figure.frames))
      for (const input of inputs) if (input !== moved) input.value = input.defaultValue;
    block.querySelector("img").src = figure.frames[key()];
    inputs.forEach((input, index) => {
      const text = figure.stops[index][input.value];
      input.setAttribute("aria-valuetext", text);
      input.nextElementSibling.textContent = text;
    });
  };
  figure.frames[inputs.map(input => input.defaultValue).join()] = block.querySelector("img").src;
  for (const input of inputs) {
    input.disabled = false;
    input.addEventListener("input", () => show(input));
  }
})"""


def html_block(explorer: "Explorer") -> str:
    """The figure, its range inputs and all its frames. Without JavaScript it shows the starting frame."""
    first = compact_uri(explorer.pixels())
    sliders = list(explorer.sliders.values())
    stops, positions = plan_frames(sliders, explorer.frames, affordable=BLOCK_BYTES // len(first))
    start = _start(sliders, stops)
    frames = {}
    for position in positions:
        if position != start:
            values = {name: stops[axis][position[axis]] for axis, name in enumerate(explorer.sliders)}
            frames[",".join(map(str, position))] = compact_uri(explorer.pixels(**values))

    texts = [[spell(stop) for stop in values] for values in stops]
    controls = "".join(map(_range_input, explorer.labels.values(), texts, start))
    note = ""
    if len(positions) < math.prod(map(len, stops)):
        note = "<p>Here one slider moves at a time. In the notebook they all move freely.</p>"
    image = image_tag(first, explorer.alt, explorer.size)
    figure = json.dumps({"stops": texts, "frames": frames}).replace("<", "\\u003c")
    return (
        f'<div class="ct-explore" style="width:{page_width(explorer.size)}px"><style>{STYLE}</style>'
        f'<div class="ct-controls">{controls}</div>{image}{note}'
        f"<script>{SCRIPT}(document.currentScript.parentElement, {figure});</script></div>"
    )


def plan_frames(
    sliders: list[Slider], frames: int, affordable: int
) -> tuple[list[list[Any]], list[Position]]:
    """The stops of each slider, and the combinations of them to draw.

    That is every combination, unless three stops each already make more than ``frames``: then it is those
    with one slider away from its start. Stops are added in turn while the count stays within both limits.
    """
    stops = [slider.stops(FEWEST_STOPS) for slider in sliders]
    crossed = math.prod(map(len, stops)) <= frames
    for most, axis in itertools.product(range(FEWEST_STOPS + 1, MOST_STOPS + 1), range(len(sliders))):
        finer = [*stops[:axis], sliders[axis].stops(most), *stops[axis + 1 :]]
        sizes = [len(values) for values in finer]
        count = math.prod(sizes) if crossed else sum(sizes) - len(sizes) + 1
        if count <= min(frames, affordable) and sizes[axis] > len(stops[axis]):
            stops = finer
    if crossed:
        return stops, list(itertools.product(*(range(len(values)) for values in stops)))
    start = _start(sliders, stops)
    moves = {
        (*start[:axis], place, *start[axis + 1 :])
        for axis, values in enumerate(stops)
        for place in range(len(values))
    }
    return stops, sorted(moves)


def _start(sliders: list[Slider], stops: list[list[Any]]) -> Position:
    return tuple(values.index(slider.value) for slider, values in zip(sliders, stops, strict=True))


def _range_input(label: str, texts: list[str], start: int) -> str:
    label, text = html.escape(label), html.escape(texts[start])
    return (
        f'<label><span>{label}</span><input type="range" min="0" max="{len(texts) - 1}" value="{start}" '
        f'aria-label="{label}" aria-valuetext="{text}" autocomplete="off" disabled>'
        f'<span aria-hidden="true" style="min-width:{max(5, *map(len, texts))}ch">{text}</span></label>'
    )
