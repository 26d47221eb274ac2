"""One term with many related levels, such as a pedigree's, beside independent terms with fewer.

One eigendecomposition makes V₀ = I + σ²·ZAZ′ diagonal for every σ², with entries 1 + σ²d. The other terms' Z
join the columns, and come out again by Woodbury's identity, with Σ the variances of their effects:

    V⁻¹ = V₀⁻¹ − V₀⁻¹Z·M⁻¹·Z′V₀⁻¹,      log|V| = log|V₀| + log|M| + log|Σ|,      M = Z′V₀⁻¹Z + Σ⁻¹.

As 1/(1 + σ²d) is smooth in log d, a few dozen values of d stand for them all, and every product with V₀⁻¹ is
a weighted sum of a few dozen that are worked out once. So each θ costs one factorisation of M, whatever the
number of relatives.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.layout import MOST_CELLS
from corrteach.solvers.covariance.protocol import Covariance, Products, point_by_point
from corrteach.solvers.linalg import CELLS_AT_ONCE, Sets, diagonal, whiten_by
from corrteach.solvers.parameters import SD
from corrteach.solvers.random_effects import Effect

FEWEST_RELATIVES = 100
MOST_NUMBERS = 30_000_000


@dataclass(frozen=True, eq=False)
class Rotated(Covariance):
    """Direction i of `levels @ vectors` has the eigenvalues `spectrum[:, i]`, one for each term.

    The same at the nodes are `nodes`, and `blend` (nodes, directions) interpolates. The last node is for all
    that lies outside those directions.
    """

    levels: sparse.csr_array  # the related term's Z, with columns of length 1
    vectors: Floats
    spectrum: Floats
    nodes: Floats
    blend: Floats
    others: sparse.csr_array  # the other terms' Z
    owners: Ints  # the term of each of its columns
    rotated: Floats  # the same in the directions
    among: Floats  # its cross-products at each node

    @classmethod
    def of(cls, general: Covariance) -> Self | None:
        effects = general.parameters.effects
        related = [effect for effect in effects if effect.related]
        if len(related) != 1 or any(effect.values.shape[::2] != (1, 1) for effect in effects):
            return None
        (main,) = related
        levels, sizes = _unit_columns(main)
        if main.n_groups > 1 or len(main.related) > 1 or len(sizes) < FEWEST_RELATIVES or not sizes.all():
            return None
        shared, parts = np.zeros(len(effects)), []
        for k, effect in enumerate(effects):
            columns, squares = _unit_columns(effect)
            if effect is main:
                squares = 0 * squares
            elif np.array_equal(effect.levels, main.levels) and np.array_equal(effect.values, main.values):
                shared[k] = squares.min()  # a permanent environment: only the extra records need columns
                squares = squares - shared[k]
            parts.append((columns * np.sqrt(squares)).tocsc()[:, np.flatnonzero(squares > 1e-12)])
        others = sparse.csr_array(sparse.hstack(parts))
        owners = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        if len(owners) > len(sizes) * 1.5 or len(sizes) ** 2 > MOST_CELLS:
            return None
        values, vectors = _eigen_by_family(main.related[0].matrix * np.sqrt(np.outer(sizes, sizes)))
        nodes, blend = _interpolation(values)
        if len(nodes) * len(owners) ** 2 > MOST_NUMBERS:
            return None
        is_main = np.array([effect is main for effect in effects])[:, None]
        spectrum, nodes = (np.where(is_main, one, shared[:, None]) for one in (values, nodes))
        rotated = (others.T @ levels) @ vectors
        among = [(rotated[:, row != 0] * row[row != 0]) @ rotated[:, row != 0].T for row in blend]
        flat = np.reshape([*among, (others.T @ others).toarray() - sum(among)], (len(blend) + 1, -1))
        parts = [levels, vectors, spectrum, np.c_[nodes, 0 * shared], blend, others, owners, rotated, flat]
        return cls(general.parameters, *parts, general=general)

    @property
    def cells(self) -> int:
        return 3 * len(self.among) * len(self.owners)

    def take(self, sets: Sets) -> Self:
        return self

    def load(self, columns: Floats) -> Products:
        (sets, size, rows), count = columns.shape, len(self.owners)
        flat = columns.reshape(-1, rows)
        turned = (flat @ self.levels @ self.vectors).reshape(sets, size, -1)
        # At each node, the columns' products with the other terms' Z and with themselves.
        pairs = np.zeros((sets, len(self.among), size, count + size))
        for node, row in enumerate(self.blend):
            part, used = turned[..., row != 0], self.rotated[:, row != 0]
            weighted = part * row[row != 0]
            pairs[:, node, :, :count] = (weighted.reshape(sets * size, -1) @ used.T).reshape(
                sets, size, count
            )
            pairs[:, node, :, count:] = weighted @ part.mT
        if len(self.vectors) < rows:
            whole = np.concatenate(
                [(flat @ self.others).reshape(sets, size, count), columns @ columns.mT], -1
            )
            pairs[:, -1] = whole - pairs.sum(1)
        pairs = pairs.reshape(sets, len(self.among), -1)

        def products(theta: Floats, live: Ints) -> tuple[Floats, Floats]:
            variances = SD.variance(theta)
            weights = 1 / (1 + variances @ self.nodes)
            weights[:, -1] = len(self.vectors) < rows
            logdet = np.log1p(variances @ self.spectrum).sum(1)
            own = (weights[:, None] @ pairs[live]).reshape(len(live), size, -1)
            if not count:
                return logdet, own
            matrices = (weights @ self.among).reshape(-1, count, count)
            by_effect = variances[:, self.owners] + 1e-100
            diagonal(matrices)[...] += 1 / by_effect
            more, white = whiten_by(matrices, own[..., :count])
            return logdet + more + np.log(by_effect).sum(1), own[..., count:] - white @ white.mT

        return point_by_point(products, count**2 + pairs.shape[1] * size**2, CELLS_AT_ONCE)


def _unit_columns(effect: Effect) -> tuple[sparse.csr_array, Floats]:
    """The effect's Z with each column scaled to length 1, and the squared lengths that they had."""
    values, rows, size = effect.values[0, :, 0], np.arange(len(effect.groups)), effect.Z.size
    squares = np.bincount(effect.levels, values**2, size).astype(float)
    scaled = values / np.sqrt(squares + 1e-300)[effect.levels]
    return sparse.csr_array((scaled, (rows, effect.levels)), shape=(len(rows), size)), squares


