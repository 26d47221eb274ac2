import numpy as np
import pytest

from corrteach.solvers.linalg import invert, log_product


@pytest.mark.parametrize("size", [1, 2, 3, 12])
@pytest.mark.parametrize("count", [1, 5, 400])
def test_a_stack_is_inverted_as_numpy_would_and_a_bad_matrix_spoils_no_other(size, count):
    roots = np.random.default_rng(size).normal(size=(count, size, size + 3))
    matrices = roots @ roots.mT
    expected, logdets = np.linalg.inv(matrices), np.linalg.slogdet(matrices)[1]
    matrices[0] *= -1  # its determinant is still positive if the size is even
    with np.errstate(all="ignore"):
        inverse, logdet = invert(matrices)
    assert np.isnan(logdet[0])
    assert inverse[1:] == pytest.approx(expected[1:]) and logdet[1:] == pytest.approx(logdets[1:])


@pytest.mark.parametrize("power", [0.01, -0.01, 7.3, -7.3, 30, -30])
def test_a_log_product_survives_overflow_and_underflow(power):
    logs = power * np.random.default_rng(1).uniform(0.9, 1.1, (5, 100))
    np.testing.assert_allclose(log_product(np.exp(logs)), logs.sum(1), rtol=1e-12)
