"""Modelled means and slopes for the levels of a factor, and contrasts of them (Searle and others 1980)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from corrteach.arguments import checked_level, choose
from corrteach.arrays import Floats
from corrteach.design import Design
from corrteach.design.factors import label_of
from corrteach.design.grid import (
    Grid,
    Names,
    check_rows,
    exposure,
    measurement,
    position_of,
    reference_grid,
    whole_grid,
)
from corrteach.design.transform import Transform, response_transform
from corrteach.errors import InputError
from corrteach.inference.anova import tests_of
from corrteach.inference.multiplicity import ADJUSTMENTS, adjusted
from corrteach.inference.separation import Separation
from corrteach.inference.tables import Table, check_fit
from corrteach.models.hypotheses.contrast_limits import honest_errors
from corrteach.models.prediction import contrast_df, mean_and_slopes
from corrteach.models.results import Fit
from corrteach.solvers.families.family import IDENTITY, LOG, LOGIT, Link

MOST_PROFILED = 200  # rows of one table, at a dozen refits each


def means(
    fit: Fit,
    factor: Names,
    *,
    by: Names = (),
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    level: float = 0.95,
) -> pd.DataFrame:
    """The modelled mean of each level of `factor`, with its `se`, `df` and interval, as R's emmeans gives it.

    Other factors are averaged over with equal weights, numeric predictors are held at their means, and random
    effects are zero. `by` gives the means within each level of another factor. `at={"x": [1, 2]}` chooses the
    values of any predictor; `at={"area": 1}` turns counts with `offset(log(area))` into counts per unit area.

    The averaging is done on the link scale, which `scale="link"` reports. Otherwise the results are carried
    back through the link, and through any monotone function of the response in the formula, such as
    `log(101 - y)`. The line below the table names the scale. A mean that needs an empty cell is NaN. One that
    rests on few groups, rows or species gets a wider interval than emmeans gives, so that it covers.

    With `zeros=` or "ordbeta", the means are those of the response with its zeros, and are averaged on its
    own scale. `scale="link"` is then the linear predictor alone.
    """
    check_fit(fit, "A table of means")
    return means_on(fit, reference_grid(predictors_of(fit, scale), factor, by, at), scale, level)


def means_on(fit: Fit, grid: Grid, scale: str, level: float, *, profile: bool = True) -> Table:
    """Without `profile`, a mean that separation affects has no interval."""
    back = choose("scale", scale, ["response", "link"]) == "response"
    way = response_scale(fit) if back else _unchanged(_linear_predictor(fit))
    joint = back and fit.model.family.has_own_mean
    grid = _whole_means(fit, grid) if joint else grid
    blocks = _blocks(fit, grid)
    found = _estimate(fit, grid.X, grid.offset, level, profile=profile, joint=joint, small_sample=not blocks)
    if blocks:
        note = (
            f"Each mean also rests on {blocks}, and these limits are too narrow for so few. To report one, "
            'use the limits of predict(new, random=False, interval="confidence"). Contrasts are unaffected.'
        )
        found = replace(found, notes=(*found.notes, note))
    source = f", carried back from {fit.model.design.response}" * bool(back and _transform(fit))
    test = f"Means of {way.name}{exposure(fit.model.design, grid)}{source}, with {100 * level:g}% intervals."
    return found.table(fit, grid.index, way, test, tested=False)


def _blocks(fit: Fit, grid: Grid) -> str:
    """The few groups of a GLMM, in words, if the factor is compared within them.

    Such means keep emmeans' limits, which are the answers in students' copies of chapter 5's exercises.
    """
    model = fit.model
    if model.is_gaussian or not model.random or measurement(model.design, str(grid.cells.names[0])):
        return ""
    tests = tests_of(fit, "means")
    rows = np.nan_to_num(
        grid.X[:, : len(fit.params)] if model.family.has_own_mean else model.design.recipe.thinned(grid.X)
    )
    mean, differences = tests.replication.support(rows[:1]), rows[1:] - rows[0]
    if mean.group is None or mean.is_plenty or mean.related or not differences.any():
        return ""
    return "" if tests.replication.support(differences).group is not None else tests.units(mean)


def slopes(
    fit: Fit, predictor: str, *, by: Names = (), at: Mapping[str, Any] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The slope on `predictor` within each level of `by`, with its interval and test, as in R's emtrends.

    It is the change in the linear predictor for one unit of `predictor`, which is a column, or a function of
    one as the formula spells it, such as "log(mass)". The slope of a curve is taken at the column's mean,
    unless `at` chooses other values. Other predictors are treated as in `means`.

    To compare the slopes, use `contrasts(fit, "treatment", slope=predictor)`.
    """
    check_fit(fit, "A table of slopes")
    grid = reference_grid(fit.model.design, by or None, (), at, slope=predictor)
    found = _estimate(fit, grid.X, grid.offset, level, tested=True)
    test = (
        f"Slopes of {_linear_predictor(fit)} on {predictor}: {found.test} against zero, with no adjustment."
    )
    return found.table(fit, grid.index, IDENTITY, test)


