"""What a printed fit says: its statistics, variances and coefficients, and what to know about them."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from corrteach.models.hypotheses.replication import Stratum
from corrteach.models.hypotheses.wald import containing
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.printing import Report, Table, counted, degrees, number, pvalue, stated_pvalue, variances_are
from corrteach.solvers.residuals.independent import Known

MOST_LEVELS_SHOWN = 12
REPORT_ANOVA = (
    "Wald's P can mislead on a design like this. Report anova's, which tests the whole term, with the "
    "limits from intervals(fit)."
)
APPROXIMATE = (
    "On a design like this, Wald's P can be much too small. Report the test from anova(fit), which takes "
    "longer, with the limits from intervals(fit)."
)
PENALISED_SEPARATION = (
    "Separation: some rows are predicted perfectly, and only the penalty keeps the coefficients finite. The "
    "data show the sign of such an effect, but set no upper limit to its size."
)
RUNAWAY_NOTE = (
    "A variance has run off to a huge value, and the coefficients with it: the rows of a group, or "
    "relatives, predict each other almost perfectly, where the Laplace approximation breaks down. Use one "
    'row for each group, method="pql", or for one 0 or 1 a species, plog.'
)


def of_fit(model: Model, estimates: Estimates, surer: Mapping[str, float] | None, *, shorten: bool) -> Report:
    """The model, its fit statistics, variances, coefficients, and what to know about them.

    `surer` has anova's P-values where the Wald tests need them, and is None if they would take too long.
    """
    facts = [sizes(model)]
    if not model.no_likelihood:
        llf, count = estimates.llf[0], model.n_parameters(estimates)
        name = "REML log-likelihood" if model.is_reml else "log-likelihood"
        name = f"penalised {name}" if model.measure.startswith("penalised") else name
        bic = np.log(len(model.design.y)) * count - 2 * llf
        facts.append(f"{name} {llf:.2f}, AIC {2 * count - 2 * llf:.2f}, BIC {bic:.2f}")
    facts += _heterogeneity(model, estimates) if isinstance(model.residual, Known) else []
    tables = [_variance_table(model, estimates)] if estimates.variances else []
    theta = {key: value for key, value in estimates.theta.items() if key not in model.family.coefficients}
    for heading, values in (("Correlations", estimates.correlations), ("Parameters", theta)):
        if values:
            tables.append(
                [[heading, "Estimate"], *([key, number(value[0])] for key, value in values.items())]
            )
    shown, hidden = coefficients_shown(model) if shorten else (range(len(model.design.columns)), [])
    if shown:
        tables.append(_coefficient_table(model, estimates, shown, surer))
    advice = [APPROXIMATE] if surer is None else [REPORT_ANOVA] if surer else []
    if model.family.coefficients:
        tables.append(_zeros_table(model, estimates))
    notes = [*hidden, *about_data(model), *health(model, estimates), *advice]
    return Report(model.title, [model.design.written], facts, tables, notes)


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
    return Report(model.title, [model.design.written], [sizes(model), tally(estimates)], [rows], notes)


def of_pair(full: Model, reduced: Model) -> tuple[str, str]:
    """The two models of a test, by their titles as well if their formulas are the same."""
    first, second = full.design.written, reduced.design.written
    if first.split() == second.split():
        first, second = f"{first}; {full.title}", f"{second}; {reduced.title}"
    return f"full:    {first}", f"reduced: {second}"


def tally(estimates: Estimates) -> str:
    """How many refits there were, and how many of them failed, separated or ended on a boundary."""
    return (
        f"{counted(len(estimates.llf), 'refit')}: {(~estimates.converged).sum():,} failed"
        f"{separated(int(estimates.separated.sum()))}, {estimates.at_boundary.sum():,} on a boundary"
    )


def separated(count: int) -> str:
    return f", {count:,} separated" if count else ""


def sizes(model: Model) -> str:
    design = model.design
    rows = counted(len(design.y), "row")
    if missing := design.dropped - design.no_trials:
        rows += f" ({missing:,} more dropped for missing values)"
    if design.no_trials:
        rows += f" ({design.no_trials:,} more dropped for having no trials)"
    groups: dict[str, int] = {}
    for term in design.random:
        if "@" in term.group or any(part.related for part in term.parts):  # phyr's terms share their columns
            groups |= {part.column: len(part.levels) for part in term.parts}
        else:
            groups[term.group] = len(term.levels)
    return "; ".join([rows, *(f"{count:,} levels of {group}" for group, count in groups.items())])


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


def _coefficient_table(
    model: Model, estimates: Estimates, shown: Sequence[int], surer: Mapping[str, float] | None
) -> Table:
    """A term's test stands beside its coefficient if they ask one question, and on its own line if not."""
    design, t_tests = model.design, np.isfinite(estimates.df).any()
    headings = ["approx. P"] if surer is None else ["Wald P", "anova P"] if surer else ["P"]
    rows = [["Coefficients", "Estimate", "SE", *(["df", "t"] if t_tests else ["z"]), *headings]]
    for term in design.terms:
        columns = range(len(design.columns))[term.columns]
        for j in filter(set(shown).__contains__, columns):
            estimate, error = estimates.params[0, j], estimates.bse[0, j]
            test = [*([degrees(estimates.df[0, j])] if t_tests else []), f"{estimate / error:.2f}"]
            cells = [number(estimate), number(error), *test, pvalue(estimates.pvalues[0, j])]
            rows.append([design.columns[j], *cells, *[""] * bool(surer)])
        if surer and term.name in surer:
            if len(columns) > 1 or containing(design, term):
                rows.append([f"{term.name} overall", *[""] * (len(rows[0]) - 1)])
            rows[-1][-1] = pvalue(surer[term.name])
    return rows


