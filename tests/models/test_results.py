"""What every fit offers: printing, predicting, simulating and refitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_info, threadpool_limits

import corrteach as ct
from corrteach.models.parts.methods import LeastSquares
from tests.dense import random_covariance
from tests.reference.tables import table


@pytest.fixture(scope="module")
def d():
    return table("mixed")


@pytest.fixture(scope="module")
def mixed(d):
    return ct.lmm("y ~ x + (x|g) + (1|h)", d)


def test_a_fit_prints_the_same_numbers_as_text_and_as_html(mixed):
    for shown in (str(mixed), mixed._repr_html_()):
        for expected in (
            "300 rows",
            "20 levels of g",
            "1,x|g",
            f"{mixed.params['x']:.4f}",
            f"{mixed.llf:.2f}",
        ):
            assert expected in shown


def test_names_stay_text_in_html(d):
    page = ct.lm("y ~ `<b>x`", d.rename(columns={"x": "<b>x"}))._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;x" in page


def test_dropped_rows_are_counted_and_the_rest_keep_their_labels(d):
    fit = ct.lm("gap ~ x", d.set_axis(d.index + 1000))
    assert "17 more dropped" in str(fit)
    assert fit.resid.index.tolist() == (d.index[d.gap.notna()] + 1000).tolist()


def test_a_long_factor_is_shortened_except_in_the_summary(d):
    fit = ct.lm("y ~ g", d)
    assert "g[T.g9]" not in str(fit) and "g[T.g9]" in str(fit.summary())


def test_bands_of_a_linear_model_agree_with_statsmodels(d):
    new = pd.DataFrame({"x": [-2.0, 0.0, 3.0], "trt": ["c", "a", "b"]})
    theirs = smf.ols("y ~ x * trt", d).fit().get_prediction(new).summary_frame(alpha=0.1)
    for interval, prefix in [("confidence", "mean"), ("prediction", "obs")]:
        ours = ct.lm("y ~ x * trt", d).predict(new, interval=interval, level=0.9)
        np.testing.assert_allclose(
            ours[["lower", "upper"]], theirs[[f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
        )


def test_bands_for_known_groups_are_those_of_kriging(d, mixed):
    new = pd.DataFrame({"x": [-1.0, 2.0], "g": ["g3", "g7"], "h": ["h1", "h2"]})
    both = pd.concat([d, new], ignore_index=True)
    G, X = random_covariance(mixed, both), np.c_[np.ones(len(both)), both.x]
    weights = G[-2:, :-2] @ np.linalg.inv(G[:-2, :-2] + mixed.variances["residual"] * np.eye(len(d)))
    left = X[-2:] - weights @ X[:-2]
    variance = np.diag(G[-2:, -2:] - weights @ G[:-2, -2:] + left @ mixed.cov_params().to_numpy() @ left.T)
    band = mixed.predict(new, interval="confidence")
    np.testing.assert_allclose(band.estimate, weights @ d.y + left @ mixed.params)
    np.testing.assert_allclose(band.se, np.sqrt(variance))


def test_the_average_over_groups_of_a_log_link_is_lognormal(d):
    fit, new = ct.glmm("count ~ x + (1|g)", d, "poisson"), {"x": [0.0, 1.0]}
    ratio = fit.predict(new, random="average") / fit.predict(new)
    np.testing.assert_allclose(ratio, np.exp(fit.variances["1|g"] / 2))


def test_a_row_with_a_missing_predictor_keeps_its_place(mixed):
    predicted = mixed.predict(pd.DataFrame({"x": [1.0, np.nan, 2.0]}, index=list("aab")))
    assert predicted.index.tolist() == list("aab") and predicted.isna().tolist() == [False, True, False]


def test_an_unknown_group_is_refused_unless_no_group_is_wanted(mixed):
    new = {"x": [0.0], "g": ["g99"], "h": ["h1"]}
    with pytest.raises(ct.InputError, match="g99"):
        mixed.predict(new)
    assert mixed.predict(new, random=False)[0] == pytest.approx(mixed.params["Intercept"])


def test_a_seed_fixes_the_draws_and_a_generator_moves_on(mixed):
    rng = np.random.default_rng(1)
    first, second = mixed.simulate(3, seed=rng), mixed.simulate(3, seed=rng)
    assert np.array_equal(first, mixed.simulate(3, seed=1)) and not np.array_equal(first, second)


def test_a_data_set_that_fails_is_counted_and_leaves_the_others_alone(mixed):
    Y = mixed.simulate(4, seed=1)
    good = mixed.refit(Y)
    Y[1], Y[2] = 7.0, np.nan
    refits = mixed.refit(Y)
    assert refits.converged.tolist() == [True, False, False, True] and "2 failed" in str(refits)
    assert refits.pvalues["x"].isna().tolist() == [False, True, True, False]
    np.testing.assert_allclose(refits.llf[[0, 3]], good.llf[[0, 3]])
    assert np.isnan(refits.simulate(seed=1)).all(1).tolist() == [False, True, True, False]


def test_results_cannot_be_changed_from_outside(mixed):
    Y = mixed.simulate(2, seed=1)
    refits = mixed.refit(Y)
    Y[:] = 0
    params = refits.params
    params.iloc[:] = 0
    assert refits.responses.any() and refits.params.to_numpy().all()


@pytest.mark.parametrize("name", ["mixed", "pairs_balanced"])
def test_a_fit_survives_pickling(name):
    terms = "(1|g)" if name == "mixed" else "(1|pair) + (1|species)"
    fit = ct.lmm(f"y ~ 1 + {terms}", table(name))
    Y = fit.simulate(2, seed=1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).refit(Y).llf, fit.refit(Y).llf)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.simulate(0), "whole number"),
        (lambda fit: fit.simulate(10**9), "limit"),
        (lambda fit: fit.simulate(2, seed=-1), "seed"),
        (lambda fit: fit.simulate(2, params={"X": 0}), "no 'X'"),
        (lambda fit: fit.simulate(2, params={"1|g": 0}), "belongs in variances"),
        (lambda fit: fit.simulate(2, variances={"1|g": -1}), "0 or more"),
        (lambda fit: fit.refit(np.zeros((2, 7))), "shape"),
        (lambda fit: fit.refit(np.r_[np.nan, np.ones(299)]), "missing"),
        (lambda fit: fit.refit(fit.simulate(2), data={"x": np.eye(3, 300)}), "2 data sets"),
        (lambda fit: fit.conf_int(level=95), "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused(mixed, call, words):
    with pytest.raises(ct.InputError, match=words):
        call(mixed)


def test_several_zero_variances_are_named_in_one_sentence():
    a, b, c = np.indices((4, 4, 4)).reshape(3, -1)
    table = {"y": (a + b + c) % 4, "a": a, "b": b, "c": c}  # every level has the same mean
    (several,) = ct.lmm("y ~ (1|a) + (1|b) + (1|c)", table).health
    assert several.startswith("The variances of 1|a, 1|b and 1|c are estimated at zero")
    (one,) = ct.lmm("y ~ (1|a)", table).health
    assert one.startswith("The variance of 1|a is estimated at zero, the boundary of its range")


def test_a_fit_runs_on_one_blas_thread_and_then_gives_the_others_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during, solve = [], LeastSquares.solve
    monkeypatch.setattr(LeastSquares, "solve", lambda *inputs: during.append(threads()) or solve(*inputs))
    with threadpool_limits(2):
        before = threads()
        ct.lm("GROUSE ~ WIND", ct.datasets.grouse())
        assert during[0] <= {1}
        assert threads() == before
