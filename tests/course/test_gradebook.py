"""A term of grading into one folder: no mark is lost, and none goes to someone else."""

import csv
import io
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_markdown_cell

from corrteach.course import materials
from corrteach.course.grading import runner
from corrteach.course.grading.marks import Outcome
from tests.course import grading_examples as ex

RIGHT, WRONG = "answer = 42", "answer = 0"
MOODLE = "_assignsubmission_file/quiz.ipynb"


def quiz(answer, test="assert answer == 42"):
    cells = [
        ex.marked("q-answer", answer, solution=True),
        ex.marked("q", test, grade=True, locked=True, points=5),
    ]
    return nbformat.writes(
        ex.notebook_of([new_markdown_cell("## 1. The answer", id="text"), *cells])
    ).encode()


def run_here(steps, files, limits):
    """In place of a kernel, which takes a second to start."""
    variables, outcomes = {"open": lambda name: files[Path(name)].open()}, {}
    for step in steps:
        try:
            exec(step.code, variables)
            outcomes[step] = Outcome()
        except Exception as error:
            outcomes[step] = Outcome(type(error).__name__)
    return outcomes


class Term:
    def __init__(self, top):
        self.top, self.table = top, top / "grades" / "grades.csv"
        self.set_master(42)

    def set_master(self, answer):
        self.write(
            "masters",
            {"quiz.ipynb": quiz("### BEGIN SOLUTION\n### END SOLUTION", f"assert answer == {answer}")},
        )

    def write(self, folder, files):
        for name, content in files.items():
            path = self.top / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else quiz(content))
        return self.top / folder

    def grade(self, files, folder="submissions", roster=None):
        options = ["--solutions", self.top / "masters", "--out", self.table.parent]
        if roster:
            options += ["--roster", self.write("", {"list.csv": roster.encode()}) / "list.csv"]
        run = ex.corrteach("grade", self.write(f"{len(list(self.top.iterdir()))}/{folder}", files), *options)
        assert run.exit_code == 0, run.output
        self.said = run.stdout
        return {name: row["score"] for name, row in self.rows().items() if name}

    def rows(self):
        return ex.read_grades(self.table)

    def edit(self, student, separator=",", **cells):
        rows = [row | (cells if name == student else {}) for name, row in self.rows().items()]
        text = io.StringIO()
        table = csv.DictWriter(text, list(dict.fromkeys([*rows[0], *cells])), delimiter=separator)
        table.writeheader()
        table.writerows(rows)
        self.table.write_text(text.getvalue(), "utf-8", newline="")

    def upload(self):
        return (self.table.parent / "upload-quiz.csv").read_text("utf-8").splitlines()


@pytest.fixture
def term(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run", run_here)
    return Term(tmp_path)


@pytest.mark.parametrize(
    "late",
    [{"Ana/quiz.ipynb": quiz(RIGHT)[:200]}, {"Ana/answers.pdf": b"%PDF"}, {"Ana/quiz_v2.ipynb": WRONG}],
)
def test_worse_work_handed_in_later_takes_nothing_away(term, late):
    term.grade({"Ana/quiz.ipynb": RIGHT})
    assert term.grade(late | {"Ben/quiz.ipynb": WRONG}, "late") == {"Ana": "5", "Ben": "0"}
    assert term.rows()["Ana"]["note"] and "Marks that changed" not in term.said


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Ana.ipynb", "Ana.ipynb"),
        ("libo_48212_991_quiz.ipynb", "libo_LATE_48212_1005_quiz-1.ipynb"),
        (f"Participant_101{MOODLE}", f"Wei Wang_101{MOODLE}"),
        (
            "Lab 1_20231234_attempt_2026-10-01-09-30-00_quiz.ipynb",
            "Lab 1_20231234_attempt_2026-10-01-11-45-00_a.ipynb",
        ),
    ],
)
def test_a_better_attempt_counts_and_the_change_is_named(term, first, second):
    (name,) = term.grade({first: WRONG})
    assert term.grade({second: RIGHT}) == {name: "5"}
    assert f"{name}, quiz: score from 0 to 5" in term.said


