"""What chapter 6 says about the three models of a paired design, and the tests that go beyond them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from tests.findings.margins import conservative, exceeds, holds_level, inflated, margin, rejection_rate

NATIVE, N = "origin[T.native]", 1000
RANDOM = "(1|pair) + (1|species)"
SIZES = [0.1, 0.2, 0.5, 1]


def layout(pairs, plants):
    pair, native, _ = np.indices((pairs, 2, plants)).reshape(3, -1)
    table = pd.DataFrame({"pair": pair, "species": 2 * pair + native})
    return table.assign(
        origin=np.where(native, "native", "invasive"), y=np.random.default_rng(0).normal(size=len(table))
    )


def full_model(table):
    return ct.lmm(f"y ~ origin + {RANDOM}", table, ddf="kenward-roger")


def simulate(full, n, b1, tau2, omega2, sigma2, seed):
    variances = {"1|pair": tau2, "1|species": omega2, "residual": sigma2}
    return full.simulate(n, {NATIVE: b1}, variances, seed=seed)


def paired_t(Y, table):
    means = pd.DataFrame(Y.T).groupby([table["origin"].to_numpy(), table["pair"].to_numpy()]).mean()
    return stats.ttest_rel(means.loc["native"], means.loc["invasive"]).pvalue


@pytest.fixture(scope="module")
def rates():
    """False-positive rates at the 64 settings, with a column for each model."""
    table = layout(30, 5)
    models = {
        "plain": ct.lm("y ~ origin", table),
        "pairs": ct.lmm("y ~ origin + (1|pair)", table, ddf="kenward-roger"),
        "full": full_model(table),
    }

    def study(rng, n_sims, tau2, omega2, sigma2):
        evolved = ct.trees.simulate_traits(ct.trees.yule_tree(30, size=n_sims, seed=rng), seed=rng)
        Y = simulate(models["full"], n_sims, 0, 0, omega2, sigma2, rng)
        Y += np.sqrt(tau2) * stats.zscore(evolved, axis=1, ddof=1)[:, table["pair"]]
        return {name: model.refit(Y).pvalues[NATIVE] for name, model in models.items()}

    results = ct.power(study, N, seed=1, tau2=SIZES, omega2=SIZES, sigma2=SIZES)
    assert results["failed"].sum() == 0
    return results.pivot(index=["tau2", "omega2", "sigma2"], columns="method", values="power")


def test_the_pairs_only_model_is_always_inflated(rates):
    assert inflated(rates["pairs"], N).all()
    assert rates["pairs"].min() == pytest.approx(0.10, abs=margin(0.10, N))
    assert rates["pairs"].max() == pytest.approx(0.49, abs=margin(0.49, N))


def test_the_plain_model_errs_either_way(rates):
    assert conservative(rates.loc[(1, 0.1, 0.1), "plain"], N)
    assert rates["plain"].min() == pytest.approx(0.01, abs=margin(0.01, N))
    assert rates["plain"].max() == pytest.approx(0.35, abs=margin(0.35, N))


@pytest.mark.parametrize("model", ["plain", "pairs"])
def test_both_worsen_as_species_differ_more(rates, model):
    by_species_variance = rates[model].groupby("omega2").mean().to_numpy()
    assert exceeds(by_species_variance[1:], by_species_variance[:-1], 16 * N).all()


def test_the_full_model_holds_its_level(rates):
    assert holds_level(rates["full"].mean(), 64 * N)
    for variance in rates.index.names:
        assert holds_level(rates["full"].groupby(variance).mean(), 16 * N).all()


def test_the_full_model_is_the_paired_t_test_off_the_boundary():
    table = layout(19, 5)
    full = full_model(table)
    Y = simulate(full, 500, 0.3, 0.2, 0.5, 0.5, seed=2)
    refits = full.refit(Y)
    gap = np.abs(refits.pvalues[NATIVE].to_numpy() - paired_t(Y, table))
    assert gap[~refits.at_boundary].max() < 1e-5
    assert gap[refits.at_boundary].max() > 0.01


def test_with_few_pairs_and_little_species_variance_the_t_test_has_more_power():
    table, n = layout(5, 5), 2000
    full = full_model(table)
    Y = simulate(full, n, 0.5, 0.5, 0.02, 1, seed=7)
    assert exceeds(rejection_rate(paired_t(Y, table)), rejection_rate(full.refit(Y).pvalues[NATIVE]), n)


def test_more_pairs_beat_more_plants():
    power = {}
    for pairs, plants in [(10, 20), (40, 5)]:
        full = full_model(layout(pairs, plants))
        power[pairs] = rejection_rate(full.refit(simulate(full, N, 0.5, 0.5, 0.3, 1, seed=3)).pvalues[NATIVE])
    assert exceeds(power[40], power[10], N)


def test_the_bootstrap_holds_its_level_in_a_small_unbalanced_study():
    table, n = layout(6, 10), 4000
    found = np.resize([10, 1, 2, 10, 10, 10, 1, 2], 12)
    table = table[table.groupby("species").cumcount() < found[table["species"]]]
    full = full_model(table)
    larger, smaller = (ct.lmm(f"y ~ {fixed} + {RANDOM}", table, reml=False) for fixed in ("origin", "1"))
    Y = simulate(full, n, 0, 0.5, 0.3, 1, seed=4)
    null_fits = smaller.refit(Y)
    observed, again = ct.lrt(larger.refit(Y), null_fits), null_fits.simulate(seed=5)
    critical = np.quantile(ct.lrt(larger.refit(again), smaller.refit(again)).statistic, 0.95)
    # The critical value is simulated too, which doubles the variance of the rate.
    assert holds_level(np.mean(observed.statistic > critical), n / 2)
    assert holds_level(rejection_rate(paired_t(Y, table)), n)
    assert inflated(rejection_rate(observed.pvalue), n)
    assert conservative(rejection_rate(full.refit(Y).pvalues[NATIVE]), n)
    assert holds_level(rejection_rate(ct.anova(full.refit(Y[:N]))["pvalue"]["origin"]), N)


def test_the_tree_adds_power_only_when_there_is_little_noise():
    flora, n = ct.trees.yule_tree(60, height=1, seed=3), 2000
    sisters = [two for two in flora.children if two and max(two) < flora.n_tips]
    table = layout(len(sisters), 1).assign(species=[flora.tips[tip] for two in sisters for tip in two])
    fit = ct.lmm("y ~ origin + (1|species)", table, cov={"species": flora}, ddf="kenward-roger")

    def tree_and_paired(b1, sd_e):
        Y = fit.simulate(n, {NATIVE: b1}, {"1|species": 1, "residual": sd_e**2}, seed=6)
        return rejection_rate(fit.refit(Y).pvalues[NATIVE]), rejection_rate(paired_t(Y, table))

    assert holds_level(tree_and_paired(0, 0.05)[1], n)
    assert exceeds(*tree_and_paired(0.2, 0.05), n)
    assert not exceeds(*tree_and_paired(0.2, 0.5), n)


def test_raw_toughness_fails_its_checks_and_log_toughness_passes():
    leaves = ct.datasets.leaf_traits().dropna(subset="toughness")
    raw = ct.lmm(f"toughness ~ origin + {RANDOM}", leaves)
    logged = ct.lmm(f"log(toughness) ~ origin + age + {RANDOM} + (1|species:replicate)", leaves)
    negative = (raw.simulate(N, seed=1)[:, leaves["origin"] == "invasive"] < 0).mean(axis=1)
    assert abs(negative.mean() - 0.14) < 0.005 + 3.5 * stats.sem(negative)
    assert stats.shapiro(ct.checks.residuals(raw)).pvalue < 1e-6
    assert stats.shapiro(ct.checks.residuals(logged)).pvalue > 0.05
    ratio = np.exp(ct.intervals(logged).loc[NATIVE])
    assert ratio.round(2).tolist() == [1.42, 1.11, 1.82]
    assert ratio["lower"] < np.exp(0.35) < ratio["upper"]  # the generator's effect
