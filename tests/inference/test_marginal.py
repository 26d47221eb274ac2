"""Modelled means and contrasts. The literal numbers are those of R's emmeans."""

import numpy as np
import pytest
from scipy import stats

import corrteach as ct
from corrteach.inference.multiplicity import studentised_range_tail
from tests.reference.tables import table


@pytest.fixture(scope="module")
def d():
    d = table("mixed")
    sex, flag = np.where(d["noise"] > 0, "m", "f"), 1.0 * (d["noise"] > 0.5)
    return d.assign(s=sex, b=flag, hit=1 * (d["over"] > 2), five=np.tile(np.arange(1, 6), 60))


def test_interactions_offsets_and_two_valued_predictors(d):
    fit = ct.glm("count ~ trt * s + log(mass) + b + offset(log(effort))", d, "poisson")
    means = ct.means(fit, "trt")
    assert means.loc["a"].tolist() == pytest.approx(
        [3.889570, 0.211536, np.inf, 3.496300, 4.327077], rel=1e-5
    )
    per_unit = ct.means(fit, "trt", at={"effort": 1})["estimate"]
    assert per_unit.tolist() == pytest.approx((means["estimate"] / d["effort"].mean()).tolist())
    row = ct.contrasts(fit, "trt", by="s").loc[("m", "c / a"), ["estimate", "se", "lower", "upper", "pvalue"]]
    assert row.tolist() == pytest.approx([0.8487387, 0.08877105, 0.6642242, 1.084510, 0.2596], rel=2e-4)
    assert len(ct.contrasts(fit, ["trt", "s"])) == len(ct.contrasts(fit, "trt:s")) == 15


def test_a_transformed_response_with_satterthwaite_df(d):
    fit = ct.lmm("log(over + 1) ~ trt + x + (1|g)", d)
    expected = [2.548898, 0.3664116, 46.12, 1.882989, 3.368619]
    assert ct.means(fit, "trt").loc["a"].tolist() == pytest.approx(expected, rel=1e-4)
    row = ct.contrasts(fit, "trt").loc["b - a", ["estimate", "df", "lower", "pvalue"]]
    assert row.tolist() == pytest.approx([0.02316522, 283.17, -0.2362186, 0.9759], rel=1e-4)


@pytest.mark.parametrize("log", ["log", "log2", "log10"])
def test_logs_give_geometric_means_and_their_ratios(d, log):
    fit, expected = ct.lm(f"{log}(mass) ~ trt", d), d.groupby("trt")["mass"].agg(stats.gmean)
    assert ct.means(fit, "trt")["estimate"].tolist() == pytest.approx(expected.tolist())
    assert ct.contrasts(fit, "trt").loc["c / b", "estimate"] == pytest.approx(expected["c"] / expected["b"])


@pytest.mark.parametrize(
    ("adjust", "lower", "pvalue"),
    [("dunnett", 0.8456020, 0.1462), ("tukey", 0.8337390, 0.1687), ("holm", 0.8316302, 0.1354)],
)
def test_odds_ratios_against_a_reference(d, adjust, lower, pvalue):
    found = ct.contrasts(ct.glm("hit ~ factor(five)", d, "binomial"), "five", ref=2, adjust=adjust)
    assert found.index.name == "odds ratio"
    assert found.loc["4 / 2", ["estimate", "lower"]].tolist() == pytest.approx([2.111111, lower], rel=1e-5)
    assert found.loc["4 / 2", "pvalue"] == pytest.approx(pvalue, abs=1e-4)


def test_a_contrast_of_a_numeric_predictor_is_its_slope(d):
    fit = ct.lmm("y ~ x + trt + (x|g)", d, ddf="kenward-roger")
    row = ct.contrasts(fit, "x", at={"x": [0, 1]}).iloc[0]
    assert row[["estimate", "df", "pvalue"]].tolist() == pytest.approx(
        [fit.params["x"], fit.df["x"], fit.pvalues["x"]]
    )


