import numpy as np
import pandas as pd
import pytest
from scipy import signal, special

import corrteach as ct
from corrteach.models.profiles import profile_limits
from tests.bench.workloads import community

FORMULA = "present ~ 1 + (1|sp__) + (1|site) + (1|sp__@site)"


def test_a_runaway_is_judged_by_all_the_variance_of_a_row_and_has_no_test():
    rng = np.random.default_rng(8)
    d, tree = community(rng, 200).values()
    fit = ct.pglmm(FORMULA, d, {"sp": tree}, "binomial")
    variances = dict.fromkeys(fit.variances.index, 0.5)
    rare = fit.refit(fit.simulate(80, params={"Intercept": -3.5}, variances=variances, seed=rng))
    matrix = ct.vcv(tree).to_numpy()
    diagonal = matrix[0, 0] / np.linalg.det(matrix) ** (1 / len(matrix))
    of_a_row = rare.variances @ [diagonal if "__" in key else 1 for key in fit.variances.index]
    assert rare.row_variances.sum(axis=1).to_numpy() == pytest.approx(of_a_row.to_numpy())
    ran_away = of_a_row > 100
    assert ran_away.any() and not rare.converged[ran_away].any() and rare.pvalues[ran_away].isna().all().all()
    assert rare.converged[~ran_away & ~rare.separated].all()


def normal_series():
    """With no noise but the process's own, on the scale of the link."""
    x, innovations = np.random.default_rng(2).normal(size=(2, 40))
    y = x / 2 + signal.lfilter([1], [1, -0.5], innovations)
    return pd.DataFrame({"t": range(40), "x": x, "y": y, "share": special.expit(y), "mass": np.exp(y)})


@pytest.mark.parametrize(
    ("response", "family", "link"), [("share", "beta", "logit"), ("mass", "gamma", "log")]
)
def test_a_latent_process_that_leaves_no_noise_is_the_normal_model_and_says_so(response, family, link):
    d = normal_series()
    fit = ct.glmm(f"{response} ~ x", d, family, link=link, correlation=ct.ar1("t"))
    normal = ct.gls("y ~ x", d, ct.ar1("t"), reml=False)
    stretch = d.share * (1 - d.share) if family == "beta" else d.mass
    assert fit.llf == pytest.approx(normal.llf - np.log(stretch).sum(), abs=1e-4)
    assert fit.params.to_numpy() == pytest.approx(normal.params.to_numpy(), abs=1e-3)
    assert fit.converged and fit.at_boundary and "explain all the variation" in fit.health[0]


def test_the_limits_of_such_a_fit_let_the_noise_take_the_variance_back():
    fit = ct.glmm("mass ~ x", normal_series(), "gamma", link="log", correlation=ct.ar1("t"))
    limits = profile_limits(fit.model, fit.responses, fit.estimates, 0.95, lambda named, _: named)
    (latent, _, dispersion), whole = limits[:, 0].T, fit.variances["latent"]
    assert dispersion[0] == 0 and whole / 4 < dispersion[1] < whole
    assert latent[0] < whole / 2  # with the noise held at zero, it would be above 0.6 of it


def test_noise_that_is_small_but_real_is_not_on_the_boundary():
    rng, g = np.random.default_rng(1), np.arange(60) // 5
    d = {"g": g, "mass": np.exp(rng.normal(size=12)[g]) * rng.gamma(1e6, 1e-6, 60)}
    fit = ct.glmm("mass ~ 1 + (1|g)", d, "gamma", link="log")
    assert fit.theta["dispersion"] == pytest.approx(1e-6, rel=0.5) and not fit.at_boundary


@pytest.mark.parametrize("sd", [1, 0.01])
def test_refits_do_not_follow_rounding_error_towards_no_noise(sd):
    d = normal_series().assign(g=np.arange(40) % 8)
    fit = ct.glmm("share ~ x + (1|g)", d, "beta", correlation=ct.ar1("t", nugget=True))
    noise = signal.lfilter([1], [1, -0.5], np.random.default_rng(1).normal(0, sd, (30, 40)))
    refits = fit.refit(special.expit(d.x.to_numpy() / 2 + noise))
    assert refits.n_failed == 0 and refits.theta["precision"].max() < 1e9 / sd**2
