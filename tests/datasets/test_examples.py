import numpy as np
import pyarrow as pa
import pytest

from assay_engine.datasets.examples import read_examples
from assay_engine.errors import InputError
from tests.datasets.files import npz, parquet, png, zipped

X = np.arange(24, dtype=np.uint8).reshape(4, 1, 2, 3)
Y = np.array([3, 0, 3, 1])


@pytest.mark.parametrize(
    "content",
    [
        npz(x=X, y=Y),
        npz(X=np.asfortranarray(X), Y=Y[:, None].astype(">f4")),
        npz(x=X, y=np.eye(4)[Y]),
        npz(x=X, y=Y.astype("S")),
        zipped({"folder/test.npz": npz(x=X, y=Y)}),
    ],
    ids=["plain", "MATLAB", "one-hot", "bytes", "zipped"],
)
def test_arrays(read, content):
    examples = read(content, read_examples, limit=3)
    assert (examples.pixels, examples.class_names, examples.y.tolist()) == (True, None, [3, 0, 3])
    np.testing.assert_allclose(examples.floats(), X[:3] / 255, rtol=1e-7)


def test_only_uint8_is_scaled(read):
    examples = read(npz(x=X.astype(np.int64), y=Y), read_examples)
    assert (examples.pixels, examples.floats().max()) == (False, 23)


def test_a_folder_of_images_zipped_on_windows_or_macos(read):
    members = {
        "pets\\dog\\1.PNG": png(7, "L"),
        "pets/Cat/2.png": png(9, "L"),
        "pets/dog/3.png": png((1, 2, 3, 255), "RGBA"),
        "pets/dog/Thumbs.db": b"x",
        "pets/.DS_Store": b"x",
        "__MACOSX/pets/Cat/._2.png": b"x",
    }
    examples = read(zipped(members), read_examples)
    assert (examples.class_names, examples.y.tolist()) == (("Cat", "dog"), [0, 1, 1])
    assert examples.x.shape == (3, 3, 2, 3)
    assert examples.x[:, :, 0, 0].tolist() == [[9, 9, 9], [7, 7, 7], [1, 2, 3]]


def test_large_images_keep_their_order_on_several_threads(read, monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    members = {f"{shade // 10}/{shade}.png": png(shade, "L", (130, 130)) for shade in range(10, 30)}
    assert read(zipped(members), read_examples).x[:, 0, -1, -1].tolist() == list(range(10, 30))


def test_a_wide_table_keeps_its_columns_in_order(read, monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    x = np.arange(120).reshape(3, 40)
    lines = [["y", *(f"x{column}" for column in range(40))], *([0, *row] for row in x)]
    content = "".join(",".join(map(str, line)) + "\n" for line in lines)
    assert read(content, read_examples).x.tolist() == x.tolist()


def test_numbered_folders_are_class_indices(read):
    examples = read(zipped({"10/a.png": png(1, "L"), "2/a.png": png(2, "L")}), read_examples)
    assert (examples.x.shape, examples.y.tolist(), examples.class_names) == ((2, 1, 2, 3), [10, 2], None)


@pytest.mark.parametrize(
    "content",
    [
        ",a,Class,b\n0,1,rose,2.5\n1,3,Iris,4\n2,5,Rose ,6\n3,7,rose,8\n",
        parquet(a=[1, 3], target=["rose", "Iris"], b=[2.5, 4]),
    ],
    ids=["csv", "parquet"],
)
def test_a_table_keeps_its_classes_under_a_limit(read, content):
    examples = read(content, read_examples, limit=1)
    assert (examples.x.tolist(), examples.feature_names) == ([[1, 2.5]], ("a", "b"))
    assert (examples.y.tolist(), examples.class_names) == ([1], ("Iris", "rose"))


def test_a_test_set_takes_its_training_sets_classes(read):
    assert read("a,y\n1,ROSE\n", read_examples, classes=["iris", "rose"]).y.tolist() == [1]
    with pytest.raises(InputError, match="'lily' are not among"):
        read("a,y\n1,lily\n", read_examples, classes=["iris", "rose"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(images=X, y=Y), "no array 'x'.*'images', 'y'"),
        (npz(x=X, y=Y[:3]), "4 examples in 'x' but 3 labels"),
        (npz(x=np.array([[1], [np.nan]]), y=Y[:2]), r"x\[1\].*NaN"),
        (npz(x=X, y=np.array([1, 0, np.nan, 1])), "example 3 has no label"),
        (npz(x=X, y=np.full(4, np.nan)), "example 1 has no label"),
        (npz(x=X, y=np.ones((4, 2))), "one label an example"),
        (npz(x=X, y=Y.astype(object)), "Python objects"),
        ("a,b\n1,2\n", "--label"),
        ("a,y\n1,0\n,1\n", "data row 2, column 'a'"),
        (zipped({"a/1.png": png(0), "b/1.png": png(0, size=(4, 4))}), "'b/1.png' is 4×4 pixels"),
        (zipped({"1.png": png(0), "2.png": png(0)}), "one sub-folder a class"),
        (zipped({"photos/1.png": png(0), "photos/2.png": png(0)}), "one sub-folder a class"),
        (zipped({"train/a/1.png": png(0), "test/a/1.png": png(0)}), "splits"),
        (zipped({"a/1.png": png(0), "b/1.png": png(300, "I;16")}), "more than 8 bits"),
        (zipped({"a/1.png": png(0), "b/1.png": b"text"}), "b/1.png is damaged"),
    ],
    ids=range(15),
)
def test_a_refusal_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, read_examples)
