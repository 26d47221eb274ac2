"""A phylogeny as two arrays: what can be read from them, and the ways to make another tree from it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from corrteach.arguments import check_count, check_number, listing, one_or_many
from corrteach.arrays import Flags, Floats, Ints
from corrteach.errors import InputError
from corrteach.text import read_text
from corrteach.trees import newick
from corrteach.trees.names import match_tips

Array = TypeVar("Array", bound=NDArray[Any])
# A branch shorter than this share of the tree's height is lost in rounding.
NEGLIGIBLE = 1e-12


class Tree:
    """A rooted tree that never changes: every method returns a new one.

    The tips are nodes 0 to n − 1, every child has a smaller number than its parent, and the root is last.
    A node may have any number of children.

    Attributes:
        parent: the parent of each node; −1 for the root.
        length: the length of the branch above each node; NaN if it is missing, 0 for the root.
        tips: the names of the tips. Matrices and simulated traits come in this order.
    """

    parent: Ints
    length: Floats
    tips: tuple[str, ...]
    _rooted: bool | None

    def __init__(
        self, parent: ArrayLike, length: ArrayLike, tips: Iterable[Any], rooted: bool | None = None
    ) -> None:
        """`rooted` says whether the root is meant; by default that is judged as `is_rooted` describes."""
        try:
            parents, lengths = np.array(parent, dtype=np.intp), np.array(length, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError("A Tree takes arrays of numbers. For text, use Tree.from_newick.") from error
        names = tuple(map(str, tips))
        _check_arrays(parents, lengths, names)
        lengths[-1] = 0.0
        vars(self).update(parent=_read_only(parents), length=_read_only(lengths), tips=names, _rooted=rooted)

    @classmethod
    def unchecked(cls, parent: Ints, length: Floats, tips: tuple[str, ...], rooted: bool | None) -> Tree:
        """A tree from arrays known to be right, which it takes over without copying."""
        tree = cls.__new__(cls)
        vars(tree).update(parent=_read_only(parent), length=_read_only(length), tips=tips, _rooted=rooted)
        return tree

    @classmethod
    def from_newick(cls, text: str, source: str = "the text") -> Tree:
        """The one tree in Newick or NEXUS text. `source` names the text in messages."""
        found = newick.find_trees(text, source)
        if len(found) > 1:
            raise InputError(
                f"There are {len(found):,} trees in {source}. Read them with read_trees, then choose one or "
                "fit the model to all of them."
            )
        return cls(*newick.parse(found[0], source))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Tree cannot be changed. Make a new one with with_lengths or rename.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree.unchecked, (self.parent, self.length, self.tips, self._rooted)

    def __repr__(self) -> str:
        if np.isnan(self.length).any():
            lengths = "no branch lengths" if np.isnan(self.length[:-1]).all() else "branch lengths missing"
        elif self.is_level:
            lengths = f"level at height {self.height:.4g}"
        else:
            lengths = f"heights {self.heights.min():.4g} to {self.height:.4g}"
        rooting = "" if self.is_rooted else ", unrooted"
        return f"<Tree of {self.n_tips:,} tips, {lengths}{rooting}: {listing(self.tips)}>"

    # Shape

    @property
    def n_tips(self) -> int:
        return len(self.tips)

    @property
    def n_nodes(self) -> int:
        """The number of nodes, tips and root included."""
        return len(self.parent)

    @cached_property
    def children(self) -> tuple[tuple[int, ...], ...]:
        """The children of each node, in the order of their first tips."""
        children: list[list[int]] = [[] for _ in range(self.n_nodes)]
        above = self.parent.tolist()
        for node in range(self.n_tips):
            # Climb until an earlier tip has been this way.
            while (parent := above[node]) >= 0:
                children[parent].append(node)
                if len(children[parent]) > 1:
                    break
                node = parent
        return tuple(map(tuple, children))

    @cached_property
    def levels(self) -> tuple[Ints, ...]:
        """The nodes in groups, tips first and root last, with every child in a group before its parent's."""
        level = [0] * self.n_nodes
        for node, parent in enumerate(self.parent[:-1].tolist()):
            if level[parent] <= level[node]:
                level[parent] = level[node] + 1
        order = _read_only(np.argsort(level, kind="stable"))
        ends = np.cumsum(np.bincount(level)).tolist()
        return tuple(order[start:end] for start, end in zip([0, *ends], ends, strict=False))

    @cached_property
    def clade_size(self) -> Ints:
        """The number of tips below each node."""
        return _read_only(self.count_below(np.arange(self.n_tips)))

    @cached_property
    def clade_start(self) -> Ints:
        """Where the tips of each node begin in `drawing_order`; for a tip, its own place."""
        start, size = [0] * self.n_nodes, self.clade_size.tolist()
        for node in range(self.n_nodes - 1, self.n_tips - 1, -1):
            place = start[node]
            for child in self.children[node]:
                start[child] = place
                place += size[child]
        return _read_only(np.array(start, dtype=np.intp))

    @cached_property
    def drawing_order(self) -> Ints:
        """The tips in an order that keeps every clade together. For a tree as read, it is 0, 1, 2, ..."""
        return _read_only(np.argsort(self.clade_start[: self.n_tips]))

    def tips_below(self, node: int) -> Ints:
        """The numbers of the tips that descend from a node."""
        start = self.clade_start[node]
        return self.drawing_order[start : start + self.clade_size[node]]

    def count_below(self, tips: Ints) -> Ints:
        """For each node, how many of these tips descend from it."""
        count = np.bincount(tips, minlength=self.n_nodes).tolist()
        for node, parent in enumerate(self.parent[:-1].tolist()):
            count[parent] += count[node]
        return np.array(count, dtype=np.intp)

    def sum_from_root(self, values: Floats) -> Floats:
        """For each node, the sum of `values` over it and its ancestors."""
        total, above = values.tolist(), self.parent.tolist()
        for node in range(self.n_nodes - 2, -1, -1):
            total[node] += total[above[node]]
        return np.array(total)

    @cached_property
    def depth(self) -> Floats:
        """The distance from the root to each node."""
        return _read_only(self.sum_from_root(self.length))

    @property
    def heights(self) -> Floats:
        """The distance from the root to each tip."""
        return self.depth[: self.n_tips]

    @property
    def height(self) -> float:
        """The distance from the root to the farthest tip."""
        return float(self.heights.max())

    @property
    def is_level(self) -> bool:
        """Whether the tips are equally far from the root (ultrametric), to a file's rounding: 1 in 10,000."""
        return bool(np.ptp(self.heights) <= 1e-4 * self.height)

    @property
    def is_nearly_level(self) -> bool:
        """Whether the heights of the tips, as far as they are known, differ by no more than 1%."""
        heights = self.heights[~np.isnan(self.heights)]
        return not heights.size or bool(np.ptp(heights) <= 0.01 * heights.max())

    @cached_property
    def is_rooted(self) -> bool:
        """False if the root has three or more children and the heights of the tips differ by over 1%.

        That is how programs write a tree whose root they do not know. A [&R] in the file does not count,
        since tree viewers add it to any tree. Transforming keeps the verdict, and so does pruning, unless it
        leaves the tips level: then they show where their root is.
        """
        if self._rooted is not None:
            return self._rooted
        first_fork = np.argmax(self.clade_size == self.n_tips)
        return bool(np.count_nonzero(self.parent == first_fork) < 3) or self.is_nearly_level

    # Branch lengths

    def with_lengths(self, length: ArrayLike) -> Tree:
        """The same tree with other branch lengths: one for each node, or one for all."""
        lengths = np.full(self.n_nodes, length) if np.ndim(length) == 0 else length
        return Tree(self.parent, lengths, self.tips, self.is_rooted)

    def scale(self, height: float = 1.0) -> Tree:
        """The tree stretched so that its farthest tip is `height` from the root."""
        check_number("height", height)
        check_branch_lengths(self)
        if self.height == 0:
            raise InputError("Every branch length is zero. Give the tree Grafen's with tree.grafen().")
        return self._stretched(self.length * (height / self.height))

    def grafen(self, power: float = 1.0) -> Tree:
        """Grafen's (1989) branch lengths: a node stands ((tips below − 1)/(n − 1))^power above the tips."""
        age = grafen_ages(self.clade_size, self.n_tips, power)
        return self._stretched(age[self.parent] - age)

    def transform_lambda(self, lam: float) -> Tree:
        """Pagel's λ: the tree of λB + (1 − λ)diag(B), for shared path lengths B. The tips stay in place."""
        check_number("λ (lam)", lam, 0, 1)
        check_branch_lengths(self)
        if lam == 1:
            return self
        length = lam * self.length
        length[: self.n_tips] += (1 - lam) * self.heights
        return self._stretched(length)

    def transform_ou(self, alpha: float) -> Tree:
        """The tree of exp(−αd)(1 − exp(−2αB))/(2α): Ornstein–Uhlenbeck evolution from a fixed root.

        α = 0 gives the tree back. Larger values also shrink it, which `scale` undoes. The tips must be level:
        otherwise that matrix is in general not the matrix of any tree.
        """
        check_number("α (alpha)", alpha)
        check_branch_lengths(self)
        if alpha > 0 and not self.is_level:
            raise InputError(
                f"The tips are not level (heights {self.heights.min():.6g} to {self.height:.6g}), so no tree "
                "describes their OU covariances. Get the matrix with vcv(tree, alpha=...) instead."
            )
        remembered = np.exp(-2 * alpha * (self.height - self.depth))
        return self._stretched(remembered * ou_variance(self.length, alpha))

    def _stretched(self, length: Floats) -> Tree:
        return Tree.unchecked(self.parent, length, self.tips, self.is_rooted)

    # Tips and root

    def prune(self, keep: Iterable[Any]) -> Tree:
        """The tree of the named tips alone, in the order named. The root moves to their common ancestor."""
        return self.take(self._find(keep))

    def drop(self, tips: Iterable[Any]) -> Tree:
        """The tree without the named tips. The root moves to the common ancestor of the rest."""
        return self.take(np.setdiff1d(np.arange(self.n_tips), self._find(tips)))

    def take(self, tips: Ints) -> Tree:
        """As `prune`, for tips given by their numbers."""
        if len(tips) < 2:
            raise InputError(f"A tree needs two tips or more; this would leave {len(tips)}.")
        if tips.min() < 0 or tips.max() >= self.n_tips or np.bincount(tips).max() > 1:
            raise InputError(f"Tip numbers must be distinct, from 0 to {self.n_tips - 1}.")
        names = tuple(map(self.tips.__getitem__, tips.tolist()))
        pruned = Tree.unchecked(*_prune(self, tips), names, self.is_rooted)
        # Tips that were level already, as Grafen's lengths make them about any root, show nothing.
        shows_root = not self.is_rooted and pruned.is_nearly_level and not self.is_nearly_level
        return pruned.keep_root() if shows_root else pruned

    def rename(self, names: Mapping[str, str] | Iterable[str]) -> Tree:
        """The tree with other names: a dictionary from old to new, or a name for every tip."""
        if isinstance(names, Mapping):
            new = dict(zip(match_tips(self.tips, names).tolist(), names.values(), strict=True))
            names = [new.get(tip, name) for tip, name in enumerate(self.tips)]
        return Tree(self.parent, self.length, names, self._rooted)

    def root(self, outgroup: str | Iterable[str]) -> Tree:
        """The tree rooted halfway along the branch that leads to the outgroup: one tip, or a clade's tips."""
        forks = self._forks_only()
        return forks._rooted_at(*_outgroup_branch(forks, self._find(outgroup)))

    def root_at_midpoint(self) -> Tree:
        """The tree rooted halfway between the two tips that are farthest apart."""
        check_branch_lengths(self)
        forks = self._forks_only()
        return forks._rooted_at(*_midpoint_branch(forks))

    def keep_root(self) -> Tree:
        """The same tree, with its root declared to be in the right place."""
        return Tree.unchecked(self.parent, self.length, self.tips, True)

    def _rooted_at(self, node: int, distance: float) -> Tree:
        return Tree.unchecked(*_reroot(self, node, distance), self.tips, True)._forks_only()

    def _forks_only(self) -> Tree:
        return self.take(np.arange(self.n_tips))

    def _find(self, names: Iterable[Any]) -> Ints:
        found = match_tips(self.tips, one_or_many(names))
        return np.array(list(dict.fromkeys(found.tolist())), dtype=np.intp)

    # Other forms

    def to_newick(self) -> str:
        return newick.write(self.children, self.length, self.tips)

    def write(self, path: str | PathLike[str]) -> None:
        """Save the tree as a Newick file."""
        Path(path).write_bytes((self.to_newick() + "\n").encode())

    def to_toytree(self) -> Any:
        """The tree as a `toytree.ToyTree`, for drawing."""
        import toytree  # takes seconds, and cannot be imported in a browser

        check_branch_lengths(self)
        # toytree draws from the bottom up, and its reader does not take every name.
        upside_down = [children[::-1] for children in self.children]
        toy = toytree.tree(newick.write(upside_down, self.length, [str(tip) for tip in range(self.n_tips)]))
        for node in toy[: self.n_tips]:
            node.name = self.tips[int(node.name)]
        return toy


