"""What a comparison rests on: rows, or a few groups. The design alone decides, never the response.

Fish in four tanks are four replicates of a treatment given to tanks. Such a comparison is tested on the
groups' means. With r̄ a group's mean residual, and v the variance that the fit gives that mean,

    s² = Σ r̄²/v / df,      df = groups − coefficients that differ only among groups,

and the Wald statistic over s² is F on df. In a balanced Gaussian design that is the exact test of the
analysis of variance, even if the groups' variance is estimated at zero. With a group for each row of a
meta-analysis it is the test of Knapp and Hartung (2003).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from corrteach.arrays import Floats, Ints
from corrteach.design import RandomTerm
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.solvers.residuals.correlated import Correlated

PLENTY = 50  # degrees of freedom, beyond which large-sample tests reject less than 6% of true nulls
FEWEST_ALONG_FIELD = 3  # even a random walk says something of its trend
RELATIVES_FOR_ONE = 6  # related species or sites that count as one independent unit towards that


@dataclass(frozen=True)
class Support:
    """A comparison rests on `units` rows or groups, which leave it `df` degrees of freedom."""

    units: int
    df: int
    related: bool
    group: int | None = None  # the random term whose levels are the units
    by_means: bool = False  # whether the test on the groups' means applies

    @property
    def worth(self) -> float:
        return self.df / RELATIVES_FOR_ONE if self.related else self.df

    @property
    def is_plenty(self) -> bool:
        """Maximum likelihood also shrinks a variance by df/units, however many there are."""
        return self.worth >= PLENTY and self.df >= 0.9 * self.units


class Replication:
    """The units behind any comparison of one model. Of several sets of predictors, the first speaks."""

    def __init__(self, model: Model, estimates: Estimates | None = None) -> None:
        self.model, self.terms, self.estimates = model, model.design.random, estimates
        self.related = [any(one) for one in model.random.relatives]
        self._strata: dict[int, Stratum] = {}

    def support(self, contrasts: Floats) -> Support:
        """The fewest units that any blend of these rows, which multiply the coefficients, rests on."""
        rows, size = self.model.design.X.shape[1:]
        plain = Support(rows, rows - size, self.model.residual.correlated)
        has_field = isinstance(self.model.residual, Correlated)
        is_unequal = "dispersion" in self.model.design.submodels and bool(self.model.residual.parameters)
        if not (self.terms or has_field or is_unequal):
            return plain
        # Least squares estimates a contrast by weighting the rows. These are the weights, in terms of Q.
        weights = linalg.solve_triangular(self._factors[1], contrasts.T, trans="T")
        weights = linalg.orth(weights / np.fmax(np.linalg.norm(weights, axis=0), 1e-300), 1e-9)
        if has_field:
            plain = self._along_field(weights, plain)
        if is_unequal:
            plain = self._by_spread(weights, plain)
        shares, found = [], []
        for j, term in enumerate(self.terms):
            stratum = self._stratum(j)
            shares.append(np.linalg.eigvalsh(weights.T @ stratum.overlap @ weights))
            if shares[j].max() > 0.5 or np.abs(stratum.among.T @ weights).max(initial=0) > 0.25:
                found.append(Support(len(term.levels), stratum.df, self.related[j], j))
        least = min(found or [plain], key=lambda one: (one.worth, one.units))
        if (has_field or is_unequal) and plain.df < least.df:
            return plain
        if least.group is None or least.is_plenty or shares[least.group].min() < 0.7:
            return least
        return self._by_means(least, [share.max() for share in shares])

    def scale(self, support: Support, y: Floats, estimates: Estimates) -> Floats:
        """s² for each data set: how much the groups' means vary, over how much the fit says that they do."""
        residuals, variances = _working(self.model, y, estimates)
        if support.group is None:
            return (residuals**2 / variances).sum(1) / support.df
        group, weights = self.terms[support.group], 1 / np.maximum(variances, 1e-100)
        totals = weights @ _indicators(group.codes)
        means, spread = (weights * residuals) @ _indicators(group.codes) / totals, 1 / totals
        for term in filter(lambda term: _is_within(term, group), self.terms):
            owners = group.codes[np.unique(term.codes, return_index=True)[1]]
            squares = (weights @ _indicators(term.codes)) ** 2 @ _indicators(owners) / totals**2
            spread = spread + estimates.variances[f"1|{term.group}"][:, None] * squares
        means, taken_out = means / np.sqrt(spread), self._shared_by_means(support.group)
        if taken_out is not None:
            basis = np.linalg.qr(taken_out / np.sqrt(np.nan_to_num(spread, nan=1.0))[..., None])[0]
            means = means - (basis @ (basis.mT @ means[..., None]))[..., 0]
        return (means**2).sum(1) / support.df

    def _along_field(self, weights: Floats, rows: Support) -> Support:
        """Rows that are alike count for fewer, by the factor by which that widens the contrast's variance.

        Here the estimates have a say, since a series is long or short only beside the reach of its memory.
        """
        residual, Q = self.model.residual, self._factors[0]
        assert isinstance(residual, Correlated)
        if self.estimates is None or not (usable := self.estimates.converged).any():
            return rows
        theta = {
            name: np.median(values[usable], keepdims=True) for name, values in self.estimates.theta.items()
        }
        nugget, shared = (
            theta.get("nugget", 0),
            residual.field.times(theta[residual.field.fading.name], Q.T[None]),
        )
        among = (1 - nugget) * (shared[0] @ Q) + nugget * np.eye(Q.shape[1])
        widening = (
            np.linalg.eigvalsh(weights.T @ among @ weights).max() * rows.df / (rows.units - among.trace())
        )
        df = min(rows.df, max(int(rows.df / max(widening, 1)), FEWEST_ALONG_FIELD))
        return Support(rows.units - rows.df + df, df, True)

    def _by_spread(self, weights: Floats, rows: Support) -> Support:
        """A contrast that leans on a few rows with a variance of their own has their df, as in Welch's test.

        With p each row's share of its variance, and H the hat matrix of `dispersion`, those are 1/p′Hp − 1.
        """
        shares = ((self._factors[0] @ weights) ** 2).mean(1)
        basis = np.linalg.qr(self.model.design.submodels["dispersion"].X[0]).Q
        df = min(rows.df, max(round(1 / ((shares @ basis) ** 2).sum()) - 1, 1))
        return Support(rows.units - rows.df + df, df, rows.related)

    def _by_means(self, support: Support, shares: list[float]) -> Support:
        """The means are independent if each other term lies within the groups, or cancels out."""
        assert support.group is not None
        group = self.terms[support.group]
        for term, related, share in zip(self.terms, self.related, shares, strict=True):
            if _is_within(term, group):
                fits = not related
            else:
                is_even = not np.ptp(_mean_indicators(term, group), axis=0).any()
                fits = (is_even or _is_within(group, term)) and share < 0.05
            if term.names != ("1",) or not fits:
                return support
        if self.model.residual.correlated:
            return support
        taken_out = self._shared_by_means(support.group)
        df = support.df if taken_out is None else support.units - taken_out.shape[1]
        return Support(support.units, df, False, support.group, by_means=True)

    def _shared_by_means(self, j: int) -> Floats | None:
        """A basis for what blocks and predictors add to the groups' means; None if there are no blocks."""
        group = self.terms[j]
        blocks = [_mean_indicators(term, group) for term in self.terms if not _is_within(term, group)]
        if not blocks:
            return None
        among = _indicators(group.codes).T @ (self._factors[0] @ self._stratum(j).mostly_among)
        return linalg.orth(np.hstack([among / np.bincount(group.codes)[:, None], *blocks]), 1e-9)

    def _stratum(self, j: int) -> "Stratum":
        if j not in self._strata:
            self._strata[j] = Stratum(self.terms[j], self._factors[0])
        return self._strata[j]

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        return np.linalg.qr(self.model.design.X[0])


