"""Hand the course out, and open it in JupyterLab."""

import hashlib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from corrteach.course import materials
from corrteach.course.notebooks import write_whole
from corrteach.course.pages import contents, contents_markdown
from corrteach.errors import InputError

DEFAULT_FOLDER = "corrteach-course"
START_PAGE = "start-here.md"
_WELCOME = """# Correlated data in ecology and evolution

Click a chapter to open it. Then choose **Run ▸ Run All Cells** to bring its figures and sliders to life, or
press **Shift+Enter** to go one cell at a time. These notebooks are yours: change them and see what happens.

Start with chapter 1. Each chapter has a notebook of exercises, which check your answers as you go.
"""


def init_command(
    folder: Annotated[Path, typer.Argument(help="Where to put the course.")],
    solutions: Annotated[bool, typer.Option(help="Include the worked solutions.")] = True,
) -> None:
    """Copy the course into a folder. Files that are already there are kept."""
    folder = _workplace(folder)
    copied, kept = hand_out(folder, solutions)
    write_start_page(folder)
    typer.echo(f"The course is in {folder} (files copied: {copied}; already there, and kept: {kept}).")
    if not solutions and (folder / "solutions").exists():
        typer.echo(f"{folder / 'solutions'} was there before: remove it if students should not have it.")
    typer.echo("To open the course, run `corrteach lab` in that folder.")


def lab_command(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[FOLDER] [JUPYTERLAB OPTIONS]")] = None,
) -> None:
    """Open the course in JupyterLab.

    The course is copied into FOLDER if it is not there yet. With no FOLDER, it is the current folder if
    that holds the course; otherwise the source checkout, or a new folder called corrteach-course.
    Other options, such as --port 8890 or --no-browser, go to JupyterLab.
    """
    for variable in ("JUPYTER_CONFIG_PATH", "JUPYTER_PATH"):
        os.environ[variable] = os.pathsep.join(filter(None, [str(materials.JUPYTER), os.getenv(variable)]))
    # So that `!corrteach grade` in a cell finds this environment even when it was not activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.getenv("PATH", os.defpath)])
    from jupyterlab.labapp import LabApp

    folder, options = split_arguments(arguments or [], LabApp.flags)
    folder = prepare(folder)
    typer.echo(f"Your work is saved in {folder}. Press Ctrl+C twice here to stop.")
    LabApp.launch_instance([f"--ServerApp.root_dir={folder}", *options])


def split_arguments(arguments: list[str], flags: Collection[str]) -> tuple[Path | None, list[str]]:
    """Tell the folder from JupyterLab's options, of which all but the `flags` take a value."""
    folders, options = [], []
    value_follows = False
    for argument in arguments:
        is_option = argument.startswith("-")
        if argument.startswith(("--notebook-dir", "--ServerApp.root_dir")):
            raise InputError(f"Leave out {argument}, and name the folder by itself: corrteach lab FOLDER.")
        if is_option or value_follows:
            options.append(argument)
        else:
            folders.append(argument)
        value_follows = is_option and "=" not in argument and argument.lstrip("-") not in flags
    if len(folders) > 1:
        raise InputError(
            f"Give one folder, not {' and '.join(folders)}. Put quotes round a name with spaces."
        )
    return (Path(folders[0]) if folders else None), options


def prepare(folder: Path | None) -> Path:
    """The folder to work in, with the course and its contents page in it."""
    if folder is None:
        elsewhere = materials.root() if materials.in_checkout() else Path(DEFAULT_FOLDER)
        folder = Path.cwd() if _holds_course(Path.cwd()) else elsewhere
    folder = _workplace(folder)
    if not _holds_course(folder):  # if it does, what the instructor left out stays out
        hand_out(folder, solutions=True)
    write_start_page(folder)
    return folder


def hand_out(folder: Path, solutions: bool) -> tuple[int, int]:
    """Copy the files that `folder` lacks, and count those copied and those kept."""
    names = ["chapters", "exercises", "book", *(["solutions"] if solutions else [])]
    paths = [path for name in names for path in materials.files(name)]
    missing = [path for path in paths if not os.path.lexists(folder / path)]
    for path in missing:
        write_whole(folder / path, (materials.root() / path).read_bytes())
    return len(missing), len(paths) - len(missing)


def write_start_page(folder: Path) -> None:
    """Bring the contents page up to date, unless someone has written in it."""
    page = folder / START_PAGE
    wanted = _signed((_WELCOME + contents_markdown(folder, contents(folder))).encode())
    present = page.read_bytes() if page.exists() else _signed(b"")
    if present != wanted and present == _signed(present.rpartition(b"\n<!--")[0]):
        write_whole(page, wanted)


def _signed(text: bytes) -> bytes:
    return text + f"\n<!-- made by corrteach: {hashlib.sha256(text).hexdigest()[:12]} -->\n".encode()


def _holds_course(folder: Path) -> bool:
    return any(
        (folder / path).exists() for name in ("chapters", "exercises") for path in materials.files(name)
    )


def _workplace(folder: Path) -> Path:
    folder = Path(os.path.expanduser(folder)).resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give the name of a folder for the course.")
    if not materials.in_checkout() and folder.is_relative_to(materials.root().parent):
        raise InputError(
            f"{folder} is inside the installed package, which an upgrade erases. Work elsewhere."
        )
    return folder
