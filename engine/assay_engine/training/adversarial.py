"""Adversarial training (Madry et al., ICLR 2018): an ordinary network learns from attacked batches."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from assay.schemas.training import AdversarialOptions, OrdinaryPreset
from assay_engine.attack.pgd import pgd
from assay_engine.attack.region import Region
from assay_engine.errors import InputError
from assay_engine.models.network.graph import Network, sequential
from assay_engine.models.network.layers import Activation, Affine, Conv, Dense, Layer, Shape
from assay_engine.models.network.simplify import with_input
from assay_engine.training.data import Statistics
from assay_engine.training.learning.hardware import working_dtype
from assay_engine.training.learning.optimisers import Adam, Optimiser
from assay_engine.training.standardisation import Standardisation

PRESET_RATE = 5e-3
UPLOAD_RATE = 4e-4
"""Lower, so that a short run does not undo what the model has learnt."""
USUAL_WEIGHT = 0.05
"""The weight scale that the rates are tuned for. An uploaded layer's rate is in proportion to its own."""
EPS_RAMP = 0.15
"""The share of training over which eps grows from 0: a large eps at once can leave the network constant."""


def ordinary_network(preset: OrdinaryPreset, shape: Shape, classes: int) -> Network:
    """ReLU layers for standardised inputs. Convolutions halve the image until its sides are at most 8."""
    layers: list[Layer] = []
    current = shape
    if preset == "conv":
        channels = 16 if shape[0] == 1 else 32
        while not layers or max(current[1:]) > 8:
            kernel = _random_weight(channels, current[0], 3, 3)
            layers += [Conv(kernel, kernel.new_zeros(channels, 1, 1), (2, 2), (1, 1)), Activation("relu")]
            current = (channels, *(math.ceil(side / 2) for side in current[1:]))
            channels = min(2 * channels, 128)
    size = math.prod(current)
    for width in [128] if preset == "conv" else [min(256, max(64, 2 * size))] * 2:
        layers += [_dense(width, size), Activation("relu")]
        size = width
    return sequential(shape, [*layers, _dense(classes, size)])


def _random_weight(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64) / math.sqrt(math.prod(shape[1:]))


def _dense(width: int, size: int) -> Dense:
    return Dense(_random_weight(width, size), torch.zeros(width, dtype=torch.float64))


class AdversarialLearner:
    """Trains the dense and convolutional layers of a network that follows a fixed standardisation."""

    replayable = False

    def __init__(
        self,
        start: OrdinaryPreset | Network,
        data: Statistics,
        options: AdversarialOptions,
        region: Region,
        device: torch.device,
    ) -> None:
        """`start` is a preset, or a network that takes the data as they are."""
        self.region, self.steps, self.eps = region, options.steps, options.attack_eps
        mean, std = data.channel_mean, torch.where(data.std > 0, data.std, data.narrowest)
        if len(data.shape) == 1:
            # To standardise a feature that varies by less than eps would only amplify the attack on it.
            std = std.clamp_min(self.eps)
        if isinstance(start, str):
            body = ordinary_network(start, data.shape, data.classes)
        elif len(data.shape) == 1:
            # One learning rate suits a layer only if its inputs share a scale, which a table's do not.
            body = with_input(start, data.shape, [Affine(std, mean)])
        else:
            body, mean, std = start, torch.zeros_like(mean), torch.ones_like(std)
        self.standardisation = Standardisation.on(device, mean, 1 / std)
        # An upload may rely on differences that bfloat16 cannot hold.
        self.dtype = working_dtype(device) if isinstance(start, str) else torch.float32
        self.body, weighted = _trainable(body.to(torch.float32, device))
        if isinstance(start, str):
            self.optimisers: Sequence[Optimiser] = [Adam([tensor for pair in weighted for tensor in pair])]
        else:
            self.optimisers = [Adam(pair, _size(pair[0]) / USUAL_WEIGHT) for pair in weighted]

    def loss(self, x: Tensor, y: Tensor, share: float) -> tuple[Tensor, Tensor]:
        body = self.body.to(self.dtype, x.device)

        def model(x: Tensor) -> Tensor:
            return body(self.standardisation(x).to(self.dtype)).float()

        if eps := self.eps * min(1.0, share / EPS_RAMP):
            x = pgd(model, x, y, self.region, eps=eps, steps=self.steps)
        logits = model(x)
        return F.cross_entropy(logits, y), logits

    @torch.no_grad()
    def network(self) -> Network:
        return self.body.to(torch.float64, "cpu")


def _trainable(network: Network) -> tuple[Network, list[tuple[Tensor, Tensor]]]:
    """A copy whose weights and biases take gradients, and those pairs."""
    if network.opaque:
        raise InputError(
            f"A model with {', '.join(network.opaque)} can be tested but not trained here. "
            "Leave out --model to train a preset."
        )
    nodes, pairs = list(network.nodes), []
    for position, node in enumerate(nodes):
        if isinstance(node.layer, Dense | Conv):
            weight, bias = (
                t.contiguous().clone().requires_grad_() for t in (node.layer.weight, node.layer.bias)
            )
            nodes[position] = replace(node, layer=replace(node.layer, weight=weight, bias=bias))
            pairs.append((weight, bias))
    if not pairs:
        raise InputError("The model has no dense or convolutional layer to train.")
    return Network(tuple(nodes)), pairs


def _size(weight: Tensor) -> float:
    return float(weight.detach().square().mean().sqrt()) or USUAL_WEIGHT
