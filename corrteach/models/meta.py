"""Meta-analysis: a mixed model for estimates whose sampling variances vᵢ are known (chapter 7).

    yᵢ = b₀ + b₁xᵢ + aₛ + uₛ + eᵢ + mᵢ,    mᵢ ~ Normal(0, vᵢ)
    V = σ²_phy·A + σ²_sp·S + σ²ₑ·I + diag(v)

Row i is of species s. The effects a are correlated as the tree says, in A; the effects u are independent, and
S has a 1 for each pair of rows of one species. With neither, row i has the weight 1/(σ²ₑ + vᵢ).
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from corrteach import printing
from corrteach.arguments import check_flag
from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.identifiability import check_identifiable
from corrteach.models.parts.methods import NormalLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import mixed_design
from corrteach.models.parts.responses import check_single_column, check_spare_rows
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.fixed_effects import least_squares
from corrteach.solvers.linalg import Sets, dot, invert, take, times
from corrteach.solvers.residuals.independent import Known

MOST_TIPS_IN_MATRIX = 200  # up to here a matrix is quicker than a sweep for each residual variance


@repeatable
def meta(
    formula: str,
    data: Any,
    vi: str,
    cov: Mapping[str, Any] | None = None,
    residual: bool = True,
    *,
    reml: bool = True,
    unmatched: str = "refuse",
) -> Fit:
    """Fit y = Xβ + Zu + e + m to estimates y whose sampling errors m have the known variances in column `vi`.

    The residual e is real variation among rows, with a variance to estimate; `residual=False` leaves it out.
    Random terms are lme4's. `cov={"g": ...}` correlates the levels of g by a tree (scaled to a correlation
    matrix), a labelled matrix, `spatial(coords)` or `ou(tree)`; `unmatched="drop"` leaves out levels that it
    lacks. Variances are estimated by REML, or by ML if `reml=False`. Tests are z-tests, as in metafor.
    """
    if not isinstance(vi, str):
        raise InputError(
            'vi is the name of the column of sampling variances (squared standard errors), as in vi="v". '
            "Put them in the table first."
        )
    residual, reml = check_flag("residual", residual), check_flag("reml", reml)
    design, random, notes = mixed_design(formula, data, cov, unmatched, None, extra=[vi])
    check_single_column(design, "meta")
    check_spare_rows(design)
    if not design.columns:
        raise InputError("meta needs at least one coefficient. For the overall mean, write y ~ 1.")
    sampling = sampling_variances(design, vi, residual)
    if zeros := int((sampling == 0).sum()):
        notes += (f"{vi} is 0 in {printing.counted(zeros, 'row')}, so QE and I² are undefined.",)
    title = "Common-effect meta-analysis (z-tests)"

    if random or residual:
        title = f"{'Multilevel' if random else 'Random-effects'} meta-analysis ({{method}}, z-tests)"
    random, known = (
        replace(random, most_tips_in_matrix=MOST_TIPS_IN_MATRIX),
        Known(sampling, residual, design),
    )
    model = Model(design, NORMAL, random, known, MetaAnalysis(reml, "z"), name=title, notes=notes)
    check_identifiable(
        model, "the residual variance, which meta adds unless residual=False" if residual else None
    )
    return Fit.of(model)


class MetaAnalysis(NormalLikelihood):
    """ML or REML, and with it the Q statistics."""

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        estimates, columns = super().solve(model, y, sets), model.design.columns
        tested = slice(int(len(columns) > 1 and columns[0] == "Intercept"), None)
        params, covariance = estimates.params[:, tested], estimates.matrices["covariance"][:, tested, tested]
        estimates.extras |= {"qm": dot(params, times(invert(covariance)[0], params))}
        estimates.extras |= self._heterogeneity(model, y, sets)
        return estimates

    def _heterogeneity(self, model: Model, y: Floats, sets: Sets) -> dict[str, Floats]:
        """Cochran's Q = y′Py, and the typical sampling variance (n − p)/tr(P), for weights 1/v alone."""
        assert isinstance(model.residual, Known)
        if not model.residual.sampling.all():
            return dict.fromkeys(("qe", "typical"), np.full(len(y), np.nan))
        predictors, weights = model.predictors.take(sets), 1 / model.residual.sampling[None]
        residuals = least_squares(predictors, y - take(model.design.offset, sets), weights)[1]
        trace = weights.sum() - (predictors.covariance(weights) * predictors.information(weights**2)).sum(
            (1, 2)
        )
        typical = (y.shape[1] - len(model.design.columns)) / trace
        return {"qe": dot(weights * residuals, residuals), "typical": np.broadcast_to(typical, len(y))}


def sampling_variances(design: Design, vi: str, residual: bool) -> Floats:
    sampling = np.array(design.numbers(vi), float).ravel()
    if (sampling < 0).any():
        row = int((sampling < 0).argmax())
        raise InputError(
            f"A sampling variance cannot be negative, but {vi} is {sampling[row]:g} in row "
            f"{design.index[row]!s}. vi= takes squared standard errors; leave an unknown one empty."
        )
    if not sampling.any():
        raise InputError(f"{vi} is 0 in every row. With no sampling error, use lm or lmm.")
    if not (residual or sampling.all()):
        raise InputError(
            f"{vi} is 0 in row {design.index[int(sampling.argmin())]!s}, which with residual=False would "
            "give that row infinite weight. Correct it, or keep the residual."
        )
    return sampling
