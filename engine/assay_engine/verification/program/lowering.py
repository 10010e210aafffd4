"""From the layer graph to a program.

Whatever only moves, scales or adds values stays a sparse matrix until a convolution or an activation needs
it. Sorting is made of pairs: max(a, b) and min(a, b) are (a + b)/2 ± |a − b|/2.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from torch import Tensor

from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node
from assay_engine.models.network.layers import Activation, PRelu, Shape
from assay_engine.verification.program.activations import Nonlinearity, Pool, Relu
from assay_engine.verification.program.operators import Convolution, Grid, Matrix, Operator, Sparse
from assay_engine.verification.program.program import Block, Program, Terms

Index = NDArray[np.int64]
Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class _Value:
    """`Σ matrix @ (output of block) + shift`, flat and in the graph's own order."""

    parts: dict[int, csr_array]
    shift: Numbers

    def through(self, matrix: csr_array) -> "_Value":
        return _Value({at: csr_array(matrix @ part) for at, part in self.parts.items()}, matrix @ self.shift)

    def gather(self, index: Index, weight: Numbers | float = 1.0) -> "_Value":
        """Entry i is the sum over j of weight[j, i] · self[index[j, i]]. A flat `index` has one j."""
        rows = np.broadcast_to(np.arange(index.shape[-1]), index.shape).ravel()
        entries = (np.broadcast_to(weight, index.shape).ravel(), (rows, index.ravel()))
        return self.through(coo_array(entries, shape=(index.shape[-1], len(self.shift))).tocsr())

    def scatter(self, index: Index, size: int) -> "_Value":
        """Zeros, with this value's entries at `index`."""
        entries = (np.ones(len(index)), (index, np.arange(len(index))))
        return self.through(coo_array(entries, shape=(size, len(index))).tocsr())

    def __add__(self, other: "_Value") -> "_Value":
        parts = self.parts | other.parts
        parts |= {at: self.parts[at] + other.parts[at] for at in self.parts.keys() & other.parts.keys()}
        return _Value(parts, self.shift + other.shift)


def can_lower(network: Network) -> bool:
    """Whether the program is of a size to work with: one example's boxes take about 100 bytes a neuron."""
    blocks = neurons = weights = 0
    for node in network.nodes:
        rounds = node.layer.size if isinstance(node.layer, layers.GroupSort) else 1
        members = (
            math.prod(node.layer.kernel) if isinstance(node.layer, layers.MaxPool | layers.AvgPool) else 1
        )
        blocks, neurons = blocks + rounds, neurons + node.size * rounds * members
        if isinstance(node.layer, layers.Conv):
            weights += node.layer.weight.numel() * node.layer.groups * math.prod(node.layer.dilation)
    return blocks <= 500 and neurons <= 2**21 and weights <= 2**25


def lower(network: Network, norms: Sequence[float], *, pools_in_pairs: bool = False) -> Program:
    """The same function as a float64 network that has no opaque layer, given each layer's norm.

    With `pools_in_pairs`, a max pool becomes rounds of pairwise maxima, whose kinks can be branched on.
    """
    builder = _Builder(pools_in_pairs)
    values = [builder.emit(network.input_shape, (), torch.zeros(1))]
    for node, norm in zip(network.nodes[1:], norms[1:], strict=True):
        source = network.nodes[node.inputs[0]].shape
        values.append(builder.node(node, [values[at] for at in node.inputs], source, norm))
    builder.block(values[-1], (network.classes,), None)
    return Program(_fused(builder.blocks))


def _grid(shape: Shape) -> Grid:
    return Grid(shape[1], shape[2], shape[0]) if len(shape) == 3 else Grid(1, 1, math.prod(shape))


def _order(grid: Grid) -> Index:
    """For each neuron of a block, its position in the graph's channels-first order."""
    return np.arange(grid.size).reshape(grid.channels, -1).T.ravel()


def _column(values: Tensor, shape: Shape) -> Tensor:
    return values.double().expand(shape).flatten()[_order(_grid(shape)), None]


