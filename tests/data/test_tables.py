import contextlib
import datetime
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corrteach import lm
from corrteach.data import layout, tables
from corrteach.data.tables import read_table
from corrteach.errors import InputError

BIRDS = pd.DataFrame(
    {
        "species": ["Parus major", "Pica pica", "Turdus merula", "Corvus corax"],
        "site": ["Åby", "Öland, north", "Åby", "Lund"],
        "mass": [18.25, 210.5, np.nan, 1200.75],
        "count": [1203, 15, 0, 7],
    }
)
CSV = BIRDS.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CSV.split("\n", 1)
GERMAN = BIRDS.to_csv(index=False, sep=";", decimal=",")
R_ROWS = BIRDS.set_axis(list("1234"))


@pytest.fixture
def read(tmp_path):
    def read_saved(content, name="birds.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_saved


SAME_TABLE = {
    "plain": CSV,
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": BIRDS.to_csv(index=False, decimal=","),
    "tabs": BIRDS.to_csv(index=False, sep="\t"),
    "bars": BIRDS.to_csv(index=False, sep="|"),
    "runs of spaces": BIRDS.to_csv(index=False, sep="@", quoting=2, na_rep="NA").replace("@", "   "),
    "Excel's sep line": "sep=;\n" + GERMAN,
    "thousands": CSV.replace("1200.75", '"1,200.75"').replace("1203", '"1,203"'),
    "German thousands": GERMAN.replace("1200,75", "1.200,75").replace("1203", "1.203"),
    "French thousands": GERMAN.replace("1200,75", "1\u202f200,75").replace("1203", "1 203"),
    "old Mac": CSV.replace("\n", "\r"),
    "Windows": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "cp1252": CSV.encode("cp1252"),
    "title": "Bird survey, spring\nObserver:,AB\n\n" + CSV,
    "padded title": "Bird survey,,,\n,,,\n" + CSV + ",,,\n\n",
    "grouped header": "Where,,Measured,\n" + CSV,
    "comments": "# mass, in g; count, per day\n" + CSV + "# checked, twice\n",
    "notes below": CSV + "\nUnpublished\nSource: field notes,,,\n",
    "units": f"{HEADER}\n,,(g),-\n{BODY}",
    "empty rows": CSV.replace("\n", "\n\n,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "stray spaces": CSV.replace("mass,", " mass , ").replace("Lund,", "Lund\u00a0 , ").replace('h",', 'h" ,'),
    "header repeated": CSV.replace("Turdus", HEADER + "\nTurdus"),
    "write.csv": R_ROWS.to_csv(quoting=2, na_rep="NA"),
    "write.table": R_ROWS.to_csv(sep=" ", quoting=2, na_rep="NA", index_label=False),
    "write.table with tabs": R_ROWS.to_csv(sep="\t", na_rep="NA", index_label=False),
    "accents as two codes": unicodedata.normalize("NFD", CSV),
    "files joined": CSV.replace("Turdus", f"\ufeff{HEADER}\nTurdus").replace("Lund", "Lund\u200b"),
    "notes with commas": CSV + "Note: mass in g, counts per day\n* unchecked, see text\n",
    "note in two cells": CSV + ",,,\nSource:,field notes,,\n",
    "no units": f"{HEADER}\n,,-,-\n{BODY}",
    "one unit": f"{HEADER}\n,,(g),\n{BODY}",
    "ruled line, and a count of rows": f"{HEADER}\n-----+-----\n{BODY}(4 rows)\n",
    "Markdown": "".join(
        f"| {line} |\n"
        for line in BIRDS.to_csv(index=False, sep="|")
        .replace("count\n", "count\n---|---|---|---\n")
        .splitlines()
    ),
    "saved again in one column": "".join('"' + line.replace('"', '""') + '"\n' for line in CSV.splitlines()),
    "pandas index": BIRDS.to_csv(),
} | {
    f"missing as {gap}": CSV.replace(",,", f",{gap},")
    for gap in ["NA", "n/a", "#N/A", ".", "NULL", "#DIV/0!"]
}


@pytest.mark.parametrize("kind", SAME_TABLE)
def test_gives_the_same_table(read, kind):
    pd.testing.assert_frame_equal(read(SAME_TABLE[kind]), BIRDS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("007 07 7", ["007", "07", "7"]),
        ("1.1 1.2 1.10", ["1.1", "1.2", "1.10"]),
        ("1.1 1.05 1.10", [1.1, 1.05, 1.1]),
        ("900123456789012345 900123456789012346", ["900123456789012345", "900123456789012346"]),
        ("None null low", ["None", "null", "low"]),
        ("None 10 20", ["None", "10", "20"]),
        ("+ - +", ["+", "-", "+"]),
        ("F F T", ["F", "F", "T"]),
        ("TRUE FALSE true", [True, False, True]),
        ("−1.5 1e-3 Inf", [-1.5, 0.001, np.inf]),
        ("–1.5 1e−3 -Infinity", [-1.5, 0.001, -np.inf]),
        ("1.234 2.345", [1.234, 2.345]),
        ("n.d. 2.5 3.5", ["n.d.", "2.5", "3.5"]),
        ("2024-03-01 2024-03-02", ["2024-03-01", "2024-03-02"]),
    ],
)
def test_keeps_what_a_column_means(read, cells, expected):
    text = "n,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells.split()))
    assert read(text)["x"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("species\nParus major\nPica pica\n", {"species": ["Parus major", "Pica pica"]}),
        ("Masses\n\na b\n1 2\n3 4\n", {"a": [1, 3], "b": [2, 4]}),
        (",mass\nPica,2\nParus,3\n", {"row": ["Pica", "Parus"], "mass": [2, 3]}),
        ('"mass"\n"Pica" 2\n"Parus" 3\n', {"row": ["Pica", "Parus"], "mass": [2, 3]}),
        ("a,a,a.1\n1,2,3\n", {"a": [1], "a.2": [2], "a.1": [3]}),
        ("a,,c,d\n1,2,3,4\n", {"a": [1], "column_2": [2], "c": [3], "d": [4]}),
        ("site,2019,2020\nA,1,2\nB,3,4\n", {"site": ["A", "B"], "2019": [1, 3], "2020": [2, 4]}),
        ("sp,13C,15N\nA,1,2\nB,3,4\n", {"sp": ["A", "B"], "13C": [1, 3], "15N": [2, 4]}),
        ("#OTU ID\tA\nx\t1\ny\t2\n", {"#OTU ID": ["x", "y"], "A": [1, 2]}),
        ("a,x\nA,#REF!\nB,2\nC,3\n", {"a": ["A", "B", "C"], "x": ["#REF!", "2", "3"]}),
        (
            "a,x\n" + "root,1\nshoot,2\ntotal,3\n" * 2,
            {"a": ["root", "shoot", "total"] * 2, "x": [1, 2, 3] * 2},
        ),
        (
            "sp\t1-1_Mass\t2-1_Area\nA\t1\t2\nB\t3\t4\n",
            {"sp": ["A", "B"], "1-1_Mass": [1, 3], "2-1_Area": [2, 4]},
        ),
        ("plot,x\n1E2,1\n10E1,2\n", {"plot": ["1E2", "10E1"], "x": [1, 2]}),
        (",Poa\n1,10\n2,20\n", {"row": [1, 2], "Poa": [10, 20]}),
        (
            "plot,x\np1,1\np2,2\n\np3,\n",
            {"plot": ["p1", "p2", "p3"], "x": pytest.approx([1, 2, np.nan], nan_ok=True)},
        ),
        (
            "sp,x\nAa b,u\nCc d,v\n\nEe f,\n",
            {"sp": ["Aa b", "Cc d", "Ee f"], "x": pytest.approx(["u", "v", np.nan], nan_ok=True)},
        ),
        ("sp,host\nA,oak\nB,ash\n", {"sp": ["A", "B"], "host": ["oak", "ash"]}),
        ("a,tags\n1,x;y\n2,y;z\n", {"a": [1, 2], "tags": ["x;y", "y;z"]}),
        ('a,note\n1,"two\nlines"\n2,5" pot\n', {"a": [1, 2], "note": ["two\nlines", '5" pot']}),
        ("a;x\n1;1,5\n2;2,5\n3;lost\n", {"a": [1, 2, 3], "x": ["1.5", "2.5", "lost"]}),
        ("a,b\nØb,1\n²,2\n−,3\n", {"a": ["Øb", "²", "−"], "b": [1, 2, 3]}),
    ],
)
def test_awkward_layouts(read, text, expected):
    assert read(text).to_dict("list") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (BODY, "line 1 holds numbers.*header=1"),
        (CSV.replace("210.5", "210,5"), "line 3 has 5 values"),
        (CSV.replace(",0\n", "\n"), "line 4 has 3 values"),
        ("id,x\n1,2,3\n2,3,4\n3,4,5\n", "line 2 has 3 values"),
        (CSV + "Total,,1429.5,1225\n", r"line 6 \(Total\)"),
        (CSV + "Mean,,476.5,306\nSD,,634,598\n", r"line 6 \(Mean\)"),
        (CSV + "Sitta,Lund,23,5\n,,1452.5,1230\n", "line 7 .* summary"),
        (CSV + "\nSummary,,,\nLargest,,1200.75,1203\n", r"line 7 \(Summary\)"),
        ("s,x\nA,1\nA,2\nA Total,3\nB,4\nB Total,4\n", r"line 4 \(A Total\)"),
        ("s,p,x\nA,1,1\nA,2,2\nTotal,,3\nB,1,4\nTotal,,4\n", r"line 4 \(Total\)"),
        ("s,x\nTotal,6\nA,1\nB,2\nC,3\n", r"line 2 \(Total\)"),
        ('a,b,note\n1,2,wet\n3,4,"\n5,6,"\n', "line 3 has a quotation mark"),
        ('a,note\n1,"Big" pond\n', "line 2 has a quotation mark"),
        ('a,note\n1,"open\n2,shut\n', "line 2 has a quotation mark"),
        ("a;x\n1;1,234\n2;2,500\n", "'x'.*1,234.*decimal="),
        ("a;x\n1;1.234\n2;12\n", "'x'.*1.234.*decimal="),
        ("a;x\n1;1.5\n2;2,5\n", "'x' mixes decimal marks"),
        ("p1,wood\np2,open\np3,open\n", r"line 1 \(p1\) is like the rows below.*header=1"),
        ("plot,x,\na1,1,\na2,2,\n,,\nplot,x,y\nb1,3,4\nb2,5,6\nb3,7,8\n", r"line 2 \(a1\) could be data"),
        ("s,x,y\na,3.1,5\nb,4.7,1\nc,2.2,2\nd,6.9,3\ne,1.3,4\n,3.64,3\n", "line 7 .* summary"),
        (CSV + "TOTAL (all sites),,1400,1200\n", "line 6 .* summary.*text='species'"),
        ("plot,x,y\np1,1,2\np2,3,5\np3,2,2\n,,\nsite,z,\ns1,4,\ns2,6,\n", r"line 6 \(site\).*second table"),
        ("plot;\n672;lost\n180;5.4\n779;7.3\n", r"line 2 \(672\) is like the rows below"),
        ("plot,site\nPlot 4,m\nPlot 7\nPlot 9,open\n", "line 3 has 1 values"),
        ("Masses,spring\na,b\n1,2\n3,4\n", "lines 1 and 2.*header=2"),
        (b"\x89PNG\r\n\x00\x00\x81", "not a text file"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"birds.csv.*{message}"):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read("a;x\n1;1,234\n", decimal=",")["x"].tolist() == [1.234]
    assert read("a;x\n1;1,234\n", decimal=".")["x"].tolist() == [1234]
    assert list(read("Masses,spring\na,b\n1,2\n", header=2)) == ["a", "b"]
    assert read("x\n1,5\n2,5\n", sep=";")["x"].tolist() == [1.5, 2.5]
    assert read("a,x\n1,-999\n2,3\n", missing=-999)["x"].isna().tolist() == [True, False]
    assert read("a;x\n1;-999,00\n2;3,5\n", missing=-999)["x"].isna().tolist() == [True, False]
    assert read('a§x\n"p§q"§1.5\n', sep="§").to_dict("list") == {"a": ["p§q"], "x": [1.5]}
    assert len(read(CSV + "Total,Lund,29.5,12\n", text="species")) == 5
    with pytest.raises(InputError, match="line 6 .*summary"):  # asking for a factor lets no true total in
        read(CSV + "Total,,1429.5,1225\n", text="species")
    assert read("region,x\nNA,1\nEU,2\n", text="region")["region"].tolist() == ["NA", "EU"]


