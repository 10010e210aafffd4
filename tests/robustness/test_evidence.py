"""Evidence that can be checked elsewhere: 8-bit images and VNN-LIB properties."""

import numpy as np
import onnx
import pytest

from assay.schemas.robustness import RobustnessOptions
from assay_engine.data.examples.reading import Examples
from assay_engine.errors import InputError
from assay_engine.job import Context
from assay_engine.robustness.job import assess
from tests.models.models import build, run_each, saved
from tests.properties.jobs import verify
from tests.robustness.jobs import labelled_by, run, small_network
from tests.robustness.test_verdict import curve_blocks

MODEL = small_network()
X, Y = labelled_by(MODEL, 60)


@pytest.mark.parametrize(("norm", "eps"), [("linf", [0, 0.9 / 255, 8 / 255, 0.1]), ("l2", [0, 0.1, 0.4])])
def test_eight_bit_images_fool_the_file_within_eps(norm, eps):
    job = run(MODEL, (X, Y), norm=norm, eps=eps, only="attack")
    images, index = job.adversarial["x_8bit"], job.adversarial["index_8bit"]
    assert images.dtype == np.uint8
    predicted = run_each(MODEL, np.float32(images / 255)).argmax(1)
    assert (predicted != Y[index]).all()
    assert (predicted == job.adversarial["predicted_8bit"]).all()
    change = (images.astype(int) - X[index]).reshape(len(index), -1)
    distance = np.linalg.norm(change, 2 if norm == "l2" else np.inf, axis=1) / 255
    counts = [point.broken_8bit for point in job.result.curve]
    assert counts == [(distance <= radius).sum() for radius in eps]
    assert 0.8 * job.result.curve[-1].broken <= counts[-1] <= job.result.curve[-1].broken
    assert curve_blocks(job.result)[0]["Broken in 8 bits"] == str(counts[-1]) != "0"


@pytest.mark.parametrize(("x", "only"), [(np.float32(X / 255), "attack"), (X, "certify")])
def test_no_eight_bit_count_where_none_was_looked_for(x, only):
    job = run(MODEL, (x, Y), eps=[0.3], only=only)
    assert job.result.curve[0].broken_8bit is None
    assert "x_8bit" not in job.adversarial
    assert "Broken in 8 bits" not in curve_blocks(job.result)[0]


@pytest.mark.parametrize(
    ("head", "target"), [("Identity", []), ("Softmax", ["0:1", "2:1"]), ("Relu", ["1:0"])]
)
def test_verify_agrees_on_every_exported_example(tmp_path, head, target):
    body = f"a = Gemm<transB=1>(x, w1) r = Relu(a) z = Gemm<transB=1>(r, w2) y = {head}(z)"
    model = build(body, ("N", 3), w1=(8, 3), w2=(3, 8), seed=4)
    x = np.float32(np.random.default_rng(0).normal(size=(24, 3)))
    data = Examples(x, run_each(model, (x - 0.25) / 0.5).argmax(1), rows=np.arange(24) + 100)
    options = {"norm": "linf", "eps": [0.3], "mean": [0.25], "std": [0.5], "target": target}
    status = {int(row["index"]): row["status"] for row in run(model, data, branch=True, **options).rows}
    assert {"certified", "broken"} <= set(status.values())
    exporting = RobustnessOptions(export_vnnlib=list(status), only="attack", **options)
    outcome = assess(saved(tmp_path, model), data, exporting, Context(tmp_path))
    cut = any("logits.onnx" in note for note in outcome.notes)
    assert cut == (head != "Identity")
    checked = onnx.load(tmp_path / "logits.onnx") if cut else model
    for index, found in status.items():
        text = (tmp_path / f"example_{index}_eps_0.3.vnnlib").read_text()
        assert verify(checked, text).answer == ("holds" if found == "certified" else "violated")


def test_an_export_needs_a_box():
    with pytest.raises(InputError, match="needs --norm linf"):
        run(MODEL, (X, Y), export_vnnlib=[0])
