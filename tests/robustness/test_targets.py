"""--target FROM:TO, against an exact solver and against the file's own scores."""

import numpy as np
import pytest
from pydantic import ValidationError

from assay.schemas.robustness import RobustnessOptions
from assay_app.reports.document import Table, Tiles
from assay_app.reports.kinds.robustness import describe_robustness
from assay_engine.data.examples.reading import Examples
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from tests.models.models import build, run_each
from tests.robustness.jobs import labelled_by, run, small_network
from tests.verification.exact import least_gap
from tests.verification.networks import DEVICES

EPS = 0.4
PAIRS = [(0, 1), (0, 3), (2, 1)]
NAMES = ("stop", "give way", "limit:30")
IDENTITY = build("y = Identity(x)", ("N", 3))
SPREAD = np.float32(np.random.default_rng(0).normal(size=(60, 3)))
NAMED = Examples(SPREAD, SPREAD.argmax(1), NAMES)


def statuses(model, x, y, target, eps=0.5, **options):
    data = np.float32(x), np.array(y)
    return (
        run(model, data, norm="linf", eps=[eps], target=target, branch=True, **options).status[:, 0].tolist()
    )


@pytest.fixture(scope="module", params=[4, 14])
def solved(request):
    """Labels are random, so a third class often leads. Also each example's least gap to a target."""
    random = np.random.default_rng(inputs := request.param)
    layers = [
        (np.float32(random.normal(size=size) / size[1] ** 0.5), np.float32(random.normal(size=size[0]) / 4))
        for size in [(8, inputs), (6, 8), (4, 6)]
    ]
    body = "a = Gemm<transB=1>(x, w0, b0) r = Relu(a) c = Gemm<transB=1>(r, w1, b1) s = Relu(c) "
    body += "z = Gemm<transB=1>(s, w2, b2) y = {}(z)"
    weights = {
        f"{name}{at}": part for at, it in enumerate(layers) for name, part in zip("wb", it, strict=True)
    }
    x, y = np.float32(4 * random.normal(size=(48, inputs))), random.choice([0, 1, 2, 2], 48)
    exact, rows = [tuple(map(np.float64, layer)) for layer in layers], np.eye(4)
    least = [
        min(least_gap(exact, at - EPS, at + EPS, rows[a] - rows[b]) for a, b in PAIRS if a == label)
        for at, label in zip(np.float64(x[y != 1]), y[y != 1], strict=True)
    ]
    return lambda head: build(body.format(head), ("N", inputs), **weights), x, y, np.array(least)


def reached(scores, y):
    return np.array(
        [any(row[b] >= row[a] for a, b in PAIRS if a == it) for row, it in zip(scores, y, strict=True)]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["Identity", "Softmax"])
def test_every_example_gets_the_exact_answer(solved, head, device):
    make, x, y, least = solved
    model, options = make(head), {"norm": "linf", "eps": [EPS], "target": PAIRS}
    scores, counted = run_each(model, x[y != 1]), y[y != 1]
    expected = np.where(reached(scores, counted), "misclassified", np.where(least > 0, "certified", "broken"))
    assert set(expected) == {"misclassified", "certified", "broken"}
    assert (scores.argmax(1) != counted)[expected == "certified"].any()
    job = run(model, (x, y), device, branch=True, **options)
    assert job.status[:, 0].tolist() == expected.tolist()
    assert [int(row["index"]) for row in job.rows] == np.flatnonzero(y != 1).tolist()
    assert reached(run_each(model, job.adversarial["x"]), job.adversarial["y"]).all()
    attacked = run(model, (x, y), device, only="attack", **options)
    assert ((attacked.status[:, 0] == "broken") == (expected == "broken")).all()
    bounded = run(model, (x, y), device, only="certify", **options)
    assert (bounded.status[:, 0] == "certified")[(scores.argmax(1) != counted)].any()
    assert (least[bounded.status[:, 0] == "certified"] > 0).all()


