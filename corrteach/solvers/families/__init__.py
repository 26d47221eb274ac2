"""Distributions of the response. A new family is one class, and one entry here."""

from corrteach.solvers.families.beta import Beta, BetaBinomial, OrderedBeta
from corrteach.solvers.families.binomial import Binomial
from corrteach.solvers.families.continuous import Gamma, Gaussian
from corrteach.solvers.families.counts import LinearNegativeBinomial, Poisson, QuadraticNegativeBinomial
from corrteach.solvers.families.family import Family

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "quasibinomial": Binomial,
    "betabinomial": BetaBinomial,
    "poisson": Poisson,
    "quasipoisson": Poisson,
    "nbinom2": QuadraticNegativeBinomial,
    "nbinom1": LinearNegativeBinomial,
    "gamma": Gamma,
    "beta": Beta,
    "ordbeta": OrderedBeta,
}