TWO = {"f": list("aaabbb"), "y": [69.0, 70, 71, 89, 90, 91], "area": [1, 2, 4, 1, 2, 4]}


@pytest.mark.parametrize(
    ("response", "back", "kind"),
    [
        ("log(101 - y)", lambda m: 101 - np.exp(m), "difference in log(101 - y)"),
        ("log(1 - y/100)", lambda m: 100 * (1 - np.exp(m)), "difference in log(1 - y/100)"),
        ("log(y, 10)", lambda m: 10**m, "ratio"),
        ("sqrt(y + 3/8)", lambda m: m**2 - 3 / 8, "difference in sqrt(y + 3/8)"),
        ("I(1/y)", lambda m: 1 / m, "difference in I(1/y)"),
        ("log(y/(100 - y))", lambda m: 100 / (1 + np.exp(-m)), "odds ratio"),
        ("I(-y/10)", lambda m: -10 * m, "difference"),
        ("log(y/area)", np.exp, "ratio"),
    ],
)
def test_any_monotone_response_is_carried_back(response, back, kind):
    fit = ct.lm(f"{response} ~ f", TWO)
    found, link = ct.means(fit, "f"), ct.means(fit, "f", scale="link")
    np.testing.assert_allclose(found["estimate"], back(link["estimate"]))
    np.testing.assert_allclose(found[["lower", "upper"]], np.sort(back(link[["lower", "upper"]].to_numpy())))
    slope = (back(link["estimate"] + 1e-7) - back(link["estimate"] - 1e-7)) / 2e-7
    np.testing.assert_allclose(found["se"], abs(slope) * link["se"], rtol=1e-6)
    contrast, (a, b) = ct.contrasts(fit, "f"), found["estimate"]
    assert contrast.index.name == kind
    plain = {"ratio": b / a, "difference": b - a, "odds ratio": b / (100 - b) / (a / (100 - a))}
    assert contrast["estimate"].iloc[0] == pytest.approx(plain.get(kind, fit.params.iloc[1]))


def test_a_response_with_no_inverse_names_its_scale():
    found = ct.means(ct.lm("abs(y - 75) ~ f", TWO), "f")
    assert found["estimate"].tolist() == pytest.approx([5, 15])
    assert "Means of abs(y - 75)" in repr(found)


@pytest.mark.parametrize("made", ["factor(mass > 3)", "I(mass > 3)", "ifelse(mass > 3, 1, 0)"])
def test_a_factor_made_in_the_formula_is_averaged_over_as_a_column_is(d, made):
    fit, column = ct.lm(f"y ~ trt * {made}", d), ct.lm("y ~ trt * big", d.assign(big=d["mass"] > 3))
    np.testing.assert_allclose(ct.means(fit, "trt"), ct.means(column, "trt"))
    for name in (made, "mass"):
        np.testing.assert_allclose(ct.means(fit, name, by="trt"), ct.means(column, "big", by="trt"))


def test_an_empty_cell_leaves_the_other_means_and_contrasts(d):
    fit = ct.lm("y ~ trt * s", d.query("trt != 'a' or s != 'm'"))
    means = ct.means(fit, "trt")
    assert means["estimate"].tolist() == pytest.approx([np.nan, 2.225839, 1.024512], nan_ok=True)
    assert "no rows for a:m" in repr(means)
    expected = [0.08827769, 0.01863669, 7.289484e-06, np.nan, np.nan, 0.02075612]
    assert ct.contrasts(fit, "trt", by="s")["pvalue"].tolist() == pytest.approx(expected, 1e-4, nan_ok=True)


ZEROS = {"f": np.repeat(list("abcd"), 10), "y": [0] * 10 + [7, 9] * 10 + [0] * 10, "g": np.arange(40) % 4}


