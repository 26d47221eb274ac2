"""A tree, and what evolves on it: with matplotlib, quickly enough for a slider, or with toytree."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize, to_hex
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy
from numpy.typing import ArrayLike

from corrteach.arguments import choose
from corrteach.arrays import Floats
from corrteach.design.columns import for_pandas
from corrteach.design.factors import factor_of
from corrteach.errors import InputError
from corrteach.plot.canvas import figure
from corrteach.plot.matrices import BELOW, POSITIVE, colour_bar, covariance
from corrteach.plot.palette import CYCLE, DATA, NULL
from corrteach.trees import Paths, Tree, as_tree, match_tips, shared_paths
from corrteach.trees.evolution import brownian_nodes, tip_values

TRAIT_SHADES = matplotlib.colormaps["viridis"]
MOST_LABELLED = 40
# Where the labels go for each side that the root can be on: their offset in points, and their alignment.
LABEL_PLACES: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "left": ((3, 0), {"ha": "left", "va": "center_baseline"}),
    "right": ((-3, 0), {"ha": "right", "va": "center_baseline"}),
    "top": ((0, -3), {"ha": "center", "va": "top", "rotation": 90}),
    "bottom": ((0, 3), {"ha": "center", "va": "bottom", "rotation": 90}),
}
MOST_MATRIX_TIPS = 100
MOST_NAMED_STILL = 120  # tips, in a figure as tall as they need


def tree(
    ax: Axes,
    tree: Tree,
    *,
    trait: ArrayLike | Paths | None = None,
    labels: bool | None = None,
    root: str = "left",
    colour: str = DATA,
    limits: tuple[float, float] | None = None,
    scale: bool = False,
    title: str = "",
    colourbar: bool | str = True,
) -> LineCollection:
    """Draw a tree, with its tips at 0, 1, 2, ... in ``tree.drawing_order``, like the rows of an image.

    ``root`` is the side that the root is on: "left" suits the rows of a table and "top" its columns. Tips are
    named if there are up to 40, unless ``labels`` says otherwise. ``scale`` adds an axis of distance. A tree
    without branch lengths is drawn with Grafen's.

    ``trait`` colours the branches. It holds values for the tips, whose ancestors are then estimated, or it is
    the result of ``simulate_paths``. ``limits`` are the values at the ends of the colour scale: fix them
    under a slider. ``colourbar`` is the label of the key below the tree, or False for none.

    A ``trait`` of text or categories, such as diet, colours each tip and each clade whose tips all agree.
    Other branches are grey: no ancestors are estimated.
    """
    tree, root = drawable(tree), choose("root", root, LABEL_PLACES)
    if states := States.of(tree, trait):
        lines = _draw_branches(ax, tree, labels=labels, root=root, scale=scale, title=title)
        width = 1.5 * np.ravel(lines.get_linewidth())[0]
        lines.set(color=states.colours[:-1], linewidth=width)
        x, y = np.transpose([branch[-1] for branch in lines.get_segments()[: tree.n_tips]])
        # A tip's branch may be too short to show its colour.
        ax.scatter(x, y, s=(2.2 * width) ** 2, c=states.colours[: tree.n_tips], linewidths=0, zorder=3)
        if colourbar:
            label = _trait_name(trait) if colourbar is True else colourbar
            states.legend(ax, label, below=root != "top" and not (scale and root in ("left", "right")))
        return lines
    depth, row, above = tree.depth, node_rows(tree), tree.parent[:-1]
    # A branch is an upright from its parent's row, then a run in as many pieces as its colours need.
    pieces = 1 if trait is None else int(np.clip(600 // tree.n_nodes, 1, 8))
    along = np.append(0, np.linspace(0, 1, pieces + 1))
    points = np.empty((tree.n_nodes - 1, pieces + 2, 2))
    points[..., 0] = depth[above, None] + along * tree.length[:-1, None]
    points[..., 1] = row[:-1, None]
    points[:, 0, 1] = row[above]
    upright = root in ("top", "bottom")
    points = points[..., ::-1] if upright else points

    width = float(np.clip(60 / tree.n_tips, 0.4, 1.5)) * (1 if trait is None else 2)
    lines = LineCollection([], linewidths=width, capstyle="projecting", joinstyle="miter")
    if trait is None:
        lines.set(segments=points, color=colour)
    else:
        value = node_values(tree, trait)
        progress = np.append(0, np.linspace(1, 0, pieces)[::-1])
        shade = value[above, None] + np.outer(value[:-1] - value[above], progress)
        lines.set_antialiased(False)  # or the joints between pieces show
        segments = np.stack([points[:, :-1], points[:, 1:]], axis=2).reshape(-1, 2, 2)
        lines.set(segments=segments, array=shade.ravel(), cmap=TRAIT_SHADES, norm=trait_norm(value, limits))
    ax.add_collection(lines, autolim=False)

    margin = 0.02 * (np.ptp(depth) or 1.0)
    span, rows = (depth.min() - margin, depth.max() + margin), (-0.5, tree.n_tips - 0.5)
    span = span[::-1] if root in ("right", "top") else span
    ax.set(xlim=rows if upright else span, ylim=span if upright else rows[::-1], title=title)
    if scale:
        distance, across = (ax.yaxis, ax.xaxis) if upright else (ax.xaxis, ax.yaxis)
        distance.set_label_text("distance from the root")
        across.set_ticks([])
        ax.spines[:].set_visible(False)
        ax.spines["left" if upright else "bottom"].set_visible(True)
    else:
        ax.set(xticks=[], yticks=[], frame_on=False)  # with the axes off, a caller could not label them
    if tree.n_tips <= MOST_LABELLED if labels is None else labels:
        tips = np.column_stack([tree.heights, row[: tree.n_tips]])
        name_tips(ax, tree.tips, tips[:, ::-1] if upright else tips, root)
    if trait is not None and colourbar:
        label = _trait_name(trait) if colourbar is True else colourbar
        if upright or scale:  # names or an axis are in the way, so the panel must make room
            colour_bar(ax, lines, label, location="bottom", shrink=0.8, pad=0.02)
        else:
            colour_bar(ax, lines, label, inset=BELOW, orientation="horizontal")
    return lines


_draw_branches = tree  # for the functions below, in which `tree` names an argument


def drawable(tree: Tree) -> Tree:
    tree = as_tree(tree)
    return tree.grafen() if np.isnan(tree.length).any() else tree


def node_rows(tree: Tree) -> Floats:
    """A tip's place in drawing order; for an inner node, halfway between its outermost children."""
    row = tree.clade_start.astype(float).tolist()
    for node, children in enumerate(tree.children[tree.n_tips :], tree.n_tips):
        row[node] = (row[children[0]] + row[children[-1]]) / 2
    return np.array(row)


