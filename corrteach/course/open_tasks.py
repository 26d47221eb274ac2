"""The exercises' open tasks: a simulated study for each student, and the check of what they find in it.

Students type numbers from these tables, so a name must give the same table in every release: the draws come
from RandomState, whose streams NumPy has frozen. This module reaches the site, and so holds no analysis. The
check compares numbers with those in open_tasks.csv, which tests/exercises/open_analyses.py wrote.
"""

import csv
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy.special import expit

from corrteach.arrays import Floats
from corrteach.course.check import Hint, that
from corrteach.trees import Tree, grafen_tree, shared_paths

STUDIES = Path(__file__).with_suffix(".csv")
"""A line for each study: its task, its seed, and the rows of `sound` and of `naive`."""
# In standard errors of the sound analyses: how far off an estimate may be, and how far from it each limit.
OFF, SHORTEST, LONGEST = 0.4, 1.5, 4.0


@dataclass(frozen=True)
class Study:
    """What is to be found in one table. Each row of the arrays is an estimate and a standard error."""

    seed: int
    sound: Floats
    """The least and the greatest of the sound analyses."""
    naive: Floats

    @property
    def conclusion(self) -> str:
        return ["unclear", "higher", "lower"][sign_of(self.seed)]

    def fault(self, estimate: float, lower: float, upper: float, slack: float = 0) -> str:
        """What is wrong with these numbers, if no sound analysis would give them."""
        estimates, errors = self.sound.T
        reach, arms = (OFF + slack) * errors.max(), (estimate - lower, upper - estimate)
        if not estimates.min() - reach <= estimate <= estimates.max() + reach:
            return "The estimate is off. Check its sign and its scale, and what else affects the response."
        if min(arms) < (SHORTEST - slack) * errors.min():
            return "The interval is too short for 95%. What is replicated, and does your model know it?"
        if max(arms) > LONGEST * errors.max():
            return "The interval is longer than it need be. Have you used all that the design tells you?"
        return ""


def sign_of(seed: int) -> int:
    """The direction of the true effect. Half of the studies have none."""
    return [0, 1, 0, -1][seed % 4]


@dataclass(frozen=True)
class Task:
    """A question about one coefficient, to which sound analyses give one answer and naive ones another."""

    name: str
    simulate: Callable[[RandomState, int], pd.DataFrame]
    """A table, in which the effect's sign is -1, 0 or 1."""
    hints: list[str]
    """One for each naive analysis."""
    as_ratio: bool = False
    """Whether the answer is exp(coefficient)."""

    def table(self, name: Any) -> pd.DataFrame:
        """The simulated table that goes with a student's name or number."""
        return self.draw(self.study(name).seed)

    def draw(self, seed: int) -> pd.DataFrame:
        return self.simulate(RandomState(seed), sign_of(seed))

    def study(self, name: Any) -> Study:
        """The study that falls to a student. Capitals and spaces in the name do not count."""
        letters = "".join(str(name).casefold().split())
        that(letters, "Set `my_name` to your own name or student number.")
        lines = [line for line in csv.reader(STUDIES.read_text("utf-8").splitlines()) if line[0] == self.name]
        lot = int(hashlib.sha256(f"{self.name}:{letters}".encode()).hexdigest(), 16)
        _, seed, *numbers = lines[lot % len(lines)]
        found = np.array(numbers, dtype=float).reshape(-1, 2)
        return Study(int(seed), found[:2], found[2:])

    def check(self, name: Any, finding: Any) -> None:
        """Check an estimate, its 95% interval and the conclusion drawn from them."""
        try:
            numbers = np.array(
                [np.asarray(finding[key], float).item() for key in ("estimate", "lower", "upper")]
            )
            conclusion = str(finding["conclusion"]).strip(" .").lower()
        except (TypeError, ValueError, LookupError):
            keys = 'the numbers "estimate", "lower" and "upper", and a "conclusion"'
            raise Hint(f"Make `finding` a dictionary with {keys}.") from None
        that(numbers[1] < numbers[0] < numbers[2], "The estimate must lie between `lower` and `upper`.")
        if self.as_ratio:
            that(numbers[1] > 0, "Give ratios, and not their logarithms.")
            numbers = np.log(numbers)
        study, (estimate, lower, upper) = self.study(name), numbers
        if fault := study.fault(estimate, lower, upper):
            for hint, (its, error) in zip(self.hints, study.naive, strict=True):
                that(abs(estimate - its) > 0.1 * error or abs((upper - lower) / (4 * error) - 1) > 0.15, hint)
            raise Hint(fault)
        that(
            conclusion in ("higher", "lower", "unclear"),
            'The conclusion is "higher", "lower" or "unclear". No interval can show that there is no effect.',
        )
        that(conclusion == study.conclusion, "Your numbers are sound. Does the interval rule out no effect?")


