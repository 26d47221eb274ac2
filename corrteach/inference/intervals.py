"""The intervals to report: for coefficients, variances and other parameters, and for shares of variance."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats
from corrteach.inference.anova import tests_of
from corrteach.inference.simulated import parameters
from corrteach.inference.tables import Table, grouped
from corrteach.models.hypotheses import null_simulation
from corrteach.models.hypotheses.contrast_limits import contrast_limits, method_for_means
from corrteach.models.hypotheses.term_tests import Tests
from corrteach.models.parts.methods import Firth
from corrteach.models.pooling import Pooled
from corrteach.models.profiles import profile_limits
from corrteach.models.results import Fit, Refits
from corrteach.models.shares import Function, quantities

MOST_SECONDS = 0.03  # for one refit for each coefficient
MOST_SIMULATED = 6  # coefficients of a slow model for which nothing short of simulation improves on Wald
SOURCES = {
    "means": "t on the means of the {}",
    "units": 't on the df that the {} give, which is approximate (test="simulation" is surer)',
    "simulation": "the test of anova, simulated near each limit",
}


@dataclass
class Limits:
    """Arrays (sets, quantities), and how each quantity's limits were found."""

    sources: dict[str, str]
    estimate: Floats
    lower: Floats
    upper: Floats


def intervals(
    fit: Fit | Refits | Pooled, level: float = 0.95, test: str | None = None, **functions: Function
) -> pd.DataFrame:
    """The `estimate`, and `lower` and `upper` limits that cover as often as `level` says, of every parameter.

    A coefficient's limits allow for few groups or species in the way that `anova` does. Variances,
    correlations and parameters such as λ get profile limits from the restricted likelihood. So do the shares
    of a Gaussian model's variance: "share of 1|id" is the repeatability, or the heritability if the levels
    are related. A meta-analysis has I² as well. Name any other function of those parameters to add a row::

        ct.intervals(fit, repeatability=lambda p: p["1|id"] / (p["1|id"] + np.pi**2 / 3))

    `test="simulation"` simulates the limits of every coefficient, however large the model.
    For refits, `["lower"]` and `["upper"]` have a row for each data set.
    """
    simulates = test is not None and bool(choose("test", test, ["simulation"]))
    tests = tests_of(fit, "intervals", simulates=simulates)
    found = limits(tests, checked_level(level), functions, simulates=simulates)
    if isinstance(fit, Pooled):
        found = _pooled(found, fit.conf_int(level=level).to_numpy().T, level)
    columns = {"estimate": found.estimate, "lower": found.lower, "upper": found.upper}
    table = Table.of(fit, columns, pd.Index(found.sources))
    methods = (f"{_some(which)}: {source}." for source, which in grouped(found.sources).items())
    lost = ["Limits that are missing could not be found."] * bool(np.isnan(found.lower[0]).any())
    pooled = f", pooled over {fit.n_trees:,} trees" if isinstance(fit, Pooled) else ""
    return table.about(
        fit,
        test=f"{100 * level:g}% intervals{pooled}. {' '.join(methods)}",
        notes=lost + tests.doubts_of_means,
    )


def limits(
    tests: Tests, level: float, functions: Mapping[str, Function], *, simulates: bool = False
) -> Limits:
    """Every interval of every data set; NaN where the fit failed."""
    parts = [_coefficients(tests, level, simulates), _others(tests, level, functions)]
    usable = tests.estimates.converged[:, None]
    return Limits(
        parts[0].sources | parts[1].sources,
        np.hstack([part.estimate for part in parts]),
        np.where(usable, np.hstack([part.lower for part in parts]), np.nan),
        np.where(usable, np.hstack([part.upper for part in parts]), np.nan),
    )