def node_values(tree: Tree, trait: ArrayLike | Paths) -> Floats:
    if not isinstance(trait, Paths):
        return brownian_nodes(tree, trait)[0]
    if trait.tree.tips != tree.tips or not np.array_equal(trait.tree.parent, tree.parent):
        raise InputError("These paths were simulated on another tree. Draw them on their own, paths.tree.")
    return trait.at_nodes


@dataclass(frozen=True)
class States:
    """A categorical trait: the colour of each of its levels, and of each node."""

    key: dict[str, str]
    colours: list[str]

    @classmethod
    def of(cls, tree: Tree, trait: Any) -> "States | None":
        """None for a trait of numbers."""
        if trait is None or isinstance(trait, Paths) or np.ndim(trait) > 1:
            return None
        values = pd.Series(for_pandas(trait))
        if pd.api.types.infer_dtype(values) not in ("string", "categorical"):
            return None
        if hasattr(trait, "items"):
            values = values.iloc[match_tips(values.index, tree.tips, source="the trait")]
        elif len(values) != tree.n_tips:
            raise InputError(f"The tree has {tree.n_tips} tips but the trait has {len(values)} values.")
        factor = factor_of(values.array)
        factor.check_spelling(_trait_name(trait))
        used = np.unique(factor.codes[factor.codes >= 0])
        if len(used) > len(CYCLE):
            raise InputError(
                f"The trait has {len(used)} categories, and only {len(CYCLE)} colours can be told apart. "
                "Merge the rare ones."
            )
        hues = dict(zip(used.tolist(), CYCLE, strict=False))
        colours = [hues.get(code, NULL) for code in factor.codes.tolist()]
        for children in tree.children[tree.n_tips :]:
            below = {colours[child] for child in children}
            colours.append(below.pop() if len(below) == 1 else NULL)
        return cls({factor.labels()[code]: hue for code, hue in hues.items()}, colours)

    def legend(self, ax: Axes, title: str, *, below: bool) -> None:
        """Below the tree, or else to its left."""
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 3}
        place = place if below else {"loc": "upper right", "bbox_to_anchor": (0, 1)}
        patches = [Patch(color=hue) for hue in self.key.values()]
        ax.legend(patches, list(map(plain_name, self.key)), title=title, handlelength=1, **place)


