"""The course's data: simulated tables with their models, and then published ones with their sources."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from corrteach import trees
from corrteach.arguments import check_count, check_number, generator
from corrteach.arrays import Flags, Floats, Seed
from corrteach.data.tables import read_table
from corrteach.trees import Tree, read_tree

__all__ = [
    *("brains", "grouse", "leaf_traits", "martens", "sticklebacks"),
    *("grouse_ticks", "mafragh", "mammal_files", "mammals", "mares", "offspring"),
]

HERE = Path(__file__).parent


def martens(seed: Seed = None) -> pd.DataFrame:
    """Sixty simulated martens, five from each of six mainland sites and six islands.

    ``land`` and ``forest`` describe the ``site``; ``sex``, ``femur`` (mm) and ``ticks`` describe the animal::

        femur = 65 + 2 male + u[site] + e,    u ~ Normal(0, 1.5²),  e ~ Normal(0, 1.5²)

    Neither ``land`` nor ``forest`` has any effect. ``ticks`` is negative binomial, with mean 4 and k = 1.5
    for every animal.

    Without ``seed`` you get the course's table. It was picked from many draws because chance makes its
    island animals look larger, and its first five femurs are set to those of the primer's worked example.
    A ``seed`` gives a new collection from the same sites, drawn wholly from the model.
    """
    sites, animals = 12, 5
    site, animal = np.indices((sites, animals)).reshape(2, -1)
    male = np.array([0, 1, 0, 1, 1])[animal] != site % 2
    rng = generator(490 if seed is None else seed)
    femur = 65.0 + 2.0 * male + rng.normal(0, 1.5, sites)[site]
    femur += rng.normal(0, 1.5, len(site))
    if seed is None:
        femur[:animals] = 63.6, 66.5, 64.2, 67.6, 68.3
    return pd.DataFrame(
        {
            "animal": [f"M{number:02}" for number in range(1, len(site) + 1)],
            "site": np.array(list("ABCDEFGHIJKL"))[site],
            "land": pd.Categorical.from_codes(2 * site // sites, ["mainland", "island"]),
            "forest": np.array(["birch", "oak", "pine"])[site % 3],
            "sex": np.where(male, "male", "female"),
            "femur": femur.round(1),
            "ticks": rng.negative_binomial(1.5, 1.5 / (1.5 + 4), len(site)).astype("int64"),
        }
    )


ROUTES, STATIONS, MISSED = 50, 8, 28
# Distances are in metres, on a UTM grid.
SOUTH_WEST_CORNER = (500_000, 5_000_000)
BLOCKS_A_SIDE, BLOCK, STATION_GAP = 9, 7_000, 800


def grouse(seed: Seed = None) -> pd.DataFrame:
    """A simulated survey: was a ruffed grouse heard at each of 372 stations along 50 routes?

    ``ROUTE`` and ``STATION`` number the route and the stop on it (up to 8). ``LAT`` and ``LONG`` are metres
    north and east on a map grid. ``WIND`` is the square root of the wind speed in km/h. ``GROUSE`` is 1 if a
    bird was heard, which happens with probability p::

        logit p = -1.29 - 0.46 WIND + u[ROUTE],    u ~ Normal(0, 1.42²)

    The places are invented, and have no effect on p. The design and the three parameters follow A. R. Ives
    (2018), *Mixed and Phylogenetic Models: A Conceptual Introduction to Correlated Data*.

    Without ``seed`` you get the course's table, which was picked from many draws because the nine analyses
    of chapter 1 disagree on it. A ``seed`` gives new route effects and new detections at the same stations,
    in the same winds.
    """
    survey = _stations(np.random.default_rng(45))
    rng = generator(49915 if seed is None else seed)
    habitat = rng.normal(0, 1.42, ROUTES)
    logit = -1.29 - 0.46 * survey["WIND"] + habitat[survey["ROUTE"] - 1]
    return survey.assign(GROUSE=(rng.random(len(survey)) < expit(logit)).astype("int64"))


def _stations(rng: np.random.Generator) -> pd.DataFrame:
    """Where the observers stopped, and the wind that they met."""
    east, north = _roads(rng).round().astype("int64")
    route, station = np.indices((ROUTES, STATIONS), dtype="int64") + 1
    columns = {"ROUTE": route, "STATION": station, "LAT": north, "LONG": east, "WIND": _winds(rng)}
    visited = _visited(rng)
    return pd.DataFrame({name: values[visited] for name, values in columns.items()})


def _roads(rng: np.random.Generator) -> Floats:
    """East and north of each station. A route winds about a block of its own, so that none cross."""
    blocks = np.array(np.divmod(rng.choice(BLOCKS_A_SIDE**2, ROUTES, replace=False), BLOCKS_A_SIDE))
    centres = BLOCK * (blocks + rng.uniform(0.3, 0.7, blocks.shape)) + np.c_[list(SOUTH_WEST_CORNER)]
    headings = rng.uniform(0, 2 * np.pi, (ROUTES, 1)) + rng.normal(0, 0.6, (ROUTES, STATIONS)).cumsum(axis=1)
    paths: Floats = STATION_GAP * np.array([np.cos(headings), np.sin(headings)]).cumsum(axis=2)
    return paths - paths.mean(axis=2, keepdims=True) + centres[:, :, None]


def _winds(rng: np.random.Generator) -> Floats:
    """The weather of a route's morning plus the gusts at each stop, read to 0.1 km/h."""
    root_speed = rng.normal(1.95, 0.6, (ROUTES, 1)) + rng.normal(0, 0.72, (ROUTES, STATIONS))
    speed = np.where(root_speed < 1, 0, root_speed**2).round(1)  # an anemometer stalls below 1 km/h
    return np.sqrt(speed).round(3)


