"""The one kind of model: link(mean) = Xβ + Zu, with rows that vary around their means.

design      y, X, and the groups of Z
family      the distribution and the link
random      how the effects u are distributed
residual    how the rows vary around their means, and whether together
method      how it is all estimated
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import iadd
from typing import Any, Self

import numpy as np
from scipy import special

from corrteach.arrays import Floats, Ints
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.random_effects import RandomEffects
from corrteach.models.parts.species import stacked_forks
from corrteach.solvers.covariance import choose_covariance
from corrteach.solvers.covariance.protocol import Covariance, Modes
from corrteach.solvers.families.continuous import NORMAL
from corrteach.solvers.families.family import Family, Link
from corrteach.solvers.fixed_effects import Predictors, absorbing_predictors
from corrteach.solvers.likelihood.laplace import find_mode
from corrteach.solvers.linalg import Sets, one_blas_thread, take, times
from corrteach.solvers.parameters import Truth
from corrteach.solvers.residuals.correlated import Latent
from corrteach.solvers.residuals.evolved import Evolved, OnTree
from corrteach.solvers.residuals.independent import Residual
from corrteach.solvers.search.profile import highest_point


class Method(ABC):
    """A way to estimate a model. The methods themselves are in `methods`."""

    is_reml = False
    is_penalised = False  # whether a penalty keeps the coefficients finite under separation
    measure = ""  # what its likelihood is, if that is not the family's
    no_likelihood: str | None = None
    absorbs = False  # whether it can solve a factor of many levels level by level
    estimates_decay = False  # whether a rate of decay joins its search; if not, it is profiled

    @property
    def name(self) -> str:
        return "ML"

    @property
    def tests(self) -> str:
        """For the title, if the coefficients' tests are a choice."""
        return ""

    @abstractmethod
    def solve(self, model: "Model", y: Floats, sets: Sets) -> Estimates:
        """Fit the responses y (sets, rows); `sets` says which data sets of the design they belong to."""

    def workload(self, model: "Model") -> tuple[int, int]:
        """The numbers that one data set holds, and how many a batch had best hold."""
        return len(model.design.y), 125_000

    def by_ml(self) -> Self:
        return self

    def by_reml(self) -> Self:
        return self

    def limits(
        self, model: "Model", responses: Callable[[], Floats], estimates: Estimates, level: float
    ) -> tuple[Floats, Floats]:
        """Confidence limits of the coefficients: Wald's, unless the method tests in another way."""
        reach = special.stdtrit(estimates.df, (1 + level) / 2) * estimates.bse
        return estimates.params - reach, estimates.params + reach


