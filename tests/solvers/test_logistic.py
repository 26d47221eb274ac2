import numpy as np
import pytest
from scipy import special

from corrteach.solvers.families.binomial import Logistic
from corrteach.solvers.families.family import LOGIT


@pytest.mark.parametrize("rows", [1, 30, 5000])
@pytest.mark.parametrize("spread", [0, 1, 400])
@pytest.mark.parametrize("shares", [False, True])
def test_one_exponential_gives_the_likelihood_and_its_derivatives(rows, spread, shares):
    rng = np.random.default_rng(1)
    eta = rng.normal(0, spread, (4, rows))
    y = rng.random(eta.shape) if shares else rng.integers(0, 2, eta.shape).astype(float)
    kernel, score, weight = Logistic(LOGIT).evaluate(eta, y)
    by_row = y * special.log_expit(eta) + (1 - y) * special.log_expit(-eta)
    np.testing.assert_allclose(kernel, by_row.sum(1), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(score, y - special.expit(eta), atol=1e-15)
    np.testing.assert_allclose(weight, special.expit(eta) * special.expit(-eta), atol=1e-15)
