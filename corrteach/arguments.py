"""Checks of ordinary arguments, such as a count, an option or a seed, and the words for refusing them."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from corrteach.arrays import Seed
from corrteach.errors import InputError

NAMES_SHOWN = 8


def choose(option: str, value: object, allowed: Collection[str]) -> str:
    """The one of `allowed` that `value` spells, in any letter case."""
    for name in allowed:
        if isinstance(value, str) and value.strip().casefold() == name.casefold():
            return name
    raise InputError(f"The {option} must be one of {', '.join(map(repr, allowed))}; not {value!r}.")


def one_or_many(given: Any) -> list[Any]:
    """The items of an option that takes one name or number, a collection of them, or None."""
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def check_flag(name: str, value: Any) -> bool:
    """An option is True or False. Any word, even "no", would otherwise count as True."""
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} must be True or False, without quotes; not {shown(value)}.")
    return bool(value)


def check_count(name: str, value: Any, least: int) -> int:
    """A parameter is a whole number, `least` or more. Returns it as an int."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {shown(value)}.")
    return int(value)


def check_number(name: str, value: Any, low: float = 0.0, high: float = np.inf) -> None:
    """A parameter is a finite number from `low` to `high`."""
    if not (isinstance(value, Real) and low <= float(value) <= high and abs(float(value)) < np.inf):
        span = (
            f" from {low:g} to {high:g}" if high < np.inf else f", {low:g} or more" if low > -np.inf else ""
        )
        raise InputError(f"{name} must be a finite number{span}, not {value!r}.")


def check_memory(what: str, numbers: int, advice: str) -> None:
    """An array of this many numbers stays under 2 GB."""
    if 8 * numbers > 2e9:
        raise InputError(f"{what} would take {8 * numbers / 1e9:,.1f} GB; the limit is 2 GB. {advice}")


def checked_level(level: float, alpha: float | None = None) -> float:
    """The confidence level, which statsmodels' `alpha` overrides if it is given."""
    if alpha is not None:
        if not (isinstance(alpha, float | np.floating) and 0 < alpha <= 0.5):
            raise InputError(
                f"The first argument is alpha, the share left outside the interval, up to 0.5; not "
                f"{shown(alpha)}. For a 95% confidence level, write alpha=0.05 or level=0.95."
            )
        level = 1 - alpha
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"The confidence level must lie between 0 and 1, such as 0.95; not {level!r}.")
    return float(level)


def generator(seed: Seed) -> np.random.Generator:
    """The random numbers that `seed=` asks for."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(
            f"seed must be a whole number, 0 or more, or a NumPy Generator; not {seed!r}."
        ) from None


def shown(value: Any) -> str:
    """A wrong argument, for a message: itself if it is short, and otherwise what kind of thing it is."""
    text = repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"this {type(value).__name__}"


def listing(names: Sequence[str], total: int | None = None) -> str:
    """The first few names for a message, and how many more there are."""
    more = (len(names) if total is None else total) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def nearest_first(name: str, known: Iterable[str]) -> str:
    """Up to a dozen of the `known` names for a message, starting with the one most like `name`."""
    return ", ".join(difflib.get_close_matches(name, known, n=12, cutoff=0))
