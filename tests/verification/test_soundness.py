"""No bound may pass what an attack or an exhaustive search reaches."""

import math
from dataclasses import replace

import pytest
import torch

from assay_engine.attack.region import Region
from assay_engine.models.network import layers
from assay_engine.models.network.graph import sequential
from assay_engine.verification.bounds.alpha_crown import AlphaCrown, Choices
from assay_engine.verification.bounds.ellipsoids import gains
from assay_engine.verification.bounds.hidden_bounds import HiddenBounds
from assay_engine.verification.bounds.local_ellipsoids import LocalEllipsoids
from assay_engine.verification.certifier import Certifier
from assay_engine.verification.lipschitz.global_bound import node_bounds
from assay_engine.verification.program import bands
from tests.verification.networks import (
    ACTIVATIONS,
    ARCHITECTURES,
    DEVICES,
    build,
    examples,
    lowered,
    lowest,
    margins,
    mlp,
    normal,
    radii,
)

each_network = pytest.mark.parametrize("name", ARCHITECTURES)
each_norm = pytest.mark.parametrize("norm", ["l2", "linf"])
CURVE = [2 ** (step / 3) for step in range(-24, 6)]


def every_method(network, region, device="cpu"):
    """A certifier with each method that applies, whether or not the cascade would think it worth running."""
    certifier = Certifier(network, region, device)
    margin, interval, *_ = certifier.stages
    program = interval.setting.margins.program
    tighteners = {"crown": HiddenBounds(program, region)}
    if region.norm == "l2" and LocalEllipsoids(program).applies:
        tighteners["ellipsoid"] = LocalEllipsoids(program)
    others = (
        replace(interval, method=method, tightener=tightener) for method, tightener in tighteners.items()
    )
    certifier.stages = (margin, interval, *others)
    return certifier


def region_for(network, norm, seed):
    """In turn: pixels, no range at all, and a range for each feature with some frozen."""
    size = network.nodes[0].size
    if seed % 3 == 2:
        return Region(
            norm, -torch.rand(size).double(), 1 + torch.rand(size).double(), torch.arange(size) % 3 == 0
        )
    return Region(norm) if seed % 3 else Region(norm, 0.0, 1.0)


@each_network
def test_global_bounds_exceed_every_jacobian(name):
    network = build(name)
    program = lowered(network)
    found, head = gains(program)
    for x in 2 * normal(3, program.blocks[0].grid.size):
        size = len(x)
        values = program.pre_activations(x[:, None] + 1e-7 * torch.eye(size + 1, size).T)
        jacobians = [(value[:, :-1] - value[:, -1:]) / 1e-7 for value in values]
        for jacobian, gain in zip(jacobians, found, strict=True):
            assert torch.linalg.matrix_norm(jacobian / gain.axes, 2) <= 1 + 1e-5
            assert (jacobian.norm(dim=1, keepdim=True) <= gain.reach * (1 + 1e-5)).all()
        assert torch.linalg.eigvalsh(head * (1 + 1e-5) - jacobians[-1] @ jacobians[-1].T).min() >= 0
        assert torch.linalg.matrix_norm(jacobians[-1], 2) <= node_bounds(network)[-1] * (1 + 1e-5)


def test_padding_between_two_convolutions_stops_them_cancelling():
    """Differences of a running sum of 7 have norm √2, but at the padded edge the whole sum is left."""
    zero = torch.zeros(1, 1, 1).double()
    total = layers.Conv(torch.ones(1, 1, 1, 7).double(), zero)
    difference = layers.Conv(torch.tensor([[[[1.0, -1.0]]]]).double(), zero, padding=(0, 1))
    found, _ = gains(lowered(sequential((1, 1, 20), [total, difference])))
    assert found[2].reach.min() >= 7**0.5


