"""What a family is: a distribution with its link, the log-likelihood ℓ(η), and the derivatives of that.

The score is ℓ′, and the (observed) weight is −ℓ″. A family gives derivatives in η only. Those in its own
parameters, such as a dispersion, are central differences, with all the points in one array computation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.design import Design
from corrteach.solvers.linalg import Sets, dot
from corrteach.solvers.parameters import Parameter, StandardDeviation
from corrteach.solvers.search.differences import central

OWN_STEP = 1e-3  # of those differences
WITH_ZEROS = "density with probabilities for exact zeros"


@dataclass(frozen=True)
class Link:
    """η = of(mean), mean = inverse(η), and slope(η) = d mean / dη."""

    name: str
    of: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]

    def within_range(self, *ends: Floats) -> Floats:
        """The ends of an interval for η. Below zero, an inverse link's mean has passed infinity."""
        return np.maximum(ends, 0) if self.name == "inverse" else np.array(ends)

    def __reduce__(self) -> str:
        """Unpickle as the constant of this name, so that `link is LOG` holds in other processes too."""
        return self.name.upper()


def expit(eta: Floats) -> Floats:
    """Several times faster than SciPy's, because NumPy's exp is vectorised."""
    odds_against = np.exp(-eta)
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against)


def logistic_density(eta: Floats) -> Floats:
    small = np.exp(-np.abs(eta))
    return small / (1 + small) ** 2


def _normal_density(eta: Floats) -> Floats:
    return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


def _cloglog(mean: Floats) -> Floats:
    return np.log(-np.log1p(-mean))


def _gumbel(eta: Floats) -> Floats:
    return -np.expm1(-np.exp(eta))


def _gumbel_density(eta: Floats) -> Floats:
    return np.exp(eta - np.exp(eta))