def read_tree(path: str | PathLike[str]) -> Tree:
    """The tree in a Newick or NEXUS file, whatever its extension. Newick text itself is accepted too."""
    return Tree.from_newick(*_text_and_name(path))


def read_trees(path: str | PathLike[str], burnin: float = 0) -> list[Tree]:
    """Every tree in a Newick or NEXUS file, such as a posterior sample.

    `burnin` leaves out the first trees: a number of them, or a share if it is below 1. If the last tree is
    half written, as when a run was stopped or is still going, it is left out with a warning.
    """
    text, source = _text_and_name(path)
    found = newick.find_trees(text, source)
    if len(found) > 1 and found[-1].is_cut_short:
        warnings.warn(
            f"Tree {len(found):,} of {source}, the last, is half written and left out.", stacklevel=2
        )
        found.pop()
    is_share = isinstance(burnin, float) and 0 < burnin < 1
    skipped = int(burnin * len(found)) if is_share else check_count("burnin, unless a share,", burnin, 0)
    if skipped >= len(found):
        raise InputError(f"A burnin of {burnin} leaves none of the {len(found)} trees in {source}. Lower it.")
    return [
        Tree(*newick.parse(tree, f"tree {number} of {source}"))
        for number, tree in enumerate(found[skipped:], skipped + 1)
    ]


