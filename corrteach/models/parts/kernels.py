"""`spatial` and `ou`: correlations that fade with distance, at a rate that the model estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from corrteach import trees
from corrteach.arguments import check_flag, choose, listing
from corrteach.errors import InputError
from corrteach.models.parts.correlation import KERNELS, Correlation, column_names
from corrteach.solvers.covariance.dense import MOST_POOLS
from corrteach.solvers.parameters import Decay
from corrteach.trees.names import tidy


@dataclass(frozen=True, eq=False)
class Kernel:
    """What `spatial` and `ou` return, for `cov=`. `source` is a table of coordinates, or a tree."""

    parameter: str
    source: Any = field(repr=False)
    by_row_number: bool = field(default=False, repr=False)  # the table of coordinates had no labels

    @property
    def labels(self) -> Sequence[Any]:
        return self.source.tips if self.parameter == "alpha" else list(self.source.index)

    def decay(self, levels: Sequence[Any], column: str, name: str) -> Decay:
        """The rate of decay over the distances among these levels."""
        if len(levels) > MOST_POOLS:
            raise InputError(
                f"{column} has {len(levels):,} levels; with spatial or ou the limit is {MOST_POOLS:,}. "
                "Pool nearby levels, or analyse a part of the data."
            )
        if self.parameter == "alpha":
            tree, tips = trees.tree_for(self.source, levels)
            distances = trees.distances(tree).to_numpy()[np.ix_(tips, tips)]
        elif self.by_row_number and len(self.source) != len(levels):
            raise InputError(
                f"The coordinates are labelled by row number, and have {len(self.source):,} rows for "
                f'{len(levels):,} levels of {column}. Label them first, with set_index("{column}").'
            )
        else:
            rows = trees.match_tips(self.labels, levels, source=f"the coordinates for {column}")
            points = self.source.to_numpy()[rows]
            if lacking := [str(levels[j]) for j in np.flatnonzero(~np.isfinite(points).all(1)).tolist()]:
                raise InputError(
                    f"In {column}, a coordinate is missing for {listing(lacking)}. Add it, or drop the rows."
                )
            from scipy.spatial.distance import cdist  # slow to import

            distances = cdist(points, points)
        apart = distances[np.triu_indices(len(distances), 1)]
        if np.ptp(apart) <= 1e-9 * apart.max():
            raise InputError(
                f"All levels of {column} are the same distance apart, so {self.parameter} cannot be "
                f"estimated. Leave {column} out of cov=."
            )
        return Decay(name, distances, as_range=self.parameter == "range")


def spatial(
    coords: Any, by: str | Sequence[str] | None = None, *, kernel: str = "exponential", nugget: bool = False
) -> Any:
    """Places at distance d have the correlation exp(−d/range), and the range is estimated.

    For `correlation=`, name the columns: `spatial(["east", "north"])`. `by` names the columns that split the
    rows into independent maps. `kernel="gaussian"` is exp(−(d/range)²). `nugget=True` adds independent noise,
    whose share of the variance is `theta["nugget"]`.

    For `cov=`, give a table with the names of the places as its index and a column for each axis, as in
    `cov={"site": spatial(d.set_index("site")[["x", "y"]])}`. A place may be repeated.

    Distances are straight lines, so project longitude and latitude to kilometres first.
    """
    kernel, nugget = choose("kernel", kernel, KERNELS), check_flag("nugget", nugget)
    if isinstance(coords, str | list | tuple) and len(coords) and isinstance(coords[0], str):
        return Correlation(column_names("spatial", coords), column_names("by=", by), nugget, kernel)
    if by is not None or nugget or kernel != "exponential":
        raise InputError(
            'by=, kernel= and nugget= go with the names of columns: correlation=spatial(["east", "north"], '
            "nugget=True). In cov=, a second random term for the same places acts as a nugget."
        )
    if isinstance(coords, Mapping):
        coords = pd.DataFrame.from_dict(dict(coords), orient="index")
    if not isinstance(coords, pd.DataFrame | pd.Series) or not coords.size:
        raise InputError(
            "spatial needs the names of columns, or coordinates labelled by place, such as "
            'd.set_index("site")[["x", "y"]]. Without names, rows cannot be matched safely.'
        )
    table = pd.DataFrame(coords).loc[coords.index.notna()]
    numbers = table.apply(pd.to_numeric, errors="coerce").astype(float).mask(table.isna())
    if (wrong := (numbers.isna() & table.notna()).to_numpy()).any():
        row, axis = np.argwhere(wrong)[0]
        raise InputError(
            f"Coordinates must be numbers, but {table.columns[axis]} is {table.iloc[row, axis]!r} for "
            f"{table.index[row]}. Correct it; the names of the places belong in the index (set_index)."
        )
    places = numbers.groupby([tidy(name) for name in numbers.index], sort=False)
    moved = (places.nunique() > 1).any(axis=1)
    if moved.any():
        raise InputError(
            f"There are several different coordinates for {listing(moved.index[moved].tolist())}. "
            "Give each place one position, or each position a name of its own."
        )
    by_row_number = isinstance(coords.index, pd.RangeIndex) and coords.index.name is None
    return Kernel("range", places.first(), by_row_number)


def ou(tree: Any) -> Kernel:
    """For `cov=`: species with a path of length d between them have the correlation exp(−α·d).

    This is an Ornstein–Uhlenbeck process that was already in equilibrium at the root. Its pull α is
    estimated, in the units of 1/branch length; the variance of the term is the variance in equilibrium.
    """
    return Kernel("alpha", trees.as_tree(tree))
