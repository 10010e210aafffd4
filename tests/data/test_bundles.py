import gzip

import numpy as np
import pytest

from assay_engine.data.bundles import read_bundle
from assay_engine.errors import InputError
from tests.data.files import npz, parquet, texts, xlsx, zipped


def test_sources_may_differ_in_format_dialect_and_column_order(read):
    members = {
        "data/b.csv": "Sex;Pay\nfemale;1,5\nMale;2\n".encode("utf-16"),
        "data\\a.tsv.gz": gzip.compress(b"pay\tsex\n0.5\tFemale\n"),
        "data/c.parquet": parquet(sex=["Male"], pay=[3.5]),
        "data/d.xlsx": xlsx(A=[["pay", "sex"], [4, "Female"]]),
        "data/e.v2.jsonl": '{"sex": "Male", "pay": 5}\n',
        "data/~$d.xlsx": b"lock",
        "data/README.md": "# Sources",
        "__MACOSX/data/._b.csv": b"\0",
    }
    bundle = read(zipped(members), read_bundle)
    assert (bundle.names, bundle.source.tolist()) == (("a", "b", "c", "d", "e.v2"), [0, 1, 1, 2, 3, 4])
    assert bundle.table.numbers("pay").tolist() == [0.5, 1.5, 2, 3.5, 4, 5]
    assert texts(bundle.table, "sex") == ["Female", "Female", "Male", "Male", "Female", "Male"]
    assert bundle.notes == ("Files that are not tables were skipped: 'data/README.md'.",)


def test_sources_with_one_header_share_a_layout_but_not_their_rows(read):
    members = {"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n3,4,\n5,6,\n", "c.csv": "x,y\n7,8\n"}
    assert read(zipped(members), read_bundle).table.numbers("y").tolist() == [2, 4, 6, 8]


def test_one_sources_decimal_mark_does_not_settle_anothers(read):
    members = {"a.csv": "x,y\n1.5,0\n2.5,1\n", "b.csv": "x;y\n1,234;0\n2,345;1\n"}
    with pytest.raises(InputError, match=r"b\.csv, data row 1.*--decimal"):
        read(zipped(members), read_bundle).table.numbers("x")
    members["b.csv"] += "0,125;1\n"
    assert read(zipped(members), read_bundle).table.numbers("x").tolist() == [1.5, 2.5, 1.234, 2.345, 0.125]


def test_sources_with_one_header_keep_their_own_decimal_marks(read):
    members = {"a.csv": "x,y\n2,0.5\n", "b.csv": 'x,y\n"1,234","0,5"\n'}
    with pytest.raises(InputError, match=r"b\.csv, data row 1.*--decimal"):
        read(zipped(members), read_bundle).table.numbers("x")


def test_a_stated_decimal_comma_leaves_stored_numbers_alone(read):
    members = {"a.parquet": parquet(x=[1.234, 0.5], y=[0, 1]), "b.csv": "x;y\n1,234;0\n"}
    assert read(zipped(members), read_bundle, decimal=",").table.numbers("x").tolist() == [1.234, 0.5, 1.234]


def test_names_from_macos_and_repeated_stems(read):
    content = zipped({"ZuXXrich/data.csv": "x,y\n1,2\n", "Bern/data.csv": "x,y\n1,2\n"})
    assert read(content.replace(b"XX", "\u0308".encode()), read_bundle).names == ("Bern/data", "Zürich/data")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
@pytest.mark.parametrize("name", ["Zürich", "é", "Ñandú", "½", "ÄÖÜß", "░x"])
def test_a_name_whose_encoding_the_zip_does_not_state(read, name, encoding):
    written = name.encode(encoding)
    content = zipped({"X" * len(written) + ".csv": "x,y\n1,2\n"}).replace(
        b"X" * len(written) + b".", written + b"."
    )
    assert read(content, read_bundle).names == (name,)


def test_arrays_are_pooled(read):
    members = {
        f"{name}.npz": npz(x=np.full((rows, 2), rows), y=np.arange(rows))
        for name, rows in [("a", 1), ("b", 2)]
    }
    bundle = read(zipped(members), read_bundle)
    assert (bundle.x.tolist(), texts(bundle.table, "y")) == ([[1, 1], [2, 2], [2, 2]], ["0", "0", "1"])


@pytest.mark.parametrize("pack", [str, lambda text: zipped({"all.csv": text})])
def test_a_source_column(read, pack):
    bundle = read(pack("site,x\nNA,1\nEU,2\nna,3\nNA,4\n"), read_bundle, source_column="Site")
    assert (bundle.names, bundle.source.tolist(), bundle.table.names) == (("EU", "NA"), [1, 0, 1, 1], ("x",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n", "--source-column"),
        (
            zipped({"a.csv": "x,y\n1,2\n", "b.csv": "x,z\n1,2\n"}),
            "b.csv has the columns 'z' but a.csv does not",
        ),
        (zipped({"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n1,2\nlow,2\n"}), "In b.csv, data row 2"),
        (zipped({"a.csv": "x,y\n1,2\n", "a.tsv": "x\ty\n1\t2\n"}), "more than one format"),
        (
            zipped({"a.npz": npz(x=np.ones((1, 2)), y=[1]), "b.npz": npz(x=np.ones((1, 3)), y=[1])}),
            r"shape \(3,\)",
        ),
        (zipped({"a.npz": npz(x=np.ones((2, 2)), y=[1])}), "2 examples in 'x' but 1 labels"),
    ],
    ids=range(6),
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, read_bundle).table.numbers("x")
