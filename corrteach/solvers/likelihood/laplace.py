"""The Laplace approximation to the likelihood of a mixed model, with its exact gradient.

Write η = Xβ + b with b ~ N(0, G(θ)). At the mode of b, b = Ga for the score a, and

    −2·log L = −2ℓ(η) + a′b + log|I + WG|.

The mode moves with β and θ and takes W along. With S the covariance of b given the data and
s = −½·diag(S)·dW/dη, that adds q = (I − WS)s to the score (Rasmussen and Williams 2006, section 5.5):

    ∂ log L/∂β = X′(a + q),      ∂ log L/∂θ = (a/2 + q)′·∂G·a − ½·∂log|I + WG|.

A parameter φ of the family's own moves the mode and the weights too:

    ∂ log L/∂φ = Σ ∂ℓ/∂φ − ½·diag(S)′·∂W/∂φ + (Ss)′·∂a/∂φ.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Smoother
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.likelihood.glm import GlmFit, fit_glm, fit_jointly, leading_covariance
from corrteach.solvers.linalg import Scatter, diagonal, dot, take
from corrteach.solvers.parameters import SD, Decay, Parameters
from corrteach.solvers.search.multistart import ON_EDGE, ROUGH, Starts, multistart, other_sides
from corrteach.solvers.search.optimise import Minimum, minimise

NUDGE = 1e-4  # the step over which gradients are differenced
MODES_AT_ONCE = 60_000
LAPLACE_TOLERANCE = 2e-7
ROUGH_MODE = 0.3  # on the way to the optimum, each move corrects the mode of the one before
LAPLACE_REACH = 10.0  # longer than in a Gaussian model, since here the coefficients have yet to adjust too
RUNAWAY = 100.0  # a variance on the link scale at which the approximation has broken down


@dataclass
class NewtonStep:
    """One Newton step short of the mode of the random effects: everything at η, and the step left."""

    eta: Floats
    step: Floats
    score: Floats
    weights: Floats
    smoother: Smoother


def find_mode(
    family: Family,
    covariance: Covariance,
    theta: Floats,
    fixed: Floats,
    y: Floats,
    eta: Floats,
    tolerance: float,
) -> NewtonStep:
    """Newton's method for the random effects, from the linear predictor `eta`."""
    for remaining in range(60, -1, -1):
        score, weights = family.derivatives(eta, y)
        smoother = covariance.smoother(theta, weights)
        if not family.concave and (bent := ~np.isfinite(smoother.logdet)).any():
            weights[bent] = np.abs(weights[bent])  # far from the mode, Newton's step can lead downhill
            smoother = covariance.smoother(theta, weights)
        random = eta - fixed
        step = smoother.smooth(score + weights * random)
        step -= random
        lengths = _lengths(family, eta, step)
        if not np.fmax.reduce(lengths, axis=None) > tolerance:
            break
        if not remaining:
            step[lengths.max(1) > tolerance] = np.nan
            break
        eta = eta + _trusted(step, lengths)
    return NewtonStep(eta, step, score, weights, smoother)


def _trusted(step: Floats, lengths: Floats) -> Floats:
    """As much of each row's step as a linear approximation can be trusted for."""
    return step * (1.5 / np.maximum(lengths, 1.5)) if np.fmax.reduce(lengths, axis=None) > 1.5 else step


def _lengths(family: Family, eta: Floats, step: Floats) -> Floats:
    """Each row's step, in units over which its weight changes by a factor of about e."""
    return np.abs(2 * step / eta if family.link is INVERSE else step)


