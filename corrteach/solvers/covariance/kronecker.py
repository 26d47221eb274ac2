"""The solver for Gaussian models of a two-way table, which needs no matrix of rows × rows.

In the rotated table (see `two_way`), call the levels of the first side lines and those of the second
places. V is diagonal, plus effects that act within one line, plus effects of the places, which cross the
lines. The lines are solved one by one. The places' effects then join [X y] as further columns, and one
Cholesky factorisation removes them.

A vacant cell is one more such column. Giving it a fixed effect of its own leaves the likelihood of the
other cells, because log|V of those| = log|V| + log|E′V⁻¹E| for the indicators E.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Modes, Products
from corrteach.solvers.covariance.two_way import Side, vacant_cells
from corrteach.solvers.linalg import (
    CELLS_AT_ONCE,
    Sets,
    as_run,
    diagonal,
    distinct_points,
    dot,
    eliminate,
    in_pieces,
    invert,
    log_product,
    take,
)
from corrteach.solvers.parameters import SD

MOST_VACANT_CELLS = 30_000_000  # in the columns of the vacant cells, and in their cross-products
LEAST_VARIANCE = 1e-20  # as good as zero, but it has an inverse


@dataclass(frozen=True, eq=False)
class Kronecker(Covariance):
    """V = I + Σ σ²ₖ·Aₖ ⊗ Bₖ, less the rows and columns of the vacant cells."""

    lines: Side
    places: Side
    vacant: tuple[Ints, ...]  # their lines, and their places

    least_residual = 1e-12

    @property
    def cells(self) -> int:
        gaps = len(self.vacant[0])
        held = gaps * self.lines.size * (self.places.size + gaps * max(self.places.vectors.shape[1], 1) ** 2)
        return held + self.lines.size * (8 if self.places.basis is None else 8 * self.places.size)

    def take(self, sets: Sets) -> Self:
        return replace(super().take(sets), lines=self.lines.take(sets), places=self.places.take(sets))

    def load(self, columns: Floats) -> Products:
        return (_AlikePlaces if self.places.basis is None else _RelatedPlaces)(self, self._rotated(columns))

    def modes(self, theta: Floats, residuals: Floats, weights: Floats) -> Modes:
        lines, places = self.lines, self.places
        if places.size > lines.size:
            return self.turned().modes(theta, residuals, weights)
        table = _RelatedPlaces(self, self._rotated(residuals[:, None])).solve(theta)
        table = table if lines.basis is None else lines.basis @ table
        table = table if places.basis is None else table @ places.basis.T
        score = table[:, lines.codes, places.codes]
        return Modes(residuals - score, score, weights)

    def turned(self) -> Self:
        """The same covariance, with lines and places swapped."""
        return replace(self, lines=self.places, places=self.lines, vacant=self.vacant[::-1])

    def _rotated(self, columns: Floats) -> Floats:
        """[E X y] as rotated tables (sets, columns, lines, places)."""
        lines, places, gaps = self.lines, self.places, len(self.vacant[0])
        tables = np.zeros((len(columns), gaps + columns.shape[1], lines.size * places.size))
        tables[:, gaps:, lines.codes * places.size + places.codes] = columns
        tables = tables.reshape(*tables.shape[:2], lines.size, places.size)
        tables[:, np.arange(gaps), self.vacant[0], self.vacant[1]] = 1
        tables = tables if lines.basis is None else lines.basis.T @ tables
        return tables if places.basis is None else tables @ places.basis


def kronecker_for(general: Covariance, *sides: Side) -> Kronecker | None:
    """The solver, if the rows are the cells of a table with few gaps."""
    vacant = vacant_cells(*sides)
    if vacant is None:
        return None
    solver = Kronecker(general.parameters, sides[0], sides[1], np.nonzero(vacant), general=general)
    # Places that are all alike cost next to nothing, however many. Related ones had better be few.
    first, second = (
        (side.basis is not None, -side.size if side.basis is None else side.size) for side in sides
    )
    solver = solver if second <= first else solver.turned()
    return solver if solver.cells - 8 * vacant.size < MOST_VACANT_CELLS else None


class _Loaded(ABC):
    """The columns of a batch: first the effects of the places, then the vacant cells, then [X y]."""

    n_effects: int
    cells: int  # numbers held for each data set and θ

    def __init__(self, solver: Kronecker, tables: Floats) -> None:
        self.lines, self.places = solver.lines, solver.places
        self.sets, self.n_gaps = len(tables), len(solver.vacant[0])

    @abstractmethod
    def within_lines(self, ratios: Floats, sets: Ints) -> tuple[Floats, Floats]:
        """log|V| and the columns' cross-products, as if the places' effects among them were not in V."""

    @abstractmethod
    def effect_variances(self, ratios: Floats) -> Floats: ...

    def __call__(self, theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
        def products(ratios: Floats, some: Ints) -> tuple[Floats, Floats]:
            logdet, cross = self.within_lines(ratios, some)
            logdet += self.add_priors(cross, ratios)
            cross, more = eliminate(cross, self.n_effects + self.n_gaps)
            return logdet + more, cross

        return in_pieces(products, SD.variance(theta), sets, CELLS_AT_ONCE // self.cells)

    def add_priors(self, cross: Floats, ratios: Floats) -> Floats:
        """Turn Z′V⁻¹Z of the places' effects into G⁻¹ + Z′V⁻¹Z, and return log|G|."""
        variances = self.effect_variances(ratios) + LEAST_VARIANCE
        diagonal(cross)[..., : self.n_effects] += 1 / variances
        return np.einsum("...i->...", np.log(variances))


