"""The search for the highest peak of the Laplace approximation, and the starts that lead to rival peaks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.fixed_effects import Predictors, least_squares
from corrteach.solvers.likelihood.glm import GlmFit, fit_glm, fit_jointly, leading_covariance
from corrteach.solvers.likelihood.laplace import Approximation, Problem
from corrteach.solvers.linalg import Scatter, diagonal, dot, times
from corrteach.solvers.parameters import SD, Parameters, Unfolded
from corrteach.solvers.search.multistart import ON_EDGE, ROUGH, Starts, multistart, other_sides
from corrteach.solvers.search.optimise import Minimum, bounded_step, minimise

LAPLACE_TOLERANCE = 2e-7
ROUGH_MODE = 0.3  # on the way to the optimum, each move corrects the mode of the one before
LAPLACE_REACH = 10.0  # longer than in a Gaussian model, since here the coefficients have yet to adjust too
RUNAWAY = 100.0  # a variance on the link scale at which the approximation has broken down
HOPELESS = 100.0  # an SD from which no search comes back, though it may crawl on for long
LEAST_NOISE = -18.0  # the log of its share of the variance, below which rounding error would lead a search
FLAT_NOISE = 0.01  # a curvature at which the logarithm of the noise has a standard error of 14
GENEROUS = 2.0  # a term that takes over from another needs more variance than their likeness suggests


@dataclass
class LaplaceFit:
    """The optimum, in the original units."""

    theta: Floats
    params: Floats
    covariance: Floats
    llf: Floats
    converged: Flags
    on_edge: Flags  # (sets, K)
    separated: Flags
    ran_away: Flags
    noiseless: Flags  # whether the family's own noise has vanished
    own: Floats  # the coordinates of the family's parameters
    hessian: Floats


def fit_laplace(
    family: Family, covariance: Covariance, predictors: Predictors, offset: Floats, y: Floats
) -> LaplaceFit:
    """Maximise the likelihood; standard errors come from the Hessian in β and θ together."""
    if scaled := family.link is INVERSE:  # η has the units of 1/y
        unit = y.mean(1, keepdims=True)
        y, offset = y / unit, offset * unit
    problem = Problem(family, covariance, predictors, offset, y)
    found, plain = _maximise(problem)
    size, on_edge = problem.of_theta.start, found.settle(problem.edges(found.x), LAPLACE_TOLERANCE)
    noiseless = found.converged & problem.noise_can_vanish
    if noiseless.any():  # that limit is at infinity, and shows only in a deviance that has gone flat
        noiseless &= diagonal(found.hessian)[:, problem.of_theta.stop] < FLAT_NOISE
    fit = LaplaceFit(
        theta=found.x[:, problem.of_theta],
        params=predictors.original(found.x[:, :size]),
        covariance=predictors.original_covariance(leading_covariance(found.hessian, size)),
        llf=-found.value / 2 + (0 if family.parameters else family.constant(y)),
        converged=found.converged,
        on_edge=on_edge[:, size:],
        separated=plain.separated,
        ran_away=ran_away(found.x[:, problem.of_theta], covariance.parameters),
        noiseless=noiseless,
        own=found.x[:, problem.of_theta.stop :],
        hessian=found.hessian,
    )
    if scaled:
        fit.params, fit.covariance = fit.params / unit, fit.covariance / unit[..., None] ** 2
        fit.theta = covariance.parameters.scaled(fit.theta, 1 / unit)
        fit.llf -= y.shape[1] * np.log(unit)[:, 0]
    return fit


def _maximise(problem: Problem) -> tuple[Minimum, GlmFit]:
    """The optimum, and the fit without random effects. Ending below a nested model means a wrong peak."""
    family, y, of_theta, terms = problem.family, problem.y, problem.of_theta, problem.covariance.parameters
    plain: GlmFit
    if family.parameters:
        plain = alone = fit_jointly(family, problem.predictors, problem.offset, y)
        near_zero = problem.parameters.is_sd[terms.size :] & (np.abs(alone.own) < 0.2)
        own = np.where(near_zero, 0.2, alone.own)
    else:
        plain, own = fit_glm(family, problem.predictors, problem.offset, y), np.empty((len(y), 0))
    floor = np.tile(problem.unfolded.floor, (len(y), 1))
    if problem.noise_can_vanish:
        floor[:, of_theta.stop] = own[:, 0] + LEAST_NOISE
    search, every = _Search(problem, plain.eta.copy(), floor), np.arange(len(y))

    def start_at(theta: Floats) -> Floats:
        return np.concatenate([plain.coefficients, theta * np.ones((len(y), 1)), own], 1)

    def zeros_from_groups(found: Minimum) -> Starts:
        """Where a variance ended at zero, groups that differ widely may explain the zeros in place of γ."""
        points, vanished = found.x.copy(), np.abs(found.x[:, of_theta]).min(1) < ON_EDGE
        if vanished.any():
            sets = np.flatnonzero(vanished)
            simpler = _maximise(replace(problem.take(sets), family=family.plain))[0].x
            points[sets, : of_theta.stop] = simpler
            theta = simpler[:, of_theta]
            vanished[sets] = (np.abs(theta).max(1) > 1) & ~ran_away(theta, terms)
        return Starts(points[:, None], vanished[:, None], thorough=True)

    def other_spreads(found: Minimum) -> Starts:
        """A group with only zeros may owe them to its effect or to γ, and each has a variance to match."""
        points, worth = np.repeat(found.x[:, None], 2, 1), np.zeros((len(y), 2), bool)
        points[..., of_theta] *= np.where(terms.is_sd, [[0.35], [2.0]], 1)
        if (sets := np.flatnonzero(_has_empty_group(terms, y))).size:
            worth[sets] = search.values(points[sets], sets) < found.value[sets, None] + LAPLACE_REACH / 2
        return Starts(points, worth)

    def without_noise() -> Starts:
        """With no noise of the family's own, the model is a normal one for the link of y."""
        linked = family.link.of(y)
        linked = np.where(np.isfinite(linked), linked, plain.eta)  # exact 0s and 1s have none
        coefficients, residuals = least_squares(problem.predictors, linked - problem.offset)
        sds = SD.coordinate(residuals.std(1, keepdims=True) / np.sqrt(terms.is_sd.sum()))
        point = np.c_[coefficients, np.where(terms.is_sd, sds, terms.typical), own]
        point[:, of_theta.stop] -= 7  # a thousandth of it is left
        return Starts(point[:, None], np.isfinite(sds), thorough=True)

    def candidates(found: Minimum) -> Iterator[Starts]:
        if (lost := (~found.converged | (found.value > -2 * plain.kernel + 1e-5)) & plain.converged).any():
            found.value[~found.converged] += 1e-3
            search.eta[lost] = plain.eta[lost]
            yield Starts(start_at(terms.starts[0] / 10)[:, None], lost[:, None], thorough=True)
        if terms.shapes:
            points = _other_processes(found.x, own, of_theta, terms)
            yield Starts(points, search.values(points, every) < found.value[:, None] + LAPLACE_REACH)
        if problem.noise_can_vanish:
            yield without_noise()
        if problem.unfolded.squared.any():
            yield _handed_over(found.x, search.information, problem.unfolded)
            yield _far_from_zero(found, problem.unfolded.squared)
        elif terms.size > 1:
            yield from other_sides(
                found, search.values, every, problem.parameters, of_theta.start, LAPLACE_REACH
            )
        if family.coefficients and family.measure == "probability":
            yield zeros_from_groups(found)
            yield other_spreads(found)
        if len(family.coefficients) == 1 < len(family.parameters):
            # Where overdispersion took all the zeros, they and wider groups may take over from it.
            points = found.x.copy()
            points[:, of_theta] += np.copysign(0.5, points[:, of_theta])
            points[:, -2:] = 0.4, 0.8
            yield Starts(points[:, None], np.abs(found.x[:, -1:]) < ON_EDGE, thorough=True)
        if family.contains_plain:  # the random effects alone may explain the overdispersion
            simpler, _ = _maximise(replace(problem, family=family.plain))
            behind = found.value > simpler.value - 2 * family.plain.constant(y) + 1e-5
            yield Starts(np.column_stack([simpler.x, 0 * own])[:, None], behind[:, None], thorough=True)
            # Or the dispersion, where it ended at zero, may take over from them.
            vanished = np.abs(found.x[:, of_theta.stop :]).min(1, keepdims=True) < ON_EDGE
            yield Starts(start_at(found.x[:, of_theta] / 2)[:, None], vanished)

    shared_out = np.where(terms.is_sd, terms.typical / np.sqrt(terms.is_sd.sum()), terms.typical)
    return multistart(search, start_at(shared_out), every, candidates), plain


