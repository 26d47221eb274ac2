import numpy as np
import pytest

from tests.bench.peaks import CASES, main


def test_every_model_gets_a_row(capsys):
    main(3, rng=1, designs=1, starts=1)
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split(" | ")[:2] for row in rows] == [[f"| {name}", "3"] for name in CASES]


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("lmm, slopes", 2000),
        ("meta, spatial", 40),
        ("plog", 100),
        ("glmm, ar1 and nugget", 100),
        ("glmm, gamma and ar1", 100),
        ("glmm, gamma and tree", 300),
    ],
)
def test_the_slow_search_finds_no_higher_peak(name, count):
    assert (CASES[name].shortfalls(np.random.default_rng(0), count, starts=2) < 1e-3).all()
