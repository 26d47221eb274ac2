"""The priors and posterior of a Gaussian model's variances, with everything else integrated out.

Under a flat prior on β, the likelihood of the variances is the one that REML maximises. Given the variances,
β is normal around its generalised least squares estimate, and normal priors keep it so.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from corrteach.arrays import Floats, Ints
from corrteach.errors import InputError
from corrteach.models.parts.methods import NormalLikelihood
from corrteach.models.parts.random_effects import RandomEffects, correlation_keys, variance_keys
from corrteach.models.results import Fit
from corrteach.printing import number
from corrteach.solvers.likelihood.gaussian import Likelihood
from corrteach.solvers.linalg import cholesky, diagonal, dot, invert, times
from corrteach.solvers.parameters import SD, Parameters
from corrteach.solvers.residuals.independent import Known

DECAY_SPREAD = 1.5


@dataclass(frozen=True)
class Prior:
    """A log density up to a constant, and its name. Defaults are written out, as SciPy's are slow."""

    log_density: Callable[[Floats], Floats]
    text: str
    normal: tuple[float, float] | None = None  # the mean and SD, if it is normal


FLAT = Prior(np.zeros_like, "flat")
UNIFORM = Prior(np.zeros_like, "uniform over valid correlations")


def half_cauchy(scale: float) -> Prior:
    return Prior(lambda sd: -np.log1p((sd / scale) ** 2), f"half-Cauchy(scale {number(scale, 3)})")


def log_normal(median: float, spread: float) -> Prior:
    return Prior(
        lambda value: -np.log(value) - (np.log(value / median) / spread) ** 2 / 2,
        f"log-normal(median {number(median, 3)}, SD of the logarithm {spread:g})",
    )


@dataclass
class Point:
    """Values of the variance parameters, each with one row for each point."""

    theta: Floats  # the solver's
    unit: Floats  # of the solver's standard deviations
    sds: dict[str, Floats]
    others: dict[str, Floats]  # correlations and rates of decay
    jacobian: Floats  # the logarithm, up to a constant


