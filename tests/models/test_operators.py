"""Each spelling of a layer gives onnxruntime's values, in the layers that bound it best."""

import numpy as np
import pytest
import torch

from assay.schemas.limits import Limits
from assay_engine.models.loading import import_model
from tests.models.models import build, run_each

IMAGE = (1, 4, 7, 6)
KERNEL = {"w": (4, 4, 3, 3), "b": (4,)}
STATISTICS = {"s": (4,), "t": (4,), "m": (4,), "v": [0.5, 1.0, 2.0, 3.0]}
HALVES = "a, c = Split<axis=1, num_outputs=2>(x) low = Min(a, c) high = Max(a, c)"

# From x to h: the body, its weights, and the layers that it should become.
CASES = {
    "conv": ("h = Conv<pads=[1,2,1,2], strides=[2,1], dilations=[1,2]>(x, w, b)", KERNEL, "Conv"),
    "grouped conv": ("h = Conv<group=2>(x, w)", {"w": (6, 2, 2, 3)}, "Conv"),
    "same padding": ('h = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w, b)', KERNEL, "Pad Conv"),
    "same padding, lower": ('h = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w, b)', KERNEL, "Pad Conv"),
    "signal": (
        "r = Reshape(x, to) h = Conv<pads=[1,1]>(r, w)",
        {"to": [1, 4, 42], "w": (3, 4, 5)},
        "Reshape Conv",
    ),
    "transposed conv": (
        "h = ConvTranspose<strides=[2,3], pads=[1,0,1,1], output_padding=[1,0], group=2>(x, w)",
        {"w": (4, 3, 3, 3)},
        "Reshape Pad Reshape Conv Select",
    ),
    "shift before padding": (
        "n = Sub(x, m) h = Conv<pads=[1,1,1,1]>(n, w, b)",
        KERNEL | {"m": (4, 1, 1)},
        "Conv",
    ),
    "batch norm after": (
        "c = Conv(x, w, b) h = BatchNormalization(c, s, t, m, v)",
        KERNEL | STATISTICS,
        "Conv",
    ),
    "batch norm before": (
        "n = BatchNormalization(x, s, t, m, v) h = Conv<pads=[1,1,1,1], group=2>(n, w)",
        STATISTICS | {"w": (4, 2, 3, 3)},
        "Conv",
    ),
    "zero pad": ("p = Pad(x, by) h = Conv(p, w, b)", KERNEL | {"by": [0, 0, 1, 2, 0, 0, 1, 2]}, "Conv"),
    "pad with a value": (
        "h = Pad(x, by, v)",
        {"by": [0, 1, -1, 0, 0, 0, 2, 1], "v": 0.5},
        "Select Pad Affine",
    ),
    "reflect pad": ('h = Pad<mode="reflect">(x, by)', {"by": [0, 0, 2, 1, 0, 0, 1, 2]}, "Select"),
    "max pool": (
        "h = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], dilations=[1,2]>(x)",
        {},
        "MaxPool",
    ),
    "max pool, rounded up": ("h = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", {}, "MaxPool"),
    "average pool": (
        "h = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
        {},
        "AvgPool",
    ),
    "average with padding": (
        "h = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)",
        {},
        "AvgPool",
    ),
    "global pools": (
        "a = GlobalAveragePool(x) c = GlobalMaxPool(x) h = Sub(a, c)",
        {},
        "AvgPool MaxPool Affine Add",
    ),
    "residual": ("c = Conv<pads=[1,1,1,1]>(x, w, b) h = Add(x, c)", KERNEL, "Conv Add"),
    "concat": ("r = Relu(x) h = Concat<axis=1>(x, r)", {}, "relu Concat"),
    "concat with a constant": ("h = Concat<axis=2>(k, x)", {"k": (1, 4, 1, 6)}, "Reshape Pad Select Affine"),
    "channels last and back": (
        "c = Conv(x, w, b) l = Transpose<perm=[0,2,3,1]>(c) s = Mul(l, g) r = Relu(s) p = Pad(r, by) "
        "f = Transpose<perm=[0,3,1,2]>(p) h = Conv(f, w, b)",
        KERNEL | {"g": (4,), "by": [0, 1, 1, 0, 0, 1, 1, 0]},
        "Conv relu Conv",
    ),
    "pixel unshuffle": (
        "p = Pad(x, by) h = SpaceToDepth<blocksize=2>(p)",
        {"by": [0, 0, 1, 0, 0, 0, 0, 0]},
        "Pad Select",
    ),
    "maxmin": (f"{HALVES} m = Concat<axis=1>(high, low) h = Conv(m, w, b)", KERNEL, "GroupSort Conv"),
    "minmax": (f"{HALVES} m = Concat<axis=1>(low, high) h = Conv(m, w, b)", KERNEL, "GroupSort Conv"),
    "maxout": (f"{HALVES} h = Identity(high)", {}, "GroupSort Select"),
    "maxmin by relu": (
        "a, c = Split<axis=1, num_outputs=2>(x) d = Sub(a, c) r = Relu(d) low = Sub(a, r) high = Add(c, r) "
        "m = Concat<axis=1>(high, low) h = Conv(m, w, b)",
        KERNEL,
        "GroupSort Conv",
    ),
    "sort": ("h, i = TopK<axis=1, largest=0>(x, k)", {"k": [4]}, "GroupSort"),
    "max of branches": ("t = Tanh(x) h = Max(x, t)", {}, "tanh Concat GroupSort Select"),
    "relu as max": ("h = Max(x, zero)", {"zero": 0.0}, "relu"),
    "relu6": ("h = Clip(x, zero, six)", {"zero": 0.0, "six": 1.5}, "clip"),
    "prelu": ("h = PRelu(x, a)", {"a": (4, 1, 1)}, "PRelu"),
    "selu": ("h = Selu(x)", {}, "elu Affine"),
    "silu": ("s = Sigmoid(x) h = Mul(s, x)", {}, "silu"),
    "quick gelu": ("m = Mul(x, k) s = Sigmoid(m) h = Mul(x, s)", {"k": 1.702}, "Affine silu Affine"),
    "gelu": (
        "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) g = Mul(m, half) h = Conv(g, w, b)",
        KERNEL | {"root": 2**0.5, "one": 1.0, "half": 0.5},
        "Affine gelu Conv",
    ),
    "mish": ("s = Softplus(x) t = Tanh(s) h = Mul(x, t)", {}, "mish"),
    "nearly silu": ("a = Add(x, one) s = Sigmoid(a) h = Mul(x, s)", {"one": 1.0}, "Affine sigmoid Mul"),
    "nearly softsign": ("a = Abs(x) s = Add(a, two) h = Div(x, s)", {"two": 2.0}, "abs Affine Div"),
    "nearly softplus": (
        "g = Greater(x, one) s = Softplus(x) h = Where(g, x, s)",
        {"one": 1.0},
        "softplus Greater Where",
    ),
    "gemm": (
        "f = Flatten(x) h = Gemm<alpha=0.5, beta=2.0, transB=1>(f, w, b)",
        {"w": (5, 168), "b": (5,)},
        "Dense",
    ),
    "weights first": ("c = Reshape(x, to) h = MatMul(w, c)", {"to": [168, 1], "w": (5, 168)}, "Dense"),
    "shape arithmetic": (
        "s = Shape<end=1>(x) to = Concat<axis=0>(s, rest) f = Reshape(x, to) h = MatMul(f, w)",
        {"rest": [-1], "w": (168, 5)},
        "Dense",
    ),
    "constant condition": (
        "h = If<then_branch = a () => (float[] p) { p = Relu(x) }, "
        "else_branch = b () => (float[] q) { q = Tanh(x) }>(no)",
        {"no": False},
        "tanh",
    ),
    "layer norm": ("h = LayerNormalization<axis=-2>(x, s)", {"s": (7, 6)}, "LayerNormalization"),
    "attention": (
        "t = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, t) p = Softmax(s) h = MatMul(p, x)",
        {},
        "Select MatMul Softmax MatMul",
    ),
    "lstm": (
        'r = Reshape(x, to) h = LSTM<hidden_size=3, direction="bidirectional">(r, w, u, b)',
        {"to": [28, 1, 6], "w": (2, 12, 6), "u": (2, 12, 3), "b": (2, 24)},
        "LSTM Select",
    ),
    "gru": (
        "r = Reshape(x, to) h = GRU<hidden_size=3>(r, w, u, b)",
        {"to": [28, 1, 6], "w": (1, 9, 6), "u": (1, 9, 3), "b": (1, 18)},
        "GRU Select",
    ),
    "quantised": (
        "q = QuantizeLinear(x, s) h = DequantizeLinear(q, s)",
        {"s": 0.25},
        "QuantizeLinear Affine",
    ),
}


@pytest.mark.parametrize(("body", "weights", "layers"), CASES.values(), ids=CASES)
def test_spelling(body, weights, layers):
    proto = build(f"{body} end = Sin(h) y = Flatten<axis=0>(end)", IMAGE, **weights)
    x = np.random.default_rng(1).normal(size=(5, *IMAGE[1:])).astype(np.float32) * 2
    expected = run_each(proto, x)
    network = import_model(proto, Limits()).network
    for dtype in (torch.float32, torch.float64):
        np.testing.assert_allclose(network.to(dtype)(torch.tensor(x, dtype=dtype)), expected, atol=2e-5)
    names = [node.layer.name for node in network.nodes[1:]]
    assert " ".join(names[: names.index("Sin")]) == layers