def test_the_lipschitz_radius_is_the_distance_to_the_target():
    job = run(IDENTITY, NAMED, eps=[1e-3], target=["stop:give way"], only="certify")
    x = SPREAD[NAMED.y == 0]
    np.testing.assert_allclose(job.radius, (x[:, 0] - x[:, 1]) / 2**0.5, atol=1e-4)


def test_a_tie_counts_whichever_class_comes_first():
    x = [[1, 1, 0], [2, 0.5, 9], [2, 1.5, 0]]
    assert statuses(IDENTITY, x, [0] * 3, ["0:1"]) == ["misclassified", "certified", "broken"]


@pytest.mark.parametrize(("target", "order"), [("0:1", [0, 1, 2]), ("1:0", [1, 0, 2])])
def test_scores_tie_under_a_final_relu(target, order):
    x = np.array([[-1, -5, 1], [0.3, -5, 0], [0.7, -5, 9]])[:, order]
    found = statuses(build("y = Relu(x)", ("N", 3)), x, [order[0]] * 3, [target])
    assert found == ["misclassified", "broken", "certified"]


@pytest.mark.parametrize(
    ("body", "leads", "eps"),
    [
        ("y = Softmax(x)", [200, 80, 20], 20),
        ("s = Softmax(x) c = Clip(s, tiny) y = Log(c)", [30, 10, -30], 15),
        ("s = Softmax(x) a = Add(s, tiny) y = Log(a)", [60, 10, -30], 15),
        ("s = Softmax(x) y = Softmax(s)", [60, 5, -40], 15),
    ],
)
def test_scores_tie_where_a_third_class_takes_all_the_probability(body, leads, eps):
    model, x = build(body, ("N", 3), tiny=1e-7), np.float32([[0, -100, lead] for lead in leads])
    worst = run_each(model, x + np.float32([-eps, eps, eps]))
    assert (worst[:, 1] >= worst[:, 0]).tolist() == [True, True, False]
    assert statuses(model, x, [0] * 3, ["0:1"], eps) == ["misclassified", "broken", "certified"]
    assert statuses(IDENTITY, x, [0] * 3, ["0:1"], eps) == ["certified"] * 3


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_masked_class_reaches_none_and_is_reached_by_all(mask):
    model, x = build("y = Add(x, mask)", ("N", 3), mask=[0, 0, mask]), [[5, 0, 9], [0.2, 0, 9]]
    assert statuses(model, x, [0, 0], ["0:2"]) == ["certified"] * 2
    assert statuses(model, x, [0, 0], ["0:1"]) == ["certified", "broken"]
    assert statuses(model, x, [2, 2], ["2:0"]) == ["misclassified"] * 2


def test_rounding_counts_in_classes_far_behind_the_leader():
    """Near −1e6, float32 has steps of 1/16, so a gap of 0.02 is none."""
    model = build("y = Add(x, shift)", ("N", 4), shift=[-1e6, -1e6, 0, 0])
    x = np.float32([[0.04, 0.02, 1, 0], [50, 0, 1, 0]])
    moved = run_each(model, x[:1] + np.float32([-0.005, 0.005, 0, 0]) * 1.8)
    assert moved[0, 0] == moved[0, 1]
    assert statuses(model, x, [0, 0], ["0:1"], 0.009)[0] != "certified"


def test_the_scores_are_those_that_the_label_is_read_from():
    body = "p = Softmax(x) a = Add(x, prior) out = ArgMax<axis=1>(a)"
    model = build(body, ("N", 3), outputs="float[N,3] p, int64[N,1] out", prior=[0.0, 3.0, 0.0])
    assert statuses(model, [[2, 0, 0], [3.5, 0, 0], [5, 0, 9]], [0] * 3, ["0:1"]) == [
        "misclassified",
        "broken",
        "certified",
    ]
    assert any("output 'out'" in note for note in run(model, NAMED, eps=[0.1]).notes)


