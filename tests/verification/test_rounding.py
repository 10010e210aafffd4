"""Hidden intervals from float32, on networks built to make its rounding large and the truth known."""

import math

import pytest
import torch

from assay_engine.attack.region import Region
from assay_engine.models.network import layers
from assay_engine.verification.bounds import rounding
from tests.verification.networks import DEVICES, RELU, chain, normal
from tests.verification.test_soundness import each_norm, every_method


def cancelling(kind, first, second):
    """Two all but equal halves, one taken from the other. The ReLUs between them stay on."""
    shape = (3, 4, 4) if kind is layers.Conv else (40,)
    kernel, cells = ((2, 2), (1, 1)) if kind is layers.Conv else ((), ())
    rows, columns = normal(6, shape[0], *kernel), normal(8, 6, *kernel)
    up = kind(first * torch.cat([rows, rows * (1 + 1e-5)]), 1e3 * first * torch.ones(12, *cells).double())
    down = kind(second * torch.cat([columns, -columns], 1), torch.zeros(8, *cells).double())
    return chain(shape, up, RELU, down, layers.Activation("tanh"))


def claimed_over_true(network, norm, device="cpu"):
    """For each end of each interval ahead of the tanh, how far it lies over how far the neuron can move."""
    stage = every_method(network, Region(norm), device).stages[2]
    program, size = stage.setting.margins.program, network.nodes[0].size
    like = program.blocks[0].bias
    moves = [torch.eye(size).to(like)]
    for block in program.blocks[1:3]:
        moves.append(block.linear(moves))
    truth = moves[2].norm(2 if norm == "l2" else 1, dim=1, keepdim=True)
    boxes = stage.boxes(torch.zeros(1, size).to(like), torch.ones(1).to(like), math.inf)
    return torch.cat([-boxes.low[2], boxes.high[2]]) / truth.repeat(2, 1)


each_kind = pytest.mark.parametrize("kind", [layers.Dense, layers.Conv])


@pytest.mark.parametrize("device", DEVICES)
@each_norm
@each_kind
@pytest.mark.parametrize(
    "scales", [(1, 1), (1e-22, 1e-22), (1e-42, 1e30), (1, 1e-22), (1e19, 1e20), (1e40, 1)]
)
def test_no_interval_is_narrower_than_the_truth(kind, norm, scales, device):
    for seed in range(3):
        torch.manual_seed(seed)
        assert claimed_over_true(cancelling(kind, *scales), norm, device).min() >= 1 - 1e-9


@each_norm
@each_kind
def test_without_the_padding_those_intervals_would_be_wrong(kind, norm, monkeypatch):
    monkeypatch.setattr(rounding.Padded, "_gamma", lambda self, terms: 0.0)
    torch.manual_seed(0)
    assert 0.9 < claimed_over_true(cancelling(kind, 1, 1), norm).min() < 1 - 1e-4


def test_products_that_drop_bits_are_not_used(monkeypatch):
    assert rounding.multiplies_in_full(torch.device("cpu"))
    monkeypatch.setattr(
        torch.Tensor,
        "__matmul__",
        lambda a, b: a.bfloat16().to(a).matmul(b) if a.itemsize == 4 else a.matmul(b),
    )
    torch.manual_seed(0)
    assert 1 - 1e-9 <= claimed_over_true(cancelling(layers.Dense, 1, 1), "linf").min() < 1.001


@pytest.mark.gpu
def test_tf32_is_noticed(monkeypatch):
    assert rounding.multiplies_in_full(torch.device("cuda"))
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert not rounding.multiplies_in_full(torch.device("cuda"))
