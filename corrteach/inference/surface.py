"""What tests and intervals ask of a model's likelihood. No other file of theirs looks inside a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.design import build_design
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.methods import Firth, LeastSquares, NormalLikelihood, TwoStateLikelihood
from corrteach.models.parts.model import Model
from corrteach.models.parts.responses import family_for
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.likelihood.two_state import RATE, TwoState
from corrteach.solvers.linalg import dot, invert, take, times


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


def is_gaussian(model: Model) -> bool:
    return model.is_gaussian


def is_binomial(model: Any) -> bool:
    return model.family.takes_trials


def on_table(fit: Any, table: Any) -> Any:
    """The same model, fitted to another table."""
    model = fit.model
    if model.residual.known or model.residual.correlated or model.random.related or "@" in fit.formula:
        raise InputError("Give calibrate the model, the formula and a table of the size that you plan.")
    design = build_design(fit.formula, table)
    return fit.of(
        replace(model.with_design(design), family=family_for(model.family.name, model.link.name, design))
    )


def by_reml(model: Model) -> Model:
    return model.by_reml()


def has_correlated_residuals(model: Model) -> bool:
    return model.residual.correlated


def has_known_variances(model: Model) -> bool:
    return not model.residual.scaled


def related_terms(model: Model) -> list[bool]:
    """For each random term, whether its levels are related."""
    return [any(one) for one in model.random.relatives] if model.design.random else []


def term_sizes(model: Model) -> list[float]:
    """For each random term, the mean of its matrix's diagonal."""
    return list(model.random.sizes) if model.design.random else []


def log_likelihood(model: Model, kept: Model, y: Floats) -> Floats:
    """What a likelihood ratio compares, for `kept`, which is `model` with fewer columns."""
    if isinstance(model.method, Firth):  # under the penalty of the whole model
        return model.method.penalised(model, y, np.isin(model.design.columns, kept.design.columns))
    estimates = kept.estimate(y, matrices=False)
    return np.where(estimates.converged, estimates.extras.get("kernel", estimates.llf), np.nan)


def working(model: Model, y: Floats, estimates: Estimates) -> tuple[Floats, Floats]:
    """The working response less its fixed part, and each row's own variance."""
    if is_gaussian(model):
        return y - model.fixed_part(estimates.params), np.broadcast_to(
            model.residual.row_variances(estimates), y.shape
        )
    with np.errstate(all="ignore"):
        modes = model.modes(y, estimates, slice(0, len(y)))
        return modes.random + modes.score / modes.weights, 1 / modes.weights


def surface(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    if model.random.trees:
        return surface(model.of_set(sets.start), y, estimates, slice(0, 1))
    if isinstance(model.method, TwoStateLikelihood):
        return _two_state(model, y, estimates, sets)
    if isinstance(model.method, LeastSquares) or model.family.quasi:
        ((name, value),) = (estimates.variances | estimates.theta).items()
        df = y.shape[1] - len(model.design.columns)
        return Surface(
            np.zeros((len(y), 1)),
            lambda x, _: df * (x + np.exp(-x))[..., 0],
            lambda x, live: {name: value[live] * np.exp(x[:, 0])},
        )
    return (_gaussian if is_gaussian(model) else _laplace)(model, y, estimates, sets)


def _gaussian(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    method = model.method.by_reml()
    assert isinstance(method, NormalLikelihood)
    likelihood = method.likelihood(model, y, sets)

    def described(theta: Floats, scale: Floats, live: Ints) -> dict[str, Floats]:
        kinds = model.describe(likelihood.parameters.plain(theta), scale, live + sets.start)
        return kinds["variances"] | kinds["correlations"] | kinds["theta"]

    if not model.residual.scaled:
        unit = np.full(1, model.residual.unit**2)
        return Surface(
            estimates.extras["theta"], likelihood.deviance, lambda x, live: described(x, unit, live)
        )
    fit = likelihood.maximise()

    def deviance(x: Floats, live: Ints) -> Floats:
        at = likelihood.solve(x[..., :-1], live)
        return at.logdet + likelihood.df * x[..., -1] + at.squares * np.exp(-x[..., -1])

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        return described(x[:, :-1], np.exp(x[:, -1]), live)

    return Surface(np.c_[fit.theta, np.log(fit.scale)], deviance, named)


def _laplace(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    theta = estimates.extras.get("theta", np.empty((len(y), 0)))
    size, prior = theta.shape[1], 1 if model.residual.weights is None else model.residual.weights
    predictors, offset = Predictors(take(model.design.X, sets)), take(model.design.offset, sets)
    fitted = model.fixed_part(estimates.params, sets) + model.random_values(y, estimates, sets)

    def deviance(x: Floats, live: Ints) -> Floats:
        flat, own = x.reshape(-1, x.shape[-1]), np.repeat(live, x.shape[1])
        family = model.family.at(flat[:, size:], y[own])
        part, known, eta = predictors.take(own), take(offset, own), fitted[own]
        structure = model.covariance.take(sets).take(own) if model.random else None
        for _ in range(30):
            score, weights = family.derivatives(eta, y[own])
            score, weights = prior * score, np.maximum(np.abs(prior * weights), 1e-9)
            smoother = structure and structure.smoother(flat[:, :size], weights)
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
        llf = (prior * (family.kernel(eta, y[own]) + family.constants(y[own]))).sum(1)
        logdet += smoother.logdet if smoother else 0
        return (dot(weights * (z - fixed - random), random) - 2 * llf + logdet).reshape(x.shape[:2])

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        variances, correlations, _ = model.random.describe(x[:, :size])
        return variances | correlations | model.family.at(x[:, size:], y[live]).theta

    return Surface(np.c_[theta, np.full((len(y), len(model.family.parameters)), 0.5)], deviance, named)


def _two_state(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    forks, predictors = TwoStateLikelihood().forks(model).take(sets), model.predictors.take(sets)
    problem = TwoState(forks, predictors, take(model.design.offset, sets), y)
    coefficients = np.linalg.solve(predictors.back, estimates.params[..., None])[..., 0]
    return Surface(
        np.c_[coefficients, np.zeros(len(y))],
        lambda x, live: problem.deviance(x, live, 0.1),
        lambda x, live: {"alpha": RATE.value(x[:, -1]) / take(forks.mean_height, live)},
    )
