"""One variance as a share of them all: heritability, repeatability and I²."""

import numpy as np

from corrteach.arguments import choose
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.methods import NormalLikelihood
from corrteach.models.parts.model import Model
from corrteach.solvers.parameters import SD
from corrteach.solvers.search.profile import share_limits


def check_one_total(model: Model, what: str) -> None:
    if not model.is_gaussian or model.residual.correlated:
        raise InputError(
            f"{what} is a share of the variances of a normal mixed model or a meta-analysis; this is a "
            f"{model.title}. See intervals(fit)."
        )
    if "dispersion" in model.design.submodels:
        raise InputError(
            f"With dispersion= the variance differs from row to row, so there is no single {what}."
        )
    if slopes := [term for term in model.design.random if term.names != ("1",)]:
        raise InputError(
            f"With the random slope ({slopes[0].names[-1]}|{slopes[0].group}) the variance differs from "
            f"row to row, so there is no single {what}. Use a model with random intercepts alone."
        )


def chosen_variance(model: Model, estimates: Estimates, term: str | None) -> int:
    """The place of `term` among the variances; by default, that of the one term whose levels are related."""
    keys = list(estimates.variances)
    if term is None:
        related = [key for key, of_term in zip(keys, model.random.relatives, strict=False) if any(of_term)]
        if len(related) != 1:
            raise InputError(
                f"h² is the share of one term that has a tree in cov=, but there are {len(related)}. "
                f"To take the share of a variance, name it: {', '.join(map(repr, keys)) or 'none'}."
            )
        term = related[0]
    chosen = keys.index(choose("term", term, keys))
    if len(keys) < 2:
        raise InputError(f"{term} is the only variance estimated, so its share is 1. Add a residual.")
    return chosen


def limits(model: Model, chosen: int, reach: float, y: Floats, estimates: Estimates, sets: slice) -> Floats:
    """Profile likelihood limits (sets, 2) for the share of the `chosen` variance."""
    if model.random.trees or (model.random.rates and not model.method.estimates_decay):
        each = model.settled(y, estimates, sets)
        return np.concatenate([limits(one, chosen, reach, *batch) for one, batch in each])
    likelihood = NormalLikelihood(model.is_reml, "z").likelihood(model, y, sets)
    theta, is_sd, deviance = estimates.extras["theta"], likelihood.parameters.is_sd, likelihood.deviance
    if model.residual.scaled:  # the residual gets a coordinate too, and only the ratios to it matter

        def deviance(theta: Floats, sets: Ints) -> Floats:
            ratios = SD.coordinate(SD.value(theta[..., :-1]) / SD.value(theta[..., -1:]))
            return likelihood.deviance(np.where(is_sd[:-1], ratios, theta[..., :-1]), sets)

        theta, is_sd = np.c_[theta, SD.coordinate(np.ones(len(y)))], np.r_[is_sd, True]
    return share_limits(deviance, theta, is_sd, np.flatnonzero(is_sd)[chosen], reach)
