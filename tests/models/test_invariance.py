"""What must not change any model's answer: the order of rows, terms and tips, units, and batching.

Each model's likelihood is also compared with its definition, written with n × n matrices.
"""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import cdist

import corrteach as ct
from tests.dense import gaussian_loglik, laplace_loglik, random_covariance

TREE = ct.trees.yule_tree(30, seed=3)
SITES = pd.DataFrame({"km": [0, 1, 2.5, 3, 6.0]}, list("vwxyz"))

# Relatives are neighbours, so that there is a range to find.
PLACES = pd.DataFrame(ct.trees.simulate_traits(TREE, 6, seed=2).T, TREE.tips)


def simulated(sites):
    rng = np.random.default_rng(12)
    d = pd.MultiIndex.from_product([TREE.tips, sites], names=["sp", "site"]).to_frame(index=False)
    evolved = np.linalg.cholesky(ct.vcv(TREE) / TREE.height) @ rng.normal(size=TREE.n_tips)
    d["x"], d["trt"] = rng.normal(size=len(d)), rng.choice(list("abc"), len(d))
    d["v"] = rng.uniform(0.05, 0.3, len(d))
    by_species = (evolved + rng.normal(0, 0.4, TREE.n_tips)).repeat(len(sites))
    eta = 0.5 * d.x + by_species + d.site.map(np.cos(SITES.km / 2))
    d = d.assign(
        y=eta + rng.normal(0, 0.7, len(d)),
        present=(eta + rng.logistic(size=len(d)) > eta.median()).astype(int),
        count=rng.poisson(np.exp(0.7 * eta) * rng.gamma(3, 1 / 3, len(d))),
        mass=rng.gamma(4, np.exp(eta / 2)),
        rate=rng.gamma(20, 1 / (10 + eta)),
    )
    d = d.assign(z=rng.normal(size=len(d)), hits=rng.binomial(8, special.expit(eta / 2 - 1.5)), tries=8)
    share, kept = rng.beta(5 * special.expit(eta), 5 * special.expit(-eta)), rng.random(len(d)) > 0.3
    end = eta + rng.logistic(size=len(d))
    return d.assign(
        share=share,
        cover=np.where(end < -2, 0, np.where(end > 2.5, 1, share)),
        alive=rng.binomial(8, share),
        seen=kept * rng.poisson(np.exp(1.5 + 0.5 * eta) * rng.gamma(6, 1 / 6, len(d))),
        crop=kept * d.mass,
    )


SPECIES, PLOTS = simulated(["v"]), simulated(SITES.index)


def plain(model, **options):
    return lambda formula, d, tree: model(formula, d, **options)


def on_tree(model, *process, **options):
    return lambda formula, d, tree: model(formula, d, tree, *process, species="sp", **options)


def with_cov(model, kernel=lambda tree: tree, **options):
    return lambda formula, d, tree: model(formula, d, cov={"sp": kernel(tree)}, **options)


def matrix(tree):
    return ct.vcv(tree) / tree.height


def spatial(tree):
    """Coordinates in the order of this tree's tips, and in its units."""
    return ct.spatial(PLACES.loc[list(tree.tips)] * tree.height)


def measured(model, source=lambda tree: tree):
    return lambda formula, d, tree: ct.pgls(formula, d, source(tree), model, "sp", se=np.sqrt(d.v))


