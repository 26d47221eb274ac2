"""The process that runs one submission: IPython, with everything that it prints thrown away.

It takes a JSON request a line and gives a JSON reply a line, on private copies of its standard streams.
So nothing that a cell prints can pass for a result, or take up room, and ``input()`` fails at once.
"""

import contextlib
import io
import json
import numbers
import os
import sys
import threading
import time
from typing import Any

import psutil
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

MAX_MESSAGE = 1000
MAX_WRITTEN_BYTES = 10**9


class _Discard(io.TextIOWrapper):
    """A stream that goes nowhere, and stays open for the cells after one that closes it."""

    def __init__(self) -> None:
        super().__init__(open(1, "wb", closefd=False), encoding="utf-8", errors="replace")  # noqa: SIM115

    def close(self) -> None:
        pass


class _Shell(InteractiveShell):
    """A shell with no screen, which leaves the grader's packages alone."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        return None, "agg"

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name in ("pip", "uv", "conda", "mamba", "micromamba"):
            return None
        return super().run_line_magic(magic_name, line, _stack_depth + 1)


def _run(shell: InteractiveShell, code: str, hidden: bool) -> dict[str, Any]:
    before = dict(shell.user_ns)
    sys.stdout, sys.stderr = _Discard(), _Discard()
    result = shell.run_cell(code, store_history=False)
    if hidden:  # the student could not know which of their names a hidden test reuses
        shell.user_ns.update(before)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    if not result.success:
        error = result.error_before_exec or result.error_in_exec
        kind = AssertionError if isinstance(error, AssertionError) else type(error)
        return {"error": kind.__name__, "message": "" if hidden else str(error)[:MAX_MESSAGE]}
    is_number = isinstance(result.result, numbers.Real) and not isinstance(result.result, bool)
    return {"value": float(result.result) if is_number and abs(result.result) < 1e9 else None}


def _die_with(grader: psutil.Process) -> None:
    """Leave no endless loop running behind a grader that was killed."""
    with contextlib.suppress(psutil.Error):
        while grader.is_running() and grader.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def main(grader: int) -> None:
    """Serve the grader with this process id."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError):  # a lower limit is already set
            resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_WRITTEN_BYTES, MAX_WRITTEN_BYTES))
    threading.Thread(target=_die_with, args=(psutil.Process(grader),), daemon=True).start()
    config = Config(HistoryManager={"enabled": False}, DisplayFormatter={"active_types": ["text/plain"]})
    shell = _Shell.instance(config=config, cache_size=0)
    sys.path.append(os.getcwd())
    sys.argv = sys.argv[:1]
    replies.write(b"{}\n")
    kernel = os.getpid()
    for line in requests:
        reply = _run(shell, **json.loads(line))
        if os.getpid() != kernel:  # the cell forked, and a second reply would pass for the next cell's
            os._exit(0)
        replies.write(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main(int(sys.argv[1]))
