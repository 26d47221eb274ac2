"""The generalised linear mixed model: a GLM whose linear predictor has random effects (chapters 1 and 5).

    yᵢ ~ Binomial(nᵢ, pᵢ),    logit pᵢ = b₀ + b₁xᵢ + u_g[i],    u_g ~ Normal(0, σ²ᵤ)

Other families and links go in the same places. The likelihood averages over all values of u, which has no
formula; the Laplace approximation works from the most likely values.
"""

from collections.abc import Mapping
from typing import Any

from corrteach.arguments import choose
from corrteach.errors import InputError
from corrteach.models.from_r import family_name
from corrteach.models.gls import gls
from corrteach.models.lmm import lmm
from corrteach.models.parts.correlation import Correlation, columns_for, structured
from corrteach.models.parts.identifiability import check_identifiable
from corrteach.models.parts.methods import Laplace, Pql
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import mixed_design
from corrteach.models.parts.responses import check_gaussian_link, family_for, weighted, with_weights
from corrteach.models.results import Fit, repeatable

METHODS = {"laplace": Laplace(), "pql": Pql()}
PQL_FAMILIES = ("binomial", "poisson")


@repeatable
def glmm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    link: str | None = None,
    cov: Mapping[str, Any] | None = None,
    method: str = "laplace",
    *,
    correlation: Correlation | None = None,
    weights: Any = None,
    zeros: str | None = None,
    unmatched: str = "refuse",
) -> Fit:
    """Fit link(mean) = Xβ + Zu + offset, with normal random effects u, by the Laplace approximation.

    Families, links and `zeros` are those of `glm`; random terms, `cov` and `unmatched` are those of `lmm`.
    The fit is by maximum likelihood, and its z-tests allow for the uncertainty of the variances, as in
    glmmTMB. `method="pql"` uses penalised quasi-likelihood, as ape's `binaryPGLMM`; it has no likelihood.
    `weights` names the column of trials behind a binomial proportion. `correlation`, as in `gls`, adds a
    latent normal process to the linear predictor, whose variance is `variances["latent"]`.
    """

    name, method = family_name(family), choose("method", method, METHODS)
    if name == "gaussian" and method == "laplace" and zeros is None:
        check_gaussian_link(link)
        if correlation and "|" not in str(formula) and cov is None:
            return gls(formula, data, correlation, reml=False, weights=weights)
        return lmm(
            formula, data, reml=False, cov=cov, correlation=correlation, weights=weights, unmatched=unmatched
        )
    check_mixed_family(name, method, "glmm", "a random effect with one level for each row")
    if method == "pql" and (zeros is not None or correlation):
        option = "correlation" if correlation else "zeros"
        raise InputError(f'{option}= needs a likelihood, and PQL has none. Leave out method="pql".')
    table, extra = with_weights(data, formula, weights)
    design, random, notes = mixed_design(
        formula,
        table,
        cov,
        unmatched,
        None if correlation else "glm",
        extra=[*extra, *columns_for(correlation)],
        submodels={"zeros": zeros},
    )
    design, residual = weighted(design, extra, name)
    if residual.weights is not None:
        raise InputError(
            "In glmm, weights can only be the trials of a binomial proportion. For counts over unequal "
            "effort, add offset(log(effort)) to the formula; for anything else, use lme4 in R."
        )
    residual, described = structured(design, residual, correlation, latent=True)
    notes += described
    chosen, title = family_for(name, link, design), "Generalised linear mixed model ({family}, {method})"
    return checked_fit(Model(design, chosen, random, residual, METHODS[method], name=title, notes=notes))


def check_mixed_family(name: str, method: str, model: str, own_effect: str) -> None:
    """`own_effect` is how this model allows for overdispersion."""
    if method == "pql" and name not in PQL_FAMILIES:
        raise InputError(
            f'method="pql" is for the families {" and ".join(PQL_FAMILIES)}. Leave it out for {name}.'
        )
    if name.startswith("quasi"):
        raise InputError(
            f"{model} needs a likelihood, and {name} has none. For overdispersion, use "
            f'family="{name.removeprefix("quasi")}" and add {own_effect}.'
        )


def checked_fit(model: Model) -> Fit:
    if model.family.is_binary and "nugget" in model.residual.keys:
        raise InputError(
            "A nugget cannot be told from the chance in a single 0 or 1. Leave it out; if rows share a time "
            "or place, add them up first, as cbind(successes, failures)."
        )
    check_identifiable(model, "the chance in a single 0 or 1" if model.family.is_binary else None)
    return Fit.of(model)
