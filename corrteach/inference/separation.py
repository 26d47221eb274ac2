"""Tests and limits for a combination of coefficients that separation has sent to infinity.

Its standard error is then endless and Wald's test gives P = 1, but the likelihood ratio still works.
"""

from functools import cache, cached_property

import numpy as np
from scipy import linalg

from corrteach.arrays import Flags, Floats
from corrteach.models.hypotheses.term_tests import log_likelihood
from corrteach.models.results import Fit

# On a log or logit scale, a fitted row with a larger standard error than this is predicted perfectly.
ENDLESS_SE = 30.0


class Separation:
    """The directions in which the coefficients can run off: they move only rows predicted perfectly."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit
        X, estimates = fit.model.design.X[0], fit.estimates
        variance = np.einsum("ij,ij->i", X @ estimates.matrices["covariance"][0], X)
        perfect, self._size = ~(np.abs(variance) < ENDLESS_SE**2), np.abs(X).max(0)
        others = np.linalg.qr(np.r_[X[~perfect], 0 * X[:1]] / self._size, mode="r")
        self._directions = linalg.null_space(others, 1e-10) if perfect.any() else np.empty((X.shape[1], 0))
        outward = np.sign(X[perfect] @ estimates.params[0] + fit.model.design.offset[0, perfect])
        self._outward = np.unique(outward[:, None] * self._along(X[perfect]), axis=0)

    def affects(self, weights: Floats) -> Flags:
        """Which rows of weights·β have no finite estimate."""
        return np.abs(self._along(weights)).sum(1) > 1e-7 * np.abs(weights / self._size).sum(1)

    def sides(self, weights: Floats) -> list[int]:
        """The signs of the infinities to which weights·β can go while no row is fitted worse."""
        from scipy.optimize import linprog  # slow to import

        along, zeros = self._along(weights), np.zeros(len(self._outward))
        along = along / np.abs(along).max()
        return [s for s in (-1, 1) if linprog(-s * along, -self._outward, zeros, bounds=(-1, 1)).fun < -1e-6]

    def distance(self, weights: Floats, value: float) -> float:
        """The root of the likelihood ratio statistic for weights·β = value, to be read as |z| or |t|."""
        model, estimates = self.fit.model.by_ml(), self.fit.estimates
        held = log_likelihood(
            model, model.with_design(model.design.holding(weights, value)), self.fit.responses
        )[0]
        scaled = "kernel" in estimates.extras and "dispersion" in estimates.theta  # quasi families
        dispersion = estimates.theta["dispersion"][0] if scaled else 1.0
        return float(np.sqrt(np.maximum(2 * (self._highest - held), 0) / dispersion))

    def limit(self, weights: Floats, side: int, reach: float) -> float:
        """The lower (−1) or upper (1) value of weights·β at this `distance`, where the other is endless."""
        from scipy.optimize import brentq  # slow to import

        @cache
        def excess(value: float) -> float:
            return self.distance(weights, value) - reach

        # The search starts from zero, since refits near the runaway estimate are hard.
        last, step = 0.0, np.abs(weights / self._size).max() * (side if excess(0.0) < 0 else -side)
        for _ in range(40):
            if not excess(last) * excess(last + step) > 0:
                break
            last, step = last + step, 2 * step
        try:
            return brentq(excess, last, last + step, xtol=1e-7 * abs(step))
        except ValueError:  # a refit failed
            return np.nan

    def _along(self, weights: Floats) -> Floats:
        return weights / self._size @ self._directions

    @cached_property
    def _highest(self) -> float:
        model = self.fit.model.by_ml()
        return log_likelihood(model, model, self.fit.responses)[0]
