"""One Cholesky factorisation for each θ, where the rows' weights or the terms' correlations depend on it.

Rows with the same row of Z form a pool. Their weighted mean carries all that they say about the random
effects, and the means have the covariance ZGZ′ + diag(1/total weight). So ten rows for each of 100 species
cost one factorisation of order 100, and G needs no square root.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.solvers.covariance.protocol import Covariance, Products, point_by_point
from corrteach.solvers.linalg import CELLS_AT_ONCE, Sets, diagonal, product, take, whiten_by
from corrteach.solvers.parameters import SD, Decay, Parameters
from corrteach.solvers.random_effects import Effect
from corrteach.solvers.residuals.independent import Residual

MOST_POOLS = 3000


def find_pools(effects: Sequence[Effect]) -> Ints:
    """A number for each row, which it shares with the rows that have the same random part."""
    rows = len(effects[0].groups)
    pools = np.zeros(rows, np.intp)
    for effect in effects:
        if len(effect.values) > 1:
            return np.arange(rows)
        for column in (effect.targets(effect.groups)[:, 0], *effect.values[0].T):
            if np.ptp(column):
                codes = np.unique(column, return_inverse=True)[1]
                pools = np.unique(pools * rows + codes, return_inverse=True)[1]
    return pools


class _Pools:
    """The rows sorted into pools, and each term's pattern among those."""

    def __init__(self, effects: Sequence[Effect], decays: Mapping[int, Decay]) -> None:
        pools = find_pools(effects) if effects else np.zeros(1, np.intp)
        order = np.argsort(pools, kind="stable")
        self.order, self.codes = order if effects else slice(None), pools[order]
        self.starts = np.flatnonzero(np.diff(self.codes, prepend=-1))
        self.size = size = len(self.starts)
        if size > MOST_POOLS:
            raise InputError(
                f"The random terms take {size:,} different combinations of levels and slopes; with spatial "
                f"or ou the limit is {MOST_POOLS:,}. Drop a random term, or pool nearby levels."
            )
        first = order[self.starts]
        values = [effect.values[:, first] for effect in effects]
        self.patterns = []  # each term's correlations among the pools, or its distances if it has a decay
        for j, effect in enumerate(effects):
            pattern = (effect.groups[first, None] == effect.groups[first]).astype(float)
            if effect.members is not None:
                pairs = np.ix_(effect.members[first], effect.members[first])
                if j in decays:
                    pattern = decays[j].distances[pairs]
                else:
                    pattern *= (effect.related[0].root @ effect.related[0].root.T)[pairs]
            self.patterns.append(pattern)
        # Most terms are a variance times a fixed matrix, and one product adds all of those up.
        self.plain = [j for j, one in enumerate(values) if one.shape[::2] == (1, 1) and j not in decays]
        stacked = [self.patterns[j] * (values[j][0] * values[j][0].T) for j in self.plain]
        self.stacked = np.reshape(stacked, (len(stacked), size * size))
        # An intercept is the same in every pool, so one row of it will do.
        self.values = [one if np.ptp(one, 1).any() else one[:, :1] for one in values]

    def take(self, sets: Sets) -> Self:
        part = copy.copy(self)
        part.values = [take(values, sets) for values in self.values]
        return part

    def totals(self, by_row: Floats) -> Floats:
        return by_row if self.size == by_row.shape[-1] else np.add.reduceat(by_row, self.starts, -1)


@dataclass(frozen=True, eq=False)
class Dense(Covariance):
    """V = R(θ) + ZG(θ)Z′ for a diagonal R. `decays` has the rate of each term whose correlations fade."""

    residual: Residual
    decays: Mapping[int, Decay]
    pools: _Pools

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        general: Covariance | None,
        residual: Residual,
        decays: Mapping[int, Decay],
    ) -> Self:
        return cls(parameters, residual, decays, _Pools(parameters.effects, decays), general=general)

    @property
    def cells(self) -> int:
        return len(self.pools.codes)  # the matrices are made a few at a time

    def take(self, sets: Sets) -> Self:
        return replace(super().take(sets), residual=self.residual.take(sets), pools=self.pools.take(sets))

    def load(self, columns: Floats) -> Products:
        pools, columns = self.pools, columns[..., self.pools.order]

        def row_variances(theta: Floats, sets: Sets) -> Floats:
            variances = self.residual.take(sets).variances(theta)
            return np.broadcast_to(variances, (len(variances), columns.shape[-1]))[:, pools.order]

        # Deviations from a fixed mean of each pool lose no digits, however precise one of its rows is.
        least = row_variances(np.zeros((1, self.parameters.size)), slice(0, 1))
        centres = pools.totals(columns / least) / pools.totals(1 / least)
        deviations = columns - centres[..., pools.codes]

        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            variances = row_variances(theta, sets)
            weights, own = 1 / variances, take(deviations, sets)
            weighted, totals = own * weights[:, None], pools.totals(weights)
            sums = pools.totals(weighted)
            shifts = sums / totals[:, None]
            among = self._among_pools(theta, sets)
            diagonal(among)[...] += 1 / totals
            logdet, white = whiten_by(among, centres[sets] + shifts)
            logdet += np.log(variances).sum(1) + np.log(totals).sum(1)
            return logdet, weighted @ own.mT - sums @ shifts.mT + white @ white.mT

        return point_by_point(products, pools.size**2 + columns[0].size, CELLS_AT_ONCE // 2)

    def _among_pools(self, theta: Floats, sets: Ints) -> Floats:
        """ZGZ′, with one row and column for each pool."""
        pools, parameters, terms = self.pools, self.parameters, []
        if not pools.values:
            return np.zeros((len(theta), 1, 1))
        if pools.plain:
            variances = SD.variance(theta[:, [parameters.slices[j].start for j in pools.plain]])
            terms.append((variances @ pools.stacked).reshape(-1, pools.size, pools.size))
        for j, factor in enumerate(parameters.unpack(theta) if len(pools.plain) < len(pools.values) else ()):
            if j in pools.plain:
                continue
            if decay := self.decays.get(j):  # neighbouring points of a search share their rates
                place = parameters.n_entries + parameters.others.index(decay)
                rates, own = np.unique(decay.rate(theta[:, place]), return_inverse=True)
                term = np.exp(-rates[:, None, None] * pools.patterns[j]).take(own, 0)
            else:
                term = pools.patterns[j][None].repeat(len(theta), 0)
            loadings = take(pools.values[j], sets) @ factor
            term *= product(loadings, loadings.mT)
            terms.append(term)
        return reduce(iadd, terms)
