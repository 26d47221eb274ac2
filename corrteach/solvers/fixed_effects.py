"""The fixed effects in well-conditioned coordinates, and weighted least squares on them."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.solvers.linalg import Scatter, Sets, diagonal, dot, invert, times

MANY_LEVELS = 8


def orthogonalise(X: Floats, reference: Floats | None = None) -> tuple[Floats, Floats]:
    """Q and B with Q = XB and Q′Q = rows·I, so that units and origins cannot upset a solver.

    Both are NaN for a data set with a column that adds nothing to the others, on the scale of the same
    column of `reference`.
    """
    rows, size = X.shape[1:]
    Q, R = np.linalg.qr(X)
    reference = X if reference is None else reference
    lengths = np.sqrt(dot(reference.mT, reference.mT))
    collinear = ~(np.abs(diagonal(R)) > 1e-11 * lengths).all(1)
    R[collinear] = np.eye(size)
    back = np.linalg.inv(R)
    Q[collinear] = back[collinear] = np.nan
    # Products with Q are several times faster when each of its columns is one run in memory.
    return np.multiply(Q.mT, np.sqrt(rows), order="C").mT, back * np.sqrt(rows)


class Predictors:
    """X as orthogonal columns Q, with β = back·coefficients."""

    def __init__(self, X: Floats) -> None:
        self.Q, self.back = orthogonalise(X)

    def take(self, sets: Sets) -> Self:
        """The predictors of these data sets."""
        if len(self.Q) == 1:
            return self
        part = copy.copy(self)
        part.Q, part.back = self.Q[sets], self.back[sets]
        return part

    def linear(self, coefficients: Floats) -> Floats:
        """Xβ."""
        return times(self.Q, coefficients)

    def collect(self, by_row: Floats) -> Floats:
        """X′t."""
        return times(self.Q.mT, by_row)

    def project(self, y: Floats) -> Floats:
        """The coefficients of ordinary least squares."""
        return self.collect(y) / y.shape[-1]

    def information(self, weights: Floats) -> Floats:
        """X′WX."""
        sets, rows, size = self.Q.shape
        if sets == 1 and rows * size**2 < 50_000:
            return (weights @ self._pairs).reshape(len(weights), size, size)
        return (self.Q.mT * weights[:, None]) @ self.Q

    def solve(self, weights: Floats, score: Floats) -> Floats:
        """(X′WX)⁻¹·score."""
        return times(self.covariance(weights), score)

    def covariance(self, weights: Floats) -> Floats:
        """(X′WX)⁻¹."""
        return invert(self.information(weights))[0]

    def original(self, coefficients: Floats) -> Floats:
        """The coefficients of the columns of X."""
        return times(self.back, coefficients)

    def original_covariance(self, covariance: Floats) -> Floats:
        """A covariance (sets, ..., p, p) of coefficients, for the columns of X."""
        back = self.back.reshape(len(self.back), *[1] * (covariance.ndim - 3), *self.back.shape[1:])
        size = back.shape[-1]
        if len(back) == 1 and 0 < size <= 6:  # one large product in place of many tiny ones
            both = np.einsum("ij,kl->jlik", self.back[0], self.back[0]).reshape(size**2, size**2)
            return (covariance.reshape(-1, size**2) @ both).reshape(covariance.shape)
        return back @ covariance @ back.mT

    @cached_property
    def _pairs(self) -> Floats:
        return (self.Q[0, :, :, None] * self.Q[0, :, None, :]).reshape(self.Q.shape[1], -1)


class AbsorbedFactor(Predictors):
    """X with a factor of many levels, solved level by level in time linear in the rows.

    The coefficients are one mean for each level, then those of the other columns, centred within levels.
    `columns` lists the factor's own columns by level; if the first is the intercept, the rest are contrasts.
    """

    def __init__(self, X: Floats, columns: Ints, codes: Ints, contrasts: bool) -> None:
        self.count = count = len(columns)
        self.levels = Scatter.indicators(codes, count)
        self.sizes = np.bincount(codes, minlength=count)
        others = np.setdiff1d(np.arange(X.shape[-1]), columns)
        means = self.levels.collect(X[..., others].mT).mT / self.sizes[:, None]
        self.Q, back = orthogonalise(X[..., others] - means[:, codes], X[..., others])
        self.back = np.zeros((len(X), X.shape[-1], X.shape[-1]))
        self.back[:, others, count:] = back
        self.back[:, columns, count:] = -means @ back
        self.back[:, columns, np.arange(count)] = 1
        if contrasts:
            self.back[:, columns[1:]] -= self.back[:, columns[:1]]

    def linear(self, coefficients: Floats) -> Floats:
        means, others = coefficients[:, : self.count], coefficients[:, self.count :]
        return self.levels.spread(means) + super().linear(others)

    def collect(self, by_row: Floats) -> Floats:
        return np.concatenate([self.levels.collect(by_row), super().collect(by_row)], 1)

    def project(self, y: Floats) -> Floats:
        return self.collect(y) / np.r_[self.sizes, np.full(self.Q.shape[-1], y.shape[-1])]

    def solve(self, weights: Floats, score: Floats) -> Floats:
        totals, means, within = self._eliminate(weights)
        by_level = score[:, : self.count]
        others = times(within, score[:, self.count :] - times(means, by_level))
        return np.concatenate([by_level / totals - times(means.mT, others), others], 1)

    def covariance(self, weights: Floats) -> Floats:
        totals, means, within = self._eliminate(weights)
        identity = np.broadcast_to(np.eye(within.shape[-1]), within.shape)
        loadings = np.concatenate([-means, identity], -1)
        covariance = loadings.mT @ within @ loadings
        diagonal(covariance)[:, : self.count] += 1 / totals
        return covariance

    def _eliminate(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Each level's weight, its weighted means of the other columns, and their covariance."""
        totals = self.levels.collect(weights) + 1e-14  # a level of all zeros has next to no weight
        sums = self.levels.collect(weights[:, None] * self.Q.mT)
        means = sums / totals[:, None]
        return totals, means, invert(self.information(weights) - means @ sums.mT)[0]


def least_squares(predictors: Predictors, y: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """Coefficients and residuals. Residuals are NaN where the fit is exact: no variance is left."""
    coefficients = predictors.project(y)
    residuals = predictors.linear(coefficients)
    np.subtract(y, residuals, out=residuals)
    residuals[dot(residuals, residuals) <= 1e-27 * dot(y, y)] = np.nan
    if weights is None:
        return coefficients, residuals
    shift = times(predictors.covariance(weights), predictors.collect(weights * residuals))
    return coefficients + shift, residuals - predictors.linear(shift)


def absorbing_predictors(design: Design) -> Predictors:
    """Predictors that solve the factor with most levels level by level, if it has many."""
    factors = [term for term in design.terms if term.codes is not None]
    largest = max(factors, key=lambda term: term.columns.stop - term.columns.start, default=None)
    if largest is not None and largest.codes is not None:
        columns, levels = np.arange(len(design.columns))[largest.columns], largest.codes.max() + 1
        contrasts = len(columns) < levels and design.columns[0] == "Intercept"
        if contrasts:
            columns = np.r_[0, columns]
        if len(columns) == levels >= MANY_LEVELS:
            return AbsorbedFactor(design.X, columns, largest.codes, contrasts)
    return Predictors(design.X)
