import pytest
import torch

from assay_engine.models.network.graph import sequential
from assay_engine.verification.bounds.relaxations import output_range, relax
from assay_engine.verification.program.activations import Pool, slope_range
from tests.verification.networks import ACTIVATIONS, lowered, normal

each_activation = pytest.mark.parametrize("activation", ACTIVATIONS, ids=lambda a: f"{a.kind}-{a.alpha}")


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


def test_a_pools_lines_enclose_its_maximum():
    pool, (z, low, high) = Pool(members=4, channels=3), intervals(1200)
    z[:600] = z[:600].round()
    move = low + (high - low) * (2 * torch.rand(1200, 300).double() - 0.5).clamp(0, 1)
    change = (z + move).view(-1, 4, 3, 300).amax(1) - z.view(-1, 4, 3, 1).amax(1)
    below, above = (pool.windows(line).sum(1) for line in between(relax(pool, z, low, high), move))
    assert min((change - below).min(), (above - change).min()) > -1e-11
