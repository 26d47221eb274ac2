"""The likelihood ratio test, and when two fits may be compared by their likelihoods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy import special

from corrteach import printing
from corrteach.arrays import Floats
from corrteach.design.groups import RandomTerm
from corrteach.errors import InputError
from corrteach.inference.tables import check_fit, health
from corrteach.models import report
from corrteach.models.parts.methods import Firth
from corrteach.models.parts.model import Model
from corrteach.models.results import Fit, Results

AnyResults = TypeVar("AnyResults", bound=Results)
KNOWN = {"sampling": "sampling variances", "weights": "weights"}
KNOWN_BY_DEFAULT = {"sampling": 0.0, "weights": 1.0}


@dataclass(frozen=True, repr=False)
class LikelihoodRatioTest(printing.Printed):
    """`statistic` and `pvalue` are numbers for two fits, and arrays for two sets of refits."""

    statistic: Any
    df: int
    pvalue: Any
    on_boundary: bool
    formulas: tuple[str, str]
    notes: tuple[str, ...]

    def _report(self) -> printing.Report:
        if np.ndim(self.statistic):
            tested = self.pvalue[~np.isnan(self.pvalue)]
            result = (
                f"{printing.counted(len(self.pvalue), 'data set')} on {self.df} df: P < 0.05 in "
                f"{(tested < 0.05).sum():,}; {len(self.pvalue) - len(tested):,} failed"
            )
        else:
            statistic, pvalue = printing.number(self.statistic), printing.stated_pvalue(self.pvalue)
            result = f"χ² = {statistic} on {self.df} df, {pvalue}"
        return printing.Report("Likelihood ratio test", self.formulas, [result], notes=self.notes)


def lrt(full: Results, reduced: Results) -> LikelihoodRatioTest:
    """Test a model against one nested in it: 2·(llf of full − llf of reduced), referred to χ².

    The degrees of freedom are the difference in parameters. REML fits that differ in their fixed effects are
    refitted by ML first. Two sets of refits to the same responses give one test for each data set.
    """
    full, reduced, refitted = nested_pair(full, reduced)
    statistic, df = likelihood_ratio(full, reduced), full.n_parameters - reduced.n_parameters
    pvalue = special.chdtrc(df, statistic)
    bounded = [  # zero is no limit for a slope of the zeros or the dispersion, or for a ρ of either sign
        len(fit.estimates.variances)
        + len(fit.estimates.theta)
        - len(fit.model.family.coefficients[1:])
        - sum(one.limits[0] < 0 for one in fit.model.residual.parameters)
        for fit in (full, reduced)
    ]
    notes = list(refitted)
    if on_boundary := bounded[0] > bounded[1]:
        notes.append(
            "The null hypothesis puts a parameter on the boundary of its range, so this P-value is too large "
            "(about twice, for one variance). bootstrap_lrt gives a better one."
        )
    if isinstance(full, Fit) and np.isnan(statistic[0]):
        notes.append("A fit did not converge, so there is no test.")
    return LikelihoodRatioTest(
        full.each(statistic),
        df,
        full.each(pvalue),
        on_boundary,
        report.of_pair(full.model, reduced.model),
        (*notes, *health(full, reduced)),
    )


def likelihood_ratio(full: Results, reduced: Results) -> Floats:
    """The statistic for each data set, NaN where a fit failed. The fits are on equal terms."""
    null = (
        _under_full_penalty(full, reduced) if isinstance(full.model.method, Firth) else reduced.estimates.llf
    )
    gain = 2 * (full.estimates.llf - null)
    # Both searches stop a hair short of the top; without this, ties would be broken by that noise.
    statistic = np.where(gain < 1e-6, 0.0, gain)
    return np.where(full.estimates.converged & reduced.estimates.converged, statistic, np.nan)


def _under_full_penalty(full: Results, reduced: Results) -> Floats:
    """The reduced model's log-likelihood, at its own offset, with Firth's penalty for the full model."""
    design, smaller = full.model.design, reduced.model.design
    kept = [design.columns.index(name) for name in smaller.columns if name in design.columns]
    if len(kept) < len(smaller.columns) or (design.X[..., kept] != smaller.X).any():
        raise InputError("With firth=True, the reduced model must be the full one with some terms left out.")
    model = full.model.with_design(replace(design, offset=smaller.offset))
    return Firth().penalised(model, full.responses, np.isin(design.columns, smaller.columns))


def check_same_data(fits: Sequence[Results]) -> None:
    """The fits model the same responses, in the same rows, with likelihoods of the same kind."""
    for fit in fits:
        check_fit(fit, "Each side of a comparison", kind=Results)
        if fit.model.no_likelihood:
            raise InputError(f"{fit.formula} cannot be compared by likelihood. {fit.model.no_likelihood}")
    first = fits[0]
    for fit in fits[1:]:
        if fit.nobs != first.nobs:
            raise InputError(
                f"The fits used different rows ({first.nobs:,} and {fit.nobs:,}), so their likelihoods "
                "cannot be compared. Drop the rows with missing values or unmatched names from the table, "
                "and fit every model to the rest."
            )
        if fit.responses.shape != first.responses.shape or not (
            np.array_equal(fit.responses, first.responses, equal_nan=True)
            and np.array_equal(_trials(fit.model), _trials(first.model))
            and (fit.model.measure == "density" or _same(fit.model, first.model, "weights"))
        ):
            raise InputError(
                f"The responses of {first.formula} and {fit.formula} differ: another column, transform or "
                "weights, other rows, or the rows in another order. Likelihoods of different data cannot be "
                "compared."
            )
        if fit.model.measure != first.model.measure:
            raise InputError(
                f"The likelihoods cannot be compared: one is a {first.model.measure} ({first.model.title}), "
                f"the other a {fit.model.measure} ({fit.model.title})."
            )


def on_equal_terms(fits: Sequence[AnyResults]) -> tuple[list[AnyResults], bool]:
    """The fits, refitted by ML unless all are REML fits with the same fixed effects; and whether any was."""
    first = fits[0].model
    if all(fit.model.is_reml and _same_fixed_effects(fit.model, first) for fit in fits):
        return list(fits), False
    return [by_ml(fit) for fit in fits], any(fit.model.is_reml for fit in fits)


def by_ml(fit: AnyResults) -> AnyResults:
    """The same fit by maximum likelihood."""
    if not fit.model.is_reml:
        return fit
    model = fit.model.by_ml()
    return type(fit)(model, model.estimate(fit.responses, matrices=len(fit.responses) == 1), fit.responses)


def nested_pair(full: AnyResults, reduced: AnyResults) -> tuple[AnyResults, AnyResults, tuple[str, ...]]:
    """The two fits of a likelihood ratio test, checked and on equal terms; and a note of any refit."""
    check_same_data([full, reduced])
    _check_nested(full, reduced)
    (full, reduced), refitted = on_equal_terms([full, reduced])
    return full, reduced, ("The models were refitted by ML, as REML cannot compare these two.",) * refitted


def is_nested(full: Results, reduced: Results) -> bool:
    try:
        _check_nested(full, reduced)
    except InputError:
        return False
    return True


def _check_nested(full: Results, reduced: Results) -> None:
    """The reduced model is the full one with some parameters fixed."""
    larger, smaller = full.model, reduced.model
    check_larger_first(full, reduced, by=1)
    check_same_precision(full, reduced)
    check_fixed_part(full, reduced, "Use compare.")
    if larger.link is not smaller.link:
        problem = "has a link"
    elif not larger.random_keys >= smaller.random_keys:
        problem = f"has a random part ({', '.join(sorted(smaller.random_keys - larger.random_keys))})"
    elif strays := [term.group for term in smaller.design.random if not _holds_term(larger, term)]:
        problem = f"has groups or slopes for {strays[0]}"
    elif reason := larger.why_not_nested(smaller):
        raise InputError(f"The models are not nested: {reason}.")
    else:
        return
    raise InputError(
        f"The models are not nested: {reduced.formula} {problem} that {full.formula} lacks. Use compare."
    )


def check_larger_first(full: Results, reduced: Results, *, by: int) -> None:
    if full.n_parameters < reduced.n_parameters + by:
        raise InputError(
            f"The first model must be the larger one, but {full.formula} has {full.n_parameters} parameters "
            f"and {reduced.formula} has {reduced.n_parameters}. Swap them. If neither holds the other, "
            "use compare."
        )


def check_same_precision(full: Results, reduced: Results) -> None:
    """What is known of each row's precision is no parameter, so no null hypothesis can change it."""
    for name, what in KNOWN.items():
        if not _same(full.model, reduced.model, name):
            raise InputError(
                f"The models are not nested: {full.formula} and {reduced.formula} have different {what}, or "
                "only one has any. Fit both with the same function and the same column of them."
            )


