"""A site of one chapter, which has a little of everything that a reader meets."""

import os
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from playwright.sync_api import expect

from corrteach.course import materials
from corrteach.course.book import book_command
from tests.course.small_course import KERNEL, write_course, write_exercise

PYODIDE = os.environ.get("CORRTEACH_PYODIDE")
FILLER = "A paragraph that puts the next section out of sight.\n\n" * 40
OPENING = f"""# 3. Signal

Formulas: {" ".join(f"$x_{{{number}}}$" for number in range(40))}.
See [the glossary](../book/glossary.md#Pagel's-lambda).

<details><summary>Answer</summary>

It rises.

<hr>
</details>
"""
SLIDER = """# A slider for the slope
@ct.explore(slope=ct.Slider(0, 2, value=1, step=1), alt="A line", figsize=(8, 2))
def line(fig, rng, slope):
    fig.subplots().plot([0, slope])
"""
SECTIONS = [
    "## Pagel's lambda\n\nλ is a dial.",
    "## Blomberg's K\n\nK is a ratio.",
    "That is pseudoreplication.",
]
GLOSSARY = f"""# Glossary

{FILLER}## Blomberg's K

{FILLER}## Pagel's lambda

Pagel's λ is in [Chapter 3](../chapters/03_signal.ipynb#Pagel's-lambda).

{FILLER}"""


def write_lessons(root):
    cells = [
        new_markdown_cell(OPENING),
        new_code_cell("import corrteach as ct"),
        new_code_cell(SLIDER, metadata={"tags": ["hide-input"], "jupyter": {"source_hidden": True}}),
        *(new_markdown_cell(FILLER + section) for section in SECTIONS),
    ]
    for folder in ("book", "chapters"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    nbformat.write(new_notebook(cells=cells, metadata=KERNEL), root / "chapters/03_signal.ipynb")
    (root / "book/glossary.md").write_text(GLOSSARY, "utf-8")
    write_exercise(root, "03_signal")


def build_site(folder):
    """The site's folder, which is beside the course's."""
    write_course(folder / "course")
    write_lessons(folder / "course")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(materials, "root", lambda: folder / "course")
        book_command(folder / "site", only=["03", "glossary"], pyodide=Path(PYODIDE) if PYODIDE else None)
    return folder / "site"


def follow_the_markup(page):
    """In JupyterLab or JupyterLite, try the chapter's fold and answer, and go to the glossary and back."""
    notebook, glossary = page.locator(".jp-Notebook:visible"), page.locator(".jp-MarkdownViewer:visible")
    expect(notebook.locator(".jp-InputPlaceholder")).to_have_text("# A slider for the slope", timeout=120_000)
    expect(notebook.get_by_text("def line")).to_be_hidden()
    notebook.get_by_text("Answer", exact=True).click()
    expect(notebook.locator("details hr")).to_be_visible()
    notebook.get_by_role("link", name="the glossary").click()
    expect(glossary.get_by_role("heading", name="Pagel")).to_be_in_viewport(timeout=60_000)
    glossary.get_by_role("link", name="Chapter 3").click()
    expect(notebook.get_by_role("heading", name="Pagel")).to_be_in_viewport(timeout=60_000)
