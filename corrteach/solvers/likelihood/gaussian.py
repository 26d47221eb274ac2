"""Every Gaussian model: y ~ N(Xβ, σ²·V(θ)).

A back end answers one question: log|V| and [X y]′V⁻¹[X y] for a batch of θ. Profiling, REML, standard
errors and degrees of freedom follow from that here. With r² = (y − Xβ̂)′V⁻¹(y − Xβ̂) and ν = n (ML) or
n − p (REML), the deviance with β and σ² profiled out is

    log|V| + ν·(1 + log(2π·r²/ν))      plus log|X′V⁻¹X| for REML.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.fixed_effects import Predictors, least_squares
from corrteach.solvers.linalg import cholesky, diagonal, dot, eliminate, inverse_root, invert, times
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.search.differences import NUDGE, central, forward
from corrteach.solvers.search.multistart import minimise_exactly, minimise_values
from corrteach.solvers.search.optimise import Minimum

PROBES = 8
LEAST_START = 0.02  # of a variance, against the residual's
HUGE = 6.0  # the coordinate of an SD that is 200 times the residual's


@dataclass
class Solution:
    """Generalised least squares at one θ, or at several along a second axis."""

    deviance: Floats
    shift: Floats  # of the coefficients, from ordinary least squares
    unscaled: Floats  # (X′V⁻¹X)⁻¹
    scale: Floats  # σ²
    logdet: Floats  # log|V| + log|X′V⁻¹X|
    squares: Floats  # r²

    @property
    def covariance(self) -> Floats:
        return self.unscaled * self.scale[..., None, None]


@dataclass
class GaussianFit:
    """The optimum, in the original units."""

    theta: Floats
    params: Floats
    covariance: Floats
    scale: Floats
    llf: Floats
    converged: Flags
    on_edge: Flags  # (sets, K)


class Likelihood:
    """The profiled likelihood of a batch. With `scaled` false, σ² is known to be 1.

    θ is in the coordinates of `parameters`, which by default are the covariance's own.
    """

    def __init__(
        self,
        covariance: Covariance,
        predictors: Predictors,
        y: Floats,
        *,
        reml: bool,
        scaled: bool = True,
        parameters: Parameters | None = None,
    ) -> None:
        self.parameters, self.predictors = parameters or covariance.parameters, predictors
        self.reml, self.scaled = reml, scaled
        self.sets = np.arange(len(y))
        _, rows, self.size = predictors.Q.shape
        self.df = rows - self.size * reml
        # Cross-products of residuals lose no digits to a large mean.
        self.ordinary, residuals = least_squares(predictors, y)
        columns = np.empty((len(y), self.size + 1, rows))
        columns[:, :-1], columns[:, -1] = predictors.Q.mT, residuals
        self.products = covariance.load(columns)
        self.exact = covariance.is_costly and self.parameters is covariance.parameters
        if self.exact:
            self.covariance, self.columns = covariance, columns

    def deviance(self, theta: Floats, sets: Ints) -> Floats:
        """−2 log-likelihood at θ (sets, points, K), up to a constant for REML."""
        if len(self.sets) == 1 < len(sets):  # several searches in one data set need no copies of it
            return self.deviance(theta.reshape(1, -1, theta.shape[-1]), self.sets).reshape(theta.shape[:2])
        logdet, cross = self.products(self.parameters.plain(theta), sets)
        squares, logdet_x = eliminate(cross, self.size)
        return self._deviance(logdet, logdet_x, squares[..., 0, 0])

    def solve(self, theta: Floats, sets: Ints | None = None) -> Solution:
        """Everything at θ (sets, points, K), for the orthogonal predictors."""
        return self._solution(
            *self.products(self.parameters.plain(theta), self.sets if sets is None else sets)
        )

    def derivatives(self, theta: Floats, sets: Ints) -> tuple[Floats, Floats, Floats]:
        """The deviance at θ (sets, K), its gradient, and a stand-in for its Hessian.

        That is the average information of Gilmour, Thompson and Cullis (1995), y′P·∂V·P·∂V·Py/σ².
        """
        # Exactly on a fold there is no slope to tell which way the deviance bends.
        theta = np.where(self.parameters.is_sd & (np.abs(theta) < 1e-6), 1e-6, theta)
        solution, gradient, solve, solved = self._gradient(theta, sets)
        (count, size), score = theta.shape, solved[:, -1]
        points = theta[:, None] + NUDGE * np.eye(size + 1, size, -1)
        repeated = self.covariance.take(sets.repeat(size + 1))
        moves = repeated.prior(points.reshape(-1, size), score.repeat(size + 1, 0)).reshape(
            count, size + 1, -1
        )
        moves = (moves[:, 1:] - moves[:, :1]) / NUDGE  # ∂V·Py/σ
        absorbed = moves @ solved.mT
        absorbed[..., -1] *= self.scaled / np.sqrt(self.df)
        information = moves @ solve(moves).mT - absorbed @ absorbed.mT
        return solution.deviance, gradient, information + self.parameters.bend(theta, gradient)

    def curvature(self, theta: Floats) -> tuple[Floats, Floats]:
        """At θ (sets, K), the slopes of the coefficients' covariance, and the Hessian of the deviance."""
        stencil = central(theta.shape[1], precise=not self.exact)
        around = self.solve(theta[:, None] + stencil.offsets)
        return stencil.derivatives(around.covariance)[0], stencil.derivatives(around.deviance)[1]

    def by_moments(self) -> Floats:
        """θ (sets, K) from regressing the residuals' products rr′ on I and on each variance's G.

        The sums tr(GⱼGₖ) are estimated from a few vectors of random signs (Hutchinson 1989).
        """
        (sets, _, rows), weights = self.columns.shape, self.covariance.weights
        root = 1.0 if weights is None else np.sqrt(weights)[:, None]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (1, PROBES, rows)).repeat(sets, 0)
        vectors = np.hstack([self.columns[:, -1:] * root, signs / np.sqrt(PROBES)])
        axes = np.eye(self.parameters.size)[self.parameters.is_sd]
        units = SD.coordinate(axes)[:, None].repeat(sets, 1)
        images = np.stack(
            [vectors, *(root * self.covariance.prior(unit, root * vectors) for unit in units)], 1
        )
        probed = images[:, :, 1:].reshape(sets, len(axes) + 1, -1)
        variances = times(invert(probed @ probed.mT)[0], times(images[:, :, 0], vectors[:, 0]))
        ratios = variances[:, 1:] / np.fmax(variances[:, :1], LEAST_START * variances.max(1, keepdims=True))
        return SD.coordinate(np.sqrt(np.fmax(ratios, LEAST_START))) @ axes

    def _gradient(
        self, theta: Floats, sets: Ints
    ) -> tuple[Solution, Floats, Callable[[Floats], Floats], Floats]:
        """The solution; tr(P·∂V) − y′P·∂V·Py/σ²; the product with V⁻¹; and V⁻¹[X y], orthonormal in V."""
        covariance, columns = self.covariance.take(sets), self.columns[sets]
        weights = np.broadcast_to(
            1.0 if covariance.weights is None else covariance.weights, columns[:, 0].shape
        )
        smoother = covariance.smoother(theta, weights)

        def solve(vectors: Floats) -> Floats:
            return weights[:, None] * (vectors - smoother.smooth(weights[:, None] * vectors))

        solved = solve(columns)
        solution = self._solution(smoother.logdet - np.log(weights).sum(1), solved @ columns.mT)
        solved[:, -1] -= times(solved[:, :-1].mT, solution.shift)
        solved[:, -1] /= np.sqrt(solution.scale)[:, None]
        solved[:, :-1] = cholesky(solution.unscaled).mT @ solved[:, :-1]
        counted = solved if self.reml else solved[:, -1:]
        return solution, smoother.slopes(counted, counted), solve, solved

    def _solution(self, logdet: Floats, cross: Floats) -> Solution:
        unscaled, logdet_x = invert(cross[..., :-1, :-1])
        shift = times(unscaled, cross[..., :-1, -1])
        squares = cross[..., -1, -1] - dot(shift, cross[..., :-1, -1])
        scale = squares / self.df if self.scaled else np.ones_like(squares)
        deviance = self._deviance(logdet, logdet_x, squares)
        return Solution(deviance, shift, unscaled, scale, logdet + logdet_x, squares)

    def maximise(self) -> GaussianFit:
        """Estimate θ, and the rest at that θ."""
        sets = len(self.sets)
        if self.exact:
            found = minimise_exactly(
                self.derivatives, self.deviance, self.parameters, self.sets, self.by_moments()
            )
        elif self.parameters.size:
            found = minimise_values(self.deviance, self.parameters, self.sets)
        else:
            found = Minimum(np.empty((sets, 0)), np.zeros(sets), np.empty((sets, 0, 0)), np.ones(sets, bool))
        on_edge = found.settle(self.parameters.edges(found.x))
        best = self.solve(found.x[:, None])
        deviance = best.deviance[:, 0]
        if self.reml:  # log|X′V⁻¹X| belongs to the user's columns
            deviance = deviance - 2 * np.log(np.abs(diagonal(self.predictors.back))).sum(1)
        return GaussianFit(
            theta=found.x,
            params=self.predictors.original(self.ordinary + best.shift[:, 0]),
            covariance=self.predictors.original_covariance(best.covariance[:, 0]),
            scale=best.scale[:, 0],
            llf=-deviance / 2,
            converged=found.converged & np.isfinite(deviance),
            on_edge=on_edge,
        )

    def has_no_residual(self, theta: Floats) -> Flags:
        """Whether the ratios have run off to infinity: they are huge, and a tenth would do as well."""
        is_huge = np.array(((np.abs(theta) > HUGE) & self.parameters.is_sd & self.scaled).any(1))
        if (sets := np.flatnonzero(is_huge)).size:
            both = np.stack([theta[sets], self.parameters.scaled(theta[sets], np.array(0.1))], 1)
            is_huge[sets] = np.diff(self.deviance(both, sets))[:, 0] < 0.1
        return is_huge

    def _deviance(self, logdet: Floats, logdet_x: Floats, squares: Floats) -> Floats:
        if self.reml:
            logdet = logdet + logdet_x
        if self.scaled:
            return logdet + self.df * (1 + np.log(2 * np.pi / self.df) + np.log(squares))
        return logdet + self.df * np.log(2 * np.pi) + squares


