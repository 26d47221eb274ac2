"""Matching the species of a table to the tips of a tree, or to the labels of a matrix."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np

from corrteach.arguments import NAMES_SHOWN, listing
from corrteach.arrays import Ints
from corrteach.errors import InputError
from corrteach.text import are_tidy, plain_text

ABSENT = -1
AMBIGUOUS = -2


def tidy(name: Any) -> str:
    """A name with underscores as spaces and no stray spaces. The number 7.0 is the name "7"."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return " ".join(unicodedata.normalize("NFKC", plain_text(str(name))).replace("_", " ").split())


def tidy_all(names: Sequence[Any]) -> list[str]:
    spaced = [name.replace("_", " ") if isinstance(name, str) else name for name in names]
    return spaced if are_tidy(spaced) else list(map(tidy, names))


def match_tips(
    labels: Iterable[Any], names: Iterable[Any], unmatched: str = "refuse", *, source: str = "the tree"
) -> Ints:
    """The position in `labels` of each of `names`, whatever their case, stray spaces and underscores.

    Names may repeat. One that has no label is refused, with the nearest labels, or gets the position -1
    if `unmatched="drop"`. `source` says in messages what the labels belong to.
    """
    if unmatched not in ("refuse", "drop"):
        raise InputError(f'unmatched must be "refuse" or "drop", not {unmatched!r}.')
    labels, names = list(labels), list(names)
    positions = _look_up(labels, names)
    if positions.min(initial=0) >= 0:
        return positions
    found = dict(zip(names, positions.tolist(), strict=True))
    if ambiguous := [str(name) for name, position in found.items() if position == AMBIGUOUS]:
        raise InputError(
            f"More than one name in {source} matches {listing(ambiguous)}. "
            "Give each a name of its own, or remove the duplicates."
        )
    absent = [name for name, position in found.items() if position == ABSENT]
    if unmatched == "refuse" or len(absent) == len(found):
        raise InputError(_absent_message(absent, labels, found, source))
    return positions


def align_tips(tips: Sequence[str], others: Sequence[str]) -> Ints:
    """The position among `others` of each of `tips`, for two trees that must have the same tips."""
    positions = _look_up(others, tips)
    matched = set(positions.tolist())
    if len(tips) == len(others) == len(matched) and positions.min() >= 0:
        return positions
    odd = [*compress(tips, positions < 0), *(tip for i, tip in enumerate(others) if i not in matched)]
    raise InputError(
        f"The trees must have the same tips, each once; they differ in {listing(odd) or 'duplicates'}. "
        "Prune them to the tips that they share."
    )


def _look_up(labels: Sequence[Any], names: Sequence[Any]) -> Ints:
    """Case decides only between labels that differ in nothing else."""
    keys, wanted = tidy_all(labels), tidy_all(names)
    found = _positions(keys, wanted)
    if (absent := found == ABSENT).any():
        found[absent] = _positions(list(map(str.casefold, keys)), map(str.casefold, compress(wanted, absent)))
    return found


def _positions(keys: list[str], wanted: Iterable[str]) -> Ints:
    positions = dict(zip(keys, range(len(keys)), strict=True))
    if len(positions) < len(keys):
        positions |= {key: AMBIGUOUS for key, count in Counter(keys).items() if count > 1}
    return np.fromiter(map(positions.get, wanted, repeat(ABSENT)), np.intp)


def _absent_message(absent: list[Any], labels: list[Any], found: dict[Any, int], source: str) -> str:
    taken = set(found.values())
    free = {tidy(label).casefold(): str(label) for i, label in enumerate(labels) if i not in taken}
    # A misspelling may also stand beside the right spelling, in another row.
    used = {tidy(labels[i]).casefold(): str(labels[i]) for i in sorted(taken) if i >= 0}
    described = []
    for name in absent[:NAMES_SHOWN]:
        nearest = _nearest(name, free | used)
        described.append(f"{name} (nearest: {' or '.join(nearest)})" if nearest else str(name))
    if len(absent) == len(found):
        examples = ", ".join(str(label) for label in labels[:3])
        return (
            f"Not in {source}: {listing(described, len(absent))}. No name matches; those in {source} "
            f"look like {examples}. Check the spelling, and that these are the species' names."
        )
    return (
        f"Not in {source}: {listing(described, len(absent))}. Correct the spelling, or leave them out "
        '(in a model, pass unmatched="drop"; from a tree, with tree.drop(names)).'
    )


def _nearest(name: Any, labels: dict[str, str]) -> list[str]:
    key = tidy(name).casefold()
    # difflib is slow on a large tree, so it sees only the labels that share most runs of three letters.
    runs = [key[i : i + 3] for i in range(min(len(key), 60) - 2)]
    shared = Counter(label for run in runs for label in labels if run in label)
    candidates = list(labels) if len(labels) <= 200 else [label for label, _ in shared.most_common(200)]
    return [labels[label] for label in difflib.get_close_matches(key, candidates, n=2, cutoff=0.6)]
