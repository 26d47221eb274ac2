"""The priors of `posterior`: the defaults, the user's replacements, and how to state them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.printing import number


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
