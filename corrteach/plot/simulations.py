"""What many simulated data sets give: P-values, null distributions, intervals and rejection rates."""

from collections.abc import Collection, Iterable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.markers import CARETRIGHTBASE, CARETUPBASE
from numpy.typing import ArrayLike
from scipy import special

from corrteach.arguments import check_number
from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.inference.bootstraps import Bootstrap
from corrteach.inference.simulated import TURNS, SimulatedTest, count_extreme
from corrteach.inference.studies import COLUMNS
from corrteach.plot.palette import CYCLE, DATA, HIGHLIGHT, NULL, TRUTH, colour, line_style
from corrteach.surroundings import is_embedded

# A valid method is marked as inflated in about one study in 500.
BY_CHANCE = 0.002
FALSE_POSITIVE_TOP = 0.25
MARKERS = "os^Dv<>ph"


def pvalues(
    ax: Axes,
    values: ArrayLike,
    *,
    alpha: float = 0.05,
    title: str = "",
    colour: str = HIGHLIGHT,
    top: float | None = None,
) -> None:
    """Draw a histogram of P-values, with those below ``alpha`` in colour and their share written out.

    The height is a density, so a valid test of a true null hypothesis follows the dashed line at 1.
    Missing values, from fits that failed, are counted in the legend. Under a slider, give ``top`` to hold the
    y axis still; a bar that runs past it ends in an arrowhead.
    """
    found, missing = _without_missing(values, "P-values")
    if found.min() < 0 or found.max() > 1:
        raise InputError(
            f"P-values lie between 0 and 1, but these run from {found.min():g} to {found.max():g}."
        )
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha}.")
    if top is not None and not 0 < top < np.inf:
        raise InputError(f"top is the upper limit of the y axis, a positive number such as 12, not {top}.")
    below = np.linspace(0, alpha, max(1, round(alpha / 0.05)) + 1)
    above = np.linspace(alpha, 1, max(1, round((1 - alpha) / 0.05)) + 1)
    density, edges = np.histogram(found, np.r_[below, above[1:]], density=True)
    rejected = f"P < {alpha:g}: {np.mean(found < alpha):.1%}{missing}"
    ax.stairs(density, edges, fill=True, color=NULL)
    ax.stairs(density[: len(below) - 1], below, fill=True, color=colour, label=rejected)
    ax.axhline(1, color=TRUTH, linestyle="--", linewidth=1, label="uniform")
    top = max(2, 1.35 * density.max()) if top is None else top
    for middle in ((edges[:-1] + edges[1:]) / 2)[density > top]:
        shade = colour if middle < alpha else NULL
        ax.plot(middle, top, marker=CARETUPBASE, markersize=12, color=shade, clip_on=False, in_layout=False)
    ax.set(xlim=(0, 1), ylim=(0, top), xlabel="P-value", ylabel="Density", title=title)
    ax.legend(loc="upper right")


def null_distribution(
    ax: Axes,
    draws: SimulatedTest | ArrayLike,
    observed: float | None = None,
    *,
    xlabel: str | None = None,
    title: str = "",
    tail: str | None = "upper",
    bins: int = 40,
    colour: str = HIGHLIGHT,
    log: bool = False,
) -> None:
    """Draw a statistic's values under the null hypothesis, with a line at the value observed.

    Give the result of a bootstrap or permutation test, or the draws and the observed value. Draws as extreme
    as that value are in colour: those in the ``"upper"`` or ``"lower"`` tail, those as far from zero for
    ``"both"``, or none for ``None``; a test knows its own tail. The height is a density, so a curve such as
    χ² can be laid over it. ``log`` puts it on a log scale, where a thin tail can be seen.
    """
    if isinstance(draws, SimulatedTest):
        xlabel = draws.name if xlabel is None else xlabel
        observed, tail, draws = draws.statistic, tail and draws.tail, draws.null
    found, missing = _without_missing(draws, "null draws")
    if observed is None or not np.isfinite(observed):
        raise InputError(f"The observed statistic is {observed}. Check that its fit succeeded.")
    counts, edges = np.histogram(found, bins)
    area = len(found) * np.diff(edges)
    ax.stairs(counts / area, edges, fill=True, color=NULL, label=f"{len(found):,} null draws{missing}")
    if tail is not None:
        count = count_extreme(observed, found, tail)
        extreme = found[np.argsort(TURNS[tail](found))[len(found) - count :]]
        heights = np.histogram(extreme, edges)[0] / area
        ax.stairs(heights, edges, fill=True, color=colour, label=f"{count:,} as extreme")
    # The line stops short of the top, which is left to the legend.
    ax.axvline(observed, ymax=0.72, color=TRUTH, linewidth=1.5, label=f"observed: {observed:.3g}")
    xlabel = "Test statistic" if xlabel is None else xlabel
    ax.set(ylim=(0, 1.4 * (counts / area).max()), xlabel=xlabel, ylabel="Density", title=title)
    if log:
        lowest = 0.5 / area[0]  # so that a single draw shows
        ax.set(ylim=(lowest, lowest * (2 * counts.max()) ** 1.4), yscale="log", ylabel="Density (log scale)")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    ax.legend(loc="upper right")