def contrasts(
    fit: Fit,
    factor: Names,
    *,
    slope: str | None = None,
    ref: Any = None,
    by: Names = (),
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    adjust: str = "tukey",
    level: float = 0.95,
) -> pd.DataFrame:
    """Compare the `means` of all pairs of levels, or of each level with the level `ref`.

    On a log scale the contrasts are ratios ("b / a"), and on a logit scale odds ratios. Otherwise, or with
    `scale="link"`, they are differences ("b - a") on the scale of the linear predictor. The name of the index
    says which. `slope="x"` compares the levels' `slopes` on x instead, as differences.

    P-values and intervals allow for the number of comparisons within each level of `by`. `adjust` is "tukey",
    "dunnett", "sidak", "bonferroni", "holm", "fdr" or "none". Tukey's method is for all pairs: with `ref` it
    gives way to Šidák's, as in emmeans. A comparison with a level that is separated, as one with only zeros
    is, gets a likelihood ratio test and a profile interval. One that rests on few groups, rows or species
    gets the `se` and `df` that make its test hold its level, as `anova` does.
    """
    check_fit(fit, "A table of contrasts")
    back = choose("scale", scale, ["response", "link"]) == "response"
    joint = back and not slope and fit.model.family.has_own_mean
    grid = reference_grid(predictors_of(fit, "link" if slope else scale), factor, by, at, slope=slope)
    grid = _whole_means(fit, grid) if joint else grid
    adjust = choose("adjustment", adjust, ADJUSTMENTS)
    labels = [" ".join(map(label_of, cell)) for cell in grid.cells]
    if len(labels) < 2:
        name = grid.cells.names[0]
        raise InputError(f"{name} has one value here. Choose two or more, as in at={{{name!r}: [1, 2]}}.")
    families = len(grid.index) // len(labels)
    if ref is None:
        if adjust == "dunnett":
            raise InputError('adjust="dunnett" compares each level with a control. Name the control in ref=.')
        check_rows(families * len(labels) * (len(labels) - 1) // 2, "Compare with one level, using ref=.")
        pairs = list(combinations(range(len(labels)), 2))
    else:
        base = position_of(" ".join(map(label_of, ref if isinstance(ref, tuple) else [ref])), labels, "ref")
        pairs = [(base, other) for other in range(len(labels)) if other != base]
        adjust = "sidak" if adjust == "tukey" else adjust
    first, second = (len(labels) * np.arange(families)[:, None] + np.array(pairs).T[:, None]).reshape(2, -1)
    weights = grid.X[second] - grid.X[first]
    if not weights.any(1).all():
        remedy = f" Add the interaction {slope}:{grid.cells.names[0]} to let slopes differ." * bool(slope)
        raise InputError(
            f"No coefficient of {fit.formula} tells some of these levels apart: they are equal.{remedy}"
        )
    kind, way, unit = ("difference in slope", IDENTITY, 1.0) if slope else _contrast_scale(fit, back=back)
    offset = grid.offset[second] - grid.offset[first]
    found = _estimate(fit, weights / unit, offset / unit, level, adjust, families, tested=True, joint=joint)

    sign = "-" if way is IDENTITY else "/"
    index = pd.Index([f"{labels[b]} {sign} {labels[a]}" for a, b in pairs] * families, name=kind)
    if within := grid.index.names[: -grid.cells.nlevels]:
        index = pd.MultiIndex.from_arrays(
            [*(grid.index.get_level_values(name)[first] for name in within), index]
        )
    allowance = f", with {ADJUSTMENTS[adjust]} for the number of comparisons" * (len(pairs) > 1)
    subject = f"Differences between slopes of {_linear_predictor(fit)} on {slope}: " if slope else ""
    return found.table(fit, index, way, f"{subject}{found.test}{allowance}.")


def predictors_of(fit: Fit, scale: str = "response") -> Design:
    """The design whose predictors the mean depends on. On the response's scale those of `zeros=` count."""
    design = fit.model.design
    return design.with_terms_of("zeros") if scale == "response" and "zeros" in design.submodels else design


def _whole_means(fit: Fit, grid: Grid) -> Grid:
    """The link of each mean, zeros included, as a linear function of β and the family's parameters.

    The rows of X have a column for each of both, and the offset is what the coefficients' part leaves.
    """
    model, estimates = fit.model, fit.estimates
    table = whole_grid(model.design, grid)
    rows = model.design.for_table(table, random=False, submodels={"zeros"} & set(model.design.submodels))
    eta = rows.X[0] @ estimates.params[0] + rows.offset[0]
    with np.errstate(all="ignore"):
        mean, by_eta, by_theta = mean_and_slopes(model, estimates, rows, lambda function: function(eta))
        cells = np.c_[mean, rows.X[0] * by_eta[:, None], by_theta]
        cells = cells.reshape(len(grid.index), -1, cells.shape[1]).mean(1)
        eta = model.link.of(cells[:, 0])
        X = cells[:, 1:] / model.link.slope(eta)[:, None]
    return replace(grid, X=X, offset=eta - X[:, : rows.X.shape[-1]] @ estimates.params[0])


def response_scale(fit: Fit) -> Link:
    """The way from the data's own units, which name it, to the linear predictor.

    It leads through the formula's transform of the response, and then through the link.
    """
    design, link, transform = fit.model.design, fit.model.link, _transform(fit)

    def mean(eta: Floats) -> Floats:
        return link.inverse(np.maximum(eta, 0) if link.name == "inverse" else eta)

    if transform is None:
        name = "the proportion" if design.trials is not None else design.response
        if design.response_levels:
            name = f"{name} = {design.response_levels[1]}"
        return Link(name, link.of, mean, link.slope)
    return Link(
        transform.inner,
        lambda y: link.of(transform.of(y)),
        lambda eta: transform.inverse(mean(eta)),
        lambda eta: link.slope(eta) / transform.slope(transform.inverse(mean(eta))),
    )


def _transform(fit: Fit) -> Transform | None:
    return response_transform(fit.model.design)


def _unchanged(name: str) -> Link:
    return Link(name, IDENTITY.of, IDENTITY.inverse, IDENTITY.slope)


def _linear_predictor(fit: Fit) -> str:
    design, link = fit.model.design, fit.model.link
    apart = " apart from its extra zeros" * ("zeros" in design.submodels)
    return design.response if link is IDENTITY else f"the {link.name} of {design.response}{apart}"


def _contrast_scale(fit: Fit, *, back: bool) -> tuple[str, Link, float]:
    """What a difference d in the linear predictor is called, and a way and a unit: way.inverse(d/unit)."""
    link, transform = fit.model.link, _transform(fit)
    kinds = [("difference", IDENTITY, IDENTITY), ("ratio", LOG, LOG), ("odds ratio", LOGIT, LOG)]
    for kind, known, way in kinds if back else []:
        if link is IDENTITY and transform:
            whole = transform.domain[-1] if known is LOGIT else 1.0  # 100 for a percentage
            if unit := transform.multiple_of(known.of, whole):
                return kind, way, unit
        elif link is known:
            return f"{kind} of {fit.model.design.response}" if transform else kind, way, 1.0
    scale = link.name if link is not IDENTITY else transform and fit.model.design.response
    return f"difference in {scale}" if scale else "difference", IDENTITY, 1.0


@dataclass(frozen=True)
class Combinations:
    """Linear combinations of the coefficients, each with its test against zero and its interval."""

    eta: Floats
    se: Floats
    df: Floats
    limits: Floats  # (2, rows)
    statistic: Floats
    pvalue: Floats
    notes: tuple[str, ...]

    @property
    def test(self) -> str:
        return "Wald t-tests" if np.isfinite(self.df).any() else "Wald z-tests"

    def table(self, fit: Fit, index: pd.Index, way: Link, test: str, *, tested: bool = True) -> Table:
        """Carrying back its ends makes an interval lopsided. The standard error is the delta method's."""
        with np.errstate(all="ignore"):
            estimate, se = way.inverse(self.eta), np.abs(way.slope(self.eta)) * self.se
            ends = way.inverse(self.limits)
        lower, upper = np.where(ends[0] > ends[1], ends[::-1], ends)
        columns = {"estimate": estimate, "se": se, "df": self.df, "lower": lower, "upper": upper}
        tests = {"statistic": self.statistic, "pvalue": self.pvalue} if tested else {}
        notes = (*self.notes, *fit.model.design.inestimable)
        return Table(columns | tests, index).about(fit, test=test, notes=notes)


def _estimate(
    fit: Fit,
    whole: Floats,
    offset: Floats,
    level: float,
    adjust: str = "none",
    families: int = 1,
    *,
    profile: bool = True,
    tested: bool = False,
    joint: bool = False,
    small_sample: bool = True,
) -> Combinations:
    """whole·β + offset, for rows of the whole model matrix, which fall into equal `families` of tests.

    If `joint`, the rows are those of `_whole_means`.
    """
    estimates, slopes = fit.estimates, whole if joint else fit.model.design.recipe.thinned(whole)
    X, covariance = slopes[:, : len(fit.params)], estimates.matrices["joint" if joint else "covariance"][0]
    eta, known = X @ estimates.params[0] + offset, np.nan_to_num(X)
    se = np.sqrt(np.abs(np.einsum("ij,ij->i", slopes @ covariance, slopes)))
    df = np.where(np.isnan(eta), np.nan, contrast_df(estimates, known))
    if not (fit.converged or fit.separated):  # as in the fit itself, a search that failed has no test
        se[:] = np.nan
    runaways, sides = np.empty(0, dtype=np.intp), {}
    notes: list[str] = []
    if small_sample:
        of_beta = np.einsum("ij,ij->i", known @ estimates.matrices["covariance"][0], known)
        rows = known * (of_beta > se**2 / 10)[:, None]  # the others rest on the zeros' coefficients
        se, df, notes = honest_errors(tests_of(fit, "means"), rows, se, df, tested=tested)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = eta / se

    if fit.separated and not fit.model.method.is_penalised:
        separation = Separation(fit)
        runaways = np.flatnonzero(separation.affects(known))
        se[runaways] = statistic[runaways] = np.nan
    if len(runaways) and profile:
        if len(runaways) > MOST_PROFILED:
            raise InputError(
                f"Separation leaves {len(runaways):,} of these rows to be found by refitting; the limit is "
                f"{MOST_PROFILED}. Choose fewer levels with at=, or compare with one level, using ref=."
            )
        for j in runaways:
            sides[j] = separation.sides(X[j])
            statistic[j] = np.copysign(separation.distance(X[j], -offset[j]), eta[j])
            eta[j] = sides[j][0] * np.inf if len(sides[j]) == 1 else np.nan
        notes.append(
            "Because of separation, a row with no standard error has a profile interval and, if tested, a "
            "likelihood ratio test, whose signed root is the statistic. They are NaN if the model has no "
            "likelihood."
        )

    by_family = statistic.reshape(families, -1), df.reshape(families, -1)
    pvalue, reach = (values.ravel() for values in adjusted(adjust, *by_family, checked_level(level)))
    limits = eta + np.outer([-1, 1], reach * se)
    for j, endless in sides.items():
        limits[:, j] = [
            side * np.inf if side in endless else separation.limit(X[j], side, reach[j]) + offset[j]
            for side in (-1, 1)
        ]
    return Combinations(eta, se, df, limits, statistic, pvalue, tuple(notes))
