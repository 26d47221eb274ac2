"""The back end for any random terms: V = W⁻¹ + ZΛΛ′Z′, eliminated block by block (see `layout`).

Let P be an orthonormal basis for one block's columns of Z, with Z′WZ = R′R there. Then that block adds
P(I + RΛΛ′R′)⁻¹P′ to V⁻¹, and all that lies outside P does not depend on θ. Nothing is subtracted
during the search, so large variances lose no digits. One Cholesky factorisation then removes the
effects that cross the blocks.

The smoother is S = ZΛ(I + Λ′Z′WZΛ)⁻¹Λ′Z′. It takes no square root of W, so weights may be zero or negative.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy import sparse

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.coupling import SparseCoupling
from corrteach.solvers.covariance.layout import MOST_CELLS, Layout, Template
from corrteach.solvers.covariance.protocol import Covariance, Products, Smoother
from corrteach.solvers.linalg import (
    CELLS_AT_ONCE,
    Scatter,
    Sets,
    as_run,
    diagonal,
    distinct_points,
    eigen,
    eliminate,
    in_pieces,
    inner_products,
    invert,
    product,
    take,
    times,
)

NARROW = 3
COSTLY = 60  # effects that cross the blocks
CELLS_FOR_A_ROW = 5  # of the dense part, which take as long
HEAVY = 1000.0  # weights beyond this, as of large counts, cost an explicit inverse too many digits


@dataclass(frozen=True, eq=False)
class Blocked(Covariance):
    """The layout waits until it is needed: behind a shortcut it may never be, and may be too large."""

    part_of: "tuple[Blocked, Sets] | None" = None

    @cached_property
    def layout(self) -> Layout:
        return (
            Layout(self.parameters) if self.part_of is None else self.part_of[0].layout.take(self.part_of[1])
        )

    @property
    def cells(self) -> int:
        return self.layout.cells

    @property
    def is_costly(self) -> bool:
        """Differences repeat the dense part at about K² points; a gradient passes over the rows instead."""
        rest, rows = self.layout.n_rest, len(self.parameters.effects[0].groups)
        return rest >= COSTLY and (self.parameters.size * rest) ** 2 > CELLS_FOR_A_ROW * rows

    def take(self, sets: Sets) -> Self:
        weights = None if self.weights is None else take(self.weights, sets)
        return type(self)(self.parameters, (self, sets), weights=weights)

    def weighted(self, weights: Floats) -> Self:
        return type(self)(self.parameters, (self, slice(None)), weights=weights)

    def load(self, columns: Floats) -> Products:
        return _Loaded(self.layout, columns, self.weights)

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        def part(Z: Scatter, template: Template, width: int) -> Floats:
            factor = template.at(theta)
            white = template.right(Z.collect(by_row).reshape(len(theta), -1, width), factor)
            return Z.spread(
                template.right(white, template.transposed(factor)).reshape(*by_row.shape[:-1], -1)
            )

        layout = self.layout
        total = part(layout["blocks"], layout.block_template, layout.width)
        if layout.n_rest:
            total += part(layout["rest"], layout.rest_template, layout.n_rest)
        return total

    def smoother(self, theta: Floats, weights: Floats) -> Smoother:
        return _BlockedSmoother(self, theta, weights)


class _Loaded:
    """Cross-products of D = [rest of Z, X, y], split into their parts inside and outside the blocks."""

    def __init__(self, layout: Layout, columns: Floats, weights: Floats | None) -> None:
        self.layout = layout
        weighted = columns if weights is None else columns * weights[:, None]
        weights = np.ones((1, columns.shape[-1])) if weights is None else weights
        self.log_weights = np.log(weights).sum(1, keepdims=True)
        sets, width, rest = len(columns), layout.width, layout.n_rest
        size = rest + columns.shape[1]
        self.outside = np.empty((sets, size, size))
        self.outside[:, rest:, rest:] = inner_products(weighted, columns)
        if rest:
            self.outside[:, :rest, :rest] = layout.rest_gram(weights)
            self.outside[:, rest:, :rest] = layout["rest"].collect(weighted)
            self.outside[:, :rest, rest:] = self.outside[:, rest:, :rest].mT

        gram = layout.block_gram(weights)
        kinds = _kinds_of_block(gram, size, layout)
        lengths, axes = eigen(gram if kinds is None else gram[:, [members[0] for members in kinds]])
        spans = lengths > 1e-11 * lengths[..., -1:]
        lengths = np.sqrt(np.where(spans, lengths, 0.0))[..., None]
        self.R, to_basis = lengths * axes.mT, axes.mT / np.where(lengths, lengths, np.inf)
        self.counts = np.ones(layout.n_blocks) if kinds is None else np.array([*map(len, kinds)], float)
        if kinds is not None:
            kind_of = np.empty(layout.n_blocks, np.intp)
            kind_of[np.concatenate(kinds)] = np.repeat(np.arange(len(kinds)), [*map(len, kinds)])
            to_basis = to_basis.take(kind_of, 1)

        sums = product(
            to_basis, layout["blocks"].collect(weighted).mT.reshape(sets, layout.n_blocks, width, -1)
        )
        mixed = layout.coupling.after(to_basis, layout.mixed_gram(weights)) if rest else None
        self.inside = _inside(layout, mixed, sums, kinds)
        identity = np.eye(width) * np.ones((sets, 1, len(self.counts), 1, 1))
        self.outside -= self.inside.through(identity, slice(None))[:, 0]
        if width <= NARROW:  # RΣR′ for all blocks is then one product with Σ
            self.R = np.einsum("skia,skjb->sijabk", self.R, self.R).reshape(
                -1, width**2, width**2, len(self.counts)
            )

    def __call__(self, theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
        at_once = CELLS_AT_ONCE // (self.outside[0].size + self.inside.cells)
        if at_once > 2 * len(sets) or not self.layout.n_rest:
            return in_pieces(
                lambda points, some: self._across(points, *self._within(points, as_run(some))),
                theta,
                sets,
                at_once,
            )
        # The work is heavy, and points that differ only in the rest's θ can share that of the blocks.
        firsts, kinds = distinct_points(theta[..., np.unique(self.layout.block_template.index)])
        results: dict[int, tuple[Floats, Floats]] = {}
        for kind, first in enumerate(firsts):
            logdet, cross = self._within(theta[:, [first]], as_run(sets))
            for j in np.flatnonzero(kinds == kind).tolist():
                results[j] = self._across(theta[:, [j]], logdet, cross.copy())
        logdets, crosses = zip(*map(results.__getitem__, range(len(results))), strict=True)
        return np.concatenate(logdets, 1), np.concatenate(crosses, 1)

    def _within(self, theta: Floats, sets: Sets) -> tuple[Floats, Floats]:
        """log|V| and the cross-products of D, as if only the blocks were in V."""
        inverse, logdets = invert(self._blocks(theta, take(self.R, sets)))
        cross = self.inside.through(inverse, sets)
        cross += self.outside[sets, None]
        return logdets @ self.counts - take(self.log_weights, sets), cross

    def _across(self, theta: Floats, logdet: Floats, cross: Floats) -> tuple[Floats, Floats]:
        """Bring the rest into V. `cross` is used up."""
        if not (rest := self.layout.n_rest):
            return logdet, cross
        template = self.layout.rest_template
        factor = template.at(theta)
        if template.is_diagonal:
            cross[..., :rest] *= factor
            cross[..., :rest, :] *= factor.mT
        else:
            cross[..., :rest] = template.right(cross[..., :rest], factor)
            cross[..., :rest, :] = template.left(cross[..., :rest, :], factor.mT)
        diagonal(cross)[..., :rest] += 1
        cross, rest_logdet = eliminate(cross, rest)
        return logdet + rest_logdet, cross

    def _blocks(self, theta: Floats, R: Floats) -> Floats:
        """I + RΛΛ′R′, (sets, points, kinds, width, width)."""
        template, width = self.layout.block_template, self.layout.width
        blocks: Floats
        if width == 1:
            return (1 + template.covariance(theta) * R[:, None, 0])[..., 0, :, None, None]
        if width > NARROW:
            half = template.right(R[:, None], template.at(theta)[:, :, None])
            blocks = half @ half.mT
        else:  # each entry is a long run in memory, which is how `invert` works on them
            entries = product(template.covariance(theta).reshape(len(R), -1, width**2), R.swapaxes(0, 1))
            blocks = entries.reshape(width, width, *theta.shape[:2], -1).transpose(2, 3, 4, 0, 1)
        diagonal(blocks)[...] += 1
        return blocks


class _Inside(Protocol):
    """The columns in the blocks' bases, P′D."""

    cells: int  # numbers held for each data set and θ

    def through(self, blocks: Floats, sets: Sets) -> Floats:
        """Σ D′P·B·P′D over the blocks, for matrices B (sets, points, kinds, width, width)."""


