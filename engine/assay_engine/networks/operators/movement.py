"""Operators that move values without changing them.

Each is run by onnxruntime on the values' positions in place of the values, which gives the view directly.
"""

import math
from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto

from assay_engine.networks.layers import Pad
from assay_engine.networks.operators.call import Call, operator
from assay_engine.networks.tracing import Array, Traced, Value

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
# The first whole number after which float32, the one type that every such operator takes, has gaps.
FLOAT32_COUNTS_TO = 2**24


def move(call: Call, data: Collection[int], operands: list[Value | None] | None = None) -> list[Traced]:
    """The outputs of a node that only rearranges the operands at the positions `data`."""
    builder, operands = call.builder, list(call.operands if operands is None else operands)
    views = {place: operand for place, operand in enumerate(operands) if isinstance(operand, Traced)}
    if not views.keys() <= set(data):
        raise ValueError("which values it picks may not depend on the input")
    views = dict(zip(views, builder.together(list(views.values())), strict=True))
    source = next(iter(views.values()))
    size = builder.nodes[source.node].size
    # Constants among the data take the positions after the node's own.
    arrays: list[Array | None] = []
    fixed: list[Array] = []
    end = size
    for place, operand in enumerate(operands):
        if isinstance(operand, Traced):
            operand = views[place].index
        elif operand is not None and place in data:
            fixed.append(operand.reshape(-1))
            operand = np.arange(end, end + operand.size).reshape(operand.shape)
            end += operand.size
        arrays.append(operand)
    dtype = np.float32 if end <= FLOAT32_COUNTS_TO else np.float64
    arrays = [a.astype(dtype) if a is not None and place in data else a for place, a in enumerate(arrays)]
    outputs = [source.picking(output.astype(np.int64)) for output in call.evaluate(arrays)]
    return [_with_constants(call, x, size, np.concatenate(fixed)) for x in outputs] if fixed else outputs


def _with_constants(call: Call, x: Traced, size: int, constants: Array) -> Traced:
    """Give each constant that `x` picks a place of its own after the node's `size` values."""
    builder, index = call.builder, x.index.copy()
    fixed = index >= size
    if not (count := int(fixed.sum())):
        return x
    flat = builder.node(Traced(x.node, (size,)), (size,))
    padded = Traced(builder.add(Pad((0, count)), [flat], (size + count,)), (size + count,))
    filled = builder.affine(padded, shift=np.concatenate([np.zeros(size), constants[index[fixed] - size]]))
    index[fixed] = np.arange(size, size + count)
    return filled.picking(index)


@operator(
    "Transpose", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Tile", "Expand", "Compress",
    "DepthToSpace", "SpaceToDepth", "ReverseSequence", "ArrayFeatureExtractor",
)  # fmt: skip
def rearrange(call: Call) -> list[Traced]:
    return move(call, {0})


@operator("Concat")
def concatenate(call: Call) -> list[Traced]:
    return move(call, range(len(call.operands)))


@operator("ScatterND", "ScatterElements")
def scatter(call: Call) -> list[Traced]:
    if call.get("reduction", "none") != "none":
        raise ValueError("it may overwrite values, but not combine them")
    return move(call, {0, 2})


@operator("Flatten", "Squeeze", "Unsqueeze", "Reshape")
def reshape(call: Call) -> Traced:
    x, rest = call.x, [call.constant(place) for place in range(1, len(call.operands))]
    if call.op == "Reshape" and call.batch > 1 and rest[0][0] > 0 and rest[0][0] % call.batch == 0:
        # The file has its batch size written into the target shape.
        rest = [np.array([rest[0][0] // call.batch, *rest[0][1:]])]
    return x.reshape(*call.evaluate([np.zeros(x.shape, np.float32), *rest])[0].shape)


@operator("Shape", "Size")
def measure(call: Call) -> Array:
    shape = call.x.shape
    return np.array(
        math.prod(shape) if call.op == "Size" else shape[call.get("start") : call.get("end")], np.int64
    )


@operator("Identity")
def identity(call: Call) -> Traced:
    return call.x


@operator("Dropout")
def dropout(call: Call) -> list[Value]:
    if call.constant(2, False) and call.constant(1, 0.5) > 0:
        raise ValueError("it is in training mode, which model.eval() ends")
    return [call.x, np.ones(call.x.shape, bool)]


@operator("Cast")
def cast(call: Call) -> Traced:
    """A change of precision is rounding, which the slack of every proof covers."""
    if call.get("to") in FLOAT_TYPES:
        return call.x
    if call.get("to") == TensorProto.BOOL:
        return call.opaque(lambda x: x != 0)
    return call.opaque(lambda x: straight_through(x.trunc(), x))


@operator("CastLike")
def cast_like(call: Call) -> Value:
    value, like = call.given
    if isinstance(like, Traced):
        return value if isinstance(value, Traced) else value.astype(np.float32)
    if like.dtype.kind != "f":
        raise ValueError("it may only cast to a floating-point type")
    return value


def straight_through(value: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """`value` with the gradient of `x`, so that a staircase does not hide the slope beneath it."""
    return value.detach() + (x - x.detach())


@operator("Pad")
def pad(call: Call) -> Traced:
    x = call.x
    if call.get("mode", "constant") != "constant":
        return move(call, {0})[0]
    rank = len(x.shape)
    widths = np.zeros((2, rank), np.int64)
    widths[:, call.constant(3, np.arange(rank))] = np.reshape(call.constant(1, call.get("pads")), (2, -1))
    kept = tuple(
        slice(max(-low, 0), extent + min(high, 0)) for low, high, extent in zip(*widths, x.shape, strict=True)
    )
    x, widths = x.picking(x.index[kept]), widths.clip(min=0)
    if not widths.any():
        return x
    # Padding the axes in the order in which the node stores them keeps channels-last transpositions away.
    steps = [
        int(np.diff(x.index, axis=axis).flat[0]) if x.shape[axis] > 1 else x.size for axis in range(rank)
    ]
    order = sorted(range(rank), key=lambda axis: -steps[axis])
    stored, widths = x.transpose(*order), widths[:, order]
    shape = tuple(int(extent) for extent in stored.shape + widths.sum(axis=0))
    skip = int(shape[0] == 1)
    layer = Pad(tuple(int(width) for width in widths.T[skip:][::-1].flat))
    node = call.builder.add(layer, [call.builder.node(stored, stored.shape[skip:])], shape[skip:])
    padded = Traced(node, shape)
    if fill := float(np.reshape(call.constant(2, call.get("value", 0.0)), -1)[0]):
        padded = call.builder.affine(
            padded, shift=np.pad(np.zeros(stored.shape), widths.T, constant_values=fill)
        )
    return padded.transpose(*np.argsort(order))


@operator("Resize", "Upsample")
def resize(call: Call) -> Traced:
    x, rest = call.x, [operand for operand in call.operands[1:] if not isinstance(operand, Traced)]
    if call.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise ValueError("tf_crop_and_resize is not supported")
    if call.get("mode", "nearest") == "nearest":
        return move(call, {0})[0]
    shape = call.evaluate([np.zeros(x.shape, np.float32), *rest])[0].shape
    if len(shape) != 4 or shape[:2] != x.shape[:2]:
        raise ValueError("only the height and width of a channels-first image may be resized")
    mode = {"linear": "bilinear", "cubic": "bicubic"}[call.get("mode")]
    corners = call.get("coordinate_transformation_mode") == "align_corners"
    smooth = bool(call.get("antialias"))
    return call.opaque(
        lambda image: F.interpolate(image, shape[2:], mode=mode, align_corners=corners, antialias=smooth), [x]
    )
