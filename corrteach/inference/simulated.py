"""Tests whose null distribution is simulated: the statistic, the loop that draws it, and the P-value."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from corrteach import printing
from corrteach.arguments import check_count, check_flag, nearest_first
from corrteach.arrays import Flags, Floats, Seed
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.lrt import likelihood_ratio, nested_pair
from corrteach.inference.tables import health
from corrteach.models import report
from corrteach.models.results import Fit, Refits, Results

Measure = Callable[[Refits], Any]
Data = dict[str, Floats] | None
MOST_NUMBERS_KEPT = 20_000_000
TAILS = {"upper": "at least as large", "lower": "at least as small", "both": "at least as far from {}"}
# Two fits of equivalent data agree only as closely as the search for the optimum does.
TIE = 1e-6
# In a separated fit, a coefficient is on its way to infinity if its SE spans this much of the link scale.
RUNAWAY = 1000


def centre_of(values: Floats) -> float:
    """What "both" tails are measured from: zero if it lies between the quartiles, and else the median."""
    finite = values[np.isfinite(values)]
    lower, median, upper = np.quantile(finite, [0.25, 0.5, 0.75]) if len(finite) else np.zeros(3)
    return 0.0 if lower <= 0 <= upper else float(median)


# Each makes the extreme values large.
TURNS: dict[str, Any] = {
    "upper": np.positive,
    "lower": np.negative,
    "both": lambda x: np.abs(x - centre_of(x)),
}


def check_tail(tail: str) -> None:
    if not isinstance(tail, str) or tail not in TAILS:
        raise InputError(f'tail must be "upper", "lower" or "both", not {tail!r}.')


def count_extreme(observed: ArrayLike, null: ArrayLike, tail: str) -> Any:
    """How many null draws are as extreme as each observed value. Near ties count, and NaN does not."""
    check_tail(tail)
    values, draws = np.asarray(observed, float), np.asarray(null, float).ravel()
    if tail == "both":  # one observed value counts as a draw, which keeps its test exact
        centre = centre_of(draws if values.ndim else np.append(draws, values))
        values, draws = np.abs(values - centre), np.abs(draws - centre)
    else:
        values, draws = TURNS[tail](values), TURNS[tail](draws)
    draws = np.sort(draws[~np.isnan(draws)])
    sizes = np.abs(draws[np.isfinite(draws)])
    scale = np.maximum(
        np.abs(np.nan_to_num(values, posinf=0, neginf=0)), np.median(sizes) if len(sizes) else 0
    )
    return len(draws) - np.searchsorted(draws, values - TIE * scale)


def simulated_pvalue(observed: ArrayLike, null: ArrayLike, tail: str = "upper") -> Any:
    """(1 + draws as extreme)/(1 + draws), for one observed value or for many against the same draws.

    `tail` is "upper", "lower", or "both" for values far from zero; if the draws centre elsewhere, far from
    their median. Where a study returns these P-values, `power` allows for the luck of the draws they share.
    """
    values, draws = np.asarray(observed, float), np.asarray(null, float)
    usable = int(np.count_nonzero(~np.isnan(draws)))
    pvalue = (1 + count_extreme(values, draws, tail)) / (1 + usable)
    pvalue = np.where(np.isnan(values) | (usable == 0), np.nan, pvalue)
    if (pools := _pools.get()) is not None and usable:
        pool = pools.setdefault((crc32(draws.tobytes()), usable), Pool([], []))
        pool.observed.extend(values.ravel().tolist())
        pool.pvalues.extend(pvalue.ravel().tolist())
    return pvalue[()]


class Pool(NamedTuple):
    """The values that were set against one collection of null draws, and their P-values."""

    observed: list[float]
    pvalues: list[float]


Pools = dict[tuple[int, int], Pool]  # by the checksum and the number of the draws
_pools: ContextVar[Pools | None] = ContextVar("pools", default=None)


@contextmanager
def recording_pools() -> Iterator[Pools]:
    """Note each use of `simulated_pvalue` in this block, so that its result can stay a plain array."""
    pools: Pools = {}
    token = _pools.set(pools)
    try:
        yield pools
    finally:
        _pools.reset(token)


@dataclass(frozen=True, repr=False, eq=False)
class SimulatedTest(printing.Printed):
    """An observed `statistic` beside its `null` draws, which are NaN where a refit failed.

    `ct.plot.null_distribution(ax, test)` draws it.
    """

    title: str
    name: str  # of the statistic
    statistic: float
    null: Floats
    tail: str = "upper"
    formulas: tuple[str, ...] = ()
    n_separated: int = 0
    notes: tuple[str, ...] = ()

    @property
    def pvalue(self) -> float:
        """(1 + draws as extreme)/(1 + draws), over the draws that did not fail."""
        return float(simulated_pvalue(self.statistic, self.null, self.tail))

    @property
    def n_extreme(self) -> int:
        return int(count_extreme(self.statistic, self.null, self.tail))

    @property
    def n_failed(self) -> int:
        return int(np.isnan(self.null).sum())

    @property
    def mc_error(self) -> float:
        """The Monte Carlo standard error: how much the P-value would vary from seed to seed."""
        return float(np.sqrt(self.pvalue * (1 - self.pvalue) / max(len(self.null) - self.n_failed, 1)))

    def _report(self) -> printing.Report:
        drawn, failed, extreme = len(self.null), self.n_failed, self.n_extreme
        centre = centre_of(np.append(self.null, self.statistic))
        beyond = TAILS[self.tail].format(f"their median, {printing.number(centre)}" if centre else "zero")
        facts = [
            f"{self.name} = {printing.number(self.statistic)}, P = {printing.pvalue(self.pvalue)} "
            f"(Monte Carlo SE {printing.number(self.mc_error, 2)})",
            f"{printing.counted(drawn, 'null data set')}: {extreme:,} {beyond}, {failed:,} failed"
            + report.separated(self.n_separated),
        ]
        notes = list(self.notes)
        if failed == drawn:
            notes.append("Every refit failed, so there is no test. Try a simpler model.")
        elif failed:
            most = printing.pvalue((1 + extreme + failed) / (1 + drawn))
            notes.append(f"P leaves out the failed refits. Had they all been extreme, it would be {most}.")
        if extreme == 0 and failed < drawn:
            notes.append("No null data set was as extreme, so P is the smallest that this many can give.")
        return printing.Report(self.title, self.formulas, facts, notes=notes)


@dataclass(frozen=True)
class Statistic:
    """`measure` takes refits of `fit`, and any predictors that were replaced, to one number for each."""

    fit: Fit
    name: str
    measure: Callable[[Refits, Data], Any]
    tail: str
    notes: tuple[str, ...] = ()
    is_pivotal: bool = False  # whether its null distribution hardly depends on the design

    def __post_init__(self) -> None:
        check_tail(self.tail)

    def of(self, refits: Refits, data: Data = None) -> Floats:
        """The statistic of each data set; NaN where the fit failed."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.measure(refits, data))
        if values.shape != (len(refits),) or values.dtype.kind not in "iuf":
            raise InputError(
                'The statistic must give one number for each refit, as lambda fits: fits.params["x"] does. '
                f"For {len(refits):,} it gave {values.dtype} of shape {values.shape}."
            )
        return np.where(refits.estimates.converged, values, np.nan)


