"""Each way to get the global bound wrong, against the true norm or a counterexample."""

import math

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession

from assay.schemas.limits import Limits
from assay_engine.attack.region import Region
from assay_engine.job import InputFile
from assay_engine.models.loading import load_model
from assay_engine.models.network import layers
from assay_engine.models.network.graph import sequential
from assay_engine.models.network.simplify import with_input
from assay_engine.verification.certifier import Certifier
from assay_engine.verification.lipschitz import norms
from assay_engine.verification.lipschitz.global_bound import NoBoundError, node_bounds
from tests.verification.networks import RELU, conv, normal, radii

node = helper.make_node
CURVE = [0.01 * step for step in range(1, 200)]


class File:
    """An ONNX file from x to y, as we load it and as onnxruntime runs it."""

    def __init__(self, folder, shape, nodes, constants):
        graph = helper.make_graph(
            [*nodes, node("Flatten", ["y"], ["logits"])],
            "trap",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *shape])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "classes"])],
            [numpy_helper.from_array(_array(value), name) for name, value in constants.items()],
        )
        path, self.shape = folder / "model.onnx", shape
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)
        self.network, self.session = (
            load_model(InputFile(path, path.name), Limits()).network,
            InferenceSession(path),
        )

    @property
    def bound(self):
        return node_bounds(self.network)[-1]

    def __call__(self, x):
        return self.session.run(None, {"x": np.asarray(x, np.float32).reshape(-1, *self.shape)})[0].astype(
            float
        )

    def norm_at(self, x=0.0, step=1.0):
        """The norm of the Jacobian by differences, which for an affine file is the true bound."""
        size = math.prod(self.shape)
        x = np.broadcast_to(x, self.shape).ravel()
        return np.linalg.norm((self(x + step * np.eye(size)) - self(x)) / step, 2)


def _array(value):
    value = np.asarray(value)
    return value.astype(np.float32) if value.dtype.kind == "f" else value


@pytest.fixture
def file(tmp_path):
    torch.manual_seed(0)
    return lambda shape, *nodes, **constants: File(tmp_path, shape, nodes, constants)


def within(bound, truth, factor):
    """Not below the truth, but for onnxruntime's float32, and at most `factor` above it."""
    return truth * (1 - 1e-5) <= bound <= truth * factor * (1 + 1e-5)


def best_radius(network, x, y, norm="l2"):
    found = radii(Certifier(network, Region(norm)), torch.tensor([x]).double(), torch.tensor([y]), CURVE)
    return max(float(radius) for radius in found.values())


def test_a_crowded_spectrum_is_not_underestimated():
    left, right = (torch.linalg.qr(normal(80, 80)).Q for _ in range(2))
    values = torch.full((80,), 0.95).double()
    values[0] = 1
    assert 1 <= norms.matrix_norm(left * values @ right) <= 1 + 1e-8


def test_a_convolution_is_not_its_reshaped_kernel(file):
    model = file((1, 16, 16), node("Conv", ["x", "w"], ["y"], pads=[1] * 4), w=np.ones((1, 1, 3, 3)))
    assert model.norm_at() > 8  # The reshaped kernel has norm 3.
    assert within(model.bound, model.norm_at(), 1.03)


def test_zero_padding_can_exceed_the_circular_norm(file):
    kernel = np.array([1.0, 0.0, -1.0]).reshape(1, 1, 1, 3)
    model = file((1, 1, 2), node("Conv", ["x", "w"], ["y"], pads=[0, 1, 0, 1]), w=kernel)
    assert model.norm_at() == 1  # Round a circle of two pixels the taps cancel.
    assert within(model.bound, 1, 2)


@pytest.mark.parametrize(("mode", "copies"), [("reflect", 4), ("edge", 9), ("wrap", 4)])
def test_padding_that_copies_pixels(file, mode, copies):
    model = file((1, 6, 6), node("Pad", ["x", "pads"], ["y"], mode=mode), pads=[0, 0, 2, 2] * 2)
    assert model.norm_at() == pytest.approx(copies**0.5)
    assert within(model.bound, model.norm_at(), 1)


