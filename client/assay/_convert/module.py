"""A torch module to ONNX. All work is on a copy, so the user's keeps its mode, device and buffers."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils import parametrize

from assay._convert import first_line
from assay._data import as_array
from assay.errors import ConversionError, InputError

BATCH_ROWS = 4096


def frozen_copy(module: torch.nn.Module) -> torch.nn.Module:
    """On the CPU and in evaluation mode, without the wrappers that only say how to run it."""
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    # Weight and spectral normalisation cache a computed weight, which deepcopy refuses.
    memo: dict[int, Any] = {
        id(value): value.detach().cpu().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        module = copy.deepcopy(module, memo).cpu().eval()
    except Exception as error:
        raise InputError(
            f"The module cannot be copied ({first_line(error)}). Export it to ONNX yourself."
        ) from error
    # ONNX lacks the matrix exponential behind an orthogonal weight, so each parametrised one is computed now.
    # Not by `remove_parametrizations`: that edits a class which the copy shares with the user's module.
    for part in [part for part in module.modules() if parametrize.is_parametrized(part)]:
        weights: Any = part.parametrizations
        weights.update({name: _Computed(getattr(part, name)) for name in weights})
    return module


class _Computed(torch.nn.Module):
    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = torch.nn.Parameter(value.detach())

    def forward(self) -> torch.Tensor:
        return self.value


def as_input(module: torch.nn.Module, batch: Any) -> torch.Tensor:
    dtype = next((it.dtype for it in module.parameters() if it.is_floating_point()), torch.float32)
    return torch.tensor(np.ascontiguousarray(as_array(batch)), dtype=dtype)


def scores_of(module: torch.nn.Module, batch: Any) -> NDArray[Any]:
    """The outputs of a frozen copy."""
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            outputs = [module(part) for part in as_input(module, batch).split(BATCH_ROWS)]
    except Exception as error:
        raise InputError(
            f"The module fails on a batch of shape {np.shape(batch)}: {first_line(error)}"
        ) from error
    if not isinstance(outputs[0], torch.Tensor):
        raise InputError(
            f"The module returns a {type(outputs[0]).__name__}. Wrap it in one that returns only the scores."
        )
    scores = as_array(torch.cat([torch.atleast_1d(output) for output in outputs]))
    if not np.isfinite(scores).all():
        raise InputError("The module gives NaN or infinite scores on this data.")
    return scores


def convert_module(module: torch.nn.Module, example: Any) -> bytes:
    from assay._convert.onnx_runner import check_scores, run_onnx

    if any(weight.dtype == torch.bfloat16 for weight in module.parameters()):
        raise ConversionError(
            "The module computes in bfloat16, which onnxruntime cannot run. Give module.float() to test the "
            "same weights in float32; its decisions near a boundary may differ."
        )
    module = frozen_copy(module)
    batch = as_input(module, example)
    expected = scores_of(module, batch)
    # Two rows, because an exporter takes a batch of one for a fixed size.
    pair = batch[[0, -1]]
    # Tracing is many times quicker. The newer exporter covers what tracing cannot, or cannot be trusted with.
    for exporter in (_trace, _export):
        try:
            with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
                warnings.simplefilter("ignore")
                content = exporter(module, pair)
            check_scores(run_onnx(content, [batch.numpy()])[0], expected)
            return content
        except ModuleNotFoundError:
            raise
        except Exception as error:
            failure = error
    reason = first_line(failure.__cause__ or failure)
    if "data-dependent" in reason:
        reason = "its forward branches on the values of its input. Write the branch with torch.where."
    raise ConversionError(f"The module does not convert to ONNX: {reason}") from failure


def _trace(module: torch.nn.Module, pair: torch.Tensor) -> bytes:
    # A trace records one way through a branch on the data: a different model, however well it agrees here.
    warnings.simplefilter("error", torch.jit.TracerWarning)  # type: ignore[attr-defined]
    file: Any = io.BytesIO()
    torch.onnx.export(
        module,
        (pair,),
        file,
        dynamo=False,
        input_names=["input"],
        output_names=["scores"],
        dynamic_axes={"input": {0: "batch"}, "scores": {0: "batch"}},
    )
    return bytes(file.getvalue())


def _export(module: torch.nn.Module, pair: torch.Tensor) -> bytes:
    with _quiet():
        program = torch.onnx.export(
            module, (pair,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), dynamo=True, verbose=False
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        # These hold the paths and source lines of the user's code.
        node.ClearField("metadata_props")
    model.graph.ClearField("metadata_props")
    return bytes(model.SerializeToString())


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of libraries that the module does not use, and prints a failed export's graph."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
