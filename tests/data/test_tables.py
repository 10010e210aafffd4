import csv
import gzip
import io
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from assay.schemas.limits import Limits
from assay.schemas.reading import Dialect
from assay_engine.data.formats import delimited, json_lines, text
from assay_engine.data.names import tidy
from assay_engine.data.preview import sample
from assay_engine.data.table.categories import key_among
from assay_engine.errors import InputError
from tests.data.files import parquet, texts, xlsx, zipped

NAMES = ["home town", "zip", "score", "label"]
ROWS = [["Zürich", "01234", 0.25, 1], ["NA", "90210", 1234.5, 0], ["Zürich", "01234", -3.125, 1]]
CLEAN = "home town,zip,score,label\nZürich,01234,0.25,1\nNA,90210,1234.5,0\nZürich,01234,-3.125,1\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in ROWS)
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces and a real minus": GERMAN.replace("1234,5", "1\u202f234,5").replace("-", "\u2212"),
    "percentages": CLEAN.replace("0.25", "25%").replace("1234.5", "123450 %").replace("-3.125", "-312.5%"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel on Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\nNA", "\n\n,,,\n  \nNA") + ",,,\n\n",
    "title": "Loans, first quarter\n\n" + GERMAN,
    "padded title": "Loans,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "delimiter after each row": CLEAN.replace("1\n", "1,\n").replace("0\n", "0,\n"),
    "names in another case": CLEAN.replace("home town", "HOME_TOWN"),
    "values in other spellings": CLEAN.replace("Zürich,01234,-3.125,1", "zu\u0308rich.,01234,-3.125,1.0"),
    "two files joined": CLEAN.replace("NA,", "home town,zip,score,label\nNA,"),
    "a total below": CLEAN + "Total,,1231.625,2\n",
    "pandas' index": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    "gzip": gzip.compress(CLEAN.encode()),
    "zipped on macOS": zipped({"a.csv": CLEAN, "__MACOSX/._a.csv": b"\0\5"}),
    "JSON Lines": JSON_LINES,
    "JSON Lines of mixed types": JSON_LINES.replace('"label": 0', '"label": "0.0"').replace("\n", "\r\n\r\n"),
    "gzipped JSON Lines": gzip.compress(JSON_LINES.encode("utf-8-sig")),
    "Parquet": parquet(**dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))),
    "Parquet with a blank row": parquet(**dict(zip(NAMES, zip([None] * 4, *ROWS, strict=True), strict=True))),
    "two sheets pasted together": xlsx(A=[NAMES, ROWS[0], NAMES, *ROWS[1:]]),
    "workbook with a total": xlsx(A=[NAMES, *ROWS, ["Sum:", None, 1231.6, None]]),
    "workbook": xlsx(Cover=[["Read me"], ["Later"]], Data=[["Loans"], [], NAMES, *ROWS[:2], [], ROWS[2]]),
}


