import gzip

import numpy as np
import pytest

from assay.schemas.limits import Limits
from assay.schemas.reading import Dialect
from assay_app import previews
from assay_engine.data.preview import sample
from assay_engine.errors import InputError
from tests.data.files import npz, parquet, png, xlsx, zipped


@pytest.mark.parametrize(
    "content",
    [
        "sex,age\nMale,30\nmale,40\n",
        parquet(sex=["Male", "male"], age=[30, 40]),
        xlsx(A=[["sex", "age"], ["Male", 30], ["male", 40]]),
    ],
    ids=["csv", "parquet", "xlsx"],
)
def test_a_table(upload, content):
    found = previews.preview(upload(content), Limits())
    assert [(column.name, column.numeric, column.values) for column in found.columns] == [
        ("sex", False, ["Male"]),
        ("age", True, ["30", "40"]),
    ]
    assert found.rows == [["Male", "30"], ["male", "40"]]


def test_a_refusal_comes_back_from_the_child(upload):
    with pytest.raises(InputError, match="Row 9 of upload is empty"):
        previews.preview(upload("a,b\n1,2\n"), Limits(), Dialect(header_row=9))


def test_a_child_that_does_not_answer_is_a_refusal(upload, monkeypatch):
    monkeypatch.setattr(previews, "_SECONDS", 0)
    with pytest.raises(InputError, match="could not be previewed"):
        previews.preview(upload("a,b\n1,2\n"), Limits())


def test_only_the_start_of_a_large_file_is_inflated(upload, monkeypatch):
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 8)
    content = gzip.compress(b"a,b\n" + b"1,2\n" * 10**7, 1)
    assert len(sample(upload(content), Limits(inflated_bytes=8 * 10**6, rows=10**6), Dialect()).rows) == 8


def test_archives(upload):
    def look(content):
        return sample(upload(content), Limits(), Dialect())

    assert [array.shape for array in look(npz(x=np.ones((5, 2)), y=np.ones(5))).arrays] == [[5, 2], [5]]
    assert look(zipped({"cat/1.png": png(0), "dog/1.png": png(0)})).parts == ["cat", "dog"]
    bundle = look(zipped({"a.csv": "x,y\n1,2\n", "b.csv": "x,y\n3,4\n"}))
    assert (bundle.layout, bundle.parts, bundle.rows) == ("bundle", ["a", "b"], [["1", "2"]])
