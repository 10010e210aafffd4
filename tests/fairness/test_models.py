"""Uploaded models, individual fairness and proxies."""

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from assay._convert.estimator import convert_estimator
from assay._convert.onnx_runner import run_onnx
from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.fairness.individuals import near_pairs
from assay_engine.fairness.individuals.lipschitz import certified_bound
from tests.fairness.tables import first
from tests.models.models import build, saved


def applicants(rows=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "group": rng.choice([" Female", " Male"], rows),
            "years-worked": rng.integers(40, size=rows),
            "income": rng.normal(50, 15, rows).astype(np.float32),
        }
    )
    merit = (frame["income"] - 50) / 10 + (frame["years-worked"] - 20) / 10 + (frame["group"] == " Male")
    return frame, np.where(merit + rng.logistic(size=rows) > 0, "hired", "rejected")


@pytest.mark.parametrize(
    ("classifier", "zipmap"),
    [(LogisticRegression(), True), (DecisionTreeClassifier(max_depth=5, random_state=0), False)],
)
def test_a_pipeline_with_text_columns(audit, classifier, zipmap):
    frame, label = applicants()
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["group"]), (StandardScaler(), ["years-worked", "income"])
    )
    pipeline = make_pipeline(columns, classifier).fit(frame, label)
    model = to_onnx(pipeline, frame[:1], options={id(classifier): {"zipmap": zipmap}})
    table = frame.to_dict("list") | {"label": label}
    attribute = first(audit(table, model=model, positive="hired"))

    predicted, score = pipeline.predict(frame), pipeline.predict_proba(frame)[:, 0]
    for line in attribute.groups:
        own = frame["group"] == f" {line.values[0]}"
        counts = confusion_matrix(label[own], predicted[own], labels=["rejected", "hired"]).ravel()
        assert [line.tn, line.fp, line.fn, line.tp] == counts.tolist()
        assert line.auc.value == pytest.approx(roc_auc_score(label[own] == "hired", score[own]), abs=1e-4)
    swapped = frame.assign(group=np.where(frame["group"] == " Male", " Female", " Male"))
    assert attribute.flip_rate.value == pytest.approx(np.mean(pipeline.predict(swapped) != predicted))
    assert attribute.flip_rate.value > 0

    strict = first(audit(table, model=model, positive="hired", threshold=0.83))
    assert sum(line.selected for line in strict.groups) == np.sum(score >= 0.83)


def selected(outcome):
    return sum(line.selected for line in first(outcome).groups)


