"""Penalised quasi-likelihood (Breslow and Clayton 1993): iterated REML on the working response.

At the current η, z = η + (y − μ)/μ′ is treated as normal with covariance W⁻¹ + G(θ), for Fisher's weights W.
Fitting that mixed model gives the next η. No likelihood is maximised along the way.
"""

from dataclasses import dataclass

import numpy as np

from corrteach.arrays import Flags, Floats, Ints
from corrteach.solvers.covariance.protocol import Covariance
from corrteach.solvers.families.family import Family
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.likelihood.gaussian import Likelihood
from corrteach.solvers.likelihood.glm import fit_glm
from corrteach.solvers.linalg import take
from corrteach.solvers.search.differences import by_differences
from corrteach.solvers.search.multistart import minimise_values
from corrteach.solvers.search.optimise import Minimum, minimise

TOLERANCE = 1e-5  # of the change in η
NEARLY = 1e-3  # the change at which the working model's other peaks are tried, once
SLOW, ITERATIONS = 50, 300
LEAST_WEIGHT = 1e-10


@dataclass
class PqlFit:
    """The fixed point, in the original units."""

    theta: Floats
    params: Floats
    covariance: Floats
    converged: Flags
    on_edge: Flags  # (sets, K)
    separated: Flags


def fit_pql(
    family: Family, structure: Covariance, predictors: Predictors, offset: Floats, y: Floats
) -> PqlFit:
    """Iterate from the fit without random effects, dropping data sets as they settle."""
    plain, parameters = fit_glm(family, predictors, offset, y), structure.parameters
    count, size = plain.coefficients.shape
    eta = np.where(plain.separated[:, None], family.link.of(family.start(y)), plain.eta)
    theta = np.tile(parameters.typical, (count, 1))
    coefficients, covariance = np.empty((count, size)), np.empty((count, size, size))
    converged, on_edge, live = np.zeros(count, bool), np.zeros(theta.shape, bool), np.arange(count)
    looked = np.full(count, theta.shape[1] == 1)  # rival peaks take two variances
    change, settled = np.full(count, np.inf), theta.copy()
    for iteration in range(ITERATIONS):
        chosen, known, old = predictors.take(live), take(offset, live), eta[live]
        weights = np.maximum(family.expected_weight(old), LEAST_WEIGHT)
        working = old - known + family.derivatives(old, y[live])[0] / weights
        own = structure.take(live)
        likelihood = Likelihood(own.weighted(weights), chosen, working, reml=True, scaled=False)
        objective = by_differences(likelihood.deviance, parameters.size)
        found = minimise(objective, theta[live], tolerance=1e-7, iterations=20)
        if (due := np.flatnonzero(~looked[live] & (change[live] < NEARLY))).size:
            _move_to_higher_peaks(likelihood, found, due)
            looked[live[due]] = True
        best = likelihood.solve(found.x[:, None])
        coefficients[live], covariance[live] = likelihood.ordinary + best.shift[:, 0], best.covariance[:, 0]
        fixed = chosen.linear(coefficients[live])
        random = own.smoother(found.x, weights).smooth(weights * (working - fixed))
        step = known + fixed + random - old
        # Under separation η marches off for ever, in rows that have lost all their weight.
        moving = np.where(plain.separated[live, None] & (weights < 1e-7), 0, np.abs(step))
        change[live] = np.where(found.converged, moving.max(1), np.maximum(moving.max(1), TOLERANCE))
        stride = 1 if iteration < SLOW else 0.5  # half steps end a swing to and fro
        eta[live], theta[live] = old + stride * np.clip(step, -2, 2), found.x
        # Only the result is put on an edge. Doing so along the way can also set up a swing.
        on_edge[live], settled[live] = found.settle(parameters.edges(found.x), 1e-7), found.x
        converged[live] = (change[live] < TOLERANCE) & looked[live]
        hopeless = ~np.isfinite(change[live]) | (plain.separated[live] & (iteration > SLOW))
        live = live[~(converged[live] | hopeless)]
        if not live.size:
            break
    return PqlFit(
        settled,
        predictors.original(coefficients),
        predictors.original_covariance(covariance),
        converged | plain.separated,
        on_edge,
        plain.separated,
    )


def _move_to_higher_peaks(likelihood: Likelihood, found: Minimum, sets: Ints) -> None:
    """The iterations follow one peak of the working model, which may have others."""
    rival = minimise_values(likelihood.deviance, likelihood.parameters, sets)
    higher = rival.value < found.value[sets] - 1e-4
    found.improve(sets[higher], rival.take(np.flatnonzero(higher)))