class MarginalPosterior:
    """The density of unbounded coordinates z, laid out as the solver's θ with the residual last.

    A standard deviation is a typical size times the odds Φ(z)/Φ(−z): a variance that could be zero has a long
    tail on the log scale, but a normal one on this. tanh(z) is a partial correlation, or places a rate of
    decay between its limits.
    """

    def __init__(self, fit: Fit, given: Any, rng: np.random.Generator) -> None:
        model, y = fit.model, fit.responses
        if not isinstance(model.method, NormalLikelihood) or not (
            model.random or isinstance(model.residual, Known)
        ):
            raise InputError(
                "posterior is for Gaussian mixed models and meta-analyses (lmm, meta, and pglmm with "
                f'family="gaussian"); this is a fit of another kind: {model.title}.'
            )
        if model.random.rates and not model.method.estimates_decay:
            raise InputError(
                "posterior takes spatial and ou in lmm and meta only. Use one of those, or a fixed matrix."
            )
        if model.residual.scaled and model.residual.parameters:
            raise InputError("posterior has no priors for correlation= or dispersion=. Use intervals(fit).")
        self.fit, self.rng = fit, rng
        self.spread = float(np.std(y - model.design.offset, ddof=1))
        self.relative = model.residual.scaled  # the solver's SDs are multiples of the residual's
        self.unit = self.spread if self.relative else model.residual.unit
        own = (SD,) if self.relative else model.residual.parameters
        self.layout = Parameters(model.random.effects, [*model.random.rates.values(), *own])
        y = (y - model.design.offset) / self.unit
        self.likelihood = Likelihood(model.covariance, model.predictors, y, reml=True, scaled=self.relative)
        self.size, self.coefficients, self.terms = (
            self.layout.size,
            model.design.columns,
            _terms(model.random),
        )
        self.priors = with_replacements(self._defaults(), given, self.coefficients)
        normals = [self.priors[name].normal for name in self.coefficients]
        self.informed = [j for j, normal in enumerate(normals) if normal]
        self.normals = np.reshape([normal for normal in normals if normal], (-1, 2))

    def parameters(self, z: Floats) -> dict[str, Floats]:
        """Variances, correlations and rates of decay, as the fit names them."""
        with np.errstate(all="ignore"):
            point = self._point(z)
        return {name: sd**2 for name, sd in point.sds.items()} | point.others

    def __call__(self, z: Floats) -> Floats:
        """For each point, the log density and then a draw of the coefficients."""
        with np.errstate(all="ignore"):
            point, predictors = self._point(z), self.likelihood.predictors
            solved, scale = self.likelihood.solve(point.theta[None]), (point.unit / self.unit) ** 2
            rows = self.fit.nobs - len(self.coefficients)
            density = (
                point.jacobian - (solved.logdet[0] + rows * np.log(scale) + solved.squares[0] / scale) / 2
            )
            for name, values in (point.sds | point.others).items():
                density += self.priors[name].log_density(values)
            mean = self.unit * predictors.original(self.likelihood.ordinary + solved.shift[0])
            root = predictors.back @ cholesky(solved.unscaled[0]) * point.unit[:, None, None]
            draw = mean + times(root, self.rng.standard_normal(mean.shape))
            if self.informed:
                density += self._inform(mean, root @ root.mT, draw)
            if not self.size:  # no variance to sample: z is a spare coordinate
                density -= z[:, 0] ** 2 / 2
            return np.column_stack([np.where(np.isfinite(density + draw.sum(1)), density, -np.inf), draw])

    def start(self) -> Floats:
        """The best of many scattered points."""
        size = max(self.size, 1)
        for width, count in ((0.4, 30 * size), (2.0, 3000)):  # priors may lie far from the data's scale
            points = self.rng.normal(0, width, (count, size))
            if np.isfinite(heights := self(points)[:, 0]).any():
                return points[heights.argmax()]
        stated = "; ".join(f"{name}: {prior.text}" for name, prior in self.priors.items())
        raise InputError(
            "No values were found that all the priors allow. A prior for a variance is on its standard "
            f"deviation, so it needs weight above 0; widen any that is very narrow. The priors: {stated}."
        )

    def _point(self, z: Floats) -> Point:
        z, layout = z[:, : self.size], self.layout
        below, above = special.log_ndtr(z), special.log_ndtr(-z)
        sizes, tanh = self.spread / 2 * np.exp(below - above), np.tanh(z)
        log_slopes = np.log1p(-(tanh**2))
        jacobian = np.where(layout.is_sd, -2 * above - z**2 / 2, log_slopes).sum(1)
        unit = sizes[:, -1] if self.relative else np.full(len(z), self.unit)
        theta = SD.coordinate(sizes / unit[:, None])
        sds: dict[str, Floats] = {}
        others: dict[str, Floats] = {}
        for term in self.terms:
            rows, columns, count = *term.cells, len(term.keys)
            own = sizes[:, term.part][:, rows == columns] / term.magnitudes
            sds |= dict(zip(term.keys, own.T, strict=True))
            if count == 1:  # its entry of θ is already right
                continue
            # Partial correlations give the Cholesky factor of the correlations (Lewandowski et al. 2009).
            partial = np.zeros((len(z), count, count))
            partial[:, rows, columns] = np.where(rows == columns, 1.0, tanh[:, term.part])
            partial[..., 1:] *= np.sqrt(np.cumprod(1 - partial[..., :-1] ** 2, -1))
            jacobian += (
                log_slopes[:, term.part][:, rows > columns] @ (count - 2 - columns[rows > columns]) / 2
            )
            correlations = (partial @ partial.mT)[:, *np.triu_indices(count, 1)]
            others |= dict(zip(term.pairs, correlations.T, strict=True))
            root = term.to_solver @ (own[..., None] * partial) / unit[:, None, None]
            triangle = np.linalg.qr(np.nan_to_num(root).mT).R.mT
            theta[:, term.part] = SD.coordinate(triangle[:, rows, columns])
        if "residual" in self.fit.estimates.variances:
            sds["residual"] = sizes[:, -1]
        for j, rate in layout.shapes.items():
            theta[:, j] = np.arcsin(tanh[:, j])
            others[rate.name] = rate.value(theta[:, j])
            jacobian += np.log(others[rate.name])
        return Point(theta[:, : self.size - self.relative], unit, sds, others, jacobian)

    def _inform(self, mean: Floats, covariance: Floats, draw: Floats) -> Floats:
        """Treat each normal prior as one more observation: update `draw`, and give its log likelihood."""
        chosen, (centres, sds) = self.informed, self.normals.T
        towards = covariance[:, :, chosen]
        combined = towards[:, chosen].copy()
        diagonal(combined)[...] += sds**2
        inverse, logdet = invert(combined)
        imagined = centres + sds * self.rng.standard_normal((len(mean), len(chosen)))
        draw += (towards @ inverse @ (imagined - draw[:, chosen])[..., None])[..., 0]
        gap = centres - mean[:, chosen]
        return -(logdet + dot(gap, times(inverse, gap))) / 2

    def _defaults(self) -> dict[str, Prior]:
        """Weak priors on the scale of the data, so that a change of units changes nothing else."""
        defaults = dict.fromkeys(self.coefficients, FLAT)
        estimates = self.fit.estimates
        if clash := set(defaults) & {*estimates.variances, *estimates.theta}:
            raise InputError(f"posterior needs the name {min(clash)!r} for itself. Rename that predictor.")
        spreads = {key: sd for term in self.terms for key, sd in zip(term.keys, term.spreads, strict=True)}
        for name in estimates.variances:
            defaults[name] = half_cauchy(self.spread / spreads.get(name, 1.0))
        defaults |= dict.fromkeys(estimates.correlations, UNIFORM)
        for rate in self.fit.model.random.rates.values():
            typical = np.median(rate.distances[rate.distances > 0])
            defaults[rate.name] = log_normal(float(rate.convert(np.array(1 / typical))), DECAY_SPREAD)
        return defaults


