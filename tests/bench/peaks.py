"""Fits that end below the highest peak: `uv run python -m tests.bench.peaks [DATA SETS [MODEL ...]]`.

Each model is fitted to small, unbalanced, simulated data sets, with variances that are often zero and events
that are often rare. The slow search is the best of many plain searches from random starts, with none of the
package's rules about where to look. A miss is a fit whose objective it beats by more than 0.001.

Two kinds of data set have no peak to find, and are set aside: separated ones (in zeros= too), and those
whose variance runs away, where the Laplace approximation breaks down. The slow search ignores such an end.
"""

import tests.conftest  # noqa: F401, I001 (one thread, set before NumPy loads)

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

import corrteach as ct
from corrteach.solvers.likelihood import glm, laplace_search, two_state_starts
from corrteach.solvers.search import multistart
from corrteach.solvers.likelihood.gaussian import Likelihood
from tests.bench.workloads import ATTRACTION, community, species, with_responses
from corrteach.solvers.search.differences import by_differences
from corrteach.solvers.search.optimise import minimise
from corrteach.solvers.parameters import Truth

STARTS = 8
DESIGNS = 10  # each with its own predictors, groups and tree
TRUE_VARIANCES = (0, 0.1, 0.5, 2)
TRUE_THETA = {
    "lambda": (0, 0.5, 0.9, 1),
    "alpha": (0.1, 1, 4, 30),
    "k": (0.5, 2, 10, 1e6),
    "precision": (1, 5, 50),
    "dispersion": (0.1, 0.5, 1),
    "rho": (0, 0.3, 0.7, 0.95),
    "nugget": (0, 0.2, 0.6),
    "dispersion: x": (-0.5, 0, 0.5),
    "zeros: Intercept": (-np.inf, -2, -1, 0),
    "zeros: x": (0, 0.5),
    "lower cut": (-np.inf, -2, -0.5),
    "upper cut": (0.5, 2, np.inf),
    "range": (0.02, 0.1, 0.3, 1),
}


def groups(rng, levels, rows):
    """Groups `g` of very different sizes, which differ in x, crossed with four groups `h`."""
    g = np.r_[:levels, rng.choice(levels, rows - levels, p=rng.dirichlet(np.full(levels, 1.5)))]
    x = rng.normal(size=rows) + rng.normal(size=levels)[g]
    return {"d": with_responses(rng, {"g": g, "h": rng.permutation(rows) % 4, "x": x}, x / 3)}


