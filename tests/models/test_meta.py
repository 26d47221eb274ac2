import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.spatial.distance import cdist

import corrteach as ct
from corrteach.solvers.covariance.dense import Dense
from corrteach.solvers.covariance.whitened import Reweighted
from corrteach.solvers.likelihood.gaussian import Likelihood
from tests.dense import gaussian_loglik, random_covariance

TREE = ct.trees.yule_tree(15, height=1.0, seed=2)
PLACES = pd.DataFrame(
    np.random.default_rng(3).uniform(0, 10, (12, 2)), list("ABCDEFGHIJKL"), ["east", "north"]
)
MULTILEVEL = "y ~ x + (1|study) + (1|phy)"


def table(seed, rows=90):
    rng = np.random.default_rng(seed)
    tip, place, study = (rng.permutation(rows) % count for count in (15, 12, 25))
    x, v = rng.normal(size=rows), rng.gamma(2, 0.1, rows)
    inherited = np.linalg.cholesky(ct.vcv(TREE, alpha=1.0)) @ rng.normal(0, 1.5, 15)
    local = np.linalg.cholesky(np.exp(-cdist(PLACES, PLACES) / 3)) @ rng.normal(size=12)
    y = (
        2
        + x * rng.normal(0.5, 0.5, 25)[study]
        + inherited[tip]
        + local[place]
        + rng.normal(0, 0.6, 25)[study]
    )
    columns = {"phy": np.array(TREE.tips)[tip], "place": PLACES.index[place], "study": study}
    return pd.DataFrame({"y": y + rng.normal(0, np.sqrt(v + 0.2)), "x": x, "v": v, **columns})


def multilevel(d, **options):
    return ct.meta(MULTILEVEL, d, vi="v", cov={"phy": TREE}, **options)


def fading(d, **options):
    cov = {"phy": ct.ou(TREE), "place": ct.spatial(PLACES)}
    return ct.meta("y ~ x + (1|phy) + (1|place)", d, vi="v", cov=cov, **options)


def fading_covariance(d, phy, place, alpha, reach):
    points, paths = PLACES.loc[d.place], ct.trees.distances(TREE).loc[d.phy, d.phy].to_numpy()
    return phy * np.exp(-alpha * paths) + place * np.exp(-cdist(points, points) / reach)


def design(d):
    return np.c_[np.ones(len(d)), d.x]


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize("terms", ["", "+ (1|study)", "+ (x|study)", "+ (x|place) + (1|study) + (1|phy)"])
def test_likelihood_is_the_dense_one(terms, residual, reml):
    d = table(1)
    fit = ct.meta(f"y ~ x {terms}", d, vi="v", residual=residual, reml=reml)
    V = random_covariance(fit, d) + np.diag(d.v + fit.variances.get("residual", 0))
    assert fit.converged
    assert fit.llf == pytest.approx(gaussian_loglik(d.y.to_numpy(), design(d), V, reml), abs=1e-7)
    np.testing.assert_allclose(fit.cov_params(), np.linalg.inv(design(d).T @ np.linalg.solve(V, design(d))))


def test_the_two_solvers_agree_with_a_slope_for_each_data_set():
    d, rng = table(2), np.random.default_rng(0)
    fit = ct.meta("y ~ x + (x|phy) + (1|study)", d, vi="v", cov={"phy": TREE})
    model = fit.refit(fit.simulate(3, seed=1), data={"x": rng.normal(size=(3, 90))}).model
    parameters, general = model.covariance.parameters, model.covariance.general
    solvers = [
        Dense.of(parameters, general, model.residual, {}),
        Reweighted(parameters, model.residual, general=general),
    ]
    y, theta = rng.normal(size=(3, 90)), rng.normal(size=(2, 4, 5))
    one, other = (
        Likelihood(solver, model.predictors, y, reml=True, scaled=False).deviance(theta, np.array([0, 2]))
        for solver in solvers
    )
    np.testing.assert_allclose(one, other, rtol=1e-9)