def bootstrap(
    ax: Axes,
    result: Bootstrap,
    name: str,
    *,
    level: float = 0.95,
    xlabel: str | None = None,
    title: str = "",
    bins: int = 40,
    colour: str = HIGHLIGHT,
) -> None:
    """Draw one parameter's bootstrap draws, with the estimate, their mean and the percentile interval.

    A long tail is cut off, and the draws beyond the axis are counted in the legend.
    """
    if not isinstance(result, Bootstrap):
        raise InputError(f"This draws the result of ct.bootstrap, not a {type(result).__name__}.")
    table = result.summary(level)
    if name not in table.index:
        raise InputError(f"The model has no {name!r}. Choose from: {', '.join(table.index[:20])}.")
    row, draws = table.loc[name], result.draws[name].dropna().to_numpy()
    found = _without_missing(draws, f"draws of {name}")[0]
    low, high = np.quantile(found, [0.05, 0.95])
    shown = found[np.abs(found - (low + high) / 2) <= 2.5 * (high - low)] if high > low else found
    counts, edges = np.histogram(shown, bins)
    heights = counts / (len(draws) * np.diff(edges))
    beyond = f" ({len(draws) - len(shown):,} off the axis)" if len(shown) < len(draws) else ""
    ax.stairs(heights, edges, fill=True, color=NULL, label=f"{len(draws):,} refits{beyond}")
    estimate, mean = row["estimate"], row["estimate"] + row["bias"]
    ax.axvline(estimate, ymax=0.68, color=TRUTH, linewidth=1.5, label=f"estimate: {estimate:.3g}")
    ax.axvline(mean, ymax=0.68, color=colour, linewidth=1.5, linestyle="--", label=f"mean: {mean:.3g}")
    limits = np.clip([row["lower"], row["upper"]], edges[0], edges[-1])
    label = f"middle {level:.0%}: {row['lower']:.3g} to {row['upper']:.3g}"
    ax.plot(limits, [0, 0], color=colour, linewidth=4, solid_capstyle="butt", clip_on=False, label=label)
    xlabel = name if xlabel is None else xlabel
    ax.set(ylim=(0, 1.5 * heights.max()), xlabel=xlabel, ylabel="Density", title=title)
    ax.legend(loc="upper right")


def _without_missing(values: ArrayLike, what: str) -> tuple[Floats, str]:
    """The finite values, and a remark for the legend on any others."""
    given = np.asarray(values, dtype=float).ravel()
    found = given[np.isfinite(given)]
    if not found.size:
        raise InputError(
            f"There are no {what} to draw: {given.size} were given, and none is a finite number."
        )
    return found, f" ({given.size - found.size:,} missing)" if found.size < given.size else ""


def intervals(ax: Axes, lower: Floats, upper: Floats, truth: float, *, name: str, shown: int = 40) -> None:
    """Draw the first few intervals, in colour if they miss. The title gives the coverage of them all."""
    covers = (lower <= truth) & (truth <= upper)
    colours = [DATA if covered else HIGHLIGHT for covered in covers[:shown]]
    ax.hlines(np.arange(1, len(colours) + 1), lower[:shown], upper[:shown], colors=colours, linewidth=1.5)
    ax.axvline(truth, color=TRUTH, linewidth=1)
    ax.set(ylabel="Sample", title=f"{name}: {covers.mean():.0%} cover")


