"""The limits of a blend of the coefficients: the values at which its test begins to reject."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from corrteach.arrays import Floats
from corrteach.models.hypotheses import null_simulation
from corrteach.models.hypotheses.replication import Support
from corrteach.models.hypotheses.term_tests import SMALL_SAMPLE, Kind, Tests, log_likelihood
from corrteach.models.parts.model import Model

MOST_JUDGED = 200  # rows of a table, beyond which they share one answer
SECONDS_FOR_MEANS = 0.003  # for one refit for each mean that is simulated
NEAR, FAR = 0.95, 0.995  # the levels at which a t distribution is matched to a simulated test


def contrast_limits(tests: Tests, weights: Floats, support: Support, method: Kind, level: float) -> Floats:
    """The limits (2, sets) of weights·β."""
    reach = _by_t(tests, weights, support, method, level)
    if method == "simulation" and (tests.estimates.converged & ~tests.ran_off).any():
        reach = _stretched(tests, weights, reach, _critical(tests, weights, support, level))
    return tests.estimates.params @ weights + reach


def honest_errors(
    tests: Tests, rows: Floats, se: Floats, df: Floats, *, tested: bool
) -> tuple[Floats, Floats, list[str]]:
    """For blends of one fit's coefficients, the errors and df with which t holds its level; and notes.

    A row with no error is left alone. Those that are not `tested` are means, which figures ask for by the
    hundred, so they get the quickest method that covers well enough.
    """
    live, replication = np.flatnonzero((se > 0) & rows.any(1)), tests.replication
    if not (live.size and tests.estimates.converged[0]):
        return se, df, []
    wald_reach = se * special.stdtrit(df, (1 + NEAR) / 2)
    se, df, notes = se.copy(), df.copy(), [] if tested else tests.doubts_of_means
    members: dict[Support, list[int]] = {}
    if len(live) > MOST_JUDGED:
        members[replication.support(rows[live])] = live.tolist()
    else:
        for j in live.tolist():
            members.setdefault(replication.support(rows[j, None]), []).append(j)
    for support, own in members.items():
        method = tests.method(support) if tested else method_for_means(tests, support)
        if method not in SMALL_SAMPLE or (tests.ran_off[0] and support.group is None):
            continue
        if support.df < 1:
            se[own] = np.nan
            notes.append(f"The {tests.units(support)} leave none to spare, so some rows have no limits.")
            continue
        count = _rows_judged(tests, method, tested)
        distinct, places = np.unique(rows[own], axis=0, return_inverse=True)
        if is_sampled := len(distinct) > count:
            distinct = distinct[(2 * np.arange(count) + 1) * len(distinct) // (2 * count)]
        factors, dfs = np.transpose([_as_t(tests, row, support, method, tested) for row in distinct])
        se[own] *= factors.max() if is_sampled else factors[places]
        df[own] = dfs.min() if is_sampled else dfs[places]
        if not tested:  # a few uneven groups can agree by chance, and give too narrow an interval
            se[own] = np.maximum(se[own], wald_reach[own] / special.stdtrit(df[own], (1 + NEAR) / 2))
        how = "come from a simulated test" if method == "simulation" else "allow for that"
        which = "These" if len(own) == len(live) else "Some of these"
        notes.append(f"{which} rest on only {tests.units(support)}, so their se and df {how}.")
    return se, df, notes


def _rows_judged(tests: Tests, method: Kind, tested: bool) -> int:
    """If a table has more rows than this, all get the widest interval that so many of them need."""
    if method != "simulation":
        return 1 if method == "means" else MOST_JUDGED
    seconds = null_simulation.refit_seconds(tests.model, tests.estimates)
    return 6 if tested else int(np.clip(SECONDS_FOR_MEANS / seconds, 1, 3))


def method_for_means(tests: Tests, support: Support) -> Kind:
    """Among groups, t on their df covers 92% or more without simulation, and so does Satterthwaite's."""
    method = tests.method(support)
    if support.group is None or method not in ("simulation", "units"):
        return method
    return "wald" if tests.by_satterthwaite and not support.related else tests.approximation(support)


