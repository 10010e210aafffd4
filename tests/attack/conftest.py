import pytest

from assay_engine.attack.batching import BATCHING


@pytest.fixture(params=["cpu", "cuda"])
def either_batching(request, monkeypatch):
    """On the CPU, with its own batching and with a GPU's: fixed shapes and confirmation on a thread."""
    monkeypatch.setitem(BATCHING, "cpu", BATCHING[request.param])