def test_a_single_score_ties_at_its_threshold():
    model = build("y = Sigmoid(x)", ("N", 1))
    assert statuses(model, [[0], [-0.2], [-2]], [0] * 3, ["0:1"]) == ["misclassified", "broken", "certified"]


def test_a_label_that_no_two_scores_decide_is_asked_about():
    body = "p = Softmax(x) a = ArgMax<axis=1>(x) out = Min(a, one)"
    model = build(body, ("N", 3), outputs="float[N,3] p, int64[N,1] out", one=[1])
    with pytest.raises(InputError, match="--use-output"):
        run(model, (SPREAD, NAMED.y.clip(max=1)), target=["0:1"])


@pytest.mark.parametrize("target", ["stop:limit:30", "STOP : 2", "0:2", (0, "limit:30")])
def test_classes_are_named_or_numbered(target):
    (found,) = run(IDENTITY, NAMED, eps=[0], target=[target]).result.targets
    assert (found.from_class, found.to_class) == ("stop", "limit:30")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NAMED, {"target": ["stop:give wya"]}, "Did you mean 'give way'"),
        (NAMED, {"target": ["stop:0"]}, "must differ"),
        (NAMED, {"target": ["0:3"]}, "has no label '3'"),
        (NAMED.take(NAMED.y != 1), {"target": ["0:1", "1:0"]}, "'give way', but the data has none"),
        (NAMED, {"target": ["0:1", "1:0"], "limit": 1}, "--limit 1 leaves no example"),
        (Examples(SPREAD, NAMED.y, ("1", "2", "3")), {"target": ["0:1"]}, "has no label '0'"),
    ],
)
def test_bad_targets_are_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        run(IDENTITY, data, **options)


@pytest.mark.parametrize("target", ["3", "3:", ":3"])
def test_a_target_needs_both_classes(target):
    with pytest.raises(ValidationError, match="FROM:TO"):
        RobustnessOptions(target=[target])


def test_the_limit_applies_to_the_examples_that_count(tmp_path):
    np.savez(tmp_path / "data.npz", x=SPREAD, y=NAMED.y)
    job = run(IDENTITY, InputFile(tmp_path / "data.npz", "data.npz"), eps=[0.1], target=["2:0"], limit=7)
    assert [int(row["index"]) for row in job.rows] == np.flatnonzero(NAMED.y == 2)[:7].tolist()


def test_skill_is_judged_on_all_the_examples():
    options = {"eps": [1e-3], "target": ["0:1"], "min_certified": 0.9}
    assert [check.verdict for check in run(IDENTITY, NAMED, **options).checks] == ["pass"]
    biased = run(build("y = Add(x, bias)", ("N", 3), bias=[20.0, 0, 0]), NAMED, **options)
    assert biased.certified == [biased.result.examples]
    assert [check.verdict for check in biased.checks] == ["inconclusive"]


def test_the_report_says_what_was_counted():
    job = run(IDENTITY, NAMED, eps=[0.1], target=["0:1"], min_certified=0.5)
    for text in (job.headline, job.result.threat_model, job.checks[0].detail):
        assert "stop → give way" in text
        assert "correctly" not in text
    blocks = [block for section in describe_robustness(job.result).evidence for block in section.blocks]
    headings = [name for block in blocks if isinstance(block, Table) for name in block.headings]
    assert "Ahead of targets" in headings
    assert "ccuracy" not in str([headings, [block for block in blocks if isinstance(block, Tiles)]])


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_images_are_broken_towards_their_target(norm):
    model = small_network()
    x, y = labelled_by(model, 80)
    source, rival = np.argsort(-np.bincount(y))[:2].tolist()
    job = run(model, (x, y), norm=norm, eps=[0.02, 0.2, 0.8], target=[(source, rival)])
    assert job.result.curve[-1].broken_8bit
    for points in (job.adversarial["x"], np.float32(job.adversarial["x_8bit"] / 255)):
        scores = run_each(model, points)
        assert (scores[:, rival] >= scores[:, source]).all()
