"""Ratios of gamma functions that keep their digits as the negative binomial's k goes to infinity."""

import numpy as np
from scipy import special

from corrteach.arrays import Floats

SERIES_FROM, TERMS_SUMMED = 12.0, 9
SERIES = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
POWERS = np.arange(1, 2 * len(SERIES), 2)


def log1p(x: Floats) -> Floats:
    """log(1 + x), corrected for the rounding of the sum. On most processors NumPy's takes twice as long."""
    total = 1 + x
    return np.log(total) + (x - (total - 1)) / total


def _series(z: Floats, order: int) -> Floats:
    """`stirling_error` for large z."""
    reciprocal = 1 / z
    square, error = reciprocal * reciprocal, np.zeros(z.shape)
    for coefficient in (SERIES * (-1) ** order * special.poch(POWERS, order))[::-1]:
        error *= square
        error += coefficient
    error *= reciprocal
    return error


def stirling_error(z: Floats, order: int = 0) -> Floats:
    """δ(z) = log Γ(z) − (z − ½)·log z + z − ½·log 2π, or z^order times its derivative of that order."""
    error = _series(z, order)
    if (small := z < SERIES_FROM).any():
        z = z[small]
        if order == 0:
            error[small] = special.gammaln(z) - (z - 0.5) * np.log(z) + z - np.log(2 * np.pi) / 2
        elif order == 1:
            error[small] = z * (special.digamma(z) - np.log(z)) + 0.5
        else:
            excess = z**order * hurwitz_zeta(order, z) - z / (order - 1) - 0.5
            error[small] = (-1) ** order * special.gamma(order) * excess
    return error


def hurwitz_zeta(order: int, z: Floats) -> Floats:
    """Σ (z + j)^−order over j = 0, 1, …: trigamma for order 2; or 3. SciPy's is ten times slower."""
    total, far = np.zeros(z.shape), z + TERMS_SUMMED
    for j in range(TERMS_SUMMED):
        reciprocal = 1 / (z + j)
        total += reciprocal * reciprocal if order == 2 else reciprocal * reciprocal * reciprocal
    rest = far / (order - 1) + 0.5 + (-1) ** order * _series(far, order) / (order - 1)
    return total + rest / (far * far if order == 2 else far * far * far)


def log_rising(y: Floats, k: Floats) -> Floats:
    """log Γ(y + k) − log Γ(k) − y·log k, which is Σ log(1 + j/k) over j = 0, …, y − 1."""
    return (y + k - 0.5) * log1p(y / k) - y + stirling_error(y + k) - stirling_error(k)


def power_sum(power: int, y: Floats, k: Floats) -> Floats:
    """Σ (k/(k + j))^power over j = 0, …, y − 1, for a power of 1, 2 or 3."""
    total = y + k
    share, rest = k / total, y / total
    integral = log1p(y / k) if power == 1 else rest if power == 2 else rest * (1 + share) / 2
    share = share**power
    correction = stirling_error(k, power) - share * stirling_error(total, power)
    return k * integral + (1 - share) / 2 + (-1) ** power / special.gamma(power) * correction