@each_norm
@each_network
def test_no_neuron_leaves_its_box_and_no_row_falls_below_its_dual(name, norm):
    seed = list(ARCHITECTURES).index(name)
    network = build(name, seed)
    region, (x, _) = region_for(network, norm, seed), examples(network, 4)
    eps = torch.tensor([0.003, 0.03, 0.2, 1.0]).double()
    stages = every_method(network, region).stages[1:]
    program = stages[0].setting.margins.program

    def neurons(inputs):
        return torch.cat(program.pre_activations(program.columns(inputs))[1:]).T

    clean = neurons(x)
    owner = torch.arange(4).repeat(50)
    neuron, sign = torch.randint(clean.shape[1], (200,)), normal(200).sign()
    rows = torch.zeros(200, clean.shape[1]).double().scatter_(1, neuron[:, None], sign[:, None])
    rows[160:], rows[160:, -network.classes :] = 0, normal(40, network.classes)
    reached = lowest(lambda p: ((neurons(p) - clean[owner]) * rows).sum(1), x[owner], eps[owner], region, 15)
    for stage in stages:
        boxes = stage.boxes(x, eps, math.inf)
        low, high = (torch.cat(ends[1:])[neuron, owner] for ends in (boxes.low, boxes.high))
        assert (torch.where(sign > 0, low, -high)[:160] <= reached[:160] + 1e-11).all(), stage.method
        dual = AlphaCrown(program, boxes, owner[160:], rows[160:, -network.classes :].T, Choices())
        for rate in (0.5, 0.3, 0.2, 0.1, 0.05):
            assert (dual.bound() <= reached[160:] + 1e-11).all(), stage.method
            dual.improve(torch.full((40,), rate).double())
        # Any choices are valid: here the same tilts, at almost no price for the balls.
        for at, multiplier in dual.choices.multipliers.items():
            multiplier /= 1000
            dual.choices.moves[at] *= 1000
        assert (dual.bound() <= reached[160:] + 1e-9).all(), stage.method


@pytest.mark.parametrize("device", DEVICES)
@each_norm
@each_network
def test_no_attack_breaks_a_certificate(name, norm, device):
    seed = list(ARCHITECTURES).index(name) + 1
    network = build(name, seed)
    region, (x, y) = region_for(network, norm, seed), examples(network, 8)
    certifier = every_method(network, region, device)
    first, *_, radius = radii(certifier, x, y, CURVE).values()
    assert radius.sum() > first.sum() or (name, norm) == ("linear", "l2")
    x, y, radius = (values[radius > 0].repeat_interleave(8, 0) for values in (x, y, radius))
    assert (lowest(lambda p: margins(network, p, y), x, radius, region) > 0).all()


@each_norm
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: f"{a.kind}-{a.alpha}")
def test_exhaustive_search_of_the_plane_finds_no_counterexample(activation, norm):
    torch.manual_seed(3)
    network, region = mlp(activation, inputs=2), Region(norm, -2.0, 2.0)
    axis = torch.linspace(-2, 2, 121).double()
    plane = torch.cartesian_prod(axis, axis)
    # Centre the logits, so that the classes meet inside the square.
    network.nodes[-1].layer.bias.sub_(network(plane).mean(0))
    classes, x = network(plane).argmax(1), plane[torch.randint(len(plane), (12,))]
    y = network(x).argmax(1)
    distances = torch.cdist(x, plane, 2 if norm == "l2" else math.inf)
    nearest = distances.masked_fill(classes == y[:, None], math.inf).amin(1)
    *_, radius = radii(every_method(network, region), x, y, CURVE[::2]).values()
    assert (radius < nearest).all()
    assert (radius / nearest).median() > 0.2


@pytest.mark.parametrize(
    "name", ["conv", "conv_geometry", "residual", "pre_activation", "rearranging", "dense_skip"]
)
def test_at_a_tiny_eps_the_ellipsoid_is_that_of_the_jacobian(name, monkeypatch):
    monkeypatch.setattr(bands, "_LEAST_NEURONS", 1)
    network = build(name)
    x, _ = examples(network, 1)
    stage = every_method(network, Region("l2")).stages[-1]
    jacobian = torch.autograd.functional.jacobian(network, x)[0, :, 0]
    head = stage.boxes(x, torch.tensor([1e-9]).double(), math.inf).head[0]
    torch.testing.assert_close(head, jacobian @ jacobian.T)


@pytest.mark.parametrize("name", ["conv", "residual", "pre_activation", "rearranging"])
def test_the_height_of_the_bands_changes_no_ellipsoid(name, monkeypatch):
    network, heads = build(name), []
    x, _ = examples(network, 2)
    for least in (1, 10_000):
        monkeypatch.setattr(bands, "_LEAST_NEURONS", least)
        stage = every_method(network, Region("l2")).stages[-1]
        heads.append(stage.boxes(x, torch.tensor([0.2, 1]).double(), math.inf).head)
    torch.testing.assert_close(*heads)
