"""Reading notebooks, and finding, copying and writing the files that go with them."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corrteach.errors import InputError

if TYPE_CHECKING:
    from nbformat import NotebookNode

Json = dict[str, Any]

MAX_FILE_BYTES = 200_000_000
"""Room for a notebook saved with a few runaway outputs in it."""


def read_notebook(path: Path) -> "NotebookNode":
    """A notebook without its outputs, as Jupyter's libraries take it."""
    import nbformat  # which a student's browser does not have

    return nbformat.from_dict(notebook_json(path))


def notebook_json(path: Path) -> Json:
    """A notebook without its outputs, as plain dictionaries.

    It is not validated: editors save notebooks with missing or repeated ids, and those still run.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path.name} is larger than {MAX_FILE_BYTES // 10**6} MB. "
                "Clear its outputs and save it again."
            )
        notebook = json.loads(path.read_bytes())
        notebook["metadata"] = dict(notebook.get("metadata") or {})
        for cell in notebook["cells"]:
            cell["source"] = "".join(cell.get("source") or "").replace("\r\n", "\n")
            cell["metadata"] = dict(cell.get("metadata") or {})
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path.name} cannot be opened: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{path.name} is damaged or is not a notebook. Save it again from Jupyter."
        ) from None
    return notebook


def notebooks_in(folder: Path) -> list[Path]:
    """The notebooks at the top of a folder of masters."""
    paths = sorted(path for path in folder.glob("*.ipynb") if not path.name.startswith("."))
    if not paths:
        raise InputError(f"{folder} holds no master notebooks. Give their folder with --solutions.")
    return paths


def files_used(notebook: Json, folder: Path, renamed: Mapping[str, Path] | None = None) -> dict[Path, Path]:
    """The data files and modules in ``folder`` that the notebook's code names, by the path that it uses.

    ``renamed`` gives files by the names that they had before a course platform put its own in front.
    """
    folder = folder.resolve()
    code = "\n".join(cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    names = set(re.findall(r"""(?<=["'])[^"'\n]{1,200}(?=["'])""", code))
    names |= {f"{module}.py" for module in re.findall(r"(?m)^[ \t]*(?:from|import) +(\w+)", code)}
    beside = {path.name.lower() for path in folder.iterdir()}
    former = {name.lower(): path for name, path in (renamed or {}).items() if path.suffix.lower() != ".ipynb"}
    inside = [path for path in map(Path, names) if path.parts and not path.anchor and ".." not in path.parts]
    used = {path: former[path.name.lower()] for path in inside if path.name.lower() in former}
    for relative in inside:
        if relative.parts[0].lower() not in beside:
            continue
        try:
            found = _in_any_case(folder, relative)
            for path in [found, *found.rglob("*")]:
                wanted = path.is_file() and path.suffix.lower() != ".ipynb"
                if wanted and path.resolve().is_relative_to(folder):
                    used[relative / path.relative_to(found)] = path
        except (OSError, ValueError):  # most quoted text is no file name at all
            continue
    return used


def _in_any_case(folder: Path, relative: Path) -> Path:
    """The file that Windows or macOS would open: code written there may have the wrong capitals."""
    for part in relative.parts:
        alike = [path for path in folder.iterdir() if path.name.lower() == part.lower()]
        folder = alike[0] if len(alike) == 1 else folder / part
    return folder


def copy_file(file: Path, target: Path) -> None:
    """Copy a file, and make the folders that lead to the copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def write_whole(file: Path, content: bytes) -> None:
    """Write all or nothing: half a notebook or table would later be kept as someone's work."""
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