def test_files_that_cannot_be_read(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no file.*absent.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="save it as .xlsx or CSV"):
        read(b"\xd0\xcf\x11\xe0", "old.xls")
    with pytest.raises(InputError, match="not an Excel workbook"):
        read(CSV, "renamed.xlsx")
    monkeypatch.setattr(layout, "MAX_CELLS", 10)
    with pytest.raises(InputError, match="cells or more, and the limit is 10"):
        read(CSV)
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="the limit is"):
        read(CSV)


def test_workbook(tmp_path):
    book, file = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Plots")
    day = datetime.date(2024, 3, 1)
    for row in [["Survey"], [], ["plot", "id", "x", "day"], ["A", "007", 1.234, day], [None, "7", 2.5, day]]:
        sheet.append(row)
    sheet.merge_cells("A4:A5")
    book.save(file)
    expected = {"plot": ["A", "A"], "id": ["007", "7"], "x": [1.234, 2.5], "day": ["2024-03-01"] * 2}
    assert read_table(file).to_dict("list") == expected

    book.copy_worksheet(sheet).title = "Again"
    book.save(file)
    with pytest.raises(InputError, match="'Plots', 'Again'.*sheet="):
        read_table(file)
    with pytest.raises(InputError, match="no sheet called 'Plot'"):
        read_table(file, "Plot")
    assert read_table(file, "again").to_dict("list") == expected