def _as_t(tests: Tests, weights: Floats, support: Support, method: Kind, tested: bool) -> tuple[float, float]:
    """The factor on one fit's standard error, and the df, that give t the limits of this method.

    A simulated likelihood ratio is close to a multiple of χ² (Bartlett 1937), which gives a second limit far
    out, and the two together say how heavy the tails are.
    """
    if method != "simulation" or tests.ran_off[0]:
        df, scale = tests.reference(weights[None, None], support, "means" if method == "means" else "units")
        return np.sqrt(scale[0]), df[0]
    levels = np.array([NEAR, FAR]).repeat(2)
    guess = np.concatenate([_by_t(tests, weights, support, method, level) for level in (NEAR, FAR)])
    critical = _critical(tests, weights, support, NEAR) / special.chdtri(1, 1 - NEAR)
    reach = _stretched(tests, weights, guess, critical * special.chdtri(1, 1 - levels[:, None])).reshape(2, 2)
    # A test looks from the estimate towards zero.
    near, far = np.abs(
        reach[:, int(tests.estimates.params[0] @ weights < 0)] if tested else np.diff(reach)[:, 0] / 2
    )
    candidates = np.geomspace(max(support.df, 1), min(support.df, 2), 100)
    t_near, t_far = (special.stdtrit(candidates, (1 + level) / 2) for level in (NEAR, FAR))
    df = round(np.interp(far / near, t_far / t_near, candidates), 1)
    error = np.sqrt(weights @ tests.estimates.matrices["covariance"][0] @ weights)
    return near / special.stdtrit(df, (1 + NEAR) / 2) / error, df


def _by_t(tests: Tests, weights: Floats, support: Support, method: Kind, level: float) -> Floats:
    """How far the limits lie from the estimate (2, sets), without simulation."""
    df, scale = tests.reference(weights[None, None], support, "units" if method == "simulation" else method)
    variance = tests.estimates.matrices["covariance"] @ weights @ weights
    return np.outer([-1, 1], special.stdtrit(df, (1 + level) / 2) * np.sqrt(scale * variance))


def _critical(tests: Tests, weights: Floats, support: Support, level: float) -> Floats:
    """The value that each data set's statistic must reach, simulated with the blend held near its limits.

    Data simulated from the estimates themselves would take a variance that came out too small for the truth.
    Comparisons among the same unrelated groups have nearly the same value, and share it.
    """
    key = support, level
    if key in tests.critical_values:
        return tests.critical_values[key]
    model, y, usable = tests.model, tests.y, tests.estimates.converged & ~tests.ran_off
    limits = tests.estimates.params @ weights + _by_t(tests, weights, support, "units", level)
    # One fit is simulated at both its limits. Refits take turns, and share their draws.
    count = max(len(y), 2)
    guesses = np.where(usable, limits, 0)[np.arange(count) % 2, np.arange(count) % len(y)]
    null = _holding(model, weights, guesses).by_reml()
    fitted = null.estimate(np.resize(y, (count, y.shape[1])), matrices=False)
    solved = np.abs(weights).argmax()
    rest = (guesses - fitted.params @ np.delete(weights, solved)) / weights[solved]
    fitted = replace(fitted, params=np.insert(fitted.params, solved, rest, axis=1))
    draws = null_simulation.simulate(
        model, y, fitted, lambda drawn, truth: _distance(tests, weights, drawn)(truth @ weights)
    )
    critical = (draws.together() if len(y) == 1 else draws).quantiles(level)
    if not support.related:
        tests.critical_values[key] = critical
    return critical


def _stretched(tests: Tests, weights: Floats, guess: Floats, critical: Floats) -> Floats:
    """The distances from the estimate, near a `guess` (limits, sets), at which the statistic is `critical`.

    This is the secant method on logarithms, where the statistic is nearly a straight line.
    """
    if len(tests.y) > 1 and len(guess) > 1:  # one fit's limits make one batch, and refits' a batch each
        return np.concatenate([_stretched(tests, weights, one[None], critical) for one in guess])
    centre, usable = tests.estimates.params @ weights, tests.estimates.converged & ~tests.ran_off
    distance = _distance(tests, weights, tests.y.repeat(len(guess), 0))
    stretch, slope, before = np.zeros(guess.shape), 2.0, None
    with np.errstate(all="ignore"):
        for _ in range(6):
            values = np.where(usable, centre + guess * np.exp(stretch), 0)
            over = np.log(np.maximum(distance(values.ravel()).reshape(guess.shape), 1e-9) / critical)
            if before is not None:
                slope = np.clip(np.nan_to_num((over - before[1]) / (stretch - before[0]), nan=2.0), 0.3, 4)
            before, stretch = (stretch, over), stretch - np.clip(np.nan_to_num(over / slope), -0.7, 0.7)
            if not (np.abs(over[:, usable]) > 0.01).any():
                break
    stretch = stretch if tests.trusts_ratio else np.maximum(stretch, 0)  # as in the test
    return guess * np.exp(np.where(usable, stretch, 0))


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
