import io

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from assay.schemas.examples import ExampleOptions
from assay.schemas.limits import Limits
from assay_engine.data.examples.reading import read_examples
from assay_engine.errors import InputError
from tests.data.files import npz, parquet, png, zipped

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


@pytest.fixture
def examples_of(upload):
    def call(content, limit=None, **options):
        return read_examples(upload(content), ExampleOptions(**options), Limits(), limit=limit)

    return call


def csv(x, y):
    lines = [["y", *(f"c{column}" for column in range(len(x[0])))], *np.column_stack([y, x]).tolist()]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("content", "value", "dtype"),
    [
        ("a,y\n1700000070,0\n", 1700000070, "float64"),
        ("a,y\n0.1,0\n", 0.1, "float64"),
        ("a,y\n6.02e23,0\n", 6.02e23, "float64"),
        (f"a,y\n{2**60 + 256},0\n", 2**60 + 256, "float64"),
        ("a,y\n0.5,0\n", 0.5, "float32"),
        (parquet(a=np.float32([0.7]), y=[0]), float(np.float32(0.7)), "float32"),
        (parquet(a=[2**24 + 1], y=[0]), 2**24 + 1, "float64"),
        (npz(x=np.int32([2**24 + 1]), y=[0]), 2**24 + 1, "float64"),
        (npz(x=[1e300], y=[0]), 1e300, "float64"),
        (npz(x=[0.25], y=[0]), 0.25, "float32"),
    ],
    ids=range(10),
)
def test_no_value_is_changed(examples_of, content, value, dtype):
    floats = examples_of(content).floats()
    assert (floats.item(), floats.dtype) == (value, dtype)


@pytest.mark.parametrize(
    "content",
    [f"a,y\n{2**53 + 1},0\n", parquet(a=[2**53 + 1], y=[0]), npz(x=[-(2**53) - 1], y=[0])],
    ids=["csv", "parquet", "npz"],
)
def test_a_whole_number_that_float64_would_change_is_refused(examples_of, content):
    with pytest.raises(InputError, match=r"9007199254740993.*Subtract an offset"):
        examples_of(content)


LEVELS = np.random.default_rng(0).integers(0, 256, (4, 8, 8))


@pytest.mark.parametrize(
    "content",
    [npz(x=LEVELS, y=Y), npz(x=np.float32(LEVELS.reshape(4, 64)), y=Y), csv(LEVELS.reshape(4, 64), Y)],
    ids=["int64", "flat floats", "csv"],
)
def test_whole_numbers_that_could_be_pixels_ask(examples_of, content):
    with pytest.raises(InputError, match=r"--pixels .* --no-pixels"):
        examples_of(content)
    np.testing.assert_allclose(examples_of(content, pixels=True).floats().ravel(), LEVELS.ravel() / 255, 1e-7)
    assert examples_of(content, pixels=False).floats().ravel().tolist() == LEVELS.ravel().tolist()


@pytest.mark.parametrize(
    "x",
    [
        LEVELS % 2,
        LEVELS / 255,
        LEVELS[:, 0, :3],
        LEVELS.reshape(4, 64) % 5 + 1,
        LEVELS.reshape(4, 64)[:, :20] % 100,
        np.column_stack([LEVELS[:, 0], LEVELS.reshape(4, 64) % 2]),
    ],
    ids=["binary", "fractions", "narrow", "ratings", "percentages", "one-hot"],
)
def test_ordinary_numbers_do_not_ask(examples_of, x):
    assert examples_of(npz(x=x, y=Y)).floats().tolist() == x.tolist()


def test_the_pixels_option_is_obeyed_or_refused(examples_of):
    assert examples_of(npz(x=X, y=Y), pixels=False).floats().tolist() == X.tolist()
    with pytest.raises(InputError, match="already scaled"):
        examples_of(npz(x=X / 255, y=Y), pixels=True)


CLASSES = np.repeat([0, 1, 2], [500, 300, 200])
ORDERS = {
    "sorted": CLASSES,
    "roughly": CLASSES[np.argsort(CLASSES + np.random.default_rng(0).normal(0, 1.5, 1000))],
    "blocks": np.tile(np.repeat([0, 1, 2], [50, 30, 20]), 10),
    "sorted start": np.concatenate([CLASSES[:40], np.random.default_rng(0).permutation(CLASSES[40:])]),
}


@pytest.mark.parametrize("y", ORDERS.values(), ids=ORDERS)
@pytest.mark.parametrize("form", ["npz", "fortran", "csv"])
def test_a_limit_takes_ordered_classes_in_proportion(examples_of, y, form):
    x = np.arange(2000).reshape(1000, 2)
    stored = np.asfortranarray(x) if form == "fortran" else x.astype(">i4")
    examples = examples_of(csv(x, y) if form == "csv" else npz(x=stored, y=y), limit=40)
    assert np.bincount(examples.y).tolist() == [20, 12, 8]
    assert (examples.x.tolist(), examples.y.tolist()) == (
        x[examples.rows].tolist(),
        y[examples.rows].tolist(),
    )


def test_a_limit_takes_the_first_of_a_shuffled_file(examples_of):
    for seed in range(100):
        random = np.random.default_rng(seed)
        y = random.choice(8, 400, p=random.dirichlet(np.full(8, 0.3)))
        assert examples_of(npz(x=np.ones(400), y=y), limit=50).rows.tolist() == list(range(50))


def test_a_limit_reaches_every_folder(examples_of):
    sizes = {"a": 40, "b": 20, "rare": 1}
    members = {f"{name}/{index}.png": png(index) for name, size in sizes.items() for index in range(size)}
    assert np.bincount(examples_of(zipped(members), limit=7).y).tolist() == [4, 2, 1]


def oriented(pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png", exif=exif)
    return buffer.getvalue()


def test_images_are_turned_upright(examples_of):
    upright = X[0, 0]
    stored = {6: np.rot90(upright), 8: np.rot90(upright, -1), 3: upright[::-1, ::-1], 1: upright}
    content = zipped({f"{9 - tag}/a.png": oriented(pixels, tag) for tag, pixels in stored.items()})
    examples = examples_of(content)
    assert examples.x[:, 0].tolist() == [upright.tolist()] * 4
    assert examples.notes[0].startswith("3 of the 4 images were turned")
    with pytest.raises(InputError, match=r"'6/a\.png' is 3×2"):
        examples_of(content, exif_rotation=False)
    as_stored = examples_of(zipped({"0/a.png": oriented(stored[3], 3)}), exif_rotation=False)
    assert as_stored.x[0, 0].tolist() == stored[3].tolist()


def test_features_chooses_and_orders_columns(examples_of):
    assert examples_of("name,a,b,y\nAda,1,2,0\n", features=["B", "a"]).x.tolist() == [[2, 1]]
    with pytest.raises(InputError, match="holds the labels"):
        examples_of("a,y\n1,0\n", features=["a", "y"])


def test_classes_name_or_renumber_whole_number_labels(examples_of):
    assert examples_of(npz(x=X, y=Y), classes=list("dcba")).y.tolist() == [3, 0, 3, 1]
    assert examples_of(npz(x=X, y=Y), classes=[3, 1, 0]).y.tolist() == [0, 2, 0, 1]
