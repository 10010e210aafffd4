"""Matrix products, convolutions, pools and reductions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from assay_engine.networks.layers import Activation, AvgPool, Conv, Dense, MaxPool, Pad, Pair, Shape, Sides
from assay_engine.networks.operators.arithmetic import add, scaled
from assay_engine.networks.operators.call import Call, operator
from assay_engine.networks.operators.sorting import sort_last_axis
from assay_engine.networks.tracing import Array, Builder, Traced, Value, compact, tensor


def times_matrix(builder: Builder, x: Traced, matrix: Array) -> Traced:
    """x @ matrix. Over several rows it is a 1×1 convolution."""
    width, outputs = matrix.shape
    if x.shape[-1] != width:
        raise ValueError(f"shapes {x.shape} and {matrix.shape} do not fit")
    rows, weight, shape = x.size // width, tensor(matrix.T), (*x.shape[:-1], outputs)
    if rows == 1:
        return Traced(
            builder.add(Dense(weight, weight.new_zeros(outputs)), [builder.node(x)], (outputs,)), shape
        )
    columns, stored = x.reshape(rows, width).transpose(1, 0), builder.nodes[x.node].shape
    grid = stored[1:] if len(stored) == 3 and math.prod(stored[1:]) == rows else (rows, 1)
    layer = Conv(weight[:, :, None, None], weight.new_zeros(outputs, 1, 1))
    node = builder.add(layer, [builder.node(columns, (width, *grid))], (outputs, *grid))
    return Traced(node, (outputs, rows)).transpose(1, 0).reshape(*shape)


def _flipped(x: Traced) -> Traced:
    return x.picking(x.index.swapaxes(-1, -2))


def _product(call: Call, first: Value, second: Value) -> Traced:
    builder = call.builder
    if isinstance(first, Traced) and not isinstance(second, Traced) and second.ndim <= 2:
        result = times_matrix(builder, first, second.reshape(len(second), -1))
        return result if second.ndim == 2 else result.reshape(*result.shape[:-1])
    if isinstance(second, Traced) and not isinstance(first, Traced) and first.ndim == 2:
        if len(second.shape) == 1:
            return times_matrix(builder, second, first.T)
        return _flipped(times_matrix(builder, _flipped(second), first.T))
    return call.opaque(torch.matmul, [first, second])


@operator("MatMul")
def matmul(call: Call) -> Traced:
    return _product(call, *call.given)


@operator("Gemm")
def gemm(call: Call) -> Value:
    # Old files feed Gemm tensors of higher rank, and mean them flattened.
    first, second = (
        operand.reshape(operand.shape[0], math.prod(operand.shape[1:])) for operand in call.given[:2]
    )
    first = first.transpose(1, 0) if call.get("transA") else first
    second = second.transpose(1, 0) if call.get("transB") else second
    result = scaled(call.builder, _product(call, first, second), call.get("alpha", 1.0))
    if len(call.given) == 2:
        return result
    return add(call.builder, result, scaled(call.builder, call.given[2], call.get("beta", 1.0)))


@operator("LinearClassifier")
def linear_classifier(call: Call) -> list[Value | None]:
    """`outputs` has taken away a transform that ends the model. One-versus-rest keeps its sigmoids."""
    transform = call.get("post_transform", "NONE")
    if transform not in ("NONE", "LOGISTIC"):
        raise ValueError("its probabilities may only be the model's output")
    matrix = np.reshape(call.get("coefficients"), (-1, call.x.size)).T
    scores = times_matrix(call.builder, call.x.reshape(1, call.x.size), matrix)
    scores = call.builder.affine(scores, shift=np.array(call.get("intercepts", 0.0)))
    return [None, scores if transform == "NONE" else call.builder.elementwise(Activation("sigmoid"), scores)]


@dataclass(frozen=True)
class Windows:
    """Where a kernel lands on each spatial axis."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    overhang: Shape
    """Padding past `after`, for the last window of a pool that rounds its size up."""
    output: Shape

    @property
    def sides(self) -> Sides:
        top, left = _pair(self.before, 0)
        bottom, right = _pair([a + b for a, b in zip(self.after, self.overhang, strict=True)], 0)
        return left, right, top, bottom


