"""What a kernel in the browser does before its first cell, while the student reads. loader.js calls it."""

import gc
import importlib
import os
import sys
import zipfile
from typing import Any

FIRST_NEEDED = ["pandas", "scipy.special", "matplotlib.figure"]  # by the first figure of every chapter
FOR_COMPARISON = ["statsmodels"]  # which a chapter shows beside corrteach, and does not build on


def reuse_bytecode(built: int) -> None:
    """Let Python keep what it compiles, and trust it until the site is built again."""
    gc.disable()  # until warm_up ends: imports make little garbage, and looking for it is slow
    archive = next(entry for entry in sys.path if entry.endswith(".zip"))
    library = sys.path[sys.path.index(archive) + 1]
    sys.path.remove(archive)
    with zipfile.ZipFile(archive) as modules:  # from a zip, each is compiled twice and never kept
        modules.extractall(library)
    for folder, _, names in os.walk(library):
        for name in names:
            os.utime(os.path.join(folder, name), (built, built))
    importlib.invalidate_caches()
    sys.dont_write_bytecode = False


def warm_up() -> None:
    from IPython import get_ipython

    shell = get_ipython()
    shell.Completer.use_jedi = False
    shell.set_custom_exc((ModuleNotFoundError,), _pass_over_absent_library)
    for module in FIRST_NEEDED:
        importlib.import_module(module)
    gc.enable()


def _pass_over_absent_library(shell: Any, _kind: type, error: ImportError, *_: Any, **__: Any) -> None:
    """A local Pyodide may hold only some of its libraries. The rest of the chapter can still run."""
    if error.name in FOR_COMPARISON:
        print(f"This cell was skipped: it needs {error.name}, which could not be loaded from this site.")
    else:
        shell.showtraceback()
