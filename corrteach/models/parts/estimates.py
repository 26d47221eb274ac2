"""The results of fitting, as arrays with a row for each data set."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from scipy import special

from corrteach.arrays import Flags, Floats
from corrteach.solvers.linalg import Sets, diagonal
from corrteach.solvers.parameters import Truth


@dataclass(kw_only=True)
class Estimates(Truth):
    """The results for a batch, one row for each data set."""

    bse: Floats
    df: Floats  # infinite for z-tests
    pvalues: Floats
    llf: Floats
    converged: Flags
    at_boundary: Flags
    separated: Flags
    # Anything else that the model wants back later: the solver's own "theta", and the "scale" that is its σ².
    extras: dict[str, Floats] = field(default_factory=dict)
    # Arrays that grow as the square of the coefficients, such as "covariance". Refits do not keep them.
    matrices: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def wald(
        cls, params: Floats, covariance: Floats, df: Floats | float = np.inf, **others: Any
    ) -> "Estimates":
        """Estimates with t-tests, or z-tests if `df` is infinite. A flag left out is the unremarkable one."""
        bse = np.sqrt(diagonal(covariance))
        lower = -np.abs(params / bse)
        tail = special.ndtr(lower) if np.isscalar(df) and df == np.inf else special.stdtr(df, lower)
        others["converged"] = others.get("converged", True) & np.isfinite(tail).all(1)
        others["matrices"] = {"covariance": covariance, **others.get("matrices", {})}
        none = np.zeros(len(params), bool)
        # A search that failed has no test; a number there would be counted in a study unnoticed.
        others["pvalues"] = np.where(others["converged"][:, None], others.get("pvalues", 2 * tail), np.nan)
        defaults: dict[str, Any] = {"at_boundary": none, "separated": none}
        return cls(params, bse=bse, df=np.broadcast_to(df, params.shape), **defaults | others)

    @classmethod
    def join(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """One batch after another."""

        def joined(values: list[Any]) -> Any:
            if isinstance(values[0], dict):
                return {key: np.concatenate([one[key] for one in values]) for key in values[0]}
            return np.concatenate(values)

        if len(parts) == 1:
            return parts[0]
        return cls(**{f.name: joined([getattr(part, f.name) for part in parts]) for f in fields(cls)})

    def flag(self, name: str) -> Flags:
        """One of the `extras` that is true or false. It is false if the method does not set it."""
        return self.extras.get(name, np.zeros(len(self.llf))) > 0

    def take(self, sets: Sets) -> "Estimates":
        """The results for these data sets."""

        def taken(value: Any) -> Any:
            return (
                {key: array[sets] for key, array in value.items()} if isinstance(value, dict) else value[sets]
            )

        return Estimates(**{f.name: taken(getattr(self, f.name)) for f in fields(self)})
