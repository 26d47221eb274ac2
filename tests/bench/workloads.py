"""Every public model, on simulated data of any size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import corrteach as ct


def with_responses(rng, columns, eta):
    rows = len(eta)
    responses = {
        "y": eta + rng.normal(size=rows),
        "present": rng.binomial(1, expit(eta)),
        "count": rng.poisson(np.exp(eta / 2 + 1) * rng.gamma(3, 1 / 3, size=rows)),
    }
    return pd.DataFrame(columns | responses)


def survey(rng, rows):
    """Groups `g` of about four rows, nested in regions, and crossed with up to 100 observers `h`."""
    groups, observers = rows // 4, min(rows // 20, 100)
    g, h, x = rng.integers(groups, size=rows), rng.integers(observers, size=rows), rng.normal(size=rows)
    intercepts, slopes, regions = rng.normal(size=(3, groups))
    eta = (0.3 + 0.4 * slopes[g]) * x + intercepts[g] + (regions[g // 5] + rng.normal(size=observers)[h]) / 2
    return {"d": with_responses(rng, {"g": g, "h": h, "region": g // 5, "x": x}, eta)}


def repeated(rng, rows):
    """Series `g` of ten days `t`, with weights, shares, and counts that have extra zeros."""
    g, t = np.divmod(np.arange(rows), 10)
    x, drift = rng.normal(size=rows), rng.normal(size=(rows // 10, 10)).cumsum(1).ravel() / 3
    eta = x / 2 + rng.normal(size=rows // 10)[g] + drift
    d = with_responses(rng, {"g": g, "t": t, "x": x, "w": rng.integers(1, 5, size=rows)}, eta)
    cover = rng.beta(8 * expit(eta / 2), 8 * expit(-eta / 2)).clip(1e-6, 1 - 1e-6)
    return {"d": d.assign(cover=cover, seen=d["count"] * (rng.random(rows) > 0.25))}


def broods(rng, rows):
    """Nests of four chicks, and a sire for every three dams."""
    nest = np.arange(rows) // 4
    columns = {"animal": np.arange(1, rows + 1), "dam": rows + 1 + nest, "sire": 2 * rows + nest // 3}
    x, (dams, sires) = rng.normal(size=rows), rng.normal(size=(2, rows))
    return {"d": with_responses(rng, columns | {"x": x}, (x + dams[nest] + sires[nest // 3]) / 2)}


def species(rng, tips):
    tree = ct.trees.yule_tree(tips, height=1, seed=rng)
    x, inherited = ct.trees.simulate_traits(tree, 2, seed=rng)
    return {"d": with_responses(rng, {"sp": tree.tips, "x": x}, x / 2 + 1.5 * inherited), "tree": tree}


def community(rng, cells):
    """Half as many species as sites."""
    tips = round((cells / 2) ** 0.5)
    tree, sites = ct.trees.yule_tree(tips, height=1, seed=rng), cells // tips
    traits = ct.trees.simulate_traits(tree, sites + 1, seed=rng)
    eta = traits[0] + traits[1:] + rng.normal(size=(sites, 1))
    columns = {"sp": np.tile(tree.tips, sites), "site": np.repeat(np.arange(sites), tips)}
    return {"d": with_responses(rng, columns, eta.ravel()), "tree": tree}


def studies(rng, rows):
    """Ten effect sizes for each species."""
    tree = ct.trees.yule_tree(rows // 10, height=1, seed=rng)
    sp, x, v = np.arange(rows) // 10, rng.normal(size=rows), rng.gamma(2, 0.05, size=rows)
    eta = x / 2 + ct.trees.simulate_traits(tree, 1, seed=rng)[0, sp] + rng.normal(0, np.sqrt(v))
    return {"d": with_responses(rng, {"sp": np.array(tree.tips)[sp], "x": x, "v": v}, eta), "tree": tree}


@dataclass(frozen=True)
class Workload:
    call: str
    draw: Callable
    sizes: tuple[int, int, int]  # in rows: a course's data set, and two large ones a factor of ten apart

    def fitter(self, rng, rows):
        """A function that makes the call on data drawn now."""
        names, code = {"ct": ct, **self.draw(rng, rows)}, compile(f"ct.{self.call}", "workload", "eval")
        return lambda: eval(code, names)


ROWS, TIPS = (300, 50_000, 500_000), (100, 5_000, 50_000)
ATTRACTION = '~ 1 + (1|sp__) + (1|site) + (1|sp__@site)", d, {"sp": tree}'
PEDIGREE = '{"animal": ct.pedigree(d, "animal", "dam", "sire")}'
WORKLOADS = {
    "lm": Workload('lm("y ~ x", d)', survey, ROWS),
    "glm, binomial": Workload('glm("present ~ x", d, "binomial")', survey, ROWS),
    "glm, large factor": Workload('glm("present ~ x + factor(h)", d, "binomial")', survey, ROWS),
    "glm, Firth": Workload('glm("present ~ x", d, "binomial", firth=True)', survey, ROWS),
    "glm, nbinom2": Workload('glm("count ~ x", d, "nbinom2")', survey, ROWS),
    "lmm, intercepts": Workload('lmm("y ~ x + (1|g)", d)', survey, ROWS),
    "lmm, slopes": Workload('lmm("y ~ x + (x|g)", d)', survey, ROWS),
    "lmm, nested": Workload('lmm("y ~ x + (1|region/g)", d, ddf="kenward-roger")', survey, ROWS),
    "lmm, crossed": Workload('lmm("y ~ x + (1|g) + (1|h)", d)', survey, ROWS),
    "glmm, binomial": Workload('glmm("present ~ x + (1|g)", d, "binomial")', survey, ROWS),
    "glmm, crossed Poisson": Workload('glmm("count ~ x + (1|g) + (1|h)", d, "poisson")', survey, ROWS),
    "glmm, nested Poisson": Workload('glmm("count ~ x + (1|region/g)", d, "poisson")', survey, ROWS),
    "glmm, PQL": Workload('glmm("present ~ x + (1|g)", d, "binomial", method="pql")', survey, ROWS),
    "glmm, nbinom2": Workload('glmm("count ~ x + (1|g)", d, "nbinom2")', survey, ROWS),
    "lmm, weights": Workload('lmm("y ~ x + (1|g)", d, weights="w")', repeated, ROWS),
    "lmm, dispersion": Workload('lmm("y ~ x + (1|g)", d, dispersion="~ t")', repeated, ROWS),
    "lmm, ar1": Workload('lmm("y ~ x + (1|g)", d, correlation=ct.ar1("t", by="g"))', repeated, ROWS),
    "glmm, ar1": Workload('glmm("count ~ x", d, "poisson", correlation=ct.ar1("t", by="g"))', repeated, ROWS),
    "glmm, zeros": Workload('glmm("seen ~ x + (1|g)", d, "nbinom2", zeros="~ 1")', repeated, ROWS),
    "glmm, beta": Workload('glmm("cover ~ x + (1|g)", d, "beta")', repeated, ROWS),
    "lmm, pedigree": Workload(f'lmm("y ~ x + (1|animal)", d, cov={PEDIGREE})', broods, (300, 400, 4_000)),
    "pgls, λ": Workload('pgls("y ~ x", d, tree, species="sp")', species, TIPS),
    "pgls, OU": Workload('pgls("y ~ x", d, tree, model="OU", species="sp")', species, TIPS),
    "plog": Workload('plog("present ~ x", d, tree, species="sp")', species, TIPS),
    "glmm, tree": Workload('glmm("present ~ x + (1|sp)", d, "binomial", cov={"sp": tree})', species, TIPS),
    "lmm, tree": Workload('lmm("y ~ x + (1|sp)", d, cov={"sp": tree})', species, TIPS),
    "pglmm, Gaussian": Workload(f'pglmm("y {ATTRACTION})', community, (300, 20_000, 200_000)),
    "pglmm, binomial": Workload(f'pglmm("present {ATTRACTION}, "binomial")', community, (300, 500, 5_000)),
    "meta, tree": Workload('meta("y ~ x + (1|sp)", d, vi="v", cov={"sp": tree})', studies, ROWS),
}
