"""An exported example gets from `verify` the answer that the robustness job gave it."""

import numpy as np
import onnx
import pytest

from assay.schemas.robustness import RobustnessOptions
from assay_engine.data.examples.reading import Examples
from assay_engine.data.vnnlib.reading import read_property
from assay_engine.errors import InputError
from assay_engine.job import Context, InputFile
from assay_engine.robustness.inputs.matching import match
from assay_engine.robustness.inputs.threat import allowed_region
from assay_engine.robustness.report.properties import export_properties
from tests.models.models import build, run_each, saved
from tests.properties.jobs import verify
from tests.robustness.jobs import run


def export(folder, model, data, indices, **given):
    options, context, file = RobustnessOptions(**given), Context(folder), saved(folder, model)
    matched = match(file, Examples(*data), options, context.limits)
    return export_properties(
        indices, file, matched, allowed_region(matched.examples, options), options, context
    )


def test_the_box_is_normalised_reordered_and_kept_in_range(tmp_path):
    model = build("f = Flatten(x) y = Gemm<transB=1>(f, w)", ("N", 3, 2, 2), w=(3, 12))
    x = np.random.default_rng(0).integers(0, 256, (4, 2, 2, 3), dtype=np.uint8)
    x[2, 0, 0] = 0, 255, 128
    mean, std = np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.25, 2.0])
    options = {"norm": "linf", "eps": [0.125], "mean": list(mean), "std": list(std), "frozen": ["2"]}
    assert export(tmp_path, model, (x, np.array([0, 1, 2, 0])), [2], **options) == []
    found = read_property(InputFile(tmp_path / "example_2_eps_0.125.vnnlib", "p"), Context(tmp_path).limits)
    reach = np.full((2, 2, 3), 0.125)
    reach[0, 0, 2] = 0
    for ends, side in ((found.low, -1), (found.high, 1)):
        expected = ((x[2] / 255 + side * reach).clip(0, 1) - mean) / std
        np.testing.assert_allclose(ends[0], expected.transpose(2, 0, 1).ravel(), atol=3e-7)
        assert (ends == np.float32(ends)).all()
    assert [it.rows(3).tolist() for it in found.disjuncts] == [[[-1, 0, 1, 0]], [[0, -1, 1, 0]]]
    assert not (tmp_path / "logits.onnx").exists()


@pytest.mark.parametrize(("head", "width"), [("Identity", 3), ("Softmax", 3), ("Relu", 3), ("Sigmoid", 1)])
def test_the_round_trip(tmp_path, head, width):
    body = f"a = Gemm<transB=1>(x, w1) r = Relu(a) z = Gemm<transB=1>(r, w2) y = {head}(z)"
    model = build(body, ("N", 3), w1=(8, 3), w2=(width, 8), seed=4)
    x = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    scores = run_each(model, (x - 0.25) / 0.5)
    data = x, scores.argmax(1) if width > 1 else np.int64(scores[:, 0] > 0.5)
    options = {"norm": "linf", "eps": [0.3], "mean": [0.25], "std": [0.5]}
    status = run(model, data, **options).status[:, 0].tolist()
    notes = export(tmp_path, model, data, range(8), **options)
    assert len(notes) == (head != "Identity")
    checked = onnx.load(tmp_path / "logits.onnx") if notes else model
    for kind, answer in (("certified", "holds"), ("broken", "violated")):
        text = (tmp_path / f"example_{status.index(kind)}_eps_0.3.vnnlib").read_text()
        assert verify(checked, text).answer == answer


def test_what_cannot_be_exported_is_refused(tmp_path):
    model = build("y = Gemm<transB=1>(x, w)", ("N", 2), w=(2, 2))
    data = np.float32([[0.5, 0], [0, 0.5]]), np.array([0, 1])
    with pytest.raises(InputError, match="needs --norm linf"):
        export(tmp_path, model, data, [0], norm="l2")
    with pytest.raises(InputError, match="2 is not among the examples"):
        export(tmp_path, model, data, [2], norm="linf", eps=[0.1])
