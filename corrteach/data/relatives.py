"""What relationships give without a model: the matrix of a pedigree, and the contrasts on a tree."""

import graphlib
from typing import Any

import numpy as np
import pandas as pd

from corrteach import trees
from corrteach.arguments import check_memory, listing
from corrteach.design.build import build_design
from corrteach.design.columns import MISSING_WORDS, as_table, named_column, row_name
from corrteach.errors import InputError
from corrteach.trees.names import tidy_all

# Read as a name, one of these would make siblings of all the animals whose parents are not known.
UNKNOWN_PARENT = MISSING_WORDS.union(
    {"0", "-1", "-9", "-99", "-999", "-9999", "*", ".", "-", "?"}, {"none", "unknown", "unk", "missing"}
)


def pedigree(data: Any, animal: str = "animal", dam: str = "dam", sire: str = "sire") -> pd.DataFrame:
    """The additive relationship matrix A, labelled by animal, for ``cov={"animal": A}`` in an animal model.

    With d and s the parents of i, A[i, j] = (A[d, j] + A[s, j])/2 and A[i, i] = 1 + A[d, s]/2, which is
    1 plus the inbreeding of i (Henderson 1976).

    `animal`, `dam` and `sire` name columns. Rows may come in any order, and an animal may have several. A
    parent with no row is a founder, and comes last in the matrix. One that is missing is unrelated to all
    the others, and so is one with no row that is written as 0, -999, ``*``, ? or "unknown".
    """
    table = as_table(data, animal, dam, sire)
    animals, dams, sires = (_names(table, column) for column in (animal, dam, sire))
    if None in animals or not animals:
        where = row_name(table.index, animals.index(None)) if animals else "the table"
        raise InputError(f"There is no {animal} in {where}. Give every row the name of its animal.")
    labels: dict[str, Any] = {}
    for key, name in zip(tidy_all(animals), animals, strict=True):
        labels.setdefault(key, name)
    rows = trees.match_tips(labels, animals)
    of_rows = np.column_stack([_parents(dams, labels), _parents(sires, labels)])
    names, n = list(labels.values()), len(labels)
    check_memory(f"The matrix of {n:,} animals", n * n, "Keep only the measured animals and their ancestors.")

    parents = np.full((n, 2), -1)
    np.maximum.at(parents, rows, of_rows)
    for row, side in np.argwhere((of_rows >= 0) & (of_rows != parents[rows]))[:1]:
        raise InputError(
            f"{animals[row]} has two parents in {(dam, sire)[side]}: {names[of_rows[row, side]]} and "
            f"{names[parents[rows[row], side]]}. Correct one of its rows, or give each animal its own name."
        )
    known = {i: [parent for parent in pair if parent >= 0] for i, pair in enumerate(parents.tolist())}
    try:
        oldest_first = list(graphlib.TopologicalSorter(known).static_order())
    except graphlib.CycleError as error:
        loop = [str(names[i]) for i in error.args[1]]
        raise InputError(
            f"The pedigree has a loop: {loop[0]} is its own ancestor (from parent to offspring: "
            f"{listing(loop)}). Correct the parents of one of these, or leave them empty."
        ) from None

    matrix = np.zeros((n + 1, n + 1))  # an unknown parent, −1, is related to nobody
    for i, (mother, father) in zip(oldest_first, parents[oldest_first].tolist(), strict=True):
        matrix[i] = matrix[:, i] = (matrix[mother] + matrix[father]) / 2
        matrix[i, i] = 1 + matrix[mother, father] / 2
    return pd.DataFrame(matrix[:n, :n], index=names, columns=names, copy=False)


def _names(table: pd.DataFrame, column: str) -> list[Any]:
    """A column of names, with None for each gap. A gap makes 7 into 7.0, which is turned back."""
    names = pd.Series(named_column(table, column).tolist()).convert_dtypes().to_numpy(object)
    names = ["" if name is pd.NA or name != name else name for name in names]
    return [name if key else None for name, key in zip(names, tidy_all(names), strict=True)]


