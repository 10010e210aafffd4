"""The global Lipschitz bound in L2: each layer's own bound, combined along the graph."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F

from assay_engine.errors import EngineError
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network
from assay_engine.verification.lipschitz.circular import circular_conv, selection_norm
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
from assay_engine.verification.lipschitz.skew_series import series_norms
from assay_engine.verification.program.activations import slope_range

_QUICK_SECONDS, _AFFORDABLE_SECONDS = 0.02, 2
"""A layer, and a network, whose tight bounds take less than this always get them."""


class NoBoundError(EngineError):
    """The network has a layer whose output we cannot bound. The message names it."""


class LayerNorms(list[float]):
    """An upper bound on each node's own Lipschitz constant, which holds for any input of that node."""

    def __init__(self, own: Iterable[float], circular: dict[int, float]) -> None:
        super().__init__(own)
        self.circular = circular
        """Of each circular convolution, the norm from one period of its input."""


def layer_norms(network: Network, steepest: float = math.inf) -> LayerNorms:
    """The norms of all layers.

    Large layers get loose bounds if, even with tight ones, every margin's Lipschitz bound would exceed
    `steepest`. Time alone is no reason: one loose layer would cost a 1-Lipschitz network every certificate.
    """
    if network.opaque:
        raise NoBoundError(f"No bound is known for {', '.join(network.opaque)}, so nothing can be certified.")
    values, costly = [1.0], {}
    for position, node in enumerate(network.nodes[1:], 1):
        layer, shape = node.layer, network.nodes[node.inputs[0]].shape
        if isinstance(layer, layers.Dense | layers.Conv) and norm_seconds(layer, shape) > _QUICK_SECONDS:
            costly[position] = layer, shape
        values.append(math.nan if position in costly else _layer_norm(layer, shape))
    circular = {at: found[0] for at in range(len(values)) if (found := circular_conv(network, at))}
    quick = {at: conv.norm() for at, conv in circular.items() if at not in costly}

    if steepest < math.inf and sum(norm_seconds(*entry) for entry in costly.values()) > _AFFORDABLE_SECONDS:
        least = values.copy()
        for position, (layer, _) in costly.items():
            least[position], values[position] = norm_bracket(layer)
        optimistic = LayerNorms(least, {at: least[at] for at in circular} | quick)
        gram = head_gram(network, node_bounds(network, optimistic))
        if pair_rates(gram, torch.arange(len(gram))).min() > steepest:
            return LayerNorms(values, quick)
    for position, (layer, shape) in costly.items():
        values[position] = _layer_norm(layer, shape)
    return LayerNorms(values, quick | {at: conv.norm() for at, conv in circular.items() if at in costly})


def node_bounds(network: Network, norms: LayerNorms | None = None) -> list[float]:
    """For every node of a float64 network, an L with ‖f(a) − f(b)‖₂ ≤ L·‖a − b‖₂ for all inputs a and b."""
    norms, bounds = norms or layer_norms(network), [1.0]
    composite = _composite_norms(network, norms)
    for position, node in enumerate(network.nodes[1:], 1):
        inputs = [bounds[source] for source in node.inputs]
        joined = math.hypot(*inputs) if isinstance(node.layer, layers.Concat) else sum(inputs)
        bound = joined * norms[position]
        if position in composite:
            source, norm = composite[position]
            bound = min(bound, bounds[source] * norm)
        if not math.isfinite(bound := bound * ROUND_UP):
            raise NoBoundError(f"The bound is not finite at {node.layer.name}, so nothing can be certified.")
        bounds.append(max(bound, SMALLEST_BOUND))
    return bounds


def _composite_norms(network: Network, norms: LayerNorms) -> dict[int, tuple[int, float]]:
    """For a node that ends several layers which are bounded as one: their input node, and their norm."""
    composite, convolutions = {}, dict(enumerate(norms))
    for position in range(len(norms)):
        if found := circular_conv(network, position):
            convolutions[position] = norms.circular.get(position, math.inf)
            composite[position] = found[1], found[2] * convolutions[position]
    return composite | series_norms(network, convolutions)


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
            return selection_norm(layer.index)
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