@dataclass
class Term:
    """What the posterior needs of one random term."""

    keys: list[str]
    pairs: list[str]
    part: slice  # of θ
    cells: tuple[Ints, ...]  # of its Cholesky factor
    magnitudes: Floats  # each column's root mean square, times that of the matrix that relates the levels
    spreads: Floats  # the same with the SD of the column, if it varies
    to_solver: Floats  # from effects on the user's columns to effects on the solver's


def _terms(random: RandomEffects) -> list[Term]:
    terms = []
    for j, term in enumerate(random.terms):
        values = term.values[0]
        size = np.sqrt(random.sizes[j])
        magnitudes = np.sqrt(np.mean(values**2, 0))
        terms.append(
            Term(
                variance_keys(term),
                [key for key, _, _ in correlation_keys(term)],
                random.parameters.slices[j],
                random.parameters.cells[j],
                size * magnitudes,
                size * np.where(np.ptp(values, 0) > 0, values.std(0), magnitudes),
                np.linalg.lstsq(random.effects[j].values[0], values)[0],
            )
        )
    return terms


def with_replacements(defaults: Mapping[str, Prior], given: Any, coefficients: Any) -> dict[str, Prior]:
    """The defaults, with the SciPy distributions in `given` in place of some."""
    if given is None:
        return dict(defaults)
    if not isinstance(given, Mapping):
        raise InputError('priors= gives distributions by name, as in {"residual": stats.halfnorm(scale=1)}.')
    priors = dict(defaults)
    for name, distribution in given.items():
        if name not in defaults:
            raise InputError(f"The model has no {name!r} to put a prior on. It has: {', '.join(defaults)}.")
        if not isinstance(getattr(distribution, "dist", None), stats.rv_continuous):
            raise InputError(
                f"The prior for {name} must be a continuous SciPy distribution with its parameters, such as "
                f"stats.halfcauchy(scale=1) or stats.norm(0, 10); not {distribution!r}."
            )
        arguments = [f"{value:g}" for value in distribution.args]
        arguments += [f"{key}={value:g}" for key, value in distribution.kwds.items()]
        text = f"{distribution.dist.name}({', '.join(arguments)})"
        low, high = distribution.ppf([0.001, 0.999])
        if not low < high:
            raise InputError(f"The prior for {name}, {text}, is not a distribution. Check its parameters.")
        is_normal = distribution.dist.name == "norm"
        if name in coefficients and not is_normal:
            raise InputError(
                f"The prior for the coefficient {name} must be normal, such as stats.norm(0, 10), so that "
                f"coefficients can be drawn exactly; it is {text}."
            )
        normal = (distribution.mean(), distribution.std()) if is_normal else None
        priors[name] = Prior(distribution.logpdf, text, normal)
    return priors
