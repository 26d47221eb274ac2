"""Run a chapter from top to bottom, as the site and the tests do, and run the tools that build the site."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from corrteach.course import materials
from corrteach.course.notebooks import read_notebook
from corrteach.errors import InputError

CELL_SECONDS = 900
# What libraries say about this computer or about each other is no fault of a chapter: matplotlib's first
# scan of the fonts, say, or a name that one library will drop and another still uses.
_QUIET_LIBRARIES = """
import logging, sysconfig, warnings

logging.lastResort.setLevel(logging.ERROR)
libraries, show = sysconfig.get_path("purelib"), warnings.showwarning

def show_if_ours(message, category, filename, *rest):
    is_foreign = filename.startswith(libraries) and "corrteach" not in filename.removeprefix(libraries)
    if not is_foreign or issubclass(category, RuntimeWarning):
        show(message, category, filename, *rest)

warnings.showwarning = show_if_ours
"""


def run_chapter(path: Path, static: bool) -> NotebookNode:
    """The notebook with its outputs. `static` draws the sliders' frames ahead, as the site needs them.

    An error, a warning or anything else that a reader should not meet raises InputError.
    """
    notebook = read_notebook(path)
    kernels = KernelSpecManager(kernel_dirs=[str(materials.JUPYTER / "kernels")])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Files that a chapter writes stay out of the course's own folder.
        shutil.copytree(
            path.parent, scratch, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.ipynb", ".*")
        )
        client = NotebookClient(
            notebook,
            km=AsyncKernelManager(kernel_name="python3", kernel_spec_manager=kernels),
            timeout=CELL_SECONDS,
            startup_timeout=CELL_SECONDS,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
            extra_arguments=[f"--IPKernelApp.exec_lines=exec({_QUIET_LIBRARIES!r}, {{}})"],
        )
        environment = os.environ | {"CORRTEACH_STATIC": str(int(static))}
        try:
            client.execute(cwd=scratch, env=environment, stderr=subprocess.DEVNULL, cleanup_kc=True)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            raise InputError(f"{path.name} failed. " + re.sub(r"\x1b\[[\d;]*m", "", str(error))) from error
    private = [scratch, str(materials.root()), str(Path(sys.prefix, "lib"))]
    for number, cell in enumerate(notebook.cells, 1):
        for output in cell.get("outputs", []):
            if fault := _fault(output, private):
                raise InputError(f"{path.name}, cell {number}, {fault}\nThe cell is:\n{cell.source}")
    return notebook


def run_tool(product: str, arguments: list[str], folder: Path) -> None:
    """Run Python in `folder`, and show what it printed only if it fails to make its `product`."""
    result = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        cwd=folder,
        env=os.environ | {"PYTHONUTF8": "1", "NO_COLOR": "1"},
    )
    if result.returncode:
        report = (result.stderr or result.stdout).replace(str(folder) + os.sep, "")
        warnings = report.partition("Traceback (most recent call last)")[0].strip()
        raise InputError(f"{product} did not build cleanly.\n{warnings or report}")


def _fault(output: NotebookNode, private_folders: list[str]) -> str:
    data = output.get("data", {})
    text = output.get("text") or data.get("text/plain", "")
    if output.get("name") == "stderr":
        return f"gives a warning:\n{text}"
    if any(folder + os.sep in text for folder in private_folders):
        return f"shows a path on this computer:\n{text}"
    pictures = [kind for kind in data if kind.startswith("image/")]
    described = [bool(output.metadata.get(kind, {}).get("alt")) for kind in pictures]
    if "text/html" in data:  # it is shown in place of the pictures
        described = [
            bool(re.search(r'\balt="[^"]', tag)) for tag in re.findall(r"<img\b[^>]*>", data["text/html"])
        ]
    if not all(described):
        return "shows a picture with no alt text. Draw it inside `with ct.plot.figure(alt) as fig:`."
    return ""
