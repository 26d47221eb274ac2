"""Felsenstein's pruning: trees as arrays, swept from the tips to the root or back for many data sets at once.

Values on a tree have the shape (..., nodes, sets, points) or (..., nodes, sets). A tree that all data sets
share is swept a level of nodes at a time. With a tree for each, a step takes one node from every tree.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.linalg import Sets


@dataclass(frozen=True, eq=False)
class Forks:
    """Trees in which every node has two children, with a column for each tree.

    The n tips come first and the root last; `children[:, j]` are those of node n + j. Nodes up to each of
    `ends` have all their children before the previous one.
    """

    children: Ints  # (2, n − 1, trees)
    length: Floats  # (2n − 1, trees)
    depth: Floats
    ends: Sequence[int]

    @classmethod
    def of_tree(cls, parent: Ints, length: Floats, tips: Ints) -> Self:
        """One tree, numbered as a `Tree` is. `tips` lists all its tips, in the order wanted."""
        children, length = resolve(parent, length, len(tips))
        n, level = len(tips), [0] * len(tips)
        for left, right in zip(*children.tolist(), strict=True):
            level.append(1 + (level[left] if level[left] > level[right] else level[right]))
        levels = np.array(level[n:])
        order = np.concatenate([tips, n + np.argsort(levels, kind="stable")])
        number = np.empty_like(order)
        number[order] = np.arange(len(order))
        ends = (n + np.cumsum(np.bincount(levels))).tolist()
        return cls.measured(number[children[:, order[n:] - n], None], length[order, None], ends)

    @classmethod
    def of_trees(cls, children: Ints, length: Floats, tips: Ints) -> Self:
        """Many trees, from `resolve`'s arrays and the tips wanted, each stacked along a first axis."""
        count, n = tips.shape
        order = np.concatenate([tips, np.broadcast_to(np.arange(n, 2 * n - 1), (count, n - 1))], 1)
        tree, number = np.arange(count)[:, None], np.empty_like(order)
        number[tree, order] = np.arange(2 * n - 1)
        children = number[tree[:, None], children].transpose(1, 2, 0)
        return cls.measured(children, length[tree, order].T.copy(), range(n, 2 * n))

    @classmethod
    def measured(cls, children: Ints, length: Floats, ends: Sequence[int]) -> Self:
        """The forks, with the depths that these lengths give."""
        forks = cls(children, length, length.copy(), ends)
        forks.down(forks.depth)
        return forks

    @property
    def n_tips(self) -> int:
        return self.children.shape[1] + 1

    @property
    def n_trees(self) -> int:
        return self.length.shape[1]

    @property
    def heights(self) -> Floats:
        return self.depth[: self.n_tips]

    @cached_property
    def mean_height(self) -> Floats:
        return self.heights.mean(0)

    @property
    def numbers_at_once(self) -> int:
        """The size of array that fits the cache, or if need be gives each step enough to do."""
        return min(max(200_000, 5000 * len(self.ends)), 6_000_000)

    def take(self, sets: Sets) -> Self:
        """The trees of these data sets."""
        if self.n_trees == 1:
            return self
        chosen = np.arange(self.n_trees)[sets]
        length, depth = self.length.take(chosen, -1), self.depth.take(chosen, -1)
        return type(self)(self.children.take(chosen, -1), length, depth, self.ends)

    @cached_property
    def steps(self) -> list[tuple[Ints, slice, slice]]:
        """Children (2, k), their parents, and those parents' places among the forks: rows of `flat`."""
        trees, first = self.n_trees, self.n_tips * self.n_trees
        pairs, ends = self._pairs, [end * trees for end in self.ends]
        return [
            (pairs[:, start - first : end - first], slice(start, end), slice(start - first, end - first))
            for start, end in zip(ends, ends[1:], strict=False)
        ]

    def flat(self, values: Floats, axis: int = 0) -> Floats:
        """A view of contiguous values with one row, along `axis`, for each node of each tree."""
        return values.reshape(*values.shape[:axis], values.shape[axis] * self.n_trees, -1)

    def up(self, at_tips: Floats, factor: Floats | None = None) -> Floats:
        """For each node, `factor` times the sum over its children, or times its own value for a tip."""
        total = np.empty((len(self.length), *at_tips.shape[1:]))
        total[: self.n_tips] = at_tips if factor is None else at_tips * factor[: self.n_tips]
        rows, factors = self.flat(total), None if factor is None else self.flat(factor)
        for pair, nodes, _ in self.steps:
            left, right = rows.take(pair, 0)
            summed = np.add(left, right, out=rows[nodes])
            if factors is not None:
                summed *= factors[nodes]
        return total

    def down(self, values: Floats, factor: Floats | None = None) -> Floats:
        """Add to each node, in place, `factor` times the finished value of its parent. Returns the tips'."""
        rows, factors = self.flat(values), None if factor is None else self.flat(factor)
        for parents, nodes in self._descent:
            inherited = rows.take(parents, 0)
            if factors is not None:
                inherited *= factors[nodes]
            rows[nodes] += inherited
        return values[: self.n_tips]

    def walk(
        self, rng: np.random.Generator, count: int, variance: Floats, kept: Floats | None = None
    ) -> Floats:
        """The tips (tips, count) of random walks that gain `variance` along each branch.

        A node starts from the share `kept` of its parent's value, or from all of it.
        """
        noise = rng.standard_normal((count, len(variance))).T.copy()
        noise *= np.sqrt(variance)
        return self.down(
            noise, None if kept is None else np.ascontiguousarray(np.broadcast_to(kept, noise.shape))
        )

    def at_parents(self, values: Floats) -> Floats:
        """For each node the value of its parent, and zero for the root."""
        above = np.zeros(values.shape)
        self.flat(above)[self._pairs] = self.flat(values)[self.n_tips * self.n_trees :]
        return above

    def shared_paths(self, at_tips: Floats) -> Floats:
        """B times a vector (tips, sets), for the shared path lengths B."""
        return self.down(self.up(at_tips) * self.length)

    def contrasts(self, variance: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """Felsenstein's (1985) contrasts of columns (size, tips, ...), and the variance of each.

        `variance`, which is used up, is that gained along each branch. The n − 1 contrasts and the estimate
        of the root, which comes last, are independent, and the product of their variances is |V|.
        """
        size, n = columns.shape[:2]
        values = np.empty((size, *variance.shape))
        values[:, :n] = columns
        contrasts, totals = np.empty(values[:, :n].shape), np.empty(variance[:n].shape)
        own, estimate = self.flat(variance), self.flat(values, 1)
        contrast, total = self.flat(contrasts, 1), self.flat(totals)
        for pair, nodes, places in self.steps:
            both = own.take(pair, 0)
            shares = both[::-1] / np.add(both[0], both[1], out=total[places])
            own[nodes] += both[0] * shares[0]
            below = estimate.take(pair, 1)
            np.subtract(below[:, 0], below[:, 1], out=contrast[:, places])
            below *= shares
            np.add(below[:, 0], below[:, 1], out=estimate[:, nodes])
        contrasts[:, -1], totals[-1] = values[:, -1], variance[-1]
        return contrasts, totals

    def products(self, variance: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """log|V| (sets, points) and the columns' cross-products through V⁻¹ (sets, points, size, size)."""
        contrasts, totals = self.contrasts(variance, columns)
        size, n, *batch = contrasts.shape
        contrasts, totals = contrasts.reshape(size, n, -1), totals.reshape(n, -1)
        weighted = contrasts / totals
        if size <= 6 and totals.shape[1] >= 16:
            cross = np.empty((totals.shape[1], size, size))
            for j in range(size):
                cross[:, j, j:] = cross[:, j:, j] = np.einsum("nl,knl->lk", weighted[j], contrasts[j:])
        else:
            cross = weighted.transpose(2, 0, 1).copy() @ contrasts.transpose(2, 0, 1).copy().mT
        logdet = np.ones(n) @ np.log(totals)
        return logdet.reshape(batch), cross.reshape(*batch, size, size)

    @cached_property
    def _pairs(self) -> Ints:
        return (self.children * self.n_trees + np.arange(self.n_trees)).reshape(2, -1)

    @cached_property
    def _descent(self) -> list[tuple[Ints, slice]]:
        parent, first = np.empty(self.length.size, np.intp), self.n_tips * self.n_trees
        parent[self._pairs] = np.arange(first, len(parent))
        groups = [slice(0, first), *(nodes for _, nodes, _ in self.steps[:-1])]
        return [(parent[nodes], nodes) for nodes in reversed(groups)]


def resolve(parent: Ints, length: Floats, n_tips: int) -> tuple[Ints, Floats]:
    """Children (2, n − 1) and lengths, once branches of length zero have made forks of the polytomies.

    Every node that is not a tip must have two children or more.
    """
    if len(parent) == 2 * n_tips - 1:
        return pair_up(parent), length
    below: list[deque[int]] = [deque() for _ in range(len(parent) - n_tips)]
    pairs, lengths = [], length[:n_tips].tolist()
    for node, above in enumerate(parent.tolist()):
        number = node
        if node >= n_tips:
            waiting = below[node - n_tips]
            while len(waiting) > 1:  # first in, first out keeps the new forks shallow
                pairs.append((waiting.popleft(), waiting.popleft()))
                waiting.append(len(lengths))
                lengths.append(0.0)
            number, lengths[-1] = waiting[0], length[node]
        if above >= 0:
            below[above - n_tips].append(number)
    return np.array(pairs).T, np.array(lengths)


def pair_up(parent: Ints) -> Ints:
    """The children (..., 2, n − 1) in trees of forks alone, from their parents (..., 2n − 1)."""
    small = parent[..., :-1].astype(
        np.min_scalar_type(parent.shape[-1])
    )  # short integers sort in linear time
    return np.argsort(small, kind="stable").reshape(*parent.shape[:-1], -1, 2).swapaxes(-1, -2)


def stationary_lengths(forks: Forks, alpha: Floats) -> tuple[Floats, Floats]:
    """T and log(1/D) for exp(−αd): with t counted from halfway up the tree, a node has depth e^(2αt)."""
    time = (forks.depth - forks.heights.max(0) / 2)[..., None] * alpha
    lengths = np.expm1(forks.length[..., None] * (-2 * alpha))
    lengths[-1] = -1
    grown = np.exp(time)
    lengths *= grown
    lengths *= grown
    return np.negative(lengths, out=lengths), time[: forks.n_tips]
