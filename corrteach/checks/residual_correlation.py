"""Are residuals that are close in time or space more alike than the model allows?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, spatial

from corrteach.arguments import check_count, check_number, checked_level, nearest_first
from corrteach.arrays import Floats, Ints, Seed
from corrteach.design import Design
from corrteach.design.columns import read_numbers, read_times
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.permutation import for_rows_used
from corrteach.inference.simulated import checked_size, chunk_size
from corrteach.inference.tables import Table, check_converged, check_fit
from corrteach.models.results import Fit, Results, pearson
from corrteach.models.simulation import drawn

MOST_CLASSES = 50
FEWEST_PAIRS = 5
ENOUGH_PAIRS = 100_000


class Correlogram(Table):
    """A row for each class of pairs: the `estimate`, what the fit `expected`, and the band around that."""

    @property
    def pvalue(self) -> float:
        """Of the whole curve. It is 1 − level or less exactly when the curve leaves the band."""
        return float(self.attrs["pvalue"])


def autocorrelation(
    fit: Fit,
    time: Any,
    by: Any = None,
    *,
    lags: int = 10,
    step: float | None = None,
    level: float = 0.95,
    n: int = 199,
    seed: Seed = 0,
    n_jobs: int | None = None,
) -> Correlogram:
    """The correlation of residuals 1, 2, … `lags` steps apart in time, beside what the fit expects.

    At each lag it is mean(rᵢ·rⱼ)/mean(r²), over the pairs within a series. `time` holds numbers or dates, and
    `by` says which series a row is in; each is a column or its name. Rows may come in any order, with gaps.
    Intervals are rounded to a multiple of `step` (in days, for dates), by default the usual interval.

    The band comes from `n` data sets, simulated from the fit and refitted. If the model is right, the *whole*
    curve stays inside it with probability `level`. `ct.plot.autocorrelation(ax, result)` draws it.
    """
    check_fit(fit, "autocorrelation")
    design, lags = fit.model.design, _checked_classes("lags", lags)
    columns = _columns(design, time, "time")
    if columns.shape[1] != 1:
        raise InputError("time is one column. Combine the parts of a date with pd.to_datetime.")
    times, unit = _times(columns.iloc[:, 0])
    points = Points.of(times[:, None], _series(design, by))
    if by is None and points.are_shared:
        _check_one_series(design, points)
    gaps = np.diff(points.positions[:, 0])[np.diff(points.series) == 0]
    if len(gaps) < FEWEST_PAIRS:
        raise _too_few("times within a series")
    if step is None:
        step = _usual_step(gaps)
    edges = _checked_length("step", step) * np.r_[0, np.arange(1, lags + 1) + 0.5]
    classes = _classes(points, edges, "times within a series")
    check = Check("autocorrelation", f"lag{unit}", "time", points, classes, _correlation)
    return check.against_refits(fit, level, n, seed, n_jobs)


def variogram(
    fit: Fit,
    coordinates: Any,
    by: Any = None,
    *,
    bins: int = 8,
    cutoff: float | None = None,
    level: float = 0.95,
    n: int = 199,
    seed: Seed = 0,
    n_jobs: int | None = None,
) -> Correlogram:
    """How much residuals differ at each distance, beside what the fit expects.

    The semivariance is ½·mean((rᵢ − rⱼ)²)/mean(r²): about 1 for unrelated places, and less for alike ones.
    `coordinates` are columns, in one unit such as metres: their names, or a table with a row for each of the
    fit's, or one indexed by the levels of a random term. With `by`, only places in one group are paired.

    The `bins` widen with distance up to `cutoff`, by default half the map's diagonal. The band is as in
    `autocorrelation`. `ct.plot.variogram(ax, result)` draws it.
    """
    check_fit(fit, "variogram")
    design, bins = fit.model.design, _checked_classes("bins", bins)
    columns = _columns(design, _by_level(design, coordinates), "coordinates")
    if not 1 <= columns.shape[1] <= 3:
        raise InputError('coordinates are one to three columns, such as ["east", "north"].')
    positions = np.column_stack([read_numbers(column) for _, column in columns.items()])
    points = Points.of(positions, _series(design, by))
    if len(points.series) - points.series.max() <= FEWEST_PAIRS:
        raise _too_few("places")
    # The first class has about as many pairs as there are places, and on a grid, the nearest neighbours.
    apart = points.set_apart(points.series, points.diagonal)
    second = spatial.KDTree(apart).query(apart, [3], distance_upper_bound=1.5 * points.diagonal)[0]
    near = min(1.001 * np.median(second), 1.001 * points.diagonal)
    if cutoff is None:
        maps = pd.DataFrame(points.positions).groupby(points.series)
        cutoff = max(np.linalg.norm(maps.max() - maps.min(), axis=1).max() / 2, near)
    cutoff = _checked_length("cutoff", cutoff)
    edges = np.r_[0, np.geomspace(cutoff, min(near, cutoff / 2), bins)[::-1]]
    check = Check(
        "semivariance", "distance", "place", points, _classes(points, edges, "places"), _semivariance
    )
    return check.against_refits(fit, level, n, seed, n_jobs)


@dataclass(frozen=True)
class Points:
    """The distinct times or places of each series, in order, and which rows are at each."""

    positions: Floats  # (points, dimensions)
    series: Ints
    of_row: Ints

    @classmethod
    def of(cls, positions: Floats, series: Ints) -> "Points":
        shifted = positions - positions.min(0)
        digits = 11 - int(np.log10(shifted.max() or 1))  # 3 × 0.1 and 0.3 are the same time
        distinct, of_row = np.unique(np.c_[series, shifted.round(digits)], axis=0, return_inverse=True)
        return cls(distinct[:, 1:], distinct[:, 0].astype(np.intp), of_row.ravel())

    @property
    def are_shared(self) -> bool:
        return len(self.series) < len(self.of_row)

    @property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.positions.max(0)))

    def set_apart(self, groups: Ints, reach: float) -> Floats:
        """The positions with one more dimension, which puts the groups out of each other's reach."""
        return np.c_[self.positions, 2 * reach * groups]

    def residuals(self, fits: Results) -> Floats:
        """One residual for each point, (points, data sets), with mean 0 and variance 1.

        Rows at one point are pooled. Their sum is in proportion to any random effect that they share, so a
        term such as (1|site) cannot hide a likeness between neighbouring sites.
        """
        # Without asinh, a few large counts would decide everything.
        by_row = np.atleast_2d(fits.resid.to_numpy()) if fits.model.is_gaussian else np.arcsinh(pearson(fits))
        weights = np.bincount(self.of_row)[self.of_row] ** -0.5
        pooled = sparse.csr_array((weights, (self.of_row, np.arange(len(weights))))) @ by_row.T
        spread = pooled.std(0)
        return (pooled - pooled.mean(0)) / np.where(spread > 1e-9 * by_row.std(1), spread, np.nan)


