"""Wald's tests of whole terms, with the degrees of freedom that R's car and lmerTest give them."""

import numpy as np
from scipy import special

from corrteach.arrays import Floats
from corrteach.design import Design, FixedTerm
from corrteach.models.parts.estimates import Estimates
from corrteach.solvers.linalg import cholesky, diagonal, dot, invert, times


def containing(design: Design, term: FixedTerm) -> list[FixedTerm]:
    """The interactions that a type II test of this term leaves out."""
    return [other for other in design.terms if term.variables < other.variables]


def type_two(design: Design, term: FixedTerm, covariance: Floats) -> Floats:
    """The term's effects averaged over the terms that contain it, as rows (sets, q, p) of contrasts.

    They are the term's rows of a triangular factor of the information, with the other terms eliminated
    first. That is the hypothesis of R's car::Anova.
    """
    every = np.arange(len(design.columns))
    columns = np.concatenate([every[one.columns] for one in (term, *containing(design, term))])
    contrasts = np.zeros((len(covariance), len(every[term.columns]), len(every)))
    with np.errstate(all="ignore"):
        factor = cholesky(invert(covariance[:, columns[:, None], columns])[0]).mT
        contrasts[..., columns] = (factor / diagonal(factor)[..., None])[:, : contrasts.shape[1]]
    return contrasts


def chi_squared(contrasts: Floats, params: Floats, covariance: Floats) -> Floats:
    effects = times(contrasts, params)
    with np.errstate(all="ignore"):
        return dot(effects, times(invert(contrasts @ covariance @ contrasts.mT)[0], effects))


def upper_tail(statistic: Floats, df: int, denominator: Floats | float) -> Floats:
    """The P-value of χ²/df as F, which with an infinite denominator is that of χ²."""
    with np.errstate(all="ignore"):
        by_f = special.fdtrc(df, denominator, statistic / df)
    return np.where(np.isinf(denominator), special.chdtrc(df, statistic), by_f)


def own_reference(estimates: Estimates, contrasts: Floats) -> tuple[Floats, Floats]:
    """The fit's own denominator df for these contrasts (sets, q, p), and the factor that divides χ²."""
    ones = np.ones(len(estimates.llf))
    if "wobble" not in estimates.matrices:
        return estimates.df.min(1), ones
    plain, wobble = estimates.matrices["plain"], estimates.matrices["wobble"]
    spread = np.nan_to_num(contrasts @ plain @ contrasts.mT)
    with np.errstate(all="ignore"):
        variances, axes = np.linalg.eigh(spread)
        white = ((axes / np.sqrt(variances)[:, None]).mT @ contrasts)[:, None]
        wobble = white @ wobble @ white.mT
        is_adjusted = not np.array_equal(plain, estimates.matrices["covariance"], equal_nan=True)
        if is_adjusted and contrasts.shape[1] > 1:
            return _kenward_roger(wobble)
        return _fai_cornelius(2 / (diagonal(wobble) ** 2).sum(1)), ones


def _fai_cornelius(each: Floats) -> Floats:
    """The df of the F distribution with the mean of independent t² on these df (Fai and Cornelius 1996)."""
    mean = np.where((each > 2).all(1), (1 / (1 - 2 / each)).mean(1), np.inf)
    return np.where(np.ptp(each, axis=1) < 1e-8, each.mean(1), 2 / (1 - 1 / mean))


def _kenward_roger(wobble: Floats) -> tuple[Floats, Floats]:
    """The denominator df, and the factor that divides F (Kenward and Roger 1997, section 4)."""
    size = wobble.shape[-1]
    a1, a2 = (diagonal(wobble).sum(-1) ** 2).sum(1), (wobble**2).sum((1, 2, 3))
    b = (a1 + 6 * a2) / (2 * size)
    g = ((size + 1) * a1 - (size + 4) * a2) / ((size + 2) * a2)
    c1, c2, c3 = np.array([g, size - g, size + 2 - g]) / (3 * size + 2 * (1 - g))
    mean = 1 / (1 - a2 / size)
    variance = 2 / size * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
    df = 4 + (size + 2) / (size * variance / (2 * mean**2) - 1)
    return df, mean * (df - 2) / df
