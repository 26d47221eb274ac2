"""Where the code is running (a notebook, the site's build, a terminal, a pipe), and output that suits it."""

import codecs
import io
import os
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

LONG_SECONDS = 2.0
REFRESH_SECONDS = 0.2

Advance = Callable[[int], object]

_embedded = ContextVar("embedded", default=False)
is_embedded = _embedded.get

_PLAIN = {"−": "-", "≤": "<=", "≥": ">=", "→": "->", "▸": ">"}


@contextmanager
def embedded() -> Iterator[None]:
    """Simulations in this block are part of something larger, such as a study or a slider's picture.

    They show no progress bar, and start no workers unless asked.
    """
    token = _embedded.set(True)
    try:
        yield
    finally:
        _embedded.reset(token)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")  # slow to import, and a notebook has done so already
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def building_site() -> bool:
    return os.environ.get("CORRTEACH_STATIC") == "1"


@contextmanager
def progress(total: int, unit: str) -> Iterator[Advance]:
    """Gives a function to call with each amount of work done. Long work gets a bar, until the block ends."""
    started, done = time.monotonic(), 0
    bar: Advance | None = None
    shown = not (is_embedded() or building_site())

    def advance(count: int) -> None:
        nonlocal done, bar
        done += count
        if bar is not None:
            bar(count)
        elif shown and done < total and time.monotonic() - started >= LONG_SECONDS:
            bar = stack.enter_context((_notebook_bar if in_notebook() else _terminal_bar)(done, total, unit))

    with ExitStack() as stack:
        yield advance


@contextmanager
def _notebook_bar(done: int, total: int, unit: str) -> Iterator[Advance]:
    """Plain HTML. A widget would leave an error in the saved notebook."""
    from IPython.display import display

    def formats() -> dict[str, str]:
        text = f"{done:,} of {total:,} {unit}"
        return {
            "text/plain": text,
            "text/html": f'<label><progress value="{done / total}"></progress> {text}</label>',
        }

    output, refreshed = display(formats(), raw=True, display_id=True), time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, refreshed
        done += count
        if time.monotonic() - refreshed >= REFRESH_SECONDS:
            output.update(formats(), raw=True)
            refreshed = time.monotonic()

    try:
        yield advance
    finally:
        output.update({"text/plain": "", "text/html": ""}, raw=True)


@contextmanager
def _terminal_bar(done: int, total: int, unit: str) -> Iterator[Advance]:
    """A line in a terminal, and nothing in a log file."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # or tqdm starts a thread that outlives the bar

    with Bar(initial=done, total=total, unit=f" {unit}", leave=False, disable=None, miniters=1) as bar:
        yield bar.update


def spell_out_symbols() -> None:
    """Print "lambda" where λ would raise an error, as in a pipe on Windows. Nothing else changes."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper) or stream.encoding.lower().startswith("utf"):
        return
    if stream.errors in ("strict", "surrogateescape"):
        codecs.register_error("corrteach", _spell)
        stream.reconfigure(errors="corrteach")


def _spell(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    symbol = error.object[error.start]
    name = unicodedata.name(symbol, "")
    if name.startswith("GREEK"):
        return name.split()[-1].lower().replace("lamda", "lambda"), error.start + 1
    return _PLAIN.get(symbol) or symbol.encode("ascii", "backslashreplace"), error.start + 1
