"""Runs the robustness job in process, and reads what it wrote."""

import csv
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from assay.schemas.robustness import RobustnessOptions
from assay_engine.data.examples.reading import Examples
from assay_engine.job import Context, InputFile
from assay_engine.robustness.job import assess, run_robustness
from benchmarks.reference_models import Reference
from tests.models.models import build, run_each, saved
from tests.needs import reference


def run(model, data, device="cpu", branch=False, **options):
    """`model` is a file or a ModelProto, and `data` a file, Examples or a pair of arrays.

    Branch and bound is off unless asked for, as it would make up for a weak bound or attack.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = model if isinstance(model, InputFile) else saved(folder, model)
        data = Examples(*data) if isinstance(data, tuple) else data
        job = run_robustness if isinstance(data, InputFile) else assess
        outcome = job(
            model, data, RobustnessOptions(branch=branch, **options), Context(folder, device=device)
        )
        rows, radii = (
            list(csv.DictReader((folder / name).read_text().splitlines()))
            for name in ("examples.csv", "radii.csv")
        )
        with np.load(folder / "adversarial.npz") as arrays:
            adversarial = dict(arrays)
    curve = outcome.result.curve
    return SimpleNamespace(
        **vars(outcome),
        rows=rows,
        status=np.array([row["status"] for row in rows]).reshape(-1, len(curve)),
        radius=np.array([float(row["certified_radius"]) for row in radii]),
        distance=np.array([float(row["smallest_perturbation"] or "inf") for row in radii]),
        adversarial=adversarial,
        certified=np.array([point.certified for point in curve]),
        standing=np.array([point.certified + point.unknown for point in curve]),
    )


def run_reference(name, count, **options):
    reference("models.json")
    model = Reference(name)
    return run(
        model.file, model.examples(count), **model.options().model_dump(include={"mean", "std"}), **options
    )


def small_network(before="i = Identity(x)", after="y = Identity(z)", **weights):
    """A convolutional network on 6×6 grey images."""
    body = (
        f"{before} c = Conv<pads=[1,1,1,1]>(i, w1) r = Relu(c) f = Flatten(r) d = Gemm<transB=1>(f, w2) "
        f"a = Relu(d) z = Gemm<transB=1>(a, w3) {after}"
    )
    rows = np.random.default_rng(0).normal(size=(16, 72))
    w2 = (rows.reshape(16, 2, 36) - rows.reshape(16, 2, 36).mean(2, keepdims=True)).reshape(16, 72) / 8
    return build(body, ("N", 1, 6, 6), w1=(2, 1, 3, 3), w2=w2, w3=(4, 16), **weights)


def labelled_by(model, count=250, shape=(1, 6, 6)):
    """Random pixels with the model's own classes, but for every tenth."""
    x = np.random.default_rng(1).integers(0, 256, (count, *shape), dtype=np.uint8)
    scores = run_each(model, np.float32(x / 255))
    y = scores.argmax(1)
    y[::10] = (y[::10] + 1) % scores.shape[1]
    return x, y
