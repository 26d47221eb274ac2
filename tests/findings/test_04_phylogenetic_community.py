"""The findings of chapter 4, on communities of 20 species at 15 sites."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import corrteach as ct
from corrteach.inference.simulated import simulated_pvalue
from tests.findings.margins import conservative, exceeds, holds_level, inflated, margin, rejection_rate

TREE = ct.trees.grafen_tree(20, power=1.3, seed=1)
B = ct.vcv(TREE).to_numpy()
C = B / np.linalg.det(B) ** (1 / 20)
ENV = np.linspace(-1.6, 1.6, 15)[:, None]
SITES = [f"s{k}" for k in range(1, 16)]
MEANS, ATTRACTION = "(1|sp__) + (1|site)", "(1|sp__@site)"


def correlated(rng, V, *shape):
    return rng.normal(size=(*shape, len(V))) @ np.linalg.cholesky(V).T


def communities(rng, n, attract=0.0, phy=1.0, e=1.0, extra=0.0):
    species = rng.normal(size=(n, 1, 20)) + phy * correlated(rng, B, n, 1)
    cells = attract * correlated(rng, C, n, 15) + e * rng.normal(size=(n, 15, 20))
    return (species + rng.normal(size=(n, 15, 1)) + cells + extra).reshape(n, -1)


def presences(rng, n, attract=0.0, phy=1.0):
    return rng.binomial(1, expit(communities(rng, n, attract, phy, e=0)))


@cache
def model(terms, **options):
    """A fit to arbitrary zeros and ones, there to be refitted."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat(SITES, 20), "sp": TREE.tips * 15, "env": ENV.repeat(20)})
    table["Y"] = presences(rng, 1)[0]
    table[["x1", "x2", "x3"]] = np.tile(rng.normal(size=(3, 20)), 15).T
    if "0 +" in terms:
        return ct.lmm(f"Y ~ {terms}", table)
    return ct.pglmm(f"Y ~ {terms}", table, {"sp": TREE} if "__" in terms else None, **options)


def nested_lrt(Y, others=MEANS, data=None, **options):
    full, reduced = model(f"{others} + {ATTRACTION}", **options), model(others, **options)
    return ct.lrt(full.refit(Y, data), reduced.refit(Y, data))


@pytest.mark.parametrize("others", ["(1|site)", "(1|sp__)"])
def test_leaving_out_the_means_of_species_or_sites_invents_attraction(others):
    Y = communities(np.random.default_rng(1), 300)
    assert rejection_rate(nested_lrt(Y, others).pvalue) > 0.4 + margin(0.5, 300)


def test_chi_squared_is_conservative_and_the_bootstrap_is_right_and_stronger():
    rng, n = np.random.default_rng(2), 2000
    null = nested_lrt(communities(rng, 6000)).statistic
    absent, present = (nested_lrt(communities(rng, n, sd)) for sd in (0, 0.15))
    assert conservative(rejection_rate(absent.pvalue), n)
    assert abs(rejection_rate(absent.pvalue) - 0.023) < margin(0.023, n)
    assert holds_level(rejection_rate(simulated_pvalue(absent.statistic, null)), n)
    bootstrap = rejection_rate(simulated_pvalue(present.statistic, null))
    assert exceeds(bootstrap, rejection_rate(present.pvalue), n)
    assert holds_level(rejection_rate(absent.pvalue / 2), n)
    assert not exceeds(bootstrap, rejection_rate(present.pvalue / 2), n)


def test_repulsion_is_usually_detected_unless_the_environment_is_left_out():
    rng, n = np.random.default_rng(3), 300
    extra = correlated(rng, B, n, 1) * ENV + 0.5 * correlated(rng, np.linalg.inv(C), n, 15)
    Y = communities(rng, n, extra=extra)
    with_env = nested_lrt(Y, f"env + {MEANS} + (env|sp__)", repulsion=True)
    assert rejection_rate(with_env.pvalue) > 0.9 + margin(0.9, n)
    assert rejection_rate(nested_lrt(Y, repulsion=True).pvalue) < 0.5 - margin(0.5, n)


def test_three_traits_take_attraction_from_overwhelming_to_absent():
    rng, n = np.random.default_rng(4), 200
    traits = correlated(rng, B, n, 3)
    Y = communities(rng, n, extra=rng.normal(size=(n, 15, 3)) @ traits)
    data = {f"x{j + 1}": np.tile(traits[:, j], 15) for j in range(3)}
    known = nested_lrt(Y, " + ".join([MEANS, *(f"{name} + ({name}|site)" for name in data)]), data)
    assert np.median(nested_lrt(Y).pvalue) < 1e-12
    assert not np.isnan(known.pvalue).any()
    assert not inflated(rejection_rate(known.pvalue), n)


