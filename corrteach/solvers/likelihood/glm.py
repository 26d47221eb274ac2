"""Generalised linear models by Newton's method: plain, with a family's own parameters, or penalised."""

from dataclasses import dataclass, replace

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.fixed_effects import AbsorbedFactor, Predictors
from corrteach.solvers.linalg import diagonal, dot, eigen, inverse_root, invert, take
from corrteach.solvers.parameters import Parameter, Parameters
from corrteach.solvers.search.optimise import minimise

TOLERANCE = 1e-9  # of the deviance that a further step would gain
ITERATIONS = 100
ENDLESS_ERROR = 30.0  # the standard error of a logit that has run off towards infinity


@dataclass
class GlmFit:
    """The optimum, for the orthogonal predictors."""

    coefficients: Floats
    eta: Floats
    kernel: Floats  # the log-likelihood without `Family.constant`
    converged: Flags
    separated: Flags


def fit_glm(
    family: Family, predictors: Predictors, offset: Floats, y: Floats, prior: Floats | None = None
) -> GlmFit:
    """Iteratively reweighted least squares. `prior` weights (1, rows) multiply each row's log-likelihood."""
    if family.link is not INVERSE:
        return _newton(family, predictors, offset, y, prior)
    unit = y.mean(1, keepdims=True)  # η has the units of 1/y
    fit = _newton(family, predictors, offset * unit, y / unit, prior)
    return replace(fit, coefficients=fit.coefficients / unit, eta=fit.eta / unit)


def _newton(
    family: Family, predictors: Predictors, offset: Floats, y: Floats, prior: Floats | None
) -> GlmFit:
    """Maximise the likelihood, halving steps that lower it and dropping finished data sets.

    At a true maximum the steps shrink as the gains do. Under separation the gains vanish while η keeps
    marching off, and that is how it is recognised.
    """
    coefficients, step = _start(family, predictors, offset, y)
    sets = len(y)
    fit = GlmFit(coefficients.copy(), np.empty(y.shape), np.empty(sets), *np.zeros((2, sets), bool))
    live, kernel = np.arange(sets), np.full(sets, -np.inf)
    for iteration in range(ITERATIONS):
        trial = coefficients + step
        eta = predictors.linear(trial) + offset
        reached, score, weights = family.evaluate(eta, y)
        if prior is not None:
            shares = prior / prior.mean()
            reached, score, weights = dot(shares, family.kernel(eta, y)), shares * score, shares * weights
        gradient = predictors.collect(score)
        onward = predictors.solve(weights, gradient)
        gain = dot(gradient, onward)
        moved = (reached >= kernel - 1e-12 * np.abs(reached)) & np.isfinite(gain + reached)
        if moved.all():
            coefficients, kernel, step = trial, reached, onward
        else:
            coefficients[moved], kernel[moved] = trial[moved], reached[moved]
            step = np.where(moved[:, None], onward, step / 2)
        converged = moved & (np.abs(gain) < TOLERANCE)
        done = converged | (~moved & ~(dot(step, step) > 1e-20)) | (iteration == ITERATIONS - 1)
        if not done.any():
            continue
        ended, finished = live[done], predictors.take(np.flatnonzero(done))
        move = finished.linear(step[done])
        separated = converged[done] & (dot(move, move) > 1e-3)
        fit.coefficients[ended] = coefficients[done] + np.where(separated[:, None], 0, step[done])
        fit.eta[ended] = finished.linear(fit.coefficients[ended]) + take(offset, np.flatnonzero(done))
        fit.kernel[ended], fit.converged[ended], fit.separated[ended] = (
            kernel[done],
            converged[done],
            separated,
        )
        going = np.flatnonzero(~done)
        if not going.size:
            break
        y, coefficients, step, kernel = (array[going] for array in (y, coefficients, step, kernel))
        live, predictors, offset = live[going], predictors.take(going), take(offset, going)
    fit.kernel[~np.isfinite(fit.kernel)] = np.nan
    fit.kernel *= 1 if prior is None else prior.mean()
    return fit


def _start(family: Family, predictors: Predictors, offset: Floats, y: Floats) -> tuple[Floats, Floats]:
    """A safe point, where every row has the same mean, and the step from it to a better guess."""
    mean = family.start(y)
    level = family.link.of(mean.mean(1, keepdims=True))
    safe = predictors.project(level - offset)
    if isinstance(predictors, AbsorbedFactor):
        # A level of all zeros, or all successes, is bound for infinity: start it most of the way there.
        observed = family.observed(y)
        by_level = predictors.levels.spread(predictors.levels.collect(observed) / predictors.sizes)
        extreme = family.variance(by_level) < 1e-14
        mean = np.where(extreme, by_level + 1e-9 * (mean - by_level), mean)
    eta = family.link.of(mean)
    weights = family.expected_weight(eta)
    working = weights * (eta - offset) + family.derivatives(eta, y)[0]
    return safe, predictors.solve(weights, predictors.collect(working)) - safe


@dataclass
class JointFit(GlmFit):
    """Here `kernel` is the whole log-likelihood."""

    own: Floats  # the coordinates of the family's parameters
    on_edge: Flags
    hessian: Floats  # of the deviance, in the coefficients and those