IDENTITY = Link("identity", np.asarray, np.asarray, np.ones_like)
LOG = Link("log", np.log, np.exp, np.exp)
INVERSE = Link("inverse", np.reciprocal, np.reciprocal, lambda eta: -1 / eta**2)
LOGIT = Link("logit", special.logit, expit, logistic_density)
PROBIT = Link("probit", special.ndtri, special.ndtr, _normal_density)
CLOGLOG = Link("cloglog", _cloglog, _gumbel, _gumbel_density)


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """`trials` is None unless a row holds several. `own` has the values (..., sets, 1) of `parameters`.

    A `quasi` family keeps only the rule that ties the variance to the mean, and has no likelihood.
    """

    link: Link
    trials: Floats | None = None
    quasi: bool = False
    own: tuple[Floats, ...] = ()

    distribution: ClassVar[str]
    links: ClassVar[tuple[Link, ...]]  # the default comes first
    measure = "probability"  # what the likelihood is: only those of one kind can be compared
    takes_trials = False
    takes_weights = False  # whether the mean of several observations is of the same family
    concave = True  # whether no weight is ever negative
    holds_own_fixed = False  # whether the standard errors of a GLM take `own` as known
    has_own_mean = False  # whether `mean` depends on `own`, and so is not the link's inverse
    has_noise = False  # whether its first coordinate is the logarithm of all its variance, so zero is at −∞

    @classmethod
    def of(cls, link: Link, trials: Floats | None, quasi: bool) -> "Family":
        return cls(link, trials, quasi)

    @property
    def is_binary(self) -> bool:
        """Whether each row is a single 0 or 1."""
        return self.takes_trials and (self.trials is None or self.trials.max() == 1)

    @property
    def name(self) -> str:
        """As the user writes it."""
        return f"quasi{self.distribution}" if self.quasi else self.distribution

    @property
    @abstractmethod
    def values(self) -> str:
        """What the response must hold, in words."""

    @abstractmethod
    def allows(self, y: Floats) -> Flags:
        """Which values the distribution can give."""

    @abstractmethod
    def kernel(self, eta: Floats, y: Floats) -> Floats:
        """ℓ of each row, without the terms that do not depend on the parameters."""

    @abstractmethod
    def constants(self, y: Floats) -> Floats:
        """What `kernel` leaves out of each row. It may depend on `own`, but not on η."""

    @abstractmethod
    def derivatives(self, eta: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The score and the weight."""

    @abstractmethod
    def weight_slope(self, eta: Floats, y: Floats, score: Floats, weight: Floats) -> Floats:
        """d weight / dη."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance of `observed(y)`."""

    @abstractmethod
    def start(self, y: Floats) -> Floats:
        """Means close to the data, and inside the range of the link."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mean: Floats, weights: Floats | None = None) -> Floats:
        """New responses, where `mean` is the link's inverse. With `weights`, each is a mean of that many."""

    def evaluate(self, eta: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Each data set's sum of `kernel`, and each row's score and weight."""
        return self.kernel(eta, y).sum(-1), *self.derivatives(eta, y)

    def constant(self, y: Floats) -> Floats:
        return self.constants(y).sum(-1)

    def mean(self, eta: Floats) -> Floats:
        """The expectation of `observed(y)`."""
        return self.link.inverse(eta)

    def observed(self, y: Floats) -> Floats:
        """The response on the scale of the mean."""
        return y if self.trials is None else y / self.trials

    def pearson(self, mean: Floats, y: Floats) -> Floats:
        """Each residual over the standard deviation that goes with its mean."""
        return (self.observed(y) - mean) / np.sqrt(np.maximum(self.variance(mean), 1e-300))

    def expected_weight(self, eta: Floats) -> Floats:
        """Fisher's information about η."""
        return self.link.slope(eta) ** 2 / np.maximum(self.variance(self.link.inverse(eta)), 1e-16)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Its own, to be estimated beside the coefficients."""
        return ()

    @property
    def coefficients(self) -> list[str]:
        """The names of those that are coefficients of a formula, and so have Wald tests."""
        return []

    def for_design(self, design: Design) -> "Family":
        """The same family for a design with the same rows and other predictors."""
        return self

    def on_rows(self, new: Design) -> Self:
        """The same family, with the same `own`, for the `mean` of new rows."""
        return self

    def take(self, sets: Sets) -> Self:
        """For these data sets, if they have predictors of their own. It leaves `own` alone."""
        return self

    def why_not_nested(self, reduced: "Family") -> str | None:
        if reduced.name == self.name or (self.contains_plain and reduced.name == self.plain.name):
            return None
        return f"family {reduced.name!r} is not a special case of {self.name!r}. Use compare"

    @property
    def plain(self) -> "Family":
        """A family with nothing to estimate, whose fit is a good start."""
        return self

    @property
    def contains_plain(self) -> bool:
        """Whether it becomes `plain` where its own parameters are zero."""
        return bool(self.parameters) and all(isinstance(one, StandardDeviation) for one in self.parameters)

    @property
    def theta(self) -> dict[str, Floats]:
        """Its own parameters, as the user sees them."""
        return {one.name: value[:, 0] for one, value in zip(self.parameters, self.own, strict=True)}

    def given(self, theta: Mapping[str, Floats]) -> Self:
        """The family with this `theta`."""
        return replace(self, own=tuple(theta[one.name][:, None] for one in self.parameters))

    def at(self, x: Floats, y: Floats) -> Self:
        """The family at the coordinates x (..., sets, parameters)."""
        return replace(self, own=tuple(one.value(x[..., j, None]) for j, one in enumerate(self.parameters)))

    def first_guess(self, eta: Floats, y: Floats) -> Floats:
        """Coordinates (sets, parameters) that suit the fit of `plain`."""
        return np.zeros((len(y), len(self.parameters)))

    def around(self, x: Floats, eta: Floats, y: Floats, offsets: Floats) -> tuple[Floats, ...]:
        """Each data set's log-likelihood, and each row's score and weight, at several offsets from x."""
        family = self.at(x + offsets[:, None], y)
        kernel, score, weight = family.evaluate(eta, y)
        return kernel + family.constant(y), score, weight

    def own_derivatives(self, x: Floats, eta: Floats, y: Floats) -> tuple[Floats, ...]:
        """The log-likelihood, score and weight at x; and on x, its gradient, its Hessian, and each row's
        slopes of the score (parameters, sets, rows)."""
        count = x.shape[1]
        stencil = central(count, True, OWN_STEP)
        llf, scores, weights = self.around(x, eta, y, stencil.offsets)
        mixed = (scores[1 : 1 + count] - scores[1 + count : 1 + 2 * count]) / (2 * OWN_STEP)
        return llf[0], scores[0], weights[0], *stencil.derivatives(llf.T), mixed

    def own_slopes(self, x: Floats, eta: Floats, y: Floats, by_weight: Floats, by_score: Floats) -> Floats:
        """The slopes on x of Σ(by_weight·weight + by_score·score − 2ℓ), for the family `at` x."""
        steps = OWN_STEP * np.eye(x.shape[1])
        llf, scores, weights = self.around(x, eta, y, np.r_[steps, -steps])
        above, below = np.split(dot(by_weight, weights) + dot(by_score, scores) - 2 * llf, 2)
        return (above - below).T / (2 * OWN_STEP)

    def boundary_note(self, theta: Mapping[str, Floats]) -> str | None:
        """What it means, if one fit has its own parameters at the end of their range."""
        return None
