"""A small master, and students' versions of it."""

import csv
import textwrap

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from typer.testing import CliRunner

from corrteach.course.cli import app
from corrteach.course.handout import student_version

NAME = "01_sums"
RIGHT = {
    "double-answer": "def double(x):\n    return x + x",
    "total-answer": "def total(values):\n    return sum(values)",
    "shift-answer": "def shift(x):\n    return x + OFFSET",
}
SECRETS = ("secret", "7919", "HIDDEN TESTS", "BEGIN SOLUTION")


def marked(id, source, **flags):
    marks = {"grade": False, "grade_id": id, "locked": False, "schema_version": 3, "solution": False}
    return new_code_cell(textwrap.dedent(source).strip(), id=id, metadata={"nbgrader": marks | flags})


def question(name, argument, solution, points, visible, hidden):
    answer = (
        f"def {name}({argument}):\n    ### BEGIN SOLUTION\n    {solution}  # secret\n    ### END SOLUTION"
    )
    test = f"{visible}\n### BEGIN HIDDEN TESTS\n{hidden}\n### END HIDDEN TESTS"
    return [
        new_markdown_cell(f"## Write {name}", id=f"{name}-text"),
        marked(f"{name}-answer", answer, solution=True),
        marked(name, test, grade=True, locked=True, points=points),
    ]


def notebook_of(cells):
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel})


def master():
    """Its questions are worth 1, 2 and 4 points, so a score says which of them passed."""
    return notebook_of(
        [
            marked("setup", "OFFSET = 10", locked=True),
            *question(
                "double",
                "x",
                "return 2 * x",
                1,
                'assert double(3) == 6, "Twice 3 is 6."',
                'factor = 7919\nassert double(factor) == 15838, "secret"',
            ),
            *question(
                "total",
                "values",
                "return sum(values)",
                2,
                'assert total([1, 2]) == 3, "Add <all> the values."',
                'assert total([7919, 1]) == 7920, "secret"',
            ),
            *question(
                "shift",
                "x",
                "return OFFSET + x",
                4,
                'assert shift(1) == 11, "Add OFFSET."',
                'assert shift(7919) == 7929, "secret"',
            ),
        ]
    )


def worked(**changes):
    """The right answers, except for the cells named (with _ for -), which get this source or go if None."""
    notebook = student_version(master(), NAME)
    sources = RIGHT | {id.replace("_", "-"): source for id, source in changes.items()}
    for cell in notebook.cells:
        cell.source = sources.get(cell.id, cell.source)
    notebook.cells = [cell for cell in notebook.cells if cell.source is not None]
    return notebook


def blank():
    return student_version(master(), NAME)


def cell_of(notebook, id):
    return next(cell for cell in notebook.cells if cell.get("id") == id)


def with_cell(notebook, after, source, copy_of=None):
    """Add a scratch cell, or a copy with the original's metadata, as JupyterLab pastes it."""
    metadata = cell_of(notebook, copy_of).metadata if copy_of else {}
    place = notebook.cells.index(cell_of(notebook, after)) + 1
    notebook.cells.insert(place, new_code_cell(source, metadata=metadata))
    return notebook


def stripped(notebook):
    notebook.nbformat_minor, notebook.metadata = 0, {}
    for cell in notebook.cells:
        cell.metadata = {}
        del cell["id"]
    return notebook


def save(notebook, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(nbformat.v4.writes(notebook), encoding="utf-8")
    return path


def solutions_in(folder):
    return save(master(), folder / "masters" / f"{NAME}.ipynb").parent


def corrteach(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def read_grades(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}
