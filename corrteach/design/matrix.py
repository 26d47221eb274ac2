"""Model matrices with R's treatment contrasts, and which of their columns the data can estimate."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, product
from math import prod
from typing import Any

import numpy as np
from scipy.linalg.lapack import dgeqrf

from corrteach.arguments import listing
from corrteach.arrays import Flags, Floats, Ints
from corrteach.design.expressions import Variable
from corrteach.design.factors import Factor
from corrteach.design.formula import Term
from corrteach.design.syntax import Node
from corrteach.errors import InputError

MAX_MATRIX_BYTES = 10**9
MOST_CELLS = 2000  # of an interaction that is searched for empty ones
# A column is redundant when the others leave unexplained this share of its spread, or so small a share of
# its size that it is rounding error. Judged by size alone, year² would pass for a copy of year.
SHARE_OF_SPREAD = 1e-7
SHARE_OF_SIZE = 1e-12


@dataclass(frozen=True)
class Coding:
    """How a term becomes columns. `skipped` is 1 for each factor whose first level is the reference."""

    name: str
    term: Term
    skipped: tuple[int, ...]
    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class FixedTerm:
    """One term of the fixed part, and its columns of X.

    `codes` is the level of each row, for the main effect of one factor. Level 0 is the reference and has no
    column, except in the first factor of a model without an intercept, where every level has one.
    """

    name: str
    variables: frozenset[str]
    columns: slice
    codes: Ints | None


@dataclass(frozen=True, eq=False)
class Aliases:
    """The columns that a model matrix loses for want of data, as it does where a factorial has an empty cell.

    A row x of the whole matrix can be estimated only if x·null = 0 (Searle 1971, section 5.4).
    """

    names: tuple[str, ...]
    kept: Flags  # for each column of the whole matrix
    null: Floats  # (columns of the whole matrix, names)

    def among(self, columns: Flags) -> "Aliases | None":
        """Those of a model that has only these columns of the whole matrix."""
        remain = columns[~self.kept]
        names = tuple(compress(self.names, remain))
        return Aliases(names, self.kept[columns], self.null[columns][:, remain]) if names else None

    def estimable(self, whole: Floats) -> Flags:
        return (np.abs(whole @ self.null) <= 1e-8 * (np.abs(whole) @ np.abs(self.null)) + 1e-10).all(-1)


def width(variable: Variable, skipped: int) -> int:
    return len(variable.levels) - skipped if isinstance(variable, Factor) else len(variable)


def column_labels(node: Node, variable: Variable, skipped: int) -> list[str]:
    if isinstance(variable, Factor):
        return [f"{node.label}[{'T.' * skipped}{label}]" for label in variable.labels()[skipped:]]
    return [node.label] if len(variable) == 1 else [f"{node.label}[{k + 1}]" for k in range(len(variable))]


def code_terms(terms: Sequence[Term], variables: Mapping[Node, Variable], rows: int) -> tuple[Coding, ...]:
    """R's rule: a factor loses its first level where the term without it is part of an earlier term."""
    codings: list[Coding] = []
    earlier: list[set[Node]] = [set()]
    needs_intercept = () not in terms
    coefficients = spare = 0
    for term in terms:
        name = ":".join(node.label for node in term) or "Intercept"
        factors = [node for node in term if isinstance(variables[node], Factor)]
        skipped = [int(node in factors and any(set(term) - {node} <= e for e in earlier)) for node in term]
        if needs_intercept and factors:
            skipped[term.index(factors[0])] = 0
            needs_intercept = False
        # In a:b without margins the cells add up to a column that is already there. R drops the last cell.
        others = tuple(node for node in term if node not in factors)
        surplus = bool(factors) and not any(skipped) and others in terms
        earlier.append(set(term))

        coded = [(node, variables[node], skip) for node, skip in zip(term, skipped, strict=True)]
        count = prod(width(variable, skip) for _, variable, skip in coded) - surplus
        coefficients += count
        # Empty cells will lose their columns, so an interaction that has some may yet fit.
        if coefficients - spare > rows and count <= MOST_CELLS:
            spare = sum(len(empty_cells(one, variables)) for one in (*(c.term for c in codings), term))
        if coefficients - spare > rows:
            raise InputError(
                f"The model has more coefficients than its {rows:,} rows can estimate: with {name}, which "
                f"takes {count:,}, there are {coefficients:,}. Use fewer terms, or factors with fewer levels."
            )
        check_size(1, rows, coefficients)
        labels = product(*(column_labels(*item) for item in reversed(coded)))  # the first varies fastest
        columns = tuple(":".join(reversed(label)) or name for label in labels)
        codings.append(Coding(name, term, tuple(skipped), columns[:count]))
    names = Counter(name for coding in codings for name in coding.columns)
    if len(names) < coefficients:
        raise InputError(
            f"Two coefficients would both be called {names.most_common(1)[0][0]!r}. Rename the column."
        )
    return tuple(codings)