def checked_size(n: int, numbers_each: int) -> int:
    n = check_count("n, the number of data sets,", n, 1)
    if n * numbers_each > MOST_NUMBERS_KEPT:
        raise InputError(
            f"The results of {n:,} data sets are too many to keep in memory. The limit here is "
            f"{MOST_NUMBERS_KEPT // numbers_each:,}, and a few thousand are usually plenty."
        )
    return n


def chunk_size(fit: Results, *, own_predictors: bool = False) -> int:
    """It depends on the size of the data alone, so that a seed gives the same data sets everywhere."""
    cells = fit.nobs * (len(fit.model.design.columns) + 1 if own_predictors else 1)
    return min(max(200_000 // cells, 1), 1000)


def parameters(fit: Results) -> dict[str, Floats]:
    """Every estimate by name. A coefficient keeps its name if, say, a predictor is called "alpha"."""
    estimates = fit.estimates
    named = dict(zip(fit.model.design.columns, estimates.params.T, strict=True))
    for kind in ("variances", "correlations", "theta"):
        for name, values in getattr(estimates, kind).items():
            named[f"{name} ({kind})" if name in named else name] = values
    return named


def runaways(fits: Results) -> Flags:
    """Which coefficients of which data sets separation has sent towards infinity."""
    ranges = np.ptp(fits.model.design.X, axis=1)
    reach = fits.estimates.bse * np.where(ranges > 0, ranges, 1)
    return fits.estimates.separated[:, None] & ~(reach < RUNAWAY)


def chosen(fit: Fit, statistic: str | Measure, tail: str | None, wald: bool, null: float = 0.0) -> Statistic:
    """The statistic that the user names, or gives as a function. A coefficient is measured from `null`."""
    columns = fit.model.design.columns
    if check_flag("wald", wald) and not is_coefficient(fit, statistic):
        raise InputError(f"wald=True needs the name of a coefficient: {', '.join(columns[:12])}.")
    if callable(statistic):
        name = getattr(statistic, "__name__", "")
        name = name if name.isidentifier() else "statistic"
        return Statistic(fit, name, lambda refits, _: statistic(refits), tail or "both")
    known = parameters(fit)
    if not isinstance(statistic, str) or statistic not in known:
        names = nearest_first(str(statistic), known)
        given = repr(statistic) if isinstance(statistic, str) else f"a {type(statistic).__name__}"
        raise InputError(
            f"The statistic is one of the model's estimates ({names}) or a function of the "
            f"refits; not {given}."
        )
    name = f"{statistic} {'−' if null > 0 else '+'} {abs(null):g}" if null else statistic
    if not wald:
        tail = tail or _natural_tail(fit, statistic)
        return Statistic(fit, name, lambda refits, _: parameters(refits)[statistic] - null, tail)
    j = columns.index(statistic)

    def studentised(refits: Refits, _: Data) -> Floats:
        # A runaway's SE outgrows it, so the ratio would make the most extreme data look the least so.
        distance = refits.estimates.params[:, j] - null
        return distance / np.where(runaways(refits)[:, j], 0, refits.estimates.bse[:, j])

    return Statistic(fit, f"Wald statistic of {name}", studentised, tail or "both", is_pivotal=True)


def is_coefficient(fit: Fit, statistic: object) -> bool:
    return isinstance(statistic, str) and statistic in fit.model.design.columns


def ratio_statistic(full: Fit, reduced: Fit) -> tuple[Statistic, Fit]:
    """The likelihood ratio, and the reduced fit that it uses."""
    full, reduced, notes = nested_pair(full, reduced)

    def ratio(refits: Refits, data: Data) -> Floats:
        shared = {name: values for name, values in (data or {}).items() if name in reduced.model.design.frame}
        return likelihood_ratio(refits, reduced.refit(refits.responses, data=shared or None))

    return Statistic(full, "likelihood ratio statistic", ratio, "upper", notes, is_pivotal=True), reduced


def simulate_test(
    title: str,
    formulas: tuple[str, ...],
    statistic: Statistic,
    null: Fit | Callable[[np.random.Generator, int], tuple[Floats, Data]],
    *,
    n: int,
    seed: Seed,
    n_jobs: int | None,
    others: tuple[Fit, ...] = (),
    own_predictors: bool = False,
) -> SimulatedTest:
    """Set the observed statistic against its values in `n` data sets that `null` simulates or draws.

    The result carries the health of the statistic's fit, and of any `others` that the test rests on.
    """
    n, fit = checked_size(n, 2), statistic.fit
    observed = statistic.of(Refits(fit.model, fit.estimates, fit.responses))[0]
    if np.isnan(observed):
        raise InputError(
            f"The data give no {statistic.name} to test: a fit did not converge, or the value is not a "
            f"number. Try a simpler model. {' '.join(health(fit, *others))}".strip()
        )

    def task(rng: np.random.Generator, count: int) -> tuple[Floats, int]:
        responses, data = (
            (null.simulate(count, seed=rng), None) if isinstance(null, Fit) else null(rng, count)
        )
        refits = fit.refit(responses, data=data)
        return statistic.of(refits, data), int(refits.estimates.separated.sum())

    size = chunk_size(fit, own_predictors=own_predictors)
    draws, separated = zip(*runner.collect(task, n, size, seed, n_jobs), strict=True)
    values = np.concatenate(draws)
    notes = (*statistic.notes, *health(fit, *others))
    return SimulatedTest(
        title, statistic.name, float(observed), values, statistic.tail, formulas, sum(separated), notes
    )


def _natural_tail(fit: Fit, name: str) -> str:
    if name in fit.model.design.columns or name in fit.estimates.correlations:
        return "both"
    if name in fit.estimates.variances and "|" in name:
        return "upper"
    raise InputError(
        f'Say which values of {name} count against the null hypothesis: tail="upper" for large ones, or '
        'tail="lower" for small ones. Phylogenetic signal makes λ large and α small.'
    )
