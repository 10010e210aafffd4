"""Operators that move values without changing them.

Each is run by onnxruntime on the values' positions in place of the values, which gives the view directly.
"""

import math
from collections.abc import Collection

import numpy as np
import torch
from onnx import TensorProto, helper

from assay_engine.models.network.layers import Pad
from assay_engine.models.network.operators.call import FLOAT_TYPES as FLOAT_TYPES
from assay_engine.models.network.operators.call import INTEGER_TYPES, Call, check_type, operator
from assay_engine.models.network.operators.masks import is_lowest, record_mask, shifted, unmasked
from assay_engine.models.network.tracing import Array, Traced, Value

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
    shift = np.concatenate([np.zeros(size, constants.dtype), constants[index[fixed] - size]])
    filled, hidden = shifted(call, padded, shift), is_lowest(shift)
    if hidden.any():
        record_mask(builder, filled, shifted(call, padded, np.where(hidden, 0, shift)), hidden)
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


def check_not_random(call: Call) -> None:
    if call.constant(2, False) and call.constant(1, 0.5) > 0:
        raise ValueError("it is in training mode, which model.eval() ends")


@operator("Dropout")
def dropout(call: Call) -> list[Value]:
    check_not_random(call)
    return [call.x, np.ones(call.x.shape, bool)]


@operator("Cast")
def cast(call: Call) -> Traced:
    return _cast(call, call.x, call.get("to"))


@operator("CastLike")
def cast_like(call: Call) -> Value:
    value, like = call.given
    if isinstance(like, Traced):
        return value if isinstance(value, Traced) else value.astype(np.float32)
    return _cast(call, call.x, helper.np_dtype_to_tensor_dtype(like.dtype))


def _cast(call: Call, x: Traced, to: int) -> Traced:
    """A change of precision is rounding, which the slack of every proof covers."""
    check_type(to, (*FLOAT_TYPES, *INTEGER_TYPES, TensorProto.BOOL))
    if to in FLOAT_TYPES:
        return x
    if to == TensorProto.BOOL:
        return call.opaque(lambda x: x != 0, [x], "Cast")
    return call.opaque(lambda x: straight_through(x.trunc(), x), [x], "Cast")


def straight_through(value: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """`value` with the gradient of `x`, the straight-through estimator for step functions."""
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
    given = call.operands[2] if len(call.operands) > 2 else None
    fill = (
        given.reshape(-1)[:1]
        if isinstance(given, np.ndarray)
        else np.array([call.get("value", 0.0)], np.float32)
    )
    if fill.any():
        shift = np.pad(np.zeros(stored.shape, fill.dtype), widths.T, constant_values=fill[0])
        padded = shifted(call, padded, shift)
    if is_lowest(fill).any():
        values, hidden = unmasked(call.builder, stored) or (stored, np.zeros(stored.shape, bool))
        values = values.picking(np.pad(values.index, widths.T))
        record_mask(call.builder, padded, values, np.pad(hidden, widths.T, constant_values=True))
    return padded.transpose(*np.argsort(order))
