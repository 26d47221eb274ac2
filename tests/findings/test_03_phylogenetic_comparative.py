"""The claims of chapter 3, on the chapter's trees but with other data sets."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import corrteach as ct
from corrteach.inference.simulated import simulated_pvalue
from corrteach.trees import grafen_tree, robinson_foulds, shuffle_tips, simulate_traits
from tests.findings.margins import (
    STANDARD_ERRORS,
    conservative,
    exceeds,
    holds_level,
    inflated,
    margin,
    rejection_rate,
)

TREES = {tips: grafen_tree(tips, seed=1) for tips in (30, 50, 100)}
N = 4000
# A bootstrap's rate has two sources of error: N data sets, and as many null data sets.
N_BOOTSTRAP = N // 2


@cache
def model(formula, tips, kind):
    """A fit to arbitrary data, for refitting."""
    x, y = simulate_traits(TREES[tips], 2, seed=0)
    table = pd.DataFrame({"x": x, "y": y}, TREES[tips].tips)
    return ct.lm(formula, table) if kind == "LM" else ct.pgls(formula, table, TREES[tips], kind)


def test_pgls_on_a_tree_of_routes_is_the_mixed_model():
    rng, route = np.random.default_rng(5), np.repeat(list("ABCD"), 6)
    tree = ct.trees.from_groups(route, lengths=[0.99, 0.01])
    table = pd.DataFrame({"route": route, "x": rng.normal(size=24)}, tree.tips)
    table["y"] = 2 * rng.normal(size=4).repeat(6) + rng.normal(size=24)
    mixed, gls = ct.lmm("y ~ x + (1|route)", table, reml=False), ct.pgls("y ~ x", table, tree)
    assert not mixed.at_boundary
    assert gls.llf == pytest.approx(mixed.llf, abs=1e-6)
    within = 0.99 * gls.theta["lambda"] * gls.variances["sigma2"]
    assert within == pytest.approx(mixed.variances["1|route"], rel=1e-4)


@pytest.mark.parametrize(
    ("truth", "right", "wrong", "rate"),
    [({"lam": 0.5}, "lambda", "OU", 0.07), ({"alpha": 1}, "OU", "lambda", 0.14)],
)
def test_the_wrong_transform_sometimes_wins(truth, right, wrong, rate):
    Y = simulate_traits(TREES[100], N, seed=11, **truth)
    wins = model("y ~ 1", 100, wrong).refit(Y).llf > model("y ~ 1", 100, right).refit(Y).llf
    assert wins.mean() == pytest.approx(rate, abs=margin(rate, N))


@pytest.mark.parametrize(
    ("kind", "truth", "name", "no_signal"),
    [("lambda", {"lam": 0.5}, "lambda", 0), ("OU", {"alpha": 14}, "alpha", 50)],
)
def test_estimates_lean_towards_no_signal_and_pile_up_there(kind, truth, name, no_signal):
    (true,) = truth.values()
    estimates = model("y ~ 1", 30, kind).refit(simulate_traits(TREES[30], N, seed=12, **truth)).theta[name]
    assert (estimates.mean() - true) * np.sign(no_signal - true) > STANDARD_ERRORS * estimates.sem()
    assert np.isclose(estimates, no_signal).mean() > 0.1 + margin(0.1, N)


def signal_rates(**truth):
    rng, star = np.random.default_rng(13), model("y ~ 1", 30, "LM")
    Y, noise = simulate_traits(TREES[30], N, seed=rng, **truth), rng.normal(size=(N, 30))
    pvalues = {}
    for kind in ("lambda", "OU"):
        fit = model("y ~ 1", 30, kind)
        test, null = (ct.lrt(fit.refit(data), star.refit(data)) for data in (Y, noise))
        pvalues |= {f"χ² {kind}": test.pvalue, kind: simulated_pvalue(test.statistic, null.statistic)}
    pvalues["K"] = ct.blomberg_k_many(fit, Y, seed=rng).pvalue
    return {test: rejection_rate(values) for test, values in pvalues.items()}


def test_chi_squared_tests_of_signal_are_conservative_and_simulated_ones_right():
    rates = signal_rates(lam=0)
    assert conservative(rates["χ² lambda"], N) and conservative(rates["χ² OU"], N)
    assert all(holds_level(rates[test], N_BOOTSTRAP) for test in ("lambda", "OU", "K"))


@pytest.mark.parametrize(
    ("truth", "right", "wrong"), [({"lam": 0.4}, "lambda", "OU"), ({"alpha": 10}, "OU", "lambda")]
)
def test_the_matching_bootstrap_wins_and_k_tracks_ou(truth, right, wrong):
    rates = signal_rates(**truth)
    assert max(rates, key=rates.get) == right
    assert exceeds(rates[right], rates[wrong], N_BOOTSTRAP)
    assert all(exceeds(rates[kind], rates[f"χ² {kind}"], N_BOOTSTRAP) for kind in (right, wrong))
    assert abs(rates["K"] - rates["OU"]) < abs(rates["K"] - rates["lambda"]) / 2


def slope_rates(lam_x, lam_e, b1=0, new_trees=False):
    rng = np.random.default_rng(14)
    trees = grafen_tree(30, size=N, seed=rng) if new_trees else None
    X = simulate_traits(trees or TREES[30], N, lam=lam_x, seed=rng)
    Y = b1 * X + simulate_traits(trees or TREES[30], N, lam=lam_e, seed=rng)

    def fit_both(Y):
        full, reduced = model("y ~ x", 30, "lambda"), model("y ~ 1", 30, "lambda")
        return full.refit(Y, {"x": X}, trees), reduced.refit(Y, trees=trees)

    full, reduced = fit_both(Y)
    null = ct.lrt(*fit_both(reduced.simulate(seed=rng))).statistic
    ordinary = model("y ~ x", 30, "LM").refit(Y, {"x": X})
    bootstrap = simulated_pvalue(ct.lrt(full, reduced).statistic, null)
    return map(rejection_rate, (ordinary.pvalues["x"], full.pvalues["x"], bootstrap))


def test_without_signal_in_x_every_test_is_right_and_the_lm_weak():
    lm, wald, bootstrap = slope_rates(0, 1)
    assert holds_level(lm, N) and holds_level(wald, N) and holds_level(bootstrap, N_BOOTSTRAP)
    lm, wald, bootstrap = slope_rates(0, 1, b1=0.3)
    assert exceeds(min(wald, bootstrap), lm + 0.3, N_BOOTSTRAP)


@pytest.mark.parametrize("new_trees", [False, True])
@pytest.mark.parametrize(
    ("lam_e", "least_lm", "least_wald"), [(0.5, 0.17, 0.09), (0.8, 0.27, 0.09), (1, 0.35, 0.05)]
)
def test_with_signal_in_x_only_the_bootstrap_is_near_its_level(lam_e, least_lm, least_wald, new_trees):
    lm, wald, bootstrap = slope_rates(1, lam_e, new_trees=new_trees)
    assert lm > least_lm + margin(least_lm, N)
    assert wald > least_wald + margin(least_wald, N) and exceeds(lm, wald, N)
    if lam_e == 0.5:
        # The null model's λ is an estimate too, so the bootstrap leaves a little of the excess.
        assert exceeds(wald, bootstrap, N_BOOTSTRAP) and bootstrap - 0.05 < (wald - 0.05) / 3
    else:
        assert holds_level(bootstrap, N_BOOTSTRAP)


def test_the_excess_that_the_bootstrap_leaves_comes_from_estimating_lambda():
    rng, n = np.random.default_rng(21), 10 * N
    X = simulate_traits(TREES[30], n, seed=rng)
    Y, from_truth = (simulate_traits(TREES[30], n, lam=0.5, seed=rng) for _ in range(2))
    full, reduced = model("y ~ x", 30, "lambda"), model("y ~ 1", 30, "lambda")
    observed, estimated, known = (
        ct.lrt(full.refit(data, {"x": X}), reduced.refit(data)).statistic
        for data in (Y, reduced.refit(Y).simulate(seed=rng), from_truth)
    )
    assert inflated(rejection_rate(simulated_pvalue(observed, estimated)), n // 2)
    assert holds_level(rejection_rate(simulated_pvalue(observed, known)), n // 2)


@pytest.mark.parametrize("lam_e", [0.5, 0.8])
def test_reml_removes_about_half_of_the_excess_of_wald(lam_e):
    X, Y = simulate_traits(TREES[30], N, seed=22), simulate_traits(TREES[30], N, lam=lam_e, seed=23)
    table = pd.DataFrame({"x": X[0], "y": Y[0]}, TREES[30].tips)
    ml, reml = (
        rejection_rate(ct.pgls("y ~ x", table, TREES[30], reml=reml).refit(Y, {"x": X}).pvalues["x"])
        for reml in (False, True)
    )
    assert reml == pytest.approx((ml + 0.05) / 2, abs=margin(reml, N))


def test_the_true_lambda_often_lies_above_its_bootstrap_interval():
    rng, fit, n = np.random.default_rng(24), model("y ~ 1", 30, "lambda"), 200
    fits = fit.refit(simulate_traits(TREES[30], n, lam=0.5, seed=rng))
    refits = fit.refit(np.vstack([fits.simulate(seed=rng) for _ in range(100)]))
    upper = np.quantile(refits.theta["lambda"].to_numpy().reshape(100, n), 0.975, axis=0)
    assert np.mean(upper < 0.5) > 0.1 + margin(0.1, n)


def test_signal_in_x_shrinks_its_partial_r2_and_hardly_that_of_the_phylogeny():
    def partial(lam_x):
        X = simulate_traits(TREES[100], N, lam=lam_x, seed=15)
        Y = 0.5 * X + simulate_traits(TREES[100], N, lam=0.8, seed=16)
        full = model("y ~ x", 100, "lambda").refit(Y, {"x": X})
        reduced = model("y ~ 1", 100, "lambda").refit(Y), model("y ~ x", 100, "LM").refit(Y, {"x": X})
        return np.array([ct.r2(full, fits).mean() for fits in reduced])

    of_x, of_phylogeny = partial(1) / partial(0)
    assert of_x < 0.25 and of_phylogeny > 0.8


@pytest.mark.parametrize("tips", [30, 100])
def test_a_wrong_tree_slides_towards_the_lm(tips):
    rng, tree = np.random.default_rng(17), TREES[tips]
    used = shuffle_tips(tree, 1, size=N, seed=rng)
    X, Y = (simulate_traits(tree, N, seed=rng) for _ in "xy")
    rejected = model("y ~ x", tips, "lambda").refit(Y, {"x": X}, used).pvalues["x"] < 0.05
    bins = rejected.groupby(np.digitize(robinson_foulds(tree, used) // 2, [4, 15]))
    (few, some, many), n = bins.mean(), bins.size().min()
    lm = rejection_rate(model("y ~ x", tips, "LM").refit(Y, {"x": X}).pvalues["x"])
    assert few < 0.1 and exceeds(some, few, n) and exceeds(many, some, n)
    assert not exceeds(many, lm, n)


def binary_rates(kind, b1=0, flips=False, n=1500):
    """The rejection rates of the Wald test and of its warp-speed bootstrap."""
    rng, tree = np.random.default_rng(18), TREES[50]
    X = simulate_traits(tree, 2 * n, seed=rng)
    table = pd.DataFrame({"sp": tree.tips, "x": X[0], "y": np.arange(50) % 2})

    def fit(formula):
        if kind in ("pql", "laplace"):
            return ct.glmm(f"{formula} + (1|sp)", table, "binomial", cov={"sp": tree}, method=kind)
        return getattr(ct, kind)(formula, table, tree, species="sp")

    full = fit("y ~ x")
    if flips:
        Y = full.simulate(2 * n, {"Intercept": 0, "x": b1}, theta={"alpha": 3}, data={"x": X}, seed=rng)
    else:
        Y = rng.binomial(1, expit(b1 * X + simulate_traits(tree, 2 * n, sd=3, seed=rng)))
    keep = np.flatnonzero(np.abs(Y.sum(1) - 25) <= 20)[:n]
    Y, data = Y[keep], {"x": X[keep]}
    fits, null = full.refit(Y, data), full.refit(fit("y ~ 1").refit(Y).simulate(seed=rng), data)
    bootstrap = simulated_pvalue(fits.tvalues["x"], null.tvalues["x"], "both")
    return rejection_rate(fits.pvalues["x"]), rejection_rate(bootstrap)


def test_binary_wald_tests_are_inflated_and_a_bootstrap_needs_the_right_model():
    sizes = {"pql": N, "laplace": 1500, "pgls": 10 * N, "plog": 1500}
    rates = {kind: binary_rates(kind, n=n) for kind, n in sizes.items()}
    for kind, (wald, bootstrap) in rates.items():
        assert inflated(wald, sizes[kind]), kind
        if kind in ("laplace", "pgls"):
            assert bootstrap < min(wald, 0.07 + margin(0.07, sizes[kind] // 2)), kind
        if kind != "laplace":  # too slow to run until its small excess shows
            assert (holds_level if kind == "pql" else inflated)(bootstrap, sizes[kind] // 2), kind
    assert all(exceeds(rates["plog"][0], rates[kind][0], 1500) for kind in ("pql", "laplace", "pgls"))


def test_the_bootstrap_of_plog_is_right_on_its_own_process():
    assert holds_level(binary_rates("plog", flips=True)[1], 750)


def test_a_binary_trait_has_far_less_power_than_the_trait_behind_it():
    X = simulate_traits(TREES[50], N, seed=19)
    Z = 2 * X + simulate_traits(TREES[50], N, sd=3, seed=20)
    direct = rejection_rate(model("y ~ x", 50, "BM").refit(Z, {"x": X}).pvalues["x"])
    assert exceeds(direct, binary_rates("pql", b1=2)[1] + 0.5, 750)


def test_contrasts_through_the_origin_are_brownian_pgls():
    tree = TREES[30]
    x, y = simulate_traits(tree, 2, seed=21)
    table = pd.DataFrame({"x": x, "y": y}, tree.tips)
    contrasts = ct.lm("y ~ 0 + x", pd.DataFrame({name: ct.pic(name, table, tree) for name in table}))
    pgls = ct.pgls("y ~ x", table, tree, "BM")
    assert contrasts.params["x"] == pytest.approx(pgls.params["x"])
    assert contrasts.bse["x"] == pytest.approx(pgls.bse["x"])


def test_measurement_error_passes_for_a_low_lambda_unless_its_size_is_given():
    rng, n, tree = np.random.default_rng(22), 200, ct.datasets.mammals()[1].scale(1)
    Y = simulate_traits(tree, n, seed=rng) + rng.normal(size=(n, tree.n_tips))
    table = pd.DataFrame({"y": Y[0], "se": 1.0}, tree.tips)
    ignored, allowed = (ct.pgls("y ~ 1", table, tree, se=se).refit(Y).theta["lambda"] for se in (None, "se"))
    assert np.mean(ignored < 0.75) > 0.75 + margin(0.75, n)
    assert exceeds(np.mean(allowed > 0.9), np.mean(ignored > 0.9) + 0.25, n)


def test_whether_home_range_outgrows_metabolism_depends_on_a_model_that_aic_cannot_choose():
    mammals, tree = ct.datasets.mammals()
    pagel, ou = (
        ct.pgls("log(home_range) ~ log(mass)", mammals, tree, model=model, species="species")
        for model in ("lambda", "OU")
    )
    assert abs(pagel.llf - ou.llf) < 1
    lower_pagel, lower_ou = (ct.intervals(fit).loc["log(mass)", "lower"] for fit in (pagel, ou))
    assert 0 < lower_ou < 0.75 < lower_pagel
