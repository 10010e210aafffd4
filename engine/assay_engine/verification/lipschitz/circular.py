"""Convolutions with circular padding, which a file writes as a selection and then a convolution.

The selection repeats the corners four times, so the product of the two norms is twice the norm of the pair.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.models.network.graph import Network
from assay_engine.models.network.layers import Conv, Select, Shape
from assay_engine.verification.lipschitz.norms import Periods, convolution_norm


@dataclass(frozen=True)
class CircularConv:
    layer: Conv
    shape: Shape
    """Of the padded input."""
    periods: Periods

    @classmethod
    def of(cls, layer: Conv, sources: Tensor) -> "CircularConv | None":
        """None unless the input repeats. Entries with the same number in `sources` (C, H, W) are equal."""
        down, across = (None if layer.padding[axis] else _period(sources, axis + 1) for axis in (0, 1))
        return cls(layer, tuple(sources.shape), (down, across)) if down or across else None

    def unpadded(self, values: Tensor) -> Tensor:
        """One period of `values` (C, H, W)."""
        return values[:, : self.periods[0], : self.periods[1]]

    def norm(self) -> float:
        """Of the map from one period of the input to the output."""
        return convolution_norm(self.layer, self.shape, self.periods)


def circular_conv(network: Network, position: int) -> tuple[CircularConv, int, float] | None:
    """The node as a circular convolution, the node that is padded, and the norm from that to one period."""
    node = network.nodes[position]
    if not isinstance(node.layer, Conv) or not isinstance(network.nodes[node.inputs[0]].layer, Select):
        return None
    source, index = selected(network, node.inputs[0])
    found = CircularConv.of(node.layer, index)
    return (found, source, selection_norm(found.unpadded(index))) if found else None


def selected(network: Network, position: int) -> tuple[int, Tensor]:
    """The node from which this one only selects, or itself; and the flat places, in this one's shape."""
    node = network.nodes[position]
    index = torch.arange(node.size).view(node.shape)
    while isinstance(node.layer, Select):
        index, position = node.layer.index.flatten()[index], node.inputs[0]
        node = network.nodes[position]
    return position, index


def selection_norm(index: Tensor) -> float:
    return math.sqrt(int(index.flatten().bincount().max()))


def _period(sources: Tensor, axis: int) -> int | None:
    lines = sources.movedim(axis, 0).flatten(1)
    repeats = (lines[1:, 0] == lines[0, 0]).nonzero()[:, 0] + 1
    return next((step for step in repeats.tolist() if torch.equal(lines[step:], lines[:-step])), None)
