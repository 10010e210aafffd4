from dataclasses import replace

import pytest
import torch

from assay_engine.models.network.layers import Conv, Dense
from assay_engine.training import aol, blocks, defaults
from assay_engine.training.data import Statistics
from assay_engine.training.layers import MaxMin
from tests.training.test_layers import operator_norm

CPU = torch.device("cpu")
TINY = replace(aol.PRESETS["conv"], channels=8, kept_channels=2, width=16)


def learner_for(preset, shape):
    torch.manual_seed(0)
    spread = (shape[0],) + (1,) * (len(shape) - 1)
    mean, std = torch.rand(shape).double(), 10 ** torch.linspace(-1, 2, shape[0]).double().view(spread)
    learner = aol.AolLearner(preset, Statistics(shape, 3, mean, torch.rand(spread).double(), std), [0.5], CPU)
    learner.dtype = torch.float32
    return learner


@pytest.mark.parametrize(
    ("preset", "shape"),
    [(TINY, (3, 9, 19)), (TINY, (1, 1, 5)), (aol.PRESETS["dense"], (5,)), (aol.PRESETS["dense"], (2, 3, 4))],
)
def test_the_exported_network_is_the_trained_one(preset, shape):
    learner = learner_for(preset, shape)
    with torch.no_grad():
        for block in learner.blocks:
            block.bias.normal_()
            for matrix in block.weight:
                torch.nn.init.orthogonal_(matrix)
        x = torch.randn(4, *shape)
        torch.testing.assert_close(
            learner.network()(learner.standardisation(x).double()).float(),
            learner.logits(x),
            atol=2e-4,
            rtol=0,
        )


def test_exported_layers_never_stretch_even_if_training_left_them_far_from_orthogonal():
    learner = learner_for(TINY, (1, 5, 6))
    with torch.no_grad():
        for block in learner.blocks:
            block.weight.uniform_(0, 0.5)
    network = learner.network()
    linear = [node for node in network.nodes[:-1] if isinstance(node.layer, Conv | Dense)]
    assert len(linear) == 7
    for node in linear:
        assert operator_norm(node.forward, *network.nodes[node.inputs[0]].shape) <= 1 + 1e-12


@pytest.mark.parametrize("activate", [blocks._LeanMaxMin.apply, blocks._fusable_max_min])
def test_the_fast_activations_are_max_min(activate):
    torch.manual_seed(0)
    inputs = torch.randn(5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
    ours, plain, weights = activate(*inputs), MaxMin()(inputs[0] + inputs[1]), torch.randn(5, 8)
    assert torch.equal(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, weights) for output in (ours, plain)))


@pytest.mark.parametrize(("name", "width"), [("small", 1024), ("medium", 2048), ("large", 3072)])
def test_the_papers_presets_have_its_shapes(name, width):
    with torch.device("meta"):
        built = aol._blocks(aol.PRESETS[name], (3, 32, 32), torch.device("meta"))
    assert [tuple(block.bias.shape) for block in built] == [
        (1, 192),
        (12, 192),
        (1, width // 64),
        (13, width),
    ]
    assert built[0].patch == (4, 4)


@pytest.mark.parametrize(
    ("shape", "examples", "device", "preset"),
    [
        ((20,), 10**6, "cuda", "dense"),
        ((1, 28, 28), 60_000, "cpu", "dense"),
        ((3, 32, 32), 50_000, "cpu", "conv"),
        ((3, 32, 32), 500, "cuda", "conv"),
        ((3, 32, 32), 50_000, "cuda", "small"),
    ],
)
def test_the_default_follows_the_data_and_the_device(shape, examples, device, preset):
    assert defaults.aol_preset(shape, examples, torch.device(device)) == preset
