"""Whether the data can tell each random term from the fixed effects, the residual and the other terms."""

from collections.abc import Sequence

import numpy as np

from corrteach.arrays import Floats
from corrteach.design import RandomTerm
from corrteach.errors import InputError
from corrteach.models.parts.community import CommunityEffects
from corrteach.models.parts.model import Model
from corrteach.models.parts.random_effects import RandomEffects
from corrteach.solvers.linalg import patternless
from corrteach.solvers.random_effects import lies_within


def check_identifiable(model: Model, residual: str | None) -> None:
    """Refuse a random term that the data cannot estimate. `residual` names what rows vary by on their own."""
    if not model.random:
        return
    if len(rates := list(model.random.rates)) > 1 and not model.estimates_decay:
        raise InputError(
            f"This model can estimate one rate of decay, and {rates[0]} and {rates[1]} both have one. "
            "Give one of them a tree or a labelled matrix, such as exp(−distance/range)."
        )
    if rates and model.no_likelihood:
        raise InputError('spatial and ou need a likelihood, and PQL has none. Leave out method="pql".')
    if not isinstance(model.random, CommunityEffects):
        _check_counts(model, residual)
    first, *others = model.random.effects
    if others or first.width > 1 or first.n_groups <= len(model.design.columns):
        _ = model.batch_size  # refuses a model past the limit, before a tree's matrix is made here
        _check_separable(model, model.at().random, residual)


def _check_counts(model: Model, residual: str | None) -> None:
    """The two commonest faults, which can be told in plainer words."""
    design, rows = model.design, len(model.design.y)
    for term, effect in zip(design.random, model.random.effects, strict=True):
        written = _written(term)
        if residual and not effect.related and len(term.levels) * len(term.names) >= rows:
            if term.group in model.random.related:
                raise InputError(
                    f"{term.group}__ brings an independent term as well, which takes repeated records to "
                    f"tell from {residual}. With one row for each {term.group}, write {written} alone."
                )
            raise InputError(
                f"{written} has {len(term.levels) * len(term.names):,} random effects for {rows:,} rows, "
                f"so it cannot be told from {residual}. Each group needs more rows; or drop the term."
            )
        for fixed in design.terms if len(design.columns) >= len(term.levels) else ():
            if fixed.codes is not None and term.names[0] == "1" and _same_groups(fixed.codes, term):
                raise InputError(
                    f"{fixed.name} is a fixed factor and has the same groups as {written}, which leaves the "
                    "random term nothing to explain. Keep one of the two."
                )


def _check_separable(model: Model, random: RandomEffects, residual: str | None) -> None:
    """Refuse a term whose covariance follows from the fixed effects, the residual, or other terms.

    With P projecting X away, the variances can be estimated only if the matrices PGₖP are linearly
    independent. That is tried on two vectors that have no pattern.
    """
    predictors, rows = model.predictors, len(model.design.y)

    def projected(vectors: Floats) -> Floats:
        return vectors - predictors.linear(predictors.project(vectors))

    probes = projected(patternless(2 * rows).reshape(2, rows))
    names, images = [], []
    if residual:
        names, images = [residual], [projected(probes / _weights(model)).ravel()]
    for j, (term, effect) in enumerate(zip(random.terms, random.effects, strict=True)):
        identity = np.eye(effect.n_columns)
        for first, second in zip(*random.parameters.cells[j], strict=True):
            factor = np.outer(np.maximum(identity[first], identity[second]), identity[0])[None]
            image = effect.Z.spread(random.shrunk(j, factor, probes, slice(None)))
            if np.linalg.norm(image := projected(image).ravel()) < 1e-9 * np.linalg.norm(probes):
                raise InputError(
                    f"The fixed effects already fit all that {_written(term)} could, which leaves it nothing "
                    f"to explain. Keep {term.parts[0].column} either as a fixed factor or as a random term; "
                    "a predictor that differs only among groups needs more groups than it has values."
                )
            images.append(image)
            names.append(_written(term))
    triangle = np.linalg.qr(np.array([image / np.linalg.norm(image) for image in images]).T).R
    for j, name in enumerate(names):
        if j >= len(triangle) or abs(triangle[j, j]) < 1e-7:
            weights = np.linalg.solve(triangle[:j, :j], triangle[:j, j])
            others = list(dict.fromkeys(names[k] for k in np.flatnonzero(np.abs(weights) > 1e-5)))
            if name in others:
                raise InputError(
                    f"In these data the variances and correlations of {name} cannot all be estimated. A "
                    "random slope needs a predictor that varies within groups: drop the slope, or use ||."
                )
            raise InputError(
                f"In these data {name} cannot be told from {' plus '.join(others)}: they give the same "
                f"covariance. {_remedy(name, others, residual)}"
            )


def _weights(model: Model) -> Floats | float:
    return 1.0 if model.residual.weights is None else model.residual.weights


def _written(term: RandomTerm) -> str:
    return f"({' + '.join(term.names)}|{term.group})"


def _same_groups(codes: np.ndarray, term: RandomTerm) -> bool:
    return codes.max() + 1 == len(term.levels) and lies_within(term.codes, codes)


def _remedy(name: str, others: Sequence[str], residual: str | None) -> str:
    if "__" in name:
        return "That happens when all relatives are equally close, or never share a group. Drop the term."
    if others == [residual] and "@" not in name and ":" not in name:
        return "Each group needs several rows. For one row a species, use pgls or plog; else drop the term."
    return "Drop the term."