def empty_cells(term: Term, variables: Mapping[Node, Variable]) -> list[str]:
    """The combinations of a term's factors that have no rows, unless there are too many cells to search."""
    factors = [factor for node in term if isinstance(factor := variables[node], Factor)]
    shape = [len(factor.levels) for factor in factors]
    if len(factors) < 2 or prod(shape) > 2 * MOST_CELLS:
        return []
    empty = np.ones(shape, dtype=bool)
    empty[tuple(factor.codes for factor in factors)] = False
    labels = [factor.labels() for factor in factors]
    return [
        ":".join(own[code] for own, code in zip(labels, cell, strict=True)) for cell in np.argwhere(empty)
    ]


def check_size(sets: int, rows: int, columns: int) -> None:
    if (size := 8 * sets * rows * columns) > MAX_MATRIX_BYTES:
        shape = f"{sets:,} data sets of " * (sets > 1) + f"{rows:,} rows by {columns:,} columns"
        advice = "Refit fewer data sets at a time." if sets > 1 else "Make a many-level factor a random term."
        raise InputError(
            f"The model matrix ({shape}) needs {size / 1e9:.2f} GB; the limit is "
            f"{MAX_MATRIX_BYTES / 1e9:g} GB. {advice}"
        )


def entries(variable: Variable, skipped: int) -> list[tuple[Any, Any]]:
    """A variable's non-zero entries, as pairs of column and value. A factor has one entry a row."""
    if not isinstance(variable, Factor):
        return list(enumerate(variable))
    if variable.codes.ndim == 1:
        return [(variable.codes - skipped, 1.0)]
    return [(level - skipped, variable.codes == level) for level in range(skipped, len(variable.levels))]


def model_matrix(codings: Sequence[Coding], variables: Mapping[Node, Variable], rows: int) -> Floats:
    """The matrix of shape (sets, rows, columns)."""
    used = [variables[node] for coding in codings for node in coding.term]
    arrays = [variable.codes if isinstance(variable, Factor) else variable[0] for variable in used]
    sets = max((len(array) for array in arrays if array.ndim > 1), default=1)
    columns = sum(len(coding.columns) for coding in codings)
    check_size(sets, rows, columns)
    matrix = np.zeros((sets, rows, columns))
    start = 0
    for coding in codings:
        stop = start + len(coding.columns)
        try:
            fill(matrix[:, :, start:stop], coding, variables)
        except FloatingPointError as error:
            raise InputError(f"{coding.name} is too large to compute. Use larger units.") from error
        start = stop
    return matrix