@pytest.mark.parametrize("seed", [3, 4])
def test_range_and_pull_maximise_the_dense_likelihood(seed):
    d = table(seed)
    fit = fading(d, reml=False)

    def deviance(logs):
        phy, place, residual, alpha, reach = np.exp(logs)
        V = fading_covariance(d, phy, place, alpha, reach) + np.diag(d.v + residual)
        return -2 * gaussian_loglik(d.y.to_numpy(), design(d), V)

    assert deviance(np.log([*fit.variances, *fit.theta])) == pytest.approx(-2 * fit.llf, abs=1e-7)
    assert optimize.minimize(deviance, np.zeros(5), method="L-BFGS-B").fun > -2 * fit.llf - 1e-3


def test_effects_and_predictions_are_the_dense_ones():
    d = table(3)
    fit = fading(d)
    G = fading_covariance(d, *fit.variances[:2], *fit.theta)
    fixed = design(d) @ fit.params
    random = G @ np.linalg.solve(G + np.diag(d.v + fit.variances["residual"]), d.y - fixed)
    effects = fit.random_effects
    np.testing.assert_allclose(
        effects["1|phy"][d.phy].to_numpy() + effects["1|place"][d.place], random, atol=1e-7
    )
    np.testing.assert_allclose(fit.fittedvalues, fixed + random)
    np.testing.assert_allclose(fit.predict(d[:7]), (fixed + random)[:7])


def test_simulations_have_the_stated_covariance():
    d = table(5, rows=30)
    fit, variances = fading(d), {"1|phy": 1.0, "1|place": 2.0, "residual": 0.5}
    V = fading_covariance(d, 1, 2, 0.7, 4) + np.diag(d.v + 0.5)
    Y = fit.simulate(20_000, variances=variances, theta={"alpha": 0.7, "range": 4}, seed=1)
    np.testing.assert_allclose(np.cov(Y.T), V, atol=0.2)
    alone = {"1|phy": 0, "1|place": 1e6, "residual": 0}
    rough, smooth = fit.simulate(2, variances=alone, theta={"range": [1e-3, 1e6]}, seed=1).std(1)
    assert smooth < rough / 20


@pytest.mark.parametrize("fit_to", [multilevel, fading, lambda d: ct.meta("y ~ x", d, vi="v")])
def test_a_batch_with_new_predictors_is_its_single_fits(fit_to):
    d = table(6)
    fit, X = fit_to(d), np.random.default_rng(1).normal(size=(3, 90))
    Y = fit.simulate(3, data={"x": X}, seed=2)
    fits, singles = (
        fit.refit(Y, data={"x": X}),
        [fit_to(d.assign(x=x, y=y)) for x, y in zip(X, Y, strict=True)],
    )
    for name in ("llf", "qe", "qm", "fittedvalues"):
        expected = [getattr(single, name) for single in singles]
        np.testing.assert_allclose(getattr(fits, name), expected, rtol=1e-3, atol=1e-3)
    assert np.isfinite(fits.simulate(seed=1)).all()


def test_agrees_with_metafor_on_published_data():
    d, tree = ct.datasets.offspring()
    d = d.assign(z=np.arctanh(d.ri), v=1 / (d.ni - 3), phy=d.species)
    terms, cov = "(1|article) + (1|species) + (1|phy)", {"phy": tree.grafen()}
    fit = ct.meta(f"z ~ 1 + {terms}", d, vi="v", cov=cov)
    np.testing.assert_allclose(fit.variances, [0.138735, 0, 0.057215, 0.009256], atol=1e-5)
    np.testing.assert_allclose([fit.llf, fit.qe, fit.qm], [-86.48657, 1823.4239, 1.49861], rtol=1e-5)
    band = fit.predict(random=False, interval="prediction").iloc[0]
    by_z = band["estimate"] + np.array([-1.959964, 1.959964]) * band["se"]  # as metafor has it
    np.testing.assert_allclose(by_z, [-1.078852, 0.766107], atol=1e-5)
    np.testing.assert_allclose(np.tanh(band[["lower", "upper"]]), [-0.80, 0.66], atol=0.005)
    moderated = ct.meta(f"z ~ environment + amniotes + {terms}", d, vi="v", cov=cov, reml=False)
    np.testing.assert_allclose([moderated.llf, moderated.qm], [-85.23169, 0.135034], rtol=1e-5)
    assert (moderated.qm_df, moderated.qe_df) == (2, 167)
    assert "QE = 1749 on 167 df" in repr(moderated)
    pulled = ct.meta("z ~ 1 + (1|phy)", d, vi="v", cov={"phy": ct.ou(cov["phy"])}, reml=False)
    np.testing.assert_allclose([pulled.llf, 1 / pulled.theta["alpha"]], [-96.35154, 0.024824], rtol=1e-4)


