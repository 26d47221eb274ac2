import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import corrteach as ct
from corrteach.models.parts.methods import LeastSquares
from corrteach.models.results import Fit, Refits
from tests.findings.margins import margin
from tests.inference.simulated_tables import grouped_table

TABLE = grouped_table()


@pytest.fixture(scope="module")
def lines():
    return ct.lm("y ~ x + w", TABLE), ct.lm("y ~ w", TABLE)


@pytest.mark.parametrize(
    ("model", "formula", "options", "groups", "n_sets"),
    [
        (ct.glm, "present ~ {} w", {"family": "binomial"}, 4, 2000),
        (ct.lmm, "y ~ {} w + (1|g)", {}, 3, 1000),
        (ct.glmm, "count ~ {} w + (1|g)", {"family": "poisson"}, 5, 600),
    ],
    ids=["glm", "lmm", "glmm"],
)
def test_the_bootstrap_lrt_holds_its_level(model, formula, options, groups, n_sets):
    """With 19 draws the P-value of an exact test is uniform on 1/20, 2/20, ..., 1."""
    table = grouped_table(2, groups, slope=0, group_sd=0.6)
    full, reduced = (model(formula.format(term), table, **options) for term in ("x +", ""))
    rng = np.random.default_rng(3)
    truth = {"params": {"Intercept": 0.3, "w": 0.5}, "variances": {"1|g": 0.4} if "|" in formula else None}
    responses = reduced.simulate(n_sets, seed=rng, **truth)
    fulls, reduceds = full.refit(responses), reduced.refit(responses)

    def single(refits, j):
        return Fit(refits.model, refits.estimates.take(slice(j, j + 1)), responses[j : j + 1])

    pvalues = np.array(
        [ct.bootstrap_lrt(single(fulls, j), single(reduceds, j), 19, rng).pvalue for j in range(n_sets)]
    )
    for level in (0.05, 0.2, 0.5):
        assert abs(np.mean(pvalues <= level) - level) < margin(level, n_sets)


def test_in_a_linear_model_the_bootstrap_tests_agree_with_the_exact_one(lines):
    full, reduced = lines
    exact = full.pvalues["w"]
    reduced = ct.lm("y ~ x", TABLE)
    ratio = ct.bootstrap_lrt(full, reduced, 20_000, seed=1)
    wald = ct.bootstrap_test(full, reduced, "w", 20_000, seed=1, wald=True)
    assert ratio.statistic == ct.lrt(full, reduced).statistic
    assert wald.statistic == full.tvalues["w"]
    assert abs(ratio.pvalue - exact) < margin(exact, 20_000)
    assert wald.pvalue == pytest.approx(ratio.pvalue, abs=1e-4)


def test_the_null_of_a_variance_piles_up_on_zero():
    full, reduced = ct.lmm("y ~ x + (1|g)", TABLE), ct.lm("y ~ x", TABLE)
    ratio = ct.bootstrap_lrt(full, reduced, 2000, seed=1)
    variance = ct.bootstrap_test(full, reduced, "1|g", 2000, seed=1)
    assert 0.5 < np.mean(ratio.null == 0) < 0.7
    assert "refitted by ML" in repr(ratio)
    assert (variance.tail, variance.statistic) == ("upper", full.variances["1|g"])


def test_a_fit_with_no_likelihood_can_be_tested_against_one_that_simulates():
    quasi, null = (
        ct.glm("cbind(count, 50 - count) ~ x", TABLE, family) for family in ("quasibinomial", "binomial")
    )
    test = ct.bootstrap_test(quasi, null, "dispersion", 2000, seed=1, tail="upper")
    assert test.null.mean() == pytest.approx(1, abs=0.03)
    with pytest.raises(ct.InputError, match="bootstrap_test needs no likelihood"):
        ct.bootstrap_lrt(quasi, null)
    with pytest.raises(ct.InputError, match="Say which values of dispersion"):
        ct.bootstrap_test(quasi, null, "dispersion")


def test_the_statistic_can_be_a_function_of_the_refits(lines):
    def doubled(fits):
        return 2 * fits.params["x"]

    named = ct.bootstrap_test(*lines, "x", 200, seed=1, wald=False)
    function = ct.bootstrap_test(*lines, doubled, 200, seed=1)
    np.testing.assert_array_equal(function.null, 2 * named.null)
    assert (function.name, function.pvalue) == ("doubled", named.pvalue)


