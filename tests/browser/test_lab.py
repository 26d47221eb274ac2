"""`corrteach lab` as a student meets it."""

import json
import os
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect

from corrteach.course.notebooks import read_notebook
from tests.browser.small_site import follow_the_markup, write_lessons

CHAPTER = "chapters/01_hierarchical_grouse.ipynb"
PATIENCE = 120_000


@pytest.fixture
def server(browser, tmp_path):
    """The address and token of `corrteach lab` on a fresh folder, with none of the user's own settings."""
    home, log = tmp_path / "home", tmp_path / "server.log"
    # A kernel of the same name, left by another environment, must not be the one that runs.
    (home / "kernels/python3").mkdir(parents=True)
    (home / "kernels/python3/kernel.json").write_text('{"argv": ["absent"], "display_name": "Other"}')
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(folders, str(home)) | {"OPENBLAS_NUM_THREADS": "2"}
    options = ["--no-browser", "--ip", "127.0.0.1", "--expose-app-in-browser"]
    with log.open("w") as stream:
        command = [sys.executable, "-m", "corrteach", "lab", str(tmp_path / "course"), *options]
        process = subprocess.Popen(command, env=environment, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + PATIENCE / 1000
        while "is running at" not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield json.loads(next(home.glob("jpserver-*.json")).read_text())
    finally:
        process.terminate()
        process.wait(60)


def test_opens_on_the_contents_and_a_slider_of_chapter_1_works(server, page, tmp_path):
    page.goto(f"{server['url']}?token={server['token']}")
    contents = page.locator(".jp-MarkdownViewer")
    expect(contents.get_by_role("heading", name="The course")).to_be_visible(timeout=PATIENCE)
    assert "nbgrader" not in page.locator("#jp-top-panel").inner_text().lower()
    assert not page.evaluate("jupyterapp.commands.listCommands().filter(name => name.includes('nbgrader'))")
    assert page.request.get(f"{server['url']}formgrader").status == 404
    expect(page.get_by_text("Jupyter news")).to_have_count(0)

    contents.locator(f"a[href*='{CHAPTER}']").click()
    page.wait_for_function(
        "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    cells = read_notebook(tmp_path / "course" / CHAPTER).cells
    first = next(
        index for index, cell in enumerate(cells) if cell.cell_type == "code" and "@ct.explore" in cell.source
    )
    page.evaluate(
        """async index => {
          const notebook = jupyterapp.shell.currentWidget.content;
          notebook.activeCellIndex = index;
          await jupyterapp.commands.execute("notebook:run-all-above");
          notebook.activeCellIndex = index;
          await jupyterapp.commands.execute("notebook:run-cell");
          await notebook.scrollToItem(index, "end");
        }""",
        first,
    )
    figure = page.locator(".jp-OutputArea", has=page.get_by_role("slider"))
    picture, slider = figure.get_by_role("img"), figure.get_by_role("slider").first
    before = picture.get_attribute("src")
    at_top = slider.evaluate("input => input.valueAsNumber == input.max")
    slider.press("ArrowLeft" if at_top else "ArrowRight")
    expect(picture).not_to_have_attribute("src", before, timeout=PATIENCE)

    reply = page.evaluate(
        """expressions => jupyterapp.shell.currentWidget.sessionContext.session.kernel
             .requestExecute({
               code: "import sys, threadpoolctl; pools = threadpoolctl.threadpool_info()",
               user_expressions: expressions,
             }).done""",
        {
            "threads": "max([1] + [pool['num_threads'] for pool in pools])",
            "python": "sys.prefix",
        },
    )
    answers = {
        name: value["data"]["text/plain"] for name, value in reply["content"]["user_expressions"].items()
    }
    assert answers == {"threads": "1", "python": repr(sys.prefix)}


def test_folds_answers_and_links_to_and_from_the_glossary(server, page, tmp_path):
    page.goto(f"{server['url']}lab/tree/book/glossary.md?token={server['token']}")
    page.locator(".jp-MarkdownViewer h3:has-text('Pagel') + p a").click()
    expect(page.locator(".jp-Notebook").get_by_role("heading", name="Pagel")).to_be_in_viewport(
        timeout=PATIENCE
    )

    write_lessons(tmp_path / "course/small")
    page.goto(f"{server['url']}lab/tree/small/chapters/03_signal.ipynb?reset")
    follow_the_markup(page)
