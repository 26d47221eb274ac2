"""A fitted model, and the same model refitted to many data sets. They have the same attributes."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, wraps
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from corrteach import printing
from corrteach.arguments import check_count, checked_level
from corrteach.arrays import Floats, Seed
from corrteach.errors import InputError
from corrteach.models import prediction, report, shares, simulation
from corrteach.models.from_r import Fitting, explains_arguments
from corrteach.models.hypotheses.term_tests import Tests
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.models.parts.responses import check_response, check_varies
from corrteach.solvers.families.family import Family
from corrteach.solvers.linalg import one_blas_thread

Overrides = Mapping[str, ArrayLike] | None
KEPT_COVARIANCES = 200_000  # entries, for all the refits together; with them, `anova` need not fit again


@lru_cache
def _index(names: tuple[str, ...]) -> pd.Index:
    """Making an Index of text is a tenth of a small fit. Hand out views, since its name can be changed."""
    return pd.Index(names)


class Results(printing.Printed):
    """In a `Fit`, each attribute is a number or a Series. In `Refits` it has one row for each data set."""

    def __init__(self, model: Model, estimates: Estimates, responses: Floats | None) -> None:
        self.model, self.estimates, self._responses = model, estimates, responses
        if responses is not None:  # fitted values and predictions are worked out from them later
            self._responses = responses.view()
            self._responses.flags.writeable = False

    @abstractmethod
    def each(self, values: np.ndarray) -> Any:
        """One value for each data set."""

    @abstractmethod
    def _labelled(self, values: Floats, labels: Sequence[Any] | pd.Index) -> Any:
        """Several values for each data set."""

    @property
    def responses(self) -> Floats:
        """The responses fitted, (data sets, rows)."""
        if self._responses is None:
            raise InputError("These refits did not keep their responses. Use fit.refit(fit.simulate(n)).")
        return self._responses

    @property
    def formula(self) -> str:
        return self.model.design.formula

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.model.design.y)

    @property
    def n_parameters(self) -> int:
        """How many parameters were estimated, variances included."""
        return self.model.n_parameters(self.estimates)

    @property
    def params(self) -> Any:
        """The estimated coefficients."""
        return self._by_coefficient(self.estimates.params)

    @property
    def bse(self) -> Any:
        """Their standard errors."""
        return self._by_coefficient(self.estimates.bse)

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error: t, or z; NaN where the fit did not converge."""
        ratios = self.estimates.params / self.estimates.bse
        return self._by_coefficient(np.where(self.estimates.converged[:, None], ratios, np.nan))

    @property
    def df(self) -> Any:
        """The degrees of freedom of each test; infinite for a z-test."""
        return self._by_coefficient(self.estimates.df)

    @property
    def pvalues(self) -> Any:
        """Two-sided P-values for each coefficient being zero; NaN where the fit did not converge."""
        return self._by_coefficient(self.estimates.pvalues)

    @property
    def llf(self) -> Any:
        """The maximised log-likelihood (the restricted one for REML); NaN if the model has none."""
        return self.each(self.estimates.llf)

    @property
    def aic(self) -> Any:
        """−2·llf + 2·parameters."""
        return self.each(-2 * self.estimates.llf + 2 * self.n_parameters)

    @property
    def bic(self) -> Any:
        """−2·llf + log(rows)·parameters."""
        return self.each(-2 * self.estimates.llf + np.log(self.nobs) * self.n_parameters)

    @property
    def variances(self) -> Any:
        """Variances of the random terms, such as "1|g" and "x|g", and of the "residual"."""
        return self._by_name(self.estimates.variances)

    @property
    def row_variances(self) -> Any:
        """What each of `variances` adds to a row. They differ where a matrix's diagonal is not 1."""
        if not (self.model.random.rates or self.model.random.trees):
            return self._by_name(self.model.random.per_row(self.estimates.variances))
        every = np.empty((len(self.estimates.llf), 0))
        settled = self.model.settled(every, self.estimates, slice(0, len(every)))
        each = [model.random.per_row(one.variances) for model, (_, one, _) in settled]
        return self._by_name({key: np.concatenate([one[key] for one in each]) for key in each[0]})

    @property
    def correlations(self) -> Any:
        """Correlations between random effects of one group, such as "1,x|g"."""
        return self._by_name(self.estimates.correlations)

    @property
    def theta(self) -> Any:
        """Other parameters, such as "dispersion", "k", "lambda" and "alpha"."""
        return self._by_name(self.estimates.theta)

    @property
    def converged(self) -> Any:
        """Whether the search found the optimum."""
        return self.each(self.estimates.converged)

    @property
    def at_boundary(self) -> Any:
        """Whether a parameter is at the end of its range, as a variance of zero is."""
        return self.each(self.estimates.at_boundary)

    @property
    def separated(self) -> Any:
        """Whether the predictors predict some rows perfectly, so that only a penalty keeps them finite."""
        return self.each(self.estimates.separated)

    @property
    def fittedvalues(self) -> Any:
        """The fitted mean of each row, random effects included; a probability for binomial data."""
        return self._labelled(self._fitted, self.model.design.index)

    @property
    def resid(self) -> Any:
        """Observed minus fitted values."""
        return self._labelled(self.model.observed(self.responses) - self._fitted, self.model.design.index)

    @property
    def random_effects(self) -> dict[str, Any]:
        """The conditional modes (BLUPs) of the random effects by level, keyed as `variances` is."""
        levels = self.model.random.levels
        parts = self._in_batches(self.model.random_effects) if levels else []
        return {
            key: self._labelled(np.concatenate([part[key] for part in parts]), labels)
            for key, labels in levels.items()
        }

    @property
    def qe(self) -> Any:
        """In a meta-analysis, Cochran's Q: the squared residuals over their sampling variances."""
        return self.each(self._of_meta("qe"))

    @property
    def qe_df(self) -> int:
        return self.nobs - len(self.model.design.columns)

    @property
    def qe_pvalue(self) -> Any:
        """The test that sampling error explains all that the predictors do not."""
        return self.each(special.chdtrc(self.qe_df, self._of_meta("qe")))

    @property
    def qm(self) -> Any:
        """In a meta-analysis, the Wald χ² of all coefficients but the intercept; of that, if it is alone."""
        return self.each(self._of_meta("qm"))

    @property
    def qm_df(self) -> int:
        return max(1, sum(column != "Intercept" for column in self.model.design.columns))

    @property
    def qm_pvalue(self) -> Any:
        return self.each(special.chdtrc(self.qm_df, self._of_meta("qm")))

    @property
    def i2(self) -> Any:
        """I²: each variance as a share of their sum plus a typical sampling variance, and the "total"."""
        typical, variances = self._of_meta("typical"), self._shared_out("I²")
        shares = variances / (variances.sum(1) + typical)[:, None]
        return self._labelled(np.c_[shares, shares.sum(1)], [*self.estimates.variances, "total"])

    def heritability(self, term: str | None = None, *, level: float = 0.95) -> Any:
        """h², the share of the estimated variances that is due to relatives, with a profile interval.

        Sampling variance is left out of the total. `term` names another variance, as in `"1|species"`.
        """
        variances = self._shared_out("h²")
        chosen = shares.chosen_variance(self.model, self.estimates, term)
        limits = shares.limits(self.model, self.responses, self.estimates, chosen, checked_level(level))
        with np.errstate(invalid="ignore"):
            estimate = variances[:, list(self.estimates.variances).index(chosen)] / variances.sum(1)
        return self._labelled(np.c_[estimate, limits], ["estimate", "lower", "upper"])

    def refit(
        self, responses: ArrayLike, data: Overrides = None, trees: Sequence[Any] | None = None
    ) -> "Refits":
        """Fit the model to each row of `responses` (data sets, rows), all in one computation.

        `data={"x": X}` replaces a numeric predictor, by one vector or by one for each data set. `trees` gives
        each data set a tree of its own. A Series, or a DataFrame's columns, are matched to the rows by label.
        Weights and sampling variances stay as they were, even if their column is a predictor too.
        """
        model = simulation.with_inputs(self.model, data, trees)
        y = simulation.checked_responses(model, responses)
        are_few = len(y) * len(model.design.columns) ** 2 <= KEPT_COVARIANCES
        return Refits(model, model.estimate(y, matrices=are_few), y)

    def _of_meta(self, name: str) -> Floats:
        if name not in self.estimates.extras:
            raise AttributeError(f"Only a meta-analysis has Q and I²; this is a {self.model.title}.")
        return self.estimates.extras[name]

    def _shared_out(self, what: str) -> Floats:
        shares.check_one_total(self.model, what)
        return np.array(self.row_variances, ndmin=2)

    def _limits(self, level: float, alpha: float | None) -> tuple[Floats, Floats]:
        level = checked_level(level, alpha)
        return self.model.limits(lambda: self.responses, self.estimates, level)

    def _by_coefficient(self, values: Floats) -> Any:
        return self._labelled(values, self._coefficients)

    def _by_name(self, values: Mapping[str, Floats]) -> Any:
        table = np.reshape(list(values.values()), (len(values), len(self.estimates.llf))).T
        return self._labelled(table, _index(tuple(values)).view())

    def _in_batches(self, compute: Callable[[Floats, Estimates, slice], Any]) -> list[Any]:
        y = self.responses
        with one_blas_thread(), np.errstate(all="ignore"):
            return [compute(y[sets], self.estimates.take(sets), sets) for sets in self.model.batches(len(y))]

    @property
    def _coefficients(self) -> pd.Index:
        return _index(tuple(self.model.design.columns)).view()

    @cached_property
    def _fitted(self) -> Floats:
        return self._at_modes(lambda family, eta: family.mean(eta))

    def _at_modes(self, compute: Callable[[Family, Floats], Floats]) -> Floats:
        """Something of each data set's family and linear predictor, random effects included."""

        def of_batch(y: Floats, estimates: Estimates, sets: slice) -> Floats:
            eta = self.model.fixed_part(estimates.params, sets) + self.model.random_values(y, estimates, sets)
            return compute(self.model.family_at(estimates, sets), eta)

        return np.concatenate(self._in_batches(of_batch))


