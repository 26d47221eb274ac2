"""Correlations C that fade with distance: along a series, in linear time, or across a map.

Every method takes one `value` of ρ or of the range for each data set (or one for all), and columns of shape
(sets, columns, rows) with the rows in the table's order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy.linalg import lapack

from corrteach.arrays import Floats, Ints
from corrteach.solvers.linalg import CELLS_AT_ONCE, cholesky, diagonal, eigen
from corrteach.solvers.parameters import Autocorrelation, Decay, Persistence

JITTER = {1: 1e-12, 2: 1e-8}  # by power: a Gaussian kernel is singular to rounding at any long range


@dataclass
class Posterior:
    """S = (C⁻¹ + W)⁻¹, for weights that may be zero or negative."""

    logdet: Floats  # of I + WC
    smooth: Callable[[Floats], Floats]
    variances: Callable[[], Floats]


@dataclass(frozen=True, eq=False)
class Field(ABC):
    """Rows of different `groups` are independent."""

    positions: Floats  # (rows, axes)
    groups: Ints
    amid_noise: bool = field(default=False, kw_only=True)  # of a nugget, or of the family

    @property
    @abstractmethod
    def fading(self) -> Autocorrelation | Decay: ...

    @property
    @abstractmethod
    def cells(self) -> int:
        """About how many numbers one value needs."""

    @abstractmethod
    def kernel(self, value: Floats, distances: Floats) -> Floats: ...

    @abstractmethod
    def solve(self, value: Floats, nugget: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """log|R| and R⁻¹·columns, for R = (1 − nugget)·C + nugget·I."""

    @abstractmethod
    def times(self, value: Floats, columns: Floats) -> Floats:
        """C·columns."""

    @abstractmethod
    def colour(self, value: Floats, noise: Floats) -> Floats:
        """A root of C times the noise (sets, rows)."""

    @abstractmethod
    def given(self, value: Floats, weights: Floats) -> Posterior: ...

    def between(self, value: Floats, positions: Floats, groups: Ints) -> Floats:
        """The correlations (sets, others, rows) of other points with the rows."""
        distances = _distances(positions, self.positions)
        return self.kernel(value[:, None, None], distances) * (groups[:, None] == self.groups)

    def reaching(self, value: Floats, positions: Floats, groups: Ints, columns: Floats) -> Floats:
        """`between` times the columns (columns, rows), for one value."""
        step = CELLS_AT_ONCE // len(self.groups) + 1
        parts = (slice(j, j + step) for j in range(0, len(groups), step))
        return np.hstack([columns @ self.between(value, positions[j], groups[j])[0].T for j in parts])

    @cached_property
    def order(self) -> Ints:
        return np.lexsort([*self.positions.T, self.groups])

    @cached_property
    def gaps(self) -> Floats:
        """In that order, each row's distance from the one before; infinite for the first of a group."""
        steps = np.linalg.norm(np.diff(self.positions[self.order], axis=0), axis=1)
        rounding = 1e-14 * np.abs(self.positions).max()  # 3 × 0.1 and 0.3 are the same
        steps = np.where(np.abs(steps - steps.round()) <= rounding, steps.round(), steps)
        return np.r_[np.inf, np.where(np.diff(self.groups[self.order]), np.inf, steps)]


