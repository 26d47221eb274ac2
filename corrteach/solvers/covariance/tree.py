"""Covariances that form a tree, solved in one sweep: of evolved residuals, and of nested random terms.

The terms may be nested groups, a phylogeny, or groups nested in its tips. Each branch has the variance
v = Σ σ²ₖ·lengthₖ, and each row holds some multiple of its tip's value. Going up, a node gathers the precision
P that the data below it have about its value. Its branch passes on the share f = 1/(1 + vP), and
log|I + WG| = −Σ log f. Going down gives means and variances.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Products, Smoother
from corrteach.solvers.linalg import Scatter, Sets, in_pieces, take
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.pruning import Forks
from corrteach.solvers.random_effects import nesting, owner_of
from corrteach.solvers.residuals.evolved import OnTree


@dataclass(frozen=True, eq=False)
class Contrasts(Covariance):
    """Felsenstein's contrasts, for one row at each tip and no random terms."""

    residual: OnTree

    @property
    def cells(self) -> int:
        return len(self.residual.forks.length)

    def workload(self, rows: int, columns: int) -> tuple[int, int]:
        return 6 * rows * columns, self.residual.forks.numbers_at_once

    def take(self, sets: Sets) -> Self:
        return replace(self, residual=self.residual.take(sets))

    def load(self, columns: Floats) -> Products:
        at_tips, process = columns.transpose(1, 2, 0).copy(), self.residual.process

        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            forks, chosen = self.residual.forks.take(sets), at_tips.take(sets, -1)[..., None]
            lengths, log_scale = process.branches(forks, process.named(theta, forks.mean_height))
            if errors := self.residual.errors:  # they lengthen the tips' own branches
                lengths = lengths * self.residual.take(sets).rate(theta)
                stretch = 1.0 if log_scale is None else np.exp(2 * log_scale)
                lengths[: forks.n_tips] += errors.in_units[:, None, None] * stretch
            elif not process.parameters:
                lengths = lengths * np.ones(theta.shape[:2])
            scaled = chosen.repeat(theta.shape[1], -1) if theta.shape[1] > 1 else chosen
            if log_scale is None:
                return forks.products(lengths, scaled)
            logdet, cross = forks.products(lengths, scaled * np.exp(log_scale))
            return logdet - 2 * log_scale.sum(0), cross

        return partial(
            in_pieces, products, at_once=self.residual.forks.numbers_at_once // (2 * columns[0].size)
        )