def _evolved(rng: RandomState, tree: Tree) -> Floats:
    """A Brownian trait, in the order of the tips."""
    return np.linalg.cholesky(shared_paths(tree)) @ rng.normal(size=len(tree.tips))


def _skinks(rng: RandomState, sign: int) -> pd.DataFrame:
    site = np.repeat(np.arange(16), rng.randint(12, 19, 16))
    burnt = rng.permutation(16)[site] % 2
    length = 62 + 7.5 * sign * burnt + rng.normal(0, 2.5, 16)[site] + rng.normal(0, 3, len(site))
    return pd.DataFrame({"site": site + 1, "burnt": burnt, "length": length.round(1)})


SKINKS = Task("skinks", _skinks, ["That counts every skink as a replicate. What was burnt?"])


def _tadpoles(rng: RandomState, sign: int) -> pd.DataFrame:
    pond, warmth = np.repeat(np.arange(36), rng.randint(20, 31, 36)), rng.normal(0, 2, 36).round(1)
    logit = -0.3 + 0.5 * sign * warmth + rng.normal(0, 1, 36)
    infected = (rng.random_sample(len(pond)) < expit(logit[pond])).astype(int)
    return pd.DataFrame({"pond": pond + 1, "temperature": (18 + warmth[pond]).round(1), "infected": infected})


TADPOLES = Task("tadpoles", _tadpoles, ["That takes the tadpoles of one pond to be independent."])


def _seeds(rng: RandomState, sign: int) -> pd.DataFrame:
    light = rng.normal(size=70)
    moisture = -0.7 * light + 0.7 * rng.normal(size=70)
    germinated = rng.binomial(50, expit(0.85 * sign * moisture + 0.8 * light + rng.normal(0, 0.8, 70)))
    plots = {"plot": np.arange(70) + 1, "moisture": moisture.round(2), "light": light.round(2)}
    return pd.DataFrame(plots | {"sown": 50, "germinated": germinated})


SEEDS = Task(
    "seeds",
    _seeds,
    [
        "Would that test keep its false-positive rate? Check the binomial's rule for the variance.",
        "Moist plots differ from dry ones in another way too.",
    ],
)


BIRD_TREE = grafen_tree(60, seed=11)


def _birds(rng: RandomState, sign: int) -> pd.DataFrame:
    cover = _evolved(rng, BIRD_TREE)
    pitch = 5 + 0.4 * sign * cover + 0.5 * _evolved(rng, BIRD_TREE)
    birds = pd.DataFrame({"species": BIRD_TREE.tips, "cover": cover.round(3), "pitch": pitch.round(3)})
    return birds.iloc[rng.permutation(60)].reset_index(drop=True)


BIRDS = Task("birds", _birds, ["That takes the species to be independent."])


BEETLE_TREE = grafen_tree(30, seed=12)


def _beetles(rng: RandomState, sign: int) -> pd.DataFrame:
    site, species = np.indices((24, 30)).reshape(2, -1)
    wing, flooding = _evolved(rng, BEETLE_TREE).round(2), rng.normal(size=24).round(2)
    slopes = 0.75 * sign * wing + 0.6 * _evolved(rng, BEETLE_TREE)
    means = 6 + 0.5 * _evolved(rng, BEETLE_TREE)[species] + rng.normal(0, 0.4, 24)[site]
    biomass = means + slopes[species] * flooding[site] + rng.normal(0, 0.4, len(site))
    cells = {"site": site + 1, "sp": np.array(BEETLE_TREE.tips)[species]}
    return pd.DataFrame(
        cells | {"flooding": flooding[site], "wing": wing[species], "log_biomass": biomass.round(2)}
    )