@pytest.mark.parametrize(("model", "formula"), [(ct.glm, "y ~ f"), (ct.glmm, "y ~ f + (1|g)")])
def test_a_level_of_zeros_gets_likelihood_ratios(model, formula):
    fit, half = model(formula, ZEROS, "poisson"), stats.chi2.ppf(0.95, 1) / 2
    zeros = ct.means(fit, "f").loc["a", ["estimate", "lower", "upper"]]
    assert zeros.tolist() == pytest.approx([0, 0, half / 10], rel=1e-4)
    found = ct.contrasts(fit, "f", adjust="none")
    # Given their total of 80, the counts of two levels are binomial.
    expected = [np.inf, 1 / np.expm1(half / 80), np.inf, np.sqrt(160 * np.log(2))]
    assert found.loc["b / a", ["estimate", "lower", "upper", "statistic"]].tolist() == pytest.approx(
        expected, rel=1e-4
    )
    both = found.loc["d / a", ["estimate", "lower", "upper", "pvalue"]]
    assert both.tolist() == pytest.approx([np.nan, 0, np.inf, 1], abs=1e-2, nan_ok=True)
    assert found.loc["c / b", "se"] == pytest.approx(np.sqrt(2 / 80), rel=0.02)
    assert "likelihood ratio" in repr(found) and set(fit.health) <= set(found.attrs["notes"])


def test_slopes_and_their_contrasts(d):
    fit = ct.lmm("y ~ x * trt + s + (x|g)", d)
    expected = [0.4051104, 0.1530421, 46.68956, 0.09717539, 0.7130454, 2.647052, 0.0110348]
    assert ct.slopes(fit, "x", by="trt").loc["a"].tolist() == pytest.approx(expected, rel=1e-4)
    expected = [0.1224880, 0.1729945, 240.0048, -0.2854931, 0.5304690, 0.7080456, 0.7589745]
    assert ct.contrasts(fit, "trt", slope="x").loc["c - a"].tolist() == pytest.approx(expected, rel=1e-4)


def test_slopes_on_a_logarithm_and_along_a_curve(d):
    fit = ct.glm("count ~ log(mass) * trt * s + offset(log(effort))", d, "poisson")
    assert ct.slopes(fit, "log(mass)", by="trt")["estimate"]["a"] == pytest.approx(0.5054263)
    assert ct.slopes(fit, "mass", by="trt")["estimate"]["a"] == pytest.approx(0.1273532)
    found = ct.contrasts(fit, "trt", slope="log(mass)", by="s")
    assert found["pvalue"]["m", "c - a"] == pytest.approx(0.03084267, rel=1e-4)
    curved = ct.slopes(ct.lm("y ~ poly(x, 2) * trt", d), "x", by="trt", at={"x": [-1, 1]})
    assert curved["estimate"][:, "c"].tolist() == pytest.approx([0.6300939, -0.2396358], rel=1e-5)


@pytest.mark.parametrize(("means", "df"), [(3, 1), (4, 7.5), (20, 99), (6, 101), (50, np.inf)])
def test_the_studentised_range_is_scipys(means, df):
    q = np.array([0.3, 2, 4, 6.5])
    expected = stats.studentized_range.sf(q, means, df)
    assert studentised_range_tail(q, means, np.full(4, df)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": "treatment"}, "which has: trt, x"),
        ({"factor": "x"}, "one value"),
        ({"factor": "trt", "ref": "z"}, "a, b, c"),
        ({"factor": "trt", "by": "trt"}, "once"),
        ({"factor": "trt", "at": {"x": "high"}}, "numbers"),
        ({"factor": "trt", "adjust": "dunnett"}, "ref="),
        ({"factor": "trt", "slope": "x"}, "interaction x:trt"),
        ({"factor": "trt", "slope": "trt"}, "no slope.*has: x"),
        ({"factor": "x", "at": {"x": range(1000)}}, "limit"),
    ],
)
def test_refusals(d, options, message):
    with pytest.raises(ct.InputError, match=message):
        ct.contrasts(ct.lm("y ~ trt + x", d), **options)
