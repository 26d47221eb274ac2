"""Whatever is done to one cell, only what depends on that cell is lost."""

import contextlib
import copy

import psutil
import pytest
from nbformat.v4 import new_code_cell

from corrteach.course.grading.marks import HIDDEN_HINT, Step, total
from corrteach.course.grading.master import read_master, recognise
from corrteach.course.grading.runner import Limits, mark_notebook, run
from tests.course import grading_examples as ex
from tests.course.grading_examples import RIGHT, blank, cell_of, marked, stripped, with_cell, worked

WRONG = "def double(x):\n    return 0"
STUBBORN = (
    "import time\nwhile True:\n    try:\n        time.sleep(1)\n    except BaseException:\n        pass"
)


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    return read_master(ex.solutions_in(tmp_path_factory.mktemp("course")) / f"{ex.NAME}.ipynb")


def graded(notebook, master, **limits):
    marks, notes = mark_notebook(notebook, master, Limits(**limits))
    return sum(mark.points for mark in marks), [mark.hint for mark in marks], "; ".join(notes)


def with_test_copied_above_and_below():
    notebook = worked()
    source = cell_of(notebook, "total").source
    with_cell(notebook, "setup", source, copy_of="total")
    return with_cell(notebook, "shift", "assert False", copy_of="total")


def with_points_raised():
    notebook = worked(double_answer=WRONG, double="pass")
    cell_of(notebook, "shift").metadata.nbgrader.points = 100
    return notebook


def with_a_cell_twice():
    notebook = worked()
    notebook.cells.insert(3, copy.deepcopy(cell_of(notebook, "double-answer")))
    return notebook


def with_questions_swapped():
    notebook = worked(
        total_answer="add = sum\ndef total(v): return add(v)",
        double_answer="double = lambda x, f=add: f([x, x])",
    )
    notebook.cells[1:7] = notebook.cells[4:7] + notebook.cells[1:4]
    return notebook


def with_test_as_markdown():
    notebook = worked(double_answer=WRONG)
    cell_of(notebook, "double").cell_type = cell_of(notebook, "total").cell_type = "markdown"
    return notebook


