"""What the audit says of a model's outputs, and asks about its columns' units."""

import json

import numpy as np
import pytest
from onnx import helper

from assay_engine.errors import InputError
from tests.models.models import build

VALUES = np.arange(1, 81) / 4


def people(written="{}"):
    return {"group": ["a", "b"] * 40, "x": [written.format(value) for value in VALUES]}


def trained_in(unit):
    model = build("z = Sub(x, cut) y = Sigmoid(z)", ("N", 1), cut=0.1)
    helper.set_model_props(model, {"units": json.dumps({"x": unit})})
    return model


@pytest.mark.parametrize(
    ("unit", "written", "percent", "message"),
    [
        ("$", "€{}", None, "in \\$, but the table has it in €"),
        ("€", "{}%", "fraction", "Convert"),
        ("", "{}%", None, "--percent"),
        ("%", "{}", None, "--percent"),
        ("%", "{}%", "number", "--percent fraction"),
    ],
)
def test_other_units_than_in_training_are_asked_about(audit, unit, written, percent, message):
    with pytest.raises(InputError, match=message):
        audit(people(written), model=trained_in(unit), percent=percent)


@pytest.mark.parametrize(
    ("unit", "written", "percent", "scale"),
    [
        ("USD", "${}", None, 1),
        ("€", "{}", None, 1),
        ("", "£{}", None, 1),
        ("%", "{}%", None, 100),
        ("%", "{}", "fraction", 1),
        ("", "{}%", "number", 1),
        ("metres", "${}", None, 1),
    ],
)
def test_units_that_agree_or_are_stated_are_taken(audit, unit, written, percent, scale):
    outcome = audit(people(written), model=trained_in(unit), percent=percent)
    plain = audit(people() | {"x": VALUES / scale}, model=trained_in(""))
    assert outcome.result.attributes == plain.result.attributes


def test_a_label_that_is_not_the_highest_score_is_named(audit):
    body = "z = Sub(x, cut) p = Sigmoid(z) d = Greater(p, high) out = Cast<to=7>(d)"
    model = build(body, ("N", 1), outputs="float[N,1] p, int64[N,1] out", cut=10.0, high=0.9)
    assert any("output 'out'" in note for note in audit(people(), model=model).notes)
