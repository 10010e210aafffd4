"""Inputs that would pass on a wrong reading, or on too little evidence."""

import json

import numpy as np
import pytest
from onnx import helper

from assay_engine.data.examples.pixels import with_pixels_settled
from assay_engine.data.examples.reading import Examples
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from assay_engine.robustness.report.chance import measure_skill
from assay_engine.stats.chance import balanced_accuracy_lower_limit
from tests.robustness.jobs import run
from tests.robustness.test_precision import typed


def largest_feature(**metadata):
    model = typed("y = MatMul(x, w)", 3, np.float32, w=np.eye(3))
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model


def uniform(low, high, *shape):
    return np.float32(np.random.default_rng(0).uniform(low, high, shape))


@pytest.mark.parametrize(
    ("low", "high", "shape"),
    [(0, 255, (1, 8, 8)), (0, 90, (8, 8, 3)), (-30, 280, (3, 8, 8)), (0, 255, (784,))],
)
def test_resized_pixels_ask(low, high, shape):
    x = uniform(low, high, 20, *shape)
    with pytest.raises(InputError, match=r"resized pixels.*--no-pixels"):
        with_pixels_settled(x, None, "data.npz")
    assert with_pixels_settled(x, False, "data.npz") is x


@pytest.mark.parametrize(
    ("low", "high", "shape"),
    [(0, 1, (1, 8, 8)), (-2, 3, (3, 8, 8)), (-80, 80, (8, 8)), (0, 4000, (8, 8)), (0, 255, (30,))],
)
def test_other_fractional_data_is_used_as_it_is(low, high, shape):
    x = uniform(low, high, 20, *shape)
    assert with_pixels_settled(x, None, "data.npz") is x


@pytest.mark.parametrize("rows", [300, 100_000])
@pytest.mark.parametrize(
    ("hits", "positives", "at_chance"),
    [(1, 2, True), (1, 4, True), (1, 20, True), (2, 20, True), (8, 20, False), (3, 3, False)],
)
def test_a_few_hits_in_a_rare_class_are_no_evidence_of_skill(rows, hits, positives, at_chance):
    y, predicted = ((np.arange(rows) < count).astype(np.int64) for count in (positives, hits))
    assert measure_skill(y, predicted, 2).at_chance == at_chance


def test_the_lower_limit_of_balanced_accuracy():
    # The distances to the limits are 0.3 and 0.4, which combine to 0.5.
    assert balanced_accuracy_lower_limit(np.array([0.9, 0.8]), np.array([0.6, 0.4])) == pytest.approx(0.6)


def test_the_order_of_the_features_that_a_file_names_is_checked():
    x = uniform(0, 1, 200, 3)
    data = Examples(x, x.argmax(1), feature_names=("a", "b", "c"))
    options = {"eps": [0.01], "only": "certify"}
    with pytest.raises(InputError, match=r"order that its file names.*100% with .a., .b.*c."):
        run(largest_feature(features=["b", "c", "a"]), data, **options)
    assert (
        run(largest_feature(features=["b", "c", "a"]), data, features=list("bca"), **options).result.correct
        == 0
    )
    assert run(largest_feature(features=["a", "b", "c"]), data, **options).result.correct == 200


@pytest.mark.parametrize(
    ("ends", "side"), [((0, 1), "high"), ((20, 30), "low"), ((0, 13), "high"), ((13, 30), "low")]
)
def test_a_value_outside_its_range_is_put_on_the_right_side(ends, side):
    x = uniform(11, 15, 20, 3)
    with pytest.raises(InputError, match=f"too {side}"):
        run(largest_feature(), (x, x.argmax(1)), range={"0": ends})


@pytest.mark.parametrize("name", ["data.csv", "data.npz"])
@pytest.mark.parametrize("listed", [True, False])
def test_classes_that_differ_only_in_case_stay_apart(tmp_path, name, listed):
    x, classes, path = uniform(0, 1, 30, 3), ["a", "A", "b"], tmp_path / name
    y = np.array(classes)[x.argmax(1)]
    if name.endswith("npz"):
        np.savez(path, x=x, y=np.char.replace(y, "b", "B"))
    else:
        np.savetxt(path, np.c_[x.astype(str), y], "%s", ",", header="p,q,r,label", comments="")
    model = largest_feature(classes=classes) if listed else largest_feature()
    job = run(model, InputFile(path=path, name=name), classes=[] if listed else classes, eps=[0.001])
    assert job.result.correct == 30
