"""Random terms on a two-way table, such as species × sites, each as a Kronecker product.

On each side of the table a term is either a matrix (the identity, a tree's, or its inverse) or ww′ for
one vector w: ones for an intercept, the predictor for a slope. The matrices of one side share their
eigenvectors, so rotating both sides leaves

    V = diagonal + (a few effects within each line) + (a few effects across the lines).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.linalg import Sets, dot, take


@dataclass(frozen=True, eq=False)
class TableTerm:
    """`matrices` has an entry for each side (0, 1) that the effects vary along; None is the identity."""

    values: Floats  # (sets, rows), which the effects multiply
    matrices: Mapping[int, Floats | None]


@dataclass(frozen=True, eq=False)
class Side:
    """One side of the table, in its rotated coordinates."""

    codes: Ints  # each row's level
    basis: Floats | None  # None if all levels are alike, so that any rotation will do
    spectra: Floats  # (terms, levels): the eigenvalues of each term's matrix; zero if it has a vector
    vectors: Floats  # (sets, vectors, levels)
    uses: Floats  # (terms, vectors): the multiple of each ww′ that a term has

    @property
    def size(self) -> int:
        return self.spectra.shape[1]

    def take(self, sets: Sets) -> Self:
        return replace(self, vectors=take(self.vectors, sets))


def table_sides(codes: Sequence[Ints], terms: Sequence[TableTerm]) -> tuple[Side, Side] | None:
    """Both sides, or None if some term is no Kronecker product of that kind."""
    first, second = (_side(side, codes[side], terms) for side in (0, 1))
    if first is None or second is None:
        return None
    for k, term in enumerate(terms):
        if len(term.matrices) == 2:
            if np.ptp(term.values):
                return None
            first.spectra[k] *= term.values.flat[0] ** 2
    return first, second


def vacant_cells(first: Side, second: Side) -> Flags | None:
    """Which cells of the table have no row; None if some cell has several."""
    if first.size * second.size > 50 * len(first.codes):  # hardly a table
        return None
    counts = np.bincount(first.codes * second.size + second.codes, minlength=first.size * second.size)
    return None if counts.max() > 1 else (counts == 0).reshape(first.size, second.size)


def _side(side: int, codes: Ints, terms: Sequence[TableTerm]) -> Side | None:
    size = codes.max() + 1
    example = np.empty(size, np.intp)
    example[codes] = np.arange(len(codes))
    matrices = [term.matrices.get(side) for term in terms]
    basis = next((np.linalg.eigh(matrix)[1] for matrix in matrices if matrix is not None), None)
    spectra, uses = np.zeros((len(terms), size)), np.zeros((len(terms), len(terms)))
    vectors: list[Floats] = []
    for k, (term, matrix) in enumerate(zip(terms, matrices, strict=True)):
        if side in term.matrices:
            spectra[k] = 1 if matrix is None or basis is None else dot(basis.T @ matrix, basis.T)
            continue
        vector = term.values[:, example]
        if not np.array_equal(vector[:, codes], term.values):
            return None
        length = np.abs(vector).max() or 1.0
        vector = vector / length
        same = [j for j, known in enumerate(vectors) if np.abs(known - vector).max() < 1e-14]
        uses[k, same[0] if same else len(vectors)] = length**2
        vectors += [] if same else [vector]
    stacked = np.stack(np.broadcast_arrays(*vectors), 1) if vectors else np.empty((1, 0, size))
    return Side(codes, basis, spectra, stacked if basis is None else stacked @ basis, uses[:, : len(vectors)])