def power(
    ax: Axes,
    table: pd.DataFrame,
    x: str | None = None,
    *,
    null: Any = 0,
    inflated: Collection[Any] | None = None,
    xlabel: str | None = None,
    ylabel: str = "Rejection rate",
    title: str = "",
    legend: bool | str = True,
) -> None:
    """Draw each method's power against the grid column ``x``, with its 95% Monte Carlo band.

    The null hypothesis is true where ``x`` equals ``null``. A method that rejects too often there is drawn
    faint, with crosses, and its false-positive rate goes in the legend. Pass ``null=None`` if the null
    hypothesis is nowhere (or everywhere) on the axis, and name such methods in ``inflated`` if you know them.
    The legend is beside the panel, or inside it at a place such as ``legend="upper left"``, or left out.
    """
    x, significance = _axis(table, x), _significance(table)
    at_null = table[table[x] == null]
    too_high = {
        row.method: f"{row.power:.{int(row.power < 0.1)}%}"
        for row in at_null[_above(at_null, significance)].itertuples()
    }
    styles = _distinct_styles(table["method"].unique())
    for (method, rows), marker in zip(table.groupby("method", sort=False), cycle(MARKERS)):
        rows = _in_order(rows, x)
        style: dict[str, Any] = {**styles[method], "marker": marker, "markersize": 4}
        band = 0.18
        if rows["power"].isna().all():
            style |= {"label": f"{method}: no test", "linestyle": "none", "marker": ""}
        elif method in (too_high if inflated is None else inflated):
            fault = f"{too_high.get(method, 'too many')} false positives"
            style.update(label=f"{method}: {fault}", alpha=0.55, linewidth=1, marker="x", markersize=5)
            band = 0.06
        if 0.01 <= (failed := rows["failed"].sum() / rows["n_sims"].sum()) < 1:
            style["label"] += f" ({failed:.0%} failed)"
        ax.fill_between(rows[x], rows["lower"], rows["upper"], color=style["color"], alpha=band, linewidth=0)
        ax.plot(rows[x], rows["power"], **style)
    ax.axhline(significance, color=TRUTH, linestyle="--", linewidth=0.8, label=f"{significance:g} level")
    ax.set(ylim=(0, 1.02), xlabel=x if xlabel is None else xlabel, ylabel=ylabel, title=title)
    if legend:
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if legend is True else {"loc": legend}
        ax.legend(**place)


