"""The autocorrelation and variogram of residuals, on simulated series and maps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import signal
from scipy.spatial.distance import cdist, pdist

import corrteach as ct
from tests.findings.margins import margin


def animals(rng, rho, count=10, times=20):
    noise = signal.lfilter([1], [1, -rho], rng.normal(size=(count, times + 20)))[:, 20:]
    y = (noise + rng.normal(size=(count, 1))).ravel()
    ids, t = np.divmod(np.arange(count * times), times)
    return pd.DataFrame({"id": ids, "t": t, "y": y, "count": rng.poisson(np.exp(3 + 0.5 * y))})


def plots(rng, reach, count=60, rows=1):
    places = rng.random((count, 2))
    field = np.linalg.cholesky(np.exp(-cdist(places, places) / reach)) @ rng.normal(size=count)
    table = pd.DataFrame(places, columns=["east", "north"]).assign(
        site=[f"s{i}" for i in range(count)], y=field
    )
    table = table.loc[table.index.repeat(rows)].reset_index(drop=True)
    return table.assign(y=table["y"] + 0.3 * rng.normal(size=len(table)))


SERIES = animals(np.random.default_rng(1), 0.6)
MAP = plots(np.random.default_rng(1), 0.3)


def of_series(table, time="t", by="id", **options):
    return ct.checks.autocorrelation(ct.lmm("y ~ (1|id)", table), time, by, **{"n": 19, **options})


def is_inside(result):
    return result["estimate"].between(result["lower"], result["upper"]).all()


def test_lags_are_counted_in_time_across_gaps_and_in_any_order():
    table = SERIES.sample(150, random_state=1)
    residuals = ct.lmm("y ~ (1|id)", table).resid
    wide = table.assign(r=residuals / residuals.std(ddof=0)).pivot(index="t", columns="id", values="r")
    products = [wide * wide.shift(lag) for lag in range(1, 11)]
    result = of_series(table)
    assert list(result.index) == list(range(1, 11))
    assert list(result["pairs"]) == [one.count().sum() for one in products]
    np.testing.assert_allclose(result["estimate"], [np.nanmean(one) for one in products], atol=1e-8)


@pytest.mark.parametrize(
    "spell",
    [
        lambda months: months,
        lambda months: months.dt.to_timestamp(),
        lambda months: months.dt.to_timestamp().dt.tz_localize("Europe/Oslo"),
        lambda months: months.dt.to_timestamp().dt.date,
        lambda months: months.dt.to_timestamp().astype(str),
        lambda months: months.dt.to_timestamp() - pd.Timestamp("2000-01-01"),
    ],
)
def test_dates_are_times(spell):
    table = SERIES.assign(day=spell(pd.Series(pd.period_range("2020-01", periods=20, freq="M")[SERIES["t"]])))
    for time in ("day", table["day"]):
        result = of_series(table, time)
        np.testing.assert_allclose(result["estimate"], of_series(table)["estimate"])
        assert result.index.name == "lag (days)"
        assert result.index[0] == pytest.approx(30.4, abs=0.2)


def test_columns_follow_their_rows_when_some_were_dropped_or_the_table_has_changed():
    table = SERIES.assign(y=SERIES["y"].mask(SERIES.index == 3))
    fit, expected, times = ct.lmm("y ~ (1|id)", table), of_series(table.dropna()), list(table["t"])
    backwards, table["t"] = table["t"][::-1], 0
    for time in ("t", backwards, times):
        assert ct.checks.autocorrelation(fit, time, "id", n=19).equals(expected)


def test_a_random_intercept_does_not_explain_a_series_with_memory():
    uneven = SERIES.assign(t=SERIES["t"] + np.random.default_rng(1).uniform(-0.4, 0.4, len(SERIES)))
    counts = ct.checks.autocorrelation(ct.glmm("count ~ (1|id)", SERIES, "poisson"), "t", "id", n=39)
    for result in (of_series(SERIES, n=39), of_series(uneven, n=39), counts):
        assert result["estimate"].iloc[0] > result["upper"].iloc[0]
        assert "leaves the 95% band" in repr(result)


def test_a_right_model_stays_inside_the_whole_band_and_the_pvalue_agrees():
    rng = np.random.default_rng(1)
    results = [of_series(animals(rng, 0, 5, 12), seed=rng) for _ in range(150)]
    inside = [is_inside(result) for result in results]
    assert inside == [result.pvalue > 0.05 for result in results]
    assert abs(np.mean(inside) - 0.95) < margin(0.95, 150)


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "quasipoisson"), ("cbind(count, 500 - count)", "quasibinomial"), ("share", "quasibinomial")],
)
def test_a_quasi_fit_has_a_band_too(response, family):
    table = SERIES.assign(share=SERIES["count"] / 500)
    fit = ct.glm(f"{response} ~ factor(id)", table, family)
    result, like = ct.checks.autocorrelation(fit, "t", "id"), of_series(SERIES, n=199)
    assert result.pvalue < 0.05
    assert result["upper"].mean() == pytest.approx(like["upper"].mean(), abs=0.04)


def test_species_that_the_tree_lacks_take_their_times_with_them():
    tree = ct.trees.yule_tree(20, seed=1)
    table = SERIES[:21].assign(sp=["alien", *tree.tips], t=range(21))
    fits = (ct.pgls("y ~ 1", rows, tree, species="sp", unmatched="drop") for rows in (table, table[1:]))
    pd.testing.assert_frame_equal(*(ct.checks.autocorrelation(fit, "t", n=19) for fit in fits))


def test_the_variogram_is_half_the_mean_squared_difference():
    fit = ct.lm("y ~ 1", MAP)
    result = ct.checks.variogram(fit, ["east", "north"], bins=1, cutoff=0.2, n=19)
    near = pdist(MAP[["east", "north"]]) <= 0.2
    halves = pdist(MAP[["y"]], "sqeuclidean")[near] / 2
    assert result["pairs"].item() == near.sum()
    assert result["estimate"].item() == pytest.approx(halves.mean() / MAP["y"].var(ddof=0))


def test_neighbouring_sites_show_through_their_random_effects_until_they_are_modelled():
    table = plots(np.random.default_rng(2), 0.3, rows=3)
    places = table.groupby("site")[["east", "north"]].first()
    apart = ct.lmm("y ~ (1|site)", table)
    result = ct.checks.variogram(apart, ["east", "north"], n=99)
    assert result["estimate"].iloc[0] < result["lower"].iloc[0]
    assert "were pooled" in repr(result)
    for same in (places, places.rename_axis(None), table[["east", "north"]].to_numpy()):
        assert ct.checks.variogram(apart, same, n=99).equals(result)
    related = ct.lmm("y ~ (1|site)", table, cov={"site": ct.spatial(places)})
    assert is_inside(ct.checks.variogram(related, places, n=39))


def test_a_large_map_takes_a_sample_of_pairs_at_every_distance():
    rng = np.random.default_rng(1)
    east, north = rng.random((2, 20_000))
    fit = ct.lm(
        "y ~ 1", {"y": np.sin(200 * east) + 3 * rng.normal(size=20_000), "east": east, "north": north}
    )
    tracemalloc.start()
    result = ct.checks.variogram(fit, ["east", "north"], n=19)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert result["pairs"].between(10_000, 100_000).all()
    assert result["estimate"].iloc[0] < result["lower"].iloc[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": None}, "give by='id'"),
        ({"time": "T"}, "no column 'T'"),
        ({"time": SERIES["t"].mask(SERIES.index == 7)}, "no usable value in row 7"),
        ({"time": ["03/04/2020"] * 200}, "pd.to_datetime"),
        ({"time": SERIES["t"] + 20200101}, "looks like dates"),
        ({"time": SERIES["t"] + 20200101.0}, "looks like dates"),  # as a column with a gap has them
        ({"time": (SERIES["t"] + 20200101).astype(str)}, "looks like dates"),
        ({"time": [1, 2]}, "each of the 200 rows"),
        ({"time": "id"}, "too few times"),
        ({"step": 0.01}, "too few times"),
        ({"step": 0}, "more than 0"),
        ({"lags": 1000}, "at most 50"),
        ({"n": 10}, "at least 19 refits"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ct.InputError, match=words):
        of_series(SERIES, **options)


def test_refusals_of_maps():
    with pytest.raises(ct.InputError, match="leaves nothing to check"):
        ct.checks.variogram(ct.lm("y ~ site", pd.concat([MAP, MAP.assign(y=1.0)])), ["east", "north"])
    with pytest.raises(ct.InputError, match="lacks some of the fit's rows or sites"):
        ct.checks.variogram(ct.lm("y ~ 1", MAP), MAP.set_index("site")[["east", "north"]][1:])
    with pytest.raises(ct.InputError, match="too few places"):
        ct.checks.variogram(ct.lm("y ~ 1", MAP), np.zeros((60, 2)))


def test_the_figures_mark_the_points_outside_the_band():
    series, places = of_series(SERIES), ct.checks.variogram(ct.lm("y ~ 1", MAP), ["east", "north"], n=39)
    for draw, result in ((ct.plot.autocorrelation, series), (ct.plot.variogram, places)):
        draw(ax := Figure().subplots(), result)
        outside = result["estimate"][~result["estimate"].between(result["lower"], result["upper"])]
        assert len(outside)
        np.testing.assert_array_equal(ax.lines[-1].get_xydata(), outside.reset_index())
    with pytest.raises(ct.InputError, match=r"result of ct\.checks\.variogram"):
        ct.plot.variogram(ax, series)