@pytest.mark.parametrize("expected", [(), NAMES])
@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, how, expected):
    table = read(SAVED[how], expected=expected)
    assert len(table.names) == 4
    assert texts(table, "Home Town") == ["Zürich", "NA", "Zürich"]
    assert texts(table, "zip") == ["01234", "90210", "01234"]
    assert texts(table, "label") == ["1", "0", "1"]
    assert table.numbers("score").tolist() == [0.25, 1234.5, -3.125]
    assert [table.is_numeric(name) for name in NAMES] == [False, False, True, True]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ('x,y\n"1,234",a\n5,b\n', "row 1, column 'x' holds '1,234'.*--decimal", {"decimal": "."}, [1234, 5]),
        ('x,y\n"1,234",a\n5,b\n', "--decimal", {"decimal": ","}, [1.234, 5]),
        ("x;y\n1.234;a\n5;b\n", "--decimal", {"decimal": ","}, [1234, 5]),
        ("x\ty\n1.234\t0,5\n5\t1,5\n", "--decimal", {"decimal": ","}, [1234, 5]),
        ("x y\n1 a\n5 b\n", "--delimiter", {"delimiter": "space"}, [1, 5]),
        ("x,y\n1,a\n5,b\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [1, 5]),
        (xlsx(A=[["x", "y"], ["1,234", 0.5], ["5", 0.25]]), "--decimal", {"decimal": ","}, [1.234, 5]),
        (xlsx(A=[["x", "y"], [1, 2]], B=[["x", "y"], [3, 4]]), "'A', 'B'.*--sheet", {"sheet": "b"}, [3]),
    ],
    ids=range(8),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, message, options, expected):
    with pytest.raises(InputError, match=message):
        read(content).numbers("x")
    assert read(content, **options).numbers("x").tolist() == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1.234,a\n5,b\n", [1.234, 5]),
        ('x,y\n"1,234",0.5\n5,0.25\n', [1234, 5]),
        ("x;y\n1.234;0,5\n5;0,25\n", [1234, 5]),
        ("x;y\n1,234;a\n0,5;b\n", [1.234, 0.5]),
        ("x;y\n1.234;a\n0.5;b\n", [1.234, 0.5]),
        (xlsx(A=[["x", "y"], [1.234, "0,5"], [5, "1,5"]]), [1.234, 5]),
        (parquet(x=pa.array([0.7, 0.1], pa.float32())), [0.7, 0.1]),
    ],
    ids=range(7),
)
def test_other_values_settle_a_mark(read, content, expected):
    assert read(content).numbers("x").tolist() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_an_encoding_may_show_only_late(read, encoding):
    content = ("town,y\n" + "Bern,1\n" * 160_000 + "Zürich,0\n").encode(encoding)
    assert read(content).categories("town").labels == ("Bern", "Zürich")


def test_utf_8_is_never_taken_for_another_encoding(read):
    chance = random.Random(0)
    for _ in range(150):
        name = "".join(chance.choices("aeé ßÃ©°±€“жя中ñ😀×-", k=chance.randrange(1, 9)))
        columns = ["y", f"x{name}x"][:: chance.choice([1, -1])]
        assert read(",".join(columns) + "\n1,2\n" * chance.randrange(1, 9)).names == tuple(map(tidy, columns))


def test_two_encodings_in_one_file_do_not_split_a_group(read):
    table = read(("town,y\n" + "Zürich,1\n" * 5).encode() + "Zürich,0\n".encode("cp1252"))
    assert texts(table, "town") == ["Zürich"] * 6


@pytest.mark.parametrize(("header", "line"), [("town,y\n", "Bern,1\n"), ("", '{"town": "Bern"}\n')])
def test_windows_text_may_show_only_in_the_last_row(read, header, line):
    content = header + line * (5 * 10**6 // len(line)) + line.replace("Bern", "Genève")
    assert read(content.encode("cp1252")).categories("town").labels == ("Bern", "Genève")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shift", range(0, 24, 3))
def test_a_preview_is_not_cut_inside_a_character(upload, monkeypatch, encoding, shift):
    monkeypatch.setattr(text, "_PREVIEW_BYTES", 100 + shift)
    content = ("\ufefftown,y\n" + "€😊€🤍,1\n" * 50).encode(encoding)
    assert sample(upload(content), Limits(), Dialect()).columns[0].values == ["€😊€🤍"]


@pytest.mark.parametrize("row", ['2,"b', '"2,b'])
@pytest.mark.parametrize("rows_below", [0, 3, 500])
def test_an_unclosed_quote_is_refused_wherever_it_is(read, monkeypatch, row, rows_below):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    with pytest.raises(InputError, match="never closed"):
        read("x,y\n" + "1,a\n" * 100 + row + "\n3,c" * rows_below)


def test_missing_words_are_groups_but_missing_numbers_are_missing(read):
    table = read("group,age,flag\nNA,NA,true\nNone,?,N/A\n,7,FALSE\nEU,,TRUE\n")
    assert texts(table, "group") == ["NA", "None", None, "EU"]
    assert texts(table, "age") == [None, None, "7", None]
    assert texts(table, "flag") == ["TRUE", None, "FALSE", "TRUE"]
    np.testing.assert_equal(table.numbers("age"), [np.nan, np.nan, 7, np.nan])
    assert table.categories("flag").find("1") == 1


def test_labels_sort_by_size_and_codes_stay_apart(read):
    column = read("x,y\n10,a\n9.0,a\n09,a\n1E5,a\n9,a\n1.000000000000000000e+01,a\n").categories("x")
    assert column.labels == ("9", "10", "09", "1E5")
    assert column.counts.tolist() == [2, 2, 1, 1]
    with pytest.raises(
        InputError, match="--positive '8' does not occur in column 'x', which holds '9', '10'"
    ):
        column.find("8", "--positive")


def test_a_total_is_skipped_only_if_it_adds_up(read):
    assert "total" in read(SAVED["a total below"]).notes[0]
    assert read("loss,paid\npart,1\npart,2\ntotal,9\n").rows == 3


def test_repeated_names_are_numbered(read):
    table = read("a,b,a,a (2)\n1,2,3,4\n")
    assert [table.numbers(name)[0] for name in ("a (1)", "b", "a (3)", "a (2)")] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "content",
    [
        xlsx(A=[["x", "y"], [1.234, 0], ["0,5", 0], [2.5, 0]]),
        '{"x": 1.234}\n{"x": "0,5"}\n{"x": 2.5}\n',
    ],
    ids=["xlsx", "jsonl"],
)
@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_keep_their_values_among_decimal_commas(read, content, decimal):
    assert read(content, decimal=decimal).numbers("x").tolist() == [1.234, 0.5, 2.5]