def _handed_over(x: Floats, information: Floats, unfolded: Unfolded) -> Starts:
    """Each variance at zero in turn, with the others where, by the information, they best make up for it.

    That finds the terms that can stand in for each other, as a tree's can for its twin, with no trial fits.
    """
    squared, (sets, size) = unfolded.squared, x.shape
    sds = np.maximum(np.abs(x), Unfolded.ZERO)
    by_variance = np.where(squared, 1 / (unfolded.stretch(sds) * SD.variance_slope(sds)), 1)  # du/dσ²
    owners, givers = np.nonzero(squared & (sds > ON_EDGE))
    hessian = (information * by_variance[:, None] * by_variance[:, :, None])[owners]
    plain, gives = np.where(squared, SD.variance(x), x)[owners], np.arange(size) == givers[:, None]
    step = bounded_step(1e100 * gives, hessian, unfolded.floor - plain, gives)
    plain += np.where(squared & (step > 0), GENEROUS * step, step)
    points, worth = np.zeros((sets, size, size)), np.zeros((sets, size), bool)
    points[owners, givers] = np.where(squared, SD.coordinate(np.sqrt(plain)), plain)
    worth[owners, givers] = dot(step, times(hessian, step)) / 2 < 2 * LAPLACE_REACH
    return Starts(points, worth)


