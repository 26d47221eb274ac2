"""Markov chains for a density of a few unbounded coordinates that can be evaluated at many points at once.

Importance sampling first fits a mixture of t distributions to the density. Most steps then propose a fresh
point from that mixture, so successive draws are nearly independent. The others are short random steps, which
can follow the density to where the mixture is thin. The chains follow Metropolis and Hastings's rule, and
none ever sees another, so R-hat means what it should.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from corrteach.arrays import Floats
from corrteach.solvers.linalg import diagonal
from corrteach.solvers.search.differences import by_differences
from corrteach.solvers.search.optimise import minimise

# For points (count, K): the log density in the first column, and anything to keep with the point after it.
Density = Callable[[Floats], Floats]
TAILS = 5  # the degrees of freedom of the proposals
RANDOM_STEPS = 0.15
MOST_ROUNDS = 10


class Mixture:
    """Multivariate t distributions with these shares, centres and scale matrices."""

    def __init__(self, shares: Floats, centres: Floats, scales: Floats) -> None:
        self.shares, self.centres, self.roots = shares / shares.sum(), centres, np.linalg.cholesky(scales)
        self._whiten = np.linalg.inv(self.roots).mT
        self._heights = np.log(self.shares) - np.log(diagonal(self.roots)).sum(1)

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        parts = rng.choice(len(self.shares), count, p=self.shares)
        white = rng.standard_normal((count, self.centres.shape[1], 1))
        stretch = np.sqrt(TAILS / rng.chisquare(TAILS, (count, 1)))
        return self.centres[parts] + stretch * (self.roots[parts] @ white)[..., 0]

    def by_part(self, points: Floats) -> Floats:
        """Each part's log density (parts, points), up to one constant."""
        squares = (((points - self.centres[:, None]) @ self._whiten) ** 2).sum(-1)
        return self._heights[:, None] - (TAILS + points.shape[1]) / 2 * np.log1p(squares / TAILS)

    def log_density(self, points: Floats) -> Floats:
        return np.logaddexp.reduce(self.by_part(points), axis=0)

    @classmethod
    def fitted(cls, rng: np.random.Generator, points: Floats, weights: Floats) -> "Mixture":
        """As many parts as the weighted points can support, by a few steps of the EM algorithm."""
        size, effective = points.shape[1], 1 / (weights**2).sum()
        count = int(np.clip(effective // (12 * (size + 2)), 1, 5))
        overall = np.atleast_2d(np.cov(points.T, aweights=weights, ddof=0)) + 1e-12 * np.eye(size)
        seeds = points[rng.choice(len(points), count, replace=False, p=weights)]
        mixture = cls(np.ones(count), seeds, np.tile(overall, (count, 1, 1)))
        for _ in range(12):
            owned = special.softmax(mixture.by_part(points), axis=0) * weights
            shares = owned.sum(1) + 1e-9
            centres = owned @ points / shares[:, None]
            deviations = points - centres[:, None]
            # A few imaginary points with the overall spread keep a small part from collapsing.
            imaginary = (size + 1) / effective
            scatter = (deviations * owned[..., None]).mT @ deviations + imaginary * overall
            scales = scatter / (shares + imaginary)[:, None, None]
            mixture = cls(shares, centres, scales)
        # One wide part keeps a chain from sticking at a point that the others seldom propose.
        return cls(np.r_[shares, 0.1], np.r_[centres, [weights @ points]], np.r_[scales, [2.5 * overall]])


def tuned_mixture(density: Density, start: Floats, rng: np.random.Generator) -> Mixture:
    """Begin with the curvature at the mode, and refit to weighted draws until their weights are even."""
    size = len(start)
    objective = by_differences(lambda x, _: -density(x[0])[None, :, 0], size)
    mode = minimise(objective, start[None], tolerance=1e-3)
    curvature, axes = np.linalg.eigh(np.nan_to_num(mode.hessian, posinf=0, neginf=0))
    mixture = Mixture(np.ones(1), mode.x, 1.5 * (axes / np.maximum(curvature, 0.3)[:, None]) @ axes.mT)
    used, points, heights = [], np.empty((0, size)), np.empty(0)
    for _ in range(MOST_ROUNDS):
        fresh = mixture.draw(rng, 100 * (size + 1))
        used.append(mixture)
        points, heights = np.r_[points, fresh], np.r_[heights, density(fresh)[:, 0]]
        log_weights = heights - np.logaddexp.reduce([one.log_density(points) for one in used], axis=0)
        weights = special.softmax(log_weights)
        effective = 1 / (weights**2).sum()
        while 1 / (weights**2).sum() < min(5 * size, (weights > 0).sum() / 2):  # too few count: flatten them
            log_weights = log_weights / 2
            weights = special.softmax(log_weights)
        mixture = Mixture.fitted(rng, points, weights)
        if len(used) > 1 and effective > 60 * (size + 1) ** 1.3:
            break
    return mixture


class Chains:
    """Independent chains from scattered starting points. `run` carries them on."""

    def __init__(self, density: Density, start: Floats, count: int, rng: np.random.Generator) -> None:
        self._density, self._rng, self._mixture = density, rng, tuned_mixture(density, start, rng)
        candidates = self._mixture.draw(rng, 50 * count)
        self._step = np.linalg.cholesky(np.atleast_2d(np.cov(candidates.T))).T
        self._step /= 1.5 * np.sqrt(len(start))
        centre = candidates.mean(0)
        points = centre + 2.5 * (candidates[:count] - centre)
        for _ in range(20):  # a start that the prior rules out is drawn again
            if not (outside := ~np.isfinite(density(points)[:, 0])).any():
                break
            points[outside] = self._mixture.draw(rng, int(outside.sum()))
        self._points, self._values = points, density(points)

    def run(self, steps: int) -> tuple[Floats, Floats]:
        """The next points (chains, steps, K), and what the density kept with each."""
        (count, size), rng, mixture = self._points.shape, self._rng, self._mixture
        fresh = mixture.draw(rng, steps * count).reshape(steps, count, size)
        nudges = rng.standard_normal((steps, count, size)) @ self._step
        walks, thresholds = rng.random((steps, count)) < RANDOM_STEPS, -rng.exponential(size=(steps, count))
        points, kept = np.empty((count, steps, size)), np.empty((count, steps, self._values.shape[1] - 1))
        for j in range(steps):
            proposed = np.where(walks[j, :, None], self._points + nudges[j], fresh[j])
            here, there = mixture.log_density(np.concatenate([self._points, fresh[j]])).reshape(2, -1)
            values = self._density(proposed)
            accepted = values[:, 0] + np.where(walks[j], 0, here - there) > self._values[:, 0] + thresholds[j]
            self._points[accepted], self._values[accepted] = proposed[accepted], values[accepted]
            points[:, j], kept[:, j] = self._points, self._values[:, 1:]
        return points, kept
