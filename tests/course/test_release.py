"""`corrteach release`."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from tests.course import grading_examples as ex
from tests.course.grading_examples import NAME, cell_of, corrteach, save


@pytest.fixture
def solutions(tmp_path):
    return ex.solutions_in(tmp_path)


@pytest.fixture
def released(tmp_path):
    return tmp_path / "exercises" / f"{NAME}.ipynb"


def test_solutions_hidden_tests_and_outputs_are_removed_and_ids_kept(solutions, released):
    master = ex.master()
    cell_of(master, "double").outputs = [nbformat.v4.new_output("stream", text="secret")]
    master.metadata.widgets = {"state": "secret"}
    save(master, solutions / released.name)
    assert corrteach("release", "--solutions", solutions).exit_code == 0
    assert not [secret for secret in ex.SECRETS if secret in released.read_text()]
    notebook = nbformat.read(released, 4)
    assert [cell.id for cell in notebook.cells] == [cell.id for cell in master.cells]
    assert "raise NotImplementedError()" in cell_of(notebook, "double-answer").source
    assert "up to date" in corrteach("release", "--solutions", solutions).stdout


def test_an_untouched_release_is_updated_but_work_is_never_replaced(solutions, released):
    corrteach("release", "--solutions", solutions)
    master = ex.master()
    cell_of(master, "double-text").source = "## A better title"
    save(master, solutions / released.name)
    assert corrteach("release", "--solutions", solutions).exit_code == 0
    assert "A better title" in released.read_text()

    for work in (nbformat.writes(ex.worked()), '{"cells": [half saved'):
        released.write_text(work)
        run = corrteach("release", "--solutions", solutions)
        assert run.exit_code == 1 and released.name in run.stderr
        assert released.read_text() == work


def test_only_the_named_masters_and_the_files_that_students_need(solutions, tmp_path):
    master = ex.master()
    master.cells.append(new_code_cell("open('data/birds.csv')"))
    cell_of(master, "double").source = "### BEGIN HIDDEN TESTS\nopen('key.txt')\n### END HIDDEN TESTS"
    save(master, solutions / "02_more.ipynb")
    (solutions / "data").mkdir()
    for name in ("data/birds.csv", "key.txt"):
        (solutions / name).write_text("1")
    out = tmp_path / "week 2"
    corrteach("release", "02_more", "--solutions", solutions, "--out", out)
    assert sorted(path.name for path in out.rglob("*.*")) == ["02_more.ipynb", "birds.csv"]
    assert "no master 03" in corrteach("release", "03", "--solutions", solutions).stderr


def test_a_data_file_that_only_the_solution_reads_is_warned_of(solutions, released):
    master = ex.master()
    cell_of(master, "double-answer").source = "### BEGIN SOLUTION\nopen('birds.csv')\n### END SOLUTION"
    save(master, solutions / released.name)
    (solutions / "birds.csv").write_text("1")
    assert (
        "reads birds.csv, which the hand-out lacks" in corrteach("release", "--solutions", solutions).stderr
    )


def test_the_masters_are_never_the_target(solutions):
    run = corrteach("release", "--solutions", solutions, "--out", solutions)
    assert run.exit_code == 1 and "holds the masters" in run.stderr


@pytest.mark.parametrize(
    ("id", "source"),
    [
        ("double-answer", "### BEGIN SOLUTION\nsecret"),
        ("setup", "### BEGIN SOLUTION\nsecret\n### END SOLUTION"),
        ("double", "### begin hidden tests\nsecret\n### end hidden tests"),
        *(
            ("double", f"{begin}\nsecret\n{end}")
            for begin, end in [
                ("### BEGIN HIDEN TESTS", "### END HIDEN TESTS"),
                ("### BEGIN  HIDDEN TESTS", ""),
                ("### BEGIN_HIDDEN_TESTS", "### END_HIDDEN_TESTS"),
                ("### START HIDDEN TEST", ""),
                ("# Hidden tests", ""),
            ]
        ),
        ("double-answer", "### BEGIN SOLUTION\npass\n### END SOLUTION\n### BEGIN SOLUTON\nsecret"),
        ("double", "### BEGIN HIDEN TESTS\nsecret\n### END HIDDEN TESTS"),
    ],
)
def test_a_master_that_would_leak_is_refused(id, source, solutions, released):
    master = ex.master()
    cell_of(master, id).source = source
    save(master, solutions / released.name)
    run = corrteach("release", "--solutions", solutions)
    assert run.exit_code == 1 and f"{released.name} is not a valid master" in run.stderr
    assert not released.exists()


def test_the_manuals_own_exercise_is_released_and_graded(tmp_path):
    manual = (Path(__file__).parents[2] / "book" / "grading.md").read_text(encoding="utf-8")
    sources, metadata = (re.findall(rf"(?s)```{kind}\n(.*?)\n```", manual) for kind in ("python", "json"))
    cells = [new_code_cell(code, metadata=json.loads(it)) for code, it in zip(sources, metadata, strict=True)]
    masters = save(ex.notebook_of(cells), tmp_path / "my-masters" / "quiz.ipynb").parent
    corrteach("release", "--solutions", masters, "--out", tmp_path / "handout")
    notebook = nbformat.read(tmp_path / "handout" / "quiz.ipynb", 4)
    for student, formula in {"ann": "p / (1 - p)", "bo": "(1 - p) / p"}.items():
        notebook.cells[0].source = f"def odds(p): return {formula}"
        save(notebook, tmp_path / "class" / f"{student}.ipynb")
    corrteach("grade", tmp_path / "class", "--solutions", masters, "--out", tmp_path)
    assert [row["score"] for row in ex.read_grades(tmp_path / "grades.csv").values()] == ["2", "0"]
