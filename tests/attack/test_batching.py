"""A GPU's batching, run on the CPU: the same results, from work that barely grows with the examples."""

from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

from assay_engine.attack import prediction
from assay_engine.attack.batching import BATCHING
from assay_engine.attack.search import Search
from tests.attack.attacks import attacked, prepared, random_network, random_pixels

NETWORK = random_network([24, 32, 5])
CURVES = {"linf": [0.01, 0.03, 0.06], "l2": [0.05, 0.1, 0.25]}
READS = {"cpu", "item", "tolist", "numpy", "nonzero", "__bool__", "__int__", "__float__"}
as_on_a_gpu = pytest.mark.parametrize("either_batching", ["cuda"], indirect=True)


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names[function.__name__] += 1
        return function(*args, **kwargs or {})

    @property
    def reads(self):
        return sum(self.names[name] for name in READS)


@as_on_a_gpu
@pytest.mark.parametrize("norm", CURVES)
def test_operations_and_host_reads_barely_grow_with_the_examples(either_batching, norm):
    counts = []
    for examples in (100, 1000):
        attack, search = prepared(NETWORK, random_pixels(examples, 24), norm, CURVES[norm])
        with Calls() as calls:
            attack.run(search)
        assert attack.found.distance.isfinite().sum() > examples / 4
        counts.append((calls.names.total(), calls.reads))
    # A loop over examples would give ten times as many. More examples only reach a few more stages.
    assert all(many < 1.6 * few for few, many in zip(*counts, strict=True))


@as_on_a_gpu
def test_no_step_reads_a_value_on_the_host(either_batching, monkeypatch):
    calls, advance = Calls(), Search._step

    def counted(*given):
        with calls:
            return advance(*given)

    monkeypatch.setattr(Search, "_step", counted)
    attacked(NETWORK, random_pixels(50, 24), "l2", CURVES["l2"])
    assert calls.names["linear"] > 20
    assert calls.reads == 0


@as_on_a_gpu
@pytest.mark.parametrize("norm", CURVES)
def test_both_batchings_break_the_same_examples(either_batching, monkeypatch, norm):
    x, curve = random_pixels(200, 24), torch.tensor(CURVES[norm])[:, None]
    padded = attacked(NETWORK, x, norm, CURVES[norm])[0].found.distance <= curve
    monkeypatch.undo()
    assert not BATCHING["cpu"].asynchronous
    plain = attacked(NETWORK, x, norm, CURVES[norm])[0].found.distance <= curve
    assert (padded != plain).sum() <= 1


@pytest.mark.parametrize("steps", [6, 15, 30])
def test_an_interrupted_attack_has_confirmed_all_and_goes_on(either_batching, steps):
    x, ticks = random_pixels(200, 24), iter(range(10**6))

    def tick():
        if next(ticks) == steps:
            raise TimeoutError

    attack, search = prepared(NETWORK, x, "linf", CURVES["linf"], tick)
    with pytest.raises(TimeoutError):
        attack.run(search)
    assert len(attack.found.inputs) == attack.found.distance.isfinite().sum() > 20
    attack.run(search)
    whole = attacked(NETWORK, x, "linf", CURVES["linf"])[0]
    assert abs(len(attack.found.inputs) - len(whole.found.inputs)) <= 1


def test_threads_keep_the_order_of_the_points(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    sizes = []
    predict = prediction.in_threads(lambda points: sizes.append(len(points)) or points[:, 0].long())
    assert predict(torch.arange(1001.0)[:, None]).tolist() == list(range(1001))
    assert len(sizes) == prediction.MOST_THREADS
