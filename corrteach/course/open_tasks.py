"""The exercises' open tasks: a simulated study for each student, and the check of what they find in it.

Students type numbers from these tables, so a name must give the same table in every release. The draws come
from RandomState, whose streams NumPy has frozen, and only `params` and `bse` decide which draw is kept.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import RandomState
from scipy.special import expit

import corrteach as ct
from corrteach.arrays import Floats
from corrteach.course.check import Hint, that
from corrteach.trees import Tree, grafen_tree

# In standard errors of the sound analyses: how far off an estimate may be, and how far from it each limit.
OFF, SHORTEST, LONGEST = 0.4, 1.5, 4.0
UNCLEAR, CLEAR = 1.2, 4.5
"""A study is kept only if every sound analysis has |z| below the first, or every one above the second."""
MAX_DRAWS = 1000

Analysis = Callable[[pd.DataFrame], Any]


@dataclass(frozen=True)
class Study:
    """One student's table, with each analysis's estimate and standard error."""

    table: pd.DataFrame
    conclusion: str
    sound: Floats
    naive: dict[str, Floats]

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


@dataclass(frozen=True, eq=False)
class Task:
    """A question about one coefficient, to which sound analyses give one answer and naive ones another."""

    simulate: Callable[[RandomState, int], pd.DataFrame]
    """A table, in which the effect's sign is -1, 0 or 1."""
    term: str
    sound: list[Analysis]
    naive: dict[str, Analysis]
    """By the hint that each earns."""
    as_ratio: bool = False
    """Whether the answer is exp(coefficient)."""

    def table(self, name: Any) -> pd.DataFrame:
        """The simulated table that goes with a student's name or number."""
        return self.study(name).table.copy()

    def study(self, name: Any) -> Study:
        """That table, and what is to be found in it. Capitals and spaces in the name do not count."""
        seed = "".join(str(name).casefold().split())
        that(seed, "Set `my_name` to your own name or student number.")
        return _study(self, seed)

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
            for hint, (its, error) in study.naive.items():
                that(abs(estimate - its) > 0.1 * error or abs((upper - lower) / (4 * error) - 1) > 0.15, hint)
            raise Hint(fault)
        that(
            conclusion in ("higher", "lower", "unclear"),
            'The conclusion is "higher", "lower" or "unclear". No interval can show that there is no effect.',
        )
        that(conclusion == study.conclusion, "Your numbers are sound. Does the interval rule out no effect?")


@cache
def _study(task: Task, seed: str) -> Study:
    """Draw until the sound analyses agree beyond doubt, and no naive one could pass for them."""

    def found(analysis: Analysis) -> Floats:
        fit = analysis(table)
        return np.array([fit.params[task.term], fit.bse[task.term]])

    rng = RandomState(np.frombuffer(hashlib.sha256(f"{task.term}:{seed}".encode()).digest(), "<u4"))
    sign = int(rng.choice([-1, 0, 0, 1]))
    for _ in range(MAX_DRAWS):
        table, sound = task.simulate(rng, sign), []
        for analysis in task.sound:
            sound.append(found(analysis))
            z = sound[-1][0] / sound[-1][1]
            if not (sign * z > CLEAR if sign else abs(z) < UNCLEAR):
                break
        else:
            naive = {hint: found(analysis) for hint, analysis in task.naive.items()}
            study = Study(table, ["unclear", "higher", "lower"][sign], np.array(sound), naive)
            if all(study.fault(b, b - 2.1 * se, b + 2.1 * se, slack=0.2) for b, se in naive.values()):
                return study
    raise RuntimeError("The sound and the naive analyses of this task are too much alike.")


def _evolved(rng: RandomState, tree: Tree) -> Floats:
    """A Brownian trait, in the order of the tips."""
    return np.linalg.cholesky(ct.vcv(tree).to_numpy()) @ rng.normal(size=len(tree.tips))


def _skinks(rng: RandomState, sign: int) -> pd.DataFrame:
    site = np.repeat(np.arange(16), rng.randint(12, 19, 16))
    burnt = rng.permutation(16)[site] % 2
    length = 62 + 7.5 * sign * burnt + rng.normal(0, 2.5, 16)[site] + rng.normal(0, 3, len(site))
    return pd.DataFrame({"site": site + 1, "burnt": burnt, "length": length.round(1)})