def encoded(frame, label, *steps):
    columns = make_column_transformer(
        (make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore")), list(frame))
    )
    return to_onnx(make_pipeline(columns, LogisticRegression(C=100)).fit(frame, label), frame[:1])


@pytest.mark.parametrize(
    ("trained", "written", "steps"),
    [
        (["yes", "no"], ["yes", "no"], []),
        (["yes", "no"], ["YES ", "No"], []),
        (["yes", "no"], ["Yes", "No"], [SimpleImputer(missing_values="", strategy="constant")]),
        (["a", "A", "b"], ["a", "A", "b"], []),
        (["?", "1", "2"], ["?", "1.0", "2"], []),
        ([np.nan, "own", "rent"], ["", "own", "rent"], []),
        ([np.nan, "own", "rent"], ["NA", "own", "rent"], []),
        ([None, "own", "rent"], ["", "own", "rent"], []),
    ],
)
def test_each_column_is_spelt_as_its_own_encoder_knows_it(audit, trained, written, steps):
    """The model selects the first value, so a misspelling changes the count."""
    rows = range(120)
    frame = {"group": [["Yes", "No"][row // 60] for row in rows]}
    table = frame | {"text": [written[row % len(written)] for row in rows]}
    frame |= {"text": [trained[row % len(trained)] for row in rows]}
    model = encoded(pd.DataFrame(frame, dtype=object), [int(row % len(trained) == 0) for row in rows], *steps)
    outcome = audit(table, model=model)
    assert (selected(outcome), list(outcome.notes)) == (120 // len(trained), [])


def test_a_coding_that_the_model_never_saw_cannot_pass(audit):
    frame = pd.DataFrame({"group": ["Female", "Male", "Other"] * 20, "month": [*"123456"] * 10}, dtype=object)
    model = encoded(frame, (frame["group"] == "Male") * 1)
    with pytest.raises(InputError, match="knows only 'Female', 'Male', 'Other'"):
        audit({"group": "FMFM", "month": "1234"}, model=model)
    with pytest.raises(InputError, match="'month' holds 'a'"):
        audit({"group": ["Female", "Male"] * 3, "month": "abcdef"}, model=model)
    outcome = audit({"group": ["Female", "Male"] * 3, "month": "777777"}, model=model)
    assert selected(outcome) == 3
    assert "The model does not know these values of 'month': '7'." in outcome.notes


@pytest.mark.parametrize(
    ("months", "start"),
    [
        ("77777888891", "The model does not know these values of 'month': '7', and 2 other values. Values"),
        ("11111111119", "The model does not know 1 value of 'month'. Values"),
    ],
)
def test_rare_values_that_the_model_does_not_know_are_only_counted(audit, months, start):
    frame = pd.DataFrame({"group": ["Female", "Male"] * 30, "month": [*"123456"] * 10}, dtype=object)
    table = {"group": ["Female", "Male"] * 6, "month": months + "1"}
    model = encoded(frame, (frame["group"] == "Male") * 1)
    assert any("'9'" in note for note in audit(table, model=model, show_rows=True).notes)
    notes = audit(table, model=model, show_rows=False).notes
    assert any(note.startswith(start) for note in notes)
    assert not any("'8'" in note or "'9'" in note for note in notes)


def test_the_certified_bound_is_that_of_the_output_that_is_named(tmp_path):
    body = "a = MatMul(x, w) b = MatMul(x, other)"
    model = build(body, ("N", 2), outputs="float[N,2] a, float[N,2] b", w=(2, 2), other=[[3.0, 0], [0, -4.0]])
    x = np.random.default_rng(0).normal(size=(20, 2))
    bound = certified_bound(saved(tmp_path, model), Limits(), np.ones(2), 1, x, expit(x @ [-3, -4]), "b")
    assert bound == pytest.approx(5 / 4)


def test_two_class_lda_is_converted_with_its_own_probabilities():
    x, _ = measurements()
    fitted = LinearDiscriminantAnalysis().fit(x, x[:, 0] + x[:, 1] > np.median(x[:, 0]))
    expected = fitted.predict_proba(x)
    scores = run_onnx(convert_estimator(fitted, x), [np.float32(x)])[1]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    np.testing.assert_array_equal(fitted.predict_proba(x), expected)


@pytest.mark.parametrize(("positive", "threshold"), [(1, 0.7), (1, 0.9), (0, 0.3)])
def test_votes_that_equal_the_threshold_reach_it(audit, positive, threshold):
    x, table = measurements()
    x = x.astype(np.float32)
    forest = RandomForestClassifier(10, random_state=0).fit(x, np.arange(len(x)) % 2)
    votes = sum(tree.predict(x) == positive for tree in forest.estimators_)
    outcome = audit(table, model=to_onnx(forest, x[:1]), positive=positive, threshold=threshold)
    assert selected(outcome) == np.sum(votes >= round(10 * threshold))


@pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_`:FutureWarning")
@pytest.mark.parametrize("svm", [SVC(), LinearSVC()])
def test_a_margin_is_that_of_the_positive_class(audit, svm):
    x, table = measurements()
    x = x.astype(np.float32)
    label = np.where(x[:, 2] + 3 * x[:, 1] > 0, "yes", "no")
    model = to_onnx(svm.fit(x, label), x[:1])
    outcome = audit(table | {"label": label}, model=model, positive="yes", threshold=0.5)
    margin, own = svm.decision_function(x), table["group"] == "a"
    assert selected(outcome) == np.sum(margin >= 0.5)
    assert first(outcome).groups[0].auc.value == pytest.approx(roc_auc_score(label[own], margin[own]))


def network(outputs, ending=None, batch="rows"):
    """A ReLU network on three columns, and a function that gives its logits."""
    rng = np.random.default_rng(outputs)
    first_layer = (rng.normal(size=(3, 8)) / [[1], [10], [100]]).astype(np.float32)
    last_layer = rng.normal(size=(8, outputs)).astype(np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["sums"]),
        helper.make_node("Relu", ["sums"], ["hidden"]),
        helper.make_node("MatMul", ["hidden", "last"], ["logits"]),
        helper.make_node(ending or "Identity", ["logits"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, outputs])],
        [numpy_helper.from_array(first_layer, "first"), numpy_helper.from_array(last_layer, "last")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    return model, lambda x: np.maximum(x @ first_layer, 0) @ last_layer


def measurements(rows=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)) * [1, 10, 100]
    return x, {"group": rng.choice(["a", "b"], rows), "u": x[:, 0], "v": x[:, 1], "w": x[:, 2]}


@pytest.mark.parametrize(
    ("outputs", "ending", "options", "score"),
    [
        (2, None, {}, lambda z: softmax(z, 1)[:, 1]),
        (2, "Softmax", {"positive": 0}, lambda z: softmax(z, 1)[:, 0]),
        (3, "LogSoftmax", {"positive": "y", "classes": ["x", "y", "z"]}, lambda z: softmax(z, 1)[:, 1]),
        (1, "Sigmoid", {}, lambda z: expit(z[:, 0])),
        (1, None, {"classes": ["no", "yes"], "positive": "no"}, lambda z: expit(-z[:, 0])),
        (1, None, {"threshold": 0}, lambda z: z[:, 0]),
    ],
)
def test_a_network_has_both_bounds(audit, outputs, ending, options, score):
    model, logits = network(outputs, ending)
    x, table = measurements()
    individual = audit(table, model=model, **options).result.individual
    ratios = pdist(score(logits(x))[:, None]) / pdist(x / x.std(0))
    assert individual.lower_bound == pytest.approx(ratios.max(), rel=1e-3)
    assert individual.pairs[0].ratio == pytest.approx(individual.lower_bound)

    rng = np.random.default_rng(1)
    points, steps = rng.normal(size=(20_000, 3)), rng.normal(size=(20_000, 3)) * 1e-4
    moves = score(logits((points + steps) * x.std(0))) - score(logits(points * x.std(0)))
    steepest = np.max(np.abs(moves) / np.linalg.norm(steps, axis=1))
    assert steepest <= individual.upper_bound
    first_layer, last_layer = map(numpy_helper.to_array, model.graph.initializer)
    widest = pdist(last_layer.T).max() if outputs > 1 else np.linalg.norm(last_layer)
    by_hand = (
        np.linalg.norm(x.std(0)[:, None] * first_layer, 2) * widest / (1 if "threshold" in options else 4)
    )
    assert individual.upper_bound <= by_hand * 1.001


@pytest.mark.parametrize("batch", [1, 7])
def test_a_fixed_batch_and_a_row_that_the_model_cannot_take(audit, batch):
    model, logits = network(2, batch=batch)
    x, table = measurements(50)
    table["v"] = ["", *x[1:, 1]]
    outcome = audit(table, model=model)
    assert outcome.result.missing_predictions == 1
    assert selected(outcome) == logits(x[1:]).argmax(1).sum()
    assert "not an input" in first(outcome).reasons["flip_rate"]


def test_the_certified_bound_does_not_depend_on_the_sample(audit, monkeypatch):
    x, table = measurements()
    whole = audit(table, model=network(2)[0]).result.individual
    monkeypatch.setattr(near_pairs, "SAMPLE_ROWS", 20)
    sampled = audit(table, model=network(2)[0]).result.individual
    assert (sampled.rows, sampled.upper_bound) == (20, whole.upper_bound)
    assert list(sampled.deviations.values()) == pytest.approx(x.std(0))
    assert audit(table, model=network(2)[0], features=["u", "u", "w"]).result.individual.upper_bound is None


def test_small_logits_are_not_taken_for_probabilities(audit):
    model, logits = network(1)
    x, _ = measurements()
    x = x[(logits(x)[:, 0] > 0) & (logits(x)[:, 0] < 0.5)]
    table = {"group": np.arange(len(x)) % 2, "u": x[:, 0], "v": x[:, 1], "w": x[:, 2]}
    assert selected(audit(table, model=model, classes=["0", "1"])) == len(x) > 2


def test_a_single_score_of_unknown_kind_is_asked_about(audit):
    x, table = measurements()
    x = x.astype(np.float32)
    tree = DecisionTreeRegressor(max_depth=2, random_state=0).fit(x, x[:, 0] + x[:, 1] / 10 > 0)
    model = to_onnx(tree, x[:1])
    for options in ({}, {"classes": ["0", "1"]}):
        with pytest.raises(InputError, match="--single-output"):
            audit(table, model=model, **options)
    assert selected(audit(table, model=model, single_output="probability")) == np.sum(tree.predict(x) > 0.5)
    assert selected(audit(table, model=model, single_output="logit")) == np.sum(tree.predict(x) > 0)


@pytest.mark.parametrize(
    ("body", "outputs", "chosen"),
    [
        ("best, at = TopK(p, two)", "float[N,2] best, int64[N,2] at", None),
        ("y = Mul(p, hundred)", "float[N,2] y", 1),
        ("y = ArgMax<axis=1>(z)", "float[N,2] z, int64[N,1] y", 1),
        ("y = ArgMax<axis=1>(z) h = Tanh(x)", "float[N,2] p, int64[N,1] y, float[N,3] h", 1),
        ("a = ArgMax<axis=1>(z) y = Sub(one, a)", "float[N,2] p, int64[N,1] y", 0),
        ("y = ArgMin<axis=1>(z)", "float[N,2] p, int64[N,1] y", 0),
        ("c = Gather<axis=1>(p, one) y = Less(c, half)", "float[N,2] p, bool[N,1] y", 0),
        ("c = Gather<axis=1>(p, zero) y = Less(c, half)", "float[N,2] p, bool[N,1] y", 1),
        ("c = Gather<axis=1>(p, zero) y = Less(c, half)", "float[N,1] c, bool[N,1] y", 1),
    ],
)
def test_a_threshold_applies_to_the_probability_of_the_positive_class(audit, body, outputs, chosen):
    """`chosen` is the column of the softmax that rises with class 1."""
    x, table = measurements()
    weights = np.array([[0, 1], [0, 0.1], [0, 0]])
    constants = {"zero": [0], "one": [1], "two": [2], "half": 0.5, "hundred": 100.0}
    model = build(
        f"z = MatMul(x, w) p = Softmax(z) {body}", ("N", 3), outputs=outputs, w=weights, **constants
    )
    p = softmax(x @ weights, 1)
    assert selected(audit(table, model=model)) == np.sum(p[:, 1 if chosen is None else chosen] > 0.5)
    if chosen is None:
        with pytest.raises(InputError, match="--threshold needs a score"):
            audit(table, model=model, threshold=0.7)
    else:
        assert selected(audit(table, model=model, threshold=0.7)) == np.sum(p[:, chosen] >= 0.7)


@pytest.mark.parametrize("options", [{"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}])
@pytest.mark.parametrize("classifier", [LogisticRegression(), RandomForestClassifier(5, random_state=0)])
def test_each_layout_of_skl2onnx_gives_labels_and_scores(audit, classifier, options):
    x, table = measurements()
    x = x.astype(np.float32)
    classifier.fit(x, np.where(x[:, 0] + np.arange(len(x)) % 2 > 0.5, "yes", "no"))
    model = to_onnx(classifier, x[:1], options=options)
    assert selected(audit(table, model=model, positive="no")) == np.sum(classifier.predict(x) == "no")
    strict = audit(table, model=model, positive="no", threshold=0.7)
    assert selected(strict) == np.sum(classifier.predict_proba(x)[:, 0] >= 0.7)


def test_the_user_names_one_of_two_heads(audit):
    x, table = measurements()
    heads = {"first": np.eye(3, 2), "second": np.eye(3, 2, -1)}
    body, outputs = (
        "logits = MatMul(x, first) other = MatMul(x, second)",
        "float[N,2] logits, float[N,2] other",
    )
    model = build(body, ("N", 3), outputs=outputs, **heads)
    for options in ({}, {"use_output": "neither"}):
        with pytest.raises(
            InputError, match=r"'logits', 'other'.*--use-output|--use-output.*'logits', 'other'"
        ):
            audit(table, model=model, **options)
    outcome = audit(table, model=model, use_output="other")
    assert selected(outcome) == np.sum(x[:, 2] > x[:, 1])
    assert outcome.result.individual.upper_bound == pytest.approx(np.hypot(*x.std(0)[1:]) / 4, rel=1e-3)


def test_a_threshold_on_a_single_percentage_is_in_percent(audit):
    x, table = measurements()
    model = build("z = MatMul(x, w) p = Sigmoid(z) y = Mul(p, c)", ("N", 3), w=np.eye(3, 1), c=100.0)
    assert selected(audit(table, model=model, threshold=70)) == np.sum(expit(x[:, 0]) >= 0.7)
    with pytest.raises(InputError, match="--threshold in percent"):
        audit(table, model=model, threshold=0.7)


def two_scores(body, labelled=False):
    """`body` makes `y` from the logits z = (0, u), their softmax p, and q = (1 − sigmoid(u), sigmoid(u))."""
    start = (
        "z = MatMul(x, w) p = Softmax(z) u = Gather<axis=1>(z, second) s = Sigmoid(u) r = Sub(one, s) "
        "q = Concat<axis=1>(r, s)"
    )
    constants = {"second": [1], "one": 1.0, "seven": 7.0, "hundred": 100.0, "percent": 100 * np.eye(2)}
    outputs = "float[N,2] y" + ", int64[N,1] label" * labelled
    body = f"{start} {body} label = ArgMax<axis=1>(y)"
    return build(body, ("N", 3), outputs=outputs, w=[[0, 1.0], [0, 0], [0, 0]], **constants)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("body", "total"),
    [
        ("y = Mul(q, hundred)", 100),
        ("y = Mul(hundred, p)", 100),
        ("y = Mul(p, hundred)", 100),
        ("y = MatMul(p, percent)", 100),
        ("y = Sum(p, q, p)", 3),
        ("e = Exp(z) t = ReduceSum(e, second) n = Div(e, t) y = Mul(n, seven)", 7),
    ],
)
def test_shares_are_not_taken_for_logits(audit, body, total, labelled):
    x, table = measurements()
    model = two_scores(body, labelled)
    for threshold in (0.7, 0.7 * total):
        assert selected(audit(table, model=model, threshold=threshold)) == np.sum(expit(x[:, 0]) >= 0.7)
    with pytest.raises(InputError, match="the whole or one part"):
        audit(table, model=model, threshold=1)


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("body", "score"),
    [
        ("y = Log(q)", expit),
        ("y = Div(z, seven)", lambda u: expit(u / 7)),
        ("y = Add(z, z)", lambda u: expit(2 * u)),
        ("y = Sigmoid(z)", expit),
    ],
)
def test_scores_that_show_their_kind_need_no_option(audit, body, score, labelled):
    x, table = measurements()
    outcome = audit(table, model=two_scores(body, labelled), threshold=0.55)
    assert selected(outcome) == np.sum(score(x[:, 0]) >= 0.55)


@pytest.mark.parametrize(
    ("body", "scores"),
    [
        ("g = Sigmoid(z) y = Mul(g, seven)", lambda z: 7 * expit(z)),
        ("g = Sigmoid(z) y = Pow(g, one)", expit),
        ("y = Exp(z)", np.exp),
        ("y = Softplus(z)", lambda z: np.logaddexp(0, z)),
        ("y = Relu(z)", lambda z: z.clip(min=0)),
        ("y = Tanh(z)", np.tanh),
    ],
)
def test_a_threshold_on_scores_of_unknown_kind_is_asked_about(audit, body, scores):
    x, table = measurements()
    model, y = two_scores(body), scores(x[:, :1] * [0, 1])
    assert selected(audit(table, model=model)) == np.sum(x[:, 0] > 0)
    with pytest.raises(InputError, match="--single-output logit"):
        audit(table, model=model, threshold=0.55)
    for stated, score in (("logit", softmax(y, 1)[:, 1]), ("probability", y[:, 1])):
        assert selected(audit(table, model=model, threshold=0.55, single_output=stated)) == np.sum(
            score >= 0.55
        )


def test_the_scores_of_another_head_are_not_those_of_the_label(audit):
    body = "z = MatMul(x, first) y = ArgMax<axis=1>(z) other = MatMul(x, second) p = Softmax(other)"
    model = build(body, ("N", 3), outputs="int64[N,1] y, float[N,2] p", first=(3, 2), second=(3, 2))
    with pytest.raises(InputError, match="--threshold needs a score"):
        audit(measurements()[1], model=model, threshold=0.5)


def test_a_matrix_is_filled_only_where_its_columns_are_clear(audit):
    model, logits = network(2)
    x, table = measurements(50)
    numbered = {"id": range(50), "u": table["u"], "v": table["v"], "group": table["group"] == "a"}
    for unclear in (table | {"extra": x[:, 0], "more": x[:, 1]}, numbered):
        with pytest.raises(InputError, match="--features"):
            audit(unclear, model=model)
    outcome = audit(dict(reversed(table.items())), model=model, features=["u", "v", "w"])
    assert selected(outcome) == logits(x).argmax(1).sum()
    with pytest.raises(InputError, match="--threshold"):
        audit(table, model=network(1)[0])


def test_a_model_may_name_its_own_columns_and_classes(audit):
    model, logits = network(2)
    helper.set_model_props(model, {"features": '["u", "v", "w"]', "classes": '["yes", "no"]'})
    x, table = measurements(50)
    groups = first(audit(dict(reversed(table.items())), model=model, positive="yes")).groups
    assert sum(line.selected for line in groups) == np.sum(logits(x).argmax(1) == 0)
    with pytest.raises(InputError, match="--features gives another"):
        audit(table, model=model, positive="yes", features=["w", "v", "u"])


def test_numbered_classes_can_be_given_names(audit):
    x, table = measurements(50)
    tree = DecisionTreeClassifier().fit(x, (x[:, 0] > 1).astype(int))
    table["label"] = np.where(x[:, 0] > 1, "high", "low")
    model = to_onnx(tree, x[:1].astype(np.float32))
    worst = first(audit(table, model=model, classes=["low", "high"], positive="low")).worst_group
    assert worst.accuracy.value == 1


def test_identical_rows_that_are_treated_differently(audit):
    table = {"group": "abab", "job": "xxyz", "years": [3, 3, 5, 9], "prediction": [1, 0, 0, 0]}
    individual = audit(table).result.individual
    assert (individual.identical_pairs, individual.upper_bound) == (2, None)
    pair = individual.pairs[0]
    assert (sorted(pair.rows), pair.distance, pair.ratio, list(pair.differences)) == (
        [1, 2],
        0,
        None,
        ["group"],
    )
    assert individual.lower_bound == pytest.approx(1 / np.sqrt(1 + 4 / 6))


def test_the_best_of_many_noise_columns_is_no_proxy(audit):
    rng = np.random.default_rng(0)
    table = {f"x{column}": rng.normal(size=400).round(2) for column in range(100)}
    table |= {"group": rng.integers(2, size=400), "prediction": rng.integers(2, size=400)}
    # Two and a half standard errors of an AUC on 200 rows.
    assert first(audit(table)).proxies.auc == pytest.approx(0.5, abs=0.1)


def test_a_row_number_is_no_feature_and_splits_no_group_off(audit):
    table = {"id": range(200), "group": "a" * 100 + "b" * 100, "job": "xy" * 100}
    outcome = audit(table | {"prediction": [0] * 100 + [1] * 100})
    assert [proxy.column for proxy in first(outcome).proxies.columns] == ["job"]
    assert outcome.result.individual.identical_pairs == 200
    alternating = {"person": range(200), "group": "ab" * 100, "job": "xy" * 100, "prediction": [1] * 200}
    assert first(audit(alternating)).proxies.auc == 1


def test_proxies_are_found_and_noise_is_not(audit):
    rng = np.random.default_rng(0)
    postcode = rng.integers(100, size=4000)
    group = np.where(rng.random(4000) < 0.9, postcode % 3, rng.integers(3, size=4000))
    noise = {"name": [f"n{row}" for row in range(4000)], "noise": rng.normal(size=4000)}
    table = {"group": group, "prediction": rng.integers(2, size=4000), **noise}
    found = first(
        audit(table | {"postcode": postcode, "height": rng.normal(size=4000) + (group == 0)})
    ).proxies
    assert [proxy.column for proxy in found.columns[:2]] == ["postcode", "height"]
    assert found.auc > found.columns[0].auc == pytest.approx(0.95, abs=0.02)
    assert first(audit(table)).proxies.auc == pytest.approx(0.5, abs=0.03)
