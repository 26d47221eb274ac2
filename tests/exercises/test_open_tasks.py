"""Whatever the student's name, a sound analysis of an open task passes and a naive one fails."""

import numpy as np
import pytest
from scipy import stats

import corrteach as ct
from corrteach.course import open_tasks
from corrteach.course.open_tasks import BEES, SKINKS, SNAILS, Task

TASKS = {name: task for name, task in vars(open_tasks).items() if isinstance(task, Task)}
NAMES = ["Ana Silva", "李", 20231234, "bo"]


def finding(estimate, lower, upper, as_ratio=False):
    numbers = np.exp([estimate, lower, upper]) if as_ratio else [estimate, lower, upper]
    conclusion = "higher" if lower > 0 else "lower" if upper < 0 else "unclear"
    return dict(zip(["estimate", "lower", "upper", "conclusion"], [*numbers, conclusion], strict=True))


def finding_of(fit, task):
    return finding(fit.params[task.term], *fit.conf_int().loc[task.term], task.as_ratio)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_sound_analyses_pass_and_naive_ones_fail(task):
    for name in NAMES:
        for analysis in task.sound:
            task.check(name, finding_of(analysis(task.table(name)), task))
        for analysis in task.naive.values():
            with pytest.raises(AssertionError) as failure:
                task.check(name, finding_of(analysis(task.table(name)), task))
            assert str(failure.value) in task.naive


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
    right = finding_of(SKINKS.sound[0](SKINKS.table("bo")), SKINKS)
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
        ("SKINKS", 18687.9),
        ("TADPOLES", 33213.8),
        ("SEEDS", 7803.43),
        ("BIRDS", 346.881),
        ("BEETLES", 13720.02),
        ("BEES", 12694.0),
        ("SNAILS", 157790.0),
        ("FISH", 4831.0656),
        ("GECKOS", 43568.5),
    ],
)
def test_a_name_gives_the_same_table_in_every_release(task, total):
    edited = TASKS[task].table("Ana Silva")
    edited.iloc[:, -1] = 0
    assert TASKS[task].table(" ana  SILVA").select_dtypes("number").to_numpy().sum() == pytest.approx(total)
