"""How results print: one description, shown as text or as HTML."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from textwrap import fill

import numpy as np

Table = Sequence[Sequence[str]]  # the first row is the header; the first column holds names


class Printed(ABC):
    """Prints as its report, in a terminal and in a notebook."""

    @abstractmethod
    def _report(self) -> "Report": ...

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


@dataclass(repr=False)
class Report(Printed):
    """A title, formulas, lines of facts, tables, and notes in plain words."""

    title: str
    formulas: Sequence[str] = ()
    facts: Sequence[str] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        head = "\n".join([self.title, *self.formulas, *self.facts])
        notes = "\n".join(fill(note, 88) for note in self.notes)
        return "\n\n".join(filter(None, [head, *map(_text_table, self.tables), notes]))

    def html(self) -> str:
        head = [f"<strong>{escape(self.title)}</strong>"]
        head += [f"<code>{escape(formula)}</code>" for formula in self.formulas]
        head += map(escape, self.facts)
        notes = (f"<p><em>{escape(note)}</em></p>" for note in self.notes)
        body = "".join([f"<p>{'<br>'.join(head)}</p>", *map(_html_table, self.tables), *notes])
        # The other two classes keep MathJax away from a $ in a column's name.
        return f'<div class="corrteach-fit tex2jax_ignore mathjax_ignore">{body}</div>'

    def _report(self) -> "Report":
        return self


def number(value: float, digits: int = 4) -> str:
    """Significant digits, with an exponent only for very large and very small numbers."""
    if not np.isfinite(value):
        return "–" if np.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:#.{digits}g}".rstrip(".")


def pvalue(value: float) -> str:
    return "<1e-16" if value < 1e-16 else number(value, 3 if value >= 1e-4 else 2)


def stated_pvalue(value: float) -> str:
    """For a sentence: "P = 0.0312", or "P < 1e-16"."""
    return f"P = {pvalue(value)}".replace("= <", "< ")


def degrees(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0") if np.isfinite(value) else number(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def variances_are(keys: Sequence[str]) -> str:
    """The start of a sentence: "The variance of a is", or "The variances of a, b and c are"."""
    *others, last = keys
    return f"The variances of {', '.join(others)} and {last} are" if others else f"The variance of {last} is"


def _text_table(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in table)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _html_table(table: Table) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = "".join(f'<{tag} style="text-align:right">{escape(cell)}</{tag}>' for cell in row[1:])
        return f'<tr><{tag} style="text-align:left">{escape(row[0])}</{tag}>{cells}</tr>'

    body = "".join(line(row, "td") for row in table[1:])
    return f'<table style="margin:0.6em 0"><thead>{line(table[0], "th")}</thead><tbody>{body}</tbody></table>'
