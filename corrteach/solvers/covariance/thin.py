"""Crossed terms with many levels and few rows in each, where A = I + ΛZ′WZΛ is mostly zeros.

Each term has one column, so Λ is diagonal. Then log|I + WG| = log|A| and S = ZΛA⁻¹ΛZ′.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.layout import MOST_CELLS, cheapest_plan
from corrteach.solvers.covariance.protocol import Covariance, Products, Smoother, point_by_point
from corrteach.solvers.linalg import Scatter, Sets, inner_products, take
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.sparse_cholesky import Elimination, Factor

FEWEST_CROSSING = 300  # effects that would cross the blocks
MOST_FILLED = 0.3  # the share of their pairs that the blocks may link


@dataclass(frozen=True, eq=False)
class Thin(Covariance):
    plan: Elimination
    Z: Scatter  # with its columns in the order of elimination
    term: Ints  # of each column
    squares: Scatter  # from the weights to the entries of Z′WZ's upper triangle
    ends: Ints  # (2, entries): the row and column of each
    places: Ints  # where each is stored

    @classmethod
    def of(cls, parameters: Parameters) -> Self | None:
        """The back end, if the blocks would leave a large matrix with few links."""
        effects = parameters.effects
        sizes = [effect.n_groups for effect in effects]
        plain = all(not effect.related and effect.values.shape[::2] == (1, 1) for effect in effects)
        countable = sum(sizes) ** 2 < np.iinfo(np.intp).max  # in a browser, an index has 32 bits
        if not (plain and countable) or sum(sizes) - max(sizes) < FEWEST_CROSSING:
            return None
        blocks = cheapest_plan(effects)
        links = ((np.bincount(blocks.blocks) * len(blocks.outside)) ** 2).sum()
        if (
            blocks.n_rest < FEWEST_CROSSING
            or links > MOST_FILLED * blocks.n_rest**2
            or blocks.cells > MOST_CELLS
        ):
            return None
        columns = np.column_stack([effect.groups for effect in effects]) + np.cumsum([0, *sizes[:-1]])
        size, values = sum(sizes), np.concatenate([effect.values for effect in effects], -1)
        pairs = np.stack(np.triu_indices(len(effects)))
        linked = columns[:, pairs].swapaxes(0, 1)  # (2, rows, pairs)
        upper = sparse.csr_array((np.ones(linked[0].size, bool), linked.reshape(2, -1)), (size, size))
        plan = Elimination(upper + upper.T)
        term = np.arange(len(effects)).repeat(sizes)[np.argsort(plan.rank)]
        low, high = np.sort(plan.rank[linked], 0)
        keys, entries = np.unique(low * size + high, return_inverse=True)
        ends, Z = np.stack(np.divmod(keys, size)), Scatter(plan.rank[columns], values, size)
        squares = Scatter(entries.reshape(low.shape), values[..., pairs].prod(-2), len(keys))
        return cls(parameters, plan, Z, term, squares, ends, plan.places(*ends))

    @property
    def cells(self) -> int:
        return self.plan.n_entries

    @property
    def is_costly(self) -> bool:
        return True

    def take(self, sets: Sets) -> Self:
        return self if self.weights is None else replace(self, weights=take(self.weights, sets))

    def weighted(self, weights: Floats) -> Self:
        return replace(self, weights=weights)

    def load(self, columns: Floats) -> Products:
        weights = np.ones((1, columns.shape[-1])) if self.weights is None else self.weights
        sums, gram = self.Z.collect(columns * weights[:, None]), self.squares.collect(weights)
        log_weights = np.log(weights).sum(1)

        def products(theta: Floats, own: Ints) -> tuple[Floats, Floats]:
            sds = self.sds(theta)[0]
            factor = self.factor(sds, take(gram, own)[0])
            white = factor.solve(sums[own[0]] * sds)
            # A sum of squares, of the effects and what they leave, loses no digits to a large variance.
            left = columns[own] - self.Z.spread(white * sds)
            cross = inner_products(left * take(weights, own)[:, None], left) + white @ white.T
            return factor.logdet - take(log_weights, own), cross

        return point_by_point(products, 1, 1)

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        by_level = self.Z.collect(by_row).reshape(len(theta), -1, self.Z.size)
        return self.Z.spread(by_level * self.sds(theta)[:, None] ** 2).reshape(by_row.shape)

    def smoother(self, theta: Floats, weights: Floats) -> Smoother:
        return _ThinSmoother(self, theta, weights)

    def sds(self, theta: Floats) -> Floats:
        """The diagonal of Λ."""
        return SD.value(theta).take(self.term, -1)

    def factor(self, sds: Floats, gram: Floats) -> Factor:
        """Of one data set's A."""
        entries, (row, column) = np.zeros(self.plan.n_entries), self.ends
        entries[self.places] = gram * sds[row] * sds[column]
        entries[: self.plan.n_pivots] += 1
        np.einsum("ii->i", self.plan.core(entries))[...] += 1
        return Factor(self.plan, entries)


class _ThinSmoother:
    """Vectors may be several: (sets, ..., rows)."""

    def __init__(self, thin: Thin, theta: Floats, weights: Floats) -> None:
        self.thin, self.theta, self.sds = thin, theta, thin.sds(theta)
        self.gram = thin.squares.collect(weights)
        self.factors = [thin.factor(*one) for one in zip(self.sds, self.gram, strict=True)]
        self.logdet = np.array([factor.logdet for factor in self.factors])

    def smooth(self, by_row: Floats) -> Floats:
        pulls = self._collect(by_row) * self.sds[:, None]
        white = np.stack([factor.solve(pull) for factor, pull in zip(self.factors, pulls, strict=True)])
        return self.thin.Z.spread(white * self.sds[:, None]).reshape(by_row.shape)

    def variances(self) -> Floats:
        return self.thin.squares.spread(self._inverse * self.sds[:, self.thin.ends].prod(1))

    def slopes(self, left: Floats, right: Floats) -> Floats:
        thin, traces = self.thin, self.gram * self._inverse
        by_sd = -2 * self.sds * (self._collect(left) * self._collect(right)).sum(1)
        of_term = np.eye(self.theta.shape[1])[thin.term]
        by_ends = (
            (traces * self.sds[:, other]) @ of_term[own] for own, other in (thin.ends, thin.ends[::-1])
        )
        return SD.slope(self.theta) * (by_sd @ of_term + sum(by_ends))

    @cached_property
    def _inverse(self) -> Floats:
        """A⁻¹ where Z′WZ has entries. One off the diagonal is doubled, to stand for its mirror image too."""
        copies = 2 - np.equal(*self.thin.ends)
        return copies * np.stack([factor.inverse()[self.thin.places] for factor in self.factors])

    def _collect(self, by_row: Floats) -> Floats:
        return self.thin.Z.collect(by_row).reshape(len(self.theta), -1, self.thin.Z.size)
