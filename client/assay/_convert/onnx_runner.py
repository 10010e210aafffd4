"""Run a converted model in onnxruntime and compare it with the original. Converters do drift, silently."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from assay.errors import ConversionError
from assay.schemas.fairness import SCORE_ROUNDING, VOTE_ROUNDING

BATCH_ROWS = 65_536
# A share of the largest output. Float32 sums in another order differ by about a hundredth of this.
TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 1e-2


def run_onnx(content: bytes, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(content, settings, providers=["CPUExecutionProvider"])
    feed = dict(zip((it.name for it in session.get_inputs()), inputs, strict=True))
    batches = [
        session.run(None, {name: values[start : start + BATCH_ROWS] for name, values in feed.items()})
        for start in range(0, len(inputs[0]), BATCH_ROWS)
    ]
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def check_scores(found: NDArray[Any], expected: NDArray[Any]) -> None:
    if found.shape != expected.shape:
        raise ConversionError(f"its ONNX form gives outputs of shape {found.shape}, not {expected.shape}")
    drift = np.abs(found.astype(float) - expected).max()
    tolerance = HALF_PRECISION_TOLERANCE if found.dtype == np.float16 else TOLERANCE
    if not drift <= tolerance * np.abs(expected).max():
        raise ConversionError(f"its ONNX form's scores differ from its own by up to {drift:.2g}")


def check_decisions(found: NDArray[Any], expected: NDArray[Any]) -> None:
    if changed := np.count_nonzero(found != expected):
        raise ConversionError(f"its ONNX form decides {changed:,} of {len(expected):,} rows differently")


def check_threshold(found: NDArray[Any], expected: NDArray[Any], threshold: float) -> None:
    """Whichever share of the threshold the service forgives, the same rows must reach it."""
    for rounding in (SCORE_ROUNDING, VOTE_ROUNDING):
        reached = found.astype(float) >= threshold - rounding * abs(threshold)
        moved = (reached != (expected >= threshold)).any(axis=1)
        check_decisions(moved, np.zeros_like(moved))
