"""Run a plan in a kernel, within limits on time and memory.

A cell that breaks a limit, or kills the kernel, is dropped: a new kernel replays the cells before it and
carries on after it. Killing is the one remedy that no loop can catch, and it works on every system.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from corrteach.course.check import ALLOWED_SECONDS, STUDY_FACTOR
from corrteach.course.grading.marks import Mark, Outcome, Step, mark, plan
from corrteach.course.grading.master import Master
from corrteach.course.notebooks import Json, copy_file
from corrteach.errors import InputError

STARTUP_SECONDS = 120
"""For the kernel to start, and for a set-up cell's imports, however short the limit on other cells."""

IDLE_SHARE = 0.01
"""A cell that gets less of a processor than this is waiting for something, not working."""

MAX_SCRATCH_STOPS = 3
"""After this many runaway scratch cells the rest are left out, so one notebook cannot hold up a class."""

_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ENVIRONMENT = dict.fromkeys(_THREADS, "1") | {
    "MPLBACKEND": "agg",
    "PYTHONBREAKPOINT": "0",
    "PYTHONHASHSEED": "0",
    "PYTHONWARNINGS": "ignore",
    "PIP_DRY_RUN": "1",  # a "!pip install" left over from Colab must not change the grader's packages
    "PIP_NO_INDEX": "1",
    "NBGRADER_EXECUTION": "autograde",
}


@dataclass(frozen=True)
class Limits:
    """What one submission may use."""

    seconds: float = ALLOWED_SECONDS
    """Processor time for each cell, so that a busy machine gives the same marks as an idle one."""
    memory: int = 2 * 10**9
    """Bytes, for the kernel and the processes that it starts."""
    cancel: threading.Event = field(default_factory=threading.Event)
    """Set it to abandon the run."""
    bytecode: Path | None = None
    """A folder in which the kernels share what they compile."""

    @property
    def patience(self) -> float:
        """Seconds by the clock after which a cell that does no work is stopped."""
        return min(max(10 * self.seconds, 10), 300)


class Cancelled(Exception):
    """The grader was interrupted, so this submission has no result."""


class _Stopped(Exception):
    """The kernel is of no more use."""


class _OutOfMemory(_Stopped):
    """The kernel holds more than its share."""


class _Kernel:
    """A kernel process in a fresh folder."""

    def __init__(self, scratch: Path, files: Mapping[Path, Path], limits: Limits) -> None:
        work, temporary = scratch / "work", scratch / "tmp"
        work.mkdir()
        temporary.mkdir()
        for relative, source in files.items():
            with contextlib.suppress(OSError):  # the cell that needs the file will say that it is missing
                copy_file(source, work / relative)
        folders = dict.fromkeys(("IPYTHONDIR", "TMPDIR", "TEMP", "TMP", "PWD", "OLDPWD"), str(temporary))
        if limits.bytecode:
            folders |= {"PYTHONPYCACHEPREFIX": str(limits.bytecode), "PYTHONDONTWRITEBYTECODE": ""}
        self.limits = limits
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("kernel.py")), str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=work,
            env=os.environ | _ENVIRONMENT | folders,
            # Away from the terminal, or Ctrl-C would reach the student's code and count as its failure.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.replies.put(line)

    def _family(self) -> list[psutil.Process]:
        try:
            kernel = psutil.Process(self.process.pid)
            return [kernel, *kernel.children(recursive=True)]
        except psutil.Error:
            return []

    def memory(self) -> int:
        """Resident bytes."""
        total = 0
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def work(self) -> float:
        """Seconds of processor time so far, with those of the processes that it has started."""
        total = 0.0
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                used = process.cpu_times()
                total += used.user + used.system + used.children_user + used.children_system
        return total

    def reply(self, seconds: float, patience: float) -> dict[str, Any]:
        """Wait for the next reply, for ``seconds`` of work or until it has idled for ``patience``."""
        start = last_work = self.work()
        last_time = time.monotonic()
        while True:
            if self.limits.cancel.is_set():
                raise Cancelled
            with contextlib.suppress(queue.Empty, ValueError):
                return dict(json.loads(self.replies.get(timeout=0.1)))
            if self.process.poll() is not None:
                raise _Stopped("crashed the kernel")
            if self.memory() > self.limits.memory:
                raise _OutOfMemory(f"used more than {self.limits.memory / 1e9:g} GB of memory")
            work = self.work()
            if work - start > seconds:
                raise _Stopped(f"ran past the time limit of {seconds:g} s")
            if work - last_work > IDLE_SHARE * patience:
                last_work, last_time = work, time.monotonic()
            elif time.monotonic() - last_time > patience:
                raise _Stopped(f"waited for {patience:g} s, and did nothing")

    def run(self, code: str, seconds: float, hidden: bool = False) -> Outcome:
        """Run some code."""
        assert self.process.stdin
        with contextlib.suppress(OSError):  # waiting for the reply will find the kernel dead
            self.process.stdin.write(json.dumps({"code": code, "hidden": hidden}).encode() + b"\n")
            self.process.stdin.flush()
        return Outcome(**self.reply(seconds, self.limits.patience), hidden=hidden)

    def close(self) -> None:
        """End the kernel and whatever it started."""
        assert self.process.stdin
        for process in self._family() if self.process.returncode is None else ():
            with contextlib.suppress(psutil.Error):
                process.kill()
        if sys.platform != "win32":  # a dead kernel's children are no longer in its family
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder, which is removed afterwards as far as it can be."""
    with tempfile.TemporaryDirectory(prefix="corrteach-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def mark_notebook(
    notebook: Json, master: Master, limits: Limits, files: Mapping[Path, Path] | None = None
) -> tuple[list[Mark], list[str]]:
    """Run a notebook, with the student's own ``files``. Return its marks, and notes on anything odd."""
    steps = plan(notebook, master)
    outcomes = run(steps, {**(files or {}), **master.files}, limits)
    marks = [mark(test, master, steps, outcomes) for test in master.tests]
    notes = [f"{_place(step)} {outcomes[step].stopped}" for step in steps if outcomes[step].stopped]
    notes += [f"{_place(step)} asked for input()" for step in steps if outcomes[step].error == "EOFError"]
    notes += [
        f"{_place(step)} failed with {outcomes[step].error}"
        for step in steps
        if step.role == "setup" and outcomes[step].error
    ]
    copies = Counter(step.cell.name for step in steps if step.cell and step.role == "answer")
    notes += [f"{count} copies of {name} ran, top to bottom" for name, count in copies.items() if count > 1]
    return marks, notes if len(notes) <= 8 else [*notes[:7], f"{len(notes) - 7} more like these"]


