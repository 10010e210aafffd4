"""Infinite and lowest-float constants in padding, masks and limits are not diverged weights."""

import numpy as np
import pytest
import torch

from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.models.loading import import_model
from tests.models.models import build, run_each
from tests.robustness.jobs import labelled_by, run, small_network

IMAGE = (1, 2, 6, 6)
POOL = "h = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)"
KEEP = np.arange(36).reshape(6, 6) % 5 > 0
BOUNDED = {
    "same padding": (f"p = Pad(x, by, low) {POOL}", {"by": [0, 0, 0, 0, 0, 0, 1, 1]}),
    "padding twice": (
        f"a = Pad(x, by, low) p = Pad(a, more, low) {POOL}",
        {"by": [0, 0, 1, 0, 0, 0, 1, 0], "more": [0, 0, 0, 2, 0, 0, 0, -1]},
    ),
    "padding beside the pool's own": (
        "p = Pad(x, by, low) h = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,0,0,1], ceil_mode=1>(p)",
        {"by": [0, 0, 1, 1, 0, 0, 0, 1]},
    ),
    "channels last": (
        f"t = Transpose<perm=[0,2,3,1]>(x) a = Pad(t, by, low) p = Transpose<perm=[0,3,1,2]>(a) {POOL}",
        {"by": [0, 1, 0, 0, 0, 1, 1, 0]},
    ),
    "global pool": ("p = Pad(x, by, low) h = GlobalMaxPool(p)", {"by": [0, 0, 1, 1, 0, 0, 1, 1]}),
    "masked maximum": ("p = Where(keep, x, low) h = ReduceMax(p, axes)", {"keep": KEEP, "axes": [3]}),
    "open clip": ("high = Neg(low) h = Clip(x, low, high)", {}),
    "clip from above": ("h = Clip(x, low, one)", {"one": 1.0}),
    "clip from below": ("high = Neg(low) h = Clip(x, one, high)", {"one": -1.0}),
    "maximum": ("h = Max(x, low)", {}),
}


def checked(body, **weights):
    """The network of a model from x to h, which gives onnxruntime's values."""
    proto = build(f"{body} f = Flatten(h) y = Add(f, f)", IMAGE, **weights)
    # Mostly negative, so that padding with zeros would show.
    x = np.random.default_rng(0).normal(-1, 2, size=(5, *IMAGE[1:])).astype(np.float32)
    expected = run_each(proto, x)
    network = import_model(proto, Limits()).network
    np.testing.assert_allclose(network(torch.tensor(x).double()), expected, atol=1e-5)
    return network


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize(("body", "weights"), BOUNDED.values(), ids=BOUNDED)
def test_no_layer_holds_the_constant(body, weights, low):
    network = checked(body, low=low, **weights)
    assert network.opaque == []
    for node in network.nodes:
        assert all(value.abs().max() < 1e3 for value in vars(node.layer).values() if torch.is_tensor(value))


@pytest.mark.parametrize(("operator", "sign"), [("Add", -1), ("Sub", 1)])
def test_a_maximum_skips_an_added_mask(operator, sign):
    mask = np.where(KEEP, 0.5, sign * np.inf)
    assert checked(f"p = {operator}(x, mask) h = ReduceMax(p, axes)", mask=mask, axes=[2]).opaque == []


def test_a_mask_that_stays_has_no_bound():
    network = checked("p = Where(keep, x, low) h = Relu(p)", keep=KEEP, low=-np.inf)
    assert network.opaque == ["infinite mask"]


def test_a_window_of_only_padding_keeps_its_value():
    body = "p = Pad(x, by, low) m = MaxPool<kernel_shape=[2,2]>(p) h = Relu(m)"
    assert checked(body, by=[0, 0, 2, 0, 0, 0, 0, 0], low=-np.inf).opaque == ["infinite mask"]


def test_an_infinite_result_is_named():
    with pytest.raises(InputError, match=r"Max operator .* makes the result infinite"):
        checked("h = Max(x, high)", high=np.inf)


def test_infinite_padding_gets_the_certificates_of_the_pools_own():
    padded = "p = Pad(x, by, low) i = MaxPool<kernel_shape=[2,2]>(p)"
    model = small_network(padded, by=[0, 0, 0, 0, 0, 0, 1, 1], low=-np.inf)
    plain = small_network("i = MaxPool<kernel_shape=[2,2], pads=[0,0,1,1]>(x)")
    data = labelled_by(plain, 20)
    certified = [run(each, data, eps=[0.01]).certified.item() for each in (model, plain)]
    assert certified[0] == certified[1] > 0


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize(
    "body",
    [
        "z = MatMul(x, w) y = Where(keep, z, low)",
        "z = MatMul(x, w) m = Add(z, mask) y = Softmax(m)",
        "y = Gemm(x, w, mask)",
    ],
)
def test_a_masked_class_never_wins_and_the_others_are_certified(body, low):
    weights = np.array([[50.0, 1.0, -1.0], [50.0, 0.0, 0.0]])
    model = build(body, ("N", 2), w=weights, keep=[False, True, True], low=low, mask=[low, 0.0, 0.0])
    x = np.float32([[0.2, 1], [-0.3, 1], [2, 1], [-3, 1]])
    job = run(model, (x, np.array([1, 2, 1, 2])), eps=[1])
    assert job.standing.tolist() == job.certified.tolist() == [2]
    assert (job.radius <= np.abs(x[:, 0])).all()
    assert job.radius == pytest.approx(np.abs(x[:, 0]), rel=1e-3)


@pytest.mark.parametrize("low", [-np.inf, -1e9, -1e4])
def test_a_masked_logit_hides_no_difference_in_the_others(low):
    model = import_model(build("y = MatMul(x, w)", ("N", 2), w=(2, 3)), Limits())
    theirs = np.array([[1.0, 2.0, low], [0.5, -1.0, low]])
    assert 1e-5 <= model.discrepancy(theirs + np.array([1e-5, 0, 0]), theirs).largest < 2e-5
    with pytest.raises(InputError, match=r"differ from onnxruntime's by 0\.1 "):
        model.discrepancy(theirs + np.array([0.1, 0, 0]), theirs)