HITS, ALIVE = "cbind(hits, tries - hits)", "cbind(alive, tries - alive)"
# name: the function that fits, the response, and the terms besides x and trt
MODELS = {
    "lm": (plain(ct.lm), "y", []),
    "glm": (plain(ct.glm, family="binomial"), "present", []),
    "glm firth": (plain(ct.glm, family="binomial", firth=True), "present", []),
    "glm probit": (plain(ct.glm, family="binomial", link="probit"), HITS, []),
    "glm cloglog": (plain(ct.glm, family="binomial", link="cloglog"), "present", []),
    "glm binomial log": (plain(ct.glm, family="binomial", link="log"), HITS, []),
    "glm quasibinomial": (plain(ct.glm, family="quasibinomial"), HITS, []),
    "glm poisson": (plain(ct.glm, family="poisson"), "count", []),
    "glm poisson firth": (plain(ct.glm, family="poisson", firth=True), "count", []),
    "glm quasipoisson": (plain(ct.glm, family="quasipoisson"), "count", []),
    "glm nbinom1": (plain(ct.glm, family="nbinom1"), "count", []),
    "glm nbinom2": (plain(ct.glm, family="nbinom2"), "count", []),
    "glm gamma": (plain(ct.glm, family="gamma", link="log"), "mass", []),
    "glm gamma inverse": (plain(ct.glm, family="gamma"), "rate", []),
    "glm beta": (plain(ct.glm, family="beta"), "share", []),
    "glm ordbeta": (plain(ct.glm, family="ordbeta"), "cover", []),
    "glm betabinomial zeros": (plain(ct.glm, family="betabinomial", zeros="~ 1"), ALIVE, []),
    "glm nbinom1 zeros": (plain(ct.glm, family="nbinom1", zeros="~ x"), "seen", []),
    "glmm beta": (plain(ct.glmm, family="beta"), "share", ["(1|sp)"]),
    "glmm ordbeta": (with_cov(ct.glmm, family="ordbeta"), "cover", ["(1|sp)"]),
    "glmm betabinomial": (plain(ct.glmm, family="betabinomial"), ALIVE, ["(1|sp)"]),
    "glmm poisson zeros": (plain(ct.glmm, family="poisson", zeros="~ 1"), "seen", ["(1|sp)", "(1|site)"]),
    "glmm nbinom2 zeros": (with_cov(ct.glmm, family="nbinom2", zeros="~ x"), "seen", ["(1|sp)"]),
    "glmm gamma zeros": (plain(ct.glmm, family="gamma", link="log", zeros="~ x"), "crop", ["(1|sp)"]),
    "lmm": (plain(ct.lmm, ddf="kenward-roger"), "y", ["(1|sp)", "(1|site)"]),
    "lmm slopes": (plain(ct.lmm), "y", ["(x|sp)"]),
    "lmm uncorrelated": (plain(ct.lmm, reml=False), "y", ["(z||sp)"]),
    "lmm matrix": (with_cov(ct.lmm, matrix), "y", ["(1|sp)", "(1|site)"]),
    "lmm spatial": (with_cov(ct.lmm, spatial, reml=False), "y", ["(1|sp)"]),
    "lmm tree": (with_cov(ct.lmm), "y", ["(1|sp)"]),
    "lmm ou": (with_cov(ct.lmm, ct.ou), "y", ["(1|sp)", "(1|site)"]),
    "glmm": (plain(ct.glmm, family="binomial"), "present", ["(1|sp)", "(1|site)"]),
    "glmm slopes": (plain(ct.glmm, family="poisson"), "count", ["(x|sp)"]),
    "glmm matrix": (with_cov(ct.glmm, matrix, family="binomial", link="probit"), HITS, ["(1|sp)"]),
    "glmm spatial": (with_cov(ct.glmm, spatial, family="poisson"), "count", ["(1|sp)"]),
    "glmm ou": (with_cov(ct.glmm, ct.ou, family="binomial"), HITS, ["(1|sp)"]),
    "glmm nbinom2": (plain(ct.glmm, family="nbinom2"), "count", ["(1|sp)"]),
    "glmm gamma inverse": (plain(ct.glmm, family="gamma"), "rate", ["(1|sp)"]),
    "glmm pql crossed": (plain(ct.glmm, family="binomial", method="pql"), "present", ["(1|sp)", "(1|site)"]),
    "glmm nbinom1": (with_cov(ct.glmm, family="nbinom1"), "count", ["(1|sp)"]),
    "glmm gamma": (plain(ct.glmm, family="gamma", link="log"), "mass", ["(1|sp)"]),
    "glmm pql": (with_cov(ct.glmm, family="poisson", method="pql"), "count", ["(1|sp)"]),
    "pgls lambda": (on_tree(ct.pgls), "y", None),
    "pgls BM": (on_tree(ct.pgls, "BM", reml=True), "y", None),
    "pgls OU": (on_tree(ct.pgls, "OU"), "y", None),
    "pgls lambda errors": (measured("lambda"), "y", None),
    "pgls OU errors": (measured("OU"), "y", None),
    "plog": (on_tree(ct.plog), "present", None),
    "pglmm": (with_cov(ct.pglmm), "y", ["(1|sp__)", "(1|site)", "(1|sp__@site)"]),
    "pglmm poisson": (with_cov(ct.pglmm, family="poisson"), "count", ["(1|sp__)", "(1|site)"]),
    "pglmm repulsion": (
        with_cov(ct.pglmm, matrix, repulsion=True, reml=False),
        "y",
        ["(1|sp)", "(z|sp__)", "(1|sp__@site)"],
    ),
    "pglmm spatial": (with_cov(ct.pglmm, spatial), "y", ["(1|sp)", "(1|sp__@site)"]),
    "pglmm ou": (with_cov(ct.pglmm, ct.ou, family="poisson"), "count", ["(1|sp__)"]),
    "pglmm pql": (
        with_cov(ct.pglmm, family="binomial", method="pql"),
        "present",
        ["(1|sp__)", "(1|sp__@site)"],
    ),
    "meta common": (plain(ct.meta, vi="v", residual=False), "y", []),
    "meta slopes": (plain(ct.meta, vi="v", reml=False), "y", ["(x|sp)"]),
    "meta matrix": (with_cov(ct.meta, matrix, vi="v", residual=False), "y", ["(1|sp)"]),
    "meta spatial": (with_cov(ct.meta, spatial, vi="v"), "y", ["(1|sp)"]),
    "meta ou": (with_cov(ct.meta, ct.ou, vi="v"), "y", ["(1|sp)", "(1|site)"]),
    "meta": (plain(ct.meta, vi="v"), "y", []),
    "meta tree": (with_cov(ct.meta, vi="v"), "y", ["(1|sp)", "(1|site)"]),
}
every_model = pytest.mark.parametrize("name", MODELS)


