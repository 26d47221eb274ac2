"""Generalised least squares, for rows that are close in time or space, or unequally variable (chapter 8).

y = b₀ + b₁x + e,    e ~ Normal(0, σ²V),    b̂ = (X′V⁻¹X)⁻¹X′V⁻¹y

ar1           Vᵢⱼ = ρ^|tᵢ − tⱼ|
spatial       Vᵢⱼ = exp(−dᵢⱼ/range), or exp(−(dᵢⱼ/range)²)
a nugget      V becomes (1 − nugget)·V + nugget·I
dispersion    Vᵢⱼ is multiplied by sᵢsⱼ, where log sᵢ = γ₁zᵢ
"""

from typing import Any

from corrteach.arguments import check_flag
from corrteach.design import build_design
from corrteach.models.parts.correlation import Correlation, columns_for, structured
from corrteach.models.parts.methods import NormalLikelihood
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
def gls(
    formula: str,
    data: Any,
    correlation: Correlation | None = None,
    dispersion: str | None = None,
    reml: bool = True,
    *,
    weights: Any = None,
) -> Fit:
    """Fit y = Xβ + e, where the errors e may be correlated and may differ in variance.

    `correlation` is `ar1("year", by="site")` or `spatial(["east", "north"])`. `dispersion` is a formula for
    the log of the residual SD, such as `"~ diet"`. Their parameters are estimated by REML, or by ML if
    `reml=False`, and are in `theta`. The t-tests have n − p degrees of freedom, as in nlme, and take those
    parameters as known: report `anova` instead. `weights` names a column w, for variances of σ²/w.
    """
    method = NormalLikelihood(check_flag("reml", reml), "residual")
    table, extra = with_weights(data, formula, weights)
    columns = [*extra, *columns_for(correlation)]
    design = build_design(formula, table, extra=columns, submodels={"dispersion": dispersion})
    check_no_random_terms(design, "gls", "lmm, which takes correlation= and dispersion= too")
    check_single_column(design, "gls")
    residual, notes = structured(*weighted(design, extra), correlation)
    check_spare_rows(design, len(residual.parameters))
    title = "Generalised least squares ({method})"
    return Fit.of(Model(design, NORMAL, NO_RANDOM_EFFECTS, residual, method, name=title, notes=notes))
