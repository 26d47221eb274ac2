"""Tables with one row for each species, and their trees, matched by name and made ready to sweep."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import listing
from corrteach.arrays import Ints
from corrteach.design import Design, build_design
from corrteach.design.build import without_rows
from corrteach.design.columns import as_table
from corrteach.errors import InputError
from corrteach.models.parts.related import check_invertible, is_sample, labels_of, submatrix
from corrteach.models.parts.responses import check_no_random_terms
from corrteach.solvers.pruning import Forks, pair_up, resolve
from corrteach.solvers.residuals.evolved import Evolved, OnMatrix, OnTree, Process, Switching
from corrteach.trees import (
    Tree,
    as_tree,
    check_branch_lengths,
    check_distinguishable_tips,
    check_rooted,
    is_tree,
    match_tips,
)
from corrteach.trees.tree import NEGLIGIBLE


def evolved(
    formula: str,
    data: Any,
    tree: Any,
    process: Process,
    species: str | None,
    unmatched: str,
    model: str,
    needed: Sequence[str] = (),
) -> tuple[Design, Evolved, tuple[str, ...]]:
    """The design, its residual on a tree or on a labelled matrix, and notes on what did not match."""
    if not isinstance(species, str | int | None):
        raise InputError(
            f'species= takes the name of a column, such as "sp"; not a {type(species).__name__}.'
        )
    is_matrix = isinstance(tree, pd.DataFrame) and not isinstance(process, Switching)
    table, source, what = (
        as_table(data),
        tree if is_matrix else as_tree(tree),
        "matrix" if is_matrix else "tree",
    )
    extra = (*needed, *(() if species is None else (species,)))
    design, labels = build_design(formula, table, extra=extra), labels_of(source, "species")
    check_no_random_terms(design, model, "lmm or glmm, with cov={'species': tree}")
    names = _names(design, table, labels, species)
    tips, notes = match_tips(labels, names, unmatched, source=f"the {what}"), []
    if (absent := tips < 0).any():
        left_out = [str(name) for name, lacking in zip(names, absent, strict=True) if lacking]
        notes.append(f"Left out, as the {what} lacks them: {listing(left_out)}.")
        design, tips = without_rows(design, table, absent, extra=extra), tips[~absent]
        names = [name for name, lacking in zip(names, absent, strict=True) if not lacking]
    _check_one_row_each(tips, names, model)
    if unused := len(labels) - len(tips):
        notes.append(f"Pruned from the {what} for want of data: {unused:,} of its {len(labels):,} tips.")
    whole: dict[str, Any] = {"source": source, "column": species}
    if not is_matrix:
        return (
            design,
            OnTree(process, names, forks_for(source, tips, twins=process.allows_twins), **whole),
            tuple(notes),
        )
    shared = submatrix(source, names, "species")
    if not process.allows_twins:
        check_invertible(shared, names, "species")
    return design, OnMatrix(process, names, shared, **whole), tuple(notes)


def check_some_history(residual: Evolved, instead: str = "") -> None:
    if (residual.shared_paths(np.ones(residual.heights.shape)) == residual.heights).all():
        raise InputError(
            "The tree of these species is a star: no two share any history, so there is no phylogenetic "
            f"signal to estimate. Use {instead or 'a tree with more structure'}."
        )


def tree_list(given: Any) -> list[Tree]:
    if is_tree(given):
        return [as_tree(given)]
    if isinstance(given, str) or not (is_sample(given) or isinstance(given, Sequence)) or not len(given):
        raise InputError("Give the trees as a list with at least one in it, such as read_trees returns.")
    return [as_tree(one) for one in given]


def forks_for(tree: Tree, tips: Ints, *, twins: bool) -> Forks:
    """The tree of these tips, in this order, ready to be swept. `twins` allows tips at no distance."""
    tree, tips = _cut_down(tree, tips, twins)
    return Forks.of_tree(tree.parent, tree.length, tips)


def stacked_forks(given: Any, names: Sequence[Any], *, twins: bool) -> Forks:
    """Each tree cut down to these names, in this order. Ordinary trees are handled all at once."""
    sample, n = tree_list(given), len(names)
    matched: dict[tuple[str, ...], Ints] = {}
    tips = np.empty((len(sample), n), np.intp)
    parent, length = np.zeros((len(sample), 2 * n - 1), np.intp), np.zeros((len(sample), 2 * n - 1))
    for j, tree in enumerate(sample):
        if (order := matched.get(tree.tips)) is None:
            order = matched[tree.tips] = match_tips(tree.tips, names, "drop", source=f"tree {j + 1}")
            if order.min() < 0:
                lacking = listing([str(names[k]) for k in np.flatnonzero(order < 0).tolist()])
                raise InputError(
                    f"Tree {j + 1} lacks {lacking}. Every tree must hold all the species fitted: correct "
                    "the names, or leave out those rows."
                )
        tips[j] = order
        if tree.n_tips == n and tree.n_nodes == 2 * n - 1 and tree.is_rooted:
            parent[j], length[j] = tree.parent, tree.length
    children = pair_up(parent)
    above = np.take_along_axis(parent[:, None], children, -1)
    # No tip is higher than all the branches together.
    ordinary = (length.min(1) >= 0) & (length[:, :n].min(1) > NEGLIGIBLE * length.sum(1))
    for j in np.flatnonzero(~(ordinary & (above == np.arange(n, 2 * n - 1)).all((1, 2)))).tolist():
        try:
            tree, tips[j] = _cut_down(sample[j], tips[j], twins)
        except InputError as error:
            raise InputError(f"Tree {j + 1} of {len(sample):,}: {error}") from None
        children[j], length[j] = resolve(tree.parent, tree.length, n)
    return Forks.of_trees(children, length, tips)


def _cut_down(tree: Tree, tips: Ints, twins: bool) -> tuple[Tree, Ints]:
    """A checked tree with no other tips and no node of one child, and the tips' numbers in it."""
    if len(tips) < tree.n_tips or np.bincount(tree.parent[:-1])[tree.n_tips :].min() < 2:
        tree, tips = tree.take(tips), np.arange(len(tips))
    # Two tips of one name would have made the match ambiguous, so the names need no check.
    check_branch_lengths(tree)
    check_rooted(tree)
    if not twins:
        check_distinguishable_tips(tree)
    return tree, tips


def _names(design: Design, table: pd.DataFrame, labels: Sequence[Any], species: str | None) -> list[Any]:
    if species is not None:
        return np.asarray(design.frame[str(species)]).tolist()
    # Row numbers that happen to be the names of tips would match rows to tips by position.
    if pd.api.types.is_integer_dtype(table.index) and table.index.name is None:
        known = set(labels)
        likely = [str(name) for name, column in table.items() if column.astype(str).isin(known).any()]
        example = f'species="{likely[0] if likely else "..."}"'
        raise InputError(
            f"Say which column holds the species' names ({example}), or make them the table's index. "
            "Rows are matched to tips by name, never by position."
        )
    return design.index.tolist()


def _check_one_row_each(tips: Ints, names: Sequence[Any], model: str) -> None:
    repeated = np.flatnonzero(np.bincount(tips)[tips] > 1)
    if repeated.size:
        twice = list(dict.fromkeys(str(names[row]) for row in repeated.tolist()))
        raise InputError(
            f"{model} takes one row for each species, but there are several for {listing(twice)}. Average "
            "them, or keep them all in a mixed model: lmm or glmm with (1|species) and cov={'species': tree}."
        )
