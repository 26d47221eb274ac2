"""The course in one call: how often tests and intervals are right on one design, and what it can detect."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from corrteach import plot, printing
from corrteach.arguments import check_count, check_memory, choose, generator
from corrteach.arrays import Floats, Seed
from corrteach.design import FixedTerm, as_table
from corrteach.design.syntax import Parser
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.intervals import limits
from corrteach.inference.studies import power
from corrteach.inference.tables import check_converged, check_fit, health
from corrteach.models.hypotheses import null_simulation, wald
from corrteach.models.hypotheses.term_tests import Tests
from corrteach.models.parts.model import Model
from corrteach.models.results import Fit, Overrides
from corrteach.models.shares import quantities
from corrteach.models.simulation import drawn, overrides
from corrteach.solvers.residuals.correlated import Correlated

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DRAWN = 10  # rows in a panel


def calibrate(
    fit: Fit | Callable[..., Any],
    *arguments: Any,
    term: str | None = None,
    effects: Sequence[float] | None = None,
    groups: Mapping[str, int] | None = None,
    rows: int | None = None,
    params: Overrides = None,
    variances: Overrides = None,
    correlations: Overrides = None,
    theta: Overrides = None,
    n: int = 1000,
    seed: Seed = 1,
    n_jobs: int | None = None,
    **options: Any,
) -> "Calibration":
    """Simulate this design: each test's false alarms, each interval's coverage, and the power for `term`.

    The truth is the fit's estimates, or what `params`, `variances`, `correlations` and `theta` say. False
    alarms are counted in `n` data sets without each term, and coverage and power in half as many. `term` is
    the first one unless you name another. Its `effects` are values of its coefficient or, if it has several,
    the largest difference among its levels, in the fitted pattern.

    `groups={"tank": 12}` or `rows=200` repeats or thins the design, in the same proportions. With no data
    yet, give a model and its arguments, with a table that lacks the response, and every true value::

        ct.calibrate(ct.glmm, "count ~ fed + (1|tank)", plan, "poisson",
                     params={"Intercept": 1, "fed": 0.5}, variances={"1|tank": 0.2})
    """
    given = {"params": params, "variances": variances, "correlations": correlations, "theta": theta}
    n, rng = check_count("n", n, 100), generator(seed)
    if is_planned := callable(fit):
        fit = without_data(fit, arguments, options)
    elif arguments or options:
        raise InputError(
            f"After a fit, calibrate takes only named options such as term= and groups=; not "
            f"{next(iter(options)) + '=' if options else repr(arguments[0])[:40]}."
        )
    check_fit(fit, "calibrate", "With no data yet, give a model such as ct.lmm, and its arguments.")
    assert isinstance(fit, Fit)
    truth = with_truth(resized(fit, groups, rows), None if is_planned else fit, given)
    study = Study(truth, rng, n_jobs)
    if not study.terms:
        raise InputError(f"{fit.formula} has no fixed term to test. For a study of your own, use power.")
    chosen = study.terms[choose("term", term or next(iter(study.terms)), study.terms)]
    is_stated = any(
        params is not None and name in params for name in truth.model.design.columns[chosen.columns]
    )
    sizes = study.effects(chosen, is_stated) if effects is None else _checked_effects(effects)
    alarms = study.rejections(n, term=list(study.terms), effect=0.0)
    curve = study.rejections(n // 2, term=chosen.name, effect=sizes)
    curve = pd.concat([alarms[alarms["term"] == chosen.name], curve])
    curve = curve.sort_values("effect", key=abs, kind="stable", ignore_index=True)
    notes = (*study.notes(alarms), *(() if is_planned else _borrowed(fit, given)))
    return Calibration(truth, alarms, study.coverage(n // 2), curve, notes)


def without_data(model: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The model fitted to a stand-in for the response, of the first kind that its family takes."""
    if len(arguments) < 2 or not isinstance(arguments[0], str):
        raise InputError(
            'Give the formula and the table next, as in calibrate(ct.lmm, "y ~ x + (1|g)", plan).'
        )
    formula, table = arguments[0], as_table(arguments[1], arguments[0])
    names = {node.value for node in Parser(formula).sides()[1].walk() if node.kind == "name"}
    absent = [name for name in names if name not in table or table[name].isna().all()]
    if len(absent) > 1:
        raise InputError("The plan must say how many trials each row has: write cbind(yes, trials - yes).")
    shares = np.random.default_rng(0).permutation(np.linspace(0.1, 0.9, len(table)))

    def fitted(response: Floats) -> Any:
        return model(formula, table.assign(**dict.fromkeys(absent, response)), *arguments[2:], **options)

    for response in (shares, shares * (shares > 0.3)):
        with suppress(InputError):
            return fitted(response)
    return fitted(shares.round())


