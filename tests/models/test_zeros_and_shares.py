"""Extra zeros and the families for shares, with every tool. R's numbers are from glmmTMB and emmeans."""

import re

import numpy as np
import pytest
from scipy import special

import corrteach as ct
from corrteach.solvers.families.gamma_functions import hurwitz_zeta
from tests.reference.tables import table

D = table("zeros").assign(
    t=np.resize(list("abc"), 300),
    s=np.resize(list("fm"), 300),
    amount=lambda d: d["count"] * d.share,
    sparse=lambda d: np.minimum(d.cover, 0.98),
    percent=lambda d: 100 * d.cover,
)
ALIVE = "cbind(alive, trials - alive)"


@pytest.fixture(scope="module")
def inflated():
    return ct.glmm("count ~ x + t + (1|site)", D, "nbinom2", zeros="~ t + s")


def test_the_zeros_have_glmmtmbs_coefficients_and_errors(inflated):
    np.testing.assert_allclose(inflated.theta, [2.507548, -1.363284, 0.409842, 0.533222, 0.236592], atol=2e-4)
    assert re.search(r"zeros: s\[T\.m\] +0\.2366 +0\.2948", str(inflated))


def test_predictions_and_means_hold_the_zeros(inflated):
    band = inflated.predict(D.head(2), random=False, interval="confidence")
    band["se"] *= np.sqrt(1 - 1 / D["site"].nunique())  # glmmTMB's keeps the bias of maximum likelihood
    np.testing.assert_allclose(band[["estimate", "se"]].T, [[3.109275, 3.938755], [0.504299, 0.686877]], 1e-3)
    np.testing.assert_allclose(inflated.predict(D.head(2)), [5.904156, 7.874233], 1e-3)
    means = ct.means(inflated, "t")
    np.testing.assert_allclose(means["estimate"], [3.562738, 3.855004, 2.913772], 1e-3)
    np.testing.assert_allclose(means["se"], [0.567554, 0.640228, 0.490863], 1e-3)
    assert ct.contrasts(inflated, "t")["estimate"]["c / a"] == pytest.approx(2.913772 / 3.562738, 1e-3)


def test_a_predictor_of_the_zeros_alone_can_be_compared_and_drawn(inflated):
    contrast = ct.contrasts(inflated, "s").iloc[0]
    assert contrast["estimate"] < 1 and contrast["statistic"] == pytest.approx(-0.2366 / 0.2948, abs=0.02)
    with ct.plot.figure("Counts by sex.") as fig:
        drawn = ct.plot.fitted(fig.subplots(), inflated, "s")
    np.testing.assert_allclose(drawn, ct.means(inflated, "s"))


def test_other_families_agree_with_glmmtmb():
    hurdle = ct.glmm("amount ~ x + (1|site)", D, "gamma", "log", zeros="~ x")
    want = [-567.05005, 0.793435, 0.656099, 0.181119, 0.068715, -0.616071, 0.268387]
    np.testing.assert_allclose([hurdle.llf, *hurdle.params, *hurdle.bse, *hurdle.theta[1:]], want, atol=2e-4)
    cover = ct.glmm("cover ~ x + (1|site)", D, "ordbeta")
    np.testing.assert_allclose(cover.theta, [9.746221, -2.232, 2.940719], 1e-3)
    survival = ct.glmm(f"{ALIVE} ~ x + (1|site)", D, "betabinomial")
    assert survival.theta["precision"] == pytest.approx(7.754495, 1e-3)


@pytest.mark.parametrize(
    ("response", "family", "zeros"),
    [("count", "nbinom1", "~ x"), ("cover", "ordbeta", None), ("sparse", "ordbeta", None),
     ("sparse", "beta", "~ 1"), (ALIVE, "betabinomial", "~ 1")],
)  # fmt: skip
def test_draws_have_the_familys_mean_and_variance(response, family, zeros):
    fit = ct.glm(f"{response} ~ x", D, family, zeros=zeros)
    draws, mean = fit.simulate(1000, seed=1), fit.fittedvalues.to_numpy()
    pearson = fit.model.family_at(fit.estimates).pearson(mean[None], draws)
    assert abs(pearson.mean()) < 0.007 and pearson.var() == pytest.approx(1, abs=0.02)
    spread = fit.refit(draws[:300]).predict(D.head(3)).std()
    np.testing.assert_allclose(fit.predict(D.head(3), interval="confidence")["se"], spread, rtol=0.15)
    limits = ct.intervals(fit)
    assert (limits["lower"] <= limits["estimate"]).all() and (limits["lower"] < limits["upper"]).all()


def test_data_with_no_extra_zeros_give_the_plain_fit():
    d = D.assign(y=np.random.default_rng(1).binomial(4, 0.3, 300))
    plain, fit = ct.glm("y ~ x", d, "poisson"), ct.glm("y ~ x", d, "poisson", zeros="~ 1")
    assert fit.theta["zeros: Intercept"] == -np.inf and "no extra zeros" in fit.health[0]
    np.testing.assert_allclose([fit.llf, *fit.bse], [plain.llf, *plain.bse], 1e-5)
    np.testing.assert_allclose(*(one.predict(interval="confidence") for one in (fit, plain)), 1e-5)
    by_level = ct.glm("y ~ x", d, "poisson", zeros="~ t")
    assert by_level.converged and by_level.at_boundary and "run off" in by_level.health[0]