class Series(Field):
    """C = ρ^|Δt|. Each value is a = ρ^gap times the one before, plus an innovation of variance 1 − a².

    So with B the bidiagonal matrix that takes those differences, BCB′ is diagonal, and both C⁻¹ and
    B(C + noise)B′ are tridiagonal.
    """

    @cached_property
    def fading(self) -> Autocorrelation | Decay:
        gaps, times = self.gaps[np.isfinite(self.gaps) & (self.gaps > 0)], self.positions[self.order, 0]
        firsts = np.flatnonzero(np.isinf(self.gaps))
        step, span = gaps.min(), (np.maximum.reduceat(times, firsts) - times[firsts]).max()
        if step % 2 == 1 and not (gaps % step).any():  # otherwise the data cannot show a sign
            return Autocorrelation("rho", step, span, amid_noise=self.amid_noise)
        return Persistence("rho", np.array([step, span]), as_range=False, many_peaks=True)

    @property
    def cells(self) -> int:
        return 4 * len(self.groups)

    def kernel(self, value: Floats, distances: Floats) -> Floats:
        if isinstance(self.fading, Persistence):
            return value**distances
        # Between whole times, a negative ρ is an oscillation.
        return np.abs(value) ** distances * np.where(value < 0, np.cos(np.pi * distances), 1)

    def kept(self, value: Floats, gaps: Floats) -> Floats:
        """a, as (sets, gaps)."""
        return value[:, None] ** np.where(np.isinf(gaps), 0, gaps) * np.isfinite(gaps)

    def solve(self, value: Floats, nugget: Floats, columns: Floats) -> tuple[Floats, Floats]:
        kept, nugget, changes = self._kept(value), nugget[:, None], columns.take(self.order, -1)
        changes[..., 1:] -= kept[:, None, 1:] * changes[..., :-1]
        spread = (1 - nugget) * (1 - kept**2) + nugget * (1 + kept**2)
        matrix = Tridiagonal(spread, -nugget * kept)
        solved = matrix.solve(changes)
        solved[..., :-1] -= kept[:, None, 1:] * solved[..., 1:]
        return np.log(matrix.pivots).sum(1), solved.take(self._ranks, -1)

    def times(self, value: Floats, columns: Floats) -> Floats:
        kept, ordered = self._kept(value), columns.take(self.order, -1)
        both = _carried(kept, ordered, "N") + _carried(kept, ordered, "T")
        return both.take(self._ranks, -1) - columns

    def colour(self, value: Floats, noise: Floats) -> Floats:
        kept = self._kept(value)
        return _carried(kept, (np.sqrt(1 - kept**2) * noise)[:, None], "N")[:, 0].take(self._ranks, -1)

    def given(self, value: Floats, weights: Floats) -> Posterior:
        starts = np.flatnonzero(self.gaps)  # rows at one time share one value
        point, kept = (np.cumsum(self.gaps > 0) - 1)[self._ranks], self._kept(value).take(starts, 1)

        def pooled(by_row: Floats) -> Floats:
            by_row = by_row.take(self.order, -1)
            return by_row if len(starts) == len(point) else np.add.reduceat(by_row, starts, -1)

        precision = 1 / (1 - kept**2)
        middle = precision + pooled(weights)
        middle[:, :-1] += precision[:, 1:] - 1
        matrix = Tridiagonal(middle, -kept * precision)
        return Posterior(
            np.log(matrix.pivots / precision).sum(1),
            lambda columns: matrix.solve(pooled(columns)).take(point, -1),
            lambda: matrix.inverse_diagonal().take(point, -1),
        )

    def reaching(self, value: Floats, positions: Floats, groups: Ints, columns: Floats) -> Floats:
        joined = Series(np.r_[self.positions, positions], np.r_[self.groups, groups])
        if value[0] < 0 and (joined.gaps[np.isfinite(joined.gaps)] % 1).any():
            return super().reaching(value, positions, groups, columns)
        return joined.times(value, np.pad(columns, [(0, 0), (0, len(groups))])[None])[0, :, -len(groups) :]

    def _kept(self, value: Floats) -> Floats:
        return self.kept(value, self._distinct[0]).take(self._distinct[1], 1)

    @cached_property
    def _distinct(self) -> tuple[Floats, Ints]:
        return np.unique(self.gaps, return_inverse=True)

    @cached_property
    def _ranks(self) -> Ints:
        return np.argsort(self.order)