@dataclass(frozen=True)
class Pairs:
    """The pairs of points in one class of distances, as the 1s of a matrix."""

    matrix: sparse.csr_array
    distance: float


def _correlation(pairs: Pairs, residuals: Floats) -> Floats:
    return np.einsum("ps,ps->s", residuals, pairs.matrix @ residuals) / pairs.matrix.nnz


def _semivariance(pairs: Pairs, residuals: Floats) -> Floats:
    squares = (pairs.matrix.sum(0) + pairs.matrix.sum(1)) @ residuals**2
    return squares / (2 * pairs.matrix.nnz) - _correlation(pairs, residuals)


@dataclass(frozen=True)
class Check:
    """A `measure` of the residuals in each class of pairs, and the words for it."""

    name: str
    axis: str
    point: str
    points: Points
    classes: list[Pairs]
    measure: Callable[[Pairs, Floats], Floats]

    def curves(self, fits: Results) -> Floats:
        """(data sets, classes), without the data sets that failed."""
        with np.errstate(all="ignore"):
            residuals = self.points.residuals(fits)
        curves = np.column_stack([self.measure(pairs, residuals) for pairs in self.classes])
        return curves[fits.estimates.converged & np.isfinite(curves).all(1)]

    def against_refits(self, fit: Fit, level: float, n: int, seed: Seed, n_jobs: int | None) -> Correlogram:
        level, n = checked_level(level), checked_size(n, len(self.classes))
        check_converged(fit)
        if not len(observed := self.curves(fit)):
            raise InputError(
                f"{fit.formula} fits the mean at every {self.point} exactly, and so leaves nothing to check. "
                f"Check a model without a coefficient for each {self.point}."
            )

        def task(rng: np.random.Generator, count: int) -> Floats:
            return self.curves(fit.refit(drawn(fit.model, fit.estimates, count, rng)))

        simulated = np.concatenate(runner.collect(task, n, chunk_size(fit), seed, n_jobs))
        band, pvalue = _envelope(observed[0], simulated, level)
        table = Correlogram(
            {"pairs": [pairs.matrix.nnz for pairs in self.classes], "estimate": observed[0], **band},
            pd.Index([float(f"{pairs.distance:.4g}") for pairs in self.classes], name=self.axis),
        )
        table.attrs.update(measure=self.name, pvalue=pvalue, level=level)
        verdict = "leaves" if pvalue <= 1 - level + 1e-12 else "stays inside"
        test = (
            f"The {self.name} of the residuals {verdict} the {level:.0%} band for the whole curve "
            f"(P = {pvalue:.2g}, from {len(simulated):,} data sets simulated from the fit and refitted)."
        )
        notes = [f"Rows at the same {self.point} were pooled."] * self.points.are_shared
        if failed := n - len(simulated):
            notes.append(f"Another {failed:,} refits failed, and are left out.")
        return table.about(fit, test=test, notes=notes)