@np.errstate(over="raise")
def fill(block: Floats, coding: Coding, variables: Mapping[Node, Variable]) -> None:
    coded = [(variables[node], skip) for node, skip in zip(coding.term, coding.skipped, strict=True)]
    for combination in product(*(entries(*item) for item in coded)):
        column: Any = 0
        value: Any = 1.0
        present: Any = True
        stride = 1
        for (own_column, own_value), item in zip(combination, coded, strict=True):
            column = column + stride * own_column
            present = present & (own_column >= 0)
            stride *= width(*item)
            value = value * own_value
        present = present & (column < block.shape[2])
        if isinstance(column, np.ndarray):
            rows = np.flatnonzero(present)
            block[:, rows, column[rows]] = value[..., rows] if isinstance(value, np.ndarray) else value
        elif present:
            block[:, :, column] = value


def without_columns(codings: Sequence[Coding], names: Collection[str]) -> tuple[Coding, ...]:
    """The terms with the names of their other columns; one that has none is left out."""
    lost = set(names)
    thinned = (replace(one, columns=tuple(c for c in one.columns if c not in lost)) for one in codings)
    return tuple(coding for coding in thinned if coding.columns)


def fixed_terms(codings: Sequence[Coding], variables: Mapping[Node, Variable]) -> tuple[FixedTerm, ...]:
    terms, start = [], 0
    for coding in codings:
        stop = start + len(coding.columns)
        alone = variables[coding.term[0]] if len(coding.term) == 1 else None
        codes = alone.codes if isinstance(alone, Factor) and alone.codes.ndim == 1 else None
        labels = frozenset(node.label for node in coding.term)
        terms.append(FixedTerm(coding.name, labels, slice(start, stop), codes))
        start = stop
    return tuple(terms)


def estimable_matrix(
    codings: Sequence[Coding], variables: Mapping[Node, Variable], rows: int
) -> tuple[Floats, Aliases | None]:
    """The model matrix without the columns that empty cells leave no data for. Collinearity is refused."""
    whole = model_matrix(codings, variables, rows)
    try:
        check_independent(whole[0], codings, variables)
    except InputError:
        kept = ~lacking_data(whole[0], codings, variables)
        if kept.all():
            raise
    else:
        return whole, None
    names = tuple(compress((name for coding in codings for name in coding.columns), ~kept))
    X = whole.compress(kept, axis=2)
    check_independent(X[0], without_columns(codings, names), variables)
    size = np.abs(whole[0]).max(axis=0)
    size[size == 0] = 1
    weights = np.linalg.lstsq(X[0] / size[kept], whole[0][:, ~kept] / size[~kept], rcond=1e-14)[0]
    null = np.zeros((len(kept), len(names)))
    null[kept], null[~kept] = weights, -np.eye(len(names))
    return X, Aliases(names, kept, null / size[:, None])


def lacking_data(X: Floats, codings: Sequence[Coding], variables: Mapping[Node, Variable]) -> Flags:
    """The columns of interactions that follow from the term's margins and earlier columns, which R drops.

    That happens where a cell has no rows, or too few for a slope of its own. A column that follows from some
    other term is not among these: the two predictors are confounded.
    """
    lacking = np.zeros(X.shape[1], dtype=bool)
    terms, every = fixed_terms(codings, variables), np.arange(X.shape[1])
    for place, (coding, term) in enumerate(zip(codings, terms, strict=True)):
        has_factor = any(isinstance(variables[node], Factor) for node in coding.term)
        if len(coding.term) < 2 or not has_factor or len(coding.columns) > MOST_CELLS:
            continue
        earlier = terms[:place]
        margins = [j for other in earlier if other.variables < term.variables for j in every[other.columns]]
        # Without an intercept, the columns of the first factor add up to one.
        constant = any(not other.variables or other.codes is not None for other in earlier)
        block = np.c_[np.full(len(X), float(constant)), X[:, margins], X[:, term.columns]]
        own = follows_from_earlier(block)[-len(coding.columns) :]
        # A term that adds nothing although it is no contrast, as f:x where f decides x, is a mistake.
        if any(coding.skipped) or not own.all():
            lacking[term.columns] = own
    return lacking