def _visited(rng: np.random.Generator) -> Flags:
    """Which stations were reached. Some routes are harder going than others."""
    trouble = rng.normal(0, 0.6, (ROUTES, 1)) + rng.normal(size=(ROUTES, STATIONS))
    return trouble < np.sort(trouble, axis=None)[-MISSED]


def sticklebacks(seed: Seed = None) -> pd.DataFrame:
    """A simulated experiment: eye flukes in 221 sticklebacks, some of which already carry a tapeworm.

    ``Treatment`` is Control (never exposed to the tapeworm), Uninfected (exposed, but it did not take), or
    Infected LG or HG (with a worm from a population of low or high growth). ``Fish_family`` numbers six
    families, and ``Diplo_intensity`` counts the flukes. Counts are negative binomial (k = 4.80) about::

        treatment mean × exp(u[Fish_family] − 0.305²/2),    u ~ Normal(0, 0.305²)

    The design, the column names and the parameters are those of the laboratory experiment of Benesh and Kalbe
    (2016), *Journal of Animal Ecology* 85: 1004–1013.

    Without ``seed`` you get the course's table, picked from many draws because its analyses come out
    much as those of the real fish do. A ``seed`` gives new families and new counts.
    """
    treatments = np.array(["Control", "Uninfected", "Infected LG", "Infected HG"])
    means, family_sd, k = np.array([6.18, 4.50, 5.07, 10.60]), 0.305, 4.80
    fish = np.array(  # of each treatment (rows) in each family (columns)
        [[22, 0, 14, 13, 10, 13], [9, 10, 8, 6, 5, 6], [6, 7, 6, 1, 3, 4], [18, 7, 21, 12, 11, 9]]
    )
    rng = generator(149699 if seed is None else seed)
    treatment, family = np.repeat(np.indices(fish.shape, dtype="int64").reshape(2, -1), fish.ravel(), axis=1)
    effects = rng.normal(-(family_sd**2) / 2, family_sd, len(fish[0]))
    rates = means[treatment] * np.exp(effects[family]) * rng.gamma(k, 1 / k, len(family))
    columns = {
        "Treatment": treatments[treatment],
        "Fish_family": family + 1,
        "Diplo_intensity": rng.poisson(rates),
    }
    return pd.DataFrame(columns).iloc[rng.permutation(len(family))].reset_index(drop=True)


PAIRS, PLANTS = 19, 5


class Trait(NamedTuple):
    """A typical mature leaf of an invader, then effects and standard deviations on the log scale."""

    typical: float
    native: float
    young: float
    sd_pair: float
    sd_species: float
    sd_leaf: float
    decimals: int


TRAITS = {
    "phenolics": Trait(7.0, 0.0, 0.15, 0.45, 0.30, 0.17, decimals=2),
    "toughness": Trait(130.0, 0.35, -0.30, 0.42, 0.45, 0.22, decimals=1),
    "thickness": Trait(0.009, 0.30, -0.20, 0.30, 0.35, 0.18, decimals=5),
    "leafN": Trait(1.6, -0.23, 0.27, 0.35, 0.15, 0.30, decimals=3),
}