def workbook(file, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file


def test_a_workbooks_numbers_do_not_settle_its_text(tmp_path):
    file = workbook(tmp_path / "book.xlsx", [["x", "y"], [0.5, "1,234"], [1.5, 2]])
    with pytest.raises(InputError, match="'y'.*1,234.*decimal="):
        read_table(file)
    assert read_table(file, decimal=",")["y"].tolist() == [1.234, 2]
    workbook(file, [["x", "y"], [0.5, "1,234"], [1.5, 2.5]])
    with pytest.raises(InputError, match="'y'.*1,234.*decimal="):
        read_table(file)
    with pytest.raises(InputError, match="'y' mixes decimal marks"):
        read_table(file, decimal=",")


def test_formulas_without_results_are_not_taken_for_gaps(tmp_path):
    file = workbook(tmp_path / "book.xlsx", [["x", "y"], [1, 5], [2, "=A3*2"]])
    with pytest.raises(InputError, match="formulas whose results were never worked out"):
        read_table(file)


@pytest.mark.parametrize("merged", ["B2:B3", "B2:C2"])
def test_a_merged_number_is_neither_a_gap_nor_a_second_observation(tmp_path, merged):
    file = workbook(
        tmp_path / "book.xlsx", [["plot", "year", "x"], ["a", 2020, 1], ["b", 2020, 5], ["c", 2021, 3]]
    )
    book = openpyxl.load_workbook(file)
    book.active.merge_cells(merged)
    book.save(file)
    with pytest.raises(InputError, match=f"{merged} are merged.*text='year'"):
        read_table(file)
    assert read_table(file, text="year")["year"].tolist() == ["2020", "2020", "2021"]


def test_text_gives_a_factor(read):
    table = read("year,y\n2019,1\n2019,1.2\n2020,5\n2020,5.2\n2021,1\n2021,1.2\n", text="year")
    np.testing.assert_allclose(lm("y ~ year", table).params, [1.1, 4, 0], atol=1e-9)


@pytest.mark.parametrize("start", ["0.25", "12", "1.234", "1.1"])
@pytest.mark.parametrize(
    "last",
    ["7", "007", "1.10", "1.000", "NA", "?", "None", "True", "lost", "−2", '"1,5"', '"1,500"', "9" * 17],
)
def test_a_cell_past_the_sample_counts_as_any_other(read, monkeypatch, start, last):
    def outcome():
        try:
            return read("site,x\n" + f"A,{start}\n" * 6 + f"B,{last}\n")["x"]
        except InputError as error:
            return pd.Series(str(error))

    whole = outcome()
    monkeypatch.setattr(layout, "SAMPLE_ROWS", 4)
    pd.testing.assert_series_equal(outcome(), whole, check_exact=True)


def test_a_long_file_is_checked_to_its_end(read):
    table = pd.DataFrame({"site": "A", "x": np.random.default_rng(1).normal(size=500), "n": range(500)})
    header, *lines = table.to_csv(index=False).splitlines()
    extras = ["", ",,", "# a new day", header]
    pd.testing.assert_frame_equal(
        read("\n".join([header, *lines[:450], *extras, *lines[450:]])), table, check_exact=True
    )
    coded = read("\n".join([header, *lines, "A,Inf,-999"]), missing=["Inf", -999])
    assert coded.iloc[-1].isna().tolist() == [False, True, True]
    with pytest.raises(InputError, match="line 452 has 2 values"):
        read("\n".join([header, *lines[:450], "A,1", *lines[450:]]))


PIECES = [
    *',,;\t |\n\n\n"#-.',
    "1",
    "25",
    "007",
    "1,234",
    "1.5",
    "a",
    "b c",
    "NA",
    "Total",
    "TRUE",
    "²",
    "9" * 30,
]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_gives_a_table_or_a_refusal(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_text("".join(pieces), "utf-8")
    with contextlib.suppress(InputError):
        table = read_table(file)
        assert len(table) and table.columns.is_unique


@pytest.mark.parametrize("separator", "\t;,")
def test_labels_that_hold_a_number_after_a_space_are_not_split(tmp_path, separator):
    rows = [["route", "wind"], *([f"Route {j}", f"{j}.5"] for j in range(5))]
    (tmp_path / "routes.txt").write_text("\n".join(map(separator.join, rows)))
    table = read_table(tmp_path / "routes.txt")
    assert table.to_dict("list") == {"route": [row[0] for row in rows[1:]], "wind": [0.5, 1.5, 2.5, 3.5, 4.5]}


def test_a_code_or_a_columns_name_may_be_a_number(tmp_path):
    (tmp_path / "counts.csv").write_text("site,2020,mass\na,1,-999\nb,2,3\nc,5,4\n")
    table = read_table(tmp_path / "counts.csv", missing=np.int64(-999), text=2020)
    assert table["2020"].tolist() == ["1", "2", "5"] and table["mass"].count() == 2
