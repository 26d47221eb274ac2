import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from corrteach.inference.permutation import shuffles
from tests.findings.margins import margin
from tests.inference.simulated_tables import grouped_table

TABLE = grouped_table(slope=0.2)


@pytest.mark.parametrize("shuffle", [None, "x"])
def test_it_agrees_with_fishers_exact_test_in_spite_of_ties(shuffle):
    table = pd.DataFrame({"x": [0] * 6 + [1] * 6, "y": [0, 0, 0, 0, 1, 1, 0, 1, 1, 1, 1, 1]})
    exact = stats.fisher_exact(pd.crosstab(table["x"], table["y"]), alternative="greater").pvalue
    fit = ct.glm("y ~ x", table, "binomial")
    test = ct.permutation_test(fit, "x", 10_000, seed=1, shuffle=shuffle, tail="upper")
    assert abs(test.pvalue - exact) < margin(exact, 10_000)
    assert test.n_separated > 0


def test_shuffles_stay_in_their_groups_and_reach_every_order():
    groups = np.array([1, 0, 1, 0, 1, 2])
    orders = shuffles(np.random.default_rng(1), 6000, groups)
    assert (groups[orders] == groups).all()
    assert (np.sort(orders) == np.arange(6)).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 12
    assert stats.chisquare(counts).pvalue > 1e-3


def test_groups_come_from_a_name_a_column_or_a_list_when_rows_were_dropped():
    table = TABLE.assign(y=TABLE["y"].mask(TABLE.index == 3))
    fit = ct.lmm("y ~ x + (1|g)", table)
    tests = [
        ct.permutation_test(fit, "x", 50, seed=1, within=within)
        for within in ("g", table["g"][::-1], list(table["g"]), list(table["g"].drop(3)))
    ]
    for test in tests[1:]:
        np.testing.assert_array_equal(test.null, tests[0].null)


def test_a_reduced_fit_stands_for_the_likelihood_ratio():
    full, reduced = ct.lm("y ~ x * w", TABLE), ct.lm("y ~ x + w", TABLE)
    ratio = ct.permutation_test(full, reduced, 500, seed=1, shuffle="x")
    wald = ct.permutation_test(full, "x:w", 500, seed=1, shuffle="x", wald=True)
    np.testing.assert_allclose(ratio.null, 40 * np.log1p(wald.null**2 / 36), atol=2e-6)


def test_a_variance_is_tested_by_shuffling_across_groups():
    test = ct.permutation_test(ct.lmm("y ~ 1 + (1|g)", grouped_table(group_sd=3)), "1|g", 199, seed=1)
    assert test.pvalue == 1 / 200


@pytest.mark.parametrize(
    ("model", "formula", "options", "words"),
    [
        (ct.lmm, "y ~ x + (1|g)", {}, "variable even if"),
        (ct.lmm, "y ~ x + (x|g)", {"within": "g"}, r"variable even if .*x\|g"),
        (ct.lm, "y ~ x + w", {"shuffle": "w"}, "Shuffling w does not test x"),
        (ct.lm, "y ~ x + g", {"shuffle": "g"}, "g cannot be shuffled"),
        (ct.lm, "y ~ x", {"shuffle": "z"}, "z cannot be shuffled"),
        (ct.lm, "y ~ x", {"within": "g"}, "pass the column itself"),
        (ct.lm, "y ~ x", {"within": [1, 2]}, "each of the 40 rows"),
        (ct.lm, "y ~ x", {"within": range(40)}, "changes nothing"),
        (ct.lm, "y ~ x", {"within": [None] + ["a"] * 39}, "no label for row 0"),
    ],
)
def test_refusals(model, formula, options, words):
    with pytest.raises(ct.InputError, match=words):
        ct.permutation_test(model(formula, TABLE), "x", **options)


GROUP = np.repeat(np.arange(10), 6)


def beside_a_covariate(rng):
    z = rng.normal(size=60)
    table = {"g": GROUP, "z": z, "x": 0.9 * z + 0.44 * rng.normal(size=60)}
    return table | {"y": 2 * z + rng.exponential(size=60), "count": rng.poisson(np.exp(1 + 0.7 * z))}


@pytest.mark.parametrize(
    ("fit_to", "statistic", "options"),
    [
        (lambda d: ct.lm("y ~ x + z", d), "x", {"shuffle": "x"}),
        (lambda d: ct.lm("y ~ x + z", d), lambda fits: fits.params["x"], {"shuffle": "x"}),
        (lambda d: ct.glm("count ~ x + z", d, "poisson"), "x", {}),
    ],
)
def test_it_holds_its_level_beside_a_correlated_covariate(fit_to, statistic, options):
    rng = np.random.default_rng(1)
    tests = [
        ct.permutation_test(fit_to(beside_a_covariate(rng)), statistic, 19, rng, **options)
        for _ in range(200)
    ]
    assert abs(np.mean([test.pvalue <= 0.05 for test in tests]) - 0.05) < margin(0.05, 200)


def test_an_offset_stays_with_its_row():
    with_offset = ct.lm("y ~ x + offset(w)", TABLE)
    subtracted = ct.lm("y ~ x", TABLE.assign(y=TABLE["y"] - TABLE["w"]))
    tests = [ct.permutation_test(fit, "x", 200, seed=1, wald=True) for fit in (with_offset, subtracted)]
    np.testing.assert_allclose(tests[0].null, tests[1].null)


def test_the_model_decides_what_may_be_mixed_however_the_call_is_spelt():
    table = grouped_table(groups=12).assign(region=lambda d: d.index // 15)
    nested = ct.lmm("y ~ x + (1|region) + (1|g)", table)
    reduced = ct.lmm("y ~ (1|region) + (1|g)", table)
    for statistic in ("x", reduced, lambda fits: fits.params["x"]):
        for within in (None, "region", table["region"]):
            with pytest.raises(ct.InputError, match='within="g"'):
                ct.permutation_test(nested, statistic, shuffle="x", within=within)
        assert ct.permutation_test(nested, statistic, 19, 1, shuffle="x", within="g").pvalue == 0.05
    with pytest.raises(ct.InputError, match="does not say which it tests"):
        ct.permutation_test(nested, lambda fits: fits.params["x"])