def _place(step: Step) -> str:
    if step.cell and step.role != "free":
        return step.cell.name
    return f"cell {step.position}" if step.position else "a given cell"


def run(steps: Sequence[Step], files: Mapping[Path, Path], limits: Limits) -> dict[Step, Outcome]:
    """Run the steps in a scratch folder that holds copies of ``files``. Every step gets an outcome."""
    outcomes: dict[Step, Outcome] = {}
    remaining, in_study = list(steps), _in_study(steps)
    while any(step not in outcomes for step in remaining):
        with scratch_folder() as scratch, contextlib.closing(_Kernel(scratch, files, limits)) as kernel:
            culprit = _run_until_stopped(kernel, remaining, in_study, outcomes)
        if culprit:
            remaining.remove(culprit)
        stops = sum(step.role == "scratch" and bool(it.stopped) for step, it in outcomes.items())
        if stops >= MAX_SCRATCH_STOPS:
            left_out = [step for step in remaining if step.role == "scratch" and step not in outcomes]
            reason = f"was left out after {MAX_SCRATCH_STOPS} added cells had to be stopped"
            outcomes |= dict.fromkeys(left_out, Outcome(stopped=reason))
            remaining = [step for step in remaining if step not in left_out]
    return outcomes


def _in_study(steps: Sequence[Step]) -> set[Step]:
    """The tests tagged "study", the cells that lead up to them, and those that then try the answer out."""
    found: set[Step] = set()
    waiting, follows_study = [], False
    for step in steps:
        waiting.append(step)
        if step.cell and step.role == "test":
            follows_study = step.cell.is_study
            found.update(waiting * follows_study)
            waiting = []
        elif step.role == "answer":
            follows_study = False
        elif follows_study:
            found.add(step)
    return found


def _run_until_stopped(
    kernel: _Kernel, steps: Sequence[Step], in_study: set[Step], outcomes: dict[Step, Outcome]
) -> Step | None:
    """Record outcomes until a step has to be stopped, and return the step to blame."""
    try:
        kernel.reply(STARTUP_SECONDS, STARTUP_SECONDS)
    except _Stopped:
        raise InputError(
            f"Python could not start a kernel. Check that {sys.executable} can import IPython."
        ) from None
    held, hoarder = kernel.memory(), None
    for step in steps:
        if step.role == "test" and step in outcomes and step in in_study:
            continue  # it has its mark, and would take long to replay
        seconds = kernel.limits.seconds * (STUDY_FACTOR if step in in_study else 1)
        seconds = max(seconds, STARTUP_SECONDS * (step.role == "setup"))
        hidden = False
        try:
            outcome = kernel.run(step.code, seconds)
            if outcome.passed and step.cell and step.role == "test" and step.cell.hidden:
                hidden = True
                outcome = kernel.run(step.cell.hidden, seconds, hidden)
        except _Stopped as stop:
            # A cell that took most of the memory and kept it is to blame, not the one that needed a little.
            culprit = hoarder if hoarder and isinstance(stop, _OutOfMemory) else step
            if culprit.role != "test" or culprit not in outcomes:
                outcomes[culprit] = Outcome(stopped=str(stop), hidden=hidden)
            return culprit
        outcomes.setdefault(step, outcome)
        before, held = held, kernel.memory()
        if held - before > kernel.limits.memory * 0.75:
            hoarder = step
    return None