class _Builder:
    def __init__(self, pools_in_pairs: bool) -> None:
        self.pools_in_pairs = pools_in_pairs
        self.blocks: list[Block] = []

    def node(self, node: Node, inputs: list[_Value], source: Shape, norm: float) -> _Value:
        value = inputs[0]
        match layer := node.layer:
            case layers.Dense():
                at = self.plain(value, source)
                weight = layer.weight[:, _order(self.blocks[at].grid)]
                return self.emit(
                    (node.size,), ((at, Matrix(weight, self.blocks[at].grid, norm)),), layer.bias
                )
            case layers.Conv():
                operator = Convolution.of(layer, _grid(source), _grid(node.shape), norm)
                return self.emit(node.shape, ((self.plain(value, source), operator),), layer.bias)
            case Activation() | PRelu():
                return self.block(value, source, _canonical(layer, source))
            case layers.MaxPool():
                return self.max_pool(value, layer, source, node.shape)
            case layers.GroupSort():
                return self.sort(value, layer, source)
        return _rearranged(node, inputs, source)

    def emit(
        self, shape: Shape, terms: Terms, bias: Tensor, activation: Nonlinearity | None = None
    ) -> _Value:
        grid = _grid(shape)
        self.blocks.append(Block(grid, terms, _column(bias, shape), activation))
        entries = (np.ones(grid.size), (_order(grid), np.arange(grid.size)))
        return _Value({len(self.blocks) - 1: coo_array(entries).tocsr()}, np.zeros(grid.size))

    def block(self, value: _Value, shape: Shape, activation: Nonlinearity | None) -> _Value:
        grid = _grid(shape)
        terms = tuple(
            (at, Sparse(part[_order(grid)], self.blocks[at].grid, grid)) for at, part in value.parts.items()
        )
        return self.emit(shape, terms, torch.from_numpy(value.shift).view(shape), activation)

    def plain(self, value: _Value, shape: Shape) -> int:
        """A block whose output is `value`: the one it came from if nothing has been done to it since."""
        self.block(value, shape, None)
        (at, operator), *others = self.blocks[-1].terms
        if others or value.shift.any() or not _is_identity(operator):
            return len(self.blocks) - 1
        self.blocks.pop()
        return at

    def exchange(self, value: _Value, first: Index, second: Index, cells: Shape) -> tuple[_Value, _Value]:
        """The larger and the smaller of each pair. `cells` is the (height, width) that the pairs run over."""
        count, pairs = len(first), np.stack([first, second])
        halves = np.repeat([[0.5, 0.5], [0.5, -0.5]], count, axis=1)
        shape = (2 * count // math.prod(cells), *cells)
        slope = torch.tensor([1.0, -1.0]).repeat_interleave(count).view(shape)
        folded = self.block(value.gather(np.tile(pairs, 2), halves), shape, PRelu(_column(slope, shape)))
        parts = np.arange(2 * count).reshape(2, count)
        return folded.gather(parts), folded.gather(parts, np.array([[1.0], [-1.0]]))

    def max_pool(self, value: _Value, layer: layers.MaxPool, source: Shape, target: Shape) -> _Value:
        members = _windows(source, layer.kernel, layer.stride, layer.padding, layer.dilation)
        # A real member of the window stands in for padding, which leaves the maximum as it is.
        value = value.gather(np.where(members < 0, members.max(axis=0), members).ravel())
        if self.pools_in_pairs:
            return self.pairwise_maximum(value, len(members), target)
        shares = self.block(value, (len(members) * target[0], *target[1:]), Pool(len(members), target[0]))
        return shares.gather(np.arange(members.size).reshape(members.shape))

    def pairwise_maximum(self, value: _Value, members: int, target: Shape) -> _Value:
        """`value` holds one member of every window after another. An odd one out is paired with itself."""
        while members > 1:
            places = np.arange(members * math.prod(target)).reshape(members, -1)
            first, second = places[: (members + 1) // 2], places[members // 2 :][::-1]
            value, members = self.exchange(value, first.ravel(), second.ravel(), target[1:])[0], len(first)
        return value

    def sort(self, value: _Value, layer: layers.GroupSort, shape: Shape) -> _Value:
        """Odd-even transposition sort, which takes as many rounds as a group has members."""
        size = math.prod(shape)
        groups = np.arange(size).reshape(-1, layer.size, layer.stride)
        cells = shape[1:] if len(shape) == 3 and layer.stride % math.prod(shape[1:]) == 0 else ()
        for turn in range(layer.size if layer.size > 2 else layer.size - 1):
            first, second = groups[:, turn % 2 : -1 : 2].ravel(), groups[:, turn % 2 + 1 :: 2].ravel()
            larger, smaller = self.exchange(value, first, second, cells)
            high, low = (first, second) if layer.descending else (second, first)
            exchanged = larger.scatter(high, size) + smaller.scatter(low, size)
            idle = np.setdiff1d(groups, [first, second])
            value = exchanged + value.gather(idle).scatter(idle, size) if len(idle) else exchanged
        return value


def _rearranged(node: Node, inputs: list[_Value], source: Shape) -> _Value:
    """The layers that need no block of their own."""
    value = inputs[0]
    match layer := node.layer:
        case layers.Reshape():
            return value
        case layers.Add():
            return value + inputs[1]
        case layers.Select():
            return value.gather(layer.index.flatten().numpy())
        case layers.Affine():
            scaled = value.gather(np.arange(node.size), layer.scale.expand(source).flatten().numpy())
            return replace(scaled, shift=scaled.shift + layer.shift.expand(source).flatten().numpy())
        case layers.Pad():
            index = (
                F.pad(torch.arange(len(value.shift)).view(source), layer.widths, value=-1).flatten().numpy()
            )
            return value.scatter(np.flatnonzero(index >= 0), node.size)
        case layers.AvgPool():
            members = _windows(source, layer.kernel, layer.stride, layer.padding, (1, 1))
            divisor = layer.divisor.double().expand(node.shape).flatten().numpy()
            return value.gather(members.clip(min=0), (members >= 0) / divisor)
        case layers.Concat():
            places = np.split(np.arange(node.size), np.cumsum([len(part.shift) for part in inputs])[:-1])
            first, *rest = (
                part.scatter(place, node.size) for part, place in zip(inputs, places, strict=True)
            )
            return sum(rest, first)
    raise NotImplementedError(layer.name)


def _windows(
    shape: Shape, kernel: layers.Pair, stride: layers.Pair, padding: Shape, dilation: layers.Pair
) -> Index:
    """(members, outputs): the flat input position of each member of each pooling window, −1 for padding."""
    positions = F.pad(torch.arange(math.prod(shape)).view(shape), padding, value=-1)
    for axis, (k, s, d) in enumerate(zip(kernel, stride, dilation, strict=True), 1):
        positions = positions.unfold(axis, d * (k - 1) + 1, s)[..., ::d]
    return positions.permute(3, 4, 0, 1, 2).reshape(math.prod(kernel), -1).numpy()


def _canonical(layer: Activation | PRelu, shape: Shape) -> Activation | PRelu:
    if isinstance(layer, PRelu):
        return PRelu(_column(layer.slope, shape))
    slope = {"relu": 0.0, "abs": -1.0, "leaky_relu": layer.alpha}.get(layer.kind)
    if slope is None:
        return layer
    return (PRelu if slope else Relu)(torch.tensor(slope, dtype=torch.float64))


def _is_identity(operator: Operator) -> bool:
    return isinstance(operator, Sparse) and operator.is_identity


def _fused(blocks: list[Block]) -> tuple[Block, ...]:
    """Merge each block without an activation into its only reader, where that reads it unchanged."""
    readers = Counter(at for block in blocks for at, _ in block.terms)
    kept: dict[int, Block] = {}
    for position, block in enumerate(blocks):
        terms: Terms = ()
        bias = block.bias
        for at, operator in block.terms:
            if at and readers[at] == 1 and kept[at].activation is None and _is_identity(operator):
                merged = kept.pop(at)
                terms, bias = terms + merged.terms, bias + merged.bias
            else:
                terms += ((at, operator),)
        kept[position] = replace(block, terms=terms, bias=bias)
    places = {old: new for new, old in enumerate(kept)}
    return tuple(replace(b, terms=tuple((places[at], op) for at, op in b.terms)) for b in kept.values())
