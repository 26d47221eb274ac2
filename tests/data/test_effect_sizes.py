import numpy as np
import pandas as pd
import polars as pl
import pytest

import corrteach as ct

STUDIES = pd.DataFrame(
    {
        "m1": [12.1, 3.4, 250],
        "sd1": [2.2, 1.9, 0],
        "n1": [10, 3, 400],
        "m2": [9.8, 5.1, 231],
        "sd2": [3, 0.7, 41],
        "n2": [12, 2, 380],
        "r": [0.3, -0.85, 0],
        "n": [20, 5, 100],
    }
)
GROUPS, CORRELATION = ({name: name for name in names} for names in (STUDIES.columns[:6], ["r", "n"]))
ESCALC = {  # metafor's yi and vi
    ("lnRR", "ROM"): (
        [0.210823066926, -0.405465108108, 0.0790432073405],
        [0.0111150312714, 0.113514033064, 8.29010740152e-05],
    ),
    ("g", "SMD"): (
        [0.828693670219, -0.767329104024, 0.663316673795],
        [0.198940906039, 0.892212728722, 0.00541362318438],
    ),
    ("z", "ZCOR"): ([0.309519604203, -1.25615281199, 0], [0.0588235294118, 0.5, 0.0103092783505]),
}


def sizes(measure, table):
    return ct.effect_sizes(measure, table, **(CORRELATION if measure in ("z", "ZCOR") else GROUPS))


@pytest.mark.parametrize("names", ESCALC)
def test_agrees_with_escalc(names):
    for name, table in zip(
        names, [STUDIES, pl.DataFrame(STUDIES.to_dict("list"), strict=False)], strict=True
    ):
        np.testing.assert_allclose(sizes(name, table)[["yi", "vi"]].T, ESCALC[names], rtol=1e-9)
    assert "yi" not in STUDIES


def test_a_gap_stays_a_gap_and_the_result_goes_into_meta():
    table = sizes("z", pd.concat([STUDIES, STUDIES.assign(r=[0.1, np.nan, 0.4])], ignore_index=True))
    assert table.loc[4, ["yi", "vi"]].isna().all()
    assert ct.meta("yi ~ 1", table, vi="vi").nobs == 5


@pytest.mark.parametrize(
    ("measure", "change", "message"),
    [
        ("lnRR", {"m2": [1, 0, 1]}, "means above zero.*row 1"),
        ("g", {"sd2": [1, 1, 0]}, "not both zero.*row 2"),
        ("g", {"sd1": -1}, "not negative"),
        ("g", {"n1": 1}, "4 or more.*row 1"),
        ("lnRR", {"n1": 0}, "samples of 1 or more"),
        ("lnRR", {"m1": np.inf}, "finite"),
        ("z", {"r": 35}, "between"),
        ("z", {"n": 3}, "more than 3"),
        ("z", {"r": ["low", "high", "low"]}, "needs numbers"),
        ("d", {}, "measure"),
    ],
)
def test_refusals(measure, change, message):
    with pytest.raises(ct.InputError, match=message):
        sizes(measure, STUDIES.assign(**change))


def test_the_columns_must_be_named():
    with pytest.raises(ct.InputError, match="z needs the columns r=, n=.*ri, ni"):
        ct.effect_sizes("z", STUDIES, ri="r", ni="n")
    with pytest.raises(ct.InputError, match="no column 'N'. Did you mean 'n'"):
        ct.effect_sizes("z", STUDIES, r="r", n="N")
