"""Where the search spends its steps, and what it may not lose by that."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

from assay_engine.attack import staged
from assay_engine.attack.ball import Ball
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.margins import Margins
from assay_engine.attack.region import Region
from assay_engine.attack.search import Search, SearchBatch
from assay_engine.models.network.graph import sequential
from assay_engine.models.network.layers import Activation, Dense

pytestmark = pytest.mark.usefixtures("either_batching")


def dense(weight, bias):
    return Dense(torch.tensor(weight, dtype=torch.float64), torch.tensor(bias, dtype=torch.float64))


def search_of(inputs, *layers):
    """A search, and a list that grows by one at each of its steps."""
    steps = []
    return Search(
        Margins.of(sequential((inputs,), layers), torch.device("cpu")), 1e-6, lambda: steps.append(1)
    ), steps


def towards_class_1(x, ball):
    return SearchBatch(
        x, torch.tensor([0]), ball, torch.tensor([[float(staged.PATIENCE)]]), torch.tensor([[1]])
    )


def attack_of(search, x, curve, predict=None):
    y = torch.zeros(len(x), dtype=torch.int64)
    predict = predict or (lambda points: search.margins.network(points).argmax(1))
    found = Counterexamples(y, Region("linf"), predict)
    return staged.Attack(lambda index: x[index], search.margins.gaps(x, y), curve, found, 0)


@pytest.mark.parametrize("either_batching", ["cpu"], indirect=True)
def test_a_search_at_its_best_point_stops():
    search, steps = search_of(2, dense([[0, 0], [1, -1]], [1, 0]))
    x = torch.zeros(1, 2)
    ball = Ball.within("linf", torch.tensor([[0.2]]), x + 1, x + 1)
    found = search.descend(towards_class_1(x, ball), torch.zeros_like(x), 22, 1.0)
    assert found.margin.item() == pytest.approx(0.6)
    assert len(steps) <= 5


def test_a_search_does_not_stop_where_only_the_widened_gradient_rests():
    """The widened gradient leads to x = 0.1, and the only counterexamples are near -0.1."""
    hidden, head = dense([[1], [1]], [2, 0]), dense([[0, 0], [1, -0.2]], [0.975, 0])
    search, _ = search_of(1, hidden, Activation("tanh"), head)
    assert np.tanh(1.9) + 0.2 * np.tanh(0.1) > 0.975 > np.tanh(2)
    x = torch.zeros(1, 1)
    ball = Ball.within("linf", torch.tensor([[0.1]]), x + 1, x + 1)
    assert search.descend(towards_class_1(x, ball), torch.zeros_like(x), 22, 1.0).margin < 0


def test_l2_steps_find_the_best_point_of_a_ball_in_a_box():
    random = np.random.default_rng(0)
    slope, room = np.abs(random.normal(size=200)), random.choice([0, 0.02, 1], 200)
    scale = brentq(lambda scale: np.linalg.norm(np.minimum(scale * slope, room)) - 0.5, 0, 1)
    best = slope @ np.minimum(scale * slope, room)
    slope, room = (torch.tensor(values, dtype=torch.float32)[None] for values in (slope, room))
    ball, delta = Ball.within("l2", torch.tensor([[0.5]]), room, room), torch.zeros(1, 200)
    for _ in range(3):
        delta = ball.step(delta, slope, 3.0)
    assert delta.norm() <= 0.5 + 1e-6
    assert (delta <= room).all()
    assert (delta * slope).sum() > 0.998 * best


@pytest.mark.parametrize("curve", [[0.5, 2, 4], np.linspace(0.15, 4, 40).tolist()])
@pytest.mark.parametrize("boundary", [0.3, 1.9, 3.9, 5])
def test_a_refused_break_does_not_lose_the_ones_before_it(curve, boundary):
    """The graph breaks past 0.3, but the file only past `boundary`."""
    search, _ = search_of(1, dense([[0], [1]], [0.3, 0]))
    attack = attack_of(search, torch.zeros(1, 1), curve, lambda points: (points[:, 0] > boundary).long())
    attack.run(search)
    distance = attack.found.distance.item()
    assert distance > boundary
    assert distance <= 4 or boundary > 4


def test_only_the_nearest_break_is_confirmed():
    """The gap falls fast and then slowly, so each break is shortened by only a little."""
    search, _ = search_of(
        1, dense([[1], [1]], [0.1, -0.35]), Activation("relu"), dense([[0, 0], [1, -0.999]], [0.4, 0])
    )
    calls = []
    attack = attack_of(
        search, torch.zeros(1, 1), [0.5, 2, 4], lambda points: calls.append(1) or torch.ones(1).long()
    )
    attack.run(search)
    assert attack.found.distance <= 0.5
    assert len(calls) == 1


def test_a_radius_that_changes_nothing_is_checked_in_a_few_steps():
    search, steps = search_of(2, dense([[0, 0], [1, -1]], [1, 0]))
    attack_of(search, torch.ones(3, 2), [0.1]).challenge(search, torch.arange(3), torch.full((3,), 1e-20))
    assert len(steps) <= 4


def test_counterexamples_keep_to_ranges_that_float32_cannot_hold():
    region = Region(
        "linf", 0.7, torch.tensor([1.1, 1e9, 1e9], dtype=torch.float64), torch.tensor([False, True, False])
    )
    found = Counterexamples(torch.zeros(2, dtype=torch.int64), region, lambda x: torch.ones(2).long())
    x = torch.tensor([[0.9, 0.9, 2.0**24]] * 2)
    assert found.offer(torch.arange(2), x, torch.tensor([[3.5] * 3, [-3.5] * 3])).all()
    up, down = (found.inputs[example].tolist() for example in (0, 1))
    assert 0.7 <= down[0] < 0.70001 < 1.09999 < up[0] <= 1.1
    assert up[1] == down[1] == x[0, 1]
    assert (up[2], down[2]) == (2**24 + 2, 2**24 - 3)
    assert found.distance.tolist() == [2, 3]
