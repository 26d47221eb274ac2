"""What tests and intervals ask of a model's likelihood. No other file of theirs looks inside a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.design import build_design
from corrteach.errors import InputError
from corrteach.models.base.estimates import Estimates
from corrteach.models.base.family import FamilyModel
from corrteach.models.base.model import Model
from corrteach.models.base.sampling import SampledModel
from corrteach.models.base.species import SpeciesModel
from corrteach.models.base.tree_samples import OneTreeAtATime
from corrteach.models.glm import FirthModel
from corrteach.models.lm import LinearModel
from corrteach.models.lmm import LinearMixedModel
from corrteach.models.mixed.model import MixedModel
from corrteach.models.pglmm import GaussianCommunity
from corrteach.models.pgls import OU, PAGEL, PhylogeneticRegression
from corrteach.models.plog import PhylogeneticLogistic
from corrteach.solvers.dispersed import Dispersed
from corrteach.solvers.gaussian import Likelihood
from corrteach.solvers.predictors import Predictors
from corrteach.solvers.stacks import dot, invert, take, times
from corrteach.solvers.two_state import RATE, TwoState


@dataclass(frozen=True)
class Surface:
    """The restricted deviance of a batch, as a function of all parameters but the coefficients.

    `deviance(x, sets)` takes coordinates (sets, points, K), which have no bounds, and `named(x, sets)` turns
    (sets, K) into variances, correlations and other parameters. The search for the lowest point begins at
    `start`.
    """

    start: Floats
    deviance: Callable[[Floats, Ints], Floats]
    named: Callable[[Floats, Ints], dict[str, Floats]]


def _inner(model: Model) -> Any:
    return model.model if isinstance(model, OneTreeAtATime) else model


def is_gaussian(model: Model) -> bool:
    return not isinstance(_inner(model), FamilyModel)


def is_binomial(model: Any) -> bool:
    return not is_gaussian(model) and _inner(model).distribution.takes_trials


def on_table(fit: Any, table: Any) -> Any:
    """The same model, fitted to another table."""
    model = fit.model
    if has_known_variances(model) or any(related_terms(model)) or "pglmm" in type(model).__module__:
        raise InputError("Give calibrate the model, the formula and a table of the size that you plan.")
    design = build_design(fit.formula, table)
    family = {} if is_gaussian(model) else {"family": model.distribution.family(model.link.name, design)}
    return fit.of(replace(model, design=design, **family))


def by_reml(model: Model) -> Model:
    """The model with variances free of the bias of maximum likelihood, if it can be fitted so."""
    if isinstance(model, OneTreeAtATime):
        return replace(model, model=by_reml(model.model))
    return replace(model, reml=True) if hasattr(model, "reml") else model  # type: ignore[call-arg]


def has_correlated_residuals(model: Model) -> bool:
    return isinstance(model, SpeciesModel)


def has_known_variances(model: Model) -> bool:
    return isinstance(_inner(model), SampledModel)


def related_terms(model: Model) -> list[bool]:
    """For each random term, whether its levels are related."""
    return [any(one) for one in _inner(model).random.relatives] if model.design.random else []


def term_sizes(model: Model) -> list[float]:
    """For each random term, the mean of its matrix's diagonal."""
    return list(_inner(model).random.sizes) if model.design.random else []


def log_likelihood(model: Model, kept: Model, y: Floats) -> Floats:
    """What a likelihood ratio compares, for `kept`, which is `model` with fewer columns."""
    if isinstance(model, FirthModel):  # under the penalty of the whole model
        free = np.isin(model.design.columns, kept.design.columns)
        with np.errstate(all="ignore"):
            return np.hstack(
                [model.restricted(y[sets], sets, free).penalised for sets in model.batches(len(y))]
            )
    estimates = kept.estimate(y, matrices=False)
    return np.where(estimates.converged, estimates.extras.get("kernel", estimates.llf), np.nan)


def working(model: Any, y: Floats, estimates: Estimates) -> tuple[Floats, Floats]:
    """The working response less its fixed part, and each row's own variance."""
    if is_gaussian(model):
        own = estimates.variances.get("residual", np.zeros(1))[:, None] + getattr(
            _inner(model), "sampling", 0
        )
        return y - model.fixed_part(estimates.params), np.broadcast_to(own, y.shape)
    with np.errstate(all="ignore"):
        modes = model.modes(y, estimates, slice(0, len(y)))
        return modes.random + modes.score / modes.weights, 1 / modes.weights


