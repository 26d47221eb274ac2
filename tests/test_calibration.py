"""A design's false alarms, coverage and power, against the exact results for normal data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import corrteach as ct
from corrteach.calibration import resized, without_data

PLAN = pd.DataFrame({"tank": np.repeat(list("abcdef"), 5), "fed": np.repeat([0, 1], 15)})
TRUTH = {"params": {"Intercept": 0, "fed": 1.5}, "variances": {"1|tank": 0.8, "residual": 1}}


def exact_power(effect, tanks):
    critical, shift = stats.f.ppf(0.95, 1, tanks - 2), effect**2 * tanks / 4
    return stats.ncf.sf(critical, 1, tanks - 2, shift)


@pytest.fixture(scope="module")
def pilot():
    return ct.lmm("y ~ fed + (1|tank)", PLAN.assign(y=np.random.default_rng(1).normal(size=30)))


def test_a_plan_with_no_data_has_the_exact_level_and_power():
    found = ct.calibrate(ct.lmm, "y ~ fed + (1|tank)", PLAN, n=2000, **TRUTH)
    alarms = found.false_alarms.set_index("method")["power"]
    assert alarms["anova"] == pytest.approx(0.05, abs=0.015) and alarms["LRT"] > 0.09
    curve = found.power.query("method == 'anova' and effect > 0")
    assert 1.5 in curve["effect"].to_list()
    np.testing.assert_allclose(curve["power"], exact_power(curve["effect"], 6), atol=0.045)
    assert exact_power(found.detectable, 6) == pytest.approx(0.8, abs=0.05)
    assert found.coverage["truth"]["share of 1|tank"] == pytest.approx(0.8 / 1.8)
    assert found.coverage["intervals"].between(0.92, 0.99).all()
    assert "False alarms" in str(found) and len(found.figure().axes) == 3


@pytest.mark.parametrize("tanks", [4, 16])
def test_more_or_fewer_groups_stay_balanced(pilot, tanks):
    found = ct.calibrate(pilot, groups={"tank": tanks}, effects=[1.5], **TRUTH)
    assert pd.Series(found.truth.model.design.frame["fed"]).value_counts().to_list() == [tanks * 5 / 2] * 2
    assert found.power["power"].iloc[-1] == pytest.approx(exact_power(1.5, tanks), abs=0.06)


def test_nested_groups_are_copied_and_crossed_ones_are_kept():
    rng = np.random.default_rng(1)
    d = pd.MultiIndex.from_product([range(4), range(3), range(5)], names=["site", "n", "year"]).to_frame(
        index=False
    )
    d = d.assign(plot=3 * d.site + d.n, x=d.site % 2, y=rng.normal(size=60))
    fit = ct.lmm("y ~ x + (1|site) + (1|plot) + (1|year)", d)
    design = ct.calibrate(fit, groups={"site": 10}, rows=300, effects=1, n=100).truth.model.design
    assert {term.group: len(term.levels) for term in design.random} == {"site": 10, "plot": 30, "year": 5}
    assert len(design.y) == 300


@pytest.mark.parametrize(
    ("response", "family"), [("y", "quasipoisson"), ("cbind(y, n - y)", "quasibinomial"), ("y", "gamma")]
)
def test_any_family_can_be_planned(response, family):
    found = ct.calibrate(
        ct.glm,
        f"{response} ~ fed",
        PLAN.assign(n=20),
        family,
        params={"Intercept": 1, "fed": 0},
        theta={"dispersion": 2 if "quasi" in family else 0.2},
        effects=[0.5],
    )
    assert found.false_alarms["power"].iloc[-1] == pytest.approx(0.05, abs=0.025)
    assert found.coverage["intervals"]["dispersion"] > 0.88


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": 12}, "'tank': 12"),
        ({"groups": {"tnak": 12}}, "tank"),
        ({"term": "food"}, "fed"),
        ({"variances": {"1|tank": -1}}, "0 or more"),
        ({"variances": pd.Series({"residual": 0})}, "above zero"),
        ({"params": {"fed": [1, 2]}}, "one number"),
        ({"effects": "large"}, "effects="),
        ({"tanks": 3}, "groups="),
    ],
)
def test_mistakes_are_refused(pilot, options, words):
    with pytest.raises(ct.InputError, match=words):
        ct.calibrate(pilot, **options)


def test_series_are_copied_with_their_groups_but_places_and_relatives_are_not():
    rng = np.random.default_rng(1)
    d = PLAN.assign(fish=np.arange(30), y=rng.normal(size=30)).merge(pd.Series(range(4), name="t"), "cross")
    d = d.assign(y=d.y + rng.normal(size=120), east=rng.random(120), north=rng.random(120))
    series = ct.lmm("y ~ fed + (1|tank)", d, correlation=ct.ar1("t", by="fish"))
    assert len(set(resized(series, {"tank": 8}, None).model.design.frame["fish"])) == 40
    kin = ct.pedigree(pd.DataFrame({"animal": range(1, 31), "dam": 50 + np.arange(30) // 3, "sire": 99}))
    for formula, options, words in [
        ("(1|tank)", {"correlation": ct.spatial(["east", "north"], nugget=True)}, "related"),
        ("(1|tank) + (1|fish)", {"cov": {"fish": kin}}, "related"),
        ("(1|tank)", {"weights": 1 + d.east}, "their name"),
    ]:
        with pytest.raises(ct.InputError, match=words):
            resized(ct.lmm(f"y ~ {formula}", d.assign(fish=d.fish + 1), **options), {"tank": 4}, None)


def test_a_variance_at_zero_is_mentioned_unless_it_was_stated():
    flat = ct.lmm("y ~ fed + (1|tank)", PLAN.assign(y=PLAN.groupby("tank").cumcount()))
    for variances, is_mentioned in (({"residual": 2}, True), ({"1|tank": 0}, False), (flat.variances, False)):
        study = ct.calibrate(flat, variances=variances, effects=[1], n=100)
        assert ("taken to be zero" in str(study)) == is_mentioned
        assert study.coverage["intervals"]["1|tank"] > 0.9


def test_shares_with_zeros_can_be_planned():
    assert without_data(ct.glm, ["y ~ fed", PLAN, "beta"], {"zeros": "~ 1"}).converged


def test_a_plan_needs_every_true_value():
    with pytest.raises(ct.InputError, match=r"variances=.*1\|tank"):
        ct.calibrate(ct.lmm, "y ~ fed + (1|tank)", PLAN, params=TRUTH["params"])
