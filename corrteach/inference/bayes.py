"""The Bayesian analysis of a Gaussian mixed model or a meta-analysis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike

from corrteach import printing
from corrteach.arguments import check_count, check_memory, checked_level, generator
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.inference.posterior_density import MarginalPosterior
from corrteach.inference.tables import check_fit, grouped
from corrteach.models import report
from corrteach.models.results import Fit
from corrteach.solvers.search.mcmc import Chains

ENOUGH = 400
MOST_RHAT = 1.01
WARMUP = 100
FIRST_DRAWS, MOST_DRAWS = 500, 8000


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(printing.Printed):
    """Draws from a posterior distribution. It prints its summary, its priors and a verdict on the chains.

    `draws` has a column for each parameter, named as in the fit, and a row for each (chain, draw). Variances
    are variances, although their priors are on the standard deviations. `warmup` holds the discarded draws.
    """

    formula: str
    draws: pd.DataFrame
    warmup: pd.DataFrame
    priors: Mapping[str, str]
    notes: tuple[str, ...] = ()

    def chains(self, name: str, *, warmup: bool = False) -> Floats:
        """One parameter's draws, as (chains, draws); with the warm-up in front, if asked."""
        if name not in self.draws:
            raise InputError(f"The posterior has no {name!r}. It has: {', '.join(self.draws)}.")
        tables = [self.warmup, self.draws] if warmup else [self.draws]
        return np.hstack([table[name].to_numpy().reshape(self.n_chains, -1) for table in tables])

    @property
    def n_chains(self) -> int:
        return len(self.draws.index.unique("chain"))

    @property
    def converged(self) -> bool:
        """Whether every column has effective sizes of 400 or more, and an R-hat of 1.01 or less."""
        return not self._short

    def derive(self, **quantities: Callable[[pd.DataFrame], ArrayLike]) -> "Posterior":
        """The posterior with more columns, each a function of the draws.

        For example, `derive(h2=lambda d: d["1|phy"] / (d["1|phy"] + d["residual"]))`.
        """
        for name, function in quantities.items():
            if not callable(function):
                raise InputError(f'{name} must be a function of the draws, such as lambda d: d["x"] ** 2.')
        return replace(self, draws=self.draws.assign(**quantities), warmup=self.warmup.assign(**quantities))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """ArviZ's table: mean, SD, equal-tailed interval, effective sizes, R-hat and Monte Carlo errors."""
        level, values = checked_level(level), self._stacked
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=(1, 2))
        columns = {"mean": values.mean((1, 2)), "sd": values.std((1, 2), ddof=1)}
        columns |= {f"eti{100 * level:g}_lb": lower, f"eti{100 * level:g}_ub": upper, **self._diagnostics}
        with np.errstate(all="ignore"):
            columns |= {f"mcse_{of}": array_stats.mcse(values, method=of) for of in ("mean", "sd")}
        return pd.DataFrame(columns, self.draws.columns)

    @cached_property
    def _stacked(self) -> Floats:
        return self.draws.to_numpy(float).T.reshape(self.draws.shape[1], self.n_chains, -1)

    @cached_property
    def _diagnostics(self) -> dict[str, Floats]:
        with np.errstate(all="ignore"):  # a derived quantity may never vary
            return {
                "ess_bulk": array_stats.ess(self._stacked, method="bulk"),
                "ess_tail": array_stats.ess(self._stacked, method="tail", prob=(0.05, 0.95)),
                "r_hat": array_stats.rhat(self._stacked),
            }

    @property
    def _short(self) -> list[str]:
        bulk, tail, r_hat = self._diagnostics.values()
        return list(self.draws.columns[~(np.minimum(bulk, tail) >= ENOUGH) | (r_hat > MOST_RHAT)])

    def _report(self) -> printing.Report:
        table = [["", "Mean", "SD", "2.5%", "97.5%", "ESS", "R-hat"]]
        for name, row in self.summary().iterrows():
            size = min(row["ess_bulk"], row["ess_tail"])
            table.append(
                [str(name), *map(printing.number, row.iloc[:4]), f"{size:.0f}", f"{row['r_hat']:.3f}"]
            )
        stated = "; ".join(f"{text} for {', '.join(names)}" for text, names in grouped(self.priors).items())
        verdict = f"Every effective size (ESS) is at least {ENOUGH}, and every R-hat at most {MOST_RHAT}."
        if self._short:
            verdict = (
                f"THE CHAINS ARE TOO SHORT for {', '.join(self._short)}: the effective size (ESS) is below "
                f"{ENOUGH}, or R-hat above {MOST_RHAT}. Do not report these numbers. Raise draws=, "
                "simplify the model, or give firmer priors."
            )
        each, skipped = (len(draws) // self.n_chains for draws in (self.draws, self.warmup))
        sizes = f"{self.n_chains} chains of {each:,} draws, after {skipped} of warm-up"
        return printing.Report(
            "Posterior distribution",
            [self.formula],
            [sizes],
            [table],
            [*self.notes, f"Priors: {stated}.", verdict],
        )


def posterior(
    fit: Fit,
    seed: Seed = None,
    *,
    priors: Mapping[str, Any] | None = None,
    chains: int = 4,
    draws: int | None = None,
) -> Posterior:
    """Sample the posterior distribution of a Gaussian mixed model or a meta-analysis.

    By default the coefficients have flat priors; each standard deviation is half-Cauchy, with the SD of the
    response as its scale (over the predictor's SD, for a random slope); correlations are uniform; and a
    range, or 1/α, is log-normal around the median distance. `priors` replaces any of them by a SciPy
    distribution, as in `{"1|g": stats.halfnorm(scale=1), "x": stats.norm(0, 2)}`. A prior named for a
    variance is on its standard deviation, and one on a coefficient must be normal.

    Each chain makes `draws` draws. By default they go on until every parameter has an effective size of 400
    and an R-hat of 1.01 or less, up to 8,000 draws. If they fall short, `converged` is false and the printed
    result says so.
    """
    check_fit(fit, "posterior")
    count, rng = check_count("chains", chains, 2), generator(seed)
    length = FIRST_DRAWS if draws is None else check_count("draws", draws, 10)
    check_memory(f"{count * length:,} draws", 20 * count * length * (fit.n_parameters + 1), "Ask for fewer.")
    with np.errstate(all="ignore"):  # a point where the arithmetic breaks down has no density
        density = MarginalPosterior(fit, priors, rng)
        sampler = Chains(density, density.start(), count, rng)

    def run(steps: int, first: int) -> pd.DataFrame:
        points, coefficients = (array.reshape(count * steps, -1) for array in sampler.run(steps))
        columns = dict(zip(density.coefficients, coefficients.T, strict=False)) | density.parameters(points)
        rows = pd.MultiIndex.from_product(
            [range(count), range(first, first + steps)], names=["chain", "draw"]
        )
        return pd.DataFrame(columns, rows)

    variances = fit.estimates.variances
    stated = {
        f"the SD of {name}" if name in variances else name: one.text for name, one in density.priors.items()
    }
    warmup = run(WARMUP, -WARMUP)
    result = Posterior(fit.formula, run(length, 0), warmup, stated, tuple(report.about_data(fit.model)))
    while draws is None and length < MOST_DRAWS and not result.converged:
        result = replace(result, draws=pd.concat([result.draws, run(length, length)]).sort_index())
        length *= 2
    return result
