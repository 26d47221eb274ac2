"""The course in JupyterLite, on a static host that serves it from a folder below its root."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from corrteach.course.cli import app
from tests.browser.small_site import PYODIDE, follow_the_markup

PATIENCE = 240_000
NOTEBOOK = "jupyterapp.shell.currentWidget"
needs_pyodide = pytest.mark.skipif(
    not PYODIDE, reason="CORRTEACH_PYODIDE does not name a folder with Pyodide"
)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def address(site):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(QuietHandler, directory=site.parent)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/site/"
        server.shutdown()


@pytest.fixture
def page(page, address):
    """The chapter's page, in a room with no network."""
    page.set_default_timeout(PATIENCE)
    page.context.route(lambda url: url.startswith("https"), lambda route: route.abort())
    page.goto(f"{address}chapters/03_signal.html")
    return page


def command(page, name):
    page.evaluate("name => jupyterapp.commands.execute(name)", name)


def python(page, code):
    """What the code prints in the notebook's kernel, with any warning or error."""
    return page.evaluate(
        f"""async code => {{
          const reply = {NOTEBOOK}.sessionContext.session.kernel.requestExecute({{code}});
          let printed = "";
          reply.onIOPub = ({{content}}) => printed += content.text ?? content.evalue ?? "";
          await reply.done;
          return printed;
        }}""",
        code,
    )


def use_own_files(page):
    """Upload a tree and a table from Excel on Windows, fit them, and open a table that Python wrote."""
    table = "species;x;y\nSévérine;1;1,5\nb;2;2,5\nc;3;2,0\nd;4;4,5\n".encode("cp1252")
    tree = "((Sévérine:1,b:1):1,(c:1,d:1):1);".encode()
    with page.expect_file_chooser() as chooser:
        page.locator("[data-jp-item-name=uploader]").click()
    files = {"own.csv": table, "own.nwk": tree}
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()])
    for name in files:
        page.locator(".jp-DirListing-item", has_text=name).wait_for()
    code = """
import corrteach as ct
d = ct.read_table("own.csv")
fit = ct.pgls("y ~ x", d, ct.read_tree("own.nwk"), species="species", model="BM")
d.to_csv("copy.txt")
print(fit.nobs, d["species"][0], end="")
"""
    assert python(page, code) == "4 Sévérine"
    command(page, "filebrowser:refresh")
    page.locator(".jp-DirListing-item", has_text="copy.txt").dblclick()
    expect(page.locator(".jp-FileEditor")).to_contain_text("Sévérine,1,1.5", timeout=PATIENCE)


@needs_pyodide
def test_a_chapter_runs_with_live_sliders_and_the_students_own_files(page):
    page.get_by_role("link", name="Run this chapter").click()
    banner = page.locator(".corrteach-status")
    expect(banner).to_contain_text("Loading Python", timeout=PATIENCE)
    expect(page.locator(".jp-Notebook").get_by_role("heading", name="3. Signal")).to_be_visible(
        timeout=PATIENCE
    )
    expect(banner).to_contain_text("Python is ready", timeout=PATIENCE)

    command(page, "notebook:run-all-cells")
    page.evaluate(f"{NOTEBOOK}.content.scrollToItem(0)")
    picture = page.locator(".ct-live img")
    before = picture.get_attribute("src")
    page.locator(".ct-live").get_by_role("slider").press("End")
    expect(picture).not_to_have_attribute("src", before, timeout=PATIENCE)
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    compared = python(page, "import statsmodels")  # which a local Pyodide may lack
    assert compared == "" or compared.startswith("This cell was skipped")
    assert "absent" in python(page, "import absent")
    follow_the_markup(page)
    use_own_files(page)


@needs_pyodide
def test_an_exercise_gives_hints_is_kept_and_its_download_is_graded(page, site, tmp_path):
    # As on a plain http:// address, where the student's files must reach Python by another way.
    page.add_init_script("delete Navigator.prototype.serviceWorker")
    page.get_by_role("link", name="Do the exercises").click()
    expect(page.locator(".corrteach-status")).to_contain_text("Python is ready", timeout=PATIENCE)
    answer, check = page.locator(".jp-CodeCell .cm-content").first, page.locator(".jp-CodeCell").nth(1)
    for code, response in [("3 * x", "Twice as much."), ("x + x", "Passed.")]:
        answer.fill(f"def double(x): return {code}")
        command(page, "notebook:run-all-cells")
        expect(check.locator(".jp-OutputArea")).to_contain_text(response, timeout=PATIENCE)
    marks = python(page, "from corrteach.course import check; check.mark('03_signal')")
    assert "2 of 2" in marks
    use_own_files(page)

    page.wait_for_function("[...jupyterapp.shell.widgets('main')].every(tab => !tab.context?.model.dirty)")
    page.goto(page.url)
    expect(answer).to_contain_text("x + x", timeout=PATIENCE)
    answer.fill("def double(x): return x * 2  # at the last moment")
    with page.expect_download() as download:
        page.locator(".jp-NotebookPanel-toolbar").get_by_text("Download").click()
    download.value.save_as(tmp_path / "class/ana.ipynb")
    page.goto("about:blank")
    assert "at the last moment" in (tmp_path / "class/ana.ipynb").read_text("utf-8")

    options = ["--solutions", site.parent / "course/solutions", "--out", tmp_path / "grades"]
    result = CliRunner().invoke(app, ["grade", str(tmp_path / "class"), *map(str, options)])
    assert result.exit_code == 0, result.output
    assert pd.read_csv(tmp_path / "grades/grades.csv")["score"].tolist() == [2]


def test_the_front_page_leads_to_the_contents_and_a_missing_python_is_explained(page, address):
    page.context.route("**/pyodide/**", lambda route: route.abort())
    page.add_init_script("delete Navigator.prototype.serviceWorker")  # whose requests cannot be routed
    page.goto(f"{address}index.html")
    page.get_by_role("link", name="Run the course").click()
    page.locator(".jp-MarkdownViewer").get_by_role("link", name="3. Signal").click()
    expect(page.locator(".corrteach-status")).to_contain_text("could not be loaded", timeout=PATIENCE)


def test_slow_saves_do_not_take_each_other_for_a_conflict(page):
    page.context.route("**/pyodide/**", lambda route: route.abort())
    page.add_init_script("delete Navigator.prototype.serviceWorker")
    page.get_by_role("link", name="Do the exercises").click()
    answer = page.locator(".jp-CodeCell .cm-content").first
    answer.wait_for()
    page.evaluate(
        """() => {
          const {contents} = jupyterapp.serviceManager, save = contents.save.bind(contents);
          contents.save = (...file) => save(...file).then(it => new Promise(ok => setTimeout(ok, 2500, it)));
        }"""
    )
    answer.fill("typed")
    page.wait_for_function(f"!{NOTEBOOK}.context.model.dirty")
    expect(page.get_by_text("File Changed")).to_have_count(0, timeout=100)
