"""Traits that evolve along a tree.

Along a branch of length t, x becomes x·exp(−αt) plus normal noise of variance σ²(1 − exp(−2αt))/(2α),
measured from the root's value. At α = 0 that is Brownian motion, of variance σ²t. No matrix is formed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from corrteach.arguments import check_count, check_memory, check_number, checked_level, generator
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.trees.covariance import check_distinguishable_tips, check_tree
from corrteach.trees.names import align_tips, match_tips
from corrteach.trees.tree import NEGLIGIBLE, Tree, as_tree, check_branch_lengths, ou_variance

NUMBERS_A_CHUNK = 250_000


@dataclass(frozen=True, repr=False, eq=False)
class Paths:
    """One history of a trait. Row i of `times` and `values` follows the branch above node i."""

    tree: Tree
    times: Floats
    values: Floats
    at_nodes: Floats

    @property
    def at_tips(self) -> Floats:
        return self.at_nodes[: self.tree.n_tips]

    def __repr__(self) -> str:
        return f"<Paths of a trait along {self.tree!r}>"


def simulate_traits(
    tree: Tree | Sequence[Tree],
    n: int | None = None,
    *,
    lam: float = 1.0,
    alpha: float = 0.0,
    sd: float = 1.0,
    root: float = 0.0,
    seed: Seed = None,
) -> Floats:
    """Trait values at the tips: normal, with mean `root` and covariance sd²·vcv(tree, lam=lam, alpha=alpha).

    The default is Brownian motion. The result has shape (n, tips), or (tips,) without `n`, in the order of
    `tree.tips`. A list of trees with the same tips gives one draw on each, in the order of the first's tips.
    """
    _check_process(lam, alpha, sd, root)
    rng = generator(seed)
    if isinstance(tree, list | tuple):
        if not tree or n not in (None, len(tree)):
            raise InputError(f"A list of trees gives one draw on each; this has {len(tree)}, and n is {n}.")
        return root + sd * _on_many_trees([as_tree(one) for one in tree], lam, alpha, rng)
    tree = as_tree(tree).transform_lambda(lam)
    count = 1 if n is None else check_count("n", n, 0)
    check_memory(f"{count:,} traits of {tree.n_tips:,} tips", count * tree.n_tips, "Draw fewer at a time.")
    traits = np.empty((count, tree.n_tips))
    chunk = max(32, NUMBERS_A_CHUNK // tree.n_nodes)
    for start in range(0, count, chunk):
        rows = traits[start : start + chunk]
        rows[:] = root + sd * _at_nodes(tree, len(rows), alpha, rng)[: tree.n_tips].T
    return traits[0] if n is None else traits


def simulate_paths(
    tree: Tree,
    *,
    lam: float = 1.0,
    alpha: float = 0.0,
    sd: float = 1.0,
    root: float = 0.0,
    steps: int = 200,
    seed: Seed = None,
) -> Paths:
    """One trait with its whole history, in about `steps` steps from the root to the farthest tip.

    It ends on the values that `simulate_traits` gives for the same seed.
    """
    _check_process(lam, alpha, sd, root)
    tree, rng = as_tree(tree).transform_lambda(lam), generator(seed)
    steps = check_count("steps", steps, 1)
    check_memory(f"Paths along {tree.n_nodes:,} branches", 8 * steps * tree.n_nodes, "Use fewer steps.")
    at_nodes = _at_nodes(tree, 1, alpha, rng)[:, 0]
    length, above = tree.length[:-1], tree.parent[:-1]

    # A short branch needs fewer steps, and stands still for the rest.
    needed = np.clip(np.ceil(steps * length / (tree.height or 1.0)), 1, steps)
    elapsed = length * np.minimum(np.arange(steps + 1)[:, None] / needed, 1)
    interval = np.diff(elapsed, axis=0)
    noise = np.sqrt(ou_variance(interval, alpha)) * rng.standard_normal(interval.shape)
    walk = np.vstack([at_nodes[above], noise])
    for step, kept in enumerate(np.exp(-alpha * interval)):
        walk[step + 1] += kept * walk[step]
    # Regressing a free walk on its miss makes it a walk conditioned to end on the node's value.
    covariance = np.exp(-alpha * (length - elapsed)) * ou_variance(elapsed, alpha)
    walk += covariance / np.where(length > 0, covariance[-1], 1.0) * (at_nodes[:-1] - walk[-1])
    return Paths(tree, (tree.depth[above] + elapsed).T, root + sd * walk.T, root + sd * at_nodes)


def ancestral_states(tree: Tree, trait: ArrayLike, *, level: float = 0.95) -> pd.DataFrame:
    """Each ancestor's `estimate` under Brownian motion, with its `se` and limits, from the root outwards.

    `trait` is a Series or dictionary by tip name, or an array in the order of `tree.tips`. An ancestor is
    named after two tips whose last common ancestor it is. `tips` counts its descendants, `depth` is its
    distance from the root, and `node` its number in the tree. The rate is estimated by REML, and the limits
    use t on n − 1 degrees of freedom.
    """
    tree = as_tree(tree)
    check_tree(tree)
    check_distinguishable_tips(tree)
    value, variance = brownian_nodes(tree, trait)
    changes = value[:-1] - value[tree.parent[:-1]]
    rate = np.sum(changes**2 / _positive_lengths(tree)[:-1]) / (tree.n_tips - 1)
    nodes = np.array([node for node in range(tree.n_tips, tree.n_nodes) if len(tree.children[node]) > 1])
    nodes = nodes[np.lexsort((-tree.clade_size[nodes], tree.clade_start[nodes]))]
    first, size = tree.clade_start[nodes], tree.clade_size[nodes]
    tips = np.array(tree.tips)[tree.drawing_order]
    estimate, se = value[nodes], np.sqrt(rate * variance[nodes])
    reach = special.stdtrit(tree.n_tips - 1, (1 + checked_level(level)) / 2) * se
    names = pd.Index(map("{} + {}".format, tips[first], tips[first + size - 1]), name="ancestor of")
    columns = {"estimate": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}
    return pd.DataFrame(columns | {"tips": size, "depth": tree.depth[nodes], "node": nodes}, names)


def brownian_nodes(tree: Tree, trait: ArrayLike) -> tuple[Floats, Floats]:
    """Every node's most likely value, tips included, and its variance given the tips if the rate is 1."""
    check_branch_lengths(tree)
    value = tip_values(tree, trait).tolist() + [0.0] * (tree.n_nodes - tree.n_tips)
    length = _positive_lengths(tree).tolist()
    # Going up, each node gets the estimate from its own descendants, and that estimate's variance.
    variance = [0.0] * tree.n_nodes
    for node in range(tree.n_tips, tree.n_nodes):
        weights = {child: 1 / (length[child] + variance[child]) for child in tree.children[node]}
        variance[node] = 1 / sum(weights.values())
        value[node] = variance[node] * sum(weight * value[child] for child, weight in weights.items())
    for node in range(tree.n_nodes - 2, tree.n_tips - 1, -1):
        pull = variance[node] / (variance[node] + length[node])
        value[node] += pull * (value[tree.parent[node]] - value[node])
        variance[node] = pull * length[node] + pull**2 * variance[tree.parent[node]]
    return np.array(value), np.array(variance)


