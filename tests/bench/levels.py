"""How often each test rejects a true null, and each interval covers, on small simulated designs.

    python -m tests.bench.levels [--alone] [--tests 1000] [--intervals 500] [--tables 400] [words in names]

Every data set is drawn here, without the package's `simulate`: its response from `rng`, and its predictors
from `layout`. The term `x` never has an effect. Data sets that share their predictors are refitted together.
`--alone` draws new predictors for each and analyses it by itself, as a user would, which takes an hour.
The results are the table on the methods page.
"""

import argparse
import time
import zlib
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import squareform
from scipy.special import expit, logit

import corrteach as ct

DESIGNS, MEANS = {}, {}
UNEVEN = [3, 12, 5, 20, 8, 4, 15, 6, 10]


def design(name, mean=0.0, **truth):
    """`truth` has the true values of parameters, with _ for |, and `mean` that of the linear predictor."""
    MEANS[name] = mean

    def register(fit_to):
        DESIGNS[name] = fit_to, {key.replace("one_", "1|").replace("_", " "): v for key, v in truth.items()}
        return fit_to

    return register


def groups(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def effects(rng, g, sd=1.0):
    return sd * rng.normal(size=g.max() + 1)[g]


def factor(codes, levels):
    return np.array(list("abcd"))[codes % levels]


@cache
def tree_of(tips):
    return ct.trees.yule_tree(tips, seed=tips)


@cache
def similar_trees():
    """Forty trees of 30 species, each clustered from the true distances with errors of 30%."""
    rng, shared = np.random.default_rng(0), np.asarray(ct.vcv(tree_of(30)))
    distances = squareform(shared[0, 0] - shared, checks=False)

    def newick(node, top):
        inner = (
            f"({newick(node.left, node.dist)},{newick(node.right, node.dist)})"
            if node.left
            else f"t{node.id}"
        )
        return f"{inner}:{top - node.dist}"

    roots = (
        to_tree(linkage(distances * rng.lognormal(0, 0.3, len(distances)), "average")) for _ in range(40)
    )
    return [ct.read_tree(newick(root, root.dist) + ";") for root in roots]


def evolved(rng, tree, lam=1.0):
    shared = np.asarray(ct.vcv(tree))
    shared = lam * shared / shared[0, 0] + (1 - lam) * np.eye(len(shared))
    return np.linalg.cholesky(shared) @ rng.normal(size=len(shared))


@design("lm, 10 rows, 3 levels", residual=1)
def plain(rng, layout):
    return ct.lm("y ~ x", {"x": factor(np.arange(10), 3), "y": rng.normal(size=10)})


@design("lmm, 9 uneven groups, 3 levels", one_g=0.25, share_of_one_g=0.2)
def uneven(rng, layout):
    g = groups(UNEVEN)
    z = layout.normal(size=len(g))
    y = z + effects(rng, g, 0.5) + rng.normal(size=len(g))
    return ct.lmm("y ~ x + z + (1|g)", {"g": g, "x": factor(g, 3), "z": z, "y": y})


@design("lmm, 4 groups of 12", one_g=0.1)
def four(rng, layout):
    g = groups([12] * 4)
    return ct.lmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": effects(rng, g, 0.1**0.5) + rng.normal(size=48)})


@design("lmm, 6 groups of 3 subgroups", one_g=0.25, one_h=0.49)
def nested(rng, layout):
    h = groups([4] * 18)
    y = effects(rng, h // 3, 0.5) + effects(rng, h, 0.7) + rng.normal(size=72)
    return ct.lmm("y ~ x + (1|g) + (1|h)", {"g": h // 3, "h": h, "x": h // 3 % 2, "y": y})


@design("lmm by ML, slopes in 6 groups", one_g=1, residual=1)
def slopes(rng, layout):
    g, x = groups([8] * 6), layout.normal(size=48)
    y = effects(rng, g) + effects(rng, g, 0.5) * x + rng.normal(size=48)
    return ct.lmm("y ~ x + (x|g)", {"g": g, "x": x, "y": y}, reml=False)


@design("lmm, 8 sites crossed with 5 years", one_g=0.49, one_h=0.49)
def crossed(rng, layout):
    g, h = np.divmod(layout.permutation(40)[:34].repeat(2), 5)
    y = effects(rng, g, 0.7) + effects(rng, h, 0.7) + rng.normal(size=68)
    return ct.lmm("y ~ x + (1|g) + (1|h)", {"g": g, "h": h, "x": h, "y": y})


@design("glm, binary, 60 rows", logit(0.4))
def logistic(rng, layout):
    return ct.glm("y ~ x", {"x": layout.normal(size=60), "y": rng.binomial(1, 0.4, 60)}, "binomial")


@design("glm, quasibinomial, 15 rows, 3 levels", logit(0.4))
def quasibinomial(rng, layout):
    y = rng.binomial(20, rng.beta(4, 6, 15))
    return ct.glm("cbind(y, 20 - y) ~ x", {"x": factor(np.arange(15), 3), "y": y}, "quasibinomial")


@design("glm, gamma, 10 rows", np.log(3), dispersion=1 / 3)
def gamma(rng, layout):
    return ct.glm("y ~ x", {"x": layout.normal(size=10), "y": rng.gamma(3, size=10)}, "gamma", "log")


@design("glm, nbinom2, 16 rows, 4 levels", np.log(8), k=2)
def overdispersed(rng, layout):
    return ct.glm("y ~ x", {"x": factor(np.arange(16), 4), "y": rng.negative_binomial(2, 0.2, 16)}, "nbinom2")


@design("glmm, Poisson, 9 uneven groups, 3 levels", 1, one_g=0.25)
def counts(rng, layout):
    g = groups(UNEVEN)
    y = rng.poisson(np.exp(1 + effects(rng, g, 0.5)))
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": factor(g, 3), "y": y}, "poisson")


@design("glmm, binary, 8 groups of 15", one_g=1)
def binary(rng, layout, levels=2, **options):
    g = groups([15] * 4 * levels)
    y = rng.binomial(1, expit(effects(rng, g)))
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": factor(g, levels), "y": y}, "binomial", **options)


design("glmm, binary, 12 groups, 3 levels", one_g=1)(lambda rng, layout: binary(rng, layout, 3))
design("glmm by PQL, binary, 8 groups", one_g=1)(lambda rng, layout: binary(rng, layout, method="pql"))


@design("glmm, nbinom2, 6 groups of 8", 2, one_g=0.25, k=3)
def mixed_overdispersed(rng, layout):
    g = groups([8] * 6)
    y = rng.poisson(np.exp(2 + effects(rng, g, 0.5)) * rng.gamma(3, 1 / 3, 48))
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": y}, "nbinom2")


@design("glm, Poisson with zeros, 45 rows, 3 levels", np.log(3))
def inflated(rng, _):
    y = rng.poisson(3, 45) * (rng.random(45) > 0.3)
    return ct.glm("y ~ x", {"x": factor(np.arange(45), 3), "y": y}, "poisson", zeros="~ 1")


@design("glmm, Poisson with zeros, 8 groups of 10", 1.5, one_g=0.25)
def mixed_inflated(rng, _):
    g = groups([10] * 8)
    y = rng.poisson(np.exp(1.5 + effects(rng, g, 0.5))) * (rng.random(80) > 0.3)
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": y}, "poisson", zeros="~ 1")


@design("glm, beta, 15 rows, 3 levels", logit(0.25), precision=8)
def shares(rng, _):
    return ct.glm("y ~ x", {"x": factor(np.arange(15), 3), "y": rng.beta(2, 6, 15)}, "beta")


@design("glmm, beta, 6 groups of 8", -0.5, one_g=0.25, precision=10)
def mixed_shares(rng, _):
    g = groups([8] * 6)
    mean = expit(effects(rng, g, 0.5) - 0.5)
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": g % 2, "y": rng.beta(10 * mean, 10 - 10 * mean)}, "beta")


@design("glmm, rare 1s, 50 groups of 8", -2.3, one_g=2)
def rare(rng, layout):
    g = groups([8] * 50)
    y = rng.binomial(1, expit(effects(rng, g, 2**0.5) - 2.3))
    return ct.glmm("y ~ x + (1|g)", {"g": g, "x": layout.normal(size=400), "y": y}, "binomial")


@design("pgls, λ, 25 species", **{"lambda": 0.6})
def species(rng, layout):
    tree = tree_of(25)
    traits = pd.DataFrame({"x": evolved(layout, tree), "y": evolved(rng, tree, 0.6)}, tree.tips)
    return ct.pgls("y ~ x", traits, tree)


@design("pgls, OU, 25 species")
def constrained(rng, layout):
    tree = tree_of(25)
    shared = np.asarray(ct.vcv(tree))
    shared = shared / shared[0, 0]
    y = np.linalg.cholesky(np.exp(2 * shared - 2) * -np.expm1(-2 * shared)) @ rng.normal(size=25)
    return ct.pgls("y ~ x", pd.DataFrame({"x": evolved(layout, tree), "y": y}, tree.tips), tree, "OU")


@design("pgls, λ, 30 species, pooled over 10 trees", **{"lambda": 0.6})
def doubtful_tree(rng, layout):
    """The traits evolve on an eleventh tree from the same sample."""
    true, *trees = (similar_trees()[j] for j in rng.permutation(40)[:11])
    traits = pd.DataFrame({"x": evolved(layout, true), "y": evolved(rng, true, 0.6)}, true.tips)
    return ct.pgls("y ~ x", traits, trees)


@design("pgls, λ, 40 species, 3 levels", **{"lambda": 0.5})
def clades(rng, layout):
    tree = tree_of(40)
    x = factor(evolved(layout, tree).argsort().argsort() * 3 // 40, 3)
    return ct.pgls("y ~ x", pd.DataFrame({"x": x, "y": evolved(rng, tree, 0.5)}, tree.tips), tree)


@design("plog, 40 species")
def presences(rng, layout):
    tree = tree_of(40)
    y = 1 * (evolved(rng, tree, 0.7) > 0)
    return ct.plog("y ~ x", pd.DataFrame({"x": evolved(layout, tree), "y": y}, tree.tips), tree)


@design("plog, 60 species, 2 levels")
def presences_by_habitat(rng, layout):
    tree = tree_of(60)
    x, y = factor(1 * (evolved(layout, tree).argsort().argsort() >= 30), 2), 1 * (evolved(rng, tree) > 0)
    return ct.plog("y ~ x", pd.DataFrame({"x": x, "y": y}, tree.tips), tree)


@design("pgls with se=, 30 species, 2 levels", **{"lambda": 0.7})
def measured_species(rng, layout):
    tree, se = tree_of(30), layout.uniform(0.1, 0.8, 30)
    x = factor(1 * (evolved(layout, tree).argsort().argsort() >= 15), 2)
    d = pd.DataFrame({"x": x, "se": se, "y": evolved(rng, tree, 0.7) + rng.normal(0, se)}, tree.tips)
    return ct.pgls("y ~ x", d, tree, se="se")


@design("lmm, animal model, 12 families of 5", one_animal=0.5, share_of_one_animal=0.5)
def animals(rng, _):
    family = groups([5] * 12)
    d = pd.DataFrame({"animal": np.arange(1, 61), "dam": 100 + family, "sire": 200 + family // 2})
    A = ct.pedigree(d, "animal", "dam", "sire")
    genes = pd.Series(np.linalg.cholesky(A) @ rng.normal(size=len(A)), A.index)[d["animal"]].to_numpy()
    d = d.assign(x=family // 2 % 2, y=0.5**0.5 * (genes + rng.normal(size=60)))
    return ct.lmm("y ~ x + (1|animal)", d, cov={"animal": A})


@design("pglmm, a trait of 15 species at 6 sites", one_site=1)
def community(rng, layout):
    tree, (site, sp) = tree_of(15), np.divmod(np.arange(90), 15)
    y = effects(rng, site) + evolved(rng, tree, 0.7)[sp] + rng.normal(size=90)
    d = {"site": site, "sp": np.array(tree.tips)[sp], "x": evolved(layout, tree)[sp], "y": y}
    return ct.pglmm("y ~ x + (1|sp__) + (1|site)", d, cov={"sp": tree})


@design("pglmm, Poisson, 8 species at 8 sites", 1, one_site=0.25)
def community_counts(rng, layout):
    tree, (site, sp) = tree_of(8), np.divmod(np.arange(64), 8)
    y = rng.poisson(np.exp(1 + effects(rng, site, 0.5) + 0.5 * evolved(rng, tree)[sp]))
    d = {"site": site, "sp": np.array(tree.tips)[sp], "x": site % 2, "y": y}
    return ct.pglmm("y ~ x + (1|sp__) + (1|site)", d, cov={"sp": tree}, family="poisson")


@design("meta, 9 studies, 3 levels", residual=0.1)
def studies(rng, layout):
    v = layout.uniform(0.01, 0.3, 9)
    return ct.meta(
        "y ~ x", {"v": v, "x": factor(np.arange(9), 3), "y": rng.normal(0, np.sqrt(v + 0.1))}, vi="v"
    )


@design("meta, 24 effects in 6 studies", one_g=0.16, residual=0.04)
def multilevel(rng, layout):
    g, v = groups([2, 6, 3, 5, 1, 7]), layout.uniform(0.02, 0.2, 24)
    y = effects(rng, g, 0.4) + rng.normal(0, np.sqrt(v + 0.04))
    return ct.meta("y ~ x + (1|g)", {"g": g, "v": v, "x": g % 2, "y": y}, vi="v")


def autocorrelated(rng, rho, shape):
    """Series along the last axis, with variance 1."""
    times = np.arange(shape[-1])
    return (rng.normal(size=shape) @ np.linalg.cholesky(rho ** abs(times[:, None] - times)).T).ravel()


def trend(years, rho, rng, _):
    return ct.gls("y ~ x", {"x": np.arange(years), "y": autocorrelated(rng, rho, [years])}, ct.ar1("x"))


for years, rho in ((15, 0), (15, 0.5), (15, 0.8), (30, 0.5), (30, 0.8), (30, 0.95), (1200, 0.98)):
    design(f"gls, trend in {years:,} years, ρ = {rho}", rho=rho)(partial(trend, years, rho))


@design("lmm, ar1, 8 series of 10", rho=0.6)
def repeated(rng, _):
    g, t = np.divmod(np.arange(80), 10)
    d = {"g": g, "t": t, "x": g % 2 * t, "y": effects(rng, g) + autocorrelated(rng, 0.6, [8, 10])}
    return ct.lmm("y ~ x + t + (1|g)", d, correlation=ct.ar1("t", by="g"))


def unequal(few, many, rng, _):
    x = np.arange(few + many) < few
    return ct.gls("y ~ x", {"x": x * 1.0, "y": rng.normal(size=len(x)) * (1 + 2 * x)}, dispersion="~ x")


for few, many in ((5, 60), (10, 50)):
    register = design(f"gls, {few} variable rows against {many}", **{"dispersion: x": np.log(3)})
    register(partial(unequal, few, many))


@design("glmm, ar1, trend in 30 counts", 2.5, rho=0.6)
def counted_years(rng, _):
    d = {"x": np.arange(30), "y": rng.poisson(np.exp(2.5 + autocorrelated(rng, 0.6, [30]) / 2))}
    return ct.glmm("y ~ x", d, "poisson", correlation=ct.ar1("x"))


@design("gls, gradient on a map of 60 plots", range=0.2)
def mapped(rng, layout):
    x, north = layout.random((2, 60))
    alike = np.exp(-np.hypot(x[:, None] - x, north[:, None] - north) / 0.2)
    d = {"x": x, "north": north, "y": np.linalg.cholesky(alike) @ rng.normal(size=60)}
    return ct.gls("y ~ x", d, ct.spatial(["x", "north"]))


def fits(name, count, layout=0):
    """A response that is the same in every row is refused, and drawn again."""
    rng = np.random.default_rng(
        [zlib.crc32(name.encode()), layout] if layout > 1 else zlib.crc32(name.encode())
    )
    while count:
        try:
            yield DESIGNS[name][0](rng, np.random.default_rng(layout) if layout else rng)
            count -= 1
        except ct.InputError as error:
            assert "in every row" in str(error)


def batches(name, count, alone, layouts=(1,)):
    """Single fits, each with predictors of its own; or refits, in batches that each share theirs."""
    if alone or "pooled" in name:
        yield from fits(name, count)
        return
    for layout in layouts:
        every = list(fits(name, count // len(layouts), layout))
        yield every[0].refit(np.vstack([fit.responses for fit in every]))


def false_alarms(name, count, alone, tests=("wald", "lrt", None)):
    """The share of P-values at or below 0.05, for R's tests and the default."""
    tests = [test for test in tests if test != "lrt" or not ("PQL" in name or "pooled" in name)]
    pvalues = pd.concat(
        pd.DataFrame({test or "anova": np.ravel(ct.anova(fit, test)["pvalue"]["x"]) for test in tests})
        for fit in batches(name, count, alone, (1, 2))
    )
    return (pvalues <= 0.05).sum() / pvalues.count()


def coverage(name, count, alone):
    """The share of intervals that hold the truth."""

    def holds(limits, key, value):
        return np.ravel((limits["lower"][key] <= value) & (value <= limits["upper"][key]))

    def covered(fit):
        slope, ours = fit.params.axes[-1][1], ct.intervals(fit)
        truth = {"Intercept": MEANS[name], **DESIGNS[name][1]}
        others = {key: holds(ours, key, value) for key, value in truth.items()}
        held = {"conf_int": holds(fit.conf_int(), slope, 0), "x": holds(ours, slope, 0), **others}
        return pd.DataFrame(held)[np.ravel(getattr(fit, "converged", True))]

    return pd.concat(map(covered, batches(name, count, alone))).mean()


def tables(name, count, _):
    """On single fits: how often the first of `means` covers, and `contrasts` or `slopes` finds anything."""

    def outcomes(fit):
        is_factor = fit.model.design.columns[1] != "x"
        tests = ct.contrasts(fit, "x") if is_factor else ct.slopes(fit, "x")
        mean = ct.means(fit, "x", at={"z": 0} if "z" in fit.params else None, scale="link").iloc[0]
        return {"means": mean.lower <= MEANS[name] <= mean.upper, "contrasts": tests.pvalue.min() <= 0.05}

    return pd.DataFrame(outcomes(fit) for fit in fits(name, count) if fit.converged).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", type=int, default=1000)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--intervals", type=int, default=500)
    parser.add_argument("--tables", type=int, default=0)
    parser.add_argument("words", nargs="*", default=[""])
    options = parser.parse_args()
    counts = {false_alarms: options.tests, coverage: options.intervals, tables: options.tables}
    for name in (name for name in DESIGNS if any(word in name for word in options.words)):
        for measure, count in counts.items():
            if count:
                started, shares = time.process_time(), measure(name, count, options.alone)
                found = ", ".join(f"{key} {share:.1%}" for key, share in shares.items())
                print(f"{name}: {found} of {count} ({time.process_time() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