def test_i2_with_equal_sampling_variances():
    fit = ct.meta("y ~ 1", table(1).assign(v=0.3), vi="v")
    assert fit.i2["total"] == pytest.approx(1 - fit.qe_df / fit.qe)


def test_heritability_limits_are_where_the_profile_falls():
    d = table(7)
    fit = multilevel(d)
    A, same = ct.vcv(TREE).loc[d.phy, d.phy].to_numpy(), d.study.to_numpy()[:, None] == d.study.to_numpy()

    def deviance(logs, h2):
        study, residual = np.exp(logs)
        V = h2 / (1 - h2) * (study + residual) * A + study * same + np.diag(d.v + residual)
        return -2 * gaussian_loglik(d.y.to_numpy(), design(d), V, reml=True)

    h2 = fit.heritability()
    assert h2["estimate"] == pytest.approx(fit.variances["1|phy"] / fit.variances.sum())
    for limit in h2[["lower", "upper"]]:
        best = optimize.minimize(deviance, [-1, 0], args=(limit,), method="Nelder-Mead").fun
        assert best + 2 * fit.llf == pytest.approx(3.8415, abs=0.01)


def test_variances_of_zero_are_ordinary_results():
    d = table(8)
    fit = multilevel(d.assign(y=0.5 * np.sqrt(d.v) * np.random.default_rng(0).normal(size=90)))
    assert fit.converged and fit.at_boundary and not fit.variances.any()
    assert list(fit.heritability()[1:]) == [0, 1]
    fits = fit.refit(fit.simulate(30, variances={"1|phy": 1}, seed=1))
    limits = fits.heritability()
    assert fits.n_failed == 0 and (fits.variances["residual"] == 0).any()
    assert (limits["lower"] <= limits["estimate"]).all() and (limits["estimate"] <= limits["upper"]).all()


def test_a_trend_is_flagged():
    d = table(1)
    d["y"] += 5 * PLACES.east[d.place].to_numpy()
    fit = ct.meta("y ~ 1 + (1|place)", d, vi="v", cov={"place": ct.spatial(PLACES)})
    assert fit.converged and fit.at_boundary and "hardly fades" in repr(fit)


@pytest.mark.parametrize("unit", [1e-7, 1e6])
def test_units_do_not_matter(unit):
    d = table(9)
    fit, scaled = multilevel(d), multilevel(d.assign(y=d.y * unit, v=d.v * unit**2))
    np.testing.assert_allclose(scaled.variances / unit**2, fit.variances, rtol=1e-4)


def test_sampling_variances_near_zero_give_the_mixed_model():
    d = table(9)
    mixed = ct.lmm(MULTILEVEL, d, cov={"phy": TREE})
    for v in (1e-12, np.r_[0, np.full(89, 1e-8)]):
        assert multilevel(d.assign(v=v)).llf == pytest.approx(mixed.llf, abs=1e-4)
    some = multilevel(d.assign(v=d.v.mask(d.index < 5, 0)))
    assert some.converged and np.isnan(some.qe) and "0 in 5 rows" in repr(some)


def test_nested_models_are_tested_and_others_refused():
    d = table(1)
    full, plain = multilevel(d), ct.meta("y ~ x", d, vi="v")
    assert ct.lrt(full, plain).df == 2
    assert ct.anova(full, test="wald").loc["x", "statistic"] == pytest.approx(full.qm)
    with pytest.raises(ct.InputError, match="not nested"):
        ct.lrt(multilevel(d, residual=False), plain)


