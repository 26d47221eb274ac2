"""Run simulations a chunk at a time: in bounded memory, on any joblib backend, always with the same numbers.

Each chunk has a random stream of its own, named by its place in the work and not by who runs it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from corrteach.arguments import generator
from corrteach.arrays import Seed
from corrteach.errors import InputError
from corrteach.solvers.linalg import one_blas_thread
from corrteach.surroundings import embedded, is_embedded, progress

Task = Callable[[np.random.Generator, int], Any]  # simulates this many data sets


def run(
    tasks: Sequence[Task],
    keep: Callable[[int, Any], object],
    *,
    n: int,
    chunk_size: int,
    seed: Seed,
    n_jobs: int | None,
) -> None:
    """Run each task on `n` data sets, and pass each chunk's result, in order, to `keep(task number, result)`.

    The tasks take turns, so all are equally far on at any moment.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is the number of processes, or -1 for one on every core; not {n_jobs!r}.")
    entropy = generator(seed).integers(2**63, size=2).tolist()
    pieces, total = -(-n // chunk_size), n * len(tasks)
    chunks = (
        partial(_chunk, task, number, n * (piece + 1) // pieces - n * piece // pieces, entropy, piece)
        for piece in range(pieces)
        for number, task in enumerate(tasks)
    )
    with (
        closing(_results(chunks, n_jobs)) as results,
        progress(total, "data sets") as advance,
    ):
        for number, count, result in results:
            keep(number, result)
            advance(count)


def collect(task: Task, n: int, chunk_size: int, seed: Seed, n_jobs: int | None = None) -> list[Any]:
    """Run one task on `n` data sets, and give each chunk's result."""
    parts: list[Any] = []
    run([task], lambda _, part: parts.append(part), n=n, chunk_size=chunk_size, seed=seed, n_jobs=n_jobs)
    return parts


def _results(chunks: Iterator[Callable[[], Any]], n_jobs: int | None) -> Any:
    # A study around this one has the workers; and without joblib, nobody can have chosen a backend.
    if n_jobs == 1 or (n_jobs is None and (is_embedded() or "joblib" not in sys.modules)):
        return (chunk() for chunk in chunks)
    from joblib import Parallel, delayed  # slow to import

    return Parallel(n_jobs, return_as="generator", batch_size=1)(delayed(chunk)() for chunk in chunks)


def _chunk(task: Task, number: int, count: int, entropy: list[int], piece: int) -> tuple[int, int, Any]:
    rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(number, piece)))
    with embedded(), one_blas_thread():
        return number, count, task(rng, count)
