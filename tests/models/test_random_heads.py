"""Whatever a file makes of its logits, audits are about its own label, as onnxruntime gives it."""

from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from assay.schemas.fairness import FairnessOptions
from assay_engine.errors import InputError
from assay_engine.fairness.job import run_fairness
from assay_engine.job import Context, InputFile
from tests.models.models import build, saved
from tests.robustness.jobs import run

SEED, MODELS, ROWS = 0, 40, 24
ANGLES = np.linspace(0, 2 * np.pi, 90)
DISC = np.concatenate([share * np.c_[np.cos(ANGLES), np.sin(ANGLES)] for share in (0.3, 0.7, 1)])
# Each makes `d`, [rows, 1], from `z` and its softmax `p`: first booleans, then numbers of classes.
TESTS = [
    "c = Gather<axis=1>(p, column) d = {compare}(c, share)",
    "c = Gather<axis=1>(p, column) d = {compare}(share, c)",
    "c = Gather<axis=1>(z, column) d = {compare}(c, level)",
    "c = Gather<axis=1>(z, column) s = Sigmoid(c) d = {compare}(s, share)",
    "c = Gather<axis=1>(z, column) s = Relu(c) d = {compare}(s, level)",
    "a = Gather<axis=1>(z, first) c = Gather<axis=1>(z, second) d = {compare}(a, c)",
    "c = Gather<axis=1>(z, column) s = Sigmoid(c) r = Round(s) d = Cast<to=9>(r)",
    "c = Gather<axis=1>(z, column) s = Floor(c) d = Cast<to=9>(s)",
    "a = Gather<axis=1>(z, first) c = Gather<axis=1>(p, second) u = {compare}(a, level) "
    "v = Greater(c, share) d = {join}(u, v)",
    "a = ArgMax<axis=1>({scores}) d = Equal(a, column)",
]
PICKS = [
    "d = ArgMax<axis=1>({scores})",
    "d = ArgMin<axis=1>({scores})",
    "n = Neg({scores}) d = ArgMin<axis=-1>(n)",
    "a = Add({scores}, prior) d = ArgMax<axis=1, select_last_index=1>(a)",
    "a, d = TopK<largest={largest}>({scores}, second)",
    "a, r = TopK<largest={largest}>({scores}, pair) d = Gather<axis=1>(r, column)",
    "a = ArgMax<axis=1>(z) m = ReduceMax(p, second) u = Greater(m, share) d = Where(u, a, first)",
]
AFTER_TEST = ["e = Identity(d)", "e = Not(d)", "e = Where(d, first, second)", "e = Where(d, second, first)"]
AFTER_PICK = ["e = Identity(d)", "e = Gather(shuffled, d)", "e = Sub(last, d)", "e = Min(d, second)"]
EXTRAS = {
    "z": "",
    "p": "",
    "h": "",
    "best": "best = ReduceMax(p, second)",
    "ranked": "ranked, unused = TopK(z, pair)",
    "logs": "logs = LogSoftmax(z)",
}
# Each makes a label of floats from `g`, a score less its threshold, by continuous operators alone.
STEEP = [
    "s = Mul(g, huge) label = Clip(s, zero, one)",
    "s = Mul(g, huge) label = Sigmoid(s)",
    "s = Mul(g, huge) label = HardSigmoid(s)",
    "s = Mul(g, huge) t = Tanh(s) label = Relu(t)",
    "s = Mul(g, huge) t = Relu(s) label = Min(t, one)",
]
TYPES = {"int64": 7, "int32": 6, "float": 1, "double": 11}


