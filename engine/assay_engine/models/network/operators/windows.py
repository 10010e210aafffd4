"""The geometry of sliding windows, and the pooling operators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.models.network.layers import AvgPool, Conv, MaxPool, Pad, Pair, Shape, Sides
from assay_engine.models.network.operators.call import Call, operator
from assay_engine.models.network.operators.masks import unmasked
from assay_engine.models.network.tracing import Array, Builder, Traced, compact, tensor


@dataclass(frozen=True)
class Windows:
    """The kernel size, stride, dilation and padding on each spatial axis."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape
    overhang: Shape
    """Padding past `after`, for the last window of a pool that rounds its size up."""
    output: Shape

    @property
    def beyond(self) -> Shape:
        """All the padding at the end of each axis."""
        return tuple(a + b for a, b in zip(self.after, self.overhang, strict=True))

    @property
    def sides(self) -> Sides:
        (top, left), (bottom, right) = as_pair(self.before, 0), as_pair(self.beyond, 0)
        return left, right, top, bottom

    def counts(self, extents: Shape, *, with_padding: bool = False) -> Array:
        """How many values each window holds, in the output's shape. The overhang never counts."""
        counts = []
        for axis, extent in enumerate(extents):
            starts = np.arange(self.output[axis]) * self.stride[axis] - self.before[axis]
            taps = starts[:, None] + np.arange(self.kernel[axis]) * self.dilation[axis]
            low, high = (-self.before[axis], extent + self.after[axis]) if with_padding else (0, extent)
            counts.append(((taps >= low) & (taps < high)).sum(axis=1))
        return np.asarray(reduce(np.multiply.outer, counts))


def read_windows(call: Call, extents: Shape, kernel: Sequence[int]) -> Windows:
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
    if output.min() < 1:
        raise ValueError("its kernel is larger than its padded input")
    overhang = ((output - 1) * stride - room).clip(min=0)
    call.builder.check_size((size + before + after).tolist())
    parts = (kernel, stride, dilation, before, after, overhang, output)
    return Windows(*(tuple(int(value) for value in part) for part in parts))


def as_pair(values: Sequence[int], fill: int = 1) -> Pair:
    """A signal is an image one pixel high."""
    return (fill, values[0]) if len(values) == 1 else (values[0], values[1])


def torch_widths(before: Shape, after: Shape) -> list[int]:
    return [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]


def check_pool(call: Call) -> None:
    """Where onnxruntime departs from the standard, the file has two meanings."""
    dilated, mode = max(call.get("dilations") or [1]) > 1, call.get("auto_pad", "")
    if dilated and call.get("ceil_mode") and call.get("count_include_pad"):
        raise ValueError("runtimes disagree on count_include_pad with ceil_mode and dilations")
    if not mode.startswith("SAME"):
        return
    if dilated:
        raise ValueError("runtimes disagree on auto_pad with dilations, which explicit pads would settle")
    # The standard leaves the values that no window reaches at the end; onnxruntime shares them between both.
    extents = np.array(call.given[0].shape[2:])
    unreached = (extents - 1) % (call.get("strides") or 1) + 1 - call.get("kernel_shape")
    if unreached.max() > (1 if mode == "SAME_UPPER" else 2):
        raise ValueError("runtimes disagree on auto_pad with strides so far above the kernel's size")


@operator("MaxPool")
def max_pool(call: Call) -> list[Traced]:
    check_pool(call)
    x, at = _without_masked_border(
        call.builder, call.x, read_windows(call, call.x.shape[2:], call.get("kernel_shape"))
    )
    if not at.counts(x.shape[2:]).all():
        raise ValueError("one of its windows holds only padding")
    if len(at.kernel) > 2:
        return [call.opaque(lambda volume: _unfolded(volume, at, -torch.inf).amax(-1), [x])]
    layer = MaxPool(as_pair(at.kernel), as_pair(at.stride), at.sides, as_pair(at.dilation))
    return [_pooled(call.builder, layer, x, at)]


@operator("AveragePool")
def average_pool(call: Call) -> Traced:
    check_pool(call)
    builder, x = call.builder, call.x
    at = read_windows(call, x.shape[2:], call.get("kernel_shape"))
    counts = at.counts(x.shape[2:], with_padding=bool(call.get("count_include_pad")))
    if not counts.all():
        raise ValueError("one of its windows holds only padding")
    if len(at.kernel) > 2:
        return call.opaque(lambda volume, divisor: _unfolded(volume, at, 0).sum(-1) / divisor, [x, counts])
    kernel, stride = as_pair(at.kernel), as_pair(at.stride)
    if max(at.dilation) == 1:
        divisor = compact(tensor(counts).view(as_pair(at.output)))
        return _pooled(builder, AvgPool(kernel, stride, divisor, at.sides), x, at)
    # Dilated windows are summed by a depthwise convolution with ones.
    channels = x.shape[0] * x.shape[1]
    ones = tensor(np.ones((channels, 1, *kernel)))
    layer = Conv(ones, ones.new_zeros(channels, 1, 1), stride, (0, 0), as_pair(at.dilation), channels)
    sums = builder.add(layer, [zero_padded(builder, x, at)], (channels, *as_pair(at.output)))
    return builder.affine(Traced(sums, (*x.shape[:2], *at.output)), 1 / counts)


def zero_padded(builder: Builder, x: Traced, at: Windows) -> int:
    """A (C, H, W) node that holds `x` with zeros for its padding."""
    channels, (height, width), (left, right, top, bottom) = (
        x.shape[0] * x.shape[1],
        as_pair(x.shape[2:]),
        at.sides,
    )
    shape = (channels, top + height + bottom, left + width + right)
    return builder.add(Pad(at.sides), [builder.node(x, (channels, height, width))], shape)


def _pooled(builder: Builder, layer: MaxPool | AvgPool, x: Traced, at: Windows) -> Traced:
    channels = x.shape[0] * x.shape[1]
    source = builder.node(x, (channels, *as_pair(x.shape[2:])))
    return Traced(builder.add(layer, [source], (channels, *as_pair(at.output))), (*x.shape[:2], *at.output))


def _unfolded(x: Tensor, at: Windows, fill: float) -> Tensor:
    """Each window's values along a last axis: (N, C, *output, size of the kernel)."""
    x = F.pad(x, torch_widths(at.before, at.beyond), value=fill)
    for axis, (kernel, stride, dilation) in enumerate(zip(at.kernel, at.stride, at.dilation, strict=True), 2):
        x = x.unfold(axis, (kernel - 1) * dilation + 1, stride)[..., ::dilation]
    return x.flatten(-len(at.kernel))


def _without_masked_border(builder: Builder, x: Traced, at: Windows) -> tuple[Traced, Windows]:
    """A border of −∞ round a max pool's input is the pool's own padding."""
    if (mask := unmasked(builder, x)) is None or mask[1].all():
        return x, at
    values, hidden = mask
    visible = np.argwhere(~hidden.all(axis=(0, 1)))
    starts, ends = visible.min(axis=0), visible.max(axis=0) + 1
    box = (slice(None), slice(None), *map(slice, starts, ends))
    before, after = at.before + starts, at.after + (x.shape[2:] - ends)
    widened = replace(at, before=tuple(before.tolist()), after=tuple(after.tolist()))
    if hidden[box].any() or not widened.counts(hidden[box].shape[2:]).all():
        return x, at
    return values.picking(values.index[box]), widened
