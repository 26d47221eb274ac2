import numpy as np
import pandas as pd
import polars as pl
import pytest

import corrteach as ct

WIDE = pd.DataFrame(
    {"plot": ["a", "b"], "habitat": ["wet", "dry"], "pH": [5.5, 7.0], "Poa annua": [0, 3], "Carex": [2, 1]}
)
LONG = pd.DataFrame(
    {
        "site": ["a", "a", "b", "b"],
        "sp": ["Poa annua", "Carex"] * 2,
        "abundance": [0.0, 2, 3, 1],
        "habitat": ["wet", "wet", "dry", "dry"],
        "pH": [5.5, 5.5, 7, 7],
    }
)


@pytest.mark.parametrize(
    ("wide", "options"),
    [
        (WIDE, {}),
        (WIDE.set_index("plot"), {}),
        (WIDE.set_index("plot"), {"site": "plot"}),
        (WIDE.set_index("plot").rename_axis(None), {}),
        (WIDE[["habitat", "pH", "Poa annua", "Carex", "plot"]], {"site": "plot"}),
        (WIDE.reindex([0, 5, 1]), {}),
        (WIDE.astype({"Carex": str}).rename(columns={"Carex": " Carex "}), {}),
        (WIDE.assign(**{"Poa annua": [None, 3]}), {"blank": 0}),
    ],
)
def test_ways_of_keeping_one_table(wide, options):
    before = wide.copy()
    pd.testing.assert_frame_equal(ct.long_table(wide, keep="pH", **options), LONG, check_dtype=False)
    pd.testing.assert_frame_equal(wide, before)


def test_numbered_sites_are_not_a_species():
    long = ct.long_table(pd.DataFrame({"Site": [7, 9], "Poa": [True, False]}), "present")
    assert long.to_dict("list") == {"site": [7, 9], "sp": ["Poa", "Poa"], "present": [1, 0]}
    assert ct.long_table(pd.DataFrame({"Poa": [7, 9]})).site.tolist() == [0, 1]


def test_blanks_beside_zeros_are_missing():
    assert np.isnan(ct.long_table(WIDE.assign(Carex=["", "1"]), keep="pH").abundance[1])


def test_a_file_as_r_writes_it(tmp_path):
    (tmp_path / "plots.csv").write_text('"","Poa","Carex"\n"a",0,2\n"b",3,NA\n')
    for wide in (ct.read_table(tmp_path / "plots.csv"), pd.read_csv(tmp_path / "plots.csv")):
        assert ct.long_table(wide, blank=0).set_index("site").abundance["b"].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("wide", "options", "message"),
    [
        (WIDE.assign(**{"Poa annua": [None, 3]}), {}, "1 empty cells and no zeros"),
        (WIDE.assign(Carex=["2", "few"]), {}, "Carex has 'few' at site b"),
        (WIDE.assign(Carex=["x", None]), {}, "Carex has 'x' at site a"),
        (WIDE.assign(plot="a"), {}, "a is in the column plot twice"),
        (WIDE.assign(plot=["a", None]), {}, "Row 2 has no site"),
        (WIDE.rename(columns={"pH": "Carex "}), {}, "two columns named 'Carex'"),
        (WIDE.rename(columns={"habitat": "sp"}), {}, "two columns named 'sp'"),
        (WIDE[["plot", "habitat"]], {}, "no numbers"),
        (WIDE, {"keep": ["ph"]}, "no column 'ph'"),
        (WIDE, {"blank": "zero"}, "blank must be"),
        (WIDE.assign(Year=[2019, 2020]), {}, r"Year would be counted as a species.*keep=\['Year'\]"),
        (WIDE.assign(**{"Trap no.": [4, 2]}), {}, "Trap no. would be counted as a species"),
        (pd.DataFrame({"Aufnahme": [3, 4, 7, 8, 9], "Poa": 1}), {}, "Aufnahme rises.*site='Aufnahme'"),
        ("plots.csv", {}, "read_table"),
    ],
)
def test_refusals(wide, options, message):
    with pytest.raises(ct.InputError, match=message):
        ct.long_table(wide, **options)


def test_a_polars_table():
    long = ct.long_table(pl.DataFrame(WIDE.to_dict("list")), keep="pH")
    pd.testing.assert_frame_equal(long, LONG, check_dtype=False)


@pytest.mark.parametrize("heading", ["ID No", "Sample_ID", "Plot #", "Nr.", "Relevé", "haul id"])
def test_the_numbers_of_sites_are_not_a_species(heading):
    long = ct.long_table(pd.DataFrame({heading: [357, 356], "cod": [3, 0]}))
    assert long.to_dict("list") == {"site": [357, 356], "sp": ["cod", "cod"], "abundance": [3, 0]}


def test_a_rising_first_species_can_be_declared():
    wide = pd.DataFrame({"Poa": [3, 4, 7, 8, 9], "Carex": 1})
    assert set(ct.long_table(wide.rename_axis("site")).sp) == {"Poa", "Carex"}


def test_sites_keep_their_numbers_and_declared_labels_describe_them(tmp_path):
    (tmp_path / "plots.csv").write_text(",zone,Poa\n1,4,10\n2,5,20\n3,4,30\n")
    long = ct.long_table(ct.read_table(tmp_path / "plots.csv", text="zone"))
    assert long[["site", "abundance", "zone"]].values.tolist() == [[1, 10, "4"], [2, 20, "5"], [3, 30, "4"]]
