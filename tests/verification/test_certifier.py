"""The cascade as the job uses it."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

from assay_engine.attack.region import Region
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Network, sequential
from assay_engine.verification import stage
from assay_engine.verification.bounds import crown, local, margin_bounds
from assay_engine.verification.certifier import Certifier
from assay_engine.verification.lipschitz import global_bound, margin
from assay_engine.verification.program.program import Program
from assay_engine.verification.threads import in_batches
from tests.verification.networks import RELU, build, chain, conv, dense, examples, margins, radii
from tests.verification.test_soundness import CURVE, each_norm, every_method

CPU = torch.device("cpu")
PIXELS = {norm: Region(norm, 0.0, 1.0) for norm in ("l2", "linf")}


def final(certifier, x, y, curve=CURVE[::2]):
    *_, radius = radii(certifier, x, y, curve).values()
    return radius


def first_minus_second():
    return sequential((2,), [layers.Dense(torch.eye(2).double(), torch.zeros(2).double())])


@pytest.mark.parametrize(
    ("region", "truth"),
    [
        (Region("linf"), 0.25),
        (Region("l2"), 0.5 / 2**0.5),
        (Region("linf", frozen=torch.tensor([True, False])), 0.5),
        (Region("l2", frozen=torch.tensor([True, False])), 0.5),
        (Region("linf", low=torch.tensor([0.6, 0]).double()), 0.4),
        (Region("l2", low=torch.tensor([0.6, 0]).double()), math.hypot(0.1, 0.4)),
    ],
)
def test_a_linear_model_is_certified_up_to_its_true_radius(region, truth):
    x, curve = torch.tensor([[0.7, 0.2]], dtype=torch.float64), [step / 200 for step in range(1, 200)]
    assert (
        truth - 0.0051 < final(Certifier(first_minus_second(), region), x, torch.tensor([0]), curve) <= truth
    )


def test_float64_overrules_a_float32_search_that_is_too_hopeful(monkeypatch):
    hopeful = property(lambda program: program.mapped(lambda weight: weight / 2).to(torch.float32, "cpu"))
    monkeypatch.setattr(Program, "single", hopeful)
    certifier = Certifier(first_minus_second(), Region("linf"))
    assert final(certifier, torch.tensor([[1.0, 0]]), torch.tensor([0]), [0.501]) < 0.5


@each_norm
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_bounds_whose_squares_leave_float64_prove_nothing_false(norm, scale):
    layer = layers.Dense(scale * torch.eye(2).double(), torch.zeros(2).double())
    network = sequential((2,), [layer, RELU] * 6 + [first_minus_second().nodes[1].layer])
    assert (
        final(Certifier(network, Region(norm)), torch.tensor([[1.0, 0.5]]), torch.tensor([0]), [0.1, 0.4])
        < 0.4
    )


@each_norm
def test_a_network_that_ignores_its_input_is_certified_everywhere(norm):
    network = sequential((2,), [layers.Dense(torch.zeros(2, 2).double(), torch.tensor([1.0, 0]).double())])
    assert final(Certifier(network, Region(norm)), torch.zeros(1, 2), torch.tensor([0])) > 1e30


def test_the_slack_comes_off_the_gap():
    certifier = Certifier(first_minus_second(), Region("linf"), slack=0.11)
    assert final(certifier, torch.tensor([[1.0, 0]]), torch.tensor([0]), [0.44, 0.45]) == pytest.approx(0.445)


@each_norm
@pytest.mark.parametrize("scale", [1e-3, 100])
def test_scaling_the_logits_changes_nothing(norm, scale):
    network = build("relu")
    *body, head = network.nodes
    scaled = Network(
        (*body, replace(head, layer=layers.Dense(head.layer.weight * scale, head.layer.bias * scale)))
    )
    x, y = examples(network, 20)
    torch.testing.assert_close(*(final(Certifier(one, PIXELS[norm]), x, y) for one in (network, scaled)))


@each_norm
def test_batch_sizes_change_nothing(norm, monkeypatch):
    network = build("conv")
    x, y = examples(network, 3)
    expected = final(every_method(network, PIXELS[norm]), x, y, CURVE[::4])
    for module in (crown, local, margin, margin_bounds):
        monkeypatch.setattr(module, "batch_elements", lambda device: 1)
    torch.testing.assert_close(final(every_method(network, PIXELS[norm]), x, y, CURVE[::4]), expected)


def test_workers_share_the_cores_and_give_them_back():
    seen, before = [], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        in_batches(
            lambda part: seen.append((part.tolist(), torch.get_num_threads())), torch.arange(7), 3, CPU
        )
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
    assert sorted(seen) == [([0, 1], 1), ([2, 3], 1), ([4, 5], 1), ([6], 1)]


@each_norm
def test_a_range_that_is_safe_throughout_is_certified_at_every_eps(norm):
    region = Region(norm, torch.tensor([0.6, 0]).double(), torch.tensor([0.9, 0.5]).double())
    assert (
        final(
            Certifier(first_minus_second(), region),
            torch.tensor([[0.7, 0.2]]),
            torch.tensor([0]),
            [0.1, 1, 50],
        )
        == 50
    )


def test_a_deadline_keeps_what_was_proved(monkeypatch):
    network = build("relu")
    (x, y), none = examples(network, 10), torch.zeros(10).double()
    for method in every_method(network, PIXELS["l2"]).stages:
        monkeypatch.setattr(stage.time, "monotonic", itertools.count().__next__)
        whole = method.prove(x, y, CURVE, none, none + math.inf, math.inf)
        halfway = stage.time.monotonic() // 2 - 1
        monkeypatch.setattr(stage.time, "monotonic", itertools.count().__next__)
        cut = method.prove(x, y, CURVE, none, none + math.inf, halfway)
        assert (whole.finished, cut.finished) == (True, False)
        assert (cut.radius <= whole.radius).all()
        assert cut.radius.any() == (method.method != "lipschitz")


def test_no_eps_is_tried_at_or_past_a_break():
    network = build("relu")
    (x, y), none = examples(network, 10), torch.zeros(10).double()
    for method in every_method(network, PIXELS["l2"]).stages[1:]:
        assert method.prove(x, y, CURVE, none, none + CURVE[2], math.inf).radius.max() == CURVE[1]


@each_norm
def test_a_wrong_label_is_never_certified(norm):
    network = build("conv")
    x, y = examples(network, 10)
    assert not final(every_method(network, PIXELS[norm]), x, (y + 1) % 3).any()


@each_norm
def test_a_layer_that_is_dead_throughout(norm):
    torch.manual_seed(0)
    first = replace(conv(1, 2), bias=torch.full((2, 1, 1), -50.0).double())
    network = chain((1, 6, 6), first, RELU, conv(2, 2), RELU)
    (x, y), none = examples(network, 3), torch.zeros(3).double()
    for method in every_method(network, PIXELS[norm]).stages[1:]:
        assert (method.prove(x, y, [0.1], none, none + math.inf, math.inf).radius == 0.1).all()


@each_norm
def test_many_classes(norm):
    torch.manual_seed(0)
    network = sequential((8,), [dense(8, 16), RELU, dense(16, 16), RELU, dense(16, 1000)])
    x, y = examples(network, 10)
    assert final(Certifier(network, PIXELS[norm]), x, y, [1e-4, 1e-2]).median() >= 1e-4


def test_a_very_large_network_gets_the_global_bound_alone():
    certifier = Certifier(
        chain((1, 1024, 1024), conv(1, 2, (1, 1)), layers.MaxPool((32, 32), (32, 32))), PIXELS["l2"]
    )
    assert [method.method for method in certifier.stages] == ["lipschitz"]
    assert "too large" in certifier.limitation


@pytest.fixture
def every_layer_is_large(monkeypatch):
    monkeypatch.setattr(global_bound, "norm_seconds", lambda layer, shape: 10)


@pytest.mark.usefixtures("every_layer_is_large")
def test_a_global_bound_is_tightened_only_where_it_could_prove_something():
    network = build("conv")
    x, y = examples(network, 10)
    tight = Certifier(network, PIXELS["linf"])
    radius, gap = radii(tight, x, y, [])["lipschitz"].max(), margins(network, x, y).max()
    useful, useless = (
        Certifier(network, PIXELS["linf"], steepest=float(gap / eps)) for eps in (radius, 100 * radius)
    )
    assert tight.lipschitz_bound == useful.lipschitz_bound < useless.lipschitz_bound
    assert len(useless.stages) == len(tight.stages)
