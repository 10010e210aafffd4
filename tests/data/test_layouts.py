"""What publishers put round a table: titles, remarks, second headers, footers and alignment."""

import csv
import gzip
import io

import pandas as pd
import pytest

from assay_engine.data.bundles import read_bundle
from assay_engine.errors import InputError
from tests.data.files import ods, texts, xls, xlsx, zipped

HEADER = ["sex", "age", "hired"]
ROWS = [["FM"[row % 2], 20 + row, row % 3 % 2] for row in range(15)]


def unpadded(rows):
    csv.writer(file := io.StringIO()).writerows(rows)
    return file.getvalue()


def padded(rows):
    return unpadded([[*row, *[None] * (3 - len(row))] for row in rows])


every_format = pytest.mark.parametrize("save", [unpadded, padded, lambda rows: xlsx(A=rows), xls, ods])


def assert_clean(table, names=HEADER):
    assert list(table.names) == names
    assert texts(table, names[0]) == [row[0] for row in ROWS]
    assert [table.numbers(name).tolist() for name in names[1:]] == [
        [row[at] for row in ROWS] for at in (1, 2)
    ]


@every_format
@pytest.mark.parametrize(
    "titles",
    [
        [["Hiring", None, "2024-03-01"]],
        [["Hiring", None, "1 March 2024"], ["Printed", None, "01/04/2024"], []],
        [[None, None, "Page 1"]],
        [["Hiring", "Acme", "01.03.2024"]],
        [["Person", None, "Outcome"]],
        [["# by hand", " twice", " in spring"]],
    ],
)
def test_a_title_that_fills_the_last_column_is_not_the_header(read, save, titles):
    table = read(save([*titles, HEADER, *ROWS]))
    assert_clean(table)
    assert f"header is row {len(titles) + 1}" in table.notes[0]


@pytest.mark.parametrize("header", [["sex", "2024-01-01", "2024-02-01"], ["sex", "", "hired"]])
def test_a_header_may_hold_dates_or_gaps(read, header):
    assert read(unpadded([header, *ROWS])).rows == len(ROWS)


@every_format
@pytest.mark.parametrize("remark", [["|a remark"], ["# made by hand", " twice"], ["Hiring in the spring"]])
def test_a_remark_above_rows_with_no_header(read, save, remark):
    table = read(save([remark, [], *ROWS]), header_row=0)
    assert_clean(table, ["1", "2", "3"])
    assert table.notes == ("upload: the data starts at row 3; the text above it was skipped.",)


@pytest.mark.parametrize("first", ["F,,", "Note: called,30,", "Prefer not to say,30,1"])
def test_a_first_row_of_data_is_no_remark(read, first):
    assert read(f"{first}\n{unpadded(ROWS)}", header_row=0).rows == len(ROWS) + 1


@every_format
@pytest.mark.parametrize(
    "extra", [[["Sex", "Age in years", "Got the job"]], [["Q1", "Q2", "Q3"], ["a", "b", "c"]]]
)
def test_a_second_header_is_skipped_or_used(read, save, extra):
    content = save([["X1", "X2", "Y"], *extra, *ROWS])
    table = read(content)
    assert_clean(table, ["X1", "X2", "Y"])
    assert f"after row {len(extra) + 1}" in table.notes[0]
    assert_clean(read(content, expected=extra[-1]), extra[-1])


@every_format
def test_a_row_that_may_be_units_or_data_asks(read, save):
    content = save([HEADER, [None, "years", None], *ROWS])
    with pytest.raises(InputError, match=r"Row 2.*--subheader-rows 1"):
        read(content)
    assert_clean(read(content, subheader_rows=1))
    assert read(content, subheader_rows=0).rows == len(ROWS) + 1


@every_format
def test_a_row_of_dashes_below_the_header_is_skipped(read, save):
    assert_clean(read(save([HEADER, [None, "-", "-"], *ROWS])))


def test_json_lines_below_a_comment_are_not_taken_for_csv(read):
    with pytest.raises(InputError, match=r"Line 1 .* JSON object"):
        read('// exported\n{"x": 1, "y": 2}\n{"x": 3, "y": 4}\n')


def test_a_second_header_above_words_asks(read):
    with pytest.raises(InputError, match="--subheader-rows"):
        read("Q1,Q2\nsex,hired\n" + "F,yes\nM,no\n" * 9)