def _far_from_zero(found: Minimum, squared: Flags) -> Starts:
    """A variance of zero that the data hardly favour may have a second peak far off.

    Effects that vary so widely flatten the mean response, so the coefficients grow to match.
    """
    vague = squared & (np.abs(found.x) < ON_EDGE) & (diagonal(found.hessian) < 1)
    return Starts(np.where(squared, found.x, 2 * found.x)[:, None] + 2 * np.eye(len(squared)), vague)


def _has_empty_group(terms: Parameters, y: Floats) -> Flags:
    """Whether some level of a random term has nothing but zeros."""
    groups = (Scatter.indicators(effect.levels, effect.levels.max() + 1) for effect in terms.effects)
    return np.any([np.zeros(len(y), bool), *((one.collect(y) == 0).any(1) for one in groups)], axis=0)


def _other_processes(x: Floats, own: Floats, of_theta: slice, terms: Parameters) -> Floats:
    """x with the latent process at each start of its rate and nugget, with the variance of any random terms.

    If such terms or the family's parameters can take over, it is also tried at half its SD: the terms get the
    rest, and the family goes back to `own`. The process's SD is the last of θ. It never starts at zero, where
    the rate has no slope.
    """
    shapes, takers = list(terms.shapes), np.flatnonzero(terms.is_sd[:-1])
    starts = np.unique(terms.starts[:, shapes], axis=0)
    points = np.tile(x[:, None, None], (1, 1 + bool(takers.size or own.size), len(starts), 1))
    theta = points[..., of_theta]
    strong, faint = theta[:, :1], theta[:, 1:]
    strong[..., -1], strong[..., takers] = np.linalg.norm(strong[..., terms.is_sd], axis=-1), 0.05
    faint[..., takers] = np.hypot(faint[..., takers], 0.75**0.5 * faint[..., -1:])
    faint[..., -1] /= 2
    points[:, 1:, :, of_theta.stop :] = own[:, None, None]
    theta[..., shapes], theta[..., -1] = starts, np.maximum(np.abs(theta[..., -1]), 0.12)
    return points.reshape(len(x), -1, x.shape[1])


def ran_away(theta: Floats, parameters: Parameters) -> Flags:
    """Whether an average row's random effects vary beyond all reason."""
    return SD.variance(np.delete(theta, list(parameters.shapes), 1)).sum(1) > RUNAWAY