def interaction_rates(seed, n, f11, lam, bootstrap):
    rng, name = np.random.default_rng(seed), "x1:env"
    measured, hidden = correlated(rng, ct.vcv(TREE, lam=lam), n, 1), correlated(rng, B, n, 1)
    Y = measured + hidden + ENV + rng.normal(size=(n, 15, 1)) + (f11 * measured + 0.5 * hidden) * ENV
    Y, data = (Y + rng.normal(size=Y.shape)).reshape(n, -1), {"x1": np.tile(measured[:, 0], 15)}
    full, reduced = (model(f"x1 {sign} env + {MEANS} + (env|sp__)", reml=False) for sign in "*+")
    fits, nulls = full.refit(Y, data), reduced.refit(Y, data)
    test = ct.lrt(fits, nulls)
    plain = model("x1 * env + (1|sp) + (1|site) + (0 + env|sp)").refit(Y, data)
    pvalues = {"LMM": plain.pvalues[name], "Wald": fits.pvalues[name], "LRT": test.pvalue}
    if bootstrap:
        Y0 = nulls.simulate(seed=rng)
        fits0 = full.refit(Y0, data)
        ratios0 = ct.lrt(fits0, reduced.refit(Y0, data)).statistic
        pvalues["bootstrap Wald"] = simulated_pvalue(fits.tvalues[name], fits0.tvalues[name], "both")
        pvalues["bootstrap LRT"] = simulated_pvalue(test.statistic, ratios0)
    return {method: rejection_rate(values) for method, values in pvalues.items()}


def test_without_signal_in_the_trait_the_plain_model_is_weak():
    rates = interaction_rates(5, 600, f11=0.2, lam=0, bootstrap=False)
    assert exceeds(rates["LRT"], rates["LMM"], 600)


def test_with_signal_in_the_trait_only_the_bootstraps_hold_their_level():
    n = 1500
    rates = interaction_rates(6, n, f11=0, lam=1, bootstrap=True)
    assert exceeds(rates["LMM"], rates["Wald"], n)
    assert inflated(rates["Wald"], n)
    assert inflated(rates["LRT"], n)
    # The pooled null draws add as much Monte Carlo error again.
    assert holds_level(rates["bootstrap Wald"], n / 2)
    assert holds_level(rates["bootstrap LRT"], n / 2)


def test_slopes_on_the_plants_traits_absorb_attraction_between_two_trees():
    rng, n = np.random.default_rng(7), 40
    plants = ct.trees.grafen_tree(SITES, power=1.3, seed=2)
    flowers = correlated(rng, ct.vcv(plants), 2)
    Y = communities(rng, n, e=0.5, extra=flowers.T @ correlated(rng, B, n, 2))
    table = pd.DataFrame({"site": np.repeat(SITES, 20), "sp": TREE.tips * 15, "Y": Y[0]})
    table[["env1", "env2"]] = flowers.repeat(20, axis=1).T
    formula = "Y ~ (1|sp__) + (1|site__) + (1|sp__@site) + (1|sp@site__) + (1|sp__@site__)"
    totals = []
    for slopes in ("", " + env1 + env2 + (env1|sp__) + (env2|sp__)"):
        fits = ct.pglmm(formula + slopes, table, {"sp": TREE, "site": plants}).refit(Y)
        assert fits.n_failed == 0
        totals.append(fits.variances.filter(like="@").sum(axis=1))
    excess = totals[0] / 4 - totals[1]
    assert excess.mean() > 3.5 * excess.sem()


def test_chi_squared_loses_more_power_on_binary_data():
    rng, n = np.random.default_rng(8), 400
    absent, present = (nested_lrt(presences(rng, n, sd), family="binomial") for sd in (0, 0.5))
    assert conservative(rejection_rate(absent.pvalue), n)
    bootstrap = rejection_rate(simulated_pvalue(present.statistic, absent.statistic))
    # On Gaussian data the gap between the two tests is at most about 0.15.
    assert exceeds(bootstrap - 0.15, rejection_rate(present.pvalue), n)
    assert exceeds(bootstrap, rejection_rate(present.pvalue / 2), n)


def test_the_gaussian_model_of_presences_fails_when_clades_differ_in_prevalence_and_the_hybrid_does_not():
    rng, n = np.random.default_rng(9), 1000
    assert holds_level(rejection_rate(nested_lrt(presences(rng, n)).pvalue), n)
    Y = presences(rng, n, phy=4)
    test = nested_lrt(Y)
    assert rejection_rate(test.pvalue) > 0.1 + margin(0.1, n)
    null = nested_lrt(model(MEANS, family="binomial").refit(Y).simulate(seed=rng)).statistic
    assert holds_level(rejection_rate(simulated_pvalue(test.statistic, null)), n / 2)


def test_patches_in_space_invent_attraction_unless_space_is_in_the_model():
    rng, n = np.random.default_rng(10), 600
    near = pd.DataFrame(np.exp(-np.abs(np.subtract.outer(range(15), range(15))) / 5), SITES, SITES)
    Y = communities(rng, n, extra=2 * correlated(rng, near, n, 20).swapaxes(1, 2))
    table = pd.DataFrame({"site": np.repeat(SITES, 20), "sp": TREE.tips * 15, "Y": Y[0]})
    reduced, full = (
        ct.pglmm(f"Y ~ {MEANS} + (1|sp@site__){term}", table, {"sp": TREE, "site": near}).refit(Y)
        for term in ("", f" + {ATTRACTION}")
    )
    assert inflated(rejection_rate(nested_lrt(Y).pvalue / 2), n)
    assert holds_level(rejection_rate(ct.lrt(full, reduced).pvalue / 2), n)
