"""What people read: a student's page, the same on the terminal, and the summary of a class."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape
from itertools import chain
from statistics import median

from corrteach.course.grading.marks import Mark, possible, total
from corrteach.course.grading.record import Row
from corrteach.course.grading.students import readable

_STYLE = """
body { font: 1rem/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 46rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin: 0; }
.total { font-size: 1.25rem; margin: .25rem 0 1.5rem; }
section { border-left: .3rem solid #d55e00; padding: .1rem 0 .1rem 1rem; margin: 1.25rem 0; }
section.right { border-color: #009e73; }
section.blank, section.notes { border-color: #999; }
h2 { font-size: 1.05rem; margin: 0; display: flex; justify-content: space-between; gap: 1rem; }
h2 span + span { white-space: nowrap; font-weight: normal; }
section p, ul { margin: .4rem 0; }
code, pre { font: .9em ui-monospace, monospace; background: #f3f3f3; border-radius: .2rem; }
pre { padding: .75rem; overflow-x: auto; margin: .4rem 0; }
summary { cursor: pointer; color: #555; }
"""


def feedback_page(row: Row) -> str:
    """A page that stands alone, with the points, the hints and the answers that they refer to."""
    cells = row.cells()
    sections = [_question(mark) for mark in row.marks if row.best.file]
    notes = row.notes + ["Your instructor has set this score."] * (cells["score"] != f"{total(row.marks):g}")
    if notes:
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        sections.append(f'<section class="notes"><h2>Notes on this submission</h2><ul>{items}</ul></section>')
    body = "\n".join(sections)
    score = escape(f"{cells['score']} of {cells['max_score']} points") + _extra(row.marks)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Feedback for {escape(row.label)}</title>
<style>{_STYLE}</style>
<h1>Feedback for {escape(row.label)}</h1>
<p class="total">{escape(row.exercise or "No exercise")}: <strong>{score}</strong></p>
{body}
</html>
"""


def _question(mark: Mark) -> str:
    kind = "right" if not mark.hint else "wrong" if mark.attempted else "blank"
    parts = [f"<h2><span>{_with_code(mark.title)}</span><span>{_points(mark)}</span></h2>"]
    parts.append(f"<p>{_with_code(mark.hint or 'Correct.')}</p>")
    if mark.hint and mark.answer:
        code = f"<summary>Your answer</summary><pre>{escape(mark.answer)}</pre>"
        parts.append(f"<details open>{code}</details>")
    return f'<section class="{kind}">{"".join(parts)}</section>'


def _with_code(text: str) -> str:
    pieces = escape(text).split("`")
    if len(pieces) % 2 == 0:
        return escape(text)
    return "".join(f"<code>{piece}</code>" if index % 2 else piece for index, piece in enumerate(pieces))


def _score(marks: Sequence[Mark]) -> str:
    return f"{total(marks):g} of {possible(marks):g} points{_extra(marks)}"


def _extra(marks: Sequence[Mark]) -> str:
    most = possible(marks, extra=True)
    return f", and {total(marks, extra=True):g} of {most:g} extra" if most else ""


def _points(mark: Mark) -> str:
    return f"{mark.points:g} / {mark.max_points:g}"


def _wrapped(text: str, indent: int) -> str:
    text = readable(" ".join(text.split()))
    return textwrap.fill(text, 100, initial_indent=" " * indent, subsequent_indent=" " * indent)


def report(title: str, marks: Sequence[Mark], notes: Sequence[str] = ()) -> str:
    """The points and hints, for someone checking their own work."""
    lines = [f"{title}: {_score(marks)}"]
    for mark in marks:
        if mark.title:
            lines.append(f"  {_points(mark):>7}  {mark.title}")
        if mark.hint:
            lines.append(_wrapped(mark.hint, 11))
    return "\n".join(lines + [_wrapped(f"Note: {note}", 2) for note in notes])


def class_summary(rows: Sequence[Row]) -> str:
    """For each exercise, its questions from hardest to easiest; then the rows that have a note."""
    lines = []
    for exercise in sorted({row.exercise for row in rows if row.best.file}):
        graded = [row.marks for row in rows if row.exercise == exercise and row.best.file]
        scores = [total(marks) for marks in graded]
        lines += [
            f"{exercise}: {len(graded)} graded, median {median(scores):g} of {possible(graded[0]):g} points "
            f"(from {min(scores):g} to {max(scores):g})",
            "  right  wrong  blank  question, hardest first",
        ]
        questions = defaultdict(list)
        for mark in chain(*graded):
            questions[mark.question].append(mark)
        for marks in sorted(questions.values(), key=lambda marks: sum(not mark.hint for mark in marks)):
            wrong = Counter(mark.hint for mark in marks if mark.hint and mark.attempted)
            right, blank = sum(not mark.hint for mark in marks), sum(not mark.attempted for mark in marks)
            lines.append(f"  {right:>5}  {wrong.total():>5}  {blank:>5}  {marks[0].title}")
            lines += [_wrapped(f"{n} were told: {hint}", 25) for hint, n in wrong.most_common(1) if n > 1]
        lines.append("")
    if noted := sorted((row for row in rows if row.notes), key=lambda row: row.label):
        lines.append("To look at:")
        lines += [readable(f"  {row.label} ({_score(row.marks)}): {'; '.join(row.notes)}") for row in noted]
    return "\n".join(lines).rstrip()
