"""Covariances that one rotation makes diagonal for every θ: one variance ratio, balanced designs, λ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Products
from corrteach.solvers.linalg import Sets, inner_products, patternless
from corrteach.solvers.parameters import SD, Parameter, Parameters
from corrteach.solvers.random_effects import Effect

MOST_EFFECTS = 1500  # beyond this the rotation costs more than it saves


@dataclass(frozen=True, eq=False)
class Spectral(Covariance):
    """V = U·diag(d(θ))·U′ in the span of U and the identity outside it.

    `basis` is U (rows, directions), with directions of equal d next to each other; `starts` says where
    each such run begins, and `spectrum(θ)` gives one d for each run.
    """

    basis: Floats
    starts: Ints
    spectrum: Callable[[Floats], Floats]

    @property
    def cells(self) -> int:
        return 4 * len(self.starts)

    def workload(self, rows: int, columns: int) -> tuple[int, int]:
        return super().workload(rows, columns) if self.general else (rows * columns**2, 250_000)

    def take(self, sets: Sets) -> Self:
        return self

    def load(self, columns: Floats) -> Products:
        sets, size, rows = columns.shape
        rotated = (columns.reshape(-1, rows) @ self.basis).reshape(sets, size, -1)
        ends = np.r_[self.starts[1:], rotated.shape[-1]]
        counts = (ends - self.starts).astype(float)
        if len(counts) * 4 < rotated.shape[-1]:
            runs = (rotated[..., start:end] for start, end in zip(self.starts, ends, strict=True))
            inside = np.stack([run @ run.mT for run in runs], 1).reshape(sets, -1, size * size)
        else:
            pairs = (rotated[:, :, None] * rotated[:, None]).reshape(sets, size * size, -1)
            inside = (pairs if len(counts) == pairs.shape[-1] else np.add.reduceat(pairs, self.starts, -1)).mT
        outside = np.zeros((sets, 1, size * size))
        if rotated.shape[-1] < rows:
            outside[:, 0] = inner_products(columns, columns).reshape(sets, -1) - inside.sum(1)

        def products(theta: Floats, live: Ints) -> tuple[Floats, Floats]:
            spectrum = self.spectrum(theta)
            cross = (1 / spectrum) @ inside[live] + outside[live]
            logdet = np.log(spectrum).reshape(-1, len(counts)) @ counts
            return logdet.reshape(theta.shape[:2]), cross.reshape(*theta.shape[:2], size, size)

        return products


def diagonalise(general: Covariance) -> Spectral | None:
    """V = I + Σ σ²ₖ·Gₖ as a `Spectral`, if the Gₖ commute and so share their eigenvectors."""
    effects = general.parameters.effects
    rows, size = len(effects[0].groups), sum(effect.n_groups * effect.width for effect in effects)
    plain = all(effect.values.shape[::2] == (1, 1) for effect in effects)
    related = any(effect.related for effect in effects)
    # Independent groups fall into blocks, which are cheaper unless there are few.
    affordable = size <= (MOST_EFFECTS if related else 200) and rows * size <= 5_000_000
    if not (plain and affordable and (related or len(effects) > 1) and _commute(effects)):
        return None
    unit = np.ones((1, 1, 1))
    roots = [effect.Z.spread(effect.colour(np.eye(effect.Z.size), unit)) for effect in effects]
    # Eigenvectors of a mixture in irrational proportions are eigenvectors of every part.
    mixture = np.concatenate([root * np.exp(-k / 7) for k, root in enumerate(roots)])
    values, vectors = np.linalg.eigh(mixture @ mixture.T)
    kept = values > 1e-12 * values[-1]
    values = values[kept]
    basis = mixture.T @ (vectors[:, kept] / np.sqrt(values))
    starts = np.flatnonzero(np.r_[True, np.diff(values) > 1e-11 * values[1:]])
    eigenvalues = np.stack([((root @ basis[:, starts]) ** 2).sum(0) for root in roots])
    return Spectral(general.parameters, basis, starts, partial(_sum_of_terms, eigenvalues), general=general)


def _sum_of_terms(eigenvalues: Floats, theta: Floats) -> Floats:
    variances = SD.variance(theta).reshape(-1, len(eigenvalues))
    return (1 + variances @ eigenvalues).reshape(*theta.shape[:-1], -1)


def _commute(effects: Sequence[Effect]) -> bool:
    """Whether GⱼGₖ = GₖGⱼ for all pairs, tried on one vector that has no pattern."""
    unit = np.ones((1, 1, 1))

    def apply(effect: Effect, vectors: Floats) -> Floats:
        return effect.Z.spread(effect.times_covariance(effect.Z.collect(vectors), unit))

    probe = patternless(len(effects[0].groups))[None]
    once = np.concatenate([apply(effect, probe) for effect in effects])
    twice = np.stack([apply(effect, once) for effect in effects])
    return bool(np.abs(twice - twice.swapaxes(0, 1)).max() <= 1e-11 * np.abs(twice).max())


def rotated_pagel(parameters: Parameters, shared: Floats) -> Spectral:
    """λB + (1 − λ)diag(B), which one rotation makes diagonal for every λ."""
    heights = np.diag(shared)
    typical = np.exp(np.log(heights).mean())
    values, vectors = np.linalg.eigh(shared / np.sqrt(np.outer(heights, heights)))
    ends = typical * np.stack([np.maximum(values, 1e-15), np.ones(len(values))])
    basis = vectors * np.sqrt(typical / heights)[:, None]  # its determinant is ±1
    return Spectral(parameters, basis, np.arange(len(values)), partial(_mixture, parameters.others[0], ends))


def _mixture(signal: Parameter, ends: Floats, theta: Floats) -> Floats:
    """Of the eigenvalues at λ = 1 and at λ = 0."""
    share = signal.value(theta).ravel()
    return (np.column_stack([share, 1 - share]) @ ends).reshape(*theta.shape[:-1], -1)
