"""The published data sets, each with its source."""

from pathlib import Path

import pandas as pd

from corrteach.data.tables import read_table
from corrteach.trees import Tree, read_tree

HERE = Path(__file__).parent


def grouse_ticks() -> pd.DataFrame:
    """Real data: the ticks on the heads of 403 red grouse chicks in Scotland.

    ``TICKS`` is the count. A chick belongs to a ``BROOD`` (118), caught at a ``LOCATION`` (63) whose
    ``HEIGHT`` is in metres above sea level. ``YEAR`` is a factor with the levels 95, 96 and 97.

    From Elston, Moss, Boulinier, Arrowsmith and Lambin (2001), *Parasitology* 122: 563–569, as distributed in
    the R package lme4 (``grouseticks``), which credits Robert Moss and David Elston for the data.
    """
    return read_table(HERE / "grouse_ticks.csv").astype({"YEAR": "category"})


def mammals() -> tuple[pd.DataFrame, Tree]:
    """Real data: ``mass`` (kg) and ``home_range`` (km²) of 49 ``species``, and their tree (million years).

    ``group`` is added here. It names the side of the tree's first split: carnivore (Carnivora) or ungulate.

    From T. Garland Jr, P. H. Harvey and A. R. Ives (1992), Procedures for the analysis of comparative data
    using phylogenetically independent contrasts, Systematic Biology 41: 18-32, as ``mammal.data`` and
    ``mammal.tree`` in the R package phytools 2.5-2 (Revell).
    """
    table_file, tree_file = mammal_files()
    return read_table(table_file), read_tree(tree_file)


def mammal_files() -> tuple[Path, Path]:
    """The CSV and Newick files behind `mammals`, for practice at reading your own."""
    return HERE / "home_ranges.csv", HERE / "home_ranges.nwk"


def mafragh() -> tuple[pd.DataFrame, pd.DataFrame, Tree]:
    """Real data: 56 plant species on 97 plots, as a wide table of plots, a table of traits and a dated tree.

    The first table has a row for each ``plot``: its map coordinates ``x`` and ``y``, the share of ``clay``
    in its soil, the soil's electrical ``conductivity`` (a measure of salt), its ``elevation``, and a column
    for each species with an abundance score from 0 (absent) to 6.

    The second has a row for each ``sp``: whether it can be ``perennial`` and ``wind_pollinated`` (0 or 1),
    its ``succulence`` (0 to 2), and the logarithm of its greatest height, ``log_height``.

    From G. de Bélair and M. Bencheikh-Lehocine (1987), Composition et déterminisme de la végétation d'une
    plaine côtière marécageuse: La Mafragh (Annaba, Algérie), Bulletin d'Ecologie 18: 393-407, with the tree
    and traits of S. Pavoine, E. Vela, S. Gachet, G. de Bélair and M. B. Bonsall (2011), Journal of Ecology
    99: 165-175. These are some of the columns of ``mafragh`` in the R package ade4 1.7-24 (Dray and others).
    """
    plots, traits = read_table(HERE / "marsh_plots.csv"), read_table(HERE / "marsh_traits.csv")
    return plots, traits, read_tree(HERE / "marsh_plants.nwk")


def offspring() -> tuple[pd.DataFrame, Tree]:
    """Real data: 170 correlations between offspring size and number, from 125 articles on 120 species.

    ``ri`` is the correlation among the mothers of one population, not adjusted for their size, and ``ni`` is
    its sample size. ``article``, ``author`` and ``year`` give its source. ``amniotes`` is yes or no, and
    ``environment`` wild or captive. The tree of the species has no branch lengths.

    From J. N. Lim, A. M. Senior and S. Nakagawa (2014), Heterogeneity in individual quality and reproductive
    trade-offs within species, Evolution 68: 2306-2318, as ``dat.lim2014$o_o_unadj`` in the R package metadat
    1.6-0 (Viechtbauer and others).
    """
    return read_table(HERE / "offspring_tradeoff.csv"), read_tree(HERE / "offspring_tradeoff.nwk")


def mares() -> pd.DataFrame:
    """Real data: daily counts of large ovarian ``follicles`` (over 10 mm) in 11 mares, through one cycle.

    ``cycle`` is time, scaled so that each ``mare`` ovulates at 0 and again at 1. ``day`` is added here, and
    counts from the first ovulation.

    From R. A. Pierson and O. J. Ginther (1987), Follicular population dynamics during the estrous cycle of
    the mare, Animal Reproduction Science 14: 219-231, as ``Ovary`` in the R package nlme (Pinheiro and
    Bates).
    """
    return read_table(HERE / "mare_follicles.csv")
