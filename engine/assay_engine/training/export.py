"""A layer graph as a plain ONNX file: standard operators, float32, any batch size, logits out."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node
from assay_engine.models.network.layers import Shape
from assay_engine.training.standardisation import Standardisation

OPSET = 20
IR_VERSION = 9
PLAIN_ACTIVATIONS = {
    "relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "gelu": "Gelu", "mish": "Mish", "selu": "Selu",
    "hardswish": "HardSwish", "softplus": "Softplus", "softsign": "Softsign", "abs": "Abs",
}  # fmt: skip


def to_onnx(
    network: Network,
    standardisation: Standardisation,
    *,
    class_names: Sequence[str] | None = None,
    feature_names: Sequence[str] | None = None,
) -> onnx.ModelProto:
    """The network must have no opaque layer. The names go into the file's metadata, as JSON lists."""
    model = helper.make_model(
        helper.make_graph([], "classifier", [_batch("input", network.input_shape)], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="assay",
    )
    writer = _Writer(model.graph)
    values = [writer.add("Mul", writer.add("Sub", "input", standardisation.mean), standardisation.scale)]
    for node in network.nodes[1:]:
        inputs = [values[source] for source in node.inputs]
        value, shape = writer.layer(node, inputs, network.nodes[node.inputs[0]].shape)
        values.append(writer.view(value, shape, node.shape))
    writer.view(values[-1], network.nodes[-1].shape, (network.classes,))
    model.graph.node[-1].output[0] = "logits"
    model.graph.output.append(_batch("logits", (network.classes,)))
    names = {"classes": class_names, "features": feature_names}
    helper.set_model_props(model, {key: json.dumps(list(value)) for key, value in names.items() if value})
    return model


def _batch(name: str, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])


def _pads(sides: layers.Sides) -> list[int]:
    left, right, top, bottom = sides
    return [top, left, bottom, right]


class _Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph

    def add(self, operator: str, *inputs: str | Tensor | Sequence[int], **attributes: Any) -> str:
        """The name of a new node's output. An input is a name, floats, or a list of integers."""
        output = f"{operator.lower()}_{len(self.graph.node)}"
        self.graph.node.append(
            helper.make_node(operator, list(map(self._name, inputs)), [output], **attributes)
        )
        return output

    def _name(self, value: str | Tensor | Sequence[int]) -> str:
        if isinstance(value, str):
            return value
        array = (
            value.detach().cpu().float().numpy() if isinstance(value, Tensor) else np.array(value, np.int64)
        )
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def view(self, value: str, shape: Shape, wanted: Shape) -> str:
        return value if shape == wanted else self.add("Reshape", value, [-1, *wanted])

    def flat(self, value: str, shape: Shape) -> str:
        return value if len(shape) == 1 else self.add("Flatten", value)

    def layer(self, node: Node, inputs: list[str], shape: Shape) -> tuple[str, Shape]:
        """The layer's output and the shape that it has there, given its first input's shape."""
        x = inputs[0]
        match node.layer:
            case layers.Dense(weight, bias):
                return self.add("Gemm", self.flat(x, shape), weight, bias, transB=1), (node.size,)
            case layers.Affine(scale, shift):
                return self.add("Add", self.add("Mul", x, scale), shift), shape
            case layers.Activation() as activation:
                return self._activation(activation, x), shape
            case layers.PRelu(slope):
                return self.add("PRelu", x, slope), shape
            case layers.Add():
                return self.add("Add", *inputs), shape
            case layers.Concat():
                return self.add("Concat", *inputs, axis=1), node.shape
            case layers.Reshape():
                return self.add("Identity", x), shape
            case layers.Select() as select:
                return self._select(select, x, shape)
            case layers.GroupSort() as sort:
                return self._sort(sort, x, shape)
        return self._windowed(node.layer, x, shape), node.shape

    def _windowed(self, layer: layers.Layer, x: str, shape: Shape) -> str:
        match layer:
            case layers.Conv(weight, bias, stride, padding, dilation, groups):
                geometry = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": groups}
                if bias.numel() == len(weight):
                    return self.add("Conv", x, weight, bias.flatten(), **geometry)
                return self.add("Add", self.add("Conv", x, weight, **geometry), bias)
            case layers.MaxPool(kernel, stride, sides, dilation):
                return self.add(
                    "MaxPool", x, kernel_shape=kernel, strides=stride, pads=_pads(sides), dilations=dilation
                )
            case layers.AvgPool(kernel, stride, divisor, sides):
                mean = self.add(
                    "AveragePool",
                    x,
                    kernel_shape=kernel,
                    strides=stride,
                    pads=_pads(sides),
                    count_include_pad=1,
                )
                return self.add("Mul", mean, kernel[0] * kernel[1] / divisor)
            case layers.Pad(widths):
                kept = [0] * (len(shape) + 1 - len(widths) // 2)
                return self.add("Pad", x, [*kept, *widths[-2::-2], *kept, *widths[::-2]])
        raise NotImplementedError(f"{layer.name} has no ONNX form")

    def _activation(self, layer: layers.Activation, x: str) -> str:
        match layer.kind:
            case "leaky_relu":
                return self.add("LeakyRelu", x, alpha=float(layer.alpha))
            case "elu":
                return self.add("Elu", x, alpha=float(layer.alpha))
            case "clip":
                return self.add("Clip", x, torch.tensor(layer.alpha), torch.tensor(layer.beta))
            case "gelu_tanh":
                return self.add("Gelu", x, approximate="tanh")
            case "silu":
                return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add(PLAIN_ACTIVATIONS[layer.kind], x)

    def _select(self, layer: layers.Select, x: str, shape: Shape) -> tuple[str, Shape]:
        if layer.transposition is None:
            return self.add("Gather", self.flat(x, shape), layer.index.tolist(), axis=1), (len(layer.index),)
        viewed, order = layer.transposition
        moved = self.add("Transpose", self.view(x, shape, viewed), perm=[0, *(axis + 1 for axis in order)])
        return moved, tuple(viewed[axis] for axis in order)

    def _sort(self, layer: layers.GroupSort, x: str, shape: Shape) -> tuple[str, Shape]:
        size = torch.Size(shape).numel()
        if layer.size == 2 and 2 * layer.stride == size and shape[0] % 2 == 0:
            axis, grouped = 1, shape
        else:
            axis, grouped = 2, (size // (layer.size * layer.stride), layer.size, layer.stride)
        x = self.view(x, shape, grouped)
        if layer.size > 2:
            ordered = self.add("TopK", x, [layer.size], axis=axis, largest=int(layer.descending))
            self.graph.node[-1].output.append(f"{ordered}_positions")
            return ordered, grouped
        first = self.add("Split", x, axis=axis, num_outputs=2)
        self.graph.node[-1].output.append(second := f"{first}_second")
        low, high = self.add("Min", first, second), self.add("Max", first, second)
        return self.add("Concat", *((high, low) if layer.descending else (low, high)), axis=axis), grouped