def _text_and_name(path: str | PathLike[str]) -> tuple[str, str]:
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a tree file, not a {type(path).__name__}.")
    if isinstance(path, str) and path.lstrip().startswith("(") and path.rstrip().endswith((";", ")")):
        return path, "the text"
    return read_text(path), str(path)


def as_tree(tree: Any) -> Tree:
    """One of our trees as it is, or a toytree as one of ours."""
    if isinstance(tree, Tree):
        return tree
    if not is_tree(tree):
        several = isinstance(tree, list | tuple)
        advice = "Choose one of them, such as trees[0]." if several else "Read one with read_tree(path)."
        raise InputError(f"Expected a tree, not a {type(tree).__name__}. {advice}")
    nodes = [tree[i] for i in range(tree.nnodes)]
    parent = [node.up.idx for node in nodes[:-1]] + [-1]
    ours = Tree(parent, [node.dist for node in nodes], [node.name for node in nodes[: tree.ntips]])
    if (ours.length[:-1] == 1).all() and np.ptp(ours.heights):
        raise InputError(
            "Every branch of this toytree has length 1, which toytree fills in when a file has no branch "
            "lengths. Read the file with read_tree, and use tree.grafen() if it has none. To keep lengths "
            "of 1, pass read_tree(tree.write())."
        )
    return ours


