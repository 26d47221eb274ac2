"""The intervals to report: for coefficients, variances and other parameters, and for shares of variance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.inference.anova import tests_of
from corrteach.inference.profiles import profile_limits, surface_of
from corrteach.inference.simulated import parameters
from corrteach.inference.tables import Table
from corrteach.models import null_simulation
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.models.pooling import Pooled
from corrteach.models.replication import Support
from corrteach.models.results import Fit, Refits
from corrteach.models.term_tests import Kind, Tests, log_likelihood

Named = Mapping[str, Floats]
Function = Callable[[Named], Any]
MOST_JUDGED, MOST_SIMULATED = 200, 6  # rows of a table of contrasts, beyond which they share one answer
MOST_SECONDS = 0.03  # for one refit for each coefficient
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
    tests, simulates = (
        tests_of(fit, "intervals"),
        test is not None and bool(choose("test", test, ["simulation"])),
    )
    if simulates and tests.has_likelihood and tests.model.no_likelihood:
        raise InputError(f"There is nothing to simulate from. {tests.model.no_likelihood}")
    found = limits(tests, checked_level(level), functions, simulates=simulates)
    if isinstance(fit, Pooled):
        found = _pooled(found, fit.conf_int(level=level).to_numpy().T, level)
    names = pd.Index(found.sources)
    columns = {"estimate": found.estimate, "lower": found.lower, "upper": found.upper}
    if isinstance(fit, Refits):
        table = Table(pd.concat({key: pd.DataFrame(v, columns=names) for key, v in columns.items()}, axis=1))
    else:
        table = Table({key: values[0] for key, values in columns.items()}, names)
    by_source: dict[str, list[str]] = {source: [] for source in found.sources.values()}
    for name, source in found.sources.items():
        by_source[source].append(name)
    methods = (f"{_some(which)}: {source}." for source, which in by_source.items())
    lost = ["Limits that are missing could not be found."] * bool(np.isnan(found.lower[0]).any())
    pooled = f", pooled over {fit.n_trees:,} trees" if isinstance(fit, Pooled) else ""
    return table.about(fit, test=f"{100 * level:g}% intervals{pooled}. {' '.join(methods)}", notes=lost)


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
    for j, name in enumerate(model.design.columns):
        contrast = np.eye(1, params.shape[1], j)
        support = tests.replication.support(contrast)
        method = tests.method(support)
        # Each coefficient takes a simulation of its own, and an intercept is seldom worth a long wait.
        work = len(params.T) * (10 if name == "Intercept" and len(params.T) > 1 else 1)
        if method == "simulation" and work * null_simulation.refit_seconds(model, estimates) > MOST_SECONDS:
            method = tests.approximation(support)
        method = "simulation" if simulates else method
        sources[name] = SOURCES.get(method, "as in conf_int").format(tests.units(support))
        if method == "means" and support.group is None:
            sources[name] = "t of Knapp and Hartung"
        if support.df < 1 and support.group is not None:
            sources[name] = f"unbounded, as the {tests.units(support)} leave none to spare"
            lower[:, j], upper[:, j] = -np.inf, np.inf
        elif method in SOURCES:
            lower[:, j], upper[:, j] = contrast_limits(tests, contrast[0], support, method, level)
    return Limits(sources, params, lower, upper)


def contrast_limits(tests: Tests, weights: Floats, support: Support, method: Kind, level: float) -> Floats:
    """The limits (2, sets) of weights·β: the values at which its test begins to reject.

    To simulate that test, the model is fitted with the contrast held at a guess at each limit. Data simulated
    from the estimates themselves would take a variance that came out too small for the truth.
    """
    model, y, estimates = tests.model, tests.y, tests.estimates
    df, scale = tests.reference(weights[None, None], support, "units" if method == "simulation" else method)
    centre, variance = estimates.params @ weights, estimates.matrices["covariance"] @ weights @ weights
    reach = np.outer([-1, 1], special.stdtrit(df, (1 + level) / 2) * np.sqrt(scale * variance))
    usable = estimates.converged & ~tests.ran_off
    if method != "simulation" or not usable.any():
        return centre + reach

    # One fit is simulated at both its limits. Refits take turns, and share their draws.
    count = max(len(y), 2)
    guesses = np.where(usable, centre + reach, 0)[np.arange(count) % 2, np.arange(count) % len(y)]
    null = _holding(model, weights, guesses).by_reml()
    fitted = null.estimate(np.resize(y, (count, y.shape[1])), matrices=False)
    solved = np.abs(weights).argmax()
    rest = (guesses - fitted.params @ np.delete(weights, solved)) / weights[solved]
    fitted = replace(fitted, params=np.insert(fitted.params, solved, rest, axis=1))
    draws = null_simulation.simulate(
        model, y, fitted, lambda drawn, truth: _distance(tests, weights, drawn)(truth @ weights)
    )
    critical = (draws.together() if len(y) == 1 else draws).quantiles(level)
    distance = _distance(tests, weights, y)

    def found(guess: Floats) -> Floats:
        """The secant method on logarithms, where the statistic is nearly a straight line."""
        stretch, slope, before = np.zeros(len(y)), 2.0, None
        for _ in range(6):
            over = np.log(
                np.maximum(distance(np.where(usable, centre + guess * np.exp(stretch), 0)), 1e-9) / critical
            )
            if before is not None:
                slope = np.clip(np.nan_to_num((over - before[1]) / (stretch - before[0]), nan=2.0), 0.3, 4)
            before, stretch = (stretch, over), stretch - np.clip(np.nan_to_num(over / slope), -0.7, 0.7)
            if not (np.abs(over[usable]) > 0.01).any():
                break
        stretch = stretch if tests.trusts_ratio else np.maximum(stretch, 0)  # as in the test
        return centre + guess * np.exp(np.where(usable, stretch, 0))

    with np.errstate(all="ignore"):
        return np.array([found(guess) for guess in reach])


def honest_errors(tests: Tests, rows: Floats, se: Floats, df: Floats) -> tuple[Floats, Floats, list[str]]:
    """For contrasts of one fit, the standard errors and df with which t-tests hold their level; and notes.

    Where it takes simulation, t is scaled to reject at 5% just when the simulated test does.
    """
    if not len(rows):
        return se, df, []
    replication, notes = tests.replication, []
    is_long = len(rows) > MOST_JUDGED
    supports = (
        [replication.support(rows)] * len(rows)
        if is_long
        else [replication.support(row[None]) for row in rows]
    )
    for support in dict.fromkeys(supports):
        method, own = tests.method(support), np.flatnonzero([one == support for one in supports])
        if method not in SOURCES or (tests.ran_off[0] and support.group is None):
            continue
        if support.df < 1:
            se[own] = np.nan
            notes.append(f"The {tests.units(support)} leave none to spare, so some rows have no test.")
            continue
        df[own], factors = support.df, []
        for row in rows[own[:: -(-len(own) // MOST_SIMULATED)]]:
            centre, variance = (
                tests.estimates.params[0] @ row,
                row @ tests.estimates.matrices["covariance"][0] @ row,
            )
            limit = contrast_limits(tests, row, support, method, 0.95)[int(centre < 0), 0]
            factors.append(abs(limit - centre) / special.stdtrit(support.df, 0.975) / np.sqrt(variance))
        se[own] *= np.nan_to_num(factors if len(factors) == len(own) else np.max(factors), nan=1.0)
        notes.append(
            f"Where df is {support.df:,}, the comparison rests on {tests.units(support)}, and its se is "
            + ("scaled to match a simulated test." if method == "simulation" else "estimated from them.")
        )
    return se, df, notes


def _distance(tests: Tests, weights: Floats, y: Floats) -> Callable[[Floats], Floats]:
    """The χ² of each data set against a value of the contrast: by likelihood ratio if there is one."""
    if tests.trusts_ratio:
        model = tests.model.by_ml()
        best = log_likelihood(model, model, y)
        return lambda values: 2 * (best - log_likelihood(model, _holding(model, weights, values), y))
    fits = tests.model.estimate(y, matrices=True)
    variance = np.where(fits.converged, fits.matrices["covariance"] @ weights @ weights, np.nan)
    return lambda values: (fits.params @ weights - values) ** 2 / variance


def _holding(model: Model, weights: Floats, values: Floats) -> Model:
    """The model with the contrast held at one value for each data set."""
    at_zero, at_one = (model.design.holding(weights, value) for value in (0.0, 1.0))
    offset = at_zero.offset + values[:, None] * (at_one.offset - at_zero.offset)
    return model.with_design(replace(at_zero, offset=offset))


def quantities(
    model: Model, named: Named, extras: Named, functions: Mapping[str, Function]
) -> dict[str, Floats]:
    """The parameters, the shares of variance that they give, and the user's functions of them."""
    found, terms = dict(named), model.design.random
    if (
        model.is_gaussian
        and "dispersion" not in model.design.submodels
        and all(term.names == ("1",) for term in terms)
    ):
        parts = model.at().random.per_row({key: named[key] for key in named if key.startswith("1|")})
        total = sum(parts.values()) + named.get("residual", 0)
        if len(parts) + ("residual" in named) > 1:
            found |= {f"share of {key}": part / total for key, part in parts.items()}
        if "typical" in extras and named:
            found["I2"] = total / (total + extras["typical"])
    for name, function in functions.items():
        try:
            found[name] = np.asarray(function(dict(found)), float).reshape(len(next(iter(named.values()))))
        except (KeyError, TypeError, ValueError, StopIteration) as error:
            raise InputError(
                f'{name}= must be a function such as lambda p: p["1|g"] / 2, of these parameters: '
                f"{', '.join(found) or 'none'}. It gave {error!r}."
            ) from None
    return found


