"""The linear mixed model, for rows that come in groups (chapters 1 and 6).

    yᵢ = b₀ + b₁xᵢ + u_g[i] + eᵢ,    u_g ~ Normal(0, σ²ᵤ),    eᵢ ~ Normal(0, σ²ₑ)

Rows of one group g share its u, so their covariance is V = σ²ᵤS + σ²ₑI, where S has a 1 for each pair of rows
in the same group. Each further random term adds a matrix to V.
"""

from collections.abc import Mapping
from typing import Any

from corrteach.arguments import check_flag, choose
from corrteach.errors import InputError
from corrteach.models.parts.correlation import Correlation, columns_for, structured
from corrteach.models.parts.identifiability import check_identifiable
from corrteach.models.parts.methods import DDF, NormalLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import mixed_design
from corrteach.models.parts.responses import check_single_column, check_spare_rows, weighted, with_weights
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.families.continuous import NORMAL


@repeatable
def lmm(
    formula: str,
    data: Any,
    reml: bool = True,
    ddf: str = "satterthwaite",
    cov: Mapping[str, Any] | None = None,
    *,
    correlation: Correlation | None = None,
    dispersion: str | None = None,
    weights: Any = None,
    unmatched: str = "refuse",
) -> Fit:
    """Fit y = Xβ + Zu + e, with normal random effects u and errors e ~ N(0, σ²).

    Random terms are lme4's: `(1|g)`, `(x|g)`, `(x||g)`, `(1|g/h)`. Variances are estimated by REML, or by ML
    if `reml=False`. The t-tests take their degrees of freedom from `ddf`, "satterthwaite" or "kenward-roger".
    `cov={"g": tree}` correlates the levels of g as a tree (scaled to a correlation matrix) or a labelled
    matrix says, or by `spatial(coords)` or `ou(tree)`; `unmatched="drop"` leaves out levels that it lacks.
    `weights` names a column w, for rows whose residual variance is σ²/w. The errors are independent and
    equally variable unless `correlation` or `dispersion` says otherwise, as in `gls`.
    """
    reml, ddf = check_flag("reml", reml), choose("ddf", ddf, DDF)
    if ddf == "kenward-roger" and not reml:
        raise InputError(
            'Kenward–Roger tests need a REML fit. Leave out reml=False, or use ddf="satterthwaite".'
        )
    table, extra = with_weights(data, formula, weights)
    instead = "gls" if correlation or dispersion else "lm"
    options = {"extra": [*extra, *columns_for(correlation)], "submodels": {"dispersion": dispersion}}
    design, random, notes = mixed_design(formula, table, cov, unmatched, instead, **options)
    residual, described = structured(*weighted(design, extra), correlation)
    notes += described
    check_single_column(design, "lmm")
    check_spare_rows(design)
    if ddf == "kenward-roger" and (random.rates or residual.parameters):
        raise InputError(
            "Kenward–Roger tests need known correlations. With spatial, ou, ar1 or dispersion=, leave out "
            "ddf=."
        )
    title = "Linear mixed model ({method}, {tests} t-tests)"
    model = Model(design, NORMAL, random, residual, NormalLikelihood(reml, ddf), name=title, notes=notes)
    check_identifiable(model, "the residual variance")
    return Fit.of(model)
