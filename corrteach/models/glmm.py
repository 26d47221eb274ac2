"""The generalised linear mixed model: a GLM whose linear predictor has random effects (chapters 1 and 5).

    yᵢ ~ Binomial(nᵢ, pᵢ),    logit pᵢ = b₀ + b₁xᵢ + u_g[i],    u_g ~ Normal(0, σ²ᵤ)

Other families and links go in the same places. The likelihood averages over all values of u, which has no
formula; the Laplace approximation works from the most likely values.
"""

from collections.abc import Mapping
from typing import Any

from corrteach.arguments import choose
from corrteach.errors import InputError
from corrteach.models.lmm import lmm
from corrteach.models.parts.identifiability import check_identifiable
from corrteach.models.parts.methods import Laplace, Pql
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import mixed_design
from corrteach.models.parts.responses import check_gaussian_link, family_for, weighted, with_weights
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.families import FAMILIES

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
    weights: Any = None,
    zeros: str | None = None,
    unmatched: str = "refuse",
) -> Fit:
    """Fit link(mean) = Xβ + Zu + offset, with normal random effects u, by the Laplace approximation.

    Families, links and `zeros` are those of `glm`; random terms, `cov` and `unmatched` are those of `lmm`.
    The fit is by maximum likelihood, and its z-tests allow for the uncertainty of the variances, as in
    glmmTMB. `method="pql"` uses penalised quasi-likelihood, as ape's `binaryPGLMM`; it has no likelihood.
    `weights` names the column of trials behind a binomial proportion.
    """

    name, method = choose("family", family, FAMILIES), choose("method", method, METHODS)
    if name == "gaussian" and method == "laplace" and zeros is None:
        check_gaussian_link(link)
        return lmm(formula, data, reml=False, cov=cov, weights=weights, unmatched=unmatched)
    check_mixed_family(name, method, "glmm", "a random effect with one level for each row")
    if method == "pql" and zeros is not None:
        raise InputError('zeros= needs a likelihood, and PQL has none. Leave out method="pql".')
    table, extra = with_weights(data, formula, weights)
    design, random, notes = mixed_design(
        formula, table, cov, unmatched, "glm", extra=extra, submodels={"zeros": zeros}
    )
    design, residual = weighted(design, extra, name)
    if residual.weights is not None:
        raise InputError(
            "In glmm, weights can only be the trials of a binomial proportion. For counts over unequal "
            "effort, add offset(log(effort)) to the formula; for anything else, use lme4 in R."
        )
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
    check_identifiable(model, "the chance in a single 0 or 1" if model.is_binary else None)
    return Fit.of(model)
