"""What holds for every chapter."""

import json
import re
from pathlib import Path

import pytest

from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from corrteach.course.running import run_chapter

CHAPTERS = sorted(materials.folder("chapters").glob("*.ipynb"))
each_chapter = pytest.mark.parametrize("chapter", CHAPTERS, ids=[chapter.stem for chapter in CHAPTERS])


def prose(chapter: Path) -> str:
    text = "\n\n".join(cell.source for cell in read_notebook(chapter).cells if cell.cell_type == "markdown")
    return re.sub(r"(?s)```.*?```|\$\$.*?\$\$", " ", text)


@each_chapter
def test_is_committed_without_outputs(chapter):
    notebook = json.loads(chapter.read_text("utf-8"))
    assert not [
        cell["source"] for cell in notebook["cells"] if cell.get("outputs") or cell.get("execution_count")
    ]
    assert "widgets" not in notebook["metadata"]


@each_chapter
def test_pictures_in_the_text_have_alt_text(chapter):
    assert not re.findall(r'!\[\s*\]\(.*|<img\b(?![^>]*\balt="[^"])[^>]*>', prose(chapter))


@each_chapter
def test_runs_cleanly_and_describes_every_figure(chapter):
    notebook = run_chapter(chapter, static=False)  # refuses errors, warnings and figures with no alt text
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