class _Pairs:
    """The products of the columns that each entry of B multiplies, summed over the blocks of each kind.

    B and the result are symmetric, so only a triangle of each is worked with.
    """

    def __init__(self, pairs: Floats) -> None:
        """`pairs` is (sets, size, size, width, width, kinds)."""
        size, width = pairs.shape[2:4]
        rows, columns = np.tri(size, dtype=bool).nonzero()
        self.places = np.empty((size, size), np.intp)
        self.places[rows, columns] = self.places[columns, rows] = np.arange(len(rows))
        self.entries = [(j, k) for j in range(width) for k in range(j + 1)]
        pairs = pairs[:, rows, columns]
        folded = [pairs[:, :, j, k] + (j != k) * pairs[:, :, k, j] for j, k in self.entries]
        self.pairs, self.cells = np.concatenate(folded, -1).mT, pairs[0, 0].size

    def through(self, blocks: Floats, sets: Sets) -> Floats:
        triangles = np.concatenate([blocks[..., j, k] for j, k in self.entries], -1)
        return (triangles @ self.pairs[sets]).take(self.places, -1)


class _Dense:
    def __init__(self, columns: Floats) -> None:
        self.columns, self.cells = columns, columns[0].size + columns[0, ..., 0].size * columns.shape[2]

    def through(self, blocks: Floats, sets: Sets) -> Floats:
        columns, (count, points), size = self.columns[sets], blocks.shape[:2], self.columns.shape[-1]
        solved = product(blocks, columns[:, None]).reshape(count, points, -1, size)
        return columns.reshape(count, 1, -1, size).mT @ solved


