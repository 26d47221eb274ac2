"""Grade a beginner's right answers, written with plain loops, to every question that simulates.

    python -m tests.exercises.loops [NAME...]

It takes several minutes, so it is not part of the suite. Run it after changing a limit or a question's size.
"""

import sys
import time
import tomllib
from pathlib import Path

from corrteach.course import materials
from corrteach.course.grading.marks import total
from corrteach.course.grading.master import read_masters
from corrteach.course.grading.runner import Limits, mark_notebook

ANSWERS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

if __name__ == "__main__":
    lost = []
    for master in read_masters(materials.folder("solutions")):
        if master.name in sys.argv[1:] or not sys.argv[1:]:
            cells = [
                {"cell_type": "code", "id": cell.id, "metadata": {}, "source": source}
                for cell in master.cells
                if cell.role != "text"
                for source in ["pass" if cell.role == "free" else ANSWERS.get(cell.name, cell.source)]
            ]
            start = time.monotonic()
            marks, notes = mark_notebook({"cells": cells}, master, Limits())
            lost += [f"{mark.question}: {mark.hint}" for mark in marks if mark.hint] + notes
            print(
                f"{master.name}: {total(marks):g} of {master.max_score:g}, {time.monotonic() - start:.0f} s",
                flush=True,
            )
    sys.exit("\n".join(lost) or 0)