@dataclass(frozen=True, eq=False)
class Model:
    """What does not depend on the response is worked out once. `name` has places for the parts' names."""

    design: Design
    family: Family
    random: RandomEffects
    residual: Residual
    method: Method
    name: str = field(kw_only=True)
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # for the printed fit

    @property
    def title(self) -> str:
        family = f"{self.family.name}, {self.link.name} link"
        return self.name.format(family=family, method=self.method.name, tests=self.method.tests)

    @property
    def link(self) -> Link:
        return self.family.link

    @property
    def measure(self) -> str:
        """What the likelihood is. Only likelihoods of the same kind can be compared."""
        return self.method.measure or self.family.measure

    @property
    def is_reml(self) -> bool:
        return self.method.is_reml

    @property
    def is_gaussian(self) -> bool:
        return self.family is NORMAL

    @property
    def is_mixed(self) -> bool:
        """Whether the linear predictor has a random part: random terms, or a latent process."""
        return bool(self.random) or self.residual.latent

    @property
    def estimates_decay(self) -> bool:
        """Whether the rates of `spatial` and `ou` in `cov=` join the search. If not, one can be profiled."""
        return self.method.estimates_decay and not self.residual.correlated

    @property
    def no_likelihood(self) -> str | None:
        """If the fit has no likelihood, why, and what to use instead."""
        if not self.family.quasi:
            return self.method.no_likelihood
        instead = "glmm with a random effect for each row" if self.family.takes_trials else 'family="nbinom1"'
        return (
            f"A {self.family.name} fit gives a mean and a variance, but no distribution and so no "
            f"likelihood. For overdispersion with a likelihood, use {instead}."
        )

    @property
    def random_keys(self) -> set[str]:
        """Names for the parts of the covariance. A nested model has a subset of them."""
        return self.random.keys | self.residual.keys

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The values that each entry of `theta` can take."""
        parameters = (*self.family.parameters, *self.random.rates.values(), *self.residual.parameters)
        return {one.name: one.limits for one in parameters}

    @property
    def sets(self) -> int:
        """How many data sets have predictors (or trees) of their own; 1 if all share them."""
        arrays = (
            array for one in (self.design, *self.design.submodels.values()) for array in (one.X, one.offset)
        )
        return max(*map(len, arrays), self.random.sets, self.residual.sets)

    @cached_property
    def predictors(self) -> Predictors:
        return absorbing_predictors(self.design) if self.method.absorbs else Predictors(self.design.X)

    @cached_property
    def covariance(self) -> Covariance:
        return choose_covariance(self.random, self.residual, self.family)

    def n_parameters(self, estimates: Estimates) -> int:
        """The count that AIC and likelihood ratio tests use."""
        return sum(
            map(len, (self.design.columns, estimates.variances, estimates.correlations, estimates.theta))
        )

    def why_not_nested(self, reduced: "Model") -> str | None:
        """What keeps this model from reducing to the other, where `random_keys` cannot tell."""
        return (
            self.family.why_not_nested(reduced.family)
            or self.random.why_not_nested(reduced.random)
            or self.residual.why_not_nested(reduced.residual)
        )

    # The same model, with one thing changed.

    def by_ml(self) -> Self:
        return replace(self, method=self.method.by_ml()) if self.is_reml else self

    def by_reml(self) -> Self:
        """With variances free of the bias of maximum likelihood, if it can be fitted so."""
        method = self.method.by_reml()
        return self if method == self.method else replace(self, method=method)

    def with_design(self, design: Design) -> Self:
        """On a design with the same rows and random terms."""
        same = design.random is self.design.random
        random = self.random if same else replace(self.random, terms=design.random)
        family, residual = self.family.for_design(design), self.residual.for_design(design)
        return replace(self, design=design, family=family, random=random, residual=residual)

    def with_trees(self, trees: Sequence[Any]) -> Self:
        """With another tree for each data set."""
        if isinstance(residual := self.residual, Evolved):
            forks = stacked_forks(trees, residual.names, twins=residual.process.allows_twins)
            return replace(
                self, residual=OnTree(residual.process, residual.names, forks, errors=residual.errors)
            )
        if not self.random:
            raise InputError(f"trees= is for models with a tree; this one ({self.title}) has none.")
        return replace(self, random=self.random.with_trees(trees))

    def of_set(self, j: int) -> Self:
        """With the predictors and the tree of one data set."""
        design, own, random = self.design, slice(j, j + 1), self.random.of_set(j)
        design = replace(design, X=take(design.X, own), offset=take(design.offset, own), random=random.terms)
        family, residual = self.family.take(own), self.residual.take(own)
        return replace(self, design=design, family=family, random=random, residual=residual)

    def at(self, truth: Truth | None = None) -> Self:
        """With correlations that fade held at one data set's rates, or else at middling ones."""
        if not self.random.rates:
            return self
        return replace(self, random=self.random.at(None if truth is None else truth.theta))

    # Fitting.

    def estimate(self, y: Floats, *, matrices: bool) -> Estimates:
        """Fit any number of responses, a batch at a time."""
        parts = []
        with one_blas_thread(), np.errstate(all="ignore"):  # a data set that breaks down gets NaN
            for sets in self.batches(len(y)):
                parts.append(self._solve(y[sets], sets))
                if not matrices:
                    parts[-1].matrices = {}
        return Estimates.join(parts)

    @cached_property
    def batch_size(self) -> int:
        """How many data sets to solve at once: enough to hide Python's overhead, few enough for the cache."""
        if self.random.trees:
            return 1
        cells, budget = self.method.workload(self if self.estimates_decay else self.at())
        return max(1, min(budget // cells, 20 * budget // (len(self.design.columns) + 1) ** 2))

    def batches(self, count: int) -> list[slice]:
        """Equal slices of `count` data sets, none larger than `batch_size`."""
        pieces = 1 if count == 1 else -(-count // self.batch_size)
        return [slice(count * j // pieces, count * (j + 1) // pieces) for j in range(pieces)]

    def limits(
        self, responses: Callable[[], Floats], estimates: Estimates, level: float
    ) -> tuple[Floats, Floats]:
        return self.method.limits(self, responses, estimates, level)

    def describe(self, theta: Floats, scale: Floats, sets: Sets = slice(None)) -> dict[str, Any]:
        """The `variances`, `correlations` and `theta` but the family's, from the solver's θ and σ²."""
        variances, correlations, rates = self.random.describe(theta, scale)
        if not (self.is_gaussian or self.residual.latent):
            return {"variances": variances, "correlations": correlations, "theta": rates}
        own_variances, own = self.residual.take(sets).describe(theta, scale)
        return {"variances": variances | own_variances, "correlations": correlations, "theta": rates | own}

    def _solve(self, y: Floats, sets: slice) -> Estimates:
        if self.random.trees:
            return self.of_set(sets.start)._solve(y, slice(0, 1))
        if self.random.rates and not self.estimates_decay:
            return self._profiled(y, sets)
        return self.method.solve(self, y, sets)

    def _profiled(self, y: Floats, sets: slice) -> Estimates:
        """Fit the model at many rates of decay, and keep each data set's best."""
        (decay,) = self.random.rates.values()

        def fitted(log_rates: Floats, owners: Ints) -> Estimates:
            """Each owner's fit at its log rate. Those that share a rate are one batch."""
            groups, fits = [np.flatnonzero(log_rates == value) for value in np.unique(log_rates)], []
            for group in groups:
                rate = Truth(np.empty(0), theta={decay.name: decay.convert(np.exp(log_rates[group[:1]]))})
                fits.append(self.method.solve(self.at(rate), y[owners[group]], owners[group] + sets.start))
            return Estimates.join(fits).take(np.argsort(np.concatenate(groups)))

        def profile(log_rates: Floats, owners: Ints) -> Floats:
            fit = fitted(log_rates, owners)
            return np.c_[np.where(fit.converged, fit.llf, -np.inf), fit.params]

        log_rate, wobble = highest_point(profile, decay.grid, len(y))
        fit = fitted(log_rate, np.arange(len(y)))
        fit.theta |= {decay.name: decay.convert(np.exp(log_rate))}
        fit.at_boundary = fit.at_boundary | np.isin(log_rate, decay.log_rates)
        if not self.is_gaussian:  # standard errors allow for the variances, so for the rate too
            covariance = fit.matrices["covariance"] + wobble[:, :, None] * wobble[:, None]
            tests = Estimates.wald(fit.params, covariance, llf=fit.llf, converged=fit.converged)
            fit.bse, fit.pvalues, fit.matrices = tests.bse, tests.pvalues, tests.matrices
        return fit

    # The model at given parameters.

    def draw(self, rng: np.random.Generator, count: int, truth: Truth) -> Floats:
        """New responses (count, rows), with new random effects."""
        if self.random.trees or any(len(truth.theta[rate.name]) > 1 for rate in self.random.rates.values()):
            each = ((self.of_set(j), truth.of_set(j)) for j in range(count))
            return np.concatenate([model.draw(rng, 1, one) for model, one in each])
        if self.family.quasi:
            raise InputError(f"There is nothing to simulate from. {self.no_likelihood}")
        eta = self.fixed_part(truth.params)
        if self.random:
            eta = iadd(self.at(truth).random.draw(rng, count, truth), eta)
        if isinstance(self.residual, Latent):
            eta = eta + self.residual.drawn(rng, (count, len(self.design.y)), truth)
        mean = np.broadcast_to(self.link.inverse(eta), (count, len(self.design.y)))
        return self.residual.draw(rng, mean, self.family, truth)

    def fixed_part(self, params: Floats, sets: Sets = slice(None)) -> Floats:
        """Xβ + offset."""
        return times(take(self.design.X, sets), params) + take(self.design.offset, sets)

    def family_at(self, truth: Truth, sets: Sets = slice(None)) -> Family:
        """The family with each data set's own parameters."""
        return self.family.take(sets).given(truth.theta)

    def observed(self, y: Floats) -> Floats:
        """The response on the scale of the fitted values."""
        return self.family.observed(y)

    def modes(self, y: Floats, estimates: Estimates, sets: slice) -> Modes:
        """The random part of each row, given the data. Rates of decay must be held first: see `settled`."""
        covariance, theta = self.covariance.take(sets), estimates.extras["theta"]
        fixed = self.fixed_part(estimates.params, sets)
        if self.is_gaussian and not self.random:
            return Modes(
                np.zeros(y.shape), self.residual.take(sets).solve(theta, y - fixed), np.ones(y.shape)
            )
        if self.is_gaussian:
            weights = np.broadcast_to(1 / self.residual.take(sets).variances(theta), y.shape)
            return covariance.modes(theta, y - fixed, weights)
        start = self.link.of(self.family.start(y))
        mode = find_mode(self.family_at(estimates, sets), covariance, theta, fixed, y, start, 1e-8)
        return Modes(mode.eta + mode.step - fixed, mode.score, mode.weights)

    def random_values(self, y: Floats, estimates: Estimates, sets: slice) -> Floats:
        """What the estimated random effects add to each row's linear predictor."""
        if not self.is_mixed:
            return np.zeros(y.shape)
        return np.concatenate(
            [model.modes(*batch).random for model, batch in self.settled(y, estimates, sets)]
        )

    def random_effects(self, y: Floats, estimates: Estimates, sets: slice) -> dict[str, Floats]:
        """The random effects by level, keyed as the variances are."""
        parts = [
            model.random.modes(batch[1].extras["theta"], model.modes(*batch).score, batch[2])
            for model, batch in self.settled(y, estimates, sets)
        ]
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def settled(
        self, y: Floats, estimates: Estimates, sets: slice
    ) -> Iterator[tuple[Self, tuple[Floats, Estimates, slice]]]:
        """Models whose correlations are known, each with the part of the batch that it is for."""
        if not (self.random.trees or self.random.rates):
            yield self, (y, estimates, sets)
            return
        for j, place in enumerate(range(sets.start, sets.start + len(y))):
            one = estimates.take(slice(j, j + 1))
            model, place = (self.of_set(place), 0) if self.random.trees else (self, place)
            yield model.at(one), (y[j : j + 1], one, slice(place, place + 1))
