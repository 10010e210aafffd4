import pytest

from assay.schemas.limits import Limits
from assay.schemas.reading import Dialect, ReadingOptions
from assay_engine.data.table.reading import read_table
from assay_engine.job import InputFile


@pytest.fixture
def upload(tmp_path):
    def write(content):
        (tmp_path / "body").write_bytes(content.encode() if isinstance(content, str) else content)
        return InputFile(tmp_path / "body", "upload")

    return write


@pytest.fixture
def read(upload):
    """Reads bytes or text. A keyword is a reading option, or else goes to the reader."""

    def call(content, reader=read_table, limits=None, **keywords):
        options = {name: keywords.pop(name) for name in Dialect.model_fields if name in keywords}
        return reader(upload(content), ReadingOptions(**options), Limits(**limits or {}), **keywords)

    return call
