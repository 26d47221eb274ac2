"""What a printed fit says: its statistics, variances and coefficients, and what to know about them."""

from collections.abc import Iterable, Sequence

import numpy as np

from corrteach.models.base.estimates import Estimates
from corrteach.models.base.model import Model
from corrteach.models.base.printing import Report, Table, counted, degrees, number, pvalue, variances_are
from corrteach.models.mixed.fading_joint import FadingModel
from corrteach.models.mixed.model import MixedModel

MOST_LEVELS_SHOWN = 12


def of_fit(model: Model, estimates: Estimates, *, shorten: bool) -> Report:
    """The model, its fit statistics, variances, coefficients, and what to know about them."""
    facts = [_sizes(model)]
    if not model.no_likelihood:
        llf, count = estimates.llf[0], model.n_parameters(estimates)
        name = "REML log-likelihood" if model.is_reml else "log-likelihood"
        name = f"penalised {name}" if model.measure.startswith("penalised") else name
        bic = np.log(len(model.design.y)) * count - 2 * llf
        facts.append(f"{name} {llf:.2f}, AIC {2 * count - 2 * llf:.2f}, BIC {bic:.2f}")
    tables: list[Table] = []
    if estimates.variances:
        rows = [
            [key, number(value[0]), number(np.sqrt(value[0]))] for key, value in estimates.variances.items()
        ]
        tables.append([["Variances", "Variance", "SD"], *rows])
    for heading, values in (("Correlations", estimates.correlations), ("Parameters", estimates.theta)):
        if values:
            tables.append(
                [[heading, "Estimate"], *([key, number(value[0])] for key, value in values.items())]
            )
    shown, hidden = coefficients_shown(model) if shorten else (range(len(model.design.columns)), [])
    if shown:
        tables.append(_coefficient_table(model, estimates, shown))
    return Report(model.title, [model.design.formula], facts, tables, [*hidden, *_notes(model, estimates)])


def of_refits(model: Model, estimates: Estimates) -> Report:
    """The mean and spread of each estimate over the refits that converged."""
    usable = estimates.converged
    shown, hidden = coefficients_shown(model)
    columns = {model.design.columns[j]: estimates.params[:, j] for j in shown}
    rejected = {model.design.columns[j]: estimates.pvalues[usable, j] < 0.05 for j in shown}
    rows = [["", "Mean", "SD", "Median", "P < 0.05"]]
    for name, values in (columns | estimates.variances | estimates.correlations | estimates.theta).items():
        values = values[usable & ~np.isnan(values)]
        if len(values):
            with np.errstate(invalid="ignore"):  # k is infinite where counts are not overdispersed
                spread = values.std(ddof=1) if len(values) > 1 else np.nan
                summary = [number(float(one)) for one in (values.mean(), spread, np.median(values))]
            rows.append([name, *summary, f"{rejected[name].mean():.1%}" if name in rejected else ""])
    notes = [*hidden, "Failed refits are left out of this table."] if not usable.all() else hidden
    return Report(model.title, [model.design.formula], [_sizes(model), tally(estimates)], [rows], notes)


def of_pair(full: Model, reduced: Model) -> tuple[str, str]:
    """The two models of a test, by their titles as well if their formulas are the same."""
    first, second = full.design.formula, reduced.design.formula
    if first.split() == second.split():
        first, second = f"{first}; {full.title}", f"{second}; {reduced.title}"
    return f"full:    {first}", f"reduced: {second}"


def tally(estimates: Estimates) -> str:
    """How many refits there were, and how many of them failed, separated or ended on a boundary."""
    return (
        f"{counted(len(estimates.llf), 'refit')}: {(~estimates.converged).sum():,} failed, "
        f"{estimates.separated.sum():,} separated, {estimates.at_boundary.sum():,} on a boundary"
    )


def _sizes(model: Model) -> str:
    design = model.design
    sizes = counted(len(design.y), "row")
    if missing := design.dropped - design.no_trials:
        sizes += f" ({missing:,} more dropped for missing values)"
    if design.no_trials:
        sizes += f" ({design.no_trials:,} more dropped for having no trials)"
    groups: dict[str, int] = {}
    for term in design.random:
        if "@" in term.group or any(part.related for part in term.parts):  # phyr's terms share their columns
            groups |= {part.column: len(part.levels) for part in term.parts}
        else:
            groups[term.group] = len(term.levels)
    return "; ".join([sizes, *(f"{count:,} levels of {group}" for group, count in groups.items())])


def coefficients_shown(model: Model, rest_in: str = ".params") -> tuple[Sequence[int], list[str]]:
    """All the coefficients, but only the first few of a factor with many levels."""
    shown: list[int] = []
    notes = []
    for term in model.design.terms:
        columns = range(len(model.design.columns))[term.columns]
        if len(columns) > MOST_LEVELS_SHOWN:
            notes.append(f"{len(columns) - 4:,} more coefficients of {term.name} are in {rest_in}.")
            columns = columns[:4]
        shown += columns
    return shown, notes


def _coefficient_table(model: Model, estimates: Estimates, shown: Iterable[int]) -> Table:
    t_tests = np.isfinite(estimates.df).any()
    rows = [["Coefficients", "Estimate", "SE", *(["df", "t"] if t_tests else ["z"]), "P"]]
    for j in shown:
        estimate, error = estimates.params[0, j], estimates.bse[0, j]
        test = [*([degrees(estimates.df[0, j])] if t_tests else []), f"{estimate / error:.2f}"]
        rows.append(
            [model.design.columns[j], number(estimate), number(error), *test, pvalue(estimates.pvalues[0, j])]
        )
    return rows


def _notes(model: Model, estimates: Estimates) -> list[str]:
    notes = list(model.notes)
    if levels := model.design.response_levels:
        notes.append(f"{model.design.response} is 1 for {levels[1]!r} and 0 for {levels[0]!r}.")
    return notes + health(model, estimates)


def health(model: Model, estimates: Estimates) -> list[str]:
    """What is wrong with one fit, or at the end of its range."""
    notes = []
    if estimates.at_boundary[0]:
        notes.append(model.boundary_note(estimates) or _boundary_note(model, estimates))
    if isinstance(model, FadingModel):
        notes += model.notes_on(estimates)
    if estimates.separated[0]:
        notes.append(
            "Separation: some rows are predicted perfectly, so some coefficients have run off towards "
            "infinity. Where a standard error is huge, that estimate and its P-value mean nothing. "
            "Likelihood ratio tests (lrt, anova) still work."
        )
    if not estimates.converged[0]:
        notes.append("THE FIT DID NOT CONVERGE. Do not report these numbers; try a simpler model.")
    return notes


def _boundary_note(model: Model, estimates: Estimates) -> str:
    if zero := [key for key, value in estimates.variances.items() if value[0] == 0]:
        return (
            f"{variances_are(zero)} estimated at zero, the boundary of {'their' if zero[1:] else 'its'} "
            "range: the data vary no more than the rest of the model explains. This is a valid result."
        )
    if isinstance(model, MixedModel) and estimates.correlations:
        return (
            "Some random effects are estimated to be perfectly correlated, the boundary of the range. "
            "The fit is valid, but the data say little about that correlation; (x||g) leaves it out."
        )
    return f"The estimate of {' or '.join(estimates.theta)} is at the boundary of its range, which is valid."
