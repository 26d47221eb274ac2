"""The part of Z′WZ between the blocks and the effects that cross them: whole, or where it is not zero.

Arrays of either kind are (sets, pieces, width, columns), with each piece inside one block.
"""

from typing import Protocol

import numpy as np
from scipy import sparse

from corrteach.arrays import Floats, Ints
from corrteach.solvers.linalg import CELLS_AT_ONCE, Scatter, product


class Coupling(Protocol):
    """The algebra of matrices with this pattern: rows for the blocks' effects, columns for the rest."""

    shape: tuple[int, int, int]
    targets: Ints  # (rows, entries of the blocks, entries of the rest): where each product of a row belongs

    def after(self, by_block: Floats, matrix: Floats) -> Floats:
        """B·matrix, for a block diagonal B."""

    def gram(self, left: Floats, right: Floats) -> Floats:
        """left′·right."""

    def times(self, matrix: Floats, square: Floats) -> Floats:
        """matrix·square, where the pattern has entries."""

    def within_blocks(self, left: Floats, right: Floats) -> Floats:
        """The blocks on the diagonal of left·right′."""

    def spread(self, matrix: Floats, vectors: Floats) -> Floats:
        """matrix times each of the vectors (sets, vectors, rest)."""

    def collect(self, matrix: Floats, vectors: Floats) -> Floats:
        """matrix′ times each of the vectors."""


class DenseCoupling:
    """A piece is a whole block."""

    def __init__(self, blocks: Ints, local: Ints, rest: Ints, shape: tuple[int, int, int]) -> None:
        self.shape = _, width, n_rest = shape
        self.targets = (blocks[:, None] * width + local)[:, :, None] * n_rest + rest[:, None]

    def after(self, by_block: Floats, matrix: Floats) -> Floats:
        return product(by_block, matrix)

    def gram(self, left: Floats, right: Floats) -> Floats:
        return self._tall(left).mT @ self._tall(right)

    def times(self, matrix: Floats, square: Floats) -> Floats:
        return (self._tall(matrix) @ square).reshape(matrix.shape)

    def within_blocks(self, left: Floats, right: Floats) -> Floats:
        return left @ right.mT

    def spread(self, matrix: Floats, vectors: Floats) -> Floats:
        return vectors @ self._tall(matrix).mT

    def collect(self, matrix: Floats, vectors: Floats) -> Floats:
        return vectors @ self._tall(matrix)

    def _tall(self, matrix: Floats) -> Floats:
        return matrix.reshape(len(matrix), -1, self.shape[-1])


class SparseCoupling:
    """A piece is one column of one block that some row links. Large designs have few links for each block."""

    def __init__(self, blocks: Ints, local: Ints, rest: Ints, shape: tuple[int, int, int]) -> None:
        n_blocks, self.width, self.n_rest = shape
        cells, links = np.unique(blocks[:, None] * self.n_rest + rest, return_inverse=True)
        self.shape = len(cells), self.width, 1
        self.targets = links.reshape(rest.shape)[:, None] * self.width + local[:, :, None]
        self.block, self.column = np.divmod(cells, self.n_rest)
        self._starts = np.searchsorted(self.block, np.arange(n_blocks + 1))
        self._by_block = Scatter.indicators(self.block, n_blocks)

    def matrices(self, matrix: Floats) -> list[sparse.csr_array]:
        """Each data set's, as SciPy holds them."""
        shape, pattern = (self._by_block.size * self.width, self.n_rest), (self.column, self._starts)
        if self.width == 1:
            return [sparse.csr_array((one.ravel(), *pattern), shape) for one in matrix]
        return [sparse.bsr_array((one, *pattern), shape).tocsr() for one in matrix]

    def after(self, by_block: Floats, matrix: Floats) -> Floats:
        return product(by_block.take(self.block, 1), matrix)

    def gram(self, left: Floats, right: Floats) -> Floats:
        pairs = zip(self.matrices(left), self.matrices(right), strict=True)
        return np.stack([(first.T.tocsr() @ second).toarray() for first, second in pairs])

    def times(self, matrix: Floats, square: Floats) -> Floats:
        result, step = np.empty(matrix.shape), max(1, CELLS_AT_ONCE // (self.width * self.n_rest))
        for j, one in enumerate(self.matrices(matrix)):
            for first in range(0, self._by_block.size, step):
                whole = one[first * self.width : (first + step) * self.width] @ square[j]
                links = slice(*self._starts[[first, min(first + step, self._by_block.size)]])
                by_block = whole.reshape(-1, self.width, self.n_rest)
                result[j, links, :, 0] = by_block[self.block[links] - first, :, self.column[links]]
        return result

    def within_blocks(self, left: Floats, right: Floats) -> Floats:
        return np.moveaxis(self._by_block.collect(np.moveaxis(left * right.mT, 1, -1)), -1, 1)

    def spread(self, matrix: Floats, vectors: Floats) -> Floats:
        return np.stack([(one @ own.T).T for one, own in zip(self.matrices(matrix), vectors, strict=True)])

    def collect(self, matrix: Floats, vectors: Floats) -> Floats:
        return np.stack([own @ one for one, own in zip(self.matrices(matrix), vectors, strict=True)])
