"""The ways to estimate a model. Each hands the parts to one likelihood, and names what comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats, Ints
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Method, Model
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.families.family import Family
from corrteach.solvers.fixed_effects import Predictors, least_squares
from corrteach.solvers.likelihood.gaussian import GaussianFit, Likelihood, kenward_roger, satterthwaite
from corrteach.solvers.likelihood.glm import (
    FirthFit,
    JointFit,
    fit_firth,
    fit_glm,
    fit_jointly,
    joint_covariance,
    leading_covariance,
)
from corrteach.solvers.likelihood.laplace_search import LaplaceFit, fit_laplace
from corrteach.solvers.likelihood.pql import fit_pql
from corrteach.solvers.likelihood.two_state_starts import fit_two_state
from corrteach.solvers.linalg import Sets, dot, take
from corrteach.solvers.parameters import Parameters
from corrteach.solvers.pruning import Forks
from corrteach.solvers.residuals.evolved import OnTree
from corrteach.solvers.search.profile import crossing

DDF = {"satterthwaite": "Satterthwaite", "kenward-roger": "Kenward–Roger"}


class LeastSquares(Method):
    """For independent, normal rows. The variance is the sum of (weighted) squares over n − p."""

    absorbs = True

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        predictors, rows, weights = model.predictors.take(sets), y.shape[1], model.residual.weights
        coefficients, residuals = least_squares(predictors, y - take(model.design.offset, sets), weights)
        squares = dot(residuals, residuals if weights is None else weights * residuals)
        weights, df = np.ones((1, rows)) if weights is None else weights, rows - len(model.design.columns)
        return Estimates.wald(
            predictors.original(coefficients),
            predictors.original_covariance(predictors.covariance(weights)) * (squares / df)[:, None, None],
            float(df),
            llf=(np.log(weights).sum() - rows * (1 + np.log(2 * np.pi * squares / rows))) / 2,
            variances={"residual": squares / df},
        )


@dataclass(frozen=True)
class NormalLikelihood(Method):
    """ML or REML for any normal model.

    `ddf` gives the tests: t with the degrees of freedom of "satterthwaite" or "kenward-roger", t with the
    "residual" ones, n − p, or "z".
    """

    is_reml: bool = False
    ddf: str = "z"

    estimates_decay = True

    @property
    def name(self) -> str:
        return "REML" if self.is_reml else "ML"

    @property
    def tests(self) -> str:
        return DDF.get(self.ddf, "")

    def by_reml(self) -> Self:
        return replace(self, is_reml=True)

    def by_ml(self) -> Self:
        return replace(self, is_reml=False, ddf="satterthwaite" if self.ddf in DDF else self.ddf)

    def workload(self, model: Model) -> tuple[int, int]:
        return model.covariance.workload(len(model.design.y), len(model.design.columns) + 1)

    def coordinates(self, model: Model) -> Parameters:
        """Those in which θ is searched for."""
        return model.covariance.parameters

    def likelihood(self, model: Model, y: Floats, sets: Sets) -> Likelihood:
        """That of y in the residual's unit."""
        offset, unit = take(model.design.offset, sets), model.residual.unit
        return Likelihood(
            model.covariance.take(sets),
            model.predictors.take(sets),
            (y - offset) / unit if offset.any() or unit != 1 else y,
            reml=self.is_reml,
            scaled=model.residual.scaled,
            parameters=self.coordinates(model),
        )

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        likelihood = self.likelihood(model, y, sets)
        return self.estimates(model, likelihood, likelihood.maximise(), sets)

    def estimates(self, model: Model, likelihood: Likelihood, fit: GaussianFit, sets: Sets) -> Estimates:
        unit, theta = model.residual.unit, likelihood.parameters.plain(fit.theta)
        covariance, matrices, scale = fit.covariance, {}, fit.scale * unit**2
        df: Floats | float = np.inf
        if self.ddf in DDF:
            tests = (kenward_roger if self.ddf == "kenward-roger" else satterthwaite)(likelihood, fit)
            covariance, df, matrices = (
                tests.adjusted,
                tests.df,
                {"plain": tests.plain, "wobble": tests.wobble},
            )
        elif self.ddf == "residual":
            df = float(len(model.design.y) - len(model.design.columns))
            covariance = covariance * (likelihood.df / df)
        named, noiseless = model.describe(theta, scale, sets), likelihood.has_no_residual(fit.theta)
        return Estimates.wald(
            fit.params * unit,
            covariance * unit**2,
            df,
            llf=fit.llf - likelihood.df * np.log(unit),
            converged=fit.converged,
            at_boundary=fit.on_edge.any(1) | model.random.at_limit(named["theta"]) | noiseless,
            extras={"theta": theta, "scale": scale, "noiseless": noiseless.astype(float)},
            matrices=matrices,
            **named,
        )