class Fit(Results):
    """A model fitted to one table. It prints as a summary."""

    call: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]] | None = None  # see `repeatable`

    @classmethod
    def of(cls, model: Model) -> Self:
        """Fit a model to the response of its own design: a batch of one."""
        design = model.design
        y = design.y[None]
        check_response(design, model.family, model.residual, y)
        check_varies(design)
        estimates = model.estimate(y, matrices=True)
        if not (np.isfinite(estimates.bse).all() or estimates.separated[0]):
            raise InputError(
                f"The model leaves no variation in {design.response} to estimate standard errors from: it "
                "fits the data exactly, or the data hold too little to fit it. Check that no predictor is "
                "a copy of the response, or simplify the formula."
            )
        return cls(model, estimates, y)

    @property
    def health(self) -> list[str]:
        """Sentences on failure to converge, separation or a parameter at a bound; none for a sound fit."""
        return report.health(self.model, self.estimates)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the estimated coefficients."""
        return pd.DataFrame(
            self.estimates.matrices["covariance"][0], self._coefficients, self._coefficients, copy=True
        )

    def conf_int(self, alpha: float | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals that match the P-values; `alpha=0.1` and `level=0.9` say the same."""
        lower, upper = self._limits(level, alpha)
        return pd.DataFrame({"lower": lower[0], "upper": upper[0]}, self._coefficients)

    def predict(
        self,
        new: Any = None,
        *,
        random: bool | str | None = None,
        scale: str = "response",
        interval: str | None = None,
        level: float = 0.95,
    ) -> Any:
        """Predicted means for the rows of `new`, or for the rows fitted.

        `random=True` predicts for the groups named in each row, `False` for a typical group (random effects
        of zero), and `"average"` averages the mean over groups. By default it is True if `new` has grouping
        columns. `scale="link"` gives the linear predictor. `interval="confidence"` gives a table with a band
        for the mean; `"prediction"` gives one for a new observation of a Gaussian model.

        With `correlation=`, rows that give a time or a place are forecast from their neighbours, unless
        `random` is False, or "groups" for the groups' effects alone. So is a species or a place that was not
        measured, if the tree, matrix or coordinates of `pgls` or `cov=` have it.
        """
        return prediction.predict(self.model, self.estimates, new, random, scale, interval, level)

    def simulate(
        self,
        n: int = 1,
        params: Overrides = None,
        variances: Overrides = None,
        theta: Overrides = None,
        seed: Seed = None,
        *,
        correlations: Overrides = None,
        data: Overrides = None,
        trees: Sequence[Any] | None = None,
    ) -> Floats:
        """`n` new responses (n, rows) from the fitted model, with new random effects in each.

        The dictionaries replace estimates by name, as in `params={"WIND": 0}`. `data` and `trees` are as in
        `refit`. The response is as modelled: after any transform, and the successes for `cbind`.
        """
        count = check_count("The number of data sets", n, 1)
        changes = {"params": params, "variances": variances, "theta": theta, "correlations": correlations}
        return simulation.simulate(
            simulation.with_inputs(self.model, data, trees), self.estimates, count, changes, seed
        )

    def on_table(self, table: Any) -> "Fit":
        """The same model, with the same options, fitted to another table."""
        if self.call is None:
            raise InputError("This fit cannot be repeated on another table. Call its model on that table.")
        model, arguments, options = self.call
        return model(self.formula, table, *arguments, **options)

    def summary(self) -> printing.Report:
        """What printing the fit shows, with every coefficient."""
        return report.of_fit(self.model, self.estimates, self._surer, shorten=False)

    def _report(self) -> printing.Report:
        return report.of_fit(self.model, self.estimates, self._surer, shorten=True)

    @cached_property
    def _surer(self) -> dict[str, float] | None:
        return Tests(self.model, self.responses, self.estimates).beside_wald()

    def each(self, values: np.ndarray) -> Any:
        return values[0].item()

    def _labelled(self, values: Floats, labels: Sequence[Any] | pd.Index) -> pd.Series:
        return pd.Series(values[0], labels, copy=True)


