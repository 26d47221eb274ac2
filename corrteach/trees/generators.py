"""Trees made to order: the star, the tree of a nested design, random trees by the thousand, and wrong ones.

Stand n tips in a row, and rank the n − 1 gaps between them at random. Splitting the row at its highest gap,
and each part at its own highest, gives the shape of every random tree: a clade of m tips splits into k and
m − k with k uniform, as under the Yule and birth–death processes and in ape's `rtree`.

`tips` is a number or a list of names. The tips are named t1, t2, ... in drawing order, so neighbours in a
table tend to be relatives. With `size`, the result is a list of that many independent trees, which is much
quicker than drawing them one by one.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corrteach.arguments import check_count, check_memory, check_number, generator
from corrteach.arrays import Floats, Ints, Seed
from corrteach.errors import InputError
from corrteach.trees.covariance import check_unique_tips
from corrteach.trees.names import align_tips
from corrteach.trees.tree import Tree, as_tree, grafen_ages

Tips = int | Iterable[str]
Trees = Any  # one Tree, or with `size` a list of them
NODES_A_CHUNK = 30_000
# Branch lengths for a stack of trees, a row for each, from their parents and clade sizes.
_Lengths = Callable[[np.random.Generator, Ints, Ints], Floats]


def star(tips: Tips, height: float = 1.0) -> Tree:
    """A tree whose tips share no history: its matrix is `height` times the identity."""
    check_number("height", height)
    names = tip_names(tips)
    n = len(names)
    return Tree(np.append(np.full(n, n), -1), np.full(n + 1, height), names, rooted=True)


def from_groups(
    *groups: Iterable[Any], lengths: Sequence[float] | None = None, names: Iterable[Any] | None = None
) -> Tree:
    """The tree of a nested design, with a tip for each row of a table, in the table's order.

    Give one column of labels for each level, the widest first. `lengths` has a branch length for each level
    and a last one for the tips; by default they are equal and sum to 1. With the variances of a mixed model
    as lengths, the tree's matrix is that model's covariance matrix::

        from_groups(d.ROUTE, lengths=[route_variance, residual_variance])

    A label counts within its wider group: plot 1 of one site is not plot 1 of another. Unless `names` are
    given, a tip is named after its groups and its place in them, such as "A.2".
    """
    columns = [_labels(column) for column in groups]
    if len({len(column) for column in columns}) != 1:
        raise InputError("Give one or more columns of group labels, all of the same length.")
    lengths = [1 / (len(columns) + 1)] * (len(columns) + 1) if lengths is None else lengths
    if np.shape(lengths) != (len(columns) + 1,):
        raise InputError(f"Give {len(columns) + 1} lengths: one for each level of groups, one for the tips.")
    for length in lengths:
        check_number("A branch length", length)

    rows = list(zip(*columns, strict=True))
    parent: list[int] = []
    branch: list[float] = []
    keys = rows
    for level in range(len(columns), -1, -1):
        first = len(parent) + len(keys)
        wider = {key: first + i for i, key in enumerate(dict.fromkeys(key[:level] for key in keys))}
        parent += [wider[key[:level]] for key in keys]
        branch += list(lengths)[level : level + 1] * len(keys)
        keys = list(wider)
    if names is None:
        seen = dict.fromkeys(rows, 0)
        names = []
        for row in rows:
            seen[row] += 1
            names.append(".".join([*row, str(seen[row])]))
    return Tree([*parent, -1], [*branch, 0.0], tip_names(names), rooted=True)


def tip_names(tips: int | Iterable[Any]) -> tuple[str, ...]:
    """Names as given, or t1, t2, ... for a number of tips."""
    if isinstance(tips, str) or not isinstance(tips, Iterable):
        n = check_count("The number of tips", tips, 2)
        check_memory(f"A tree of {n:,} tips", 40 * n, "Ask for fewer.")
        return tuple([f"t{i}" for i in range(1, n + 1)])
    names = tuple(map(str, tips))
    n = check_count("The number of tips", len(names), 2)
    check_unique_tips(Tree(np.append(np.full(n, n), -1), np.ones(n + 1), names))
    return names


def _labels(column: Iterable[Any]) -> list[str]:
    import pandas as pd

    if isinstance(column, str | pd.DataFrame) or not isinstance(column, Iterable):
        raise InputError("Give each level of groups as a column of labels: from_groups(d.site, d.route).")
    labels = pd.Series(list(column), dtype=object)
    if labels.isna().any():
        raise InputError(f"Row {labels.isna().argmax() + 1} has no group. Fill it in, or drop the row.")
    return [str(label) for label in labels]


def random_tree(tips: Tips, *, size: int | None = None, seed: Seed = None) -> Trees:
    """A random shape with branch lengths uniform on (0, 1), as ape's `rtree`. The tips are not level."""
    return _draw(tips, size, seed, lambda rng, parent, clade_size: rng.random(parent.shape))


