import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import corrteach as ct
from corrteach import surroundings
from corrteach.inference import runner
from tests.inference.simulated_tables import grouped_table


def every_tool(n_jobs):
    table = grouped_table()
    full, reduced = (ct.glmm(f"present ~ {term} + (1|g)", table, "binomial") for term in ("x", "1"))
    line = ct.lmm("y ~ x + (1|g)", table)

    def study(rng, n_sims, b1):
        responses = full.simulate(n_sims, params={"x": b1}, seed=rng)
        fits = full.refit(responses)
        return {"Wald": fits.pvalues["x"], "LRT": ct.lrt(fits, reduced.refit(responses)).pvalue}

    return [
        ct.power(study, 200, 1, n_jobs, chunk_size=70, b1=[0, 1]),
        ct.bootstrap(line, 2100, 1, n_jobs=n_jobs).draws,
        pd.DataFrame(ct.bootstrap_lrt(full, reduced, 1100, 1, n_jobs=n_jobs).null),
        pd.DataFrame(ct.permutation_test(line, "x", 1100, 1, within="g", shuffle="x", n_jobs=n_jobs).null),
    ]


@pytest.fixture(scope="module")
def on_one_process():
    return every_tool(1)


def assert_same(results, expected):
    for one, other in zip(results, expected, strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


def test_two_processes_give_the_same_numbers(on_one_process):
    assert_same(every_tool(2), on_one_process)


def test_a_dask_cluster_gives_the_same_numbers(on_one_process):
    distributed = pytest.importorskip("distributed")
    # With no dashboard the scheduler still serves its health checks, so that port is kept local too.
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(every_tool(None), on_one_process)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 13


def test_every_chunk_and_grid_point_has_its_own_stream():
    firsts = []

    def study(rng, n_sims, b1):
        firsts.append(rng.random())
        return np.ones(n_sims)

    shared = np.random.default_rng(1)
    for _ in range(2):
        ct.power(study, 1500, shared, b1=[0, 1])
    assert len(set(firsts)) == 12


def test_a_chunk_has_one_blas_thread_and_the_limit_is_lifted_afterwards():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before, during = threads(), []
    runner.run(
        [lambda *_: threads()], lambda _, seen: during.append(seen), n=1, chunk_size=1, seed=1, n_jobs=1
    )
    assert during[0] <= {1}
    assert threads() == before


def interrupted_after(chunks):
    calls = iter(range(chunks))

    def study(rng, n_sims, b1):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return rng.random(n_sims)

    return study


def test_an_interrupt_stops_a_study_and_keeps_the_whole_curve_so_far():
    with pytest.raises(KeyboardInterrupt, match="so_far"):
        ct.power(interrupted_after(4), 10**12, 1, b1=[0, 1])
    pd.testing.assert_frame_equal(ct.power.so_far, ct.power(interrupted_after(4), 1000, 1, b1=[0, 1]))


def test_an_interrupt_stops_a_test_however_long_it_has_run(monkeypatch):
    monkeypatch.setattr(surroundings, "LONG_SECONDS", 0)
    study, table = interrupted_after(2), grouped_table()
    fits = ct.lm("y ~ x", table), ct.lm("y ~ 1", table)
    with pytest.raises(KeyboardInterrupt):
        ct.bootstrap_test(*fits, lambda refits: study(np.random.default_rng(1), len(refits), 0), 5000)


def test_a_study_with_its_bar_starts_no_thread_and_needs_no_joblib():
    source = (
        "import sys, threading, corrteach as ct, corrteach.surroundings\n"
        "threading.Thread.start, corrteach.surroundings.LONG_SECONDS = None, 0\n"
        "ct.power(lambda rng, n_sims: rng.random(n_sims), 2000)\n"
        "assert 'joblib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-W", "error", "-c", source], check=True)


@pytest.fixture
def bars(monkeypatch):
    shown, make = [], surroundings._terminal_bar
    monkeypatch.setattr(surroundings, "_terminal_bar", lambda *sizes: shown.append(sizes[:2]) or make(*sizes))
    monkeypatch.setattr(surroundings, "LONG_SECONDS", 0)
    monkeypatch.delenv("CORRTEACH_STATIC", raising=False)
    return shown


def uniform(rng, n_sims):
    return rng.random(n_sims)


def test_only_the_outermost_long_work_has_a_bar_and_a_log_gets_none(bars, capsys):
    ct.power(lambda rng, n_sims: np.full(n_sims, ct.power(uniform, 1500, rng)["power"][0]), 1000)
    assert bars == [(500, 1000)]
    assert capsys.readouterr() == ("", "")


def test_short_work_and_the_site_have_no_bar(bars, monkeypatch):
    monkeypatch.setattr(surroundings, "LONG_SECONDS", np.inf)
    ct.power(uniform, 1000)
    monkeypatch.setattr(surroundings, "LONG_SECONDS", 0)
    monkeypatch.setenv("CORRTEACH_STATIC", "1")
    ct.power(uniform, 1000)
    assert not bars


def test_a_slider_has_no_bar(bars):
    ct.explore(b1=ct.Slider(0, 1))(lambda fig, rng, b1: ct.power(uniform, 1000, rng))
    assert not bars


def test_a_finished_bar_leaves_nothing_in_a_notebook(monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.delenv("CORRTEACH_STATIC", raising=False)
    source = (
        "import corrteach as ct, corrteach.surroundings\n"
        "corrteach.surroundings.LONG_SECONDS = 0\n"
        "table = ct.power(lambda rng, n_sims: rng.random(n_sims), 2000)"
    )
    saved = NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])).execute()
    (output,) = saved.cells[0].outputs
    assert not any(output["data"].values())
    assert "widgets" not in saved.metadata