def fit_jointly(family: Family, predictors: Predictors, offset: Floats, y: Floats) -> JointFit:
    """Newton's method in the coefficients and the family's own parameters together."""
    plain = fit_glm(family.plain, predictors, offset, y)
    size = plain.coefficients.shape[1]

    def deviance(point: Floats, sets: Ints) -> tuple[Floats, Floats, Floats]:
        part = predictors.take(sets)
        eta = part.linear(point[:, :size]) + take(offset, sets)
        llf, score, weights, slopes, bends, mixed = family.take(sets).own_derivatives(
            point[:, size:], eta, y[sets]
        )
        mixed = np.stack([part.collect(one) for one in mixed], 1)
        hessian = np.block([[part.information(weights), -mixed.mT], [-mixed, -bends]])
        return -2 * llf, -2 * np.column_stack([part.collect(score), slopes]), 2 * hessian

    found = minimise(deviance, np.column_stack([plain.coefficients, family.first_guess(plain.eta, y)]))
    on_edge = found.settle(Parameters((), [Parameter()] * size + [*family.parameters]).edges(found.x))
    coefficients, own = found.x[:, :size], found.x[:, size:]
    eta = predictors.linear(coefficients) + offset
    return JointFit(
        coefficients, eta, -found.value / 2, found.converged, plain.separated, own, on_edge, found.hessian
    )


def leading_covariance(hessian: Floats, size: int) -> Floats:
    """The covariance of the first `size` estimates, from the Hessian of the deviance in all of them."""
    hessian = hessian / 2
    through_theta = hessian[:, :size, size:] @ inverse_root(hessian[:, size:, size:], floor=1e-4)
    return _inverse(hessian[:, :size, :size] - through_theta @ through_theta.mT)


def joint_covariance(
    family: Family, predictors: Predictors, y: Floats, own: Floats, hessian: Floats
) -> tuple[Floats, Flags]:
    """The covariance of the coefficients and the family's `theta`; and whether any of its own ran off.

    The `hessian` of the deviance begins with the orthogonal coefficients, and ends with `own`.
    """
    size, count, covariance = predictors.back.shape[-1], own.shape[1], _inverse(hessian / 2)
    slopes = np.zeros((len(y), size + count, hessian.shape[-1]))
    slopes[:, :size, :size] = predictors.back
    for j, step in enumerate(1e-6 * np.eye(count), -count):
        above, below = (np.column_stack([*family.at(own + way, y).theta.values()]) for way in (step, -step))
        slopes[:, size:, j] = np.nan_to_num((above - below) / 2e-6)  # one that is infinite stays so
    errors = np.sqrt(diagonal(covariance)[:, covariance.shape[1] - len(family.coefficients) :])
    return slopes @ covariance @ slopes.mT, errors.max(1, initial=0) > ENDLESS_ERROR


def _inverse(information: Floats) -> Floats:
    """Under separation the likelihood is flat in one direction, where rounding decides the sign."""
    curvature, axes = eigen(information)
    return (axes / np.maximum(np.abs(curvature), 1e-12)[:, None]) @ axes.mT


@dataclass
class FirthFit:
    """The optimum, for the orthogonal form of the free predictors."""

    coefficients: Floats
    penalised: Floats  # up to a constant that depends only on X and y
    weights: Floats  # W(1 + leverage): those of the data with the penalty's pseudo-observations added
    converged: Flags


def fit_firth(family: Family, every: Predictors, free: Predictors, offset: Floats, y: Floats) -> FirthFit:
    """Firth's (1993) regression: maximise ℓ + ½·log|X′WX|, which has a finite optimum even under separation.

    The `free` predictors are fitted under the penalty of `every` predictor, as a penalised likelihood ratio
    test needs. The link must be canonical.
    """

    def evaluate(coefficients: Floats, sets: Ints) -> tuple[Floats, Floats, Floats]:
        """The penalised log-likelihood, its score by row and the augmented weights."""
        penalising, response = every.take(sets), y[sets]
        eta = free.take(sets).linear(coefficients) + take(offset, sets)
        kernel, score, weights = family.evaluate(eta, response)
        covariance, logdet = invert(penalising.information(weights))
        spread = dot(penalising.Q @ covariance, penalising.Q)
        score = score + spread * family.weight_slope(eta, response, score, weights) / 2
        return kernel + logdet / 2, score, weights * (1 + spread * weights)

    def search(start: Floats) -> tuple[Floats, Flags]:
        first = True

        def objective(coefficients: Floats, sets: Ints) -> tuple[Floats, Floats, Floats | None]:
            nonlocal first
            penalised, score, weights = evaluate(coefficients, sets)
            hessian = 2 * free.take(sets).information(weights) if first else None
            first = False
            return -2 * penalised, -2 * free.take(sets).collect(score), hessian

        found = minimise(objective, start, tolerance=1e-11)
        return found.x, found.converged

    level = family.link.of(family.start(y).mean(1, keepdims=True))
    coefficients, converged = free.project(level - offset), np.ones(len(y), bool)
    if coefficients.shape[1]:
        coefficients, converged = search(coefficients)
    penalised, _, weights = evaluate(coefficients, np.arange(len(y)))
    return FirthFit(coefficients, penalised, weights, converged)
