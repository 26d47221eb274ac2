"""The response's side of a model: its family by name, its weights, and the checks that it suits both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from corrteach.arguments import choose
from corrteach.arrays import Floats
from corrteach.design import Design, with_column
from corrteach.design.columns import as_table
from corrteach.errors import InputError
from corrteach.solvers.families import FAMILIES
from corrteach.solvers.families.continuous import NORMAL, Gaussian
from corrteach.solvers.families.family import INVERSE, Family
from corrteach.solvers.families.zeros import ZeroInflated
from corrteach.solvers.residuals.independent import Residual, Weighted


def family_for(name: str, link: str | None, design: Design) -> Family:
    """The family with this name and link, for this design's response, and with its extra zeros."""
    kind = FAMILIES[name]
    links = {one.name: one for one in kind.links}
    chosen = links[choose(f"link for family {name!r}", link or next(iter(links)), links)]
    if not kind.takes_trials:
        check_single_column(design, f"family {name!r}")
    elif design.trials is not None:
        _check_trials(design, design.trials)
    family = NORMAL if kind is Gaussian else kind.of(chosen, design.trials, name.startswith("quasi"))
    if "zeros" not in design.submodels:
        return family
    if reason := _why_no_extra_zeros(family, design):
        raise InputError(f"zeros= cannot be used here: {reason}.")
    return ZeroInflated.around_family(family, design.submodels["zeros"])


def _why_no_extra_zeros(family: Family, design: Design) -> str | None:
    if family is NORMAL or family.quasi:
        return f"family {family.name!r} gives no probability of a zero{_advice(design, family)}"
    if family.has_own_mean:
        return 'ordbeta has zeros of its own. Leave out zeros=, or if no share is 1, use family="beta"'
    if family.takes_trials and (design.trials is None or design.trials.max() == 1):
        return "in a single 0 or 1, an extra zero cannot be told from any other. Leave it out"
    if family.link is INVERSE:
        return 'a gamma with zeros needs link="log"'
    if design.y.all():
        return f"{design.response} is never 0. Leave it out"
    if not design.submodels["zeros"].columns:
        return 'its formula has no terms. For one probability in all rows, write zeros="~ 1"'
    return None


def _advice(design: Design, refused: Family) -> str:
    """A sentence, after a full stop and without its own, on the families that do take this response."""
    y, choices = design.y, []
    low, high, whole = y.min(), y.max(), (y == np.round(y)).all()
    if design.trials is not None:
        choices = ['family="binomial"' if whole else 'family="quasibinomial"'] * bool(low >= 0)
    elif low < 0:
        choices = ['family="gaussian"'] * ("zeros" not in design.submodels)
    elif whole:
        choices = ['family="binomial"' if high == 1 else 'family="poisson" or "nbinom2" for counts']
    elif high <= 1:
        choices = [f'family="{"beta" if low > 0 and high < 1 else "ordbeta"}" for shares']
    if design.trials is None and low >= 0 and (high > 1 or not whole):
        zeros = ', zeros="~ 1"' * bool(low == 0)
        if refused.name.endswith(("beta", "binomial")) and 1 < high <= 100:
            choices.insert(0, f'I({design.response} / 100) with family="ordbeta" for percentages')
        choices.append(f'family="gamma", link="log"{zeros} for amounts')
    if "zeros" in design.submodels:
        choices = [f"{one} (without zeros=)" if "ordbeta" in one else one for one in choices]
    return f". These values suit {'; or '.join(choices)}" if choices else ""


def check_gaussian_link(link: str | None) -> None:
    choose("link for family 'gaussian'", link or "identity", ["identity"])


def with_weights(data: Any, formula: str, weights: Any) -> tuple[Any, list[str]]:
    """The table with its weights in a column, and that column's name; none if there are no weights."""
    if weights is None:
        return data, []
    table, name = with_column(as_table(data, formula), weights, "weights")
    return table, [name]


