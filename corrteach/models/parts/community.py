"""phyr's random terms, for `pglmm`: which matrix each one uses, scaled and inverted as phyr does it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isqrt, prod
from typing import Any, Self

import numpy as np

from corrteach.arrays import Floats
from corrteach.design import Design, Grouping, RandomTerm
from corrteach.errors import InputError
from corrteach.models.parts.random_effects import RandomEffects
from corrteach.models.parts.related import Relatives, matched_design, relatives
from corrteach.solvers.covariance.layout import MOST_CELLS
from corrteach.solvers.covariance.two_way import Side, TableTerm, table_sides

Repulsion = bool | str | Collection[str]
# The places where a matrix is inverted: a term's key, and one of its columns.
Repelled = frozenset[tuple[str, str]]


def key_of(term: RandomTerm) -> str:
    """The name of a term's one variance, such as "1|sp__@site"."""
    return f"{term.names[0]}|{term.group}"


@dataclass(frozen=True, eq=False)
class CommunityEffects(RandomEffects):
    """Random terms that follow phyr's conventions. Every matrix has determinant 1."""

    repelled: Repelled = frozenset()

    def relation(self, term: RandomTerm, part: Grouping) -> Relatives | None:
        """A column is related where it is written with `__`, through the inverse matrix if it is repelled."""
        if not part.related:
            return None
        return (self._inverses if (key_of(term), part.column) in self.repelled else self.related)[part.column]

    @property
    def sides(self) -> tuple[Side, Side] | None:
        """The terms as Kronecker products, if they use just two columns and all are such products."""
        codes = {part.column: part.codes for term in self.terms for part in term.parts}
        if len(codes) != 2:
            return None
        sides, terms = list(codes), []
        for term, effect, related in zip(self.terms, self.effects, self.relatives, strict=True):
            matrices = {
                sides.index(part.column): one.matrix if one else None
                for part, one in zip(term.parts, related, strict=True)
            }
            terms.append(TableTerm(effect.values[..., 0], matrices))
        return table_sides(list(codes.values()), terms)

    def at(self, theta: Mapping[str, Floats] | None) -> Self:
        related, levels = dict(super().at(theta).related), related_levels(self.terms)
        related |= {
            column: related[column].of_unit_determinant(levels[column], column) for column in self.rates
        }
        return replace(self, related=related)

    def _kind(self, term: RandomTerm, part: Grouping) -> str:
        return " (repulsion)" if (key_of(term), part.column) in self.repelled else super()._kind(term, part)

    @cached_property
    def _inverses(self) -> dict[str, Relatives]:
        roots = {column: np.linalg.inv(self.related[column].root) for _, column in self.repelled}
        return {column: replace(self.related[column], given=root.T @ root) for column, root in roots.items()}


def community_design(
    formula: str, table: Any, cov: Mapping[str, Any] | None, repulsion: Repulsion, unmatched: str
) -> tuple[Design, CommunityEffects, tuple[str, ...]]:
    """The design of a phyr formula, its random effects, and notes on them."""
    design, notes = matched_design(formula, table, cov, unmatched, dialect="phyr")
    if not design.random:
        raise InputError(
            "The formula has no random term such as (1|sp__) or (1|site). Add one, or use lm or glm."
        )
    levels, sources = related_levels(design.random), cov or {}
    for term in design.random:
        if len({part.column for part in term.parts}) < len(term.parts):
            raise InputError(f"({key_of(term)}) has one column on both sides. Write it as (1|sp__@site).")
        if sum(part.related for part in term.parts) > 2:
            raise InputError(f"({key_of(term)}) has more than two related columns. Leave __ on two at most.")
    if lacking := [column for column in levels if column not in sources]:
        raise InputError(
            f"{lacking[0]}__ says that the levels of {lacking[0]} are related, but not how. "
            f'Give their tree or a labelled matrix: cov={{"{lacking[0]}": tree}}.'
        )
    _check_size(design, levels)
    related = {
        column: relatives(sources[column], own, column, correlation=False).of_unit_determinant(own, column)
        for column, own in levels.items()
    }
    repelled = _repelled(design.random, repulsion)
    notes += tuple(
        f"No term uses cov[{column!r}]: the levels of {column} are independent unless written {column}__."
        for column in sources
        if column not in related
    )
    notes += tuple(
        f"Repulsion: {key} uses the inverse matrix of {column}." for key, column in sorted(repelled)
    )
    return design, CommunityEffects(design.random, related, repelled=repelled), notes


def related_levels(terms: Sequence[RandomTerm]) -> dict[str, Any]:
    """The levels of each column that is written with `__`."""
    return {part.column: part.levels for term in terms for part in term.parts if part.related}


def _check_size(design: Design, related: Mapping[str, Any]) -> None:
    """Refuse before the long work of scaling a matrix that only a complete table could use."""
    sides = {part.column: len(part.levels) for term in design.random for part in term.parts}
    complete = len(sides) == 2 and len(design.y) > 0.99 * prod(sides.values())
    for column, levels in related.items():
        if len(levels) ** 2 > MOST_CELLS and not complete:
            raise InputError(
                f"{column} has {len(levels):,} related levels; the limit is {isqrt(MOST_CELLS):,} unless "
                "every species has a row at every site. For one row a species, use pgls, plog, lmm or glmm."
            )


def _repelled(terms: Sequence[RandomTerm], repulsion: Repulsion) -> Repelled:
    """True repels in every `@` term; names pick out columns, or terms by their keys."""
    places = {
        (key_of(term), part.column)
        for term in terms
        if len(term.parts) > 1
        for part in term.parts
        if part.related
    }
    if isinstance(repulsion, bool | np.bool_):
        return frozenset(places if repulsion else ())
    known = {name for place in places for name in place}
    named = [repulsion] if isinstance(repulsion, str) or not isinstance(repulsion, Collection) else repulsion
    chosen = set()
    for name in named:
        matches = {place for place in places if _bare(name) in map(_bare, place)}
        if not matches or isinstance(repulsion, Mapping):
            raise InputError(
                f"repulsion must be True, False, or names of the @ terms or columns that it applies to "
                f"({', '.join(sorted(known)) or 'this formula has none'}); not {repulsion!r}."
            )
        chosen |= matches
    return frozenset(chosen)


def _bare(name: object) -> str:
    return str(name).replace(" ", "").strip("()")