def test_coordinates_are_matched_by_name():
    d = table(3).join(PLACES, on="place")

    def llf(coords):
        return ct.meta("y ~ 1 + (1|place)", d, vi="v", cov={"place": ct.spatial(coords)}).llf

    repeated = d.set_index("place")[["east", "north"]]
    for coords in (repeated, PLACES[::-1].rename(str.lower) * 1000, PLACES.T.to_dict("list")):
        assert llf(coords) == pytest.approx(llf(PLACES))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: multilevel(d.assign(v=-d.v)), "negative"),
        (lambda d: multilevel(d.assign(v=0)), "every row"),
        (lambda d: multilevel(d.assign(v=d.v.mask(d.index == 4, 0)), residual=False), "row 4"),
        (lambda d: ct.meta("y ~ x", d, vi=d.v), "name of the column"),
        (lambda d: ct.meta("y ~ x", d, vi="var"), "var"),
        (lambda d: ct.meta("y ~ (1|id)", d.assign(id=d.index), vi="v"), "residual=False"),
        (lambda d: ct.meta("y ~ (1|place)", d, vi="v", cov={"place": ct.spatial(PLACES[1:])}), "A"),
        (
            lambda d: ct.meta("y ~ (1|phy)", d, vi="v", cov={"phy": ct.ou(ct.trees.star(TREE.tips))}),
            "same dist",
        ),
        (lambda d: ct.spatial(PLACES.to_numpy()), "labelled"),
        (lambda d: ct.spatial(d[["place", "x"]]), "set_index"),
        (lambda d: ct.spatial(d.set_index("place")[["x"]]), "different coordinates"),
        (lambda d: ct.meta("y ~ x", d, vi="v").heritability(), "tree in cov"),
        (lambda d: ct.meta("y ~ (x|study)", d, vi="v").i2, "random slope"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ct.InputError, match=message):
        call(table(1))


def test_lmm_takes_kernels_and_glmm_refuses_two():
    d, cov = table(3).assign(v=1e-10), {"phy": ct.ou(TREE), "place": ct.spatial(PLACES)}
    formula = "y ~ x + (1|phy) + (1|place)"
    mixed, same = ct.lmm(formula, d, cov=cov), fading(d)
    assert mixed.llf == pytest.approx(same.llf, abs=1e-4)
    np.testing.assert_allclose(mixed.predict(d[:5]), same.fittedvalues[:5], atol=1e-3)
    assert 50 < mixed.df["x"] < 88 and mixed.refit(mixed.simulate(5, seed=1)).n_failed == 0
    assert list(ct.posterior(mixed, 1, draws=10).draws)[-2:] == ["alpha", "range"]
    with pytest.raises(ct.InputError, match="one rate of decay"):
        ct.glmm(formula, d.assign(y=d.y > 2), family="binomial", cov=cov)


@pytest.mark.parametrize("formula", ["y ~ x + (1|phy)", MULTILEVEL])
def test_each_data_set_can_have_its_own_tree(formula):
    d, others = table(2), ct.trees.yule_tree(TREE.tips, size=2, seed=5)
    fit = ct.meta(formula, d, vi="v", cov={"phy": TREE})
    singles = [ct.meta(formula, d, vi="v", cov={"phy": other}) for other in others]
    refits = fit.refit([d.y, d.y], trees=others)
    np.testing.assert_allclose(refits.llf, [one.llf for one in singles])
    for name in ("qe", "qm", "i2"):
        np.testing.assert_allclose(getattr(refits, name), [getattr(one, name) for one in singles], atol=1e-6)
    np.testing.assert_allclose(refits.heritability(), [one.heritability() for one in singles], atol=1e-4)


def test_a_bootstrap_has_the_heterogeneity_of_each_refit():
    fit = ct.meta("y ~ x + (1|phy)", table(2), vi="v", cov={"phy": TREE})
    drawn = ct.bootstrap(fit, 20, seed=1)
    refits = fit.refit(drawn.responses)
    np.testing.assert_allclose(drawn.qe, refits.qe)
    np.testing.assert_allclose(drawn.i2, refits.i2, atol=1e-6)
    assert list(drawn.conf_int().index) == ["Intercept", "x", "1|phy", "residual"]
