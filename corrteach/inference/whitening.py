"""Residuals times V^(−½), the inverse of their covariance's symmetric root, without forming V."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from corrteach.arrays import Floats
from corrteach.models.results import Fit
from corrteach.solvers.pruning import Forks
from corrteach.solvers.residuals.evolved import OnTree

STEP = 1.5  # of the trapezium rule, whose relative error is about exp(−2π²/STEP)


def whitened(fit: Fit) -> Floats:
    """V^(−½)·(y − Xβ), for a Gaussian model with correlated or unequally precise rows."""
    model, estimates = fit.model, fit.estimates
    fixed = model.fixed_part(estimates.params)
    raw = (fit.responses - fixed)[0]
    if isinstance(residual := model.residual, OnTree):
        variance, kept = residual.process.steps(residual.forks, estimates.theta)
        variance = estimates.variances["sigma2"] * variance
        if residual.errors:
            variance[: len(raw), 0] += residual.errors.variances
        return _on_tree(residual.forks, variance, kept, raw)
    if not (model.random or residual.correlated):
        return raw / np.sqrt(residual.row_variances(estimates)[0])
    # The score at the mode is V⁻¹ times the residuals. Those are kept large, so that Xβ costs no digits.
    model, size = model.at(estimates), np.linalg.norm(raw)

    def precision_times(by_row: Floats) -> Floats:
        score = model.modes(fixed + size * by_row, estimates, slice(0, 1)).score
        return score[0] / (size * estimates.extras["scale"])

    return _root_times(precision_times, raw)


def _on_tree(forks: Forks, variance: Floats, kept: Floats | None, raw: Floats) -> Floats:
    """V^(−½) = ∫ √s·(V + sI)⁻¹ d(log s)/π, with a column for each s.

    Along a branch, a value keeps the share `kept` of its parent's and gains `variance`. Then s is a variance
    of measurement at the tips, and one sweep up the tree and one down solve V + sI.
    """
    tips, kept = forks.n_tips, np.ones_like(variance) if kept is None else kept
    shifts = np.exp(np.arange(np.log(variance.max()) - 50, np.log(tips * variance.sum()) + 25, STEP))
    # What the tips below each node say of its value: a precision, and that times their estimate.
    precision, weighted = np.empty((2, len(variance), len(shifts)))
    precision[:tips], weighted[:tips] = 1 / shifts, raw[:, None] / shifts
    for pair, nodes, _ in forks.steps:
        passed = kept[pair] / (1 + variance[pair] * precision[pair])
        precision[nodes] = (passed * kept[pair] * precision[pair]).sum(0)
        weighted[nodes] = (passed * weighted[pair]).sum(0)
    # An inner node's estimate blends that with its parent's. A tip gets only its parent's prediction.
    precision[:tips] = weighted[:tips] = 0
    from_above = 1 / (1 + variance * precision)
    predicted = forks.down(variance * weighted * from_above, kept * from_above)
    return (raw[:, None] - predicted) / (variance[:tips] + shifts) @ np.sqrt(shifts) * STEP / np.pi


def _root_times(multiply: Callable[[Floats], Floats], vector: Floats) -> Floats:
    """√A·vector for a positive definite A known only by its products, by Lanczos's method.

    In the orthonormal basis of vector, A·vector, A²·vector, …, A is tridiagonal, and its root is cheap.
    """
    length, rows = np.linalg.norm(vector), len(vector)
    basis, result = vector[None] / length, np.zeros(rows)
    diagonal: list[float] = []
    beside: list[float] = []
    while True:
        basis = np.pad(basis, [(0, 4 + len(basis) // 4), (0, 0)])
        for j in range(len(diagonal), len(basis) - 1):
            onward = multiply(basis[j])
            diagonal.append(basis[j] @ onward)
            # Only the last two directions need removing, but for rounding error, which soon builds up.
            for earlier in (basis[max(j - 1, 0) : j + 1], basis[: j + 1]):
                onward = onward - (earlier @ onward) @ earlier
            beside.append(float(np.linalg.norm(onward)))
            if spent := j + 1 == rows or not beside[-1] > 1e-10 * max(diagonal):
                break
            basis[j + 1] = onward / beside[-1]
        values, axes = linalg.eigh_tridiagonal(diagonal, beside[:-1])
        last, result = result, length * (axes @ (np.sqrt(np.abs(values)) * axes[0])) @ basis[: len(values)]
        if spent or np.abs(result - last).max() < 1e-3:
            return result