@pytest.mark.parametrize(
    ("first", "second", "folders"),
    [
        (f"Wei Wang_101{MOODLE}", f"Wei Wang_177{MOODLE}", ("submissions", "submissions")),
        ("section A/ana/quiz.ipynb", "section B/ana/quiz.ipynb", ("submissions", "submissions")),
        ("ana/quiz.ipynb", "ana/quiz.ipynb", ("section A", "section B")),
        ("ana.ipynb", "ana.ipynb", ("Tuesday/submissions", "Friday/submissions")),
        ("homework.ipynb", "homework.ipynb", ("Downloads", "Downloads")),
    ],
)
def test_a_later_namesake_gets_a_row_of_their_own(term, first, second, folders):
    term.grade({first: RIGHT}, folders[0])
    assert list(term.grade({second: WRONG}, folders[1]).values()) == ["5", "0"]
    assert "namesakes" in term.said


def test_a_class_that_has_moved_to_another_folder_keeps_its_rows(term):
    files = {"Ana.ipynb": RIGHT, "Ben.ipynb": WRONG}
    assert term.grade(files, "ecology") == term.grade(files, "BIO 501") == {"Ana": "5", "Ben": "0"}


def test_a_corrected_master_replaces_the_attempts_that_it_marks_again(term):
    files = {"Ana.ipynb": RIGHT, "Ben.ipynb": WRONG}
    term.grade(files)
    term.set_master(0)
    assert term.grade(files) == {"Ana": "0", "Ben": "5"}
    assert "Ana, quiz: score from 5 to 0" in term.said


def test_a_typed_mark_stays_until_its_cell_is_emptied(term):
    term.grade({"Ana.ipynb": WRONG, "Ben.ipynb": WRONG})
    term.edit("Ana", ";", score="2,5", comment="late; see me")
    assert term.grade({"Ana.ipynb": RIGHT}) == {"Ana": "2.5", "Ben": "0"}
    assert "Ana: 2.5, graded 5" in term.said
    term.table.unlink()
    assert term.grade({"Ben.ipynb": WRONG})["Ana"] == "2.5"
    term.edit("Ana", score="")
    assert term.grade({"Ben.ipynb": WRONG})["Ana"] == "5"
    assert term.rows()["Ana"]["comment"] == "late; see me"


def test_points_typed_for_a_question_count_in_the_score(term):
    term.grade({"Ana.ipynb": WRONG})
    term.edit("Ana", q="3")
    assert term.grade({"Ana.ipynb": WRONG}) == {"Ana": "3"}


def test_a_stale_copy_saved_over_the_table_loses_nothing(term):
    term.grade({"Ana.ipynb": WRONG})
    stale = term.table.read_bytes()
    term.grade({"Ana.ipynb": RIGHT, "Ben.ipynb": RIGHT})
    term.table.write_bytes(stale)
    term.edit("Ana", comment="good")
    assert term.grade({"Cy.ipynb": WRONG}) == {"Ana": "5", "Ben": "5", "Cy": "0"}


@pytest.mark.parametrize("keeps_revision", [True, False])
def test_a_table_saved_by_a_spreadsheet_is_added_to(term, keeps_revision):
    term.grade({"00123.ipynb": RIGHT, "José.ipynb": WRONG})
    header, *rows = (
        line if keeps_revision else line.rpartition(",")[0]
        for line in term.table.read_text("utf-8-sig").splitlines()
    )
    lines = [
        f"{header},,,remark",
        rows[0].lstrip("0") + ",,,très bien",
        rows[1],
        "",
        "Mean,,2.5",
        ",,5",
        ",,5",
    ]
    term.table.write_bytes("\r\n".join(lines).replace(",", ";").replace("2.5", "2,5").encode("cp1252"))
    assert term.grade({"00123.ipynb": RIGHT, "Ben.ipynb": WRONG}) == {
        "00123": "5",
        "Ben": "0",
        "José": "0",
        "Mean": "2.5",
    }
    assert term.rows()["00123"]["remark"] == "très bien"
    assert len(term.table.read_text("utf-8").splitlines()) == 7


