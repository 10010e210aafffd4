import csv

import numpy as np

from assay_engine.data.table.writing import write_csv
from tests.data.files import texts


def written(tmp_path, columns):
    write_csv(tmp_path / "out.csv", columns)
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_formulas_are_disarmed_and_all_else_is_kept(tmp_path):
    live = ["=1+1", "+A1", "-1+A1", "@SUM(1)", " =1", "\t=1", '=HYPERLINK("x",\n"y")']
    harmless = ["-1.5", "+2e-3", "-0,5", "-", "a;=1", 'say "hi"', "Zoë", "<=50K"]
    rows = written(tmp_path, {"=name": live + harmless, "n": np.arange(15) - 1})
    assert [row[0] for row in rows] == ["'=name", *(f"'{text}" for text in live), *harmless]
    assert rows[1][1] == "-1"


def test_numbers_keep_every_digit_and_missing_ones_are_empty(tmp_path):
    rows = written(
        tmp_path, {"a": np.array([36 / 255, np.nan]), "b": [None, 2**60], "c": [float("nan"), True]}
    )
    assert rows[1:] == [[repr(36 / 255), "", ""], ["", str(2**60), "True"]]


def test_a_table_reads_back_the_same(read, tmp_path):
    table = read("pay;town;zip\n" + "1.234;NA;01234\n0,5;;=1\n" * 3 + "2,125;NA;01234\n").take(
        np.array([6, 0])
    )
    write_csv(tmp_path / "out.csv", table)
    again = read((tmp_path / "out.csv").read_bytes())
    assert (texts(again, "town"), texts(again, "zip")) == (["NA"] * 2, ["01234"] * 2)
    assert again.numbers("pay").tolist() == [2.125, 1234]
