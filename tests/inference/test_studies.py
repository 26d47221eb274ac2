import importlib
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import corrteach as ct


def z_test(rng, n_sims, b1, n=1):
    return {"z": 2 * stats.norm.sf(np.abs(rng.normal(b1 * np.sqrt(n), size=n_sims)))}


def test_power_agrees_with_theory_within_its_stated_error():
    table = ct.power(z_test, n_sims=4001, seed=1, b1=np.array([0, 0.5, 1]), n=range(1, 10, 4))
    assert list(table.columns) == ["b1", "n", "method", "power", "se", "lower", "upper", "n_sims", "failed"]
    assert len(table) == 9
    assert (table["n_sims"] == 4001).all()
    shift = table["b1"] * np.sqrt(table["n"])
    exact = stats.norm.sf(1.96 - shift) + stats.norm.cdf(-1.96 - shift)
    assert ((table["power"] - exact).abs() < 3.5 * table["se"]).all()
    for row in table.itertuples():
        wilson = stats.binomtest(round(row.power * 4001), 4001).proportion_ci(method="wilson")
        assert (row.lower, row.upper) == pytest.approx(wilson)


def test_single_values_words_and_a_parameter_called_alpha_reach_the_study():
    def study(rng, n_sims, model, alpha):
        return np.full(n_sims, 0.07 if (model, alpha) == ("OU", 2) else 1)

    table = ct.power(study, 10, significance=0.1, model="OU", alpha=[1, 2])
    assert table["power"].tolist() == [0, 1]
    assert table["upper"][0] > 0


def test_data_sets_with_no_pvalue_are_counted():
    def study(rng, n_sims):
        return {"some": np.resize([0.01, 0.5, np.nan, np.nan], n_sims), "none": np.full(n_sims, np.nan)}

    table = ct.power(study, 1000)
    np.testing.assert_array_equal(table["power"], [0.5, np.nan])
    assert table["failed"].tolist() == [500, 1000]


def test_memory_does_not_grow_with_the_simulations():
    def study(rng, n_sims):
        return rng.random(n_sims)

    ct.power(study, 10)
    importlib.import_module("tqdm.auto")  # or a slow run would count the import of the progress bar
    tracemalloc.start()
    ct.power(study, 2_000_000, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6  # the P-values alone come to 16 MB


@pytest.mark.parametrize(
    ("study", "grid", "words"),
    [
        (lambda rng, n_sims: rng.random(n_sims) < 0.05, {}, "True and False"),
        (lambda rng, n_sims: rng.random(7), {}, r"shape \(7,\)"),
        (lambda rng, n_sims: rng.normal(size=n_sims), {}, "numbers from"),
        (lambda rng, n_sims: None, {}, "NoneType"),
        (lambda rng, n_sims: {}, {}, "no method"),
        (z_test, {"slope": [1]}, r"def study\(rng, n_sims, slope\)"),
        (z_test, {"b1": []}, "no values"),
        (z_test, {"b1": 1, "significance": 5}, "between 0 and 1"),
        (lambda rng, n_sims, power: None, {"power": [1]}, "another name"),
    ],
)
def test_refusals(study, grid, words):
    with pytest.raises(ct.InputError, match=words):
        ct.power(study, 100, 1, **grid)


@pytest.mark.parametrize("shared", [False, True])
def test_the_limits_allow_for_a_pooled_null(shared):
    stream, covered = np.random.default_rng(1), []

    def study(rng, n_sims, b1):
        draws = null if shared else rng.normal(size=n_sims)
        return ct.simulated_pvalue(rng.normal(b1, 1, n_sims), draws, "both")

    for _ in range(200):
        null = stream.normal(size=500)
        rates = ct.power(study, 1000, stream, b1=[0, 2])
        truth = stats.norm.sf(1.96 - rates["b1"]) + stats.norm.cdf(-1.96 - rates["b1"])
        covered.append((rates["lower"] < truth) & (truth < rates["upper"]))
    assert (np.abs(np.mean(covered, 0) - 0.955) < 0.04).all()


def test_chunks_that_a_fixed_seed_repeats_count_once():
    def study(rng, n_sims):
        return z_test(np.random.default_rng(1), n_sims, 1)

    with pytest.warns(UserWarning, match="fixed seed"):
        repeated = ct.power(study, 5000)
    assert repeated.equals(ct.power(study, 500))


def test_a_fixed_seed_for_the_null_alone_is_no_repeat():
    def study(rng, n_sims):
        return ct.simulated_pvalue(rng.normal(size=n_sims), np.random.default_rng(1).normal(size=200))

    assert ct.power(study, 2000, seed=1)["n_sims"].item() == 2000