def resized(fit: Fit, groups: Mapping[str, int] | None, rows: int | None) -> Fit:
    """The same model on a design with these numbers of groups, and then of rows."""
    if groups is None and rows is None:
        return fit
    design = fit.model.design
    if not isinstance(groups, Mapping | None):
        column = next(iter(design.recipe.groups()), "tank")
        raise InputError(f"groups= names a column and its number of levels, as in {{{column!r}: 12}}.")
    if fit.call and not isinstance(fit.call[2].get("weights"), str | None):
        raise InputError("To resize a design, put its weights in the table, and give weights= their name.")
    table = pd.DataFrame(dict(design.frame))
    for column, count in (groups or {}).items():
        column = choose("column of groups", column, list(table))
        table = _recycled(fit.model, table, column, check_count(f"groups[{column!r}]", count, 2))
    if rows is not None:
        table = _recycled(fit.model, table, None, check_count("rows", rows, 2))
    return fit.on_table(table)


def _recycled(model: Model, table: pd.DataFrame, column: str | None, count: int) -> pd.DataFrame:
    """Groups (or rows) are taken in turn from each treatment and block. What is nested in them is renamed."""
    units = pd.Series(np.arange(len(table)) if column is None else pd.factorize(table[column])[0])
    size, design, residual = units.max() + 1, model.design, model.residual
    series = residual.locator.by if isinstance(residual, Correlated) else ()
    nested = {
        name
        for name in {*design.recipe.groups(), *series, *filter(None, [column])}
        if units.groupby(table[name], observed=True).nunique().max() == 1
    }
    terms = zip(design.random, map(any, model.random.relatives), strict=True)
    related = {part.column for term, is_related in terms if is_related for part in term.parts}
    if nested & related or (residual.correlated and not nested & set(series)):
        raise InputError(
            "These are related, so nothing says how others would be. Give calibrate the model, the formula "
            "and a table, with its tree, matrix, times or places, of the size that you plan."
        )
    check_memory(f"{count:,} groups", count * table.size // size, "Ask for fewer.")
    alike = table.groupby(units).nunique().max() == 1
    labels = [
        name for name in set(design.recipe.columns()) if alike[name] and table[name].nunique() <= size / 2
    ]
    shuffled = table.groupby(units).first().sample(frac=1, random_state=0)
    strata = shuffled.groupby([shuffled[name] for name in sorted(labels)] or np.zeros(size), observed=True)
    turn = (strata.cumcount() + 0.5) / np.bincount(strata.ngroup())[strata.ngroup()]
    taken = pd.DataFrame({"unit": np.resize(turn.sort_values(kind="stable").index, count)})
    chosen = taken.assign(copy=np.arange(count) // size).merge(units.rename("unit").reset_index())
    larger = table.iloc[chosen["index"]].reset_index(drop=True)
    for name in nested:
        larger[name] = larger.groupby([name, chosen["copy"]], observed=True).ngroup()
    return larger


def with_truth(fit: Fit, pilot: Fit | None, given: Mapping[str, Any]) -> Fit:
    """The fit with true values for its estimates: those given, or else the pilot's."""
    if pilot is not None:
        check_converged(pilot)
    values: dict[str, Any] = {}
    for kind, stated in given.items():
        names = list(getattr(fit, kind).index)
        known = dict(getattr(pilot, kind)) if pilot else dict.fromkeys(names * (kind == "correlations"), 0.0)
        known |= overrides(fit.model, fit.estimates, kind, stated, 1)
        if missing := [name for name in names if name not in known]:
            raise InputError(f"Say what you expect to be true, as in {kind}={dict.fromkeys(missing, 0.5)}.")
        values[kind] = {name: np.array(known[name], float, ndmin=1) for name in names}
    for name in {"residual", "sigma2"} & set(values["variances"]) if _needs_residual(fit.model) else ():
        if values["variances"][name] == 0:
            raise InputError(f"variances[{name!r}] must be above zero, or every fit would be exact.")
    values["params"] = np.reshape(list(values["params"].values()), (1, -1))
    return Fit(fit.model, replace(fit.estimates, **values), fit.responses)


def _needs_residual(model: Model) -> bool:
    """Not if sampling errors, or a term with an effect for every row, make the rows differ."""
    rows = len(model.design.y)
    return model.residual.scaled and all(len(term.levels) < rows for term in model.design.random)


def _borrowed(pilot: Fit, given: Mapping[str, Any]) -> Sequence[str]:
    """What is amiss with the estimates that stand in for the truth."""
    if all(values is None for kind, values in given.items() if kind != "params"):
        return health(pilot)
    stated = () if given["variances"] is None else given["variances"]
    zero = [name for name, value in pilot.variances.items() if value == 0 and name not in stated]
    return [f"{printing.variances_are(zero)} taken to be zero, as estimated."] if zero else []


def _checked_effects(effects: Any) -> list[float]:
    sizes = np.ravel(effects)
    if sizes.dtype.kind not in "iuf" or not np.isfinite(sizes).all() or not sizes.any():
        raise InputError(f"effects= takes sizes of the effect, such as [0.5, 1, 2]; not {effects!r}.")
    return np.unique(sizes[sizes != 0]).astype(float).tolist()


class Study:
    """Data simulated from `truth`, a fit whose estimates are the true values, and analysed in each way."""

    def __init__(self, truth: Fit, rng: np.random.Generator, n_jobs: int | None) -> None:
        self.truth, self.model, self.rng, self.n_jobs = truth, truth.model, rng, n_jobs
        self.own = Tests(self.model, truth.responses, truth.estimates)
        self.terms = {term.name: term for term in self.own.terms}
        # Many data sets at once share their simulated nulls. A large model has none, and is slow.
        self.chunk_size = 500 if null_simulation.is_affordable(self.model, truth.estimates) else 10

    def tests(self, rng: np.random.Generator, count: int, params: Floats) -> Tests:
        y = drawn(self.model, replace(self.truth.estimates, params=params[None]), count, rng)
        return Tests(self.model, y, self.model.estimate(y, matrices=True))

    def rejections(self, count: int, **grid: Any) -> pd.DataFrame:
        def study(rng: np.random.Generator, n_sims: int, term: str, effect: float) -> dict[str, Floats]:
            tests = self.tests(rng, n_sims, self.params(self.terms[term], effect))
            methods: dict[str, Any] = {"Wald": "wald", "LRT": "lrt", "anova": None}
            if not tests.has_likelihood:
                del methods["LRT"]
            return {name: tests.test(self.terms[term], method).pvalue for name, method in methods.items()}

        return power(study, count, self.rng, self.n_jobs, chunk_size=self.chunk_size, **grid)

    def coverage(self, count: int) -> pd.DataFrame:
        truth = self.truth.estimates
        named = truth.variances | truth.correlations | truth.theta
        with np.errstate(all="ignore"):
            values = np.hstack([truth.params[0], *quantities(self.model, named, truth.extras).values()])

        def covered(rng: np.random.Generator, size: int) -> pd.DataFrame:
            tests = self.tests(rng, size, truth.params[0])
            ours, plain = limits(tests, 0.95, {}), self.model.limits(lambda: tests.y, tests.estimates, 0.95)
            held = {
                "conf_int": (plain[0] <= truth.params) & (truth.params <= plain[1]),
                "intervals": (ours.lower <= values) & (values <= ours.upper),
            }
            names = list(ours.sources)
            tables = {key: pd.DataFrame(v, columns=names[: v.shape[1]]) for key, v in held.items()}
            return pd.concat(tables, axis=1)[tests.estimates.converged]

        shares = pd.concat(runner.collect(covered, count, self.chunk_size, self.rng, self.n_jobs)).mean()
        columns = {"truth": values, "conf_int": shares["conf_int"], "intervals": shares["intervals"]}
        return pd.DataFrame(columns, shares["intervals"].index)

    def params(self, term: FixedTerm, effect: float) -> Floats:
        """The true coefficients with this effect of the term, and none of the interactions that contain it.

        The other coefficients make up for the change as well as they can, so that counts keep their level.
        """
        design, true = self.model.design, self.truth.estimates.params[0]
        change, is_free = np.zeros(len(true)), np.ones(len(true), bool)
        for changed in (term, *wald.containing(design, term)):
            change[changed.columns], is_free[changed.columns] = -true[changed.columns], False
        change[term.columns] += effect * self._pattern(term)[0]
        change[is_free] = -np.linalg.lstsq(design.X[0][:, is_free], design.X[0] @ change)[0]
        return true + change

    def effects(self, term: FixedTerm, is_stated: bool) -> list[float]:
        """Six round numbers, up to where power should be high; and the effect that the user stated."""
        pattern, size = self._pattern(term)
        pilot = self.tests(self.rng, 50, self.params(term, 0.0)).estimates
        covariance = np.nanmedian(pilot.matrices["covariance"], 0)[term.columns, term.columns]
        error = abs(pattern @ np.linalg.solve(covariance, pattern)) ** -0.5
        reach = special.stdtrit(max(self.own.support(term).worth, 2), [0.975, 0.95]).sum()
        step = float(f"{error * reach * len(pattern) ** 0.25 / 4.5:.1g}") * (-1 if size < 0 else 1)
        return sorted({float(f"{one:.3g}") for one in [*step * np.arange(1, 7), size * is_stated]} - {0})

    def notes(self, alarms: pd.DataFrame) -> list[str]:
        notes = []
        for row in alarms[alarms["method"] == "anova"].itertuples():
            if row.failed == row.n_sims:
                notes.append(f"This design gives no test of {row.term}. It needs more groups or rows.")
            elif row.failed > 0.05 * row.n_sims:
                notes.append(f"{row.failed / row.n_sims:.0%} of data sets gave no test of {row.term}.")
            if row.lower > 0.06:
                notes.append(
                    f"Even anova raises too many false alarms for {row.term} on this design. Do not trust "
                    'a P-value near 0.05, and see whether test="simulation" agrees.'
                )
        return notes

    def _pattern(self, term: FixedTerm) -> tuple[Floats, float]:
        """The term's coefficients for an effect of 1, and its true effect."""
        true = self.truth.estimates.params[0, term.columns]
        if len(true) == 1:
            return np.ones(1), true[0]
        pattern = true if true.any() else np.eye(len(true))[-1]
        size = np.ptp(self.model.design.X[0, :, term.columns] @ pattern)
        return pattern / size, size * true.any()


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(printing.Printed):
    """It prints as three tables, and in a notebook with a figure.

    Attributes:
        false_alarms, power: tables as `ct.power` gives them, by `term`, `effect` and `method`.
        coverage: each parameter's `truth`, and how often `conf_int` and `intervals` hold it.
        detectable: the effect that `anova` finds 80% of the time; NaN if the effects tried do not reach it.
    """

    truth: Fit
    false_alarms: pd.DataFrame
    coverage: pd.DataFrame
    power: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def detectable(self) -> float:
        curve = self.power[self.power["method"] == "anova"]
        if not (enough := np.flatnonzero(curve["power"] >= 0.8)).size:
            return np.nan
        around = curve.iloc[max(enough[0] - 1, 0) : enough[0] + 1]
        return float(
            np.interp(0.8, around["power"], around["effect"].abs()) * np.sign(around["effect"].iloc[-1])
        )

    def figure(self) -> "Figure":
        """Draw the three results. A notebook shows the figure; elsewhere, call its `savefig`."""
        alt = f"False alarms, coverage and power on this design. {self._verdict()}"
        with plot.figure(alt, (7.5, 5.6)) as fig:
            above, below = fig.subfigures(2, squeeze=False)[:, 0]
            left, right = above.subplots(1, 2)
            _dots(left, self._rates(self.false_alarms, "term"), 0.05, "False alarms at P ≤ 0.05")
            _dots(right, self.coverage.drop(columns="truth"), 0.95, "Coverage of 95% intervals")
            plot.power(ax := below.subplots(), self.power, "effect", title="Power", ylabel="P ≤ 0.05")
            ax.set_xlabel(f"True effect of {self.power['term'].iloc[0]}", parse_math=False)
            ax.yaxis.set_major_formatter("{x:.0%}")
        return fig

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self._report())
        self.figure()

    def _report(self) -> printing.Report:
        def cells(heading: str, rates: pd.DataFrame) -> list[list[str]]:
            shown = rates.map(lambda rate: "–" if np.isnan(rate) else f"{rate:.1%}")
            if "truth" in rates:
                shown["truth"] = rates["truth"].map(printing.number)
            return [[heading, *shown], *([str(name), *row] for name, row in shown.iterrows())]

        tables = [
            cells("False alarms", self._rates(self.false_alarms, "term")),
            cells("95% intervals that cover", self.coverage),
            cells(f"Power, by effect of {self.power['term'].iloc[0]}", self._rates(self.power, "effect")),
        ]
        count, printed = self.false_alarms["n_sims"].iloc[0], self.truth.summary()
        chance = (
            f"False alarms should be 5%, give or take {1.96 * np.sqrt(0.05 * 0.95 / count):.1%} in {count:,} "
            "simulated data sets. A test that raises more has no real claim to its power."
        )
        notes = [self._verdict(), chance, *self.notes]
        return replace(
            printed,
            title=f"Calibration: {printed.title}",
            facts=printed.facts[:1],
            tables=tables,
            notes=notes,
        )

    def _verdict(self) -> str:
        if np.isnan(self.detectable):
            return "anova does not reach 80% power at any of these effects."
        if self.power.query("method == 'anova'")["power"].diff().max() > 0.6:
            return (
                "Power jumps past 80% between two of these effects. Give effects= that lie closer together."
            )
        return f"anova has 80% power at an effect of about {printing.number(self.detectable, 2)}."

    @staticmethod
    def _rates(table: pd.DataFrame, by: str) -> pd.DataFrame:
        return pd.DataFrame(
            {name: rows.set_index(by)["power"] for name, rows in table.groupby("method", sort=False)}
        )


def _dots(ax: "Axes", rates: pd.DataFrame, nominal: float, title: str) -> None:
    rates = rates.tail(MOST_DRAWN)
    for method in rates:
        test = {"conf_int": "Wald", "intervals": "anova"}.get(method, method)
        marker = {"Wald": "x", "LRT": "+", "anova": "o"}[test]
        ax.plot(rates[method], range(len(rates)), marker, color=plot.colour(test), label=method, markersize=7)
    ax.axvline(nominal, color=plot.TRUTH, linestyle="--", linewidth=0.8)
    ax.set_yticks(range(len(rates)), rates.index, parse_math=False)
    ends = np.fmin(rates.min(axis=None), nominal - 0.05), np.fmax(rates.max(axis=None), nominal + 0.05)
    ax.set(title=title, xlim=(ends[0] - 0.01, ends[1] + 0.01), ylim=(len(rates) - 0.5, -0.5))
    ax.locator_params("x", nbins=4, steps=[1, 5, 10])
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, handletextpad=0, columnspacing=1)
