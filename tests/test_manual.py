"""The manual's examples run, its numbers are the ones that they give, and its lists are complete."""

import ast
import contextlib
import io
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import typer
from traitlets.config import Config

import corrteach as ct
from corrteach.course import materials
from corrteach.course.cli import app
from corrteach.course.notebooks import read_notebook
from corrteach.models.results import Fit, Refits

BOOK = materials.folder("book")
PAGES = ["index", "own-data", "teaching", "from-r", "methods", "glossary", "api"]
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?", re.M | re.S)
NUMBER = re.compile(r"(-?\d+\.\d+(?:e-?\d+)?)")


def page(name):
    return (BOOK / f"{name}.md").read_text("utf-8")


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table_rows(text):
    """The cells of each row below a table's header."""
    rows = re.findall(r"^\| (.*) \|$(?!\n\|-)", text, re.M)
    return [[cell.replace(r"\|", "|") for cell in row.split(" | ")] for row in rows]


def run_cell(code, names):
    """What a notebook would show: anything printed, then the value of the last line."""
    statements = ast.parse(code).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.parse("None").body[0].value
    with contextlib.redirect_stdout(io.StringIO()) as output, warnings.catch_warnings(action="error"):
        exec(compile(ast.Module(statements, []), "example", "exec"), names)
        if (value := eval(compile(ast.Expression(last), "example", "eval"), names)) is not None:
            print(repr(value))
    return output.getvalue()


def assert_same_output(actual, shown):
    """The same words, and the same numbers but for rounding in the last digit."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (actual, shown))
    assert ours[::2] == theirs[::2], actual
    for value, printed in zip(ours[1::2], theirs[1::2], strict=True):
        digits, _, exponent = printed.partition("e")
        last_digit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        assert float(value) == pytest.approx(float(printed), abs=1.01 * last_digit), actual


def own_data_quotes(d, fit, ratios, terms, typical, average, years, ranges, mammals, **_):
    fewer = 1 - ratios.loc["altitude"]
    limits = f"{fewer['upper']:.0%} to {fewer['lower']:.0%}"
    locations, broods = d["LOCATION"].nunique(), d["BROOD"].nunique()
    assert d.groupby("LOCATION")["altitude"].nunique().max() == 1
    assert d.groupby("BROOD")["LOCATION"].nunique().max() == 1
    assert terms.loc["altitude", "pvalue"] < 0.001
    return [
        f"There are {fit.nobs} chicks, but only {locations} locations",
        f"has {1 - fewer['estimate']:.2f} times as many ticks: {fewer['estimate']:.0%} fewer",
        f"with a 95% interval from {limits}",
        f"at 450 m expects {typical['estimate'][450]:.1f} ticks",
        f"and gives {average[450]:.1f}.",
        f"{years['estimate']['1996 / 1995']:.1f} times as many ticks in 1996 as in 1995",
        f"home ranges of {len(mammals)} mammals",
        f"λ is {ranges.theta['lambda']:.2f}",
        f"({locations} levels) and brood within location ({broods} levels)",
        f"fell by {fewer['estimate']:.0%} for each 100 m of altitude (95% CI {limits};",
        f"χ² = {terms.loc['altitude', 'statistic']:.1f}, df = 1",
    ]


@pytest.mark.parametrize("name", [name for name in PAGES if name != "teaching" and "```python" in page(name)])
def test_examples_run_and_give_what_the_page_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLE.finditer(page(name)):
        assert_same_output(run_cell(example["code"], names), example["shown"] or "")
    if name == "own-data":
        prose = " ".join(page(name).replace("\n> ", "\n").split())
        assert [quote for quote in own_data_quotes(**names) if quote not in prose] == []


def test_the_hub_settings_limit_a_kernel_to_one_thread():
    """A hub passes `Spawner.environment` to the student's server, and its kernels inherit it."""
    settings, probe = EXAMPLE.finditer(page("teaching"))
    config = Config()
    run_cell(settings["code"], {"c": config})
    *imports, shown = probe["code"].strip().splitlines()
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    command = [sys.executable, "-c", "\n".join([*imports, f"print({shown})"])]
    output = subprocess.check_output(command, env=inherited | config.Spawner.environment, text=True)
    assert output in (probe["shown"], "set()\n")  # Apple's own BLAS has no pool to report