class Tridiagonal:
    """A stack of symmetric matrices, factorised as one long one. `below[:, 0]` is zero.

    One that is not positive definite has NaN as its pivots, and must not spoil those after it.
    """

    def __init__(self, middle: Floats, below: Floats) -> None:
        self.middle, self.below = middle, below = np.broadcast_arrays(middle, below)
        pivots, links, start = middle.copy(), below.copy(), 0
        self.failed = ~np.isfinite(middle.sum(1) + below.sum(1))
        pivots[self.failed], links[self.failed] = 1, 0
        while start < len(pivots):
            # LAPACK works in place, and stops at the first pivot that is not positive.
            stop = lapack.dpttrf(pivots[start:].ravel(), links[start:].ravel()[1:], True, True)[2]
            if not stop:
                break
            start += (stop - 1) // pivots.shape[1] + 1
            self.failed[start - 1], pivots[start - 1], links[start - 1] = True, 1, 0
        self._factors = pivots.ravel(), links.ravel()[1:]
        self.pivots = np.where(self.failed[:, None], np.nan, pivots)

    def solve(self, columns: Floats) -> Floats:
        return _end_to_end(lambda flat: lapack.dpttrs(*self._factors, flat, True)[0], columns, self.failed)

    def inverse_diagonal(self) -> Floats:
        backwards = Tridiagonal(self.middle[:, ::-1], np.roll(self.below[:, ::-1], 1, 1))
        return 1 / (self.pivots + backwards.pivots[:, ::-1] - self.middle)


def _carried(kept: Floats, columns: Floats, transposed: str) -> Floats:
    """B⁻¹·columns, the recursion xᵢ = aᵢxᵢ₋₁ + columnᵢ; or, with "T", the same from the last row back."""
    failed = np.broadcast_to(np.isnan(kept.sum(1)), len(columns))
    band = np.zeros((columns[:, 0].size, 2))
    band[:-1, 1] = np.where(failed[:, None], 0, -kept).ravel()[1:]
    return _end_to_end(lambda flat: lapack.dtbtrs(band.T, flat, "L", transposed, "U")[0], columns, failed)


