"""Arrange the random effects so that most of Z′WZ is block diagonal.

One grouping supplies the blocks. Every effect nested in it lives inside them; the rest, which cross the
blocks, are kept dense. The grouping chosen is the one that leaves the least arithmetic.
"""

import copy
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.solvers.covariance.coupling import Coupling, DenseCoupling, SparseCoupling
from corrteach.solvers.linalg import Scatter, Sets
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.random_effects import Effect, owner_of

MOST_CELLS = 40_000_000  # in the blocks, the dense part and their coupling; a fit holds several copies
SMALL_COUPLING = 100_000
LINK_COST = 8  # cells of a dense coupling that take as long as one link of a sparse one


class Template:
    """Λ(θ) for one block or for the dense part: a fixed pattern, each entry times an entry of some term's T.

    Where Λ is diagonal, the pattern and Λ are vectors. Where it is `copies` of one small matrix along the
    diagonal, they are that matrix.
    """

    def __init__(self, placed: Sequence[tuple[Effect, int, slice]], n_parameters: int) -> None:
        self.is_diagonal = all(effect.width == 1 for effect, _, _ in placed)
        self.copies, self._n_parameters = placed[0][1] if len(placed) == 1 else 1, n_parameters
        self.pattern: Floats
        self.index: Ints
        if self.is_diagonal:
            self.index = np.array([part.start for *_, part in placed]).repeat(
                [copies for _, copies, _ in placed]
            )
            self.pattern = np.ones(len(self.index))
            return
        patterns, indices = [], []
        for effect, copies, part in placed:
            triangle: Floats = np.tri(effect.n_columns)
            index: Ints = np.zeros(triangle.shape, np.intp)
            index[triangle > 0] = np.arange(part.start, part.stop)
            index = np.tile(index, (effect.n_members, effect.n_members))
            for members in reversed(effect.related):
                triangle = np.kron(members.root, triangle)
            patterns += [triangle] * (copies // self.copies)
            indices += [index] * (copies // self.copies)
        self.pattern = patterns[0] if len(patterns) == 1 else block_diag(*patterns)
        self.index = indices[0] if len(indices) == 1 else block_diag(*indices)

    def at(self, theta: Floats) -> Floats:
        """Λ, as (..., 1, size) if it is diagonal, so that it broadcasts against matrices."""
        entries = SD.value(theta).take(self.index, axis=-1)
        return entries[..., None, :] if self.is_diagonal else entries * self.pattern

    def right(self, matrix: Floats, factor: Floats) -> Floats:
        """matrix·Λ."""
        if self.is_diagonal or self.copies == 1:
            return matrix * factor if self.is_diagonal else matrix @ factor
        return (matrix.reshape(*matrix.shape[:-2], -1, len(self.index)) @ factor).reshape(matrix.shape)

    def inner(self, matrix: Floats, factor: Floats) -> Floats:
        """Λ′·matrix·Λ."""
        if self.is_diagonal:
            return matrix * (factor.mT * factor)
        return self.right(self.left(matrix, factor.mT), factor)

    def left(self, matrix: Floats, factor: Floats) -> Floats:
        """Λ·matrix."""
        if self.is_diagonal or self.copies == 1:
            return matrix * factor.mT if self.is_diagonal else factor @ matrix
        by_copy = matrix.reshape(*matrix.shape[:-2], self.copies, -1, matrix.shape[-1])
        return (factor[..., None, :, :] @ by_copy).reshape(matrix.shape)

    def transposed(self, factor: Floats) -> Floats:
        """Λ′."""
        return factor if self.is_diagonal else factor.mT

    def covariance(self, theta: Floats) -> Floats:
        """ΛΛ′."""
        factor = self.at(theta)
        if self.is_diagonal:
            return factor**2 if len(self.index) == 1 else factor**2 * np.eye(len(self.index))
        entries = factor.T.copy()  # with the stack last, since each matrix is tiny
        return np.einsum("ki...,kj...->ij...", entries, entries).T

    def slopes(self, left: Floats, right: Floats, theta: Floats) -> Floats:
        """The derivatives of tr(H·ΛΛ′) in θ for a symmetric H, given HΛ = left′·right."""
        if self.is_diagonal:
            by_entry = np.einsum("bki,bki->bi", left, right)
        else:
            shape = len(theta), -1, len(self.index)
            by_entry = (left.reshape(shape).mT @ right.reshape(shape)).reshape(len(theta), -1)
        return 2 * SD.slope(theta) * self._by_parameter.collect(by_entry)

    @cached_property
    def _by_parameter(self) -> Scatter:
        return Scatter(self.index.reshape(-1, 1), self.pattern.reshape(1, -1, 1), self._n_parameters)


class Layout:
    """Z = [blocks | rest]: `n_blocks` blocks of `width` columns, then `n_rest` dense columns."""

    def __init__(self, parameters: Parameters, groupings: Sequence[tuple[Ints, int]] = ()) -> None:
        self.parameters, effects = parameters, parameters.effects
        plan = cheapest_plan(effects, groupings)
        self.n_blocks, self.width, self.n_rest = plan.n_blocks, plan.width, plan.n_rest
        self.cells = plan.cells
        if self.cells > MOST_CELLS:
            levels = " and ".join(f"{effect.n_groups * effect.n_members:,}" for effect in effects)
            remedy = "Drop a crossed term or a slope, or pool levels."
            if any(effect.related for effect in effects):
                remedy += (
                    " A tree of any size will do if the other terms are nested in its tips. In pglmm, a "
                    "table with one row for nearly every species at every site can be far larger: add rows "
                    "for absences, or leave out the sites that have gaps."
                )
            raise InputError(
                f"Random terms with {levels} levels need matrices of {self.cells:,} cells here; "
                f"the limit is {MOST_CELLS:,}. {remedy}"
            )
        local, values, self.block_template = self._side(effects, plan.inside)
        blocks = Scatter(plan.blocks[:, None] * self.width + local, values, self.n_blocks * self.width)
        self._matrices = {"blocks": blocks, "blocks·blocks": _squares(blocks, local, self.width)}
        if self.n_rest:
            targets, values, self.rest_template = self._side(effects, plan.outside)
            rest = Scatter(targets, values, self.n_rest)
            kind = SparseCoupling if plan.sparse else DenseCoupling
            self.coupling: Coupling = kind(
                plan.blocks, local, targets, (self.n_blocks, self.width, rest.size)
            )
            self._matrices |= {
                "rest": rest,
                "rest·rest": _squares(rest, targets, rest.size),
                "blocks·rest": blocks.pairs(rest, self.coupling.targets, prod(self.coupling.shape)),
            }
        self.shared = all(matrix.shared for matrix in self._matrices.values())

    def __getitem__(self, name: str) -> Scatter:
        """Z of "blocks" or "rest", or the map from weights to a part of Z′WZ, such as "blocks·rest"."""
        return self._matrices[name]

    def take(self, sets: Sets) -> Self:
        if self.shared:
            return self
        part = copy.copy(self)
        part._matrices = {name: matrix.take(sets) for name, matrix in self._matrices.items()}
        return part

    def block_gram(self, weights: Floats) -> Floats:
        """Z′WZ within each block: (sets, blocks, width, width)."""
        return self["blocks·blocks"].collect(weights).reshape(-1, self.n_blocks, self.width, self.width)

    def mixed_gram(self, weights: Floats) -> Floats:
        """Z′WZ between the blocks and the rest, as `coupling` holds it."""
        return self["blocks·rest"].collect(weights).reshape(-1, *self.coupling.shape)

    def rest_gram(self, weights: Floats) -> Floats:
        """Z′WZ within the rest: (sets, rest, rest)."""
        return self["rest·rest"].collect(weights).reshape(-1, self.n_rest, self.n_rest)

    def _side(
        self, effects: Sequence[Effect], numbering: dict[int, tuple[Ints, int]]
    ) -> tuple[Ints, Floats, Template]:
        """Set effects side by side, given each row's group and the number of groups."""
        targets, placed, start = [], [], 0
        for j, (groups, copies) in numbering.items():
            targets.append(start + effects[j].targets(groups))
            placed.append((effects[j], copies, self.parameters.slices[j]))
            start += copies * effects[j].width
        sets = max(len(effect.values) for effect, _, _ in placed)
        values = [effect.values.repeat(sets // len(effect.values), 0) for effect, _, _ in placed]
        template = Template(placed, self.parameters.n_entries)
        return np.concatenate(targets, -1), np.concatenate(values, -1), template


def _squares(Z: Scatter, local: Ints, width: int) -> Scatter:
    """The map from weights to Z′WZ within blocks of `width` columns, among which `local` are a row's."""
    return Z.pairs(Z, Z.targets[:, :, None] * width + local[:, None], Z.size * width)


def cheapest_plan(effects: Sequence[Effect], groupings: Sequence[tuple[Ints, int]] = ()) -> "Plan":
    """With blocks from one of these groupings; by default, from one of the effects' own."""
    own = {id(effect.groups): (effect.groups, effect.n_groups) for effect in effects}
    plans = (Plan(effects, *grouping) for grouping in groupings or own.values())
    return min(plans, key=lambda plan: (plan.cells > MOST_CELLS, plan.cost))


class Plan:
    """Which effects fall inside the blocks of one grouping, and what the arithmetic would cost."""

    def __init__(self, effects: Sequence[Effect], blocks: Ints, n_blocks: int) -> None:
        self.blocks, self.n_blocks = blocks, n_blocks
        self.inside: dict[int, tuple[Ints, int]] = {}
        self.outside: dict[int, tuple[Ints, int]] = {}
        for j, effect in enumerate(effects):
            if effect.groups is blocks:
                self.inside[j] = np.zeros_like(blocks), 1
                continue
            home = owner_of(effect.groups, blocks)
            if np.array_equal(home[effect.groups], blocks):
                order = np.argsort(home, kind="stable")
                rank = np.empty_like(home)
                rank[order] = np.arange(len(home)) - np.searchsorted(home[order], home[order])
                self.inside[j] = rank[effect.groups], int(rank.max()) + 1
            else:
                self.outside[j] = effect.groups, effect.n_groups
        self.width, self.n_rest = (
            sum(copies * effects[j].width for j, (_, copies) in side.items())
            for side in (self.inside, self.outside)
        )
        whole = n_blocks * self.n_rest
        links = len(blocks) * sum(effects[j].n_columns for j in self.outside)  # at most
        self.sparse = whole > max(LINK_COST * links, SMALL_COUPLING)
        pieces = LINK_COST * links if self.sparse else whole
        self.cells = (n_blocks * self.width + (links if self.sparse else whole)) * self.width + self.n_rest**2
        self.cost = (n_blocks * self.width**2 + pieces * (2 * self.width + self.n_rest)) * self.width
        self.cost += self.n_rest**3
