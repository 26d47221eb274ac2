"""The parametric bootstrap: simulate from a fitted model, and refit."""

from functools import cached_property

import numpy as np
import pandas as pd

from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.simulated import (
    Measure,
    SimulatedTest,
    checked_size,
    chosen,
    chunk_size,
    parameters,
    ratio_statistic,
    simulate_test,
)
from corrteach.inference.tables import check_fit
from corrteach.models import report
from corrteach.models.base import printing
from corrteach.models.base.estimates import Estimates
from corrteach.models.meta_results import MetaResults
from corrteach.models.results import Fit, Refits

MOST_RESPONSES_KEPT = 5_000_000
# In a separated refit, a coefficient is on its way to infinity if its standard error grew this many times.
RUNAWAY = 30


def bootstrap(fit: Fit, n: int = 2000, seed: Seed = None, *, n_jobs: int | None = None) -> "Bootstrap":
    """Refit the model to `n` data sets simulated from it, to learn the bias and spread of its estimates.

    The result holds the refits, with `bias`, `se` and `conf_int()` for every coefficient, variance and other
    parameter. To test a hypothesis, use `bootstrap_lrt` or `bootstrap_test`, which simulate under it.
    """
    _check_source(fit, "bootstrap")
    extras = sum(values.size for values in fit.estimates.extras.values())
    n = checked_size(n, 4 * len(parameters(fit)) + extras)
    keeps_responses = n * fit.nobs <= MOST_RESPONSES_KEPT

    def task(rng: np.random.Generator, count: int) -> tuple[Estimates, Floats | None]:
        refits = fit.refit(fit.simulate(count, seed=rng))
        return refits.estimates, refits.responses if keeps_responses else None

    estimates, responses = zip(*runner.collect(task, n, chunk_size(fit), seed, n_jobs), strict=True)
    kind = MetaBootstrap if isinstance(fit, MetaResults) else Bootstrap
    return kind(fit, Estimates.join(estimates), np.concatenate(responses) if keeps_responses else None)


def bootstrap_lrt(
    full: Fit, reduced: Fit, n: int = 2000, seed: Seed = None, *, n_jobs: int | None = None
) -> SimulatedTest:
    """The likelihood ratio test, with its null distribution simulated in place of χ².

    Both models are refitted to `n` data sets simulated from `reduced`, and P = (1 + ratios at least as large
    as the observed one)/(1 + n). REML fits that differ in their fixed effects are refitted by ML first.
    """
    for fit in (full, reduced):
        check_fit(fit, "bootstrap_lrt")
        if fit.model.no_likelihood:
            raise InputError(f"{fit.model.no_likelihood} bootstrap_test needs no likelihood.")
    statistic, reduced = ratio_statistic(full, reduced)
    title, formulas = "Bootstrap likelihood ratio test", report.of_pair(statistic.fit.model, reduced.model)
    return simulate_test(title, formulas, statistic, reduced, n=n, seed=seed, n_jobs=n_jobs)


def bootstrap_test(
    full: Fit,
    reduced: Fit,
    statistic: str | Measure,
    n: int = 2000,
    seed: Seed = None,
    *,
    wald: bool = False,
    tail: str | None = None,
    n_jobs: int | None = None,
) -> SimulatedTest:
    """Test any statistic of `full` against its values in `n` data sets simulated from `reduced`.

    `statistic` names a coefficient, a variance or a parameter such as "lambda", or is a function that takes
    refits and gives one number for each. `wald=True` divides a coefficient by its standard error, which
    usually makes the test more accurate. Neither fit needs a likelihood.

    `tail` says which values are extreme: "upper", "lower", or "both" for those far from zero. The default is
    "upper" for the variance of a random term, and "both" for a coefficient or a function.
    """
    check_fit(full, "bootstrap_test")
    _check_source(reduced, "bootstrap_test")
    if not np.array_equal(full.responses, reduced.responses):
        raise InputError(
            f"{full.formula} and {reduced.formula} were fitted to different responses or rows ({full.nobs:,} "
            f"and {reduced.nobs:,}). Drop the rows with missing values first, and fit both to that table."
        )
    if isinstance(statistic, str) and statistic in parameters(reduced):
        raise InputError(
            f"The second model is the null hypothesis, but {reduced.formula} estimates {statistic} too. "
            "Leave it out of that model, or swap the two."
        )
    measured, formulas = chosen(full, statistic, tail, wald), report.of_pair(full.model, reduced.model)
    return simulate_test("Bootstrap test", formulas, measured, reduced, n=n, seed=seed, n_jobs=n_jobs)


