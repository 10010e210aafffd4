"""Certificates hold for the values that were given, in the file as onnxruntime runs it."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

from tests.models.models import build, run_each
from tests.robustness.jobs import run

KINDS = {np.float16: "float16", np.float32: "float", np.float64: "double"}
EPOCH = 1_700_000_000


def typed(body, inputs, dtype, **weights):
    model = build(body, ("N", inputs), kind=KINDS[dtype])
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value, dtype), name) for name, value in weights.items()
    )
    return model


def above(level, dtype):
    """Class 1 where the first of two features is above `level`."""
    return typed("y = Gemm(x, w, b)", 2, dtype, w=[[0, 1], [0, 0]], b=[0, -level])


def holds_at_the_corners(model, dtype, x, y, radius, mean=0.0):
    corners = np.array(list(itertools.product((-1, 0, 1), repeat=x.shape[1])))
    for point, label, reach in zip(x, y, radius, strict=True):
        if reach:
            with np.errstate(over="ignore"):
                logits = run_each(model, (point + reach * corners - mean).astype(dtype))
            assert np.isfinite(logits).all()
            assert (logits.argmax(1) == label).all()


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(("dtype", "mean"), [(np.float64, 0), (np.float32, EPOCH), (np.float16, EPOCH)])
def test_large_values_are_decided_as_given(norm, dtype, mean):
    model, x = above(EPOCH + 60 - mean, dtype), np.array([[EPOCH + 70.0, 0], [EPOCH - 1000, 0]])
    job = run(model, (x, np.array([1, 0])), norm=norm, eps=[5, 30], mean=[mean, 0], min_certified=1)
    assert job.status.tolist() == [["certified", "broken"], ["certified", "certified"]]
    assert [check.verdict for check in job.checks] == ["pass", "fail"]
    assert job.radius[0] < 10 <= job.distance[0] + 0.04
    (found,) = job.adversarial["x"]
    assert np.abs(found - x[0]).max() <= 30
    assert run_each(model, (found - [mean, 0]).astype(dtype)[None]).argmax() == 0


def test_counterexamples_of_ordinary_float64_data_can_be_fed_to_a_float32_file():
    model, x = above(0.25, np.float32), np.array([[0.3, 0.1], [0.1, 1.2]])
    found = run(model, (x, np.array([1, 0])), norm="linf", eps=[0.2]).adversarial
    assert run_each(model, found["x"]).argmax(1).tolist() == [0, 1]
    assert np.abs(found["x"] - x).max(axis=1).tolist() == found["distance"].tolist()


def test_float32_data_too_large_for_a_float32_step_are_attacked():
    x = np.float32([[EPOCH, 0], [EPOCH - 1024, 0]])
    job = run(above(EPOCH - 10, np.float64), (x, np.array([1, 0])), eps=[5, 30])
    assert job.status.tolist() == [["certified", "broken"], ["certified", "certified"]]


@pytest.mark.parametrize("seed", range(6))
def test_a_cast_of_the_input_never_leaves_a_certificate(seed):
    """A few rows lie where the type's steps are as large as their gaps, among many that do not."""
    random = np.random.default_rng(seed)
    dtype, level = [(np.float16, 4096.0), (np.float32, 2.0**31), (np.float64, 2.0**60)][seed % 3]
    step = float(np.spacing(dtype(level)))
    model = typed("y = Gemm(x, w, b)", 2, dtype, w=[[0, 1], [0, -1]], b=[0, 0])
    x = random.normal(size=(2000, 2)) * step * 3
    large = random.choice(2000, 12, replace=False)
    x[large] += level
    y = run_each(model, x.astype(dtype)).argmax(1)
    job = run(model, (x, y), norm="linf", eps=[step * share for share in (0.1, 0.4, 0.9, 2)], only="certify")
    holds_at_the_corners(model, dtype, x[large], y[large], job.radius[large])
    assert job.certified[0] > 1000


@pytest.mark.parametrize("seed", range(4))
def test_frozen_features_and_ranges_are_cast_too(seed):
    """Neither a frozen value nor the end of a range need be a number of the file's type."""
    random = np.random.default_rng(seed)
    model = typed("y = Gemm(x, w, b)", 3, np.float16, w=np.outer([1, -1, 1], [0, 1]), b=[0, 0])
    mean, std = random.normal(size=3) * 1e9, random.uniform(0.5, 2, 3)
    x = mean + std * (random.uniform(-30, 30, (40, 3)) + np.array([3000, 3000, 0]))
    low = float(x[:, 1].min())
    y = run_each(model, np.float16((x - mean) / std)).argmax(1)
    options = {"mean": list(mean), "std": list(std), "frozen": ["0"], "range": {"1": (low, None)}}
    job = run(model, (x, y), norm=("l2", "linf")[seed % 2], eps=[0.1, 1, 3], only="certify", **options)
    for move in ([0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]):
        points = (x + job.radius[:, None] * move).clip(min=[-np.inf, low, -np.inf])
        assert (run_each(model, np.float16((points - mean) / std)).argmax(1) == y).all()
    assert job.radius.any()


