import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import corrteach as ct

D = pd.DataFrame({"y": [0.9, np.nan, -0.4, 0.2, 1.6], "v": [0.04, 1, 0.09, 0.01, 0.25], "x": [1, 2, 3, 4, 6]})
D["study"] = ["Ash", "Birch", "Cedar", "$Dogwood$", "Elm"]


def test_forest_names_the_rows_used_in_order_of_size():
    ax, fit = Figure().subplots(), ct.meta("y ~ 1", D, vi="v")
    ct.plot.forest(ax, fit, D.study)
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "Cedar",
        "$Dogwood$",
        "Ash",
        "Elm",
        "Overall",
    ]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 0], [-0.988, 0.188], atol=1e-3)
    np.testing.assert_allclose(
        ax.patches[0].get_xy()[[0, 2], 0], ct.intervals(fit).iloc[0][["lower", "upper"]]
    )
    with pytest.raises(ct.InputError, match="4 rows"):
        ct.plot.forest(ax, fit, ["one"])


def test_funnel_shows_residuals_if_there_are_moderators():
    ax, fit = Figure().subplots(), ct.meta("y ~ x", D, vi="v")
    ct.plot.funnel(ax, fit)
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), np.c_[fit.resid, [0.2, 0.3, 0.1, 0.5]])
    assert ax.lines[1].get_xdata()[0] == pytest.approx(1.96 * np.sqrt(fit.variances["residual"]), rel=1e-4)
    assert ax.yaxis_inverted()
    with pytest.raises(ct.InputError, match="ct.meta"):
        ct.plot.funnel(ax, ct.lm("y ~ x", D))


def test_traces_and_autocorrelation_have_a_line_for_each_chain():
    posterior = ct.posterior(ct.meta("y ~ 1", D, vi="v"), 1, draws=30, chains=3)
    _, panel = ct.plot.traces(Figure(), posterior)
    np.testing.assert_array_equal(panel.lines[2].get_ydata()[-30:], posterior.draws["residual"][2])
    (panel,) = ct.plot.autocorrelation(Figure(), posterior, "residual", lags=5)
    assert [line.get_ydata()[0] for line in panel.lines[1:]] == pytest.approx([1, 1, 1])


def test_the_drawings_of_the_brain_chapter():
    d, _ = ct.datasets.brains(rows=2)
    d["between"] = d.groupby("species").mass.transform("mean")
    fit = ct.lm("brain ~ between + within + sex", d.assign(within=d.mass - d.between))
    scatter, slopes, dots = Figure().subplots(1, 3)
    ct.plot.slopes_within(scatter, d, fit)
    run, rise = np.diff(scatter.collections[1].get_segments()[0], axis=0)[0]
    assert rise / run == pytest.approx(fit.params["within"])
    ct.plot.slope_intervals(slopes, fit.conf_int()[1:], [0.005, 0])
    np.testing.assert_allclose(slopes.collections[-1].get_offsets()[:, 0], fit.params[1:])
    ct.plot.estimate_dots(dots, D[["v", "x"]], {"x": 3, "v": 1})
    assert [bar[0, 1] for bar in dots.collections[1].get_segments()] == [1, 3]
    ct.plot.grid_maps(fig := Figure(), {"low": [0, 1, 2, 3], "high": [4, 5, 6, 7]}, "Slope")
    assert [ax.images[0].get_clim() for ax in fig.axes] == [(0, 7), (0, 7)]
    ct.plot.grid_maps(fig := Figure(), {"weights": [-1, 0, 1, 3]}, "Weight", signed=True)
    assert fig.axes[0].images[0].get_clim() == (-3, 3)
