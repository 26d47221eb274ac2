"""Residuals whose SD follows a formula: log SDᵢ = log σ + zᵢ′γ."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.solvers.linalg import Sets, take, times
from corrteach.solvers.parameters import Parameter, Truth
from corrteach.solvers.residuals.independent import Residual


@dataclass(frozen=True, eq=False)
class Unequal(Residual):
    """R = diag(exp(2z′γ)) times the `base`, which may have weights. σ² is the variance where z = `origin`.

    The search runs on z less its `mean`, times `back`: columns that are uncorrelated, with variance 1.
    """

    base: Residual
    names: tuple[str, ...]
    z: Floats  # (sets, rows, columns)
    offset: Floats
    origin: Floats
    mean: Floats
    back: Floats

    @classmethod
    def of(cls, base: Residual, design: Design) -> Self:
        own = design.submodels["dispersion"]
        z = own.X[0, :, 1:]
        mean, back = z.mean(0), np.linalg.inv(np.linalg.qr((z - z.mean(0)) / np.sqrt(len(z)), mode="r"))
        origin = np.where(
            (np.abs(mean) > 10 * z.std(0)) & (z.min(0) * z.max(0) > 0), mean, 0
        )  # such as years
        names = tuple(f"dispersion: {name}" for name in own.columns[1:])
        return cls(base, names, own.X[..., 1:], own.offset, origin, mean, back)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(map(Parameter, self.names))

    @property
    def known(self) -> dict[str, Floats]:
        return self.base.known

    @property
    def keys(self) -> set[str]:
        return {name.replace("|", " or ") for name in self.names}

    @property
    def sets(self) -> int:
        return max(len(self.z), len(self.offset))

    def take(self, sets: Sets) -> Self:
        return self if self.sets == 1 else replace(self, z=take(self.z, sets), offset=take(self.offset, sets))

    def for_design(self, design: Design) -> Self:
        own = design.submodels["dispersion"]
        return replace(self, z=own.X[..., 1:], offset=own.offset)

    def variances(self, theta: Floats, rows: Sets = slice(None)) -> Floats:
        log_sd = times(self.z[:, rows] - self.mean, self._slopes(theta)) + self.offset[:, rows]
        return np.exp(2 * log_sd) * self.base.variances(theta, rows)

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        slopes = self._slopes(theta)
        at_origin = scale * np.exp(2 * slopes @ (self.origin - self.mean))
        return {"residual": at_origin}, dict(zip(self.names, slopes.T, strict=True))

    def row_variances(self, truth: Truth) -> Floats:
        return self.base.row_variances(truth) * self._ratios(truth)

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        return self.base.new_variances(truth, new) * self.for_design(new)._ratios(truth)[0]

    def _slopes(self, theta: Floats) -> Floats:
        return theta[:, theta.shape[1] - len(self.names) :] @ self.back.T

    def _ratios(self, truth: Truth) -> Floats:
        terms = (
            (self.z[..., j] - self.origin[j]) * truth.theta[one][:, None] for j, one in enumerate(self.names)
        )
        return np.exp(2 * sum(terms, self.offset))