def _coefficients(tests: Tests, level: float, simulates: bool) -> Limits:
    model, estimates = tests.model, tests.estimates
    params, sources = estimates.params, {}
    lower, upper = model.limits(lambda: tests.y, estimates, level)
    is_slow = len(params.T) * null_simulation.refit_seconds(model, estimates) > MOST_SECONDS
    for j, name in enumerate(model.design.columns):
        contrast = np.eye(1, params.shape[1], j)
        support = tests.replication.support(contrast)
        is_baseline = name == "Intercept" and len(params.T) > 1
        method = method_for_means(tests, support) if is_baseline else tests.method(support)
        has_own_df = support.units < len(model.design.y)
        if method == "simulation" and is_slow and (has_own_df or len(params.T) > MOST_SIMULATED):
            method = tests.approximation(support)
        method = "simulation" if simulates else method
        sources[name] = SOURCES.get(method, _own_limits(tests)).format(tests.units(support))
        if method == "means" and support.group is None:
            sources[name] = "t of Knapp and Hartung"
        if support.df < 1 and support.group is not None:
            sources[name] = f"unbounded, as the {tests.units(support)} leave none to spare"
            lower[:, j], upper[:, j] = -np.inf, np.inf
        elif method in SOURCES:
            low, high = contrast_limits(tests, contrast[0], support, method, level)
            if is_baseline:  # like any mean's, its interval is never narrower than Wald's
                low, high = np.minimum(low, lower[:, j]), np.maximum(high, upper[:, j])
            lower[:, j], upper[:, j] = low, high
    return Limits(sources, params, lower, upper)


def _own_limits(tests: Tests) -> str:
    if isinstance(tests.model.method, Firth):
        return "profile of the penalised likelihood"
    if np.isinf(tests.estimates.df).all():
        return "estimate ± z × SE"
    return "estimate ± t × SE" + f", with {tests.model.method.tests}'s df" * bool(tests.model.method.tests)


def _others(tests: Tests, level: float, functions: Mapping[str, Function]) -> Limits:
    model, estimates = tests.model, tests.estimates
    own = estimates.variances | estimates.correlations | estimates.theta
    wanted = partial(quantities, model, **functions)
    with np.errstate(all="ignore"):
        estimate = wanted(own, estimates.extras)
    if not estimate:
        return Limits({}, *np.empty((3, len(tests.y), 0)))

    lower, upper = profile_limits(model.by_reml(), tests.y, estimates, level, wanted)
    # A coefficient keeps its name if, say, a predictor is called "alpha".
    labels = [
        *list(parameters(Refits(model, estimates, None)))[len(model.design.columns) :],
        *list(estimate)[len(own) :],
    ]
    values = np.column_stack(list(estimate.values()))
    sources = dict.fromkeys(labels, "profile of the restricted likelihood")
    return Limits(sources, values, lower, upper)


def _pooled(each: Limits, by_rubin: Floats, level: float) -> Limits:
    """Rubin's rules on each side: its mean reach on one tree, and the spread among trees, add as squares."""
    usable = ~np.isnan(each.lower).any(1)
    estimates, count = each.estimate[usable], usable.sum()
    with np.errstate(invalid="ignore"):
        among = special.stdtrit(count - 1, (1 + level) / 2) ** 2 * (1 + 1 / count) * estimates.var(0, ddof=1)
        lower, upper = (
            ((side[usable] - estimates) ** 2).mean(0) + among for side in (each.lower, each.upper)
        )
        mean = estimates.mean(0)
        lower, upper = mean - np.sqrt(lower), mean + np.sqrt(upper)
    # No tree's limit leaves the range of a parameter that has one.
    bounded = np.array([source.startswith("profile") for source in each.sources.values()])
    lower = np.where(bounded, np.fmax(lower, each.lower[usable].min(0)), lower)
    upper = np.where(bounded, np.fmin(upper, each.upper[usable].max(0)), upper)
    size = by_rubin.shape[1]  # with few trees, Barnard and Rubin's df ask for more
    lower[:size], upper[:size] = np.fmin(lower[:size], by_rubin[0]), np.fmax(upper[:size], by_rubin[1])
    return Limits(each.sources, mean[None], lower[None], upper[None])


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) < 4 else f"{names[0]}, {names[1]} and {len(names) - 2:,} more"
