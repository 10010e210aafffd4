"""Certificates are about the decision that the file really makes, in the arithmetic that it really uses."""

import numpy as np
import pytest

from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.models.loading import import_model
from tests.models.models import build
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


@pytest.mark.parametrize("tail", ["s = Sigmoid(x) y = Mul(s, c)", "s = Sigmoid(x) y = Log(s)"])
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
    model = build(body.format("ArgMin"), ("N", 2), outputs=outputs, prior=[1.0, 0.0])
    assert run(model, (PLANE, x.argmin(1)), eps=[0.5]).certified == [farther_than(0.5, x)]


@pytest.mark.parametrize(
    ("label", "flipped"),
    [
        ("out = Cast<to=7>(above)", False),
        ("out = Where(above, one, zero)", False),
        ("below = Not(above) out = Cast<to=7>(below)", True),
    ],
)
def test_a_threshold_on_a_softmax_is_certified_up_to_its_boundary(label, flipped):
    """p₁ > 0.8 just where x₁ − x₀ > log 4."""
    body = f"y = Softmax(x) p = Gather<axis=1>(y, one) above = Greater(p, level) {label}"
    model = build(body, ("N", 2), outputs="float[N,2] y, int64[N,1] out", one=[1], zero=[0], level=0.8)
    x = PLANE + np.array([np.log(4), 0])
    found = run(model, (PLANE, (x.argmax(1) != flipped) * 1), eps=[0.5])
    assert found.certified == found.standing == [farther_than(0.5, x)]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("best, at = TopK(x, one)", "float[N,1] best, int64[N,1] at"),
        ("p = Softmax(x) best, at = TopK(p, two)", "float[N,2] best, int64[N,2] at"),
        ("best = ReduceMax(x, one) at = ArgMax<axis=1>(x)", "float[N,1] best, int64[N,1] at"),
        ("at = ArgMax<axis=1>(x) y = Cast<to=1>(at)", "float[N,1] y"),
        ("a = Identity(x) b = Softmax(x)", "float[N,2] a, float[N,2] b"),
        ("a = Identity(x) b = ReduceLogSumExp(x, one)", "float[N,2] a, float[N,1] b"),
        ("a = Softmax(x) b = Gather<axis=1>(a, one)", "float[N,2] a, float[N,1] b"),
        ("a = Softmax(x) l = Log(a) t = Mul(a, l) b = ReduceSum(t, one)", "float[N,2] a, float[N,1] b"),
        (
            "a = Identity(x) u, v = Split<axis=1, num_outputs=2>(x) b = Sub(v, u)",
            "float[N,2] a, float[N,1] b",
        ),
        ("logits = Neg(x) b = MatMul(logits, undo)", "float[N,2] logits, float[N,2] b"),
        ("h = Neg(x) logits = Tanh(h) b = MatMul(h, undo)", "float[N,2] logits, float[N,2] b"),
        ("p = Softmax(x) a, b = Split<axis=1, num_outputs=2>(p)", "float[N,1] b, float[N,1] a"),
    ],
)
def test_other_outputs_change_no_count(body, outputs):
    model = build(body, ("N", 2), outputs=outputs, one=[1], two=[2], undo=-np.eye(2))
    found = run(model, (PLANE, PLANE.argmax(1)), eps=[0.5])
    assert found.certified == found.standing == [farther_than(0.5, PLANE)]


@pytest.mark.parametrize(
    ("body", "outputs", "message"),
    [
        ("y, at = TopK(x, two)", "float[N,2] y", "best scores but not their classes"),
        ("y = Identity(x) z = Add(x, prior)", "float[N,2] y, float[N,2] z", "2 outputs"),
        ("y = ArgMax<axis=1>(x) z = ArgMin<axis=1>(x)", "int64[N,1] y, int64[N,1] z", "2 labels"),
        ("y = ArgMax<axis=1>(x) z = Sub(one, y)", "int64[N,1] y, int64[N,1] z", "2 labels"),
        (
            "y = Mul(x, prior) s = Gather<axis=1>(x, one) z = Cast<to=7>(s)",
            "float[N,2] y, int64[N,1] z",
            "none of the 2",
        ),
        ("y = MatMul(x, w) z = ArgMin<axis=1>(x)", "float[N,2] y, int64[N,1] z", "not made from its scores"),
        (
            "y = Softmax(x) t = Sub(y, prior) z = ReduceMax(t, one)",
            "float[N,2] y, float[N,1] z",
            "may be a decision",
        ),
        ("y = Sigmoid(x) z = Round(y)", "float[N,2] y, float[N,2] z", "not one class for each row"),
    ],
)
def test_outputs_that_leave_the_decision_open_are_refused(body, outputs, message):
    model = build(body, ("N", 2), outputs=outputs, one=[1], two=[2], prior=[1.0, 0.0], w=(2, 2))
    with pytest.raises(InputError, match=message):
        run(model, (PLANE, PLANE.argmax(1)))


