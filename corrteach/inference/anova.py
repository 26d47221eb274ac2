"""Type II tests: each term against the model with every other term that does not contain it."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg, special

from corrteach.arguments import choose
from corrteach.arrays import Floats
from corrteach.design import FixedTerm
from corrteach.errors import InputError
from corrteach.inference.tables import Table, check_fit
from corrteach.models.base.estimates import Estimates
from corrteach.models.base.family import FamilyModel
from corrteach.models.glm import FirthModel
from corrteach.models.lmm import LinearMixedModel
from corrteach.models.prediction import contrast_df
from corrteach.models.results import Fit


class TermTests(Table):
    shows_index_names = False  # the rows are plainly terms


def anova(fit: Fit, test: str | None = None) -> pd.DataFrame:
    """A test of each fixed term, with columns `statistic`, `df`, `pvalue`, and `df_denominator` for F-tests.

    Gaussian models get F-tests (with Satterthwaite's or Kenward and Roger's df in `lmm`); GLMs and GLMMs get
    likelihood ratio χ², divided by the dispersion if there is one. `test="wald"` or `"lrt"` overrides that.
    """
    check_fit(fit, "anova", "To compare two models, or refits, use lrt.")
    if isinstance(test, Fit):
        raise InputError("anova tests the terms of one model. To compare two, use lrt(full, reduced).")
    model = fit.model
    has_kernel = "kernel" in fit.estimates.extras or not model.no_likelihood
    test = choose(
        "test", test or ("lrt" if isinstance(model, FamilyModel) and has_kernel else "wald"), ["wald", "lrt"]
    )
    if test == "lrt" and not has_kernel:
        raise InputError(f'{model.no_likelihood} Use test="wald".')
    terms = model.design.terms
    tested = {
        term: [other for other in terms if term.variables < other.variables]
        for term in terms
        if term.variables
    }
    if not tested:
        raise InputError(f"{fit.formula} has no term to test besides the intercept.")
    rows = (
        _likelihood_ratios(fit, tested) if test == "lrt" else [_wald(fit, *pair) for pair in tested.items()]
    )
    return TermTests(rows, pd.Index([term.name for term in tested], name="term"))


def _likelihood_ratios(fit: Fit, tested: dict[FixedTerm, list[FixedTerm]]) -> list[dict[str, float]]:
    model, y = fit.model.by_ml(), fit.responses
    design = model.design
    scaled = "kernel" in fit.estimates.extras and "dispersion" in fit.estimates.theta  # quasi and gamma GLMs

    @cache
    def likelihood_without(*dropped: FixedTerm) -> float:
        smaller = design.keeping([term.name for term in design.terms if term not in dropped])
        if isinstance(model, FirthModel):
            with np.errstate(all="ignore"):
                return model.restricted(y, slice(0, 1), np.isin(design.columns, smaller.columns)).penalised[0]
        refit = model.with_design(smaller).estimate(y, matrices=False)
        llf = refit.extras["kernel"] if scaled else refit.llf
        return llf[0] if refit.converged[0] else np.nan

    dispersion = fit.estimates.theta["dispersion"][0] if scaled else 1.0
    rows = []
    for term, containing in tested.items():
        gain = 2 * (likelihood_without(*containing) - likelihood_without(term, *containing)) / dispersion
        statistic, df = np.maximum(gain, 0), term.columns.stop - term.columns.start
        rows.append({"statistic": statistic, "df": df, "pvalue": special.chdtrc(df, statistic)})
    return rows


def _contrasts(fit: Fit, term: FixedTerm, containing: list[FixedTerm]) -> Floats:
    """The term's effects averaged over the terms that contain it, as rows that multiply the coefficients.

    They are the term's rows of a triangular factor of the information, with the other terms eliminated
    first. That is the hypothesis of R's car::Anova.
    """
    every = np.arange(len(fit.model.design.columns))
    columns = np.concatenate([every[one.columns] for one in (term, *containing)])
    covariance = fit.estimates.matrices["covariance"][0]
    factor = np.linalg.cholesky(np.linalg.inv(covariance[np.ix_(columns, columns)])).T
    contrasts = np.zeros((len(every[term.columns]), len(every)))
    contrasts[:, columns] = (factor / np.diag(factor)[:, None])[: len(contrasts)]
    return contrasts


def _wald(fit: Fit, term: FixedTerm, containing: list[FixedTerm]) -> dict[str, float]:
    estimates, contrasts = fit.estimates, _contrasts(fit, term, containing)
    covariance = estimates.matrices["covariance"][0]
    variances, axes = np.linalg.eigh(contrasts @ covariance @ contrasts.T)
    contrasts, df = axes.T @ contrasts, len(contrasts)
    chi_squared = float(((contrasts @ estimates.params[0]) ** 2 / variances).sum())
    if np.isinf(estimates.df).all():
        return {"statistic": chi_squared, "df": df, "pvalue": special.chdtrc(df, chi_squared)}
    kenward_roger = isinstance(fit.model, LinearMixedModel) and fit.model.ddf == "kenward-roger" and df > 1
    denominator, scale = (
        _kenward_roger(estimates, contrasts) if kenward_roger else (_pooled(estimates, contrasts), 1)
    )
    statistic = scale * chi_squared / df
    pvalue = special.fdtrc(df, denominator, statistic)
    return {"statistic": statistic, "df": df, "df_denominator": denominator, "pvalue": pvalue}


def _pooled(estimates: Estimates, contrasts: Floats) -> float:
    """The df of the F distribution with the mean of these independent t² (Fai and Cornelius 1996)."""
    each = contrast_df(estimates, contrasts)
    if np.ptp(each) < 1e-8:
        return float(each.mean())
    mean = (each / (each - 2)).mean() if (each > 2).all() else np.inf
    return float(2 / (1 - 1 / mean))


def _kenward_roger(estimates: Estimates, contrasts: Floats) -> tuple[float, float]:
    """The denominator df, and the factor that scales F (Kenward and Roger 1997, section 4)."""
    size = len(contrasts)
    root = np.linalg.cholesky(contrasts @ estimates.matrices["plain"][0] @ contrasts.T)
    white = linalg.solve_triangular(root, contrasts, lower=True)
    wobble = white @ estimates.matrices["wobble"][0] @ white.T
    a1, a2 = (np.trace(wobble, axis1=1, axis2=2) ** 2).sum(), (wobble**2).sum()
    b = (a1 + 6 * a2) / (2 * size)
    g = ((size + 1) * a1 - (size + 4) * a2) / ((size + 2) * a2)
    c1, c2, c3 = np.array([g, size - g, size + 2 - g]) / (3 * size + 2 * (1 - g))
    mean = 1 / (1 - a2 / size)
    variance = 2 / size * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
    df = 4 + (size + 2) / (size * variance / (2 * mean**2) - 1)
    return df, df / (mean * (df - 2))