def random_model(random):
    """Its label's name, and the model. Outputs get misleading names, in any order."""
    classes, is_test = random.choice([2, 2, 3]), random.random() < 0.5
    decision = random.choice(TESTS if is_test else PICKS).format(
        compare=random.choice(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"]),
        join=random.choice(["And", "Or", "Xor"]),
        scores=random.choice(["z", "p"]),
        largest=random.integers(2),
    )
    kind = random.choice(list(TYPES))
    extras = random.choice(list(EXTRAS), random.integers(4), replace=False)
    label, *names = random.permutation(["logits", "label", "probabilities", "scores"])
    body = [
        "a1 = Gemm(x, w1, b1) h = Relu(a1) z = MatMul(h, w2) p = Softmax(z)",
        decision,
        random.choice(AFTER_TEST if is_test else AFTER_PICK),
        f"{label} = Cast<to={TYPES[kind]}>(e)",
        *(f"{EXTRAS[extra]} {name} = Identity({extra})" for extra, name in zip(extras, names, strict=False)),
    ]
    outputs = [f"{kind}[N,1] {label}", *(f"float[N,?] {name}" for name in names[: len(extras)])]
    weights = {"w1": (2, 6), "b1": (6,), "w2": random.normal(size=(6, classes)) * 2, "prior": (classes,)}
    constants = {"first": [0], "second": [1], "pair": [2], "last": [classes - 1]}
    return label, build(
        " ".join(body),
        ("N", 2),
        seed=random.integers(1000),
        outputs=", ".join(random.permutation(outputs)),
        column=[random.integers(2)],
        share=random.uniform(0.1, 0.9),
        level=random.choice([0, random.normal()]),
        shuffled=random.permutation(classes),
        **weights | constants,
    )


def labeller(name, model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run([name], {"x": np.float32(x)})[0].ravel().astype(int)


def random_cases(seed, count):
    """Models with examples on which they give more than one label."""
    random = np.random.default_rng(seed)
    while count:
        name, model = random_model(random)
        label_of, x = labeller(name, model), np.float32(random.normal(size=(ROWS, 2)) * 2)
        if len(set(label_of(x))) > 1:
            count -= 1
            yield model, name, label_of, x


def named_if_asked(job, name):
    """Some of the tests joined, as by Xor, are no monotone function of the scores."""
    try:
        return job()
    except InputError as error:
        if "only a flag" not in str(error):
            raise
    return job(use_output=name)


def test_every_certificate_holds_for_the_label_of_the_file():
    proved = attacked_only = 0
    for model, name, label_of, x in random_cases(SEED, MODELS):
        y = label_of(x)
        try:
            found = named_if_asked(partial(run, model, (x, y), eps=[0.3]), name)
        except InputError as error:
            if "can be followed" not in str(error) and "none of the" not in str(error):
                raise
            continue
        assert found.result.correct == ROWS
        for point, own, radius in zip(x, y, found.radius, strict=True):
            assert (label_of(point + min(radius, 1e3) * DISC) == own).all()
        if len(broken := found.adversarial["index"]):
            assert (label_of(found.adversarial["x"]) != y[broken]).all()
        proved += found.certified[0] > 0
        attacked_only += len(broken) > 0 and not found.radius.any()
    assert proved > MODELS / 3
    assert attacked_only > MODELS / 10


def audited(folder, model, **options):
    options = FairnessOptions(protected=["group"], features=["u", "v"], **options)
    table = InputFile(folder / "t.csv", "t.csv")
    return run_fairness(table, options, Context(folder), model=saved(folder, model)).result


def test_fairness_counts_are_those_of_the_label_of_the_file(tmp_path):
    group = np.arange(ROWS) % 2
    for model, name, label_of, x in random_cases(SEED + 1, MODELS):
        y = label_of(x)
        pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "group": group}).to_csv(tmp_path / "t.csv", index=False)
        result = named_if_asked(partial(audited, tmp_path, model, positive=str(y[0])), name)
        counts = {int(line.values[0]): line.selected for line in result.attributes[0].groups}
        assert counts == {own: np.sum(y[group == own] == y[0]) for own in (0, 1)}


@pytest.mark.parametrize("seed", range(20))
def test_a_label_made_by_continuous_operators_is_never_ignored(seed):
    random = np.random.default_rng(seed)
    score = random.choice(
        ["c = Gather<axis=1>(p, second)", "c = Gather<axis=1>(z, second)", "c = ReduceMax(p, second)"]
    )
    beside = ["float[N,2] z", "float[N,2] p", "float[N,2] p, int64[N,1] top", "float[N,2] z, float[N,2] p"]
    body = (
        f"z = MatMul(x, w) p = Softmax(z) top = ArgMax<axis=1>(z) {score} g = Sub(c, share) {STEEP[seed % 5]}"
    )
    constants = {"second": [1], "huge": 1e9, "zero": 0.0, "one": 1.0, "share": random.uniform(0.6, 0.9)}
    model = build(body, ("N", 2), outputs=f"{beside[seed % 4]}, float[N,1] label", w=np.eye(2), **constants)
    label_of, x = labeller("label", model), np.float32(random.normal(size=(ROWS, 2)) * 2)
    y = label_of(x)
    with pytest.raises(InputError, match=r"'label' may be a decision.*--use-output"):
        run(model, (x, y), eps=[0.3])
    found = run(model, (x, y), eps=[0.3], use_output="label")
    assert found.result.correct == ROWS
    for point, own, radius in zip(x, y, found.radius, strict=True):
        assert (label_of(point + min(radius, 1e3) * DISC) == own).all()
