"""Phylogenetic generalised least squares, for one row for each species (chapter 3).

    y = b₀ + b₁x + e,    e ~ Normal(0, σ²V),    b̂ = (X′V⁻¹X)⁻¹X′V⁻¹y

With Bᵢⱼ the length of the path that species i and j share, and dᵢⱼ the distance between them:

    Brownian motion       V = B
    Pagel's λ             V = λB + (1 − λ)·diag(B)
    Ornstein–Uhlenbeck    Vᵢⱼ = exp(−α·dᵢⱼ)·(1 − exp(−2α·Bᵢⱼ))/(2α)
"""

from dataclasses import replace
from typing import Any

import numpy as np

from corrteach.arguments import check_flag, choose
from corrteach.design import Design, as_table, with_column
from corrteach.errors import InputError
from corrteach.models.from_r import explains_arguments
from corrteach.models.parts.methods import NormalLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import NO_RANDOM_EFFECTS
from corrteach.models.parts.responses import check_single_column, check_spare_rows
from corrteach.models.parts.species import check_some_history, evolved
from corrteach.models.pooling import Pooled, on_one_or_many
from corrteach.models.results import Fit
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.fixed_effects import Predictors, least_squares
from corrteach.solvers.residuals.evolved import MeasurementErrors, OrnsteinUhlenbeck, Pagel, Process

PROCESSES = {"lambda": Pagel(), "BM": Process(), "OU": OrnsteinUhlenbeck()}


@explains_arguments
def pgls(
    formula: str,
    data: Any,
    tree: Any,
    model: str = "lambda",
    species: str | None = None,
    reml: bool = False,
    *,
    se: Any = None,
    unmatched: str = "refuse",
) -> Fit | Pooled:
    """Fit y = Xβ + e to one row for each species, where e evolved along the tree: Cov(e) = σ²·V.

    With B the path lengths that species share and d the distances between them, V is B for `model="BM"`,
    λB + (1 − λ)diag(B) for "lambda", and exp(−αd)(1 − exp(−2αB))/(2α) for "OU". The t-tests have n − p
    degrees of freedom. `species` names the column that is matched to the tips; by default the table's index
    is. `unmatched="drop"` leaves out species that the tree lacks. A list of trees gives a `Pooled` fit.
    A labelled matrix B can stand in for the tree.

    `se` names a column with the standard error of each species' response, which adds diag(se²) to Cov(e).
    """
    if isinstance(model, str) and model not in PROCESSES and model in getattr(data, "columns", ()):
        raise InputError(f'The fourth argument is the model of evolution. Write species="{model}".')
    process = PROCESSES[choose("model", model, PROCESSES)]
    method = NormalLikelihood(check_flag("reml", reml), "residual")
    table = data
    errors: list[str] = []
    if se is not None:
        table, *errors = with_column(as_table(data), se, "se")

    def fit(one: Any) -> Fit:
        design, residual, notes = evolved(formula, table, one, process, species, unmatched, "pgls", errors)
        check_single_column(design, "pgls")
        check_spare_rows(design)
        if errors:
            residual = replace(residual, errors=_measurement_errors(design, errors[0]))
        if process.parameters:
            check_some_history(residual, 'lm, or model="BM"')
        title = f"Phylogenetic regression ({process.title}, {{method}})"
        return Fit.of(Model(design, NORMAL, NO_RANDOM_EFFECTS, residual, method, name=title, notes=notes))

    return on_one_or_many(fit, tree)


def _measurement_errors(design: Design, column: str) -> MeasurementErrors:
    se = np.array(design.numbers(column), float).ravel()
    if (se < 0).any():
        row = int(se.argmin())
        raise InputError(
            f"A standard error cannot be negative, but {column} is {se[row]:g} in row {design.index[row]!s}. "
            "Correct it; a species with an empty one is left out."
        )
    residuals = least_squares(Predictors(design.X), design.y - design.offset)[1]
    return MeasurementErrors(se**2, float(np.sqrt(np.mean(residuals**2))))
