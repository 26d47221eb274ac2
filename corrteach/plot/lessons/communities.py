"""Drawings for chapter 4: species × site tables with their trees, and the random terms that make them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from corrteach.arguments import generator, one_or_many
from corrteach.arrays import Floats, Ints, Seed
from corrteach.design.columns import as_table, no_such_column
from corrteach.errors import InputError
from corrteach.models.parts.community import Repulsion, community_design
from corrteach.models.parts.random_effects import RandomEffects
from corrteach.models.results import Fit
from corrteach.plot import matrices, trees
from corrteach.plot.palette import BLUE, DATA, NULL, TRUTH
from corrteach.solvers.parameters import Truth
from corrteach.trees import Tree, as_tree, is_tree, match_tips

TREE_DEPTH = 0.3  # as a fraction of the table
MOST_NAMED = 40
FINEST = 100  # cells, about as many as a panel has pixels
MOST_MATRIX_ROWS = 900


@dataclass(frozen=True)
class Margin:
    """The species or the sites, in the order drawn. `places` has one entry for each row of the data."""

    name: str
    labels: list[str]
    places: Ints
    tree: Tree | None

    @classmethod
    def of(cls, table: Mapping[str, Any], name: str, source: Any, order: str | None = None) -> "Margin":
        """In the order of a tree, of the means of the column `order`, or of the names (s2 before s10)."""
        column = pd.Series(_column(table, name))
        if column.hasnans:
            raise InputError(f"{name} is missing in some rows. Leave those out.")
        codes, levels = pd.factorize(column, sort=isinstance(column.dtype, pd.CategoricalDtype))
        tree, key = None, np.arange(len(levels))
        if order is not None:
            key = pd.Series(_numbers(table, order)).groupby(codes).mean().to_numpy()
        elif is_tree(source):
            whole = as_tree(source)
            kept, tips = np.unique(match_tips(whole.tips, levels), return_inverse=True)
            tree = whole if len(kept) == whole.n_tips else whole.take(kept)
            key = np.argsort(tree.drawing_order)[tips]
        elif column.dtype.kind in "biuf":
            key = np.asarray(levels)
        elif not isinstance(column.dtype, pd.CategoricalDtype):
            key = np.array([re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(one)) for one in levels])
        _, first, rank = np.unique(key, return_index=True, return_inverse=True)
        if tree is None:  # ties keep places of their own
            first = np.argsort(key, kind="stable")
            rank = np.argsort(first)
        labels = [trees.plain_name(str(levels[j])) for j in first]
        return cls(name if order is None else f"{name}, by {order}", labels, rank[codes], tree)


def community(
    ax: Axes,
    data: Any,
    value: str | ArrayLike,
    cov: Mapping[str, Any] | None = None,
    *,
    rows: str = "sp",
    columns: str = "site",
    order: str | None = None,
    limit: float | None = None,
    labels: bool = True,
    title: str = "",
    colourbar: bool = True,
) -> AxesImage:
    """Draw a long table as species × sites, with the trees in ``cov`` along its margins.

    ``value`` is a column, or a number for each row, such as a simulated response. Zero is white, positive
    blue and negative orange, darkest at ``limit``: fix that under a slider. A cell with no row is grey, and
    one with several shows their mean. ``order`` sorts the sites by a column, such as an environment.
    ``labels=False`` leaves out the names, which is quicker.
    """
    table, sources = as_table(data), cov or {}
    values = _numbers(table, value) if isinstance(value, str) else np.asarray(value, float).ravel()
    if len(values) != len(table) or not len(table):
        raise InputError(
            f"There are {len(values):,} values for the table's {len(table):,} rows. Give one each."
        )
    species = Margin.of(table, rows, sources.get(rows))
    sites = Margin.of(table, columns, sources.get(columns), order)
    image = draw_table(ax, values, species, sites, limit)
    ax.set_title(title)
    for axis, margin in ((ax.yaxis, species), (ax.xaxis, sites)):
        axis.set_label_text(margin.name)
        if labels and len(margin.labels) <= MOST_NAMED:
            axis.set_ticks(range(len(margin.labels)), margin.labels)
            axis.set_tick_params(length=0, labelsize=np.clip(150 / len(margin.labels), 5, 9))
    # With no names beside it, a label on the right would seem to be the colour bar's.
    ax.yaxis.set_label_position("right" if species.tree and len(ax.get_yticks()) else "left")
    ax.tick_params(labelleft=not species.tree, labelright=bool(species.tree))
    if sum(map(len, sites.labels)) > 24:
        ax.tick_params(axis="x", labelrotation=90)
    if colourbar:
        key: dict[str, Any] = {"shrink": 0.8, "pad": 0.02}
        cells: Floats = np.ma.asarray(image.get_array()).compressed()
        if image.get_clim() == (0, 1) and np.isin(cells, (0, 1)).all():  # absent or present
            key |= {"boundaries": [-0.5, 0.5, 1.5], "ticks": [0, 1], "shrink": 0.2, "aspect": 4}
        matrices.colour_bar(ax, image, value if isinstance(value, str) and value != title else "", **key)
    return image


def draw_table(ax: Axes, values: Floats, species: Margin, sites: Margin, limit: float | None) -> AxesImage:
    """The trees share the table's axes, since each further axes would slow a slider."""
    height, width = len(species.labels), len(sites.labels)
    seen = np.isfinite(values)
    cells = (species.places * width + sites.places)[seen]
    counts = np.bincount(cells, minlength=height * width)
    means = np.bincount(cells, values[seen], height * width) / np.where(counts, counts, np.nan)
    left, top = -0.5, -0.5
    if species.tree:
        left -= TREE_DEPTH * width
        lines = trees.tree(ax, species.tree, labels=False)
        start, end = ax.get_xlim()
        moved = Affine2D().translate(-start, 0).scale((-0.5 - left) / (end - start), 1).translate(left, 0)
        lines.set(transform=moved + ax.transData, linewidth=min(1.0, 40 / height))
    if sites.tree:
        top -= TREE_DEPTH * height
        lines = trees.tree(ax, sites.tree, labels=False, root="top")
        end, start = ax.get_ylim()
        moved = Affine2D().translate(0, -start).scale(1, (-0.5 - top) / (end - start)).translate(0, top)
        lines.set(transform=moved + ax.transData, linewidth=min(1.0, 40 / width))
    darkest = limit or np.abs(means[counts > 0]).max(initial=0) or 1.0
    image = matrices.shade(ax, means.reshape(height, width), darkest, aspect="auto")
    averaged_if_fine(image, max(height, width))
    ax.add_artist(Rectangle((-0.5, -0.5), width, height, fill=False, color=DATA, lw=0.8, clip_on=False))
    ax.set(xlim=(left, width - 0.5), ylim=(height - 0.5, top), xticks=[], yticks=[], frame_on=False)
    return image


