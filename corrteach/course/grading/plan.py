"""What to run for a submission: the student's cells in the student's order, with the master's tests."""

from dataclasses import dataclass

from corrteach.course.grading.master import Cell, Master, names_defined, squeezed
from corrteach.course.notebooks import Json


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
