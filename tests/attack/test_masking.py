"""Models that hide their gradients are attacked about as well as the models beneath them."""

from dataclasses import replace

import numpy as np
import pytest

from assay_engine.attack import staged
from tests.robustness.jobs import labelled_by, run, small_network

# Each rounds the pixels to 32 levels.
MASKS = {
    "round": "m = Mul(x, levels) n = Round(m) i = Div(n, levels)",
    "cast": "m = Mul(x, levels) k = Cast<to=6>(m) n = Cast<to=1>(k) i = Div(n, levels)",
    "thresholds": "m = Mul(x, levels) g = Greater(m, edges) n = Cast<to=1>(g) i = ReduceMean(n, axis)",
    "steep ramps": "m = Mul(x, levels) e = Sub(m, edges) s = Mul(e, steep) "
    "n = HardSigmoid(s) i = ReduceMean(n, axis)",
}
WEIGHTS = {"levels": 32.0, "edges": np.arange(32).reshape(32, 1, 1) + 0.51, "axis": [1], "steep": 1e4}


@pytest.fixture(autouse=True)
def _short_random_search(monkeypatch):
    """36 inputs need far fewer tries than an image."""
    monkeypatch.setattr(staged, "STAGES", (*staged.STAGES[:-1], replace(staged.STAGES[-1], steps=400)))


@pytest.mark.parametrize(
    ("mask", "norm", "eps"),
    [("round", "l2", 0.4), ("cast", "linf", 0.08), ("thresholds", "l2", 0.4), ("steep ramps", "linf", 0.08)],
)
def test_rounding_does_not_pass_for_robustness(mask, norm, eps):
    plain, masked = small_network(), small_network(MASKS[mask], **WEIGHTS)
    options = {"only": "attack", "norm": norm, "eps": [eps]}
    beneath = run(plain, labelled_by(plain, 40), **options)
    assert beneath.standing[0] < 18
    assert run(masked, labelled_by(masked, 40), **options).standing[0] <= beneath.standing[0] + 4


def test_nan_gradients():
    """The square root has no slope at 0, and the product rule spreads the NaN."""
    plain = small_network()
    masked = small_network("o = Sub(x, x) s = Sqrt(o) i = Add(x, s)")
    data, options = labelled_by(plain, 40), {"only": "attack", "norm": "linf", "eps": [0.08]}
    assert run(masked, data, **options).standing[0] <= run(plain, data, **options).standing[0] + 2