def _positive_lengths(tree: Tree) -> Floats:
    return np.maximum(tree.length, NEGLIGIBLE * (tree.height or 1.0))


def tip_values(tree: Tree, trait: object) -> Floats:
    """A trait in the order of `tree.tips`, from a Series or dictionary by name or an array in that order."""
    if hasattr(trait, "items"):
        pairs = list(trait.items())
        trait = [pairs[i][1] for i in match_tips([name for name, _ in pairs], tree.tips, source="the trait")]
    try:
        values = np.asarray(trait, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"A trait must be numbers: {error}.") from error
    if values.shape != (tree.n_tips,):
        raise InputError(f"The tree has {tree.n_tips} tips but the trait has shape {values.shape}.")
    if not np.isfinite(values).all():
        tip = tree.tips[np.argmin(np.isfinite(values))]
        raise InputError(f"The trait is missing or infinite for {tip}. Drop such tips from the tree.")
    return values


def _check_process(lam: float, alpha: float, sd: float, root: float) -> None:
    check_number("λ (lam)", lam, 0, 1)
    check_number("α (alpha)", alpha)
    check_number("sd", sd)
    check_number("root", root, -np.inf)


def _at_nodes(tree: Tree, count: int, alpha: float, rng: np.random.Generator) -> Floats:
    """Draws of unit rate from a root at zero, with a row for each node."""
    noise = rng.standard_normal((count, tree.n_nodes)) * np.sqrt(ou_variance(tree.length, alpha))
    values, kept = np.ascontiguousarray(noise.T), np.exp(-alpha * tree.length)[:, None]
    for nodes in tree.levels[-2::-1]:
        values[nodes] += kept[nodes] * values[tree.parent[nodes]]
    return values


def _on_many_trees(trees: list[Tree], lam: float, alpha: float, rng: np.random.Generator) -> Floats:
    tips = trees[0].tips
    traits = np.empty((len(trees), len(tips)))
    n_nodes = np.array([tree.n_nodes for tree in trees])
    for width in np.unique(n_nodes).tolist():
        alike = np.flatnonzero(n_nodes == width)
        chunk = max(64, NUMBERS_A_CHUNK // width)
        for start in range(0, len(alike), chunk):
            rows = alike[start : start + chunk]
            stack = [trees[row] for row in rows.tolist()]
            own_order = {i: align_tips(tips, tree.tips) for i, tree in enumerate(stack) if tree.tips != tips}
            values = _on_stack(stack, lam, alpha, rng)
            for i, order in own_order.items():
                values[i] = values[i, order]
            traits[rows] = values
    return traits


def _on_stack(trees: list[Tree], lam: float, alpha: float, rng: np.random.Generator) -> Floats:
    """One draw on each of several trees with equal numbers of nodes, a node of every tree at a time."""
    length = np.array([tree.length for tree in trees])
    if not length.min() >= 0:
        check_branch_lengths(trees[np.argmin(length.min(axis=1) >= 0)])
    n_tips, width = trees[0].n_tips, trees[0].n_nodes
    above = (np.array([tree.parent for tree in trees]) + width * np.arange(len(trees))[:, None]).T

    def descend(values: Floats, kept: Floats) -> Floats:
        flat = values.reshape(-1)
        for node in range(width - 2, -1, -1):
            values[:, node] += kept[:, node] * flat[above[node]]
        return values[:, :n_tips]

    if lam < 1:
        heights = descend(length.copy(), np.ones_like(length))
        length *= lam
        length[:, :n_tips] += (1 - lam) * heights
    noise = rng.standard_normal(length.shape) * np.sqrt(ou_variance(length, alpha))
    return descend(noise, np.exp(-alpha * length))
