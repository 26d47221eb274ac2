"""A course of three short chapters, for the tests that hand one out or publish it."""

import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from corrteach.course import materials

KERNEL = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
OPENING = """# 1. Grouse

See [power](02_power.ipynb#Why-P-values), [practice](../exercises/01_grouse.ipynb),
[the answers](../solutions/01_grouse.ipynb) and [your data](../book/own-data.md), but not `f[0](x.md)`.
$$y = b_0$$

<details><summary>Answer</summary>
It **grows**.
</details>
"""


def write_notebook(path, markdown, *code):
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=[new_markdown_cell(markdown), *map(new_code_cell, code)]), path)


def write_course(root):
    shutil.copytree(materials.folder("book") / "_static", root / "book/_static")
    for name in ("_config.yml", "_toc.yml", "index.md"):
        shutil.copy(materials.folder("book") / name, root / "book")
    (root / "book/own-data.md").write_text(
        "# Own data\n\n[Grouse](../chapters/01_grouse.ipynb), [home](index.md), [below](#My-table)\n\n"
        "## My table\n"
    )
    front = root / "book/index.md"  # this course's manual has one page
    front.write_text(front.read_text("utf-8").replace("teaching.md", "own-data.md"), "utf-8")
    write_notebook(root / "chapters/00_primer.ipynb", "# 0. Primer")
    write_notebook(
        root / "chapters/01_grouse.ipynb", OPENING, "open('made.txt', 'w').close()\nprint(1234 * 5)"
    )
    write_notebook(root / "chapters/02_power.ipynb", "# 2. Power\n\n## Why P-values")
    write_exercise(root, "01_grouse")


def write_exercise(root, name):
    """A master worth two points, and a copy of it in exercises/ in which someone has written the answer."""
    answer = (
        "def double(x):\n    ### BEGIN SOLUTION\n    return 2 * x  # the_hidden_answer\n    ### END SOLUTION"
    )
    test = (
        'from corrteach.course import check\ncheck.close(double(2), 4, "Twice as much.")\n'
        "### BEGIN HIDDEN TESTS\nassert double(5) == 10, 'the_hidden_test'\n### END HIDDEN TESTS\n"
        'print("Passed.")'
    )
    cells = [new_markdown_cell("# Exercises")]
    for label, code, role in [
        ("answer", answer, {"solution": True}),
        ("test", test, {"grade": True, "points": 2}),
    ]:
        labels = {"grade_id": label, "schema_version": 3, "solution": False, "grade": False, "locked": False}
        cells.append(new_code_cell(code, id=label, metadata={"nbgrader": labels | role}))
    for folder in ("solutions", "exercises"):
        (root / folder).mkdir(exist_ok=True)
        nbformat.write(new_notebook(cells=cells, metadata=KERNEL), root / folder / f"{name}.ipynb")


@pytest.fixture
def course(tmp_path, monkeypatch):
    """The course's folder, in place of the real one. The current folder is an empty one beside it."""
    root = tmp_path / "package/course"
    write_course(root)
    monkeypatch.setattr(materials, "root", lambda: root)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return root
