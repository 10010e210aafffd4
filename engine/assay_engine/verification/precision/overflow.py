"""How far an input can move before some tensor of the file might overflow its floating-point type.

It follows the file's own layers, before any were folded. Let a layer's input be at most H in size at the
example, entry by entry, and move by at most r·D within a radius r. Then every partial sum of a linear layer
is at most |W|·H + r·|W|·D + |b|, and the same holds for an activation, with its steepest slope as |W| and
its value at 0 as b. That is linear in r, so each entry gives the radius at which it reaches the limit.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from assay_engine.attack.region import Norm
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node
from assay_engine.verification.lipschitz.global_bound import NoBoundError, node_bounds
from assay_engine.verification.program.activations import slope_range
from assay_engine.verification.stage import batch_elements

_HEADROOM = 2
"""For the file's rounding on the way, and for the difference of two values, as in a sorted pair."""

_GATED = ("gelu", "gelu_tanh", "hardswish")
_GATE_HEIGHT = 6
"""Files write these as x times a gate of up to this height, and divide afterwards."""


class Overflow:
    """Inputs are flat, float64 and as the file takes them."""

    def __init__(self, network: Network, limit: float, norm: Norm, reach: Tensor) -> None:
        """`limit` is the type's largest number, and `reach` (inputs,) each input's move at a radius of 1."""
        self.network = Network(network.unfolded or network.nodes)
        self.limit, self.norm, self.reach = limit, norm, reach.view(1, *network.input_shape)

    def radius_for_all(self, largest: Tensor) -> float:
        """Safe round every input within ±`largest` (inputs,). It takes one pass, and is loose if deep."""
        return float(self._radius(largest.view_as(self.reach), None)[0])

    def radius(self, x: Tensor) -> Tensor:
        """Safe round each of `x` (examples, inputs), from its own activations and the layers' norms."""
        batch = max(1, 16 * batch_elements(x.device) // sum(node.size for node in self.network.nodes))
        values = (self.network.values(part) for part in x.split(batch))
        return torch.cat([self._radius(clean[0].abs(), clean) for clean in values])

    @cached_property
    def _longest_moves(self) -> list[float]:
        """Each node's move in L2 at a radius of 1, which bounds that of any one entry."""
        length = float(self.reach.max() if self.norm == "l2" else self.reach.norm())
        try:
            return [length * bound for bound in node_bounds(self.network)]
        except NoBoundError:
            return [math.inf] * len(self.network.nodes)

    def _radius(self, first: Tensor, clean: Sequence[Tensor] | None) -> Tensor:
        sizes, moves = {0: first}, {0: self.reach}
        radius = _reached(self.limit - first, self.reach)
        for position, node in enumerate(self.network.nodes[1:], 1):
            absolute, offset, headroom = absolute_node(node)
            size, move = (absolute.forward(*(part[at] for at in node.inputs)) for part in (sizes, moves))
            if headroom:
                radius = radius.minimum(_reached(self.limit - offset - headroom * size, headroom * move))
            if clean is None:
                sizes[position], moves[position] = size + offset, move
            else:
                sizes[position] = clean[position].abs()
                moves[position] = move.clamp(max=self._longest_moves[position])
            for source in set(node.inputs):
                if self.network.consumers[source][-1] == position:
                    del sizes[source], moves[source]
        return radius


def _reached(room: Tensor, move: Tensor) -> Tensor:
    """The least radius (examples,) at which an entry has moved by `room`; 0 if that is negative or NaN."""
    radii = torch.where(move == 0, torch.inf, room / move).where(room >= 0, 0)
    return radii.nan_to_num(nan=0.0, posinf=torch.inf).flatten(1).amin(1)


def absolute_node(node: Node) -> tuple[Node, Tensor | float, float]:
    """The node as |W|, then |b|, and the headroom that it needs: none if it only moves values about."""
    offset: Tensor | float = 0.0
    headroom, layer, zero = _HEADROOM, node.layer, torch.zeros((), dtype=torch.float64)
    match layer:
        case layers.Dense() | layers.Conv():
            offset = layer.bias.abs().view(
                node.shape if isinstance(layer, layers.Dense) else layer.bias.shape
            )
            layer = replace(layer, weight=layer.weight.abs(), bias=torch.zeros_like(layer.bias))
        case layers.Affine():
            offset, layer = layer.shift.abs(), layers.Affine(layer.scale.abs(), zero)
        case layers.Activation() | layers.PRelu():
            offset = layer.forward(zero).abs()
            slope = max(map(abs, slope_range(layer)))
            # One that makes no value larger needs no more headroom than its input has had.
            headroom = 1 if slope <= 1 else headroom * (_GATE_HEIGHT if layer.name in _GATED else 1)
            layer = layers.Affine(zero + slope, zero)
        case layers.AvgPool():
            headroom *= math.prod(layer.kernel)
        case layers.GroupSort(size, stride):
            headroom, layer = 0, layers.Opaque("GroupMax", lambda x: _group_max(x, size, stride))
        case layers.MaxPool() | layers.Concat() | layers.Pad() | layers.Reshape() | layers.Select():
            headroom = 0
        case layers.Add():
            pass
        case _:
            offset, layer = math.inf, layers.Opaque(layer.name, lambda *x: zero.expand(len(x[0]), node.size))
    return replace(node, layer=layer), offset, headroom


def _group_max(x: Tensor, size: int, stride: int) -> Tensor:
    return x.reshape(len(x), -1, size, stride).amax(2, keepdim=True).expand(-1, -1, size, -1)
