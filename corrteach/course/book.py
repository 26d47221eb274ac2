"""Build the site: run the chapters, hand them to Jupyter Book and JupyterLite, and copy out the result."""

import importlib.util
import os
import shutil
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import nbformat
import typer
import yaml

from corrteach.course import materials
from corrteach.course.notebooks import copy_file, files_used, read_notebook
from corrteach.course.pages import (
    DOWNLOADS,
    LITE,
    Parts,
    Site,
    contents,
    contents_markdown,
    exercises_for,
    fold_labels,
    place,
)
from corrteach.course.release import release
from corrteach.errors import InputError

MANIFEST = ".corrteach-site"  # the files that a build wrote, and so the only ones that the next may replace
PICTURES = (".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp")


def book_command(
    out: Annotated[
        Path | None,
        typer.Option(help="The site's folder: book/_build/html in a checkout, otherwise corrteach-site."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="Build only the pages whose names start so, as in --only 03 --only glossary. "
            "Other pages that the site already has are kept."
        ),
    ] = None,
    pyodide: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A copy of Pyodide to put in the site, for a room with no network."),
    ] = None,
) -> None:
    """Build the course as a site: pages that need no network, and notebooks that run in the browser."""
    if not all(map(importlib.util.find_spec, ("jupyter_book", "jupyterlite_pyodide_kernel"))):
        raise InputError(
            "Building the site needs the instructor extra. Install corrteach again with [instructor] after "
            'the name of its wheel or folder, as in pip install ".[instructor]".'
        )
    from corrteach.course.lite import build as lite  # slow to import, and no other command needs it

    if out is None:
        out = materials.folder("book") / "_build/html" if materials.in_checkout() else Path("corrteach-site")
    out = Path(os.path.expanduser(out)).resolve()
    _check_room(out, {"index.html"})
    everything = contents(materials.root())
    chosen = _select(_pages(everything), only or [])
    present = _written_before(out) if only else set()
    kept = {page for page in _pages(everything) if page not in chosen and _html(page) in present}
    parts = {caption: [p for p in pages if p in chosen | kept] for caption, pages in everything.items()}
    listed = {caption: pages for caption, pages in parts.items() if pages}
    if pyodide is None and f"{LITE}/pyodide/pyodide.js" in present:
        pyodide = out / LITE / "pyodide"
    runtime = lite.pyodide_files(pyodide.expanduser()) if pyodide else []

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        files = scratch / "course/files"
        _hand_out(_pages(listed), files)
        _stage(scratch / "source", listed, files, kept, is_preview=bool(only))
        built = _build(scratch / "source")
        typer.echo("Building the notebooks for the browser")
        lite.build(files, listed, built / LITE, runtime)
        pictures = {name for name in present if name.startswith("_images/")}
        publish(built, out, keep={*map(_html, kept), *pictures})
    typer.echo(f"The site is ready: open {out / 'index.html'}")
    typer.echo(f'To run its notebooks too, serve it: python -m http.server -b 127.0.0.1 -d "{out}"')


def _pages(listed: Parts) -> list[str]:
    return ["book/index.md", *(page for part in listed.values() for page in part)]


def _html(page: str) -> str:
    return Path(place(page)).with_suffix(".html").as_posix()


def _select(pages: list[str], prefixes: list[str]) -> set[str]:
    """The pages whose names start with one of the prefixes, and the front page, which lists them."""
    names = [Path(page).name for page in pages]
    starts = tuple(Path(prefix).name.zfill(2 * prefix.isdigit()) for prefix in prefixes)
    for start in starts:
        if not any(name.startswith(start) for name in names):
            raise InputError(f"No page's name starts with {start!r}. The pages are {', '.join(names)}.")
    return {pages[0], *(page for page in pages if Path(page).name.startswith(starts or ""))}


def _hand_out(pages: list[str], files: Path) -> None:
    """Copy what a visitor may have: the pages, their pictures and data, and their exercises."""
    root = materials.root()
    for path in [*materials.files("book"), *materials.files("chapters")]:
        if path.as_posix() in pages or path.suffix.lower() in PICTURES:
            copy_file(root / path, files / path)
    chapters = [page for page in pages if page.endswith(".ipynb")]
    exercises = [Path(page) for page in map(exercises_for, chapters) if (root / page).is_file()]
    # Made afresh from their masters, because the copies in exercises/ may have been worked in.
    mastered = [page.name for page in exercises if (root / "solutions" / page.name).is_file()]
    if mastered:
        release(root / "solutions", files / "exercises", mastered)
    for page in [*map(Path, chapters), *exercises]:
        notebook = read_notebook(root / page)
        if not (files / page).exists():
            if any("nbgrader" in cell.metadata for cell in notebook.cells):
                raise InputError(f"{page} may hold answers. Put its master in solutions/, or remove it.")
            copy_file(root / page, files / page)
        for name, file in files_used(read_notebook(files / page), root / page.parent).items():
            copy_file(file, files / page.parent / name)


