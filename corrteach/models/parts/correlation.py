"""`correlation=` and `dispersion=`: from the columns that the user names to a model's residual."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import check_flag, shown
from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.design.columns import column_keys, read_numbers, read_times, row_name
from corrteach.design.factors import Factor, factor_of
from corrteach.errors import InputError
from corrteach.solvers.random_effects import lies_within
from corrteach.solvers.residuals.correlated import Correlated, Latent
from corrteach.solvers.residuals.fields import Field, Map, Series
from corrteach.solvers.residuals.independent import Residual
from corrteach.solvers.residuals.unequal import Unequal

KERNELS = {"exponential": 1, "gaussian": 2}
MOST_PLACES = 3000  # on one map; on several, the squares of their sizes add up
MOST_DISPERSIONS = 30
CLOCK = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True, eq=False)
class Correlation:
    """What `ar1` and `spatial` return, for `correlation=`. Once `fitted`, it can locate new rows too."""

    axes: tuple[str, ...]
    by: tuple[str, ...]
    nugget: bool
    kernel: str | None = None  # of a map
    fitted: Design | None = field(default=None, repr=False)
    are_dates: bool = field(default=False, repr=False)
    unit: float = field(
        default=1.0, repr=False
    )  # the time over which the correlation is ρ; seconds for dates

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.axes, *self.by)

    @property
    def name(self) -> str:
        kind = f"{self.kernel} correlation" if self.kernel else "AR(1)"
        within = f" within {':'.join(sorted(self.by))}" if self.by else ""
        return f"{kind} in {', '.join(sorted(self.axes))}{within}"

    def locate(self, design: Design) -> tuple[Floats, Ints]:
        """The rows' positions, and their groups as the fit numbers them."""
        assert self.fitted is not None
        if self.kernel:
            positions = np.column_stack([read_numbers(_column(design, axis)) for axis in self.axes])
        else:
            times = read_times(_column(design, self.axes[0]))
            if (times.dtype.kind == "m") != self.are_dates:
                raise InputError(f"{self.axes[0]} must hold dates if it did in the fit, and else numbers.")
            positions = (times / np.timedelta64(1, "s") if self.are_dates else times)[:, None] / self.unit
        groups = known = np.zeros(1, np.intp)
        for column in self.by:
            fitted = _factor(self.fitted, column)
            codes = fitted.codes if design is self.fitted else _factor(design, column).codes_in(fitted)
            levels, known = np.unique(known * len(fitted.levels) + fitted.codes, return_inverse=True)
            wanted = np.where(codes < 0, -1, groups * len(fitted.levels) + codes)
            if (unseen := ~np.isin(wanted, levels)).any():
                raise InputError(
                    f"{column} {_column(design, column).iloc[unseen.argmax()]} was not in the data fitted. "
                    'Check the spelling; for a new one, use random=False or random="average".'
                )
            groups = np.searchsorted(levels, wanted)
        return positions, groups * np.ones(len(positions), np.intp)

    def check_unmoved(self, design: Design) -> None:
        assert self.fitted is not None
        for column in self.axes:
            now, before = design.recipe.data[column], self.fitted.recipe.data[column]
            if now is not before and not np.all(now == before):
                raise InputError(
                    f"{column} says when or where each row is, so data= cannot replace it. Fit the model to "
                    "a table with the new values."
                )


def ar1(time: str, by: str | Sequence[str] | None = None, *, nugget: bool = False) -> Correlation:
    """For `correlation=`: rows of one series that are Δt apart have the correlation ρ^|Δt|.

    `time` names a column of numbers or dates, and `by` the columns that say which series a row is in. Rows
    may come in any order, with gaps or uneven times. ρ is `theta["rho"]`; it can be negative if the times are
    whole numbers. `nugget=True` adds independent noise, whose share of the variance is `theta["nugget"]`.
    """
    if not isinstance(time, str):
        raise InputError(f'ar1 takes the name of the column of times, as in ar1("year"); not {shown(time)}.')
    return Correlation((time,), column_names("by=", by), check_flag("nugget", nugget))


def column_names(option: str, given: Any) -> tuple[str, ...]:
    names = () if given is None else (given,) if isinstance(given, str) else given
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputError(f"{option} takes the name of a column, or a list of names; not {shown(given)}.")
    return tuple(dict.fromkeys(names))


def columns_for(correlation: Any) -> tuple[str, ...]:
    """The columns that the design must carry."""
    if not isinstance(correlation, Correlation | None):
        raise InputError(
            'correlation= takes ar1("year") or spatial(["east", "north"]), with the names of columns. A '
            'tree, a matrix or a table of coordinates belongs to a random term: cov={"site": ...}.'
        )
    return correlation.columns if correlation else ()


