"""A tree as a covariance matrix, and the tree that a model needs for its species."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from corrteach.arguments import check_memory, check_number
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.trees import checks
from corrteach.trees.names import match_tips
from corrteach.trees.tree import Tree, as_tree, ou_variance

if TYPE_CHECKING:
    import pandas as pd


def vcv(tree: Tree, *, lam: float = 1.0, alpha: float = 0.0) -> pd.DataFrame:
    """The covariances of the tips under Brownian motion of unit rate: B, the path lengths that they share.

    `lam` gives Pagel's λB + (1 − λ)diag(B). `alpha` gives the Ornstein–Uhlenbeck covariances with a fixed
    root, exp(−αd)(1 − exp(−2αB))/(2α) for distances d, whether or not the tips are level.
    """
    tree = as_tree(tree).transform_lambda(lam)
    check_number("α (alpha)", alpha)
    matrix = shared_paths(tree)
    if alpha > 0:
        for row, height in zip(matrix, tree.heights, strict=True):
            row[:] = np.exp(-alpha * (height + tree.heights - 2 * row)) * ou_variance(row, alpha)
    return _labelled(matrix, tree)


def distances(tree: Tree) -> pd.DataFrame:
    """The length of the path between each two tips: d_ij = B_ii + B_jj − 2B_ij."""
    tree = as_tree(tree)
    matrix = shared_paths(tree)
    for row, height in zip(matrix, tree.heights, strict=True):
        row[:] = height + tree.heights - 2 * row
    return _labelled(matrix, tree)


def shared_paths(tree: Tree) -> Floats:
    """`vcv` as a plain array, in the order of `tree.tips`."""
    n = tree.n_tips
    checks.check_branch_lengths(tree)
    check_memory(f"The matrix of {n:,} tips", n * n, "Prune the tree; pgls needs no matrix.")
    start, stop = tree.clade_start.tolist(), (tree.clade_start + tree.clade_size).tolist()
    depth = tree.depth.tolist()
    # In drawing order, the tips that meet a clade at its parent lie just before and just after it.
    matrix = np.empty((n, n))
    for node, parent in enumerate(tree.parent[:-1].tolist()):
        rows = matrix[start[node] : stop[node]]
        rows[:, start[parent] : start[node]] = depth[parent]
        rows[:, stop[node] : stop[parent]] = depth[parent]
    place = tree.clade_start[:n]
    if (place != np.arange(n)).any():
        matrix = matrix[np.ix_(place, place)]
    np.fill_diagonal(matrix, tree.heights)
    return matrix


def tree_for(
    tree: Any, names: Iterable[Any], unmatched: str = "refuse", twins: bool = False
) -> tuple[Tree, Ints]:
    """The tree that a model needs for these species, and the number of each name's tip in it.

    The tree is pruned to the names, with its tips in the order of their first appearance and its root at
    their common ancestor, and has passed `check_tree`. Names may repeat. With `unmatched="drop"`, a name
    that the tree lacks gets the number −1.
    """
    tree = as_tree(tree)
    tip = match_tips(tree.tips, names, unmatched)
    used = np.array(list(dict.fromkeys(tip[tip >= 0].tolist())), dtype=np.intp)
    if len(used) < 2:
        raise InputError(f"A phylogenetic model needs two species or more; the data have {len(used)}.")
    pruned = tree.take(used)
    checks.check_tree(pruned, twins)
    number = np.empty(tree.n_tips, dtype=np.intp)
    number[used] = np.arange(len(used))
    return pruned, np.where(tip >= 0, number[tip], -1)


def _labelled(matrix: Floats, tree: Tree) -> pd.DataFrame:
    import pandas as pd  # reading and simulating trees need not wait for it

    checks.check_unique_tips(tree)
    return pd.DataFrame(matrix, index=list(tree.tips), columns=list(tree.tips), copy=False)