SKINKS = Task(
    _skinks,
    "burnt",
    [lambda d: ct.lm("length ~ burnt", d.groupby("site").mean())],
    {"That counts every skink as a replicate. What was burnt?": lambda d: ct.lm("length ~ burnt", d)},
)


def _tadpoles(rng: RandomState, sign: int) -> pd.DataFrame:
    pond, warmth = np.repeat(np.arange(36), rng.randint(20, 31, 36)), rng.normal(0, 2, 36).round(1)
    logit = -0.3 + 0.5 * sign * warmth + rng.normal(0, 1, 36)
    infected = (rng.random_sample(len(pond)) < expit(logit[pond])).astype(int)
    return pd.DataFrame({"pond": pond + 1, "temperature": (18 + warmth[pond]).round(1), "infected": infected})


def _by_pond(d: pd.DataFrame) -> pd.DataFrame:
    return d.groupby(["pond", "temperature"], as_index=False)["infected"].agg(["sum", "size"])


TADPOLES = Task(
    _tadpoles,
    "temperature",
    [
        lambda d: ct.glm("cbind(sum, size - sum) ~ temperature", _by_pond(d), "quasibinomial"),
        lambda d: ct.glmm("infected ~ temperature + (1|pond)", d, "binomial"),
    ],
    {
        "That takes the tadpoles of one pond to be independent.": lambda d: ct.glm(
            "infected ~ temperature", d, "binomial"
        )
    },
)


def _seeds(rng: RandomState, sign: int) -> pd.DataFrame:
    light = rng.normal(size=70)
    moisture = -0.7 * light + 0.7 * rng.normal(size=70)
    germinated = rng.binomial(50, expit(0.85 * sign * moisture + 0.8 * light + rng.normal(0, 0.8, 70)))
    plots = {"plot": np.arange(70) + 1, "moisture": moisture.round(2), "light": light.round(2)}
    return pd.DataFrame(plots | {"sown": 50, "germinated": germinated})


_GERMINATED = "cbind(germinated, sown - germinated) ~ moisture"
SEEDS = Task(
    _seeds,
    "moisture",
    [
        lambda d: ct.glm(f"{_GERMINATED} + light", d, "quasibinomial"),
        lambda d: ct.glmm(f"{_GERMINATED} + light + (1|plot)", d, "binomial"),
    ],
    {
        "Would that test keep its false-positive rate? Check the binomial's rule for the variance.": (
            lambda d: ct.glm(f"{_GERMINATED} + light", d, "binomial")
        ),
        "Moist plots differ from dry ones in another way too.": lambda d: ct.glm(
            _GERMINATED, d, "quasibinomial"
        ),
    },
)

BIRD_TREE = grafen_tree(60, seed=11)


def _birds(rng: RandomState, sign: int) -> pd.DataFrame:
    cover = _evolved(rng, BIRD_TREE)
    pitch = 5 + 0.4 * sign * cover + 0.5 * _evolved(rng, BIRD_TREE)
    birds = pd.DataFrame({"species": BIRD_TREE.tips, "cover": cover.round(3), "pitch": pitch.round(3)})
    return birds.iloc[rng.permutation(60)].reset_index(drop=True)


def _pgls(model: str) -> Analysis:
    return lambda d: ct.pgls("pitch ~ cover", d, BIRD_TREE, model, species="species")


BIRDS = Task(
    _birds,
    "cover",
    [_pgls("BM"), _pgls("lambda"), _pgls("OU")],
    {"That takes the species to be independent.": lambda d: ct.lm("pitch ~ cover", d)},
)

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


def _pglmm(slopes: str) -> Analysis:
    formula = f"log_biomass ~ wing * flooding + (1|sp__) + (1|site){slopes}"
    return lambda d: ct.pglmm(formula, d, cov={"sp": BEETLE_TREE})


BEETLES = Task(
    _beetles,
    "wing:flooding",
    [_pglmm(" + (flooding|sp__)")],
    {
        "Can species respond differently to flooding for reasons other than their wings?": _pglmm(""),
        "That takes the species' responses to be independent. Might relatives respond alike?": _pglmm(
            " + (flooding|sp)"
        ),
    },
)


