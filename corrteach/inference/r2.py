"""R²: of one fit from its variances, or of a part of it from two likelihoods."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.inference.lrt import (
    by_ml,
    check_larger_first,
    check_same_data,
    check_same_precision,
    is_nested,
    likelihood_ratio,
)
from corrteach.inference.tables import check_fit
from corrteach.models.parts.methods import Firth, LeastSquares
from corrteach.models.parts.random_effects import correlation_keys, variance_keys
from corrteach.models.results import Fit, Results
from corrteach.solvers.families.family import LOG, Family
from corrteach.solvers.linalg import times
from corrteach.solvers.residuals.evolved import Evolved
from corrteach.solvers.residuals.independent import Known

LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def r2(full: Results, reduced: Results | None = None) -> Any:
    """Of one fit, the "marginal" and "conditional" R² (Nakagawa, Johnson and Schielzeth 2017).

    They are the shares of the variance on the link scale that the fixed effects explain, alone and with the
    random terms. For `lm` both are the ordinary R². Refits give a row for each data set.

    Of two, what the full model explains of all that the reduced one leaves: 1 − exp(−2Δℓ/n) (Ives 2019).
    Leave out a predictor for its partial R², or the tree or random terms (`lm`, `glm`) for theirs. REML fits
    are refitted by ML. For a discrete response the result is divided by its largest possible value,
    1 − exp(2ℓ/n) with the reduced model's ℓ (Nagelkerke 1991). Two sets of refits give an array.
    """
    if reduced is None:
        check_fit(full, "r2", kind=Results)
        with np.errstate(all="ignore"):
            fixed, random, left = _variances(full)
            shares = np.c_[fixed, fixed + random] / (fixed + random + left)[:, None]
        shares[~full.estimates.converged] = np.nan
        table = pd.DataFrame(shares, columns=["marginal", "conditional"])
        return table.iloc[0].rename("R²") if isinstance(full, Fit) else table
    check_same_data([full, reduced])
    check_same_precision(full, reduced)
    check_larger_first(full, reduced, by=0)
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


def _variances(fit: Results) -> tuple[Floats, Floats, Floats]:
    """Of the fixed effects, of the random terms, and what is left. An effect for each row is of the last."""
    model, estimates, design = fit.model, fit.estimates, fit.model.design
    if isinstance(model.residual, Evolved):
        raise InputError(
            "With one row for each species, the tree's part cannot be split from the residual's. Give r2 a "
            "reduced model too: the same without a predictor for that one's R², or lm or glm for the tree's."
        )
    eta = times(design.X, estimates.params)
    if isinstance(model.method, LeastSquares):
        weights = np.ones(fit.nobs) if model.residual.weights is None else model.residual.weights[0]
        y = fit.responses - design.offset
        total, left = (
            np.average(one**2, 1, weights) for one in (y - np.average(y, 1, weights)[:, None], y - eta)
        )
        return total - left, 0 * left, left
    sizes, random, left = np.atleast_2d(fit.row_variances), np.zeros(len(eta)), np.zeros(len(eta))
    by_key = dict(zip(estimates.variances, sizes.T, strict=True))
    for term, related in zip(design.random, model.random.relatives, strict=True):
        moments, keys = term.values.mT @ term.values / fit.nobs, variance_keys(term)
        added = sum(by_key[key] * moments[:, j, j] for j, key in enumerate(keys))
        for key, j, k in correlation_keys(term):  # Johnson (2014): the mean over rows of z′Σz
            covariance = np.nan_to_num(estimates.correlations[key]) * np.sqrt(
                by_key[keys[j]] * by_key[keys[k]]
            )
            added = added + 2 * covariance * moments[:, j, k]
        (left if len(term.levels) == fit.nobs and not any(related) else random)[:] += added
    if isinstance(model.residual, Known):  # sampling error is no part of what a meta-analysis explains
        return eta.var(1, ddof=1), random, left + by_key.get("residual", 0)
    if model.is_gaussian:
        return eta.var(1, ddof=1), random, left + model.residual.row_variances(estimates).mean(1)
    family, random, stretch = model.family_at(estimates), random + by_key.get("latent", 0), 1.0
    if family.has_own_mean:  # on the link scale of the whole mean, zeros included
        eta, nudged = (model.link.of(family.mean(eta + step)) for step in (0, 1e-5))
        stretch = (((nudged - eta) / 1e-5) ** 2).mean(1)
    return eta.var(1, ddof=1), stretch * random, stretch * left + _family_variance(fit, family)


def _family_variance(fit: Results, family: Family) -> Floats | float:
    """What the distribution adds on the link scale, at the response's mean. For a binomial, in one trial."""
    link, theta = family.link, fit.estimates.theta
    mean = family.observed(fit.responses).mean(1, keepdims=True)
    dispersion = theta["dispersion"] if family.quasi else 1.0
    if (weights := fit.model.residual.weights) is not None:
        dispersion = dispersion * np.mean(1 / weights)
    if family.takes_trials and not family.has_own_mean:
        if link.name not in LATENT_VARIANCES:
            return dispersion * (1 / mean[:, 0] - 1)
        shapes = np.c_[mean, 1 - mean] * theta.get("precision", np.full(1, np.inf))[:, None]
        return dispersion * LATENT_VARIANCES[link.name] + special.polygamma(1, shapes).sum(1)
    variance = dispersion * family.variance(mean).mean(1) / link.slope(link.of(mean[:, 0])) ** 2
    return np.log1p(variance) if link is LOG else variance
