"""Build the JupyterLite copy of the course. The build itself needs no network."""

import json
import time
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_path
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from corrteach.course import materials
from corrteach.course.lab import START_PAGE
from corrteach.course.notebooks import copy_file
from corrteach.course.pages import Parts, contents_markdown
from corrteach.course.running import run_tool
from corrteach.errors import InputError

HERE = Path(__file__).parent
PYODIDE = "0.27.7"
DISTRIBUTION = f"https://cdn.jsdelivr.net/pyodide/v{PYODIDE}/full/"
RUNTIME = ["pyodide.js", "pyodide.asm.js", "pyodide.asm.wasm", "python_stdlib.zip", "pyodide-lock.json"]
# Pyodide's own packages: what its kernel needs to start, and what corrteach needs.
FOR_KERNEL = ["ipython", "micropip"]
FOR_COURSE = ["joblib", "matplotlib", "numpy", "pandas", "scipy", "threadpoolctl"]
# Pure Python that travels with corrteach, copied from this environment with whatever it requires.
COPIED = ["anywidget", "arviz-stats", "charset-normalizer", "ipywidgets", "lazy-loader", "openpyxl"]
NOT_COPIED = {*FOR_KERNEL, *FOR_COURSE, "packaging", "traitlets", "jupyterlab-widgets", "widgetsnbextension"}
EXTENSIONS = ["@jupyterlite/pyodide-kernel-extension", "@jupyter-widgets/jupyterlab-manager", "anywidget"]


def build(files: Path, listed: Parts, out: Path, pyodide: list[Path]) -> None:
    """Write a site to `out` that opens on `files`. With no `pyodide` files, it uses the published ones."""
    project = files.parent
    welcome = (HERE / "welcome.md").read_text("utf-8")
    (files / START_PAGE).write_text(welcome + contents_markdown(files, listed), "utf-8")
    settings = json.loads((materials.JUPYTER / "labconfig/default_setting_overrides.json").read_bytes())
    settings.setdefault("@jupyterlab/docmanager-extension:plugin", {})["autosaveInterval"] = 1
    settings.setdefault("@jupyterlab/notebook-extension:tracker", {})["autoStartDefaultKernel"] = True
    download = {"name": "download", "command": "corrteach:download", "rank": 45}  # which page.js defines
    settings.setdefault("@jupyterlab/notebook-extension:panel", {})["toolbar"] = [download]
    _write_json(project / "overrides.json", settings)
    _write_json(project / "jupyter-lite.json", {"jupyter-config-data": _page_settings(bool(pyodide))})
    options = {
        "apps": ["lab"],
        "contents": [str(files)],
        # JupyterLite reads an upload of a text type as UTF-8, which would garble a table saved by Excel.
        "extra_file_types": {
            name: {
                "name": name,
                "extensions": [suffix],
                "fileFormat": "base64",
                "mimeTypes": [f"text/{name}"],
            }
            for name, suffix in {"csv": ".csv", "plain": ".txt"}.items()
        },
        "federated_extensions": list(map(_extension, EXTENSIONS)),
        "ignore_sys_prefix": True,
        "no_sourcemaps": True,
        "output_dir": str(out),
    }
    _write_json(project / "jupyter_lite_config.json", {"LiteBuildConfig": options})
    run_tool("JupyterLite", ["-m", "jupyterlite_core", "build"], project)

    for name in ("loader.js", "page.js", "page.css"):
        copy_file(HERE / name, out / name)
    page = out / "lab/index.html"
    ours = '<link rel="stylesheet" href="../page.css"><script type="module" src="../page.js"></script></head>'
    page.write_text(page.read_text("utf-8").replace("</head>", ours), "utf-8")
    with zipfile.ZipFile(out / "packages.zip", "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, file in sorted(dict([*_corrteach(files), *_libraries()]).items()):
            archive.write(file, name)
    for file in pyodide:
        copy_file(file, out / "pyodide" / file.name)


def pyodide_files(folder: Path) -> list[Path]:
    """The files of a local Pyodide, which must be of the kernel's series and hold what the course needs."""
    remedy = f"Unpack pyodide-{PYODIDE}.tar.bz2 from Pyodide's releases, and give --pyodide its folder."
    if lacking := [name for name in RUNTIME if not (folder / name).is_file()]:
        raise InputError(f"{folder} has no {lacking[0]}. {remedy}")
    lock = json.loads((folder / "pyodide-lock.json").read_bytes())
    if (version := lock["info"]["version"]).split(".")[:2] != PYODIDE.split(".")[:2]:
        raise InputError(f"{folder} holds Pyodide {version}, which the kernel cannot use. {remedy}")
    files = {name: package["file_name"] for name, package in lock["packages"].items()}
    present = {name: file for name, file in files.items() if (folder / file).is_file()}
    if lacking := [name for name in FOR_KERNEL + FOR_COURSE if name not in present]:
        raise InputError(f"{folder} lacks {', '.join(lacking)}. {remedy}")
    return [folder / name for name in [*RUNTIME, *present.values()]]


def _page_settings(is_local: bool) -> dict[str, Any]:
    kernel = {
        "pyodideUrl": "./loader.js",
        "loadPyodideOptions": {
            # The kernel installs none of these itself. It can do without ssl and jedi, which are slow.
            "packages": [*FOR_KERNEL, "comm", "jedi", "sqlite3", "ssl"],
            # For loader.js. JupyterLite completes the address under any key that ends in URL.
            "course": {"packages": FOR_KERNEL + FOR_COURSE, "built": int(time.time())},
            "distributionURL": "./pyodide/" if is_local else DISTRIBUTION,
            "archiveURL": "./packages.zip",
        },
    }
    return {
        "appName": "corrteach",
        "exposeAppInBrowser": True,  # for page.js
        "showLoadingIndicator": True,
        "litePluginSettings": {"@jupyterlite/pyodide-kernel-extension:kernel": kernel},
    }


def _extension(name: str) -> str:
    for folder in jupyter_path("labextensions", *name.split("/")):
        if Path(folder).is_dir():
            return folder
    raise InputError(f"JupyterLab's extension {name} is missing. Install corrteach[instructor] again.")


def _corrteach(files: Path) -> Iterator[tuple[str, Path]]:
    """The package, with no more of the course inside it than the exercises that `check.mark` reads."""
    for file in files.glob("exercises/*.ipynb"):
        yield f"corrteach/_materials/exercises/{file.name}", file
    package = HERE.parents[1]
    for file in package.rglob("*"):
        name = file.relative_to(package.parent)
        if file.is_file() and not {"_materials", "__pycache__"} & set(name.parts):
            yield name.as_posix(), file


def _libraries() -> Iterator[tuple[str, Path]]:
    wanted, seen = list(COPIED), set(NOT_COPIED)
    while wanted:
        if (name := canonicalize_name(wanted.pop())) in seen:
            continue
        seen.add(name)
        library = metadata.distribution(name)
        for needed in map(Requirement, library.requires or []):
            if not needed.marker or needed.marker.evaluate({"extra": ""}):
                wanted.append(needed.name)
        for file in library.files or []:
            # Some have compiled speed-ups, each beside the Python that it was made from.
            is_local = file.suffix in (".pyc", ".so", ".pyd") or file.name in ("RECORD", "direct_url.json")
            if not is_local and ".." not in file.parts and Path(file.locate()).is_file():
                yield file.as_posix(), Path(file.locate())


def _write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content), "utf-8")
