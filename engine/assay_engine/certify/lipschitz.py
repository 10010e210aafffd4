"""The global Lipschitz bound in L2: each layer's own bound, combined along the graph."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from assay_engine.certify.activations import slope_range
from assay_engine.certify.norms import ROUND_UP, SMALLEST_BOUND, convolution_norm, matrix_norm
from assay_engine.errors import EngineError
from assay_engine.networks import layers
from assay_engine.networks.graph import Network


class NoBoundError(EngineError):
    """The network has a layer whose output we cannot bound. The message names it."""


def lipschitz_bound(network: Network) -> float:
    """An L with ‖f(a) − f(b)‖₂ ≤ L·‖a − b‖₂ for all inputs, where f gives a float64 network's logits."""
    return node_bounds(network)[-1]


def node_bounds(network: Network) -> list[float]:
    """The Lipschitz bound of every node's output as a function of the network's input."""
    if network.opaque:
        raise NoBoundError(f"No bound is known for {', '.join(network.opaque)}, so nothing can be certified.")
    bounds = [1.0]
    for position, node in enumerate(network.nodes[1:], 1):
        bound = node_bound(network, position, [bounds[source] for source in node.inputs])
        bounds.append(max(bound, SMALLEST_BOUND))
        if not math.isfinite(bound):
            raise NoBoundError(f"The bound is not finite at {node.layer.name}, so nothing can be certified.")
    return bounds


def node_bound(network: Network, position: int, inputs: Sequence[float]) -> float:
    """How far a node's output can move in L2 when each input moves by at most `inputs`."""
    node = network.nodes[position]
    match node.layer:
        case layers.Add():
            return sum(inputs) * ROUND_UP
        case layers.Concat():
            return math.hypot(*inputs) * ROUND_UP
        case layer:
            return inputs[0] * _layer_norm(layer, network.nodes[node.inputs[0]].shape) * ROUND_UP


def _layer_norm(layer: layers.Layer, shape: layers.Shape) -> float:
    match layer:
        case layers.Dense():
            return matrix_norm(layer.weight)
        case layers.Conv():
            return convolution_norm(layer, shape)
        case layers.Affine():
            return float(layer.scale.abs().max())
        case layers.Activation() | layers.PRelu():
            return max(map(abs, slope_range(layer)))
        case layers.Select():
            return math.sqrt(int(layer.index.bincount().max()))
        case layers.MaxPool():
            return math.sqrt(_most_windows(layer))
        case layers.AvgPool():
            return _average_norm(layer, shape)
        case layers.Pad() | layers.Reshape() | layers.GroupSort():
            return 1.0
    raise NoBoundError(f"No bound is known for {layer.name}, so nothing can be certified.")


def _most_windows(layer: layers.MaxPool) -> int:
    """The most windows that hold one pixel. A window's maximum moves no further than its furthest pixel."""
    axes = zip(layer.kernel, layer.stride, layer.dilation, strict=True)
    return math.prod(min(k, -(-(d * (k - 1) + 1) // s)) for k, s, d in axes)


def _average_norm(layer: layers.AvgPool, shape: layers.Shape) -> float:
    """Schur's test on one channel's matrix A: ‖A‖² is at most the largest entry of |A|ᵀ|A|·1."""
    ones = layer.divisor.new_ones(1, 1, *shape[1:], dtype=torch.float64)
    shares = layer.forward(ones).abs() / layer.divisor.abs()
    spread = F.conv_transpose2d(shares, ones.new_ones(1, 1, *layer.kernel), stride=layer.stride)
    return math.sqrt(float(spread[..., layer.padding[2] :, layer.padding[0] :].max()))
