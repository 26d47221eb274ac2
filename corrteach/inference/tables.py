"""What all results made from a fit share: they check it, carry its health, and print as it does."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from corrteach import printing
from corrteach.errors import InputError
from corrteach.models.pooling import Pooled
from corrteach.models.results import Fit, Refits

FORMATS: dict[str, Any] = {
    "pvalue": printing.pvalue,
    **dict.fromkeys(["df", "df_denominator"], printing.degrees),
    **dict.fromkeys(["llf", "AIC", "AICc", "BIC", "QAIC", "QAICc", "delta"], "{:.2f}".format),
    "weight": "{:.3f}".format,
}


def check_fit(fit: object, caller: str, advice: str = "", *, kind: type = Fit) -> None:
    """The argument is a fitted model, or with `kind=Results` a set of refits as well."""
    if isinstance(fit, Pooled):
        raise InputError(
            f"{caller} needs a fit on one tree, and this result is pooled over {fit.n_trees:,} trees. Its "
            "params, anova and intervals allow for all of them. For anything else, fit the model on a "
            "single tree, such as trees[0], and try others to see whether the answer changes."
        )
    if not isinstance(fit, kind):
        raise InputError(f"{caller} takes one fitted model, not a {type(fit).__name__}. {advice}".strip())


def check_converged(fit: Fit) -> None:
    if not fit.converged:
        raise InputError(
            f"{fit.formula} did not converge, so there are no estimates to simulate from. Simplify it."
        )


def grouped(labels: Mapping[str, str]) -> dict[str, list[str]]:
    """The names that have each label."""
    return {
        label: [name for name in labels if labels[name] == label] for label in dict.fromkeys(labels.values())
    }


def health(*fits: object) -> tuple[str, ...]:
    """What is amiss with the fits behind a result, each sentence once. Refits count their failures instead.

    A sentence that holds for only some of the fits says which.
    """
    sources: dict[str, list[Any]] = {}
    for fit in fits:
        for sentence in getattr(fit, "health", ()):
            sources.setdefault(sentence, []).append(fit)

    def name(fit: Any) -> str:
        shared = sum(getattr(other, "formula", None) == fit.formula for other in fits) > 1
        return f"{fit.formula} ({fit.model.title})" if shared else fit.formula

    return tuple(
        sentence if len(found) == len(fits) else f"In {' and '.join(map(name, found))}: {sentence}"
        for sentence, found in sources.items()
    )


class Table(pd.DataFrame):
    """It prints every column with the digits that matter, and below them its test and its notes.

    Those two are `attrs["test"]` and `attrs["notes"]`. Whatever is made from a table is a plain DataFrame.
    """

    shows_index_names = True

    @classmethod
    def of(cls, fit: object, columns: Mapping[str, np.ndarray], names: pd.Index) -> Self:
        """From arrays (sets, names): a row for each name or, for refits, for each data set."""
        if isinstance(fit, Refits):
            return cls(pd.concat({key: pd.DataFrame(v, columns=names) for key, v in columns.items()}, axis=1))
        return cls({key: values[0] for key, values in columns.items()}, names)

    def about(self, *fits: object, test: str, notes: Iterable[str] = ()) -> Self:
        """The table, with a sentence that names its test or method, and the health of its fits."""
        self.attrs.update(test=test, notes=(*notes, *health(*fits)))
        return self

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.to_string(**self._printing(" ")), self._footer().text()]))

    def _repr_html_(self) -> str:
        return self.to_html(**self._printing(""), border=0) + self._footer().html()

    def _footer(self) -> printing.Report:
        lines = [self.attrs.get("test", ""), *self.attrs.get("notes", ())]
        return printing.Report("", notes=list(filter(None, lines)))

    def _printing(self, gap: str) -> dict[str, Any]:
        formats = {
            name: lambda value, name=name: gap + FORMATS.get(name, printing.number)(value)
            for name in self.select_dtypes(float)
        }
        rows = {"max_rows": pd.options.display.max_rows, "show_dimensions": "truncate"}
        return {"formatters": formats, "index_names": self.shows_index_names, **rows}
