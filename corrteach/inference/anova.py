"""The test to report: one for each term, that rejects 5% of true null hypotheses at P = 0.05."""

from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import choose
from corrteach.design import FixedTerm
from corrteach.errors import InputError
from corrteach.inference.tables import Table, check_fit
from corrteach.models.hypotheses import wald
from corrteach.models.hypotheses.term_tests import Kind, TermTest, Tests, simulated_test
from corrteach.models.pooling import Pooled
from corrteach.models.results import Fit, Refits, Results

FEW_EVENTS = 5  # for each coefficient


class TermTests(Table):
    shows_index_names = False  # the rows are plainly terms


def anova(fit: Fit | Refits | Pooled, test: str | None = None) -> pd.DataFrame:
    """A test of each fixed term that holds its level, in columns `statistic`, `df` and `pvalue`.

    Each term is tested against the model with every other term that does not contain it (type II), by the
    cheapest test that is right for the design. That is an F-test where one is good, with a column
    `df_denominator`, and a likelihood ratio χ² in a binomial or Poisson `glm` or with plenty of groups.
    Otherwise the model is refitted to data simulated without the term. The same data always give the same P,
    and the table says which test each term had. The intercept is tested if it is the only term.

    `test="wald"` and `test="lrt"` give R's numbers, and `test="simulation"` simulates whatever the design.
    For refits, `anova(fits)["pvalue"]` has a row for each data set and a column for each term.
    """
    if isinstance(test, Results):
        raise InputError("anova tests the terms of one model. To compare two, use lrt(full, reduced).")
    tests = tests_of(fit, "anova")
    method: Any = test if test is None else choose("test", test, ["wald", "lrt", "simulation"])
    if not tests.terms:
        raise InputError(f"{fit.formula} has no fixed term to test. To test a variance, use bootstrap_lrt.")
    if method == "lrt" and isinstance(fit, Pooled):
        raise InputError('Likelihoods on different trees cannot be pooled. Leave out test="lrt".')
    if method == "lrt" and not tests.has_likelihood:
        raise InputError(f'{tests.model.no_likelihood} Leave out test="lrt".')
    if method == "simulation" and tests.has_likelihood and tests.model.no_likelihood:
        raise InputError(f"There is nothing to simulate from. {tests.model.no_likelihood}")
    results = {
        term.name: _pooled(tests, term, method) if isinstance(fit, Pooled) else tests.test(term, method)
        for term in tests.terms
    }
    notes = [note for result in results.values() for note in result.notes]
    if method is None and isinstance(fit, Fit):
        notes += _sparse_data(tests)
    table = _table(results, by_set=isinstance(fit, Refits))
    table.attrs["tests"] = {term: result.name for term, result in results.items()}
    return table.about(
        fit, test=named(results), notes=[*dict.fromkeys(notes), *tests.model.design.inestimable]
    )


def tests_of(fit: Fit | Refits | Pooled, caller: str) -> Tests:
    """Refits keep no covariance matrices, so they are fitted once more."""
    results = fit.fits if isinstance(fit, Pooled) else fit
    check_fit(results, caller, kind=Results)
    model, y, estimates = results.model, results.responses, results.estimates
    return Tests(model, y, estimates if estimates.matrices else model.estimate(y, matrices=True))


def named(results: dict[str, TermTest]) -> str:
    """A sentence on which test each term had."""
    terms: dict[str, list[str]] = {}
    for term, result in results.items():
        terms.setdefault(result.name, []).append(term)
    if len(terms) == 1:
        return f"Type II tests: {next(iter(terms))}."
    return "Type II tests. " + " ".join(f"{', '.join(which)}: {name}." for name, which in terms.items())


def _table(results: dict[str, TermTest], *, by_set: bool) -> Table:
    terms, each = pd.Index(results, name="term"), list(results.values())
    denominator = np.column_stack([one.denominator for one in each])
    df = np.broadcast_to([one.df for one in each], denominator.shape)
    statistic = np.column_stack([one.statistic for one in each])
    columns = {
        "statistic": np.where(np.isinf(denominator), statistic, statistic / df),
        "df": df,
        **({} if np.isinf(denominator).all() else {"df_denominator": denominator}),
        "pvalue": np.column_stack([one.pvalue for one in each]),
    }
    if by_set:
        return Table(pd.concat({name: pd.DataFrame(v, columns=terms) for name, v in columns.items()}, axis=1))
    return TermTests({name: values[0] for name, values in columns.items()}, terms)


def _pooled(tests: Tests, term: FixedTerm, method: Kind | None) -> TermTest:
    """Rubin's rules for several coefficients (Li, Raghunathan and Rubin 1991), against one tree's null.

    The variance among trees raises the mean variance by a share r. Where that is known poorly, because the
    trees are few, the degrees of freedom fall as Barnard and Rubin (1999) say.
    """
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
    share = rise / (1 + rise)
    observed = complete * (1 - 2 / (complete + 3)) * (1 - share)
    with np.errstate(divide="ignore"):
        denominator = np.array([1 / (share**2 / (df * (count - 1)) + 1 / observed)])
    test = TermTest("F-test", statistic, df, denominator, wald.upper_tail(statistic, df, denominator))
    if chosen == "simulation":
        draws = tests.null_draws(term, by_likelihood=False, observed=None).together()
        simulated = simulated_test(draws, statistic, df, support.df)
        simulated.name, simulated.pvalue = f"Wald {simulated.name}", np.fmax(simulated.pvalue, test.pvalue)
        test = simulated
    test.name += f", pooled over {count:,} trees by Rubin's rules"
    return test


def _sparse_data(tests: Tests) -> list[str]:
    """A binomial or Poisson GLM keeps its χ², which needs events to spare."""
    estimates, design = tests.estimates, tests.model.design
    if estimates.variances or estimates.theta or tests.usual != "lrt":
        return []
    events = design.y.sum()
    if tests.model.link.name != "log" or design.trials is not None:
        events = min(events, (len(design.y) if design.trials is None else design.trials.sum()) - events)
    if events >= FEW_EVENTS * len(design.columns):
        return []
    return [
        f"With {events:,.0f} events for {len(design.columns):,} coefficients, χ² can give too small a P. "
        'test="simulation" is surer, and calibrate shows by how much.'
    ]
