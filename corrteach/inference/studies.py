"""Power: how often each method rejects, over a grid of true parameters."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from corrteach.arguments import check_count
from corrteach.arrays import Floats, Ints, Seed
from corrteach.errors import InputError
from corrteach.inference import runner
from corrteach.inference.simulated import Pools, recording_pools

COLUMNS = ("method", "power", "se", "lower", "upper", "n_sims", "failed")
Z = float(special.ndtri(0.975))


class Pooled(NamedTuple):
    """What lies behind a method's simulated P-values."""

    null: tuple[int, int]  # the checksum and the number of the draws
    observed: Floats


class Chunk(NamedTuple):
    """The results of one call of a study, by method."""

    pvalues: dict[Any, Floats]
    pooled: dict[Any, Pooled]


def power(
    study: Callable[..., Any],
    n_sims: int = 1000,
    seed: Seed = None,
    n_jobs: int | None = None,
    *,
    significance: float = 0.05,
    chunk_size: int = 500,
    **grid: Any,
) -> pd.DataFrame:
    """The share of `n_sims` data sets in which each method rejects, at every combination of the grid::

        def study(rng, n_sims, b1):
            Y = fit.simulate(n_sims, params={"x": b1}, seed=rng)
            return {"Wald": fit.refit(Y).pvalues["x"]}

        ct.power(study, n_sims=2000, seed=1, b1=[0, 0.5, 1])

    The study gets at most `chunk_size` data sets at a time, and returns each method's P-values, NaN where it
    has none. A P-value rejects if it is `significance` or less. The table has a row for each grid point and
    method: the `power` among the data sets with a P-value, its Monte Carlo `se` and 95% limits, and how many
    of the `n_sims` `failed` to give one.

    The limits are Wilson's. For P-values straight from `simulated_pvalue`, they and `se` also allow for the
    luck of the null draws that data sets share. A chunk that repeats another, because the study has a seed of
    its own, counts once.

    `n_jobs=-1` uses every core, and `joblib.parallel_config(backend="dask")` a cluster; the numbers are the
    same. An interrupt stops the study and whatever follows it, and leaves the table so far in
    `ct.power.so_far`.
    """
    n_sims, chunk_size = check_count("n_sims", n_sims, 1), check_count("chunk_size", chunk_size, 1)
    if not (isinstance(significance, float) and 0 < significance < 1):
        raise InputError(f"significance must lie between 0 and 1, such as 0.05, not {significance!r}.")
    if taken := [name for name in grid if name in COLUMNS]:
        raise InputError(f"The table of results has a column {taken[0]!r}. Give that argument another name.")
    if not callable(study):
        raise InputError(f"power takes a function, def study(rng, n_sims), not a {type(study).__name__}.")
    check_signature(study, "study", ["rng", "n_sims"], grid, "the grid")
    axes = [_values(name, given) for name, given in grid.items()]
    points = [dict(zip(grid, values, strict=True)) for values in product(*axes)]
    tallies = [Tally(significance) for _ in points]

    def keep(point: int, chunk: Chunk) -> None:
        tallies[point].add(chunk)

    tasks = [partial(_chunk, study, point) for point in points]
    try:
        runner.run(tasks, keep, n=n_sims, chunk_size=chunk_size, seed=seed, n_jobs=n_jobs)
    except KeyboardInterrupt:
        if runner.is_embedded() or not tallies[0].methods:
            raise
        power.so_far = _table(points, tallies)  # type: ignore[attr-defined]
        raise KeyboardInterrupt("The study was stopped. Its table so far is ct.power.so_far.") from None
    if any(tally.repeats for tally in tallies):
        warnings.warn(
            "The study gave the same results for one chunk of data sets after another, so the repeats were "
            "not counted: see the column n_sims. Draw the data with the study's rng, as in "
            "simulate(n_sims, seed=rng), and not with a fixed seed.",
            stacklevel=2,
        )
    return _table(points, tallies)


def _table(points: list[dict[str, Any]], tallies: list["Tally"]) -> pd.DataFrame:
    table = pd.DataFrame(
        {**point, "method": method, **rejections.rates()}
        for point, tally in zip(points, tallies, strict=True)
        for method, rejections in tally.methods.items()
    )
    table.attrs["significance"] = tallies[0].significance
    return table


@dataclass
class Rejections:
    """The counts for one method at one grid point."""

    rejected: int = 0
    failed: int = 0
    run: int = 0
    # For each shared null: the rejections lost and gained, had its draws been as high or as low as is likely.
    swings: dict[tuple[int, int], Ints] = field(default_factory=dict)

    def add(self, pvalues: Floats, significance: float, pooled: Pooled | None) -> None:
        thresholds = np.full(3, significance) if pooled is None else _thresholds(significance, pooled.null[1])
        counts = (pvalues[:, None] <= thresholds * (1 + 1e-12)).sum(0)  # P = 1/10 rejects at 1 − 0.9
        self.rejected += int(counts[1])
        self.failed += int(np.isnan(pvalues).sum())
        self.run += len(pvalues)
        if pooled is not None:
            self.swings[pooled.null] = self.swings.get(pooled.null, 0) + np.diff(counts)

    def rates(self) -> dict[str, float]:
        """Wilson's limits keep a width at rates of 0 and 1, where ± 2 SE has none.

        The errors of independent nulls add to them, and to each other, in squares (Zou and Donner 2008).
        """
        n = (self.run - self.failed) or np.nan
        rate, centre = self.rejected / n, (self.rejected + Z**2 / 2) / (n + Z**2)
        reach = Z * np.sqrt(self.rejected * (1 - rate) + Z**2 / 4) / (n + Z**2)
        down, up = np.linalg.norm(np.reshape(list(self.swings.values()), (-1, 2)), axis=0) / n
        return {
            "power": rate,
            "se": np.hypot(np.sqrt(rate * (1 - rate) / n), (down + up) / (2 * Z)),
            "lower": np.maximum(rate - np.hypot(rate - centre + reach, down), 0),
            "upper": np.minimum(rate + np.hypot(centre + reach - rate, up), 1),
            "n_sims": self.run,
            "failed": self.failed,
        }


