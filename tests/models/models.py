"""Small ONNX models, written as text."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from assay_engine.job import InputFile


def build(body, shape, opset=18, seed=0, kind="float", outputs=None, **weights):
    """A model from `x` to `y`. A weight given as a tuple is random, in that shape."""
    dims = ",".join(map(str, shape))
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1]>'
        f"model ({kind}[{dims}] x) => ({outputs or f'{kind}[?,?] y'}) {{ {body} }}"
    )
    random = np.random.default_rng(seed)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = random.normal(size=value) / np.sqrt(np.prod(value[1:]))
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def saved(folder, model, name="model.onnx"):
    (folder / name).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return InputFile(folder / name, name)


def run_each(model, x):
    """onnxruntime's first output for each example, from a session of the test's own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    (given,) = session.get_inputs()
    return np.stack([session.run(None, {given.name: one[None]})[0].ravel() for one in x])


def large_bias_after_a_bump():
    """It gives 1.75 and (2²⁴ + b) − 2²⁴. The bump b peaks at 1.5, at 0.375, where float32 makes it 2."""
    body = (
        "a = Gemm<transB=1>(x, w0, b0) r = Relu(a) c = Gemm<transB=1>(r, w1, b1) s = Relu(c) "
        "d = Gemm<transB=1>(s, w2, b2) t = Relu(d) y = Gemm<transB=1>(t, w3, b3)"
    )
    weights = [np.r_[np.eye(6), -np.eye(6)], [[-10.0] * 12], [[1.0], [0]], [[0.0, 0], [1, -1]]]
    biases = [[-0.375] * 6 + [0.375] * 6, [1.5], [2.0**24] * 2, [1.75, 0]]
    named = {f"w{at}": weight for at, weight in enumerate(weights)}
    return build(body, ("N", 6), **named, **{f"b{at}": bias for at, bias in enumerate(biases)})
