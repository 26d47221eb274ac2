"""The random terms of a mixed model, between the user's names and units and the solvers' arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import combinations, starmap
from math import prod
from operator import iadd
from typing import Any, Self

import numpy as np
import pandas as pd

from corrteach.arrays import Flags, Floats
from corrteach.design import Design, Grouping, RandomTerm
from corrteach.errors import InputError
from corrteach.models.parts.kernels import Kernel
from corrteach.models.parts.related import Fading, Relatives, matched_design, relatives
from corrteach.models.parts.species import forks_for, stacked_forks, tree_list
from corrteach.solvers.covariance import general_covariance
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.covariance.two_way import Side
from corrteach.solvers.linalg import Sets, diagonal, eigen, take
from corrteach.solvers.parameters import Decay, Parameters, Truth
from corrteach.solvers.pruning import Forks
from corrteach.solvers.random_effects import Effect, nesting
from corrteach.trees import Tree, as_tree, is_tree

MOST_PARAMETERS = 80
MOST_PAIRS = 100_000_000


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """Each term's effects are u ~ N(0, scale·A ⊗ BTT′B′); false if there are no terms.

    A says how the levels are `related`, by column. B makes the term's columns orthonormal, and T is the
    solver's factor.
    """

    terms: tuple[RandomTerm, ...] = ()
    related: Mapping[str, Relatives] = field(default_factory=dict)
    most_tips_in_matrix: int = 0  # a larger tree is swept, if the other terms are nested in its tips
    # A tree for each data set: swept all at once for a lone term, and otherwise one model at a time.
    forest: Forks | None = None
    trees: Sequence[Tree] = ()
    sources: Mapping[str, Any] = field(default_factory=dict)  # `cov`, which may know of further levels

    def __bool__(self) -> bool:
        return bool(self.terms)

    def relation(self, term: RandomTerm, part: Grouping) -> Relatives | None:
        """How one column of a term's group is related. As in lme4, only where it is the whole group.

        Beside `(1|g__)`, as in `pglmm`, `(1|g)` is for the same levels taken as independent.
        """
        marked = any(one.related and one.column == part.column for other in self.terms for one in other.parts)
        return self.related.get(part.column) if len(term.parts) == 1 and part.related == marked else None

    @cached_property
    def relatives(self) -> list[list[Relatives | None]]:
        return [[self.relation(term, part) for part in term.parts] for term in self.terms]

    @cached_property
    def sizes(self) -> list[float]:
        """The mean of the diagonal of each term's A."""
        return [prod(one.mean_variance for one in related if one) for related in self.relatives]

    @cached_property
    def effects(self) -> list[Effect]:
        _check_size(self.terms)
        return [self._effect(j, term) for j, term in enumerate(self.terms)]

    @cached_property
    def rates(self) -> dict[str, Decay]:
        """The rate of decay of each column that has `spatial` or `ou`."""
        return {column: one.decay for column, one in self.related.items() if isinstance(one, Fading)}

    @property
    def decays(self) -> dict[int, Decay]:
        """The same by term, in the order of the rates."""
        by_term = list(enumerate(self.relatives))
        return {j: self.rates[name] for name in self.rates for j, of in by_term if self.related[name] in of}

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.effects, [*self.rates.values()])

    @cached_property
    def phylogeny(self) -> Forks | None:
        """The tree of the one related term, if the others are nested in its tips. No matrix is then made."""
        related = [one for of_term in self.relatives for one in of_term if one]
        tree = related[0].tree if len(related) == 1 and related[0].given is None else None
        if tree and tree.n_tips > self.most_tips_in_matrix and nesting(self.effects):
            return self.forest or forks_for(tree, np.arange(tree.n_tips), twins=True)
        return None

    @property
    def sides(self) -> tuple[Side, Side] | None:
        return None

    @property
    def sets(self) -> int:
        trees = self.forest.n_trees if self.forest else len(self.trees)
        return max(1, trees, *(len(term.values) for term in self.terms))

    @property
    def levels(self) -> dict[str, pd.Index]:
        return {key: term.levels.rename(term.group) for term in self.terms for key in variance_keys(term)}

    @property
    def keys(self) -> set[str]:
        """Names for the variances, correlations and rates, which do not depend on how a term is written."""
        keys = {rate.name for rate in self.rates.values()}
        for term in self.terms:
            group = ":".join(sorted(part.column + self._kind(term, part) for part in term.parts))
            pairs = combinations(sorted(term.names), 2)
            keys |= {f"{name}|{group}" for name in (*term.names, *map(",".join, pairs))}
        return keys

    def why_not_nested(self, reduced: "RandomEffects") -> str | None:
        for column, other in reduced.related.items():
            if not (column in self.related and self.related[column].can_be(other)):
                return f"they have different trees or matrices for {column}. Use compare"
        return None

    def at(self, theta: Mapping[str, Floats] | None) -> Self:
        """With the correlations that fade held at the first data set's `theta`, or else at middling rates."""
        held = {
            column: Relatives(rate.correlations(rate.middling if theta is None else theta[rate.name][:1])[0])
            for column, rate in self.rates.items()
        }
        return replace(self, related={**self.related, **held})

    def at_limit(self, theta: Mapping[str, Floats]) -> Flags:
        """Whether any correlation hardly fades, or is as good as absent."""
        rates = self.rates.values()
        return np.any(
            [one.is_flat(theta[one.name]) | one.is_absent(theta[one.name]) for one in rates], axis=0
        )

    def with_trees(self, trees: Sequence[Any]) -> Self:
        _, tree = self._one_tree()
        if self.phylogeny and len(self.terms) == 1:
            return replace(self, forest=stacked_forks(trees, tree.tips, twins=True), sources={})
        return replace(self, trees=tree_list(trees), sources={})

    def of_set(self, j: int) -> Self:
        """With the slopes' values and the tree of one data set."""
        own, related = slice(j, j + 1), dict(self.related)
        if self.trees:
            column, _ = self._one_tree()
            related[column] = related[column].on(self.trees[j % len(self.trees)], column)
        terms = tuple(replace(term, values=take(term.values, own)) for term in self.terms)
        return replace(
            self, terms=terms, related=related, forest=self.forest and self.forest.take(own), trees=()
        )

    def covariances(self, theta: Floats, scale: Floats | float = 1.0) -> list[Floats]:
        """Each term's covariance matrix (sets, columns, columns), in the user's units."""
        factors = zip(self._bases, self.parameters.unpack(theta), strict=True)
        return [root @ root.mT * np.reshape(scale, (-1, 1, 1)) for root in starmap(np.matmul, factors)]

    def describe(self, theta: Floats, scale: Floats | float = 1.0) -> tuple[dict[str, Floats], ...]:
        """Variances keyed like "x|g", correlations keyed like "1,x|g", and rates of decay."""
        variances: dict[str, Floats] = {}
        correlations: dict[str, Floats] = {}
        for term, covariance in zip(self.terms, self.covariances(theta, scale), strict=True):
            variances |= dict(zip(variance_keys(term), diagonal(covariance).T, strict=True))
            for key, j, k in correlation_keys(term):
                correlation = covariance[:, j, k] / np.sqrt(covariance[:, j, j] * covariance[:, k, k])
                correlations[key] = np.clip(correlation, -1, 1)
        rates = {one.name: one.value(theta[:, j]) for j, one in self.parameters.shapes.items()}
        return variances, correlations, rates

    def per_row(self, variances: Mapping[str, Floats]) -> dict[str, Floats]:
        """Each variance times the mean of A's diagonal: what it adds to a row, or for a slope to its x²."""
        sizes = {
            key: size
            for term, size in zip(self.terms, self.sizes, strict=True)
            for key in variance_keys(term)
        }
        return {key: value * sizes.get(key, 1.0) for key, value in variances.items()}

    def draw(self, rng: np.random.Generator, count: int, truth: Truth) -> Floats:
        """Zu for new random effects. The same numbers are drawn whatever the variances, even zero."""
        return reduce(iadd, (self._drawn(j, rng, count, truth) for j in range(len(self.terms))))

    def modes(self, theta: Floats, score: Floats, sets: Sets) -> dict[str, Floats]:
        """The random effects by level, u = Cov(u)·Z′a, from the score a = V⁻¹(y − Xβ) at the mode."""
        modes: dict[str, Floats] = {}
        for j, factor in enumerate(self.parameters.unpack(theta)):
            first_rows = np.unique(self.terms[j].codes, return_index=True)[1]
            shrunk = self.shrunk(j, factor, score, sets)[:, self.effects[j].Z.targets[first_rows]]
            by_level = shrunk @ self._bases[j].T
            modes |= dict(zip(variance_keys(self.terms[j]), np.moveaxis(by_level, -1, 0), strict=True))
        return modes

    def predicted(self, new: Sequence[RandomTerm], theta: Floats, score: Floats) -> Floats:
        """Zu for new rows, from one fit's `modes`."""
        shrunk = (
            self.shrunk(j, factor, score, slice(0, 1))
            for j, factor in enumerate(self.parameters.unpack(theta))
        )
        return reduce(iadd, (self._effect(j, new[j]).Z.spread(u)[0] for j, u in enumerate(shrunk)))

    def with_rows(self, new: Sequence[RandomTerm]) -> Covariance:
        """The covariance of the fitted rows followed by new ones."""
        effects = []
        for j, (old, term) in enumerate(zip(self.effects, new, strict=True)):
            added = self._effect(j, term)
            members = None if old.members is None else np.r_[old.members, added.members]
            values = np.concatenate([old.values, added.values], 1)
            effects.append(
                replace(old, groups=np.r_[old.groups, added.groups], members=members, values=values)
            )
        return general_covariance(Parameters(effects), self.phylogeny)

    def row_variances(self, terms: Sequence[RandomTerm], theta: Floats, scale: Floats | float) -> Floats:
        """The variance among groups of each row's linear predictor, for one fit."""
        total = np.zeros(len(terms[0].codes))
        for term, size, covariance in zip(terms, self.sizes, self.covariances(theta, scale), strict=True):
            total += size * np.einsum("ij,jk,ik->i", term.values[0], covariance[0], term.values[0])
        return total

    def shrunk(self, j: int, factor: Floats, score: Floats, sets: Sets) -> Floats:
        """Cov(u)·Z′a for one term, in the solver's units and at every combination of its levels."""
        effect = self.effects[j]
        pull = effect.Z.take(sets).collect(score)
        if not (effect.related and self.phylogeny):
            return effect.times_covariance(pull, factor)
        forks = self.phylogeny.take(sets)
        sd = np.sqrt(forks.heights)
        return (forks.shared_paths(pull.T / sd) / sd).T * factor[:, 0] ** 2

    def _drawn(self, j: int, rng: np.random.Generator, count: int, truth: Truth) -> Floats:
        term, effect, forks = self.terms[j], self.effects[j], self.phylogeny
        if not (effect.related and forks):
            root = np.linalg.inv(self._bases[j]) @ _root(term, truth)
            return effect.Z.spread(effect.colour(rng.standard_normal((count, effect.Z.size)), root))
        at_tips = forks.walk(rng, count, forks.length)
        at_tips *= np.sqrt(truth.variances[variance_keys(term)[0]] / forks.heights)
        return np.multiply(at_tips.take(term.codes, 0).T, term.values[..., 0], order="C")

    @cached_property
    def _bases(self) -> list[Floats]:
        return [_basis(term.values, size**0.5) for term, size in zip(self.terms, self.sizes, strict=True)]

    def _effect(self, j: int, term: RandomTerm) -> Effect:
        basis, fitted = self._bases[j], self.terms[j]
        values = term.values * basis if len(basis) == 1 else term.values @ basis
        if not any(self.relatives[j]):
            return Effect(term.codes, len(fitted.levels), values)
        numbering = {True: (np.zeros_like(term.codes), 1), False: (np.zeros_like(term.codes), 1)}
        for part, known, related in zip(term.parts, fitted.parts, self.relatives[j], strict=True):
            codes, size = numbering[related is not None]
            numbering[related is not None] = codes * len(known.levels) + part.codes, size * len(known.levels)
        return Effect(
            *numbering[False], values, numbering[True][0], [one for one in self.relatives[j] if one]
        )

    def _kind(self, term: RandomTerm, part: Grouping) -> str:
        return " (related)" if self.relation(term, part) else ""

    def _one_tree(self) -> tuple[str, Tree]:
        known = [(column, one.tree) for column, one in self.related.items() if one.tree]
        if len(known) != 1:
            raise InputError(
                f"trees= is for models with one tree in cov=; this one has {len(known) or 'none'}."
            )
        return known[0]