class _Sparse:
    def __init__(self, coupling: SparseCoupling, mixed: Floats, sums: Floats) -> None:
        self.coupling, self.mixed, self.sums = coupling, mixed, sums
        self.cells = mixed[0].size + sums[0].size

    def through(self, blocks: Floats, sets: Sets) -> Floats:
        coupling, rest, size = self.coupling, self.coupling.n_rest, self.sums.shape[-1]
        cross = np.empty((*blocks.shape[:2], rest + size, rest + size))
        for j, (mixed, sums) in enumerate(zip(self.mixed[sets], self.sums[sets], strict=True)):
            transposed = coupling.matrices(mixed[None])[0].T.tocsr()
            solved = product(blocks[j], sums).reshape(blocks.shape[1], -1, size)
            cross[j, :, rest:, rest:] = sums.reshape(-1, size).T @ solved
            for k, solved_rest in enumerate(coupling.matrices(coupling.after(blocks[j], mixed))):
                cross[j, k, :rest, :rest] = (transposed @ solved_rest).toarray()
                cross[j, k, :rest, rest:] = transposed @ solved[k]
        cross[..., rest:, :rest] = cross[..., :rest, rest:].mT
        return cross


def _inside(layout: Layout, mixed: Floats | None, sums: Floats, kinds: list[Ints] | None) -> _Inside:
    """The cheapest form of the columns: `mixed` are those of the rest of Z, and `sums` those of [X y]."""
    (sets, n_blocks, width, size), rest = sums.shape, layout.n_rest
    shape, order = (sets, -1, width, rest + size, width, rest + size), (0, 3, 5, 2, 4, 1)
    if mixed is not None:
        mixed = np.broadcast_to(mixed, (sets, *mixed.shape[1:]))
        if isinstance(layout.coupling, SparseCoupling):
            if kinds is None:
                return _Sparse(layout.coupling, mixed, sums)
            parts = zip(layout.coupling.matrices(mixed), sums.reshape(sets, -1, size), strict=True)
            columns = [sparse.hstack([left, sparse.csr_array(right)], "csr") for left, right in parts]
            by_block = [one.reshape(n_blocks, -1).tocsr() for one in columns]
            groups = (one[members] for one in by_block for members in kinds)
            return _Pairs(
                np.reshape([(group.T @ group).toarray() for group in groups], shape).transpose(order)
            )
        sums = np.concatenate([mixed, sums], -1)
    flat = sums.reshape(sets, n_blocks, -1)
    if kinds is not None:
        grams = np.concatenate([group.mT @ group for group in (flat[:, one] for one in kinds)], 1)
        return _Pairs(grams.reshape(shape).transpose(order))
    if width > 1 and flat.shape[-1] <= 12:
        by_column = sums.transpose(0, 3, 2, 1).copy()
        return _Pairs(by_column[:, :, None, :, None] * by_column[:, None, :, None])
    return _Dense(sums)