def test_rounding_inside_the_file_counts_for_a_row_outside_the_sample():
    """x₀ + x₁ − x₀ is x₁ in exact arithmetic, but in float32 only to the nearest 128."""
    first, second = [[0, 1], [0, 0]], [[0, 0], [0, 1]]
    body = "a = MatMul(x, u) b = MatMul(x, v) s = Add(a, b) y = Sub(s, a)"
    model, x = typed(body, 2, np.float32, u=first, v=second), np.random.default_rng(0).normal(size=(2000, 2))
    x[3] = EPOCH, 70
    y = (x[:, 1] > 0).astype(int)
    assert run_each(model, np.float32([[EPOCH, 70], [EPOCH, 60]])).argmax(1).tolist() == [1, 0]
    job = run(model, (x, y), norm="linf", eps=[0.1, 10], frozen=["0"], only="certify")
    assert job.radius[3] == 0
    assert job.certified[0] > 1800
    assert any("rounding in float32" in note for note in job.notes)


@pytest.mark.parametrize("options", [{}, {"frozen": ["1"]}])
def test_a_large_feature_that_matters_little_costs_no_certificate(options):
    model = typed("y = Gemm(x, w, b)", 2, np.float32, w=[[0, 1], [0, 1e-9]], b=[0, -1.7])
    x = np.array([[2.0, EPOCH + 7], [-2, EPOCH - 7]])
    assert run(model, (x, np.array([1, 0])), norm="linf", eps=[1.9], **options).certified == 2


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(("dtype", "gain"), [(np.float16, 1000.0), (np.float32, 5e36)])
@pytest.mark.parametrize("between", ["Identity", "Relu"])
def test_no_certificate_reaches_an_overflow(norm, dtype, gain, between):
    """The hidden values overflow near x₀ = 66. Without the ReLU they are folded away."""
    body = f"h = MatMul(x, u) r = {between}(h) y = Gemm(r, v, b)"
    back = np.array([[0, 2], [0, -1]]) / gain
    model = typed(body, 2, dtype, u=[[gain, gain], [0, 0]], v=back, b=[0, 500])
    x, y = np.float32([[1, 0], [10, 0]]), np.array([1, 1])
    job = run(model, (x, y), norm=norm, eps=[5, 100], only="certify")
    assert job.certified.tolist() == [2, 0]
    assert ((x[:, 0] + job.radius) * gain < np.finfo(dtype).max).all()
    assert any("might overflow" in note for note in job.notes)


def test_the_global_radius_stays_where_the_input_fits_its_type():
    model = typed("y = Gemm(x, w, b)", 2, np.float16, w=[[0, 1e-4], [0, 0]], b=[0, 50])
    x, y = np.float32([[1, 0], [60_000, 0]]), np.array([1, 1])
    job = run(model, (x, y), norm="linf", eps=[1])
    assert (job.radius > 1000).all()
    holds_at_the_corners(model, np.float16, x, y, job.radius)


def test_a_deep_float16_network_keeps_its_certificates():
    """Sums of absolute weights pass 65,504 after a few rotations, but no activation comes near it."""
    random = np.random.default_rng(0)
    turns = {f"w{n}": np.linalg.qr(random.normal(size=(32, 32)))[0] for n in range(12)}
    body = " ".join(f"z{n} = MatMul(h{n}, w{n}) h{n + 1} = Abs(z{n})" for n in range(12))
    head = np.zeros((32, 2))
    head[0, 1] = 1
    model = typed(f"h0 = Identity(x) {body} y = Gemm(h12, v, b)", 32, np.float16, v=head, b=[0, 2], **turns)
    assert run(model, (np.float32(random.random((8, 32))), np.ones(8, int)), eps=[1]).certified == 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize(("low", "high"), [(0.0, 1e-16), (0.5, 0.5 + 1e-16), (1.0, 1.0)])
def test_logits_tied_to_1e_16_are_never_certified(dtype, norm, low, high):
    """Both logits follow the same hidden unit, so that no change moves their gap."""
    body = "h = MatMul(x, u) r = Relu(h) y = Gemm(r, v, b)"
    model = typed(body, 2, dtype, u=[[1], [1]], v=[[1, 1]], b=[high, low])
    x = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32)
    job = run(model, (x, np.zeros(20, int)), norm=norm, eps=[1e-12, 0.1], only="certify")
    assert job.result.correct == 20
    assert not job.radius.any()