def is_tree(candidate: Any) -> bool:
    """Whether this is one of our trees or a toytree."""
    return isinstance(candidate, Tree) or any(cls.__name__ == "ToyTree" for cls in type(candidate).__mro__)


def check_branch_lengths(tree: Tree) -> None:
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


def _branches(tree: Tree, chosen: Flags) -> str:
    def describe(node: int) -> str:
        below = tree.tips_below(node)
        first, last = tree.tips[below[0]], tree.tips[below[-1]]
        return first if len(below) == 1 else f"the ancestor of {first} and {last}"

    return listing([describe(node) for node in np.flatnonzero(chosen).tolist()])


def ou_variance(time: Floats, alpha: float) -> Floats:
    """(1 − exp(−2αt))/(2α): the variance that OU evolution of unit rate gains in time t (t, if α = 0)."""
    return -np.expm1(-2 * alpha * time) / (2 * alpha) if alpha > 1e-150 else time


def grafen_ages(clade_size: Ints, n_tips: int, power: float) -> Floats:
    check_number("power", power)
    return np.where(clade_size > 1, ((clade_size - 1) / max(n_tips - 1, 1)) ** power, 0.0)


def _check_arrays(parent: Ints, length: Floats, tips: tuple[str, ...]) -> None:
    if parent.ndim != 1 or parent.shape != length.shape or len(parent) < 2:
        raise InputError(
            f"A tree needs a parent and a length for each node: got {parent.size}, {length.size}."
        )
    if parent[-1] != -1 or (parent[:-1] <= np.arange(len(parent) - 1)).any() or parent.max() >= len(parent):
        raise InputError("Number each node below its parent, and put the root last, with parent -1.")
    childless = np.flatnonzero(np.bincount(parent[:-1], minlength=len(parent)) == 0)
    if len(childless) != len(tips) or childless[-1] != len(tips) - 1:
        raise InputError(
            f"The tree has {len(childless)} tips and {len(tips)} names. The tips must be the first nodes, "
            "with one name each."
        )
    if "" in tips:
        raise InputError(f"Tip number {tips.index('') + 1} has no name. Give every tip one.")
    if np.isinf(length).any():
        raise InputError("A branch length is infinite. Give every branch a finite length.")


