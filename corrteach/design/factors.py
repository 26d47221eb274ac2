"""Categorical values: their levels, the order of those levels, and matching new labels to them."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from corrteach.arrays import Ints
from corrteach.errors import InputError
from corrteach.text import are_tidy, plain_text

NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")
# In English, punctuation sorts before digits and letters, in this order, and accents only break ties.
PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
COLLATION = {ord(mark): rank for rank, mark in enumerate(PUNCTUATION)} | dict.fromkeys(range(0x300, 0x370))
# There may be 100,000 labels, so they are worked on as one text, with a line for each.
COLLATION |= {ord("\n"): 0x7F, 0x7F: None}


@dataclass(frozen=True, eq=False)
class Factor:
    """The level of each row, -1 where it is missing. `declared`: the user said that this is categorical."""

    codes: Ints
    levels: NDArray[Any]
    declared: bool = False

    def __getitem__(self, rows: Ints) -> "Factor":
        return Factor(self.codes[rows], self.levels, self.declared)

    def labels(self) -> list[str]:
        levels = self.levels.tolist()
        return levels if self.levels.dtype == object else list(map(label_of, levels))

    def without_unused(self) -> "Factor":
        used = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if used.all():
            return self
        return Factor((used.cumsum() - 1)[self.codes], self.levels[used], self.declared)

    def codes_in(self, fitted: "Factor") -> Ints:
        """Each row's position among the levels of `fitted`, or -1. 3, 3.0 and "3" are the same label."""
        known = {label: code for code, label in enumerate(fitted.labels())}
        loosely = {} if fitted.declared else {loose(label): code for label, code in known.items()}
        codes = [known[label] if label in known else loosely.get(loose(label), -1) for label in self.labels()]
        return np.array(codes, dtype=np.intp)[self.codes]

    def check_spelling(self, name: str) -> None:
        """Refuse labels such as "Oak" and "oak", which may be one level or two."""
        if self.declared or self.levels.dtype != object:
            return
        labels = self.labels()
        if len(set(folded("\n".join(labels)).split("\n"))) == len(labels):
            return
        seen: dict[str, str] = {}
        for label in labels:
            if (other := seen.setdefault(loose(label), label)) != label:
                raise InputError(
                    f"{name} holds both {other!r} and {label!r}. If they mean the same, spell them alike. "
                    f"If they differ, say so: write factor({name}), or make the column categorical."
                )


def label_of(value: object) -> str:
    """A value as text, without stray spaces, and spelt as R spells it."""
    if isinstance(value, str):
        return " ".join(plain_text(value).split())
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    return str(value).removesuffix(" 00:00:00")


def folded(text: str) -> str:
    return text.casefold().replace("_", " ")


def loose(label: str) -> str:
    """What is left of a label when case and underscores do not count. In genotypes (AA, Aa) case does."""
    return label if GENOTYPE.fullmatch(folded(label)) else folded(label)


def alphabetical(labels: list[str]) -> list[int]:
    """The order of labels: by letter, then by accent, then lower case first. Numbers go by size."""
    text = unicodedata.normalize("NFD", "\n".join(labels)).casefold()
    keys: list[Any] = text.translate(COLLATION).split("\x7f")
    if len(set(keys)) < len(labels):
        keys = list(zip(keys, text.split("\n"), map(str.swapcase, labels), strict=True))
    if all(map(NUMBER.fullmatch, labels)):
        keys = list(zip(map(float, labels), keys, strict=False))
    return sorted(range(len(labels)), key=keys.__getitem__)


def factor_from_codes(codes: Ints, values: NDArray[Any], *, declared: bool = False) -> Factor:
    """Tidy the distinct `values` into levels. Blanks become missing; a declared order is kept."""
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values == values.round()).all():
        values = values.astype(np.int64)
    elif values.dtype.kind not in "biu":
        given = values.tolist()
        tidied: list[Any] = given if are_tidy(given) else list(map(label_of, given))
        # As in R, numbers that agree to 15 digits (0.3 and 0.1 + 0.2) are one level.
        tidied = list(map(float, tidied)) if values.dtype.kind == "f" else tidied
        if tidied != given or "" in tidied:
            kept = np.array([None if label == "" else label for label in tidied], dtype=values.dtype)
            merged, values = pd.factorize(kept)
            codes = np.append(merged, -1)[codes]
    if declared:
        return Factor(codes, values, declared)
    order = np.array(alphabetical(values.tolist()), np.intp) if values.dtype == object else values.argsort()
    ranks = np.full(len(values) + 1, -1)
    ranks[order] = np.arange(len(values))
    return Factor(ranks[codes], values[order])


def factor_of(values: Any) -> Factor:
    """The factor for a NumPy or pandas array of any type."""
    if isinstance(values, pd.Categorical):
        codes = values.codes.astype(np.intp)
        return factor_from_codes(codes, plain_array(values.categories), declared=True)
    # pandas 2.2 warns if its function is given a NumPy array in pandas' own wrapper.
    codes, distinct = pd.factorize(values) if isinstance(values, np.ndarray) else values.factorize()
    return factor_from_codes(codes, plain_array(distinct))


def plain_array(values: Any) -> NDArray[Any]:
    if values.dtype.kind in "mM":  # NumPy would turn dates into counts of nanoseconds
        values = pd.Index(values)
    return np.array(values, dtype=None if values.dtype.kind in "biuf" else object)