def follows_from_earlier(X: Floats) -> Flags:
    """Whether each column is a combination of those before it, by Gram and Schmidt's process done twice."""
    scaled = X / np.abs(X).max(axis=0, initial=np.finfo(float).tiny)
    negligible = np.maximum(
        SHARE_OF_SPREAD * np.linalg.norm(scaled - scaled.mean(axis=0), axis=0),
        SHARE_OF_SIZE * np.linalg.norm(scaled, axis=0),
    )
    triangle = np.asarray(np.linalg.qr(scaled, mode="r"))  # the same lengths and angles in far fewer rows
    basis, rank = np.empty((len(triangle), len(triangle))), 0
    follows = np.ones(X.shape[1], dtype=bool)
    for j, column in enumerate(triangle.T):
        for _ in range(2):
            column = column - (basis[:rank] @ column) @ basis[:rank]
        if (length := np.linalg.norm(column)) > negligible[j]:
            basis[rank], follows[j] = column / length, False
            rank += 1
    return follows


def check_independent(X: Floats, codings: Sequence[Coding], variables: Mapping[Node, Variable]) -> None:
    """Refuse the first column that the others determine.

    The intercept and the largest factor are taken out by subtracting group means, so that only the
    remaining columns need a QR decomposition.
    """
    terms = fixed_terms(codings, variables)
    absorbed = [term for term in terms if not term.variables]
    factors = [term for term in terms if term.codes is not None]
    if factors and absorbed:
        absorbed.append(max(factors, key=lambda term: term.columns.stop - term.columns.start))
    elif factors:  # without an intercept, the first factor has a column for every level
        absorbed = factors[:1]
    rest = [j for term in terms if term not in absorbed for j in range(term.columns.start, term.columns.stop)]
    if not rest:
        return
    if X.shape[1] > len(X):
        raise InputError(
            f"The model has more coefficients than its {len(X):,} rows can estimate. Use fewer terms, or "
            "factors with fewer levels."
        )
    scaled = X.T[rest]
    scaled /= np.abs(scaled).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    size = np.sqrt(np.vecdot(scaled, scaled))
    if absorbed:
        scaled -= scaled.sum(axis=1, keepdims=True) / len(X)
    spread = np.sqrt(np.vecdot(scaled, scaled))
    within = scaled
    if absorbed and (codes := absorbed[-1].codes) is not None:
        counts = np.bincount(codes)
        within = scaled - np.array([np.bincount(codes, column) / counts for column in scaled])[:, codes]
    triangle = dgeqrf(within.T, lwork=32 * len(rest))[0][: len(rest)]  # below its diagonal is LAPACK's own
    negligible = np.maximum(SHARE_OF_SPREAD * spread, SHARE_OF_SIZE * size)
    redundant = np.abs(triangle.diagonal()) <= negligible
    if not redundant.any():
        return

    j = redundant.argmax()
    columns = [name for coding in codings for name in coding.columns]
    name = columns[rest[j]]
    if size[j] == 0:
        raise InputError(f"{name} is 0 in every row used, so its effect cannot be estimated. Remove it.")
    if spread[j] <= SHARE_OF_SIZE * size[j]:
        raise InputError(
            f"{name} is constant in the rows used, so it is collinear with the intercept. Remove it."
        )
    weights = np.linalg.solve(np.triu(triangle[:j, :j]), triangle[:j, j])
    sources = [columns[rest[k]] for k in np.flatnonzero(np.abs(weights) * spread[:j] > 1e-6 * spread[j])]
    if within is not scaled and np.linalg.norm(scaled[j] - weights @ scaled[:j]) > negligible[j]:
        sources.insert(0, absorbed[-1].name)
    raise InputError(
        f"{name} is collinear with {listing(sources) or 'the other terms'}: one can be computed from the "
        "rest, so their effects cannot be told apart. Remove one of them from the formula."
    )
