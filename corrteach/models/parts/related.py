"""`cov=`: trees and labelled matrices that say how the levels of a grouping column are related."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from corrteach import trees
from corrteach.arguments import listing, shown
from corrteach.arrays import Floats, Ints
from corrteach.design import Design, build_design
from corrteach.design.build import without_rows
from corrteach.design.columns import as_table, read_labels
from corrteach.errors import InputError
from corrteach.models.parts.correlation import Correlation
from corrteach.models.parts.kernels import Kernel
from corrteach.solvers.linalg import cholesky, diagonal
from corrteach.solvers.parameters import Decay
from corrteach.trees.names import tidy_all


@dataclass(frozen=True, eq=False)
class Relatives:
    """The covariance among a column's levels, in their order: the one `given`, or else `tree`'s correlations.

    The tree, if it is known, has the levels as its tips.
    """

    given: Floats | None
    tree: trees.Tree | None = None

    @cached_property
    def matrix(self) -> Floats:
        if self.given is not None:
            return self.given
        assert self.tree is not None
        return trees.shared_paths(self.tree) / np.sqrt(np.outer(self.tree.heights, self.tree.heights))

    @property
    def size(self) -> int:
        return self.tree.n_tips if self.tree else len(self.matrix)

    @property
    def mean_variance(self) -> float:
        return 1.0 if self.given is None else float(self.given.diagonal().mean())

    @cached_property
    def root(self) -> Floats:
        """R with RR′ the matrix."""
        if np.isfinite(root := cholesky(self.matrix)).all():
            return root
        values, vectors = np.linalg.eigh(self.matrix)  # semi-definite, as for clones or identical twins
        return vectors * np.sqrt(np.maximum(values, 0))

    def can_be(self, other: "Relatives") -> bool:
        """Whether a term with this covariance can have the other, at some value of its parameters."""
        if self.given is None and other.given is None and self.tree and other.tree:
            pairs = (self.tree.parent, other.tree.parent), (self.tree.length, other.tree.length)
            if all(np.array_equal(*pair) for pair in pairs):
                return True
        return _proportional(self.matrix, other.matrix)

    def on(self, tree: trees.Tree, column: str) -> "Relatives":
        """The same levels on another tree, scaled as these are: to correlations, or to determinant 1."""
        assert self.tree is not None
        other = relatives(tree, self.tree.tips, column, correlation=self.given is None)
        return other if self.given is None else other.of_unit_determinant(self.tree.tips, column)

    def of_unit_determinant(self, levels: Sequence[Any], column: str) -> Self:
        """Scaled to determinant 1, as its inverse then is too."""
        values = check_invertible(self.matrix, levels, column)
        return replace(self, given=self.matrix / np.exp(np.log(values).mean()))


@dataclass(frozen=True, eq=False)
class Fading(Relatives):
    """Levels whose correlations are still to be estimated. Until they are, `matrix` stands in for them."""

    kernel: Kernel = field(kw_only=True)
    decay: Decay = field(kw_only=True)

    def can_be(self, other: Relatives) -> bool:
        distances = self.decay.distances
        if isinstance(other, Fading):
            return _proportional(distances, other.decay.distances)
        # Either these correlations at one rate, or the Brownian motion that they tend to as it falls to zero.
        correlations = other.matrix / other.matrix.max()
        exponents = -np.log(np.maximum(correlations, 1e-300))
        return _proportional(distances, exponents) or _proportional(distances, 1 - correlations, 0.01)


def _proportional(one: Floats, other: Floats, tolerance: float = 1e-6) -> bool:
    return one.shape == other.shape and np.allclose(one / one.max(), other / other.max(), 0, tolerance)


def relatives(
    source: Any, levels: Sequence[Any], column: str, *, correlation: bool = True, shared_name: bool = False
) -> Relatives:
    """A tree or labelled matrix, cut down to `levels`. A tree becomes a correlation matrix if asked.

    With `shared_name`, a kernel's parameter is told from another column's by the name of this one.
    """
    if isinstance(source, Kernel):
        name = f"{source.parameter}|{column}" if shared_name else source.parameter
        decay = source.decay(levels, column, name)  # first, since it refuses too many levels
        return Fading(np.eye(len(levels)), kernel=source, decay=decay)
    if not trees.is_tree(source):
        return Relatives(submatrix(source, levels, column))
    tree, tips = trees.tree_for(source, levels)
    _check_one_each(tips, levels, column)
    return Relatives(None if correlation else trees.shared_paths(tree), tree)


def matched_design(
    formula: str,
    table: Any,
    cov: Mapping[str, Any] | None,
    unmatched: str,
    **options: Any,
) -> tuple[Design, tuple[str, ...]]:
    """The design, without the rows that `cov` has no name for if those are to be dropped, and notes on it."""
    if cov is None:
        return build_design(formula, table, **options), ()
    if not isinstance(cov, Mapping):
        raise InputError('cov= names the column that each tree or matrix belongs to: cov={"species": tree}.')
    table = as_table(table, formula)
    for column, source in cov.items():
        table = _spelt_one_way(table, column, source)
    design = build_design(formula, table, **options)
    notes, lacking = [], np.zeros(len(design.y), bool)
    for column, source in cov.items():
        parts = [part for term in design.random for part in term.parts if part.column == column]
        if not parts:
            groups = dict.fromkeys(repr(part.column) for term in design.random for part in term.parts)
            remedy = f"Add (1|{column}) to the formula" if column in table else "Name a grouping column"
            raise InputError(
                f"cov= has {column!r}, but no random term uses it. {remedy}; its terms use "
                f"{', '.join(groups) or 'none'}."
            )
        kind = "tree" if trees.is_tree(source) else "matrix"
        if isinstance(source, Kernel):
            kind = "tree" if trees.is_tree(source.source) else "table of coordinates"
        what = f"the {kind} for {column}"
        labels = labels_of(source, column)
        absent = trees.match_tips(labels, parts[0].levels, unmatched, source=what) < 0
        if absent.any():
            lacking |= absent[parts[0].codes]
            notes.append(
                f"Left out, as {what} lacks them: {listing(parts[0].levels[absent].astype(str).tolist())}."
            )
        if unused := len(labels) - int((~absent).sum()):
            notes.append(f"{unused:,} of the {len(labels):,} names in {what} have no row, and were pruned.")
    if lacking.any():
        design = without_rows(design, table, lacking, **options)
    return design, tuple(notes)


def _spelt_one_way(table: pd.DataFrame, column: str, source: Any) -> pd.DataFrame:
    """The table with each of the source's names as its first row spells it: "Poa annua" for "poa_annua"."""
    if list(table.columns).count(column) != 1:
        return table
    names = read_labels(table[column].array, column)
    keys = [name.casefold() for name in tidy_all(names.levels.tolist())]
    if len(set(keys)) == len(keys):
        return table
    # The source may itself have names that differ only in case, and those stay apart.
    tips = trees.match_tips(labels_of(source, column), names.levels, "drop").tolist()
    identities = pd.Series([key if tip < 0 else tip for key, tip in zip(keys, tips, strict=True)] + [-1])
    if identities.is_unique:
        return table
    spelt = pd.Series(np.array([*names.levels, None])[names.codes], dtype=object)
    table = table.copy(deep=False)
    table[column] = spelt.groupby(identities.factorize()[0][names.codes]).transform("first").to_numpy()
    return table