def _bees(rng: RandomState, sign: int) -> pd.DataFrame:
    meadow = np.repeat(np.arange(20), 15)
    grazed = rng.permutation(20)[meadow] % 2
    minutes = rng.randint(10, 25, 300) + 15 * grazed
    rate = 0.5 * np.exp(1.3 * sign * grazed + rng.normal(0, 0.5, 20)[meadow]) * rng.gamma(5, 1 / 5, 300)
    return pd.DataFrame(
        {"meadow": meadow + 1, "grazed": grazed, "minutes": minutes, "visits": rng.poisson(rate * minutes)}
    )


_RATE = "visits ~ grazed + offset(log(minutes))"
BEES = Task(
    _bees,
    "grazed",
    [
        lambda d: ct.glm(_RATE, d.groupby(["meadow", "grazed"], as_index=False).sum(), "quasipoisson"),
        lambda d: ct.glmm(f"{_RATE} + (1|meadow)", d, "nbinom2"),
    ],
    {
        "These counts vary far more than Poisson counts do.": lambda d: ct.glm(_RATE, d, "poisson"),
        "That counts every watch as a replicate. What was grazed?": lambda d: ct.glm(_RATE, d, "nbinom2"),
        "That compares visits per watch, and the watches differ in length.": (
            lambda d: ct.glmm("visits ~ grazed + (1|meadow)", d, "nbinom2")
        ),
    },
    as_ratio=True,
)


def _snails(rng: RandomState, sign: int) -> pd.DataFrame:
    species = np.repeat(np.arange(28), rng.randint(14, 23, 28))
    pair, island = np.divmod(species, 2)
    shared = rng.normal(0, 20, 14)[pair] + rng.normal(0, 18, 28)[species]
    shell = 300 + 40 * sign * island + shared + rng.normal(0, 20, len(species))
    return pd.DataFrame({"pair": pair + 1, "species": species + 1, "island": island, "shell": shell.round()})


SNAILS = Task(
    _snails,
    "island",
    [lambda d: ct.lmm("shell ~ island + (1|pair) + (1|species)", d)],
    {
        "That counts every snail as a replicate of island life. What lives on an island?": (
            lambda d: ct.lmm("shell ~ island + (1|pair)", d)
        ),
        "That takes all the snails to be independent.": lambda d: ct.lm("shell ~ island", d),
    },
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


def _meta(terms: str) -> Analysis:
    cov: Mapping[str, Tree] | None = {"phy": FISH_TREE} if "phy" in terms else None
    return lambda d: ct.meta(f"effect ~ 1{terms}", d.assign(phy=d["species"]), vi="variance", cov=cov)


FISH = Task(
    _fish,
    "Intercept",
    [_meta(" + (1|paper) + (1|species) + (1|phy)"), _meta(" + (1|paper) + (1|phy)")],
    {
        "That takes every estimate to be independent.": _meta(""),
        "That takes the species to be independent.": _meta(" + (1|paper) + (1|species)"),
    },
)


def _geckos(rng: RandomState, sign: int) -> pd.DataFrame:
    gecko, week = np.indices((24, 30)).reshape(2, -1)
    male, weeks = rng.permutation(24)[gecko] % 2, np.arange(30)
    drift = rng.normal(size=(24, 30)) @ np.linalg.cholesky(0.8 ** np.abs(weeks[:, None] - weeks)).T
    growth = 0.5 + 0.12 * sign * male
    mass = 25 + 3 * male + growth * week + rng.normal(0, 0.5, 24)[gecko] + drift.ravel()
    return pd.DataFrame({"gecko": gecko + 1, "male": male, "week": week, "mass": mass.round(1)})


_GROWTH = "mass ~ week * male"
GECKOS = Task(
    _geckos,
    "week:male",
    [
        lambda d: ct.lmm(f"{_GROWTH} + (1|gecko)", d[d["week"].isin([0, 29])]),  # each gecko's gain
        lambda d: ct.lmm(f"{_GROWTH} + (week|gecko)", d),
        lambda d: ct.lmm(f"{_GROWTH} + (1|gecko)", d, correlation=ct.ar1("week", by="gecko")),
    ],
    {
        "That allows for geckos that are heavy, but not for geckos that drift. Check the residuals.": (
            lambda d: ct.lmm(f"{_GROWTH} + (1|gecko)", d)
        ),
        "That takes all the weighings to be independent.": lambda d: ct.lm(_GROWTH, d),
    },
)
