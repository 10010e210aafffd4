"""A GPU gives the CPU's counts. These need no reference data and no service."""

import numpy as np
import pytest
import torch

from assay_engine.attack.ball import Ball
from assay_engine.attack.margins import Margins
from assay_engine.attack.search import Search, SearchBatch
from assay_engine.models.network.graph import sequential
from assay_engine.models.network.layers import Activation, Dense
from tests.robustness.jobs import labelled_by, run, small_network

pytestmark = pytest.mark.gpu
BEFORE = {
    "bounded": "i = Identity(x)",
    "sigmoid": "i = Sigmoid(x)",
    "sign": "c0 = Sub(x, half) i = Sign(c0)",
    "layer norm": "i = LayerNormalization(x, s)",
    "masked": "g = Greater(x, half) i = Cast<to=1>(g)",
}


@pytest.mark.parametrize("before", BEFORE.values(), ids=BEFORE)
@pytest.mark.parametrize(("norm", "curve"), [("l2", [0.02, 0.1, 0.3]), ("linf", [0.005, 0.02, 0.06])])
def test_counts_agree(before, norm, curve):
    model = small_network(before, s=np.ones(6), half=0.5)
    cpu, gpu = (run(model, labelled_by(model), device, norm=norm, eps=curve) for device in ("cpu", "cuda"))
    assert np.abs(cpu.certified - gpu.certified).max() <= 1
    # Random search takes another path after any tie that rounds the other way.
    assert np.abs(cpu.standing - gpu.standing).max() <= (5 if "half" in before else 1)
    assert not ((cpu.status == "certified") & (gpu.status == "broken")).any()
    assert not ((gpu.status == "certified") & (cpu.status == "broken")).any()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_steps_never_wait_for_the_device(norm):
    torch.manual_seed(0)
    dense = [Dense(torch.randn(8, 8).double(), torch.zeros(8).double()) for _ in range(2)]
    margins = Margins.of(sequential((8,), [dense[0], Activation("relu"), dense[1]]), torch.device("cuda"))
    x = torch.rand(32, 8, device="cuda")
    y = margins.network(x).argmax(1)
    batch = SearchBatch.untargeted(
        x,
        y,
        Ball.within(norm, torch.full((32, 1), 0.3, device="cuda"), x, 1 - x),
        torch.full_like(x[:, :1], 5),
    )
    search = Search(margins, 0.0, lambda: None)
    # The first search sets up the libraries.
    first = search.descend(batch, torch.zeros_like(x), 12, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = search.descend(batch, torch.zeros_like(x), 12, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (second.margin < 0).any()
    assert torch.equal(second.gaps, first.gaps)