def leaf_traits(seed: Seed = None) -> pd.DataFrame:
    """Simulated traits of 380 leaves from 19 pairs of related plants, one invasive and one native.

    Each ``species`` has five plants (``replicate``), and each plant a young and a mature leaf (``age``).
    ``phenolics``, ``toughness``, ``thickness`` and ``leafN`` are log-normal, and independent of each other::

        log trait = b0 + b1 native + b2 young + u[pair] + u[species] + e

    b1 is 0 for phenolics, 0.35 for toughness, 0.30 for thickness and -0.23 for leaf nitrogen. Some
    measurements are missing. The design and the column names are those of J. L. Funk and H. L. Throop
    (2010), Oecologia 162: 815-823, and the values are of a similar size, but none of them is theirs.

    Without ``seed`` you get the course's table, which was picked from many draws so that toughness behaves
    as in the real study and the three models of chapter 6 disagree about phenolics. A ``seed`` gives new
    values, with the same ones missing.
    """
    pair, native, young, plant = np.indices((PAIRS, 2, 2, PLANTS), dtype="int64").reshape(4, -1)
    origin = np.where(native, "native", "invasive")
    leaves = pd.DataFrame(
        {
            "pair": pair + 1,
            "species": [f"{kind[:3]}{number:02}" for kind, number in zip(origin, pair + 1, strict=True)],
            "origin": origin,
            "age": np.where(young, "young", "mature"),
            "replicate": plant + 1,
        }
    )
    missing = _unmeasured_leaves(leaves, np.random.default_rng(6))
    rng = generator(2053 if seed is None else seed)
    for name, trait in TRAITS.items():
        effects = trait.native * native + trait.young * young
        effects += rng.normal(0, trait.sd_pair, PAIRS)[pair]
        effects += rng.normal(0, trait.sd_species, (PAIRS, 2))[pair, native]
        values = trait.typical * np.exp(effects + rng.normal(0, trait.sd_leaf, len(leaves)))
        leaves[name] = np.where(missing[name], np.nan, values.round(trait.decimals))
    return leaves


def _unmeasured_leaves(leaves: pd.DataFrame, rng: np.random.Generator) -> dict[str, Flags]:
    """Two pairs have young leaves too small to measure, and only some plants go for chemical analysis."""
    small = leaves["pair"].isin(rng.choice(PAIRS, 2, replace=False) + 1) & (leaves["age"] == "young")
    torn = leaves.index.isin(rng.choice(leaves.index[~small], 2, replace=False))
    unmeasured, plant = small.to_numpy() | torn, leaves["replicate"].to_numpy()
    return {
        "phenolics": plant > rng.choice([2, 3], len(leaves), p=[0.25, 0.75]),
        "toughness": unmeasured,
        "thickness": unmeasured,
        "leafN": plant > rng.choice([3, 4, 5], len(leaves), p=[0.5, 0.25, 0.25]),
    }


def brains(
    seed: Seed = None,
    *,
    rows: int = 10,
    h2: float = 0.65,
    sampling: float = 0.1,
    between: float = 0.005,
    within: float = -0.0023,
) -> tuple[pd.DataFrame, Tree]:
    """A simulated literature on the brains of 100 species, `rows` means for each, and the species' tree.

    ``brain`` and ``mass`` are in grams, ``v`` is the sampling variance of ``brain``, and ``phy`` repeats
    ``species``. The rows of a species alternate in ``sex``. With M a species' mean of ``mass``::

        brain = 15 + 1.5 male + between (M - 1000) + within (mass - M) + a[phy] + u[species] + e + m

    The first three random parts have variances that add up to 6.971. The share `h2` belongs to a, which
    evolves by Brownian motion, and u and e divide the rest as 1 to 1.44: by default 4.531, 1 and 1.44. Each
    ``v`` is drawn from a gamma distribution with shape 2 and mean `sampling`. The tree, a birth-death tree
    with rates 0.8 and 0.4, is always the same. The design follows the tutorial *Comparative meta-analysis* by
    S. Drobniak and colleagues (2023).

    Without ``seed`` you get the course's table, which was picked from many draws because its estimates lie
    near the truth.
    """
    n, total, of_species, of_rows = 100, 2.44 / 0.35, 1.0, 1.44
    rows = check_count("rows", rows, 1)
    check_number("h2", h2, 0, 1)
    check_number("sampling", sampling)
    names = [f"sp{number:03}" for number in range(1, n + 1)]
    tree = trees.birth_death_tree(names, 0.8, 0.4, height=1.0, seed=7)
    rng = generator(8 if seed is None else seed)
    # What belongs to a species is drawn first, so that it stays the same when `rows` changes.
    typical = rng.normal(1000.0, 250.0, n)
    inherited = np.linalg.cholesky(trees.shared_paths(tree)) @ rng.standard_normal(n)
    rest = (1 - h2) * total / (of_species + of_rows)
    own = rng.normal(0, np.sqrt(rest * of_species), n)
    # Each array from here on is (rows, species).
    build, quirk, error = np.moveaxis(rng.standard_normal((rows, 3, n)), 1, 0)
    mass = np.maximum(typical + 50.0 * build, 50).round()
    v = rng.gamma(2, sampling / 2, (rows, n))
    male = np.indices((rows, n)).sum(0) % 2
    brain = 15.0 + 1.5 * male + between * (mass.mean(0) - 1000.0) + within * (mass - mass.mean(0))
    brain += np.sqrt(h2 * total) * inherited + own
    brain += np.sqrt(rest * of_rows) * quirk + np.sqrt(v) * error
    species = np.repeat(tree.tips, rows)
    columns = {"sex": np.where(male, "male", "female"), "mass": mass, "brain": brain, "v": v}
    table = {"species": species, "phy": species} | {
        name: values.T.ravel() for name, values in columns.items()
    }
    return pd.DataFrame(table), tree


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
