"""The back ends that solve V = R + ZGZ′, and the one function that chooses among them."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from corrteach.solvers.covariance.blocked import Blocked
from corrteach.solvers.covariance.by_site import site_by_site
from corrteach.solvers.covariance.correlated import CorrelatedRows, LatentProcess, Terms
from corrteach.solvers.covariance.dense import MOST_POOLS, Dense, find_pools
from corrteach.solvers.covariance.kronecker import kronecker_for
from corrteach.solvers.covariance.pedigree import Rotated
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.covariance.spectral import diagonalise, rotated_pagel
from corrteach.solvers.covariance.thin import Thin
from corrteach.solvers.covariance.tree import Contrasts, Nested
from corrteach.solvers.covariance.two_way import Side
from corrteach.solvers.covariance.whitened import Reweighted, Whitened
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.families.family import Family
from corrteach.solvers.parameters import Decay, Parameters
from corrteach.solvers.pruning import Forks
from corrteach.solvers.random_effects import Effect
from corrteach.solvers.residuals.correlated import Correlated
from corrteach.solvers.residuals.evolved import Evolved, OnMatrix, OnTree, Pagel
from corrteach.solvers.residuals.independent import Residual

MOST_TIPS_ROTATED = 200
FEW_POOLS = 40


class RandomTerms(Protocol):
    """What the choice depends on. `sides` may be long to work out, and is asked for only if it could help."""

    @property
    def effects(self) -> Sequence[Effect]: ...

    @property
    def decays(self) -> Mapping[int, Decay]:
        """For each term whose correlations fade, its rate. Terms may share one."""

    @property
    def phylogeny(self) -> Forks | None:
        """The tree of the one related term, if the others are nested in its tips."""

    @property
    def sides(self) -> tuple[Side, Side] | None:
        """The terms as Kronecker products, if the rows are the cells of a table."""


def choose_covariance(random: RandomTerms, residual: Residual, family: Family) -> Covariance:
    """The quickest back end that the structure of the model allows."""
    effects, decays = random.effects, random.decays
    parameters = Parameters(effects, [*dict.fromkeys(decays.values()), *residual.parameters], residual.spread)
    if isinstance(residual, Evolved):
        tips = len(residual.names)
        few = isinstance(residual, OnMatrix) or (residual.sets == 1 and tips <= MOST_TIPS_ROTATED)
        if isinstance(residual.process, Pagel) and few and residual.scaled:
            return rotated_pagel(parameters, residual.shared_paths(np.eye(tips)))
        if isinstance(residual, OnTree):
            return Contrasts(parameters, residual)
    if isinstance(residual, Correlated):
        terms = Terms.of(parameters, residual.field.groups)
        if residual.latent:
            blocks = Blocked(Parameters(effects)) if effects else None
            return LatentProcess(parameters, residual, terms, general=blocks)
        return CorrelatedRows(parameters, residual, terms)
    if residual.correlated:
        return Whitened(parameters, residual)
    if not effects:
        return Dense.of(parameters, None, residual, decays)

    general = general_covariance(parameters, random.phylogeny)
    if family is not NORMAL:
        sides = random.sides if family.concave else None
        return (sides and site_by_site(general, *sides)) or general
    if decays or ((residual.parameters or not residual.scaled) and _pooling_pays(general, random)):
        return Dense.of(parameters, general, residual, decays)
    if residual.parameters:
        return Reweighted(parameters, residual, general=general)
    if residual.weights is not None:
        return general.weighted(residual.weights)
    if sides := random.sides:
        return kronecker_for(general, *sides) or general
    many_trees = random.phylogeny and random.phylogeny.n_trees > 1
    shortcut = None if many_trees else diagonalise(general)
    return shortcut or (None if random.phylogeny else Rotated.of(general)) or general


def general_covariance(parameters: Parameters, phylogeny: Forks | None) -> Covariance:
    """A back end that can do everything: for terms that form a tree, that barely meet, or any others."""
    effects = parameters.effects
    may_nest = phylogeny or (len(effects) > 1 and not any(effect.related for effect in effects))
    return (
        (Nested.of(parameters, phylogeny) if may_nest else None) or Thin.of(parameters) or Blocked(parameters)
    )


def _pooling_pays(general: Covariance, random: RandomTerms) -> bool:
    """Whether one dense factorisation beats blocks that are rebuilt for each residual variance."""
    if random.phylogeny:
        return False
    pools = int(find_pools(random.effects).max()) + 1
    if pools > MOST_POOLS:
        return False
    if pools <= max(FEW_POOLS, 2.5 * sum(effect.width for effect in random.effects if effect.related)):
        return True
    layout = Blocked(general.parameters).layout
    return pools <= 2.5 * (layout.n_rest + layout.width)
