import pytest

from assay_engine.data.bundles import read_bundle
from assay_engine.errors import InputError
from tests.data.files import zipped


def column(*cells, delimiter=","):
    return f"x{delimiter}y\n" + "".join(f'"{cell}"{delimiter}a\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$52,300.10", "-$5", "$-5", "($5)", "$(5.50)", " $ -  "], [52300.1, -5, -5, -5, -5.5, 0]),
        (["$52,300", "$7", "USD 8", "9"], [52300, 7, 8, 9]),
        (["1.234,50 €", "-3\xa0€", "€ 1 000", "2 EUR", "(4,00 €)"], [1234.5, -3, 1000, 2, -4]),
        (["₹12,34,567", "₹5"], [1234567, 5]),
        (["CHF 1'234.50", "CHF 2"], [1234.5, 2]),
        (["12 %", "7%", "(3%)", "0"], [0.12, 0.07, -0.03, 0]),
        (["12%", "0.12", "0.3"], [0.12, 0.12, 0.3]),
    ],
)
def test_signs_beside_numbers(read, cells, expected):
    table = read(column(*cells))
    assert table.is_numeric("x")
    assert table.numbers("x").tolist() == expected


@pytest.mark.parametrize(
    "cells", [["SKU 12", "SKU 13"], ["$", "$$"], ["$5-$10", "$10-$20"], ["5%-10%", "1%"]]
)
def test_codes_and_ranges_stay_text(read, cells):
    assert not read(column(*cells)).is_numeric("x")


@pytest.mark.parametrize(("cells", "number"), [(["12%", "14"], [12, 14]), (["0.5%", "0.4"], [0.5, 0.4])])
def test_a_percentage_beside_a_bare_number_of_its_size_asks(read, cells, number):
    with pytest.raises(InputError, match=r"data row 2.*--percent"):
        read(column(*cells)).numbers("x")
    assert read(column(*cells), percent="number").numbers("x").tolist() == number
    assert read(column(*cells), percent="fraction").numbers("x").tolist() == [number[0] / 100, number[1]]


@pytest.mark.parametrize("cells", [["1.234 €", "5 €"], ["1,234%", "5%"]])
def test_a_sign_does_not_hide_an_ambiguous_mark(read, cells):
    with pytest.raises(InputError, match="--decimal"):
        read(column(*cells)).numbers("x")


def test_one_source_may_write_the_sign_but_two_currencies_are_refused(read):
    dollars, euros = column("$1,200.50"), column("3,50 €", delimiter=";")
    table = read(zipped({"a.csv": dollars, "b.csv": column("7.25")}), read_bundle).table
    assert table.numbers("x").tolist() == [1200.5, 7.25]
    with pytest.raises(InputError, match=r"b\.csv, data row 1.*other rows are in \$"):
        read(zipped({"a.csv": dollars, "b.csv": euros}), read_bundle).table.numbers("x")
