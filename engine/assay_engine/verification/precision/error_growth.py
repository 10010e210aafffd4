"""Rounding error that a measurement near the data does not show.

Rounding is relative, so the error grows with the file's tensors as an input moves away from its example. And
an activation that is flat at the examples, such as an inactive ReLU, hides the error of its input there.
"""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from assay_engine.attack.region import Norm
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node
from assay_engine.verification.lipschitz.global_bound import NoBoundError, node_bounds
from assay_engine.verification.precision.overflow import absolute_node
from assay_engine.verification.program.activations import slope_range

# Whole numbers are exact even in float16, but changed ones are not: a sample is moved by up to this share.
JITTER = 2**-9
# Folding that shrinks the interval bound by more than this factor has removed a cancellation.
_CANCELLATION = 2
# An activation is flat where its slope is below this share of its steepest.
_FLAT = 1 / 8


class ImportedFile(Protocol):
    @property
    def network(self) -> Network: ...

    @property
    def precision(self) -> str: ...


def growth_bound(model: ImportedFile, norm: Norm, reach: Tensor, lipschitz: Tensor) -> Tensor:
    """ρ (classes,): within a radius r, a logit's rounding error exceeds that at the centre by at most ρ·r.

    `reach` (inputs,) is each input's change at a radius of 1, and `lipschitz` (classes,) bounds each logit's.

    A layer whose values and partial sums change by at most m·r adds an error of u·m·r, for its relative error
    u. The later layers amplify that error by no more than they amplify m in a bound that holds for every
    slope of the activations. So ρ = Σu · M, where M is such a bound on the logit's change: the smaller of the
    interval and Lipschitz bounds. It counts inactive neurons, and terms that cancel, in full.
    """
    unfolded = unfolded_network(model)
    interval, folded = (_interval_change(network, reach) for network in (unfolded, model.network))
    if (interval <= _CANCELLATION * folded).all():
        lipschitz = lipschitz * (interval / folded).nan_to_num(1.0).clamp(min=1)
    else:
        length = float(reach.max() if norm == "l2" else reach.norm())
        try:
            lipschitz = torch.full_like(interval, length * node_bounds(unfolded)[-1])
        except NoBoundError:
            lipschitz = interval
    error = sum(sum(relative_errors(node, model.precision)) for node in unfolded.nodes)
    return error * interval.fmin(lipschitz)


def hidden_error(model: ImportedFile, x: Tensor) -> Tensor:
    """The error in each logit that a measurement at `x` (examples, inputs) cannot show.

    That is the error ahead of neurons that are flat at all of `x`, were they steep; and that of values which
    vary there by less than their own rounding, such as a large bias after an inactive neuron. It is a
    standard deviation, with each rounding taken as independent and as large as its type allows, at the median
    size of each value.
    """
    network = unfolded_network(model)
    values, smallest = network.values(x), float(np.finfo(model.precision).smallest_subnormal)
    squares = [value.abs().median(0, keepdim=True).values.square() for value in values]
    # The rows are the variances of the whole error, of its hidden part, and of the value over the sample.
    variances = [x.new_zeros(3, *network.input_shape)]
    variances[0][2] = values[0].var(0, correction=0) + JITTER**2 * squares[0][0]
    for position, node in enumerate(network.nodes[1:], 1):
        squared = _squared(node)
        variance = squared.forward(*(variances[source] for source in node.inputs)).clone()
        if isinstance(node.layer, layers.Activation | layers.PRelu):
            steepest = max(map(abs, slope_range(node.layer)))
            share = slopes(node.layer, values[node.inputs[0]]).amax(0) / steepest
            variance[1] = variance[0].where(share < _FLAT, variance[1])
            variance[2] *= share.square()
        if error := sum(relative_errors(node, model.precision)):
            terms = squared.forward(*(squares[source] for source in node.inputs))
            own = squares[position].masked_fill(_cut_by_relu(network, position, values[position]), 0)
            added = (error**2 * (terms + own) + smallest**2)[0]
            variance[0] += added
            variance[1] += added * (variance[2] < added)
        variances.append(variance)
    return variances[-1][1].nan_to_num(math.inf, math.inf).flatten().sqrt()


def _cut_by_relu(network: Network, position: int, values: Tensor) -> Tensor:
    """Which of a node's values are negative at every example, and read only by ReLUs.

    Such a value counts only once it has risen to 0, and `growth_bound` covers the rounding of that change. So
    its size at the data adds no error, though it be a bias of −1e9 that stands for "no limit".
    """
    readers = [network.nodes[reader].layer.name for reader in network.consumers[position]]
    return (values < 0).all(0, keepdim=True) & (set(readers) == {"relu"})


def unfolded_network(model: ImportedFile) -> Network:
    return Network(model.network.unfolded or model.network.nodes)


def unsigned_node(node: Node) -> Node:
    """With |W| for its weights or its steepest slope for its activation, and no bias."""
    return absolute_node(node)[0]


def _interval_change(network: Network, reach: Tensor) -> Tensor:
    absolute = (network.nodes[0], *(unsigned_node(node) for node in network.nodes[1:]))
    return Network(absolute)(reach[None])[0]


def relative_errors(node: Node, precision: str) -> tuple[float, float]:
    """Of one rounding to the file's type, and of a sum of n terms: √n / 2 roundings to float32 or wider."""
    match node.layer:
        case layers.Dense() | layers.Conv():
            terms = node.layer.weight[0].numel()
        case layers.AvgPool():
            terms = math.prod(node.layer.kernel)
        case layers.Activation(kind="relu" | "abs" | "clip"):
            return 0.0, 0.0
        case layers.Activation() | layers.PRelu() | layers.Affine() | layers.Add():
            terms = 0
        case _:
            return 0.0, 0.0
    unit = float(np.finfo(precision).eps) / 2
    return unit, math.sqrt(terms) / 2 * min(unit, float(np.finfo(np.float32).eps) / 2)


def _squared(node: Node) -> Node:
    """Maps the variances of independent errors in the node's inputs to an upper bound on its output's."""
    absolute = unsigned_node(node)
    match absolute.layer:
        case layers.Dense() | layers.Conv() as layer:
            return replace(absolute, layer=replace(layer, weight=layer.weight.square()))
        case layers.Affine() as layer:
            return replace(absolute, layer=replace(layer, scale=layer.scale.square()))
    return absolute


def slopes(layer: layers.Activation | layers.PRelu, inputs: Tensor) -> Tensor:
    """Without their signs."""
    with torch.enable_grad():
        inputs = inputs.detach().requires_grad_()
        return torch.autograd.grad(layer.forward(inputs).sum(), inputs)[0].abs()
