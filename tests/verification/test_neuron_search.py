import math
from itertools import cycle

import pytest
import torch
import torch.nn.functional as F

from assay_engine.attack.ball import length
from assay_engine.attack.region import Region
from assay_engine.models.network.graph import sequential
from assay_engine.models.network.layers import Activation, Dense
from assay_engine.verification.branching import brancher, goals, neuron_search
from assay_engine.verification.branching.brancher import Brancher
from assay_engine.verification.branching.search import GPU_COLUMNS, Cases
from assay_engine.verification.lipschitz.global_bound import layer_norms
from assay_engine.verification.stage import OutOfTimeError
from tests.attack.test_batching import Calls
from tests.verification.exact import least_gap
from tests.verification.networks import (
    ACTIVATIONS,
    ARCHITECTURES,
    DEVICES,
    RELU,
    build,
    dense,
    examples,
    lowest,
    mlp,
)


def opened(network, region, x, eps, weights, offsets, device="cpu"):
    """A search on neurons, however few the inputs, with one goal a case."""
    opener = Brancher(network, layer_norms(network), region, device)
    opener.on_inputs = False
    return opener.open(Cases(x, eps, torch.arange(len(x)), weights, offsets))


def run(search, network, x, weights, offsets, steps):
    """Which cases are proved, and which have a candidate that misses its goal in float64."""
    broken = torch.zeros(len(x), dtype=torch.bool)
    for _ in range(steps):
        if not search.open.any():
            break
        found = search.step()
        values = (network(x[found.case] + found.delta) * weights[found.case]).sum(1) + offsets[found.case]
        broken[found.case[values <= 0]] = True
        search.drop(found.case[values <= 0])
    return search.proved, broken


def against_next(network, y):
    return (F.one_hot(y, network.classes) - F.one_hot((y + 1) % network.classes, network.classes)).double()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seed", "leak"), [(0, 0.0), (1, 0.0), (2, 0.2), (3, -1.0)])
def test_answers_agree_with_a_mixed_integer_solver(seed, leak, device):
    torch.manual_seed(seed)
    activation = Activation("leaky_relu", leak) if leak else RELU
    linear = [dense(12, 9), dense(9, 8), dense(8, 3)]
    network = sequential((12,), [linear[0], activation, linear[1], activation, linear[2]])
    x, y = examples(network, 6)
    weights, eps = against_next(network, y), torch.full((6,), 0.3, dtype=torch.float64)
    layers = [(layer.weight.numpy(), layer.bias.numpy()) for layer in linear]
    boxes = zip((x - 0.3).clamp(min=0).numpy(), (x + 0.3).clamp(max=1).numpy(), weights.numpy(), strict=True)
    least = torch.tensor([least_gap(layers, *box, leak) for box in boxes])
    # Each goal holds by a little, is missed by a little, or is missed by the solver's own tolerance.
    room = torch.tensor([0.02, -0.02, -1e-6]).repeat_interleave(6)
    x, eps, weights, offsets = x.repeat(3, 1), eps.repeat(3), weights.repeat(3, 1), room - least.repeat(3)

    search = opened(network, Region("linf", 0.0, 1.0), x, eps, weights, offsets, device)
    proved, broken = run(search, network, x, weights, offsets, 120)

    assert proved.tolist() == (room > 0).tolist()
    assert broken[:12].tolist() == [False] * 6 + [True] * 6


