"""Every master in solutions/ is released, can be solved, and answers typical mistakes with a hint.

wrong/NAME.toml lists a master's typical wrong answers. ids/NAME.txt lists the graded cells that have been
released: students' notebooks and grades.csv refer to them, so a line there is never changed or removed.
"""

import inspect
import json
import tomllib
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pytest

from corrteach.course import check
from corrteach.course.grading import master as masters
from corrteach.course.grading.marks import HIDDEN_HINT, Step, mark
from corrteach.course.grading.master import recognise
from corrteach.course.grading.runner import Limits, mark_notebook, run
from corrteach.course.handout import student_version
from corrteach.course.notebooks import read_notebook

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
NAMES = sorted(path.stem for path in (ROOT / "solutions").glob("*.ipynb"))

each_master = pytest.mark.parametrize("name", NAMES)


def path_of(folder, name):
    return ROOT / folder / f"{name}.ipynb"


@cache
def master_of(name):
    return masters.read_master(path_of("solutions", name))


def test_every_exercise_has_a_master():
    assert sorted(path.stem for path in (ROOT / "exercises").glob("*.ipynb")) == NAMES


@each_master
def test_exercises_are_in_step_with_the_master(name):
    expected = student_version(read_notebook(path_of("solutions", name)), name)
    assert nbformat.read(path_of("exercises", name), 4) == expected, f"run: corrteach release {name}"


@each_master
@pytest.mark.parametrize("folder", ["solutions", "exercises"])
def test_notebooks_are_valid_and_have_no_outputs(folder, name):
    notebook = json.loads(path_of(folder, name).read_bytes())
    ids = [cell["id"] for cell in notebook["cells"]]
    assert len(set(ids)) == len(ids)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook["cells"])


@each_master
def test_there_are_five_exercises_all_graded_automatically(name):
    master = master_of(name)
    assert len({test.heading for test in master.tests}) >= 5
    assert master.manual_points == 0
    assert all(test.points > 0 for test in master.tests)
    checked = {answer for test in master.tests for answer in master.answers_to(test)}
    assert checked == {cell for cell in master.cells if cell.role == "answer"}


@each_master
def test_released_cell_ids_never_change(name):
    graded = [cell for cell in master_of(name).cells if cell.role in ("answer", "test")]
    assert all(cell.id == cell.name for cell in graded)
    pinned = (HERE / "ids" / f"{name}.txt").read_text(encoding="utf-8").split()
    assert not set(pinned) - {cell.id for cell in graded}, "a released cell was renamed or removed"
    assert not {cell.id for cell in graded} - set(pinned), f"add the new ids to ids/{name}.txt"


def test_no_released_master_has_gone():
    assert sorted(path.stem for path in (HERE / "ids").glob("*.txt")) == NAMES


@each_master
def test_the_exercise_is_known_by_its_text_alone_and_the_lesson_is_not_taken_for_it(name):
    notebook = read_notebook(path_of("exercises", name))
    for cell in notebook.cells:
        cell.metadata = {}
        del cell["id"]
    assert recognise(notebook, [master_of(other) for other in NAMES]).name == name
    if path_of("chapters", name).exists():
        assert recognise(read_notebook(path_of("chapters", name)), [master_of(name)]) is None


@each_master
def test_solutions_score_full_marks(name):
    marks, notes = mark_notebook(read_notebook(path_of("solutions", name)), master_of(name), Limits())
    assert {it.question: it.hint for it in marks if it.points != it.max_points} == {}
    assert notes == []


@each_master
def test_blank_exercises_score_zero(name):
    marks, notes = mark_notebook(read_notebook(path_of("exercises", name)), master_of(name), Limits())
    assert [it.question for it in marks if it.points or it.attempted] == []
    assert notes == []