@pytest.mark.parametrize("first", [["F", "unknown", "unknown"], ["X", "NA", "?"], ["X", "old", 1]])
def test_an_odd_first_row_is_no_second_header(read, first):
    assert read(unpadded([HEADER, first, *ROWS])).rows == len(ROWS) + 1


@every_format
@pytest.mark.parametrize(
    "footer",
    [
        [["Source: a survey"]],
        [[], ["Notes:"], ["Provisional"], [], ["© Acme"]],
        [["Source:", "a survey"]],
        [["Figures may not add up"], ["* estimated", " roughly"]],
        [["(15 rows)"]],
    ],
)
def test_a_footer_is_skipped_and_only_its_caption_is_quoted(read, save, footer):
    table = read(save([HEADER, *ROWS, *footer]))
    assert_clean(table)
    assert "below data row 15" in table.notes[0]
    assert not any(word in table.notes[0] for word in ("survey", "Acme", "Provisional", "Figures", "roughly"))


@every_format
def test_a_total_above_a_footer(read, save):
    assert_clean(read(save([HEADER, *ROWS, ["Total", sum(row[1] for row in ROWS), 5], ["Source: a survey"]])))


@every_format
def test_the_user_may_count_the_footer(read, save):
    table = read(save([HEADER, *ROWS, ["Mean", 27, 0.3], [], ["End"]]), footer_rows=2)
    assert_clean(table)
    assert "last 2 rows" in table.notes[0]
    assert read(padded([HEADER, *ROWS, ["Source: a survey"]]), footer_rows=0).rows == len(ROWS) + 1


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, ["X"]],
        [*ROWS, ["Prefer not to say", 30, 1]],
        [["Prefer not to say", 30, 1], *ROWS, ["Prefer not to say"]],
        [["It was very good", 1, 1], ["Bad", 2, 0], ["Not what I wanted"]],
        [["It was very good", 1, 1], ["Bad", 2, 0], ["Note: it broke", 3, 0]],
        [*ROWS, ["Note: Jane is pregnant", 31, 1]],
        [*ROWS, ["# 12 Main St", None, 1]],
        [*ROWS, ["Source: a friend", 31, 1], ["Note: called", 44, 0]],
        [*ROWS, ["one\nSource: two", 3, 0]],
    ],
)
def test_a_real_last_row_is_no_footer(read, rows):
    for content in (padded([HEADER, *rows]), xlsx(A=[HEADER, *rows])):
        assert (read(content).rows, read(content).notes) == (len(rows), ())


@pytest.mark.parametrize("last", ["F", "F,30", "Note: called, twice,30,1"])
def test_a_last_row_that_is_cut_short_is_refused(read, last):
    with pytest.raises(InputError, match="data row 16"):
        read(unpadded([HEADER, *ROWS]) + last)


@pytest.mark.parametrize("line", ["{:>5}{:>6}{:>6}\n", "{:<5}{:<6}{:<6}\r\n", "{} \t{}\t {}\n"])
def test_aligned_columns(read, line):
    body = "".join(line.format(*row) for row in ROWS)
    assert_clean(read("|a remark\n" + body, delimiter="space", header_row=0), ["1", "2", "3"])
    content = "Hiring in the spring term\n" + line.format(*HEADER) + line.format(*["---"] * 3) + body
    assert_clean(read(content + "Source: a survey\n", delimiter="space"))


@pytest.mark.parametrize(
    ("content", "towns"),
    [
        ("n  town       y\n1  New York   0\n2  Bern       1\n", ["New York", "Bern"]),
        ('n  town       y\n1  "New York" 0\n2  Bern       1\n', ["New York", "Bern"]),
        ("n town y\n1  0\n2 Bern 1\n", [None, "Bern"]),
    ],
)
def test_cells_between_spaces_may_hold_spaces_or_nothing(read, content, towns):
    assert texts(read(content, delimiter="space"), "town") == towns


@pytest.mark.parametrize("save", [xls, ods])
def test_a_cell_merged_down_in_other_workbooks(read, save):
    rows = [["id", "sex"], [1, "F"], [2, None], [3, None], [4, "M"]]
    assert texts(read(save(rows, merged_down=[(1, 1)])), "sex") == ["F", "F", None, "M"]


