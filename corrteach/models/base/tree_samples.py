"""One tree for all data sets, or a sample with a tree for each, made ready for a model.

Models that sweep along the tree take a whole sample at once (`stacked_forks`). Those that need its matrix are
built anew for each tree (`OneTreeAtATime`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from corrteach.arguments import listing
from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.models.base.estimates import Estimates, Truth
from corrteach.models.base.model import Model
from corrteach.solvers.families import Link
from corrteach.solvers.forks import Forks, pair_up, resolve
from corrteach.solvers.stacks import take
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


def is_sample(given: Any) -> bool:
    """Whether this holds several trees: a list, or toytree's MultiTree."""
    return isinstance(given, list | tuple) or type(given).__name__ == "MultiTree"


def tree_list(given: Any) -> list[Tree]:
    if is_tree(given):
        return [as_tree(given)]
    if isinstance(given, str) or not (is_sample(given) or isinstance(given, Sequence)) or not len(given):
        raise InputError("Give the trees as a list with at least one in it, such as read_trees returns.")
    return [as_tree(one) for one in given]


def forks_for(tree: Tree, tips: Ints) -> Forks:
    """The tree of these tips, in this order, checked and ready to be swept."""
    tree, tips = _cut_down(tree, tips)
    return Forks.of_tree(tree.parent, tree.length, tips)


def stacked_forks(given: Any, names: Sequence[Any]) -> Forks:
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
            tree, tips[j] = _cut_down(sample[j], tips[j])
        except InputError as error:
            raise InputError(f"Tree {j + 1} of {len(sample):,}: {error}") from None
        children[j], length[j] = resolve(tree.parent, tree.length, n)
    return Forks.of_trees(children, length, tips)


def _cut_down(tree: Tree, tips: Ints) -> tuple[Tree, Ints]:
    """A checked tree with no other tips and no node of one child, and the tips' numbers in it."""
    if len(tips) < tree.n_tips or np.bincount(tree.parent[:-1])[tree.n_tips :].min() < 2:
        tree, tips = tree.take(tips), np.arange(len(tips))
    # Two tips of one name would have made the match ambiguous, so the names need no check.
    check_branch_lengths(tree)
    check_rooted(tree)
    check_distinguishable_tips(tree)
    return tree, tips


@dataclass(frozen=True, eq=False)
class OneTreeAtATime(Model):
    """Any model with a tree for each data set, built anew for each: `build(model, tree)`."""

    model: Model
    trees: Sequence[Tree]
    build: Callable[[Any, Tree], Model]

    @property
    def title(self) -> str:
        return self.model.title

    @property
    def link(self) -> Link:
        return self.model.link

    @property
    def measure(self) -> str:
        return self.model.measure

    @property
    def is_reml(self) -> bool:
        return self.model.is_reml

    @property
    def no_likelihood(self) -> str | None:
        return self.model.no_likelihood

    @property
    def random_keys(self) -> set[str]:
        return self.model.random_keys

    @property
    def batch_size(self) -> int:
        return 1

    @property
    def sets(self) -> int:
        return max(self.model.sets, len(self.trees))

    def n_parameters(self, estimates: Estimates) -> int:
        return self.model.n_parameters(estimates)

    def by_ml(self) -> Self:
        return replace(self, model=self.model.by_ml())

    def with_design(self, design: Design) -> Self:
        return replace(self, design=design, model=self.model.with_design(design))

    def with_trees(self, trees: Sequence[Any]) -> Model:
        return self.model.with_trees(trees)

    def check_response(self, y: Floats) -> None:
        self.model.check_response(y)

    def observed(self, y: Floats) -> Floats:
        return self.model.observed(y)

    def solve(self, y: Floats, sets: slice) -> Estimates:
        return self.alone(sets.start).solve(y, slice(0, 1))

    def random_values(self, y: Floats, estimates: Estimates, sets: slice) -> Floats:
        return self.alone(sets.start).random_values(y, estimates, slice(0, 1))

    def random_effects(self, y: Floats, estimates: Estimates, sets: slice) -> dict[str, Floats]:
        return self.alone(sets.start).random_effects(y, estimates, slice(0, 1))

    @property
    def random_levels(self) -> dict[str, pd.Index]:
        return self.model.random_levels

    def draw(self, rng: np.random.Generator, count: int, truth: Truth) -> Floats:
        return np.concatenate([self.alone(j).draw(rng, 1, truth.of_set(j)) for j in range(count)])

    def alone(self, j: int) -> Model:
        """The model of one data set."""
        design, own = self.design, slice(j, j + 1)
        terms = tuple(replace(term, values=take(term.values, own)) for term in design.random)
        design = replace(design, X=take(design.X, own), offset=take(design.offset, own), random=terms)
        return self.build(self.model.with_design(design), self.trees[j % len(self.trees)])