@each_master
def test_typical_wrong_answers_fail_with_their_hints(name):
    master = master_of(name)
    wrong = tomllib.loads((HERE / "wrong" / f"{name}.toml").read_text(encoding="utf-8"))["wrong"]
    answers = {cell.name for test in master.tests if not test.extra for cell in master.answers_to(test)}
    assert {case["cell"] for case in wrong if case.get("hint")} == answers

    # One kernel for them all: each wrong answer and its tests run just before the right answer.
    steps, trials = [], []
    for cell in master.cells:
        for case in (case for case in wrong if case["cell"] == cell.name):
            tests = [test for test in master.tests if cell in master.answers_to(test)]
            trial = [Step(case["code"], cell), *(Step(test.released, test) for test in tests)]
            trials.append((case, tests, trial))
            steps += trial
        if cell.role in ("setup", "free") or cell.name in answers:
            steps.append(Step(cell.source, cell))
    outcomes = run(steps, master.files, Limits())

    problems = []
    for case, tests, trial in trials:
        hints = " ".join(mark(test, master, trial, outcomes).hint for test in tests)
        expected = HIDDEN_HINT if case.get("hidden") else case["hint"]
        if expected.lower() not in hints.lower():
            problems.append(
                f"{case['cell']}:\n{case['code']}\nexpected {expected!r}, got {hints or 'a pass'!r}"
            )
    assert not problems, "\n\n".join(problems)


def rounded(value, decimals):
    if isinstance(value, tuple | list):
        return [rounded(part, decimals) for part in value]
    return value if value is None else np.round(value, decimals)


def passes(code, variables):
    try:
        exec(code, variables)
    except AssertionError:
        return False
    return True


@each_master
def test_a_rounded_answer_that_passes_the_visible_check_passes_the_hidden_one(name):
    master, variables, lenient = master_of(name), {}, []
    for cell in master.cells:
        if cell.role in ("setup", "answer") and "-open" not in cell.name:
            exec(cell.source, variables)
        elif cell.role == "test" and cell.hidden and not (cell.is_study or cell.extra):
            (asked,) = master.names_asked(cell)
            answer = variables[asked]
            for decimals in range(5):
                variables[asked] = lambda *given, f=answer, to=decimals: rounded(f(*given), to)
                if passes(cell.released, variables) and not passes(cell.hidden, variables):
                    lenient.append((cell.name, decimals))
    assert not lenient


@each_master
def test_no_question_needs_a_variable_that_another_may_have_reused(name):
    variables = {}
    for cell in master_of(name).cells:
        if cell.role in ("setup", "answer", "test") and "-open" not in cell.name:
            exec(cell.source, variables)
        if cell.role == "test" or cell.name == f"ch{name[:2]}-setup":
            for key, value in list(variables.items()):
                if not (key.isupper() or key.startswith("__") or callable(value) or inspect.ismodule(value)):
                    del variables[key]


@each_master
def test_a_visible_check_shows_only_hints_and_a_hidden_one_reuses_no_name_of_the_students(name):
    for test in master_of(name).tests:
        assert "assert " not in test.released
        assert all(
            it[0] == "_" for it in masters.names_defined(test.hidden) - masters.names_defined(test.released)
        )


def test_the_last_cell_marks_the_notebook_and_leaves_its_variables_alone(capsys):
    master, variables = master_of("00_primer"), {}
    for cell in master.cells:
        if cell.role in ("setup", "answer") and cell.name != "ch00-weights-answer":
            exec(cell.source, variables)
    exec("martens = None\ndef real_share(*given): return 0.5263", variables)
    before = variables | {"check": check}
    exec(master.cells[-1].source, variables)
    report = " ".join(capsys.readouterr().out.split())
    assert (
        "00_primer: 9 of 13 points, and 3 of 3 extra" in report
        and HIDDEN_HINT in report
        and "Not answered yet" in report
    )
    assert variables.keys() == before.keys() and variables["martens"] is None


@each_master
def test_every_exercise_ends_by_marking_itself(name):
    assert master_of(name).cells[-1].released.endswith(f'check.mark("{name}")')
