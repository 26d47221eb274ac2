"""The cheapest test of each term that holds its level, and R's tests beside it, for a batch of data sets."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from corrteach.arrays import Flags, Floats
from corrteach.design import FixedTerm
from corrteach.models.hypotheses import null_simulation, wald
from corrteach.models.hypotheses.null_simulation import NullDraws
from corrteach.models.hypotheses.replication import Replication, Support
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.methods import Firth
from corrteach.models.parts.model import Model

# "wald" is the fit's own t, F or z. "means" is the test on groups' means, and "deviance" the F-test of a GLM
# with a dispersion. "units" is a Wald test on the design's df, for a model too large to simulate.
Kind = Literal["wald", "lrt", "deviance", "means", "units", "simulation"]
SMALL_SAMPLE = ("means", "units", "simulation")  # those that differ from what R would give
ENOUGH_FOR_SATTERTHWAITE = 10  # degrees of freedom
PRINT_SECONDS = 1.2  # as judged from the model's size


@dataclass
class TermTest:
    """One term's test in each data set. `statistic` is χ², or df × F if `denominator` is finite."""

    name: str
    statistic: Floats
    df: int
    denominator: Floats
    pvalue: Floats
    notes: list[str] = field(default_factory=list)


class Tests:
    """The tests of one model, fitted to the responses y (sets, rows). `estimates` has its matrices."""

    def __init__(self, model: Model, y: Floats, estimates: Estimates) -> None:
        self.model, self.y, self.estimates = model, y, estimates
        self.replication = Replication(model, estimates)
        self.terms = [term for term in model.design.terms if term.variables] or list(model.design.terms)
        self.critical_values: dict[tuple[Support, float], Floats] = {}  # see `contrast_limits`
        self._likelihoods: dict[frozenset[str], Floats] = {}

    @property
    def has_likelihood(self) -> bool:
        """A quasi family has a deviance, which will do."""
        return "kernel" in self.estimates.extras or not self.model.no_likelihood

    @property
    def trusts_ratio(self) -> bool:
        """plog does not maximise the likelihood that it reports, and its ratio errs even when simulated."""
        return self.has_likelihood and not (self.model.method.is_penalised and self.model.residual.correlated)

    @property
    def doubts_of_means(self) -> list[str]:
        """A trait that seldom switched says little of how common it is, and no method allows enough."""
        note = "In plog, the limits of the intercept or of a mean are too narrow if the signal is strong."
        return [note] * (self.has_likelihood and not self.trusts_ratio)

    @property
    def by_satterthwaite(self) -> bool:
        """Whether the fit has small-sample df that allow for all of its estimates, without bias."""
        return "wobble" in self.estimates.matrices and self.model.is_reml and not self.estimates.theta

    @property
    def ran_off(self) -> Flags:
        """Whether separation has sent a coefficient towards infinity."""
        return self.estimates.separated & (not self.model.method.is_penalised)

    @property
    def usual(self) -> Kind:
        """The test for plenty of data."""
        return "lrt" if self.trusts_ratio and not self.model.is_gaussian else "wald"

    def support(self, term: FixedTerm) -> Support:
        if not (self.model.design.random or self.model.residual.parameters):
            return self.replication.support(np.empty(0))
        return self.replication.support(wald.type_two(self.model.design, term, self._unscaled)[0])

    def method(self, support: Support) -> Kind:
        """The cheapest test that holds its level for a comparison with this support."""
        model, estimates = self.model, self.estimates
        searched = len(estimates.variances) + len(estimates.theta)
        if model.is_gaussian:
            if not (model.residual.scaled or model.residual.correlated or model.design.random):
                return "means" if searched else "wald"
            if searched == 1 and model.residual.scaled and not model.design.random:  # V is known but for σ²
                return "wald"
            if support.by_means:
                return "means"
            # More are asked for if simulation is cheap, since uneven blocks can take half of them.
            enough = ENOUGH_FOR_SATTERTHWAITE + 5 * null_simulation.is_affordable(model, estimates)
            is_enough = not support.related and support.df >= enough
            if self.by_satterthwaite and (support.group is None or is_enough):
                return "wald"
            if support.is_plenty and self._rests_on_relatives(support):
                return "units"
        elif "kernel" in estimates.extras and searched:
            return "deviance"
        elif not searched:
            return "lrt"
        if support.is_plenty:
            return self.usual
        if support.by_means and not self.has_likelihood:  # PQL's variances are too small to simulate from
            return "means"
        return (
            "simulation" if null_simulation.is_affordable(model, estimates) else self.approximation(support)
        )

    def approximation(self, support: Support) -> Kind:
        """The best test that needs no simulation."""
        return "means" if support.by_means else "units"

    def test(self, term: FixedTerm, method: Kind | None = None) -> TermTest:
        """A type II test: the term against the model with every other term that does not contain it."""
        support = self.support(term)
        chosen = method or self.method(support)
        if chosen == "simulation":
            test = self._simulated(term, support)
        elif chosen in ("lrt", "deviance"):
            test = self._by_likelihood(term, chosen)
        else:
            test = self._by_wald(term, support, chosen)
        if chosen in ("means", "units") and self.ran_off.any() and self.has_likelihood:
            ratio = self._by_likelihood(term, "lrt").statistic
            test.statistic = np.where(self.ran_off, ratio, test.statistic)
            test.pvalue = wald.upper_tail(test.statistic, test.df, test.denominator)
            test.name += ", or under separation the likelihood ratio as F"
        if self.ran_off.all() and not self.has_likelihood:
            test.notes = [
                "Under separation a Wald test means nothing. Fit by a method that has a likelihood."
            ]
        if support.df < 1 and support.group is not None and method in (None, "simulation"):
            test.pvalue = np.full(len(self.y), np.nan)
            test.notes = [
                f"{term.name} has no test: the predictors tell each of the {self.units(support)} from the "
                "others, which leaves none to show how much they vary by chance. It takes more of them."
            ]
        test.pvalue = np.where(self.estimates.converged, test.pvalue, np.nan)
        return test

    def beside_wald(self) -> dict[str, float] | None:
        """For a printed fit, each term's P if the Wald tests cannot be trusted; None if that is slow."""
        if not self.estimates.converged[0] or (self.ran_off[0] and not self.has_likelihood):
            return {}
        methods = {term: self.method(self.support(term)) for term in self.terms}
        refits = sum(
            2 * null_simulation.DRAWS if kind == "simulation" else 2
            for kind in methods.values()
            if kind != "wald"
        )
        if not (set(SMALL_SAMPLE) & set(methods.values()) or self.ran_off[0]):
            return {}
        if (
            "units" in methods.values()
            or refits * null_simulation.refit_seconds(self.model, self.estimates) > PRINT_SECONDS
        ):
            return None
        pvalues = {term.name: self.test(term).pvalue[0] for term in self.terms}
        plain = [self.test(term, "wald").pvalue[0] for term in self.terms]
        is_same = np.allclose(list(pvalues.values()), plain, rtol=0.05, atol=1e-12)
        return {} if is_same and "simulation" not in methods.values() else pvalues

    def reference(self, contrasts: Floats, support: Support, method: Kind) -> tuple[Floats, Floats]:
        """For contrasts (sets, q, p), the denominator df of F and the factor that divides Wald's χ²."""
        sets = len(self.y)
        if method == "means":
            return np.full(sets, float(support.df)), self.replication.scale(support, self.y, self.estimates)
        df, scale = wald.own_reference(self.estimates, contrasts)
        if method == "units":
            # Maximum likelihood divides by the units where REML divides by their df; a t-test has seen to it.
            is_unbiased = self.model.is_reml or self.model.no_likelihood or support.group is None
            shrinkage = 1 if is_unbiased else support.units / max(support.df, 1)
            if self._rests_on_relatives(support):
                df = np.fmax(wald.own_reference(self._with_satterthwaite, contrasts)[0], 2)
            return np.minimum(df, support.df), scale * shrinkage
        return df, scale

    def units(self, support: Support) -> str:
        """In words, such as "6 levels of tank"."""
        if support.group is None:
            is_all = support.units == len(self.model.design.y)
            return f"{support.units:,} {'rows' if is_all else 'effective rows'}"
        return f"{support.units:,} levels of {self.model.design.random[support.group].group}"

    def wald_statistic(self, term: FixedTerm, estimates: Estimates) -> Floats:
        covariance = estimates.matrices["covariance"]
        contrasts = wald.type_two(self.model.design, term, covariance)
        return np.where(
            estimates.converged, wald.chi_squared(contrasts, estimates.params, covariance), np.nan
        )

    def null_draws(self, term: FixedTerm, *, by_likelihood: bool, observed: Floats | None) -> NullDraws:
        """The statistic in data simulated from the fit without the term."""
        design = self.model.design
        dropped = [term, *wald.containing(design, term)]
        smaller = self._without(self.model, dropped)
        null = smaller.by_reml().estimate(self.y, matrices=False)
        params = np.zeros(self.estimates.params.shape)
        params[:, np.isin(design.columns, smaller.design.columns)] = null.params

        def statistic(y: Floats, _: Floats) -> Floats:
            if by_likelihood:
                return _ratio(self._likelihood(dropped[1:], y), self._likelihood(dropped, y))
            return self.wald_statistic(term, self.model.estimate(y, matrices=True))

        return null_simulation.simulate(self.model, self.y, replace(null, params=params), statistic, observed)

    def _by_wald(self, term: FixedTerm, support: Support, method: Kind) -> TermTest:
        estimates, design = self.estimates, self.model.design
        contrasts = wald.type_two(design, term, estimates.matrices["covariance"])
        denominator, scale = self.reference(contrasts, support, method)
        with np.errstate(all="ignore"):
            statistic, df = self.wald_statistic(term, estimates) / scale, contrasts.shape[1]
        name = "Wald χ²" if np.isinf(denominator).all() else "F-test"
        notes = []
        if method == "means" and support.group is None:
            name = "F-test of Knapp and Hartung"
        elif method == "means":
            name = f"F-test on the means of the {self.units(support)}"
        elif method == "units":
            name = f"F-test on the df that the {self.units(support)} give"
            notes.append(
                "A model this large is not simulated unasked, so its F-tests are approximate. "
                'test="simulation" is surer, and slower.'
            )
        elif "wobble" in estimates.matrices:
            is_adjusted = not np.array_equal(
                estimates.matrices["plain"], estimates.matrices["covariance"], True
            )
            name += " with Kenward and Roger's df" if is_adjusted else " with Satterthwaite's df"
        pvalue = wald.upper_tail(statistic, df, denominator)
        if method != "wald":  # an infinite estimate has an infinite standard error
            pvalue = np.where(self.ran_off, np.nan, pvalue)
        return TermTest(name, statistic, df, denominator, pvalue, notes)

    def _by_likelihood(self, term: FixedTerm, method: Kind) -> TermTest:
        design, estimates = self.model.design, self.estimates
        above = wald.containing(design, term)
        statistic = _ratio(self._observed_likelihood(above), self._observed_likelihood([term, *above]))
        name, df = "likelihood ratio χ²", term.columns.stop - term.columns.start
        denominator = np.full(len(self.y), np.inf)
        if "kernel" in estimates.extras and "dispersion" in estimates.theta:  # quasi and gamma GLMs
            name, statistic = "deviance over the dispersion, as χ²", statistic / estimates.theta["dispersion"]
        if method == "deviance":
            name, denominator = "F-test of the deviance", estimates.df.min(1)
        return TermTest(name, statistic, df, denominator, wald.upper_tail(statistic, df, denominator))

    def _simulated(self, term: FixedTerm, support: Support) -> TermTest:
        by_likelihood = self.trusts_ratio  # its null distribution depends less on the variances than Wald's
        rough = self._by_wald(term, support, self.approximation(support))
        if by_likelihood:
            observed = self._by_likelihood(term, "lrt").statistic
        else:
            observed = self.wald_statistic(term, self.estimates)
        if support.df < 1 or np.isnan(observed).all():
            return replace(rough, pvalue=np.full(len(self.y), np.nan), notes=[])
        draws = self.null_draws(term, by_likelihood=by_likelihood, observed=observed)
        test = simulated_test(draws, observed, rough.df, np.inf if by_likelihood else support.df)
        test.name = ("likelihood ratio " if by_likelihood else "Wald ") + test.name
        if np.isnan(test.pvalue).all():
            note = f"Data could not be simulated without {term.name}, so its F-test is only approximate."
            return replace(rough, notes=[note])
        if not by_likelihood:  # these fits are too biased to show that Wald's own test is timid
            test.pvalue = np.maximum(test.pvalue, self._by_wald(term, support, "wald").pvalue)
        test.notes = [f"{term.name}: {note}" for note in test.notes]
        if self.has_likelihood and not by_likelihood:
            test.notes.append("No test holds its level in plog. This one errs towards too large a P.")
        return test

    def _observed_likelihood(self, dropped: Collection[FixedTerm]) -> Floats:
        key = frozenset(term.name for term in dropped)
        if key not in self._likelihoods:
            self._likelihoods[key] = self._likelihood(dropped, self.y)
        return self._likelihoods[key]

    def _likelihood(self, dropped: Collection[FixedTerm], y: Floats) -> Floats:
        model = self.model.by_ml()
        return log_likelihood(model, self._without(model, dropped), y)

    def _without(self, model: Model, dropped: Collection[FixedTerm]) -> Model:
        kept = [term.name for term in model.design.terms if term not in dropped]
        return model.with_design(model.design.keeping(kept)) if dropped else model

    def _rests_on_relatives(self, support: Support) -> bool:
        """A mean over hundreds of related species can have five df, which a fit with z-tests ignores."""
        is_counted = "wobble" in self.estimates.matrices
        return self.model.is_gaussian and support.related and support.group is not None and not is_counted

    @cached_property
    def _with_satterthwaite(self) -> Estimates:
        method = replace(self.model.method.by_reml(), ddf="satterthwaite")  # type: ignore[type-var]
        found = replace(self.model, method=method).estimate(self.y, matrices=True)
        return replace(found, matrices=found.matrices | {"covariance": found.matrices["plain"]})

    @cached_property
    def _unscaled(self) -> Floats:
        """(X′X)⁻¹."""
        root = np.linalg.inv(np.linalg.qr(self.model.design.X[:1], mode="r"))
        return root @ root.mT


