from typing import get_args

import pytest
import torch

from assay_engine.models.network.graph import sequential
from assay_engine.models.network.layers import Activation, ActivationKind
from assay_engine.verification.bounds.relaxations import output_range, relax
from assay_engine.verification.program.activations import PROPERTIES, Pool, kinks, properties, slope_range
from tests.verification.networks import ACTIVATIONS, lowered, normal

EVERY = [*ACTIVATIONS, Activation("clip", -torch.inf, 2.0), Activation("elu", 5.0)]
each_activation = pytest.mark.parametrize("activation", EVERY, ids=lambda a: f"{a.kind}-{a.alpha}")


def intervals(count):
    """From points and slivers to wide and saturated, some with the clean value at an end or at zero."""
    torch.manual_seed(0)
    z = normal(count, 1) * 10 ** (3 * torch.rand(count, 1) - 1.5) * (torch.rand(count, 1) > 0.05)
    low, high = 10 ** (1.8 - 12 * torch.rand(2, count, 1).double() ** 3) * (torch.rand(2, count, 1) > 0.1)
    return z, -low, high


def between(lines, move):
    below = lines.slope * move + lines.offset
    return below, below + lines.extra_slope * move + lines.extra_offset


@each_activation
def test_lines_and_ranges_enclose_the_function(activation):
    canonical = lowered(sequential((1,), [activation])).blocks[1].activation
    z, low, high = intervals(1500)
    move = low + (high - low) * torch.linspace(0, 1, 201).double()
    value = activation.forward(z + move)
    below, above = between(relax(canonical, z, low, high), move)
    least, most = output_range(canonical, z + low, z + high)
    change = value - activation.forward(z)
    assert (
        min((change - below).min(), (above - change).min(), (value - least).min(), (most - value).min())
        > -1e-11
    )


@each_activation
def test_slope_ranges_hold_and_are_tight(activation):
    points = torch.linspace(-19, 19, 38_001).double()
    slopes = activation.forward(points).diff() / points.diff()
    low, high = slope_range(activation)
    assert low - 1e-9 <= slopes.min() <= low + 0.01
    assert high - 0.01 <= slopes.max() <= high + 1e-9


def test_every_kind_of_activation_is_in_the_table_and_tested():
    assert set(get_args(ActivationKind)) == set(PROPERTIES) == {activation.kind for activation in EVERY}


@each_activation
def test_kinks_and_curvature_match_second_differences(activation):
    step = 1e-3
    points = torch.arange(-45_000, 45_000).double() * step + step / 3
    second = activation.forward(points).diff(n=2).abs() / step**2
    smooth = torch.ones_like(second, dtype=torch.bool)
    for kink in kinks(activation):
        near = (points[1:-1] - kink).abs() < step
        assert second[near].max() > 10 or (activation.kind, activation.alpha) == ("elu", 1)
        smooth &= ~near
    curvature = properties(activation).curvature
    assert 0.99 * curvature <= second[smooth].max() <= curvature + 1e-7


def test_a_pools_lines_enclose_its_maximum():
    pool, (z, low, high) = Pool(members=4, channels=3), intervals(1200)
    z[:600] = z[:600].round()
    move = low + (high - low) * (2 * torch.rand(1200, 300).double() - 0.5).clamp(0, 1)
    change = (z + move).view(-1, 4, 3, 300).amax(1) - z.view(-1, 4, 3, 1).amax(1)
    below, above = (pool.windows(line).sum(1) for line in between(relax(pool, z, low, high), move))
    assert min((change - below).min(), (above - change).min()) > -1e-11