def test_nested_families_can_be_tested():
    poisson, constant, sloped = (ct.glm("count ~ x", D, "poisson", zeros=one) for one in (None, "~ 1", "~ x"))
    assert ct.lrt(constant, poisson).on_boundary and not ct.lrt(sloped, constant).on_boundary
    assert ct.lrt(ct.glm("count ~ x", D, "nbinom2", zeros="~ x"), poisson).df == 3
    assert ct.lrt(*(ct.glm(f"{ALIVE} ~ x", D, family) for family in ("betabinomial", "binomial"))).df == 1
    null = ct.bootstrap_lrt(constant, poisson, 200, seed=1, n_jobs=1)
    assert null.n_failed == 0 and 0.4 < (null.null == 0).mean() < 0.7
    assert "count ~ x, zeros ~ 1" in ct.compare(poisson, constant, sloped).index
    with pytest.raises(ct.InputError, match="term in zeros="):
        ct.lrt(ct.glm("count ~ x", D, "poisson", zeros="~ t"), sloped)
    with pytest.raises(ct.InputError, match="cannot be compared"):
        ct.compare(ct.glm("cover ~ x", D, "ordbeta"), ct.lm("cover ~ x", D))
    assert 'family="nbinom2", then zeros="~ 1"' in " ".join(str(ct.checks.zeros(poisson, 99, seed=1)).split())


def test_a_larger_study_with_zeros_can_be_planned():
    fit = ct.glm("count ~ x", D.head(100), "poisson", zeros="~ s")
    assert "zeros: s[T.m]" in str(ct.calibrate(fit, rows=150, n=100))


@pytest.mark.parametrize("family", ["beta", "binomial", "gamma", "poisson"])
@pytest.mark.parametrize("response", ["cover", "percent", "amount", "x"])
def test_the_family_that_a_refusal_recommends_takes_the_data(response, family):
    with pytest.raises(ct.InputError, match="These values suit") as refusal:
        ct.glm(f"{response} ~ t", D, family)
    for advice in str(refusal.value).split("These values suit")[1].split(";"):
        written = re.search(r"I\(.*\)", advice)
        options = dict(re.findall(r'(\w+)="(.*?)"', advice))
        assert ct.glm(f"{written[0] if written else response} ~ t", D, **options).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.glm("count ~ x", D, zeros="~ 1"), 'suit family="poisson"'),
        (lambda: ct.glm("count ~ x", D, "quasipoisson", zeros="~ 1"), 'suit family="poisson"'),
        (lambda: ct.glm("I(count > 0) ~ x", D, "binomial", zeros="~ 1"), "single 0 or 1"),
        (lambda: ct.glm("share ~ x", D, "beta", zeros="~ 1"), "never 0"),
        (lambda: ct.glm("amount ~ x", D, "gamma", zeros="~ 1"), 'link="log"'),
        (lambda: ct.glm("share ~ x", D, "betabinomial"), "cbind"),
        (lambda: ct.glmm("count ~ (1|site)", D, "poisson", zeros="~ 1", method="pql"), "PQL"),
        (lambda: ct.glmm("count ~ (1|site)", D, "poisson", ziformula="~ 1"), 'zeros="~ x"'),
        (lambda: ct.glmm("count ~ (1|site)", D, "poisson", nAGQ=9), "lme4"),
        (lambda: ct.lmm("y ~ (1|site)", D, REML=False), "Write reml="),
        (lambda: ct.lm("y ~ x", D, unheard_of=1), "When to leave for R"),
        (lambda: ct.pgls("y ~ x", D, phy=None), "takes tree="),
        (lambda: ct.meta("y ~ 1", D), "missing a required argument: 'vi'"),
        (lambda: ct.glm("amount ~ x", D, "tweedie"), "glmmTMB"),
        (lambda: ct.glm("amount ~ x", D, "Gamma(link = log)"), 'Write family="gamma"'),
    ],
)
def test_refusals_say_where_to_go(call, message):
    with pytest.raises(ct.InputError, match=message):
        call()


@pytest.mark.parametrize("order", [2, 3])
def test_the_zeta_function_is_scipys(order):
    z = np.geomspace(1e-8, 1e8, 200)
    np.testing.assert_allclose(hurwitz_zeta(order, z), special.zeta(order, z), 1e-12)


def test_a_predictor_of_the_zeros_that_belongs_to_groups_is_called_out():
    rng, plot = np.random.default_rng(0), np.repeat(np.arange(24), 8)
    counts = rng.poisson(np.exp(1.8 + rng.normal(0, 0.4, 24)[plot])) * (rng.random(192) > 0.3)
    d = {"plot": plot, "grazed": plot % 2, "rain": rng.normal(size=192), "n": counts}
    among, within, plain = (
        ct.glmm("n ~ grazed + (1|plot)", d, "poisson", zeros=one) for one in ("~ grazed", "~ rain", "~ 1")
    )
    assert "levels of plot" in among.health[0] and "false alarms" in " ".join(ct.lrt(among, plain).notes)
    assert not within.health and not plain.health


def test_means_name_the_exposure_that_they_are_for():
    d = {"f": list("aabb"), "area": [1, 3, 1, 3], "n": [2, 6, 4, 12]}
    fit = ct.glm("n ~ f + offset(log(area))", d, "poisson")
    assert "Means of n at the average of area = 1 and 3," in str(ct.means(fit, "f"))
    assert "Means of n at area = 1," in str(ct.means(fit, "f", at={"area": 1}))
