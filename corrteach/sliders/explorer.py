"""``explore``: a drawing function with its sliders, shown in the way that suits the place where it runs."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from corrteach.arguments import check_count, choose
from corrteach.errors import InputError
from corrteach.inference.studies import check_signature
from corrteach.plot.canvas import SIZE, Canvas, Size, png, show
from corrteach.sliders.slider import Slider
from corrteach.sliders.static import html_block
from corrteach.surroundings import building_site, embedded, in_notebook

DPI = 120
SITE_FRAMES = {"drag": 45, "release": 12, "button": 9}


def explore(
    *,
    alt: str = "",
    figsize: Size = SIZE,
    seed: int = 1,
    redraw: str = "drag",
    frames: int | None = None,
    **sliders: Slider,
) -> Callable[[Callable[..., object]], "Explorer"]:
    """Show the figure that a function draws, with a slider for each of its named arguments::

        @ct.explore(sd=ct.Slider(0, 3, value=1), alt="A histogram that widens as the SD grows.")
        def spread(fig, rng, sd):
            fig.subplots().hist(rng.normal(0, sd, size=500))

    The function gets an empty matplotlib figure and a NumPy random generator. The generator restarts from
    ``seed`` on every call, so only the slider changes the picture. If the function draws from it, a "New
    data" button moves on to the next seed.

    ``alt`` describes the figure to a reader who cannot see it; it defaults to the function's docstring.
    ``figsize`` is in inches. ``redraw`` says when to draw again: during a ``"drag"``, on ``"release"`` (for
    a study of up to a second), or at the press of a Run ``"button"`` (for anything slower).

    The site has no Python behind it, so it holds up to ``frames`` pictures drawn ahead: by default 45, 12
    and 9 for the three kinds. Each slider keeps at least three stops. If that leaves too many combinations,
    the site lets one slider move at a time.
    """
    if not isinstance(alt, str):
        raise InputError("alt is a sentence that describes the figure. Give a slider another name.")
    for name, slider in sliders.items():
        if not isinstance(slider, Slider):
            raise InputError(f"{name}={slider!r} is not a slider. Write {name}=ct.Slider(low, high).")
    if not sliders:
        raise InputError(
            "explore needs a slider, such as b1=ct.Slider(-2, 2). Without one, use ct.plot.figure."
        )
    redraw, seed = choose("redraw", redraw, SITE_FRAMES), check_count("seed", seed, 0)
    most = (
        SITE_FRAMES[redraw]
        if frames is None
        else check_count("frames, the pictures for the site,", frames, 3)
    )

    def decorate(function: Callable[..., object]) -> Explorer:
        explorer = Explorer(function, sliders, alt, figsize, seed, redraw, most)
        if not in_notebook():
            explorer.pixels()  # so that an error at the starting values is raised here too
        elif building_site():
            show({"text/html": html_block(explorer)}, explorer.alt, figsize)
        else:
            from corrteach.sliders.live import Panel  # ipywidgets is slow to import

            Panel(explorer).show()
        return explorer

    return decorate


@dataclass(eq=False)
class Explorer:
    """What ``explore`` makes of a function. ``render`` draws it at any values, with no browser."""

    function: Callable[..., object]
    sliders: dict[str, Slider]
    alt: str
    size: Size
    seed: int
    redraw: str
    frames: int

    def __post_init__(self) -> None:
        self.name = getattr(self.function, "__name__", "figure")
        check_signature(self.function, self.name, ["fig", "rng"], self.sliders, "its sliders")
        self.alt = " ".join((self.alt or self.function.__doc__ or self.name.replace("_", " ")).split())
        self.defaults = {name: slider.value for name, slider in self.sliders.items()}
        self.labels = {name: slider.label or name for name, slider in self.sliders.items()}
        self.is_random, self._canvas = False, Canvas(self.size, DPI)

    def __repr__(self) -> str:
        return f"<{self.name}: a figure with sliders for {', '.join(self.labels.values())}>"

    def pixels(self, *, seed: int | None = None, **values: Any) -> Image.Image:
        """The picture at these values. A slider that is not named stays at its starting value."""
        if unknown := values.keys() - self.sliders.keys():
            raise InputError(f"{self.name} has no slider {min(unknown)!r}, only {', '.join(self.sliders)}.")
        seeds = np.random.SeedSequence(self.seed if seed is None else seed)
        rng = np.random.default_rng(seeds)
        untouched = rng.bit_generator.state
        with embedded(), _collected_young() if self.redraw == "drag" else nullcontext():
            picture = self._canvas.frame(lambda fig: self.function(fig, rng, **(self.defaults | values)))
        self.is_random |= rng.bit_generator.state != untouched or seeds.n_children_spawned > 0
        return picture

    def render(self, *, seed: int | None = None, **values: Any) -> bytes:
        """The picture as PNG: all the work that one move of a slider takes."""
        return png(self.pixels(seed=seed, **values))


@contextmanager
def _collected_young() -> Iterator[None]:
    """Collect a quick frame's garbage once, at its end. The collector is left as it was found.

    A figure is full of cycles. One that lives through a collection counts as old, and every few frames Python
    would then search the whole notebook for garbage, which takes longer than two frames.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(0)
            gc.enable()
