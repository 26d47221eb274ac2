"""Correlations in time and space, unequal variances and forecasts, against dense matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct


def table(seed=1, animals=8, times=9):
    """Shuffled series with gaps, on a map."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"id": np.repeat(np.arange(animals), times), "t": np.tile(np.arange(times), animals)})
    walk = rng.normal(size=(animals, times + 2))
    noise = (walk[:, 2:] + walk[:, 1:-1] + 0.6 * walk[:, :-2]).ravel()
    d = d.assign(x=rng.normal(size=len(d)), w=rng.uniform(0.5, 2, len(d)), farm=d.id // 2)
    d = d.assign(day=d.t + rng.uniform(0, 0.7, len(d)), north=d.id + rng.uniform(0, 0.7, len(d)))
    d["diet"] = np.where(d.id % 2, "low", "high")
    groups = rng.normal(size=animals)[d.id] * (1 + d.t / 5) + rng.normal(size=times)[d.t] / 2
    d["y"] = d.x / 2 + groups + noise + rng.normal(size=len(d)) / 2
    d["count"] = rng.poisson(np.exp(1.5 + d.y / 3))
    return d.sample(frac=0.85, random_state=seed)


D = table()
SERIES, PLACES = ct.ar1("t", by="id"), ["day", "north"]


def same(a, b, column):
    return a[column].to_numpy()[:, None] == b[column].to_numpy()


def of_groups(p, a, b):
    total = np.zeros((len(a), len(b)))
    for key in (key for key in p if key.startswith("1|")):
        total += p[key] * same(a, b, key[2:])
    if "t|id" in p:
        s, t, shared = a.t.to_numpy()[:, None], b.t.to_numpy(), p["1,t|id"] * np.sqrt(p["1|id"] * p["t|id"])
        total += (p["t|id"] * s * t + shared * (s + t)) * same(a, b, "id")
    return total


def sd(p, a):
    log_sd = p.get("dispersion: diet[T.low]", 0) * (a.diet == "low") + p.get("dispersion: x", 0) * a.x
    return np.sqrt(p.get("residual", p.get("latent"))) * np.exp(log_sd.to_numpy(float))


def of_rows(p, correlation, a, b):
    """The residuals' covariance, without the nugget."""
    if correlation is None:
        return np.zeros((len(a), len(b)))
    axes = list(correlation.axes)
    apart = np.linalg.norm(a[axes].to_numpy(float)[:, None] - b[axes].to_numpy(float), axis=2)
    power = 2 if correlation.kernel == "gaussian" else 1
    alike = p["rho"] ** apart if "rho" in p else np.exp(-((apart / p["range"]) ** power))
    for column in correlation.by:
        alike = alike * same(a, b, column)
    return (1 - p.get("nugget", 0)) * alike * np.outer(sd(p, a), sd(p, b))


def noise(p, correlation, a):
    return sd(p, a) ** 2 * (1 if correlation is None else p.get("nugget", 0))


def covariance(p, options, d=D):
    correlation, root = options.get("correlation"), np.sqrt(d.w.to_numpy()) if "weights" in options else 1
    rows = of_rows(p, correlation, d, d) + np.diag(noise(p, correlation, d))
    return of_groups(p, d, d) + rows / np.outer(root, root)


def parameters(fit):
    return {**fit.variances, **fit.correlations.fillna(0), **fit.theta}


def design(d):
    return np.c_[np.ones(len(d)), d.x]


def restricted(V, d=D):
    X, P = design(d), np.linalg.inv(V)
    information = X.T @ P @ X
    beta = np.linalg.solve(information, X.T @ P @ d.y)
    llf = stats.multivariate_normal(X @ beta, V).logpdf(d.y) - np.linalg.slogdet(information)[1] / 2
    return llf + np.log(2 * np.pi), beta, np.linalg.inv(information)


def laplace(p, beta, options, d=D):
    G, y, fixed = covariance(p, options, d), d["count"].to_numpy(), design(d) @ beta
    eta = np.log(y + 0.5)
    for _ in range(30):
        mean = np.exp(eta)
        a = np.linalg.solve(G + np.diag(1 / mean), eta - fixed + y / mean - 1)
        eta = fixed + G @ a
    logdet = np.linalg.slogdet(np.eye(len(y)) + G * mean)[1]
    return stats.poisson.logpmf(y, mean).sum() - a @ G @ a / 2 - logdet / 2, eta


def nudged(p):
    for key, value in p.items():
        for step in (0.97, 1.03):
            if not (key in ("rho", "nugget") or "," in key) or abs(value * step) < 1:
                yield p | {key: value * step}


def fitted(terms, options, d=D):
    return ct.lmm(f"y ~ x + {terms}", d, **options) if terms else ct.gls("y ~ x", d, **options)


CASES = {
    "series": ("", {"correlation": SERIES}),
    "uneven, nugget": ("", {"correlation": ct.ar1("day", by="id", nugget=True)}),
    "shared times": ("", {"correlation": ct.ar1("t", nugget=True)}),
    "two columns": ("", {"correlation": ct.ar1("t", by=["farm", "diet"]), "weights": "w"}),
    "unequal": ("", {"dispersion": "~ diet + x", "weights": "w"}),
    "groups, unequal": ("(1|id)", {"dispersion": "~ diet"}),
    "intercepts": ("(1|id)", {"correlation": SERIES, "dispersion": "~ diet"}),
    "slopes": ("(t|id)", {"correlation": SERIES}),
    "nested, crossed": ("(1|farm) + (1|id) + (1|t)", {"correlation": SERIES}),
    "only crossed": ("(1|t)", {"correlation": ct.ar1("day", by="id"), "dispersion": "~ x"}),
    "map": ("", {"correlation": ct.spatial(PLACES)}),
    "smooth map": ("(1|id)", {"correlation": ct.spatial(PLACES, kernel="gaussian", nugget=True)}),
    "small maps": ("(1|id) + (1|t)", {"correlation": ct.spatial(PLACES, by="id")}),
}
every_case = pytest.mark.parametrize(("terms", "options"), CASES.values(), ids=CASES)
LATENT = {
    name: CASES[name] for name in ("series", "shared times", "nested, crossed", "smooth map", "small maps")
}
NEW = D.iloc[:6].assign(t=[9, 10, 12, 3, -1, 9], day=[9.5, 10, 3.21, 4, -1, 30], north=2.5, w=1)


@every_case
def test_a_fit_is_the_peak_of_the_dense_likelihood(terms, options):
    fit = fitted(terms, options)
    p = parameters(fit)
    V = covariance(p, options)
    llf, beta, spread = restricted(V)
    assert fit.converged
    assert fit.llf == pytest.approx(llf, abs=1e-6)
    np.testing.assert_allclose(fit.params, beta, 1e-6)
    np.testing.assert_allclose(fit.cov_params(), spread, 1e-5)
    assert max(restricted(covariance(other, options))[0] for other in nudged(p)) < llf + 1e-6
    effects = of_groups(p, D, D) @ np.linalg.solve(V, D.y - design(D) @ beta)
    np.testing.assert_allclose(fit.fittedvalues, design(D) @ beta + effects, atol=1e-6)
    np.testing.assert_allclose(fit.predict(), fit.fittedvalues, atol=1e-8)


@every_case
def test_simulations_have_the_covariance_and_refits_are_fits(terms, options):
    fit = pickle.loads(pickle.dumps(fitted(terms, options)))
    Y, V = fit.simulate(20_000, seed=1), covariance(parameters(fit), options)
    assert np.abs((np.cov(Y.T) - V) / np.sqrt(np.outer(V.diagonal(), V.diagonal()))).max() < 0.045
    X = np.random.default_rng(2).normal(size=(3, len(D)))
    Y[1] = np.nan
    refits = fit.refit(Y[:3], data={"x": X})
    assert refits.converged.tolist() == [True, False, True]
    alone = fitted(terms, options, D.assign(y=Y[2], x=X[2]))
    assert refits.llf[2] == pytest.approx(alone.llf, abs=1e-5)
    np.testing.assert_allclose(refits.fittedvalues.iloc[2], alone.fittedvalues, atol=2e-3)
    assert np.isfinite(refits.simulate(seed=1)[[0, 2]]).all()


def kriged(fit, V, residuals, cross, own, X, new_X):
    weights = np.linalg.solve(V, cross.T).T
    left = new_X - weights @ X
    variance = own - (weights * cross).sum(1) + (left @ fit.cov_params().to_numpy() * left).sum(1)
    return new_X @ fit.params + weights @ residuals, np.sqrt(np.maximum(variance, 0))


@every_case
def test_forecasts_are_universal_kriging(terms, options):
    fit, correlation = fitted(terms, options), options.get("correlation")
    p, root = parameters(fit), np.sqrt(D.w.to_numpy()) if "weights" in options else 1
    cross = of_groups(p, NEW, D) + of_rows(p, correlation, NEW, D) / root
    own = np.diag(of_groups(p, NEW, NEW) + of_rows(p, correlation, NEW, NEW))
    given = covariance(p, options), D.y - design(D) @ fit.params, cross
    widening = 0
    for interval, extra in (("confidence", 0), ("prediction", noise(p, correlation, NEW))):
        mean, se = kriged(fit, *given, own + extra, design(D), design(NEW))
        found = fit.predict(NEW, interval=interval)
        if interval == "confidence" and not (terms or correlation):  # no forecast, so it allows for few rows
            widening = found["se"].to_numpy() ** 2 - se**2
            assert widening.min() > -1e-6 and widening.max() > 0.01
        np.testing.assert_allclose(found[["estimate", "se"]].T, [mean, np.sqrt(se**2 + widening)], atol=1e-4)
    np.testing.assert_allclose(fit.predict(NEW), mean, atol=1e-6)
    np.testing.assert_allclose(fit.refit([D.y]).predict(NEW).iloc[0], mean, atol=1e-4)
    np.testing.assert_allclose(fit.predict(NEW, random=False), design(NEW) @ fit.params)
    np.testing.assert_allclose(fit.predict(D, random="groups"), fit.fittedvalues, atol=1e-8)


@pytest.mark.parametrize(("terms", "options"), LATENT.values(), ids=LATENT)
def test_a_latent_process_is_the_peak_of_the_dense_approximation(terms, options):
    fit = ct.glmm(f"count ~ x + {terms or 1}", D, "poisson", **options)
    p, beta, correlation = parameters(fit), fit.params.to_numpy(), options["correlation"]
    llf, eta = laplace(p, beta, options)
    assert fit.converged
    assert fit.llf == pytest.approx(llf, abs=1e-5)
    assert max(laplace(other, beta, options)[0] for other in nudged(p)) < llf + 1e-5
    np.testing.assert_allclose([fit.fittedvalues, fit.predict()], [np.exp(eta)] * 2, 1e-5)

    G, X = covariance(p, options), design(D)
    working = G + np.diag(np.exp(-eta)), eta - X @ beta + D["count"] * np.exp(-eta) - 1
    cross = of_groups(p, NEW, D) + of_rows(p, correlation, NEW, D)
    for new, expected in (
        (NEW, kriged(fit, *working, cross, covariance(p, options, NEW).diagonal(), X, design(NEW))),
        (None, kriged(fit, *working, G, G.diagonal(), X, X)),
    ):
        found = fit.predict(new, scale="link", interval="confidence")
        np.testing.assert_allclose(found[["estimate", "se"]].T, expected, atol=1e-4)
        np.testing.assert_allclose(fit.predict(new, scale="link"), expected[0], atol=1e-4)
    average = np.exp(X @ beta + G.diagonal() / 2)
    np.testing.assert_allclose(fit.predict(D, random="average"), average, 1e-6)
    np.testing.assert_allclose(fit.simulate(20_000, seed=1).mean(0), average, 0.04)


TREE = ct.trees.yule_tree(24, height=1, seed=3)
TIPS = np.array(TREE.tips)
SPECIES = pd.DataFrame({"sp": TIPS, "x": np.random.default_rng(3).normal(size=24)})
SPECIES["y"] = SPECIES.x + np.linalg.cholesky(ct.vcv(TREE, lam=0.9)) @ np.random.default_rng(4).normal(
    size=24
)


@pytest.mark.parametrize("source", [TREE, ct.vcv(TREE)], ids=["tree", "matrix"])
@pytest.mark.parametrize("model", ["BM", "lambda", "OU"])
def test_an_unmeasured_species_borrows_from_its_relatives(model, source):
    new = SPECIES.index % 5 == 1
    old, unmeasured = SPECIES[~new], SPECIES[new]
    fit = ct.pgls("y ~ x", old, source, model, species="sp")
    shape = {"lam": fit.theta.get("lambda", 1), "alpha": fit.theta.get("alpha", 0)}
    V = fit.variances["sigma2"] * ct.vcv(TREE, **shape).to_numpy()
    given = V[~new][:, ~new], old.y - design(old) @ fit.params, V[new][:, ~new], V.diagonal()[new]
    found = fit.predict(SPECIES, interval="prediction")
    np.testing.assert_allclose(
        found[["estimate", "se"]][new].T, kriged(fit, *given, design(old), design(unmeasured)), 1e-5
    )
    np.testing.assert_allclose(found.estimate[~new], fit.fittedvalues)
    np.testing.assert_allclose(fit.predict(old), fit.fittedvalues)
    np.testing.assert_allclose(fit.predict(old, random=True), old.y, atol=1e-6)
    with pytest.raises(ct.InputError, match="Dodo is not in the tree"):
        fit.predict(unmeasured.assign(sp=["Dodo", *unmeasured.sp[1:]]))


def test_a_species_outside_the_clade_fitted_is_reached_through_its_root():
    clade = TREE.tips_below(max(TREE.children[-1], key=lambda node: TREE.clade_size[node]))
    old, new = SPECIES.iloc[clade], SPECIES.drop(clade)
    fit = ct.pgls("y ~ x", old.set_index("sp"), TREE, "BM", reml=True)
    V = fit.variances["sigma2"] * ct.vcv(TREE)
    weights = np.linalg.solve(V.loc[old.sp, old.sp], design(old))
    variance = V.iloc[0, 0] + (design(new) @ np.linalg.inv(design(old).T @ weights) * design(new)).sum(1)
    np.testing.assert_allclose(fit.predict(new.set_index("sp"), interval="prediction").se ** 2, variance)


@pytest.mark.parametrize("kind", ["tree", "matrix", "ou", "places"])
def test_an_unseen_level_borrows_through_cov(kind):
    rng = np.random.default_rng(5)
    d = pd.concat([SPECIES] * 3, ignore_index=True)
    d["y"] += rng.normal(size=len(d)) / 2
    places = pd.DataFrame({"east": SPECIES.y - SPECIES.x, "north": rng.uniform(size=24)}).set_index(TIPS)
    source = {"tree": TREE, "matrix": 2 * ct.vcv(TREE), "ou": ct.ou(TREE), "places": ct.spatial(places)}[kind]
    old, new = d[~d.sp.isin(TIPS[1::5])], SPECIES.iloc[:8]
    fit = ct.lmm("y ~ x + (1|sp)", old, cov={"sp": source})
    A = ct.vcv(TREE) * (2 if kind == "matrix" else 1)
    if kind == "ou":
        A = np.exp(-fit.theta["alpha"] * ct.trees.distances(TREE))
    elif kind == "places":
        A[:] = np.exp(
            -np.linalg.norm(places.to_numpy()[:, None] - places.to_numpy(), axis=2) / fit.theta["range"]
        )
    G, own = fit.variances["1|sp"] * A, fit.variances["residual"]
    V, cross = G.loc[old.sp, old.sp] + own * np.eye(len(old)), G.loc[new.sp, old.sp].to_numpy()
    expected = kriged(
        fit, V, old.y - design(old) @ fit.params, cross, G.iloc[0, 0] + own, design(old), design(new)
    )
    np.testing.assert_allclose(fit.predict(new, interval="prediction")[["estimate", "se"]].T, expected, 1e-5)
    if kind == "places":
        located = new.join(places, "sp").assign(sp="somewhere")
        np.testing.assert_allclose(fit.predict(located), expected[0], 1e-5)


def test_series_can_belong_to_sites_that_are_alike_in_space():
    places = pd.DataFrame(
        {"east": np.random.default_rng(1).normal(size=8)[::-1] + np.arange(8)}, np.arange(8)
    )
    d = D.assign(y=D.y + 8 * np.sin(places.east[D.id].to_numpy() / 2))
    fit = ct.lmm("y ~ x + (1|id)", d, cov={"id": ct.spatial(places)}, correlation=SERIES)

    def dense(p):
        east = places.east[d.id].to_numpy()
        sites = p["1|id"] * np.exp(-np.abs(east[:, None] - east) / p["range"])
        return restricted(sites + of_rows(p, SERIES, d, d), d)[0]

    assert fit.llf == pytest.approx(dense(parameters(fit)), abs=1e-6)
    assert max(map(dense, nudged(parameters(fit)))) < fit.llf + 1e-6
    np.testing.assert_allclose(fit.predict(d, interval="confidence").estimate, d.y, atol=1e-6)


def test_many_refits_of_a_map_agree_with_single_fits():
    fit = ct.gls("y ~ x", D, ct.spatial(PLACES, by="diet", nugget=True), weights="w")
    many = fit.refit(fit.simulate(40, seed=1))
    few = fit.refit(many.responses[:10])
    np.testing.assert_allclose(many.llf[:10], few.llf, atol=2e-5)
    np.testing.assert_allclose(many.params[:10], few.params, atol=1e-3)


@pytest.mark.parametrize("years", [15, 30])
def test_the_default_test_of_a_trend_holds_its_level(years):
    rng, times = np.random.default_rng(years), np.arange(years)
    Y = rng.multivariate_normal(0 * times, 0.5 ** abs(times[:, None] - times), 1500, method="cholesky")
    fits = ct.gls("y ~ t", {"t": times, "y": Y[0]}, ct.ar1("t")).refit(Y)
    assert (fits.pvalues["t"] < 0.05).mean() > 0.07
    assert 0.03 < (ct.anova(fits)["pvalue"]["t"] <= 0.05).mean() < 0.07


def test_only_a_rho_that_cannot_be_negative_is_tested_on_a_boundary():
    plain = ct.gls("y ~ x", D)
    assert not ct.lrt(ct.gls("y ~ x", D, SERIES, "~ diet"), plain).on_boundary
    assert ct.lrt(ct.gls("y ~ x", D, ct.ar1("day", by="id")), plain).on_boundary


START = pd.Timestamp("2020-02-20")
SPELLINGS = {
    "dates": lambda t: START + pd.to_timedelta(t, "D"),
    "text": lambda t: (START + pd.to_timedelta(t, "D")).dt.strftime("%Y-%m-%d"),
    "date objects": lambda t: (START + pd.to_timedelta(t, "D")).dt.date,
    "weeks": lambda t: START + pd.to_timedelta(7 * t, "D"),
    "minutes": lambda t: START + pd.to_timedelta(t, "min"),
    "durations": lambda t: pd.to_timedelta(t, "h"),
    "milliseconds": lambda t: 1.7e12 + 8.64e7 * t,
    "decimal years": lambda t: 2020 + t / 365,
    "tenths": lambda t: t * 0.1,
    "digits": lambda t: t.astype(str),
}


@pytest.mark.parametrize("spelt", SPELLINGS.values(), ids=SPELLINGS)
def test_times_give_the_same_fit_however_they_are_written(spelt):
    plain, fit = ct.gls("y ~ x", D, SERIES), ct.gls("y ~ x", D.assign(t=spelt(D.t)), SERIES)
    assert fit.llf == pytest.approx(plain.llf, abs=1e-6)
    np.testing.assert_allclose(fit.predict(NEW.assign(t=spelt(NEW.t))), plain.predict(NEW), atol=1e-4)
    np.testing.assert_allclose(fit.simulate(2, seed=1), plain.simulate(2, seed=1), atol=1e-3)


def test_a_negative_rho_can_be_simulated_and_found():
    fit = ct.gls("y ~ x", D, SERIES)
    assert fit.refit(fit.simulate(200, theta={"rho": -0.6}, seed=1)).theta["rho"].mean() == pytest.approx(
        -0.6, abs=0.04
    )
    with pytest.raises(ct.InputError, match="from 0"):
        ct.gls("y ~ x", D, ct.ar1("day", by="id")).simulate(theta={"rho": -0.6})


def test_a_row_with_no_time_is_dropped_and_has_no_forecast():
    holed = D.assign(t=D.t.mask(np.arange(len(D)) == 3))
    fit = ct.gls("y ~ x", holed, SERIES)
    assert fit.llf == pytest.approx(ct.gls("y ~ x", holed.dropna(), SERIES).llf)
    assert fit.predict(holed).isna().tolist() == holed.t.isna().tolist()


def test_a_long_series_needs_no_matrix():
    d = pd.DataFrame({"t": np.arange(60_000), "y": np.sin(np.arange(60_000) ** 2.0)})
    fit = ct.gls("y ~ 1", d, ct.ar1("t"))
    fit = ct.gls("y ~ 1", d.assign(y=fit.simulate(theta={"rho": 0.9}, seed=1)[0]), ct.ar1("t"))
    assert fit.theta["rho"] == pytest.approx(0.9, abs=0.01)
    np.testing.assert_allclose(fit.predict(d), fit.responses[0], atol=1e-8)


TWICE = pd.concat([D, D.iloc[:1]], ignore_index=True)
REFUSALS = {
    "time is repeated within a series": lambda: ct.gls("y ~ x", D, ct.ar1("t")),
    "place is repeated.*nugget=True": lambda: ct.gls("y ~ x", TWICE, ct.spatial(PLACES)),
    "repeated within": lambda: ct.glmm("count ~ x", TWICE, "poisson", correlation=SERIES),
    "No series has rows at two times": lambda: ct.gls("y ~ x", D, ct.ar1("t", by="x")),
    r"too few times.*\(1\|id\)": lambda: fitted("(1|id)", {"correlation": SERIES}, D[D.t < 2]),
    "must hold numbers, or dates": lambda: ct.gls("y ~ x", D.assign(t=D.t.astype(str) + "/2/20"), SERIES),
    "tt": lambda: ct.gls("y ~ x", D, ct.ar1("tt")),
    "name of the column": lambda: ct.ar1(D.t),
    "correlation= takes": lambda: ct.gls("y ~ x", D, ct.spatial(D[PLACES])),
    "go in correlation=": lambda: ct.lmm("y ~ x + (1|id)", D, cov={"id": ct.spatial(PLACES)}),
    "go with the names of columns": lambda: ct.spatial(D[PLACES], nugget=True),
    "Use lmm": lambda: ct.gls("y ~ x + (1|id)", D),
    "use gls": lambda: ct.lmm("y ~ x", D, correlation=SERIES),
    "Kenward": lambda: fitted("(1|id)", {"correlation": SERIES, "ddf": "kenward-roger"}),
    "PQL": lambda: ct.glmm("count ~ x", D, "poisson", method="pql", correlation=SERIES),
    "variance of its own": lambda: ct.gls("y ~ x", D.assign(a=D.x == D.x.max()), dispersion="~ a"),
    "3,000 rows": lambda: ct.gls("y ~ x", table(times=500), ct.spatial(PLACES)),
    "cannot replace": lambda: ct.gls("y ~ t", D, SERIES).refit([D.y], data={"t": 2 * D.t}),
    "id 99 was not in the data": lambda: ct.gls("y ~ x", D, SERIES).predict(NEW.assign(id=99)),
    "rows are correlated": lambda: ct.permutation_test(ct.gls("y ~ x", D, SERIES), "x"),
    "not nested": lambda: ct.lrt(ct.gls("y ~ x", D, SERIES), ct.gls("y ~ 1", D, ct.ar1("day", by="id"))),
}


@pytest.mark.parametrize(("message", "call"), REFUSALS.items(), ids=list(REFUSALS))
def test_refusals_name_the_cause(message, call):
    with pytest.raises(ct.InputError, match=message):
        call()