def grafen_tree(tips: Tips, power: float = 1.0, *, size: int | None = None, seed: Seed = None) -> Trees:
    """A random shape of height 1 whose nodes stand ((tips below − 1)/(n − 1))^power above the tips."""

    def lengths(rng: np.random.Generator, parent: Ints, clade_size: Ints) -> Floats:
        return _lengths_from_ages(parent, grafen_ages(clade_size, int(clade_size[0, -1]), power))

    return _draw(tips, size, seed, lengths)


def yule_tree(
    tips: Tips, birth: float = 1.0, *, height: float | None = None, size: int | None = None, seed: Seed = None
) -> Trees:
    """A pure-birth tree: k lineages last an exponential time of rate k·birth, for k from 2 to n.

    `height` stretches every tree to that height.
    """
    return birth_death_tree(tips, birth, 0.0, height=height, size=size, seed=seed)


def birth_death_tree(
    tips: Tips,
    birth: float,
    death: float,
    *,
    height: float | None = None,
    size: int | None = None,
    seed: Seed = None,
) -> Trees:
    """The tree of the n living species of a birth–death process, with a flat prior on its age.

    The origin and the n − 1 splits have the ages of n independent draws from
    P(age < t) = b(1 − e^(−rt))/(b − d·e^(−rt)), with r = b − d (Gernhard 2008). The tree starts at the first
    split. `height` stretches every tree to that height.
    """
    check_number("birth", birth)
    check_number("death", death)
    if birth == 0 or death > birth:
        raise InputError(f"birth must be above 0 and no less than death; they are {birth} and {death}.")
    if height is not None:
        check_number("height", height)

    def lengths(rng: np.random.Generator, parent: Ints, clade_size: Ints) -> Floats:
        n = clade_size[0, -1]
        chance = np.sort(rng.random((len(parent), n)))[:, :-1]
        wait, growth = chance / (birth * (1 - chance)), birth - death
        age = np.zeros(parent.shape)
        age[:, n:] = np.log1p(growth * wait) / growth if growth else wait
        if height is not None:
            age *= height / age[:, -1:]
        return _lengths_from_ages(parent, age)

    return _draw(tips, size, seed, lengths)


def _lengths_from_ages(parent: Ints, age: Floats) -> Floats:
    return age[np.arange(len(age))[:, None], parent] - age