def repeatable(model: Fitting) -> Fitting:
    """A model function whose fits remember their options, so that a larger study can be planned from one."""

    @explains_arguments
    @wraps(model)
    def fitting(formula: str, data: Any, *arguments: Any, **options: Any) -> Any:
        fit = model(formula, data, *arguments, **options)
        fit.call = fitting, arguments, options
        return fit

    return cast(Fitting, fitting)


class Refits(Results):
    """One model fitted to many data sets. It prints as a summary, with the number that failed."""

    def __len__(self) -> int:
        return len(self.estimates.llf)

    @property
    def n_failed(self) -> int:
        return int((~self.estimates.converged).sum())

    def conf_int(self, alpha: float | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Each data set's intervals: `["lower"]` and `["upper"]` have a column for each coefficient."""
        limits = map(self._by_coefficient, self._limits(level, alpha))
        return pd.concat(dict(zip(("lower", "upper"), limits, strict=True)), axis=1)

    def predict(
        self, new: Any = None, *, random: bool | str | None = None, scale: str = "response"
    ) -> pd.DataFrame:
        """Each data set's predicted means, with a column for each row of `new`. Options are as in a fit."""
        return prediction.predict_each(self.model, self.estimates, lambda: self.responses, new, random, scale)

    def simulate(
        self,
        *,
        params: Overrides = None,
        variances: Overrides = None,
        theta: Overrides = None,
        correlations: Overrides = None,
        seed: Seed = None,
    ) -> Floats:
        """One new response from each refit, at its own estimates; NaN for a refit that has none."""
        changes = {"params": params, "variances": variances, "theta": theta, "correlations": correlations}
        return simulation.simulate(self.model, self.estimates, len(self), changes, seed)

    def _report(self) -> printing.Report:
        return report.of_refits(self.model, self.estimates)

    def each(self, values: np.ndarray) -> np.ndarray:
        return values.copy()

    def _labelled(self, values: Floats, labels: Sequence[Any] | pd.Index) -> pd.DataFrame:
        return pd.DataFrame(values, columns=labels, copy=True)


def expected_zeros(fits: Results) -> Floats:
    """Σ P(y = 0) for each data set, given its random effects."""
    weights = 1 if fits.model.residual.weights is None else fits.model.residual.weights

    def expected(family: Family, eta: Floats) -> Floats:
        zero = np.zeros(eta.shape)
        return np.exp(weights * (family.kernel(eta, zero) + family.constants(zero))).sum(1)

    return fits._at_modes(expected)


def pearson(fits: Results) -> Floats:
    """Each residual over the standard deviation that the family gives its mean, as (data sets, rows)."""
    model = fits.model
    mean = np.atleast_2d(fits.fittedvalues.to_numpy())
    weights = 1 if model.residual.weights is None else model.residual.weights
    return model.family_at(fits.estimates).pearson(mean, fits.responses) * np.sqrt(weights)