def _zeros_table(model: Model, estimates: Estimates) -> Table:
    rows, names = [["Logit of an extra zero", "Estimate", "SE", "z", "P"]], model.family.coefficients
    errors = np.sqrt(np.diag(estimates.matrices["joint"][0])[-len(names) :])
    for name, error in zip(names, errors, strict=True):
        estimate = estimates.theta[name][0]
        z = estimate / error if np.isfinite(estimate) and estimates.converged[0] else np.nan
        test = [number(error), f"{z:.2f}", pvalue(2 * special.ndtr(-abs(z)))] if np.isfinite(z) else [""] * 3
        rows.append([name, number(estimate), *test])
    return rows


def _variance_table(model: Model, estimates: Estimates) -> Table:
    """A matrix whose diagonal is not 1 multiplies its variance, so what that adds to a row is shown too."""
    rows = [["Variances", "Variance", "SD"]]
    rows += [[key, number(value[0]), number(np.sqrt(value[0]))] for key, value in estimates.variances.items()]
    random = model.at(estimates).random
    if not np.allclose(random.sizes, 1):
        added = [
            "Adds to a row",
            *(number(value[0]) for value in random.per_row(estimates.variances).values()),
        ]
        rows = [[*row, cell] for row, cell in zip(rows, added, strict=True)]
    return rows


def _heterogeneity(model: Model, estimates: Estimates) -> list[str]:
    columns, tests = model.design.columns, []
    if np.isfinite(qe := estimates.extras["qe"][0]):
        tests.append(("Heterogeneity: QE", qe, len(model.design.y) - len(columns)))
    if moderators := sum(column != "Intercept" for column in columns):
        tests.append(("Moderators: QM", estimates.extras["qm"][0], moderators))
    lines = [
        f"{name} = {number(value)} on {df:,} df, {stated_pvalue(special.chdtrc(df, value))}"
        for name, value, df in tests
    ]
    if np.isfinite(qe) and estimates.variances and all(term.names == ("1",) for term in model.design.random):
        total = sum(model.at(estimates).random.per_row(estimates.variances).values())
        lines[0] += f"; I² = {np.ravel(total / (total + estimates.extras['typical']))[0]:.1%}"
    return lines


def about_data(model: Model) -> list[str]:
    """What was dropped, left out or recoded on the way to the fit."""
    notes = [*model.design.notes, *model.notes]
    if levels := model.design.response_levels:
        notes.append(f"{model.design.response} is 1 for {levels[1]!r} and 0 for {levels[0]!r}.")
    return notes


