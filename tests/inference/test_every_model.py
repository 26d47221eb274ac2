"""The simulated tests know nothing of any one model, so they must work on all of them."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import corrteach as ct

TREE = ct.read_tree("((((a:1,b:1):1,(c:1,d:1):1):1,((e:1,f:1):1,(g:1,h:1):1):1):1,"
                    "(((i:1,j:1):1,(k:1,l:1):1):1,((m:1,n:1):1,(o:1,p:1):1):1):1);")  # fmt: skip
RNG = np.random.default_rng(1)
SPECIES = pd.DataFrame({"sp": list(TREE.tips), "x": RNG.normal(size=16), "v": RNG.uniform(0.1, 0.3, 16)})
SPECIES["y"] = RNG.multivariate_normal(SPECIES["x"] / 2, ct.vcv(TREE) / 4, method="cholesky")
SPECIES["present"] = (SPECIES["y"] > SPECIES["y"].median()).astype(int)
COMMUNITY = SPECIES.merge(pd.DataFrame({"site": list("ABCD")}), how="cross")
COMMUNITY["y"] += RNG.normal(size=64)
COMMUNITY["present"] = (COMMUNITY["y"] > COMMUNITY["y"].median()).astype(int)
COV = {"sp": TREE}

MODELS = {
    "pgls": lambda x: ct.pgls(f"y ~ {x}", SPECIES, TREE, species="sp"),
    "ou": lambda x: ct.pgls(f"y ~ {x}", SPECIES, TREE, model="OU", species="sp"),
    "plog": lambda x: ct.plog(f"present ~ {x}", SPECIES, TREE, species="sp"),
    "pql": lambda x: ct.glmm(f"present ~ {x} + (1|sp)", SPECIES, "binomial", cov=COV, method="pql"),
    "firth": lambda x: ct.glm(f"present ~ {x}", SPECIES, "binomial", firth=True),
    "pglmm": lambda x: ct.pglmm(f"y ~ {x} + (1|sp__) + (1|site)", COMMUNITY, cov=COV),
    "meta": lambda x: ct.meta(f"y ~ {x}", SPECIES, vi="v"),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_bootstrap_works_and_survives_the_trip_to_a_worker(name):
    full, reduced = MODELS[name]("x"), MODELS[name]("1")
    wald = ct.bootstrap_test(full, reduced, "x", 40, seed=1, wald=True)
    assert wald.statistic == full.tvalues["x"]
    assert wald.n_failed <= 2 and 0.3 < np.nanstd(wald.null) < 3

    boot = ct.bootstrap(full, 40, seed=1)
    assert set(boot.summary().index) == {*full.params.index, *full.variances.index, *full.theta.index}
    assert "40 refits" in repr(boot)
    copy = pickle.loads(cloudpickle.dumps(full))
    pd.testing.assert_frame_equal(ct.bootstrap(copy, 40, seed=1).draws, boot.draws, check_exact=True)

    if not full.model.no_likelihood:
        assert ct.bootstrap_lrt(full, reduced, 40, seed=1).statistic == ct.lrt(full, reduced).statistic


def test_signal_is_tested_by_a_bootstrap_of_lambda_or_by_shuffling():
    signal, none = MODELS["pgls"]("1"), ct.lm("y ~ 1", SPECIES)
    tests = (
        ct.bootstrap_test(signal, none, "lambda", 200, seed=1, tail="upper"),
        ct.permutation_test(signal, "lambda", 200, seed=1, tail="upper"),
    )
    for test in tests:
        assert test.statistic == signal.theta["lambda"]
        assert np.median(test.null) == 0


ROWS = COMMUNITY.assign(z=RNG.normal(size=64), day=np.arange(64) % 4, w=RNG.integers(1, 5, 64))
ROWS["count"] = RNG.poisson(np.exp(1 + ROWS["y"] / 3)) * (RNG.random(64) > 0.3)
ROWS["share"] = (0.5 + ROWS["y"] / 5).clip(0, 1)
SERIES = ct.ar1("day", by="sp")
OPTIONS = {  # the model, its formula, its options, and a column that only they use
    "weights": (ct.lmm, "y ~ x + (1|sp__)", {"weights": "w", "cov": COV}, "w"),
    "zeros": (ct.glm, "count ~ x", {"family": "poisson", "zeros": "~ z"}, "z"),
    "ordbeta": (ct.glm, "share ~ x", {"family": "ordbeta"}, "x"),
    "ar1": (ct.gls, "y ~ x", {"correlation": SERIES, "dispersion": "~ z", "weights": "w"}, "day"),
    "one dispersion": (ct.gls, "y ~ x", {"dispersion": "~ 1"}, "x"),
    "latent": (ct.glmm, "count ~ x", {"family": "poisson", "correlation": SERIES}, "day"),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_goes_through_the_tools_whatever_the_order_of_rows_and_with_gaps(name):
    model, formula, options, column = OPTIONS[name]
    untidy = pd.concat([ROWS, ROWS.head(2).assign(**{column: np.nan})], ignore_index=True)
    fit = model(formula, ROWS, **options)
    other = pickle.loads(pickle.dumps(model(formula, untidy.sample(frac=1, random_state=1), **options)))
    for tool in (
        ct.r2,
        lambda one: one.fittedvalues.sort_index(),
        lambda one: one.predict(ROWS.head(3).assign(day=5), interval="confidence"),
        lambda one: ct.anova(one, test="lrt"),
        lambda one: ct.lrt(one, model(formula.replace("x", "1"), one.model.design.source, **options)).pvalue,
    ):
        np.testing.assert_allclose(tool(other), tool(fit), rtol=2e-3, atol=2e-3)
    moved = fit.refit(fit.responses, data={"x": ROWS["z"]})
    assert moved.llf[0] == pytest.approx(fit.on_table(ROWS.assign(x=ROWS["z"])).llf, abs=1e-3)
    assert ct.bootstrap(other, 19, seed=1).n_failed <= 2


def test_a_dispersion_formula_with_no_predictor_loses_neither_weights_nor_an_offset():
    fits = [ct.lmm("y ~ x + (1|sp)", ROWS, weights="w", dispersion=one) for one in ("~ 1", None)]
    assert fits[0].llf == pytest.approx(fits[1].llf)
    with pytest.raises(ct.InputError, match="use weights="):
        ct.lmm("y ~ x + (1|sp)", ROWS, dispersion="~ offset(z)")


def test_a_shuffle_keeps_the_zeros_the_spread_and_the_series_that_it_does_not_test():
    zeros = ct.glm("count ~ x", ROWS, "poisson", zeros="~ z")
    assert "x shuffled" in ct.permutation_test(zeros, "x", 19, seed=1).title
    with pytest.raises(ct.InputError, match="extra zero"):
        ct.permutation_test(ct.glm("count ~ x", ROWS, "poisson", zeros="~ x"), "x", 19)
    both = ct.gls("y ~ x", ROWS, SERIES, "~ z")
    for tested, kept in [("rho", "dispersion"), ("dispersion: z", "AR")]:
        with pytest.raises(ct.InputError, match=kept):
            ct.permutation_test(both, tested, 19, tail="upper")


def test_the_null_model_of_a_coefficient_must_keep_the_zeros():
    full = ct.glm("count ~ x", ROWS, "poisson", zeros="~ z")
    with pytest.raises(ct.InputError, match="also leaves out zeros: z"):
        ct.bootstrap_test(full, ct.glm("count ~ 1", ROWS, "poisson", zeros="~ 1"), "x", 19)