@dataclass
class Tally:
    """The results at one grid point, without the chunks that repeat an earlier one."""

    significance: float
    methods: dict[Any, Rejections] = field(default_factory=dict)
    repeats: int = 0
    # The first chunk of each size. A fixed seed need not give the same data sets at two sizes.
    firsts: dict[int, list[Floats]] = field(default_factory=dict)

    def add(self, chunk: Chunk) -> None:
        results = [*chunk.pvalues.values(), *(pooled.observed for pooled in chunk.pooled.values())]
        if any(
            _repeats(*pair) for first in self.firsts.values() for pair in zip(results, first, strict=False)
        ):
            self.repeats += 1
            return
        self.firsts.setdefault(len(results[0]), results)
        for method, pvalues in chunk.pvalues.items():
            self.methods.setdefault(method, Rejections()).add(
                pvalues, self.significance, chunk.pooled.get(method)
            )


def check_signature(
    function: Callable[..., Any], name: str, first: list[str], named: Mapping[str, Any], what: str
) -> None:
    """A user's function takes the `first` arguments, and then those `named`, which a message calls `what`."""
    try:
        inspect.signature(function).bind(*first, **named)
    except TypeError as mismatch:
        raise InputError(
            f"{name} must be a function that matches {what} ({mismatch}). "
            f"Begin it with: def {name}({', '.join([*first, *named])}):"
        ) from None


def _values(name: str, given: Any) -> list[Any]:
    """The values along one axis of the grid. A single value stands for a list of one."""
    if isinstance(given, np.ndarray) and given.ndim < 2:
        given = given.tolist()
    if isinstance(given, str | Mapping | pd.DataFrame) or not isinstance(given, Iterable):
        return [given]
    if not (values := list(given)):
        raise InputError(f"{name} has no values. Give a list, such as {name}=[0, 0.5, 1].")
    return values


def _chunk(study: Callable[..., Any], point: dict[str, Any], rng: np.random.Generator, count: int) -> Chunk:
    with recording_pools() as pools:
        result = study(rng, count, **point)
    methods = result if isinstance(result, Mapping | pd.DataFrame) else {"test": result}
    pvalues = {method: _checked_pvalues(method, given, count) for method, given in methods.items()}
    if not pvalues:
        raise InputError('The study returned no method. End it with: return {"name": pvalues}')
    pooled = {method: found for method in pvalues if (found := _pooled(pvalues[method], pools))}
    return Chunk(pvalues, pooled)


def _pooled(pvalues: Floats, pools: Pools) -> Pooled | None:
    """The null draws that all these P-values came from, if any. The study may have blanked some since."""
    for null, pool in pools.items():
        if len(pool.pvalues) % len(pvalues) == 0:
            observed, made = (np.reshape(values, (-1, len(pvalues))) for values in pool)
            if (matches := ((made == pvalues) | np.isnan(pvalues)).all(1)).any():
                return Pooled(null, observed[matches.argmax()])
    return None


def _checked_pvalues(method: Any, given: Any, count: int) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf":
        found = "True and False" if values.dtype == bool else f"a {type(given).__name__}"
    elif values.shape != (count,):
        found = f"an array of shape {values.shape} when n_sims was {count:,}"
    elif (values < 0).any() or (values > 1).any():
        found = f"numbers from {np.nanmin(values):g} to {np.nanmax(values):g}"
    else:
        return values.astype(float)  # a copy, since a study may fill one array again and again
    raise InputError(
        f"The study must return one P-value for each of its n_sims data sets, as in "
        f'{{"Wald": fits.pvalues["x"]}}. For {method!r} it gave {found}.'
    )


def _thresholds(significance: float, draws: int) -> Floats:
    """95% limits for the simulated P-value of a statistic whose true P-value is `significance`.

    The number of draws beyond that statistic is binomial.
    """
    beyond = np.searchsorted(special.bdtr(np.arange(draws + 1), draws, significance), [0.025, 0.975])
    lower, upper = (beyond + np.array([0, 1])) / (draws + 1)
    return np.array([min(lower, significance), significance, max(upper, significance)])


def _repeats(values: Floats, earlier: Floats) -> bool:
    """Whether two chunks agree more than chance allows. It allows a lot where the values are few or tied."""
    shared = min(len(values), len(earlier))
    if not np.array_equal(values[:shared], earlier[:shared], equal_nan=True):
        return False
    shares = np.unique(values[:shared], return_counts=True)[1] / shared
    return len(shares) > 4 and float(shares @ shares) ** shared < 1e-9