def _others(tests: Tests, level: float, functions: Mapping[str, Function]) -> Limits:
    model, estimates = tests.model, tests.estimates
    own = estimates.variances | estimates.correlations | estimates.theta
    with np.errstate(all="ignore"):
        estimate = quantities(model, own, estimates.extras, functions)
    if not estimate:
        return Limits({}, *np.empty((3, len(tests.y), 0)))

    def profiled(sets: slice, some: Estimates) -> Floats:
        likelihood = surface_of(model, tests.y[sets], some, sets)

        def at(x: Floats, live: Ints) -> Floats:
            named = likelihood.named(x, live)
            named = {key: named.get(key, value[sets][live]) for key, value in own.items()}
            extras = {key: values[live] for key, values in some.extras.items()}
            return np.column_stack(list(quantities(model, named, extras, functions).values()))

        return profile_limits(likelihood, at, special.chdtri(1, 1 - level))

    size = max(1, model.batch_size // (10 * len(estimate) * len(own)))
    batches = [slice(start, start + size) for start in range(0, len(tests.y), size)]
    with np.errstate(all="ignore"):
        lower, upper = np.concatenate([profiled(sets, estimates.take(sets)) for sets in batches], 1)
    # A coefficient keeps its name if, say, a predictor is called "alpha".
    labels = [
        *list(parameters(Refits(model, estimates, None)))[len(model.design.columns) :],
        *list(estimate)[len(own) :],
    ]
    values = np.column_stack(list(estimate.values()))
    sources = dict.fromkeys(labels, "profile of the restricted likelihood")
    return Limits(sources, values, np.minimum(lower, values), np.maximum(upper, values))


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
