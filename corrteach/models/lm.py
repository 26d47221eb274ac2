"""The linear model, for independent rows (chapters 0 and 2).

yᵢ = b₀ + b₁xᵢ + eᵢ,    eᵢ ~ Normal(0, σ²ₑ)
"""

from typing import Any

from corrteach.design import build_design
from corrteach.models.parts.methods import LeastSquares
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import NO_RANDOM_EFFECTS
from corrteach.models.parts.responses import (
    check_no_random_terms,
    check_single_column,
    check_spare_rows,
    weighted,
    with_weights,
)
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.families.continuous import NORMAL


@repeatable
def lm(formula: str, data: Any, *, weights: Any = None) -> Fit:
    """Fit y = Xβ + e with independent errors e ~ N(0, σ²), by least squares.

    The residual variance is the sum of squared residuals over n − p, and the t-tests have n − p degrees of
    freedom. `weights` names a column w, for rows whose variance is σ²/w. Example: `lm("GROUSE ~ WIND", d)`.
    """
    table, extra = with_weights(data, formula, weights)
    design, residual = weighted(build_design(formula, table, extra=extra), extra)
    check_no_random_terms(design, "lm", "lmm")
    check_single_column(design, "lm")
    check_spare_rows(design)
    return Fit.of(Model(design, NORMAL, NO_RANDOM_EFFECTS, residual, LeastSquares(), name="Linear model"))
