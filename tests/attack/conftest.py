import pytest

from assay_engine.attack import replay
from assay_engine.attack.batching import BATCHING


@pytest.fixture(params=["cpu", "cuda"])
def either_batching(request, monkeypatch):
    """On the CPU, with its own batching and with a GPU's: padded buffers and confirmation on a thread."""
    monkeypatch.setitem(BATCHING, "cpu", BATCHING[request.param])
    # Thousands of rows of padding cost a GPU nothing, and a CPU seconds.
    monkeypatch.setattr(replay, "LEAST_ELEMENTS", 16 * replay.LEAST_SIZE)
