"""What a reader of the fit must know about its design: rows dropped, and what could not be estimated."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from corrteach.arguments import NAMES_SHOWN, listing
from corrteach.arrays import Ints
from corrteach.design.columns import MISSING_SPELLINGS, Column, is_missing
from corrteach.design.expressions import Variable
from corrteach.design.factors import NUMBER, Factor, factor_of, label_of
from corrteach.design.matrix import Aliases, Coding, empty_cells
from corrteach.design.syntax import Node


@dataclass(frozen=True, eq=False)
class Dropped:
    """A table's columns before its incomplete rows were dropped, and the positions of those that stayed."""

    columns: Mapping[str, Column]
    index: pd.Index
    kept: Ints

    def notes(self, groups: Collection[str]) -> Iterator[str]:
        """The rows dropped, and the species, sites or other levels that went with them."""
        missing = {name: is_missing(column) for name, column in self.columns.items()}
        incomplete = np.any(list(missing.values()), axis=0)
        if incomplete.any():
            names = " or ".join(name for name, gaps in missing.items() if gaps.any())
            yield f"Dropped for a missing value of {names}: {self._named(np.flatnonzero(incomplete))}."
        if len(no_trials := np.setdiff1d(np.flatnonzero(~incomplete), self.kept)):
            yield f"Dropped for having no trials: {self._named(no_trials)}."
        for name, column in self.columns.items():
            if name in groups or (isinstance(column, Factor) and column.levels.dtype == object):
                factor = column if isinstance(column, Factor) else factor_of(column)
                lost = np.setdiff1d(factor.codes[factor.codes >= 0], factor.codes[self.kept])
                if len(lost):
                    labels = factor.labels()
                    yield f"That leaves no row for these of {name}: {listing([labels[j] for j in lost])}."

    def _named(self, rows: Ints) -> str:
        numbered = pd.api.types.is_integer_dtype(self.index)
        word = "rows" if len(rows) > 1 else "row"
        if numbered and not self.index.is_unique:
            return f"{word} {listing(list(map(str, rows[:NAMES_SHOWN])), len(rows))} (counting from 0)"
        labels = listing(list(map(label_of, self.index[rows[:NAMES_SHOWN]])), len(rows))
        return f"{word} {labels}" if numbered else labels


def on_aliases(
    aliases: Aliases, codings: Sequence[Coding], variables: Mapping[Node, Variable]
) -> Iterator[str]:
    """For each term that lost columns, why, and which."""
    names = set(aliases.names)
    for coding in codings:
        if lost := [name for name in coding.columns if name in names]:
            cells = empty_cells(coding.term, variables)
            cause = (
                f"has no rows for {listing(cells)}" if cells else "has too few distinct values in some level"
            )
            left = (
                "the term is"
                if len(lost) == len(coding.columns)
                else listing(lost) + (" are" if lost[1:] else " is")
            )
            yield (
                f"{coding.name} {cause}, so {left} left out (NA in R). A mean, contrast or prediction that "
                "needs the missing data is NaN."
            )


def on_text(variables: Mapping[Node, Variable]) -> Iterator[str]:
    """Factors that were made from text, where its owner may have meant something else."""
    for node, factor in variables.items():
        if isinstance(factor, Factor) and not factor.declared and factor.levels.dtype == object:
            labels = factor.labels()
            if all(map(NUMBER.fullmatch, labels)):
                yield f"{node.label} is text, so it is a factor. For a slope, write as.numeric({node.text})."
            for word in sorted(MISSING_SPELLINGS.intersection(labels)):
                yield f"{word!r} is a level of {node.label}. If it means a gap, replace it with None."
