"""Runs the verify job in process on a property written as text."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from assay.schemas.verify import VerifyOptions
from assay_engine.job import Context, InputFile
from assay_engine.properties.job import run_verify
from tests.models.models import build, saved


def declared(inputs, outputs):
    """One line for each variable."""
    names = [*(f"X_{i}" for i in range(inputs)), *(f"Y_{i}" for i in range(outputs))]
    return "".join(f"(declare-const {name} Real)\n" for name in names)


def box(*ranges):
    return (
        "(and "
        + " ".join(f"(>= X_{i} {low}) (<= X_{i} {high})" for i, (low, high) in enumerate(ranges))
        + ")"
    )


def asserting(inputs, outputs, *conditions):
    return declared(inputs, outputs) + "".join(f"(assert {condition})\n" for condition in conditions)


def distance(head="y = Identity(z)", shape=("N", 2), **settings):
    """z is (|x₀| + |x₁|, x₀)."""
    first, second = np.float32([[1, 0, -1, 0], [0, 1, 0, -1]]), np.float32([[1, 1], [1, 0], [1, -1], [1, 0]])
    body = f"a = MatMul(x, first) r = Relu(a) z = MatMul(r, second) {head}"
    return build(body, shape, first=first, second=second, **settings)


def verify(model, text, **options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "p").write_bytes(text if isinstance(text, bytes) else text.encode())
        files = saved(folder, model), InputFile(folder / "p", "p.vnnlib")
        outcome = run_verify(*files, VerifyOptions(**options), Context(folder))
        found = {}
        if (folder / "counterexample.npz").exists():
            with np.load(folder / "counterexample.npz") as arrays:
                found = dict(arrays)
    return SimpleNamespace(**vars(outcome), answer=outcome.result.answer, **found)