def health(model: Model, estimates: Estimates) -> list[str]:
    """What is wrong with one fit, or at the end of its range."""
    notes = []
    if estimates.flag("ran_away")[0]:
        notes.append(RUNAWAY_NOTE)
    elif estimates.at_boundary[0]:
        notes += _boundary_notes(model, estimates)
    if estimates.separated[0] and model.method.is_penalised:
        notes.append(PENALISED_SEPARATION)
    elif estimates.separated[0]:
        notes.append(
            "Separation: some rows are predicted perfectly, so some coefficients have run off towards "
            "infinity. Where a standard error is huge, that estimate and its P-value mean nothing. "
            + ("" if model.no_likelihood else "Likelihood ratio tests (lrt, anova) still work.")
        )
    if group := _pseudoreplicated_zeros(model):
        notes.append(
            f"A predictor in zeros= varies mostly among the levels of {group}, but zeros= has no random "
            "terms. If some levels are prone to zeros, its tests raise too many false alarms. Test it on "
            "presence and absence too, with I(y > 0) in a binomial glmm."
        )
    if not estimates.converged[0]:
        notes.append("THE FIT DID NOT CONVERGE. Do not report these numbers; try a simpler model.")
        if model.family.coefficients and model.is_mixed and model.measure == "probability":
            notes.append(
                "A small group with nothing but zeros may be poor or may have extra zeros, and the Laplace "
                'approximation can break down between the two. Try family="nbinom2" without zeros=.'
            )
    return notes


def _pseudoreplicated_zeros(model: Model) -> str:
    """A grouping whose effects could mimic more of the model of zeros than its intercept, if there is one."""
    if len(model.family.coefficients) < 2:
        return ""
    Q = np.linalg.qr(model.design.submodels["zeros"].X[0]).Q
    groups = (term for term in model.design.random if 2 * len(term.levels) <= len(Q))
    return next((term.group for term in groups if Stratum(term, Q).mostly_among.shape[1] > 1), "")


def _boundary_notes(model: Model, estimates: Estimates) -> list[str]:
    notes = [model.family.boundary_note(estimates.theta), model.residual.boundary_note(estimates)]
    if estimates.flag("ran_off")[0]:
        notes.append(
            "Some rows have no extra zeros, or nothing else, so coefficients of zeros= have run off towards "
            "infinity. Where a standard error is huge, that estimate and its P-value mean nothing. Simplify "
            "zeros=, or leave it out."
        )
    if estimates.flag("noiseless")[0]:
        name = "residual variance" if model.is_gaussian else model.family.parameters[0].name
        notes.append(
            f"The random effects explain all the variation, so the {name} has run off towards "
            f"{'infinity' if name == 'precision' else 'zero'}, the boundary of its range. Do not interpret "
            "its value, or the residuals."
        )
    if zero := [key for key, value in estimates.variances.items() if value[0] == 0]:
        notes.append(
            f"{variances_are(zero)} estimated at zero, the boundary of {'their' if zero[1:] else 'its'} "
            "range: the data vary no more than the rest of the model explains."
        )
    for column, rate in model.random.rates.items():
        if rate.is_flat(estimates.theta[rate.name])[0]:
            notes.append(
                f"The correlation among levels of {column} hardly fades over the distances in the data, so "
                f"{rate.name} is at its limit: the pattern is a trend or a random walk. Slopes and their "
                "tests hold, but that term's variance, and the standard errors of the intercept and of any "
                "mean, are arbitrarily large. For a phylogeny, give the tree itself in place of ou(tree); in "
                "space, add the trend as a predictor."
            )
        elif rate.is_absent(estimates.theta[rate.name])[0]:
            notes.append(
                f"The correlation among levels of {column} is absent, or gone between neighbours, so "
                f"{rate.name} is at its limit. Do not interpret it."
            )
    if not any(notes) and estimates.correlations:
        notes.append(
            "Some random effects are estimated to be perfectly correlated, the boundary of the range. "
            "The data say little about that correlation; (x||g) leaves it out."
        )
    otherwise = f"The estimate of {' or '.join(estimates.theta)} is at the boundary of its range."
    return [note for note in notes if note] or [otherwise]