def _kinds_of_block(gram: Floats, size: int, layout: Layout) -> list[Ints] | None:
    """The blocks sorted into kinds with equal Z′WZ, or None if too few are alike for that to pay."""
    sets, blocks, width, _ = gram.shape
    if sets > 1:
        return None
    flat = gram.reshape(blocks, -1)
    order = np.lexsort(flat.T)
    starts = np.flatnonzero((flat[order[1:]] != flat[order[:-1]]).any(1)) + 1
    kinds = len(starts) + 1
    is_sparse = layout.n_rest and isinstance(layout.coupling, SparseCoupling)
    most = min(MOST_CELLS, 40 * layout.coupling.shape[0] * width) if is_sparse else MOST_CELLS
    if 2 * kinds * width > blocks or kinds * (width * size) ** 2 > most:
        return None
    return [order[start:end] for start, end in zip([0, *starts], [*starts, blocks], strict=True)]


class _Eliminated:
    """For some of the effects, with gram matrix M: A = I + Λ′MΛ, and their covariance ΛA⁻¹Λ′."""

    def __init__(self, template: Template, theta: Floats, gram: Floats) -> None:
        self.template, self.gram, self.factor = template, gram, template.at(theta)
        precision = template.inner(gram, self.factor)
        diagonal(precision)[...] += 1
        inverse, self.logdet = invert(precision)
        self.half = template.left(inverse, self.factor)  # ΛA⁻¹
        self.covariance = template.right(self.half, template.transposed(self.factor))

    def slopes(self, gram: Floats, left: Floats, right: Floats, theta: Floats) -> Floats:
        """Those of log|A| − Σ left′ΛΛ′right, if M were `gram`, for rows of vectors (sets, ..., width)."""
        template, shape = self.template, (len(theta), -1, gram.shape[-1])
        factor = self.factor.reshape(len(theta), *self.factor.shape[-2:])
        sides = left.reshape(shape), right.reshape(shape)
        pair, turned = np.concatenate(sides, 1), template.right(np.concatenate(sides[::-1], 1), factor)
        traces = template.slopes(gram.mT.reshape(shape), self.half.reshape(shape), theta)
        return traces - template.slopes(pair, turned, theta) / 2