class Irls(Method):
    """Iteratively reweighted least squares. A quasi or gamma family's dispersion is Pearson's χ²/(n − p)."""

    absorbs = True

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        family, predictors, prior = model.family, model.predictors.take(sets), model.residual.weights
        fit = fit_glm(family, predictors, take(model.design.offset, sets), y, prior)
        prior = np.ones((1, y.shape[1])) if prior is None else prior
        params = predictors.original(fit.coefficients)
        covariance = predictors.original_covariance(
            predictors.covariance(prior * family.expected_weight(fit.eta))
        )
        shared: dict[str, Any] = {
            "converged": fit.converged,
            "separated": fit.separated,
            "extras": {"kernel": fit.kernel},
        }
        if not (family.quasi or family.parameters):
            return Estimates.wald(
                params, covariance, llf=fit.kernel + dot(family.constants(y), prior), **shared
            )
        pearson, rows = family.pearson(model.link.inverse(fit.eta), y), y.shape[1]
        df, llf = rows - params.shape[1], np.full(len(y), np.nan)
        dispersion = dot(prior * pearson, pearson) / df
        if not family.quasi:  # as in R, the likelihood is taken at a dispersion of deviance/rows
            # R counts a weight as so many rows, which would multiply every likelihood ratio by their mean.
            by_row = -2 * fit.kernel[:, None] / rows / prior
            llf = replace(family, own=(by_row,)).constants(y).sum(1) - rows / 2
        covariance *= dispersion[:, None, None]
        return Estimates.wald(
            params, covariance, float(df), llf=llf, theta={"dispersion": dispersion}, **shared
        )


class JointNewton(Method):
    """Maximum likelihood for the coefficients and the family's own parameters, with the whole Hessian."""

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        predictors = model.predictors.take(sets)
        fit = fit_jointly(model.family.take(sets), predictors, take(model.design.offset, sets), y)
        family = model.family.at(fit.own, y)
        if family.holds_own_fixed:
            covariance = predictors.covariance(family.expected_weight(fit.eta))
        else:
            covariance = leading_covariance(fit.hessian, len(model.design.columns))
        estimates = Estimates.wald(
            predictors.original(fit.coefficients),
            predictors.original_covariance(covariance),
            llf=fit.kernel,
            theta=family.theta,
            converged=fit.converged,
            at_boundary=fit.on_edge.any(1),
            separated=fit.separated,
        )
        return _with_joint(estimates, model, y, sets, fit)


class Firth(Method):
    """`llf` is the penalised log-likelihood, ℓ + ½·log|X′WX|. Tests and limits are its likelihood ratio's."""

    is_penalised, measure = True, "penalised probability"

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        predictors, size = model.predictors.take(sets), len(model.design.columns)
        fit = self.restricted(model, y, sets, np.ones(size, bool))
        nulls = [self.restricted(model, y, sets, np.arange(size) != j) for j in range(size)]
        statistics = np.stack([2 * (fit.penalised - null.penalised) for null in nulls], 1)
        return Estimates.wald(
            predictors.original(fit.coefficients),
            predictors.original_covariance(predictors.covariance(fit.weights)),
            pvalues=special.chdtrc(1, np.maximum(statistics, 0)),
            llf=fit.penalised,
            converged=np.all([one.converged for one in (fit, *nulls)], axis=0),
            separated=_separated(model, y, sets),
        )

    def penalised(self, model: Model, y: Floats, free: Flags) -> Floats:
        """The likelihood of any number of responses, with the coefficients that are not `free` at zero."""
        with np.errstate(all="ignore"):
            return np.hstack(
                [self.restricted(model, y[sets], sets, free).penalised for sets in model.batches(len(y))]
            )

    def restricted(
        self, model: Model, y: Floats, sets: Sets, free: Flags, held: Floats | float = 0.0
    ) -> FirthFit:
        """The fit with the coefficients that are not `free` at `held`, under the whole model's penalty."""
        every, X = model.predictors.take(sets), take(model.design.X, sets)
        offset = take(model.design.offset, sets) + np.reshape(held, (-1, 1)) * X[..., ~free].sum(-1)
        fit = fit_firth(model.family, every, every if free.all() else Predictors(X[..., free]), offset, y)
        fit.penalised += model.family.constant(y) - np.linalg.slogdet(every.back)[1]
        return fit

    def limits(
        self, model: Model, responses: Callable[[], Floats], estimates: Estimates, level: float
    ) -> tuple[Floats, Floats]:
        y, reach, (count, size) = responses(), special.ndtri((1 + level) / 2), estimates.params.shape
        limits, every = np.empty((2, count, size)), np.arange(count)

        def excess(values: Floats, sets: Ints, free: Flags) -> Floats:
            loss = estimates.llf[sets] - self.restricted(model, y[sets], sets, free, values).penalised
            return np.sqrt(2 * np.maximum(loss, 0)) - reach

        with np.errstate(all="ignore"):
            for side, j in np.ndindex(2, size):
                beyond = partial(excess, free=np.arange(size) != j)
                centre, step = estimates.params[:, j], (4 * side - 2) * estimates.bse[:, j]
                while (short := (heights := beyond(centre + step, every)) < 0).any():
                    step[short] *= 1.5
                ends = np.stack([centre, centre + step])
                limits[side, :, j] = crossing(beyond, ends, np.stack([np.full(count, -reach), heights]), 1e-7)
        return limits[0], limits[1]


