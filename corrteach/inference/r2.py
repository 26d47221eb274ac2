"""Partial R² from likelihoods."""

from typing import Any

import numpy as np

from corrteach.errors import InputError
from corrteach.inference.lrt import by_ml, check_same_data, is_nested, likelihood_ratio
from corrteach.models.parts.methods import Firth
from corrteach.models.results import Fit, Results


def r2(full: Results, reduced: Results) -> Any:
    """What the full model explains of all that the reduced one leaves: 1 − exp(−2Δℓ/n) (Ives 2019).

    Leave out a predictor for its partial R², or the tree or random terms (`lm`, `glm`) for theirs. REML fits
    are refitted by ML. For a discrete response the result is divided by its largest possible value,
    1 − exp(2ℓ/n) with the reduced model's ℓ (Nagelkerke 1991). Two sets of refits give an array.
    """
    check_same_data([full, reduced])
    if full.n_parameters < reduced.n_parameters:
        raise InputError(
            f"The first model must be the larger one, but {full.formula} has {full.n_parameters} parameters "
            f"and {reduced.formula} has {reduced.n_parameters}. Swap them."
        )
    if isinstance(full.model.method, Firth):
        raise InputError("r2 needs likelihoods with no penalty. Fit both models without firth=True.")
    full, reduced = by_ml(full), by_ml(reduced)
    gain = likelihood_ratio(full, reduced)
    if not is_nested(full, reduced):  # only then can the larger model be the worse
        gain = gain - likelihood_ratio(reduced, full)
    share = -np.expm1(-gain / full.nobs)
    if full.model.measure == "probability":
        share = share / -np.expm1(2 * reduced.estimates.llf / full.nobs)
    return share.item() if isinstance(full, Fit) else share
