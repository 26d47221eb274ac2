"""`corrteach grade`, from the submissions to grades.csv, the feedback and the summary."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from nbformat.v4 import new_code_cell

from tests.course import grading_examples as ex
from tests.course.grading_examples import NAME, corrteach, read_grades, save, worked

NO_TOTAL = "def total(values):\n    return 0  # <script>"
# Windows allows no < in a file's name.
MARKUP = "&amp;" if sys.platform == "win32" else "<b>"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.ipynb")}


def page(out, start):
    (path,) = (out / "feedback").glob(f"{start}*")
    return path.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("course")
    folder = root / "class"
    save(worked(), folder / "Zoë Müller" / "renamed.ipynb")
    save(ex.blank(), folder / "Zoë Müller" / ".ipynb_checkpoints" / "renamed-checkpoint.ipynb")
    save(worked(total_answer=NO_TOTAL), folder / "=1+1.ipynb")
    save(
        worked(total_answer=NO_TOTAL, shift_answer="shift = {1: 11}.__getitem__"),
        folder / f"{MARKUP}Al.ipynb",
    )
    save(worked(total_answer=NO_TOTAL), folder / "twice" / "twice.ipynb")
    save(ex.blank(), folder / "twice" / "twice (1).ipynb")
    save(worked(total_answer="import os; os._exit(1)"), folder / "crash.ipynb")
    save(ex.blank(), folder / "everything" / "exercises" / f"{NAME}.ipynb")
    save(ex.master(), folder / "everything" / "solutions" / f"{NAME}.ipynb")
    save(ex.notebook_of([new_code_cell("1")]), folder / "unrelated.ipynb")
    tidy = "from helpers import total\nopen('helpers.py', 'w').close()"
    save(worked(total_answer=tidy), folder / "modular" / "mine.ipynb")
    (folder / "modular" / "helpers.py").write_text("total = sum")
    (folder / "corrupt.ipynb").write_text('{"cells": [{"cell_type": "co')
    (folder / "list.ipynb").write_text("[]")
    (folder / "absent").mkdir()
    before, out = contents(folder), folder / "marks"
    run = corrteach("grade", folder, "--solutions", ex.solutions_in(root), "--out", out)
    assert run.exit_code == 0, run.output
    return SimpleNamespace(
        folder=folder, before=before, out=out, run=run, rows=read_grades(out / "grades.csv")
    )


def test_every_student_gets_the_right_row(course):
    assert {student: row["score"] for student, row in course.rows.items()} == {
        "Zoë Müller": "7",
        "'=1+1": "5",
        f"{MARKUP}Al": "1",
        "twice": "5",
        "crash": "5",
        "everything": "0",
        "modular": "7",
        "unrelated": "0",
        "corrupt": "0",
        "list": "0",
        "absent": "0",
    }
    assert list(course.rows["'=1+1"].items())[1:-1] == [
        *{"notebook": NAME, "score": "5", "max_score": "7", "note": "", "id": ""}.items(),
        *{"double": "1", "total": "0", "shift": "4"}.items(),
    ]
    assert {row["max_score"] for row in course.rows.values()} == {"7"}


def test_notes_say_what_happened(course):
    assert course.rows["Zoë Müller"]["note"] == ""
    for student, words in {
        "twice": "twice.ipynb, the highest scoring of 2 versions (twice/twice (1).ipynb scored 0)",
        "crash": "total-answer crashed the kernel",
        "corrupt": "corrupt.ipynb is damaged",
        "unrelated": "not one of the exercises",
        "absent": "no notebook",
        "everything": "a master",
    }.items():
        assert words in course.rows[student]["note"]


def test_no_submission_is_altered(course):
    assert contents(course.folder) == course.before
    assert (course.folder / "modular" / "helpers.py").read_text() == "total = sum"


def test_feedback_has_hints_as_text_and_no_secrets(course):
    pages = [path.read_text(encoding="utf-8") for path in (course.out / "feedback").iterdir()]
    assert len(pages) == len(course.rows)
    for text in [*pages, course.run.output, str(course.rows)]:
        assert not [secret for secret in ex.SECRETS if secret in text.replace(str(course.folder), "")]
    assert not [text for text in pages if "<b>" in text or "<script>" in text]
    assert "Add &lt;all&gt; the values." in page(course.out, "1_1")


def test_the_summary_puts_the_hardest_question_first(course):
    lines = course.run.stdout.splitlines()
    assert lines[2].split() == ["2", "4", "1", "Write", "total"]
    assert lines[3].strip() == "3 were told: Add <all> the values."
    assert "Grading" in course.run.stderr


def test_a_lone_student_reads_the_hints_on_the_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = save(worked(total_answer=NO_TOTAL), tmp_path / "exercises" / f"{NAME}.ipynb")
    output = corrteach("grade", mine, "--solutions", ex.solutions_in(tmp_path)).stdout
    assert "5 of 7 points" in output and "Add <all> the values." in output
    assert len(read_grades(tmp_path / "grades" / "grades.csv")) == 1


@pytest.mark.parametrize("inside", ["", "marks"])
def test_grading_again_loses_no_earlier_grade(inside, tmp_path):
    folder, out = tmp_path / "class", tmp_path / "class" / inside
    options = ("--solutions", ex.solutions_in(tmp_path), "--out", out)
    ann = save(worked(total_answer=NO_TOTAL), folder / "ann.ipynb")
    corrteach("grade", folder, *options)
    table = out / "grades.csv"
    header, row = table.read_text(encoding="utf-8").splitlines()
    table.write_text(f"{header},comment\n{row},see me\n", encoding="utf-8")

    corrteach("grade", save(worked(), tmp_path / "bo.ipynb"), *options)
    assert not list(out.glob("grades-before*"))
    save(worked(), ann)
    output = corrteach("grade", folder, *options).stdout
    rows = read_grades(table)
    assert {name: (row["score"], row["comment"]) for name, row in rows.items()} == {
        "ann": ("7", "see me"),
        "bo": ("7", ""),
    }
    (backup,) = out.glob("grades-before*")
    assert read_grades(backup)["ann"]["score"] == "5" and backup.name in output


def test_a_table_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "grades.csv").write_text("name;mark\nann;A\n")
    run = corrteach("grade", save(worked(), tmp_path / "ann.ipynb"), "--out", tmp_path)
    assert run.exit_code == 1 and "Rename it" in run.stderr
    assert (tmp_path / "grades.csv").read_text() == "name;mark\nann;A\n"


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_an_interrupted_grader_keeps_finished_results_and_leaves_no_kernel(signal_name, tmp_path):
    started, table = tmp_path / "started", tmp_path / "grades" / "grades.csv"
    slow = f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(300)"
    save(worked(), tmp_path / "class" / "ann.ipynb")
    save(worked(total_answer=slow), tmp_path / "class" / "bo.ipynb")
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from corrteach.course.cli import app; app()"
    )
    options = ["class", "--solutions", ex.solutions_in(tmp_path), "--timeout", "300"]
    grader = subprocess.Popen(
        [sys.executable, "-c", program, "grade", *options], cwd=tmp_path, start_new_session=True
    )
    try:
        while not (started.exists() and table.exists()):
            assert grader.poll() is None
            time.sleep(0.1)
        kernels = psutil.Process(grader.pid).children()
        os.killpg(grader.pid, getattr(signal, signal_name))
        assert grader.wait(60) == (130 if signal_name == "SIGINT" else -9)
    finally:
        grader.kill()
    assert {name: row["score"] for name, row in read_grades(table).items()} == {"ann": "7"}
    _, alive = psutil.wait_procs(kernels, timeout=5)
    assert kernels and all(kernel.status() == psutil.STATUS_ZOMBIE for kernel in alive)


def test_a_windows_pipe_gets_symbols_spelt_out(tmp_path):
    save(worked(total_answer="raise ValueError('λ for 木')"), tmp_path / "ana.ipynb")
    command = [
        sys.executable,
        "-m",
        "corrteach",
        "grade",
        "ana.ipynb",
        "--solutions",
        ex.solutions_in(tmp_path),
    ]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"lambda for \\u6728" in printed