@dataclass(frozen=True, eq=False)
class Nested(Covariance):
    """Row i is `loading[set, i]` times the value of the tip `tips[i]`."""

    forks: Forks
    lengths: Floats  # (terms, nodes, trees)
    tips: Ints
    loading: Floats

    @classmethod
    def of(cls, parameters: Parameters, phylogeny: Forks | None) -> Self | None:
        """The tree of the effects, if they are nested. `phylogeny` relates the levels of the outermost."""
        effects = parameters.effects
        if not (order := nesting(effects)):
            return None
        codes = [effects[k].levels for k in order]
        owners = [owner_of(inner, outer) for inner, outer in pairwise(codes)]
        forks, lengths = _nested_forks(owners, codes[0].max() + 1, phylogeny)
        loading = effects[0].values[..., 0]
        if phylogeny:  # Brownian motion over the root of its variance, so that the tree gives correlations
            loading = loading / np.sqrt(phylogeny.heights.T.take(codes[-1], 1))
        return cls(parameters, forks, lengths[np.argsort(order)], codes[0], loading)

    @property
    def cells(self) -> int:
        return 4 * len(self.forks.length)

    def take(self, sets: Sets) -> Self:
        weights = None if self.weights is None else take(self.weights, sets)
        if len(self.loading) == 1:
            return self if weights is self.weights else replace(self, weights=weights)
        lengths = self.lengths if self.forks.n_trees == 1 else self.lengths[..., sets]
        forks, loading = self.forks.take(sets), self.loading[sets]
        return replace(self, forks=forks, lengths=lengths, loading=loading, weights=weights)

    def branches(self, theta: Floats) -> Floats:
        """The variance of each branch, (nodes, sets, ...), for θ (sets, ..., K)."""
        variances, lengths = SD.variance(theta[..., : len(self.lengths)]), self.lengths
        if len(lengths) > 1:
            return np.tensordot(lengths[..., 0], variances, (0, -1))
        return np.multiply(
            lengths[0].reshape(*lengths.shape[1:], *[1] * (theta.ndim - 2)), variances[..., 0], order="C"
        )

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        return self.spread(self.forks.down(self.forks.up(self.collect(by_row)) * self.branches(theta)))

    def smoother(self, theta: Floats, weights: Floats) -> Smoother:
        return _TreeSmoother(self, theta, weights)

    def weighted(self, weights: Floats) -> Self:
        return replace(self, weights=weights)

    def collect(self, by_row: Floats) -> Floats:
        """Z′t, (tips, sets)."""
        by_row = by_row * self.loading
        return (
            by_row.T[self._by_tip] if isinstance(self._by_tip, np.ndarray) else self._by_tip.collect(by_row).T
        )

    def spread(self, at_tips: Floats) -> Floats:
        """Zu, for u (tips, sets)."""
        return np.multiply(at_tips.take(self.tips, 0).T, self.loading, order="C")

    @cached_property
    def _by_tip(self) -> Ints | Scatter:
        """Each tip's row if it has just one, or else the indicators of the tips."""
        n = self.forks.n_tips
        return np.argsort(self.tips) if len(self.tips) == n else Scatter.indicators(self.tips, n)

    def load(self, columns: Floats) -> Products:
        """Each tip's rows become their mean, whose variance lengthens its branch."""
        weights = np.broadcast_to(1.0 if self.weights is None else self.weights, columns[:, 0].shape)
        precision = self.collect(weights * self.loading) + 1e-100  # a slope's x may be zero at some tip
        means = np.stack([self.collect(weights * column) for column in columns.swapaxes(0, 1)]) / precision
        constant = np.log(precision).sum(0) - np.log(weights).sum(1)
        left = columns - means.take(self.tips, 1).transpose(2, 0, 1) * self.loading[:, None]
        within = (left * weights[:, None]) @ left.mT

        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            own = self.take(sets)
            lengths = own.branches(theta)
            lengths[: own.forks.n_tips] += 1 / precision.take(sets, -1)[..., None]
            logdet, cross = own.forks.products(lengths, means.take(sets, -1)[..., None])
            return logdet + constant[sets, None], cross + within[sets, None]

        return partial(in_pieces, products, at_once=self.forks.numbers_at_once // (2 * means[..., 0].size))


class _TreeSmoother:
    def __init__(self, effect: Nested, theta: Floats, weights: Floats) -> None:
        self.effect, self.theta, forks = effect, theta, effect.forks
        self.branch, n = effect.branches(theta), forks.n_tips
        precision = effect.collect(weights * effect.loading)
        self.passed, self.share = np.empty(self.branch.shape), np.empty(self.branch.shape)
        self.share[:n] = 1 / (1 + self.branch[:n] * precision)
        self.passed[:n] = precision * self.share[:n]
        rows, shares, branches = forks.flat(self.passed), forks.flat(self.share), forks.flat(self.branch)
        for pair, nodes, _ in forks.steps:
            left, right = rows.take(pair, 0)
            left += right
            np.multiply(left, np.reciprocal(1 + branches[nodes] * left, out=shares[nodes]), out=rows[nodes])

    @property
    def logdet(self) -> Floats:
        return -np.log(self.share).sum(0)

    def smooth(self, by_row: Floats) -> Floats:
        effect = self.effect
        pulled = effect.forks.up(effect.collect(by_row), self.share)
        pulled *= self.branch
        return effect.spread(effect.forks.down(pulled, self.share))

    def variances(self) -> Floats:
        return self.effect.spread(self._variances) * self.effect.loading

    def slopes(self, left: Floats, right: Floats) -> Floats:
        effect, forks = self.effect, self.effect.forks
        first, second = (forks.up(effect.collect(one)) for one in (left, right))
        by_branch = self.passed * (1 - self.passed * forks.at_parents(self._variances)) - first * second
        return SD.variance_slope(self.theta) * np.einsum("kns,ns->sk", effect.lengths, by_branch)

    @cached_property
    def _variances(self) -> Floats:
        """Of each node's value, given the data."""
        variances = self.branch * self.share
        self.effect.forks.down(variances, self.share**2)
        return variances


def _nested_forks(owners: Sequence[Ints], n_tips: int, phylogeny: Forks | None) -> tuple[Forks, Floats]:
    """The tree, and what a unit of each grouping's variance adds to each branch, (groupings, nodes, trees).

    Groupings run from the innermost, whose groups are the tips. `owners[k]` gives each group of grouping k
    its group in the next. The outermost groups are independent, or are the tips of `phylogeny`. Brownian
    motion has the variance of a tip's height, so below that tip the lengths are multiplied by its height.
    """
    if phylogeny and not owners:
        return phylogeny, phylogeny.length[None]
    children: list[Ints] = []
    ends, nodes = [n_tips], [np.arange(n_tips)]
    for owner in owners:
        nodes.append(_join(nodes[-1], owner, children, ends))
    lengths = np.zeros((len(nodes), 2 * n_tips - 1))
    if phylogeny:
        first, heights = ends[-1], phylogeny.heights[:, 0]
        number = np.r_[nodes[-1], first : 2 * n_tips - 1]
        children.append(number[phylogeny.children[..., 0]])
        ends += [first + end - phylogeny.n_tips for end in phylogeny.ends[1:]]
        lengths[-1, number] = phylogeny.length[:, 0]
    else:
        heights = np.ones(len(nodes[-1]))
        _join(nodes[-1], np.zeros_like(nodes[-1]), children, ends)
        lengths[-1, nodes[-1]] = 1
    for k in reversed(range(len(owners))):
        lengths[k, nodes[k]] = heights = heights[owners[k]]
    forks = Forks.measured(np.concatenate(children, 1)[..., None], lengths.sum(0)[:, None], ends)
    return forks, lengths[..., None]


def _join(nodes: Ints, owner: Ints, children: list[Ints], ends: list[int]) -> Ints:
    """Pair off the nodes of each owner, round after round, adding forks until each has one. Returns those."""
    order = np.argsort(owner, kind="stable")
    nodes, owner = nodes[order], owner[order]
    while True:
        rank = np.arange(len(owner)) - np.searchsorted(owner, owner)
        second = np.flatnonzero(rank % 2)
        if not second.size:
            return nodes
        children.append(np.stack([nodes[second - 1], nodes[second]]))
        nodes[second - 1] = ends[-1] + np.arange(len(second))
        ends.append(ends[-1] + len(second))
        nodes, owner = np.delete(nodes, second), np.delete(owner, second)