@pytest.mark.parametrize(
    "geometry", [{"strides": [2, 2]}, {"strides": [3, 1]}, {"dilations": [3, 2]}, {"group": 2}], ids=str
)
def test_stride_dilation_and_groups_stay_tight(file, geometry):
    kernel = normal(4, 2 // geometry.get("group", 1), 3, 3)
    model = file((2, 18, 18), node("Conv", ["x", "w"], ["y"], pads=[2, 1, 1, 2], **geometry), w=kernel)
    assert within(model.bound, model.norm_at(), 1.15)


def test_a_coarse_frequency_grid_is_still_a_bound(monkeypatch):
    for seed in range(20):
        torch.manual_seed(seed)
        layer = conv(1 + seed % 2, 2, (3, 4))
        monkeypatch.setattr(norms, "_CONVOLUTION_WORK", 1e9)
        fine = norms.convolution_norm(layer, (1, 100, 100))
        monkeypatch.setattr(norms, "_CONVOLUTION_WORK", 1)
        assert within(norms.convolution_norm(layer, (1, 100, 100)), fine, 1.6)


@pytest.mark.parametrize(
    ("geometry", "windows"),
    [({"strides": [2, 2]}, 4), ({}, 9), ({"strides": [2, 2], "dilations": [2, 2]}, 9)],
    ids=str,
)
def test_overlapping_max_pools(file, geometry, windows):
    model = file((1, 9, 9), node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], **geometry))
    peak = np.zeros((1, 9, 9))
    peak[0, 4, 4] = 1
    assert np.linalg.norm(model(peak) - model(0 * peak)) == windows**0.5
    assert within(model.bound, windows**0.5, 1)


@pytest.mark.parametrize("counted", [0, 1])
def test_an_average_pool_with_padding(file, counted):
    pool = node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=counted)
    model = file((1, 3, 3), pool)
    assert (model.norm_at() > 1.3) != counted
    assert within(model.bound, model.norm_at(), 1.2)


def test_batch_norm_and_input_normalisation_fold_into_a_padded_convolution(file):
    model = file(
        (2, 8, 8),
        node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        node("BatchNormalization", ["c", "scale", "shift", "shift", "variance"], ["y"]),
        w=normal(2, 2, 3, 3),
        scale=[9.0, -0.5],
        shift=[1.0, 2.0],
        variance=[16.0, 0.01],
    )
    mean, std = (torch.tensor(values).double().view(2, 1, 1) for values in ([0.5, 0.2], [0.1, 0.4]))
    network, x = (
        with_input(model.network, (2, 8, 8), [layers.Affine(1 / std, -mean / std)]),
        normal(3, 2, 8, 8),
    )
    np.testing.assert_allclose(network(x), model((x - mean) / std), atol=1e-3, rtol=1e-4)
    jacobian = model(torch.eye(128).view(-1, 2, 8, 8) / std) - model(np.zeros(128))
    assert within(node_bounds(network)[-1], np.linalg.norm(jacobian, 2), 1.15)


@pytest.mark.parametrize(
    ("join", "truth"),
    [(node("Add", ["x", "b"], ["y"]), 4), (node("Concat", ["x", "b"], ["y"], axis=1), 10**0.5)],
)
def test_branches_that_move_together(file, join, truth):
    model = file((3,), node("Relu", ["x"], ["a"]), node("Mul", ["a", "three"], ["b"]), join, three=3.0)
    assert model.norm_at(1.0) == pytest.approx(truth)
    assert within(model.bound, truth, 1)


def test_max_min_is_one_lipschitz(file):
    model = file(
        (4,),
        node("Slice", ["x", "zero", "two", "one"], ["a"]),
        node("Slice", ["x", "two", "four", "one"], ["b"]),
        node("Max", ["a", "b"], ["high"]),
        node("Min", ["a", "b"], ["low"]),
        node("Concat", ["high", "low"], ["y"], axis=1),
        zero=[0],
        one=[1],
        two=[2],
        four=[4],
    )
    assert within(model.bound, model.norm_at([0.0, 9, 5, 2]), 1)