def check_fixed_part(full: Results, reduced: Results, advice: str) -> None:
    """In each data set, the full model's columns span the reduced one's, and the difference in offsets."""
    larger, smaller = full.model, reduced.model.design
    for column in (blend(smaller.X), smaller.offset - larger.design.offset):
        left = column - larger.predictors.linear(larger.predictors.project(column))
        if (np.linalg.norm(left, axis=1) > 1e-7 * np.linalg.norm(column, axis=1)).any():
            if max(larger.sets, reduced.model.sets) > 1:
                advice = "If both have the same predictors, pass them to both refits in data=."
            raise InputError(
                f"The models are not nested: {reduced.formula} has a fixed effect or an offset that "
                f"{full.formula} lacks. {advice}"
            )


def blend(X: Floats) -> Floats:
    """One irregular blend (sets, rows) to stand for all the columns: a factor can have thousands."""
    lengths = np.sqrt(np.einsum("sij,sij->sj", X, X))
    weights = np.random.default_rng(0).uniform(1, 2, X.shape[2]) / np.where(lengths > 0, lengths, 1)
    return np.einsum("sij,sj->si", X, weights)


def _same(one: Model, other: Model, name: str) -> bool:
    first, second = (model.residual.known.get(name, KNOWN_BY_DEFAULT[name]) for model in (one, other))
    return np.allclose(first, second, rtol=1e-9, atol=0)


def _holds_term(model: Model, term: RandomTerm) -> bool:
    """Whether the model's terms of these names have the same groups and slopes: the tables may differ."""
    columns = {part.column for part in term.parts}
    for own in model.design.random:
        if {part.column for part in own.parts} != columns:
            continue
        pairs = len(np.unique(own.codes * len(term.levels) + term.codes))
        if not pairs == len(np.unique(own.codes)) == len(np.unique(term.codes)):
            return False
        for name in set(own.names) & set(term.names):
            if (own.values[..., own.names.index(name)] != term.values[..., term.names.index(name)]).any():
                return False
    return True


def _same_fixed_effects(one: Model, other: Model) -> bool:
    """The restricted likelihood depends on how the fixed effects are coded, but not on their order."""
    first, second = one.design, other.design
    if sorted(first.columns) != sorted(second.columns) or not np.array_equal(first.offset, second.offset):
        return False
    return np.array_equal(first.X, second.X[..., [second.columns.index(name) for name in first.columns]])


def _trials(model: Model) -> Floats:
    return np.ones(len(model.design.y)) if model.design.trials is None else model.design.trials