def _stage(source: Path, listed: Parts, files: Path, kept: set[str], is_preview: bool) -> None:
    """Lay out what Jupyter Book reads. The `kept` chapters only serve links and search, and are not run."""
    pages = _pages(listed)
    downloads = {path.relative_to(files).as_posix(): path.read_bytes() for path in files.glob("*/*.ipynb")}
    site = Site(pages, downloads, is_preview)

    shutil.copytree(files, source)
    shutil.copytree(materials.folder("book") / "_static", source / "_static")
    (source / "_extra").mkdir()
    for download in downloads:
        copy_file(files / download, source / "_extra" / DOWNLOADS / download)
    for page in pages:
        if page not in downloads:
            text = (files / page).read_text("utf-8")
            text = text.replace("<!-- contents -->", contents_markdown(files, listed, up="../"))
            (source / place(page)).write_text(site.adapt(text, page), "utf-8")
    parts = [
        {"caption": caption, "chapters": [{"file": page} for page in listed[caption]]} for caption in listed
    ]
    toc = {"format": "jb-book", "root": "index"} | ({"parts": parts} if parts else {})
    (source / "_toc.yml").write_text(yaml.safe_dump(toc), "utf-8")

    chapters = [page for page in pages if page in downloads]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:  # each thread waits on a kernel
        list(pool.map(lambda page: _stage_chapter(page, site, source, run=page not in kept), chapters))


def _stage_chapter(chapter: str, site: Site, source: Path, run: bool) -> None:
    from corrteach.course.running import run_chapter  # slow to import, and no other command needs it

    if run:
        typer.echo(f"Running {chapter}")
    path = materials.root() / chapter
    notebook = run_chapter(path, static=True) if run else read_notebook(path)
    notebook.metadata.setdefault("language_info", {"name": "python"})
    prose = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    if not prose or not prose[0].source.lstrip().startswith("# "):
        raise InputError(f"{chapter} must begin with its title, as in '# 1. Hierarchical data'.")
    for cell in prose:
        cell.source = site.adapt(cell.source, chapter)
    for cell in notebook.cells:
        if "hide-input" in cell.metadata.get("tags", []):
            cell.metadata["mystnb"] = fold_labels(cell.source)
    heading, _, opening = prose[0].source.lstrip().partition("\n")
    bar = site.notebook_bar(chapter, exercises_for(chapter))
    prose[0].source = f"{heading}\n\n{bar}\n\n{opening}"
    nbformat.write(notebook, source / chapter)


def _build(source: Path) -> Path:
    from corrteach.course.running import run_tool

    typer.echo("Building the pages")
    command = ["-c", "from jupyter_book.cli.main import main; main()", "build", str(source)]
    command += [f"--config={materials.folder('book') / '_config.yml'}", f"--path-output={source.parent}"]
    run_tool("The pages", [*command, "--warningiserror", "--keep-going", "--quiet"], source)
    return source.parent / "_build/html"


def publish(built: Path, out: Path, keep: Collection[str] = ()) -> None:
    """Make `out` hold the new site in place of the last, but for `keep`, and touch nothing else in it."""
    new = {path.relative_to(built).as_posix() for path in built.rglob("*") if path.is_file()}
    _check_room(out, new)
    old = _written_before(out)
    out.mkdir(parents=True, exist_ok=True)
    (out / MANIFEST).write_text("\n".join(sorted(old | new)), "utf-8")  # in case the copy is cut short
    for name in new:
        if not (name in keep and name.endswith(".html")):
            copy_file(built / name, out / name)
    for name in old.difference(new, keep):
        (out / name).unlink(missing_ok=True)
    (out / MANIFEST).write_text("\n".join(sorted(new.union(keep))), "utf-8")


def _written_before(out: Path) -> set[str]:
    names = (out / MANIFEST).read_text("utf-8").splitlines() if (out / MANIFEST).is_file() else []
    present = (name for name in names if (out / name).is_file())
    return {name for name in present if (out / name).resolve().is_relative_to(out.resolve())}


def _check_room(out: Path, names: set[str]) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out the name of a folder.")
    for name in sorted(names - _written_before(out)):
        if os.path.lexists(out / name):
            raise InputError(
                f"The site would overwrite {out / name}, which is not its own. Choose another --out."
            )