def simulated_test(draws: NullDraws, observed: Floats, df: int, denominator: float) -> TermTest:
    """`denominator` is of the F distribution whose shape the far tail borrows."""

    def log_tail(statistic: Floats) -> Floats:
        return np.log(np.maximum(wald.upper_tail(statistic, df, denominator), 1e-300))

    pvalue, values = draws.pvalues(observed, log_tail), draws.values
    failed, notes = np.isnan(values).mean(), []
    name = f"χ² against {values.size:,} data sets simulated without the term"
    if failed > 0.05:
        notes.append(f"{failed:.0%} of the simulated data sets could not be fitted, so treat P with caution.")
    if len(observed) > 1:
        name += ", shared among refits with like estimates"
    elif pvalue[0] < 1 / values.size:
        notes.append("P is extrapolated beyond the simulations, so report it as P < 0.001.")
    return TermTest(name, observed, df, np.full(len(observed), np.inf), pvalue, notes)


def log_likelihood(model: Model, kept: Model, y: Floats) -> Floats:
    """What a likelihood ratio compares, for `kept`, which is `model` with fewer columns."""
    if isinstance(model.method, Firth):  # under the penalty of the whole model
        return model.method.penalised(model, y, np.isin(model.design.columns, kept.design.columns))
    estimates = kept.estimate(y, matrices=False)
    return np.where(estimates.converged, estimates.extras.get("kernel", estimates.llf), np.nan)


def _ratio(larger: Floats, smaller: Floats) -> Floats:
    return np.maximum(2 * (larger - smaller), 0)