@pytest.mark.parametrize(
    "nodes",
    [
        *(
            [node(name, ["x"], ["a"])]
            for name in ("Gelu", "Mish", "HardSwish", "Selu", "Sigmoid", "Tanh", "HardSigmoid")
        ),
        [node("Gelu", ["x"], ["a"], approximate="tanh")],
        [node("Sigmoid", ["x"], ["gate"]), node("Mul", ["x", "gate"], ["a"])],
        [node("LeakyRelu", ["x"], ["a"], alpha=-3.0)],
        [node("Elu", ["x"], ["a"], alpha=2.0)],
    ],
    ids=lambda nodes: nodes[-1].op_type,
)
def test_steepest_slopes(file, nodes):
    head = node("MatMul", ["a", "w"], ["y"])
    model, points = file((1,), *nodes, head, w=[[0.6, 0.8]]), np.arange(-6, 6, 1 / 64)
    steepest = np.linalg.norm(np.diff(model(points), axis=0), axis=1).max() * 64
    assert steepest * (1 - 1e-4) <= model.bound <= steepest * 1.01


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax"])
def test_a_trailing_softmax_is_stripped(file, ending):
    model = file((2,), node("MatMul", ["x", "w"], ["z"]), node(ending, ["z"], ["y"]), w=7 * np.eye(2))
    assert best_radius(model.network, [1.0, 0.0], 0) == pytest.approx(0.5**0.5)
    assert model([0.49, 0.51]).argmax() == 1


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_logits_tie_under_a_final_relu(file, norm):
    model = file((2,), node("MatMul", ["x", "w"], ["z"]), node("Relu", ["z"], ["y"]), w=np.eye(2))
    assert model([-9.0, 0.0]).argmax() == 0
    assert 0.48 < best_radius(model.network, [-9.0, 0.5], 1, norm) < 0.5
    assert best_radius(model.network, [-9.0, -0.5], 1, norm) == 0


def identity(*middle):
    layer = layers.Dense(torch.eye(2).double(), torch.zeros(2).double())
    return sequential((2,), [layer, *(step for part in middle for step in (part, layer))])


@pytest.mark.parametrize("excess", [0, -1e-12, -1e-8])
def test_a_gap_that_only_float32_would_pass_is_refused(excess):
    """The rival draws level at eps 0.25, or just before it. In float32 both are rounded away."""
    assert 0.24 <= best_radius(identity(RELU, RELU), [1.5 + excess, 1.0], 0, "linf") < 0.25
    assert best_radius(identity(RELU, RELU), [1.5001, 1.0], 0, "linf") >= 0.25


@pytest.mark.parametrize("x", [[1.0, 1.0], [math.nan, 0.0], [1.0, math.nan], [math.inf, 0.0]], ids=str)
@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_ties_and_nan_never_certify(x, norm):
    assert best_radius(identity(RELU, RELU), x, 0, norm) == 0


def test_a_rival_with_the_same_weights_is_still_a_rival():
    twins = sequential(
        (2,), [layers.Dense(torch.tensor([[1.0, 0], [1, 0], [0, 1]]).double(), torch.zeros(3).double())]
    )
    assert best_radius(twins, [5.0, 0.0], 0) == 0


def test_weights_that_are_not_finite_have_no_bound():
    network = identity(RELU)
    network.nodes[1].layer.weight[0, 0] = math.nan
    with pytest.raises(NoBoundError, match="not finite at Dense"):
        node_bounds(network)[-1]


def test_a_layer_without_a_bound_is_named(file):
    model = file((3,), node("LayerNormalization", ["x", "scale"], ["y"]), scale=np.ones(3))
    certifier = Certifier(model.network, Region("l2"))
    assert model.norm_at(step=1e-4) > 100
    assert "LayerNorm" in certifier.obstacle
    assert (certifier.lipschitz_bound, certifier.stages) == (None, ())
