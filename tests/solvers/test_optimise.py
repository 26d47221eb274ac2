import numpy as np
import pytest
from scipy.optimize import lsq_linear

from corrteach.solvers.search.optimise import bounded_step, minimise


def bowls(count, size):
    rng = np.random.default_rng(size)
    roots = rng.normal(size=(count, size + 4, size))
    targets = rng.normal(size=(count, size + 4))
    floor = np.r_[-np.inf, np.zeros(size - 1)]
    lowest = [lsq_linear(A, b, (floor, np.inf), "bvls").x for A, b in zip(roots, targets, strict=True)]
    return roots, targets, floor, np.array(lowest)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_a_bounded_step_is_scipys_bounded_least_squares(size):
    roots, targets, floor, lowest = bowls(200, size)
    gradient, held = -np.einsum("bij,bi->bj", roots, targets), np.zeros(lowest.shape, bool)
    assert 0.2 < (lowest[:, 1:] == 0).mean() < 0.8
    assert bounded_step(gradient, roots.mT @ roots, floor, held) == pytest.approx(lowest, abs=1e-9)


def test_a_search_with_a_floor_never_looks_below_it_and_ends_on_it():
    roots, targets, floor, lowest = bowls(200, 4)

    def objective(x, sets):
        assert (x >= floor).all()
        A = roots[sets]
        left = np.einsum("bij,bj->bi", A, x) - targets[sets]
        return (left**2).sum(1) / 2, np.einsum("bij,bi->bj", A, left), A.mT @ A

    found = minimise(objective, np.full(lowest.shape, 3.0), floor=np.tile(floor, (len(lowest), 1)))
    assert found.converged.all() and found.x == pytest.approx(lowest, abs=1e-6)


def test_a_search_that_passes_its_limit_is_abandoned_and_the_others_go_on():
    lowest = np.array([[2.0], [-50.0], [50.0]])

    def objective(x, sets):
        return ((x - lowest[sets]) ** 2).sum(1), 2 * (x - lowest[sets]), np.full((len(x), 1, 1), 2.0)

    found = minimise(objective, np.zeros((3, 1)), limit=np.array([5.0]))
    assert found.x[:, 0] == pytest.approx([2, -6, 6]) and found.converged.tolist() == [True, False, False]