def table(name):
    return SPECIES if MODELS[name][2] is None else PLOTS


def fitted(name, d=None, tree=TREE, order=1):
    model, response, random = MODELS[name]
    terms = ["x", "trt", *(random or [])][::order]
    return model(f"{response} ~ {' + '.join(terms)}", table(name) if d is None else d, tree)


original = cache(fitted)


def assert_same_slopes(fit, name, unit=1.0):
    want = original(name)
    slopes = want.params.index[1:]
    assert fit.converged and want.converged
    np.testing.assert_allclose((fit.params / unit)[slopes], want.params[slopes], atol=2e-4)
    np.testing.assert_allclose((fit.bse / unit)[slopes], want.bse[slopes], rtol=1e-3)
    np.testing.assert_allclose(fit.pvalues[slopes], want.pvalues[slopes], atol=5e-4)


@every_model
def test_the_order_of_rows_terms_and_tips_does_not_matter(name):
    fit = fitted(name, table(name).sample(frac=1, random_state=1), TREE.take(np.arange(30) * 7 % 30), -1)
    want = original(name)
    assert_same_slopes(fit, name)
    np.testing.assert_allclose(fit.llf, want.llf, atol=1e-5)
    np.testing.assert_allclose(fit.variances[want.variances.index], want.variances, rtol=2e-3, atol=1e-5)
    np.testing.assert_allclose(fit.fittedvalues.sort_index(), want.fittedvalues, rtol=1e-3, atol=1e-3)


@every_model
def test_a_year_as_predictor_and_branches_in_millions(name):
    d = table(name)
    fit = fitted(name, d.assign(x=2000 + d.x), TREE.with_lengths(1e6 * TREE.length))
    assert_same_slopes(fit, name)
    np.testing.assert_allclose(fit.llf, original(name).llf, atol=1e-4)


@every_model
def test_a_predictor_in_tiny_units(name):
    d = table(name)
    fit = fitted(name, d.assign(x=1e-8 * d.x, z=1e6 * d.z))
    assert_same_slopes(fit, name, np.where(fit.params.index == "x", 1e8, 1))


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_range_too_short_to_reach_a_neighbour_is_at_its_limit_in_any_unit(unit):
    d = PLOTS.assign(y=unit * (PLOTS.z + np.repeat([1, -1] * 15, 5)))
    line = ct.spatial(pd.Series(np.arange(30.0) ** 1.5, TREE.tips))
    assert ct.lmm("y ~ x + (1|sp)", d, cov={"sp": line}).at_boundary


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name][1] in ("y", "mass", "rate")])
def test_the_unit_of_the_response_does_not_matter(name, unit):
    d = table(name)
    fit = fitted(name, d.assign(y=unit * d.y, v=unit**2 * d.v, mass=unit * d.mass, rate=d.rate / unit))
    assert_same_slopes(fit, name, 1 if MODELS[name][1] == "mass" else unit)
    assert fit.at_boundary == original(name).at_boundary


