import io
import struct
import zipfile
import zlib

import pytest

from assay.schemas.limits import Limits
from assay_engine.data.formats.archives import open_archive


@pytest.mark.parametrize(
    ("checksum_of", "name", "expected"),
    [
        (b"a.csv", "Москва.csv", "Москва.csv"),
        (b"a.csv", "Sa\u0303o Paulo.csv", "São Paulo.csv"),
        (b"renamed.csv", "Москва.csv", "a.csv"),
    ],
)
def test_a_name_comes_from_the_unicode_path_field_unless_that_is_stale(upload, checksum_of, name, expected):
    entry, field = zipfile.ZipInfo("a.csv"), struct.pack("<BI", 1, zlib.crc32(checksum_of)) + name.encode()
    entry.extra = struct.pack("<HHBIHH", 0x5455, 5, 1, 0, 0x7075, len(field)) + field
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(entry, "x\n1\n")
    with open_archive(upload(buffer.getvalue()), Limits()) as opened:
        assert opened.members == [expected]
        assert opened.read(expected) == b"x\n1\n"