class Laplace(Method):
    """The Laplace approximation, which works from the most likely values of the random effects."""

    name = "Laplace"

    def workload(self, model: Model) -> tuple[int, int]:
        return len(model.design.y) + model.covariance.cells // 8, 100_000

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        fit = fit_laplace(*_batch(model, sets), y)
        named = model.describe(fit.theta, np.ones(len(y)), sets)
        named["theta"] |= model.family.at(fit.own, y).theta
        estimates = Estimates.wald(
            fit.params,
            fit.covariance,
            llf=fit.llf,
            **named,
            converged=fit.converged & ~fit.ran_away,
            at_boundary=fit.on_edge.any(1) | fit.ran_away | fit.noiseless,
            separated=fit.separated,
            extras={
                "theta": fit.theta,
                "scale": np.ones(len(y)),
                "ran_away": fit.ran_away.astype(float),
                "noiseless": fit.noiseless.astype(float),
            },
        )
        return _with_joint(estimates, model, y, sets, fit)


class Pql(Laplace):
    """Penalised quasi-likelihood."""

    name = "PQL"
    no_likelihood = (
        'PQL does not maximise a likelihood, and gives none. Fit with method="laplace" to have one.'
    )

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        fit = fit_pql(*_batch(model, sets), y)
        variances, correlations, _ = model.random.describe(fit.theta)
        return Estimates.wald(
            fit.params,
            fit.covariance,
            llf=np.full(len(y), np.nan),
            variances=variances,
            correlations=correlations,
            converged=fit.converged,
            at_boundary=fit.on_edge.any(1),
            separated=fit.separated,
            extras={"theta": fit.theta, "scale": np.ones(len(y))},
        )


class TwoStateLikelihood(Method):
    """For a trait that switched along a tree. Firth's penalty is left out of `llf`."""

    is_penalised = True

    def workload(self, model: Model) -> tuple[int, int]:
        return len(model.design.y) * (len(model.design.columns) + 1), self.forks(model).numbers_at_once

    def forks(self, model: Model) -> Forks:
        assert isinstance(model.residual, OnTree)
        return model.residual.forks

    def solve(self, model: Model, y: Floats, sets: Sets) -> Estimates:
        offset = take(model.design.offset, sets)
        fit = fit_two_state(self.forks(model).take(sets), model.predictors.take(sets), offset, y)
        return Estimates.wald(
            fit.params,
            fit.covariance,
            llf=fit.llf,
            theta={"alpha": fit.alpha},
            converged=fit.converged,
            at_boundary=fit.on_edge,
            separated=_separated(model, y, sets),
        )


def _batch(model: Model, sets: Sets) -> tuple[Family, Covariance, Predictors, Floats]:
    return (
        model.family.take(sets),
        model.covariance.take(sets),
        model.predictors.take(sets),
        take(model.design.offset, sets),
    )


def _with_joint(
    estimates: Estimates, model: Model, y: Floats, sets: Sets, fit: JointFit | LaplaceFit
) -> Estimates:
    """Where the mean depends on the family's own parameters, its bands need their uncertainty too."""
    if model.family.has_own_mean:
        joint, ran_off = joint_covariance(model.family, model.predictors.take(sets), y, fit.own, fit.hessian)
        estimates.matrices["joint"] = joint
        estimates.extras |= {"own": fit.own, "ran_off": ran_off.astype(float)}
        estimates.at_boundary = estimates.at_boundary | ran_off
    return estimates


def _separated(model: Model, y: Floats, sets: Sets) -> Flags:
    """Whether some coefficient would be infinite without the penalty."""
    return fit_glm(model.family, model.predictors.take(sets), take(model.design.offset, sets), y).separated
