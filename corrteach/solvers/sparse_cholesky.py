"""A = LDL′ for a matrix that is mostly zeros, and its inverse where A is not zero.

Eliminating a column links all the columns that it was linked to. So those with few links go first, in
rounds whose members are not linked to each other and can go together. The `core` that is left has filled
up, and goes to LAPACK. Only the upper triangle is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from corrteach.arrays import Floats, Ints

SMALL_CORE = 100
FEWEST = 0.03  # the share of the columns for which a round is worth its overhead


@dataclass(frozen=True)
class _Round:
    """Some pivots and their links. Each pair of a pivot's links, `first` ≤ `second`, changes a `target`."""

    pivots: slice
    links: slice  # in the stored entries
    owner: Ints  # of each link, among the pivots
    other: Ints  # the column at its far end
    first: Ints
    second: Ints
    target: Ints


class Elimination:
    """The order in which to eliminate, for a symmetric pattern. Column j takes the place `rank[j]`.

    The stored entries are the pivots, their links, and then the core.
    """

    def __init__(self, pattern: sparse.csr_array) -> None:
        self.size, left = pattern.shape[0], np.arange(pattern.shape[0])
        pivots, ends = [left[:0]], [np.empty((2, 0), np.intp)]
        while len(left) > SMALL_CORE and len(chosen := _unlinked(pattern)) > FEWEST * len(left):
            chosen = chosen[: len(left) - 1]  # LAPACK takes no empty core
            kept = np.delete(np.arange(len(left)), chosen)
            links = pattern[chosen][:, kept]
            pattern = pattern[kept][:, kept] + links.T.tocsr() @ links
            pivots.append(left[chosen])
            ends.append(np.stack([pivots[-1].repeat(np.diff(links.indptr)), left[kept][links.indices]]))
            left = left[kept]
        self.rank = np.argsort(np.concatenate([*pivots, left]))
        self.n_core, self.n_pivots = len(left), self.size - len(left)
        owner, other = self.rank[np.hstack(ends)]
        self._keys = np.sort(owner * self.size + other)
        self.n_entries = self.n_pivots + len(self._keys) + self.n_core**2
        starts = np.cumsum([*map(len, pivots)])
        self.rounds = [self._round(*pair) for pair in zip(starts, starts[1:], strict=False)]

    def places(self, rows: Ints, columns: Ints) -> Ints:
        """Where the entries with these ranks, row ≤ column, are stored."""
        places = self.n_entries - (self.size - rows) * self.n_core + (columns - self.n_pivots)
        early = np.flatnonzero(rows < self.n_pivots)
        rows, columns = rows[early], columns[early]
        links = self.n_pivots + np.searchsorted(self._keys, rows * self.size + columns)
        places[early] = np.where(rows == columns, rows, links)
        return places

    def core(self, entries: Floats) -> Floats:
        """A view of the core, in LAPACK's order, in which it is the lower triangle."""
        return entries[self.n_entries - self.n_core**2 :].reshape(self.n_core, self.n_core).T

    def _round(self, start: int, stop: int) -> _Round:
        low, high = np.searchsorted(self._keys, [start * self.size, stop * self.size])
        owner, other = np.divmod(self._keys[low:high] - start * self.size, self.size)
        each = np.arange(len(owner))
        partners = np.searchsorted(owner, owner, "right") - each
        first = each.repeat(partners)
        second = np.arange(len(first)) - (np.cumsum(partners) - partners - each).repeat(partners)
        links, target = (
            slice(self.n_pivots + low, self.n_pivots + high),
            self.places(other[first], other[second]),
        )
        return _Round(slice(start, stop), links, owner, other, first, second, target)


def _unlinked(pattern: sparse.csr_array) -> Ints:
    """Columns with no links among them, the least linked first. Many links cost more than LAPACK does."""
    degree, starts = np.diff(pattern.indptr), pattern.indptr.tolist()
    free, chosen = np.ones(len(degree), bool), []
    most = min(np.median(degree), 2 * np.sqrt(len(degree)))
    for j in np.argsort(degree, kind="stable")[: (degree <= most).sum()].tolist():
        if free[j]:
            chosen.append(j)
            free[pattern.indices[starts[j] : starts[j + 1]]] = False
    return np.sort(np.array(chosen, np.intp))


class Factor:
    """Of the matrix with these stored `entries`, which are spent. `logdet` is NaN if there is none."""

    def __init__(self, plan: Elimination, entries: Floats) -> None:
        self.plan, self.entries = plan, entries
        for one in plan.rounds:
            ratios = entries[one.links] / entries[one.pivots][one.owner]
            np.subtract.at(entries, one.target, ratios[one.first] * entries[one.links][one.second])
            entries[one.links] = ratios
        self.core, failed = lapack.dpotrf(plan.core(entries), lower=True, clean=False, overwrite_a=True)
        pivots = np.r_[entries[: plan.n_pivots], self.core.diagonal() ** 2]
        self.logdet = np.nan if failed else np.log(pivots).sum()

    def solve(self, vectors: Floats) -> Floats:
        """A⁻¹ times each row of `vectors`."""
        plan, solved = self.plan, vectors.copy()
        for vector in solved:
            for one in plan.rounds:
                np.subtract.at(vector, one.other, self.entries[one.links] * vector[one.pivots][one.owner])
        solved[:, : plan.n_pivots] /= self.entries[: plan.n_pivots]
        solved[:, plan.n_pivots :] = lapack.dpotrs(self.core, solved[:, plan.n_pivots :].T, lower=True)[0].T
        for vector in solved:
            for one in reversed(plan.rounds):
                np.subtract.at(vector[one.pivots], one.owner, self.entries[one.links] * vector[one.other])
        return solved

    def inverse(self) -> Floats:
        """The stored entries of A⁻¹. Each needs only later ones (Takahashi et al. 1973)."""
        inverse = self.entries.copy()
        lapack.dpotri(self.plan.core(inverse), lower=True, overwrite_c=True)
        for one in reversed(self.plan.rounds):
            ratios, later, count = self.entries[one.links], inverse[one.target], len(one.owner)
            sums = np.bincount(one.first, ratios[one.second] * later, count)
            later[one.first == one.second] = 0
            inverse[one.links] = -sums - np.bincount(one.second, ratios[one.first] * later, count)
            inverse[one.pivots] = 1 / self.entries[one.pivots]
            np.subtract.at(inverse[one.pivots], one.owner, ratios * inverse[one.links])
        return inverse
