"""Random terms beside correlations in time or space.

Rows of different series or maps are independent but for the random terms. So the blocks of `layout` are
chosen to hold whole series, and then one precision P serves every block at once: R⁻¹ in a normal model, and
(W⁻¹ + the latent covariance)⁻¹ in the Laplace approximation. The terms are eliminated from [Z X y]′P[Z X y].
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.solvers.covariance.layout import MOST_CELLS, Layout, Template
from corrteach.solvers.covariance.protocol import Covariance, Modes, Products, Smoother, point_by_point
from corrteach.solvers.linalg import (
    CELLS_AT_ONCE,
    Scatter,
    Sets,
    as_run,
    diagonal,
    dot,
    in_pieces,
    inner_products,
    invert,
    product,
)
from corrteach.solvers.parameters import Decay, Parameters
from corrteach.solvers.random_effects import lies_within
from corrteach.solvers.residuals.correlated import Correlated
from corrteach.solvers.residuals.fields import Map, Series

STEP = 1e-4
SPACING, RUNGS = 0.125, np.arange(-2, 4)  # of log(range), and the rungs that a point is interpolated from
LAGRANGE = np.linalg.inv(np.vander(RUNGS))
FEWEST_FOR_LADDER = 40


@dataclass(frozen=True, eq=False)
class Terms:
    """Z as dense columns (sets, columns, rows): the `width` that every block shares, then the rest."""

    Z: Floats
    blocks: Ints
    summed: Scatter  # over each block's rows
    width: int = 0
    layout: Layout | None = None

    @classmethod
    def of(cls, parameters: Parameters, groups: Ints) -> Self:
        effects, rows, whole = parameters.effects, len(groups), np.zeros_like(groups)
        if not effects:
            return cls(np.empty((1, 0, rows)), whole, Scatter.indicators(whole, 1))
        holding = [(one.groups, one.n_groups) for one in effects if lies_within(groups, one.groups)]
        layout = Layout(parameters, holding or [(whole, 1)])
        width, local = layout.width, layout["blocks"]
        if (size := width + layout.n_rest) * rows > MOST_CELLS:
            raise InputError(
                f"With correlation=, random terms that cut across a series or map are limited to "
                f"{MOST_CELLS // rows:,} effects for this many rows; these have {size:,}. Drop such a term, "
                "or give by= so that each series lies within one of its groups."
            )
        sides = [(local.targets % width, local.values)]
        if layout.n_rest:
            sides.append((width + layout["rest"].targets, layout["rest"].values))
        Z = np.zeros((max(len(values) for _, values in sides), size, rows))
        for targets, values in sides:
            Z[:, targets, np.arange(rows)[:, None]] = values
        blocks = local.targets[:, 0] // width
        return cls(Z, blocks, Scatter.indicators(blocks, layout.n_blocks), width, layout)

    def take(self, sets: Sets) -> Self:
        return self if len(self.Z) == 1 else replace(self, Z=self.Z[sets])

    def before(self, columns: Floats) -> Floats:
        Z = np.broadcast_to(self.Z, (len(columns), *self.Z.shape[1:]))
        return np.concatenate([Z, columns], 1) if Z.size else columns

    def grams(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """left′·right: its first `width` rows block by block (sets, blocks, width, columns), and the rest."""
        width = self.width
        if self.summed.size == 1:
            within = (left[:, :width] @ right.mT)[:, None]
        else:
            rows = [self.summed.collect(left[:, [j]] * right) for j in range(width)]
            within = np.moveaxis(np.stack(rows, 1), -1, 1)
        return within, inner_products(left[:, width:], right[:, width:])


class Eliminated:
    """The `grams` of [Z, columns] once the random terms have joined the covariance."""

    def __init__(self, terms: Terms, theta: Floats, within: Floats, cross: Floats) -> None:
        self.terms, self.logdet, self.cross = terms, np.zeros(len(theta)), cross
        if (layout := terms.layout) is None:
            return
        width, rest, mixed = terms.width, layout.n_rest, within[..., terms.width :]
        self.blocks, logdets = _posterior(layout.block_template, theta[:, None], within[..., :width])
        self.response = product(self.blocks, mixed)  # of each block's effects to each other column
        shape = len(theta), -1, mixed.shape[-1]
        if mixed.size:
            cross = cross - mixed.reshape(shape).mT @ self.response.reshape(shape)
        self.logdet, self.cross = logdets.sum(1), cross
        self.rest: Floats = np.empty((len(theta), 0, 0))
        if rest:
            self.rest, logdet = _posterior(layout.rest_template, theta, cross[:, :rest, :rest])
            self.logdet += logdet
            self.cross = cross[:, rest:, rest:] - cross[:, rest:, :rest] @ self.rest @ cross[:, :rest, rest:]

    def smooth(self, Z: Floats, by_row: Floats) -> Floats:
        """Z·K·Z′t, where K is the covariance of the effects given the data."""
        local, others = self._sides(Z)
        pull = self.terms.summed.collect(local * by_row[:, None]).mT[..., None]
        effects = product(self.blocks, pull)[..., 0].take(self.terms.blocks, 1)
        return (local * effects.mT).sum(1) + (by_row[:, None] @ others.mT @ self.rest @ others)[:, 0]

    def variances(self, Z: Floats) -> Floats:
        """The diagonal of Z·K·Z′."""
        local, others = self._sides(Z)
        return (local * self._by_block(self.blocks, local)).sum(1) + (others * (self.rest @ others)).sum(1)

    def _sides(self, Z: Floats) -> tuple[Floats, Floats]:
        """The blocks' columns, and the rest's less what the blocks take up of them."""
        local, others = Z[:, : self.terms.width], Z[:, self.terms.width :]
        return local, others - self._by_block(self.response, local)

    def _by_block(self, matrices: Floats, local: Floats) -> Floats:
        if self.terms.summed.size == 1:
            return matrices[:, 0].mT @ local
        rows = (matrices[:, self.terms.blocks, j].mT * local[:, [j]] for j in range(self.terms.width))
        return sum(rows, np.zeros(1))


def _posterior(template: Template, theta: Floats, gram: Floats) -> tuple[Floats, Floats]:
    """Λ(I + Λ′MΛ)⁻¹Λ′ and log|I + Λ′MΛ|, for the gram matrix M."""
    factor = template.at(theta)
    precision = template.inner(gram, factor)
    diagonal(precision)[...] += 1
    inverse, logdet = invert(precision)
    return template.inner(inverse, template.transposed(factor)), logdet


@dataclass(frozen=True, eq=False)
class CorrelatedRows(Covariance):
    """V = R(θ) + ZGZ′."""

    residual: Correlated
    terms: Terms

    @property
    def cells(self) -> int:
        return self.terms.Z[0].size  # the points are taken a few at a time

    @property
    def has_ladder(self) -> bool:
        """A Gaussian kernel's eigenvalues change too abruptly to be interpolated."""
        field = self.residual.field
        is_plain = not (self.terms.layout or self.residual.base.parameters or self.residual.sets > 1)
        return isinstance(field, Map) and field.power == 1 and is_plain and not self.residual.latent

    def workload(self, rows: int, columns: int) -> tuple[int, int]:
        return rows * columns + self.cells, 500_000

    def take(self, sets: Sets) -> Self:
        return replace(super().take(sets), residual=self.residual.take(sets), terms=self.terms.take(sets))

    def load(self, columns: Floats) -> Products:
        columns = self.terms.before(columns)
        if summed := SummedSteps.of(self.residual, self.terms, columns):
            return summed
        if self.has_ladder and len(columns) >= FEWEST_FOR_LADDER:
            ladder = Ladder(self.residual, columns)
            return point_by_point(ladder, len(RUNGS) * columns[0].size, CELLS_AT_ONCE // 4)

        step, size = CELLS_AT_ONCE // (self.residual.field.cells + 6 * columns[0].size) + 1, columns.shape[1]

        def grams(theta: Floats, sets: Ints) -> tuple[Floats, Floats, Floats]:
            own = columns[sets]
            logdet, solved = self.residual.take(sets).solve_columns(theta, own)
            return logdet, *self.terms.grams(own, solved)

        def products(theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
            # Points that differ only in the random terms share their pass over the rows.
            of_rows = np.c_[sets, theta[:, self.parameters.n_entries :]]
            _, first, alike = np.unique(of_rows, return_index=True, return_inverse=True, axis=0)
            parts = [
                grams(theta[some], sets[some]) for some in np.split(first, range(step, len(first), step))
            ]
            logdet, within, cross = (np.concatenate(part)[alike.ravel()] for part in zip(*parts, strict=True))
            left = Eliminated(self.terms, theta, within, cross)
            return logdet + left.logdet, left.cross

        return point_by_point(
            products, (self.terms.summed.size * self.terms.width + size) * size, CELLS_AT_ONCE
        )

    def modes(self, theta: Floats, residuals: Floats, weights: Floats) -> Modes:
        Z = self.terms.before(np.empty((len(theta), 0, residuals.shape[1])))
        effects = Eliminated(
            self.terms, theta, *self.terms.grams(Z, self.residual.solve_columns(theta, Z)[1])
        )
        random = effects.smooth(Z, self.residual.solve(theta, residuals))
        return Modes(random, self.residual.solve(theta, residuals - random), weights)


class SummedSteps:
    """A series with no nugget, whose likelihood needs no pass over the rows for a new θ.

    A whitened row is u·(its change from the row before) + v·(the row before). Steps with the same gap and the
    same variances at both ends share u and v, so three sums of products stand for all the steps of a kind.
    """

    def __init__(self, residual: Correlated, terms: Terms, columns: Floats, kinds: Ints, first: Ints) -> None:
        self.residual, self.terms, field = residual, terms, residual.field
        before = np.roll(field.order, 1)
        self.gaps, self.ends, self.counts = (
            field.gaps[first],
            np.r_[field.order[first], before[first]],
            np.bincount(kinds),
        )
        sums = []
        for kind, gap in enumerate(self.gaps):
            rows = field.order[kinds == kind]
            earlier = columns.take(before[kinds == kind], -1) * np.isfinite(gap)
            change, blocks = columns.take(rows, -1) - earlier, terms.blocks[rows]
            some = replace(terms, summed=Scatter.indicators(blocks, terms.summed.size))
            pairs = (change, change), (earlier, earlier), (change, earlier), (earlier, change)
            flat = [_flattened(*some.grams(*one)) for one in pairs]
            sums.append([flat[0], flat[1], flat[2] + flat[3]])
        self.sums = np.array(sums).transpose(2, 1, 0, 3).reshape(len(columns), 3 * len(first), -1)
        self.size = columns.shape[1]

    @classmethod
    def of(cls, residual: Correlated, terms: Terms, columns: Floats) -> Self | None:
        """None if there are too many kinds of step for this to pay."""
        field = residual.field
        if not isinstance(field, Series) or residual.has_nugget or residual.sets > 1:
            return None
        labels = [field.gaps]
        if (variances := residual.variances(np.sqrt(np.arange(2, 99))[None] / 50)).size > 1:  # at any odd θ
            own = variances[0, field.order]
            labels += [own, np.where(np.isinf(field.gaps), 0, np.roll(own, 1))]
        kinds = first = np.zeros(len(field.gaps), np.intp)
        for label in labels:
            codes = kinds * len(kinds) + np.unique(label, return_inverse=True)[1]
            _, first, kinds = np.unique(codes, return_index=True, return_inverse=True)
        cells = terms.summed.size * terms.width + columns.shape[1]
        pays = len(first) <= 200 and len(first) * cells <= 4 * len(kinds)
        return cls(residual, terms, columns, kinds, first) if pays else None

    def __call__(self, theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
        return in_pieces(self._at, theta, sets, CELLS_AT_ONCE // self.sums.shape[-1])

    def _at(self, points: Floats, sets: Ints) -> tuple[Floats, Floats]:
        residual, terms, batch, sums = self.residual, self.terms, points.shape[:2], self.sums[as_run(sets)]
        assert isinstance(residual.field, Series)
        theta, kinds = points.reshape(-1, points.shape[-1]), len(self.gaps)
        kept = residual.field.kept(residual.shape(theta)[0], self.gaps)
        sd, spread = np.sqrt(residual.variances(theta, self.ends)), np.sqrt(1 - kept**2)
        own, before = (sd, sd) if sd.size == 1 else (sd[:, :kinds], sd[:, kinds:])
        u, v = 1 / (own * spread), (1 / own - kept / before) / spread
        flat = (np.hstack([u * u, v * v, u * v]).reshape(*batch, -1) @ sums).reshape(len(theta), -1)
        shape, others = (len(theta), terms.width, self.size, terms.summed.size), self.size - terms.width
        within, cross = flat[:, : -(others**2)].reshape(shape), flat[:, -(others**2) :]
        left = Eliminated(terms, theta, within.transpose(0, 3, 1, 2), cross.reshape(-1, others, others))
        logdet = left.logdet - 2 * np.log(u) @ self.counts
        return logdet.reshape(batch), left.cross.reshape(*batch, *left.cross.shape[1:])


def _flattened(within: Floats, cross: Floats) -> Floats:
    """With the blocks last, since arithmetic is quickest along a long axis."""
    return np.hstack([within.transpose(0, 2, 3, 1).reshape(len(cross), -1), cross.reshape(len(cross), -1)])


class Ladder:
    """Many data sets on one map share its eigenvectors, at ranges that rise in even ratios.

    On a rung R is diagonal, whatever the nugget. Between rungs the results are interpolated, which moves a
    log-likelihood by about 10⁻⁵ at most.
    """

    def __init__(self, residual: Correlated, columns: Floats) -> None:
        variances = residual.variances(np.empty((1, 0)))
        self.residual, self.logdet, columns = residual, np.log(variances).sum(), columns / np.sqrt(variances)
        alike = columns.shape[1] - 1 if (columns[:, :-1] == columns[:1, :-1]).all() else 0
        self.parts = columns[:1, :alike], columns[:, alike:]
        assert isinstance(residual.field.fading, Decay)
        low, high = residual.field.fading.log_rates
        self.lowest, count = -high - 3 * SPACING, int((high - low) / SPACING) + 8
        self.ready, self.values = np.zeros(count, bool), np.empty((count, columns.shape[2]))
        self.rotated = [np.empty((count, *part.shape)) for part in self.parts]

    def __call__(self, theta: Floats, sets: Ints) -> tuple[Floats, Floats]:
        value, nugget = self.residual.shape(theta)
        place = (np.log(value) - self.lowest) / SPACING
        below = np.nan_to_num(place, nan=3).astype(np.intp)
        rungs, weights = below[:, None] + RUNGS, np.vander(place - below, len(RUNGS)) @ LAGRANGE
        for rung in np.unique(rungs[~self.ready[rungs]]):
            self._prepare(rung)
        values = self.values[rungs]
        values *= 1 - nugget[:, None, None]
        values += nugget[:, None, None]
        products = np.multiply.reduceat(values, np.arange(0, values.shape[2], 20), 2)  # fewer logarithms
        columns = np.concatenate([self.rotated[0][rungs, 0], self.rotated[1][rungs, sets[:, None]]], 2)
        cross = inner_products(columns * (weights[..., None] / values)[:, :, None], columns).sum(1)
        return self.logdet + dot(np.log(products).sum(2), weights), cross

    def _prepare(self, rung: int) -> None:
        assert isinstance(self.residual.field, Map)
        self.values[rung], rotate = self.residual.field.spectrum(np.exp(self.lowest + SPACING * rung))
        for rotated, part in zip(self.rotated, self.parts, strict=True):
            rotated[rung] = rotate(part.reshape(1, -1, part.shape[2])).reshape(part.shape)
        self.ready[rung] = True


class LatentProcess(CorrelatedRows):
    """G = the latent covariance + ZΛΛ′Z′. `general` has the random terms, if there are any."""

    @property
    def cells(self) -> int:
        return self.residual.field.cells + 4 * self.terms.Z[0].size

    def prior(self, theta: Floats, by_row: Floats) -> Floats:
        value, nugget = self.residual.shape(theta)
        shared = self.residual.field.times(value, by_row[:, None])[:, 0]
        own = self.residual.variances(theta) * (shared + nugget[:, None] * (by_row - shared))
        return own if self.general is None else own + self.general.prior(theta, by_row)

    def smoother(self, theta: Floats, weights: Floats) -> Smoother:
        return _LatentSmoother(self, theta, weights)


class _LatentSmoother:
    """The nugget, the process and the random terms in turn. Each leaves the next less weight."""

    def __init__(self, covariance: LatentProcess, theta: Floats, weights: Floats) -> None:
        self.covariance, self.theta, self.weights = covariance, theta, weights
        residual, terms = covariance.residual, covariance.terms
        (value, nugget), variance = residual.shape(theta), residual.variances(theta)
        self.noise, self.shared = variance * nugget[:, None], variance * (1 - nugget[:, None])
        self.left = 1 / (1 + self.noise * weights)
        self.process = residual.field.given(value, self.shared * self.left * weights)
        self.logdet, self.effects = self.process.logdet - np.log(self.left).sum(1), None
        if terms.layout:
            weighted = weights[:, None] * terms.Z
            self.Z = terms.Z - self._latent(weighted)  # what the process does not take up
            self.effects = Eliminated(terms, theta, *terms.grams(weighted, self.Z))
            self.logdet += self.effects.logdet

    def smooth(self, by_row: Floats) -> Floats:
        latent = self._latent(by_row[:, None])[:, 0]
        return latent + self.effects.smooth(self.Z, by_row) if self.effects else latent

    def variances(self) -> Floats:
        latent = self.left * (self.noise + self.shared * self.left * self.process.variances())
        return latent + self.effects.variances(self.Z) if self.effects else latent

    def slopes(self, left: Floats, right: Floats) -> Floats:
        def at(theta: Floats) -> Floats:
            logdet = _LatentSmoother(self.covariance, theta, self.weights).logdet
            return logdet - dot(left, self.covariance.prior(theta, right))

        steps = STEP * np.eye(self.theta.shape[1])
        return np.stack([at(self.theta + step) - at(self.theta - step) for step in steps], 1) / (2 * STEP)

    def _latent(self, columns: Floats) -> Floats:
        left = self.left[:, None]
        return left * (
            self.noise[:, None] * columns + self.shared[:, None] * self.process.smooth(left * columns)
        )
