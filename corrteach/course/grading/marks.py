"""The steps to run for a submission, and the points and hints that follow from what happened to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from corrteach.course.check import NOT_ANSWERED
from corrteach.course.grading.master import Cell, Master, names_defined, squeezed
from corrteach.course.notebooks import Json

MAX_CODE_KEPT = 10_000
HIDDEN_HINT = (
    "The check in your notebook passes, but a hidden check with other inputs does not. "
    "Does your answer work for any input, and not just the example?"
)


@dataclass(frozen=True, eq=False)
class Step:
    """One cell to run."""

    code: str
    cell: Cell | None = None
    """The master's cell that this stands for. None for the student's scratch work."""
    position: int | None = None
    """Where the student's own code is in their notebook, counting from 1."""

    @property
    def role(self) -> str:
        return self.cell.role if self.cell else "scratch"

    @property
    def is_blank(self) -> bool:
        """Whether this is an answer cell as it was handed out."""
        return bool(
            self.cell and self.role == "answer" and squeezed(self.code) == squeezed(self.cell.released)
        )


def plan(notebook: Json, master: Master) -> list[Step]:
    """The steps of "Restart and Run All", with each locked cell present once, as the master has it."""
    steps = _without_copies(_student_steps(notebook, master))
    previous = -1
    for cell in master.cells:
        if cell.role == "text":
            continue
        places = [index for index, step in enumerate(steps) if step.cell == cell]
        if cell.role == "test":
            previous = _place_test(steps, cell, master, previous)
        elif places:
            previous = places[0]
        elif cell.role != "answer":
            previous += 1
            steps.insert(previous, Step(cell.source, cell))
    return steps


def _student_steps(notebook: Json, master: Master) -> list[Step]:
    """The student's code cells, each with the master's cell that it came from."""
    steps = []
    for position, cell in enumerate(notebook["cells"], start=1):
        if cell["cell_type"] == "code" and cell["source"].strip():
            original = master.original_of(cell)
            steps.append(
                Step(cell["source"], original if original and original.role != "text" else None, position)
            )
    # An answer that has lost its label is known by what it defines.
    for test in master.tests:
        for answer in master.answers_to(test):
            asked = master.names_asked(test) & names_defined(answer.source)
            if any(step.cell == answer and not step.is_blank for step in steps):
                continue
            for index, step in enumerate(steps):
                if step.cell is None and asked & names_defined(step.code):
                    steps[index] = Step(step.code, answer, step.position)
                    break
    return steps


def _without_copies(steps: list[Step]) -> list[Step]:
    """Restore the set-up cells, and drop blank copies of an answer, which would undo the worked one."""
    worked = {step.cell for step in steps if not step.is_blank}
    kept = []
    for step in steps:
        if step.cell and step.role == "setup":
            if squeezed(step.code) != squeezed(step.cell.source):  # they may have added an import
                kept.append(Step(step.code, None, step.position))
            kept.append(Step(step.cell.source, step.cell))
        elif not (step.is_blank and step.cell in worked):
            kept.append(step)
    return kept


def _place_test(steps: list[Step], test: Cell, master: Master, previous: int) -> int:
    """Put the master's test in place of the student's copies of it, and return its index.

    It goes where their first copy below the answer is; failing that, after the answer and any scratch
    cells that follow.
    """
    answers = master.answers_to(test)
    firsts = [next((i for i, step in enumerate(steps) if step.cell == answer), -1) for answer in answers]
    answered = max(firsts, default=-1)
    start = answered if answered >= 0 else previous
    place = next((i for i in range(start + 1, len(steps)) if steps[i].cell == test), None)
    if place is None:
        place = max(start, previous) + 1
        while place < len(steps) and steps[place].cell in (None, *answers):
            place += 1
    restored = Step(test.released, test)
    steps.insert(place, restored)
    steps[:] = [step for step in steps if step.cell != test or step is restored]
    return steps.index(restored)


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
    code = "\n\n".join(step.code for step in answers if not step.is_blank)[:MAX_CODE_KEPT] if hint else ""
    return Mark(test.name, master.title(test), points, test.points, hint, code, test.extra)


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
