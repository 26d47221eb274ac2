"""Random terms as arrays, and how their groups nest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Protocol

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.linalg import Scatter


class Members(Protocol):
    """Levels that are related. Their matrix may be large, so it is not made until a solver asks."""

    @property
    def size(self) -> int: ...

    @property
    def matrix(self) -> Floats: ...

    @property
    def root(self) -> Floats:
        """R with RR′ their covariance."""


@dataclass(frozen=True, eq=False)
class Effect:
    """One random term, Zu with u ~ N(0, I ⊗ root·root′ ⊗ TT′).

    The three factors run over independent groups, over the related members that each group holds (the
    species of a tree, say), and over the columns of `values`, such as an intercept and a slope. A plain
    `(1|g)` has one member a group; a phylogenetic `(1|sp)` has one group. With two trees the members are
    pairs, and their root is the Kronecker product of two, which is never multiplied out.
    """

    groups: Ints
    n_groups: int
    values: Floats  # (sets, rows, columns)
    members: Ints | None = None
    related: Sequence[Members] = ()

    @property
    def n_columns(self) -> int:
        return self.values.shape[-1]

    @property
    def n_members(self) -> int:
        return prod(members.size for members in self.related)

    @property
    def width(self) -> int:
        """Entries of u in each group."""
        return self.n_members * self.n_columns

    @property
    def levels(self) -> Ints:
        """Each row's group and member, as one number."""
        return self._cells(self.groups)

    def targets(self, groups: Ints) -> Ints:
        """Where each row's entries lie in u, with the groups numbered as given."""
        return self._cells(groups)[:, None] * self.n_columns + np.arange(self.n_columns)

    def _cells(self, groups: Ints) -> Ints:
        return groups if self.members is None else groups * self.n_members + self.members

    @cached_property
    def Z(self) -> Scatter:
        return Scatter(self.targets(self.groups), self.values, self.n_groups * self.width)

    def colour(self, white: Floats, factor: Floats, *, transposed: bool = False) -> Floats:
        """(I ⊗ root ⊗ T)·v, or its transpose times v, for v (sets, size) and T (sets, columns, columns)."""
        sets = len(white)
        factor = factor if transposed else factor.mT
        cells = white.reshape(sets, -1, self.n_columns)
        cells = cells * factor if self.n_columns == 1 else cells @ factor
        if self.related:
            *first, last = (members.root.T if transposed else members.root for members in self.related)
            by_member = cells.reshape(-1, self.n_members, self.n_columns).mT
            mixed = by_member.reshape(-1, len(last)) @ last.T
            if first:
                mixed = first[0] @ mixed.reshape(-1, len(first[0]), len(last))
            cells = mixed.reshape(by_member.shape).mT
        return cells.reshape(sets, -1)

    def times_covariance(self, by_level: Floats, factor: Floats) -> Floats:
        """Cov(u)·v. One matrix is used as it is, since its root takes longer than many a fit."""
        if len(self.related) == 1 and self.n_columns == 1:
            mixed = by_level.reshape(-1, self.n_members) @ self.related[0].matrix
            return mixed.reshape(by_level.shape) * factor[:, 0] ** 2
        return self.colour(self.colour(by_level, factor, transposed=True), factor)


def owner_of(inner: Ints, outer: Ints) -> Ints:
    """For each inner group, the outer group of one of its rows."""
    owner = np.zeros(inner.max() + 1, np.intp)
    owner[inner] = outer
    return owner


def lies_within(inner: Ints, outer: Ints) -> bool:
    """Whether all the rows of each inner group are in one outer group."""
    return np.array_equal(owner_of(inner, outer)[inner], outer)


def nesting(effects: Sequence[Effect]) -> list[int] | None:
    """The effects from the innermost out, if all multiply one column and each lies within the next."""
    if not all(one.n_columns == 1 and np.array_equal(one.values, effects[0].values) for one in effects):
        return None
    order = sorted(range(len(effects)), key=lambda k: (bool(effects[k].related), -effects[k].n_groups))
    return (
        order if all(lies_within(effects[j].levels, effects[k].levels) for j, k in pairwise(order)) else None
    )
