"""Residuals whose R changes with θ: divide it out of the rows, and solve what is left."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Products, point_by_point
from corrteach.solvers.linalg import CELLS_AT_ONCE, Sets, inner_products
from corrteach.solvers.residuals.independent import Residual


@dataclass(frozen=True, eq=False)
class Whitened(Covariance):
    """V = R(θ), for any residual that can `whiten`."""

    residual: Residual

    @property
    def cells(self) -> int:
        return 0  # the points are taken a few at a time

    def take(self, sets: Sets) -> Self:
        return replace(super().take(sets), residual=self.residual.take(sets))

    def load(self, columns: Floats) -> Products:
        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            logdet, white = self.residual.take(sets).whiten(theta, columns[sets])
            return logdet, inner_products(white, white)

        return point_by_point(products, columns.shape[-1] ** 2, CELLS_AT_ONCE)


@dataclass(frozen=True, eq=False)
class Reweighted(Whitened):
    """A diagonal R(θ) with many groups: the general back end, loaded anew with the weights of each θ."""

    @property
    def cells(self) -> int:
        return self._general.cells

    def load(self, columns: Floats) -> Products:
        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            weights = 1 / self.residual.take(sets).variances(theta)
            loaded = self._general.take(sets).weighted(weights).load(columns[sets])
            logdet, cross = loaded(theta[:, None], np.arange(len(sets)))
            return logdet[:, 0], cross[:, 0]

        return point_by_point(products, self.cells + columns[0].size, CELLS_AT_ONCE)
