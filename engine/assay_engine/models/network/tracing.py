"""Builds a layer graph from what an ONNX graph does to one example.

Moving values about (reshape, transpose, slice, concatenate) adds no layer by itself: it changes a view of a
node. A layer appears only where the next operator needs the values in order, so a channels-last model's
transpositions cancel, and a MaxMin's slices are seen to be halves of one tensor.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from assay.schemas.limits import Limits
from assay_engine.errors import check_limit
from assay_engine.models.network.graph import Node
from assay_engine.models.network.layers import Affine, Concat, Input, Layer, Reshape, Select, Shape

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Traced:
    """An ONNX tensor that depends on the input: `node`'s flattened output, picked in the order of `order`."""

    node: int
    shape: Shape
    """In ONNX, at a batch of one."""
    order: Array | None = None
    """Flat positions in the node; None for all of them in order."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def index(self) -> Array:
        return (np.arange(self.size) if self.order is None else self.order).reshape(self.shape)

    def reshape(self, *shape: int) -> "Traced":
        if math.prod(shape) != self.size:
            raise ValueError(f"shape {self.shape} does not fit {shape}")
        return Traced(self.node, shape, self.order)

    def picking(self, index: Array) -> "Traced":
        """Another view of the same node."""
        return Traced(self.node, index.shape, index.reshape(-1))

    def transpose(self, *axes: int) -> "Traced":
        return self.picking(self.index.transpose(axes))


Value = Traced | Array


def tensor(array: Array | float) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))


def compact(values: Tensor) -> Tensor:
    """The smallest tensor that broadcasts to the same values."""
    for axis in range(values.dim()):
        first = values.narrow(axis, 0, 1)
        if values.stride(axis) == 0 or bool((values == first).all()):
            values = first
    return values.contiguous()


def selection(index: Tensor, size: int) -> Layer:
    """The fastest layer that picks `index` from `size` values."""
    if len(index) != size:
        return Select(index)
    everything = torch.arange(size)
    if torch.equal(index, everything):
        return Reshape()
    # A transposition's index is a nest of arithmetic runs: read off each run's step and length.
    axes: list[tuple[int, int]] = []
    rest = index
    while len(rest) > 1:
        step = int(rest[1] - rest[0])
        changes = (rest.diff() != step).nonzero()
        length = int(changes[0]) + 1 if len(changes) else len(rest)
        axes.insert(0, (step, length))
        rest = rest[::length]
    stored = sorted(range(len(axes)), key=lambda axis: -axes[axis][0])
    shape = tuple(axes[axis][1] for axis in stored)
    order = tuple(stored.index(axis) for axis in range(len(axes)))
    if math.prod(shape) == size and torch.equal(everything.view(shape).permute(order).flatten(), index):
        return Select(index, (shape, order))
    return Select(index)


class Builder:
    def __init__(self, input_shape: Shape, limits: Limits) -> None:
        self.limits = limits
        self.nodes = [Node(Input(), (), input_shape)]
        self.known: dict[Hashable, int] = {}
        """Nodes by what they compute, so that one asked for twice is built once."""
        self.masks: dict[int, tuple[Traced, Array]] = {}
        """For a node that holds a mask: the values beneath it and which are hidden, flat and in its order."""

    def check_size(self, shape: Sequence[int]) -> None:
        check_limit(
            self.limits, "tensor_elements", math.prod(shape), "elements in one of the model's tensors"
        )

    def add(self, layer: Layer, inputs: Sequence[int], shape: Shape, key: Hashable = None) -> int:
        if key is not None and key in self.known:
            return self.known[key]
        self.check_size(shape)
        if min(shape) < 1:
            raise ValueError("its output would be empty")
        self.nodes.append(Node(layer, tuple(inputs), shape))
        self.known[key] = len(self.nodes) - 1
        return len(self.nodes) - 1

    def node(self, x: Traced, shape: Shape | None = None) -> int:
        """A node that holds exactly `x`'s values in order, in `shape` (else in any)."""
        source = self.nodes[x.node]
        layer = Reshape() if x.order is None else selection(torch.tensor(x.order), source.size)
        if isinstance(layer, Reshape) and shape in (None, source.shape):
            return x.node
        shape = shape or example_shape(x.shape)
        picked = None if x.order is None or isinstance(layer, Reshape) else x.order.tobytes()
        return self.add(layer, [x.node], shape, key=(x.node, shape, picked))

    def whole(self, x: Traced) -> Traced:
        """`x` as a view that holds each value of its node once, as elementwise layers need."""
        size = self.nodes[x.node].size
        if x.order is None or (x.size == size and np.bincount(x.order).max() == 1):
            return x
        return Traced(self.node(x), x.shape)

    def beneath(self, x: Traced, values: Array) -> Array:
        """`values`, which line up with the whole view `x`, in the order and shape of its node."""
        values = np.broadcast_to(values, x.shape)
        if x.order is not None:
            values, ordered = np.empty(x.size, values.dtype), values
            values[x.order] = ordered.reshape(-1)
        return values.reshape(self.nodes[x.node].shape)

    def elementwise(self, layer: Layer, x: Traced, *others: Traced) -> Traced:
        """`layer` applied to operands of one shape. A constant in it must come from `coefficients`."""
        x = self.whole(x)
        shape = self.nodes[x.node].shape
        rest = [
            self.node(other if x.order is None else other.picking(self.beneath(x, other.index)), shape)
            for other in others
        ]
        return Traced(self.add(layer, [x.node, *rest], shape), x.shape, x.order)

    def coefficients(self, x: Traced, values: Array | float) -> Tensor:
        """A constant that broadcasts to the whole view `x`, as one that broadcasts to its node."""
        values = np.asarray(values)
        return tensor(values.reshape(())) if values.size == 1 else compact(tensor(self.beneath(x, values)))

    def broadcast(self, x: Traced, *others: Shape) -> Traced:
        shape = np.broadcast_shapes(x.shape, *others)
        self.check_size(shape)
        return x.reshape(*shape) if math.prod(shape) == x.size else x.picking(np.broadcast_to(x.index, shape))

    def affine(self, x: Traced, scale: Array | float = 1.0, shift: Array | float = 0.0) -> Traced:
        x = self.whole(self.broadcast(x, np.shape(scale), np.shape(shift)))
        return self.elementwise(Affine(self.coefficients(x, scale), self.coefficients(x, shift)), x)

    def together(self, views: Sequence[Traced]) -> list[Traced]:
        """The same values, as views of a single node."""
        sources = list(dict.fromkeys(view.node for view in views))
        if len(sources) == 1:
            return list(views)
        shapes = [self.nodes[source].shape for source in sources]
        sizes = [math.prod(shape) for shape in shapes]
        if len({shape[1:] for shape in shapes}) > 1:
            shapes = [(size,) for size in sizes]
        parts = [
            self.node(Traced(source, shape), shape) for source, shape in zip(sources, shapes, strict=True)
        ]
        shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
        joined = Traced(self.add(Concat(), parts, shape, key=(Concat, *parts)), shape)
        offsets = dict(zip(sources, np.cumsum([0, *sizes[:-1]]), strict=True))
        return [joined.picking(view.index + offsets[view.node]) for view in views]


def example_shape(shape: Shape) -> Shape:
    """An ONNX shape without its batch of one."""
    return (shape[1:] if shape[:1] == (1,) else shape) or (1,)