def _parents(names: list[Any], labels: dict[str, Any]) -> list[int]:
    """The number of each parent among the `labels`, to which founders are added; −1 if it is not known."""
    folded = {key.casefold() for key in labels} | UNKNOWN_PARENT
    named = [name for name in dict.fromkeys(names) if name is not None]
    for key, name in zip(tidy_all(named), named, strict=True):
        if key.casefold() not in folded:
            labels[key] = name
            folded.add(key.casefold())
    found = trees.match_tips(labels, [*named, *labels], "drop", source="the pedigree").tolist()
    number = dict(zip(named, found, strict=False))
    return [number.get(name, -1) for name in names]


def pic(
    trait: str, data: Any, tree: Any, species: str | None = None, *, unmatched: str = "refuse"
) -> pd.Series:
    """Felsenstein's (1985) standardised independent contrasts of a trait: n − 1 for n species.

    Two sisters with values x₁, x₂ on branches v₁, v₂ give the contrast (x₁ − x₂)/√(v₁ + v₂). Their ancestor
    gets their mean, weighted by 1/v, and its branch grows by v₁v₂/(v₁ + v₂). The slope of one trait's
    contrasts on another's, through the origin, is that of `pgls` under Brownian motion.

    `trait` is a column, or an expression such as "log(mass)"; `species` and `unmatched` are as in `pgls`. The
    order and the signs are ape's. A contrast is named after the first species on each side. A polytomy is
    resolved by branches of no length, which changes no regression.
    """
    if not isinstance(trait, str) or "~" in trait:
        raise InputError('pic takes the name of one column first, such as "mass" or "log(mass)".')
    table, tree = as_table(data, trait, species), trees.as_tree(tree)
    if species is None and table.index.dtype.kind in "iu" and table.index.name is None:
        raise InputError('Say which column names the species, as in species="sp", or make it the index.')
    names = table.index.tolist() if species is None else _names(table, species)
    tips = trees.match_tips(tree.tips, names, unmatched)
    rows = np.flatnonzero(tips >= 0)
    rows = rows[np.argsort(tree.clade_start[tips[rows]])]  # so that the table's order changes no sign
    if (again := rows[1:][np.diff(tips[rows]) == 0]).size:
        raise InputError(
            f"{names[again[0]]} has several rows. Give pic one for each species, such as its mean."
        )
    formula = f"`{trait}` ~ 1" if trait in table.columns else f"{trait} ~ 1"
    design = build_design(formula, table.iloc[rows].set_axis([names[row] for row in rows]))
    if design.trials is not None:
        raise InputError(f"{trait} is not one column of numbers. Give pic one, such as a share.")
    if lacking := [str(names[row]) for row in rows if names[row] not in design.index]:
        raise InputError(
            f"{trait} is missing for {listing(lacking)}. Contrasts pair up only if every trait has the same "
            "species, so drop those rows first, with dropna(subset=[...]) for all your traits at once."
        )
    tree = tree.take(tips[rows])
    trees.check_tree(tree)
    trees.check_distinguishable_tips(tree)
    return _contrasts(tree, design.y.tolist()).rename(trait)


def _contrasts(tree: trees.Tree, values: list[float]) -> pd.Series:
    """For a tree whose tips are numbered in drawing order."""
    length, first_tip = tree.length.tolist(), tree.clade_start.tolist()
    found = []
    for node in range(tree.n_tips, tree.n_nodes):
        first, *others = tree.children[node]
        x, v = values[first], length[first]
        for other in others:
            y, w = values[other], length[other]
            found.append((first_tip[node], first_tip[other], (x - y) / (v + w) ** 0.5))
            x, v = (x * w + y * v) / (v + w), v * w / (v + w)
        values.append(x)
        length[node] += v
    found.sort(key=lambda one: (one[0], -one[1]))  # from the root outwards
    names = [f"{tree.tips[left]} - {tree.tips[right]}" for left, right, _ in found]
    return pd.Series([contrast for _, _, contrast in found], index=names)
