"""What a residual is, and those whose rows are independent: alike, weighted, or with known variances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.families.family import Family
from corrteach.solvers.fixed_effects import Predictors, least_squares
from corrteach.solvers.linalg import Sets
from corrteach.solvers.parameters import SD, Parameter, StandardDeviation, Truth


@dataclass(frozen=True, eq=False)
class Residual:
    """R = I. Any other residual is a subclass, whose `parameters` are the last coordinates of θ."""

    correlated = False  # whether R has anything off its diagonal
    latent = False  # whether e is added to the linear predictor, and not to the mean

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def weights(self) -> Floats | None:
        """1/diag(R) as (1, rows), if R is diagonal and known, and is not I."""
        return None

    @property
    def known(self) -> dict[str, Floats]:
        """What the user gave of each row's precision: its "weights", or its "sampling" variances."""
        return {}

    @property
    def scaled(self) -> bool:
        """Whether σ² is estimated. If not, the solver works in multiples of `unit`, and σ² is 1 in those."""
        return True

    @property
    def unit(self) -> float:
        return 1.0

    @property
    def spread(self) -> float:
        """About how large the SDs of the random terms may be, in the solver's units."""
        return 1.0

    @property
    def keys(self) -> set[str]:
        """Names for what is estimated here. A nested model has a subset of them."""
        return set()

    @property
    def sets(self) -> int:
        """How many data sets have an R of their own; 1 if all share it."""
        return 1

    def take(self, sets: Sets) -> Self:
        return self

    def for_design(self, design: Design) -> Self:
        """The same residual for a design with the same rows and other predictors."""
        return self

    def variances(self, theta: Floats, rows: Sets = slice(None)) -> Floats:
        """diag(R) for θ (sets, K), in a shape that broadcasts to (sets, rows)."""
        return np.ones((1, 1)) if self.weights is None else 1 / self.weights[:, rows]

    def whiten(self, theta: Floats, columns: Floats) -> tuple[Floats, Floats]:
        """log|R|, and the columns (sets, size, rows) times the inverse of a root of R. They are used up."""
        variances = np.broadcast_to(self.variances(theta), columns[:, 0].shape)
        return np.log(variances).sum(1), columns / np.sqrt(variances)[:, None]

    def solve(self, theta: Floats, by_row: Floats) -> Floats:
        """R⁻¹·t, for t (sets, rows)."""
        return by_row / self.variances(theta)

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The `variances` and `theta` that the user sees, where σ² is `scale`."""
        return {"residual": scale}, {}

    def row_variances(self, truth: Truth) -> Floats:
        """The variance of each row's e, in the user's units and a shape that broadcasts to (sets, rows)."""
        return truth.variances["residual"][:, None] * self.variances(np.empty((1, 0)))

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        """The variance of e in new rows, for one fit."""
        return truth.variances["residual"]

    def draw(self, rng: np.random.Generator, mean: Floats, family: Family, truth: Truth) -> Floats:
        """New responses around these means (sets, rows)."""
        if family is not NORMAL:
            if mean.max() > 1e15:
                raise InputError("These parameters give means above 1e15, which are too large to simulate.")
            return family.given(truth.theta).draw(rng, mean, self.weights)
        noise = rng.standard_normal(mean.shape)
        noise *= np.sqrt(self.row_variances(truth))
        noise += mean
        return noise

    def why_not_nested(self, reduced: "Residual") -> str | None:
        """What keeps this residual from reducing to the other, where `keys` cannot tell."""
        return None

    def boundary_note(self, truth: Truth) -> str | None:
        """What it means, if one fit has a parameter of R at the end of its range."""
        return None


@dataclass(frozen=True, eq=False)
class Weighted(Residual):
    """R = diag(1/w): row i is as precise as the mean of wᵢ observations. These are R's `weights`."""

    given: Floats
    column: str

    @property
    def weights(self) -> Floats:
        return self.given[None]

    @property
    def known(self) -> dict[str, Floats]:
        return {"weights": self.given}

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        """Weights have no natural unit, so none can be assumed for a new row."""
        weights = np.asarray(pd.to_numeric(new.source.get(self.column, np.nan), errors="coerce"), float)
        if not (weights > 0).all():
            raise InputError(
                f"How far a new row may stray depends on its weight. Give each a {self.column!r} above 0 "
                "(1 for a single measurement, if the rows fitted are means), or predict the mean alone, "
                'with random=False and interval="confidence".'
            )
        return truth.variances["residual"] / weights


@dataclass(frozen=True, eq=False)
class Known(Residual):
    """R = diag(v) + σ²ₑI, for known sampling variances v. Unless it is `estimated`, σ²ₑ is zero."""

    sampling: Floats
    estimated: bool
    design: Design

    scaled = False

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (StandardDeviation("residual"),) if self.estimated else ()

    @property
    def weights(self) -> Floats | None:
        return None if self.estimated else 1 / self._in_units

    @property
    def known(self) -> dict[str, Floats]:
        return {"sampling": self.sampling}

    @cached_property
    def unit(self) -> float:
        """A typical sampling SD."""
        return float(np.mean(1 / self.sampling[self.sampling > 0]) ** -0.5)

    @property
    def spread(self) -> float:
        design = self.design
        residuals = least_squares(Predictors(design.X[:1]), design.y - design.offset[:1])[1]
        return float(np.fmax(np.sqrt(np.mean(residuals**2)) / self.unit, 1.0))

    @property
    def keys(self) -> set[str]:
        return {"residual"} if self.estimated else set()

    def for_design(self, design: Design) -> Self:
        return replace(self, design=design)

    def variances(self, theta: Floats, rows: Sets = slice(None)) -> Floats:
        return self._in_units[:, rows] + (SD.variance(theta[:, -1:]) if self.estimated else 0)

    def describe(self, theta: Floats, scale: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        return {"residual": scale * SD.variance(theta[:, -1])} if self.estimated else {}, {}

    def row_variances(self, truth: Truth) -> Floats:
        return self.sampling + self.new_variances(truth, self.design)[:, None]

    def new_variances(self, truth: Truth, new: Design) -> Floats:
        """That of a new true effect, without its sampling error."""
        return truth.variances.get("residual", np.zeros(1))

    @cached_property
    def _in_units(self) -> Floats:
        """The sampling variances in the solver's units. Zero becomes a number too small to matter."""
        return np.maximum(self.sampling[None] / self.unit**2, 1e-9)