class _AlikePlaces(_Loaded):
    """With no tree among the places, their rotation is free, and a few directions hold all the vectors.

    Along those, each line is a small block. Along all the others the lines have one and the same covariance.
    """

    def __init__(self, solver: Kronecker, tables: Floats) -> None:
        super().__init__(solver, tables)
        lines, places, sets = self.lines, self.places, self.sets
        directions, loadings = np.linalg.qr(places.vectors.mT)
        self.width = width = directions.shape[-1]
        self.of_cells = lines.spectra * places.spectra[:, :1]
        self.of_places = lines.uses * places.spectra[:, :1]
        among = np.einsum("kv,biv,bjv->bkij", places.uses, loadings, loadings)
        among += places.spectra[:, :1, None] * np.eye(width)
        self.of_blocks = (among[..., None] * lines.spectra[:, None, None]).reshape(*among.shape[:2], -1)

        tall = tables.reshape(sets, -1, places.size)
        held = tall @ directions
        self.n_effects = lines.vectors.shape[1] * width
        self.size = size = self.n_effects + tables.shape[1]
        columns = np.empty((sets, width, lines.size, size))
        effects = np.einsum("bvl,ij->bilvj", lines.vectors, np.eye(width))
        columns[..., : self.n_effects] = effects.reshape(*effects.shape[:3], self.n_effects)
        columns[..., self.n_effects :] = held.reshape(*tables.shape[:3], width).swapaxes(1, 3)
        # Products of the columns for each entry of each block, then for each line outside the blocks.
        pairs = np.zeros((sets, lines.size * (width**2 + 1), size, size))
        in_blocks = pairs[:, : -lines.size].reshape(sets, width, width, lines.size, size, size)
        np.einsum("bilp,bjlq->bijlpq", columns, columns, out=in_blocks)

        # Leading columns that are all in the blocks, as the intercept is, need no more work.
        free = (tall - held @ directions.mT).reshape(tables.shape)
        lengths = dot(free, free).sum(-1)
        needed = (lengths > 1e-24 * lines.size * places.size).any(0)
        needed[-1] = True
        self.free = np.ascontiguousarray(free[:, needed.argmax() :].swapaxes(1, 2))
        count = self.free.shape[2]
        pairs[:, -lines.size :, -count:, -count:] = self.free @ self.free.mT
        self.pairs = pairs.reshape(sets, -1, size * size)
        self.cells = 2 * size**2 + lines.size * (2 + width**2) + self.free[0, 0].size

    def effect_variances(self, ratios: Floats) -> Floats:
        return np.repeat(ratios @ self.of_places, self.width, -1)

    def within_lines(self, ratios: Floats, sets: Ints) -> tuple[Floats, Floats]:
        batch, run = ratios.shape[:2], as_run(sets)
        free = self.free[run]
        _, lines, count, places = free.shape
        weights = 1 / (1 + _mixed(ratios, self.of_cells))
        downdates, logdet = _downdates(
            weights, take(self.lines.vectors, sets)[:, None], ratios @ self.of_places
        )
        logdet *= places - self.width
        if self.width:
            # Each entry of the blocks is one run in memory, which is how `invert` works on them.
            entries = ratios @ take(self.of_blocks, sets) + np.eye(self.width).repeat(lines)
            inverses, logdets = invert(np.moveaxis(entries.reshape(*batch, self.width, -1, lines), -1, 2))
            logdet += logdets @ np.ones(lines)
            weights = np.concatenate([np.moveaxis(inverses, 2, -1).reshape(*batch, -1), weights], -1)
        cross = (weights @ self.pairs[run]).reshape(*batch, self.size, -1)
        for downdate in downdates:
            taken = (downdate @ free.reshape(batch[0], lines, -1)).reshape(*batch, count, places)
            squares = dot(taken, taken)[..., None] if count == 1 else taken @ taken.mT.copy()
            cross[..., -count:, -count:] -= squares
        return logdet, cross