BLANK_DOUBLE = cell_of(blank(), "double-answer").source
EDITS = {
    "test and points edited": (with_points_raised(), 6),
    "tests and set-up deleted": (worked(double=None, total=None, shift=None, setup=None), 7),
    "test copied": (with_test_copied_above_and_below(), 7),
    "test turned into markdown": (with_test_as_markdown(), 6),
    "answer copied with its id": (with_a_cell_twice(), 7),
    "blank copy under the answer": (with_cell(worked(), "double-answer", BLANK_DOUBLE, "double-answer"), 7),
    "second try in a copy": (
        with_cell(worked(double_answer=WRONG), "double-answer", RIGHT["double-answer"], "double-answer"),
        7,
    ),
    "answer only in a copy at the end": (
        with_cell(worked(double_answer=BLANK_DOUBLE), "shift", RIGHT["double-answer"], "double-answer"),
        7,
    ),
    "experiment after the test": (with_cell(worked(), "double", WRONG, "double-answer"), 7),
    "answer in a new cell": (
        with_cell(worked(total_answer=None, total=None), "double", RIGHT["total-answer"]),
        7,
    ),
    "helper in a scratch cell": (with_cell(worked(total_answer="total = add"), "double", "add = sum"), 7),
    "questions swapped": (with_questions_swapped(), 7),
    "set-up edited": (
        worked(setup="from math import fsum\nOFFSET = 0", total_answer="def total(v): return fsum(v)"),
        7,
    ),
    "a name that a hidden test reuses": (
        worked(
            double_answer="factor = 1\ndouble = lambda x: 2 * x",
            total_answer="total = lambda v: sum(v) * factor",
        ),
        7,
    ),
    "a cell that forks": (with_cell(worked(double_answer=WRONG), "setup", "import os; os.fork()"), 6),
    "labels stripped": (stripped(worked(double_answer=WRONG, total="assert True")), 6),
    "answers pasted into a new notebook": (ex.notebook_of([new_code_cell("\n".join(RIGHT.values()))]), 7),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_notebooks(edit, master):
    notebook, score = EDITS[edit]
    assert recognise(notebook, [master]) is master
    assert graded(notebook, master)[0] == score


def test_harmless_cells_cost_nothing(master):
    notebook = worked(
        double_answer="import sys, warnings\ndef double(x):\n"
        "    warnings.warn('careful')\n    print('careful', file=sys.stderr)\n    return 2 * x",
        total_answer="print('x' * 50_000_000)\n" + RIGHT["total-answer"],
    )
    for source in (
        "this is not Python",
        "1 / 0",
        "import sys; sys.exit()",
        "exit()",
        "breakpoint()",
        "import sys; sys.stdout.close()",
        "import os; os.write(1, b'{}\\n' * 100); os.chdir('..')",
        "%time 1 + 1",
        "%pip --version",
        "print('\\udc80 é')",
    ):
        with_cell(notebook, "setup", source)
    assert graded(notebook, master) == (7, ["", "", ""], "")


def test_sliders_and_figures_cost_nothing(master):
    sliders = """
import corrteach as ct, ipywidgets, matplotlib.pyplot as plt
%matplotlib inline
@ct.explore(n=ct.Slider(1, 9, value=3))
def picture(fig, rng, n):
    fig.subplots().plot(rng.normal(size=int(n)))
ipywidgets.interact(lambda x: x, x=(0, 5))
plt.plot([1, 2]); plt.show()
"""
    assert graded(worked(double_answer=sliders + RIGHT["double-answer"]), master) == (7, ["", "", ""], "")


def test_kernels_share_their_bytecode_even_where_none_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    step = Step("import colorsys")
    assert run([step], {}, Limits(bytecode=tmp_path))[step].passed
    assert any(tmp_path.rglob("colorsys.*.pyc"))


def test_input_fails_at_once(master):
    score, hints, notes = graded(worked(double_answer="n = input()\n" + RIGHT["double-answer"]), master)
    assert score == 6
    assert "input()" in hints[0] and "input()" in notes


def test_endless_loops_are_stopped_and_earlier_cells_replayed(master):
    notebook = worked(
        total_answer="def total(v):\n    while True: pass", shift_answer="shift = lambda x: x + ten"
    )
    with_cell(notebook, "setup", STUBBORN)
    with_cell(notebook, "double", "ten = double(5)")
    score, hints, notes = graded(notebook, master, seconds=1)
    assert score == 5
    assert "time limit of 1 s" in hints[1]
    assert "cell 2 waited for 10 s" in notes and "total ran past" in notes


def test_waiting_is_not_working(master):
    assert graded(worked(total_answer="import time; time.sleep(2); total = sum"), master, seconds=1)[0] == 7


def test_a_study_may_work_for_longer_and_an_extra_task_is_counted_apart(tmp_path):
    notebook = ex.master()
    cell_of(notebook, "total").metadata.tags = ["study", "extra"]
    master = read_master(ex.save(notebook, tmp_path / f"{ex.NAME}.ipynb"))
    busy = "import time\nend = time.process_time() + 1\nwhile time.process_time() < end: pass\n"
    slow = worked(total_answer=busy + RIGHT["total-answer"], shift_answer=busy + RIGHT["shift-answer"])
    marks, _ = mark_notebook(slow, master, Limits(seconds=0.4))
    assert (total(marks), total(marks, extra=True), master.max_score) == (1, 2, 5)


def test_runaway_memory_is_stopped(master):
    hog = "import time\nkept = []\nfor _ in range(100):\n    kept.append(b'x' * 10**7); time.sleep(0.01)\n"
    score, hints, notes = graded(worked(double_answer=hog + RIGHT["double-answer"]), master, memory=3 * 10**8)
    assert score == 6
    assert "0.3 GB of memory" in hints[0] and "memory" in notes


def test_the_cell_that_hoards_memory_is_blamed_and_not_the_next(master):
    notebook = worked(total_answer="import time; more = b'x' * 10**8; time.sleep(0.5)\ntotal = sum")
    with_cell(notebook, "setup", "hoard = b'x' * (49 * 10**7)")
    score, _, notes = graded(notebook, master, memory=6 * 10**8)
    assert (score, notes) == (7, "cell 2 used more than 0.6 GB of memory")


def test_a_dead_kernel_is_no_pass_whatever_it_printed(master):
    dies = "import os\ndef total(v):\n    print('Passed.\\n{}', flush=True)\n    os._exit(0)"
    score, hints, notes = graded(worked(total_answer=dies), master)
    assert score == 5
    assert "crashed the kernel" in hints[1] and "crashed" in notes


def test_endless_crashes_are_cut_short(master):
    notebook = worked()
    for _ in range(50):
        with_cell(notebook, "setup", "import os; os._exit(1)")
    score, _, notes = graded(notebook, master)
    assert score == 7
    assert notes.count("crashed") == 3 and "left out" in notes


def test_hints_come_from_the_visible_check_only(master):
    notebook = worked(
        double_answer="def double(x): return 6",
        total_answer="def total(v): return 0",
        shift_answer="def shift(x): return {1: 11}[x]",
    )
    score, hints, _ = graded(notebook, master)
    assert score == 0
    assert hints == [HIDDEN_HINT, "Add <all> the values.", f"{HIDDEN_HINT} It ended with KeyError."]


def test_the_kernel_has_one_thread_an_empty_folder_and_no_master_and_leaves_no_process(master, tmp_path):
    probe = f"""
import os, subprocess, sys
assert os.listdir() == [] and os.environ["OPENBLAS_NUM_THREADS"] == "1"
assert "79" + "19" not in str([In, get_ipython().history_manager.input_hist_raw])
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
open({str(tmp_path / "pid")!r}, "w").write(str(child.pid))
"""
    assert graded(worked(shift_answer=probe + RIGHT["shift-answer"]), master)[0] == 7
    child = int((tmp_path / "pid").read_text())
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.wait_procs([psutil.Process(child)], timeout=1)
        assert psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_an_instructors_master_with_data_partial_credit_and_hidden_tests_in_a_block(tmp_path):
    cells = [
        marked("read", "value = int(open('value.txt').read())", locked=True),
        marked("a", "### BEGIN SOLUTION\nf = abs\n### END SOLUTION", solution=True),
        marked("half", "assert f(value) == 3\n1.5", grade=True, locked=True, points=2),
        marked(
            "block",
            "for x in [1]:\n    assert f(x) == 1\n    ### BEGIN HIDDEN TESTS\n"
            "    assert f(-x) == 1\n    ### END HIDDEN TESTS",
            grade=True,
            locked=True,
            points=4,
        ),
        marked("essay", "pass", grade=True, solution=True, points=10),
    ]
    (tmp_path / "value.txt").write_text("3")
    master = read_master(ex.save(ex.notebook_of(cells), tmp_path / "own.ipynb"))
    assert (master.max_score, master.manual_points) == (6, 10)
    assert graded(ex.notebook_of(cells), master)[0] == 5.5
    assert graded(ex.notebook_of([marked("a", "f = lambda x: x", solution=True)]), master)[0] == 1.5


def test_recognition_needs_more_than_a_shared_label(master, tmp_path):
    other = ex.notebook_of(
        [
            marked("setup", "OFFSET = 10", locked=True),
            *ex.question("halve", "x", "return x / 2", 1, "halve(2)", ""),
        ]
    )
    cell_of(other, "halve").metadata.nbgrader.grade_id = "double"
    other_master = read_master(ex.save(other, tmp_path / "other.ipynb"))
    assert recognise(other, [master]) is None
    assert recognise(other, [master, other_master]) is other_master
    assert recognise(worked(), [other_master, master]) is master
