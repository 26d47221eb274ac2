import numpy as np

from corrteach.solvers.search.profile import highest_point

GRID = np.linspace(-3, 3, 11)
SHAPES = [
    lambda x: -2 * (x - 0.77) ** 2,
    lambda x: np.minimum(0.05 * (x + 1.03), -0.3 * (x + 1.03)),  # a corner
    lambda x: np.maximum(-((x + 1.8) ** 2), 0.05 - (x - 1.5) ** 2),  # the grid meets only the lower peak
    lambda x: -x,
    lambda x: 0 * x,
]


def test_each_data_set_gets_the_top_of_its_own_profile():
    def profile(values, sets):
        return np.c_[[SHAPES[j](value) for value, j in zip(values, sets, strict=True)], 3 * values]

    best, wobble = highest_point(profile, GRID, len(SHAPES))
    np.testing.assert_allclose(best, [0.77, -1.03, 1.5, -3, 3], atol=0.01)
    np.testing.assert_allclose(wobble[[0, 3, 4], 0], [3 / np.sqrt(4), 0, 0])