ARFF = """% A comment
@RELATION 'hiring 2024'

@ATTRIBUTE\t'home town'\t{Bern, 'New York', "O'Fallon"}
@attribute age integer
@attribute day date "yyyy-MM-dd"
@data
'New York', 1.234, 2024-01-02
% Another
?,?,?
'O\\'Fallon',30,'2024-01-03'
{2 2024-01-04}
"""


@pytest.mark.parametrize("content", [ARFF, gzip.compress(ARFF.replace("\n", "\r\n").encode())])
def test_arff(read, content):
    table = read(content)
    assert texts(table, "home town") == ["New York", None, "O'Fallon", "Bern"]
    assert table.numbers("age")[[0, 2, 3]].tolist() == [1.234, 30, 0]
    assert texts(table, "day") == ["2024-01-02", None, "2024-01-03", "2024-01-04"]


@pytest.mark.parametrize("row", ["Bern,1", "5%,1,x", "Bern,old,x"])
def test_a_bad_row_of_arff_is_refused_by_its_number(read, row):
    with pytest.raises(InputError, match="data row 5"):
        read(ARFF + row)


def test_a_full_row_of_text_is_no_footer(read):
    assert read("comment,name\nfine,Ann\nlate,Bob\nNote: pregnant,Jane\n").rows == 3


@pytest.mark.parametrize(
    "row", ["Bern,1,2024-01-02 % checked", "'Bern',1,'2024-01-02'% it's 5%", "{1 1, 2 2024-01-02} % checked"]
)
def test_a_row_of_arff_may_end_in_a_comment(read, row):
    assert texts(read(ARFF + row), "day")[-1] == "2024-01-02"


@pytest.mark.parametrize(("cell", "value"), [("'5 % off'", "5 % off"), ("50%", "50%")])
def test_a_percent_sign_in_a_value_of_arff_is_no_comment(read, cell, value):
    assert texts(read(f"{ARFF}Bern,1,{cell}"), "day")[-1] == value


@pytest.mark.parametrize("row", ["Bern,1,x, {2}", "{1 1},{0.5} % half"])
def test_an_instance_weight_is_refused_with_the_reason(read, row):
    with pytest.raises(InputError, match=r"Line 13 .* instance weight"):
        read(ARFF + row)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", [["town", "age"], ["age", "town"], ["age", "town", "years at work"]])
@pytest.mark.parametrize("towns", [["New York", "Rome"] * 5, ["Zürich"] * 99 + ["Rio de Janeiro"]])
def test_a_printed_data_frame(read, index, names, towns):
    frame = pd.DataFrame({"town": towns, "age": range(95, 95 + len(towns)), "years at work": 3})[names]
    table = read(frame.to_string(index=index), delimiter="space")
    assert list(table.names) == names
    assert texts(table, "town") == towns
    assert table.numbers("age").tolist() == frame.age.tolist()


@pytest.mark.parametrize("expected", [(), ["sex"]])
@pytest.mark.parametrize(
    "content",
    [
        "Jane,27457.43,F\nBob,31000.5,M\nAnn,100.25,F\n",
        "Jane,27,F\nBob,31,M\nAnn,45,F\n",
        "name,pay,sex\nBob,1,M\nJane,2,F,x\nAnn,3,F\n",
        "name,pay,sex\nJane,unknown,\nBob,1,M\nAnn,3,F\n",
        ARFF + "Bern,Jane",
        ARFF + "Bern,1,Jane Doe",
    ],
)
def test_an_error_quotes_no_row(read, content, expected):
    with pytest.raises(InputError) as error:
        read(content, expected=expected).resolve("sex")
    assert "Jane" not in str(error.value)


@pytest.mark.parametrize("first", ["Jane,27457.43,F", "Jane,unknown,F"])
def test_a_source_without_a_header_asks(read, first):
    rows = "Bob,high,M\nAnn,low,F\n"
    bundle = zipped({"a.csv": f"name,pay,sex\n{rows}", "b.csv": f"{first}\n{rows}"})
    with pytest.raises(InputError, match=r"b\.csv .* --header-row 0") as error:
        read(bundle, read_bundle, expected=["sex"])
    assert "Jane" not in str(error.value)


def test_years_are_listed_as_column_names(read):
    with pytest.raises(InputError, match="'2019', '2020'"):
        read("land,2019,2020\nA,1,2\nB,3,4\n", expected=["country"]).resolve("country")