def labels_of(source: Any, column: str) -> Sequence[Any]:
    if trees.is_tree(source):
        return trees.as_tree(source).tips
    if is_sample(source) and len(source) and trees.is_tree(source[0]):
        raise InputError(f"cov[{column!r}] takes one tree. Fit on the first, then call pool(fit, trees).")
    if isinstance(source, Kernel):
        return source.labels
    if isinstance(source, Correlation):
        raise InputError(
            "ar1, and spatial with the names of columns, go in correlation=. For cov=, give spatial a table "
            f'of coordinates, such as d.set_index("{column}")[["x", "y"]].'
        )
    if not isinstance(source, pd.DataFrame):
        is_file = isinstance(source, str | PathLike)
        raise InputError(
            f"cov[{column!r}] must be a tree, or a DataFrame with the names as its index and columns; not "
            f"{shown(source)}. "
            + ("Read a file with read_tree." if is_file else "Without names, rows cannot be matched safely.")
        )
    return list(_labelled(source).index)


def _labelled(matrix: pd.DataFrame) -> pd.DataFrame:
    """A matrix read from a file has its names in a first column."""
    return matrix.set_index(matrix.columns[0]) if matrix.shape[1] == len(matrix) + 1 else matrix


def submatrix(source: pd.DataFrame, levels: Sequence[Any], column: str) -> Floats:
    what = f"the matrix for {column}"
    rows, source = trees.match_tips(labels_of(source, column), levels, source=what), _labelled(source)
    _check_one_each(rows, levels, column)
    if source.shape[1] < len(levels):
        raise InputError(
            f"The matrix for {column} has {source.shape[1]:,} columns for {len(levels):,} levels, and needs "
            "one for each. If these are coordinates, pass spatial(coordinates)."
        )
    columns = trees.match_tips(source.columns, levels, source=f"the columns of {what}")
    if set(source.dtypes) != {np.dtype(float)}:
        source = source.apply(pd.to_numeric, errors="coerce")
    matrix = source.to_numpy(float, na_value=np.nan).take(rows, 0).take(columns, 1)
    if not np.isfinite(matrix).all():
        row, other = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"The matrix for {column} has no number for {levels[row]} and {levels[other]}.")
    size = np.abs(matrix.diagonal()).max()
    if (matrix - matrix.T).max() > 1e-6 * size:
        raise InputError(f"The matrix for {column} is not symmetric, so it is not a covariance matrix.")
    matrix = (matrix + matrix.T) / 2
    lifted = matrix.copy()
    diagonal(lifted)[...] += 1e-8 * size
    if lapack.dpotrf(lifted.T, overwrite_a=True, clean=False)[1] or not (np.diag(matrix) > 0).all():
        raise InputError(
            f"The matrix for {column} is not positive definite, so it is not a covariance matrix. "
            "Check that it holds covariances or correlations, not distances."
        )
    return matrix