def weighted(design: Design, extra: Sequence[str], family: str = "gaussian") -> tuple[Design, Residual]:
    """The residual for the column of weights in `extra`, if any. For a proportion they are its trials."""
    if not extra:
        return design, Residual()
    weights, kind = np.array(design.numbers(extra[0]), float).ravel(), FAMILIES[family]
    if (weights <= 0).any():
        row = int((weights <= 0).argmax())
        raise InputError(
            f"Weights must be above 0, but {extra[0]} is {weights[row]:g} in row {design.index[row]!s}. "
            "Correct it; to leave a row out, drop it from the table or leave its weight empty."
        )
    if kind.takes_trials and design.trials is None:
        successes = design.y * weights
        if np.allclose([successes, weights], np.round([successes, weights]), 0, 1e-3):  # R's tolerance
            return replace(design, y=np.round(successes), trials=np.round(weights)), Residual()
        if not family.startswith("quasi"):
            raise InputError(
                f"With family {family!r}, weights are numbers of trials, and {design.response} times "
                f"{extra[0]} must be whole numbers of successes. Use cbind(successes, failures) if the "
                'proportions were rounded, or family="quasibinomial" for weights of another kind.'
            )
    if not kind.takes_weights or "zeros" in design.submodels:
        raise InputError(
            f"Family {family!r}{' with zeros=' * ('zeros' in design.submodels)} takes no weights. For counts "
            "over unequal effort, add offset(log(effort)) to the formula; for anything else, use glmmTMB."
        )
    return design, Weighted(weights, extra[0])


def check_response(design: Design, family: Family, residual: Residual, y: Floats) -> None:
    """Refuse responses (sets, rows) outside the family. Quasi families and weighted means take fractions."""
    if family is NORMAL:
        return
    if family.quasi or (residual.weights is not None and family.measure == "probability"):
        inside = family.allows(np.round(y)) & (family.variance(family.observed(y)) >= 0)
    else:
        inside = family.allows(y)
    if (wrong := ~inside & ~np.isnan(y)).any():
        where, row = np.argwhere(wrong)[0]
        place = f"row {design.index[row]!s}" + (f" of data set {where}" if len(y) > 1 else "")
        raise InputError(
            f"With family {family.name!r}, {design.response} must hold {family.values}; "
            f"{place} has {y[where, row]:g}{_advice(replace(design, y=y[where]), family)}."
        )


def check_single_column(design: Design, model: str) -> None:
    if design.trials is not None:
        raise InputError(f'{design.response} is for family="binomial"; {model} needs a one-column response.')


def check_varies(design: Design) -> None:
    """A response that is the same in every row carries no information about any predictor."""
    observed = design.y if design.trials is None else design.y / design.trials
    # One row of successes and failures, or several that agree, still estimate a probability.
    if np.ptp(observed) == 0 and not (design.trials is not None and 0 < observed[0] < 1):
        raise InputError(
            f"{design.response} is {observed[0]:g} in every row used, so there is nothing to explain. "
            "Check the column, and any filter on the rows."
        )


def check_spare_rows(design: Design, others: int = 0) -> None:
    """Estimating a residual variance takes more rows than coefficients and `others` of its parameters."""
    if len(design.y) <= len(design.columns) + others:
        raise InputError(
            f"{len(design.y)} rows for {len(design.columns)} coefficients leave too little to estimate the "
            "residual variance from. Use fewer predictors or more rows."
        )


def check_no_random_terms(design: Design, model: str, instead: str) -> None:
    if design.random:
        term = design.random[0]
        raise InputError(
            f"{model} has no random effects, but the formula has ({term.names[-1]}|{term.group}). "
            f"Use {instead}."
        )


def _check_trials(design: Design, trials: Floats) -> None:
    wrong = (trials <= 0) | (design.y > trials) | (np.abs(trials - np.round(trials)) > 1e-9)
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{design.response} must hold counts of successes and failures; "
            f"row {design.index[row]!s} has {design.y[row]:g} and {trials[row] - design.y[row]:g}. "
            "Correct that row, or leave it out."
        )
