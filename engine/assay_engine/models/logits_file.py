"""A classifier's file cut off at the logits that its certificates are about."""

import numpy as np
import onnx
from onnx import helper

from assay.schemas.limits import Limits
from assay.schemas.model_reading import ModelOptions
from assay_engine.job import InputFile
from assay_engine.models.loading import PROBES, in_standard_form
from assay_engine.models.onnx_file import open_session, read_model, run_session
from assay_engine.models.outputs.decision import read_decision
from assay_engine.models.outputs.reading import keep_output, read_outputs
from assay_engine.models.signature import Signature


def cut_at_logits(
    file: InputFile, limits: Limits, signature: Signature, options: ModelOptions
) -> onnx.ModelProto | None:
    """For a file that has been loaded with these options. None if the logits are its only output already."""
    proto = read_model(file, limits)
    outputs = [output.name for output in proto.graph.output]
    keep_output(proto, options.use_output)
    rows = PROBES if signature.batch == 0 else signature.batch or 1
    feed = {signature.name: np.random.default_rng(0).random(signature.batched(rows)).astype(signature.dtype)}
    reading = read_outputs(in_standard_form(proto, limits), feed, rows)
    logits = read_decision(reading, options.single_output).logits
    if len(outputs) == 1 and reading.graph.unwrapped(outputs[0]) == logits:
        return None
    cut = reading.graph.model([logits])
    (value,) = run_session(open_session(cut, threads=1), None, feed)
    shape = [None, *value.shape[1:]] if signature.batch == 0 else value.shape
    kind = helper.np_dtype_to_tensor_dtype(value.dtype)
    cut.graph.output[0].CopyFrom(helper.make_tensor_value_info(logits, kind, shape))
    return cut
