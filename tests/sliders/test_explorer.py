import base64
import gc
import subprocess
import sys
import threading

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient

import corrteach as ct
from corrteach.sliders.live import Panel


def recorder(**options):
    calls = []

    @ct.explore(sd=ct.Slider(0, 3, value=1), figsize=(2, 2), **options)
    def noise(fig, rng, sd):
        """Some
        noise."""
        calls.append((sd, rng.normal()))
        fig.subplots().plot([0, sd * calls[-1][1]])

    return noise, calls


@pytest.mark.filterwarnings("error")
def test_a_script_draws_the_default_once_and_silently(capsys):
    noise, calls = recorder()
    assert [sd for sd, _ in calls] == [1.0]
    assert capsys.readouterr() == ("", "")
    assert noise.alt == "Some noise."


def test_every_call_gets_the_same_random_numbers_until_new_data():
    noise, calls = recorder()
    panel = Panel(noise)
    panel.request = {"values": [2], "new_data": 0, "count": 1}
    assert len({draw for _, draw in calls}) == 1
    assert (
        base64.b64decode(panel.answer["picture"].partition(",")[2]) == noise.render(sd=2.0) != noise.render()
    )
    panel.request = {"values": [2], "new_data": 1, "count": 2}
    assert calls[-1][0] == 2 and calls[-1][1] != calls[0][1]


@pytest.mark.parametrize("redraw", ["drag", "button"])
def test_a_slider_needs_no_thread_and_leaves_the_process_as_it_was(redraw, monkeypatch):
    def state():
        return gc.get_freeze_count(), gc.isenabled(), gc.get_threshold(), repr(matplotlib.rcParams)

    monkeypatch.delattr(threading.Thread, "start")
    before = state()
    noise, calls = recorder(redraw=redraw)
    panel = Panel(noise)
    panel.request = {"values": [2], "new_data": 0, "count": 1}
    assert calls[-1][0] == 2 and panel.answer["problem"] == ""
    with pytest.raises(TypeError):
        noise.render(sd="wide")
    assert state() == before


def test_mistakes_are_named():
    with pytest.raises(ct.InputError, match=r"def wrong\(fig, rng, b1\)"):

        @ct.explore(b1=ct.Slider(0, 1))
        def wrong(fig, b1): ...

    with pytest.raises(ct.InputError, match="b1=.* is not a slider"):
        ct.explore(b1=(0, 1))
    with pytest.raises(ct.InputError, match="redraw"):
        recorder(redraw="slow")
    with pytest.raises(ct.InputError, match="no slider 'b0'"):
        recorder()[0].render(b0=1)


def test_matplotlib_is_imported_only_for_drawing_and_pyplot_never():
    script = (
        "import sys, corrteach as ct; ct.plot.colour('LM'); assert 'matplotlib' not in sys.modules\n"
        "with ct.plot.figure('A line') as fig: fig.subplots().plot([0, 1])\n"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_outputs_in_a_kernel_and_on_the_site():
    slider = (
        "calls = []\n"
        "@ct.explore(b=ct.Slider(0, 1), alt='A <line>', frames=3)\n"
        "def line(fig, rng, b): calls.append(b); fig.subplots().plot([0, b])\n"
        "print(calls)"
    )
    still = "with ct.plot.figure('A <line>') as fig: fig.subplots().plot([0, 1])"
    switch = "import os, corrteach as ct; os.environ['CORRTEACH_STATIC'] = '{}'"
    sources = [switch.format(0), slider, still, switch.format(1), slider, still]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    NotebookClient(notebook).execute()
    _, (widget, live, live_calls), (figure,), _, (block, block_calls), (site_figure,) = (
        cell.outputs for cell in notebook.cells
    )

    assert "application/vnd.jupyter.widget-view+json" in widget.data and live_calls.text == "[0.5]\n"
    assert block_calls.text == "[0.5, 0.0, 1.0]\n"
    for shown in (live, figure):
        assert base64.b64decode(shown.data["image/png"]).startswith(b"\x89PNG")
    for shown in (live, figure, block, site_figure):
        assert 'alt="A &lt;line&gt;"' in shown.data["text/html"]
    assert set(block.data) == set(site_figure.data) == {"text/html", "text/plain"}
