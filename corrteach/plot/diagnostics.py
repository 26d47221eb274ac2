"""Pictures that show whether a fit can be trusted: its residuals, and its Markov chains."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from numpy.typing import ArrayLike
from scipy import special

from corrteach import checks
from corrteach.arguments import one_or_many
from corrteach.arrays import Floats, Seed
from corrteach.checks.residual_correlation import Correlogram
from corrteach.errors import InputError
from corrteach.inference.bayes import Posterior
from corrteach.models.results import Fit
from corrteach.plot.palette import DATA, DOTS, HIGHLIGHT, NULL, TRUTH, jitter

RESIDUAL_DOTS: dict[str, Any] = DOTS | {"alpha": 0.6, "markersize": 3.5}
MOST_SLICES = 8
MOST_PANELS = 12


def normal_qq(ax: Axes, fit: Fit, *, title: str = "", seed: Seed = 0) -> None:
    """Draw the sorted ``ct.checks.residuals`` against the values expected of a normal sample.

    If the model is right they follow the line, and each lies inside the band 95% of the time.
    """
    values = np.sort(checks.residuals(fit, seed=seed).dropna())
    _against_expected(ax, values, special.ndtri(_uniform_order(len(values))))
    ax.set(xlabel="Normal quantile", ylabel="Standardised residual", title=title)


def quantile_residuals(ax: Axes, fit: Fit, *, title: str = "", n: int = 1000, seed: Seed = 0) -> None:
    """Draw the sorted ``ct.checks.quantile_residuals`` against the values expected of a uniform sample.

    An S that is flat at both ends means overdispersion: too many observations rank first or last.
    """
    values = np.sort(checks.quantile_residuals(fit, n, seed).dropna())
    _against_expected(ax, values, _uniform_order(len(values)))
    ax.set(xlabel="Uniform quantile", ylabel="Quantile residual", title=title)


def scale_location(ax: Axes, fit: Fit, *, title: str = "", seed: Seed = 0) -> None:
    """Draw √|residual| against the mean that the fixed effects predict, with its average in slices.

    The averages follow the dashed line if the model has the variance right at every mean.
    """
    sizes = np.sqrt(np.abs(checks.residuals(fit, seed=seed).to_numpy()))
    fitted = fit.model.family_at(fit.estimates).mean(fit.model.fixed_part(fit.estimates.params))[0]
    fitted, sizes = fitted[~np.isnan(sizes)], sizes[~np.isnan(sizes)]
    levels, slices = np.unique(fitted, return_inverse=True)
    count = int(np.clip(len(sizes) // 15, 2, MOST_SLICES))
    spread = np.zeros(len(sizes))
    if len(levels) > MOST_SLICES:
        edges = np.quantile(fitted, np.arange(1, count) / count)
        slices = np.unique(np.searchsorted(edges, fitted), return_inverse=True)[1]
    else:
        spread = 0.04 * np.ptp(levels) * jitter(len(sizes))
    rows = np.bincount(slices)
    ax.plot(fitted + spread, sizes, "o", **RESIDUAL_DOTS)
    expected = 2**0.25 * special.gamma(0.75) / np.sqrt(np.pi)  # of √|z|
    ax.axhline(expected, color=TRUTH, linestyle="--", linewidth=1)
    ax.plot(np.bincount(slices, fitted) / rows, np.bincount(slices, sizes) / rows, "o-", color=HIGHLIGHT)
    ax.set(xlabel="Fitted mean", ylabel="√|standardised residual|", ylim=(0, None), title=title)


def _uniform_order(count: int) -> Floats:
    """The 2.5%, 50% and 97.5% points of the smallest of `count` uniform values, of the next, and so on."""
    rank = np.arange(1, count + 1)
    return special.betaincinv(rank, count + 1 - rank, np.array([[0.025], [0.5], [0.975]]))


def _against_expected(ax: Axes, values: ArrayLike, expected: Floats) -> None:
    lower, middle, upper = expected
    ax.fill_between(middle, lower, upper, color=NULL, alpha=0.5, linewidth=0)
    ax.plot(middle[[0, -1]], middle[[0, -1]], color=TRUTH, linestyle="--", linewidth=1)
    ax.plot(middle, values, "o", **RESIDUAL_DOTS)


def variogram(ax: Axes, result: Correlogram, *, title: str = "") -> None:
    """Draw the result of ``ct.checks.variogram``. Below the band, places are more alike than fitted."""
    _against_band(ax, result, "semivariance", "variogram", title)
    ax.set_ylim(bottom=0)


def _against_band(ax: object, result: Correlogram, measure: str, check: str, title: str) -> None:
    if not (isinstance(ax, Axes) and isinstance(result, Correlogram) and result.attrs["measure"] == measure):
        raise InputError(f"Give one panel, then the result of ct.checks.{check}: {check}(ax, result).")
    x, estimate = result.index.to_numpy(), result["estimate"]
    outside = ((estimate < result["lower"]) | (estimate > result["upper"])).to_numpy()
    # The band reaches a little past the ends, so that a single class has one too.
    wide = np.r_[0.7 * x[0], x, x[-1] + 0.3 * x[0]]
    lower, middle, upper = (np.pad(result[name], 1, "edge") for name in ("lower", "expected", "upper"))
    label = f"{result.attrs['level']:.0%} band of the fit"
    ax.fill_between(wide, lower, upper, color=NULL, alpha=0.5, linewidth=0, label=label)
    ax.plot(wide, middle, color=TRUTH, linestyle="--", linewidth=1)
    ax.plot(x, estimate, "o-", color=DATA, markersize=4, linewidth=1, label=f"data, P = {result.pvalue:.2g}")
    ax.plot(x[outside], estimate[outside], "D", color=HIGHLIGHT, markersize=6)
    ax.set(xlim=(0, None), xlabel=str(result.index.name).capitalize(), ylabel=f"Residual {measure}")
    low, high = min(0, lower.min(), estimate.min()), max(upper.max(), estimate.max())
    ax.set(ylim=(1.1 * low, high + 0.3 * (high - low)), title=title)  # with room for the legend
    ax.legend(loc="upper right")


def traces(fig: FigureBase, posterior: Posterior, names: str | Sequence[str] | None = None) -> list[Axes]:
    """Draw each chain's path through each parameter, with the warm-up shaded, and return the panels.

    Chains that have mixed overlap in one level band. `names` chooses parameters; by default all are drawn.
    """
    panels = _panels(fig, posterior, names)
    warmup = len(posterior.warmup) // posterior.n_chains
    for name, ax in panels.items():
        chains = posterior.chains(name, warmup=True)
        steps = np.arange(chains.shape[1]) - warmup
        ax.axvspan(-warmup, 0, color=NULL, alpha=0.4, linewidth=0)
        ax.plot(steps, chains.T, linewidth=0.5, alpha=0.75)
        ax.set(xlim=(-warmup, steps[-1] + 1), xlabel="Draw")
        ax.set_ylabel(name, parse_math=False)
    return list(panels.values())


def autocorrelation(
    fig: Axes | FigureBase,
    posterior: Correlogram | Posterior,
    names: str | Sequence[str] | None = None,
    *,
    lags: int = 20,
    title: str = "",
) -> list[Axes] | None:
    """Draw the autocorrelation of a fit's residuals, or of a posterior's chains.

    ``autocorrelation(ax, result, title=)`` draws the result of ``ct.checks.autocorrelation``. Above the band,
    residuals are more alike than the fit allows.

    ``autocorrelation(fig, posterior, names, lags=)`` draws, for each chain, the correlation between draws
    up to `lags` steps apart, and returns the panels.
    """
    if not isinstance(posterior, Posterior):
        _against_band(fig, posterior, "autocorrelation", "autocorrelation", title)
        return None
    panels = _panels(fig, posterior, names)
    for name, ax in panels.items():
        with np.errstate(invalid="ignore"):  # a chain that never moved has no correlation
            correlations = array_stats.autocorr(posterior.chains(name))[:, : lags + 1]
        ax.axhline(0, color=TRUTH, linewidth=0.8)
        ax.plot(correlations.T, linewidth=1.2)
        ax.set(xlim=(0, lags), ylim=(-0.25, 1), xlabel="Lag", ylabel="Autocorrelation")
        ax.set_title(name, parse_math=False)
    return list(panels.values())


def _panels(fig: object, posterior: Posterior, names: str | Sequence[str] | None) -> dict[str, Axes]:
    if not (isinstance(fig, FigureBase) and isinstance(posterior, Posterior)):
        raise InputError("Give a whole figure, then the result of ct.posterior: traces(fig, posterior).")
    chosen = list(posterior.draws) if names is None else one_or_many(names)
    if not 0 < len(chosen) <= MOST_PANELS:
        raise InputError(f"Choose 1 to {MOST_PANELS} parameters with names=; there are {len(chosen)}.")
    columns = min(len(chosen), 2 if len(chosen) == 4 else 3)
    rows = -(-len(chosen) // columns)
    return {name: fig.add_subplot(rows, columns, place) for place, name in enumerate(chosen, 1)}
