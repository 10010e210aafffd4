"""The order of classes and of columns, where the model's file does not state it."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from assay._packing import pack_data
from assay.schemas.limits import Limits
from assay.schemas.robustness import RobustnessOptions
from assay.schemas.training import AdversarialOptions, AolOptions
from assay_engine.data.examples.reading import read_examples
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from assay_engine.robustness.inputs.matching import match
from assay_engine.training.job import run_adversarial, run_aol
from tests.models.models import build, saved
from tests.training.samples import arrays, context_in, exported, table

TWELVE = [str(number) for number in range(12)]
ANGLES = ["0", "90", "180", "270"]


def lit_pixel(outputs, channels=1):
    """Output k answers to pixel k."""
    weights = np.tile(np.eye(16)[:, :outputs], (channels, 1))
    return build("f = Flatten(x) y = MatMul(f, w)", ("N", channels, 4, 4), w=weights)


def folders(root, names, copies=8, empty=(), mode="L"):
    """The images of the k-th name have pixel k lit."""
    for output, name in enumerate(names):
        (folder := root / "images" / name).mkdir(parents=True)
        for copy in range(0 if name in empty else copies):
            pixels = np.uint8(np.eye(16)[output].reshape(4, 4) * (250 - copy))
            Image.fromarray(pixels).convert(mode).save(folder / f"{copy}.png")
    return InputFile(pack_data(root / "images", root), "images.zip")


def accuracy(model, data, **options):
    options = RobustnessOptions(**options)
    model = model if isinstance(model, InputFile) else saved(data.path.parent, model)
    matched = match(model, read_examples(data, options, Limits()), options, Limits())
    return (matched.judge(matched.examples.floats())[0] == matched.examples.y).mean()


@pytest.mark.parametrize(
    ("names", "empty"),
    [
        (TWELVE, ()),
        (sorted(TWELVE), ()),
        (sorted(TWELVE), ("10",)),
        ([f"{number:02}" for number in range(12)], ()),
        (["1", "2"], ()),
        (["1", "2", "3"], ("2",)),
        (ANGLES, ()),
        (sorted(ANGLES), ()),
        (["-90", "-45", "0.5"], ()),
        (["ant", "bee", "cat"], ("bee",)),
        (["ant", "bee"], ("ant",)),
    ],
)
def test_folders_find_their_outputs(tmp_path, names, empty):
    assert accuracy(lit_pixel(len(names)), folders(tmp_path, names, empty=empty)) == 1


def test_an_empty_folder_need_not_be_a_class(tmp_path):
    assert accuracy(lit_pixel(2), folders(tmp_path, ["ant", "cat", "bin"], empty=["bin"])) == 1


def test_too_few_images_to_show_the_order_ask(tmp_path):
    data = folders(tmp_path, sorted(ANGLES), copies=1)
    with pytest.raises(InputError, match=r"numeric or in text order.*--classes"):
        accuracy(lit_pixel(4), data)
    assert accuracy(lit_pixel(4), data, classes=[0, 180, 270, 90]) == 1
    assert accuracy(lit_pixel(4), data, classes=ANGLES) == 1 / 4
    with pytest.raises(InputError, match="--classes names 5 classes, but the model has 4"):
        accuracy(lit_pixel(4), data, classes=[*ANGLES, "360"])


def lit_arrays(folder, labels):
    x = np.float32(np.eye(16)[: len(labels)]).reshape(-1, 1, 4, 4)
    return arrays(folder, x.repeat(3, axis=0), np.repeat(labels, 3))


@pytest.mark.parametrize("labels", [list(range(12)), [1, 2], [-1, 1], [0, 90, 180, 270]])
def test_numbers_as_labels_are_in_numeric_order(tmp_path, labels):
    assert accuracy(lit_pixel(len(labels)), lit_arrays(tmp_path, labels)) == 1


@pytest.mark.parametrize("labels", [sorted(TWELVE), [10, *range(1, 10)]])
def test_labels_that_the_model_numbers_otherwise_ask(tmp_path, labels):
    model, data = lit_pixel(len(labels)), lit_arrays(tmp_path, labels)
    with pytest.raises(InputError, match="--classes"):
        accuracy(model, data)
    assert accuracy(model, data, classes=labels) == 1


@pytest.mark.parametrize(("mode", "channels"), [("L", 3), ("RGB", 1)])
def test_grey_images_fit_either_model(tmp_path, mode, channels):
    assert accuracy(lit_pixel(2, channels), folders(tmp_path, ["a", "b"], mode=mode)) == 1


def test_a_colour_image_for_a_grey_model_is_named(tmp_path):
    folders(tmp_path, ["a", "b"])
    Image.new("RGB", (4, 4), "red").save(tmp_path / "images/b/red.png")
    with pytest.raises(InputError, match=r"'b/red\.png' is in colour"):
        accuracy(lit_pixel(2), InputFile(pack_data(tmp_path / "images", tmp_path), "images.zip"))


@pytest.mark.parametrize("width", [3, 12])
def test_columns_in_another_order_ask(tmp_path, width):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(1000, width)), random.normal(size=(width, 3))
    frame = pd.DataFrame(x).add_prefix("c").assign(label=(x @ weights).argmax(1))
    model, names = build("y = MatMul(x, w)", ("N", width), w=weights), list(frame.columns[:-1])
    assert accuracy(model, table(tmp_path, frame)) == 1
    moved = table(tmp_path, frame[[*names[1:], names[0], "label"]])
    with pytest.raises(InputError, match="--features"):
        accuracy(model, moved)
    assert accuracy(model, moved, features=names) == 1


def test_a_model_that_favours_the_rare_class_is_not_taken_for_misread(tmp_path):
    """On the other column, it would always answer 0 and be right more often."""
    random = np.random.default_rng(0)
    y = (random.random(1200) < 0.1) * 1
    frame = pd.DataFrame({"signal": y - 0.5 + random.normal(size=1200), "low": -5, "label": y})
    model = build("y = MatMul(x, w)", ("N", 2), w=[[0.0, 1.0], [0.0, 0.0]])
    assert accuracy(model, table(tmp_path, frame)) == ((frame["signal"] > 0) == y).mean()


@pytest.mark.parametrize("names", [TWELVE, ["1", "2"], ANGLES])
def test_a_trained_model_is_read_back_with_its_classes(tmp_path, names):
    data, context = folders(tmp_path, names), context_in(tmp_path)
    result = run_aol(data, AolOptions(epochs=30, eps=[0.1], test_budget=1), context).result
    assert [group.name for group in result.test.classes] == names
    assert result.test.model.classes == len(names)
    assert accuracy(exported(context), folders(tmp_path / "few", names, copies=1)) == 1


def test_training_keeps_an_uploaded_models_text_order(tmp_path):
    data, context = folders(tmp_path, sorted(TWELVE)), context_in(tmp_path)
    options = AdversarialOptions(epochs=1, eps=[0.1], test_budget=1)
    result = run_adversarial(data, options, context, model=saved(tmp_path, lit_pixel(12))).result
    assert (result.class_names, result.test.accuracy.value) == (sorted(TWELVE), 1)
    assert accuracy(exported(context), data) == 1


def test_training_asks_about_pixels(tmp_path):
    data = arrays(tmp_path, np.random.default_rng(0).integers(0, 256, (20, 4, 4)), np.arange(20) % 2)
    with pytest.raises(InputError, match="--pixels"):
        run_aol(data, AolOptions(epochs=1), context_in(tmp_path))
    options = AolOptions(epochs=1, eps=[0.1], pixels=True, test_budget=1)
    assert "pixels scaled" in run_aol(data, options, context_in(tmp_path, "again")).result.test.threat_model
