"""The `corrteach release` command: write the students' notebooks, and the files that they need."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import nbformat
import typer

from corrteach.course import materials
from corrteach.course.handout import digest, refuse_mistyped_markers, student_version, without_hidden_tests
from corrteach.course.notebooks import Json, copy_file, files_used, notebook_json, notebooks_in, write_whole
from corrteach.errors import InputError

SolutionsOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Your own folder of masters, in place of the course's.")
]


def release(solutions: Path, exercises: Path, names: Sequence[str] = ()) -> tuple[dict[Path, str], list[str]]:
    """Release the named masters, or all. Return "written", "up to date" or "kept" for each, and warnings.

    A notebook that has been edited since its release is someone's work, and is kept.
    """
    if exercises.resolve() == solutions.resolve():
        raise InputError(f"{exercises} holds the masters. Give another folder with --out.")
    masters = {path.stem: path for path in notebooks_in(solutions)}
    chosen = [Path(name).name.removesuffix(".ipynb") for name in names] or list(masters)
    if unknown := [name for name in chosen if name not in masters]:
        raise InputError(f"{solutions} has no master {unknown[0]}. It has {', '.join(masters)}.")
    originals = {masters[name].name: notebook_json(masters[name]) for name in chosen}
    versions = {name: student_version(master, name) for name, master in originals.items()}
    for name, notebook in versions.items():
        refuse_mistyped_markers(notebook, name)
    results, warnings = {}, []
    for name, notebook in versions.items():
        target = exercises / name
        text = nbformat.writes(nbformat.from_dict(notebook)) + "\n"
        if target.exists() and target.read_bytes().replace(b"\r\n", b"\n") == text.encode():
            results[target] = "up to date"
        elif target.exists() and not _is_untouched(target):
            results[target] = "kept"
        else:
            write_whole(target, text.encode())
            results[target] = "written"
        for relative, source in files_used(notebook, solutions).items():
            destination = exercises / relative
            if not destination.exists():
                copy_file(source, destination)
                results[destination] = "written"
            elif destination.read_bytes() != source.read_bytes():
                results[destination] = "kept"
        warnings += _warnings(originals[name], solutions, target)
    return results, warnings


def _warnings(master: Json, solutions: Path, target: Path) -> list[str]:
    warnings = [
        f"the solution of {target.name} reads {relative}, which the hand-out lacks. "
        f"If students need it, copy it to {target.parent}."
        for relative in sorted(files_used(without_hidden_tests(master), solutions))
        if not (target.parent / relative).exists()
    ]
    for cell in master["cells"]:
        for exercise in re.findall(r"check\.mark\(.(\w+)", cell["source"]):
            if exercise != target.stem:
                warnings.append(
                    f"{target.name} has a cell that marks another exercise, {exercise}. Delete it."
                )
    return warnings


def _is_untouched(path: Path) -> bool:
    try:
        notebook = notebook_json(path)
    except InputError:
        return False
    return notebook["metadata"].get("corrteach", {}).get("released") == digest(notebook)


def release_command(
    notebooks: Annotated[
        list[str] | None, typer.Argument(help="The masters to release, by name. Default: all.")
    ] = None,
    solutions: SolutionsOption = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to write. Default: exercises, beside the masters."),
    ] = None,
) -> None:
    """Make the students' exercises from the masters. A notebook with work in it is never replaced."""
    solutions = solutions or materials.folder("solutions")
    results, warnings = release(solutions, out or solutions.resolve().parent / "exercises", notebooks or ())
    for path, result in results.items():
        typer.echo(f"{result:<10}  {path}")
    for warning in warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if kept := [path.name for path, result in results.items() if result == "kept"]:
        raise InputError(
            f"{', '.join(kept)}: changed since release, so not replaced. "
            "Move or rename to get a fresh copy, or release to another folder with --out."
        )
