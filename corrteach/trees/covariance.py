"""A tree as a covariance matrix, and what it must satisfy to stand for one. Each check raises InputError."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from corrteach.arguments import check_memory, check_number, listing
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.trees.names import match_tips, tidy, tidy_all
from corrteach.trees.tree import NEGLIGIBLE, Tree, as_tree, check_branch_lengths, ou_variance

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
    check_branch_lengths(tree)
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


def tree_for(tree: Any, names: Iterable[Any], unmatched: str = "refuse") -> tuple[Tree, Ints]:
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
    check_tree(pruned)
    number = np.empty(tree.n_tips, dtype=np.intp)
    number[used] = np.arange(len(used))
    return pruned, np.where(tip >= 0, number[tip], -1)


def check_tree(tree: Tree) -> None:
    """What every model needs: unique names, branch lengths, a root, and no tip at that root."""
    check_unique_tips(tree)
    check_branch_lengths(tree)
    check_rooted(tree)
    if (at_root := np.flatnonzero(_points(tree) == tree.n_nodes - 1)).size:
        raise InputError(
            f"The tip {tree.tips[at_root[0]]} lies at the root of the tree, so its variance is zero. Give "
            "its branch a length, or root the tree elsewhere."
        )


def check_unique_tips(tree: Tree) -> None:
    """No two tips have the same name."""
    counts = Counter(tidy_all(tree.tips))
    if len(counts) < tree.n_tips:
        repeated = list(dict.fromkeys(tip for tip in tree.tips if counts[tidy(tip)] > 1))
        raise InputError(
            f"The tree has duplicate tips: {listing(repeated)}. Give each tip a name of its own, or "
            "remove the duplicates."
        )


def check_rooted(tree: Tree) -> None:
    """The tree is not taken for unrooted (see `Tree.is_rooted`)."""
    if not tree.is_rooted:
        raise InputError(
            "The tree looks unrooted: as it was read, its root has three or more children and its tips are "
            'not level. The covariances depend on the root, so choose one: tree.root("outgroup"), '
            "tree.root_at_midpoint(), or tree.keep_root() if it is already in the right place."
        )


def check_distinguishable_tips(tree: Tree) -> None:
    """No tip lies on another, or on the root: a model needs this if all its variance is the tree's."""
    point = _points(tree)
    together = np.bincount(point)[point] > 1
    if together.any():
        tips = sorted(np.flatnonzero(together), key=point.__getitem__)
        raise InputError(
            f"The tree cannot tell these tips from their nearest relatives: "
            f"{listing([tree.tips[tip] for tip in tips])}. The branches between them have length zero. "
            "Keep one tip of each such group, or give the branches a length."
        )
    if (point == tree.n_nodes - 1).any():
        check_tree(tree)


def _points(tree: Tree) -> Ints:
    """Where each tip lies. Nodes joined by branches of no length are one point, named after the highest."""
    point = np.arange(tree.n_nodes)
    for node in np.flatnonzero(tree.length[:-1] <= NEGLIGIBLE * tree.height)[::-1]:
        point[node] = point[tree.parent[node]]
    return point[: tree.n_tips]


def _labelled(matrix: Floats, tree: Tree) -> pd.DataFrame:
    import pandas as pd  # reading and simulating trees need not wait for it

    check_unique_tips(tree)
    return pd.DataFrame(matrix, index=list(tree.tips), columns=list(tree.tips), copy=False)