def _check_source(fit: Fit, caller: str) -> None:
    check_fit(fit, caller)
    if not fit.converged:
        raise InputError(f"{fit.formula} did not converge, so there are no estimates to simulate from.")


class Bootstrap(Refits):
    """Refits to data simulated from `fit`. `ct.plot.bootstrap(ax, result, name)` draws one parameter."""

    def __init__(self, fit: Fit, estimates: Estimates, responses: Floats | None) -> None:
        super().__init__(fit.model, estimates, responses)
        self.fit = fit

    @property
    def n_separated(self) -> int:
        return int(self.estimates.separated.sum())

    @property
    def estimate(self) -> pd.Series:
        """Every estimate from the real data: the truth, as far as the simulated data sets go."""
        return pd.Series({name: values[0] for name, values in parameters(self.fit).items()})

    @property
    def draws(self) -> pd.DataFrame:
        """Every estimate of every refit: NaN if it failed, and infinite where separation sent it off."""
        return self._draws.copy()

    @property
    def bias(self) -> pd.Series:
        """The mean of the finite draws, minus the estimate."""
        return self._finite.mean() - self.estimate

    @property
    def se(self) -> pd.Series:
        """The standard deviation of the finite draws."""
        return self._finite.std()

    def conf_int(
        self, alpha: float | None = None, *, level: float = 0.95, method: str = "percentile"
    ) -> pd.DataFrame:
        """Bootstrap intervals, a row for each parameter.

        "percentile" gives the quantiles of the draws, which respect a parameter's range. "basic" reflects
        them about the estimate, which corrects for bias but can leave that range.
        """
        method = choose("method", method, ["percentile", "basic"])
        tail = (1 - checked_level(level, alpha)) / 2
        # Interpolating next to an infinite draw would give NaN.
        lower = self._draws.quantile(tail, interpolation="lower")
        upper = self._draws.quantile(1 - tail, interpolation="higher")
        if method == "basic":
            lower, upper = 2 * self.estimate - upper, 2 * self.estimate - lower
        return pd.DataFrame({"lower": lower, "upper": upper})

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The estimate, bias, standard error and percentile interval of each parameter."""
        table = pd.DataFrame({"estimate": self.estimate, "bias": self.bias, "se": self.se})
        return table.join(self.conf_int(level=level))

    @cached_property
    def _draws(self) -> pd.DataFrame:
        estimates = self.estimates
        draws = np.column_stack(list(parameters(self).values()))
        runaway = estimates.separated[:, None] & ~(estimates.bse < RUNAWAY * self.fit.estimates.bse)
        draws[:, : runaway.shape[1]][runaway] = np.copysign(np.inf, estimates.params[runaway])
        draws[~estimates.converged] = np.nan
        return pd.DataFrame(draws, columns=self.estimate.index)

    @property
    def _finite(self) -> pd.DataFrame:
        return self._draws.where(np.isfinite(self._draws))

    def _report(self) -> printing.Report:
        table, (shown, notes) = self.summary(), report.coefficients_shown(self.model, ".summary()")
        table = table.iloc[[*shown, *range(len(self.model.design.columns), len(table))]]
        rows = [[str(name), *map(printing.number, values)] for name, values in table.iterrows()]
        if self.n_failed:
            notes.append("Failed refits are left out of this table.")
        if np.isinf(self._draws.to_numpy()).any():
            notes.append("Infinite estimates count in the intervals, but not in the bias or the SE.")
        if self.fit.separated:
            notes.append("The fit itself is separated: its runaway coefficients have no meaningful interval.")
        if self.fit.at_boundary:
            notes.append("For an estimate on the boundary of its range, the interval is often too short.")
        return printing.Report(
            f"Parametric bootstrap: {self.model.title}",
            [self.formula],
            [report.tally(self.estimates)],
            [[["", "Estimate", "Bias", "SE", "2.5%", "97.5%"], *rows]],
            notes,
        )


class MetaBootstrap(MetaResults, Bootstrap):
    """The bootstrap of a meta-analysis, whose refits have Q, I² and h² too."""
