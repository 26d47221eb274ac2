"""One model fitted on each tree of a sample, and pooled by Rubin's rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from corrteach import printing
from corrteach.arguments import checked_level
from corrteach.arrays import Floats
from corrteach.design import FixedTerm
from corrteach.errors import InputError
from corrteach.models import report
from corrteach.models.hypotheses import wald
from corrteach.models.hypotheses.term_tests import Kind, TermTest, Tests, simulated_test
from corrteach.models.parts.related import is_sample
from corrteach.models.parts.species import tree_list
from corrteach.models.results import Fit, Refits


def pool(fit: Fit, trees: Sequence[Any]) -> "Pooled":
    """The model of `fit`, fitted to its own data on each of these trees, and pooled."""
    if not isinstance(fit, Fit):
        raise InputError(f"pool takes one fitted model and a list of trees; not a {type(fit).__name__}.")
    trees = tree_list(trees)
    if len(trees) < 2:
        raise InputError("Pooling needs two trees or more. For one tree, pass it by itself, not in a list.")
    return Pooled(fit.refit(fit.responses.repeat(len(trees), 0), trees=trees))


def on_one_or_many(fit: Callable[[Any], Fit], tree: Any) -> "Fit | Pooled":
    """The fit on a tree, or the pooled fit on a list of them."""
    if not is_sample(tree):
        return fit(tree)
    first = fit(tree_list(tree)[0])
    return first if len(tree) == 1 else pool(first, tree)


class Pooled(printing.Printed):
    """Estimates whose standard errors include the doubt about the tree (Rubin 1987).

    Over m trees, a coefficient is the mean of its estimates. Its variance is the mean of their variances plus
    (1 + 1/m) times the variance among them. The degrees of freedom are Barnard and Rubin's (1999).

    Attributes:
        params, bse, df, pvalues: as in a fit.
        tree_share: the share of each coefficient's variance that is due to the choice of tree.
        variances, theta: means over the trees.
        fits: the fit on each tree.
    """

    def __init__(self, fits: Refits) -> None:
        self.fits, self.nobs, self.formula = fits, fits.nobs, fits.formula
        usable = fits.converged & (fits.model.method.is_penalised | ~fits.separated)
        self.n_trees = count = int(usable.sum())
        if count < 2:
            raise InputError(
                f"Only {count} of the fits on {len(fits):,} trees converged with finite estimates, so there "
                "is nothing to pool. Simplify the model."
            )
        self._each = each = fits.estimates.take(np.flatnonzero(usable))
        between = (1 + 1 / count) * each.params.var(0, ddof=1)
        total = (each.bse**2).mean(0) + between
        share = between / total
        df = _barnard_rubin(share, count - 1, each.df.mean(0))

        def named(values: Floats) -> pd.Series:
            return pd.Series(values, fits.model.design.columns)

        def means(values: Mapping[str, Floats]) -> pd.Series:
            return pd.Series({name: value.mean() for name, value in values.items()}, dtype=float)

        self.params, self.bse, self.df = named(each.params.mean(0)), named(np.sqrt(total)), named(df)
        self.tvalues, self.tree_share = self.params / self.bse, named(share)
        self.pvalues = named(2 * special.stdtr(df, -np.abs(self.tvalues.to_numpy())))
        self.variances, self.theta = means(each.variances), means(each.theta)

    def __getattr__(self, name: str) -> NoReturn:
        instead = f" Each tree's fit has one: see .fits.{name}." if hasattr(Refits, name) else ""
        raise AttributeError(f"A pooled fit has no {name}.{instead}")

    @property
    def health(self) -> list[str]:
        """Sentences on the trees whose fits failed or separated; none if all are sound."""
        notes = [report.PENALISED_SEPARATION] if self._each.separated.any() else []
        if failed := len(self.fits) - self.n_trees:
            notes.append(f"Left out, as the fit failed or separated: {printing.counted(failed, 'tree')}.")
        return notes

    def conf_int(self, alpha: float | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals that match the P-values."""
        level = checked_level(level, alpha)
        reach = special.stdtrit(self.df, (1 + level) / 2) * self.bse
        return pd.DataFrame({"lower": self.params - reach, "upper": self.params + reach})

    def _report(self) -> printing.Report:
        model, number = self.fits.model, printing.number
        spread = [["Over the trees", "Mean", "2.5%", "97.5%"]]
        for name, values in (self._each.variances | self._each.theta).items():
            spread.append([name, *map(number, (values.mean(), *np.quantile(values, [0.025, 0.975])))])
        tests = Tests(model, self.fits.responses, self.fits.estimates)
        is_rough = any(tests.method(tests.support(term)) not in ("wald", "lrt") for term in tests.terms)
        rows = [
            ["Coefficients", "Estimate", "SE", "df", "t", "approx. P" if is_rough else "P", "Due to tree"]
        ]
        for name, estimate in self.params.items():
            df = printing.degrees(self.df[name]) if self.df[name] < 1e4 else ">9999"
            test = [df, f"{self.tvalues[name]:.2f}", printing.pvalue(self.pvalues[name])]
            rows.append(
                [str(name), number(estimate), number(self.bse[name]), *test, f"{self.tree_share[name]:.1%}"]
            )
        notes = [*report.about_data(model), *self.health, *[report.APPROXIMATE] * is_rough]
        notes.append("Due to tree: the share of each SE² that comes from doubt about the tree.")
        facts = [f"{report.sizes(model)}; pooled over {self.n_trees:,} trees by Rubin's rules"]
        return printing.Report(model.title, [self.formula], facts, [spread, rows], notes)


def pooled_test(tests: Tests, term: FixedTerm, method: Kind | None) -> TermTest:
    """Rubin's rules for several coefficients (Li, Raghunathan and Rubin 1991), against one tree's null."""
    support, estimates = tests.support(term), tests.estimates
    chosen = method or tests.method(support)
    usable = estimates.converged & ~tests.ran_off
    params, covariance = estimates.params[usable], estimates.matrices["covariance"][usable]
    contrasts = wald.type_two(tests.model.design, term, covariance.mean(0)[None])
    count, df = len(params), contrasts.shape[1]
    each_df, scale = tests.reference(contrasts, support, chosen)
    within, complete = (covariance * scale[usable, None, None]).mean(0)[None], each_df[usable].mean()
    among = wald.chi_squared(contrasts, params - params.mean(0), within).sum() / (count - 1)
    rise = (1 + 1 / count) * among / df
    statistic = wald.chi_squared(contrasts, params.mean(0)[None], within) / (1 + rise)
    denominator = _barnard_rubin(np.array([rise / (1 + rise)]), df * (count - 1), complete)
    test = TermTest("F-test", statistic, df, denominator, wald.upper_tail(statistic, df, denominator))
    if chosen == "simulation":
        draws = tests.null_draws(term, by_likelihood=False, observed=None).together()
        simulated = simulated_test(draws, statistic, df, support.df)
        simulated.name, simulated.pvalue = f"Wald {simulated.name}", np.fmax(simulated.pvalue, test.pvalue)
        test = simulated
    test.name += f", pooled over {count:,} trees by Rubin's rules"
    return test


def _barnard_rubin(share: Floats, among: int, complete: Floats) -> Floats:
    """The df when a `share` of the variance is among trees, known on `among` df; one tree has `complete`."""
    observed = complete * (1 - 2 / (complete + 3)) * (1 - share)
    with np.errstate(divide="ignore"):
        return 1 / (share**2 / among + 1 / observed)