NO_RANDOM_EFFECTS = RandomEffects()


def mixed_design(
    formula: str,
    table: Any,
    cov: Mapping[str, Any] | None,
    unmatched: str,
    instead: str | None,
    **options: Any,
) -> tuple[Design, RandomEffects, tuple[str, ...]]:
    """The design of an lme4 formula, its random effects, and notes on what `cov` did not match.

    `instead` is the model to use if there is no random term; None if this one will do.
    """
    design, notes = matched_design(formula, table, cov, unmatched, **options)
    if instead and not design.random:
        raise InputError(f"The formula has no random term such as (1|group). Add one, or use {instead}.")
    levels = {term.parts[0].column: term.levels for term in design.random if len(term.parts) == 1}
    if alone := [column for column in cov or {} if column not in levels]:
        raise InputError(
            f"cov= applies to terms such as (1|{alone[0]}), and the formula has none for {alone[0]}."
        )
    for term in design.random:
        for column in (part.column for part in term.parts if part.related):
            if len(term.parts) > 1:
                raise InputError(f"The ending __ in {term.group} is for pglmm. Here it can only stand alone.")
            if column not in (cov or {}):
                raise InputError(
                    f"{column}__ says that the levels of {column} are related, but not how. Give their tree, "
                    f'pedigree or labelled matrix: cov={{"{column}": ...}}.'
                )
    names = [source.parameter for source in (cov or {}).values() if isinstance(source, Kernel)]
    related = {
        column: relatives(source, levels[column], column, shared_name=len(set(names)) < len(names))
        for column, source in (cov or {}).items()
    }
    sources = {column: as_tree(one) if is_tree(one) else one for column, one in (cov or {}).items()}
    return design, RandomEffects(design.random, related, sources=sources), notes


