"""The values that a tensor can take, by interval arithmetic. An unknown operator may give anything."""

import math
from functools import cache

import onnx

from assay_engine.models.outputs.graph import MOST_STEPS, RESHAPES, SELECTIONS, Graph, attribute
from assay_engine.models.outputs.kinds import ANY, UNIT, Span

_TINY = 1e-100
_FIXED: dict[str, Span] = {
    "Sigmoid": UNIT, "HardSigmoid": UNIT, "Softmax": UNIT, "Hardmax": UNIT, "Tanh": (-1, 1),
    "Softsign": (-1, 1), "Erf": (-1, 1), "Softplus": (_TINY, math.inf), "LogSoftmax": (-math.inf, 0),
}  # fmt: skip
_WITHIN_FIRST = (
    *RESHAPES, *SELECTIONS, "Cast", "Transpose", "ReduceMean", "ReduceMax", "ReduceMin", "GlobalAveragePool",
    "GlobalMaxPool",
)  # fmt: skip
_ARITHMETIC = (
    "Add", "Sum", "Sub", "Neg", "Mul", "Div", "Reciprocal", "Concat", "Mean", "Max", "Min", "Relu",
    "Exp", "Log",
)  # fmt: skip


def span(graph: Graph, name: str) -> Span:
    @cache
    def of(name: str, steps: int) -> Span:
        if name not in graph.varying:
            value = graph.value(name)
            return (float(value.min()), float(value.max())) if value.dtype.kind == "f" and value.size else ANY
        node, op = graph.makers.get(name), graph.op(name)
        if node is None or not steps:
            return ANY
        if op in _WITHIN_FIRST:
            return of(node.input[0], steps - 1)
        if op == "Clip":
            (low, high), (floor, ceiling) = of(node.input[0], steps - 1), clip_limits(graph, node)
            return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
        if op in _ARITHMETIC or _is_weighted_sum(graph, node):
            operands = [of(operand, steps - 1) for operand in node.input if operand]
            return _arithmetic(op, operands) if op in _ARITHMETIC else _weighted_sum(graph, node, operands)
        transform = attribute(node, "post_transform", "") if name == node.output[-1] else ""
        return UNIT if transform.startswith(("LOGISTIC", "SOFTMAX")) else _FIXED.get(op, ANY)

    return of(name, MOST_STEPS)


def clip_limits(graph: Graph, node: onnx.NodeProto) -> Span:
    limits = [attribute(node, "min", ANY[0]), attribute(node, "max", ANY[1])]
    for side, name in enumerate(node.input[1:3]):
        if name:
            if (limit := graph.scalar(name)) is None:
                return ANY
            limits[side] = limit
    return limits[0], limits[1]


def _is_weighted_sum(graph: Graph, node: onnx.NodeProto) -> bool:
    """One output with constant weights, such as a mean of probabilities or a choice among them."""
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] in graph.varying:
        return False
    return graph.width(node.output[0]) == 1 and graph.value(node.input[1]).size == graph.width(node.input[0])


def _weighted_sum(graph: Graph, node: onnx.NodeProto, operands: list[Span]) -> Span:
    weights = graph.value(node.input[1]).astype(float) * attribute(node, "alpha", 1.0)
    factors = float(weights.clip(min=0).sum()), float(weights.clip(max=0).sum())
    terms = [_arithmetic("Mul", [operands[0], (factor, factor)]) for factor in factors]
    if len(operands) > 2:
        terms.append(_arithmetic("Mul", [operands[2], (attribute(node, "beta", 1.0),) * 2]))
    return _arithmetic("Sum", terms)


def _arithmetic(op: str, operands: list[Span]) -> Span:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    lows, highs = zip(*operands, strict=True)
    match op:
        case "Add" | "Sum":
            return sum(lows), sum(highs)
        case "Sub":
            return low - other_high, high - other_low
        case "Neg":
            return -high, -low
        case "Mul":
            products = [a and b and a * b for a in (low, high) for b in (other_low, other_high)]
            return min(products), max(products)
        case "Div" if other_low > 0:
            return _arithmetic("Mul", [(low, high), (1 / other_high, 1 / other_low)])
        case "Reciprocal":
            return _arithmetic("Div", [(1, 1), (low, high)])
    return _function(op, operands)


def _function(op: str, operands: list[Span]) -> Span:
    low, high = operands[0]
    lows, highs = zip(*operands, strict=True)
    match op:
        case "Concat" | "Mean":
            return min(lows), max(highs)
        case "Max":
            return max(lows), max(highs)
        case "Min":
            return min(lows), min(highs)
        case "Relu":
            return max(low, 0), max(high, 0)
        case "Exp":
            return _TINY, 1 if high <= 0 else math.inf
        case "Log" if high <= 1:
            return -math.inf, 0
    return ANY
