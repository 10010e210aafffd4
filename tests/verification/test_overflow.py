"""No attack within the safe radius may take any layer's output past the limit."""

import pytest
import torch

from assay_engine.attack.region import Region
from assay_engine.verification.precision.overflow import Overflow
from tests.verification.networks import ARCHITECTURES, build, examples, lowest

LIMIT = 1e4


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_value_stays_under_the_limit(name, norm):
    network = build(name)
    x, _ = examples(network, 4)
    overflow = Overflow(network, LIMIT, norm, torch.ones_like(x[0]))
    radius = overflow.radius(x)
    assert (radius > 0).all()
    assert (radius >= overflow.radius_for_all(x.amax(0)) * (1 - 1e-9)).all()

    def room(points):
        return LIMIT - torch.cat([value.flatten(1) for value in network.values(points)], 1).abs().amax(1)

    assert (lowest(room, x, radius, Region(norm), steps=5) >= -1e-6).all()
