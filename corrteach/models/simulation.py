"""The inputs of `simulate` and `refit`: checked, and put into the model's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from corrteach.arguments import check_memory, generator, listing, nearest_first
from corrteach.arrays import Floats, Seed
from corrteach.design import Design
from corrteach.errors import InputError
from corrteach.models.parts.estimates import Estimates
from corrteach.models.parts.model import Model
from corrteach.models.parts.responses import check_response
from corrteach.solvers.parameters import Truth

RANGES = {
    "params": (-np.inf, np.inf),
    "variances": (0, np.inf),
    "correlations": (-1, 1),
    "theta": (0, np.inf),
}


def with_inputs(model: Model, data: Mapping[str, ArrayLike] | None, trees: Sequence[Any] | None) -> Model:
    """The model with other predictors or trees."""
    if data is not None:
        if isinstance(data, Mapping | pd.DataFrame):
            data = {name: _by_label(model.design, values, f"data[{name!r}]") for name, values in data.items()}
        model = model.with_design(model.design.with_predictors(data))
    return model if trees is None else model.with_trees(trees)


def simulate(
    model: Model, estimates: Estimates, count: int, changes: Mapping[str, Any], seed: Seed
) -> Floats:
    """Responses from the estimates, with some of them changed."""
    rows = len(model.design.y)
    check_memory(f"{count:,} data sets of {rows:,} rows", count * rows, "Simulate them in smaller batches.")
    _check_sets(model, count)
    known = _by_kind(model, estimates)
    values = {kind: known[kind] | overrides(model, estimates, kind, changes[kind], count) for kind in RANGES}
    # A refit that failed has no estimates: draw from harmless ones, and blank the result.
    failed = np.zeros(count, bool)
    for kind in ("params", "variances", "theta"):
        for name, value in values[kind].items():
            failed |= np.isnan(value)
            values[kind][name] = np.where(np.isnan(value), 0.5 * (kind != "params"), value)
    columns = np.broadcast_arrays(*values.pop("params").values())
    truth = Truth(np.stack(columns, 1) if columns else np.empty((1, 0)), **values)
    with np.errstate(over="ignore"):
        y = model.draw(generator(seed), count, truth)
    y[failed] = np.nan
    return y


def drawn(model: Model, truth: Truth, count: int, rng: np.random.Generator) -> Floats:
    """New responses. A quasi family borrows the negative binomial or beta-binomial with its variance."""
    if not model.family.quasi:
        with np.errstate(over="ignore"):
            return model.draw(rng, count, truth)
    mean = np.tile(model.link.inverse(model.fixed_part(truth.params)), (count, 1))
    dispersion, trials = truth.theta["dispersion"][0], model.design.trials
    excess = max(dispersion - 1, 1e-9)
    if not model.family.takes_trials:
        counts = rng.poisson(rng.gamma(mean / excess, excess) / min(dispersion, 1))
        return counts * min(dispersion, 1.0)
    share = np.clip(dispersion if trials is None else excess / np.maximum(trials - 1, 1), 1e-9, 0.999)
    chances = rng.beta(mean * (1 / share - 1), (1 - mean) * (1 / share - 1))
    return chances if trials is None else 1.0 * rng.binomial(trials.astype(int), chances)


def checked_responses(model: Model, responses: ArrayLike) -> Floats:
    """A private copy of the responses, as (data sets, rows). One that is all NaN counts as failed."""
    design, responses = model.design, _by_label(model.design, responses, "The responses")
    try:
        y = np.array(responses, dtype=float, ndmin=2, order="C")
    except (TypeError, ValueError):
        raise InputError("refit needs an array of numbers, with one row for each data set.") from None
    if y.ndim != 2 or y.shape[1] != len(design.y) or not len(y):
        dropped = f" ({design.dropped:,} more were dropped for missing values)" if design.dropped else ""
        raise InputError(
            f"refit needs responses of shape (data sets, {len(design.y)}), a value for each row that the fit "
            f"used{dropped}; these have shape {y.shape}."
        )
    if not np.isfinite(y.sum()):
        broken = ~np.isfinite(y).all(1) & ~np.isnan(y).all(1)
        if broken.any():
            raise InputError(
                f"Data set {broken.argmax()} has a missing or infinite response; refits need all."
            )
    _check_sets(model, len(y))
    check_response(design, model.family, model.residual, y)
    if np.isnan(model.predictors.back).any((1, 2)).all():
        raise InputError(
            f"With these data the predictors of {design.formula} are collinear: one is constant, or follows "
            "from the others, so its coefficient cannot be estimated."
        )
    return y


def _by_label(design: Design, values: Any, what: str) -> Any:
    """A Series, or a DataFrame with a column for each row, in the order of the rows fitted."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    labels, rows = values.axes[-1], design.index
    if labels.equals(rows):
        return values.to_numpy()
    if labels.is_unique and rows.is_unique and (places := labels.get_indexer(rows)).min() >= 0:
        # The labels 0, 1, 2, … of a bare array say nothing of rows that were sorted or shuffled.
        if not (isinstance(labels, pd.RangeIndex) and len(labels) == len(rows)):
            return values.to_numpy()[..., places]
    elif isinstance(labels, pd.RangeIndex) and not pd.api.types.is_integer_dtype(rows):
        return values.to_numpy()
    first = listing(rows[:3].astype(str).tolist())
    raise InputError(
        f"{what} cannot be matched safely to the rows fitted, whose labels begin {first}. Label them as the "
        "table is (a DataFrame needs a column for each row), or pass .to_numpy() if they are in its order."
    )


def _check_sets(model: Model, count: int) -> None:
    if model.sets not in (1, count):
        raise InputError(f"There are {count:,} data sets, but predictors or trees for {model.sets:,}.")


def _by_kind(model: Model, estimates: Estimates) -> dict[str, dict[str, Floats]]:
    params = dict(zip(model.design.columns, estimates.params.T, strict=True))
    return {kind: params if kind == "params" else getattr(estimates, kind) for kind in RANGES}


def overrides(model: Model, estimates: Estimates, kind: str, given: Any, count: int) -> dict[str, Floats]:
    """The values that a user gives in place of some estimates, for `count` data sets."""
    if given is None:
        return {}
    known = _by_kind(model, estimates)
    if not hasattr(given, "items"):
        raise InputError(f"{kind}= takes names with their values, such as {dict.fromkeys(known[kind], 0.5)}.")
    checked = {}
    for name, value in given.items():
        low, high = model.ranges.get(name, RANGES[kind]) if kind == "theta" else RANGES[kind]
        if name not in known[kind]:
            raise InputError(f"The model has no {name!r} in {kind}. {_suggestion(str(name), kind, known)}")
        try:
            checked[name] = numbers = np.array(value, dtype=float, ndmin=1)
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if (
            numbers.shape not in ((1,), (count,))
            or not ((numbers >= low) & (numbers <= high)).all()
            or (kind != "theta" and np.isinf(numbers).any())
        ):
            span = "" if low == -np.inf else f" from {low} to {high}" if high < np.inf else f", {low} or more"
            each = ", or one for each data set" * (count > 1)
            raise InputError(f"{kind}[{name!r}] must be one number{span}{each}; not {value}.")
    return checked


def _suggestion(name: str, kind: str, known: Mapping[str, Mapping[str, Floats]]) -> str:
    if elsewhere := [other for other in known if name in known[other]]:
        return f"It belongs in {elsewhere[0]}=."
    return f"Its {kind} are: {nearest_first(name, known[kind]) or 'none'}."