class _Search:
    """Searches on one batch. `eta` has each data set's last mode, and `information` the last worked out."""

    def __init__(self, problem: Problem, eta: Floats, floor: Floats) -> None:
        self.problem, self.eta, self.floor = problem, eta, floor
        self.information = np.empty((len(eta), *2 * problem.unfolded.squared.shape))
        self.limit = np.full(problem.unfolded.squared.shape, np.inf)
        self.limit[problem.of_theta][problem.covariance.parameters.is_sd] = SD.coordinate(np.array(HOPELESS))
        self._last: tuple[Ints, Approximation] | None = None

    def __call__(self, start: Floats, sets: Ints, *, known: Minimum | None = None) -> Minimum:
        """BFGS, then Newton's method to confirm the optimum. A rival to a `known` one needs only BFGS."""
        if known is not None:  # a data set may come several times, and each search needs its own modes
            rivals = _Search(self.problem.take(sets), self.eta[sets], self.floor[sets])
            found = rivals._quasi_newton(start, np.arange(len(sets)), known)
            # The approximation has false peaks at huge variances. Never leave a sound one for those.
            theta = found.x[:, self.problem.of_theta]
            found.value[ran_away(theta, self.problem.covariance.parameters)] = np.inf
            return found

        def objective(x: Floats, live: Ints) -> tuple[Floats, Floats, Floats]:
            here = self._move(x, live, 1e-7)
            return here.deviance, here.gradient, here.hessian()

        rough, self._last = self._quasi_newton(start, sets), None
        floor = self.floor[sets] if self.problem.noise_can_vanish else None
        return minimise(
            objective,
            rough.x,
            sets,
            tolerance=LAPLACE_TOLERANCE,
            iterations=40,
            floor=floor,
            limit=self.limit,
        )

    def values(self, points: Floats, sets: Ints) -> Floats:
        """Rough deviances at `points` (sets, points, K), after one step towards each mode."""
        flat, owners = points.reshape(-1, points.shape[-1]), np.repeat(sets, points.shape[1])
        pieces = np.array_split(np.arange(len(flat)), -(-len(flat) // self.problem.sets_at_once))
        deviances = [
            Approximation(self.problem.take(owners[j]), flat[j], self.eta[owners[j]], np.inf).deviance
            for j in pieces
        ]
        return np.concatenate(deviances).reshape(points.shape[:2])

    def _quasi_newton(self, start: Floats, sets: Ints, known: Minimum | None = None) -> Minimum:
        self._last, steps, unfolded = None, count(), self.problem.unfolded
        # BFGS learns one direction a step. Far from the optimum, several variances are better served afresh.
        most, rough_mode = (4, 1.0) if unfolded.squared.any() else (5, ROUGH_MODE)
        informed = min(2 * self.problem.covariance.parameters.size - 1, most)

        def objective(u: Floats, live: Ints) -> tuple[Floats, Floats, Floats | None]:
            step = next(steps)
            # A rival that only shares the variance out anew starts near its mode: that of the known peak.
            is_handed_over = known is not None and not step and unfolded.squared.any()
            here = self._move(unfolded.folded(u), live, np.inf if is_handed_over else rough_mode)
            gradient = here.gradient * unfolded.stretch(here.x)
            if step >= informed:
                return here.deviance, gradient, None
            self.information[live] = information = here.information()
            if known is not None and is_handed_over:  # a variance at zero waits while the others adjust
                waits = unfolded.squared & (u == 0) & (np.abs(known.x) > ON_EDGE)
                information = np.where(waits[:, None] | waits[:, :, None], np.eye(u.shape[1]), information)
                gradient[waits] = 0
            return here.deviance, gradient, information

        found = minimise(
            objective,
            unfolded.of(start),
            sets,
            tolerance=LAPLACE_TOLERANCE if known is None else ROUGH,
            iterations=100,
            known=known and replace(known, x=unfolded.of(known.x)),
            floor=self.floor[sets] if np.isfinite(self.floor).any() else None,
            limit=unfolded.of(self.limit),
        )
        return replace(found, x=unfolded.folded(found.x))

    def _move(self, x: Floats, sets: Ints, tolerance: float) -> Approximation:
        eta, self._last = self._guess(x, sets), None
        here = Approximation(self.problem.take(sets), x, eta, tolerance)
        usable = np.isfinite(here.eta.sum(1))
        self.eta[sets[usable]] = here.eta if usable.all() else here.eta[usable]
        self._last = sets, here
        return here

    def _guess(self, x: Floats, sets: Ints) -> Floats:
        """The modes at x, as predicted from the last point of this search, which had all these data sets."""
        if self._last is None:
            return self.eta[sets]
        places, last = np.searchsorted(self._last[0], sets), self._last[1]
        moved = last.x.copy()
        moved[places] = x
        guess = last.mode_at(moved)[places]
        return guess if np.isfinite(guess.sum()) else np.where(np.isfinite(guess), guess, self.eta[sets])
