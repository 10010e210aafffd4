"""The same network in the form whose input gradients a CPU takes soonest. Only the search uses it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.networks.graph import Network, Node
from assay_engine.networks.layers import Conv, Dense, GroupSort, Layer, MaxPool, Shape

# A convolution with fewer output channels than this leaves most of each vector register idle.
LANES = 12


def for_cpu(network: Network) -> Network:
    """Images stay channels-last from layer to layer, and the slowest gradients are written out."""
    nodes = list(network.nodes)
    for position, node in enumerate(nodes[1:], 1):
        source = nodes[before := node.inputs[0]]
        if (
            isinstance(node.layer, MaxPool)
            and source.layer.name == "relu"
            and len(network.consumers[before]) == 1
        ):
            # They commute, and pooling first leaves fewer values to rectify.
            nodes[before], nodes[position] = (
                replace(node, inputs=source.inputs),
                replace(node, layer=source.layer),
            )
    for position, node in enumerate(nodes[1:], 1):
        nodes[position] = replace(node, layer=_faster(node, nodes[node.inputs[0]]))
    return replace(network, nodes=tuple(nodes))


def _faster(node: Node, source: Node) -> Layer:
    match node.layer:
        case Conv() as conv:
            conv = replace(conv, weight=_channels_last(conv.weight))
            slow = max(conv.stride) > 1 or source.shape[0] < LANES / 2
            if slow and conv.groups == 1 and conv.dilation == (1, 1):
                return _Convolution(conv, _Transposed.of(conv, source, node.shape))
            return _ChannelsLast(conv)
        case MaxPool():
            return _ChannelsLast(node.layer)
        case Dense(weight, bias) if len(source.shape) == 3 and source.inputs:
            return _DenseOfImage(weight.view(-1, *source.shape).permute(0, 2, 3, 1).flatten(1), bias)
        case GroupSort(2, stride, descending):
            area = math.prod(source.shape[1:])
            whole = stride % area == 0 and source.shape == node.shape
            return _Pairs((stride // area, *source.shape[1:]) if whole else (stride,), descending)
    return node.layer


def _channels_last(x: Tensor) -> Tensor:
    """Unlike `memory_format`, this also marks a single channel as last, which a convolution then keeps."""
    last = x.permute(0, 2, 3, 1)
    return last.reshape(-1).view(last.shape).permute(0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class _ChannelsLast(Layer):
    layer: Layer

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layer.forward(inputs[0].contiguous(memory_format=torch.channels_last))


@dataclass(frozen=True, eq=False)
class _DenseOfImage(Dense):
    """Its columns are in the order height, width, channel."""

    def forward(self, *inputs: Tensor) -> Tensor:
        return super().forward(inputs[0].permute(0, 2, 3, 1))


@dataclass(frozen=True, eq=False)
class _Pairs(Layer):
    """Sorts pairs of blocks of shape `block`, as min(a, b) = a − relu(a − b) and max(a, b) = b + relu(a − b)."""

    block: Shape
    descending: bool

    def forward(self, *inputs: Tensor) -> Tensor:
        pairs = inputs[0].reshape(len(inputs[0]), -1, 2, *self.block)
        result: Tensor = _Sort.apply(pairs, self.descending)  # type: ignore[no-untyped-call]
        return result


class _Sort(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pairs: Tensor, descending: bool) -> Tensor:
        result = torch.empty_like(pairs)
        low, high = result.unbind(2)[:: -1 if descending else 1]
        first, second = pairs.unbind(2)
        torch.minimum(first, second, out=low)
        torch.maximum(first, second, out=high)
        context.swapped = (first - result[:, :, 0]).abs_().sign_()
        return result

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        result = torch.empty_like(slopes[0])
        first, second = slopes[0].unbind(2)
        torch.lerp(first, second, context.swapped, out=result[:, :, 0])
        torch.lerp(second, first, context.swapped, out=result[:, :, 1])
        return result, None


@dataclass(frozen=True, eq=False)
class _Transposed:
    """A convolution's gradient as an ordinary convolution, each pixel of which gives a tile of the input.

    With stride s, the gradient at place m·s·a + u of the padded input is Σ_i w[u − s·i] · g[m·a + i]: a
    convolution of stride m with a channel for each u < m·s. Torch's own is up to ten times slower where the
    stride is above 1 or the input has few channels.
    """

    conv: Conv
    index: Tensor
    """Where each run of `run` inputs lies in the flat output of `conv`. Both are channels-last."""
    run: int
    shape: Shape

    @classmethod
    def of(cls, conv: Conv, source: Node, after: Shape) -> "_Transposed":
        before = source.shape
        channels = before[0]
        merged = math.ceil(math.sqrt(LANES / (channels * math.prod(conv.stride))))
        kernel, paddings = conv.weight, []
        for axis, (stride, padding) in enumerate(zip(conv.stride, conv.padding, strict=True)):
            size, tile = conv.weight.shape[2 + axis], merged * stride
            tiles = math.ceil((padding + before[1 + axis]) / tile)
            paddings.append(max((size - 1) // stride, merged * tiles - after[1 + axis]))
            taps = torch.arange(tile)[:, None] - stride * torch.arange(-paddings[-1], merged)
            kernel = kernel.movedim(2, -1)[..., taps.clamp(0, size - 1)] * ((taps >= 0) & (taps < size))
        # From (output, input, tile row, i, tile column, j).
        high, wide = kernel.shape[2], kernel.shape[4]
        kernel = _channels_last(kernel.permute(2, 4, 1, 0, 3, 5).flatten(0, 2))
        back = Conv(kernel, kernel.new_zeros(len(kernel), 1, 1), (merged, merged), (paddings[0], paddings[1]))
        rows, columns = ((after[1 + axis] + paddings[axis]) // merged for axis in (0, 1))
        places = torch.arange(rows * columns * len(kernel)).view(rows, columns, high, wide, channels)
        places = places.transpose(1, 2).reshape(rows * high, columns * wide, channels)
        top, left = conv.padding
        places = places[top : top + before[1], left : left + before[2]]
        if source.inputs:
            return cls(back, places[..., 0].flatten() // channels, channels, before)
        return cls(back, places.permute(2, 0, 1).flatten(), 0, before)

    def __call__(self, slope: Tensor) -> Tensor:
        tiles = self.conv.forward(slope).permute(0, 2, 3, 1).flatten(1)
        if not self.run:
            return tiles.index_select(1, self.index).view(-1, *self.shape)
        return (
            tiles.unflatten(1, (-1, self.run))
            .index_select(1, self.index)
            .view(-1, *self.shape[1:], self.shape[0])
            .permute(0, 3, 1, 2)
        )


@dataclass(frozen=True, eq=False)
class _Convolution(Layer):
    conv: Conv
    transposed: _Transposed

    def forward(self, *inputs: Tensor) -> Tensor:
        result: Tensor = _Convolve.apply(inputs[0], self)  # type: ignore[no-untyped-call]
        return result


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: _Convolution) -> Tensor:
        context.transposed = layer.transposed
        return layer.conv.forward(x)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        return context.transposed(slopes[0]), None
