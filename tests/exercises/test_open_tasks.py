"""Whatever the student's name, a sound analysis of an open task passes and a naive one fails."""

import inspect

import numpy as np
import pytest
from scipy import stats

import corrteach as ct
from corrteach.course import open_tasks
from corrteach.course.open_tasks import BEES, SKINKS, SNAILS, Task
from tests.exercises.open_analyses import ANALYSES, vetted

TASKS = {name: task for name, task in vars(open_tasks).items() if isinstance(task, Task)}
NAMES = ["Ana Silva", "李", 20231234, "bo"]


def finding(estimate, lower, upper, as_ratio=False):
    numbers = np.exp([estimate, lower, upper]) if as_ratio else [estimate, lower, upper]
    conclusion = "higher" if lower > 0 else "lower" if upper < 0 else "unclear"
    return dict(zip(["estimate", "lower", "upper", "conclusion"], [*numbers, conclusion], strict=True))


def finding_of(fit, task):
    term = ANALYSES[task.name.upper()].term
    return finding(fit.params[term], *fit.conf_int().loc[term], task.as_ratio)


@pytest.mark.parametrize("key", TASKS)
def test_sound_analyses_pass_and_naive_ones_fail(key):
    task = TASKS[key]
    for name in NAMES:
        for analysis in ANALYSES[key].sound:
            task.check(name, finding_of(analysis(task.table(name)), task))
        for analysis in ANALYSES[key].naive:
            with pytest.raises(AssertionError) as failure:
                task.check(name, finding_of(analysis(task.table(name)), task))
            assert str(failure.value) in task.hints


@pytest.mark.parametrize("key", TASKS)
def test_the_listed_numbers_are_those_of_the_analyses(key):
    for listed in map(TASKS[key].study, NAMES):
        found = vetted(key, listed.seed)
        assert np.vstack([listed.sound, listed.naive]) == pytest.approx(
            np.vstack([found.sound, found.naive]), rel=0.01, abs=0.01 * listed.sound[0, 1]
        )


def test_no_analysis_is_in_the_module_that_reaches_the_site():
    assert "~" not in inspect.getsource(open_tasks)


@pytest.mark.parametrize("name", NAMES)
def test_sound_analyses_that_the_check_does_not_know_pass_too(name):
    SKINKS.check(name, finding_of(ct.lmm("length ~ burnt + (1|site)", SKINKS.table(name)), SKINKS))
    means = SNAILS.table(name).groupby(["pair", "island"])["shell"].mean().unstack()
    limits = stats.ttest_rel(means[1], means[0]).confidence_interval()
    SNAILS.check(name, finding(*np.round([np.mean(limits), *limits], 1)))
    meadows = BEES.table(name).groupby("meadow").mean()
    BEES.check(name, finding_of(ct.lm("log(visits / minutes) ~ grazed", meadows), BEES))


def test_the_conclusion_cannot_be_guessed_and_must_follow_from_the_numbers():
    assert {SKINKS.study(name).conclusion for name in range(20)} == {"higher", "lower", "unclear"}
    right = finding_of(ANALYSES["SKINKS"].sound[0](SKINKS.table("bo")), SKINKS)
    other = "higher" if right["conclusion"] == "unclear" else "unclear"
    for change, hint in [
        ({"conclusion": other}, "Your numbers are sound"),
        ({"conclusion": "no effect"}, "No interval can show"),
        ({"lower": -1000, "upper": 1000}, "longer than"),
        ({"estimate": float("nan")}, "between"),
        ({"estimate": ...}, "a dictionary"),
    ]:
        with pytest.raises(AssertionError, match=hint):
            SKINKS.check("bo", right | change)


# Students' notebooks hold numbers from these tables, so a line here never changes.
@pytest.mark.parametrize(
    ("task", "total"),
    [
        ("SKINKS", 17588.7),
        ("TADPOLES", 33415.0),
        ("SEEDS", 7662.03),
        ("BIRDS", 293.879),
        ("BEETLES", 13735.77),
        ("BEES", 13337.0),
        ("SNAILS", 158169.0),
        ("FISH", 4751.2072),
        ("GECKOS", 44835.0),
    ],
)
def test_a_name_gives_the_same_table_in_every_release(task, total):
    edited = TASKS[task].table("Ana Silva")
    edited.iloc[:, -1] = 0
    assert TASKS[task].table(" ana  SILVA").select_dtypes("number").to_numpy().sum() == pytest.approx(total)
