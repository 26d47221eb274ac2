"""Does the model describe the data? Residuals, and tests against data simulated from the fit.

Each has its picture in `ct.plot`: `normal_qq`, `scale_location` and `quantile_residuals` take the fit, and
`null_distribution` takes the result of `dispersion` or `zeros`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from corrteach.arguments import generator
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.simulated import (
    SimulatedTest,
    Statistic,
    check_tail,
    checked_size,
    chunk_size,
    simulate_test,
)
from corrteach.inference.tables import check_fit, health
from corrteach.models.parts.methods import LeastSquares
from corrteach.models.results import Fit, Results, expected_zeros, pearson
from corrteach.solvers.families.family import WITH_ZEROS
from corrteach.solvers.pruning import Forks
from corrteach.solvers.residuals.evolved import OnTree

STEP = 1.5  # of the trapezium rule, whose relative error is about exp(−2π²/STEP)


def residuals(fit: Fit, *, seed: Seed = 0) -> pd.Series:
    """A residual for each row that looks like a draw from Normal(0, 1) if the model is right.

    For `lm` it is e/(σ·√(1 − leverage)), R's rstandard. Where rows are correlated or unequally precise, with
    covariance V, the residuals are whitened: V^(−½)·(y − Xβ). The symmetric root does not depend on the order
    of the rows, and leaves each value as close as it can be to its own row's. Quasi families get Pearson
    residuals over √dispersion, and other families the normal scores of their `quantile_residuals`.
    """
    check_fit(fit, "residuals")
    model, estimates = fit.model, fit.estimates
    if model.family.quasi:
        values = pearson(fit)[0] / np.sqrt(estimates.theta["dispersion"])
    elif not model.is_gaussian:
        values = special.ndtri(quantile_residuals(fit, seed=seed).to_numpy())
    elif isinstance(model.method, LeastSquares):
        # Sparse, since a factor of many levels would cost rows × levels².
        X, covariance = sparse.csr_array(model.design.X[0]), estimates.matrices["covariance"][0]
        own = model.residual.row_variances(estimates)[0]
        variance = own - X.multiply(X @ covariance).sum(1)
        # A row with a coefficient to itself is fitted exactly, and has no residual.
        variance[variance < 1e-9 * own] = np.nan
        values = fit.resid.to_numpy() / np.sqrt(variance)
    else:
        values = _whitened(fit)
    return _by_row(fit, values, "residual")


def _by_row(fit: Fit, values: Floats, name: str) -> pd.Series:
    series = pd.Series(values, fit.model.design.index, name=name)
    series.attrs["notes"] = health(fit)
    return series


def quantile_residuals(fit: Fit, n: int = 1000, seed: Seed = None) -> pd.Series:
    """Where each observation ranks among `n` simulated from the fit: uniform on (0, 1) if the model is right.

    An observation takes a random place among the values that tie with it (Dunn and Smyth 1996). Random
    effects are drawn afresh, so the rows of one group stray together. Gaussian models need no simulation, and
    give the normal probabilities of their `residuals`.
    """
    check_fit(fit, "quantile_residuals")
    if fit.model.is_gaussian:
        return _by_row(fit, special.ndtr(residuals(fit).to_numpy()), "quantile")
    y, rng, counts = fit.responses, generator(seed), np.zeros((3, fit.nobs))

    def task(rng: np.random.Generator, count: int) -> Floats:
        new = fit.simulate(count, seed=rng)
        return np.array([(new < y).sum(0), (new == y).sum(0), (new > y).sum(0)])

    def keep(_: int, part: Floats) -> None:
        counts[:] += part

    runner.run([task], keep, n=checked_size(n, 1), chunk_size=chunk_size(fit), seed=rng, n_jobs=None)
    below, tied, above = counts
    return _by_row(fit, (below + rng.random(fit.nobs) * (tied + 1)) / (below + tied + above + 1), "quantile")


def dispersion(
    fit: Fit, n: int = 1000, seed: Seed = None, *, tail: str = "upper", n_jobs: int | None = None
) -> SimulatedTest:
    """Test for overdispersion: Σ(Pearson residual²)/(rows − coefficients), against its values in `n` refits.

    A Pearson residual is (observed − fitted)/SD, with the SD that the family gives that mean. Random effects
    soak up some of the variation, so in a mixed model the refits centre below 1. `tail="lower"` tests for
    underdispersion.
    """
    _check_counts(fit, "dispersion", tail)
    spare = fit.nobs - len(fit.model.design.columns)
    if spare < 1:
        raise InputError(f"{fit.formula} has a coefficient for every row, and so no residuals to check.")
    if fit.model.family.is_binary:
        raise InputError(
            "A single 0 or 1 cannot be overdispersed: its mean fixes its variance. Sum the rows of each "
            "group into cbind(successes, failures), or test a random effect with bootstrap_lrt."
        )
    statistic = Statistic(fit, "dispersion", lambda refits, _: (pearson(refits) ** 2).sum(1) / spare, tail)
    title = "Dispersion against refits"
    return simulate_test(title, (fit.formula,), statistic, fit, n=n, seed=seed, n_jobs=n_jobs)


def zeros(
    fit: Fit, n: int = 1000, seed: Seed = None, *, tail: str = "upper", n_jobs: int | None = None
) -> SimulatedTest:
    """Test for too many zeros (too few, with `tail="lower"`), against `n` refits.

    A fit adapts to the zeros in its data, and a negative binomial can hide most of an excess in its k. So
    each simulated data set is judged against its own refit. Its null draw is its zeros, less those that its
    refit expects, plus those that `fit` expects.
    """
    _check_counts(fit, "zeros", tail)
    if fit.model.family.is_binary or fit.model.measure == WITH_ZEROS:
        raise InputError(
            "This model is fitted to match its number of zeros, so counting them cannot check it. Use "
            "ct.plot.quantile_residuals."
        )
    observed, expected = int((fit.responses == 0).sum()), expected_zeros(fit)

    def adjusted(refits: Results, _: object) -> Floats:
        return (refits.responses == 0).sum(1) - expected_zeros(refits) + expected

    title, statistic = "Zeros against expectation", Statistic(fit, "zeros", adjusted, tail)
    test = simulate_test(title, (fit.formula,), statistic, fit, n=n, seed=seed, n_jobs=n_jobs)
    found = f"Zeros in the data: {observed:,}. The model expects {np.nanmean(test.null):.1f}."
    too_many = tail != "lower" and (test.null >= observed).mean() < 0.05
    note = f"{found} {_next_step(fit)}" if too_many else found
    return replace(test, statistic=observed, notes=(note, *test.notes))


def _next_step(fit: Fit) -> str:
    """What to try for too many zeros. Overdispersion gives them too, and is the commoner cause."""
    family = fit.model.family
    wider = {"poisson": "nbinom2", "binomial": "betabinomial"}.get(family.name.split()[-1])
    further = (
        "more predictors in zeros=" if family.coefficients else 'zeros="~ 1" for extra zeros (in glm or glmm)'
    )
    steps = f'family="{wider}", then {further}' if wider else further
    return f"Try {steps}, and rank the fits with compare."


def _check_counts(fit: Fit, caller: str, tail: str) -> None:
    check_fit(fit, caller)
    check_tail(tail)
    if fit.model.measure == "density":
        raise InputError(
            f"{caller} is a check for counts, and this model ({fit.model.title}) has a continuous response "
            "with a variance of its own. Use ct.plot.normal_qq and ct.plot.scale_location."
        )


def _whitened(fit: Fit) -> Floats:
    """V^(−½)·(y − Xβ), for a Gaussian model with correlated or unequally precise rows, without forming V."""
    model, estimates = fit.model, fit.estimates
    fixed = model.fixed_part(estimates.params)
    raw = (fit.responses - fixed)[0]
    if isinstance(residual := model.residual, OnTree):
        variance, kept = residual.process.steps(residual.forks, estimates.theta)
        variance = estimates.variances["sigma2"] * variance
        if residual.errors:
            variance[: len(raw), 0] += residual.errors.variances
        return _on_tree(residual.forks, variance, kept, raw)
    if not (model.random or residual.correlated):
        return raw / np.sqrt(residual.row_variances(estimates)[0])
    # The score at the mode is V⁻¹ times the residuals. Those are kept large, so that Xβ costs no digits.
    model, size = model.at(estimates), np.linalg.norm(raw)

    def precision_times(by_row: Floats) -> Floats:
        score = model.modes(fixed + size * by_row, estimates, slice(0, 1)).score
        return score[0] / (size * estimates.extras["scale"])

    return _root_times(precision_times, raw)


def _on_tree(forks: Forks, variance: Floats, kept: Floats | None, raw: Floats) -> Floats:
    """V^(−½) = ∫ √s·(V + sI)⁻¹ d(log s)/π, with a column for each s.

    Along a branch, a value keeps the share `kept` of its parent's and gains `variance`. Then s is a variance
    of measurement at the tips, and one sweep up the tree and one down solve V + sI.
    """
    tips, kept = forks.n_tips, np.ones_like(variance) if kept is None else kept
    shifts = np.exp(np.arange(np.log(variance.max()) - 50, np.log(tips * variance.sum()) + 25, STEP))
    # What the tips below each node say of its value: a precision, and that times their estimate.
    precision, weighted = np.empty((2, len(variance), len(shifts)))
    precision[:tips], weighted[:tips] = 1 / shifts, raw[:, None] / shifts
    for pair, nodes, _ in forks.steps:
        passed = kept[pair] / (1 + variance[pair] * precision[pair])
        precision[nodes] = (passed * kept[pair] * precision[pair]).sum(0)
        weighted[nodes] = (passed * weighted[pair]).sum(0)
    # An inner node's estimate blends that with its parent's. A tip gets only its parent's prediction.
    precision[:tips] = weighted[:tips] = 0
    from_above = 1 / (1 + variance * precision)
    predicted = forks.down(variance * weighted * from_above, kept * from_above)
    return (raw[:, None] - predicted) / (variance[:tips] + shifts) @ np.sqrt(shifts) * STEP / np.pi


def _root_times(multiply: Callable[[Floats], Floats], vector: Floats) -> Floats:
    """√A·vector for a positive definite A known only by its products, by Lanczos's method.

    In the orthonormal basis of vector, A·vector, A²·vector, …, A is tridiagonal, and its root is cheap.
    """
    length, rows = np.linalg.norm(vector), len(vector)
    basis, result = vector[None] / length, np.zeros(rows)
    diagonal: list[float] = []
    beside: list[float] = []
    while True:
        basis = np.pad(basis, [(0, 4 + len(basis) // 4), (0, 0)])
        for j in range(len(diagonal), len(basis) - 1):
            onward = multiply(basis[j])
            diagonal.append(basis[j] @ onward)
            # Only the last two directions need removing, but for rounding error, which soon builds up.
            for earlier in (basis[max(j - 1, 0) : j + 1], basis[: j + 1]):
                onward = onward - (earlier @ onward) @ earlier
            beside.append(float(np.linalg.norm(onward)))
            if spent := j + 1 == rows or not beside[-1] > 1e-10 * max(diagonal):
                break
            basis[j + 1] = onward / beside[-1]
        values, axes = linalg.eigh_tridiagonal(diagonal, beside[:-1])
        last, result = result, length * (axes @ (np.sqrt(np.abs(values)) * axes[0])) @ basis[: len(values)]
        if spent or np.abs(result - last).max() < 1e-3:
            return result