def test_the_bootstrap_recovers_the_theory_of_a_linear_model(lines):
    fit = lines[0]
    boot = ct.bootstrap(fit, 20_000, seed=1)
    assert isinstance(boot, Refits)
    assert boot.params.shape == (20_000, 3)
    np.testing.assert_allclose(boot.se[:3], fit.bse, rtol=0.02)
    assert (boot.bias.abs() < 4 * boot.se / np.sqrt(20_000)).all()
    reach = 1.645 * fit.bse["x"] * np.array([-1, 1])
    np.testing.assert_allclose(boot.conf_int(level=0.9).loc["x"], fit.params["x"] + reach, atol=0.015)
    percentile, basic = boot.conf_int(), boot.conf_int(method="basic")
    np.testing.assert_allclose(basic["lower"] + percentile["upper"], 2 * boot.estimate)
    assert list(boot.summary().index) == ["Intercept", "x", "w", "residual"]


def test_the_bootstrap_shows_that_ml_variances_are_too_small():
    boot = ct.bootstrap(ct.lmm("y ~ x + (1|g)", TABLE, reml=False), 2000, seed=1)
    assert boot.bias["1|g"] < -4 * boot.se["1|g"] / np.sqrt(2000)
    assert boot.conf_int().loc["1|g", "lower"] >= 0


def test_separated_refits_are_counted_and_reach_the_interval():
    fit = ct.glm("present ~ x", grouped_table(5, groups=2, size=6, slope=2), "binomial")
    boot = ct.bootstrap(fit, 1000, seed=1)
    assert boot.n_separated > 25
    assert f"0 failed, {boot.n_separated} separated" in repr(boot)
    assert np.isinf(boot.draws["x"]).sum() == boot.n_separated
    assert boot.conf_int().loc["x", "upper"] == np.inf
    assert np.isfinite(boot.bias["x"])


class Unreliable(LeastSquares):
    def solve(self, model, y, sets):
        estimates = super().solve(model, y, sets)
        return replace(estimates, converged=(np.arange(len(y)) % 10 != 9))


def test_failed_refits_are_counted(lines):
    full = Fit.of(replace(lines[0].model, method=Unreliable()))
    for result in (ct.bootstrap_lrt(full, lines[1], 100, 1), ct.bootstrap(full, 100, 1)):
        assert result.n_failed == 10
        assert "10 failed" in repr(result)


def test_memory_does_not_grow_with_the_data_sets():
    table = grouped_table(groups=200)
    full, reduced = ct.lm("y ~ x", table), ct.lm("y ~ 1", table)
    tracemalloc.start()
    ct.bootstrap_lrt(full, reduced, 20_000, seed=1)
    ct.bootstrap(full, 20_000, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6  # the responses alone come to 160 MB


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda full, reduced: ct.bootstrap_lrt(reduced, full), "Swap them"),
        (lambda full, reduced: ct.bootstrap_lrt(full, reduced, 0), "whole number"),
        (lambda full, reduced: ct.bootstrap_lrt(full, reduced, 10**9), "too many"),
        (lambda full, reduced: ct.bootstrap_lrt(full, reduced, seed="a"), "seed must"),
        (lambda full, reduced: ct.bootstrap_lrt(full, reduced, n_jobs=0), "n_jobs"),
        (lambda full, reduced: ct.bootstrap(full.refit(full.simulate(2))), "not a Refits"),
        (lambda full, reduced: ct.bootstrap_test(full, reduced, "w"), "estimates w too"),
        (lambda full, reduced: ct.bootstrap_test(full, reduced, "X"), "not 'X'"),
        (lambda full, reduced: ct.bootstrap_test(full, reduced, len), "one number for each refit"),
        (lambda full, reduced: ct.bootstrap_test(full, reduced, len, wald=True), "name of a coefficient"),
        (lambda full, reduced: ct.bootstrap_test(full, ct.lm("y ~ 1", TABLE[1:]), "x"), "different"),
    ],
)
def test_refusals(lines, call, words):
    with pytest.raises(ct.InputError, match=words):
        call(*lines)