def test_every_design_in_the_table_can_be_fitted():
    rng = np.random.default_rng(1)
    row = np.arange(192)
    groups = {"plot": row // 8, "site": row // 24, "block": row // 24, "year": row % 6}
    groups |= {"pair": row // 24, "species": row // 12, "origin": row // 12 % 2}
    d = pd.DataFrame(groups | {"treatment": row // 8 % 2, "variety": row % 2, "period": row % 2})
    d = d.astype(str).assign(x=rng.normal(size=192), y=rng.normal(size=192), effort=rng.uniform(1, 2, 192))
    d[["count", "alive", "dead"]] = 1 + rng.poisson(3, (192, 3))
    d = d.assign(id=row // 8, day=row % 8, east=rng.random(192), north=rng.random(192))
    rows = table_rows(section("own-data", "From design to formula"))
    assert len(rows) > 10
    for _, cell in rows:
        formula, *written = cell.split("`")[1::2]
        options = eval(f"dict({', '.join(written)})", {"ct": ct})
        table = d.assign(year=row % 24 if "|" in formula else row) if 'ar1("year"' in cell else d
        family = {"y": None, "count": "poisson"}.get(formula.split()[0], "binomial")
        gaussian = ct.lmm if "|" in formula else ct.gls if options else ct.lm
        fit = ct.glm(formula, table, family) if family else gaussian(formula, table, **options)
        assert fit.converged, formula


@pytest.fixture
def r_examples(tmp_path, monkeypatch):
    """The objects that the calls in "Coming from R" speak of."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    tree = ct.trees.grafen_tree(12, seed=rng)
    sp, site = np.tile(np.arange(12), 6), np.repeat(np.arange(6), 12)
    d = pd.DataFrame({"sp": np.array(tree.tips)[sp], "site": site, "g": sp, "f": rng.choice(list("abc"), 72)})
    d = d.assign(x=rng.normal(size=72), y=rng.normal(size=12)[sp] + rng.normal(size=72), v=0.2, phy=d["sp"])
    d = d.assign(count=rng.poisson(np.exp(d["y"])), yes=(d["y"] > 0).astype(int), mass=np.exp(d["y"]))
    d = d.assign(year=d.index, t=sp, id=site, diet=d["f"], east=sp, north=site)
    d.to_csv("d.csv")
    tree.write("tree.nwk")
    fit = ct.lmm("y ~ x + f + (1|g)", d)
    return {
        "ct": ct,
        "d": d,
        "new": d.head(),
        "traits": d.head(12).set_index("sp"),
        "xy": pd.DataFrame(rng.uniform(size=(6, 2))),
        "tree": tree,
        "other": ct.trees.grafen_tree(12, seed=rng),
        "names": tree.tips[:2],
        "fit": fit,
        "reduced": ct.lmm("y ~ f + (1|g)", d),
        "Y": fit.simulate(2, seed=rng),
        "counts": ct.glm("count ~ x", d, "poisson"),
    }


def test_every_call_beside_an_r_call_runs(r_examples):
    tables = page("from-r").split("\n## ", 1)[1]
    calls = [call for _, cell in table_rows(tables) for call in re.findall(r"`(\w+\.[^`]+)`", cell)]
    assert len(calls) > 60
    for call in calls:
        assert run_cell(call, r_examples), call


def test_the_api_page_has_every_public_name_command_and_option():
    text = page("api")
    documented = re.findall(r"^\.\. auto\w+:: corrteach\.(?:data\.)?(\w+)(?:\(\))?$", text, re.M)
    assert set(ct.__all__) <= set(documented)
    rows = {row[0].split()[1].strip("`"): " ".join(row) for row in table_rows(section("api", "Commands"))}
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            spellings = [text for text in option.opts + option.secondary_opts if text.startswith("--")]
            assert not spellings or any(text in rows[name] for text in spellings), (name, spellings)


def test_the_api_page_has_every_attribute_of_a_fit():
    public = {name for name in [*dir(Fit), *dir(Refits)] if not name.startswith("_")} - {"call", "each", "of"}
    assert public <= set(re.findall(r"\w+", section("api", "What a model returns")))


def prose_of(link):
    if link.endswith(".md"):
        return (BOOK / link).read_text("utf-8")
    cells = read_notebook(BOOK / link).cells
    return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def test_the_teaching_plans_allow_each_chapter_the_time_that_it_asks_for():
    spoken = {"ninety minutes": 1.5, "two hours": 2, "two and a half hours": 2.5, "three hours": 3}
    rows = table_rows(section("teaching", "What there is to teach"))
    assert len(rows) == len(list(materials.folder("chapters").glob("*.ipynb")))
    hours = {}
    for chapter, listed, _ in rows:
        estimate = re.search(r"\*\*Time:\*\* about ([a-z ]+)", prose_of(re.search(r"\((.+)\)", chapter)[1]))
        hours[chapter[1]] = float(listed)
        assert float(listed) == spoken[estimate[1]], chapter

    planned = {}
    for times, activity in table_rows(section("teaching", "A two-day workshop")):
        if chapter := re.match(r"Chapter (\d)", activity):
            start, end = (pd.Timedelta(f"{time}:00") for time in times.split("–"))
            planned[chapter[1]] = planned.get(chapter[1], 0) + (end - start) / pd.Timedelta(hours=1)
    assert planned == {chapter: hours[chapter] for chapter in "1234"}
