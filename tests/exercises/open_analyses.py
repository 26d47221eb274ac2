"""The sound and the naive analyses of each open task, and the choice of the tables that students get.

`python -m tests.exercises.open_analyses` adds the studies of any new task to the package's list. It leaves
the others as they are, since students' notebooks hold numbers from those tables.
"""

import csv
from itertools import count
from typing import NamedTuple

import numpy as np

import corrteach as ct
from corrteach.course import open_tasks
from corrteach.course.open_tasks import BEETLE_TREE, BIRD_TREE, FISH_TREE, STUDIES, Study, sign_of

STUDIES_A_TASK = 200
# A table is kept only if every sound analysis has |z| below the first, or every one above the second.
UNCLEAR, CLEAR = 1.2, 4.5


class Analyses(NamedTuple):
    """Functions from a table to a fit. The naive ones are in the order of the task's hints."""

    term: str
    sound: list
    naive: list


def by_pond(d):
    return d.groupby(["pond", "temperature"], as_index=False)["infected"].agg(["sum", "size"])


def birds(model):
    return lambda d: ct.pgls("pitch ~ cover", d, BIRD_TREE, model, species="species")


def beetles(slopes):
    formula = f"log_biomass ~ wing * flooding + (1|sp__) + (1|site){slopes}"
    return lambda d: ct.pglmm(formula, d, cov={"sp": BEETLE_TREE})


def fish(terms):
    cov = {"phy": FISH_TREE} if "phy" in terms else None
    return lambda d: ct.meta(f"effect ~ 1{terms}", d.assign(phy=d["species"]), vi="variance", cov=cov)


GERMINATED = "cbind(germinated, sown - germinated) ~ moisture"
RATE = "visits ~ grazed + offset(log(minutes))"
GROWTH = "mass ~ week * male"
ANALYSES = {
    "SKINKS": Analyses(
        "burnt",
        [lambda d: ct.lm("length ~ burnt", d.groupby("site").mean())],
        [lambda d: ct.lm("length ~ burnt", d)],
    ),
    "TADPOLES": Analyses(
        "temperature",
        [
            lambda d: ct.glm("cbind(sum, size - sum) ~ temperature", by_pond(d), "quasibinomial"),
            lambda d: ct.glmm("infected ~ temperature + (1|pond)", d, "binomial"),
        ],
        [lambda d: ct.glm("infected ~ temperature", d, "binomial")],
    ),
    "SEEDS": Analyses(
        "moisture",
        [
            lambda d: ct.glm(f"{GERMINATED} + light", d, "quasibinomial"),
            lambda d: ct.glmm(f"{GERMINATED} + light + (1|plot)", d, "binomial"),
        ],
        [
            lambda d: ct.glm(f"{GERMINATED} + light", d, "binomial"),
            lambda d: ct.glm(GERMINATED, d, "quasibinomial"),
        ],
    ),
    "BIRDS": Analyses(
        "cover", [birds("BM"), birds("lambda"), birds("OU")], [lambda d: ct.lm("pitch ~ cover", d)]
    ),
    "BEETLES": Analyses(
        "wing:flooding", [beetles(" + (flooding|sp__)")], [beetles(""), beetles(" + (flooding|sp)")]
    ),
    "BEES": Analyses(
        "grazed",
        [
            lambda d: ct.glm(RATE, d.groupby(["meadow", "grazed"], as_index=False).sum(), "quasipoisson"),
            lambda d: ct.glmm(f"{RATE} + (1|meadow)", d, "nbinom2"),
        ],
        [
            lambda d: ct.glm(RATE, d, "poisson"),
            lambda d: ct.glm(RATE, d, "nbinom2"),
            lambda d: ct.glmm("visits ~ grazed + (1|meadow)", d, "nbinom2"),
        ],
    ),
    "SNAILS": Analyses(
        "island",
        [lambda d: ct.lmm("shell ~ island + (1|pair) + (1|species)", d)],
        [lambda d: ct.lmm("shell ~ island + (1|pair)", d), lambda d: ct.lm("shell ~ island", d)],
    ),
    "FISH": Analyses(
        "Intercept",
        [fish(" + (1|paper) + (1|species) + (1|phy)"), fish(" + (1|paper) + (1|phy)")],
        [fish(""), fish(" + (1|paper) + (1|species)")],
    ),
    "GECKOS": Analyses(
        "week:male",
        [
            lambda d: ct.lmm(f"{GROWTH} + (1|gecko)", d[d["week"].isin([0, 29])]),  # each gecko's gain
            lambda d: ct.lmm(f"{GROWTH} + (week|gecko)", d),
            lambda d: ct.lmm(f"{GROWTH} + (1|gecko)", d, correlation=ct.ar1("week", by="gecko")),
        ],
        [lambda d: ct.lmm(f"{GROWTH} + (1|gecko)", d), lambda d: ct.lm(GROWTH, d)],
    ),
}


def vetted(name, seed):
    """The study of this seed, if the sound analyses agree beyond doubt and no naive one could pass."""
    analyses, table, sign = ANALYSES[name], getattr(open_tasks, name).draw(seed), sign_of(seed)

    def found(analysis):
        fit = analysis(table)
        return fit.params[analyses.term], fit.bse[analyses.term]

    sound = []
    for estimate, error in map(found, analyses.sound):
        if not (sign * estimate / error > CLEAR if sign else abs(estimate / error) < UNCLEAR):
            return None
        sound.append((estimate, error))
    study = Study(seed, np.sort(sound, axis=0)[[0, -1]], np.array(list(map(found, analyses.naive))))
    all_fail = all(study.fault(b, b - 2.1 * se, b + 2.1 * se, slack=0.2) for b, se in study.naive)
    return study if all_fail else None


def lines_for(name):
    """Seeds go up in fours, which keeps their sign, so that each conclusion gets its share of the studies."""
    streams = [filter(None, (vetted(name, seed) for seed in count(start, 4))) for start in range(4)]
    for place in range(STUDIES_A_TASK):
        study = next(streams[place % 4])
        numbers = np.vstack([study.sound, study.naive]).ravel()
        yield [name.lower(), study.seed, *(f"{number:.4g}" for number in numbers)]


if __name__ == "__main__":
    listed = {line[0] for line in csv.reader(STUDIES.read_text("utf-8").splitlines())}
    for name in ANALYSES:
        if name.lower() not in listed:
            lines = list(lines_for(name))
            with STUDIES.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(lines)