def series(rng, animals, rows):
    """Series `g` with gaps in the years `t`, uneven `days`, and a place for each row."""
    g, t = np.divmod(rng.choice(rows * 5 // 4, rows, replace=False), rows * 5 // 4 // animals)
    columns = {"g": g, "t": t, "day": t + 0.8 * rng.random(rows), "x": rng.normal(size=rows)}
    columns |= {"east": rng.random(rows), "north": rng.random(rows)}
    return {"d": with_responses(rng, columns, columns["x"] / 3)}


def studies(rng, tips, rows):
    """Effect sizes of very different precision, for species that have both a tree and places."""
    tree = ct.trees.yule_tree(tips, height=1, seed=rng)
    sp = np.array(tree.tips)[np.r_[:tips, rng.integers(tips, size=rows - tips)]]
    x, v = rng.normal(size=rows), rng.gamma(1, 0.3, rows) + 0.01
    places = scatter(rng, tree.tips)
    return {"d": with_responses(rng, {"sp": sp, "x": x, "v": v}, x / 3), "tree": tree, "places": places}


def transects(rng, tips, sites):
    """Each species at each of some places."""
    drawn = community(rng, 2 * tips**2)
    return drawn | {"d": drawn["d"][drawn["d"].site < sites], "places": scatter(rng, range(sites))}


def scatter(rng, names):
    return ct.spatial(pd.DataFrame(rng.random((len(names), 2)), list(names)))


def random_theta(rng, shape):
    return np.exp(rng.uniform(-3, 1, shape)) * rng.choice([-1, 1], shape)


def heights(model, responses, move=None):
    """What each fit maximised; NaN if it failed, and −∞ if it is set aside.

    With `move`, each fit is one plain search, from a start that has been changed by it.
    """

    def one_search(search, first, sets, candidates):
        return search(move(first), sets)

    def one_descent(objective, start, *arguments, **options):
        return minimise(objective, move(start), *arguments, **options)

    with ExitStack() as patches:
        if move and (model.is_mixed or model.is_gaussian):
            for module in (multistart, laplace_search):
                patches.enter_context(patch.object(module, "multistart", one_search))
        elif move:
            patches.enter_context(patch.object(glm, "minimise", one_descent))
        fit = model.estimate(responses, matrices=False)
    aside = (fit.separated & (not model.method.is_penalised)) | (
        fit.extras.get("ran_away", 0) + fit.extras.get("ran_off", 0) > 0
    )
    return np.where(aside, -np.inf, np.where(fit.converged, fit.llf, np.nan))


# Each slow search takes (model, responses, rng, starts), and gives the fits' heights and its own.


def restarted(model, responses, rng, starts):
    """The model's own plain search, from random starts."""

    def scattered(start):
        start = start.copy()
        beta, theta = np.split(start, [0 if model.is_gaussian else len(model.design.columns)], axis=1)
        theta[:] = random_theta(rng, theta.shape)
        beta += rng.normal(size=beta.shape) * rng.uniform(
            0, 3 if model.method.is_penalised else 1, (len(beta), 1)
        )
        return start

    models = [model] * starts
    if model.random.rates and not model.method.estimates_decay:  # a start at each of many rates
        (decay,) = model.random.rates.values()
        places = (np.arange(6 * starts) + rng.random()) / (6 * starts)
        values = decay.convert(np.exp(np.interp(places, [0, 1], decay.log_rates)))
        models = [model.at(Truth(None, theta={decay.name: value})) for value in values[:, None]]
    return heights(model, responses), [heights(one, responses, scattered) for one in models]


def general_purpose(model, responses, *_):
    """A plain glm has no start to move, so SciPy's optimiser is its slow search. For the logit link."""
    X = model.design.X[0]

    def loss(beta, y):
        eta = X @ beta
        return (np.logaddexp(0, eta) - y * eta).sum(), X.T @ (expit(eta) - y)

    best = [-minimize(loss, np.zeros(X.shape[1]), y, jac=True).fun for y in responses]
    return heights(model, responses), [np.array(best)]


def penalised(model, responses, rng, starts):
    """For plog, whose `llf` leaves out the penalty. Its heights are compared with no crease rounded off."""
    fit, sets = model.estimate(responses, matrices=True), np.arange(len(responses))
    # The solver's penalty is that of orthogonal predictors.
    penalty = (
        np.linalg.slogdet(model.predictors.back)[1] - np.linalg.slogdet(fit.matrices["covariance"])[1] / 2
    )
    data = model.predictors, model.design.offset, responses
    search = two_state_starts.Climber(model.residual.forks, *data)
    independent = glm.fit_firth(model.family, model.predictors, *data).coefficients

    def from_random_start():
        shrunk = independent * rng.uniform(-0.2, 1.5, (len(sets), 1))
        noise = rng.normal(size=shrunk.shape) * rng.random((len(sets), 1))
        x, hessian = np.c_[shrunk + noise, rng.uniform(0, np.pi / 2, len(sets))], None
        for rounding in (1e-2, 1e-3, 1e-4):
            found = search.descend(x, sets, rounding, 1e-6, hessian)
            x, hessian = found.x, found.hessian
        return -search.deviance(x[:, None], sets, 0)[:, 0] / 2

    return np.where(fit.converged, fit.llf + penalty, np.nan), [from_random_start() for _ in range(starts)]


def working_model(model, responses, rng, starts):
    """PQL maximises nothing, but its variances should be the best for its last working response, by REML."""
    fit, sets = model.estimate(responses, matrices=False), np.arange(len(responses))
    eta = model.fixed_part(fit.params) + model.random_values(responses, fit, slice(0, len(responses)))
    weights, theta = model.family.expected_weight(eta), fit.extras["theta"]
    working = eta + model.family.derivatives(eta, responses)[0] / weights
    likelihood = Likelihood(
        model.covariance.weighted(weights), model.predictors, working, reml=True, scaled=False
    )
    ours = np.where(fit.converged, -likelihood.deviance(theta[:, None], sets)[:, 0] / 2, np.nan)
    others = [
        -minimise(by_differences(likelihood.deviance, theta.shape[1]), random_theta(rng, theta.shape)).value
        / 2
        for _ in range(starts)
    ]
    return np.where(fit.separated, -np.inf, ours), others


@dataclass(frozen=True)
class Case:
    call: str
    draw: Callable
    size: tuple[int, ...]
    slow_search: Callable
    intercept: float = 0.0

    def simulate(self, rng, count):
        """A fit to a new design, and `count` responses for it."""
        names = self.draw(rng, *self.size)
        names["d"] = names["d"].assign(present=np.arange(len(names["d"])) % 2)  # a draw could be all 0
        fit = eval(f"ct.{self.call}", {"ct": ct, **names})
        scale = () if self.call.startswith("meta") else ("residual", "sigma2")
        return fit, fit.simulate(
            count,
            params={key: self.intercept if key == "Intercept" else 0.3 for key in fit.params.index},
            variances={
                key: 1 if key in scale else rng.choice(TRUE_VARIANCES, count) * (0.3 if key[0] == "x" else 1)
                for key in fit.variances.index
            },
            correlations=dict.fromkeys(fit.correlations.index, 0),
            theta={key: rng.choice(TRUE_THETA[key], count) for key in fit.estimates.theta},
            seed=rng,
        )

    def shortfalls(self, rng, count, starts=STARTS):
        """On a new design: how far each fit that is not set aside ended below the best (NaN if it failed)."""
        fit, responses = self.simulate(rng, count)
        with np.errstate(all="ignore"):
            ours, others = self.slow_search(fit.model, responses, rng, starts)
            return (np.fmax.reduce([ours, *others]) - ours)[ours != -np.inf]


BINARY, META = 'd, "binomial"', 'meta("y ~ x + (1|sp)", d, vi="v"'
BY_SPECIES, PQL = '~ x + (1|sp)", d', 'method="pql"'
SPATIAL, OU = 'cov={"sp": places}', 'cov={"sp": ct.ou(tree)}'
YEARS, MAP = 'correlation=ct.ar1("t", by="g"', 'correlation=ct.spatial(["east", "north"]'
SOME, MEASURED = "I(count * present)", 'd.assign(se=d.x.abs()), tree, species="sp", se="se"'
SHARES, GAMMA = 'd.assign(share=(d.y.rank() - 0.5) / len(d)), "beta"', 'd, "gamma", link="log"'
CASES = {
    "glm, rare events": Case(f'glm("present ~ x", {BINARY})', groups, (4, 15), general_purpose, -2),
    "glm, Firth": Case(f'glm("present ~ x", {BINARY}, firth=True)', groups, (4, 15), restarted, -2),
    "glm, nbinom2": Case('glm("count ~ x", d, "nbinom2")', groups, (4, 20), restarted),
    "lmm, intercepts": Case('lmm("y ~ x + (1|g)", d)', groups, (4, 20), restarted),
    "lmm, slopes": Case('lmm("y ~ x + (x|g)", d)', groups, (6, 50), restarted),
    "lmm, uncorrelated slopes": Case('lmm("y ~ x + (x||g)", d, reml=False)', groups, (6, 40), restarted),
    "lmm, crossed": Case('lmm("y ~ x + (1|g) + (1|h)", d)', groups, (5, 30), restarted),
    "glmm, rare events": Case(f'glmm("present ~ x + (1|g)", {BINARY})', groups, (6, 50), restarted, -2),
    "glmm, Poisson slopes": Case('glmm("count ~ x + (x|g)", d, "poisson")', groups, (8, 60), restarted),
    "glmm, crossed": Case(f'glmm("present ~ x + (1|g) + (1|h)", {BINARY})', groups, (8, 80), restarted, -1),
    "glmm, nbinom2": Case('glmm("count ~ x + (1|g)", d, "nbinom2")', groups, (6, 40), restarted),
    "glmm, nbinom2 with an effect for each row": Case(
        'glmm("count ~ x + (1|g) + (1|row)", d.assign(row=d.index), "nbinom2")', groups, (6, 60), restarted
    ),
    "glmm, cloglog": Case(
        f'glmm("present ~ x + (1|g)", {BINARY}, link="cloglog")', groups, (6, 50), restarted, -1
    ),
    "glmm, beta": Case(f'glmm("share ~ x + (1|g)", {SHARES})', groups, (6, 40), restarted),
    "glmm, ordbeta": Case(
        'glmm("share ~ x + (1|g)", d.assign(share=d.y.rank() / len(d)), "ordbeta")',
        groups,
        (6, 40),
        restarted,
    ),
    "glmm, betabinomial": Case(
        'glmm("cbind(present, 8 - present) ~ x + (1|g)", d, "betabinomial")', groups, (6, 40), restarted
    ),
    "glm, nbinom2 with zeros": Case(
        f'glm("{SOME} ~ x", d, "nbinom2", zeros="~ 1")', groups, (4, 40), restarted, 1
    ),
    "glm, zeros with a slope": Case(
        f'glm("{SOME} ~ x", d, "poisson", zeros="~ x")', groups, (4, 60), restarted, 1
    ),
    "glmm, Poisson with zeros": Case(
        f'glmm("{SOME} ~ x + (1|g)", d, "poisson", zeros="~ 1")', groups, (6, 50), restarted, 1
    ),
    "glmm, nbinom2 with zeros": Case(
        f'glmm("{SOME} ~ x + (1|g)", d, "nbinom2", zeros="~ 1")', groups, (6, 60), restarted, 1
    ),
    "pgls, λ with errors": Case(f'pgls("y ~ x", {MEASURED})', species, (15,), restarted),
    "pgls, OU with errors": Case(f'pgls("y ~ x", {MEASURED}, model="OU")', species, (15,), restarted),
    "pgls, λ": Case('pgls("y ~ x", d, tree, species="sp")', species, (15,), restarted),
    "pgls, OU": Case('pgls("y ~ x", d, tree, model="OU", species="sp")', species, (15,), restarted),
    "plog": Case('plog("present ~ x", d, tree, species="sp")', species, (40,), penalised, -1),
    "plog, two predictors": Case(
        'plog("present ~ x + y", d, tree, species="sp")', species, (50,), penalised, -1
    ),
    "glmm, tree": Case(
        f'glmm("present ~ x + (1|sp)", {BINARY}, cov={{"sp": tree}})', species, (30,), restarted, -1
    ),
    "pglmm, Gaussian": Case(f'pglmm("y {ATTRACTION})', community, (128,), restarted),
    "pglmm, binomial": Case(f'pglmm("present {ATTRACTION}, "binomial")', community, (72,), restarted),
    "gls, ar1": Case(f'gls("y ~ t", d, {YEARS}))', series, (1, 16), restarted),
    "gls, ar1 and nugget": Case(f'gls("y ~ x", d, {YEARS}, nugget=True))', series, (1, 32), restarted),
    "gls, uneven times": Case('gls("y ~ x", d, ct.ar1("day"), reml=False)', series, (1, 20), restarted),
    "gls, spatial and nugget": Case(f'gls("y ~ x", d, {MAP}, nugget=True))', series, (1, 32), restarted),
    "gls, Gaussian kernel": Case(
        f'gls("y ~ x", d, {MAP}, kernel="gaussian", nugget=True))', series, (1, 32), restarted
    ),
    "lmm, ar1": Case(f'lmm("y ~ x + (1|g)", d, {YEARS}))', series, (5, 32), restarted),
    "lmm, dispersion": Case('lmm("y ~ x + (1|g)", d, dispersion="~ x")', series, (5, 32), restarted),
    "glmm, ar1": Case(f'glmm("count ~ x", d, "poisson", {YEARS}))', series, (1, 32), restarted, 1),
    "glmm, ar1 and groups": Case(
        f'glmm("count ~ x + (1|g)", d, "poisson", {YEARS}))', series, (5, 40), restarted, 1
    ),
    "glmm, latent map": Case(f'glmm("count ~ x", d, "poisson", {MAP}))', series, (1, 24), restarted, 1),
    "glmm, ar1 and nugget": Case(
        f'glmm("count ~ x", d, "poisson", {YEARS}, nugget=True))', series, (1, 32), restarted, 1
    ),
    "glmm, nbinom2 and ar1": Case(
        f'glmm("count ~ x", d, "nbinom2", {YEARS}))', series, (2, 40), restarted, 1
    ),
    "glmm, zeros and ar1": Case(
        f'glmm("{SOME} ~ x", d, "poisson", {YEARS}), zeros="~ 1")', series, (2, 48), restarted, 1
    ),
    "glmm, beta and ar1": Case(f'glmm("share ~ x", {SHARES}, {YEARS}))', series, (2, 40), restarted),
    "glmm, beta, ar1 and groups": Case(
        f'glmm("share ~ x + (1|g)", {SHARES}, {YEARS}))', series, (4, 40), restarted
    ),
    "glmm, gamma and ar1": Case(f'glmm("exp(y / 3) ~ x", {GAMMA}, {YEARS}))', series, (2, 40), restarted),
    "glmm, gamma and tree": Case(
        f'glmm("exp(y / 3) ~ x + (1|sp)", {GAMMA}, cov={{"sp": tree}})', species, (30,), restarted
    ),
    "meta": Case('meta("y ~ x", d, vi="v")', studies, (5, 10), restarted),
    "meta, tree": Case(f'{META}, cov={{"sp": tree}})', studies, (10, 25), restarted),
    "meta, spatial": Case(f'{META}, cov={{"sp": places}})', studies, (10, 25), restarted),
    "lmm, spatial": Case(f'lmm("y {BY_SPECIES}, {SPATIAL})', studies, (12, 36), restarted),
    "lmm, ou": Case(f'lmm("y {BY_SPECIES}, reml=False, {OU})', studies, (12, 36), restarted),
    "glmm, spatial": Case(f'glmm("count {BY_SPECIES}, "poisson", {SPATIAL})', studies, (12, 36), restarted),
    "glmm, ou": Case(f'glmm("present {BY_SPECIES}, "binomial", {OU})', studies, (12, 60), restarted, -1),
    "pglmm, spatial": Case(
        'pglmm("y ~ 1 + (1|sp) + (1|sp@site__)", d, {"site": places})', transects, (6, 8), restarted
    ),
    "PQL, tree": Case(
        f'glmm("present {BY_SPECIES}, "binomial", cov={{"sp": tree}}, {PQL})',
        species,
        (30,),
        working_model,
        -1,
    ),
    "PQL, Poisson slopes": Case(
        f'glmm("count ~ x + (x|g)", d, "poisson", {PQL})', groups, (8, 60), working_model
    ),
    "PQL, pglmm": Case(f'pglmm("present {ATTRACTION}, "binomial", {PQL})', community, (72,), working_model),
}


def main(count=2000, names=(), rng=None, designs=DESIGNS, starts=STARTS):
    rng, each = np.random.default_rng(rng), max(1, count // designs)
    print("| Model | Data sets | Set aside | Failed | Missed | Largest miss |")
    print("| --- " * 6 + "|")
    for name in names or CASES:
        gap = np.concatenate([CASES[name].shortfalls(rng, each, starts) for _ in range(designs)])
        misses, total = gap[gap > 1e-3], each * designs
        largest = f"{misses.max():.2g}" if misses.size else ""
        counts = (total - len(gap), np.isnan(gap).sum(), len(misses))
        print(f"| {name}", f"{total:,}", *counts, largest, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), names=sys.argv[2:])
