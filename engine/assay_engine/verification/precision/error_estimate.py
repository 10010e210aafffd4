"""Estimates the rounding error in one example's ball, for networks too deep for `growth_bound` to be of use.

Random changes of the input go through a linearised network, whose slopes hold for the whole ball. So a neuron
that is inactive at the example counts wherever it could become active. Each layer adds a rounding error of
random sign, which goes through the later layers at the steepest slopes that the ball can reach.
"""

from dataclasses import replace

import torch
from torch import Tensor

from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, Node
from assay_engine.verification.precision.error_growth import (
    ImportedFile,
    relative_errors,
    slopes,
    unfolded_network,
    unsigned_node,
)

# The root mean square over this many directions is below half of its expected value once in 1,000 times.
_DIRECTIONS = 16
# A neuron is taken to reach this many times its estimated change. A larger factor makes more neurons active,
# and costs certificates on mnist_relu_9_200.
_REACH_FACTOR = 2
_BATCH_ELEMENTS = 2**22


def estimated_errors(model: ImportedFile, x: Tensor, reach: Tensor, l2_radius: Tensor) -> Tensor:
    """(examples, classes): the root mean square of the error that each logit gains in the ball.

    `x` (examples, inputs) is as the file takes it, and `reach` (inputs,) is each input's change at radius 1.
    """
    network = unfolded_network(model)
    batch = max(1, _BATCH_ELEMENTS // (2 * _DIRECTIONS * sum(node.size for node in network.nodes)))
    parts = zip(x.split(batch), l2_radius.split(batch), strict=True)
    return torch.cat([_errors(network, model.precision, part, reach * size[:, None]) for part, size in parts])


def _errors(network: Network, precision: str, x: Tensor, steps: Tensor) -> Tensor:
    """Tensors are (examples, 2, directions, *shape): the changes, then the errors.

    If each input changes by ±r, the root mean square of a linear function's change is its largest in an L2
    ball of radius r. Every example gets the same random draws, so that its result is the same in any batch.
    """
    clean, random = network.values(x), torch.Generator().manual_seed(0)

    def draws(shape: layers.Shape) -> Tensor:
        return torch.rand(_DIRECTIONS, *shape, generator=random).double() - 0.5

    changes = draws(network.input_shape).sign() * steps.view(len(x), 1, *network.input_shape)
    values = [torch.stack([changes, torch.zeros_like(changes)], 1)]
    for node in network.nodes[1:]:
        inputs = [values[source] for source in node.inputs]
        if isinstance(node.layer, layers.Activation | layers.PRelu):
            gains = _gains(node.layer, clean[node.inputs[0]], _REACH_FACTOR * _size(inputs[0]))
            # A random factor, so that neurons which may be active at different points do not cancel.
            value = inputs[0] * gains[:, :, None] * (1 + draws(inputs[0].shape[3:]))
        else:
            value = _without_bias(node).forward(*(part.flatten(0, 2) for part in inputs))
        value = value.reshape(len(x), 2, _DIRECTIONS, *node.shape)
        rounding, summation = relative_errors(node, precision)
        if rounding:
            terms = unsigned_node(node).forward(*map(_size, inputs)) if summation else _size(value)
            value[:, 1] += (rounding * terms + summation * _size(value))[:, None] * draws(node.shape).sign()
        values.append(value)
    return values[-1][:, 1].square().mean(1).sqrt().flatten(1)


def _size(value: Tensor) -> Tensor:
    """The root mean square of the changes."""
    return value[:, 0].square().mean(1).sqrt()


def _gains(layer: layers.Activation | layers.PRelu, centre: Tensor, reach: Tensor) -> Tensor:
    """(examples, 2, *shape): within ±reach, the steepest chord from the centre, and the steepest slope.

    A change follows the first, so that a sigmoid's stays below 1. An error may meet the second.
    """
    low, high = centre - reach, centre + reach
    changes = ((layer.forward(end) - layer.forward(centre)).abs() for end in (low, high))
    chord = torch.maximum(*changes) / reach
    at_points = slopes(layer, torch.cat([low, high, torch.zeros_like(low).clamp(low, high)]))
    steepest = at_points.view(3, *centre.shape).amax(0).fmax(chord)
    return torch.stack([chord.fmin(steepest), steepest], 1)


def _without_bias(node: Node) -> Node:
    match layer := node.layer:
        case layers.Dense() | layers.Conv():
            return replace(node, layer=replace(layer, bias=torch.zeros_like(layer.bias)))
        case layers.Affine():
            return replace(node, layer=replace(layer, shift=torch.zeros_like(layer.shift)))
    return node