def test_a_record_cut_short_or_lost_loses_no_mark(term):
    term.grade({"Ana.ipynb": RIGHT})
    record = term.table.with_name("attempts.jsonl")
    record.write_bytes(record.read_bytes()[:-30])
    assert term.grade({"Ben.ipynb": RIGHT}) == {"Ana": "5", "Ben": "5"}
    record.unlink()
    assert term.grade({"Ana.ipynb": WRONG}) == {"Ana": "5", "Ben": "5"}


@pytest.mark.parametrize(
    "files",
    [
        ("libo_48212_991_quiz.ipynb", "libo_48212_992_data.csv"),
        ("libo_48212_991_quiz-1.ipynb", "libo_48212_992_data-1.csv"),
        ("Lab_bo_attempt_2026-10-01-09-30-00_quiz.ipynb", "Lab_bo_attempt_2026-10-01-09-30-00_data.csv"),
        ("Ana/quiz.ipynb", "Ana/Data.csv"),
    ],
)
def test_a_data_file_is_found_under_the_name_that_the_code_uses(term, files):
    scores = term.grade({files[0]: "answer = int(open('data.csv').read())", files[1]: b"42"})
    assert list(scores.values()) == ["5"]


CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Essay (7),quiz (812),Current Score
    Points Possible,,,,,20.00,10.00,(read only)