def variance_keys(term: RandomTerm) -> list[str]:
    return [f"{name}|{term.group}" for name in term.names]


def correlation_keys(term: RandomTerm) -> list[tuple[str, int, int]]:
    pairs = combinations(enumerate(term.names), 2)
    return [(f"{first},{second}|{term.group}", j, k) for (j, first), (k, second) in pairs]


def _check_size(terms: Sequence[RandomTerm]) -> None:
    """The search grows as the square of the parameters, and Z′WZ comes from each row's pairs of effects."""
    columns, rows = [len(term.names) for term in terms], len(terms[0].codes) if terms else 0
    count, pairs = sum(size * (size + 1) // 2 for size in columns), rows * sum(columns) ** 2
    if count > MOST_PARAMETERS:
        raise InputError(
            f"The random terms have {count:,} variances and correlations; the limit is {MOST_PARAMETERS}. "
            f"For a factor with many levels, use (1|{terms[columns.index(max(columns))].group}:factor)."
        )
    if pairs > MOST_PAIRS:
        raise InputError(
            f"{rows:,} rows with {sum(columns)} random effects each have {pairs:,} pairs of them; "
            f"the limit is {MOST_PAIRS:,}. Drop a random term or a slope."
        )


def _basis(values: Floats, size: float) -> Floats:
    """Centre and scale a term's columns, so that a slope on the year is as easy as any other."""
    flat = values.reshape(-1, values.shape[-1])
    if flat.shape[1] == 1:
        return np.full((1, 1), 1 / (size * np.sqrt(np.mean(flat**2)) or 1.0))
    return np.linalg.inv(np.linalg.qr(flat, mode="r")) * np.sqrt(len(flat)) / size


def _root(term: RandomTerm, truth: Truth) -> Floats:
    """A square root of the covariance matrix that `truth` gives this term."""
    sd = np.sqrt(np.stack(np.broadcast_arrays(*(truth.variances[key] for key in variance_keys(term))), 1))
    pairs = [(np.nan_to_num(truth.correlations[key]), j, k) for key, j, k in correlation_keys(term)]
    correlation = np.tile(np.eye(len(term.names)), (max([1, *(len(value) for value, _, _ in pairs)]), 1, 1))
    for value, j, k in pairs:
        correlation[:, j, k] = correlation[:, k, j] = value
    values, vectors = eigen(correlation)
    if values.min() < -1e-8:
        raise InputError(f"No random effects of {term.group} can have all of these correlations at once.")
    return sd[:, :, None] * ((vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT)