def covariances_with(source: Any, others: Ints, fitted: Ints) -> tuple[Floats, Floats]:
    """The covariances of some labels of a tree or matrix with the fitted ones, and their variances.

    In a tree these are paths from the common ancestor of the fitted tips, which is the root of the model.
    """
    if not trees.is_tree(source):
        matrix = _labelled(source)
        columns = trees.match_tips(matrix.columns, matrix.index[np.r_[others, fitted]])
        rows = matrix.iloc[others, columns].to_numpy(float)
        return rows[:, len(others) :], rows.diagonal()

    def shared_with(tip: int) -> Floats:
        return source.sum_from_root(source.length * source.count_below(np.array([tip])))[fitted]

    root, (tips, places) = shared_with(fitted[0]).min(), np.unique(others, return_inverse=True)
    shared = np.array([shared_with(tip) for tip in tips])[places] - root
    # A tip that branches off before that root is reached by going back from it.
    return np.maximum(shared, 0), source.heights[others] - root - 2 * np.minimum(shared[:, 0], 0)


def check_invertible(matrix: Floats, levels: Sequence[Any], column: str) -> Floats:
    """The eigenvalues of a matrix that has to be positive definite."""
    values = np.linalg.eigvalsh(matrix)
    if not values[0] > 1e-12 * values[-1]:
        involved = np.abs(np.linalg.eigh(matrix)[1][:, 0])
        names = [str(levels[j]) for j in np.flatnonzero(involved > 0.3 * involved.max()).tolist()]
        raise InputError(
            f"The matrix for {column} is not positive definite, as this model needs: it cannot tell "
            f"{listing(names)} apart. Pool identical levels, or add a little to the diagonal."
        )
    return values


def _check_one_each(positions: Any, levels: Sequence[Any], column: str) -> None:
    shared = pd.Index(positions).duplicated(keep=False)
    if shared.any():
        names = [repr(level) for level, twice in zip(levels, shared, strict=True) if twice]
        raise InputError(f"In {column}, {listing(names)} are spellings of one name. Spell it one way.")


def is_sample(given: Any) -> bool:
    """Whether this holds several trees: a list, or toytree's MultiTree."""
    return isinstance(given, list | tuple) or type(given).__name__ == "MultiTree"