@dataclass
class SmallSample:
    """How uncertain the covariance C of the coefficients is, because the variances were estimated.

    For a contrast l, the sampling variance of l′Cl is Σₖ(l′·wobbleₖ·l)². Matching a χ² to it gives
    df = 2(l′Cl)² / Σₖ(l′·wobbleₖ·l)².
    """

    plain: Floats  # C
    wobble: Floats  # (sets, K + 1, p, p)
    adjusted: Floats  # the covariance to report

    @property
    def df(self) -> Floats:
        """Degrees of freedom of each coefficient."""
        return self.contrast_df(None)

    def contrast_df(self, contrasts: Floats | None) -> Floats:
        """Degrees of freedom of each row of `contrasts` times the coefficients."""

        def variances(matrices: Floats) -> Floats:
            return diagonal(matrices) if contrasts is None else dot(contrasts @ matrices, contrasts)

        return 2 / ((variances(self.wobble) / variances(self.plain)[:, None]) ** 2).sum(1)


def satterthwaite(likelihood: Likelihood, fit: GaussianFit) -> SmallSample:
    """Degrees of freedom from the observed information, as in lmerTest.

    Once σ² is profiled out its logarithm is independent of θ, with variance 2/ν.
    """
    slopes, hessian = likelihood.curvature(fit.theta)
    by_theta = likelihood.predictors.original_covariance(_mix(inverse_root(hessian / 2), slopes))
    by_scale = fit.covariance[:, None] * np.sqrt(2 / likelihood.df)
    return SmallSample(fit.covariance, np.concatenate([by_theta, by_scale], 1), fit.covariance)