def _eigen_by_family(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors. Unrelated families are taken one at a time, which is far quicker."""
    count, family = csgraph.connected_components(sparse.csr_array(matrix != 0), directed=False)
    values, vectors = np.empty(len(matrix)), np.zeros(matrix.shape)
    for members in (np.flatnonzero(family == j) for j in range(count)):
        block = np.ix_(members, members)
        values[members], vectors[block] = np.linalg.eigh(matrix[block])
    return np.maximum(values, 1e-13 * values.max()), vectors


def _interpolation(values: Floats) -> tuple[Floats, Floats]:
    """Nodes, and weights (nodes, values) that give 1/(1 + σ²·value) to 13 digits from the same at the nodes.

    They are the values themselves if few are distinct, and otherwise Chebyshev's points in the logarithm,
    where the function's nearest pole is π away.
    """
    logs = np.log(values)
    _, first, codes = np.unique(logs.round(11), return_index=True, return_inverse=True)
    middle, reach = (logs.max() + logs.min()) / 2, np.ptp(logs) / 2 + 1e-9
    count = int((30 + reach) / np.arcsinh(np.pi / reach)) + 1
    if len(first) <= count:
        return values[first], (codes == np.arange(len(first))[:, None]).astype(float)
    points = np.polynomial.chebyshev.chebpts1(count)
    at_nodes, at_values = (
        np.polynomial.chebyshev.chebvander(x, count - 1).T for x in (points, (logs - middle) / reach)
    )
    return np.exp(middle + reach * points), np.linalg.solve(at_nodes, at_values)