def _trait_name(trait: object) -> str:
    return plain_name(str(getattr(trait, "name", None) or "trait"))


def trait_norm(values: Floats, limits: tuple[float, float] | None) -> Normalize:
    return Normalize(*((values.min(), values.max()) if limits is None else limits))


def name_tips(ax: Axes, names: Sequence[str], points: Floats, root: str) -> None:
    (right, up), alignment = LABEL_PLACES[root]
    beside = offset_copy(ax.transData, ax.get_figure(), right, up, units="points")  # type: ignore[arg-type]
    size = np.clip(190 / len(names), 5, 9)
    for name, (x, y) in zip(names, points, strict=True):
        ax.text(x, y, plain_name(name), transform=beside, fontsize=size, **alignment)


def plain_name(name: str) -> str:
    """A name as it is shown. Matplotlib would read text between dollar signs as mathematics."""
    return name.replace("_", " ").replace("$", r"\$")


def tree_and_matrix(
    fig: FigureBase,
    tree: Tree,
    matrix: ArrayLike | None = None,
    *,
    trait: ArrayLike | Paths | None = None,
    limits: tuple[float, float] | None = None,
    labels: bool = True,
    titles: Sequence[str] = ("Tree", "Covariance", "Trait"),
    **options: Any,
) -> list[Axes]:
    """Draw a tree beside its covariance matrix, each row level with its tip, and return the panels.

    ``matrix`` replaces the tree's own: a labelled DataFrame, or an array in the order of ``tree.tips``. A
    ``trait`` colours the branches; one of numbers gets a third panel, whose range is ``limits``. Other
    ``options``, such as ``vmax`` and ``numbers``, go to ``covariance``. For two trees in one figure, pass
    subfigures.
    """
    values = in_drawing_order(as_tree(tree), matrix)
    tree = drawable(tree)
    has_values = trait is not None and not States.of(tree, trait)
    widths = [0.75, 1.0, 0.55] if has_values else [0.75, 1.0]
    axes = list(fig.subplots(1, len(widths), width_ratios=widths))
    _draw_branches(axes[0], tree, trait=trait, limits=limits, labels=False)
    names = [plain_name(tree.tips[tip]) for tip in tree.drawing_order] if labels else None
    covariance(axes[1], values, names, **options)
    axes[1].set_xticks([])
    if has_values:
        at_tips = trait.at_tips if isinstance(trait, Paths) else tip_values(tree, trait)
        _trait_panel(axes[2], at_tips[tree.drawing_order], limits)
    for ax, width in zip(axes, widths, strict=True):
        # The matrix is square, so the others must shrink as it does to keep their rows level with it.
        ax.set_box_aspect(1 / width)
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    return axes


def in_drawing_order(tree: Tree, matrix: ArrayLike | None) -> Floats:
    values = shared_paths(tree) if matrix is None else np.asarray(matrix, dtype=float)
    rows = columns = tree.drawing_order
    if isinstance(matrix, pd.DataFrame):
        rows, columns = (match_tips(axis, tree.tips, source="the matrix")[rows] for axis in matrix.axes)
    elif values.shape != (tree.n_tips, tree.n_tips):
        raise InputError(f"The tree has {tree.n_tips} tips but the matrix has shape {values.shape}.")
    return values[np.ix_(rows, columns)]


def _trait_panel(ax: Axes, values: Floats, limits: tuple[float, float] | None) -> None:
    rows, centre = np.arange(len(values)), values.mean() if limits is None else np.mean(limits)
    ax.hlines(rows, centre, values, color=NULL, linewidth=0.8)
    size = np.clip(600 / len(values), 4, 30)
    ax.scatter(values, rows, s=size, c=values, cmap=TRAIT_SHADES, norm=trait_norm(values, limits), zorder=3)
    ax.margins(x=0.1)
    ax.set(xlim=limits, ylim=(len(values) - 0.5, -0.5), yticks=[], xlabel="value")
    ax.locator_params(axis="x", nbins=4)
    ax.spines["left"].set_visible(False)


