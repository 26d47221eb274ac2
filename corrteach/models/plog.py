"""Phylogenetic logistic regression, for a trait that each species has or lacks (chapter 3).

    logit Pr(yᵢ = 1) = b₀ + b₁xᵢ

There is no random effect. Relatives are alike because the trait itself switched between 0 and 1 along the
tree, at rate α (Ives and Garland 2010).
"""

from typing import Any

import numpy as np

from corrteach.errors import InputError
from corrteach.models.from_r import explains_arguments
from corrteach.models.parts.methods import TwoStateLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import NO_RANDOM_EFFECTS
from corrteach.models.parts.species import check_some_history, evolved
from corrteach.models.pooling import Pooled, on_one_or_many
from corrteach.models.results import Fit
from corrteach.solvers.families.binomial import Logistic
from corrteach.solvers.families.family import LOGIT
from corrteach.solvers.residuals.evolved import Switching


@explains_arguments
def plog(
    formula: str, data: Any, tree: Any, species: str | None = None, *, unmatched: str = "refuse"
) -> Fit | Pooled:
    """Fit logit(mean) = Xβ to a binary trait that switched between 0 and 1 along the tree, at rate α.

    A small α means strong phylogenetic signal. Firth's penalty keeps the estimates finite; `llf` and AIC
    leave it out. This is `phyloglm(method = "logistic_MPLE")` of R's phylolm. `species`, `unmatched` and a
    list of trees are as in `pgls`.
    """

    def fit(one: Any) -> Fit:
        design, residual, notes = evolved(formula, data, one, Switching(), species, unmatched, "plog")
        if design.trials is not None or not np.isin(design.y, (0, 1)).all():
            raise InputError(
                f"plog needs one 0 or 1 (or one of two labels) for each species, and {design.response} holds "
                "other values. Use pgls for a continuous trait, or glmm with cov= for counts."
            )
        if not design.columns:
            raise InputError("plog needs at least one coefficient. Keep the intercept in the formula.")
        check_some_history(residual, "glm")
        family, method = Logistic(LOGIT), TwoStateLikelihood()
        title = "Phylogenetic logistic regression (with Firth's penalty)"
        return Fit.of(Model(design, family, NO_RANDOM_EFFECTS, residual, method, name=title, notes=notes))

    return on_one_or_many(fit, tree)