def kenward_roger(likelihood: Likelihood, fit: GaussianFit) -> SmallSample:
    """Kenward and Roger's (1997) correction: Φ − Σ Wⱼₖ·∂²Φ/∂j∂k, with W the inverse expected information.

    Let V grow by Σδₖ·Gₖ, for any basis Gₖ of the random terms. As it is linear in δ, the derivatives of
    log|V| + log|X′V⁻¹X| are tr(PGⱼ) and −tr(PGⱼPGₖ): the information.
    """
    sets, size = fit.theta.shape
    stencil = forward(size)
    around = likelihood.solve(likelihood.parameters.widen(fit.theta, stencil.offsets))
    traces, curvature = stencil.derivatives(around.logdet)
    information = np.empty((sets, size + 1, size + 1))  # the last coordinate multiplies all of V
    information[:, :-1, :-1], information[:, -1, -1] = -curvature, likelihood.df
    information[:, :-1, -1] = information[:, -1, :-1] = traces
    root = inverse_root(information / 2)
    slopes, bends = stencil.derivatives(around.unscaled)
    wobble = _mix(root, np.concatenate([slopes, around.unscaled[:, :1]], 1))
    bias = np.einsum("bjk,bjkpq->bpq", (root @ root.mT)[:, :-1, :-1], bends)
    original, scale = likelihood.predictors.original_covariance, fit.scale[:, None, None]
    return SmallSample(
        fit.covariance, original(wobble) * scale[:, None], fit.covariance - original(bias) * scale
    )


def _mix(root: Floats, slopes: Floats) -> Floats:
    """Slopes (sets, K, p, p) along directions in which the estimates are independent, with variance 1."""
    return (root.mT @ slopes.reshape(*slopes.shape[:2], -1)).reshape(slopes.shape)
