"""From the scores that are decided on back to the logits that give the same class."""

import math
from dataclasses import dataclass, replace

import numpy as np

from assay_engine.models.outputs.graph import LINEAR_LAYERS, SELECTIONS, Graph, attribute
from assay_engine.models.outputs.output_range import clip_limits

INCREASING = ("Sigmoid", "Tanh", "Softsign", "Softplus", "Exp", "Log")
# Linear in all their varying operands.
AFFINE = (
    *SELECTIONS, "Add", "Sub", "Sum", "Mean", "Neg", "Concat", "Transpose", "BatchNormalization",
    "ReduceMean", "ReduceSum", "AveragePool", "GlobalAveragePool",
)  # fmt: skip


@dataclass(frozen=True)
class Head:
    """The class is the largest of `sign` · logits, or for a single logit, whether that is above `cut`."""

    scores: str
    """The tensor from which the file, or its user, reads the class."""
    logits: str
    """An earlier tensor that gives the same class."""
    width: int
    """Of the logits."""
    sign: int = 1
    final_relu: bool = False
    threshold: float = 0.0
    """A single score above this means class 1."""
    cut: float = 0.0
    """The same point in the single logit."""
    unbounded: str | None = None
    """Why the logits only approximate the decision."""
    floor: float | None = None
    """Behind a softmax, classes whose probabilities are below this, or underflow, may have equal scores."""

    @property
    def classes(self) -> int:
        return max(self.width, 2)


def head_of_largest(graph: Graph, scores: str, sign: int = 1) -> Head:
    """For the largest of several scores, or with a `sign` of -1, the smallest.

    A sigmoid over several classes is kept: it rounds large logits to the same 1, and so makes ties.
    """
    head, softmax_seen = Head(scores, scores, graph.width(scores), sign), False
    while True:
        name = graph.unwrapped(head.logits)
        head, op = replace(head, logits=name), graph.op(name)
        if logit := _behind_complement(graph, name):
            return replace(head, logits=logit, width=1)
        if head.sign > 0 and (linear := _behind_linear_classifier(graph, name)):
            return replace(head, logits=raw_scores(graph, linear), floor=float(softmax_seen))
        if op == "Relu" and head.sign > 0:
            return replace(head, logits=graph.makers[name].input[0], final_relu=True)
        if op == "Neg":
            head = replace(head, sign=-head.sign)
        elif not is_softmax(graph, name) and not _restates_softmax(graph, name):
            return head
        elif head.sign < 0 and head.width > 2:
            reason = "The model picks the least likely class, and small probabilities tie when rounded."
            head = replace(head, unbounded=reason)
        if op != "Neg":
            head = replace(
                head, floor=max(head.floor or 0.0, _floor(graph, name, feeds_softmax=softmax_seen))
            )
            softmax_seen |= is_softmax(graph, name)
        head = replace(head, logits=graph.makers[name].input[0])


def _floor(graph: Graph, name: str, *, feeds_softmax: bool) -> float:
    """The probability below which this softmax, or this restatement of one, loses differences."""
    node = graph.makers[name]
    if node.op_type == "Clip":
        return clip_limits(graph, node)[0]
    if node.op_type == "Add":
        return graph.scalar(node.input[1]) or 0.0
    # A later softmax takes the exponential of these probabilities, which is 1 for all small ones.
    return float(feeds_softmax and node.op_type in ("Softmax", "Exp"))


def head_of_threshold(graph: Graph, score: str, level: float, *, strict: bool = True) -> Head:
    """For a single score, above `level` or else, unless `strict`, at it."""
    name = graph.unwrapped(score)
    head = Head(score, name, 1, threshold=level, cut=level)
    if graph.op(name) == "Relu" and (level > 0 or (level == 0 and strict)):
        return replace(head, logits=graph.makers[name].input[0])
    if 0 < level < 1 and (logit := _logit_of(graph, name)):
        return replace(head, logits=logit, cut=math.log(level / (1 - level)))
    return head


def _logit_of(graph: Graph, probability: str) -> str | None:
    """The z of which it is sigmoid(z). In a softmax of two, that is the difference of the logits."""
    if graph.op(probability) == "Sigmoid":
        return str(graph.makers[probability].input[0])
    source, column = graph.column(probability) or (None, 0)
    if source is None or graph.width(source) != 2:
        return None
    if logit := _behind_complement(graph, source):
        return logit if column else graph.add("Neg", logit)
    if graph.op(source) != "Softmax" or not is_softmax(graph, source):
        return None
    pair = graph.add("Reshape", graph.makers[source].input[0], np.array([-1, 2], np.int64))
    own, other = (graph.add("Gather", pair, np.array([it], np.int64), axis=1) for it in (column, 1 - column))
    return graph.add("Sub", own, other)


def raw_scores(graph: Graph, made: str) -> str:
    """The scores of the LinearClassifier that `made` is from, before they become probabilities."""
    node = graph.makers[made]
    name = graph.add(node.op_type, *node.input, output=1, domain=node.domain)
    graph.makers[name].attribute.extend(entry for entry in node.attribute if entry.name != "post_transform")
    return name