BEETLES = Task(
    "beetles",
    _beetles,
    [
        "Can species respond differently to flooding for reasons other than their wings?",
        "That takes the species' responses to be independent. Might relatives respond alike?",
    ],
)


def _bees(rng: RandomState, sign: int) -> pd.DataFrame:
    meadow = np.repeat(np.arange(20), 15)
    grazed = rng.permutation(20)[meadow] % 2
    minutes = rng.randint(10, 25, 300) + 15 * grazed
    rate = 0.5 * np.exp(1.3 * sign * grazed + rng.normal(0, 0.5, 20)[meadow]) * rng.gamma(5, 1 / 5, 300)
    return pd.DataFrame(
        {"meadow": meadow + 1, "grazed": grazed, "minutes": minutes, "visits": rng.poisson(rate * minutes)}
    )


BEES = Task(
    "bees",
    _bees,
    [
        "These counts vary far more than Poisson counts do.",
        "That counts every watch as a replicate. What was grazed?",
        "That compares visits per watch, and the watches differ in length.",
    ],
    as_ratio=True,
)


def _snails(rng: RandomState, sign: int) -> pd.DataFrame:
    species = np.repeat(np.arange(28), rng.randint(14, 23, 28))
    pair, island = np.divmod(species, 2)
    shared = rng.normal(0, 20, 14)[pair] + rng.normal(0, 18, 28)[species]
    shell = 300 + 40 * sign * island + shared + rng.normal(0, 20, len(species))
    return pd.DataFrame({"pair": pair + 1, "species": species + 1, "island": island, "shell": shell.round()})


SNAILS = Task(
    "snails",
    _snails,
    [
        "That counts every snail as a replicate of island life. What lives on an island?",
        "That takes all the snails to be independent.",
    ],
)


FISH_TREE = grafen_tree(40, power=0.6, seed=13)


def _fish(rng: RandomState, sign: int) -> pd.DataFrame:
    species_of = np.r_[np.arange(40), rng.randint(0, 40, 20)]
    paper = np.repeat(np.arange(60), rng.randint(1, 5, 60))
    species, variance = species_of[paper], rng.uniform(0.002, 0.02, len(paper)).round(4)
    by_species = 0.3 * _evolved(rng, FISH_TREE) + rng.normal(0, 0.04, 40)
    effect = 0.75 * sign + by_species[species] + rng.normal(0, 0.06, 60)[paper]
    effect += rng.normal(0, np.sqrt(0.05**2 + variance))
    rows = {"paper": paper + 1, "species": np.array(FISH_TREE.tips)[species]}
    return pd.DataFrame(rows | {"effect": effect.round(3), "variance": variance})


FISH = Task(
    "fish",
    _fish,
    ["That takes every estimate to be independent.", "That takes the species to be independent."],
)


def _geckos(rng: RandomState, sign: int) -> pd.DataFrame:
    gecko, week = np.indices((24, 30)).reshape(2, -1)
    male, weeks = rng.permutation(24)[gecko] % 2, np.arange(30)
    drift = rng.normal(size=(24, 30)) @ np.linalg.cholesky(0.8 ** np.abs(weeks[:, None] - weeks)).T
    growth = 0.5 + 0.12 * sign * male
    mass = 25 + 3 * male + growth * week + rng.normal(0, 0.5, 24)[gecko] + drift.ravel()
    return pd.DataFrame({"gecko": gecko + 1, "male": male, "week": week, "mass": mass.round(1)})


GECKOS = Task(
    "geckos",
    _geckos,
    [
        "That allows for geckos that are heavy, but not for geckos that drift. Check the residuals.",
        "That takes all the weighings to be independent.",
    ],
)