def _prune(tree: Tree, keep: Ints) -> tuple[Ints, Floats]:
    """The tree that joins the tips `keep`, numbered in that order, without nodes that have one child."""
    occupied = tree.count_below(keep) > 0 if len(keep) < tree.n_tips else np.ones(tree.n_nodes, dtype=bool)
    is_fork = np.bincount(tree.parent[:-1][occupied[:-1]], minlength=tree.n_nodes) > 1
    forks, above, length = np.flatnonzero(is_fork), tree.parent.tolist(), tree.length.tolist()
    for node in np.flatnonzero((occupied & ~is_fork[tree.parent])[: forks[-1]])[::-1].tolist():
        length[node] += length[above[node]]
        above[node] = above[above[node]]
    kept = np.concatenate([keep, forks])
    return _renumber(kept, np.array(above), np.array(length))


def _reroot(tree: Tree, node: int, distance: float) -> tuple[Ints, Floats]:
    """A new root on the branch above `node`, `distance` from it. The old root must be a fork, and stays."""
    root = tree.n_nodes
    above, length = [*tree.parent.tolist(), -1], [*tree.length.tolist(), 0.0]
    path = [above[node]]
    while above[path[-1]] >= 0:
        path.append(above[path[-1]])
    # Every branch on the way to the old root turns round.
    for lower, upper in zip(path, path[1:], strict=False):
        above[upper], length[upper] = lower, tree.length[lower]
    above[path[0]], length[path[0]] = root, length[node] - distance
    above[node], length[node] = root, distance
    order = np.concatenate([np.setdiff1d(np.arange(root), path), path[::-1], [root]])
    return _renumber(order, np.array(above), np.array(length))


def _outgroup_branch(tree: Tree, outgroup: Ints) -> tuple[int, float]:
    """The middle of the branch that parts the outgroup from the other tips, as a node and a distance."""
    below, others = tree.count_below(outgroup), tree.n_tips - len(outgroup)
    if others == 0:
        raise InputError("The outgroup holds every tip. Name only the tips outside the group of interest.")
    is_outgroup = (below == len(outgroup)) & (tree.clade_size == below)
    is_ingroup = (below == 0) & (tree.clade_size == others)
    # There are two when the root already lies on that branch.
    nodes = np.flatnonzero(is_outgroup | is_ingroup)
    if not nodes.size:
        raise InputError(
            f"No branch parts the outgroup ({listing([tree.tips[tip] for tip in outgroup])}) from the other "
            "tips. Name one tip, or all the tips of a clade."
        )
    node = int(nodes[np.argmax(tree.length[nodes])])
    return node, float(tree.length[nodes].sum() / 2)


def _midpoint_branch(tree: Tree) -> tuple[int, float]:
    """The middle of the longest path between two tips, as a node and a distance above it."""
    # One end of that path is the tip farthest from the root, and the middle lies above it.
    farthest = int(np.argmax(tree.heights))
    ancestral = tree.count_below(np.array([farthest])) > 0
    distance = tree.sum_from_root(np.where(ancestral, -tree.length, tree.length)) + tree.height
    middle = tree.height - distance[: tree.n_tips].max() / 2
    node = farthest
    while tree.parent[node] < tree.n_nodes - 1 and tree.depth[tree.parent[node]] > middle:
        node = int(tree.parent[node])
    return node, float(np.clip(tree.depth[node] - middle, 0, tree.length[node]))


def _renumber(kept: Ints, above: Ints, length: Floats) -> tuple[Ints, Floats]:
    number = np.zeros(len(above), dtype=np.intp)
    number[kept] = np.arange(len(kept))
    parent, length = number[above[kept]], length[kept]
    parent[-1], length[-1] = -1, 0.0
    return parent, length


def _read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array