class Stratum:
    """How much of each blend of the orthonormal predictors Q the effects of one random term could mimic."""

    def __init__(self, term: RandomTerm, Q: Floats) -> None:
        members = _indicators(term.codes)
        self.overlap = np.zeros((Q.shape[1], Q.shape[1]))  # Q′PQ, where P projects onto the term's columns
        earlier: list[Floats] = []
        for column in term.values[0].T:
            size = column**2 @ members
            for other in earlier:  # Gram–Schmidt within each group
                column = column - other * ((other * column) @ members)[term.codes]
            left = column**2 @ members
            earlier.append(column / np.sqrt(np.where(left > 1e-18 * size, left, np.inf))[term.codes])
            sums = members.T @ (earlier[-1][:, None] * Q)
            self.overlap += sums.T @ sums
        shares, blends = np.linalg.eigh(self.overlap)
        self.among, self.mostly_among = blends[:, shares > 1 - 1e-6], blends[:, shares > 0.7]
        self.df = len(term.levels) - -(-self.mostly_among.shape[1] // len(term.names))


def _working(model: Model, y: Floats, estimates: Estimates) -> tuple[Floats, Floats]:
    """The working response less its fixed part, and each row's own variance."""
    if model.is_gaussian:
        return y - model.fixed_part(estimates.params), np.broadcast_to(
            model.residual.row_variances(estimates), y.shape
        )
    with np.errstate(all="ignore"):
        modes = model.modes(y, estimates, slice(0, len(y)))
        weights = modes.weights
        if not model.family.concave:  # a row's own weight can be negative
            weights = model.family_at(estimates).expected_weight(
                model.fixed_part(estimates.params) + modes.random
            )
        return modes.random + modes.score / weights, 1 / weights


def _indicators(codes: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _mean_indicators(term: RandomTerm, group: RandomTerm) -> Floats:
    """The share of each group's rows that each level of the term has."""
    counts = (_indicators(group.codes).T @ _indicators(term.codes)).toarray()
    return counts / counts.sum(1, keepdims=True)


def _is_within(inner: RandomTerm, outer: RandomTerm) -> bool:
    return len(np.unique(inner.codes * len(outer.levels) + outer.codes)) == len(inner.levels)