def test_a_coefficient_is_measured_from_the_value_that_the_null_model_gives_it():
    table = TABLE.assign(y=2 * TABLE["x"] + 0.1 * TABLE["w"])
    fit = ct.lm("y ~ x", table)
    for value, offset in ((1, "x"), (2, "2 * x")):
        test = ct.bootstrap_test(fit, ct.lm(f"y ~ offset({offset})", table), "x", 199, seed=1)
        assert test.statistic == pytest.approx((fit.params["x"] - value) / fit.bse["x"])
        assert test.name == f"Wald statistic of x − {value}"
        assert (test.pvalue < 0.01) == (value == 1)


def test_a_huge_effect_among_four_groups_is_found():
    tank, rng = np.repeat(np.arange(4), 8), np.random.default_rng(1)
    for _ in range(5):
        y = 20 * (tank % 2) + rng.normal(size=4)[tank] + rng.normal(size=32)
        fits = (ct.lmm(f"y ~ {x} + (1|g)", {"g": tank, "x": tank % 2, "y": y}) for x in ("x", "1"))
        assert ct.bootstrap_test(*fits, "x", 199, rng).pvalue < 0.05


def test_a_null_model_must_be_the_full_one_without_the_coefficient():
    with pytest.raises(ct.InputError, match=r"also leaves out 1\|g"):
        ct.bootstrap_test(ct.lmm("y ~ x + (1|g)", TABLE), ct.lm("y ~ 1", TABLE), "x")
    with pytest.raises(ct.InputError, match="not nested"):
        ct.bootstrap_test(ct.lm("y ~ x", TABLE), ct.lm("y ~ w", TABLE), "x")
    with pytest.raises(ct.InputError, match="estimates x too"):
        ct.bootstrap_test(ct.lm("y ~ x + w", TABLE), ct.lm("y ~ I(x + w)", TABLE), "x")


def test_firths_test_against_an_offset_is_the_test_of_the_difference():
    def firth(formula):
        return ct.glm(formula, TABLE, "poisson", firth=True)

    test = ct.lrt(firth("count ~ x"), firth("count ~ offset(x)"))
    assert test.pvalue == pytest.approx(firth("count ~ x + offset(x)").pvalues["x"], rel=1e-5)


@pytest.mark.parametrize("test", [ct.lrt, ct.bootstrap_lrt, lambda *fits: ct.bootstrap_test(*fits, "x")])
def test_models_with_other_sampling_variances_are_not_nested(test):
    reduced = ct.meta("y ~ 1", TABLE.assign(v=2.0), vi="v", residual=False)
    for full in (ct.meta("y ~ x", TABLE.assign(v=0.5), vi="v"), ct.lm("y ~ x", TABLE)):
        with pytest.raises(ct.InputError, match="different sampling variances"):
            test(full, reduced)


def test_a_real_group_is_not_predicted_from_simulated_ones():
    fit = ct.lmm("y ~ x + (1|g)", TABLE)
    boot, new = ct.bootstrap(fit, 400, seed=1), TABLE[:1]
    with pytest.raises(ct.InputError, match='fit.predict\\(new, interval="confidence"\\)'):
        boot.predict(new)
    typical = boot.predict(new, random=False)
    assert typical.mean().item() == pytest.approx(fit.predict(new, random=False).item(), abs=0.08)
    assert typical.equals(boot.predict(new[["x"]]))


def test_every_result_carries_the_health_of_its_fit_and_percentiles_are_called_so():
    table = TABLE.assign(y=TABLE["y"] - TABLE.groupby("g")["y"].transform("mean"))
    fit, reduced = ct.lmm("y ~ x + (1|g)", table), ct.lmm("y ~ (1|g)", table)
    boot = ct.bootstrap(fit, 20, seed=1)
    assert fit.health
    for result in (boot, boot.summary(), boot.conf_int()):
        assert "percentiles" in repr(result)
        assert " ".join(fit.health[0].split()) in " ".join(repr(result).split())
    for result in (
        ct.lrt(fit, reduced),
        ct.bootstrap_lrt(fit, reduced, 20, seed=1),
        ct.bootstrap_test(fit, reduced, "x", 20, seed=1),
        ct.permutation_test(fit, "x", 20, seed=1, within="g"),
    ):
        assert any(fit.health[0] in note for note in result.notes)
    assert ct.checks.residuals(fit).attrs["notes"] == tuple(fit.health)
