"""Phylogenetic logistic regression (Ives and Garland 2010) by penalised likelihood (Ho and Ané 2014).

A trait that is `Switching` has Cov(yᵢ, yⱼ) = mᵢ·mⱼ·exp(−α·dᵢⱼ), with p = mean(μ) and
m = √(μ(1 − μ))·exp(−|logit μ − logit p|/2).

Let u be the difference that a node's state makes to the probability of the data below it, relative to
their mean probability and times √(p(1 − p)). A branch multiplies u by exp(−αt); a fork multiplies the
likelihood by 1 + u₁u₂, and has u = (u₁ + u₂ + κu₁u₂)/(1 + u₁u₂) with κ = (1 − 2p)/√(p(1 − p)).
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from corrteach.arrays import Floats, Ints
from corrteach.solvers.fixed_effects import Predictors
from corrteach.solvers.linalg import in_pieces, invert, take
from corrteach.solvers.pruning import Forks, stationary_lengths
from corrteach.solvers.residuals.evolved import Switching

(RATE,) = Switching.parameters


@dataclass
class TwoState:
    """The penalised deviance of a batch, at x = (coefficients, coordinate of α).

    It has a crease wherever a μ crosses p. Each is rounded off over a width of `rounding` on the logit scale.
    """

    forks: Forks
    predictors: Predictors
    offset: Floats
    y: Floats

    def deviance(self, x: Floats, sets: Ints, rounding: float) -> Floats:
        """−2ℓ − log|X′WV⁻¹WX| at x (sets, points, K)."""
        at_once = self.forks.numbers_at_once // (len(self.forks.length) * x.shape[-1])
        llf, information = in_pieces(partial(self.evaluate, rounding=rounding), x, sets, at_once)
        return -2 * llf - invert(information)[1]

    def evaluate(self, x: Floats, sets: Ints, rounding: float) -> tuple[Floats, Floats]:
        """ℓ and X′WV⁻¹WX at x (sets, points, K)."""
        forks, Q = self.forks.take(sets), take(self.predictors.Q, sets)
        eta = (Q @ x[..., :-1].mT + take(self.offset, sets)[..., None]).transpose(1, 0, 2).copy()
        alpha = RATE.value(x[..., -1]) / forks.mean_height[:, None]
        llf, lengths, scale = _on_tree(forks, eta, self.y[sets].T, alpha, rounding)
        return llf, forks.products(lengths, Q.T[..., None] * scale)[1]


def _on_tree(
    forks: Forks, eta: Floats, y: Floats, alpha: Floats, rounding: float
) -> tuple[Floats, Floats, Floats]:
    """ℓ; and branch lengths and a scale for X, with which Brownian motion has the trait's information."""
    odds = np.exp(eta)
    absent = 1 / (1 + odds)
    p, q = np.einsum("n...,n...->...", odds, absent) / len(y), absent.sum(0) / len(y)
    llf = np.log(absent, out=odds).sum(0) + np.einsum("ns,nsp->sp", y, eta)
    gap = (eta - np.log(p / q)) ** 2
    gap /= np.sqrt(gap + (rounding**2 + 1e-30))  # |logit μ − logit p|, exact both at zero and far from it
    sign = 2 * y[..., None] - 1
    at_tips = sign * np.exp((sign * eta + gap) / -2)  # m·(y − μ)/(μ(1 − μ))
    llf += _dependence(forks, at_tips, alpha, (q - p) / np.sqrt(p * q))

    lengths, log_scale = stationary_lengths(forks, alpha)
    lengths[: forks.n_tips] += np.expm1(gap) * np.exp(2 * log_scale)
    absent *= np.exp((eta + gap) / 2 + log_scale)  # μ(1 − μ)/m, on the scale of those lengths
    return llf, lengths, absent


def _dependence(forks: Forks, at_tips: Floats, alpha: Floats, skew: Floats) -> Floats:
    """What the tree adds to the log-likelihood of independent species."""
    n = forks.n_tips
    effect = np.exp(forks.length[..., None] * -alpha)
    effect[:n] *= at_tips
    factors = np.empty(effect[n:].shape)
    effects, factor, skew = forks.flat(effect), forks.flat(factors), skew.reshape(forks.n_trees, -1)
    for pair, nodes, places in forks.steps:
        left, right = effects.take(pair, 0)
        both = left * right
        effects[nodes] *= (left + right + skew * both) / np.add(both, 1, out=factor[places])
    return np.log(factors).sum(0)
