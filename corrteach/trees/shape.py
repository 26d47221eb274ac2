"""A phylogeny as two arrays: what can be read from them, and the arrays that pruning and rooting give."""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from corrteach.arguments import listing
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError

Array = TypeVar("Array", bound=NDArray[Any])


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


class Shape:
    """The nodes and branches of a `Tree`, without the methods that make new trees."""

    parent: Ints
    length: Floats
    tips: tuple[str, ...]
    _rooted: bool | None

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
        order = read_only(np.argsort(level, kind="stable"))
        ends = np.cumsum(np.bincount(level)).tolist()
        return tuple(order[start:end] for start, end in zip([0, *ends], ends, strict=False))

    @cached_property
    def clade_size(self) -> Ints:
        """The number of tips below each node."""
        return read_only(self.count_below(np.arange(self.n_tips)))

    @cached_property
    def clade_start(self) -> Ints:
        """Where the tips of each node begin in `drawing_order`; for a tip, its own place."""
        start, size = [0] * self.n_nodes, self.clade_size.tolist()
        for node in range(self.n_nodes - 1, self.n_tips - 1, -1):
            place = start[node]
            for child in self.children[node]:
                start[child] = place
                place += size[child]
        return read_only(np.array(start, dtype=np.intp))

    @cached_property
    def drawing_order(self) -> Ints:
        """The tips in an order that keeps every clade together. For a tree as read, it is 0, 1, 2, ..."""
        return read_only(np.argsort(self.clade_start[: self.n_tips]))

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
        return read_only(self.sum_from_root(self.length))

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


def prune(tree: Shape, keep: Ints) -> tuple[Ints, Floats]:
    """The tree that joins the tips `keep`, numbered in that order, without nodes that have one child."""
    occupied = tree.count_below(keep) > 0 if len(keep) < tree.n_tips else np.ones(tree.n_nodes, dtype=bool)
    is_fork = np.bincount(tree.parent[:-1][occupied[:-1]], minlength=tree.n_nodes) > 1
    forks, above, length = np.flatnonzero(is_fork), tree.parent.tolist(), tree.length.tolist()
    for node in np.flatnonzero((occupied & ~is_fork[tree.parent])[: forks[-1]])[::-1].tolist():
        length[node] += length[above[node]]
        above[node] = above[above[node]]
    kept = np.concatenate([keep, forks])
    return _renumber(kept, np.array(above), np.array(length))


def reroot(tree: Shape, node: int, distance: float) -> tuple[Ints, Floats]:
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


def outgroup_branch(tree: Shape, outgroup: Ints) -> tuple[int, float]:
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


def midpoint_branch(tree: Shape) -> tuple[int, float]:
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
