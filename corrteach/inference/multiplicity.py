"""P-values and interval widths that allow for making several comparisons at once."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import special

from corrteach.arrays import Floats

ADJUSTMENTS = {
    "tukey": "Tukey's adjustment",
    "dunnett": "Dunnett's adjustment",
    "sidak": "Šidák's adjustment",
    "bonferroni": "Bonferroni's adjustment",
    "holm": "Holm's adjustment (Bonferroni's for the intervals)",
    "fdr": "Benjamini and Hochberg's adjustment (Bonferroni's for the intervals)",
    "none": "no adjustment",
}
WIDEST_RANGE = 40.0


def adjusted(adjust: str, t: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
    """P-values for families (families, comparisons) of t-statistics, and the t that each interval reaches to.

    "tukey" takes a family to be all the pairs of some means. Holm's and the false discovery rate procedures
    have no intervals of their own, and get Bonferroni's. A statistic of NaN is no member of its family.
    """
    made = ~np.isnan(t)
    pvalue, reach = np.full((2, *t.shape), np.nan)
    for count in np.unique(made.sum(1)[made.any(1)]):
        own = made & (made.sum(1, keepdims=True) == count)
        families = t[own].reshape(-1, count), df[own].reshape(-1, count)
        found = _adjusted(adjust if count > 1 else "none", *families, level)
        pvalue[own], reach[own] = (x.ravel() for x in found)
    return pvalue, reach


def _adjusted(adjust: str, t: Floats, df: Floats, level: float) -> tuple[Floats, Floats]:
    count, alone = t.shape[1], 2 * special.stdtr(df, -np.abs(t))
    low, high = (-special.stdtrit(df, (1 - level) / (2 * share)) for share in (1, count))
    if adjust == "none":
        return alone, low
    if adjust == "bonferroni":
        return np.minimum(count * alone, 1), high
    if adjust == "holm":
        order = alone.argsort(1)
        stepped = np.maximum.accumulate(np.sort(alone) * np.arange(count, 0, -1), axis=1)
        return np.take_along_axis(np.minimum(stepped, 1), order.argsort(1), 1), high
    if adjust == "fdr":
        from scipy.stats import false_discovery_control  # slow to import

        return false_discovery_control(alone, axis=1), high

    def tail(t: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            sidak = -np.expm1(count * np.log1p(-2 * special.stdtr(df, -np.abs(t))))
        if adjust == "sidak":
            return sidak
        tukey = studentised_range_tail(np.sqrt(2) * np.abs(t), (1 + np.sqrt(1 + 8 * count)) / 2, df)
        # Dunnett's distribution lies between the two, and this mixture is emmeans' approximation to it.
        return tukey if adjust == "tukey" else ((count - 1) * tukey + sidak) / count

    for _ in range(30):
        middle = (low + high) / 2
        short = tail(middle) > 1 - level
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return tail(t), high


def studentised_range_tail(q: Floats, means: float, df: Floats) -> Floats:
    """P(range of `means` standard normals > q·s), where df·s² is χ² on df.

    The trapezium rule in log s. SciPy integrates each value adaptively, too slowly for a large table.
    """
    df = np.minimum(df, 1e10)[..., None]
    reach = 6 / np.sqrt(df)
    log_s = reach - (2 * reach + 30 / df) * np.linspace(0, 1, 200 if df.min() < 100 else 50)
    density = np.exp(df * (log_s - np.expm1(2 * log_s) / 2))
    tails = np.exp(_log_range_tail(means)(np.minimum(q[..., None] * np.exp(log_s), WIDEST_RANGE)))
    return np.minimum((density * tails).sum(-1) / density.sum(-1), 1)


@lru_cache(maxsize=16)
def _log_range_tail(means: float) -> Callable[[Floats], Floats]:
    """log P(range > w): the largest normal is at z, and not all of the others are within w of it."""
    from scipy.interpolate import CubicSpline  # slow to import

    widths, z = np.linspace(0, 1, 300) ** 2 * WIDEST_RANGE, np.arange(-8, 28, 0.15)
    largest = np.exp(-(z**2) / 2) * special.ndtr(z) ** (means - 1)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((means - 1) * np.log1p(-special.ndtr(z - widths[:, None]) / special.ndtr(z)))
    return CubicSpline(widths, np.log(outside @ largest / largest.sum()))
