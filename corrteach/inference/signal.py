"""Blomberg's K, and its permutation test."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from corrteach import printing
from corrteach.arguments import check_count, check_memory, generator
from corrteach.arrays import Floats, Ints, Seed
from corrteach.design.columns import as_table
from corrteach.errors import InputError
from corrteach.inference.simulated import TIE, SimulatedTest
from corrteach.models import simulation
from corrteach.models.parts.responses import check_single_column, check_varies
from corrteach.models.parts.species import check_some_history, evolved
from corrteach.models.results import Fit
from corrteach.solvers.pruning import Forks
from corrteach.solvers.residuals.evolved import OnTree, Process
from corrteach.trees import as_tree


def blomberg_k(
    trait: str,
    data: Any,
    tree: Any,
    species: str | None = None,
    *,
    n: int = 1999,
    seed: Seed = None,
    unmatched: str = "refuse",
) -> SimulatedTest:
    """Blomberg, Garland and Ives's (2003) K, tested by shuffling the trait among the species `n` times.

    With â the estimate of the root, K is Σ(y − â)² over (y − â)′B⁻¹(y − â), divided by what Brownian motion
    would give on this tree. So K is about 1 under Brownian motion. `trait` is a column, or an expression such
    as "log(mass)"; `species` and `unmatched` are as in `pgls`.
    """
    if not isinstance(trait, str) or "~" in trait:
        raise InputError('blomberg_k takes the name of one column first, such as "mass" or "log(mass)".')
    table, count = as_table(data), check_count("n", n, 1)
    formula = f"`{trait}` ~ 1" if trait in table.columns else f"{trait} ~ 1"
    design, residual, notes = evolved(
        formula, table, as_tree(tree), Process(), species, unmatched, "blomberg_k"
    )
    assert isinstance(residual, OnTree)
    check_single_column(design, "blomberg_k")
    check_varies(design)
    check_some_history(residual)
    observed, null = _with_shuffles(residual.forks, design.y[None], count, seed)
    notes = (
        *design.notes,
        *notes,
        "K is about 1 under Brownian motion. The test is of no signal, not of K = 1.",
    )
    title = f"Blomberg's K for {len(design.y):,} species, with a permutation test"
    return SimulatedTest(title, "K", observed.item(), null[0], formulas=(trait,), notes=notes)


@dataclass(frozen=True, repr=False, eq=False)
class KTests(printing.Printed):
    """K and the P-value of its permutation test, for each of many traits."""

    statistic: Floats
    pvalue: Floats

    def _report(self) -> printing.Report:
        traits, median = (
            printing.counted(len(self.pvalue), "trait"),
            printing.number(float(np.nanmedian(self.statistic))),
        )
        facts = [f"{traits}: median K {median}; P < 0.05 in {(self.pvalue < 0.05).sum():,}"]
        return printing.Report("Blomberg's K, with permutation tests", facts=facts)


def blomberg_k_many(
    fit: Fit, traits: ArrayLike, *, trees: Sequence[Any] | None = None, n: int = 199, seed: Seed = None
) -> KTests:
    """`blomberg_k` for each row of `traits` (data sets, rows), on the species and tree of a `pgls` fit.

    `traits` and `trees` are as in `fit.refit`. With `n=0` there is no test, and the P-values are 1.
    """
    model = simulation.with_inputs(fit.model, None, trees) if isinstance(fit, Fit) else None
    if not (model and model.is_gaussian and isinstance(model.residual, OnTree)):
        raise InputError("blomberg_k_many takes a pgls fit first, which tells it the species and their tree.")
    y, count = simulation.checked_responses(model, traits), check_count("n", n, 0)
    observed, null = _with_shuffles(model.residual.forks, y, count, seed)
    extreme = (null >= observed[:, None] * (1 - TIE)).sum(1)
    return KTests(observed, np.where(np.isnan(observed), np.nan, (1 + extreme) / (1 + count)))


def _with_shuffles(every: Forks, y: Floats, count: int, seed: Seed) -> tuple[Floats, Floats]:
    """K of each trait, and of `count` shuffles of it."""
    check_memory(f"{count:,} shuffles of {len(y):,} traits", count * len(y), "Use fewer of either.")
    rng, tips = generator(seed), y.shape[1]
    values = np.empty((len(y), 1 + count))
    together = min(len(y), 64)
    shuffles = max(1, every.numbers_at_once // (2 * tips * together))
    for start in range(0, len(y), together):
        sets = slice(start, start + together)
        forks, centred = every.take(sets), (y[sets] - y[sets].mean(1, keepdims=True)).T.copy()
        centred[:, np.ptp(y[sets], axis=1) == 0] = np.nan
        for first in range(0, 1 + count, shuffles):
            orders = np.tile(np.arange(tips), (min(shuffles, 1 + count - first), 1))
            shuffled = orders[int(first == 0) :]
            rng.permuted(shuffled, axis=1, out=shuffled)
            values[sets, first : first + shuffles] = _k(forks, centred, orders).T
    return values[:, 0], values[:, 1:]


def _k(forks: Forks, centred: Floats, orders: Ints) -> Floats:
    """K (orders, sets) for traits (tips, sets) of mean zero, each in these orders."""
    tips, sets = centred.shape
    contrasts, variances = forks.contrasts(forks.length * np.ones(sets), centred[orders])
    plain = (centred**2).sum(0) + tips * contrasts[:, -1] ** 2
    whitened = np.einsum("ons,ons,ns->os", contrasts[:, :-1], contrasts[:, :-1], 1 / variances[:-1])
    expected = (forks.heights.sum(0) - tips * variances[-1]) / (tips - 1)
    return plain / whitened / expected