class _BlockedSmoother:
    """Eliminate each block, then the effects that cross them. Vectors may be several: (sets, ..., rows)."""

    def __init__(self, covariance: Blocked, theta: Floats, weights: Floats) -> None:
        self.prior, layout = covariance.prior, covariance.layout
        self.layout, self.theta, self.weights, self.sets = layout, theta, weights, len(theta)
        self.blocks = _Eliminated(layout.block_template, theta[:, None], layout.block_gram(weights))
        self.logdet = self.blocks.logdet.sum(1)
        if layout.n_rest:
            self.mixed = layout.mixed_gram(weights)
            # How far each block's effects give way when one of the rest grows.
            self.response = layout.coupling.after(self.blocks.covariance, self.mixed)
            gram = layout.rest_gram(weights) - layout.coupling.gram(self.mixed, self.response)
            self.rest = _Eliminated(layout.rest_template, theta, gram)
            self.logdet = self.logdet + self.rest.logdet
        self.refine = layout.width + layout.n_rest > 1 and bool((self.blocks.gram > HEAVY).any())

    def smooth(self, by_row: Floats) -> Floats:
        vectors, weights = by_row.reshape(self.sets, -1, by_row.shape[-1]), self.weights[:, None]
        smoothed = self._smooth(vectors)
        if self.refine:  # b = St solves b = G(t − Wb): correct for what is left of that equation
            excess = self.prior(self.theta, vectors - weights * smoothed) - smoothed
            smoothed += excess - self._smooth(weights * excess)
        return smoothed.reshape(by_row.shape)

    def variances(self) -> Floats:
        def on_rows(name: str, covariance: Floats) -> Floats:
            return self.layout[name].spread(covariance.reshape(self.sets, -1))

        if not self.layout.n_rest:
            return on_rows("blocks·blocks", self.blocks.covariance)
        coupling = self.layout.coupling
        between = coupling.times(self.response, self.rest.covariance)
        return (
            on_rows("blocks·blocks", self.blocks.covariance + coupling.within_blocks(between, self.response))
            - 2 * on_rows("blocks·rest", between)
            + on_rows("rest·rest", self.rest.covariance)
        )

    def slopes(self, left: Floats, right: Floats) -> Floats:
        # d log|I + WG| = tr(H·d(ΛΛ′)) for H = Z′(W − WSW)Z, and HΛ = Z′WZΛA⁻¹ needs no subtraction.
        layout, gram = self.layout, self.blocks.gram
        slopes: Floats = np.zeros(self.theta.shape)
        if layout.n_rest:
            coupling = layout.coupling
            remainder = coupling.times(self.mixed - coupling.after(gram, self.response), self.rest.covariance)
            gram = gram - coupling.within_blocks(remainder, self.mixed)
            Z = layout["rest"]
            slopes = self.rest.slopes(self.rest.gram, Z.collect(left), Z.collect(right), self.theta)
        Z = layout["blocks"]
        return slopes + self.blocks.slopes(gram, Z.collect(left), Z.collect(right), self.theta)

    def _smooth(self, vectors: Floats) -> Floats:
        layout, shape = self.layout, (*vectors.shape[:2], -1)
        by_block = layout["blocks"].collect(vectors).reshape(*shape, layout.width)
        if vectors.shape[1] == 1 or layout.width == 1:
            effects = times(self.blocks.covariance[:, None], by_block).reshape(shape)
        else:
            effects = (by_block.swapaxes(1, 2) @ self.blocks.covariance).swapaxes(1, 2).reshape(shape)
        if not layout.n_rest:
            return layout["blocks"].spread(effects)
        left_over = layout["rest"].collect(vectors) - layout.coupling.collect(self.mixed, effects)
        rest = left_over @ self.rest.covariance
        effects = effects - layout.coupling.spread(self.response, rest)
        return layout["blocks"].spread(effects) + layout["rest"].spread(rest)
