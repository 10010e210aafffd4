"""The uploaded file as onnxruntime runs it: the judge of every prediction that a report states."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from assay_engine.errors import InputError
from assay_engine.networks.onnx_file import run_session
from assay_engine.networks.outputs import Head
from assay_engine.networks.signature import Signature
from assay_engine.networks.tracing import Array


@dataclass(frozen=True)
class Referee:
    session: onnxruntime.InferenceSession
    signature: Signature
    head: Head

    def __call__(self, x: Array) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Classes (n,) and logits (n, classes) for n ≥ 1 inputs. The class of a NaN score is -1."""
        count, step = len(x), len(x) if self.signature.batch == 0 else self.signature.batch or 1
        filled = x.astype(self.signature.dtype, copy=False)
        if count % step:
            filled = np.concatenate([filled, filled[:1].repeat(-count % step, axis=0)])
        names = list(dict.fromkeys((self.head.scores, self.head.logits)))
        batches = np.ascontiguousarray(filled).reshape(-1, *self.signature.batched(step))
        outputs = [run_session(self.session, names, {self.signature.name: batch}) for batch in batches]
        if outputs[0][0].size % step:
            raise InputError("The model does not give one row of scores for each example of a batch.")
        scores, logits = (
            np.stack([output[place] for output in outputs]).reshape(len(filled), -1)[:count]
            for place in (0, -1)
        )
        classes = scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > self.head.threshold
        if logits.shape[1] == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
        return np.where(np.isnan(scores).any(axis=1), -1, classes), logits.astype(np.float64)
