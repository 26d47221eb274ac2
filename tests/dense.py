"""Likelihoods written straight from their definitions, with n × n matrices. Every solver must match these."""

import numpy as np
from scipy import optimize


def gaussian_loglik(y, X, V, reml=False):
    """The log-likelihood of y ~ N(Xβ, V) at the best β. REML is lme4's, without ½·log|X′X|."""
    inverse = np.linalg.inv(V)
    information = X.T @ inverse @ X
    residuals = y - X @ np.linalg.solve(information, X.T @ inverse @ y)
    deviance = len(y) * np.log(2 * np.pi) + np.linalg.slogdet(V)[1] + residuals @ inverse @ residuals
    if reml:
        deviance += np.linalg.slogdet(information)[1] - X.shape[1] * np.log(2 * np.pi)
    return -deviance / 2


def laplace_loglik(row_loglik, fixed, G):
    """Laplace's approximation for η = fixed + b, b ~ N(0, G), with derivatives by differences."""
    values, vectors = np.linalg.eigh(G)
    root = vectors[:, values > 1e-12] * np.sqrt(values[values > 1e-12])

    def penalised(v):
        eta = fixed + root @ v
        score = (row_loglik(eta + 1e-5) - row_loglik(eta - 1e-5)) / 2e-5
        return v @ v / 2 - row_loglik(eta).sum(), v - root.T @ score

    mode = np.zeros(root.shape[1])
    if len(mode):
        mode = optimize.minimize(penalised, mode, jac=True, method="BFGS", options={"gtol": 1e-8}).x
    eta = fixed + root @ mode
    weights = (2 * row_loglik(eta) - row_loglik(eta + 1e-3) - row_loglik(eta - 1e-3)) / 1e-6
    return -penalised(mode)[0] - np.linalg.slogdet(np.eye(len(mode)) + (root.T * weights) @ root)[1] / 2


def random_covariance(fit, table, related=None):
    """Z·Cov(u)·Z′ from reported variances and correlations. `related` has some groups' matrices, by row."""
    total = np.zeros((len(table), len(table)))

    def column(name):
        return np.ones(len(table)) if name == "1" else table[name].to_numpy(float)

    def same(group):
        if group in (related or {}):
            return related[group]
        codes = table.groupby(group.split(":")).ngroup().to_numpy()
        return codes[:, None] == codes

    variances = fit.variances.drop("residual", errors="ignore")
    for key, variance in variances.items():
        name, group = key.split("|")
        total += variance * same(group) * np.outer(column(name), column(name))
    for key, correlation in fit.correlations.dropna().items():
        names, group = key.split("|")
        first, second = names.split(",")
        covariance = correlation * np.sqrt(variances[f"{first}|{group}"] * variances[f"{second}|{group}"])
        half = covariance * same(group) * np.outer(column(first), column(second))
        total += half + half.T
    return total
