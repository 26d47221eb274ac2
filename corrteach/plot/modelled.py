"""The data, with the means or the line that a model gives them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.design.factors import label_of
from corrteach.design.formula import columns_in
from corrteach.design.grid import (
    Grid,
    exposure,
    held_offsets,
    is_logged,
    measurement,
    observed_values,
    reference_grid,
    spellings,
    whole_grid,
)
from corrteach.design.transform import response_transform
from corrteach.errors import InputError
from corrteach.inference.modelled_means import means_on, predictors_of, response_scale
from corrteach.inference.tables import Table, check_fit
from corrteach.models.results import Fit
from corrteach.plot.palette import CYCLE, DATA, HIGHLIGHT, jitter
from corrteach.solvers.families.family import IDENTITY, LOG

POINTS = 60  # along a line
FEWEST_FOR_A_LINE = 10
ROWS_OF_A_GROUP = 20  # that its own line is averaged over


def fitted(
    ax: Axes,
    fit: Fit,
    x: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    random: bool | str = False,
    level: float = 0.95,
    colour: str = HIGHLIGHT,
    title: str = "",
) -> pd.DataFrame:
    """Draw the data against the predictor ``x``, with the fitted line and its confidence band.

    The line is ``ct.means`` along ``x``, which is returned: it is in the response's own units, for a typical
    group, with the other predictors held equal. The observations are not adjusted for those, only for an
    offset. A predictor that the formula logs gets a log axis. If ``x`` is a factor, this is ``means``.

    ``by`` names another predictor, and each of its levels gets a line over its own range of ``x``. If it is
    numeric, the lines are at its 10th, 50th and 90th percentiles, and each point has the colour of the
    nearest. If it is the grouping of a random term, each group gets a thin line beside the common one.

    ``random="average"`` averages over groups, as in ``predict``, so that the line of a GLMM runs through the
    mean of the data. Its band is the mean of ``predict``'s over the levels of other factors, and errs wide.

    ``at`` chooses the values of any predictor. Fewer than ten values of ``x`` are drawn as points with bars.
    """
    design = _checked_design(fit, x, by, at)
    name = measurement(design, x)
    if name is None:
        return means(ax, fit, x, by=by, at=at, random=random, level=level, colour=colour, title=title)
    grouping = by if by in design.recipe.groups() and by not in spellings(design) else None
    by = None if grouping or not by else measurement(design, by) or by
    across, logged = np.asarray(design.frame[name], dtype=float), is_logged(design, name)
    spaced = np.geomspace if logged else np.linspace
    chosen = _with_values_of(by, design, at)
    own_range = name not in chosen
    chosen.setdefault(name, across.mean())
    grid = reference_grid(design, name, by or (), chosen)
    groups, labels = _groups(design, grid)
    # A level of a factor is drawn only where it has data.
    spans = [
        across[groups == j] if by and not measurement(design, by) else across for j in range(len(labels))
    ]
    if own_range:
        ends = [end(span) for span in spans if len(span) for end in (np.min, np.max)]
        chosen[name] = np.r_[spaced(across.min(), across.max(), POINTS), ends]
    along = chosen[name] = np.unique(chosen[name])
    grid = reference_grid(design, name, by or (), chosen)
    as_line = len(along) >= FEWEST_FOR_A_LINE
    table, observed = _heights(fit, grid, random, level, profile=not as_line), _observed(fit, grid)

    for j, (label, span) in enumerate(zip(labels, spans, strict=True)):
        hue, part = CYCLE[j % len(CYCLE)] if by else colour, table.iloc[j * len(along) : (j + 1) * len(along)]
        _draw_data(ax, across[groups == j], observed[groups == j], hue if by else DATA, len(across))
        if own_range:
            part = part[(along >= span.min(initial=np.inf)) & (along <= span.max(initial=-np.inf))]
        places = part.index.get_level_values(-1).to_numpy()
        if as_line and len(part) > 1:
            ax.fill_between(places, *_finite_ends(part, observed), color=hue, alpha=0.2, linewidth=0)
            ax.plot(places, part["estimate"], color=hue, label=label, zorder=3)
        else:
            _draw_intervals(ax, places, part, observed, hue, label)
    if grouping:
        lines = _group_lines(fit, grid, name, grouping, spaced)
        ax.add_collection(LineCollection(lines, color=DATA, linewidth=0.7, alpha=0.6), autolim=False)
    if logged:
        transform = response_transform(design)
        ax.set(xscale="log", yscale="log" if transform and transform.multiple_of(np.log) else "linear")
    _finish(ax, fit, grid, table, observed, title)
    return table


def means(
    ax: Axes,
    fit: Fit,
    factor: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    random: bool | str = False,
    level: float = 0.95,
    colour: str = HIGHLIGHT,
    title: str = "",
) -> pd.DataFrame:
    """Draw each level's observations beside its modelled mean and interval, and return ``ct.means``.

    Counts with an offset are rescaled to the exposure at which the means are taken. The observations are
    not adjusted for any other predictor. For a numeric predictor, and for ``random``, see ``fitted``.
    """
    design = _checked_design(fit, factor, by, at)
    if measurement(design, factor):
        return fitted(ax, fit, factor, by=by, at=at, random=random, level=level, colour=colour, title=title)
    chosen = _with_values_of(by, design, at)
    grid = reference_grid(design, factor, by or (), chosen)
    (groups, labels), levels = _groups(design, grid), grid.cells.get_level_values(0)
    table, observed = _heights(fit, grid, random, level, profile=True), _observed(fit, grid)
    places = levels.get_indexer(observed_values(design, str(levels.name)))
    width = 0.8 / len(labels)
    for j, label in enumerate(labels):
        rows = (places >= 0) & (groups == j)
        centre, hue = width * (j + 0.5) - 0.4, CYCLE[j % len(CYCLE)] if by else colour
        across = places[rows] + centre + width * (0.45 * jitter(rows.sum()) - 0.12)
        _draw_data(ax, across, observed[rows], hue if by else DATA, len(places))
        part = table.iloc[j * len(levels) : (j + 1) * len(levels)]
        _draw_intervals(ax, np.arange(len(levels)) + centre + 0.25 * width, part, observed, hue, label)
    ax.set_xticks(range(len(levels)), [_as_text(one) for one in levels])
    ax.set_xlim(-0.5, len(levels) - 0.5)
    _finish(ax, fit, grid, table, observed, title)
    return table


def _checked_design(fit: Fit, x: object, by: object, at: object) -> Design:
    check_fit(fit, "This figure")
    if not isinstance(x, str) or not isinstance(by, str | None):
        raise InputError(
            'The plot takes one predictor\'s name for the axis, and at most one more in by="name".'
        )
    if not isinstance(at, Mapping | None):
        raise InputError(f"at= takes predictors with their values, such as {{'x': [1, 2]}}; not {at!r}.")
    return predictors_of(fit)


def _with_values_of(by: str | None, design: Design, at: Mapping[str, Any] | None) -> dict[str, Any]:
    """`at`, with a low, a middle and a high value of `by` if that is a measurement."""
    chosen = dict(at or {})
    if by and (name := measurement(design, by)):
        values = np.asarray(design.frame[name], dtype=float)
        chosen.setdefault(name, np.quantile(values, [0.1, 0.5, 0.9], method="nearest"))
    return chosen


def _groups(design: Design, grid: Grid) -> tuple[Ints, list[str | None]]:
    """Each row's level of `by`, or -1 if that is not drawn; and the levels' labels."""
    if grid.cells.nlevels > 1 or grid.index.nlevels > 2:
        raise InputError("The plot takes one predictor for the axis, and at most one more in by=.")
    if grid.index.nlevels == 1:
        return np.zeros(len(design.y), dtype=np.intp), [None]
    levels = grid.index.unique(0)
    seen = observed_values(design, str(levels.name))
    if measurement(design, str(levels.name)):
        return np.abs(np.subtract.outer(seen.to_numpy(), levels.to_numpy())).argmin(1), [
            np.format_float_positional(one, 4, fractional=False, trim="-") for one in levels.astype(float)
        ]
    return levels.get_indexer(seen), [_as_text(one) for one in levels]


def _heights(fit: Fit, grid: Grid, random: bool | str, level: float, *, profile: bool) -> pd.DataFrame:
    """The table of means. For an average over groups, the model's own predictions give it."""
    if random is not False and random != "average":
        raise InputError(f'random is False or "average"; not {random!r}. For each group\'s line, use by=.')
    design = fit.model.design
    if not (random and fit.model.is_mixed):
        return means_on(fit, grid, "response", level, profile=profile)
    bands = fit.predict(whole_grid(design, grid), random=random, interval="confidence", level=level)
    heights = bands[["estimate", "lower", "upper"]].to_numpy().reshape(len(grid.index), -1, 3).mean(1)
    heights = _in_own_units(design, heights)
    columns = {"estimate": heights[:, 0], "lower": heights[:, 1:].min(1), "upper": heights[:, 1:].max(1)}
    test = f"Predictions with {100 * level:g}% Wald intervals, averaged over the levels of other factors."
    return Table(columns, grid.index).about(fit, test=test, notes=design.inestimable)


