"""The students' copy of a master, in nbgrader's format and as nbgrader would make it."""

import copy
import hashlib
import json
import re
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

from corrteach.course.notebooks import Json
from corrteach.errors import InputError

_REGIONS = {"SOLUTION": "solution", "HIDDEN TESTS": "grade", "MARK SCHEME": "task"}
"""What lies between BEGIN and END of each is left out, in the cells that have this label."""
_MARKERS = [f"{edge}{region}".replace(" ", "") for region in _REGIONS for edge in ("BEGIN", "END")]
_CODE_STUB = "# YOUR CODE HERE\nraise NotImplementedError()"
_TEXT_STUB = "YOUR ANSWER HERE"


def labels(cell: Json) -> Json:
    """A cell's nbgrader metadata."""
    found = cell["metadata"].get("nbgrader")
    return found if isinstance(found, dict) else {}


def digest(notebook: Json) -> str:
    """A hash of the text of every cell."""
    sources = json.dumps([cell["source"] for cell in notebook["cells"]])
    return hashlib.sha256(sources.encode()).hexdigest()[:16]


def student_version(master: Json, name: str) -> Json:
    """The master without its solutions, hidden tests and marking schemes, stamped with where it came from."""
    try:
        _check_labels(master)
        notebook = without_hidden_tests(_without_solutions(master))
    except InputError as error:
        raise InputError(f"{name} is not a valid master: {error}.") from None
    for cell in notebook["cells"]:
        _lock(cell)
    notebook["metadata"]["corrteach"] = {"master": Path(name).stem, "released": digest(notebook)}
    return notebook


def _without_solutions(master: Json) -> Json:
    """The master with a stub in place of each answer."""
    notebook = copy.deepcopy(master)
    for unwanted in ("celltoolbar", "widgets"):  # saved widget state holds the solutions' pictures
        notebook["metadata"].pop(unwanted, None)
    for cell in notebook["cells"]:
        is_code = cell["cell_type"] == "code"
        stub = _CODE_STUB if is_code else _TEXT_STUB
        is_all_solution = labels(cell).get("solution") and "BEGIN SOLUTION" not in cell["source"]
        _cut(cell, "SOLUTION", stub)
        _cut(cell, "MARK SCHEME")
        if is_all_solution:
            cell["source"] = stub
        if is_code:
            cell.update(outputs=[], execution_count=None)
        if "attachments" in cell:  # a picture that only the part left out showed
            cell["attachments"] = {name: it for name, it in cell["attachments"].items() if _shows(cell, name)}
    return notebook


def _shows(cell: Json, attachment: str) -> bool:
    return f"attachment:{attachment}" in unquote(cell["source"])


def without_hidden_tests(master: Json) -> Json:
    """The master with its solutions, but only the checks that students see."""
    notebook = copy.deepcopy(master)
    for cell in notebook["cells"]:
        _cut(cell, "HIDDEN TESTS")
    return notebook


def _cut(cell: Json, region: str, stub: str = "") -> None:
    kept, inside = [], False
    for line in cell["source"].split("\n"):
        if f"BEGIN {region}" in line:
            if inside:
                raise InputError(f"a BEGIN {region} is inside another")
            if not labels(cell).get(_REGIONS[region]):
                raise InputError(
                    f'a cell with BEGIN {region} needs "{_REGIONS[region]}": true in its metadata'
                )
            inside = True
            indent = line.removesuffix(line.lstrip())
            kept += [indent + text for text in stub.splitlines()]
        elif f"END {region}" in line:
            if not inside:
                raise InputError(f"an END {region} has no BEGIN {region}")
            inside = False
        elif not inside:
            kept.append(line)
    if inside:
        raise InputError(f"a BEGIN {region} has no END {region}")
    cell["source"] = "\n".join(kept)


def _check_labels(master: Json) -> None:
    seen = set()
    for number, cell in enumerate(master["cells"], start=1):
        marks = labels(cell)
        if not any(marks.get(flag) for flag in ("grade", "solution", "locked")):
            continue
        name, points = marks.get("grade_id"), marks.get("points")
        if not name or not isinstance(name, str) or name in seen:
            raise InputError(f"cell {number} needs a grade_id of its own")
        seen.add(name)
        if marks.get("grade") and not (isinstance(points, int | float) and points >= 0):
            raise InputError(f'{name} needs a number of "points", 0 or more')


def _lock(cell: Json) -> None:
    """Keep Jupyter from deleting or editing the cell, and add the checksum by which nbgrader tells."""
    marks = labels(cell)
    grade, solution = bool(marks.get("grade")), bool(marks.get("solution"))
    locked = not solution and (grade or bool(marks.get("locked")))
    if not (solution or locked):
        return
    cell["metadata"]["deletable"] = False
    if locked:
        cell["metadata"]["editable"] = False
    text = f"{cell['source']}{cell['cell_type']}{grade}{solution}{locked}{marks['grade_id']}"
    if grade:
        text += str(float(marks["points"]))
    marks["checksum"] = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    marks["cell_type"] = cell["cell_type"]


def refuse_mistyped_markers(handout: Json, name: str) -> None:
    """Refuse a students' copy in which a line looks meant to hide what follows it."""
    for cell in handout["cells"]:
        lines = cell["source"].splitlines()
        for index, line in enumerate(lines):
            words = re.findall(r"[A-Z]+", line.upper().replace("START", "BEGIN"))
            is_comment = line.lstrip().startswith("#")
            if cell["cell_type"] == "code" and not is_comment:
                continue
            is_marker = get_close_matches("".join(words), _MARKERS, cutoff=0.85) or any(
                is_comment and "".join(words).startswith(marker) for marker in _MARKERS
            )
            heads_code = any(re.match(r"\s*[^#\s]", later) for later in lines[index + 1 :])
            says_hidden = len(words) <= 4 and get_close_matches("HIDDEN", words, cutoff=0.8)
            says_begin = line.isupper() and words[:1] == ["BEGIN"]
            if is_marker or (labels(cell).get("grade") and heads_code and (says_hidden or says_begin)):
                raise InputError(
                    f"{name} is not a valid master: students would see what follows {line.strip()!r}. "
                    "Write the marker exactly, as in '### BEGIN HIDDEN TESTS', or reword the line."
                )