def _behind_linear_classifier(graph: Graph, name: str) -> str | None:
    if graph.op(name) == "Normalizer":
        name = graph.unwrapped(graph.makers[name].input[0])
    is_linear = graph.op(name) == "LinearClassifier"
    return name if is_linear and attribute(graph.makers[name], "post_transform") == "SOFTMAX" else None


def is_softmax(graph: Graph, name: str) -> bool:
    """Whether it is a softmax, or its logarithm, over all of a row's scores."""
    if graph.op(name) not in ("Softmax", "LogSoftmax"):
        return False
    # Before opset 13, a softmax runs over every axis from its own on.
    old = graph.opset < 13
    return graph.spans_row(name, attribute(graph.makers[name], "axis", 1 if old else -1), onwards=old)


def _restates_softmax(graph: Graph, name: str) -> bool:
    """Whether it rescales a softmax, or guards its logarithm, and cannot make the largest score tie."""
    node = graph.makers.get(name)
    if node is None or not node.input or graph.operands(name) != node.input[:1]:
        return False
    if graph.op(node.input[0]).endswith("Softmax") and not is_softmax(graph, node.input[0]):
        return False
    match graph.op(node.input[0]), node.op_type:
        case ("Softmax", "Log") | ("LogSoftmax", "Exp"):
            return True
        case "Add" | "Clip", "Log":
            return _restates_softmax(graph, node.input[0])
        case "Softmax", "Mul" | "Add" if graph.width(name) == graph.width(node.input[0]):
            constant = graph.scalar(node.input[1])
            return constant is not None and (constant >= 1 if node.op_type == "Mul" else 0 <= constant <= 1)
        case "Softmax", "Clip":
            low, high = clip_limits(graph, node)
            return low < 0.5 / graph.width(name) and high > 0.75
    return False


def _behind_complement(graph: Graph, name: str) -> str | None:
    """The logit z of a two-class output (1 - sigmoid(z), sigmoid(z))."""
    if graph.op(name) != "Concat" or len(parts := graph.makers[name].input) != 2 or graph.width(name) != 2:
        return None
    if tuple(map(graph.op, parts)) != ("Sub", "Sigmoid"):
        return None
    one, subtracted = graph.makers[parts[0]].input
    is_complement = subtracted == parts[1] and graph.scalar(one) == 1
    side_by_side = graph.spans_row(name, attribute(graph.makers[name], "axis"))
    return str(graph.makers[parts[1]].input[0]) if is_complement and side_by_side else None


def order_source(graph: Graph, name: str, *, shifts: bool = True) -> tuple[str, int]:
    """The earliest tensor that these scores only restate, and -1 if they reverse its order.

    Unlike a head's logits, it ignores ties. Without `shifts`, it stops where a constant is added.
    """
    sign = 1
    while True:
        name = graph.unwrapped(name)
        if logit := _behind_complement(graph, name):
            name = logit
        elif len(operands := graph.operands(name)) == 1 and (slope := _direction(graph, name, shifts)):
            name, sign = operands[0], sign * slope
        else:
            return name, sign


def _direction(graph: Graph, name: str, shifts: bool) -> int:
    """1 if the node keeps the order of its one varying operand, -1 if it reverses it, and else 0."""
    node, (operand,) = graph.makers[name], graph.operands(name)
    if node.op_type in INCREASING or is_softmax(graph, name) or _restates_softmax(graph, name):
        return 1
    if node.op_type == "Neg":
        return -1
    if node.op_type not in ("Mul", "Div", *(("Add", "Sub") if shifts else ())):
        return 0
    first = node.input[0] == operand
    constant = graph.scalar(node.input[1 if first else 0])
    if constant is None or graph.width(name) != graph.width(operand):
        return 0
    if node.op_type in ("Add", "Sub"):
        return 1 if first or node.op_type == "Add" else -1
    return (constant > 0) - (constant < 0) if first or node.op_type == "Mul" else 0


def is_rectified(graph: Graph, name: str) -> bool:
    return graph.op(graph.unwrapped(name)) == "Relu"


def ends_linearly(graph: Graph, name: str) -> bool:
    """Whether a linear layer gives it, with or without a bias."""
    name = graph.unwrapped(name)
    while graph.op(name) == "Add" and len(operands := graph.operands(name)) == 1:
        name = graph.unwrapped(operands[0])
    return graph.op(name) in LINEAR_LAYERS


def is_linear_in_layers(graph: Graph, name: str) -> bool:
    """Whether linear layers give it, though scaled, averaged or masked. One that mixes a softmax does not."""
    seen, waiting = set(), [name]
    while waiting:
        if (name := graph.unwrapped(waiting.pop())) in seen:
            continue
        seen.add(name)
        op, operands = graph.op(name), graph.operands(name)
        if op in LINEAR_LAYERS:
            if any(graph.op(graph.unwrapped(each)) == "Softmax" for each in operands):
                return False
            continue
        scales = len(operands) == 1 and (
            op == "Mul"
            or (op == "Div" and operands[0] == graph.makers[name].input[0])
            or (op == "Where" and operands[0] != graph.makers[name].input[0])
        )
        if op not in AFFINE and not scales:
            return False
        waiting += operands
    return True
