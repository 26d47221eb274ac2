"""The timings of book/speed.md, as Markdown tables: `uv run python -m tests.bench [SECTION ...]`.

Times are CPU time on one thread. The data are drawn afresh on every run.
"""

import tests.conftest  # noqa: F401, I001 (one thread, set before NumPy loads)

import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import corrteach as ct
from corrteach.course import materials
from tests.bench.measure import duration, once, peak_megabytes, seconds
from tests.bench.workloads import WORKLOADS, survey

rng = np.random.default_rng()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True)


def models():
    header("Model", "Rows", "One fit", "Printing it", "Simulate and refit, each")
    for name, workload in WORKLOADS.items():
        fitter = workload.fitter(rng, workload.sizes[0])
        fit, one = fitter(), seconds(fitter)
        count = 2000 if one < 0.004 else 200
        batch = seconds(lambda fit=fit, count=count: fit.refit(fit.simulate(count, seed=rng)).pvalues)
        row(name, fit.nobs, duration(one), duration(seconds(fit._repr_html_)), duration(batch / count))


def inference():
    header("Model", "`anova`", "`intervals`")
    for name, workload in WORKLOADS.items():
        fitter = workload.fitter(rng, workload.sizes[0])
        row(name, *(duration(once(partial(tool, fitter()))) for tool in (ct.anova, ct.intervals)))


def scaling():
    header("Model", "Rows", "Time", "Memory", "Rows × 10", "Time", "Memory")
    for name, workload in WORKLOADS.items():
        cells = []
        for rows in workload.sizes[1:]:
            fitter = workload.fitter(rng, rows)
            cells += [f"{rows:,}", duration(seconds(fitter)), f"{peak_megabytes(fitter):.0f} MB"]
        row(name, *cells)


def chapters():
    header("Chapter", "Time", "Memory", "Slowest frame, dragging", "On release", "With a Run button")
    for path in sorted(materials.folder("chapters").glob("*.ipynb")):
        result = json.loads(python("-m", "tests.bench.chapter", path).stdout)
        worst = []
        for redraw in ("drag", "release", "button"):
            times = [
                (one["worst"], name) for name, one in result["sliders"].items() if one["redraw"] == redraw
            ]
            worst.append(f"{duration(max(times)[0])} (`{max(times)[1]}`)" if times else "")
        row(path.stem, duration(result["seconds"]), f"{result['megabytes']:.0f} MB", *worst)


def files():
    header("Job", "Time")
    row("`import corrteach`", duration(seconds(partial(python, "-c", "import corrteach"))))
    first_fit = "import corrteach as ct; ct.lmm('GROUSE ~ WIND + (1|ROUTE)', ct.datasets.grouse())"
    row(
        "A script that imports it and fits a mixed model", duration(seconds(partial(python, "-c", first_fit)))
    )
    with tempfile.TemporaryDirectory() as folder:
        for rows, suffix in [(300, "csv"), (500_000, "csv"), (300, "xlsx"), (20_000, "xlsx")]:
            path, table = Path(folder, f"table.{suffix}"), survey(rng, rows)["d"]
            (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
            row(f"`read_table`, {rows:,} × 7, {suffix}", duration(seconds(partial(ct.read_table, path))))
        for tips in (100, 50_000):
            ct.trees.yule_tree(tips, seed=rng).write(path := Path(folder, "tree.nwk"))
            row(f"`read_tree`, {tips:,} tips", duration(seconds(partial(ct.read_tree, path))))


def commands():
    header("Command", "Wall time", "CPU time")

    def timed(label, *arguments):
        start = time.perf_counter()
        used = once(partial(python, "-m", "corrteach", *arguments))
        row(label, duration(time.perf_counter() - start), duration(used))

    with tempfile.TemporaryDirectory() as folder:
        master = next(materials.folder("solutions").glob("02_*.ipynb"))
        for student in range(30):
            (own := Path(folder, "class", f"student{student}")).mkdir(parents=True)
            shutil.copy(master, own)
        timed(
            "`grade`, 30 full answers to chapter 2",
            "grade",
            Path(folder, "class"),
            "--out",
            Path(folder, "marks"),
        )
        timed("`book`", "book", "--out", Path(folder, "site"))


# The chapters come first, since a process starts with its parent's peak memory.
SECTIONS = {section.__name__: section for section in (chapters, models, inference, scaling, files, commands)}
if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"No section {unknown.pop()!r}. The sections are: {', '.join(SECTIONS)}.")
for chosen in sys.argv[1:] or SECTIONS:
    SECTIONS[chosen]()