def draw(
    tree: Tree, *, trait: ArrayLike | Paths | None = None, matrix: bool = False, alt: str = "", **style: Any
) -> Any:
    """Draw a tree with toytree, as a canvas that a notebook shows when it ends a cell.

    ``trait`` colours the branches, and ``matrix=True`` puts the covariance matrix beside the tips. ``alt``
    describes the picture to a reader who cannot see it, and ``style`` goes to toytree's own ``draw``. This is
    too slow for a slider: use ``tree`` or ``tree_and_matrix`` there. Where toytree cannot be imported, as in
    a browser, they draw this picture too, and it is shown at once. So they do for a categorical trait.
    """
    alt = alt or f"A tree of {as_tree(tree).n_tips} tips"
    if States.of(as_tree(tree), trait):
        if style:
            raise InputError(f"A categorical trait is drawn without toytree. Leave out {min(style)}=.")
        return _draw_without_toytree(tree, trait, matrix, alt)
    try:
        import toyplot
        import toytree  # noqa: F401
    except ImportError as error:
        if style:
            raise InputError(
                f"toytree cannot be imported here. Leave out its option {min(style)}=."
            ) from error
        return _draw_without_toytree(tree, trait, matrix, alt)

    class Canvas(toyplot.Canvas):
        def _repr_html_(self) -> str:
            return f'<div role="img" aria-label="{html.escape(alt)}">{super()._repr_html_()}</div>'

        def _repr_png_(self) -> None:
            """A notebook asks for every format, and toyplot's PNG fails without Ghostscript."""

    if matrix and as_tree(tree).n_tips > MOST_MATRIX_TIPS:
        raise InputError("toytree can draw the matrix of up to 100 tips. Use tree_and_matrix for more.")
    values = in_drawing_order(as_tree(tree), None) if matrix else None
    tree = drawable(tree)
    toy, n = tree.to_toytree(), tree.n_tips
    # toyplot reads its text as markup.
    defaults: dict[str, Any] = {
        "tip_labels": [html.escape(t.replace("_", " ")) for t in toy.get_tip_labels()]
    }
    if trait is not None:
        value = node_values(tree, trait)
        shades = TRAIT_SHADES(trait_norm(value, None)(value))
        ours = np.zeros(tree.n_nodes, dtype=int)
        ours[:n] = tree.drawing_order[::-1]
        for node in range(tree.n_nodes - 1):
            ours[toy[node].up.idx] = tree.parent[ours[node]]
        defaults |= {"edge_colors": [to_hex(shade) for shade in shades[ours]], "edge_widths": 4}

    side, border = int(np.clip(18 * n, 240, 1300)), 20
    width = 280 + 7 * min(max(map(len, tree.tips)), 40)
    canvas = Canvas(
        width + matrix * (side + border) + 2 * border, side + 2 * border + 80 * (trait is not None or matrix)
    )
    canvas.style = {"background-color": "white"}

    def panel(left: int, width: int) -> Any:
        bounds = (left, left + width, border, border + side)
        return canvas.cartesian(bounds=bounds, padding=0, show=False, ymin=-0.5, ymax=n - 0.5)

    def key(left: int, shades: Colormap, low: float, high: float, label: str) -> None:
        palette = toyplot.color.Palette([to_hex(shade) for shade in shades(np.linspace(0, 1, 32))])
        colours = toyplot.color.LinearMap(palette, domain_min=low, domain_max=high)
        level = side + border + 35
        ends = {"x1": left + 10, "x2": left + 210, "y1": level, "y2": level}
        canvas.color_scale(colours, **ends, label=html.escape(label))

    toy.draw(axes=panel(border, width), padding=0, **(defaults | style))
    if trait is not None:
        key(border, TRAIT_SHADES, value.min(), value.max(), _trait_name(trait))
    if values is not None:
        rows, columns = np.indices((n, n)).reshape(2, -1)
        panel(2 * border + width, side).rectangle(
            *(columns, columns + 1, n - rows - 1.5, n - rows - 0.5),
            color=[to_hex(shade) for shade in POSITIVE(values.ravel() / (values.max() or 1.0))],
            title=[f"{value:.3g}" for value in values.flat],
            style={"stroke": "#DDDDDD", "stroke-width": 0.5},
        )
        key(2 * border + width, POSITIVE, 0, values.max() or 1.0, "covariance")
    return canvas


def _draw_without_toytree(tree: Tree, trait: ArrayLike | Paths | None, matrix: bool, alt: str) -> None:
    height = float(np.clip(0.16 * as_tree(tree).n_tips, 3, 12))
    with figure(alt, (7.5, height)) as fig:
        if matrix:
            tree_and_matrix(fig, tree, trait=trait)
        else:
            _draw_branches(fig.subplots(), tree, trait=trait, labels=as_tree(tree).n_tips <= MOST_NAMED_STILL)
