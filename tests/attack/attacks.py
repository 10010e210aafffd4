"""Small networks, and the attack on them without a job around it."""

from itertools import pairwise

import torch

from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.margins import Margins
from assay_engine.attack.region import Region
from assay_engine.attack.search import Search
from assay_engine.attack.staged import Attack
from assay_engine.models.network.graph import sequential
from assay_engine.models.network.layers import Activation, Dense

RELU = Activation("relu")


def random_network(widths, activation=RELU):
    generator, layers = torch.Generator().manual_seed(0), []
    for inputs, outputs in pairwise(widths):
        weight = torch.randn(outputs, inputs, generator=generator, dtype=torch.float64) / inputs**0.5
        layers += [Dense(weight - weight.mean(1, keepdim=True), weight.new_zeros(outputs)), activation]
    return sequential((widths[0],), layers[:-1])


def random_pixels(count, inputs):
    return torch.randint(256, (count, inputs), generator=torch.Generator().manual_seed(1)) / 255


def prepared(network, x, norm, curve, tick=lambda: None):
    """An attack on the network's own classes, which it confirms in float64, and the search to run it with."""
    margins, y = Margins.of(network, torch.device("cpu")), network(x.double()).argmax(1)
    found = Counterexamples(y, Region(norm, 0.0, 1.0), lambda points: network(points.double()).argmax(1))
    return Attack(lambda index: x[index], margins.gaps(x, y), curve, found, 0), Search(margins, 1e-6, tick)


def attacked(network, x, norm, curve):
    attack, search = prepared(network, x, norm, curve)
    attack.run(search)
    return attack, search
