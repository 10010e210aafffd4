"""Totals and averages below a table are skipped or asked about, and real rows are kept."""

import random

import pytest

from assay_engine.errors import InputError

# Pay is 100 to 1,200 and adds up to 7,800; debt is 0.25 or 0.75; half are hired.
TABLE = "name,pay,debt,hired\n" + "".join(
    f"p{row},{100 * row},{0.25 + row % 2 / 2},{row % 2}\n" for row in range(1, 13)
)


@pytest.mark.parametrize(
    "below",
    [
        ["Total,7800,6,6", "Average,650,0.5,0.5"],
        ["Mean,650,,", "Total,7800,,"],
        ["Average,650,0.5,0.5"],
        ["Min,100,0.25,0", "Max,1200,0.75,1", "Median,650,0.5,", "SD,360.6,,", "Count,12,12,12"],
        [",7800,,6"],
        [",7800,,"],
        ["Everyone,7800,6,6"],
        [",7800,0.5,6"],
        [",7800,6,6", ",650,0.5,0.5"],
    ],
)
@pytest.mark.parametrize("semicolons", [False, True])
def test_summary_rows_are_skipped(read, below, semicolons):
    content = TABLE + "\n".join(below)
    table = read(content.replace(",", ";").replace(".", ",") if semicolons else content)
    assert table.numbers("pay").tolist() == list(range(100, 1300, 100))
    assert "below data row 12" in table.notes[0]
    assert "800" not in table.notes[0]


def test_a_caption_may_stand_in_a_column_of_numbers(read):
    table = read("pay,debt\n10,1\n20,2\n30,6\nTotal,9\nAverage,3\n")
    assert table.numbers("pay").tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    "below",
    [["Total,9000,,"], [",7800,,9"], [",650,0.5,0.5"], ["Total,7800,6,6", "Average,700,0.4,0.3"]],
)
def test_a_row_that_partly_fits_asks(read, below):
    with pytest.raises(InputError, match=r"data row 13 .* --footer-rows 0"):
        read(TABLE + "\n".join(below))
    assert read(TABLE + "\n".join(below), footer_rows=0).rows == 12 + len(below)


@pytest.mark.parametrize("last", ["Max,1200,0.75,1", "Ann,7800,0.25,1", ",650,,1", "Average,300,0.25,1"])
def test_a_real_last_row_is_kept(read, last):
    table = read(TABLE + last)
    assert (table.rows, table.notes) == (13, ())


def test_random_rows_with_empty_cells_are_kept(read):
    draw = random.Random(0)
    for _ in range(150):
        rows = [
            f"{draw.randrange(2)},{draw.choice(['', 1, 2, 3])},{draw.choice(['', 0.25, 0.5, 0.75])}"
            for _ in range(draw.randrange(3, 40))
        ]
        assert read("a,b,c\n" + "\n".join(rows)).rows == len(rows)