NETWORKS = {name: lambda name=name: build(name) for name in ARCHITECTURES} | {
    f"{each.kind}{each.alpha}": lambda each=each: mlp(each) for each in ACTIVATIONS
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "norm"), [*zip(NETWORKS, cycle(["linf", "l2", "linf"]), strict=False)])
def test_nothing_is_proved_that_an_attack_misses(name, norm, device):
    torch.manual_seed(0)
    network, region = NETWORKS[name](), Region(norm, 0.0, 1.0)
    x, y = examples(network, 4)
    weights, eps = against_next(network, y), torch.full((4,), 0.06 if norm == "linf" else 0.15).double()
    reached = lowest(lambda point: (network(point) * weights).sum(1), x, eps, region)
    loss = (network(x) * weights).sum(1) - reached
    offsets = torch.cat([-reached, 2 * loss + 1e-3 - reached])
    x, eps, weights = x.repeat(2, 1), eps.repeat(2), weights.repeat(2, 1)

    search = opened(network, region, x, eps, weights, offsets, device)
    for _ in range(5):
        if search.open.any():
            found = search.step()
            assert (length(found.delta, norm) <= eps[found.case] * (1 + 1e-5)).all()

    assert not search.proved[:4].any()
    assert search.proved[4:].any()


def absolute_value():
    """With s the sum of the inputs, its logit is relu(s) + relu(−s) − |s|: 0, but only splits show it."""
    rows = torch.tensor([1.0, -1.0, 2.0, -2.0], dtype=torch.float64)[:, None].expand(4, 10)
    head = torch.tensor([[1, 1, -0.5, -0.5], [0, 0, 0, 0]], dtype=torch.float64)
    return sequential(
        (10,), [Dense(rows, torch.zeros(4).double()), RELU, Dense(head, torch.zeros(2).double())]
    )


def search_on_absolute_value(offsets):
    count, weights = len(offsets), torch.tensor([[1.0, -1.0]], dtype=torch.float64)
    x, eps = torch.zeros(count, 10, dtype=torch.float64), torch.ones(count, dtype=torch.float64)
    return opened(
        absolute_value(), Region("linf"), x, eps, weights.repeat(count, 1), torch.tensor(offsets).double()
    )


def test_infeasible_branches_close_and_a_tie_is_given_up():
    search = search_on_absolute_value([0.5, 0.0])
    for _ in range(200):
        if search.open.any():
            search.step()
    assert search.proved.tolist() == [True, False]
    assert not search.open.any()


def test_a_step_cut_short_proves_nothing():
    search = search_on_absolute_value([0.5])
    search.goals.deadline = -math.inf
    with pytest.raises(OutOfTimeError):
        search.step()
    assert not search.proved.any()


def test_a_search_past_its_memory_gives_up(monkeypatch):
    monkeypatch.setitem(neuron_search.MOST_BYTES, "cpu", 0)
    search = search_on_absolute_value([0.5])
    search.step()
    assert not search.open.any()
    assert not search.proved.any()


def test_an_input_that_overflows_is_not_proved():
    network = mlp(RELU, inputs=12)
    x, eps = torch.full((1, 12), 1e308, dtype=torch.float64), torch.full((1,), 1e308, dtype=torch.float64)
    weights, offsets = against_next(network, torch.tensor([0])), torch.tensor([1.0]).double()
    proved, _ = run(
        opened(network, Region("linf"), x, eps, weights, offsets), network, x, weights, offsets, 60
    )
    assert not proved.any()


def test_with_a_gpus_batches_operations_and_host_reads_barely_grow_with_the_cases(monkeypatch):
    for module in (brancher, goals):
        monkeypatch.setattr(module, "batch_columns", lambda program: GPU_COLUMNS)
    torch.manual_seed(0)
    network, counts = mlp(RELU, inputs=16), []
    for count in (100, 1000):
        x, y = examples(network, count)
        weights, eps = against_next(network, y), torch.full((count,), 0.25, dtype=torch.float64)
        cases = Cases(x, eps, torch.arange(count), weights, torch.zeros(count, dtype=torch.float64))
        opener = Brancher(network, layer_norms(network), Region("linf"))
        assert opener.group >= count
        with Calls() as calls:
            search = opener.open(cases)
            for _ in range(2):
                assert search.open.any()
                search.drop(search.step().case)
        counts.append((calls.names.total(), calls.reads))
    assert all(many < 1.6 * few for few, many in zip(*counts, strict=True))
