"""What chapter 7 claims, on fresh literatures from the generator of the brain data."""

import numpy as np
import pandas as pd
import pytest

import corrteach as ct
from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from tests.findings.margins import (
    STANDARD_ERRORS,
    conservative,
    exceeds,
    holds_level,
    inflated,
    margin,
    rejection_rate,
)

N = 400
PARAMS = pd.Series({"Intercept": 15, "sex[T.male]": 1.5, "between": 0.005, "within": -0.0023})
VARIANCES = pd.Series({"1|species": 1.0, "1|phy": 4.531, "residual": 1.44})
FIXED = "brain ~ sex + between + within"


def centred(d):
    mean = d.groupby("species")["mass"].transform("mean")
    return d.assign(between=mean - 1000, within=d["mass"] - mean)


D, TREE = ct.datasets.brains(11)
D = centred(D)


def multilevel(fixed, d=D):
    return ct.meta(f"{fixed} + (1|species) + (1|phy)", d, vi="v", cov={"phy": TREE})


@pytest.fixture(scope="module")
def refits():
    fit = multilevel(FIXED)
    return fit.refit(fit.simulate(N, PARAMS, VARIANCES, seed=7))


def misses(fits, name):
    limits = fits.conf_int()
    return ((limits["lower"][name] > PARAMS[name]) | (limits["upper"][name] < PARAMS[name])).mean()


def centred_on(estimates, truth):
    return ((estimates.mean() - truth).abs() < STANDARD_ERRORS * estimates.sem()).all()


def test_the_lm_is_too_sure_between_species_and_too_timid_within(refits):
    lm = ct.lm(FIXED, D).refit(refits.responses)
    assert inflated(misses(lm, "between") / 3, N)
    assert conservative(misses(lm, "within"), N) and conservative(misses(lm, "sex[T.male]"), N)
    assert all(holds_level(misses(refits, name), N) for name in PARAMS.index[1:])


def test_lambda_wins_and_ou_beats_brownian_motion_although_nothing_pulls(refits):
    means = D.groupby("species")[["between", "brain"]].mean()
    Y = refits.responses.reshape(N, 100, 10).mean(2)
    fits = {
        model: ct.pgls("brain ~ between", means, TREE, model).refit(Y) for model in ("BM", "lambda", "OU")
    }
    aic = pd.DataFrame({model: one.aic for model, one in fits.items()})
    assert (aic.idxmin(axis=1) == "lambda").mean() > 0.9 and (aic["OU"] < aic["BM"]).mean() > 0.9
    assert holds_level(misses(fits["lambda"], "between"), N) and inflated(misses(fits["BM"], "between"), N)


def test_the_components_are_recovered(refits):
    assert refits.n_failed == 0 and centred_on(refits.variances, VARIANCES)


def test_the_generator_follows_the_model():
    fits = [multilevel(FIXED, centred(ct.datasets.brains(seed)[0])) for seed in range(100)]
    assert centred_on(pd.DataFrame([fit.variances for fit in fits]), VARIANCES)
    assert centred_on(pd.DataFrame([fit.params for fit in fits]), PARAMS)


def test_the_interval_of_h2_covers_the_truth(refits):
    limits = refits.refit(refits.responses[:200]).heritability()
    assert holds_level(((limits["lower"] > 0.65) | (limits["upper"] < 0.65)).mean(), 200)


def test_one_slope_is_a_blend_and_two_recover_both(refits):
    blend = multilevel("brain ~ sex + mass").refit(refits.responses[:100]).params["mass"]
    assert PARAMS["within"] + 0.002 < blend.mean() < PARAMS["between"] - 0.001
    assert blend.sem() < 0.0001 and centred_on(refits.params, PARAMS)


def test_two_stages_recover_a_gradient_in_space():
    rng, fit = np.random.default_rng(3), multilevel(FIXED)
    places = pd.DataFrame(np.indices((10, 10)).reshape(2, -1).T)
    grid = pd.DataFrame({"cell": range(100), "distance": np.hypot(*(places.T.to_numpy() - 4.5))})
    slopes = -0.0023 + grid["distance"] / 1000 + rng.normal(0, 0.0005, 100)
    cells = fit.refit(fit.simulate(100, {**PARAMS, "between": slopes}, VARIANCES, seed=rng))
    grid = grid.assign(slope=cells.params["between"], v=cells.bse["between"] ** 2)
    gradient, independent = (ct.meta(f"slope ~ {fixed}", grid, vi="v") for fixed in ("distance", "1"))
    spatial = ct.meta("slope ~ 1 + (1|cell)", grid, vi="v", cov={"cell": ct.spatial(places)})
    assert ((gradient.params - [-0.0023, 0.001]).abs() < STANDARD_ERRORS * gradient.bse).all()
    assert spatial.aic < independent.aic - 20 and spatial.bse.iloc[0] > 3 * independent.bse.iloc[0]
    # The bowl drives the range beyond the map, and the intercept far above the average of the map.
    assert spatial.theta["range"] > 10 and spatial.params.iloc[0] > grid["slope"].quantile(0.9)
    assert abs(spatial.fittedvalues.mean() - slopes.mean()) < STANDARD_ERRORS * grid["v"].sum() ** 0.5 / 100


