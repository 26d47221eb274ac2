"""Finding the students in what a class hands in."""

import io
import unicodedata
import zipfile

import pytest

from corrteach.course.grading import submissions
from corrteach.errors import InputError

OWN = "01_sums.ipynb"


def collect(tmp_path, *paths):
    (tmp_path / "scratch").mkdir(exist_ok=True)
    found = submissions.Collector(["01_sums"], tmp_path / "scratch", tmp_path / "out").collect(paths)
    names = [student.name for student in found]
    return {
        it.name if names.count(it.name) == 1 else it.in_full: sum(
            entry.is_notebook for top in entries for entry in top.walk()
        )
        for it, entries in found.items()
    }


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as members:
        for name, content in files.items():
            members.writestr(name, content)
    return archive.getvalue()


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    return folder


LAYOUTS = {
    "a file each": (
        ["ann.ipynb", "Bo Li.IPYNB", "cy.ipynb.txt", "notes.txt"],
        {"ann": 1, "Bo Li": 1, "cy": 1},
    ),
    "a folder each": (
        [
            f"ann/{OWN}",
            "ann/.ipynb_checkpoints/01_sums-checkpoint.ipynb",
            "bo/deep/mine.ipynb",
            "cy/work.pdf",
        ],
        {"ann": 1, "bo": 1, "cy": 0},
    ),
    "the exercise in the name": ([f"ann_{OWN}", "01_sums - Bo Li.ipynb"], {"ann": 1, "Bo Li": 1}),
    "names that only resemble each other": (
        ["ann.ipynb", "ann (1).ipynb", "ann_v2.ipynb", "Anna.ipynb", "Anna New.ipynb"],
        {"ann": 1, "ann (1)": 1, "ann_v2": 1, "Anna": 1, "Anna New": 1},
    ),
    "student numbers that start with V": (
        ["ex1_V00123456.ipynb", "ex1_V00987654.ipynb"],
        {"ex1_V00123456": 1, "ex1_V00987654": 1},
    ),
    "a course code and a student number": (
        [
            "BIO501_2026_1234567_a.ipynb",
            "BIO501_2026_7654321_a.ipynb",
            "bio_501_1234567_a.ipynb",
            "bio_501_7654321_b.ipynb",
        ],
        {
            "BIO501_2026_1234567_a": 1,
            "BIO501_2026_7654321_a": 1,
            "bio_501_1234567_a": 1,
            "bio_501_7654321_b": 1,
        },
    ),
    "namesakes in folders of students": (
        [f"A/ann/{OWN}", f"A/bo/{OWN}", f"B/ann/{OWN}", f"B/cy/{OWN}"],
        {"ann (A)": 1, "ann (B)": 1, "bo": 1, "cy": 1},
    ),
    "Canvas, anonymous and with links": (
        [
            f"anon_x7Kq2_9001_{OWN}",
            f"LATE_anon_B3mmz_9002_{OWN}",
            "obrienzoë_48212_link.html",
            "anon_Aa2b3_text.html",
        ],
        {"anon_x7Kq2": 1, "anon_B3mmz": 1, "obrienzoë": 0, "anon_Aa2b3": 0},
    ),
    "Moodle, blind": (
        [
            f"Participant_11_assignsubmission_file/{OWN}",
            "Participant_11_assignsubmission_onlinetext/onlinetext.html",
            f"Participant_12_assignsubmission_file/{OWN}",
        ],
        {"Participant (11)": 1, "Participant (12)": 1},
    ),
    "Blackboard, one surname": (
        [
            f"Lab 1_{user}_attempt_2026-10-01-09-30-00_{OWN}"
            for user in ("ana_silva", "joao_silva", "20231234")
        ],
        {"ana_silva": 1, "joao_silva": 1, "20231234": 1},
    ),
    "Brightspace": (
        [
            f"397063-2557369 - Ana Silva - Sep 24, 2026 926 PM/{OWN}",
            f"397063-2557369 - Ana Silva - Sep 25, 2026 1002 AM/{OWN}",
            f"397070-2557369 - Bo Li-Ng - 24 September, 2026 2126 - {OWN}",
            "index.html",
        ],
        {"Ana Silva": 2, "Bo Li-Ng": 1},
    ),
    "GitHub Classroom": (
        [f"lab-1-submissions/lab-1-{user}/{OWN}" for user in ("ana-s", "bo99")],
        {"ana-s": 1, "bo99": 1},
    ),
    "numbered students": (
        ["student_1.ipynb", "student_2.ipynb", "1001.ipynb", "1002.ipynb"],
        {"student_1": 1, "student_2": 1, "1001": 1, "1002": 1},
    ),
    "numbered folders": (["1/work.ipynb", "2/work.ipynb"], {"1": 1, "2": 1}),
    "attachments with no name": ([OWN, "01_sums (1).ipynb"], {"01_sums": 1, "01_sums (1)": 1}),
    "unnamed, in a wrapping folder": (
        ["submissions/homework.ipynb", "submissions/homework (1).ipynb"],
        {"homework": 1, "homework (1)": 1},
    ),
    "unnamed folders": (
        [f"submission 1/{OWN}", f"submission 2/{OWN}"],
        {"submission 1": 1, "submission 2": 1},
    ),
    "one student with versions": (["ann/draft.ipynb", "ann/final.ipynb"], {"ann": 2}),
    "a wrapping folder": ([f"BIO 501/ann/{OWN}", f"BIO 501/bo/{OWN}"], {"ann": 1, "bo": 1}),
    "sections": (
        [f"section A/ann/{OWN}", f"section A/bo/{OWN}", "section B/cy.ipynb", "section B/di.ipynb"],
        {"ann": 1, "bo": 1, "cy": 1, "di": 1},
    ),
    "late work": (["ann.ipynb", "bo.ipynb", "late/cy.ipynb"], {"ann": 1, "bo": 1, "cy": 1}),
    "nbgrader's": ([f"submitted/ann/ps1/{OWN}", f"submitted/bo/ps1/{OWN}"], {"ann": 1, "bo": 1}),
    "Canvas": (
        [
            f"liann_101_9001_{OWN}",
            "liann_101_9002_x-1.ipynb",
            f"liann_LATE_102_9003_{OWN}",
            "wu_103_9004_a.pdf",
        ],
        {"liann (101)": 2, "liann (102)": 1, "wu": 0},
    ),
    "Moodle": (
        [f"Zoë Ng_11_assignsubmission_file_/{OWN}", f"Bo Li_12_assignsubmission_file_{OWN}"],
        {"Zoë Ng": 1, "Bo Li": 1},
    ),
    "Blackboard": (
        [
            f"Lab_1_ann7_attempt_2025-03-01-10-00-00_{OWN}",
            "Lab_1_ann7_attempt_2025-03-01-10-00-00.txt",
            f"Lab_1_ann7_attempt_2025-03-02-10-00-00_{OWN}",
            f"Lab_1_bo_attempt_2025-03-02-11-00-00_{OWN}",
        ],
        {"ann7": 2, "bo": 1},
    ),
    "a Mac's": (
        [unicodedata.normalize("NFD", "José.ipynb"), "__MACOSX/._José.ipynb", "._bo.ipynb", "李.ipynb"],
        {"José": 1, "李": 1},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_and_its_zip_give_the_same_students(layout, tmp_path):
    names, students = LAYOUTS[layout]
    assert collect(tmp_path, write(tmp_path / "class", names)) == students
    (tmp_path / "class.zip").write_bytes(zipped(dict.fromkeys(names, "{}")))
    assert collect(tmp_path, tmp_path / "class.zip") == students


def test_paths_given_one_by_one(tmp_path):
    folder = write(tmp_path / "class", [f"ann/{OWN}", f"bo/{OWN}", "cy/work.ipynb", "di/work.ipynb"])
    assert list(collect(tmp_path, *sorted(folder.iterdir()))) == ["ann", "bo", "cy", "di"]
    assert set(collect(tmp_path, *folder.glob("*/*.ipynb"))) == {"ann", "bo", "work (cy)", "work (di)"}


def test_a_lone_students_course_folder_is_one_student(tmp_path):
    names = [f"chapters/{OWN}", f"exercises/{OWN}", "exercises/scratch.ipynb"]
    folder = write(tmp_path / "ann", names)
    assert collect(tmp_path, folder) == {"ann": 3}
    assert collect(tmp_path, folder / "exercises") == {"ann": 2}


def test_students_own_zips_and_a_damaged_one(tmp_path):
    inner = {"ann.zip": zipped({f"exercises/{OWN}": "{}"}), "bo.zip": b"PK cut short", "cy.ipynb": "{}"}
    (tmp_path / "class.zip").write_bytes(zipped(inner))
    assert collect(tmp_path, tmp_path / "class.zip") == {"ann": 1, "bo": 0, "cy": 1}


def test_one_bad_member_of_a_zip_costs_only_its_owner(tmp_path):
    files = {
        "ann.ipynb": "{}",
        f"bo/{'é' * 200}.ipynb": "{}",
        "cy/a": "",
        "cy/a/b.ipynb": "{}",
        "di.ipynb": "{}",
    }
    archive = bytearray(zipped(files))
    archive[archive.rindex(b"PK\x01\x02") + 8] |= 1  # the last member now needs a password
    (tmp_path / "class.zip").write_bytes(archive)
    assert collect(tmp_path, tmp_path / "class.zip") == {"ann": 1, "bo": 1, "cy": 1, "di": 1}


def test_blackboards_receipt_tells_the_title_from_the_user(tmp_path):
    start = "Week_one_ana_s_attempt_2026-10-01-09-30-00"
    folder = write(tmp_path / "class", [f"{start}_{OWN}"])
    (folder / f"{start}.txt").write_text("Name: Ana Silva (ana_s)\nAssignment: Week_one\n")
    assert collect(tmp_path, folder) == {"ana_s": 1}


def test_a_zip_is_unpacked_inside_the_scratch_folder_only(tmp_path):
    names = ["../../ann.ipynb", f"{tmp_path}/outside/bo.ipynb", "..\\..\\cy.ipynb"]
    (tmp_path / "class.zip").write_bytes(zipped(dict.fromkeys(names, "{}")))
    assert sum(collect(tmp_path, tmp_path / "class.zip").values()) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["class.zip", "scratch"]


def test_a_zip_past_the_limit_is_refused_before_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_UNPACKED_BYTES", 1000)
    (tmp_path / "class.zip").write_bytes(zipped({"ann.ipynb": " " * 2000}))
    with pytest.raises(InputError, match="class.zip unpacks to more than"):
        collect(tmp_path, tmp_path / "class.zip")
    assert not list(tmp_path.rglob("*.ipynb"))


def test_nothing_to_grade_is_refused(tmp_path):
    with pytest.raises(InputError, match="no file or folder"):
        collect(tmp_path, tmp_path / "missing")
    with pytest.raises(InputError, match="no notebook"):
        collect(tmp_path, write(tmp_path / "class", ["ann.pdf"]))