def _envelope(observed: Floats, simulated: Floats, level: float) -> tuple[dict[str, Floats], float]:
    """A band that holds whole curves, and the P-value that agrees with it (Myllymäki et al. 2017).

    A curve is as extreme as its furthest point, in units of the spread on that side of the median.
    """
    outside = int((1 - level) * (len(simulated) + 1) + 1e-9)
    if not outside:
        raise InputError(
            f"A {level:.1%} band needs at least {round(1 / (1 - level)) - 1:,} refits that succeed, and "
            f"there are {len(simulated):,}. Raise n."
        )
    curves = np.vstack([observed, simulated])
    low, middle, high = np.quantile(curves, [0.025, 0.5, 0.975], axis=0)
    # The design can fix a value, as when each series has two times and an intercept. Then it cannot stray.
    below, above = np.maximum([middle - low, high - middle], 1e-6)
    strays = np.maximum((middle - curves) / below, (curves - middle) / above).max(1).clip(1e-3)
    reach = np.sort(strays[1:])[-outside]
    band = {"expected": middle, "lower": middle - reach * below, "upper": middle + reach * above}
    return band, float(np.mean(strays >= strays[0]))


def _classes(points: Points, edges: Floats, what: str) -> list[Pairs]:
    """The pairs in each class of distances, or a random share of them where there are very many.

    Points are dealt into ever fewer hands as the classes shorten, and paired only within a hand.
    """
    count, rng = len(points.series), np.random.default_rng(0)
    most_found, most_kept = max(5 * ENOUGH_PAIRS, 12 * count), max(ENOUGH_PAIRS, count)
    cards, hands, classes = rng.permutation(count), -(-count * (count - 1) // (2 * most_found)), []
    for near, far in zip(edges[-2::-1], edges[:0:-1], strict=True):
        while True:
            tree = spatial.KDTree(points.set_apart(points.series * hands + cards % hands, far))
            pairs = tree.query_pairs(far, output_type="ndarray")
            if (fewer := -(-hands * (len(pairs) + 100) // most_found)) >= hands:
                break
            hands = fewer
        distances = np.linalg.norm(points.positions[pairs[:, 0]] - points.positions[pairs[:, 1]], axis=1)
        chosen = np.flatnonzero(distances > near)
        if len(chosen) > most_kept:
            chosen = rng.choice(chosen, most_kept, replace=False)
        if len(chosen) >= FEWEST_PAIRS:
            matrix = sparse.csr_array((np.ones(len(chosen)), tuple(pairs[chosen].T)), (count, count))
            classes.append(Pairs(matrix, distances[chosen].mean()))
    if not classes:
        raise _too_few(what)
    return classes[::-1]


def _usual_step(gaps: Floats) -> float:
    """The interval of a schedule, however many visits were missed; without one, the median interval."""
    shortest = np.quantile(gaps, 0.05, method="lower")
    alike = gaps[(gaps >= shortest) & (gaps < 1.25 * shortest)]  # months differ a little
    return float(alike.mean() if len(alike) >= len(gaps) / 5 else np.median(gaps))


def _check_one_series(design: Design, points: Points) -> None:
    """Pooling the animals measured on one day would hide what each does from day to day."""
    for term in design.random:
        visits = np.unique(np.c_[term.codes, points.of_row], axis=0)
        if len(visits) > max(len(points.series), len(np.unique(term.codes))):
            names = [part.column for part in term.parts]
            raise InputError(
                f"Several levels of {term.group} were measured at the same times. If each is a series, give "
                f"by={names if len(names) > 1 else names[0]!r}. To check what they share from one time to "
                "the next, give by=[]."
            )


def _series(design: Design, by: Any) -> Ints:
    if by is None or (isinstance(by, list) and not by):
        return np.zeros(len(design.y), np.intp)
    columns = _columns(design, by, "by")
    return columns.groupby(list(columns), observed=True).ngroup().to_numpy()


def _by_level(design: Design, given: Any) -> Any:
    """A table with a row for each site, as `spatial` takes, gets one for each row of the fit."""
    if not isinstance(given, pd.DataFrame) or not given.index.is_unique:
        return given
    if given.index.name in design.source:
        names = [given.index.name]
    elif design.index.isin(given.index).all():
        return given
    else:
        names = [part.column for term in design.random for part in term.parts]
    for name in names:
        if (rows := given.index.get_indexer(_named(design, str(name), "coordinates"))).min() >= 0:
            return given.to_numpy()[rows]
    if not isinstance(given.index, pd.RangeIndex):
        raise InputError(
            "The index of the coordinates lacks some of the fit's rows or sites. Merge them into the table, "
            "fit again, and give the names of their columns."
        )
    return given


def _columns(design: Design, given: Any, option: str) -> pd.DataFrame:
    """Columns in the fit's rows, from their names in its table or from their values."""
    if isinstance(given, str):
        given = [given]
    if (
        isinstance(given, list | tuple)
        and len(given) < len(design.y)
        and all(isinstance(n, str) for n in given)
    ):
        found = {name: _named(design, name, option) for name in given}
    elif isinstance(given, pd.DataFrame):
        found = {name: for_rows_used(design, column, option) for name, column in given.items()}
    elif np.ndim(given) == 2:
        columns = enumerate(np.asarray(given).T, 1)
        found = {f"column {j} of {option}": for_rows_used(design, column, option) for j, column in columns}
    else:
        found = {getattr(given, "name", None) or option: for_rows_used(design, given, option)}
    table = pd.DataFrame(found, design.index)
    for name, column in table.items():
        _check_filled(column.notna(), name)
    return table


def _named(design: Design, name: str, option: str) -> Any:
    table = design.source
    if name in table:
        return table[name].array
    if name in table.index.names:
        return table.index.get_level_values(name).array
    raise InputError(
        f"The table that was fitted has no column {name!r} ({nearest_first(name, map(str, table))}). If you "
        f"have added it since, pass the column itself as {option}."
    )


def _check_filled(filled: pd.Series, name: Any) -> None:
    if not filled.all():
        raise InputError(
            f"{name} has no usable value in row {filled.index[filled.argmin()]}. Fill it in, or drop such "
            "rows and fit again."
        )


def _times(column: pd.Series) -> tuple[Floats, str]:
    """Times as numbers, and any unit."""
    times = read_times(column)
    if times.dtype.kind != "m":
        return times, ""
    return (times - times.min()) / np.timedelta64(1, "D"), " (days)"


def _checked_classes(name: str, count: int) -> int:
    if (count := check_count(name, count, 1)) > MOST_CLASSES:
        raise InputError(f"{name} can be at most {MOST_CLASSES}, not {count:,}.")
    return count


def _checked_length(name: str, length: float) -> float:
    check_number(name, length)
    if not length:
        raise InputError(f"{name} must be more than 0.")
    return length


def _too_few(what: str) -> InputError:
    return InputError(
        f"There are too few {what}, close enough together, to check: a class needs {FEWEST_PAIRS} pairs. See "
        "that by= names the series, and that any step= or cutoff= is in the units of the data."
    )
