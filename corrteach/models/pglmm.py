"""Phylogenetic community models, for species i at site k (chapter 4; Ives and Helmus 2011).

    Yᵢₖ = b₀ + u_sp[i] + u_phy[i] + u_site[k] + u_attract[i, k] + eᵢₖ
    V = σ²_sp·J⊗I + σ²_phy·J⊗C + σ²_site·I⊗J + σ²_attract·I⊗C + σ²ₑ·I⊗I

In each product the first matrix is for sites and the second for species: I is the identity, J is all ones,
and C comes from the tree. For presence and absence, the left side is logit Pr(present) and there is no e.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from corrteach.arguments import check_flag, choose
from corrteach.models.from_r import family_name
from corrteach.models.glmm import METHODS, check_mixed_family, checked_fit
from corrteach.models.parts.community import Repulsion, community_design
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.identifiability import check_identifiable
from corrteach.models.parts.methods import NormalLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.responses import check_spare_rows, family_for
from corrteach.models.results import Fit, repeatable
from corrteach.solvers.likelihood.gaussian import GaussianFit, Likelihood
from corrteach.solvers.linalg import Sets
from corrteach.solvers.parameters import Sphere
from corrteach.solvers.residuals.independent import Residual

# Random effects are computed as if the residual had at least this share, which the smoother can resolve.
SMOOTHER_FLOOR = 1e-5


@repeatable
def pglmm(
    formula: str,
    data: Any,
    cov: Mapping[str, Any] | None = None,
    family: str = "gaussian",
    repulsion: Repulsion = False,
    reml: bool = True,
    method: str = "laplace",
    *,
    link: str | None = None,
    unmatched: str = "refuse",
) -> Fit:
    """Fit link(mean) = Xβ + Σ random terms to a long table with a row for each species at each site.

    Terms are phyr's, and each has one variance. With `cov={"sp": tree}`::

        (1|sp), (1|site)   independent effects of species, or of sites
        (1|sp__)           relatives have similar means; brings (1|sp) with it
        (env|sp__)         relatives have similar slopes on env (a slope alone); brings (env|sp)
        (1|sp__@site)      within a site, relatives are alike: attraction
        (1|sp@site__)      a species is alike in related sites, given `cov={"site": ...}`
        (1|sp__@site__)    related species are alike in related sites

    A labelled matrix can stand in for a tree; either is scaled to determinant 1. `repulsion=True` inverts the
    matrices in `@` terms; a column's name or a term's, or a list of them, inverts only those. Gaussian models
    are fitted by REML, or by ML if `reml=False`; other families by `method`, as in `glmm`. Tests are z-tests.
    `unmatched="drop"` leaves out species that the tree lacks. One column may have `spatial(coords)` or
    `ou(tree)`, whose parameter is then estimated too; that takes about twenty fits.
    """
    name, method = family_name(family), choose("method", method, METHODS)

    design, random, notes = community_design(formula, data, cov, repulsion, unmatched)
    if name != "gaussian":
        check_mixed_family(name, method, "pglmm", "an effect for each cell, (1|sp@site)")
        chosen, title = family_for(name, link, design), "Phylogenetic community model ({family}, {method})"
        return checked_fit(
            Model(design, chosen, random, Residual(), METHODS[method], name=title, notes=notes)
        )
    check_spare_rows(design)
    likelihood = CommunityLikelihood(check_flag("reml", reml), "z")
    chosen, title = family_for(name, link, design), "Phylogenetic community model (gaussian, {method})"
    model = Model(design, chosen, random, Residual(), likelihood, name=title, notes=notes)
    check_identifiable(model, "the residual variance")
    return Fit.of(model)


class CommunityLikelihood(NormalLikelihood):
    """ML or REML where the residual variance may be zero, since a term can have an effect for every row."""

    estimates_decay = False

    def coordinates(self, model: Model) -> Sphere:
        rivals = np.array([len(term.levels) == len(model.design.y) for term in model.design.random])
        # A rival is level with the residual when their determinants are equal.
        units = np.sqrt(np.where(rivals, model.random.sizes, 1))
        return Sphere(model.random.effects, rivals, units, model.covariance.least_residual)

    def estimates(self, model: Model, likelihood: Likelihood, fit: GaussianFit, sets: Sets) -> Estimates:
        estimates, sphere = super().estimates(model, likelihood, fit, sets), self.coordinates(model)
        no_residual = sphere.no_residual(fit.theta)
        estimates.variances["residual"] = np.where(no_residual, 0.0, fit.scale)
        estimates.at_boundary |= no_residual
        estimates.extras = {
            "theta": sphere.plain(fit.theta, SMOOTHER_FLOOR),
            "scale": fit.scale * sphere.residual(fit.theta, SMOOTHER_FLOOR) / sphere.residual(fit.theta),
        }
        return estimates
