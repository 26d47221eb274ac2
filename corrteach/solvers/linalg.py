"""Linear algebra on stacks of matrices, with NaN for those that are not positive definite."""

import copy
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from corrteach.arrays import Floats, Ints

Sets = Ints | slice
LARGE = 300  # a matrix so large that NumPy's copies of it cost as much as its factor
CELLS_AT_ONCE = 400_000  # about what the cache holds

# Once glibc has freed a block, it reuses memory for smaller ones and stops asking the system for fresh pages
# (M_MMAP_THRESHOLD in mallopt(3)). That saves up to a fifth of a search's time. The block is never touched.
np.empty(4_000_000)


def take(array: Floats, sets: Sets) -> Floats:
    """The rows of `array` for these data sets; an array that they all share stays as it is."""
    return array if len(array) == 1 else array[sets]


def in_pieces(
    compute: Callable[[Floats, Ints], tuple[Floats, Floats]], theta: Floats, sets: Ints, at_once: int
) -> tuple[Floats, Floats]:
    """`compute(θ, sets)` on about this many points of θ (sets, points, K) at a time.

    A data set's points stay together if they can, so that its arrays are read once.
    """
    (count, points), at_once = theta.shape[:2], max(at_once, 1)
    if count * points <= at_once:
        return compute(theta, sets)
    if count == 1:
        results = [compute(some, sets) for some in np.array_split(theta, -(-points // at_once), 1)]
    else:
        step = max(at_once // points, 1)
        runs = (slice(j, j + step) for j in range(0, count, step))
        results = [in_pieces(compute, theta[run], sets[run], at_once) for run in runs]
    first, second = (np.concatenate(part, int(count == 1)) for part in zip(*results, strict=True))
    return first, second


def as_run(sets: Ints) -> Sets:
    """A slice if the data sets are consecutive, since that picks their arrays with no copy."""
    return slice(sets[0], sets[-1] + 1) if len(sets) == 1 or (np.diff(sets) == 1).all() else sets


def distinct_points(theta: Floats) -> tuple[Ints, Ints]:
    """Which points of θ (sets, points, K) to work out, and for each point the one of those that it equals."""
    points = [point.tobytes() for point in theta.swapaxes(0, 1)]
    return np.unique(points, return_index=True, return_inverse=True)[1:]


def patternless(size: int) -> Floats:
    """A fixed vector with no pattern. Two matrices that treat it alike are as good as sure to be the same."""
    return np.sin(np.arange(size) ** 2.0 + 1)


def product(left: Floats, right: Floats) -> Floats:
    """left @ right. With an inner dimension of 1, broadcasting is many times faster."""
    return left * right if left.shape[-1] == 1 else left @ right


def times(matrix: Floats, vector: Floats) -> Floats:
    """matrix @ vector for stacks of each."""
    if matrix.shape[-1] == 1:
        return matrix[..., 0] * vector
    if matrix.ndim == 3 and len(matrix) == 1:
        return vector @ matrix[0].T
    return np.einsum("...ij,...j->...i", matrix, vector)


def dot(left: Floats, right: Floats) -> Floats:
    """Inner products along the last axis."""
    return np.einsum("...i,...i->...", left, right)


def log_product(factors: Floats) -> Floats:
    """Σ log along the last axis, for factors all on one side of 1. A product is quicker, if in range."""
    with np.errstate(all="ignore"):
        logs = np.log(factors.prod(-1))
    return logs if (np.abs(logs) < 700).all() else np.log(factors).sum(-1)


def inner_products(left: Floats, right: Floats) -> Floats:
    """left @ right′. For a few long rows, one dot product each beats a matrix product for each stack."""
    if left.shape[-2] <= 4:
        return np.vecdot(left[..., :, None, :], right[..., None, :, :])
    return left @ right.mT


def diagonal(matrices: Floats) -> Floats:
    """A writable view of each diagonal."""
    return np.einsum("...ii->...i", matrices)


def cholesky(matrices: Floats) -> Floats:
    """Lower Cholesky factors."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # one bad matrix fails the whole call; in a browser it gets NaN instead
        return _cholesky_in_place(matrices.copy())


def _cholesky_in_place(matrices: Floats) -> Floats:
    factors = np.ascontiguousarray(matrices)
    for one in factors.reshape(-1, *factors.shape[-2:]).mT:  # transposed, they are in LAPACK's order
        if lapack.dpotrf(one, 0, 1, 1)[1]:
            one[...] = np.nan
    return factors


def eliminate(matrices: Floats, count: int) -> tuple[Floats, Floats]:
    """D − B′A⁻¹B and log|A| for [[A, B], [B′, D]], where A has `count` rows. The matrices are spent."""
    if _many_and_small(matrices):
        rest = _stack_last(matrices)
        logdet = np.zeros(rest.shape[-1])
        for _ in range(count):
            logdet += np.log(rest[0, 0])
            rest = rest[1:, 1:] - rest[1:, :1] * (rest[0, 1:] / rest[0, 0])
        return _stack_first(rest, matrices), logdet.reshape(matrices.shape[:-2])
    factor = _cholesky_in_place(matrices) if matrices.shape[-1] >= 24 else cholesky(matrices)
    trailing = factor[..., count:, count:]
    return trailing @ trailing.mT, 2 * np.log(diagonal(factor)[..., :count]).sum(-1)


def invert(matrices: Floats) -> tuple[Floats, Floats]:
    """Inverses and log determinants. The log determinant is not finite where there is no inverse."""
    size = matrices.shape[-1]
    if size == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0])
    if size == 2:
        return _invert_pairs(matrices)
    if size == 0 or _many_and_small(matrices, 9):
        return _sweep(matrices)
    if size >= LARGE or matrices.size == size**2:  # for one alone, NumPy's checks are most of the work
        return _invert_in_place(matrices.copy())
    factor = inverse_factors(matrices.copy())
    return factor.mT @ factor, -2 * np.log(diagonal(factor)).sum(-1)


def inverse_factors(matrices: Floats) -> Floats:
    """K with K′K the inverse, in place of each matrix. NumPy has no triangular inverse."""
    factorise, invert_triangle = lapack.dpotrf, lapack.dtrtri
    for one in matrices.reshape(-1, *matrices.shape[-2:]).mT:  # transposed, they are in LAPACK's order
        # The last argument of each says to overwrite. Keywords would add a fifth to the time.
        if factorise(one, 0, 1, 1)[1]:
            one[...] = np.nan
        invert_triangle(one, 0, 0, 1)
    return matrices


def _invert_pairs(matrices: Floats) -> tuple[Floats, Floats]:
    """[[a, b], [b, d]]⁻¹ = [[d, −b], [−b, a]]/(ad − b²), laid out in memory as the matrices are."""
    a, b, d = matrices[..., 0, 0], matrices[..., 1, 0], matrices[..., 1, 1]
    inverse, determinant = np.empty_like(matrices), np.asarray(a * d - b * b)
    determinant[a <= 0] = np.nan
    reciprocal = 1 / determinant
    np.multiply(d, reciprocal, out=inverse[..., 0, 0])
    np.multiply(a, reciprocal, out=inverse[..., 1, 1])
    inverse[..., 0, 1] = np.negative(b * reciprocal, out=inverse[..., 1, 0])
    return inverse, np.log(determinant)


def _invert_in_place(matrices: Floats) -> tuple[Floats, Floats]:
    logdet = np.empty(matrices.shape[:-2])
    for place in np.ndindex(logdet.shape):
        factor, failed = lapack.dpotrf(matrices[place].T, lower=True, overwrite_a=True)
        logdet[place] = np.nan if failed else 2 * np.log(factor.diagonal()).sum()
        lapack.dpotri(factor, lower=True, overwrite_c=True)
        if failed:
            factor[...] = np.nan
    diagonal(matrices)[...] /= 2
    return matrices + matrices.mT, logdet


def eigen(matrices: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors; a matrix that is not finite counts as zero."""
    matrices = np.where(np.isfinite(matrices), matrices, 0.0)
    if matrices.shape[-1] == 1:
        return matrices[..., 0], np.ones_like(matrices)
    return np.linalg.eigh(matrices)


def inverse_root(matrices: Floats, floor: float = 1e-6) -> Floats:
    """R with RR′ the inverse, leaving out directions whose eigenvalue is below `floor`."""
    values, vectors = eigen(matrices)
    return vectors * np.where(values > floor, np.maximum(values, floor) ** -0.5, 0.0)[..., None, :]


def _many_and_small(matrices: Floats, largest: int = 6) -> bool:
    """Whether arithmetic across the stack beats one LAPACK call for each matrix."""
    size = matrices.shape[-1]
    return 0 < size <= largest and matrices.size > 24 * size**3


def _stack_last(matrices: Floats) -> Floats:
    size = matrices.shape[-1]
    return matrices.reshape(prod(matrices.shape[:-2]), size, size).transpose(1, 2, 0).copy()


def _stack_first(matrices: Floats, like: Floats) -> Floats:
    return matrices.transpose(2, 0, 1).reshape(like.shape[:-2] + matrices.shape[:2])


def _sweep(matrices: Floats) -> tuple[Floats, Floats]:
    """Gauss–Jordan elimination on every matrix at once."""
    swept = _stack_last(matrices)
    logdet = np.zeros(swept.shape[-1])
    for j in range(len(swept)):
        logdet += np.log(swept[j, j])
        reciprocal = 1 / swept[j, j]
        # Each update is exactly symmetric. Otherwise two nearly flat directions spoil all the others.
        root = np.sqrt(reciprocal)
        row = swept[j] * root
        swept -= row[:, None] * row
        swept[j] = swept[:, j] = row * root
        swept[j, j] = -reciprocal
    return _stack_first(-swept, matrices), logdet.reshape(matrices.shape[:-2])


def whiten_by(matrices: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """log|M| and each row of `vectors` times the inverse of M's Cholesky factor. Both inputs are spent."""
    if matrices.shape[-1] == 1:
        return np.log(matrices[:, 0, 0]), vectors / np.sqrt(matrices)
    pivots = np.empty(matrices.shape[:2])
    for j, matrix in enumerate(matrices):  # transposed, they are in LAPACK's order and need no copy
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        vectors[j] = lapack.dtrtrs(factor, vectors[j].T, lower=True)[0].T
        pivots[j] = np.nan if failed else factor.diagonal()
    return 2 * np.log(pivots).sum(1), vectors


# A dense product is the faster one up to this many columns for each entry, or this many multiplications.
DENSE_COLUMNS, DENSE_WORK = 20, 300_000
DENSE_CELLS = 100_000


@dataclass
class _Entries:
    """A matrix with a few entries in each row, held in whichever form multiplies faster."""

    targets: Ints
    entries: Floats
    size: int

    def times(self, vectors: Floats, *, transposed: bool) -> Floats:
        """Each row of `vectors` times the matrix, or its transpose."""
        rows, width = self.entries.shape
        cells = rows * self.size
        if cells <= DENSE_CELLS and (self.size <= DENSE_COLUMNS * width or cells * len(vectors) < DENSE_WORK):
            return vectors @ (self._dense.T if transposed else self._dense)
        return np.ascontiguousarray((self._sparse[not transposed] @ vectors.T).T)

    @cached_property
    def _dense(self) -> Floats:
        matrix = np.zeros((len(self.entries), self.size))
        matrix[np.arange(len(matrix))[:, None], self.targets] = self.entries
        return matrix

    @cached_property
    def _sparse(self) -> tuple[sparse.csr_array, sparse.csc_array]:
        rows, width = self.entries.shape
        parts = self.entries.ravel(), self.targets.ravel(), np.arange(rows + 1) * width
        matrix = sparse.csr_array(parts, shape=(rows, self.size))
        return matrix, matrix.T


class Scatter:
    """The rows × size matrix Z with Z[i, targets[i, j]] = values[set, i, j]."""

    def __init__(self, targets: Ints, values: Floats, size: int) -> None:
        self.targets, self.values, self.size = targets, values, size
        self.shared = len(values) == 1
        # Values that differ among data sets are multiplied in first, leaving a matrix of ones.
        entries = values[0] if self.shared else np.ones((targets.size, 1))
        rows, width = entries.shape
        self._matrix = _Entries(targets.reshape(rows, width), entries, size)
        self._only_picks = self.shared and width == 1 and bool((entries == 1).all())
        is_shuffle = (
            self._only_picks and rows == size and bool(np.bincount(targets[:, 0], minlength=size).all())
        )
        self._row_of = np.argsort(targets[:, 0]) if is_shuffle else None

    @classmethod
    def indicators(cls, codes: Ints, size: int) -> Self:
        """One column for each group."""
        return cls(codes[:, None], np.ones((1, len(codes), 1)), size)

    def take(self, sets: Sets) -> Self:
        """The matrices of these data sets."""
        if self.shared:
            return self
        part = copy.copy(self)
        part.values = self.values[sets]
        return part

    def pairs(self, other: "Scatter", targets: Ints, size: int) -> "Scatter":
        """The map from weights w to the entries of Z′·diag(w)·other; `targets` places each pair."""
        values = self.values[..., :, None] * other.values[..., None, :]
        rows = len(targets)
        return Scatter(targets.reshape(rows, -1), values.reshape(len(values), rows, -1), size)

    def collect(self, by_row: Floats) -> Floats:
        """Z′t, for t of shape (sets, ..., rows)."""
        if self._row_of is not None:
            return by_row.take(self._row_of, axis=-1, mode="clip")
        if not self.shared:
            values = self.values.reshape(len(self.values), *[1] * (by_row.ndim - 2), *self.targets.shape)
            by_row = by_row[..., None] * values
            by_row = by_row.reshape(*by_row.shape[:-2], self.targets.size)
        totals = self._matrix.times(by_row.reshape(-1, by_row.shape[-1]), transposed=False)
        return totals.reshape(*by_row.shape[:-1], self.size)

    def spread(self, by_column: Floats) -> Floats:
        """Zu, for u of shape (sets, ..., size)."""
        if self._only_picks:
            return by_column.take(self.targets[:, 0], axis=-1, mode="clip")
        if self.shared:
            rows = self._matrix.times(by_column.reshape(-1, self.size), transposed=True)
            return rows.reshape(*by_column.shape[:-1], -1)
        values = self.values.reshape(len(self.values), *[1] * (by_column.ndim - 2), *self.targets.shape)
        return np.einsum("...ij,...ij->...i", by_column.take(self.targets, axis=-1, mode="clip"), values)


class _OneThread:
    """One BLAS thread while the solvers run, whose matrices are too small to share out.

    NumPy and SciPy each keep a pool of threads that spin while they wait, so with both awake a fit can take
    several times as long. The limit belongs to the process, where several fits may run at once, so they are
    counted.
    """

    def __init__(self) -> None:
        self._controller, self._lock, self._users = ThreadpoolController(), threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.restore_original_limits()


one_blas_thread = cache(_OneThread)
