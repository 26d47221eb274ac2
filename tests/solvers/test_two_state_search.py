"""The search with several slopes, on data whose likelihood has many peaks."""

import numpy as np
import pytest

import corrteach as ct
from tests.bench.peaks import CASES
from tests.bench.workloads import species

NAMES = species(np.random.default_rng(0), 50)
FIT = ct.plog("present ~ x + y", NAMES["d"], NAMES["tree"], "sp")
RARE = FIT.simulate(30, params={"Intercept": -2, "x": 0.3, "y": 0.3}, theta={"alpha": 0.3}, seed=1)
RARE = RARE[RARE.any(1)]


def test_no_random_start_finds_a_higher_peak():
    assert (CASES["plog, two predictors"].shortfalls(np.random.default_rng(0), 100, starts=4) < 1e-3).all()


def test_a_batch_reaches_the_peaks_of_single_fits_in_any_row_order_and_units():
    batch = FIT.model.estimate(RARE, matrices=False)
    for seed, present in enumerate(RARE):
        d = NAMES["d"].assign(present=present, x=lambda d: 5 - 100 * d.x).sample(frac=1, random_state=seed)
        single = ct.plog("present ~ x + y", d, NAMES["tree"], "sp")
        assert single.params.to_numpy()[1:] * [-100, 1] == pytest.approx(batch.params[seed, 1:], abs=5e-3)
