"""Branch and bound as the job's last stage."""

import itertools
import math

import numpy as np
import pytest
import torch

from assay_engine.verification.branching import schedule
from assay_engine.verification.stage import check_deadline
from tests.models.models import build, run_each
from tests.robustness.jobs import run, run_reference
from tests.verification.exact import least_gap
from tests.verification.networks import DEVICES

EPS = 0.45


def dense_model(inputs):
    """With examples, their classes and each one's least margin within `EPS`, from a mixed-integer solver."""
    random = np.random.default_rng(inputs)
    sizes = [(10, inputs), (8, 10), (2, 8)]
    layers = [
        (np.float32(random.normal(size=size) / size[1] ** 0.5), np.float32(random.normal(size=size[0]) / 4))
        for size in sizes
    ]
    x = np.float32(4 * random.normal(size=(30, inputs)))
    body = "a = Gemm<transB=1>(x, w0, b0) r = Relu(a) c = Gemm<transB=1>(r, w1, b1) s = Relu(c) "
    body += "y = Gemm<transB=1>(s, w2, b2)"

    def model():
        weights = {
            f"{name}{at}": part
            for at, layer in enumerate(layers)
            for name, part in zip("wb", layer, strict=True)
        }
        return build(body, ("N", inputs), **weights)

    layers[2][1][0] += np.median(np.diff(run_each(model(), x)))
    y = run_each(model(), x).argmax(1)
    exact = [tuple(np.float64(part) for part in layer) for layer in layers]
    rows = np.where(np.eye(2)[y], 1.0, -1.0)
    least = [least_gap(exact, at - EPS, at + EPS, row) for at, row in zip(np.float64(x), rows, strict=True)]
    return model(), (x, y), np.array(least)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("inputs", [4, 14])
def test_every_example_gets_the_exact_answer(inputs, device):
    model, data, least = dense_model(inputs)
    job = run(model, data, device, norm="linf", eps=[EPS], branch=True)
    assert job.status[:, 0].tolist() == np.where(least > 0, "certified", "broken").tolist()
    assert job.result.branching.stopped == "finished"


def mnist(count, **options):
    return run_reference(
        "mnist-net_256x2", count, **{"norm": "linf", "eps": [0.03], "branch": True} | options
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_robust_accuracy_that_other_verifiers_find(device):
    job = mnist(100, device=device)
    (point,) = job.result.curve
    assert (point.certified, point.unknown) == (60, 0)
    assert point.proved_by["branch and bound"] == job.result.branching.proved > 20


def test_it_stops_once_the_gate_is_settled_unless_there_is_a_budget():
    plain = mnist(30, branch=False)
    gate = (plain.certified[0] + 1) / 30
    early, whole = mnist(30, min_certified=gate), mnist(30, min_certified=gate, budget=200)
    assert mnist(30, min_certified=gate, branch=False).checks[0].verdict == "fail"
    assert early.checks[0].verdict == whole.checks[0].verdict == "pass"
    assert whole.result.curve[0].unknown == 0
    settled = mnist(30, min_certified=0.01)
    assert settled.result.branching.stopped == "gate_settled"
    assert settled.certified == plain.certified


def test_under_only_certify_a_gate_that_cannot_be_met_still_fails():
    job = mnist(30, only="certify", min_certified=0.95)
    assert job.checks[0].verdict == "fail"
    assert job.result.curve[0].broken == 0


def test_stopping_with_an_open_gate_is_inconclusive_and_repeats_exactly(monkeypatch):
    monkeypatch.setattr("assay_engine.robustness.branching.ALLOWANCE", 0.2)
    monkeypatch.setattr("assay_engine.verification.branching.brancher.Brancher.first_slice", 0.02)
    options = {"norm": "linf", "eps": [0.05], "branch": True}
    standing = run_reference("fashion_mlp_pgd", 12, **options | {"branch": False}).standing[0]
    before, jobs = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            jobs.append(run_reference("fashion_mlp_pgd", 12, min_certified=standing / 12, **options))
    finally:
        torch.set_num_threads(before)
    assert jobs[0].result.branching.stopped == "dried_up"
    assert jobs[0].checks[0].verdict == "inconclusive"
    assert any("dried up" in note for note in jobs[0].notes)
    assert jobs[0].rows == jobs[1].rows


def test_a_budget_that_ends_within_the_search_leaves_an_open_gate_inconclusive(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(
        schedule, "check_deadline", lambda deadline: check_deadline(math.inf if next(clock) < 12 else 0)
    )
    monkeypatch.setattr("assay_engine.verification.branching.brancher.Brancher.first_slice", 0.01)
    job = mnist(30, min_certified=mnist(30, branch=False).standing[0] / 30, budget=2)
    assert job.result.timed_out
    assert job.result.branching.stopped == "budget"
    assert job.checks[0].verdict == "inconclusive"


def test_a_trickle_of_decisions_does_not_keep_a_far_gate_open(monkeypatch):
    monkeypatch.setattr("assay_engine.robustness.branching.ALLOWANCE", 1.0)
    monkeypatch.setattr("assay_engine.robustness.branching.IN_SIGHT", 1.0)
    job = run_reference("fashion_mlp_pgd", 300, norm="linf", eps=[0.05], min_certified=0.65, branch=True)
    assert job.result.branching.proved > 0
    assert job.result.branching.stopped == "dried_up"
    assert job.result.branching.suggested_budget
    assert job.checks[0].verdict == "inconclusive"


def test_searches_that_are_discarded_for_memory_start_again(monkeypatch):
    whole = mnist(30)
    monkeypatch.setitem(schedule.SUSPENDED_BYTES, "cpu", 0)
    monkeypatch.setattr("assay_engine.verification.branching.brancher.Brancher.first_slice", 0.02)
    assert mnist(30, budget=200).rows == whole.rows
