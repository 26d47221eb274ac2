"""Rows that are alike when they are close in time or space: as residuals, or through a latent process."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.solvers.families.family import Family
from corrteach.solvers.linalg import Sets
from corrteach.solvers.parameters import SD, Parameter, Share, StandardDeviation, Truth
from corrteach.solvers.residuals.fields import Field, Map, Series
from corrteach.solvers.residuals.independent import Residual


class Locator(Protocol):
    """How a table says when or where each row is."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def by(self) -> tuple[str, ...]: ...

    def locate(self, design: Design) -> tuple[Floats, Ints]:
        """The rows' positions and groups."""

    def check_unmoved(self, design: Design) -> None: ...


@dataclass(frozen=True, eq=False)
class Correlated(Residual):
    """R = D·((1 − nugget)·C + nugget·I)·D, where C is the `field`'s and D² is the diagonal `base`."""

    field: Field
    has_nugget: bool
    base: Residual
    locator: Locator

    correlated = True

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        # With no nugget, two rows at one place would make R singular, as a Gaussian kernel all but does.
        is_smooth = isinstance(self.field, Map) and self.field.power == 2
        least = 0.0 if self.field.gaps.all() and not is_smooth else 1e-8
        nugget = [Share("nugget", least)] if self.has_nugget else []
        return (self.field.fading, *nugget, *self.base.parameters)

    @property
    def known(self) -> dict[str, Floats]:
        return self.base.known

    @property
    def keys(self) -> set[str]:
        return {self.locator.name, *["nugget"] * self.has_nugget} | self.base.keys

    @property
    def sets(self) -> int:
        return self.base.sets

    def take(self, sets: Sets) -> Self:
        return self if self.sets == 1 else replace(self, base=self.base.take(sets))

    def for_design(self, design: Design) -> Self:
        self.locator.check_unmoved(design)
        return replace(self, base=self.base.for_design(design))

    def shape(self, theta: Floats) -> tuple[Floats, Floats]:
        """ρ or the range, and the nugget, at θ."""
        first = theta.shape[1] - len(self.parameters)
        nugget = self.parameters[1].value(theta[:, first + 1]) if self.has_nugget else np.zeros(len(theta))
        return self.field.fading.value(theta[:, first]), nugget

    def variances(self, theta: Floats, rows: Sets = slice(None)) -> Floats:
        return self.base.variances(theta, rows)

    def solve_columns(self, theta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """log|R|, and R⁻¹·columns (sets, columns, rows)."""
        variances = self.variances(theta)
        if variances.size == 1:
            return self.field.solve(*self.shape(theta), columns)
        sd = np.sqrt(variances)[:, None]
        logdet, solved = self.field.solve(*self.shape(theta), columns / sd)
        return logdet + np.log(variances).sum(1), solved / sd

    def solve(self, theta: Floats, by_row: Floats) -> Floats:
        return self.solve_columns(theta, by_row[:, None])[1][:, 0]

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        (value, nugget), (variances, others) = self.shape(theta), self.base.describe(theta, scale)
        own = {self.field.fading.name: value} | ({"nugget": nugget} if self.has_nugget else {})
        return variances, own | others

    def row_variances(self, truth: Truth) -> Floats:
        return self.base.row_variances(truth)

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        return self.base.new_variances(truth, new)

    def draw(self, rng: np.random.Generator, mean: Floats, family: Family, truth: Truth) -> Floats:
        return mean + self.drawn(rng, mean.shape, truth)

    def drawn(self, rng: np.random.Generator, shape: tuple[int, ...], truth: Truth) -> Floats:
        values = self.field.colour(truth.theta[self.field.fading.name], rng.standard_normal(shape))
        if self.has_nugget:
            nugget = truth.theta["nugget"][:, None]
            values = np.sqrt(1 - nugget) * values + np.sqrt(nugget) * rng.standard_normal(shape)
        return values * np.sqrt(self.row_variances(truth))

    def why_not_nested(self, reduced: Residual) -> str | None:
        if not isinstance(reduced, Correlated):
            return None
        own, other = self.field, reduced.field
        if np.array_equal(own.order, other.order) and np.allclose(own.gaps, other.gaps):
            return None
        return "their rows are at different times or places. Use compare"

    def boundary_note(self, truth: Truth) -> str | None:
        fading, nugget = self.field.fading, truth.theta.get("nugget", np.full(1, 0.5))[0]
        value, kind = truth.theta[fading.name], "random walk" if isinstance(self.field, Series) else "trend"
        if nugget == 1 or fading.is_absent(value)[0] or not self.row_variances(truth).any():
            return f"Neighbours are no more alike than other rows, so {fading.name} means nothing here."
        if fading.is_flat(value)[0]:
            return (
                f"The correlation hardly fades within the data, so {fading.name} is at its limit: the "
                f"pattern is like a {kind}. Its variance, and the standard errors of the intercept and of "
                "any mean, are arbitrarily large. Test the slopes with anova."
            )
        return "The nugget is estimated at zero, the end of its range." if nugget <= 1e-8 else None


class Latent(Correlated):
    """The same pattern on the scale of the link, with a variance of its own: η = Xβ + Zu + e."""

    latent = True

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        nugget = [Share("nugget", 0.0)] if self.has_nugget else []
        return (self.field.fading, *nugget, StandardDeviation("latent"))

    def variances(self, theta: Floats, rows: Sets = slice(None)) -> Floats:
        return SD.variance(theta[:, -1:])

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        return {"latent": self.variances(theta)[:, 0]}, super().describe(theta, scale)[1]

    def row_variances(self, truth: Truth) -> Floats:
        return truth.variances["latent"][:, None]

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        return truth.variances["latent"]

    def draw(self, rng: np.random.Generator, mean: Floats, family: Family, truth: Truth) -> Floats:
        return self.base.draw(rng, mean, family, truth)
