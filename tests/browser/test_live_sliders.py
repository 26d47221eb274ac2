"""Sliders as a reader meets them: in JupyterLab, and in a page opened from disk."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib.resources import files

import nbformat
import pytest
from playwright.sync_api import expect

import corrteach as ct
from corrteach.sliders.static import html_block

CELLS = [
    """
import pathlib
import time
import corrteach as ct

def wait_while(name):
    while pathlib.Path(name).exists():
        time.sleep(0.05)
""",
    """
@ct.explore(sd=ct.Slider(0, 3, value=1, label="sd.e"), alt="A cloud of points")
def cloud(fig, rng, sd):
    if sd > 2.9:
        raise ValueError("too <b>wide</b>")
    wait_while("slow")
    fig.subplots().plot(rng.normal(0, sd, 50), "o")
""",
    """
@ct.explore(n=ct.Slider.over([10, 30, 100]), redraw="release", figsize=(5, 1.5))
def study(fig, rng, n):
    fig.subplots().plot([0, n])
""",
    """
@ct.explore(n=ct.Slider(5, 5000, value=10, step=5), redraw="button", figsize=(5, 1.5))
def long_study(fig, rng, n):
    wait_while("slow")
    fig.subplots().plot([0, n])
""",
    """
def uniform(rng, n_sims):
    time.sleep(0.3 * pathlib.Path("long").exists())
    return {"chance": rng.random(n_sims)}

rates = ct.power(uniform, 2000, chunk_size=10)
""",
    """
with ct.plot.figure("A rising line", size=(5, 1.5)) as fig:
    fig.subplots().plot([0, 1])
