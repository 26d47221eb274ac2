"""Checks for the exercises' test cells. Each raises an AssertionError whose message is a hint."""

import dis
import hashlib
import inspect
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from IPython import get_ipython

NOT_ANSWERED = "Not answered yet"
ALLOWED_SECONDS = 120
"""The processor time that grading allows a cell."""
STUDY_FACTOR = 15
"""How many times as long a question tagged "study" may take: room for a loop over thousands of fits."""
SLOW_SECONDS = 15


class Hint(AssertionError):
    """A failed check. A notebook shows its message, and no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


def answered(*names: str) -> None:
    """Check that the notebook has defined each of these names, and warn if the cell then runs slowly."""
    for name in names:
        if _only_raises(_look_up(name)):
            raise Hint(
                f"`{name}` still ends at `raise NotImplementedError()`. Replace that line with your code."
            )
    _warn_if_slow()


def that(condition: Any, hint: str) -> None:
    """Check that a condition holds: an ``assert`` that shows only its hint."""
    if not condition:
        raise Hint(hint)


def close(
    value: Any,
    expected: Any,
    hint: str,
    *,
    mistakes: Iterable[tuple[Any, str]] = (),
    rtol: float = 1e-3,
    atol: float = 1e-8,
) -> None:
    """Check that |value - expected| <= atol + rtol |expected|, for a number or an array.

    ``mistakes`` pairs the value that a known mistake gives with the hint for that mistake.
    """
    if value is None:
        raise Hint("The answer is None. Does your function end with `return`?")
    try:
        numbers = np.asarray(value, dtype=float).squeeze()
    except (TypeError, ValueError):
        raise Hint(f"Expected numbers, but got a {type(value).__name__}. {hint}") from None

    def matches(target: Any) -> bool:
        target = np.asarray(target, dtype=float).squeeze()
        return numbers.shape == target.shape and np.allclose(numbers, target, rtol=rtol, atol=atol)

    if matches(expected):
        return
    for wrong, its_hint in mistakes:
        if matches(wrong):
            raise Hint(its_hint)
    target = np.asarray(expected, dtype=float).squeeze()
    if numbers.shape != target.shape:
        raise Hint(f"Expected {_describe(target.shape)}, but got {_describe(numbers.shape)}. {hint}")
    for decimals in range(1, 7):
        if numbers.any() and np.array_equal(numbers, target.round(decimals)):
            raise Hint("That looks right, but rounded too far. Return every digit, and round only to print.")
    raise Hint(hint)


def choice(name: str, options: str, right: str, hint: str | Mapping[str, str]) -> None:
    """Check that the variable ``name`` holds the letter in ``options`` whose ``key`` is ``right``.

    ``hint`` is one hint, or one for every letter: a letter left out would give the answer away.
    """
    if not isinstance(hint, str) and set(hint) != set(options):
        raise ValueError(f"Give a hint for each of the letters {options!r}, the right one too.")
    letter = str(_look_up(name)).strip(" ().").lower()
    if letter not in set(options):
        letters = ", ".join(f'"{option}"' for option in options)
        raise Hint(f"Set `{name}` to one of {letters}, with the quotation marks.")
    if key(name, letter) != right:
        raise Hint(hint if isinstance(hint, str) else hint[letter])


def key(name: str, letter: str) -> str:
    """Stand-in for the right letter of a choice, so that a glance at the check does not spoil it."""
    return hashlib.sha256(f"{name}={letter}".encode()).hexdigest()[:8]


def mark(exercise: str) -> None:
    """Print the points and hints for a whole notebook of the course, as its answers were last run."""
    from corrteach.course.grading.own_marks import own_report  # which imports this module

    if not os.getenv("NBGRADER_EXECUTION"):  # a grader is running these same checks
        print(own_report(exercise, _namespace()))


def _namespace() -> dict[str, Any]:
    """The variables of the notebook that called."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_globals if frame else {}


def _look_up(name: str) -> Any:
    variables = _namespace()
    if name not in variables:
        raise Hint(f"{NOT_ANSWERED}: define `{name}` in the answer cell, and run that cell.")
    return variables[name]


def _only_raises(answer: Any) -> bool:
    """Whether this is a function that cannot return, because the placeholder is still in its way."""
    if not inspect.isfunction(answer) or "NotImplementedError" not in answer.__code__.co_names:
        return False
    return not any(step.opname.startswith("RETURN") for step in dis.get_instructions(answer))


def _warn_if_slow() -> None:
    shell, started = get_ipython(), time.process_time()
    if shell is None:
        return

    def at_end_of_cell(_: Any) -> None:
        shell.events.unregister("post_run_cell", at_end_of_cell)
        seconds = time.process_time() - started
        if seconds > SLOW_SECONDS:
            print(
                f"Slow: this took {seconds:.0f} s of processor time. By default grading allows a cell "
                f"{ALLOWED_SECONDS} s, or {ALLOWED_SECONDS * STUDY_FACTOR // 60} minutes in a question that "
                "simulates, and a hidden check can take three times as long as this one. Whole arrays and "
                "`refit` are far quicker than loops."
            )

    if not os.getenv("NBGRADER_EXECUTION"):
        shell.events.register("post_run_cell", at_end_of_cell)


def _describe(shape: tuple[int, ...]) -> str:
    return f"an array of shape {shape}" if shape else "one number"
