import numpy as np
import pytest

import corrteach as ct
from tests.bench.workloads import community

FORMULA = "present ~ 1 + (1|sp__) + (1|site) + (1|sp__@site)"


def test_a_runaway_is_judged_by_all_the_variance_of_a_row_and_has_no_test():
    rng = np.random.default_rng(8)
    d, tree = community(rng, 200).values()
    fit = ct.pglmm(FORMULA, d, {"sp": tree}, "binomial")
    variances = dict.fromkeys(fit.variances.index, 0.5)
    rare = fit.refit(fit.simulate(80, params={"Intercept": -3.5}, variances=variances, seed=rng))
    matrix = ct.vcv(tree).to_numpy()
    diagonal = matrix[0, 0] / np.linalg.det(matrix) ** (1 / len(matrix))
    of_a_row = rare.variances @ [diagonal if "__" in key else 1 for key in fit.variances.index]
    assert rare.row_variances.sum(axis=1).to_numpy() == pytest.approx(of_a_row.to_numpy())
    ran_away = of_a_row > 100
    assert ran_away.any() and not rare.converged[ran_away].any() and rare.pvalues[ran_away].isna().all().all()
    assert rare.converged[~ran_away & ~rare.separated].all()
