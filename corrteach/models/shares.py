"""One variance as a share of them all: heritability, repeatability and I²."""

from collections.abc import Callable
from typing import Any

import numpy as np

from corrteach.arguments import choose
from corrteach.arrays import Floats
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.models.profiles import Named, profile_limits

Function = Callable[[Named], Any]


def check_one_total(model: Model, what: str) -> None:
    if not model.is_gaussian or model.residual.correlated:
        raise InputError(
            f"{what} is a share of the variances of a normal mixed model or a meta-analysis; this is a "
            f"{model.title}. See intervals(fit)."
        )
    if "dispersion" in model.design.submodels:
        raise InputError(
            f"With dispersion= the variance differs from row to row, so there is no single {what}."
        )
    if slopes := [term for term in model.design.random if term.names != ("1",)]:
        raise InputError(
            f"With the random slope ({slopes[0].names[-1]}|{slopes[0].group}) the variance differs from "
            f"row to row, so there is no single {what}. Use a model with random intercepts alone."
        )


def chosen_variance(model: Model, estimates: Estimates, term: str | None) -> str:
    """`term`, checked; by default, the one term whose levels are related."""
    keys = list(estimates.variances)
    if term is None:
        related = [key for key, of_term in zip(keys, model.random.relatives, strict=False) if any(of_term)]
        if len(related) != 1:
            raise InputError(
                f"h² is the share of one term that has a tree in cov=, but there are {len(related)}. "
                f"To take the share of a variance, name it: {', '.join(map(repr, keys)) or 'none'}."
            )
        term = related[0]
    chosen = choose("term", term, keys)
    if len(keys) < 2:
        raise InputError(f"{term} is the only variance estimated, so its share is 1. Add a residual.")
    return chosen


def limits(model: Model, y: Floats, estimates: Estimates, chosen: str, level: float) -> Floats:
    """Profile likelihood limits (sets, 2) for the share of the `chosen` variance."""

    def share(named: Named, _: Named) -> Named:
        parts = model.at().random.per_row({key: named[key] for key in estimates.variances})
        return {chosen: parts[chosen] / sum(parts.values())}

    return profile_limits(model, y, estimates, level, share)[..., 0].T


def quantities(model: Model, named: Named, extras: Named, /, **functions: Function) -> dict[str, Floats]:
    """The parameters, the shares of variance that they give, and the user's functions of them."""
    found, terms = dict(named), model.design.random
    if (
        model.is_gaussian
        and "dispersion" not in model.design.submodels
        and all(term.names == ("1",) for term in terms)
    ):
        parts = model.at().random.per_row({key: named[key] for key in named if key.startswith("1|")})
        total = sum(parts.values()) + named.get("residual", 0)
        if len(parts) + ("residual" in named) > 1:
            found |= {f"share of {key}": part / total for key, part in parts.items()}
        if "typical" in extras and named:
            found["I2"] = total / (total + extras["typical"])
    for name, function in functions.items():
        try:
            found[name] = np.asarray(function(dict(found)), float).reshape(len(next(iter(named.values()))))
        except (KeyError, TypeError, ValueError, StopIteration) as error:
            raise InputError(
                f'{name}= must be a function such as lambda p: p["1|g"] / 2, of these parameters: '
                f"{', '.join(found) or 'none'}. It gave {error!r}."
            ) from None
    return found
