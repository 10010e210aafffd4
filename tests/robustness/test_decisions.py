"""Certificates are about the decision that the file really makes, in the arithmetic that it really uses."""

import numpy as np
import pytest

from assay_engine.errors import InputError
from tests.networks.models import build
from tests.robustness.jobs import run

LINE = np.float32(np.linspace(0.05, 2.95, 30))[:, None], np.ones(30, int)
PLANE = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)


def farther_than(eps, x):
    """How many points lie more than eps from the diagonal."""
    return int((abs(x[:, 0] - x[:, 1]) / np.sqrt(2) > eps).sum())


@pytest.mark.parametrize(
    "tail",
    [
        "s = Sigmoid(x) y = Clip(s, low, one)",
        "y = HardSigmoid(x)",
        "s = Sigmoid(x) t = Add(s, s) y = Div(t, two)",
        "n = Neg(x) s = Sigmoid(n) y = Sub(one, s)",
        "n = Neg(x) e = Exp(n) d = Add(e, one) y = Reciprocal(d)",
        "n = Neg(x) c = Concat<axis=1>(n, x) s = Softmax(c) y = Gather<axis=1>(s, second)",
        "n = Neg(x) c = Concat<axis=1>(n, x) s = Softmax(c) y = MatMul(s, pick)",
    ],
)
def test_a_single_probability_is_cut_at_a_half(tail):
    found = run(
        build(tail, ("N", 1), low=1e-7, one=1.0, two=2.0, second=[1], pick=[[0.0], [1.0]]), LINE, eps=[1]
    )
    assert found.standing == [20]
    assert (found.radius <= LINE[0][:, 0]).all()


@pytest.mark.parametrize("tail", ["s = Sigmoid(x) y = Mul(s, c)", "s = Sigmoid(x) y = Log(s)", "y = Exp(x)"])
def test_a_single_output_of_one_sign_is_refused(tail):
    with pytest.raises(InputError, match="neither a logit nor a probability"):
        run(build(tail, ("N", 1), c=100.0), LINE)


@pytest.mark.parametrize(("score", "level"), [("Sigmoid", 1 / (1 + np.exp(-1))), ("Identity", 1.0)])
def test_the_threshold_of_the_label_is_the_one_tested(score, level):
    body = f"y = {score}(x) above = Greater(y, level) out = Cast<to=7>(above)"
    found = run(build(body, ("N", 1), outputs="int64[N,1] out, float[N,1] y", level=level), LINE, eps=[1])
    assert (found.result.correct, found.certified, found.standing) == (20, [10], [10])


def test_the_scores_behind_the_label_are_the_ones_tested():
    body = "y = Softmax(x) cost = Add(x, prior) label = {}<axis=1>(cost)"
    outputs, x = "int64[N,1] label, float[N,2] y", PLANE + np.float32([1, 0])
    model = build(body.format("ArgMax"), ("N", 2), outputs=outputs, prior=[1.0, 0.0])
    assert run(model, (PLANE, x.argmax(1)), eps=[0.5]).certified == [farther_than(0.5, x)]
    with pytest.raises(InputError, match="ArgMin"):
        run(build(body.format("ArgMin"), ("N", 2), outputs=outputs, prior=[1.0, 0.0]), (PLANE, x.argmax(1)))


def test_rounding_that_whole_numbers_hide_is_allowed_for():
    """In float16, 2050 − 1.2 is 2048, which is below the boundary."""
    body = "h = Cast<to=10>(x) f = Cast<to=1>(h) c = Sub(f, boundary) y = MatMul(c, w)"
    x = np.float32([[2050], [2052], [2200]] * 3)
    model = build(body, ("N", 1), boundary=2048.5, w=[[-1.0, 1.0]])
    found = run(model, (x, np.ones(9, int)), eps=[1.2], only="certify")
    assert found.radius[0] < 1 < found.radius[2]


def test_one_huge_cell_changes_no_other_example():
    x = PLANE.copy()
    x[0, 0] = 999_999_999
    found = run(build("y = Identity(x)", ("N", 2)), (x, x.argmax(1)), eps=[0.5])
    assert found.certified == found.standing == [farther_than(0.5, x)]


def test_a_masked_class_does_not_stop_the_attack():
    model = build("y = Gemm(x, w, mask)", ("N", 2), w=np.eye(2, 3), mask=[0, 0, -1e9])
    assert run(model, (PLANE, PLANE.argmax(1)), eps=[0.5]).standing == [farther_than(0.5, PLANE)]


@pytest.mark.parametrize(
    "body",
    [
        "y = Max(x, floor)",
        "y = Min(x, ceilings)",
        "s = LogSoftmax(x) y = Exp(s)",
        "s = Softmax(x) y = Mul(s, hundred)",
        "s = Softmax(x) a = Add(s, tiny) y = Log(a)",
        "s = Softmax(x) c = Clip(s, tiny) y = Log(c)",
    ],
)
def test_what_changes_no_class_changes_no_count(body):
    model = build(body, ("N", 2), floor=-1e9, ceilings=[1e9, np.inf], hundred=100.0, tiny=1e-7)
    found = run(model, (PLANE, PLANE.argmax(1)), eps=[0.5])
    assert found.certified == found.standing == [farther_than(0.5, PLANE)]


def test_a_clip_that_can_tie_a_softmax_is_kept():
    found = run(build("s = Softmax(x) y = Clip(s, low)", ("N", 2), low=0.9), (PLANE, PLANE.argmax(1)))
    assert not found.certified.any()


def test_swish_multiplies_by_its_alpha():
    x = abs(PLANE) + 1
    found = run(build("y = Swish<alpha=2.0>(x)", ("N", 2), opset=24), (x, x.argmax(1)), eps=[0.5])
    assert found.standing == [farther_than(0.5, x)]


def test_one_versus_rest_is_read():
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    y = np.c_[PLANE, np.zeros(len(PLANE))].argmax(1)
    estimator = OneVsRestClassifier(LogisticRegression()).fit(PLANE, y)
    found = run(to_onnx(estimator, PLANE[:1]), (PLANE, y), eps=[0.1])
    assert found.result.correct == (estimator.predict(PLANE) == y).sum()


def test_a_model_that_overflows_on_all_the_data_is_not_certified():
    """In float32 both logits are infinite, and the first wins the tie. Exactly, it leads by far."""
    model = build("y = MatMul(x, w)", ("N", 2), w=[[3e30, 1e30], [0, 1e30]])
    job = run(model, (np.float32([[1e9, 0], [2e9, 1]]), np.array([0, 0])), eps=[0.1])
    assert job.result.correct == 2
    assert job.certified.tolist() == [0]
