"""Grade a class: the attempts of each student at each exercise, several students at a time."""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import joblib
import psutil

from corrteach.course.grading.marks import Mark
from corrteach.course.grading.master import Master, recognise
from corrteach.course.grading.record import Attempt
from corrteach.course.grading.runner import Limits, mark_notebook, scratch_folder
from corrteach.course.grading.students import Student
from corrteach.course.grading.submissions import Entry
from corrteach.course.handout import digest
from corrteach.course.notebooks import MAX_FILE_BYTES, Json, files_used, notebook_json
from corrteach.errors import InputError


@dataclass(frozen=True)
class Version:
    """A notebook that a student handed in."""

    entry: Entry
    notebook: Json

    @property
    def is_a_master(self) -> bool:
        """Whether it is a copy of the solutions, as when a student hands in the whole course folder."""
        return any("BEGIN HIDDEN TESTS" in cell["source"] for cell in self.notebook["cells"])


@dataclass
class Work:
    """A student's work on one exercise. It has no versions if nothing could be read."""

    student: Student
    master: Master | None
    versions: list[Version] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def exercise(self) -> str:
        return self.master.name if self.master else ""


def not_run(master: Master | None, notes: list[str]) -> Attempt:
    """An attempt with no points, for work that is missing or cannot be read."""
    tests = master.tests if master else []
    return Attempt([Mark(test.name, "", 0, test.points, "", "", test.extra) for test in tests], notes)


def sort_work(handed_in: Mapping[Student, list[Entry]], masters: Sequence[Master]) -> list[Work]:
    """Read everything handed in, and sort it by student and exercise. Every student has some."""
    works = [work for student, entries in handed_in.items() for work in _work_of(student, entries, masters)]
    set_for_class = {work.master.name: work.master for work in works if work.master and work.versions}
    candidates = list(set_for_class.values()) or masters
    for work in works:
        if work.master is None and len(candidates) == 1:
            work.master = candidates[0]
    return works


def _work_of(student: Student, entries: list[Entry], masters: Sequence[Master]) -> list[Work]:
    works: dict[str, Work] = {}
    problems, unknown = [], []

    def work_on(master: Master) -> Work:
        return works.setdefault(master.name, Work(student, master))

    for entry in (entry for top in entries for entry in top.walk()):
        if entry.problem:
            problems.append(entry.problem.rstrip("."))
        if not entry.is_notebook:
            continue
        try:
            notebook = notebook_json(entry.path)
        except InputError as error:
            named = [master for master in masters if master.name in entry.name]
            (work_on(named[-1]).notes if named else problems).append(str(error).rstrip("."))
            continue
        if master := recognise(notebook, masters):
            work_on(master).versions.append(Version(entry, notebook))
        else:
            unknown.append(entry.label)
    if unknown:
        more = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
        problems.append(f"not one of the exercises: {', '.join(unknown[:3])}{more}")
    if not works:
        return [Work(student, None, notes=problems or ["no notebook (.ipynb) was handed in"])]
    for work in works.values():
        work.notes += problems
        if own := [version for version in work.versions if not version.is_a_master]:
            work.notes += [f"ignored {it.entry.label}, a master" for it in work.versions if it.is_a_master]
            work.versions = own
    return list(works.values())


def grade_work(work: Work, limits: Limits) -> list[Attempt]:
    """Grade each version."""
    if work.master is None or not work.versions:
        return [not_run(work.master, work.notes)]
    attempts = []
    for version in work.versions:
        entry = version.entry
        marks, notes = mark_notebook(version.notebook, work.master, limits, _own_files(version))
        if version.is_a_master:
            notes.insert(0, f"{entry.label} holds hidden tests, so it is a copy of a master")
        hashes = entry.digest(), digest(version.notebook), work.master.version
        attempts.append(Attempt(marks, notes + work.notes, entry.label, *hashes))
    return attempts


def _own_files(version: Version) -> dict[Path, Path]:
    files = files_used(version.notebook, version.entry.path.parent, version.entry.renamed)
    return files if sum(path.stat().st_size for path in files.values()) <= MAX_FILE_BYTES else {}


def _is_compiled(module: str) -> bool:
    spec = find_spec(module)
    return bool(spec and spec.cached and Path(spec.cached).exists())


def grade_all(works: Sequence[Work], limits: Limits) -> Generator[tuple[Work, list[Attempt]], None, None]:
    """Yield the results as they finish. Closing the iterator stops every kernel."""
    jobs = max(1, min(joblib.cpu_count(), psutil.virtual_memory().available // limits.memory))
    with scratch_folder() as bytecode, ThreadPoolExecutor(jobs) as pool:
        # Libraries can be installed without bytecode. Compiling them would be most of each kernel's work.
        if len(works) > jobs and not _is_compiled("pandas"):
            limits = replace(limits, bytecode=bytecode)
        futures = {pool.submit(grade_work, work, limits): work for work in works}
        try:
            for future in as_completed(futures):
                work = futures[future]
                try:
                    yield work, future.result()
                except InputError:
                    raise
                except Exception as error:  # one strange submission must not cost the others their grades
                    yield work, [not_run(work.master, [f"could not be graded: {error!r}"])]
        except BaseException:
            limits.cancel.set()
            pool.shutdown(cancel_futures=True)
            raise