def _observed(fit: Fit, grid: Grid) -> Floats:
    """The response in its own units, moved to the offset at which the means are taken."""
    model, design = fit.model, fit.model.design
    observed, shift = model.observed(design.y), held_offsets(design, grid) - design.offset[0]
    if model.link is LOG:
        observed = observed * np.exp(shift)
    elif model.link is IDENTITY:
        observed = observed + shift
    return _in_own_units(design, observed)


def _in_own_units(design: Design, response: Floats) -> Floats:
    transform = response_transform(design)
    return transform.inverse(response) if transform else response


def _group_lines(fit: Fit, grid: Grid, name: str, grouping: str, spaced: Any) -> list[Floats]:
    """Each group's predictions over its own range of a predictor, averaged over some of its rows."""
    design = fit.model.design
    rows = pd.DataFrame(dict(design.frame))
    in_offsets = columns_in(design.recipe.offsets, design.frame)
    rows = rows.assign(**{one: np.mean(grid.others[one]) for one in in_offsets if one in grid.others})
    groups, count = rows.groupby(grouping, observed=True), POINTS // 4
    along = spaced(groups[name].min().to_numpy(), groups[name].max().to_numpy(), count, axis=1)
    stride = -(-groups[name].transform("size") // ROWS_OF_A_GROUP)
    kept = groups.cumcount() % stride == 0
    rows, codes = rows[kept], groups.ngroup()[kept].to_numpy()
    new = rows.loc[rows.index.repeat(count)].assign(**{name: along[codes].ravel()})
    predicted = fit.predict(new.reset_index(drop=True), random="groups").to_numpy().reshape(-1, count)
    heights = pd.DataFrame(predicted).groupby(codes).mean().to_numpy()
    return list(np.stack([along, _in_own_units(design, heights)], axis=2))


def _draw_data(ax: Axes, across: Floats, observed: Floats, hue: str, total: int) -> None:
    alpha = float(np.clip(8 / np.sqrt(total), 0.08, 0.6))
    ax.plot(across, observed, "o", color=hue, alpha=alpha, markersize=3.5, mew=0, rasterized=total > 5000)


def _draw_intervals(
    ax: Axes, across: Floats, part: pd.DataFrame, observed: Floats, hue: str, label: str | None
) -> None:
    ax.vlines(across, *_finite_ends(part, observed), color=hue, linewidth=2, zorder=3)
    ax.plot(across, part["estimate"], "o", color=hue, label=label, zorder=3)


def _finite_ends(part: pd.DataFrame, observed: Floats) -> tuple[Floats, Floats]:
    """An endless interval runs off the panel. Matplotlib would leave it out."""
    heights = np.r_[observed, part["estimate"][np.isfinite(part["estimate"])]]
    limits = heights.min() - 10 * np.ptp(heights), heights.max() + 10 * np.ptp(heights)
    return part["lower"].to_numpy().clip(*limits), part["upper"].to_numpy().clip(*limits)


def _response_label(fit: Fit, grid: Grid) -> str:
    design, name = fit.model.design, response_scale(fit).name
    if design.trials is not None or design.response_levels:
        return f"Probability that {name}" if design.response_levels else "Proportion"
    return name + exposure(design, grid)


def _finish(ax: Axes, fit: Fit, grid: Grid, table: pd.DataFrame, observed: Floats, title: str) -> None:
    *by, across = map(_as_text, grid.index.names)
    ax.set(xlabel=across, ylabel=_as_text(_response_label(fit, grid)), title=title)
    # A band that is far wider than the data must not flatten them.
    heights = np.r_[observed, table["estimate"][np.isfinite(table["estimate"])]]
    (low, high), room = ax.get_ylim(), np.ptp(heights)
    if ax.get_yscale() == "linear" and (low < heights.min() - room or high > heights.max() + room):
        ax.set_ylim(max(low, heights.min() - room), min(high, heights.max() + room))
        if heights.min() >= 0 and not (table["lower"] < 0).any():
            ax.set_ylim(bottom=-0.05 * room)
    if by:
        ax.legend(title=by[0], loc="upper left", bbox_to_anchor=(1, 1), alignment="left")
    if fit.separated or not fit.converged:
        fault = "Separation" if fit.separated else "Did not converge"
        ax.text(0.02, 0.98, f"{fault}: print the fit", transform=ax.transAxes, va="top", fontsize=9)
    elif table["estimate"].isna().all():
        raise InputError(
            f"There is no mean to draw. {' '.join(fit.model.design.inestimable)} Name one of those factors "
            "in by=, or choose levels that have data with at=."
        )


def _as_text(label: object) -> str:
    """Matplotlib would read text between dollar signs as mathematics."""
    return label_of(label).replace("$", r"\$")
