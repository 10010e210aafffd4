"""Files that are too large, lie about their size, or are damaged."""

import contextlib
import gzip
import io
import os
import random
import struct
import zipfile
import zlib

import numpy as np
import pytest

from assay.schemas.limits import Limits
from assay.schemas.reading import Dialect
from assay_engine.data.bundles import read_bundle
from assay_engine.data.examples.reading import read_examples
from assay_engine.data.preview import sample
from assay_engine.data.table.reading import read_table
from assay_engine.errors import InputError
from tests.data.files import npy, npz, ods, parquet, png, xls, xlsx, zipped

TABLE = 'x,y\n1.5,0\n"2",1\n3,0\n'
MEGABYTE = {"inflated_bytes": 10**6}


def members_of(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return {name: archive.read(name) for name in archive.namelist()}


def with_far_cell():
    members = members_of(xlsx(A=[["x", "y"], [1, 2]]))
    sheet = "xl/worksheets/sheet1.xml"
    return zipped(members | {sheet: members[sheet].replace(b'r="B2"', b'r="XFD1048576"')})


def png_claiming(side):
    image = png(0)
    header = b"IHDR" + struct.pack(">II", side, side) + image[24:29]
    return image[:12] + header + struct.pack(">I", zlib.crc32(header)) + image[33:]


@pytest.mark.parametrize(
    ("content", "reader", "limits"),
    [
        (TABLE, read_table, {"rows": 2}),
        ('{"x": 1}\n' * 3, read_table, {"rows": 2}),
        (parquet(x=[1, 2, 3]), read_table, {"rows": 2}),
        (xlsx(A=[["x"], [1], [2], [3]]), read_table, {"rows": 2}),
        (npz(x=np.ones(3), y=np.ones(3)), read_examples, {"rows": 2}),
        (zipped({"a.csv": TABLE, "b.csv": TABLE}), read_bundle, {"rows": 5}),
        (TABLE, read_table, {"columns": 1}),
        ("a," * 10**6, read_table, {"columns": 100}),
        ('{"x": 1}\n{"y": 1}\n', read_table, {"columns": 1}),
        (zipped({"a.csv": TABLE, "b.csv": TABLE}), read_bundle, {"sources": 1}),
        (zipped({"a.csv": TABLE, "b.csv": TABLE}), read_bundle, {"archive_members": 1}),
        ("x,y\n1,0\n2,1000\n", read_examples, {"classes": 10}),
        (gzip.compress(TABLE.encode() + b"\n" * 10**7), read_table, {"inflated_bytes": 3 * 10**6}),
        (zipped({"a.csv": TABLE + "\n" * 10**7}), read_table, MEGABYTE),
        (
            zipped({f"{n}.gz": gzip.compress(TABLE.encode() + b"\n" * 400_000) for n in "abc"}),
            read_bundle,
            MEGABYTE,
        ),
        (zipped({"a.npz": npz(x=np.zeros(10**6), y=[1])}), read_bundle, MEGABYTE),
        (parquet(x=np.zeros(10**6)), read_table, MEGABYTE),
        (with_far_cell(), read_table, MEGABYTE),
        (zipped({"a/1.png": png_claiming(5000), "b/1.png": png(0)}), read_examples, MEGABYTE),
    ],
    ids=range(19),
)
def test_a_refusal_names_the_limit(read, content, reader, limits):
    with pytest.raises(InputError, match=f"ASSAY_LIMITS__{next(iter(limits)).upper()}"):
        read(content, reader, limits)


def test_an_array_is_not_allocated_on_its_headers_word(read):
    lying = npy(np.ones((1, 1))).replace(b"(1, 1), }" + b" " * 12, b"(1, 1000000000000), }")
    with pytest.raises(InputError, match="claims shape"):
        read(zipped({"x.npy": lying, "y.npy": npy([1])}), read_examples)


def test_a_member_is_not_inflated_past_its_stated_size(read):
    text = TABLE + "4,1\n" * 10**6
    lying = zipped({"a.csv": text}).replace(struct.pack("<I", len(text)), struct.pack("<I", len(TABLE)))
    with pytest.raises(InputError, match="damaged"):
        read(lying, limits=MEGABYTE)


def test_a_method_that_cannot_be_bounded_is_refused(read):
    with pytest.raises(InputError, match="Deflate"):
        read(zipped({"a.csv": TABLE}, zipfile.ZIP_BZIP2))


def test_a_members_name_is_only_a_label(read, tmp_path):
    bundle = read(zipped({"../a.csv": TABLE, f"{tmp_path}/b.csv": TABLE}), read_bundle)
    assert (bundle.names, [path.name for path in tmp_path.iterdir()]) == (("a", "b"), ["body"])


SAMPLES = {
    "csv": TABLE.encode(),
    "utf-16": TABLE.replace(",", ";").encode("utf-16"),
    "gzip": gzip.compress(TABLE.encode(), mtime=0),
    "jsonl": b'{"x": 1.5, "y": "a"}\n{"x": 2, "y": true, "z": [1]}\n',
    "parquet": parquet(x=[1.5, None], y=["a", "b"], z=[True, False]),
    "xlsx": xlsx(A=[["x", "y"], [1.5, "a"], [2, "b"]]),
    "xls": xls([["x", "y"], [1.5, "a"], [2, "b"]]),
    "ods": ods([["x", "y"], [1.5, "a"], [2, None]], merged_down=[(1, 1)]),
    "arff": b"@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n1.5,a\n{0 2,1 b}\n",
    "npz": npz(x=np.ones((2, 2)), y=np.array(["a", "b"])),
    "images": zipped({"a/1.png": png(0), "b/1.png": png(1, "P")}),
    "bundle": zipped({"a.csv": TABLE, "b.npz": npz(x=np.ones(2), y=[0, 1])}),
}


def damaged(content, chance):
    # A zip's checksums would hide its members' readers from the damage.
    if content.startswith(b"PK") and chance.random() < 0.7:
        members = members_of(content)
        name = chance.choice(sorted(members))
        return zipped(members | {name: damaged(members[name], chance)})
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 6])):
        start = chance.randrange(len(content) + 1)
        patch = chance.choice(
            [b"", chance.randbytes(1), chance.randbytes(4), b'"', b"\n", b",", b"9", b"\xff" * 4]
        )
        content[start : start + chance.choice([0, len(patch), len(patch), 9])] = patch
    return bytes(content[: chance.choice([None] * 9 + [start])])


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_file_is_read_or_refused(read, upload, kind):
    refused = 0
    for seed in range(int(os.environ.get("FUZZ_ROUNDS", "80"))):
        content = damaged(SAMPLES[kind], random.Random(seed))
        with contextlib.suppress(InputError):
            sample(upload(content), Limits(**MEGABYTE), Dialect())
        with contextlib.suppress(InputError):
            read(content, read_bundle, MEGABYTE, source_column=None if kind == "bundle" else "y")
        try:
            examples = read(content, read_examples, MEGABYTE)
        except InputError:
            refused += 1
        else:
            assert len(examples.x) == len(examples.y) > 0
            assert np.isfinite(examples.x).all()
    assert refused