def structured(
    design: Design, base: Residual, correlation: Correlation | None, *, latent: bool = False
) -> tuple[Residual, tuple[str, ...]]:
    """The residual with the design's dispersion formula and this correlation, and notes to print."""
    notes: list[str] = []
    if own := design.submodels.get("dispersion"):
        _check_dispersion(own)
    if own and (columns := own.columns[1:]):  # "~ 1" changes nothing
        base = unequal = Unequal.of(base, design)
        if places := " and ".join(
            f"{one} = {at:.6g}" for one, at in zip(columns, unequal.origin, strict=True)
        ):
            notes.append(f"The residual variance is for {places}; the dispersion terms add to its log SD.")
    if correlation is None:
        return base, tuple(notes)
    for column in correlation.by:
        _factor(design, column).check_spelling(column)
    located = replace(correlation, fitted=design)
    field: Field
    if located.kernel:
        field = Map(*located.locate(design), KERNELS[located.kernel])
        _check_map(field, located)
    else:
        located, field, unit = _series(located, design, amid_noise=latent or located.nugget)
        notes.append(f"rho is the correlation between rows that are {unit} apart in {located.axes[0]}.")
    _check_spacing(field, located, design)
    name = (
        f"{'Latent process' if latent else 'Residuals'}: {located.name}{' with a nugget' * located.nugget}."
    )
    return (Latent if latent else Correlated)(field, located.nugget, base, located), (name, *notes)


def _series(located: Correlation, design: Design, *, amid_noise: bool) -> tuple[Correlation, Series, str]:
    """ρ is for one unit of time or one day, unless that would round it to 0 or 1."""
    located = replace(located, are_dates=read_times(_column(design, located.axes[0])).dtype.kind == "m")
    series = Series(*located.locate(design), amid_noise=amid_noise)
    gaps = np.sort(series.gaps[np.isfinite(series.gaps) & (series.gaps > 0)])
    usual = gaps[len(gaps) // 2] if len(gaps) else 1.0
    if located.are_dates:
        name = next((name for name, seconds in CLOCK.items() if 0.9 * seconds <= usual), "second")
        unit, words = float(CLOCK[name]), f"1 {name}"
    else:
        unit = 1.0 if 0.01 <= usual <= 1e4 else usual
        words = f"{unit:g}"
    if unit != 1:
        series = replace(series, positions=series.positions / unit)
    return replace(located, unit=unit), series, words


def _check_map(places: Map, located: Correlation) -> None:
    if places.cells > MOST_PLACES**2:
        raise InputError(
            f"A map can have {MOST_PLACES:,} rows, and several maps in proportion to the squares of their "
            f"sizes; here the largest has {np.bincount(places.groups).max():,}. Average nearby rows, or "
            "split the map into regions with by=."
        )


def _check_spacing(field: Field, located: Correlation, design: Design) -> None:
    """Refuse rows that coincide, and too few distances to tell the correlation from what resembles it."""
    what, whole = ("place", "map") if located.kernel else ("time", "series")
    if not (located.nugget or field.gaps.all()):
        first, second = (row_name(design.index, row) for row in field.order[field.gaps.argmin() - 1 :][:2])
        raise InputError(
            f"{first.capitalize()} and {second} have the same {' and '.join(located.columns)}: one {what} is "
            f"repeated within a {whole}, so they would have to be equal. If they belong to different "
            f"{whole.removesuffix('s')}s, name the column that says so in by=. If they are replicates, "
            "average them, or add nugget=True."
        )
    apart = np.isfinite(field.gaps) & (field.gaps > 0)
    if not apart.any():
        raise InputError(
            f"No {whole} has rows at two {what}s, so there is no correlation to estimate. by= names the "
            f"{whole} that a row is in, such as the animal or the region."
        )
    if np.bincount(field.groups[field.order][field.gaps > 0]).max() > 4 or len(field.groups) > 10**5:
        return
    distances = np.concatenate([one.ravel() for _, one in Map(field.positions, field.groups, 1).stacks])
    count = len(np.unique((distances / distances.max()).round(9))) - field.gaps.all()
    rivals = ["the nugget"] * located.nugget + [
        f"(1|{term.group})"
        for term in design.random
        if "1" in term.names
        and lies_within(term.codes, field.groups)
        and lies_within(field.groups, term.codes)
    ]
    if count <= len(rivals):
        raise InputError(
            f"Each {whole} has too few {what}s to tell its correlation from {' and '.join(rivals)}. Drop "
            "that, or leave out correlation=."
        )


def _check_dispersion(own: Design) -> None:
    if own.columns[:1] != ("Intercept",):
        raise InputError('dispersion= needs its intercept, which is the residual variance. Write "~ x".')
    if len(own.columns) == 1 and own.offset.any():
        raise InputError("dispersion= has only an offset. For variances that are known, use weights=.")
    if len(own.columns) > MOST_DISPERSIONS:
        raise InputError(
            f"dispersion= has {len(own.columns):,} coefficients; the limit is {MOST_DISPERSIONS}. "
            "Pool some levels."
        )
    if (alone := (np.linalg.qr(own.X[0]).Q ** 2).sum(1) > 1 - 1e-9).any():
        raise InputError(
            f"dispersion= gives {row_name(own.index, int(alone.argmax()))} a variance of its own, which one "
            "row cannot estimate. Pool its level with another, or leave the row out."
        )


def _column(design: Design, name: str) -> pd.Series:
    return design.source[column_keys(design.source)[name][0]]


def _factor(design: Design, name: str) -> Factor:
    column = design.recipe.data[name]
    return column if isinstance(column, Factor) else factor_of(column)