def _draw(tips: Tips, size: int | None, seed: Seed, lengths: _Lengths) -> Trees:
    names, rng = tip_names(tips), generator(seed)
    n, count = len(names), 1 if size is None else check_count("size", size, 0)
    check_memory(f"{count:,} trees of {n:,} tips", count * (4 * n + 60), "Draw them in smaller lots.")
    trees: list[Tree] = []
    chunk = max(1, NODES_A_CHUNK // n)
    for done in range(0, count, chunk):
        parent, clade_size = _shapes(rng, min(chunk, count - done), n)
        length = lengths(rng, parent, clade_size)
        length[:, -1] = 0.0
        trees += [Tree.unchecked(*arrays, names, True) for arrays in zip(parent, length, strict=True)]
    return trees[0] if size is None else trees


def _shapes(rng: np.random.Generator, count: int, n: int) -> tuple[Ints, Ints]:
    """Parents and clade sizes, a row for each tree. The gap of rank r becomes node n + r."""
    wall = 2 * n - 1
    gap_of_rank = rng.random((count, n - 1)).argsort(axis=1) + np.arange(1, count * n, n)[:, None]
    # All trees stand in one row, with a wall between each two that is higher than any gap.
    node = np.full(count * n + 1, wall)
    node[gap_of_rank] = np.arange(n, wall)
    # A clade reaches to the nearest higher gap on either side. The mirror image finds those on the right.
    higher = _nearest_higher_before(np.concatenate([node, node[::-1]]), wall)
    last = len(higher) - 1
    left, right = higher[gap_of_rank], last - higher[last - gap_of_rank]

    parent = np.empty((count, wall), dtype=np.intp)
    parent[:, :n] = np.minimum(node[:-1], node[1:]).reshape(count, n)
    parent[:, n:] = np.minimum(node[left], node[right])
    parent[:, -1] = -1
    clade_size = np.ones_like(parent)
    clade_size[:, n:] = right - left
    return parent, clade_size


def _nearest_higher_before(values: Ints, wall: int) -> Ints:
    before = np.arange(-1, len(values) - 1)
    searching = np.nonzero(values < wall)[0]
    while (searching := searching[values[before[searching]] < values[searching]]).size:
        before[searching] = before[before[searching]]
    return before


def shuffle_tips(
    tree: Tree, mistakes: int = 1, *, largest: int | None = None, size: int | None = None, seed: Seed = None
) -> Trees:
    """The tree with some species in the wrong places; with `size`, a list of such trees.

    Each mistake picks at random a clade of 3 to `largest` tips (by default any, up to the whole tree) and
    deals its species out again among its places. The branches and the order of `tips` stay as they are. With
    one seed, more mistakes add to those made before. A small clade may be dealt as it was, so measure the
    damage with `robinson_foulds`.
    """
    tree, rng = as_tree(tree), generator(seed)
    mistakes = check_count("mistakes", mistakes, 0)
    count = 1 if size is None else check_count("size", size, 0)
    limit = tree.n_tips if largest is None else check_count("largest", largest, 3)
    check_memory(f"{count:,} trees of {tree.n_tips:,} tips", count * 2 * tree.n_nodes, "Ask for fewer.")
    eligible = np.flatnonzero((tree.clade_size >= 3) & (tree.clade_size <= limit))
    starts = tree.clade_start[eligible].tolist()
    clades = [slice(s, s + n) for s, n in zip(starts, tree.clade_size[eligible].tolist(), strict=True)]
    if mistakes and not clades:
        raise InputError(f"The tree has no clade of 3 to {limit} tips to shuffle. Allow larger clades.")

    def wrong_tree() -> Tree:
        species = tree.drawing_order.copy()
        for _ in range(mistakes):
            rng.shuffle(species[clades[int(rng.random() * len(clades))]])
        place = np.arange(tree.n_nodes)
        place[species] = tree.drawing_order
        return Tree.unchecked(tree.parent[place], tree.length[place], tree.tips, tree.is_rooted)

    return wrong_tree() if size is None else [wrong_tree() for _ in range(count)]


def robinson_foulds(tree: Tree, other: Tree | Sequence[Tree], *, rooted: bool = False) -> Any:
    """The number of splits of the tips that are in one tree and not the other; an array for a list of others.

    As in ape's `dist.topo` and phangorn's `RF.dist`, the roots are ignored and both trees' splits count: two
    binary trees are an even distance apart, at most 2(n − 3). `rooted=True` compares clades instead.
    """
    tree = as_tree(tree)
    check_unique_tips(tree)
    # A set of tips is known by the sum of their random 64-bit codes, so the work is linear in the tips.
    codes = np.random.PCG64(0).random_raw(tree.n_tips)
    splits = _splits(tree, codes, rooted)

    def distance(second: Tree) -> int:
        own_codes = codes if second.tips == tree.tips else codes[align_tips(tree.tips, second.tips).argsort()]
        return len(splits ^ _splits(second, own_codes, rooted))

    if isinstance(other, list | tuple):
        return np.array([distance(as_tree(one)) for one in other], dtype=np.intp)
    return distance(as_tree(other))


def _splits(tree: Tree, codes: NDArray[np.uint64], rooted: bool) -> set[int]:
    """Splits that every tree has, such as one tip against the rest, are included: they cancel."""
    sums = codes.tolist() + [0] * (tree.n_nodes - tree.n_tips)
    for node, parent in enumerate(tree.parent[:-1].tolist()):
        sums[parent] += sums[node]
    return set(sums) if rooted else {min(side, sums[-1] - side) for side in sums}
