"""The package is built in layers: each part imports only from those before it."""

import ast
import re
from pathlib import Path

import corrteach

PACKAGE = Path(corrteach.__file__).parent
LAYERS = [
    *("surroundings", "errors", "arrays", "printing", "arguments", "text"),
    *(
        "trees",
        "design",
        "data",
        "solvers",
        "models",
        "inference",
        "checks",
        "plot",
        "calibration",
        "sliders",
        "course",
    ),
    *("__init__", "__main__"),
]


def parts_imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.startswith("corrteach."):
                    yield name.split(".")[1]


def test_each_part_imports_only_from_those_before_it():
    backwards = []
    for file in PACKAGE.rglob("*.py"):
        place = file.relative_to(PACKAGE)
        allowed = LAYERS[: LAYERS.index(place.with_suffix("").parts[0]) + 1]
        backwards += [f"{place} imports {part}" for part in parts_imported(file) if part not in allowed]
    assert not backwards


def test_the_parts_of_a_model_do_not_import_the_models():
    for file in (PACKAGE / "models" / "parts").glob("*.py"):
        used = re.findall(r"from corrteach\.models\b\.?(\w*)", file.read_text(encoding="utf-8"))
        assert set(used) <= {"parts"}, file.name


def test_no_class_has_several_bases():
    trees = (ast.parse(file.read_text(encoding="utf-8")) for file in PACKAGE.rglob("*.py"))
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert classes and not [one.name for one in classes if len(one.bases) > 1]


def test_no_result_depends_on_an_environment_variable():
    readers = {
        file.relative_to(PACKAGE).parts[0]
        for file in PACKAGE.rglob("*.py")
        if re.search(r"\b(environ|getenv)\b", file.read_text(encoding="utf-8"))
    }
    assert readers == {"course", "surroundings.py"}