def test_on_patchy_maps_only_the_spatial_model_comes_near_its_coverage():
    n, places = 100, pd.DataFrame(np.indices((10, 10)).reshape(2, -1).T)
    grid = pd.DataFrame({"cell": range(100), "slope": np.random.default_rng(4).normal(size=100), "v": 0.35})
    independent = ct.meta("slope ~ 1", grid, vi="v")
    spatial = ct.meta("slope ~ 1 + (1|cell)", grid, vi="v", cov={"cell": ct.spatial(places)})
    Y = spatial.simulate(n, {"Intercept": 0}, {"1|cell": 2, "residual": 0}, {"range": 2}, seed=5)
    naive, careful = (rejection_rate(fit.refit(Y).pvalues["Intercept"]) for fit in (independent, spatial))
    assert naive > 0.6 - margin(0.6, n) and careful < 0.1 + margin(0.1, n) and exceeds(naive, careful, n)


def test_the_chapters_sampler_finds_a_known_posterior_unless_its_steps_are_tiny():
    five = D.query("species == 'sp001' and sex == 'female'")
    varying = ct.meta("brain ~ 1", five, vi="v")
    chapter = read_notebook(materials.folder("chapters") / "07_comparative_meta_analysis.ipynb")
    names = {"np": np, "five": five, "varying": varying}
    exec(next(cell.source for cell in chapter.cells if cell.id == "metropolis"), names)
    rng, mean, sd = np.random.default_rng(2), varying.params.iloc[0], varying.bse.iloc[0]
    starts = mean + sd * np.linspace(-7, 7, 20)
    healthy, sick = (
        pd.DataFrame([names["metropolis"](rng, start, step * sd, 600)[100:] for start in starts])
        for step in (2.5, 0.06)
    )
    assert centred_on(pd.DataFrame({"mean": healthy.mean(axis=1)}), mean)
    assert centred_on(pd.DataFrame({"variance": ((healthy - mean) ** 2).mean(axis=1)}), sd**2)
    assert healthy.mean(axis=1).std() < sd / 4 and sick.mean(axis=1).std() > sd


def test_a_posterior_predictive_check_catches_a_missing_species_term():
    d = centred(ct.datasets.brains()[0])
    larger = []
    for fit in multilevel(FIXED, d), ct.meta(f"{FIXED} + (1|phy)", d, vi="v", cov={"phy": TREE}):
        posterior = ct.posterior(fit, seed=2)
        draws = posterior.draws.sample(N, random_state=2)
        params, variances = (draws[one.index].to_dict("list") for one in (fit.params, fit.variances))
        larger.append((fit.simulate(N, params, variances, seed=2).std(axis=1) > d["brain"].std()).mean())
        assert posterior.converged
    assert 0.2 < larger[0] < 0.8 and larger[1] > 0.95


def test_the_mean_of_the_real_meta_analysis_needs_more_than_the_usual_interval():
    lim, topology = ct.datasets.offspring()
    lim = lim.assign(z=np.arctanh(lim["ri"]), v=1 / (lim["ni"] - 3), phy=lim["species"])
    fit = ct.meta("z ~ 1 + (1|article) + (1|species) + (1|phy)", lim, vi="v", cov={"phy": topology.grafen()})
    # The phylogenetic variance ranges over its own interval, since we do not know it.
    variances = {"1|phy": np.geomspace(0.01, 0.23, N)}
    again = fit.refit(fit.simulate(N, {"Intercept": 0}, variances, seed=2))
    assert inflated(rejection_rate(again.pvalues["Intercept"]), N)
    assert holds_level(rejection_rate(ct.anova(again)["pvalue"]["Intercept"]), N)
    # The chapter checks the interval through its test, so the two must agree.
    limits, pvalue = ct.intervals(fit).loc["Intercept"], ct.anova(fit).loc["Intercept", "pvalue"]
    assert ct.intervals(fit, level=1 - pvalue).loc["Intercept", "upper"] == pytest.approx(0, abs=1e-6)
    assert np.tanh(limits).round(2).tolist() == [-0.16, -0.45, 0.17]  # as in the chapter's write-up
