import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from corrteach.course import materials
from corrteach.course.book import MANIFEST, book_command, publish
from corrteach.course.lite.build import FOR_COURSE, FOR_KERNEL, RUNTIME
from corrteach.course.pages import Site
from corrteach.course.running import run_chapter
from corrteach.errors import InputError
from tests.course.small_course import course, write_notebook  # noqa: F401

pytestmark = pytest.mark.usefixtures("course")


def test_site_has_working_links_and_neither_solutions_nor_paths(tmp_path):
    before = sorted(materials.root().rglob("*"))
    book_command(Path("site"))
    assert sorted(materials.root().rglob("*")) == before

    chapter = Path("site/chapters/01_grouse.html").read_text("utf-8")
    for expected in (
        "6170",
        "<strong>grows</strong>",
        "02_power.html#why-p-values",
        "f[0](x.md)",
        r"\[y = b_0\]",
    ):
        assert expected in chapter
    for name in ("chapters/01_grouse.ipynb", "exercises/01_grouse.ipynb"):
        assert f"_downloads/{name}" in chapter and f"lite/lab/index.html?path={name}" in chapter
        assert Path("site/_downloads", name).read_bytes() == Path("site/lite/files", name).read_bytes()
    assert re.search('#my-table"><span[^>]*>below', Path("site/book/own-data.html").read_text("utf-8"))
    assert "YOUR CODE HERE" in Path("site/lite/files/exercises/01_grouse.ipynb").read_text("utf-8")
    assert "cdn.jsdelivr.net/pyodide/v0.27.7" in Path("site/lite/jupyter-lite.json").read_text("utf-8")
    for page in [Path("site/index.html"), *Path("site").glob("[bc]*/*.html")]:
        for link in re.findall(r'(?:href|src)="([^"#?:]+)["#?]', page.read_text("utf-8")):
            assert (page.parent / link).exists(), (page, link)
    for name, content in read_all("site").items():
        assert not any(text.encode() in content for text in ("the_hidden_", str(tmp_path))), name
    with zipfile.ZipFile("site/lite/packages.zip") as archive:
        assert {"corrteach/course/check.py", "corrteach/course/open_tasks.csv"} <= set(archive.namelist())
        notebooks = [archive.read(name) for name in archive.namelist() if name.endswith(".ipynb")]
    assert notebooks == [Path("site/lite/files/exercises/01_grouse.ipynb").read_bytes()]


def read_all(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def test_building_one_page_into_a_site_keeps_the_rest(course):  # noqa: F811
    book_command(Path("site"), only=["01", "own"], pyodide=write_pyodide())
    before = read_all("site")
    write_notebook(course / "chapters/01_grouse.ipynb", "# 1. Grouse", "1 / 0")  # so it must not be run
    with (course / "book/own-data.md").open("a") as page:
        page.write("\nAn afterthought.\n")
    book_command(Path("site"), only=["own"])

    after = read_all("site")
    assert after.keys() == before.keys() and "lite/pyodide/scipy.whl" in after
    assert after["chapters/01_grouse.html"] == before["chapters/01_grouse.html"]
    assert b"afterthought" in after["book/own-data.html"]
    for name in ("index.html", "book/own-data.html", "searchindex.js"):
        assert b"chapters/01_grouse" in after[name]


def test_every_docstring_on_the_api_page_builds(course):  # noqa: F811
    shutil.copy(Path(__file__).parents[2] / "book/api.md", course / "book")
    book_command(Path("site"), only=["api"])
    assert 'id="corrteach.data.datasets.grouse"' in Path("site/book/api.html").read_text("utf-8")


def write_pyodide(version="0.27.7", without=""):
    """A folder laid out as Pyodide's is, whose files are empty."""
    packages = {name: {"file_name": f"{name}.whl"} for name in FOR_KERNEL + FOR_COURSE}
    files = dict.fromkeys([*RUNTIME, *(f"{name}.whl" for name in packages)], "")
    files["pyodide-lock.json"] = json.dumps({"info": {"version": version}, "packages": packages})
    files.pop(without, None)
    return folder_of("pyodide", **files)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"without": "pyodide.asm.wasm"}, "has no pyodide.asm.wasm"),
        ({"without": "scipy.whl"}, "lacks scipy"),
        ({"version": "0.28.0"}, "holds Pyodide 0.28.0"),
    ],
)
def test_a_pyodide_that_would_not_work_is_refused_before_the_build(fault, message):
    with pytest.raises(InputError, match=f"{message}.*pyodide-0.27.7.tar.bz2"):
        book_command(Path("site"), pyodide=write_pyodide(**fault))


def test_an_exercise_without_its_master_is_not_published(course):  # noqa: F811
    (course / "solutions/01_grouse.ipynb").unlink()
    with pytest.raises(InputError, match="01_grouse.ipynb may hold answers"):
        book_command(Path("site"))


def test_a_broken_link_fails_the_build():
    for chapter in materials.folder("chapters").iterdir():
        chapter.unlink()
    with pytest.raises(InputError, match="own-data.md.*01_grouse"):
        book_command(Path("site"))
    assert not Path("site").exists()


def test_a_preview_unlinks_the_pages_left_out():
    site = Site(["chapters/01_grouse.ipynb"], {}, is_preview=True)
    assert site.adapt("See [power](02_power.ipynb#Why).", "chapters/01_grouse.ipynb") == "See power."
    with pytest.raises(InputError, match="'09'.*01_grouse"):
        book_command(Path("site"), only=["9"])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import warnings; warnings.warn('careful')", "cell 2, gives a warning"),
        ("import numpy; numpy.mean([]);", "gives a warning"),
        ("import os; print(os.path.abspath('data.csv'))", "shows a path"),
        ("display({'text/html': '<img src=\"a.png\">'}, raw=True)", "no alt text"),
        ("import matplotlib.pyplot as plt; plt.plot([1]);", "no alt text"),
    ],
)
def test_what_a_reader_should_not_meet_stops_a_chapter(code, message):
    chapter = materials.folder("chapters") / "03_faulty.ipynb"
    write_notebook(chapter, "# 3. Faulty", code)
    with pytest.raises(InputError, match=f"(?s)03_faulty.*{message}"):
        run_chapter(chapter, static=True)


def test_what_libraries_say_among_themselves_does_not_stop_a_chapter():
    chapter = materials.folder("chapters") / "03_noisy.ipynb"
    code = (
        "import logging, warnings, matplotlib\n"
        "logging.getLogger('matplotlib.font_manager').warning('Matplotlib is building the font cache')\n"
        "warnings.warn_explicit('an old name', FutureWarning, matplotlib.__file__, 1)"
    )
    write_notebook(chapter, "# 3. Noisy", code)
    assert run_chapter(chapter, static=True).cells[1].outputs == []


def folder_of(name, **files):
    Path(name).mkdir()
    for file, text in files.items():
        Path(name, file).write_text(text)
    return Path(name)


def test_publishing_replaces_the_last_site_and_nothing_else():
    out = folder_of("out", thesis="mine")
    publish(folder_of("first", index="1", dropped="1"), out)
    publish(folder_of("second", index="2"), out)
    with pytest.raises(InputError, match="would overwrite.*thesis"):
        publish(folder_of("third", index="3", thesis="3"), out)
    kept = {file.name: file.read_text() for file in out.iterdir() if file.name != MANIFEST}
    assert kept == {"thesis": "mine", "index": "2"}