def averaged_if_fine(image: AxesImage, cells: int) -> None:
    """With more cells than pixels, picking the nearest would draw patterns that are not there."""
    if cells > FINEST:
        image.set(interpolation="hanning", interpolation_stage="rgba")


def _column(table: Any, name: str) -> Any:
    if name not in table:
        raise no_such_column(name, [str(known) for known in table])
    return table[name]


def _numbers(table: Any, name: str) -> Floats:
    column = pd.Series(_column(table, name))
    if column.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, but holds {column.dtype}.")
    return column.to_numpy(float, na_value=np.nan)


def random_terms(
    fig: FigureBase,
    model: Fit | str,
    data: Any = None,
    cov: Mapping[str, Any] | None = None,
    *,
    repulsion: Repulsion = False,
    variances: Mapping[str, float] | None = None,
    terms: Sequence[str] | None = None,
    rows: str | None = None,
    columns: str | None = None,
    order: str | None = None,
    vmax: float | None = None,
    limit: float | None = None,
    seed: Seed = None,
) -> dict[str, tuple[Axes, Axes]]:
    """Draw each random term as its covariance matrix, above a table simulated from that term alone.

    ``model`` is a fit, or a formula of ``pglmm`` (it needs no response) with its ``data``, ``cov`` and
    ``repulsion``. ``variances`` replaces the fit's estimates, or the formula's 1s, by name. ``terms`` picks
    the panels, and may include "residual". The matrix runs through the species of one site after another,
    and stops after the first few sites of a large table.

    Each panel has its own colour scale unless ``vmax`` (matrices) and ``limit`` (tables) fix the darkest
    values, as they should under a slider. ``rows``, ``columns`` and ``order`` are as in ``community``.
    """
    random, table, sources, known, repelled = _parts(model, data, cov, repulsion)
    shown = [key for key in known if key != "residual"] if terms is None else _checked(terms, known)
    sizes = known | dict(zip(_checked(variances or {}, known), (variances or {}).values(), strict=True))
    if not shown or not all(0 <= size < np.inf for size in sizes.values()):
        raise InputError("Show at least one term, and give each variance as a number, 0 or more.")
    rows, columns = _two_sides(random, table, sources, rows, columns)
    species = Margin.of(table, rows, sources.get(rows))
    sites = Margin.of(table, columns, sources.get(columns), order)

    # Data set j has only the jth term, so a term's picture does not depend on which others are shown.
    alone = dict(zip(sizes, np.diag(list(sizes.values())), strict=True))
    rng, truth = generator(seed), Truth(np.empty((1, 0)), alone, defaultdict(lambda: np.zeros(1)))
    drawn = dict(zip(sizes, random.draw(rng, len(sizes), truth), strict=True))
    drawn["residual"] = rng.normal(0, np.sqrt(sizes["residual"]), len(species.places))
    chosen, caption = _matrix_rows(species, sites)
    blocks = np.flatnonzero(np.diff(sites.places[chosen])) + 0.5

    bands = 1 if len(shown) <= 5 else -(-len(shown) // 4)
    across = -(-len(shown) // bands)
    grid, panels = fig.add_gridspec(2 * bands, across), {}
    for j, key in enumerate(shown):
        band, place = divmod(j, across)
        above, below = (fig.add_subplot(grid[2 * band + k, place]) for k in (0, 1))
        panels[key] = above, below
        title = key if key == "residual" else f"({key})".replace("$", r"\$")
        matrix = sizes[key] * _pattern(random, key, chosen)
        averaged_if_fine(matrices.covariance(above, matrix, vmax=vmax, numbers=False), len(matrix))
        kind = "repulsion, " if key in repelled else ""
        above.set_title(f"{title}\n{kind}SD {np.sqrt(sizes[key]):.2g}", fontsize=9.5)
        if len(blocks) < 8:
            ends = np.tile([-0.5, len(chosen) - 0.5, np.nan], len(blocks))
            rules = np.repeat(blocks, 3)
            above.plot([*ends, *rules], [*rules, *ends], color=NULL, lw=0.6, scalex=False, scaley=False)
        image = draw_table(below, drawn[key], species, sites, limit)
        matrices.colour_bar(below, image, inset=matrices.BESIDE)
        below.set_box_aspect(1)
        above.set_xlabel(caption, fontsize=8)
        below.set_xlabel(sites.name, fontsize=8)
        if not place:
            above.set_ylabel("covariance", fontsize=9)
            below.set_ylabel(f"simulated alone\n{species.name}", fontsize=9)
    return panels


def _parts(
    model: Fit | str, data: Any, cov: Mapping[str, Any] | None, repulsion: Repulsion
) -> tuple[RandomEffects, Any, Mapping[str, Any], dict[str, float], set[str]]:
    """The random part, the columns of its rows, the trees, the variances and the terms of repulsion."""
    if isinstance(model, Fit) and (fitted := model.model.at(model.estimates)).random:
        known = {key: float(model.variances.get(key, 0.0)) for key in (*fitted.random.levels, "residual")}
        table = fitted.design.frame if data is None else as_table(data).iloc[fitted.design.positions]
        sources = cov or {name: one.tree for name, one in fitted.random.related.items()}
        return (
            fitted.random,
            table,
            sources,
            known,
            {key for key, _ in getattr(fitted.random, "repelled", ())},
        )
    if not isinstance(model, str) or data is None:
        raise InputError(
            "Give a fitted model with random terms, or a formula and a table of species and sites."
        )
    table, right = as_table(data), model.rpartition("~")[2]
    used = {
        column: source for column, source in (cov or {}).items() if f"{column}__" in right.replace("`", "")
    }
    design, random, _ = community_design(
        f"no_response ~ {right}", table.assign(no_response=0.0), used, repulsion, "refuse"
    )
    known = dict.fromkeys((*random.levels, "residual"), 1.0)
    return random, table.iloc[design.positions], cov or {}, known, {key for key, _ in random.repelled}


def _two_sides(
    random: RandomEffects, table: Any, sources: Mapping[str, Any], rows: str | None, columns: str | None
) -> tuple[str, str]:
    """Unless told, the species are "sp" or the first column with a tree, and the sites "site" or the next."""
    groups = [part.column for term in random.terms for part in term.parts]
    rows = rows or next(name for name in ("sp", *sources, *groups) if name in table and name != columns)
    columns = columns or next((name for name in ("site", *groups) if name in table and name != rows), None)
    if columns is None:
        raise InputError(f"The terms use only {rows}. Give the table as data=, and its sites as columns=.")
    return rows, columns


def _checked(keys: Any, known: Mapping[str, float]) -> list[str]:
    spellings = {f"({key})".replace(" ", ""): key for key in known} | {key: key for key in known}
    checked = []
    for key in one_or_many(keys):
        found = spellings.get(key) or spellings.get(str(key).replace(" ", ""))
        if found is None:
            raise InputError(f"The model has no term {key!r}. Its terms are: {', '.join(known)}.")
        checked.append(found)
    return checked


def _matrix_rows(species: Margin, sites: Margin) -> tuple[Ints, str]:
    """The data's rows in the matrix, site by site, and a caption. A large table shows its first sites."""
    order = np.lexsort((species.places, sites.places))
    count = max(3, FINEST // len(species.labels))
    first = order[sites.places[order] < count]
    if len(first) > MOST_MATRIX_ROWS:
        return first[:MOST_MATRIX_ROWS], f"the first {MOST_MATRIX_ROWS} rows"
    part = f"\n(first {count} of {len(sites.labels):,})" * (len(first) < len(order))
    return first, f"{species.name} within {sites.name}{part}"


def _pattern(random: RandomEffects, key: str, rows: Ints) -> Floats:
    """The covariance of these rows under one term of variance 1."""
    pattern = np.eye(len(rows))
    for term, relatives in zip(random.terms, random.relatives, strict=True):
        for name, values in zip(term.names, term.values[0, rows].T, strict=True):
            if f"{name}|{term.group}" == key:
                pattern = np.outer(values, values)
                for part, related in zip(term.parts, relatives, strict=True):
                    codes = part.codes[rows]
                    pattern *= related.matrix[np.ix_(codes, codes)] if related else codes[:, None] == codes
    return pattern


def standard_deviations(
    ax: Axes,
    variances: Fit | Mapping[str, float] | pd.Series,
    truth: Mapping[str, float] | None = None,
    *,
    limit: float | None = None,
    title: str = "",
) -> None:
    """Draw a bar for the SD of each of a fit's ``variances``, with the ``@`` terms in colour.

    Given the fit itself, a bar is the SD that its term adds to a cell of the table. Only then can the bars
    be compared, since a tree's matrix or a slope's predictor multiplies the estimate.

    ``truth`` gives true variances by the same names, which are marked on the bars. ``limit`` ends the axis:
    fix it under a slider.
    """
    weights: defaultdict[str, float] = defaultdict(lambda: 1.0)
    xlabel = "Fitted SD"
    if isinstance(variances, Fit):
        weights.update(_mean_diagonals(variances))
        variances, xlabel = variances.variances, "SD added to a cell"
    sizes = pd.Series({name: np.sqrt(weights[name] * size) for name, size in variances.items()}, dtype=float)
    names = list(sizes.index)
    ax.barh(range(len(names)), sizes, height=0.7, color=[BLUE if "@" in name else NULL for name in names])
    if truth:
        places = [names.index(name) for name in truth]
        marks = np.sqrt([weights[name] * size for name, size in truth.items()])
        ax.plot(marks, places, "D", color=TRUTH, markersize=4, clip_on=False)
    ax.set_yticks(range(len(names)), names)
    xlabel += " (◆ truth)" if truth else ""
    ax.set(xlim=(0, limit), ylim=(len(names) - 0.4, -0.6), xlabel=xlabel, title=title)


def _mean_diagonals(fit: Fit) -> dict[str, float]:
    """The variance of a row, on average, under each term of variance 1."""
    random, _, _, known, _ = _parts(fit, None, None, False)
    count = len(fit.model.design.positions)
    blocks = np.array_split(np.arange(count), -(-count // FINEST))  # the whole matrix could be huge
    return {key: sum(np.trace(_pattern(random, key, rows)) for rows in blocks) / count for key in known}
