"""A file read as the function that it computes, with no head dropped and no decision read into it."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

from assay.schemas.limits import Limits
from assay_engine.errors import InputError, check_limit
from assay_engine.job import InputFile
from assay_engine.models.loading import check_weights, in_standard_form, narrowest_type
from assay_engine.models.network.graph import Network
from assay_engine.models.network.importer import Importer
from assay_engine.models.network.operators.movement import FLOAT_TYPES
from assay_engine.models.network.simplify import simplify
from assay_engine.models.network.tracing import Array, Traced
from assay_engine.models.onnx_file import open_session, read_model, run_session
from assay_engine.models.outputs.reading import keep_output
from assay_engine.models.signature import Signature, read_signature


@dataclass(frozen=True)
class RawModel:
    network: Network
    """float64, on the CPU. It gives the file's output, flat."""
    session: onnxruntime.InferenceSession
    signature: Signature
    precision: str
    """The narrowest floating-point type in the file."""

    def run(self, x: Array) -> NDArray[np.float64]:
        """onnxruntime's outputs (n, outputs). Each input runs alone, so that no other can affect it."""
        signature, rows = self.signature, self.signature.batch or 1
        batches = (np.tile(one, rows).reshape(signature.batched(rows)) for one in x.astype(signature.dtype))
        results = (run_session(self.session, None, {signature.name: batch})[0] for batch in batches)
        outputs = np.stack([np.ravel(result)[: np.size(result) // rows] for result in results])
        if outputs.shape[1] != self.network.classes:
            raise InputError(
                f"Read layer by layer, the model gives {self.network.classes:,} outputs, but in onnxruntime "
                f"{outputs.shape[1]:,}. Export it with a batch of one."
            )
        return outputs.astype(np.float64)


def load_raw_model(file: InputFile, limits: Limits, inputs: int, use_output: str | None) -> RawModel:
    """`inputs` settles a size that the file leaves open."""
    proto = read_model(file, limits)
    keep_output(proto, use_output)
    if len(proto.graph.output) > 1:
        names = ", ".join(repr(output.name[:80]) for output in proto.graph.output[:10])
        raise InputError(f"The model has several outputs: {names}. Name the one meant with --use-output.")
    kind = proto.graph.output[0].type
    if kind.WhichOneof("value") and kind.tensor_type.elem_type not in FLOAT_TYPES[:3]:
        raise InputError("The model's output is not a tensor of floating-point numbers. Export its scores.")
    try:
        proto = in_standard_form(proto, limits)
        signature = read_signature(proto, (inputs,))
        network = _network(proto, signature, limits)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            "The model is damaged: a part of it is missing or of the wrong type. Export it again."
        ) from error
    check_weights(network)
    session = open_session(proto, optimise=True, threads=torch.get_num_threads())
    return RawModel(network, session, signature, narrowest_type(proto, signature.dtype))


def _network(proto: onnx.ModelProto, signature: Signature, limits: Limits) -> Network:
    importer = Importer(proto, signature, limits, copies=signature.batch or 1)
    (output,) = importer.trace(proto.graph, [proto.graph.output[0].name])
    if not isinstance(output, Traced):
        raise InputError("The model's output does not depend on its input. Export it again.")
    output = output.picking(output.index.reshape(importer.copies, -1)[0])
    check_limit(limits, "classes", output.size, "outputs of the model")
    return simplify(importer.builder.nodes, importer.builder.node(output, output.shape))
