"""Profile likelihood limits: the least and most that a quantity can be within a rise in the deviance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import special

from corrteach.arrays import Floats, Ints
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.methods import LeastSquares, NormalLikelihood, TwoStateLikelihood
from corrteach.models.parts.model import Model
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.likelihood.two_state import RATE, TwoState
from corrteach.solvers.linalg import dot, inverse_root, invert, take, times
from corrteach.solvers.parameters import SD, Truth
from corrteach.solvers.search.differences import by_differences, central
from corrteach.solvers.search.optimise import minimise
from corrteach.surroundings import Advance, progress

# Of coordinates (n, K) and the data set of each: values (n, quantities).
Quantities = Callable[[Floats, Ints], Floats]
Named = Mapping[str, Floats]
FARTHEST = 12.0  # in the solvers' coordinates, which are logarithms far out: a factor of 10¹⁰ in a variance
CLOSE = 0.01  # to the cutoff
NO_NOISE = 1e-7  # the least share of the variance at which a profile keeps its digits
ROUNDS = 8  # of the search for the limits, each of which is a step of progress


@dataclass(frozen=True)
class Surface:
    """The deviance of a batch, as a function of all parameters but the coefficients.

    `deviance(x, sets)` takes coordinates (sets, points, K), which have no bounds, and `named(x, sets)` turns
    (sets, K) into variances, correlations and other parameters. The search for the lowest point begins at
    `start`.
    """

    start: Floats
    deviance: Callable[[Floats, Ints], Floats]
    named: Callable[[Floats, Ints], dict[str, Floats]]


def profile_limits(
    model: Model, y: Floats, estimates: Estimates, level: float, wanted: Callable[[Named, Named], Named]
) -> Floats:
    """Lower and upper limits (2, sets, quantities) of what is `wanted` of the parameters and the extras."""
    own = estimates.variances | estimates.correlations | estimates.theta

    def of_batch(sets: slice) -> Floats:
        some = estimates.take(sets)
        surface = _surface_of(model, y[sets], some, sets)

        def at(x: Floats, live: Ints) -> Floats:
            named = surface.named(x, live)
            named = {key: named.get(key, value[sets][live]) for key, value in own.items()}
            extras = {key: values[live] for key, values in some.extras.items()}
            return np.column_stack(list(wanted(named, extras).values()))

        return _limits(surface, at, special.chdtri(1, 1 - level), advance)

    with np.errstate(all="ignore"):
        estimate = np.column_stack(list(wanted(own, estimates.extras).values()))
        size = max(1, model.batch_size // (10 * estimate.shape[1] * len(own)))
        batches = [slice(start, start + size) for start in range(0, len(y), size)]
        with progress(ROUNDS * len(batches), "steps of the profiles") as advance:
            lower, upper = np.concatenate([of_batch(sets) for sets in batches], 1)
    estimate = np.where(np.isnan(estimate), lower, estimate)  # as a share of no variance is
    return np.stack([np.minimum(lower, estimate), np.maximum(upper, estimate)])


def _limits(surface: Surface, quantities: Quantities, cutoff: float, advance: Advance) -> Floats:
    """Lower and upper limits (2, sets, quantities).

    Rays from the lowest point find the edge of the region, and each limit starts from the best of them. It
    then minimises ∓quantity + μ·exp(rise − cutoff), which ends on the quantity's profile whatever μ is.
    Multiplying μ by that exponential leads on to where the rise equals the cutoff (Bertsekas's exponential
    method of multipliers), or to the end of the quantity's range if it never does.
    """
    sets, size = surface.start.shape
    stencil = central(size)

    deviance = by_differences(surface.deviance, size)

    def values_at(points: Floats, live: Ints) -> Floats:
        flat = quantities(points.reshape(-1, size), np.repeat(live, points.shape[1]))
        return flat.reshape(*points.shape[:2], -1)

    best = minimise(deviance, surface.start + 0.01, tolerance=1e-6)  # a little off any fold
    highest = best.value + cutoff
    points = _edge(surface, best.x, best.hessian, highest)
    values = values_at(points, np.arange(sets))
    count = values.shape[-1]
    owner, which = np.tile(np.repeat(np.arange(sets), count), 2), np.tile(np.arange(count), 2 * sets)
    sign = np.repeat([-1.0, 1.0], sets * count)
    # Squashed, an infinite k or range is as smooth a place to end at as a variance of zero.
    unit = np.nan_to_num(np.median(np.abs(values), 1), nan=1.0, posinf=1.0)[owner, which] + 1e-300
    squashed = sign[:, None] * np.arctan(values[owner, :, which] / unit[:, None])
    width = np.nan_to_num(np.fmax.reduce(squashed, 1) - np.fmin.reduce(squashed, 1)) + 1e-9
    x = points[owner, np.nan_to_num(squashed, nan=-np.inf).argmax(1)]
    limits, multiplier = values_at(x[:, None], owner)[np.arange(len(x)), 0, which], np.full(len(x), 0.1)

    def penalised(at: Floats, live: Ints) -> tuple[Floats, Floats, Floats]:
        level, slope, bend = deviance(at, owner[live])
        assert bend is not None
        around = values_at(at[:, None] + stencil.offsets, owner[live])[np.arange(len(live)), :, which[live]]
        goal = -np.arctan(around / unit[live, None]) * (sign / width)[live, None]
        goal_slope, goal_bend = stencil.derivatives(goal)
        wall = multiplier[live] * np.exp(np.minimum(level - highest[owner[live]], 50))
        hessian = goal_bend + wall[:, None, None] * (bend + slope[:, :, None] * slope[:, None])
        return goal[:, 0] + wall, goal_slope + wall[:, None] * slope, hessian

    live = np.flatnonzero(np.isfinite(highest[owner]))
    for _ in range(ROUNDS):
        advance(1)
        if not live.size:
            continue
        x[live] = minimise(penalised, x[live], live, tolerance=1e-6, iterations=25).x
        over = surface.deviance(x[live, None], owner[live])[:, 0] - highest[owner[live]]
        found = values_at(x[live, None], owner[live])[np.arange(len(live)), 0, which[live]]
        gain = (
            sign[live] * (np.arctan(found / unit[live]) - np.arctan(limits[live] / unit[live])) / width[live]
        )
        limits[live] = np.where((over < CLOSE) & (gain > 0), found, limits[live])
        multiplier[live] *= np.exp(np.clip(over + CLOSE / 2, -5, 5))
        live = live[(over > CLOSE) | ((over < -CLOSE) & (np.abs(gain) > 1e-6))]
    near_zero, far_out = np.abs(limits) < 1e-5 * unit * width, np.abs(limits) > 1e5 * unit
    limits = np.where(near_zero, 0.0, np.where(far_out, np.copysign(np.inf, limits), limits))
    return np.where(np.isfinite(highest[owner]), limits, np.nan).reshape(2, sets, count)


def _edge(surface: Surface, centre: Floats, hessian: Floats, highest: Floats) -> Floats:
    """Points (sets, rays, K) just inside the edge of the region, along each axis and some other ways."""
    sets, size = centre.shape
    others = np.random.default_rng(0).normal(size=(3 * (size - 1), size))
    ways = others @ inverse_root(np.nan_to_num(hessian) + np.eye(size)).mT
    ways = np.concatenate([np.broadcast_to(np.eye(size), (sets, size, size)), ways], 1)
    ways = np.concatenate([ways, -ways], 1) / np.tile(np.linalg.norm(ways, axis=2, keepdims=True), (1, 2, 1))
    inside, outside = np.full(ways.shape[:2], 1e-4), np.full(ways.shape[:2], FARTHEST)
    for _ in range(8):
        middle = np.sqrt(inside * outside)
        is_in = (
            surface.deviance(centre[:, None] + middle[..., None] * ways, np.arange(sets)) < highest[:, None]
        )
        inside, outside = np.where(is_in, middle, inside), np.where(is_in, outside, middle)
    return centre[:, None] + inside[..., None] * ways


def _surface_of(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    if model.random.trees:
        return _surface_of(model.of_set(sets.start), y, estimates, slice(0, 1))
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
    if model.random.rates and not model.estimates_decay:
        return _fading(model, y, estimates, sets)
    return (_gaussian if model.is_gaussian else _laplace)(model, y, estimates, sets)


def _gaussian(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    assert isinstance(model.method, NormalLikelihood)
    likelihood = model.method.likelihood(model, y, sets)

    def described(theta: Floats, scale: Floats, live: Ints) -> dict[str, Floats]:
        kinds = model.describe(likelihood.parameters.plain(theta), scale, live + sets.start)
        return kinds["variances"] | kinds["correlations"] | kinds["theta"]

    if not model.residual.scaled:
        unit = np.full(1, model.residual.unit**2)
        return Surface(
            estimates.extras["theta"], likelihood.deviance, lambda x, live: described(x, unit, live)
        )
    fit, parameters, ratios = likelihood.maximise(), likelihood.parameters, estimates.extras["theta"]
    # With no residual the ratios are infinite. There the search is in SDs, as shares of the largest.
    folded, start = estimates.flag("noiseless"), np.c_[fit.theta, np.log(fit.scale)]
    largest = np.abs(SD.value(ratios) * parameters.is_sd).max(1, keepdims=True, initial=1)
    whole = estimates.extras["scale"][:, None] * largest**2
    start[folded] = np.c_[parameters.scaled(ratios, 1 / largest), np.zeros(len(y))][folded]

    def ratios_and_log_scale(x: Floats, live: Ints) -> tuple[Floats, Floats]:
        if folded[live].any():
            share = SD.variance(x[..., -1:]) + NO_NOISE
            plain = parameters.scaled(x[..., :-1], share**-0.5), np.log(whole[live, None] * share)
            x = np.where(folded[live, None, None], np.concatenate(plain, -1), x)
        return x[..., :-1], x[..., -1]

    def deviance(x: Floats, live: Ints) -> Floats:
        theta, log_scale = ratios_and_log_scale(x, live)
        at = likelihood.solve(theta, live)
        return at.logdet + likelihood.df * log_scale + at.squares * np.exp(-log_scale)

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        theta, log_scale = ratios_and_log_scale(x[:, None], live)
        return described(theta[:, 0], np.exp(log_scale[:, 0]), live)

    return Surface(start, deviance, named)


def _laplace(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    theta = estimates.extras.get("theta", np.empty((len(y), 0)))
    size, prior = theta.shape[1], model.residual.weights
    predictors, offset = Predictors(take(model.design.X, sets)), take(model.design.offset, sets)
    of_x = model.fixed_part(estimates.params, sets)
    fitted, unit = of_x + model.random_values(y, estimates, sets), np.ones((len(y), 1))
    if model.link is INVERSE:  # η has the units of 1/y
        unit = y.mean(1, keepdims=True)
        y, offset, of_x, fitted = y / unit, offset * unit, of_x * unit, fitted * unit
    of_batch, noiseless = model.family.take(sets), estimates.flag("noiseless")
    whole = of_batch.first_guess(of_x, y)[:, :1]  # the noise if there were no random effects
    start = estimates.extras.get("own", of_batch.first_guess(fitted, y)).copy()
    start[noiseless, :1] = 0

    def family_at(x: Floats, live: Ints, least: float = NO_NOISE) -> Family:
        """Noise that has vanished is searched for as an SD, from whose zero there is a way back."""
        own, folded = x[:, size:].copy(), noiseless[live]
        own[folded, :1] = whole[live[folded]] + np.log(SD.variance(own[folded, :1]) + least)
        return of_batch.take(live).at(own, y[live])

    def scaled(theta: Floats, factor: Floats) -> Floats:
        return model.covariance.parameters.scaled(theta, factor) if size and model.link is INVERSE else theta

    def newton(x: Floats, own: Ints, eta: Floats) -> tuple[Floats, Floats]:
        """The step from η towards the mode of the coefficients and random effects, and the deviance there."""
        family = family_at(x, own)
        if prior is not None:  # a gamma row that is a mean has so much less dispersion
            family = replace(family, own=(family.own[0] / prior,))
        part, known = predictors.take(own), take(offset, own)
        structure = model.covariance.take(sets).take(own) if model.is_mixed else None
        score, weights = family.derivatives(eta, y[own])
        weights = np.where(np.abs(weights) < 1e-9, 1e-9, weights)
        for _ in range(2):
            smoother = structure and structure.smoother(x[:, :size], weights)
            smooth = smoother.smooth if smoother else np.zeros_like
            solved = np.stack([weights * (v - smooth(weights * v)) for v in np.moveaxis(part.Q, -1, 0)], 1)
            inverse, logdet = invert(solved @ part.Q)
            logdet += smoother.logdet if smoother else 0
            if not (bent := ~np.isfinite(logdet) & (weights < 0).any(1)).any():
                break
            weights[bent] = np.abs(weights[bent])  # far from the mode, Newton's step can lead downhill
        z = eta - known + score / weights
        fixed = part.linear(times(inverse, times(solved, z)))
        random = smooth(weights * (z - fixed))
        step = np.clip(known + fixed + random - eta, -1.5, 1.5)
        moving, value = np.abs(step * (np.abs(weights) > 1e-7)).max(1) > 1e-9, np.full(len(x), np.inf)
        if not moving.all():
            llf = (family.kernel(eta + step, y[own]) + family.constants(y[own])).sum(1)
            value[~moving] = (dot(weights * (z - fixed - random), random) - 2 * llf + logdet)[~moving]
        return step, value

    def deviance(x: Floats, live: Ints) -> Floats:
        flat, own = x.reshape(-1, x.shape[-1]), np.repeat(live, x.shape[1])
        eta, values, left = fitted[own], np.empty(len(flat)), np.arange(len(flat))
        for _ in range(30):
            step, values[left] = newton(flat[left], own[left], eta[left])
            eta[left] += step
            if not (left := left[np.isinf(values[left])]).size:
                break
        return values.reshape(x.shape[:2])

    def named(x: Floats, live: Ints) -> dict[str, Floats]:
        variances, correlations, own = model.describe(
            scaled(x[:, :size], 1 / unit[live]), np.ones(len(x))
        ).values()
        return variances | correlations | own | family_at(x, live, 1e-300).theta

    return Surface(np.c_[scaled(theta, unit), start], deviance, named)


def _fading(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    """Where the solver cannot vary a rate of decay, each rate has a model of its own."""
    (decay,) = model.random.rates.values()

    @lru_cache(200)
    def at(coordinate: float) -> Surface:
        rate = Truth(np.empty(0), theta={decay.name: decay.value(np.array([coordinate]))})
        return _surface_of(model.at(rate), y, estimates, sets)

    def deviance(x: Floats, live: Ints) -> Floats:
        values = np.full(x.shape[:2], np.nan)
        for coordinate in np.unique(x[..., -1][np.isfinite(x[..., -1])]):
            rows, points = np.nonzero(x[..., -1] == coordinate)
            values[rows, points] = at(coordinate).deviance(x[rows, points, None, :-1], live[rows])[:, 0]
        return values

    return Surface(
        np.c_[at(0.0).start, decay.coordinate(estimates.theta[decay.name])],
        deviance,
        lambda x, live: at(0.0).named(x[:, :-1], live) | {decay.name: decay.value(x[:, -1])},
    )


def _two_state(model: Model, y: Floats, estimates: Estimates, sets: slice) -> Surface:
    forks, predictors = TwoStateLikelihood().forks(model).take(sets), model.predictors.take(sets)
    problem = TwoState(forks, predictors, take(model.design.offset, sets), y)
    coefficients = np.linalg.solve(predictors.back, estimates.params[..., None])[..., 0]

    def deviance(x: Floats, live: Ints) -> Floats:
        # Firth's penalty, −log|I|, rewards a fast rate. The restricted likelihood has +log|I| in its place.
        held = np.concatenate([coefficients[live, None].repeat(x.shape[1], 1), x[..., -1:]], -1)
        log_information = invert(problem.evaluate(held, live, 0.1)[1])[1]
        return problem.deviance(x, live, 0.1) + 2 * log_information

    return Surface(
        np.c_[coefficients, RATE.coordinate(estimates.theta["alpha"] * forks.mean_height)],
        deviance,
        lambda x, live: {"alpha": RATE.value(x[:, -1]) / take(forks.mean_height, live)},
    )