def surface(model: Any, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    if isinstance(model, OneTreeAtATime):
        return surface(model.alone(sets.start), y, estimates, slice(0, 1))
    if isinstance(model, PhylogeneticLogistic):
        return _two_state(model, y, estimates, sets)
    if isinstance(model, LinearModel) or (isinstance(model, FamilyModel) and model.distribution.quasi):
        ((name, value),) = (estimates.variances | estimates.theta).items()
        df = y.shape[1] - len(model.design.columns)
        return Surface(
            np.zeros((len(y), 1)),
            lambda x, _: df * (x + np.exp(-x))[..., 0],
            lambda x, live: {name: value[live] * np.exp(x[:, 0])},
        )
    return (_gaussian if is_gaussian(model) else _laplace)(model, y, estimates, sets)


def _gaussian(model: Any, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    if isinstance(model, SampledModel):
        known = model.likelihood(y, sets)
        known.reml = True

        def described(x: Floats, live: Ints) -> dict[str, Floats]:
            return {k: v for kind in model.describe(x).values() for k, v in kind.items()}  # type: ignore[attr-defined]

        return Surface(estimates.extras["theta"], known.deviance, described)
    y = y - take(model.design.offset, sets)
    likelihood = Likelihood(model.covariance.take(sets), model.predictors.take(sets), y, reml=True)
    fit = likelihood.maximise()

    def deviance(x: Floats, live: Ints) -> Floats:
        at = likelihood.solve(x[..., :-1], live)
        return at.logdet + likelihood.df * x[..., -1] + at.squares * np.exp(-x[..., -1])

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        theta, scale = x[:, :-1], np.exp(x[:, -1])
        if isinstance(model, GaussianCommunity):
            return model.random.describe(model.covariance.ratios(theta), scale)[0] | {"residual": scale}
        if isinstance(model, LinearMixedModel):
            variances, correlations = model.random.describe(theta, scale)
            return variances | {"residual": scale} | correlations | model.fades.shapes(theta)
        assert isinstance(model, PhylogeneticRegression)
        if model.process == "OU":
            return {
                "sigma2": scale,
                "alpha": OU.alpha(model.forks.take(sets).take(live), theta[:, None])[:, 0],
            }
        return {"sigma2": scale} | ({"lambda": 1 - PAGEL.parameters.value(theta)} if theta.size else {})

    return Surface(np.c_[fit.theta, np.log(fit.scale)], deviance, named)


def _laplace(model: Any, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    mixed, dispersed = isinstance(model, MixedModel), isinstance(model.family, Dispersed)
    theta = estimates.extras["theta"] if mixed else np.empty((len(y), 0))
    predictors, offset = Predictors(take(model.design.X, sets)), take(model.design.offset, sets)
    fitted = model.fixed_part(estimates.params, sets) + model.random_values(y, estimates, sets)

    def deviance(x: Floats, live: Ints) -> Floats:
        flat, own = x.reshape(-1, x.shape[-1]), np.repeat(live, x.shape[1])
        family = model.family.at(flat[:, -1], y[own]) if dispersed else model.family
        part, known, eta = predictors.take(own), take(offset, own), fitted[own]
        structure = model.structure.take(sets).take(own) if mixed else None
        for _ in range(30):
            score, weights = family.derivatives(eta, y[own])
            weights = np.maximum(np.abs(weights), 1e-9)
            smoother = structure and structure.smoother(flat[:, : theta.shape[1]], weights)
            smooth = smoother.smooth if smoother else np.zeros_like
            z = eta - known + score / weights
            solved = np.stack([weights * (v - smooth(weights * v)) for v in np.moveaxis(part.Q, -1, 0)], 1)
            inverse, logdet = invert(solved @ part.Q)
            fixed = part.linear(times(inverse, times(solved, z)))
            random = smooth(weights * (z - fixed))
            step = known + fixed + random - eta
            eta = eta + np.clip(step, -1.5, 1.5)
            if not np.nanmax(np.abs(step) * (weights > 1e-7), initial=0) > 1e-9:
                break
        llf = family.kernel(eta, y[own]).sum(1) + family.constant(y[own])
        logdet += smoother.logdet if smoother else 0
        return (dot(weights * (z - fixed - random), random) - 2 * llf + logdet).reshape(x.shape[:2])

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        variances, correlations = model.random.describe(x[:, : theta.shape[1]]) if mixed else ({}, {})
        return variances | correlations | (model.family.at(x[:, -1], y[live]).theta if dispersed else {})

    return Surface(np.c_[theta, np.full((len(y), int(dispersed)), 0.5)], deviance, named)


def _two_state(model: Any, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    forks, predictors = model.forks.take(sets), model.predictors.take(sets)
    problem = TwoState(forks, predictors, take(model.design.offset, sets), y)
    coefficients = np.linalg.solve(predictors.back, estimates.params[..., None])[..., 0]
    return Surface(
        np.c_[coefficients, np.zeros(len(y))],
        lambda x, live: problem.deviance(x, live, 0.1),
        lambda x, live: {"alpha": RATE.value(x[:, -1:]) / take(forks.mean_height, live)},
    )
