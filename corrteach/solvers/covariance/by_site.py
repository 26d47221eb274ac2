"""Counts and presences in a two-way table whose places are unrelated, solved one place at a time.

Weights differ from cell to cell, so no rotation makes the table diagonal. But every place has the same prior
covariance Σ(θ) among its lines, and each vector w of the places adds one effect for each line, Zu, with
covariance Γ(θ). With H = (W⁻¹ + Σ)⁻¹ in each place, Q = Z′HZ and R = (Γ⁻¹ + Q)⁻¹,

    P = (W⁻¹ + G)⁻¹ = H − HZRZ′H,      S = W⁻¹ − W⁻¹PW⁻¹.

Twin terms merge into one Σ or one Γ, so this is several times quicker than the general blocks.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from corrteach.arrays import Floats
from corrteach.solvers.covariance.layout import MOST_CELLS
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.covariance.two_way import Side
from corrteach.solvers.linalg import Scatter, Sets, diagonal, invert, product, take, times
from corrteach.solvers.parameters import SD

EMPTY_CELL = 1e-12  # the weight of a vacant cell, or of a row that is predicted perfectly


@dataclass(frozen=True, eq=False)
class BySite(Covariance):
    """For weights that are never negative. Tables are (sets, places, lines)."""

    rows: Scatter  # from the rows to the cells
    basis: Floats
    vectors: Floats  # those of the places
    of_places: Floats  # what each term adds to Σ
    of_lines: Floats  # and to the eigenvalues of Γ, for each vector

    @property
    def shape(self) -> tuple[int, int]:
        return self.vectors.shape[-1], len(self.basis)

    @property
    def cells(self) -> int:
        return self.rows.size * len(self.basis) * max(self.vectors.shape[1], 1)

    def take(self, sets: Sets) -> Self:
        return replace(
            super().take(sets), of_places=take(self.of_places, sets), vectors=take(self.vectors, sets)
        )

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        ratios, table = SD.variance(theta), self.table(by_row)
        rotated = self.vectors @ table @ self.basis
        across = (rotated * (ratios @ self.of_lines).reshape(rotated.shape)) @ self.basis.T
        return self.by_row(table @ self.within(ratios) + product(self.vectors.mT, across))

    def within(self, ratios: Floats) -> Floats:
        """Σ."""
        return (ratios[:, None] @ self.of_places).reshape(len(ratios), self.shape[1], self.shape[1])

    def smoother(self, theta: Floats, weights: Floats) -> "_SiteSmoother":
        return _SiteSmoother(self, theta, weights)

    def table(self, by_row: Floats) -> Floats:
        """The sums within cells."""
        return self.rows.collect(by_row).reshape(*by_row.shape[:-1], *self.shape)

    def by_row(self, table: Floats) -> Floats:
        return self.rows.spread(table.reshape(len(table), -1))


def site_by_site(general: Covariance, first: Side, second: Side) -> BySite | None:
    """The back end, if the places can be a side without a tree and a term ties the lines of a place."""
    lines, places = (first, second) if second.basis is None else (second, first)
    cells, basis = lines.size * places.size, lines.basis
    nested = (lines.spectra.any(1) & places.spectra.any(1)).any()
    if places.basis is not None or basis is None or not nested or cells > 50 * len(lines.codes):
        return None
    if cells * lines.size * max(places.vectors.shape[1], 1) > 2 * MOST_CELLS:
        return None
    vectors = lines.vectors @ basis.T
    of_terms = np.einsum("kv,bvi,bvj->bkij", lines.uses, vectors, vectors)
    of_terms += (basis * lines.spectra[:, None]) @ basis.T
    return BySite(
        general.parameters,
        rows=Scatter.indicators(places.codes * lines.size + lines.codes, cells),
        basis=basis,
        vectors=places.vectors,
        of_places=of_terms.reshape(*of_terms.shape[:2], -1) * places.spectra[:, :1],
        of_lines=(places.uses[:, :, None] * lines.spectra[:, None]).reshape(len(places.uses), -1),
        general=general,
    )


class _SiteSmoother:
    def __init__(self, structure: BySite, theta: Floats, weights: Floats) -> None:
        self.structure, self.theta = structure, theta
        sets, (places, lines), vectors = len(theta), structure.shape, structure.vectors
        count, ratios = vectors.shape[1], SD.variance(theta)
        self.weights = np.maximum(structure.table(weights), EMPTY_CELL)
        blocks = np.repeat(structure.within(ratios)[:, None], places, 1)
        diagonal(blocks)[...] += 1 / self.weights
        self.H, logdets = invert(blocks)

        # Γ = ΛΛ′, one block for each vector.
        factors = structure.basis * np.sqrt(ratios @ structure.of_lines).reshape(sets, count, 1, lines)
        self.factor = np.zeros((sets, count * lines, count * lines))
        for j in range(count):
            self.factor[:, j * lines : (j + 1) * lines, j * lines : (j + 1) * lines] = factors[:, j]
        self._pairs = (vectors[:, :, None] * vectors[:, None]).reshape(len(vectors), -1, places)
        by_place = self.H.reshape(sets, places, -1)
        self._total = (np.ones(places) @ by_place).reshape(sets, lines, lines)
        self.Q = (
            (self._pairs @ by_place)
            .reshape(sets, count, count, lines, lines)
            .swapaxes(2, 3)
            .reshape(self.factor.shape)
        )
        precision = self.factor.mT @ self.Q @ self.factor
        diagonal(precision)[...] += 1
        inverse, logdet = invert(precision)
        self.R = self.factor @ inverse @ self.factor.mT
        self.logdet = logdets.sum(1) + np.log(self.weights).sum((1, 2)) + logdet

    def smooth(self, by_row: Floats) -> Floats:
        working = self.structure.table(by_row) / self.weights
        lines = self._spread(self.R @ self._collect((self.H @ working[..., None])[..., 0]))
        return self.structure.by_row(working - (self.H @ (working - lines)[..., None])[..., 0] / self.weights)

    def variances(self) -> Floats:
        inverse = diagonal(self.H) - np.einsum("bsji,bsji->bsi", self._through_lines, self.H)
        return self.structure.by_row((1 - inverse / self.weights) / self.weights)

    def slopes(self, left: Floats, right: Floats) -> Floats:
        structure, (sets, _, lines) = self.structure, self.weights.shape
        left, right = structure.table(left), structure.table(right)
        stacked, through = self.H.reshape(sets, -1, lines), self._through_lines.reshape(sets, -1, lines)
        within = self._total - stacked.mT @ through - left.mT @ right
        across = self.Q - self.Q @ self.R @ self.Q - self._collect(left) * self._collect(right).mT
        count = structure.vectors.shape[1]
        blocks = np.einsum("bjljm->bjlm", across.reshape(sets, count, lines, count, lines))
        by_direction = (blocks @ structure.basis * structure.basis).sum(-2).reshape(sets, -1)
        traces = times(structure.of_places, within.reshape(sets, -1)) + by_direction @ structure.of_lines.T
        return SD.variance_slope(self.theta) * traces

    @cached_property
    def _through_lines(self) -> Floats:
        """ZRZ′·H within each place."""
        (sets, _, lines), count = self.weights.shape, self.structure.vectors.shape[1]
        by_pair = self.R.reshape(sets, count, lines, count, lines).swapaxes(2, 3).reshape(sets, -1, lines**2)
        return product(self._pairs.mT, by_pair).reshape(self.H.shape) @ self.H

    def _collect(self, table: Floats) -> Floats:
        """Z′t, as columns."""
        return (self.structure.vectors @ table).reshape(len(table), -1, 1)

    def _spread(self, effects: Floats) -> Floats:
        """Zu."""
        vectors = self.structure.vectors
        return product(vectors.mT, effects.reshape(len(effects), vectors.shape[1], self.structure.shape[1]))
