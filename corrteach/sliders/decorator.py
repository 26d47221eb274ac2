"""``explore``: one drawing function, shown in the way that suits the place where it runs."""

from collections.abc import Callable

from corrteach.arguments import check_count, choose
from corrteach.errors import InputError
from corrteach.notebook import building_site, in_notebook
from corrteach.plot import output
from corrteach.plot.canvas import SIZE, Size
from corrteach.sliders.explorer import Explorer
from corrteach.sliders.slider import Slider
from corrteach.sliders.static import html_block

SITE_FRAMES = {"drag": 45, "release": 12, "button": 9}


def explore(
    *,
    alt: str = "",
    figsize: Size = SIZE,
    seed: int = 1,
    redraw: str = "drag",
    frames: int | None = None,
    **sliders: Slider,
) -> Callable[[Callable[..., object]], Explorer]:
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
            output.show({"text/html": html_block(explorer)}, explorer.alt, figsize)
        else:
            from corrteach.sliders.live import Panel  # ipywidgets is slow to import

            Panel(explorer).show()
        return explorer

    return decorate
