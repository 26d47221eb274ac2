"""The parametric bootstrap: simulate from a fitted model, and refit."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from corrteach import printing
from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.lrt import blend, check_fixed_part, check_same_precision
from corrteach.inference.simulated import (
    Measure,
    SimulatedTest,
    checked_size,
    chosen,
    chunk_size,
    is_coefficient,
    parameters,
    ratio_statistic,
    runaways,
    simulate_test,
)
from corrteach.inference.tables import Table, check_converged, check_fit, health
from corrteach.models import report
from corrteach.models.parts.estimates import Estimates
from corrteach.models.results import Fit, Refits

MOST_RESPONSES_KEPT = 5_000_000
PERCENTILES = (
    "The limits are percentiles of the refits. They show the estimator's spread, and miss the truth more "
    "often than a confidence interval should, above all for variances and λ. To report one, use ct.intervals."
)


def bootstrap(fit: Fit, n: int = 2000, seed: Seed = None, *, n_jobs: int | None = None) -> "Bootstrap":
    """Refit the model to `n` data sets simulated from it, to learn the bias and spread of its estimates.

    The result holds the refits, with the `bias`, `se` and percentiles of every coefficient, variance and
    other parameter. For confidence intervals, use `intervals`. To test a hypothesis, use `bootstrap_lrt` or
    `bootstrap_test`, which simulate under it.
    """
    check_fit(fit, "bootstrap")
    check_converged(fit)
    extras = sum(values.size for values in fit.estimates.extras.values())
    n = checked_size(n, 4 * len(parameters(fit)) + extras)
    keeps_responses = n * fit.nobs <= MOST_RESPONSES_KEPT

    def task(rng: np.random.Generator, count: int) -> tuple[Estimates, Floats | None]:
        refits = fit.refit(fit.simulate(count, seed=rng))
        return replace(refits.estimates, matrices={}), refits.responses if keeps_responses else None

    estimates, responses = zip(*runner.collect(task, n, chunk_size(fit), seed, n_jobs), strict=True)
    return Bootstrap(fit, Estimates.join(estimates), np.concatenate(responses) if keeps_responses else None)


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
    return simulate_test(
        title, formulas, statistic, reduced, n=n, seed=seed, n_jobs=n_jobs, others=(reduced,)
    )


def bootstrap_test(
    full: Fit,
    reduced: Fit,
    statistic: str | Measure,
    n: int = 2000,
    seed: Seed = None,
    *,
    wald: bool | None = None,
    tail: str | None = None,
    n_jobs: int | None = None,
) -> SimulatedTest:
    """Test any statistic of `full` against its values in `n` data sets simulated from `reduced`.

    `statistic` names a coefficient, a variance or a parameter such as "lambda", or is a function that takes
    refits and gives one number for each. Neither fit needs a likelihood.

    A coefficient is measured from the value that `reduced` gives it: 0 if it is left out, or 1 for "x"
    against `offset(x)`. It is then divided by its standard error, unless `wald=False`. Without that, the null
    model's variances absorb a real effect, and with few groups even a huge one is missed.

    `tail` says which values are extreme: "upper", "lower" or "both", as in `simulated_pvalue`. The default is
    "upper" for the variance of a random term, and "both" for a coefficient or a function.
    """
    check_fit(full, "bootstrap_test")
    check_fit(reduced, "bootstrap_test")
    check_converged(reduced)
    trials = [fit.model.design.trials for fit in (full, reduced) if fit.model.design.trials is not None]
    if not np.array_equal(full.responses, reduced.responses) or (trials and (trials[0] != trials[-1]).any()):
        raise InputError(
            f"{full.formula} and {reduced.formula} were fitted to different responses or rows ({full.nobs:,} "
            f"and {reduced.nobs:,}). Drop the rows with missing values first, and fit both to that table."
        )
    check_same_precision(full, reduced)
    if isinstance(statistic, str) and statistic in parameters(reduced):
        raise _also_estimated(reduced, statistic)
    coefficient = is_coefficient(full, statistic)
    null = _null_value(full, reduced, str(statistic)) if coefficient else 0.0
    measured = chosen(full, statistic, tail, coefficient if wald is None else wald, null)
    formulas = report.of_pair(full.model, reduced.model)
    return simulate_test(
        "Bootstrap test", formulas, measured, reduced, n=n, seed=seed, n_jobs=n_jobs, others=(reduced,)
    )


def _null_value(full: Fit, reduced: Fit, name: str) -> float:
    """The value at which the reduced model holds a coefficient of the full one."""
    larger, smaller = full.model, reduced.model
    has, keeps = ({*one.random_keys, *one.family.coefficients} for one in (larger, smaller))
    if keeps < has:
        raise InputError(
            f"The null model also leaves out {', '.join(sorted(has - keeps))}, "
            f"whose effects would be taken for those of {name}. Give it the same random terms, tree and "
            "options, or test both at once with bootstrap_lrt."
        )
    check_fixed_part(full, reduced, f"Leave out {name} and change nothing else.")
    X, offset = larger.design.X[0], smaller.design.offset[0] - larger.design.offset[0]
    # On columns of unit length, so that what counts as zero does not depend on their units.
    lengths, j = np.linalg.norm(X, axis=0), larger.design.columns.index(name)
    free, fixed = np.linalg.lstsq(X / lengths, np.c_[blend(smaller.design.X)[0], offset])[0][j]
    if abs(free) > 1e-6:
        raise _also_estimated(reduced, name)
    return float(fixed / lengths[j]) if abs(fixed) > 1e-8 * np.linalg.norm(offset) else 0.0


def _also_estimated(reduced: Fit, name: str) -> InputError:
    return InputError(
        f"The second model is the null hypothesis, but {reduced.formula} estimates {name} too, alone or "
        "within another term. Leave it out of that model, swap the two, or use bootstrap_lrt."
    )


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

    def predict(
        self, new: Any = None, *, random: bool | str | None = None, scale: str = "response"
    ) -> pd.DataFrame:
        """Each refit's predicted means, for a typical group (`random=False`) or the "average" over groups."""
        groups = [part.column for term in self.model.design.random for part in term.parts]
        named = any(new is None or column in new for column in groups)
        if groups and (named if random is None else not isinstance(random, str) and random):
            raise InputError(
                f"Each simulated data set has new random effects, so its levels of {groups[0]} are not the "
                'real ones. For those, use fit.predict(new, interval="confidence"). Here, use random=False '
                'for a typical group, or random="average".'
            )
        if not groups and random is not None and random != "average" and random:
            raise InputError('To forecast from the real data, use fit.predict(new, interval="confidence").')
        return super().predict(new, random=random or False, scale=scale)

    @property
    def random_effects(self) -> dict[str, Any]:
        if self.model.design.random:
            raise InputError(
                "Each simulated data set has new random effects, so their spread says nothing of any real "
                'group. For a group\'s interval, use fit.predict(new, interval="confidence"). To study the '
                "simulated groups, use fit.refit(fit.simulate(n)).random_effects."
            )
        return {}

    def conf_int(
        self, alpha: float | None = None, *, level: float = 0.95, method: str = "percentile"
    ) -> pd.DataFrame:
        """Percentiles of the draws, a row for each parameter. For confidence limits, use `intervals`.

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
        test = (
            PERCENTILES
            if method == "percentile"
            else f"{PERCENTILES} These are reflected about the estimate."
        )
        return Table({"lower": lower, "upper": upper}).about(self.fit, test=test)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The estimate, bias, standard error and percentiles of each parameter."""
        table = pd.DataFrame({"estimate": self.estimate, "bias": self.bias, "se": self.se})
        return Table(table.join(self.conf_int(level=level))).about(self.fit, test=PERCENTILES)

    @cached_property
    def _draws(self) -> pd.DataFrame:
        estimates = self.estimates
        draws = np.column_stack(list(parameters(self).values()))
        runaway = runaways(self)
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
            notes.append("Infinite estimates count in the percentiles, but not in the bias or the SE.")
        return printing.Report(
            f"Parametric bootstrap: {self.model.title}",
            [self.formula],
            [report.tally(self.estimates)],
            [[["", "Estimate", "Bias", "SE", "2.5%", "97.5%"], *rows]],
            [PERCENTILES, *notes, *health(self.fit)],
        )
