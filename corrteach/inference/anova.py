"""The test to report: one for each term, that rejects 5% of true null hypotheses at P = 0.05."""

from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import choose
from corrteach.errors import InputError
from corrteach.inference.tables import Table, check_fit, grouped
from corrteach.models.hypotheses.term_tests import TermTest, Tests
from corrteach.models.pooling import Pooled, pooled_test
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
    method: Any = test if test is None else choose("test", test, ["wald", "lrt", "simulation"])
    tests = tests_of(fit, "anova", simulates=method == "simulation")
    if not tests.terms:
        raise InputError(f"{fit.formula} has no fixed term to test. To test a variance, use bootstrap_lrt.")
    if method == "lrt" and isinstance(fit, Pooled):
        raise InputError('Likelihoods on different trees cannot be pooled. Leave out test="lrt".')
    if method == "lrt" and not tests.has_likelihood:
        raise InputError(f'{tests.model.no_likelihood} Leave out test="lrt".')
    results = {
        term.name: pooled_test(tests, term, method) if isinstance(fit, Pooled) else tests.test(term, method)
        for term in tests.terms
    }
    notes = [note for result in results.values() for note in result.notes]
    if method is None and isinstance(fit, Fit):
        notes += _sparse_data(tests)
    table = _table(fit, results)
    table.attrs["tests"] = {term: result.name for term, result in results.items()}
    return table.about(
        fit, test=_named(table.attrs["tests"]), notes=[*dict.fromkeys(notes), *tests.model.design.inestimable]
    )


def tests_of(fit: Fit | Refits | Pooled, caller: str, *, simulates: bool = False) -> Tests:
    """Refits that are too many to keep their covariance matrices are fitted once more."""
    results = fit.fits if isinstance(fit, Pooled) else fit
    check_fit(results, caller, kind=Results)
    model, y, estimates = results.model, results.responses, results.estimates
    if simulates and model.family.quasi:
        raise InputError(f"There is nothing to simulate from. {model.no_likelihood}")
    return Tests(model, y, estimates if estimates.matrices else model.estimate(y, matrices=True))


def _named(tests: dict[str, str]) -> str:
    """A sentence on which test each term had."""
    terms = grouped(tests)
    if len(terms) == 1:
        return f"Type II tests: {next(iter(terms))}."
    return "Type II tests. " + " ".join(f"{', '.join(which)}: {name}." for name, which in terms.items())


def _table(fit: object, results: dict[str, TermTest]) -> Table:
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
    return (Table if isinstance(fit, Refits) else TermTests).of(fit, columns, terms)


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
