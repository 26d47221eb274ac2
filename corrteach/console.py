"""Printing λ where the output's encoding has no such letter, as in a pipe or a redirect on Windows."""

import codecs
import io
import sys
import unicodedata

_PLAIN = {"−": "-", "≤": "<=", "≥": ">=", "→": "->", "▸": ">"}


def spell_out_symbols() -> None:
    """Print "lambda" where Python would raise an error. Whatever could be printed before is unchanged."""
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
