"""The global Lipschitz bound in L2: each layer's own bound, combined along the graph."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from assay_engine.errors import EngineError
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network
from assay_engine.verification.lipschitz.margin import head_gram, pair_rates
from assay_engine.verification.lipschitz.norms import (
    ROUND_UP,
    SMALLEST_BOUND,
    convolution_norm,
    matrix_norm,
    most_windows,
    norm_bracket,
    norm_seconds,
)
from assay_engine.verification.program.activations import slope_range

_QUICK_SECONDS, _AFFORDABLE_SECONDS = 0.02, 2
"""A layer, and a network, that take less get their tight bounds whatever the use of them."""


class NoBoundError(EngineError):
    """The network has a layer whose output we cannot bound. The message names it."""


def layer_norms(network: Network, steepest: float = math.inf) -> list[float]:
    """An upper bound on each node's own Lipschitz constant.

    Large layers get rough bounds if, even with tight ones, every logit gap could close faster than
    `steepest`. Lack of time is no reason: one rough layer would cost a Lipschitz network every certificate.
    """
    if network.opaque:
        raise NoBoundError(f"No bound is known for {', '.join(network.opaque)}, so nothing can be certified.")
    values, dear = [1.0], {}
    for position, node in enumerate(network.nodes[1:], 1):
        layer, shape = node.layer, network.nodes[node.inputs[0]].shape
        if isinstance(layer, layers.Dense | layers.Conv) and norm_seconds(layer, shape) > _QUICK_SECONDS:
            dear[position] = layer, shape
        values.append(math.nan if position in dear else _layer_norm(layer, shape))

    if steepest < math.inf and sum(norm_seconds(*entry) for entry in dear.values()) > _AFFORDABLE_SECONDS:
        least = values.copy()
        for position, (layer, _) in dear.items():
            least[position], values[position] = norm_bracket(layer)
        gram = head_gram(network, node_bounds(network, least))
        if pair_rates(gram, torch.arange(len(gram))).min() > steepest:
            return values
    for position, (layer, shape) in dear.items():
        values[position] = _layer_norm(layer, shape)
    return values


def node_bounds(network: Network, norms: Sequence[float] | None = None) -> list[float]:
    """For every node of a float64 network, an L with ‖f(a) − f(b)‖₂ ≤ L·‖a − b‖₂ for all inputs a and b."""
    norms, bounds = norms or layer_norms(network), [1.0]
    for node, norm in zip(network.nodes[1:], norms[1:], strict=True):
        inputs = [bounds[source] for source in node.inputs]
        joined = math.hypot(*inputs) if isinstance(node.layer, layers.Concat) else sum(inputs)
        if not math.isfinite(bound := joined * norm * ROUND_UP):
            raise NoBoundError(f"The bound is not finite at {node.layer.name}, so nothing can be certified.")
        bounds.append(max(bound, SMALLEST_BOUND))
    return bounds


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
            # A window's maximum moves no further than its furthest pixel.
            return math.sqrt(most_windows(layer))
        case layers.AvgPool():
            return _average_norm(layer, shape)
        case layers.Add() | layers.Concat() | layers.Pad() | layers.Reshape() | layers.GroupSort():
            return 1.0
    raise NoBoundError(f"No bound is known for {layer.name}, so nothing can be certified.")


def _average_norm(layer: layers.AvgPool, shape: layers.Shape) -> float:
    """Schur's test on one channel's matrix A: ‖A‖² is at most the largest entry of |A|ᵀ|A|·1."""
    ones = layer.divisor.new_ones(1, 1, *shape[1:], dtype=torch.float64)
    shares = layer.forward(ones).abs() / layer.divisor.abs()
    spread = F.conv_transpose2d(shares, ones.new_ones(1, 1, *layer.kernel), stride=layer.stride)
    return math.sqrt(float(spread[..., layer.padding[2] :, layer.padding[0] :].max()))
