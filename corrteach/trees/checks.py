"""What a tree must satisfy before it can stand for a covariance matrix. Each check raises InputError."""

from collections import Counter

import numpy as np

from corrteach.arguments import listing
from corrteach.arrays import Flags
from corrteach.errors import InputError
from corrteach.trees.names import tidy, tidy_all
from corrteach.trees.shape import Shape

# A branch shorter than this share of the tree's height is lost in rounding.
NEGLIGIBLE = 1e-12


def check_tree(tree: Shape, twins: bool = False) -> None:
    """Every check that a model needs. One that gives each tip a variance of its own can allow `twins`."""
    check_unique_tips(tree)
    check_branch_lengths(tree)
    check_rooted(tree)
    check_distinguishable_tips(tree, twins)


def check_branch_lengths(tree: Shape) -> None:
    """Every branch has a length, and none is negative."""
    if tree.length.min() >= 0:
        return
    missing = np.isnan(tree.length)
    if missing[:-1].all():
        raise InputError(
            "The tree has no branch lengths. Use a tree that has them, or give it Grafen's lengths "
            "with tree.grafen()."
        )
    if missing.any():
        raise InputError(
            f"The tree has no branch length above {_branches(tree, missing)}. Add what is missing, or "
            "replace all lengths by Grafen's with tree.grafen()."
        )
    raise InputError(
        f"The tree has a negative branch length above {_branches(tree, tree.length < 0)}. Correct it, set "
        "it to zero with tree.with_lengths(tree.length.clip(0)), or use Grafen's lengths, tree.grafen()."
    )


def check_unique_tips(tree: Shape) -> None:
    """No two tips have the same name."""
    counts = Counter(tidy_all(tree.tips))
    if len(counts) < tree.n_tips:
        repeated = list(dict.fromkeys(tip for tip in tree.tips if counts[tidy(tip)] > 1))
        raise InputError(
            f"The tree has duplicate tips: {listing(repeated)}. Give each tip a name of its own, or "
            "remove the duplicates."
        )


def check_distinguishable_tips(tree: Shape, twins: bool = False) -> None:
    """No tip lies at the root, or on another unless `twins` are allowed: the matrix would be singular."""
    short = tree.length <= NEGLIGIBLE * tree.height
    if not short[: tree.n_tips].any():
        return
    # Nodes joined by branches of no length are one point, named after the highest of them.
    point = np.arange(tree.n_nodes)
    for node in np.flatnonzero(short[:-1])[::-1]:
        point[node] = point[tree.parent[node]]
    point = point[: tree.n_tips]
    together = np.bincount(point)[point] > 1
    if together.any() and not twins:
        tips = sorted(np.flatnonzero(together), key=point.__getitem__)
        raise InputError(
            f"The tree cannot tell these tips from their nearest relatives: "
            f"{listing([tree.tips[tip] for tip in tips])}. The branches between them have length zero. "
            "Keep one tip of each such group, or give the branches a length."
        )
    if (at_root := np.flatnonzero(point == tree.n_nodes - 1)).size:
        raise InputError(
            f"The tip {tree.tips[at_root[0]]} lies at the root of the tree, so its variance is zero. Give "
            "its branch a length, or root the tree elsewhere."
        )


def check_rooted(tree: Shape) -> None:
    """The tree is not taken for unrooted (see `Tree.is_rooted`)."""
    if not tree.is_rooted:
        raise InputError(
            "The tree looks unrooted: as it was read, its root has three or more children and its tips are "
            'not level. The covariances depend on the root, so choose one: tree.root("outgroup"), '
            "tree.root_at_midpoint(), or tree.keep_root() if it is already in the right place."
        )


def _branches(tree: Shape, chosen: Flags) -> str:
    def describe(node: int) -> str:
        below = tree.tips_below(node)
        first, last = tree.tips[below[0]], tree.tips[below[-1]]
        return first if len(below) == 1 else f"the ancestor of {first} and {last}"

    return listing([describe(node) for node in np.flatnonzero(chosen).tolist()])
