"""From what happened to each cell, to points and hints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from corrteach.course.check import NOT_ANSWERED
from corrteach.course.grading.master import Cell, Master
from corrteach.course.grading.plan import Step

MAX_CODE_KEPT = 10_000
HIDDEN_HINT = (
    "The check in your notebook passes, but a hidden check with other inputs does not. "
    "Does your answer work for any input, and not just the example?"
)


@dataclass(frozen=True)
class Outcome:
    """What happened to one step."""

    error: str = ""
    """The name of the exception that it raised."""
    message: str = ""
    value: float | None = None
    """The number that it ended with: nbgrader's way to give part of a test's points."""
    stopped: str = ""
    """Why it did not finish, as in "the cell ..."."""
    hidden: bool = False
    """Whether it got as far as the hidden part of a test."""

    @property
    def passed(self) -> bool:
        return not self.error and not self.stopped

    @property
    def is_unanswered(self) -> bool:
        return self.message.startswith(NOT_ANSWERED) or "`raise NotImplementedError()`" in self.message


@dataclass(frozen=True)
class Mark:
    """The result of one question. Nothing in it comes from a solution or a hidden test."""

    question: str
    title: str
    points: float
    max_points: float
    hint: str
    answer: str
    """The student's code, if it failed."""
    extra: bool = False

    @property
    def attempted(self) -> bool:
        return not self.hint.startswith(NOT_ANSWERED)


def total(marks: Sequence[Mark], extra: bool = False) -> float:
    """The score, or else the points for the extra tasks."""
    return sum(mark.points for mark in marks if mark.extra == extra)


def possible(marks: Sequence[Mark], extra: bool = False) -> float:
    """The most that ``total`` could be."""
    return sum(mark.max_points for mark in marks if mark.extra == extra)


def mark(test: Cell, master: Master, steps: Sequence[Step], outcomes: Mapping[Step, Outcome]) -> Mark:
    """Mark one test, which is among the steps."""
    end = next(index for index, step in enumerate(steps) if step.cell == test)
    outcome = outcomes[steps[end]]
    answer_cells = master.answers_to(test)
    answers = [step for step in steps[:end] if step.cell in answer_cells]
    if not outcome.passed:
        points, hint = 0.0, _hint(outcome, answers, outcomes)
    elif outcome.value is not None and 0 <= outcome.value < test.points:
        points, hint = outcome.value, "The check gave this answer less than full marks."
    else:
        points, hint = test.points, ""
    code = "\n\n".join(step.code for step in answers if not step.is_blank)
    return Mark(
        test.name,
        master.title(test),
        points,
        test.points,
        hint,
        code[:MAX_CODE_KEPT] if hint else "",
        test.extra,
    )


def _hint(test: Outcome, answers: Sequence[Step], outcomes: Mapping[Step, Outcome]) -> str:
    if answers and all(step.is_blank for step in answers) and not test.hidden:
        return f"{NOT_ANSWERED}."
    # When the answer cell itself failed, the test's complaint is only a symptom.
    causes = [_failure("Your answer cell", outcomes[step]) for step in answers if not outcomes[step].passed]
    if test.hidden and not test.stopped:
        raised = "" if test.error == "AssertionError" else f" It ended with {test.error}."
        return " ".join([*causes, HIDDEN_HINT + raised])
    if test.error == "AssertionError" and not (causes and test.is_unanswered):
        return " ".join([*causes, test.message or "The check in your notebook fails. Run it to see where."])
    return " ".join(causes) or _failure("The check of your answer", test)


def _failure(subject: str, outcome: Outcome) -> str:
    if outcome.stopped:
        return f"{subject} {outcome.stopped}."
    if outcome.error == "NotImplementedError":
        return f"{subject} reached a `raise NotImplementedError()`. Replace that line with your code."
    if outcome.error == "EOFError":
        return f"{subject} waited for input(), and nobody types during grading. Put the value in the code."
    return f"{subject} ended with {outcome.error}: {outcome.message}".rstrip(": .") + "."