""",
]
FOLDED = {"tags": ["hide-input"], "jupyter": {"source_hidden": True}}
OUT_OF_DATE = "This picture is out of date."
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"

expect.set_options(timeout=30_000)


class Lab:
    """A JupyterLab of its own, on this computer only, serving one notebook. Its first slider is folded."""

    def __init__(self, folder, page):
        self.folder, self.page = folder, page
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.strip()) for cell in CELLS])
        notebook.cells[1].metadata = FOLDED
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, folder / "sliders.ipynb")
        outputs = page.locator(".jp-CodeCell .jp-OutputArea")
        self.quick, self.study, self.slow = (outputs.nth(index) for index in (1, 2, 3))

    def start(self):
        home, log = self.folder / "home", self.folder / "server.log"
        folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        environment = os.environ | dict.fromkeys(folders, str(home)) | {"CORRTEACH_STATIC": "0"}
        # The course's own settings, as `corrteach lab` has them.
        environment |= {"JUPYTER_CONFIG_PATH": str(files("corrteach.course") / "jupyter")}
        options = ["--no-browser", "--ip=127.0.0.1", "--expose-app-in-browser"]
        with log.open("w") as stream:
            command = [sys.executable, "-m", "jupyterlab", *options]
            self.server = subprocess.Popen(command, cwd=self.folder, env=environment, stderr=stream)
        deadline = time.monotonic() + 90
        while "is running at" not in log.read_text():
            assert self.server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        address = json.loads(next(home.glob("jpserver-*.json")).read_text())
        self.page.goto(f"{address['url']}lab/tree/sliders.ipynb?token={address['token']}")
        self.wait_until("idle")

    def stop(self):
        self.server.terminate()
        self.server.wait(60)

    def wait_until(self, status):
        self.page.wait_for_function(
            f"window.jupyterapp && {KERNEL.replace('.', '?.')}?.status === '{status}'"
        )

    def command(self, name):
        self.page.evaluate("name => jupyterapp.commands.execute(name)", name)

    def run_all(self):
        self.command("notebook:run-all-cells")
        expect(self.slow.get_by_role("slider")).to_be_visible()

    @contextmanager
    def in_a_long_study(self):
        with self.holding("long"):
            self.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
            expect(self.page.get_by_text("of 2,000 data sets")).to_be_visible()
            yield

    @contextmanager
    def holding(self, name):
        """Whatever calls ``wait_while(name)`` waits until the block ends."""
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink()


@pytest.fixture(scope="module")
def running(browser, tmp_path_factory):
    page = browser.new_page(viewport={"width": 1280, "height": 2400})
    page.set_default_timeout(60_000)
    lab = Lab(tmp_path_factory.mktemp("lab"), page)
    try:
        lab.start()
        yield lab
    finally:
        page.close()
        lab.stop()


@pytest.fixture
def lab(running):
    running.run_all()
    return running


def changes(picture, action):
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def type_value(output, text):
    output.get_by_role("textbox").fill(text)
    output.get_by_role("textbox").press("Enter")


def test_a_folded_cell_shows_one_named_picture_that_follows_its_named_slider(lab):
    expect(lab.page.get_by_alt_text("A rising line")).to_be_visible()
    expect(lab.page.get_by_text("too <b>wide</b>")).to_be_hidden()
    picture = lab.quick.get_by_role("img", name="A cloud of points")
    handle = lab.quick.get_by_role("slider", name="sd.e")
    expect(picture).to_have_count(1)
    expect(lab.quick.get_by_text("To wake the sliders")).to_be_hidden()
    changes(picture, lambda: handle.press("ArrowRight"))
    expect(lab.quick.get_by_role("textbox", name="Value of sd.e")).to_have_value("1.05")
    changes(picture, lab.quick.get_by_role("button", name="New data").click)

    handle.press("End")
    expect(lab.quick.get_by_role("status")).to_have_text(f"{OUT_OF_DATE} ValueError: too <b>wide</b>")
    changes(picture, lambda: handle.press("Home"))
    expect(lab.quick.get_by_role("status")).to_be_empty()

    expect(lab.study.get_by_role("button", name="New data")).to_be_hidden()
    changes(lab.study.get_by_role("img"), lambda: lab.study.get_by_role("slider").press("ArrowRight"))
    expect(lab.study.get_by_role("slider")).to_have_attribute("aria-valuetext", "30")

    lab.slow.get_by_role("slider").press("ArrowRight")
    expect(lab.slow.get_by_role("status")).to_contain_text("Press Run")
    changes(lab.slow.get_by_role("img"), lab.slow.get_by_role("button", name="Run").click)


def test_a_typed_number_is_taken_whole_or_refused(lab):
    picture = lab.quick.get_by_role("img")
    changes(picture, lambda: type_value(lab.quick, "1.5"))
    with_point = picture.get_attribute("src")
    changes(picture, lambda: type_value(lab.quick, "2"))
    type_value(lab.quick, "1,5")
    expect(picture).to_have_attribute("src", with_point)

    for output, start, texts in [(lab.quick, "1.5", ["2x", "4", ""]), (lab.slow, "10", ["1,000", "20,5"])]:
        for text in texts:
            type_value(output, text)
            assert "Type a" in output.get_by_role("textbox").evaluate("box => box.validationMessage")
            expect(output.get_by_role("slider")).to_have_attribute("aria-valuetext", start)


def test_an_interrupted_slider_says_that_its_picture_is_out_of_date(lab):
    handle, status = lab.quick.get_by_role("slider"), lab.quick.get_by_role("status")
    with lab.holding("slow"):
        handle.press("ArrowRight")
        expect(status).to_contain_text(OUT_OF_DATE)
        lab.command("notebook:interrupt-kernel")
        expect(status).to_have_text(f"{OUT_OF_DATE} The drawing was interrupted.")
    changes(lab.quick.get_by_role("img"), lambda: handle.press("ArrowRight"))
    expect(status).to_be_empty()


def test_a_slider_moved_while_a_cell_runs_says_so_and_catches_up(lab):
    picture, status = lab.quick.get_by_role("img"), lab.quick.get_by_role("status")
    before = picture.get_attribute("src")
    with lab.holding("busy"):
        lab.page.evaluate(f"code => void {KERNEL}.requestExecute({{code}})", "wait_while('busy')")
        lab.wait_until("busy")
        lab.quick.get_by_role("slider").press("ArrowRight")
        expect(status).to_contain_text(f"{OUT_OF_DATE} Python is busy")
    expect(status).to_be_empty()
    assert picture.get_attribute("src") != before


def test_an_interrupt_during_a_study_stops_run_all(running):
    with running.in_a_long_study():
        running.command("notebook:interrupt-kernel")
        expect(running.page.locator(".jp-OutputArea").get_by_text("KeyboardInterrupt").last).to_be_visible()
        running.wait_until("idle")
    expect(running.page.get_by_alt_text("A rising line")).to_have_count(0)


def test_after_a_restart_of_the_kernel_no_old_picture_passes_for_new(lab):
    lab.page.evaluate(f"{KERNEL}.restart()")
    lab.quick.get_by_role("slider").press("ArrowRight")
    expect(lab.quick.get_by_role("status")).to_contain_text("run the cells again")


def test_a_reopened_notebook_has_its_pictures_and_says_how_to_wake_the_sliders(running):
    lab = running
    with lab.in_a_long_study():
        pass
    expect(lab.page.get_by_alt_text("A rising line")).to_be_visible()
    lab.command("docmanager:save")
    lab.page.goto("about:blank")
    lab.stop()
    lab.start()
    expect(lab.quick.get_by_role("img", name="A cloud of points")).to_be_visible()
    expect(lab.quick.get_by_text("A saved picture, for sd.e = 1. To wake the sliders")).to_be_visible()
    expect(lab.page.get_by_text("model not found")).to_have_count(3)
    expect(lab.page.get_by_text("model not found").filter(visible=True)).to_have_count(0)
    expect(lab.page.get_by_text("of 2,000 data sets")).to_have_count(0)
    lab.run_all()
    changes(lab.quick.get_by_role("img"), lambda: lab.quick.get_by_role("slider").press("ArrowRight"))


def static_page(folder, **options):
    @ct.explore(
        slope=ct.Slider(-1, 1, value=0),
        mark=ct.Slider.over(["dots", "</script><b>"], label="<i>mark"),
        alt='A "line"',
        **options,
    )
    def line(fig, rng, slope, mark):
        fig.subplots().plot([0, slope], "o" if mark == "dots" else "-")

    path = folder / "page.html"
    path.write_text(f"<!doctype html><meta charset=utf-8>{html_block(line)}", encoding="utf-8")
    return path.as_uri()


def test_static_sliders_from_disk_on_a_phone(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 640})
    url = static_page(tmp_path, frames=6)
    page.goto(url)
    picture, slope, mark = (
        page.get_by_alt_text('A "line"'),
        page.get_by_label("slope"),
        page.get_by_label("<i>mark"),
    )

    first = picture.screenshot()
    changes(picture, lambda: slope.press("ArrowRight"))
    expect(slope).to_have_attribute("aria-valuetext", "1")
    assert picture.screenshot() != first
    slope.press("ArrowLeft")
    assert picture.screenshot() == first
    changes(picture, lambda: mark.press("End"))
    expect(page.get_by_text("</script><b>")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert [request for request in requests if not request.startswith("data:")] == [url]


def test_with_few_frames_one_slider_moves_at_a_time(page, tmp_path):
    page.goto(static_page(tmp_path, frames=4))
    page.get_by_label("slope").press("End")
    changes(page.locator("img"), lambda: page.get_by_label("<i>mark").press("End"))
    expect(page.get_by_label("slope")).to_have_attribute("aria-valuetext", "0")


def test_without_javascript_the_starting_frame_shows(browser, tmp_path):
    page = browser.new_page(java_script_enabled=False)
    page.goto(static_page(tmp_path, frames=4))
    assert page.locator("img").bounding_box()["height"] > 200
    expect(page.get_by_label("slope")).to_be_disabled()
    page.close()
