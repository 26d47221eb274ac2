"""Markup that must work in JupyterLab as it does on the site, whose build is more forgiving."""

import functools
import re

import pytest

from corrteach.course import materials
from corrteach.course.notebooks import read_notebook

FILES = [path for name in ("book", "chapters", "solutions") for path in materials.files(name)]
PAGES = [path.as_posix() for path in FILES if path.suffix in (".md", ".ipynb")]
NOTEBOOKS = [page for page in PAGES if page.endswith(".ipynb")]
ROOT = materials.root()


@functools.cache
def prose(path):
    if path.suffix == ".md":
        text = path.read_text("utf-8")
    else:
        text = "\n\n".join(cell.source for cell in read_notebook(path).cells if cell.cell_type == "markdown")
    return re.sub(r"(?s)```.*?```", "", text)


@pytest.mark.parametrize("page", PAGES)
def test_links_name_a_heading_exactly_and_in_ascii(page):
    for link, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", prose(ROOT / page)):
        target = (ROOT / page).parent / link if link else ROOT / page
        headings = re.findall(r"^#+ (.+)", prose(target.resolve()), re.M)
        assert anchor in [heading.replace(" ", "-") for heading in headings], (link, anchor)
        assert anchor.isascii(), f"JupyterLab cannot follow a link to {anchor}"


@pytest.mark.parametrize("page", NOTEBOOKS)
def test_answers_end_in_a_rule(page):
    assert prose(ROOT / page).count("</details>") == prose(ROOT / page).count("\n\n<hr>\n</details>")


@pytest.mark.parametrize("page", NOTEBOOKS)
def test_cells_fold_in_both_places_and_say_what_they_hold(page):
    for cell in read_notebook(ROOT / page).cells:
        on_site = "hide-input" in cell.metadata.get("tags", [])
        assert on_site == cell.metadata.get("jupyter", {}).get("source_hidden", False), cell.id
        assert cell.source.startswith("# ") or not on_site, cell.id