def simulate(name, count, seed):
    """Quasi families cannot simulate, so their plain family does."""
    twin = {"glm quasibinomial": "glm probit", "glm quasipoisson": "glm nbinom1"}.get(name, name)
    return original(twin).simulate(count, seed=seed)


def with_response(name, y):
    return table(name).assign(**{{HITS: "hits", ALIVE: "alive"}.get(MODELS[name][1], MODELS[name][1]): y})


@every_model
def test_a_batch_with_its_own_predictors_equals_its_single_fits(name):
    responses = simulate(name, 2, 6)
    X = table(name).x.to_numpy() + np.random.default_rng(6).normal(0, 0.3, responses.shape)
    batch = original(name).refit(responses, data={"x": X})
    singles = [fitted(name, with_response(name, y).assign(x=x)) for y, x in zip(responses, X, strict=True)]
    for attribute in ["llf", "params", "bse", "fittedvalues"]:
        want = [getattr(single, attribute) for single in singles]
        np.testing.assert_allclose(getattr(batch, attribute), want, rtol=2e-3, atol=5e-4, err_msg=attribute)


@every_model
def test_a_batch_equals_its_single_fits(name):
    responses = simulate(name, 3, 5)
    batch = original(name).refit(responses)
    singles = [fitted(name, with_response(name, y)) for y in responses]
    for attribute in ["llf", "aic", "params", "bse", "pvalues", "variances", "resid", "converged"]:
        want = [getattr(single, attribute) for single in singles]
        np.testing.assert_allclose(getattr(batch, attribute), want, rtol=2e-3, atol=5e-4, err_msg=attribute)
    new = table(name).iloc[[7, 2]]
    for random in (None, False):
        want = [single.predict(new, random=random) for single in singles]
        np.testing.assert_allclose(batch.predict(new, random=random), want, rtol=2e-3, atol=5e-4)


@every_model
def test_a_fit_prints_pickles_and_predicts(name):
    fit = original(name)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit) and "trt[T.b]" in str(fit) and "<table" in fit._repr_html_()
    responses = simulate(name, 2, 1)  # as another process would refit them
    if "quasi" not in name:
        np.testing.assert_array_equal(copy.simulate(2, seed=1), responses)
    np.testing.assert_allclose(copy.refit(responses).bse, fit.refit(responses).bse)
    band = copy.predict(table(name).iloc[::-1], interval="confidence").sort_index()
    np.testing.assert_allclose(band.estimate, fit.fittedvalues, rtol=1e-4, atol=1e-4)
    assert (band.lower < band.estimate).all() and (band.estimate < band.upper).all()


def among_species(name, fit):
    """The matrix that `cov=` stands for, as the manual defines it."""
    if "range" in fit.theta:
        among = np.exp(-cdist(PLACES, PLACES) * TREE.height / fit.theta["range"])
    elif "alpha" in fit.theta:
        among = np.exp(-fit.theta["alpha"] * ct.trees.distances(TREE).to_numpy())
    else:
        among = matrix(TREE).to_numpy()
    if name.startswith("pglmm"):
        among = among / np.exp(np.linalg.slogdet(among)[1] / len(among))
    return among


def covariance(name, fit):
    """Of the random effects in PLOTS, from what the fit reports."""
    if not fit.model.random.related:
        return random_covariance(fit, PLOTS)
    among, species, sites = among_species(name, fit), np.eye(30), np.ones((5, 5))
    total = 0
    for key, variance in fit.variances.drop("residual", errors="ignore").items():
        slope, group = key.split("|")
        pair = {
            "sp": (species if name.startswith("pglmm") else among, sites),
            "site": (np.ones((30, 30)), np.eye(5)),
            "sp__": (among, sites),
            "sp__@site": (np.linalg.inv(among) if "repulsion" in name else among, np.eye(5)),
        }[group]
        total += variance * np.kron(*pair) * (1 if slope == "1" else np.outer(PLOTS[slope], PLOTS[slope]))
    return total


INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "inverse": np.reciprocal,
}


def row_loglik(name, fit, eta):
    y = fit.responses[0]
    if "zeros" not in name:
        return family_loglik(name, fit, eta, y)
    extra = special.expit(fit.theta["zeros: Intercept"] + fit.theta.get("zeros: x", 0) * PLOTS.x.to_numpy())
    own = (1 - extra) * np.exp(family_loglik(name, fit, eta, y))
    return np.log(np.where(y == 0, extra + (0 if "gamma" in name else own), own))


def family_loglik(name, fit, eta, y):
    response, mean = MODELS[name][1], INVERSE_LINKS[fit.model.link.name](eta)
    if "beta" in name:
        shapes = mean * min(fit.theta["precision"], 1e9), (1 - mean) * min(fit.theta["precision"], 1e9)
        if response == ALIVE:
            return stats.betabinom.logpmf(y, 8, *shapes)
        zero = special.expit(fit.theta.get("lower cut", -np.inf) - eta)
        one = special.expit(eta - fit.theta.get("upper cut", np.inf))
        between = (1 - zero - one) * stats.beta.pdf(np.where(y % 1, y, 0.5), *shapes)
        return np.log(np.select([y == 0, y == 1], [zero, one], between))
    if response in (HITS, "present"):
        return stats.binom.logpmf(y, 8 if response == HITS else 1, mean)
    if "gamma" in name:
        return stats.gamma.logpdf(y, 1 / fit.theta["dispersion"], scale=mean * fit.theta["dispersion"])
    if "nbinom" not in name:
        return stats.poisson.logpmf(y, mean)
    k = fit.theta["k"] if "k" in fit.theta else mean / fit.theta["dispersion"]
    return stats.nbinom.logpmf(y, k, k / (k + mean))


# pgls and plog have dense tests of their own. A gamma GLM takes its likelihood at another dispersion.
WITHOUT = ("pgls", "plog", "pql", "quasi", "glm gamma")


@pytest.mark.parametrize("name", [name for name in MODELS if not any(word in name for word in WITHOUT)])
def test_the_likelihood_is_the_dense_one(name):
    fit = original(name)
    X, G = np.c_[np.ones(150), PLOTS.x, PLOTS.trt == "b", PLOTS.trt == "c"], covariance(name, fit)
    if MODELS[name][1] != "y":
        fixed = X @ fit.params[["Intercept", "x", "trt[T.b]", "trt[T.c]"]]
        want = laplace_loglik(lambda eta: row_loglik(name, fit, eta), fixed, G)
        if "firth" in name:
            weights = np.exp(fixed) if "poisson" in name else special.expit(fixed) * special.expit(-fixed)
            want += np.linalg.slogdet(X.T * weights @ X)[1] / 2
    else:
        residual = np.mean(fit.resid**2) if name == "lm" else fit.variances.get("residual", 0)
        own = residual + PLOTS.v * name.startswith("meta")
        want = gaussian_loglik(PLOTS.y, X, G + np.diag(own), fit.model.is_reml)
    assert fit.llf == pytest.approx(want, abs=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if "pql" in name])
def test_pql_is_reml_on_its_own_working_response(name):
    fit = original(name)
    X, G = np.c_[np.ones(150), PLOTS.x, PLOTS.trt == "b", PLOTS.trt == "c"], covariance(name, fit)
    mean = fit.fittedvalues.to_numpy()
    is_count = MODELS[name][1] == "count"
    eta, weights = (np.log(mean), mean) if is_count else (special.logit(mean), mean * (1 - mean))
    working, own = eta + fit.resid.to_numpy() / weights, np.diag(1 / weights)
    weighted = np.linalg.solve(G + own, X).T
    np.testing.assert_allclose(fit.params, np.linalg.solve(weighted @ X, weighted @ working), atol=1e-4)
    below, here, above = (gaussian_loglik(working, X, k * G + own, reml=True) for k in (0.99, 1, 1.01))
    assert below < here > above