def _end_to_end(solve: Callable[[Floats], Floats], columns: Floats, failed: np.ndarray) -> Floats:
    """Solve all data sets as one. A NaN would run on from each into the next, so it is kept out."""
    flat = columns.swapaxes(0, 1).copy()
    failed = failed | ~np.isfinite(flat.sum((0, 2)))
    flat[:, failed] = 0
    solved = solve(flat.reshape(len(flat), -1).T).T.reshape(flat.shape)
    solved[:, failed] = np.nan
    return solved.swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class Map(Field):
    """C = exp(−(d/range)^power), with one dense matrix for each group."""

    power: int

    @cached_property
    def fading(self) -> Decay:
        distances = np.concatenate([apart.ravel() for _, apart in self.stacks])
        return Decay("range", distances, as_range=True, many_peaks=self.power == 2)

    @property
    def cells(self) -> int:
        return int((np.bincount(self.groups) ** 2).sum())

    @cached_property
    def stacks(self) -> list[tuple[Ints, Floats]]:
        """For each size of group, the rows (groups, size) and their distances (groups, size, size)."""
        sizes = np.bincount(self.groups)[self.groups[self.order]]
        stacks = (self.order[sizes == size].reshape(-1, size) for size in np.unique(sizes))
        return [(rows, _distances(self.positions[rows], self.positions[rows])) for rows in stacks]

    def kernel(self, value: Floats, distances: Floats) -> Floats:
        exponent = distances * (-1 / np.maximum(value, 1e-100))
        if self.power == 2:
            exponent *= -exponent
        return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent)  # tinier numbers are slow

    def solve(self, value: Floats, nugget: Floats, columns: Floats) -> tuple[Floats, Floats]:
        logdet, solved = np.zeros(len(columns)), np.empty(columns.shape)
        for rows, matrices in self.matrices(value):
            matrices *= 1 - nugget[:, None, None, None]
            diagonal(matrices)[...] = 1 + JITTER[self.power]
            logdets, part = _solved(matrices, columns[..., rows].transpose(0, 2, 3, 1))
            logdet, solved[..., rows] = logdet + logdets.sum(1), part.transpose(0, 3, 1, 2)
        return logdet, solved

    def times(self, value: Floats, columns: Floats) -> Floats:
        return _by_group(list(self.matrices(value)), columns)

    def colour(self, value: Floats, noise: Floats) -> Floats:
        coloured = np.empty(noise.shape)
        for one in np.unique(value):
            sets, roots = np.broadcast_to(value == one, len(noise)), []
            for rows, matrices in self.matrices(one[None]):
                values, vectors = eigen(matrices)
                roots.append((rows, (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT))
            coloured[sets] = _by_group(roots, noise[sets][None])[0]
        return coloured

    def given(self, value: Floats, weights: Floats) -> Posterior:
        logdet, systems = np.zeros(len(weights)), []
        for rows, matrices in self.matrices(value):
            widened = matrices * weights[:, rows][:, :, None]
            diagonal(widened)[...] += 1
            signs, logdets = np.linalg.slogdet(widened)
            widened[~(signs > 0)] = np.eye(rows.shape[1])
            systems.append((rows, widened, matrices))
            logdet += np.where(signs > 0, logdets, np.nan).sum(1)

        @cache
        def stacks() -> list[tuple[Ints, Floats]]:
            """S, which is most of the work. The slopes in θ need only the determinant."""
            return [(rows, np.linalg.solve(widened, matrices)) for rows, widened, matrices in systems]

        def variances() -> Floats:
            by_row = np.empty(weights.shape)
            for rows, matrices in stacks():
                by_row[:, rows] = diagonal(matrices)
            return by_row

        return Posterior(logdet, lambda columns: _by_group(stacks(), columns), variances)

    def spectrum(self, value: float) -> tuple[Floats, Callable[[Floats], Floats]]:
        """C's eigenvalues, and the function that turns columns into the coordinates of its eigenvectors."""
        values, stacks = np.empty(len(self.groups)), []
        for rows, matrices in self.matrices(np.array([value])):
            values[rows], vectors = np.linalg.eigh(matrices[0])
            stacks.append((rows, vectors))
        return values + JITTER[self.power], lambda columns: _by_group(stacks, columns)

    def matrices(self, value: Floats) -> Iterator[tuple[Ints, Floats]]:
        return ((rows, self.kernel(value[:, None, None, None], apart)) for rows, apart in self.stacks)


def _distances(points: Floats, others: Floats) -> Floats:
    axes = range(points.shape[-1])
    return np.sqrt(sum((points[..., :, None, k] - others[..., None, :, k]) ** 2 for k in axes))


def _by_group(stacks: Sequence[tuple[Ints, Floats]], columns: Floats) -> Floats:
    """Each group's rows of the columns, times its matrix."""
    result = np.empty(columns.shape)
    for rows, matrices in stacks:
        result[..., rows] = (columns[..., rows].swapaxes(1, 2) @ matrices).swapaxes(1, 2)
    return result


def _solved(matrices: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """log|M| and M⁻¹·columns. Both inputs are spent."""
    if matrices.shape[-1] < 16:  # a loop would cost more than factorising twice
        logdets = 2 * np.log(diagonal(cholesky(matrices))).sum(-1)
        matrices[np.isnan(logdets)] = np.eye(matrices.shape[-1])
        return logdets, np.linalg.solve(matrices, columns)
    pivots = np.empty(matrices.shape[:-1])
    for j in np.ndindex(matrices.shape[:-2]):
        factor, columns[j], failed = lapack.dposv(matrices[j].T, columns[j], lower=True, overwrite_a=True)
        pivots[j] = np.nan if failed else factor.diagonal()
    return 2 * np.log(pivots).sum(-1), columns
