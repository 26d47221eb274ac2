"""An instructor's own nbgrader takes the masters as they are, and gives the same marks."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nbformat
from nbgrader.api import Gradebook

from corrteach.course.grading.master import read_master
from corrteach.course.grading.runner import Limits, mark_notebook
from tests.course import grading_examples

ROOT = Path(__file__).parents[2]


def test_stock_nbgrader_releases_the_same_cells_and_gives_the_same_marks(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # nbgrader runs alembic
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    source = tmp_path / "source" / "course"
    grading_examples.save(grading_examples.master(), source / "sums.ipynb")
    for path in (ROOT / "solutions").glob("*.ipynb"):
        shutil.copy(path, source)
    (tmp_path / "nbgrader_config.py").write_text("c = get_config()\nc.Execute.timeout = 300\n")

    def nbgrader(command):
        arguments = [sys.executable, "-m", "nbgrader", command, "course"]
        run = subprocess.run(arguments, cwd=tmp_path, capture_output=True, errors="replace")
        assert run.returncode == 0, run.stderr

    nbgrader("generate_assignment")
    ours = {}
    for path in source.glob("*.ipynb"):
        master, notebook = read_master(path), nbformat.read(tmp_path / "release" / "course" / path.name, 4)
        assert [cell.source for cell in notebook.cells] == [cell.released for cell in master.cells]
        # One student, who leaves a question blank, shows both a pass and a failure in one run.
        failed = [test for test in master.tests if not test.extra][-1]
        left_blank = master.answers_to(failed)
        for cell, original in zip(notebook.cells, master.cells, strict=True):
            if original.role == "answer" and original not in left_blank:
                cell.source = original.source
        grading_examples.save(notebook, tmp_path / "submitted" / "ann" / "course" / path.name)
        ours[path.stem] = {test.name: test.points * (test != failed) for test in master.tests}
        if path.stem == "sums":  # test_exercises.py runs our grader on the others, solved and blank
            marks, _ = mark_notebook(notebook, master, Limits())
            assert {mark.question: mark.points for mark in marks} == ours["sums"]

    nbgrader("autograde")
    with Gradebook(f"sqlite:///{tmp_path / 'gradebook.db'}") as gradebook:
        notebooks = gradebook.find_submission("course", "ann").notebooks
        assert {
            it.name: {grade.name: grade.score for grade in it.grades if grade.max_score} for it in notebooks
        } == ours
