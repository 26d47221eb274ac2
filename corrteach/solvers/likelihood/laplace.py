"""The Laplace approximation to the likelihood of a mixed model, with its exact gradient.

Write η = Xβ + b with b ~ N(0, G(θ)). At the mode of b, b = Ga for the score a, and

    −2·log L = −2ℓ(η) + a′b + log|I + WG|.

The mode moves with β and θ and takes W along. With S the covariance of b given the data and
s = −½·diag(S)·dW/dη, that adds q = (I − WS)s to the score (Rasmussen and Williams 2006, section 5.5):

    ∂ log L/∂β = X′(a + q),      ∂ log L/∂θ = (a/2 + q)′·∂G·a − ½·∂log|I + WG|.

A parameter φ of the family's own moves the mode and the weights too:

    ∂ log L/∂φ = Σ ∂ℓ/∂φ − ½·diag(S)′·∂W/∂φ + (Ss)′·∂a/∂φ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance, Smoother
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.linalg import diagonal, dot, take
from corrteach.solvers.parameters import SD, Parameters, Unfolded

NUDGE = 1e-4  # the step over which gradients are differenced
MODES_AT_ONCE = 60_000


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

    @cached_property
    def unfolded(self) -> Unfolded:
        """For several variances and nothing else, since a leap to zero leaves a correlation with no slope.

        And for 0s and 1s only. Counts can fix a variance so well that such leaps overshoot.
        """
        own, family = self.covariance.parameters, self.family
        are_plain = own.size > 1 and own.is_sd.all() and family.is_binary and not family.parameters
        return Unfolded(np.r_[np.zeros(self.of_theta.start, bool), np.full(self.parameters.size, are_plain)])

    @cached_property
    def noise_can_vanish(self) -> bool:
        """Whether effects that differ in every row could stand in for all of a continuous family's noise."""
        terms, rows = self.covariance.parameters, self.y.shape[1]
        has_enough = any(one.n_groups * one.n_members >= rows for one in terms.effects)
        return self.family.has_noise and (bool(terms.shapes) or has_enough)

    def take(self, sets: Ints) -> "Problem":
        if len(sets) == len(self.y) == 1:
            return self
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
        if (x[:, own] != self.x[:, own]).any():
            pull += self.problem.family_at(x).derivatives(self.eta, y)[0] - self._score_at_mode
        step = excess + self.smoother.smooth(pull)
        return self.eta + _trusted(step, _lengths(self.family, self.eta, step))

    def information(self) -> Floats:
        """A cheap stand-in for the Hessian in unfolded coordinates, from D = ∂(Xβ + Ga)/∂u with a held fixed.

        It is 2D′(W − WSW)D for the coefficients. For variances it is half that, the average information of
        Gilmour, Thompson and Cullis (1995). W is taken as constant.
        """
        problem, (sets, size) = self.problem, self.x.shape
        of_theta, predictors, unfolded = problem.of_theta, problem.predictors, problem.unfolded
        axes, here = np.eye(size), unfolded.of(self.x)
        # So short a step leaves an SD of zero where it is, while a rival search fits the others.
        shifts = [self._excess(unfolded.folded(here + 1e-7 * axis)) / 1e-7 for axis in axes[of_theta]]
        information = np.empty((sets, size, size))
        for k in range(of_theta.stop):
            if k < of_theta.start:
                shift = predictors.linear(np.broadcast_to(axes[k, : of_theta.start], (sets, of_theta.start)))
            else:
                shift = shifts[k - of_theta.start]
            left = 2 * self.weights * (shift - self.smoother.smooth(self.weights * shift))
            information[:, k, : of_theta.start] = predictors.collect(left)
            information[:, k, of_theta] = np.stack([dot(one, left) for one in shifts], 1)
        halves = np.where(unfolded.squared, 0.5**0.5, 1)
        information *= halves * halves[:, None]
        # Near zero, the curvature of the variance in an SD that is still folded is all that there is.
        is_folded = problem.covariance.parameters.is_sd & ~unfolded.squared[of_theta]
        bend = np.where(is_folded, SD.variance_bend(self.x[:, of_theta]), 0)
        diagonal(information)[:, of_theta] += np.fmax(bend * self.gradient[:, of_theta], 0.1)
        if of_theta.stop < size:
            if size - of_theta.stop > 1:  # then the error of a rough mode spoils their differences
                own = self._own_information(shifts)
            else:
                own = self._differences(axes[-1:], np.ones((sets, 1), bool))
            information[:, of_theta.stop :], information[:, :, of_theta.stop :] = own, own.mT
        return information

    def hessian(self) -> Floats:
        """At an SD of zero the deviance is symmetric, so its slope gives all of its row."""
        at_zero = self.problem.unfolded.squared & (self.x == Unfolded.ZERO)
        hessian = self._differences(np.eye(self.x.shape[1]), ~at_zero) * ~at_zero[:, None]
        diagonal(hessian)[at_zero] = self.gradient[at_zero] / Unfolded.ZERO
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

    def _differences(self, axes: Floats, wanted: Flags) -> Floats:
        """How the gradient changes along each axis, (sets, axes, K); zero where that is not `wanted`."""
        # Rounding error in the gradient grows with the weights, so very large counts need a longer nudge.
        nudge = NUDGE * np.clip(self.weights.max(1, keepdims=True) / 1e4, 1, 100)
        if (nudge > NUDGE).any():  # but one that is still short beside the random effects
            nudge = np.clip((self.eta - self.fixed).std(1, keepdims=True) / 50, NUDGE, nudge)
        changes = np.zeros((*wanted.shape, self.x.shape[1]))
        together = self.problem.sets_at_once // len(self.x)
        for j in range(0, len(axes), together):
            points, some = self.x + nudge * axes[j : j + together, None], wanted.T[j : j + together]
            places, sets = np.nonzero(some)
            if sets.size:
                modes = np.stack([self.mode_at(point) for point in points])
                nudged = Approximation(self.problem.take(sets), points[some], modes[some], NUDGE / 100)
                changes[sets, j + places] = (nudged.gradient - self.gradient[sets]) / nudge[sets]
        return changes

    def _excess(self, x: Floats) -> Floats:
        """Xβ + Ga − η, which is zero at the parameters whose mode η is."""
        problem, theta = self.problem, x[:, self.problem.of_theta]
        excess = problem.fixed_part(x)
        if (theta == self.x[:, problem.of_theta]).all():
            return excess - self.fixed
        return excess + problem.covariance.prior(theta, self.score) - self.eta

    @cached_property
    def _score_at_mode(self) -> Floats:
        return self.family.derivatives(self.eta, self.problem.y)[0]
