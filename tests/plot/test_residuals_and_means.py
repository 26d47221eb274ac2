"""The pictures of a fit show the numbers that the checks and means give."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import corrteach as ct
from tests.reference.tables import table


@pytest.fixture(scope="module")
def d():
    return table("mixed").assign(side=lambda d: np.where(d["x"] > 0, "east", "west"))


@pytest.mark.parametrize(
    "model",
    [
        lambda d: ct.lm("y ~ 1", d),
        lambda d: ct.lmm("y ~ x + (1|g)", d),
        lambda d: ct.glm("over ~ trt", d, "quasipoisson"),
        lambda d: ct.glmm("over ~ x + (1|g)", d, "nbinom2"),
    ],
)
def test_residual_plots(d, model):
    fit, (left, right) = model(d), Figure().subplots(1, 2)
    residuals = ct.checks.residuals(fit).to_numpy()
    ct.plot.normal_qq(left, fit)
    ct.plot.scale_location(right, fit)
    assert left.lines[-1].get_ydata() == pytest.approx(np.sort(residuals))
    assert right.lines[0].get_ydata() == pytest.approx(np.sqrt(np.abs(residuals)))


def test_quantile_residuals_of_a_right_model_follow_the_diagonal(d):
    ax = Figure().subplots()
    ct.plot.quantile_residuals(ax, ct.glm("over ~ x", d, "nbinom2"))
    assert ax.lines[-1].get_ydata() == pytest.approx(ax.lines[-1].get_xdata(), abs=0.07)


def test_counts_are_drawn_at_the_exposure_of_the_means(d):
    ax, fit = Figure().subplots(), ct.glm("count ~ trt + offset(log(effort))", d, "poisson")
    means = ct.plot.means(ax, fit, "trt", at={"effort": 1})
    assert ax.lines[0].get_ydata() == pytest.approx(d["count"] / d["effort"])
    assert ax.lines[1].get_ydata() == pytest.approx(means["estimate"])


def test_a_logged_response_is_drawn_in_its_own_units_for_each_group(d):
    ax = Figure().subplots()
    ct.plot.means(ax, ct.lm("log(mass) ~ trt * side", d), "trt", by="side")
    assert ax.get_ylabel() == "mass"
    assert ax.lines[2].get_ydata() == pytest.approx(d["mass"][d["side"] == "west"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["east", "west"]


@pytest.mark.parametrize("draw", [ct.plot.fitted, ct.plot.means])
def test_each_group_has_the_line_and_band_of_predict_over_its_own_range(d, draw):
    ax, fit = Figure().subplots(), ct.glmm("count ~ x * trt + offset(log(effort)) + (1|g)", d, "poisson")
    found = draw(ax, fit, "x", by="trt", at={"effort": 1})
    band = fit.predict(found.index.to_frame(index=False).assign(effort=1), interval="confidence")
    np.testing.assert_allclose(found[["estimate", "lower", "upper"]], band[["estimate", "lower", "upper"]])
    assert ax.get_ylabel() == "count at effort = 1"
    for j, (level, rows) in enumerate(d.groupby("trt")):
        (across, heights), points = ax.lines[2 * j + 1].get_data(), ax.lines[2 * j]
        assert points.get_ydata() == pytest.approx(rows["count"] / rows["effort"])
        assert (across[0], across[-1]) == (rows["x"].min(), rows["x"].max())
        assert heights == pytest.approx(found["estimate"][level][across])
        assert ax.collections[j].get_paths()[0].vertices[:, 1].max() == found["upper"][level][across].max()


def test_the_line_can_be_averaged_over_groups(d):
    fit = ct.glmm("count ~ x + trt + (1|g)", d, "poisson")
    typical, average = (
        ct.plot.fitted(Figure().subplots(), fit, "x", by="trt", random=random)
        for random in (False, "average")
    )
    np.testing.assert_allclose(average, typical[average.columns] * np.exp(fit.variances["1|g"] / 2))
    overall = ct.plot.fitted(Figure().subplots(), fit, "x", random="average")["estimate"]
    np.testing.assert_allclose(overall, average["estimate"].groupby("x").mean()[overall.index])


def test_a_line_that_would_average_over_an_empty_cell_is_refused(d):
    fit = ct.lm("y ~ mass + trt * side", d.query("trt != 'a' or side != 'west'"))
    with pytest.raises(ct.InputError, match="no rows for a:west"):
        ct.plot.fitted(Figure().subplots(), fit, "mass")
    found = ct.plot.fitted(Figure().subplots(), fit, "mass", by="trt", at={"side": "east"})
    assert found["estimate"].notna().all()
    assert fit.predict({"mass": 1, "trt": "a", "side": "west"}, interval="confidence").isna().all(axis=None)


def test_an_allometry_is_straight_on_log_axes(d):
    ax, fit = Figure().subplots(), ct.lm("log10(effort) ~ log10(mass)", d)
    ct.plot.fitted(ax, fit, "log10(mass)")
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "log", "mass")
    assert ax.lines[0].get_xydata() == pytest.approx(d[["mass", "effort"]].to_numpy())
    assert np.polyfit(*np.log10(ax.lines[1].get_data()), 1)[::-1] == pytest.approx(fit.params.to_numpy())


def test_the_groups_of_a_random_term_get_their_own_lines(d):
    ax, fit = Figure().subplots(), ct.lmm("y ~ x + (x|g)", d)
    ct.plot.fitted(ax, fit, "x", by="g")
    slopes = [np.polyfit(*line.T, 1)[0] for line in ax.collections[-1].get_segments()]
    assert np.sort(slopes) == pytest.approx(np.sort(fit.params["x"] + fit.random_effects["x|g"]))


def test_a_numeric_by_gives_three_lines_that_share_out_the_points(d):
    ax = Figure().subplots()
    found = ct.plot.fitted(ax, ct.lm("y ~ x * mass", d), "x", by="mass")
    assert found.index.unique(0).tolist() == pytest.approx(d["mass"].quantile([0.1, 0.5, 0.9]), rel=0.05)
    assert sum(len(points.get_xdata()) for points in ax.lines[::2]) == len(d)


def test_species_regressions_hold_other_predictors_at_their_means(d):
    ax, fit = Figure().subplots(), ct.lm("y ~ mass + x", d)
    ct.plot.species_regressions(ax, d["x"], d["y"], {"LM": fit})
    across, heights = ax.lines[0].get_data()
    assert heights == pytest.approx(fit.predict({"x": across, "mass": [d["mass"].mean()] * 2}))
    with pytest.raises(ct.InputError, match="plot.fitted"):
        ct.plot.species_regressions(ax, d["x"], d["y"], {"LM": ct.lm("y ~ mass * x", d)})
