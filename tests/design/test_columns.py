"""Tables as people have them: any dtype, stray cells, missing values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from corrteach.design import build_design
from corrteach.errors import InputError

FORMULA = "y ~ x + year + a + flag + (1|k)"


def assert_same(got, want):
    assert got.columns == want.columns
    np.testing.assert_allclose(got.X, want.X, rtol=1e-14)
    np.testing.assert_array_equal(got.random[0].codes, want.random[0].codes)


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        *[("x", dtype) for dtype in ("Float64", object)],
        *[("year", dtype) for dtype in ("Int64", "uint16", object)],
        *[("a", dtype) for dtype in ("string", object)],
        *[("flag", dtype) for dtype in ("boolean", object, "category")],
        *[("k", dtype) for dtype in ("Int64", float, object, str, "category")],
    ],
)
def test_storage_does_not_matter(column, dtype, table):
    stored = table.astype({column: dtype})
    assert_same(build_design(FORMULA, stored), build_design(FORMULA, table))
    stored[column] = stored[column].mask(stored.index < 3)
    design = build_design(FORMULA, stored)
    assert_same(design, build_design(FORMULA, table.iloc[3:]))
    assert design.dropped == 3


YEARS = {"y": np.arange(12.0), "year": ["2021", "2019", "2020"] * 4}
ORDER = ["2020", "2021", "2019"]
ARROW_CATEGORIES = pa.DictionaryArray.from_arrays(pa.array([1, 2, 0] * 4), ORDER)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "stored",
    [
        YEARS,
        *(pd.DataFrame(YEARS).astype({"year": text}) for text in (object, str, "string", "string[pyarrow]")),
        pd.DataFrame(YEARS).astype({"year": pd.ArrowDtype(pa.string())}),
        pl.DataFrame(YEARS),
        pa.table(YEARS),
    ],
)
def test_text_of_digits_is_a_factor(stored):
    design = build_design("y ~ year", stored)
    assert design.columns == ("Intercept", "year[T.2020]", "year[T.2021]")
    assert "as.numeric(year)" in design.notes[0]
    assert list(build_design("y ~ as.numeric(year)", stored).X[0, :2, 1]) == [2021, 2019]


@pytest.mark.parametrize(
    "stored",
    [
        pd.DataFrame(YEARS).astype({"year": pd.CategoricalDtype(ORDER)}),
        pd.DataFrame(YEARS).assign(year=pd.arrays.ArrowExtensionArray(ARROW_CATEGORIES)),
        pa.table(YEARS | {"year": ARROW_CATEGORIES}),
        pl.DataFrame(YEARS).cast({"year": pl.Enum(ORDER)}),
    ],
)
def test_categories_of_every_library_keep_their_order(stored):
    design = build_design("y ~ year", stored)
    assert list(design.levels["year"]) == ORDER
    assert design.X[0, :3, 1:].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("formula", "values", "doubt"),
    [
        ("y ~ x", [f"{j}.5" for j in range(12)], "few of them repeat"),
        ("y ~ x", ["1", "2", "NA"] * 4, "gaps"),
        ("y ~ x", ["1", "2", "2.0"] * 4, "two ways"),
        ("y ~ x + I(x^2)", ["1", "2", "3"] * 4, "computes"),
    ],
)
def test_digits_that_may_be_measurements_are_refused(formula, values, doubt):
    with pytest.raises(InputError, match=rf"{doubt}.*as.numeric\(x\).*factor\(x\)"):
        build_design(formula, {"y": YEARS["y"], "x": values})


def test_a_polars_table_is_read_as_the_same_pandas_one(table):
    holed = table.astype({"year": "Int64", "flag": "boolean"})
    for row, name in enumerate(["x", "year", "a", "flag"]):
        holed.loc[row, name] = None
    assert_same(build_design(FORMULA, pl.from_pandas(holed)), build_design(FORMULA, table.iloc[4:]))
    with pytest.raises(InputError, match="collect"):
        build_design(FORMULA, pl.from_pandas(table).lazy())


def test_a_design_shares_no_memory_with_the_table():
    given = {"y": np.arange(8.0), "x": np.arange(8.0) ** 2, "v": np.ones(8), "g": np.arange(8) // 2}
    given |= {"flag": np.arange(8) < 3, "f": np.array(list("ab") * 4, dtype=object)}
    labels = np.arange(8) + 10
    table = pd.DataFrame(given, pd.Index(labels, copy=False), copy=False)
    design = build_design("y ~ x + flag + f + offset(v) + (1|g)", table, extra=["v"])
    held = [design.y, design.X, design.offset, design.numbers("v"), design.index, *design.frame.values()]
    held += [design.random[0].codes, design.random[0].levels]
    assert not any(np.shares_memory(np.asarray(a), b) for a in held for b in (labels, *given.values()))


def test_dropped_rows_and_the_levels_lost_with_them_are_named():
    species = {"y": [1, 2, 4, 3, 5], "x": [1, 3, 2, 5, None], "sp": ["ash", "ash", "elm", "elm", "yew"]}
    assert build_design("y ~ x + (1|sp)", species).notes == (
        "Dropped for a missing value of x: row 4.",
        "That leaves no row for these of sp: yew.",
    )


def test_missing_rows_are_dropped_once_for_all_inputs(table):
    table = table.assign(gap=table.x.mask(table.index == 0), b=table.b.mask(table.index == 2, " "))
    table = table.assign(c=table.c.mask(table.index == 4), z=table.z.astype(str).mask(table.index == 5, "NA"))
    table.index += 100
    design = build_design("y ~ gap + offset(z) + (1|b)", table, extra=["c"])
    assert (
        design.dropped == 4
        and list(design.positions[:3]) == [1, 3, 6]
        and list(design.index[:3]) == [101, 103, 106]
    )
    assert list(design.frame["c"]) == list(table.c.iloc[design.positions])


@pytest.mark.parametrize(
    "levels",
    [
        ["_x", "10a", "9a", "apple", "Banana", "cherry", "éclair", "Fig"],
        ["aa", "Aa", "AA"],
        [2, 10, 100],
        [0.5, 2.0, 10.5],
        ["2", "10", "100"],
    ],
)
def test_level_order(levels, table):
    design = build_design("y ~ factor(f)", table.assign(f=np.resize(levels[::-1], len(table))))
    assert list(design.levels["f"]) == levels


def test_categorical_keeps_its_order_and_loses_unused_levels(table):
    table["a"] = pd.Categorical(table.a, ["none", "low", "Mid", "high"])
    assert build_design("y ~ a", table).columns == ("Intercept", "a[T.Mid]", "a[T.high]")


def test_stray_spaces_are_merged(table):
    spaced = table.assign(a=table.a.mask(table.index < 9, " " + table.a + "\xa0"))
    assert_same(build_design("y ~ a + (1|a)", spaced), build_design("y ~ a + (1|a)", table))


@pytest.mark.parametrize("formula", ["y ~ b", "y ~ (1|b)", "b ~ x", "y ~ I(b == 'u')", "y ~ relevel(b, 'v')"])
def test_labels_that_differ_in_case_are_refused(formula, table):
    with pytest.raises(InputError, match="b holds both 'u' and 'U'"):
        build_design(formula, table.assign(b=table.b.mask(table.index == 0, "U")))


def test_case_can_be_declared_to_matter(table):
    table["b"] = table.b.mask(table.index == 0, "U")
    assert len(build_design("y ~ factor(b)", table).levels["b"]) == 3
    assert len(build_design("y ~ (1|factor(b))", table).random[0].levels) == 3
    assert len(build_design("y ~ b", table.astype({"b": "category"})).levels["b"]) == 3


@pytest.mark.parametrize("labels", [["AA", "Aa", "aa"], ["AaBb", "aabb", "AABB"], ["5 mg", "10 mg", "none"]])
def test_genotypes_and_doses_are_factors(labels, table):
    assert len(build_design("y ~ f", table.assign(f=labels * 16)).columns) == 3


@pytest.mark.parametrize("cell", ["12.2 cm", "dead", "<0.1", "1,5"])
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ (x|a)"])
def test_stray_cell_is_named(formula, cell, table):
    table["x"] = table.x.astype(object).mask(table.index == 3, cell)
    with pytest.raises(InputError, match=f"x should hold numbers, but row 3 has '{cell}'"):
        build_design(formula, table)
    assert cell in build_design("y ~ (1|x)", table).random[0].levels
    assert cell in build_design("y ~ factor(x)", table).levels["x"]


def test_units_in_every_cell_do_not_make_a_factor(table):
    with pytest.raises(InputError, match="x should hold numbers.* cm"):
        build_design("y ~ x", table.assign(x=table.x.astype(str) + " cm"))


@pytest.mark.parametrize(
    "stored", [lambda days: days, lambda days: days.date, lambda days: days.strftime("%d/%m/%Y")]
)
def test_dates_are_groups_but_not_numbers(stored, table):
    table["day"] = stored(pd.date_range("2020-05-01", periods=12).repeat(4))
    with pytest.raises(InputError, match="day holds dates"):
        build_design("y ~ day", table)
    assert len(build_design("y ~ (1|day)", table).random[0].levels) == 12


def test_long_identifiers_stay_distinct(table):
    tags = pd.array([2**60 + row % 4 if row else None for row in range(48)], dtype="Int64")
    assert len(build_design("y ~ (1|tag)", table.assign(tag=tags)).random[0].levels) == 4


def test_extra_column_as_numbers(table):
    np.testing.assert_allclose(
        build_design("y ~ 1", table.astype({"z": str}), extra=["z"]).numbers("z"), table.z
    )
    with pytest.raises(InputError, match="a should hold numbers"):
        build_design("y ~ 1", table, extra=["a"]).numbers("a")


def test_design_and_table_are_independent(table):
    table = table.astype({"b": "category"})
    before = table.copy()
    design = build_design("y ~ x + b + flag + (1|k)", table, extra=["z"])
    pd.testing.assert_frame_equal(table, before)
    table.loc[:, ["y", "x", "z", "k"]] = 0
    table.loc[:, "b"] = "u"
    np.testing.assert_array_equal(design.y, before.y)
    for name, values in design.frame.items():
        assert list(values) == list(before[name])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: "birds.csv", r"read_table\('birds.csv'\)"),
        (lambda d: d.to_numpy(), "DataFrame"),
        (lambda d: {"y": [1, 2], "x": [1, 2, 3]}, "do not make a table"),
        (lambda d: d.iloc[:0], "no rows"),
        (lambda d: d.assign(x=np.nan), r"missing value \(x in 48\)"),
        (lambda d: d.assign(a=None), r"missing value \(a in 48\)"),
        (lambda d: d.rename(columns={"z": "x"}), "2 columns named 'x'"),
        (lambda d: d.assign(x=d.x.mask(d.index == 5, np.inf)), "x is inf in row 5"),
        (lambda d: d.assign(x=[[1, 2]] * 48), "Each cell of x"),
        (lambda d: d.assign(a="low"), "a has only one level"),
        (lambda d: d.assign(flag=True), "flag has only one level"),
        (lambda d: d.assign(k=7), "k has only one group"),
    ],
)
def test_unusable_tables(spoil, message, table):
    with pytest.raises(InputError, match=message):
        build_design(FORMULA, spoil(table))
