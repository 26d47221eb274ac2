"""Simulated counts of eye flukes in sticklebacks."""

import numpy as np
import pandas as pd

from corrteach.arguments import generator
from corrteach.arrays import Seed

TREATMENTS = np.array(["Control", "Uninfected", "Infected LG", "Infected HG"])
MEANS = np.array([6.18, 4.50, 5.07, 10.60])
FAMILY_SD, K = 0.305, 4.80
# Fish of each treatment (rows) in each family (columns).
FISH = np.array([[22, 0, 14, 13, 10, 13], [9, 10, 8, 6, 5, 6], [6, 7, 6, 1, 3, 4], [18, 7, 21, 12, 11, 9]])
PICKED_SEED = 149699


def sticklebacks(seed: Seed = None) -> pd.DataFrame:
    """A simulated experiment: eye flukes in 221 sticklebacks, some of which already carry a tapeworm.

    ``Treatment`` is Control (never exposed to the tapeworm), Uninfected (exposed, but it did not take), or
    Infected LG or HG (with a worm from a population of low or high growth). ``Fish_family`` numbers six
    families, and ``Diplo_intensity`` counts the flukes. Counts are negative binomial (k = 4.80) about::

        treatment mean × exp(u[Fish_family] − 0.305²/2),    u ~ Normal(0, 0.305²)

    The design, the column names and the parameters are those of the laboratory experiment of Benesh and Kalbe
    (2016), *Journal of Animal Ecology* 85: 1004–1013.

    Without ``seed`` you get the course's table, picked from many draws because its analyses come out
    much as those of the real fish do. A ``seed`` gives new families and new counts.
    """
    rng = generator(PICKED_SEED if seed is None else seed)
    treatment, family = np.repeat(np.indices(FISH.shape, dtype="int64").reshape(2, -1), FISH.ravel(), axis=1)
    effects = rng.normal(-(FAMILY_SD**2) / 2, FAMILY_SD, len(FISH[0]))
    rates = MEANS[treatment] * np.exp(effects[family]) * rng.gamma(K, 1 / K, len(family))
    columns = {
        "Treatment": TREATMENTS[treatment],
        "Fish_family": family + 1,
        "Diplo_intensity": rng.poisson(rates),
    }
    return pd.DataFrame(columns).iloc[rng.permutation(len(family))].reset_index(drop=True)
