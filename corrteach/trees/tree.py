"""A phylogeny: reading one, and the ways to make another from it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from corrteach.arguments import check_count, check_number, listing
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.text import read_text
from corrteach.trees import newick, shape
from corrteach.trees.checks import check_branch_lengths
from corrteach.trees.names import match_tips
from corrteach.trees.shape import Shape, read_only


class Tree(Shape):
    """A rooted tree that never changes: every method returns a new one.

    The tips are nodes 0 to n − 1, every child has a smaller number than its parent, and the root is last.
    A node may have any number of children.

    Attributes:
        parent: the parent of each node; −1 for the root.
        length: the length of the branch above each node; NaN if it is missing, 0 for the root.
        tips: the names of the tips. Matrices and simulated traits come in this order.
    """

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
        vars(self).update(parent=read_only(parents), length=read_only(lengths), tips=names, _rooted=rooted)

    @classmethod
    def unchecked(cls, parent: Ints, length: Floats, tips: tuple[str, ...], rooted: bool | None) -> Tree:
        """A tree from arrays known to be right, which it takes over without copying."""
        tree = cls.__new__(cls)
        vars(tree).update(parent=read_only(parent), length=read_only(length), tips=tips, _rooted=rooted)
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
        pruned = Tree.unchecked(*shape.prune(self, tips), names, self.is_rooted)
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
        return forks._rooted_at(*shape.outgroup_branch(forks, self._find(outgroup)))

    def root_at_midpoint(self) -> Tree:
        """The tree rooted halfway between the two tips that are farthest apart."""
        check_branch_lengths(self)
        forks = self._forks_only()
        return forks._rooted_at(*shape.midpoint_branch(forks))

    def keep_root(self) -> Tree:
        """The same tree, with its root declared to be in the right place."""
        return Tree.unchecked(self.parent, self.length, self.tips, True)

    def _rooted_at(self, node: int, distance: float) -> Tree:
        return Tree.unchecked(*shape.reroot(self, node, distance), self.tips, True)._forks_only()

    def _forks_only(self) -> Tree:
        return self.take(np.arange(self.n_tips))

    def _find(self, names: Iterable[Any]) -> Ints:
        found = match_tips(self.tips, [names] if isinstance(names, str) else names)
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