def _windows(call: Call, extents: Shape, kernel: Sequence[int]) -> Windows:
    rank = len(extents)
    stride, dilation = (np.array(call.get(name) or [1] * rank) for name in ("strides", "dilations"))
    size, reach = np.array(extents), (np.array(kernel) - 1) * dilation + 1
    if min(*stride, *dilation, *kernel) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    mode = call.get("auto_pad", "NOTSET")
    before, after = np.reshape((mode != "VALID" and call.get("pads")) or [0] * 2 * rank, (2, rank))
    if mode.startswith("SAME"):
        padding = ((-(-size // stride) - 1) * stride + reach - size).clip(min=0)
        before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
        after = padding - before
    if min(*before, *after) < 0:
        raise ValueError("its padding is negative")
    room = size + before + after - reach
    output = room // stride + 1
    if call.get("ceil_mode"):
        output += (room % stride > 0) & (output * stride < size + before)
    overhang = ((output - 1) * stride - room).clip(min=0)
    call.builder.check_size((size + before + after).tolist())
    parts = (kernel, stride, dilation, before, after, overhang, output)
    return Windows(*(tuple(int(value) for value in part) for part in parts))


def _pair(values: Sequence[int], fill: int = 1) -> Pair:
    """A signal is an image one pixel high."""
    return (fill, values[0]) if len(values) == 1 else (values[0], values[1])


def _torch_widths(before: Shape, after: Shape) -> list[int]:
    return [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]


@operator("Conv")
def convolution(call: Call) -> Traced:
    builder, x, weight, groups = call.builder, call.x, call.constant(1), call.get("group", 1)
    bias, at = call.constant(2, np.zeros(len(weight))), _windows(call, x.shape[2:], weight.shape[2:])
    if x.shape[1] != weight.shape[1] * groups or len(weight) % groups:
        raise ValueError(f"an input of shape {x.shape} does not fit weights of shape {weight.shape}")
    if x.shape[0] > 1 or len(at.kernel) > 2:
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(at.kernel) - 1]
        widths = _torch_widths(at.before, at.after)
        return call.opaque(
            lambda v, w, b: convolve(F.pad(v, widths), w, b, at.stride, 0, at.dilation, groups),
            [x, weight, bias],
        )
    channels, (height, width), (left, right, top, bottom) = x.shape[1], _pair(x.shape[2:]), at.sides
    padded = builder.add(
        Pad(at.sides),
        [builder.node(x, (channels, height, width))],
        (channels, top + height + bottom, left + width + right),
    )
    kernel = tensor(weight).reshape(*weight.shape[:2], *_pair(at.kernel))
    layer = Conv(kernel, tensor(bias).view(-1, 1, 1), _pair(at.stride), (0, 0), _pair(at.dilation), groups)
    return Traced(
        builder.add(layer, [padded], (len(weight), *_pair(at.output))), (1, len(weight), *at.output)
    )


@operator("ConvTranspose")
def transposed_convolution(call: Call) -> Traced:
    """A convolution with the kernel mirrored, over the input spread out by the stride."""
    builder, x, weight, groups = call.builder, call.x, call.constant(1), call.get("group", 1)
    if x.shape[0] > 1 or len(x.shape) != 4 or call.get("output_shape") or "SAME" in call.get("auto_pad", ""):
        raise ValueError("only two dimensions with explicit padding are supported")
    _, channels, height, width = x.shape
    stride, dilation = _pair(call.get("strides", (1, 1))), _pair(call.get("dilations", (1, 1)))
    spread = (channels, height * stride[0], width * stride[1])
    cells = builder.node(x, (channels, height, 1, width, 1))
    cells = builder.add(
        Pad((0, stride[1] - 1, 0, 0, 0, stride[0] - 1)),
        [cells],
        (channels, height, stride[0], width, stride[1]),
    )
    kernel = tensor(weight).unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(2, 3).contiguous()
    reach = (dilation[0] * (weight.shape[2] - 1), dilation[1] * (weight.shape[3] - 1))
    bias = tensor(call.constant(2, np.zeros(len(kernel)))).view(-1, 1, 1)
    shape = (len(kernel), spread[1] + reach[0], spread[2] + reach[1])
    layer = Conv(kernel, bias, (1, 1), reach, dilation, groups)
    full = Traced(builder.add(layer, [builder.node(Traced(cells, spread), spread)], shape), (1, *shape))
    pads, extra = call.get("pads", [0] * 4), call.get("output_padding", (0, 0))
    ends = [shape[1 + axis] - stride[axis] + 1 + extra[axis] - pads[2 + axis] for axis in (0, 1)]
    return full.picking(full.index[..., pads[0] : ends[0], pads[1] : ends[1]])


@operator("MaxPool", "AveragePool")
def pool(call: Call) -> list[Traced]:
    x = call.x
    at = _windows(call, x.shape[2:], call.get("kernel_shape"))
    if len(at.kernel) > 2:
        return [_volume_pool(call, at)]
    channels = x.shape[0] * x.shape[1]
    kernel, stride, extents = _pair(at.kernel), _pair(at.stride), _pair(x.shape[2:])
    real = torch.ones(1, 1, *extents, dtype=torch.float64)
    layer: MaxPool | AvgPool
    if call.op == "MaxPool":
        layer = MaxPool(kernel, stride, at.sides, _pair(at.dilation))
        if not layer.forward(real).isfinite().all():
            raise ValueError("one of its windows holds only padding")
    elif max(at.dilation) > 1:
        raise ValueError("dilation is not supported")
    else:
        counted = F.pad(real, _torch_widths(at.before, at.after), value=call.get("count_include_pad", 0))
        counted = F.pad(counted, _torch_widths((0,) * len(at.overhang), at.overhang))
        layer = AvgPool(
            kernel, stride, compact(F.avg_pool2d(counted, kernel, stride, divisor_override=1)[0, 0]), at.sides
        )
    node = call.builder.add(
        layer, [call.builder.node(x, (channels, *extents))], (channels, *_pair(at.output))
    )
    return [Traced(node, (*x.shape[:2], *at.output))]


def _volume_pool(call: Call, at: Windows) -> Traced:
    ceil = bool(call.get("ceil_mode"))
    if call.op == "MaxPool":
        return call.opaque(lambda x: F.max_pool3d(x, at.kernel, at.stride, at.before, at.dilation, ceil))
    counted = bool(call.get("count_include_pad"))
    return call.opaque(lambda x: F.avg_pool3d(x, at.kernel, at.stride, at.before, ceil, counted))


def reduced_axes(call: Call) -> tuple[int, ...]:
    rank = len(call.x.shape)
    if call.op.startswith("Global"):
        return tuple(range(2, rank))
    axes = np.reshape(call.constant(1, call.get("axes", [])), -1)
    if not len(axes):
        return () if call.get("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({int(axis) % rank for axis in axes}))


@operator("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "GlobalAveragePool", "GlobalMaxPool")
def reduce(call: Call) -> Traced:
    builder, x, axes = call.builder, call.x, reduced_axes(call)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [
        1 if axis in axes else extent
        for axis, extent in enumerate(x.shape)
        if axis in kept or call.get("keepdims", 1)
    ]
    count = math.prod(x.shape[axis] for axis in axes)
    rows = x.transpose(*kept, *axes).reshape(x.size // count, count)
    if call.op == "ReduceMin" or (call.op == "ReduceMax" and count <= 2):
        ordered = sort_last_axis(builder, rows)
        return ordered.picking(ordered.index[:, 0 if call.op == "ReduceMin" else -1]).reshape(*shape)
    window = _pair([x.shape[axis] for axis in axes]) if len(axes) == 2 else (1, count)
    divisor = tensor(1.0 if call.op == "ReduceSum" else count).view(1, 1)
    layer = MaxPool(window, window) if "Max" in call.op else AvgPool(window, window, divisor)
    node = builder.add(layer, [builder.node(rows, (rows.shape[0], *window))], (rows.shape[0], 1, 1))
    return Traced(node, tuple(shape))
