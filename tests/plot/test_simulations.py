"""The drawings of power tables, simulated tests and bootstraps."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import corrteach as ct
from tests.inference.simulated_tables import grouped_table


@pytest.fixture
def ax():
    return Figure().subplots()


def study(rng, n_sims, b1, n=1):
    uniform = (np.arange(n_sims) + 0.5) / n_sims
    return {"LMM": uniform / (1 + b1), "LM": uniform / (4 + b1), "factor": np.full(n_sims, np.nan)}


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_an_inflated_method_is_faint_and_named(ax):
    ct.plot.power(ax, ct.power(study, 500, b1=[1, 0, 3]))
    assert legend(ax) == ["LMM", "LM: 20% false positives", "factor: no test", "0.05 level"]
    valid, inflated, _, level = ax.lines
    np.testing.assert_allclose(valid.get_xydata(), [[0, 0.05], [1, 0.1], [3, 0.2]])
    assert inflated.get_alpha() < 1 and valid.get_alpha() is None
    assert valid.get_color() == ct.plot.colour("LMM")
    assert level.get_ydata()[0] == 0.05
    assert len(ax.collections) == 3


def test_off_the_null_the_caller_names_the_inflated_methods(ax):
    ct.plot.power(ax, ct.power(study, 500, b1=1, n=[1, 2]), null=None, inflated=["LM"])
    assert legend(ax)[:2] == ["LMM", "LM: too many false positives"]


def test_bars_mark_inflated_methods(ax):
    ct.plot.rejection_rates(ax, ct.power(study, 500, b1=0), null=True)
    assert [text.get_text() for text in ax.texts] == ["5%", "20% (inflated)", "no test"]


def test_the_axis_of_the_bars_fits_small_rates_unless_it_must_hold_still():
    table = ct.power(study, 500, b1=0).iloc[[0, 2]]

    def end(ax, rows=table, **options):
        ct.plot.rejection_rates(ax, rows, **options)
        return ax.get_xticks()[-1]

    assert end(Figure().subplots()) == end(Figure().subplots(), table.iloc[[1]]) == 0.2
    assert end(Figure().subplots(), table.assign(upper=0.41)) == 1
    assert end(Figure().subplots(), top=0.5) == 0.5
    assert end(Figure().subplots(2, sharex=True)[0]) == 1
    ends = []
    ct.explore(b=ct.Slider(0, 1))(lambda fig, rng, b: ends.append(end(fig.subplots())))
    assert ends == [1]
    with pytest.raises(ct.InputError, match="top"):
        end(Figure().subplots(), top=20)


def test_a_grid_of_the_wrong_shape_is_refused(ax):
    table = ct.power(study, 10, b1=[0, 1], n=[1, 2])
    with pytest.raises(ct.InputError, match="one value of n in each panel"):
        ct.plot.power(ax, table)
    with pytest.raises(ct.InputError, match="b1 varies"):
        ct.plot.rejection_rates(ax, table)


def test_a_simulated_test_is_drawn_with_its_own_tail(ax):
    table = grouped_table()
    test = ct.bootstrap_test(ct.lm("y ~ w", table), ct.lm("y ~ 1", table), "w", 500, seed=1)
    ct.plot.null_distribution(ax, test)
    assert legend(ax)[:2] == [
        "500 null draws",
        f"{np.sum(np.abs(test.null) >= abs(test.statistic))} as extreme",
    ]
    assert ax.get_xlabel() == "Wald statistic of w"


def test_a_bootstrap_counts_the_draws_that_it_cannot_show(ax):
    fit = ct.glm("present ~ x", grouped_table(5, groups=2, size=6, slope=2), "binomial")
    boot = ct.bootstrap(fit, 500, seed=1)
    ct.plot.bootstrap(ax, boot, "x")
    assert "off the axis" in legend(ax)[0]
    assert legend(ax)[-1].endswith("to inf")
    with pytest.raises(ct.InputError, match="Choose from: Intercept, x"):
        ct.plot.bootstrap(ax, boot, "z")


def test_estimates_beyond_the_limits_count_in_the_mean_and_the_density(ax):
    ct.plot.sampling_distribution(ax, [0.1, 0.5, 0.9, 6.5], 1, (0, 1))
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(0.75)
    assert legend(ax) == ["truth: 1.00", "mean: 2.00"]


def test_the_spread_of_residuals_follows_the_predictor(ax):
    ct.plot.residual_spread(ax, [4, 1, 3, 2], [2, 1, -2, -1], xlabel="x", bands=2)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[1.5, 1], [3.5, 2]])


def test_methods_that_would_look_alike_get_different_colours(ax):
    names = ["LMM", "LMM with slopes", "LMM again"]
    ct.plot.power(ax, ct.power(lambda rng, n_sims, b1: dict.fromkeys(names, np.ones(n_sims)), 10, b1=[0, 1]))
    assert ax.lines[0].get_color() == ct.plot.colour("LMM")
    assert len({line.get_color() for line in ax.lines[:3]}) == 3


def test_false_positives_keep_a_short_axis_and_a_longer_bar_says_its_rate():
    table = ct.power(study, 500, b1=0)
    table.loc[table["method"] == "LM", ["power", "lower", "upper"]] = 0.6, 0.55, 0.65
    panels = []

    @ct.explore(b=ct.Slider(0, 1))
    def bars(fig, rng, b):
        panels.append(fig.subplots())
        ct.plot.rejection_rates(panels[0], table, null=True)

    assert [label.get_text() for label in panels[0].get_xticklabels()][:3] == ["0%", "5%", "10%"]
    assert panels[0].patches[1].get_width() == 0.25 and panels[0].texts[1].get_text() == "60% (inflated)"


def test_each_method_can_have_a_panel_of_its_own():
    table = ct.power(study, 500, b1=[1, 0])
    panels = ct.plot.power_panels(Figure(), table)
    assert [ax.get_title() for ax in panels] == [
        "LMM",
        "LM\n20% false positives",
        f"{table.method[2]}\nno test",
    ]
    own = table[table["method"] == "LM"].sort_values("b1")
    assert panels[1].lines[3].get_ydata().tolist() == own["power"].tolist()


def test_on_a_log_scale_one_draw_in_the_tail_shows(ax):
    ct.plot.null_distribution(ax, np.r_[np.linspace(0, 1, 4999), 10], 5, log=True)
    heights = ax.patches[1].get_data().values
    assert ax.get_yscale() == "log" and 0 < ax.get_ylim()[0] < heights.max()


def test_a_rate_within_its_own_standard_errors_of_the_level_is_not_called_inflated(ax):
    ct.plot.rejection_rates(ax, ct.power(study, 500, b1=0).assign(se=0.1), null=True)
    assert ax.texts[1].get_text() == "20%"
