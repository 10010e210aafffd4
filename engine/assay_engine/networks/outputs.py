"""Finds a model's class scores, and the logits behind them."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from assay_engine.errors import InputError
from assay_engine.networks.importer import Importer
from assay_engine.networks.onnx_file import listed_in_metadata
from assay_engine.networks.operators.call import Call
from assay_engine.networks.operators.movement import FLOAT_TYPES
from assay_engine.networks.operators.unbounded import softmax_axes
from assay_engine.networks.tracing import Traced

RAW_SCORES = "assay.raw_scores"
SCORE_WORDS = ("logit", "prob", "score")
KEEP_ORDER = ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Head:
    scores: str
    """The tensor from which a user reads the class."""
    logits: str
    """An earlier tensor that gives the same class."""
    final_relu: bool = False
    threshold: float = 0.0
    """A single score above this means class 1."""


def choose_scores(graph: onnx.GraphProto) -> str:
    """The name of the class scores. For a scikit-learn linear model, a node that gives them is added."""
    makers = {name: node for node in graph.node for name in node.output}
    names = []
    for output in graph.output:
        if output.name in makers and makers[output.name].op_type == "ZipMap":
            names.append(makers[output.name].input[0])
        elif output.type.tensor_type.elem_type in FLOAT_TYPES:
            names.append(output.name)
    if not names:
        raise InputError(
            "The model gives only labels. Export it with its class scores or logits as an output."
        )
    for word in SCORE_WORDS:
        names = [name for name in names if word in name.lower()] or names
    if len(names) > 1:
        raise InputError(
            f"The model has {len(names)} outputs that could be its class scores. Export it with one output, "
            "or name the right one 'logits'."
        )
    node = makers.get(names[0])
    for _ in graph.node:
        if node is None or node.op_type not in ("Normalizer", "Identity", "Cast") or not node.input:
            break
        node = makers.get(node.input[0])
    if node is None or node.op_type != "LinearClassifier":
        return str(names[0])
    # Its label is the largest raw score, whatever becomes of the probabilities.
    raw = helper.make_node(node.op_type, node.input, [f"{RAW_SCORES}.label", RAW_SCORES], domain=node.domain)
    raw.attribute.extend(entry for entry in node.attribute if entry.name != "post_transform")
    graph.node.append(raw)
    return RAW_SCORES


def class_names(model: onnx.ModelProto) -> tuple[str, ...] | None:
    """The label of each output, where the file lists them, as scikit-learn's converter does."""
    if listed := listed_in_metadata(model, "classes"):
        return listed
    graph = model.graph
    lists = [
        helper.get_attribute_value(entry)
        for node in graph.node
        for entry in node.attribute
        if entry.name.startswith("classlabels_")
    ]
    tables = {node.input[0] for node in graph.node if node.op_type == "ArrayFeatureExtractor" and node.input}
    lists += [
        numpy_helper.to_array(entry).reshape(-1).tolist()
        for entry in graph.initializer
        if entry.name in tables
    ]
    if not lists:
        return None
    names = tuple(
        name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in lists[0]
    )
    return None if names == tuple(map(str, range(len(names)))) else names


def find_head(importer: Importer, scores: str) -> Head:
    """Walks back from the scores through whatever keeps the classes in their order.

    A sigmoid over several classes is kept: it rounds large logits to the same 1, and so makes ties.
    """
    name, threshold, final_relu = scores, 0.0, False
    while (call := importer.calls.get(name)) and (earlier := _before(importer, call, final_relu)):
        single = importer.size(scores) == 1
        if single and call.op == "Sigmoid":
            threshold = 0.5
        final_relu |= call.op == "Relu" and importer.size(name) > 1
        name = earlier
        if call.op in ("Sigmoid", "Relu") and importer.size(name) == 1:
            break
    return Head(scores, name, final_relu, threshold)


def _before(importer: Importer, call: Call, final_relu: bool) -> str | None:
    """The tensor that gives the same class as this node's output."""
    first = call.operands[0] if call.operands else None
    if not isinstance(first, Traced) or final_relu:
        return None
    if call.op == "Concat":
        return _behind_complement(importer, call)
    size = importer.size(call.node.input[0])
    if size == 1:
        keeps = call.op in (*KEEP_ORDER, "Sigmoid", "Relu")
    elif call.op in ("Softmax", "LogSoftmax"):
        keeps = np.prod([first.shape[axis] for axis in softmax_axes(call)]) == size
    elif call.op == "Log":
        keeps = (maker := importer.calls.get(call.node.input[0])) is not None and maker.op == "Softmax"
    else:
        keeps = call.op in (*KEEP_ORDER, "Relu")
    return call.node.input[0] if keeps or (call.op == "Cast" and call.get("to") in FLOAT_TYPES) else None


def _behind_complement(importer: Importer, call: Call) -> str | None:
    """The logit z of a two-class output (1 - sigmoid(z), sigmoid(z))."""
    if len(call.operands) != 2 or importer.size(call.node.output[0]) != 2:
        return None
    complement, positive = (importer.calls.get(name) for name in call.node.input)
    if complement is None or positive is None or (complement.op, positive.op) != ("Sub", "Sigmoid"):
        return None
    one = complement.given[0]
    is_complement = (
        not isinstance(one, Traced) and (one == 1).all() and complement.node.input[1] == call.node.input[1]
    )
    return positive.node.input[0] if is_complement else None
