"""The checks that test cells use."""

import shutil
import subprocess
import sys

import pytest

from corrteach.course import check, materials


def in_notebook(code, **names):
    exec(code, {"check": check, **names})


def test_an_undefined_name_is_not_answered():
    in_notebook("check.answered('slope')", slope=1)
    with pytest.raises(AssertionError, match="Not answered yet: define `slope`"):
        in_notebook("check.answered('slope')")


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (None, "return"),
        ("two", "got a str"),
        ([2, 2], "one number"),
        (4, "squared"),
        (3, "^no$"),
        ("nan", "no"),
    ],
)
def test_close_names_the_mistake(value, hint):
    check.close([2.001], 2, "no")
    with pytest.raises(AssertionError, match=hint):
        check.close(value, 2, "no", mistakes=[(4, "squared")])


def test_choice():
    code = f"check.choice('pick', 'ab', {check.key('pick', 'b')!r}, dict(a='why a?', b='why b?'))"
    in_notebook(code, pick=" (B) ")
    for pick, hint in [("a", "why a"), ("ab", "one of"), ("", "one of"), (2, "one of")]:
        with pytest.raises(AssertionError, match=hint):
            in_notebook(code, pick=pick)


def test_a_notebook_shows_the_hint_alone_and_warns_of_a_slow_answer():
    program = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("from corrteach.course import check; check.SLOW_SECONDS = -1")
shell.run_cell("check.close(1, 2, 'Try again.')")
shell.run_cell("def f(): raise NotImplementedError()\\ncheck.answered('f')")
shell.run_cell("f = 1; check.answered('f')")
"""
    shown = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stdout.splitlines()
    assert len(shown) == 3 and shown[0] == "Try again."
    assert "Replace that line" in shown[1] and shown[2].startswith("Slow:")


def test_a_notebook_marks_itself_with_what_a_browser_has(tmp_path):
    shutil.copytree(materials.folder("exercises"), tmp_path / "exercises")
    program = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys(["nbgrader", "nbformat", "psutil", "typer", "joblib"]))
from corrteach.course import check, materials
import subprocess, threading
subprocess.Popen = threading.Thread.start = None
materials.root = lambda: pathlib.Path({str(tmp_path)!r})
report = "b"
check.mark("00_primer")
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "00_primer: 1 of 13 points" in run.stdout and "no hidden checks" in run.stdout, run.stderr
