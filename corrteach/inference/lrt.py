"""The likelihood ratio test, and when two fits may be compared by their likelihoods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import special

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.inference.tables import check_fit, health
from corrteach.models import report
from corrteach.models.base import printing
from corrteach.models.base.model import Model
from corrteach.models.glm import FirthModel
from corrteach.models.results import Fit, Results

AnyResults = TypeVar("AnyResults", bound=Results)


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
    bounded = [len(fit.estimates.variances) + len(fit.estimates.theta) for fit in (full, reduced)]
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
    null, model = reduced.estimates.llf, full.model
    if isinstance(model, FirthModel):  # both likelihoods must carry the full model's penalty
        free = np.isin(model.design.columns, reduced.model.design.columns)
        if free.sum() < len(reduced.model.design.columns):
            raise InputError(
                "With firth=True, the reduced model must be the full one with some terms left out."
            )
        with np.errstate(all="ignore"):
            y = full.responses
            null = np.concatenate(
                [model.restricted(y[sets], sets, free).penalised for sets in model.batches(len(y))]
            )
    gain = 2 * (full.estimates.llf - null)
    # Both searches stop a hair short of the top; without this, ties would be broken by that noise.
    statistic = np.where(gain < 1e-6, 0.0, gain)
    return np.where(full.estimates.converged & reduced.estimates.converged, statistic, np.nan)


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
                "cannot be compared. Drop the rows with missing values first, and fit every model to those."
            )
        if fit.responses.shape != first.responses.shape or not (
            np.array_equal(fit.responses, first.responses, equal_nan=True)
            and np.array_equal(_trials(fit.model), _trials(first.model))
        ):
            raise InputError(
                f"The responses of {first.formula} and {fit.formula} differ: another column or transform, or "
                "other rows, or the rows in another order. Likelihoods of different data cannot be compared."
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


def _check_nested(full: Results, reduced: Results) -> None:
    """The reduced model is the full one with some parameters fixed."""
    larger, smaller = full.model, reduced.model
    if full.n_parameters <= reduced.n_parameters:
        raise InputError(
            f"The first model must be the larger one, but {full.formula} has {full.n_parameters} parameters "
            f"and {reduced.formula} has {reduced.n_parameters}. Swap them. If neither holds the other, "
            "use compare."
        )
    if not _holds_fixed_part(larger, smaller):
        problem = "has a fixed effect or an offset"
    elif larger.link is not smaller.link:
        problem = "has a link"
    elif not larger.random_keys >= smaller.random_keys:
        problem = f"has a random part ({', '.join(sorted(smaller.random_keys - larger.random_keys))})"
    elif reason := larger.why_not_nested(smaller):
        raise InputError(f"The models are not nested: {reason}.")
    else:
        return
    raise InputError(
        f"The models are not nested: {reduced.formula} {problem} that {full.formula} lacks. Use compare."
    )


def _holds_fixed_part(larger: Model, smaller: Model) -> bool:
    """Whether the larger model's columns span the smaller's, and the difference in their offsets.

    One irregular blend stands for all the columns, of which a factor can have thousands.
    """
    X = smaller.design.X[0]
    weights = np.random.default_rng(0).uniform(1, 2, X.shape[1]) / np.sqrt(np.einsum("ij,ij->j", X, X))
    columns = np.array([X @ weights, (smaller.design.offset - larger.design.offset)[0]])
    predictors = larger.predictors.take(slice(0, 1))
    left = columns - predictors.linear(predictors.project(columns))
    return not (np.linalg.norm(left, axis=1) > 1e-7 * np.linalg.norm(columns, axis=1)).any()


def _same_fixed_effects(one: Model, other: Model) -> bool:
    """The restricted likelihood depends on how the fixed effects are coded, but not on their order."""
    first, second = one.design, other.design
    if sorted(first.columns) != sorted(second.columns) or not np.array_equal(first.offset, second.offset):
        return False
    return np.array_equal(first.X, second.X[..., [second.columns.index(name) for name in first.columns]])


def _trials(model: Model) -> Floats:
    return np.ones(len(model.design.y)) if model.design.trials is None else model.design.trials
