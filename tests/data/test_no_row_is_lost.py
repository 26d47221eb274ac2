"""The rule of the reader: every line that could be data is read, or the file is refused, naming a line."""

import csv
import random
import re

import openpyxl
import pytest

from corrteach import InputError, read_table

CELLS = {
    "count": lambda rng: str(rng.choice([0, 0, 1, 2, 7, 30, 412])),
    "measure": lambda rng: f"{rng.uniform(-5, 90):.2f}",
    "year": lambda rng: str(rng.randint(1990, 2024)),
    "word": lambda rng: rng.choice(["wood", "open", "wet heath", "m", "g", "-"]),
    "date": lambda rng: f"2021-0{rng.randint(1, 9)}-1{rng.randint(0, 9)}",
    "remark": lambda rng: rng.choice(["", "", "", "seen", "note: nest lost in the storm"]),
}
LABELS = ["p{}", "{}", "Plot {}", "#{}", "Parus major {}", "{}a", "Note {}", "*{}", "(x{})", "Source{}:"]
TITLES = [["Survey of plots"], ["Observer:", "AB"], ["# made by hand"], ["Table 2. Mass, by plot"], []]
NOTES = [["Source: field notes"], ["* not checked"], ["# the end"], []]


def messy_file(rng):
    """The rows of a file, the labels of those that are data, and whether anything calls for a refusal."""
    kinds = [rng.choice(list(CELLS)[:-1]), *rng.choices(list(CELLS), k=rng.randint(0, 4))]
    names = ["plot", *(f"{kind}{place}" for place, kind in enumerate(kinds))]
    spelling, numbers = rng.choice(LABELS), iter(rng.sample(range(101, 999), 60))

    def block():
        labels = [spelling.format(next(numbers)) for _ in range(rng.randint(1, 14))]
        return [[label, *(CELLS[kind](rng) for kind in kinds)] for label in labels]

    data = block()
    body, labels, faults = list(data), [row[0] for row in data], set()
    for fault in rng.sample(
        ["gaps", "words", "bare", "short", "long", "unnamed", "stacked"], rng.randint(0, 2)
    ):
        faults.add(fault)
        row = rng.choice([data[0], data[-1], rng.choice(data)])
        if fault == "gaps":
            row[1:] = [rng.choice([cell, "", "NA"]) for cell in row[1:]]
        elif fault == "words":
            row[1:] = [rng.choice(["lost", "n.d.", "<1", "dead", cell]) for cell in row[1:]]
        elif fault == "bare":
            row[1:] = [""] * len(kinds)
        elif fault == "short":
            row.pop()
        elif fault == "long":
            row.append("5")
        elif fault == "unnamed":
            names[rng.randrange(len(names))] = ""
        else:
            more, extra = block(), rng.choice([[], ["7"]])
            labels += [row[0] for row in more]
            body += [*rng.choice([[], [[]], [[], ["Autumn"]]]), names + ["cover"] * len(extra)]
            body += [row + extra for row in more]
    for _ in range(rng.choice([0, 0, 1, 3])):
        body.insert(rng.randint(0, len(body)), [])
    rows = [*rng.sample(TITLES, rng.randint(0, 2)), names, *body, *rng.sample(NOTES, rng.randint(0, 2))]
    return rows, labels, bool(faults)


def save(rows, folder, rng):
    if rng.random() < 0.05:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell or None for cell in row])
        book.save(folder / "table.xlsx")
        return folder / "table.xlsx"
    width = rng.choice([0, max(map(len, rows))])  # a spreadsheet pads every row
    with open(folder / "table.csv", "w", newline="") as stream:
        csv.writer(stream, delimiter=rng.choice(",;\t")).writerows(
            row + [""] * (width - len(row)) for row in rows
        )
    return folder / "table.csv"


@pytest.mark.parametrize("seed", range(3))
def test_every_row_is_read_or_the_file_is_refused_by_line(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(300):
        rows, labels, is_faulty = messy_file(rng)
        try:
            table = read_table(save(rows, tmp_path, rng))
        except InputError as error:
            assert is_faulty and re.search(r"lines? \d", str(error)), rows
        else:
            read = table.iloc[:, 0].astype(str).str.removesuffix(".0").tolist()
            assert [label for label in read if label in labels] == labels, rows
            assert is_faulty or read == labels, rows


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Sum", "All plots", "", "Summe", "Insgesamt", "Σ"])
def test_a_row_of_totals_is_refused(tmp_path, label):
    rng = random.Random(label)
    for _ in range(30):
        counts = [[rng.randint(1, 40), rng.randint(1, 9), 0] for _ in range(rng.randint(4, 12))]
        rng.choice(counts)[2] = 7  # a rare species
        rows = [["plot", "aa", "bb", "cc"], *([f"p{i}", *map(str, row)] for i, row in enumerate(counts))]
        rows += [[]] * rng.randint(0, 1) + [
            [label, *(str(sum(column)) for column in zip(*counts, strict=True))]
        ]
        with pytest.raises(InputError, match=f"line {len(rows)} .*summary"):
            read_table(save(rows, tmp_path, rng), text=rng.choice([[], ["plot"]]))
