"""The generalised linear model, for independent rows that are not normal (chapters 1 and 5).

    yᵢ ~ Binomial(nᵢ, pᵢ),    logit pᵢ = b₀ + b₁xᵢ
    yᵢ ~ Poisson(μᵢ),         log μᵢ = b₀ + b₁xᵢ

Other families and links go in the same places. The right-hand side is the linear predictor, η (`eta`).
"""

from typing import Any

from corrteach.arguments import check_flag
from corrteach.design import Design, build_design
from corrteach.errors import InputError
from corrteach.models.from_r import family_name
from corrteach.models.lm import lm
from corrteach.models.parts.methods import Firth, Irls, JointNewton
from corrteach.models.parts.model import Method, Model
from corrteach.models.parts.random_effects import NO_RANDOM_EFFECTS
from corrteach.models.parts.responses import (
    check_gaussian_link,
    check_no_random_terms,
    check_spare_rows,
    family_for,
    weighted,
    with_weights,
)
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.families.family import Family
from corrteach.solvers.residuals.independent import Residual


@repeatable
def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    firth: bool = False,
    *,
    weights: Any = None,
    zeros: str | None = None,
) -> Fit:
    """Fit link(mean) = Xβ + offset by maximum likelihood; the family ties the variance to the mean.

    A binomial response is 0 or 1, or `cbind(successes, failures)`; its links are "logit", "probit", "cloglog"
    and "log". A quasi family multiplies the variance by a dispersion, Pearson's χ² over n − p, and has no
    likelihood. `firth=True` adds the penalty ½·log|X′WX|, which keeps estimates finite under separation;
    its P-values are penalised likelihood ratio tests.

    Counts with mean μ have variance μ in "poisson", dispersion·μ in "quasipoisson", μ + μ²/k in "nbinom2" and
    (1 + dispersion)·μ in "nbinom1", all with a log link. Positive measurements have variance dispersion·μ² in
    "gamma", whose link is "inverse", as in R, unless you ask for `link="log"`. Shares between 0 and 1 have
    variance μ(1 − μ)/(1 + precision) in "beta"; "ordbeta" takes exact 0s and 1s too. "betabinomial" is for
    overdispersed successes and failures. Estimates of k, the dispersion and the precision are in `theta`.

    `zeros="~ 1"` or `"~ x"` is a formula for the logit of the probability of an extra zero, as glmmTMB's
    `ziformula`. Its coefficients are in `theta`. With "gamma" or "beta", every zero is an extra one.

    `weights` names a column, as in R: the trials behind each proportion, or else the number of observations
    that each row is the mean of.
    """

    name, firth = family_name(family), check_flag("firth", firth)
    if name == "gaussian" and not firth and zeros is None:
        check_gaussian_link(link)
        return lm(formula, data, weights=weights)
    table, extra = with_weights(data, formula, weights)
    design = build_design(formula, table, extra=extra, submodels={"zeros": zeros})
    design, residual = weighted(design, extra, name)
    check_no_random_terms(design, "glm", "glmm")
    chosen, title = family_for(name, link, design), "Generalised linear model ({family})"
    if chosen.quasi or chosen.parameters:
        check_spare_rows(design)
    method: Method = JointNewton() if chosen.parameters and chosen.name != "gamma" else Irls()
    if firth:
        _check_firth(design, chosen, residual)
        method, title = Firth(), "Generalised linear model with Firth's penalty ({family})"
    return Fit.of(Model(design, chosen, NO_RANDOM_EFFECTS, residual, method, name=title))


def _check_firth(design: Design, family: Family, residual: Residual) -> None:
    if family.name not in ("binomial", "poisson") or family.link is not family.links[0]:
        raise InputError('firth=True is for "binomial" with the logit link and "poisson", without zeros=.')
    if not design.columns:
        raise InputError("firth=True needs at least one coefficient. Keep the intercept in the formula.")
    if residual.weights is not None:
        raise InputError("With firth=True, weights can only be the trials of a proportion. Leave out one.")
