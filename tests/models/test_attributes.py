"""Attributes are followed in every combination, as onnxruntime follows them, or refused by name."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper

from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.models.loading import import_model
from assay_engine.models.network.importer import Importer
from assay_engine.models.network.operators.attributes import UNDERSTOOD
from assay_engine.models.network.operators.call import TRANSLATIONS
from assay_engine.models.onnx_file import open_session, run_session
from assay_engine.models.signature import Signature
from tests.models.models import build, run_each
from tests.models.test_node_cases import imported

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def random_resize(random, operator, rank):
    attributes = {
        "mode": str(random.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(random.choice(COORDINATES)),
        "nearest_mode": str(random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])),
        "cubic_coeff_a": random.choice([-0.5, -0.75]),
        "axes": list(range(2, 2 + rank)),
    }
    if attributes["mode"] != "nearest" and random.integers(2):
        attributes |= {"antialias": 1, "exclude_outside": int(random.integers(2))}
    if random.integers(2):
        return "x, , s", attributes, {"s": random.choice([0.5, 0.7, 1, 1.1, 1.5, 2], rank)}
    attributes["keep_aspect_ratio_policy"] = str(random.choice(["stretch", "not_larger", "not_smaller"]))
    return "x, , , s", attributes, {"s": random.integers(1, 12, rank)}


def random_windows(random, operator, rank):
    kernel, strides = random.integers(1, 4, (2, rank))
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
    if random.integers(2):
        attributes["auto_pad"] = str(random.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))
    else:
        attributes["pads"] = random.integers(np.tile(kernel, 2)).tolist()
    if not random.integers(3):
        attributes["dilations"] = random.integers(1, 3, rank).tolist()
    if operator == "ConvTranspose":
        attributes["output_padding"] = random.integers(strides).tolist()
    if operator == "AveragePool":
        attributes["count_include_pad"] = int(random.integers(2))
    if "Pool" in operator:
        return "x", attributes | {"ceil_mode": int(random.integers(2))}, {}
    return "x, w", attributes, {"w": (2, 2, *kernel)}


@pytest.mark.parametrize(
    ("operator", "draw", "ranks"),
    [
        ("Resize", random_resize, [2]),
        ("MaxPool", random_windows, [1, 2, 3]),
        ("AveragePool", random_windows, [1, 2, 3]),
        ("Conv", random_windows, [1, 2, 3]),
        ("ConvTranspose", random_windows, [1, 2, 3]),
    ],
)
def test_random_attributes(operator, draw, ranks):
    random, matched = np.random.default_rng(0), 0
    for _ in range(150):
        rank = random.choice(ranks)
        operands, attributes, weights = draw(random, operator, rank)
        x = random.normal(size=(1, 2, *random.integers(5, 10, rank))).astype(np.float32)
        model = build(f"y = {operator}({operands})", x.shape, opset=19, outputs="y", **weights)
        model.graph.node[0].attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
        try:
            (expected,) = run_session(open_session(model, threads=1), None, {"x": x})
        except InputError:
            continue
        try:
            actual = imported(model, {"x": x}, "x", "y")
        except InputError as error:
            if f"{operator} operator cannot be used: runtimes disagree" not in str(error):
                raise
            continue
        np.testing.assert_allclose(actual, expected, atol=2e-5, err_msg=str(attributes))
        matched += 1
    assert matched >= 120


FORMS = {
    "upsample, opset 7": (7, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', {}),
    "upsample, opset 9": (9, 'y = Upsample<mode="linear">(x, s)', {"s": [1.0, 1, 2, 3]}),
    "resize, opset 10": (10, 'y = Resize<mode="linear">(x, s)', {"s": [1.0, 1, 0.7, 2]}),
    "resize, channels last": (13, 'y = Resize<mode="linear">(x, , s)', {"s": [1.0, 2, 0.7, 1]}),
    "resize for tensorflow": (
        11,
        'y = Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, r, s)',
        {"r": np.zeros(0), "s": [1.0, 1, 2, 2]},
    ),
    "reduce over no axes": (18, "y = ReduceL1<noop_with_empty_axes=1>(x)", {}),
    "largest value": (18, 'f = Flatten<axis=3>(x) y = ai.onnx.ml.Normalizer<norm="MAX">(f)', {}),
    "maximum that broadcasts": (18, "y = Max(x, m)", {"m": np.full((2, 1, 1, 1), -np.inf)}),
    "relu recurrence": (
        18,
        'r = Reshape(x, to) y = RNN<hidden_size=3, activations=["Relu"]>(r, w, u)',
        {"to": [20, 1, 6], "w": (1, 3, 6), "u": (1, 3, 3)},
    ),
    "attention masked by the input": (
        23,
        "s = Slice(x, start, end, axis) g = Greater(s, low) m = Identity(g) y = Attention(x, x, x, m)",
        {"start": [0], "end": [10], "axis": [3], "low": -1.0},
    ),
}


@pytest.mark.parametrize(("opset", "body", "weights"), FORMS.values(), ids=FORMS)
def test_form(opset, body, weights):
    x = np.random.default_rng(0).normal(size=(1, 1, 10, 12)).astype(np.float32)
    model = build(body, x.shape, opset=opset, outputs="y", **weights)
    np.testing.assert_allclose(imported(model, {"x": x}, "x", "y").ravel(), run_each(model, x)[0], 1e-5, 1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_has_bounds_with_a_fixed_batch(mode):
    body = f'r = Resize<mode="{mode}">(x, , , sizes) f = Flatten(r) y = MatMul(f, w)'
    model = build(body, (3, 2, 5, 5), sizes=[3, 2, 4, 7], w=(56, 4))
    x = np.random.default_rng(0).normal(size=(3, 2, 5, 5)).astype(np.float32)
    (expected,) = run_session(open_session(model, threads=1), None, {"x": x})
    network = import_model(model, Limits()).network
    assert network.opaque == []
    np.testing.assert_allclose(network(torch.tensor(x).double()), expected, atol=1e-5)


def trace(body):
    model = build(body, (1, 2, 4, 4), s=[1.0, 1, 2, 2])
    signature = Signature("x", np.dtype(np.float32), (2, 4, 4), 1)
    return Importer(model, signature, Limits()).trace(model.graph, ["y"])


def test_every_translation_refuses_an_unknown_attribute():
    for operator in TRANSLATIONS:
        with pytest.raises(InputError, match=f"{operator} operator .* attribute novel = 1 is not supported"):
            trace(f"y = {operator}<novel=1>(x)")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('y = Gelu<approximate="sigmoid">(x)', "approximate = 'sigmoid'"),
        ('y = MaxPool<kernel_shape=[2,2], auto_pad="SAME">(x)', "auto_pad = 'SAME'"),
        ("y = MaxPool<kernel_shape=[2,2], ceil_mode=2>(x)", "ceil_mode = 2"),
        ('y = Resize<mode="area">(x, , s)', "mode = 'area'"),
        ('y = Resize<mode="linear", coordinate_transformation_mode="centre">(x, , s)', "'centre'"),
        ("y = Add<broadcast=1, axis=1>(x, s)", "broadcast = 1"),
        ("y = LpNormalization<p=3>(x)", "p = 3"),
        ("y = LRN<size=2>(x)", "size must be odd"),
        ("y = Cast<to=17>(x)", "FLOAT8E4M3FN"),
        ("y = ReduceSum<axes=[4]>(x)", "ReduceSum"),
    ],
)
def test_an_unknown_value_is_refused(body, cause):
    with pytest.raises(InputError, match=cause):
        trace(body)


def test_listed_attributes_are_the_standards():
    known = {(s.name, name) for s in onnx.defs.get_all_schemas_with_history() for name in s.attributes}
    assert {(operator, name) for operator, names in UNDERSTOOD.items() for name in names} <= known
    assert UNDERSTOOD.keys() <= TRANSLATIONS.keys()
