"""The uploaded file as onnxruntime runs it: the judge of every prediction that a report states."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

from assay_engine.errors import InputError
from assay_engine.networks.layers import Shape
from assay_engine.networks.onnx_file import model_inputs, run_session
from assay_engine.networks.operators.movement import FLOAT_TYPES
from assay_engine.networks.outputs import Head
from assay_engine.networks.tracing import Array


@dataclass(frozen=True)
class Signature:
    """What a model takes."""

    name: str
    dtype: np.dtype[np.generic]
    shape: Shape
    """Of one example."""
    batch: int | None
    """A fixed batch size, 0 for any, or None where the input has no batch axis."""

    def batched(self, examples: int) -> Shape:
        return self.shape if self.batch is None else (examples, *self.shape)


def read_signature(model: onnx.ModelProto, example_shape: Shape | None) -> Signature:
    """Sizes that the file leaves open are taken from `example_shape`, the shape of the data's examples."""
    inputs = model_inputs(model)
    if len(inputs) != 1:
        raise InputError(
            f"The model has {len(inputs)} inputs. Export it with one, which holds all the features."
        )
    kind = inputs[0].type.tensor_type
    if kind.elem_type not in FLOAT_TYPES[:3]:
        raise InputError(
            "The model's input is not floating-point, so it cannot take a small change. Export it with a "
            "float32 input."
        )
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
    sizes = [max(dim.dim_value, 0) for dim in kind.shape.dim] or [0] * (1 + len(example_shape or (0,)))
    batch: int | None = sizes[0]
    leading = [
        dim.dim_value for output in model.graph.output for dim in output.type.tensor_type.shape.dim[:-1][:1]
    ]
    if len(sizes) == 1 or (sizes[0] > 1 and sizes[0] not in leading):
        batch = None
    shape = tuple(sizes if batch is None else sizes[1:])
    return Signature(inputs[0].name, dtype, shape if all(shape) else _filled(shape, example_shape), batch)


def _filled(open_shape: Shape, example: Shape | None) -> Shape:
    if example:
        candidates = [
            example,
            (*example[1:], example[0]),
            (example[-1], *example[:-1]),
            (1, *example),
            (*example, 1),
        ]
        for shape in (*candidates, (int(np.prod(example)),)):
            if len(shape) == len(open_shape) and all(
                fixed in (0, size) for fixed, size in zip(open_shape, shape, strict=True)
            ):
                return shape
    shown = " × ".join(str(size or "any") for size in open_shape)
    raise InputError(f"The model takes examples of shape {shown}, which data of shape {example} do not fit.")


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