"Li, Bo",48212,001,bli,BIO501,18.00,,90
"Li, Bo",48213,002,bli2,BIO501,15.00,,75
"Ng, Zoë",48214,003,zng,BIO501,,,
"Wu, Di",48215,004,dwu,BIO501,,EX,
"""


def test_canvas_gets_its_own_export_back_with_the_scores(term):
    files = {"libo_48212_991_quiz.ipynb": WRONG, "libo_48213_992_quiz.ipynb": RIGHT}
    term.grade(files)
    assert list(term.grade(files, roster=CANVAS).values()) == ["0", "5", "0", "0"]
    assert {row["id"] for row in term.rows().values()} == {"48212", "48213", "48214", "48215"}
    assert term.rows()["Ng, Zoë"]["note"] == "nothing was handed in"
    assert term.upload() == [
        "Student,ID,SIS User ID,SIS Login ID,Section,quiz (812)",
        "    Points Possible,,,,,10.00",
        '"Li, Bo",48212,001,bli,BIO501,0',
        '"Li, Bo",48213,002,bli2,BIO501,10',
        '"Ng, Zoë",48214,003,zng,BIO501,0',
        '"Wu, Di",48215,004,dwu,BIO501,EX',
    ]
    assert term.grade({"Zoe Ng.ipynb": RIGHT}, "by email", CANVAS)["Ng, Zoë"] == "5"
    assert term.rows()["Ng, Zoë"]["note"] == ""


@pytest.mark.parametrize("handed_in", ["wudi_48215_993_quiz.pdf", "wudi_48215_993_quiz.ipynb"])
def test_work_that_cannot_be_read_does_not_wipe_a_grade_given_on_the_platform(term, handed_in):
    files = {"libo_48212_991_quiz.ipynb": RIGHT, handed_in: b"%PDF"}
    assert term.grade(files, roster=CANVAS.replace("EX", "8.00"))["Wu, Di"] == "0"
    assert term.upload()[-1] == '"Wu, Di",48215,004,dwu,BIO501,8.00'


def test_two_assignments_of_one_name_are_not_chosen_between(term):
    with pytest.raises(AssertionError, match="several columns for quiz"):
        term.grade({"libo_48212_991_quiz.ipynb": RIGHT}, roster=CANVAS.replace("Essay", "Quiz"))
    assert term.rows()["Li, Bo"]["score"] == "5" and not list(term.table.parent.glob("upload*"))


def test_moodle_gets_its_worksheet_back_with_no_zero_while_some_work_is_unclaimed(term):
    header = "Identifier,Status,Grade,Maximum Grade,Last modified (grade),Feedback comments"
    sheet = f"{header}\nParticipant 101,Submitted,,100.00,-,Hello\nParticipant 102,No submission,,100.00,-,\n"
    term.grade({f"Participant_101{MOODLE}": RIGHT, "stranger.ipynb": RIGHT}, roster=sheet)
    assert term.upload() == sheet.replace("Submitted,,", "Submitted,100,").splitlines()
    assert "stranger" in term.said.partition("Not found on the class list")[2]


@pytest.mark.parametrize(
    ("roster", "first", "second"),
    [
        (
            '"Last Name","First Name","Username"\nSilva,Ana,a_s\nLi,Bo,s\n',
            "Lab 1_a_s_attempt_2026-10-01-09-30-00_quiz.ipynb",
            "a_s.ipynb",
        ),
        (
            "OrgDefinedId,Username,Last Name,First Name\n#1,#as,Silva,Ana\n#397063,#bl,Li,Bo\n",
            "397063-25 - Ana Silva - Sep 24, 2026 926 PM/quiz.ipynb",
            "as.ipynb",
        ),
        (
            "identifier,github_username,github_id,name\nAna Silva,anas,1,\nBo Li,,,\n",
            "hw-submissions/hw-AnaS/quiz.ipynb",
            "Silva, Ana.ipynb",
        ),
        (
            "Autumn class\nName;Student number\nAna Silva;123456\nBo Li;654321\n",
            "BIO501_2026_0123456_quiz.ipynb",
            "ana_silva.ipynb",
        ),
    ],
)
def test_a_class_list_gives_one_row_to_each_person(term, roster, first, second):
    term.grade({first: RIGHT})
    assert term.grade({second: WRONG}, roster=roster) == {"Ana Silva": "5", "Bo Li": "0"}


def test_a_name_that_two_people_on_the_list_have_is_given_to_neither(term):
    scores = term.grade({"Bo Li.ipynb": RIGHT}, roster="Name,ID\nBo Li,1\nBo Li,2\n")
    assert scores == {"Bo Li": "5", "Bo Li (1)": "0", "Bo Li (2)": "0"}


@pytest.fixture
def from_0_2(tmp_path):
    """worked/ has each exercise with its right answers. grades/ is what that version made of class/."""
    with zipfile.ZipFile(Path(__file__).with_name("made_by_0_2.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_notebooks_worked_under_0_2_keep_their_full_marks(from_0_2):
    ex.corrteach("grade", from_0_2 / "worked", "--out", from_0_2 / "new")
    with (from_0_2 / "new" / "grades.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["score"], row["max_score"], row["note"]) for row in csv.DictReader(file)]
    assert rows == [(points, points, "") for points in ["13", "13", "15", "12", "13", "15", "13", "13"]]


def test_a_folder_of_grades_from_0_2_opens_whole(from_0_2):
    table = from_0_2 / "grades" / "grades.csv"
    table.write_bytes(table.read_bytes().replace(b"libo,00_primer,10", b"libo,00_primer,8"))
    before, pages = ex.read_grades(table), sorted(table.parent.glob("feedback/*"))
    (from_0_2 / "class" / "00123.ipynb").write_text("damaged")
    ex.corrteach("grade", from_0_2 / "class", "--out", table.parent)
    after = ex.read_grades(table)
    assert after.keys() == before.keys() and after["libo"]["id"] == "48212"
    for name, row in before.items():
        assert {column for column in row if row[column] != after[name][column]} <= {"note"}
    assert sorted(table.parent.glob("feedback/*")) == pages and "Correct." in pages[0].read_text("utf-8")


@pytest.mark.parametrize("keeps_questions", [1, 7])
def test_a_quiz_made_from_a_copy_of_a_master_is_not_that_exercise(tmp_path, keeps_questions):
    own = nbformat.read(materials.folder("solutions") / "01_hierarchical_grouse.ipynb", 4)
    own.cells = own.cells[:5] if keeps_questions == 1 else own.cells
    own.cells += ex.question("halve", "x", "return x / 2", 1, "halve(2)", "")
    ex.corrteach(
        "release", "--solutions", ex.save(own, tmp_path / "mine/quiz.ipynb").parent, "--out", tmp_path / "Ana"
    )
    run = ex.corrteach("grade", tmp_path / "Ana" / "quiz.ipynb", "--out", tmp_path / "grades")
    assert "not one of the exercises" in run.stdout
