"""The `corrteach grade` command."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from corrteach.course import materials
from corrteach.course.check import ALLOWED_SECONDS
from corrteach.course.grading.classroom import Work, grade_all, not_run, sort_work
from corrteach.course.grading.feedback import class_summary, report
from corrteach.course.grading.gradebook import Gradebook
from corrteach.course.grading.marks import total
from corrteach.course.grading.master import Master, read_masters
from corrteach.course.grading.record import Attempt, Row
from corrteach.course.grading.roster import Roster
from corrteach.course.grading.runner import Limits, scratch_folder
from corrteach.course.grading.students import readable
from corrteach.course.grading.submissions import Collector
from corrteach.course.release import SolutionsOption
from corrteach.errors import InputError

NOTHING = "nothing was handed in"


def grade_command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="Notebooks, a folder with a file or sub-folder a student, or a course platform's zip.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where grades.csv and the feedback go.")] = Path(
        "grades"
    ),
    roster: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The class list, as your course platform exports it.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The processor time that one cell may use.")
    ] = ALLOWED_SECONDS,
    solutions: SolutionsOption = None,
) -> None:
    """Grade a class's notebooks, or check your own. Their code runs with your permissions."""
    if not timeout > 0:
        raise InputError(f"--timeout is {timeout:g}. Give a number of seconds above 0.")
    listed = Roster(roster) if roster else None
    masters = read_masters(solutions or materials.folder("solutions"))
    book = Gradebook(out, masters)
    with scratch_folder() as scratch:
        known = book.students + (listed.students if listed else [])
        collector = Collector([master.name for master in masters], scratch, out, known)
        works = sort_work(collector.collect(paths), masters)
        results = _grade(works, book, listed, Limits(seconds=timeout))

    used = [master for master in masters if any(work.master is master for work in works)]
    rows = list({row.key: row for row, _ in results}.values())
    if len({work.student for work in works}) == 1:
        typer.echo("\n\n".join(_own_report(row, attempts) for row, attempts in results))
    else:
        typer.echo(class_summary(rows))
    typer.echo()
    if not any(work.versions for work in works):
        typer.echo("No exercise was recognised. If you wrote these, give your masters with --solutions.")
    if collector.skipped:
        typer.echo(f"Not notebooks, so skipped: {', '.join(collector.skipped)}")
    for master in used:
        if master.manual_points:
            typer.echo(f"{master.name} has {master.manual_points:g} more points for you to mark by hand.")
        if listed:
            _account_for_class(master, book, listed)
    _list("Marks that changed:", book.changes())
    typed = [(row.label, row.cells()["score"], f"{total(row.marks):g}") for row in rows]
    _list(
        "Marks that you typed, which stay:",
        [f"{who}: {it}, graded {own}" for who, it, own in typed if it != own],
    )
    _list("Kept apart as namesakes. If they are one person, grade again with --roster:", book.namesakes())
    if book.backup:
        typer.echo(f"The table as it was: {book.backup}")
    typer.echo(f"Grades: {book.path}\nFeedback pages: {out / 'feedback'}")


def _grade(
    works: Sequence[Work], book: Gradebook, roster: Roster | None, limits: Limits
) -> list[tuple[Row, list[Attempt]]]:
    """Give each piece of work its row, and record it there as soon as it is graded."""
    keys = {}
    for exercise in sorted({work.exercise for work in works}):
        files = {
            work.student: {it.entry.digest() for it in work.versions}
            for work in works
            if work.exercise == exercise
        }
        keys[exercise] = book.enrol(exercise, files)
        if roster and exercise:
            students = [student for row in book.rows(exercise) for student in row.students]
            for person, same in roster.match(students).items():
                book.join(exercise, person, same)
    results = []
    try:
        with closing(grade_all(works, limits)) as finished:
            for work, attempts in tqdm(
                finished, "Grading", len(works), unit="notebook", disable=len(works) == 1
            ):
                results.append((book.add(keys[work.exercise][work.student], attempts), attempts))
                book.write()
    except KeyboardInterrupt:
        _list("Marks that changed:", book.changes())
        typer.echo(f"Interrupted. {len(results)} of {len(works)} results are in {book.path}.", err=True)
        raise typer.Exit(130) from None
    return sorted(results, key=lambda result: result[0].exercise)


def _own_report(row: Row, attempts: Sequence[Attempt]) -> str:
    """What was handed in just now, even if an earlier attempt is the one that counts."""
    best = max(attempts, key=lambda attempt: total(attempt.marks))
    return report(
        row.exercise or row.label,
        best.marks,
        row.notes if best == row.best else [*best.notes, *row.notes[:1]],
    )


def _account_for_class(master: Master, book: Gradebook, roster: Roster) -> None:
    """Give a row to those who handed in nothing, name those who are not listed, and write the upload."""
    listed = set(roster.students)
    rows = {it: row for row in book.rows(master.name) for it in row.students if it in listed}
    strangers = [
        row.label for row in book.rows(master.name) if row.attempts and listed.isdisjoint(row.students)
    ]
    for row in rows.values():
        if not row.attempts:
            book.add(row.key, [not_run(master, [NOTHING])])
    book.write()
    absent = [it for it, row in rows.items() if row.notes == [NOTHING] and "score" not in row.typed]
    for student, row in list(rows.items()):
        is_unmarked = not row.graded and row.cells()["score"] == "0" and "score" not in row.typed
        may_be_misnamed = strangers and student in absent
        if is_unmarked and (may_be_misnamed or roster.grade_of(student, master.name)):
            del rows[student]
    path = book.folder / f"upload-{master.name}.csv"
    roster.write_upload(
        path, master.name, {it: row.cells()["score"] for it, row in rows.items()}, master.max_score
    )
    _list(f"Nothing handed in for {master.name}:", [student.name for student in absent])
    _list("Not found on the class list, so not in the upload, which gives no 0 for missing work:", strangers)
    typer.echo(f"To upload{'' if roster.platform == 'list' else f' to {roster.platform}'}: {path}")


def _list(heading: str, lines: Sequence[str]) -> None:
    if lines:
        typer.echo("\n  ".join([heading, *map(readable, lines)]))
