"""A student's own marks, found inside their notebook: it needs no saved file and no second process."""

from typing import Any

from IPython.utils.capture import capture_output

from corrteach.course import materials
from corrteach.course.check import NOT_ANSWERED, Hint
from corrteach.course.grading.feedback import report
from corrteach.course.grading.marks import Outcome, Step, mark
from corrteach.course.grading.master import Cell, read_master


def own_report(exercise: str, variables: dict[str, Any]) -> str:
    """Run the master's set-up cells and tests on a notebook's variables, and leave those as they were."""
    # A published site has no solutions.
    paths = [materials.folder(name) / f"{exercise}.ipynb" for name in ("solutions", "exercises")]
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        raise Hint(f"corrteach has no exercise {exercise}. Run the check under each answer.")
    master, before, marks = read_master(path), dict(variables), []
    try:
        for cell in master.cells:
            if cell.role == "setup":
                _run(cell.source, variables)
            elif cell.role == "test":
                outcome, given = _test(cell, variables), dict(variables)
                if not (outcome.passed or outcome.hidden or outcome.is_unanswered):
                    variables |= before  # the answer may have added to a table that it was given
                    outcome = _test(cell, variables)
                    variables |= given
                step = Step(cell.released, cell)
                marks.append(mark(cell, master, [step], {step: outcome}))
    finally:
        for name in variables.keys() - before.keys():
            del variables[name]
        variables.update(before)
    notes = ["This copy of the course has no hidden checks, which grading will also run."]
    return report(exercise, marks, notes if path != paths[0] else [])


def _test(test: Cell, variables: dict[str, Any]) -> Outcome:
    outcome = _run(test.released, variables)
    if outcome.is_unanswered:
        return Outcome("AssertionError", f"{NOT_ANSWERED}, or its cell has not been run.")
    return _run(test.hidden, variables, hidden=True) if outcome.passed else outcome


def _run(code: str, variables: dict[str, Any], hidden: bool = False) -> Outcome:
    try:
        with capture_output():
            exec(code, variables)
    except Exception as error:
        kind = AssertionError if isinstance(error, AssertionError) else type(error)
        return Outcome(kind.__name__, "" if hidden else str(error), hidden=hidden)
    return Outcome(hidden=hidden)