class _RelatedPlaces(_Loaded):
    """With a tree on both sides, every cell of the rotated table has a variance of its own."""

    def __init__(self, solver: Kronecker, tables: Floats) -> None:
        super().__init__(solver, tables)
        lines, places, self.tables = self.lines, self.places, tables

        def by_term(left: Floats, right: Floats) -> Floats:
            return (left[:, :, None] * right[:, None]).reshape(len(left), -1)

        self.of_lines = by_term(lines.spectra, places.uses)
        self.of_places = by_term(lines.uses, places.spectra)
        self.n_effects = self.of_places.shape[1]
        self.in_lines = lines.spectra.any(1)  # the other terms are effects of the places
        self.cells = 1 + (self.n_effects + tables.shape[1]) ** 2 // 4  # so few that a stencil stays together

    def effect_variances(self, ratios: Floats) -> Floats:
        return _mixed(ratios, self.of_places)

    def within_lines(self, ratios: Floats, sets: Ints) -> tuple[Floats, Floats]:
        firsts, kinds = distinct_points(ratios[..., self.in_lines])
        at_once = CELLS_AT_ONCE // (2 * self.tables[0].size)
        logdet, cross = in_pieces(self._cross_products, ratios[:, firsts], sets, at_once)
        return logdet[:, kinds], cross[:, kinds]

    def _cross_products(self, ratios: Floats, sets: Ints) -> tuple[Floats, Floats]:
        batch, tables, vectors = ratios.shape[:2], self.tables[as_run(sets)], take(self.lines.vectors, sets)
        _, count, lines, places = tables.shape
        weights, downdates, logdet = self._line_inverses(ratios, sets)
        effects, size = self.n_effects, self.n_effects + count
        cross = np.zeros((*batch, size, size))
        for downdate in downdates:
            taken = np.empty((*batch, lines, size))
            for j in range(vectors.shape[1]):
                np.multiply(
                    downdate, vectors[:, None, j, :, None], out=taken[..., j * places : (j + 1) * places]
                )
            taken[..., effects:] = (downdate.swapaxes(1, 2) @ np.moveaxis(tables, 1, -1)).swapaxes(1, 2)
            cross -= taken.mT @ taken
        weighted = weights[:, :, None] * tables[:, None]
        flat = weighted.reshape(batch[0], -1, lines * places) @ tables.reshape(batch[0], count, -1).mT
        cross[..., effects:, effects:] += flat.reshape(*batch, count, count)
        coupling = (vectors[:, None, None] @ weighted).reshape(*batch, count, effects)
        cross[..., effects:, :effects] += coupling
        cross[..., :effects, effects:] += coupling.mT
        for j, k in np.ndindex(vectors.shape[1], vectors.shape[1]):
            part = cross[..., j * places : (j + 1) * places, k * places : (k + 1) * places]
            diagonal(part)[...] += ((vectors[:, j] * vectors[:, k])[:, None, None] @ weights)[..., 0, :]
        return logdet, cross

    def solve(self, theta: Floats) -> Floats:
        """V⁻¹ times the last column, as a rotated table."""
        ratios, every = SD.variance(theta[:, None]), np.arange(self.sets)
        _, cross = self.within_lines(ratios, every)
        self.add_priors(cross, ratios)
        fitted = (invert(cross[:, 0, :-1, :-1])[0] @ cross[:, 0, :-1, -1:])[..., 0]
        effects = fitted[:, : self.n_effects].reshape(self.sets, -1, self.places.size)
        left = self.tables[:, -1] - self.lines.vectors.mT @ effects
        left -= np.einsum("bg,bglp->blp", fitted[:, self.n_effects :], self.tables[:, :-1])
        weights, downdates, _ = self._line_inverses(ratios, every)
        solved = weights[:, 0] * left
        for downdate in downdates:
            solved -= downdate[:, 0] * dot(downdate[:, 0], left)[..., None]
        return solved

    def _line_inverses(self, ratios: Floats, sets: Sets) -> tuple[Floats, list[Floats], Floats]:
        shape = (*ratios.shape[:2], self.lines.size, -1)
        by_line = (ratios[..., None, :] * self.lines.spectra.T).reshape(-1, ratios.shape[-1])
        weights = (by_line @ self.places.spectra).reshape(shape)
        weights += 1
        np.reciprocal(weights, out=weights)
        vectors = take(self.places.vectors, sets)[:, None, None]
        downdates, logdets = _downdates(weights, vectors, _mixed(ratios, self.of_lines).reshape(shape))
        return weights, downdates, logdets.sum(-1)


def _mixed(ratios: Floats, by_term: Floats) -> Floats:
    """ratios @ by_term, as one large product."""
    return (ratios.reshape(-1, len(by_term)) @ by_term).reshape(*ratios.shape[:-1], by_term.shape[1])


def _downdates(weights: Floats, vectors: Floats, variances: Floats) -> tuple[list[Floats], Floats]:
    """The zⱼ with (W⁻¹ + Σ varianceⱼ·wⱼwⱼ′)⁻¹ = W − Σ zⱼzⱼ′, and log|W⁻¹ + Σ varianceⱼ·wⱼwⱼ′|."""
    downdates: list[Floats] = []
    logdet = -log_product(weights)
    for j in range(vectors.shape[-2]):
        vector, variance = vectors[..., j, :], variances[..., j]
        solved = weights * vector
        for earlier in downdates:
            solved -= earlier * dot(earlier, vector)[..., None]
        growth = 1 + variance * dot(solved, vector)
        solved *= np.sqrt(variance / growth)[..., None]
        downdates.append(solved)
        logdet += np.log(growth)
    return downdates, logdet
