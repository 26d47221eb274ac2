"""Which exercise a notebook is, judged by its contents and never by the name of its file."""

import re
from collections.abc import Sequence

from corrteach.course.grading.master import Master, names_defined, squeezed
from corrteach.course.handout import labels
from corrteach.course.notebooks import Json

_STAMPS_OF_0_2 = {
    "aed4fc83c3ac6f41": "00_primer",
    "a366319afae1e2d8": "01_hierarchical_grouse",
    "80875119272d3ad8": "02_good_properties",
    "73410d7cb8e433a8": "03_phylogenetic_comparative",
    "92587bdcecfa91ac": "04_phylogenetic_community",
    "eea692dfab3c4bec": "05_counts",
    "a5afe648477a1533": "06_paired_designs",
    "5de8b1710d2d59b7": "07_comparative_meta_analysis",
}
"""Version 0.2 stamped a hand-out with its digest alone, and not with its master's name."""


def recognise(notebook: Json, masters: Sequence[Master]) -> Master | None:
    """The master that a notebook was made from."""
    stamp = notebook["metadata"].get("corrteach")
    stamp = stamp if isinstance(stamp, dict) else {}
    released = str(stamp.get("released", ""))
    origin = str(stamp.get("master") or _STAMPS_OF_0_2.get(released, ""))
    code = [cell["source"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    defined = set().union(*map(names_defined, code))
    candidates = [
        (master.name == origin, evidence, -place)
        for place, master in enumerate(masters)
        if (evidence := _evidence(notebook, defined, master))
        and not _is_another_exercise(notebook, defined, master, origin, released)
    ]
    return masters[-max(candidates)[2]] if candidates else None


def _evidence(notebook: Json, defined: set[str], master: Master) -> int:
    """How much of this master is in a notebook; 0 if too little to call it this exercise."""
    sources = {squeezed(cell["source"]) for cell in notebook["cells"]}
    found = {own for cell in notebook["cells"] if (own := master.labelled(cell))}
    labelled = sum(cell.role in ("answer", "test") for cell in found)
    same = [cell for cell in master.cells if cell.released.strip() and squeezed(cell.released) in sources]
    text = sum(cell.role == "text" for cell in same)
    tests = sum(cell.role == "test" for cell in same)
    required = [test for test in master.tests if not test.extra]
    answered = sum(bool(master.names_asked(test) & defined) for test in required)
    # Labels alone are not enough, since any two assignments may both have a "q1".
    enough = (labelled and (text or answered)) or tests or 2 * answered > len(required)
    return labelled + text + tests + answered if enough else 0


def _is_another_exercise(
    notebook: Json, defined: set[str], master: Master, origin: str, released: str
) -> bool:
    """Whether the notebook only resembles the master, as a quiz that began as a copy of it does."""
    if released == master.released:
        return False
    kept = {test for test in master.tests if master.names_asked(test) & defined}
    foreign = reworded = 0
    for cell in notebook["cells"]:
        if cell["cell_type"] != "code" or not labels(cell).get("grade") or labels(cell).get("solution"):
            continue
        own = master.labelled(cell)
        asked = master.names_asked(own) if own else set()
        if own and (not asked or asked & {*defined, *re.findall(r"\w+", cell["source"])}):
            kept.add(own)
            reworded += squeezed(cell["source"]) not in (squeezed(own.released), squeezed(own.source))
        else:
            foreign += 1
    if origin == master.name:  # the master may have been corrected since, but not replaced
        return foreign > len(kept)
    missing = sum(test not in kept and not test.extra for test in master.tests)
    is_retitled = _title(master) not in squeezed("".join(cell["source"] for cell in notebook["cells"]))
    if origin:  # the master may have been renamed since, but no more
        return bool(foreign or missing or (reworded and is_retitled))
    if not released:  # an editor dropped the stamp, so what is missing or reworded may be the student's doing
        return bool(foreign) and (is_retitled or foreign + missing >= len(kept))
    return bool(foreign or missing or reworded) if is_retitled else foreign + missing > len(kept)


def _title(master: Master) -> str:
    text = "\n".join(cell.released for cell in master.cells if cell.role == "text")
    heading = re.search(r"(?m)^# +(.+)", text)
    return squeezed(heading[1]) if heading else ""