@pytest.mark.parametrize("kind", [("bool", 9), ("int64", 7), ("float", 1)])
@pytest.mark.parametrize(
    "flag",
    [
        "m = ReduceMax(p, one) f = Less(m, low)",
        "m = ReduceMax(z, one) f = Greater(m, low)",
        "l = Log(p) t = Mul(p, l) m = ReduceSum(t, one) n = Neg(m) f = Greater(n, low)",
        "c = Gather<axis=1>(p, one) a = Greater(c, low) b = Less(c, high) f = And(a, b)",
        "c = Gather<axis=1>(p, one) d = Sub(c, high) m = Abs(d) f = Less(m, small)",
        "m = MatMul(x, other) f = Greater(m, low)",
    ],
)
def test_a_flag_beside_the_scores_is_not_taken_for_the_decision(flag, kind):
    body = f"z = MatMul(x, w) p = Softmax(z) {flag} review = Cast<to={kind[1]}>(f)"
    constants = {"one": [1], "low": 0.6, "high": 0.7, "small": 0.05, "w": np.eye(2), "other": (2, 1)}
    model = build(body, ("N", 2), outputs=f"float[N,2] p, {kind[0]}[N,1] review", **constants)
    with pytest.raises(InputError, match=r"'review' could be its decision or only a flag.*--use-output"):
        import_model(model, Limits())
    assert (import_model(model, Limits(), use_output="p").runner(PLANE)[0] == PLANE.argmax(1)).all()


@pytest.mark.parametrize(
    ("label", "named"),
    [
        ("d = ArgMax<axis=1>(x)", False),
        ("c = Gather<axis=1>(p, one) d = Greater(c, half)", False),
        ("d = ArgMin<axis=1>(x)", True),
        ("a = ArgMax<axis=1>(x) d = Sub(one, a)", True),
        ("a = Add(x, prior) d = ArgMax<axis=1>(a)", True),
        ("c = Gather<axis=1>(p, one) d = Greater(c, high)", True),
        ("c = Gather<axis=1>(p, one) d = Less(c, half)", True),
    ],
)
def test_a_label_that_is_not_the_highest_score_is_named(label, named):
    body, outputs = f"p = Softmax(x) {label} out = Cast<to=7>(d)", "float[N,2] p, int64[N,1] out"
    model = build(body, ("N", 2), outputs=outputs, one=[1], half=0.5, high=0.9999, prior=[1.0, 0.0])
    assert any("'out'" in note for note in import_model(model, Limits()).notes) == named


def test_a_label_of_floats_is_not_taken_for_a_summary_of_the_scores():
    body = "y = Softmax(x) p = Gather<axis=1>(y, one) d = Sub(p, level) s = Sign(d) label = Relu(s)"
    model = build(body, ("N", 2), outputs="float[N,2] y, float[N,1] label", one=[1], level=0.8)
    found = run(model, (PLANE, (PLANE[:, 1] - PLANE[:, 0] > np.log(4)) * 1), eps=[0.5])
    assert (found.result.correct, found.certified) == (len(PLANE), [0])


def test_a_label_that_joins_two_tests_is_attacked_and_not_certified():
    body = "a, b = Split<axis=1, num_outputs=2>(x) u = Greater(a, zero) v = Greater(b, zero) y = And(u, v)"
    inside = (PLANE > 0).all(1)
    distance = np.where(inside, PLANE.min(1), np.linalg.norm(PLANE.clip(max=0), axis=1))
    found = run(build(body, ("N", 2), outputs="bool[N,1] y", zero=0.0), (PLANE, inside * 1), eps=[0.5])
    assert (found.certified, found.standing) == ([0], [np.sum(distance > 0.5)])


@pytest.mark.parametrize(("stated", "standing"), [("logit", 20), ("probability", 15)])
def test_a_linear_output_is_cut_as_the_user_states(stated, standing):
    model = build("y = MatMul(x, w)", ("N", 1), w=[[1.0]])
    assert run(model, LINE, eps=[1], single_output=stated).standing == [standing]
    with pytest.raises(InputError, match="--single-output"):
        run(model, LINE)
    with pytest.raises(InputError, match="so it is no logit"):
        run(build("y = Sigmoid(x)", ("N", 1)), LINE, single_output="logit")


@pytest.mark.parametrize("labels", [["no", "yes"], [3.0, 5.0, 8.0]])
@pytest.mark.parametrize(
    "options", [{"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}, {"raw_scores": True}]
)
def test_each_layout_of_skl2onnx_is_read(options, labels):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    y = np.c_[PLANE, np.zeros(len(PLANE))][:, : len(labels)].argmax(1)
    estimator = LogisticRegression().fit(PLANE, np.array(labels)[y])
    model = import_model(to_onnx(estimator, PLANE[:1], options=options), Limits())
    assert model.class_names == tuple(str(label).removesuffix(".0") for label in labels)
    assert estimator.classes_[model.runner(PLANE)[0]].tolist() == estimator.predict(PLANE).tolist()
    assert not model.unbounded_decision
    assert not model.network.opaque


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