def test_json_values_stay_as_written_where_a_block_changes_type(read, monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", 300)
    values = [7] * 70 + [2**63 + 1] + [7] * 70 + [0.5] * 70 + [True] * 70 + ["2024-01-02"] * 70 + [None, [1]]
    table = read("".join(json.dumps({"x": value, "y": 0}) + "\n" for value in values))
    assert texts(table, "x") == [None if value is None else str(value) for value in values]


def test_rows_and_quoted_line_ends_survive_many_blocks(read):
    rows = 60_000
    body = "".join(f'{row},"one\n{"two " * 9}",g{row % 7 + row // 50_000 * 7}\n' for row in range(rows))
    table = read("id,text,group\n" + body)
    assert table.numbers("id").tolist() == list(range(rows))
    assert texts(table, "group") == [f"g{row % 7 + row // 50_000 * 7}" for row in range(rows)]
    assert texts(table.take(np.array([59_999, 3])), "id") == ["59999", "3"]


def test_stray_quotes_beside_quoted_line_ends(read, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 100)
    table = read(
        "id,height,note\n" + "".join(f'{row},5\'{row}","a\n\nb"\n' for row in range(200)), delimiter=","
    )
    assert table.numbers("id").tolist() == list(range(200))
    assert set(texts(table, "note")) == {"a b"}
    with pytest.raises(InputError, match="data row 201 has 3 cells"):
        read("a,b\n" + "1,2\n" * 200 + "1,2,3\n")


@pytest.mark.parametrize("seed", range(40))
def test_what_pythons_csv_writes_is_read_whatever_the_block_size(read, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", chance.choice([70, 300, 2**20]))
    letters = [*'a€" ,\n\r', "\r\n"]
    rows = [[str(row), *("".join(chance.choices(letters, k=size)) for size in (2, 9))] for row in range(60)]
    ending = chance.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(file := io.StringIO(), lineterminator=ending, quoting=csv.QUOTE_ALL)
    writer.writerows([["nº", "a", "b"], *rows])
    content = file.getvalue().removesuffix(chance.choice(["", ending]))
    table = read(content.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), delimiter=",")
    assert [
        list(row) for row in zip(*(own.to_pylist() for own in table.columns.values()), strict=True)
    ] == rows


@pytest.mark.parametrize("block", range(60, 75))
def test_a_quoted_line_end_is_whole_wherever_a_block_ends(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block)
    table = read("id,note\r\n" + '1,"a\r\nb"\r\n' * 500, delimiter=",")
    assert table.columns["note"].to_pylist() == ["a\r\nb"] * 500


@pytest.mark.parametrize("seed", range(20))
def test_what_pythons_json_writes_is_read_whatever_the_batch_size(read, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", chance.choice([1, 150, 2**19]))
    numbers = [chance.choice([None, float("nan"), -3, 1.234, 1e-7, 2**40]) for _ in range(60)]
    words = ["".join(chance.choices(["NaN", "-Infinity", *'"\\\0\né'], k=row % 4)) for row in range(60)]
    lines = [json.dumps({"id": row, 'a "NaN"': numbers[row], "b": words[row]}) for row in range(60)]
    table = read(chance.choice(["\n", "\r\n", "\r", "\n\n", "\n\ufeff"]).join(lines))
    np.testing.assert_equal(table.numbers('a "NaN"'), np.array(numbers, float))
    assert table.columns["b"].to_pylist() == [word or None for word in words]


@pytest.mark.parametrize("line", ['{"x": 1} {"x": 2}', '{"x":\n1}', "[1]", '{"x": NaNa}', '{"x": "NaN}'])
@pytest.mark.parametrize("batch", [30, 2**19])
def test_a_bad_json_line_is_named_in_any_batch(read, monkeypatch, line, batch):
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", batch)
    with pytest.raises(InputError, match="Line 21 "):
        read('{"x": 0}\r\n' * 20 + line + '\n{"x": 0}\n')


def test_infinity_in_json_is_not_a_number(read):
    with pytest.raises(InputError, match="row 2, column 'x' holds '-inf'"):
        read('{"x": 1}\n{"x": -Infinity}\n').numbers("x")


def test_a_column_of_nothing_holds_no_numbers(read):
    for content in ("x;y\n;a\n;b\n", '{"x": null, "y": 1}\n'):
        assert np.isnan(read(content, decimal=",").numbers("x")).all()


def test_a_cell_merged_down_counts_for_each_row(read):
    frame = pd.DataFrame({"sex": ["F", "F", "M"], "id": [1, 2, 3], "pay": [4, 5, 6]}).set_index(["sex", "id"])
    frame.to_excel(buffer := io.BytesIO(), merge_cells=True)
    assert texts(read(buffer.getvalue()), "sex") == ["F", "F", "M"]


def test_json_keys_may_come_and_go(read):
    table = read('{"a": 0.5}\n' * 60_000 + '{"b": "x", "a": null}\n')
    assert texts(table, "b") == [None] * 60_000 + ["x"]
    assert np.nansum(table.numbers("a")) == 30_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("score,y\n", "no rows"),
        ("scores,y\n1,2\n", "no column 'score'. Did you mean 'scores'"),
        ("score,score\n1,2\n", r"no column 'score'. Did you mean 'score \(.\)' or"),
        ("score,y\n1,a\n2,b,c\n3,d\n", "data row 2 has 3 cells where the header has 2. Correct"),
        ("score,y\n1,a\n2,b\n3\n", "data row 3 has 1 cells"),
        ('score,y\n1,a\n2,"b\n3,c\n', "quote that is never closed"),
        ("score,y\n1,a\nhigh,b\n", "data row 2, column 'score' holds 'high', which is not a number"),
        ("score,y\n1,a\n1e999,b\n", "holds '1e999', which is not a number"),
        ('{"score": 1}\n\n{"score": \n', "Line 3"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (b"\x80\x04\x95", "pickle"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (parquet(score=[[1], [2]]), "holds lists"),
    ],
    ids=range(14),
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, expected=["score"]).numbers("score")


def test_a_message_gives_the_row_in_the_file_after_rows_are_taken(read):
    with pytest.raises(InputError, match="data row 3"):
        read("x,y\n1,a\n2,b\nz,c\n").take(np.array([False, True, True])).take(np.array([1])).numbers("x")


def test_what_was_assumed_is_noted(read):
    assert read(CLEAN).notes == ()
    assert "header is row 3" in read(SAVED["title"]).notes[0]
    assert "Windows-1252" in read(SAVED["Excel on Windows"]).notes[0]


def test_header_row_zero_numbers_the_columns(read):
    assert read("5,6\n7,8\n", header_row=0).numbers("2").tolist() == [6, 8]


def test_reading_and_writing_import_neither_pandas_nor_torch(tmp_path):
    (tmp_path / "csv").write_text(GERMAN + ";;;\n", "utf-8")
    (tmp_path / "parquet").write_bytes(SAVED["Parquet"])
    (tmp_path / "jsonl").write_text(JSON_LINES)
    script = """
import sys
from pathlib import Path
from assay.schemas.limits import Limits
from assay.schemas.reading import ReadingOptions
from assay_engine.data.bundles import read_bundle
from assay_engine.data.table.writing import with_decimal_points_among_text, write_csv
from assay_engine.job import InputFile
for name in ("csv", "parquet", "jsonl"):
    table = read_bundle(InputFile(Path(name), name), ReadingOptions(), Limits(), source_column="zip").table
    with_decimal_points_among_text(table, ["score"])
    write_csv(Path("out"), table.take(table.numbers("score") > 0))
print({"pandas", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    "content",
    [
        "loss,claims\ntotal,1\npartial,1\npartial,0\nTotal,2\n",
        "firm,change\nShell,1\nBP,-1\nEni,0\nTotal,0\n",
        "firm,change\nShell,1\nBP,-1\nEni,0\nTotal,\n",
    ],
)
def test_a_real_last_row_called_total_is_kept(read, content):
    assert read(content).rows == 4


@pytest.mark.parametrize(("ending", "first"), [("\r", "a"), ("\n", "5'3\""), ("\r", "5'3\"")])
def test_blocks_find_their_way_back_to_the_ends_of_rows(read, monkeypatch, ending, first):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 200)
    lines = ["id,note", f"0,{first}", *(f'{row},"a\nb"' for row in range(1, 2000))]
    assert read(ending.join(lines), delimiter=",").numbers("id").tolist() == list(range(2000))


@pytest.mark.parametrize("other", [float("nan"), 0.5])
def test_long_json_ids_beside_a_float_stay_apart(read, other):
    table = read("".join(json.dumps({"id": value}) + "\n" for value in (other, 2**60, 2**60 + 1)))
    assert table.columns["id"].to_pylist()[1:] == [str(2**60), str(2**60 + 1)]


def test_a_stored_id_has_one_spelling_in_every_block(read, monkeypatch):
    monkeypatch.setattr(json_lines, "_BATCH_BYTES", 200)
    values = [12345678901.0] * 50 + ["x"] + [12345678901] * 50
    table = read("".join(json.dumps({"id": value}) + "\n" for value in values))
    assert set(table.columns["id"].to_pylist()) == {"12345678901", "x"}


def test_absent_json_keys_are_paid_for_before_they_take_memory(read, monkeypatch):
    content = json.dumps(dict.fromkeys(map(str, range(500)), 1)) + "\n" + "{}\n" * 50_000
    monkeypatch.setattr(json_lines, "from_values", lambda *_: pytest.fail("25 million cells"))
    with pytest.raises(InputError, match="INFLATED_BYTES"):
        read(content, limits={"inflated_bytes": 10**6})


def test_a_title_that_names_a_column_is_not_the_header(read):
    rows = [["Target", "score"], ["id", "town", "score"], *([row, "Bern", 0.5] for row in range(5))]
    for content in (xlsx(A=rows), "\n".join(",".join(map(str, row)) for row in rows)):
        table = read(content, expected=["score"])
        assert (table.names, table.rows) == (("id", "town", "score"), 5)


def test_a_sheet_without_a_header_has_none_to_repeat(read):
    assert read(xlsx(A=[["1", "2"], ["3", "4"], ["1", "2"]]), header_row=0).rows == 3


@pytest.mark.parametrize("versions", [["1.1", "1.10"], ["1.9", "1.10", "1.11"], ["2", "2.2", "2.20"]])
def test_version_numbers_stay_as_written(read, versions):
    table = read("version,y\n" + "".join(f"{version},1\n" for version in versions))
    assert texts(table, "version") == versions
    column = table.categories("version")
    assert [column.labels[column.find(version)] for version in versions] == versions


def test_trailing_zeros_do_not_change_a_number(read):
    table = read("version,price,padded\n1.1,1.1,0.50\n1.10,1.10,0.25\n1.1,2.5,0.50\n")
    assert [table.is_numeric(name) for name in table.names] == [False, True, True]
    assert table.numbers("price").tolist() == [1.1, 1.1, 2.5]
    assert table.categories("padded").index("0.5") == 1


def test_keys_keep_versions_apart_only_where_the_labels_have_them():
    assert len(set(map(key_among(["1.1", "1.10"]), ["1.1", "1.10"]))) == 2
    assert len(set(map(key_among(["0.10", "0.25"]), ["0.1", "0.10"]))) == 1