@dataclass(frozen=True, eq=False)
class Problem:
    """A batch of data sets. Its parameters are x = (coefficients, θ, the family's own)."""

    family: Family
    covariance: Covariance
    predictors: Predictors
    offset: Floats
    y: Floats

    @cached_property
    def of_theta(self) -> slice:
        first = self.predictors.back.shape[-1]
        return slice(first, first + self.covariance.parameters.size)

    @cached_property
    def parameters(self) -> Parameters:
        """All but the coefficients."""
        own = self.covariance.parameters
        return Parameters(own.effects, [*own.others, *self.family.parameters])

    def take(self, sets: Ints) -> "Problem":
        covariance, predictors = self.covariance.take(sets), self.predictors.take(sets)
        return Problem(self.family.take(sets), covariance, predictors, take(self.offset, sets), self.y[sets])

    def edges(self, x: Floats) -> Floats:
        """The limit of each coordinate, or NaN if it has none."""
        edges = np.full(x.shape, np.nan)
        edges[:, self.of_theta.start :] = self.parameters.edges(x[:, self.of_theta.start :])
        return edges

    def family_at(self, x: Floats) -> Family:
        return self.family.at(x[:, self.of_theta.stop :], self.y) if self.family.parameters else self.family

    def fixed_part(self, x: Floats) -> Floats:
        return self.predictors.linear(x[:, : self.of_theta.start]) + self.offset

    @property
    def sets_at_once(self) -> int:
        return max(len(self.y), MODES_AT_ONCE // (self.y.shape[1] + self.covariance.cells))


class Approximation:
    """The deviance at x, and its derivatives. The search for the mode starts from `eta`."""

    def __init__(self, problem: Problem, x: Floats, eta: Floats, tolerance: float) -> None:
        self.problem, self.x = problem, x
        self.family, self.fixed, y = problem.family_at(x), problem.fixed_part(x), problem.y
        theta = x[:, problem.of_theta]
        mode = find_mode(self.family, problem.covariance, theta, self.fixed, y, eta, tolerance)
        self.smoother, self.weights, self._step = mode.smoother, mode.weights, mode.step
        self.eta, self.score = mode.eta + mode.step, mode.score - mode.weights * mode.step
        self._variances = mode.smoother.variances()
        self._pull = self._variances * self.family.weight_slope(mode.eta, y, mode.score, mode.weights)  # −2s

    @property
    def deviance(self) -> Floats:
        """Without `Family.constant`, unless that depends on the family's own parameters."""
        family, y = self.family, self.problem.y
        llf = family.kernel(self.eta, y).sum(1) + (family.constant(y) if family.parameters else 0)
        logdet = self.smoother.logdet + dot(self._pull, self._step)  # carried along the step not taken
        return dot(self.score, self.eta - self.fixed) - 2 * llf + logdet

    @cached_property
    def gradient(self) -> Floats:
        drift = self.smoother.smooth(self._pull)  # −2·Ss
        left = self.score - (self._pull - self.weights * drift)  # a + 2q
        slopes = [-self.problem.predictors.collect(self.score + left), self.smoother.slopes(left, self.score)]
        if count := len(self.family.parameters):
            own = self.x[:, -count:]
            slopes.append(self.family.own_slopes(own, self.eta, self.problem.y, self._variances, drift))
        return np.concatenate(slopes, 1)

    def mode_at(self, x: Floats) -> Floats:
        """A guess at the mode for other parameters, good to first order, which needs no new factorisation."""
        excess, y = self._excess(x), self.problem.y
        pull = -self.weights * excess
        own = slice(self.problem.of_theta.stop, None)
        if not np.array_equal(x[:, own], self.x[:, own]):
            pull += self.problem.family_at(x).derivatives(self.eta, y)[0] - self._score_at_mode
        step = excess + self.smoother.smooth(pull)
        return self.eta + _trusted(step, _lengths(self.family, self.eta, step))

    def information(self) -> Floats:
        """A cheap stand-in for the Hessian: 2D′(W − WSW)D, where D = ∂(Xβ + Ga)/∂x with a held fixed.

        This is the average information of Gilmour, Thompson and Cullis (1995), with W taken as constant.
        """
        of_theta, predictors = self.problem.of_theta, self.problem.predictors
        sets, size = self.x.shape
        axes = np.eye(size)
        # So short a step leaves a variance of zero where it is, while a rival search fits the others.
        shifts = [self._excess(self.x + 1e-7 * axis) / 1e-7 for axis in axes[of_theta]]
        information = np.empty((sets, size, size))
        for k in range(of_theta.stop):
            if k < of_theta.start:
                shift = predictors.linear(np.broadcast_to(axes[k, : of_theta.start], (sets, of_theta.start)))
            else:
                shift = shifts[k - of_theta.start]
            left = 2 * self.weights * (shift - self.smoother.smooth(self.weights * shift))
            information[:, k, : of_theta.start] = predictors.collect(left)
            information[:, k, of_theta] = np.stack([dot(one, left) for one in shifts], 1)
        # Near zero, the curvature of the variance in its own coordinate is all that there is.
        theta = self.x[:, of_theta]
        bend = np.where(self.problem.covariance.parameters.is_sd, SD.variance_bend(theta), 0)
        diagonal(information)[:, of_theta] += np.fmax(bend * self.gradient[:, of_theta], 0.1)
        if of_theta.stop < size:
            several = size - of_theta.stop > 1  # then the error of a rough mode spoils their differences
            own = self._own_information(shifts) if several else self._differences(axes[of_theta.stop :])
            information[:, of_theta.stop :], information[:, :, of_theta.stop :] = own, own.mT
        return information

    def hessian(self) -> Floats:
        hessian = self._differences(np.eye(self.x.shape[1]))
        return (hessian + hessian.mT) / 2

    def _own_information(self, shifts: list[Floats]) -> Floats:
        """The same for the family's own parameters (sets, own, K), which move the score by m."""
        problem = self.problem
        *_, bends, moves = problem.family.own_derivatives(
            self.x[:, problem.of_theta.stop :], self.eta, problem.y
        )
        rows = []
        for j, move in enumerate(moves):
            drift = self.smoother.smooth(move)
            left = move - self.weights * drift
            by_theta = [dot(left, shift) for shift in shifts]
            rows.append(
                np.column_stack(
                    [problem.predictors.collect(left), *by_theta, bends[:, j] + dot(moves, drift).T]
                )
            )
        return -2 * np.stack(rows, 1)

    def _differences(self, axes: Floats) -> Floats:
        """How the gradient changes along each axis, (sets, axes, K)."""
        # Rounding error in the gradient grows with the weights, so very large counts need a longer nudge.
        nudge = NUDGE * np.clip(self.weights.max(1, keepdims=True) / 1e4, 1, 100)
        (sets, size), changes = self.x.shape, []
        together = self.problem.sets_at_once // sets
        for j in range(0, len(axes), together):
            points = self.x + nudge * axes[j : j + together, None]
            modes = np.concatenate([self.mode_at(point) for point in points])
            copies = self.problem.take(np.tile(np.arange(sets), len(points)))
            nudged = Approximation(copies, points.reshape(-1, size), modes, NUDGE / 100)
            changes.append((nudged.gradient.reshape(points.shape) - self.gradient) / nudge)
        return np.concatenate(changes).swapaxes(0, 1)

    def _excess(self, x: Floats) -> Floats:
        """Xβ + Ga − η, which is zero at the parameters whose mode η is."""
        problem, theta = self.problem, x[:, self.problem.of_theta]
        excess = problem.fixed_part(x)
        if np.array_equal(theta, self.x[:, problem.of_theta]):
            return excess - self.fixed
        return excess + problem.covariance.prior(theta, self.score) - self.eta

    @cached_property
    def _score_at_mode(self) -> Floats:
        return self.family.derivatives(self.eta, self.problem.y)[0]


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
    fit = LaplaceFit(
        theta=found.x[:, problem.of_theta],
        params=predictors.original(found.x[:, :size]),
        covariance=predictors.original_covariance(leading_covariance(found.hessian, size)),
        llf=-found.value / 2 + (0 if family.parameters else family.constant(y)),
        converged=found.converged,
        on_edge=on_edge[:, size:],
        separated=plain.separated,
        ran_away=ran_away(found.x[:, problem.of_theta], covariance.parameters),
        own=found.x[:, problem.of_theta.stop :],
        hessian=found.hessian,
    )
    if scaled:
        fit.params, fit.covariance = fit.params / unit, fit.covariance / unit[..., None] ** 2
        shapes = np.isin(np.arange(covariance.parameters.size), list(covariance.parameters.shapes))
        fit.theta = np.where(shapes, fit.theta, SD.coordinate(SD.value(fit.theta) / unit))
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
    search, every = _Search(problem, plain.eta.copy()), np.arange(len(y))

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

    def candidates(found: Minimum) -> Iterator[Starts]:
        if (lost := (~found.converged | (found.value > -2 * plain.kernel + 1e-5)) & plain.converged).any():
            found.value[~found.converged] += 1e-3
            search.eta[lost] = plain.eta[lost]
            yield Starts(start_at(terms.starts[0] / 10)[:, None], lost[:, None], thorough=True)
        for j, one in terms.shapes.items():
            if one.peaks_anywhere:
                points = _faint_processes(found.x, of_theta, terms, j)
                yield Starts(points, search.values(points, every) < found.value[:, None] + LAPLACE_REACH)
        if terms.size > 1:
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


def _has_empty_group(terms: Parameters, y: Floats) -> Flags:
    """Whether some level of a random term has nothing but zeros."""
    groups = (Scatter.indicators(effect.levels, effect.levels.max() + 1) for effect in terms.effects)
    return np.any([np.zeros(len(y), bool), *((one.collect(y) == 0).any(1) for one in groups)], axis=0)


def _faint_processes(x: Floats, of_theta: slice, terms: Parameters, rate: int) -> Floats:
    """x with a weaker latent process at each start of its `rate`, which has no slope at an SD of zero.

    The process's SD is the last of θ. The variance that it gives up goes to any random terms. A process
    that ended as independent noise keeps its SD, since there too the rate has no slope.
    """
    fading = terms.shapes[rate]
    points = np.repeat(x[:, None], len(fading.starts), 1)
    theta, takers = points[..., of_theta], np.flatnonzero(terms.is_sd[:-1])
    is_noise = isinstance(fading, Decay) and fading.is_absent(fading.value(theta[..., rate]))
    kept = np.where(is_noise, 1, 0.5) * np.abs(theta[..., -1])
    theta[..., takers] = np.hypot(theta[..., takers], np.sqrt(theta[..., -1] ** 2 - kept**2)[..., None])
    theta[..., rate], theta[..., -1] = fading.starts, np.maximum(kept, 0.12)
    return points


def ran_away(theta: Floats, parameters: Parameters) -> Flags:
    """Whether an average row's random effects vary beyond all reason."""
    return SD.variance(np.delete(theta, list(parameters.shapes), 1)).sum(1) > RUNAWAY


class _Search:
    """Searches on one batch. `eta` has each data set's last mode."""

    def __init__(self, problem: Problem, eta: Floats) -> None:
        self.problem, self.eta = problem, eta
        self._last: tuple[Ints, Approximation] | None = None

    def __call__(self, start: Floats, sets: Ints, *, known: Minimum | None = None) -> Minimum:
        """BFGS, then Newton's method to confirm the optimum. A rival to a `known` one needs only BFGS."""
        if known is not None:  # a data set may come several times, and each search needs its own modes
            rivals = _Search(self.problem.take(sets), self.eta[sets])
            found = rivals._quasi_newton(start, np.arange(len(sets)), known)
            # The approximation has false peaks at huge variances. Never leave a sound one for those.
            theta = found.x[:, self.problem.of_theta]
            found.value[ran_away(theta, self.problem.covariance.parameters)] = np.inf
            return found

        def objective(x: Floats, live: Ints) -> tuple[Floats, Floats, Floats]:
            here = self._move(x, live, 1e-7)
            return here.deviance, here.gradient, here.hessian()

        rough, self._last = self._quasi_newton(start, sets), None
        return minimise(objective, rough.x, sets, tolerance=LAPLACE_TOLERANCE, iterations=40)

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
        self._last, steps = None, count()
        # BFGS learns one direction a step. Far from the optimum, several variances are better served afresh.
        informed = min(2 * self.problem.covariance.parameters.size - 1, 5)

        def objective(x: Floats, live: Ints) -> tuple[Floats, Floats, Floats | None]:
            here = self._move(x, live, ROUGH_MODE)
            return here.deviance, here.gradient, here.information() if next(steps) < informed else None

        tolerance = LAPLACE_TOLERANCE if known is None else ROUGH
        return minimise(objective, start, sets, tolerance=tolerance, iterations=100, known=known)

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