def power_panels(
    fig: FigureBase, table: pd.DataFrame, x: str | None = None, *, xlabel: str | None = None, **options: Any
) -> list[Axes]:
    """Draw each method's power in a panel of its own, over the others in grey: for curves that overlap.

    The ``options`` are those of ``power``.
    """
    x, methods = _axis(table, x), table.groupby("method", sort=False)
    across = int(np.ceil(np.sqrt(len(methods))))
    down = -(-len(methods) // across)
    panels: list[Axes] = []
    options["legend"] = False
    for place, (_, rows) in enumerate(methods):
        ax = fig.add_subplot(down, across, place + 1)
        for _, other in methods:
            other = _in_order(other, x)
            ax.plot(other[x], other["power"], color=NULL, linewidth=0.7, zorder=1)
        power(ax, rows, x, **options)
        ax.set(xlabel="", ylabel="")
        curve = ax.lines[len(methods)]
        curve.set(alpha=1, linewidth=1.8)
        ax.set_title(str(curve.get_label()).replace(": ", "\n"), fontsize=9.5)
        ax.tick_params(labelleft=place % across == 0, labelbottom=place + across >= len(methods))
        panels.append(ax)
    fig.supxlabel(x if xlabel is None else xlabel, fontsize=10)
    fig.supylabel(options.get("ylabel", "Rejection rate"), fontsize=10)
    return panels


def _in_order(rows: pd.DataFrame, x: str) -> pd.DataFrame:
    return rows.sort_values(x) if pd.api.types.is_numeric_dtype(rows[x]) else rows


def rejection_rates(
    ax: Axes,
    table: pd.DataFrame,
    *,
    null: bool = False,
    inflated: Collection[Any] = (),
    title: str = "",
    top: float | None = None,
) -> None:
    """Draw one bar for each method, from a table of ``ct.power`` with a single grid point.

    Hollow bars mark the methods in ``inflated`` and, if the ``null`` hypothesis is true, those that reject
    it too often. The axis ends at ``top``, and a longer bar ends in an arrowhead. For false positives the
    default is 0.25, which shows 5% against 10%. Otherwise it is 0.2, 0.4 or 1, the least that holds the
    rates; but 1 under a slider, where the scale must not change. On a shared axis it is always 1.
    """
    if _grid(table):
        raise InputError(f"The bars show one grid point, but {_grid(table)[0]} varies. Use ct.plot.power.")
    significance, places = _significance(table), range(len(table))
    shared = len(ax.get_shared_x_axes().get_siblings(ax)) > 1
    if top is None and null and not shared:
        top = max(FALSE_POSITIVE_TOP, min(2 * significance, 1))
    elif top is None:
        highest = 1 if shared or is_embedded() else np.fmax(table["upper"].max(), significance)
        top = min(end for end in (0.2, 0.4, 1.0) if end >= highest)
    check_number("top, the end of the axis,", top, significance, 1)
    hollow = table["method"].isin(inflated) | (null & _above(table, significance))
    colours = [colour(method) for method in table["method"]]
    fills = ["white" if empty else full for empty, full in zip(hollow, colours, strict=True)]
    ax.barh(
        places,
        table["power"].fillna(0).clip(upper=top),
        height=0.7,
        color=fills,
        edgecolor=colours,
        linewidth=1.2,
    )
    ax.hlines(places, *table[["lower", "upper"]].clip(upper=top).T.to_numpy(), color=TRUTH, linewidth=1)
    for place, row, empty in zip(places, table.itertuples(), hollow, strict=True):
        text = "no test" if np.isnan(row.power) else f"{row.power:.0%}{' (inflated)' * empty}"
        end = min(np.fmax(row.upper, significance), top) + 0.015 * top
        if row.power > top:
            ax.plot(top, place, marker=CARETRIGHTBASE, markersize=9, color=colours[place])
            end += 0.05 * top
        if empty and row.lower > 0.6 * top:  # the longer text would run off the panel
            ax.text(min(row.lower, top) - 0.015 * top, place, text, va="center", ha="right", fontsize=9)
        else:
            ax.text(end, place, text, va="center", fontsize=9)
    ax.axvline(significance, color=TRUTH, linestyle="--", linewidth=0.8)
    ax.set_yticks(places, table["method"])
    ax.set_xticks(np.linspace(0, top, 6 if top in (0.25, 0.5) else 5))
    ax.xaxis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
    ax.spines["bottom"].set_bounds(0, top)
    xlabel = f"{'False-positive' if null else 'Rejection'} rate (dashed: {100 * significance:g}%)"
    ax.set(xlim=(0, 1.25 * top), ylim=(len(table) - 0.4, -0.6), xlabel=xlabel, title=title)


def _distinct_styles(methods: Iterable[Any]) -> dict[Any, dict[str, str]]:
    """Each method's own style, unless an earlier one has it: then a colour that no other is using."""
    styles = {method: line_style(method) for method in methods}
    spare = [hue for hue in CYCLE if all(style["color"] != hue for style in styles.values())]
    seen = set()
    for style in styles.values():
        if (style["color"], style["linestyle"]) in seen and spare:
            style["color"] = spare.pop(0)
        seen.add((style["color"], style["linestyle"]))
    return styles


def _significance(table: pd.DataFrame) -> float:
    return table.attrs.get("significance", 0.05)


def _above(table: pd.DataFrame, significance: float) -> Any:
    """Whether each rate is above the significance level by more than chance."""
    tested = (table["n_sims"] - table["failed"]).to_numpy()
    rejected = np.rint(table["power"].fillna(0).to_numpy() * tested)
    # The binomial knows nothing of the luck of a pooled null distribution, which the standard error includes.
    clear = (table["power"] - significance > 2 * table["se"]).to_numpy()
    return clear & (special.betainc(rejected, tested - rejected + 1, significance) < BY_CHANCE)


def _grid(table: pd.DataFrame) -> list[str]:
    """The grid columns that vary."""
    if not (isinstance(table, pd.DataFrame) and set(COLUMNS) <= set(table.columns) and len(table)):
        raise InputError(f"This needs rows of the table that ct.power returns, with {', '.join(COLUMNS)}.")
    before = table.columns[: table.columns.get_loc("method")]
    return [name for name in before if table[name].astype(str).nunique() > 1]


def _axis(table: pd.DataFrame, x: str | None) -> str:
    varying = _grid(table)
    if x is None and not varying:
        raise InputError("Nothing varies in this table, so there is no curve. Use ct.plot.rejection_rates.")
    x = varying[0] if x is None else x
    if x not in table.columns:
        raise InputError(f"The table has no column {x!r}. Its grid varies {', '.join(varying) or 'nothing'}.")
    if table.duplicated([x, "method"]).any():
        other = next((name for name in varying if name != x), "method")
        raise InputError(
            f"A method has several rows for one value of {x}. Draw one value of {other} in each panel: "
            f'for ax, (value, rows) in zip(axes, table.groupby("{other}")).'
        )
    return x
