import json

import numpy as np
import pytest

from assay_engine.data.examples.reading import Examples
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from tests.models.models import build, run_each
from tests.robustness.jobs import labelled_by, run, small_network

MEAN, STD = np.array([0.5, 0.47, 0.52]), np.array([0.2, 0.3, 0.1])
WEIGHTS = np.random.default_rng(0).normal(size=(3, 4, 5, 6))
X = np.random.default_rng(1).integers(0, 256, (80, 3, 4, 5), dtype=np.uint8)
Y = np.tensordot((X / 255 - MEAN[:, None, None]) / STD[:, None, None], WEIGHTS, 3).argmax(1)
NORMALISED = {"mean": MEAN.tolist(), "std": STD.tolist(), "eps": [0.05, 0.2]}


def colour_model(last, flat):
    weights = np.moveaxis(WEIGHTS, 0, 2) if last else WEIGHTS
    shape = (60,) if flat else weights.shape[:3]
    return build("f = Flatten(x) y = MatMul(f, w)", (1, *shape), w=weights.reshape(60, 6))


@pytest.mark.parametrize("data_last", [False, True])
@pytest.mark.parametrize("model_last", [False, True])
@pytest.mark.parametrize("flat", [False, True])
def test_layouts_give_one_result(data_last, model_last, flat):
    x = np.moveaxis(X, 1, 3).copy() if data_last else X
    expected = run(colour_model(False, False), (X, Y), **NORMALISED)
    job = run(colour_model(model_last, flat), (x, Y), **NORMALISED)
    assert job.result.correct == 80
    assert (job.status == expected.status).all()
    assert job.adversarial["x"].shape[1:] == x.shape[1:]
    assert any("--layout" in note for note in job.notes) == flat


def test_an_open_layout_needs_the_option():
    with pytest.raises(InputError, match="--layout channels-first"):
        run(colour_model(True, True), (X[:3], Y[:3]), **NORMALISED)
    assert (
        run(colour_model(True, True), (X[:3], Y[:3]), layout="channels-last", **NORMALISED).result.correct
        == 3
    )


def test_eps_is_measured_before_the_normalisation():
    job = run(colour_model(False, False), (X, Y), **NORMALISED)
    true = np.linalg.norm((WEIGHTS / STD[:, None, None, None]).reshape(60, 6), 2)
    assert job.result.lipschitz_bound == pytest.approx(true, rel=1e-4)


def test_near_chance_is_never_quiet():
    job = run(colour_model(False, False), (X, np.roll(Y, 1)), **NORMALISED)
    assert "near chance" in job.headline
    assert "--mean and --std" in job.notes[0]
    assert not run(colour_model(False, False), (X, Y), **NORMALISED).notes


GREY, LABELS = labelled_by(small_network(), 20)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((GREY[..., :5], LABELS), {}, "takes examples of shape 1 × 6 × 6, but .* 1 × 6 × 5"),
        ((GREY.reshape(20, 4, 9), LABELS), {}, "have shape 4 × 9"),
        ((GREY, LABELS + 4), {}, "4 classes, numbered 0 to 3"),
        ((GREY, LABELS % 2, ("cat", "dog")), {}, "2 named classes"),
        ((GREY, LABELS), {"mean": [0.1, 0.2, 0.3]}, "--mean has 3 values"),
        ((GREY, LABELS), {"frozen": ["age"]}, "position from 0 to 35"),
        ((GREY, LABELS), {"frozen": [str(n) for n in range(36)]}, "Every feature is frozen"),
        ((GREY, LABELS), {"range": {"*": "0:0.5"}}, "outside its range"),
        ((GREY, LABELS), {"eps": list(range(65))}, "EPS_VALUES"),
    ],
)
def test_data_that_do_not_fit(data, options, message):
    with pytest.raises(InputError, match=message):
        run(small_network(), data, **options)


def credit_model():
    """Approves when income − 2·debt > 0, whatever the age."""
    model = build("y = MatMul(x, w)", ("N", 3), w=[[0.0], [1.0], [-2.0]])
    model.metadata_props.add(key="features", value=json.dumps(["age", "income", "debt"]))
    model.metadata_props.add(key="classes", value=json.dumps(["refused", "approved"]))
    return model


@pytest.fixture
def applicants(tmp_path):
    (tmp_path / "a.csv").write_text("id,Debt,income,age,outcome\n1,0.1,3.2,30,approved\n2,1,1,40,refused\n")
    return InputFile(tmp_path / "a.csv", "a.csv")


@pytest.mark.parametrize(
    ("options", "distances"),
    [
        ({}, [1, 1 / 3]),
        ({"frozen": ["debt"]}, [3, 1]),
        ({"frozen": ["income"], "range": {"debt": "0.1:1.2"}}, [np.inf, 0.5]),
        ({"range": {"debt": ":1", "income": "1:", "*": "0:200"}}, [1.2, 1 / 3]),
    ],
)
def test_frozen_features_and_ranges(applicants, options, distances):
    curve = [0.3, 0.4, 0.6, 0.9, 1.1, 1.3, 2.9, 3.1]
    job = run(
        credit_model(), applicants, label="outcome", norm="linf", eps=curve, single_output="logit", **options
    )
    beyond = np.array(curve) > np.array(distances)[:, None]
    assert (job.status == np.where(beyond, "broken", "certified")).all()
    found = job.adversarial
    assert found["features"].tolist() == ["age", "income", "Debt"]
    assert ((run_each(credit_model(), np.float32(found["x"]))[:, 0] > 0) != found["y"]).all()
    assert [group.name for group in job.result.classes] == ["refused", "approved"]
    assert "The model does not take the columns 'id'." in job.notes


def test_columns_that_the_model_does_not_name_are_listed(applicants):
    job = run(build("y = MatMul(x, w)", ("N", 4), w=(4, 2)), applicants, label="outcome")
    assert any("'id', 'Debt', 'income'" in note and "in this order" in note for note in job.notes)


def test_large_values_stay_in_the_ball():
    """Near 2²⁴ float32 has only whole numbers, so rounding to the nearest would leave a ball of 0.7."""
    model = build("d = Sub(x, c) y = MatMul(d, w)", ("N", 1), c=[2.0**23 + 1], w=[[1.0]])
    job = run(
        model, (np.float32([[2**23 + 2]]), np.array([1])), norm="linf", eps=[0.7, 2.5], single_output="logit"
    )
    # No certificate either: 2²³ + 1.3 is in the ball, and the file's float32 rounds it onto the boundary.
    assert job.status.tolist() == [["unknown", "broken"]]


def test_a_missing_feature_or_class_is_refused():
    x, y = np.ones((1, 3), np.float32), np.zeros(1, int)
    with pytest.raises(InputError, match="has no column 'debt'"):
        run(credit_model(), Examples(x, y, feature_names=("age", "income", "rent")), single_output="logit")
    with pytest.raises(InputError, match="'deferred' are not among the model's classes"):
        run(credit_model(), Examples(x, y, class_names=("deferred",)), single_output="logit")
