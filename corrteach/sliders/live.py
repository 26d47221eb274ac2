"""Sliders in a running notebook. ``live.js`` is the browser's half.

Moves do not queue up behind a slow figure: the browser holds back a widget's next value until the kernel
has dealt with the last, and then sends only the newest. So drawing is done in the callback itself.
"""

import html
import json
import time
import traceback
import uuid
from importlib.resources import files
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from corrteach.plot.canvas import data_uri, image_tag, page_width, show
from corrteach.sliders.explorer import Explorer
from corrteach.sliders.slider import Slider, spell
from corrteach.sliders.static import STYLE

WAKE = "To wake the sliders, run the cells down to this one: Run ▸ Run All Cells."
# JupyterLab writes an error in the place of a widget whose kernel has gone. The saved picture says it better.
HIDE_LOST_WIDGET = (
    ".jp-OutputArea-child:has(+ * .ct-saved) .jp-OutputArea-output:not(:has(*)) {display: none}"
)


class Panel(anywidget.AnyWidget):
    """The controls of one figure, above its picture."""

    _esm = (files("corrteach.sliders") / "live.js").read_text("utf-8")
    _css = STYLE
    markup = traitlets.Unicode().tag(sync=True)
    redraw = traitlets.Unicode().tag(sync=True)
    request = traitlets.Dict().tag(sync=True)
    answer = traitlets.Dict().tag(sync=True)

    def __init__(self, explorer: Explorer) -> None:
        self.explorer, self._saved_class = explorer, f"ct-saved-{uuid.uuid4().hex}"
        request = {
            "values": [_start(slider) for slider in explorer.sliders.values()],
            "new_data": 0,
            "count": 0,
        }
        answer = self._draw(request)
        super().__init__(markup=self._markup(), redraw=explorer.redraw, request=request, answer=answer)
        self.observe(self._reply, "request")

    def __repr__(self) -> str:
        return f"Sliders for {', '.join(self.explorer.labels.values())}"

    def show(self) -> None:
        """Display the widget, and then its first picture, which is hidden for as long as the widget lives.

        That picture is what a saved notebook shows, and any program that cannot run widgets.
        """
        explorer, picture = self.explorer, self.answer["picture"]
        start = ", ".join(
            f"{explorer.labels[name]} = {spell(value)}" for name, value in explorer.defaults.items()
        )
        saved = (
            f'<div class="ct-saved {self._saved_class}"><style>{HIDE_LOST_WIDGET}</style>'
            f"<p>A saved picture, for {html.escape(start)}. {WAKE}</p>"
            f"{image_tag(picture, explorer.alt, explorer.size)}</div>"
        )
        display(self)
        show({"text/html": saved, "image/png": picture.partition(",")[2]}, explorer.alt, explorer.size)

    def _reply(self, change: Any) -> None:
        # Jupyter would log an error out of sight, and leave the old picture up.
        try:
            self.answer = self._draw(change.new)
        except KeyboardInterrupt:
            self.answer = self.answer | {"request": change.new, "problem": "The drawing was interrupted."}
        except Exception as error:
            problem = "".join(traceback.format_exception_only(error)).strip()
            self.answer = self.answer | {"request": change.new, "problem": problem}

    def _draw(self, request: dict[str, Any]) -> dict[str, Any]:
        explorer, started = self.explorer, time.perf_counter()
        values = {
            name: _value(slider, number)
            for (name, slider), number in zip(explorer.sliders.items(), request["values"], strict=True)
        }
        picture = explorer.render(seed=explorer.seed + request["new_data"], **values)
        return {
            "request": request,
            "picture": data_uri(picture, "png"),
            "problem": "",
            "seconds": max(time.perf_counter() - started, 0.001),
            "random": explorer.is_random,
        }

    def _markup(self) -> str:
        explorer = self.explorer
        rows = "".join(map(_row, explorer.sliders.values(), explorer.labels.values()))
        return (
            f'<div class="ct-explore ct-live" style="width:{page_width(explorer.size)}px">'
            f"<style>.{self._saved_class} {{display: none}}</style>"
            f'<div class="ct-controls">{rows}<div class="ct-row"><button name="new">New data</button>'
            '<button name="run">Run</button><progress aria-label="Drawing"></progress></div></div>'
            f'<div class="ct-picture"><div role="status"></div>'
            f"{image_tag('', explorer.alt, explorer.size)}</div></div>"
        )


def _start(slider: Slider) -> float:
    """The browser knows a choice by its place in the list."""
    return slider.choices.index(slider.value) if slider.choices else slider.value


def _value(slider: Slider, number: float) -> Any:
    if slider.choices:
        return slider.choices[int(number)]
    return int(number) if slider.whole else float(number)


def _row(slider: Slider, label: str) -> str:
    """A slider, and a box that shows its value. A number can be typed there."""
    label, choices = html.escape(label), [spell(choice) for choice in slider.choices]
    width = max(map(len, [*choices, spell(slider.high), spell(slider.low - slider.step)]))
    return (
        f'<div class="ct-row" data-choices="{html.escape(json.dumps(choices))}" '
        f'data-whole="{json.dumps(slider.whole)}"><label><span>{label}</span>'
        f'<input type="range" min="{slider.low}" max="{slider.high}" step="{float(slider.step)}" '
        f'aria-label="{label}"></label><input type="text" style="width:{width + 3}ch" '
        f'aria-label="Value of {label}" {"readonly tabindex=-1" if choices else ""}></div>'
    )
