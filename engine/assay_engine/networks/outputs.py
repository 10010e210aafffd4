"""Finds a model's class scores, and the logits behind them."""

import math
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
from assay_engine.networks.spans import span
from assay_engine.networks.tracing import Traced

RAW_SCORES = "assay.raw_scores"
SCORE_WORDS = ("logit", "prob", "score")
LABEL_WORDS = ("label", "class", "pred")
KEEP_ORDER = ("Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
DECISIONS = ("ArgMax", "ArgMin", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# A probability may pass 0 or 1 by this much, in the rounding of its constants.
SPAN_ROUNDING = 1e-6


@dataclass(frozen=True)
class Head:
    scores: str
    """The tensor from which a user reads the class."""
    logits: str
    """An earlier tensor that gives the same class."""
    final_relu: bool = False
    threshold: float = 0.0
    """A single score above this means class 1."""
    cut: float = 0.0
    """The same point in the single logit."""
    obstacle: str | None = None
    """Why no class can be read from a single score."""


@dataclass(frozen=True)
class Scores:
    name: str
    threshold: str | None = None
    """The constant that the file's own label compares a single score with."""


def choose_scores(graph: onnx.GraphProto) -> Scores:
    """The scores that decide the class. For a scikit-learn linear model, a node that gives them is added."""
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
    scores = _behind_label(graph, makers, names[0]) or Scores(names[0])
    node = None if scores.threshold else makers.get(scores.name)
    for _ in graph.node:
        if node is None or node.op_type not in ("Normalizer", "Identity", "Cast") or not node.input:
            break
        node = makers.get(node.input[0])
    if node is None or node.op_type != "LinearClassifier":
        return scores
    # Its label is the largest raw score, whatever becomes of the probabilities.
    raw = helper.make_node(node.op_type, node.input, [f"{RAW_SCORES}.label", RAW_SCORES], domain=node.domain)
    raw.attribute.extend(entry for entry in node.attribute if entry.name != "post_transform")
    graph.node.append(raw)
    return Scores(RAW_SCORES)


def _behind_label(graph: onnx.GraphProto, makers: dict[str, onnx.NodeProto], scores: str) -> Scores | None:
    """What the file's own label is read from, which need not be the largest of the scores that it shows."""
    for output in graph.output:
        node = makers.get(output.name)
        for _ in graph.node:
            if node is None or node.op_type not in (*KEEP_ORDER, "Cast", "ArrayFeatureExtractor"):
                break
            node = makers.get(node.input[node.op_type == "ArrayFeatureExtractor"])
        if node is None or node.op_type not in DECISIONS:
            continue
        if scores not in node.input and not any(word in output.name.lower() for word in LABEL_WORDS):
            continue
        if node.op_type == "ArgMax":
            return Scores(node.input[0])
        if node.op_type.startswith("Greater"):
            return Scores(node.input[0], node.input[1])
        raise InputError(
            f"The model's label comes from {node.op_type}, and so not from its highest score. Export it with "
            "scores that are highest for the class it picks."
        )
    return None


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


def find_head(importer: Importer, scores: Scores) -> Head:
    """Walks back from the scores through whatever keeps the classes in their order.

    A sigmoid over several classes is kept: it rounds large logits to the same 1, and so makes ties.
    """
    name, final_relu, last = scores.name, False, ""
    while (call := importer.calls.get(name)) and (earlier := _before(importer, call, final_relu)):
        final_relu |= call.op == "Relu" and importer.size(name) > 1
        name, last = earlier, call.op
        if last in ("Sigmoid", "Relu") and importer.size(name) == 1:
            break
    if importer.size(scores.name) > 1:
        return Head(scores.name, name, final_relu)
    if scores.threshold:
        threshold = importer.values[scores.threshold]
        if isinstance(threshold, Traced) or threshold.size != 1:
            raise InputError("The model's label compares two scores. Export it with both as one output.")
        level = float(threshold.item())
    elif last == "Sigmoid":
        level = 0.5
    else:
        return _by_span(scores.name, name, *span(importer, name))
    if last == "Sigmoid" and 0 < level < 1:
        return Head(scores.name, name, threshold=level, cut=math.log(level / (1 - level)))
    same_cut = last != "Sigmoid" and (last != "Relu" or level >= 0)
    return Head(scores.name, name if same_cut else scores.name, threshold=level, cut=level)


def _by_span(scores: str, logit: str, low: float, high: float) -> Head:
    """Cut at 0, a probability would be class 1 for every input, and so be proved robust at every eps."""
    if low >= -SPAN_ROUNDING and high <= 1 + SPAN_ROUNDING:
        return Head(scores, logit, threshold=0.5, cut=0.5)
    obstacle = (
        f"The model has one output, which lies between {round(low, 6):g} and {round(high, 6):g}, so it is "
        "neither a logit nor a probability. Export it with one of those, or with a score for each class."
    )
    return Head(scores, logit, obstacle=None if low < 0 < high else obstacle)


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
    else:
        keeps = call.op in (*KEEP_ORDER, "Relu") or _restates_softmax(importer, call)
    return call.node.input[0] if keeps or (call.op == "Cast" and call.get("to") in FLOAT_TYPES) else None


def _restates_softmax(importer: Importer, call: Call) -> bool:
    """Whether it rescales a softmax, or guards its logarithm, and leaves the largest alone in the lead."""
    maker = importer.calls.get(call.node.input[0])
    if maker is None or any(isinstance(other, Traced) or other.size != 1 for other in call.given[1:]):
        return False
    match maker.op, call.op:
        case ("Softmax", "Log") | ("LogSoftmax", "Exp"):
            return True
        case "Add" | "Clip", "Log":
            return _restates_softmax(importer, maker)
        case "Softmax", "Mul":
            return bool(call.constant(1) >= 1)
        case "Softmax", "Add":
            return bool(0 <= call.constant(1) <= 1)
        case "Softmax", "Clip":
            low, high = call.constant(1, call.get("min", 0)), call.constant(2, call.get("max", 1))
            return bool(low < 0.5 / call.x.size and high > 0.75)
    return False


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
