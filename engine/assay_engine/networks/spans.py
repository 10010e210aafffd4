"""The values that a model's single output can take, which tell a probability from a logit."""

import math

import numpy as np

from assay_engine.networks.importer import Importer
from assay_engine.networks.operators.call import Call
from assay_engine.networks.tracing import Traced

Span = tuple[float, float]

ANY: Span = (-math.inf, math.inf)
_TINY = 1e-100
_FIXED: dict[str, Span] = {
    "Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Softsign": (-1, 1),
    "Erf": (-1, 1), "Softplus": (_TINY, math.inf), "LogSoftmax": (-math.inf, 0),
}  # fmt: skip
_WITHIN_FIRST = (
    "Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Transpose", "Slice",
    "Split", "Gather", "ArrayFeatureExtractor", "ReduceMean", "ReduceMax", "ReduceMin", "GlobalAveragePool",
    "GlobalMaxPool",
)  # fmt: skip


def span(importer: Importer, name: str) -> Span:
    """Interval arithmetic over the traced graph. An operator that it does not know may give anything."""
    spans: dict[str, Span] = {}

    def of(name: str) -> Span:
        if not name or isinstance(value := importer.values[name], Traced):
            return spans.get(name, ANY)
        return (float(value.min()), float(value.max())) if value.dtype.kind == "f" and value.size else ANY

    for made, call in importer.calls.items():
        if isinstance(importer.values[made], Traced):
            operands = [of(operand) for operand in call.node.input]
            if call.op == "Clip":
                limits = call.constant(1, call.get("min", ANY[0])), call.constant(2, call.get("max", ANY[1]))
                operands[1:] = [(np.asarray(limits[0]).item(), np.asarray(limits[1]).item())]
            is_product = call.op in ("MatMul", "Gemm")
            spans[made] = _weighted_sum(call, operands) if is_product else _arithmetic(call.op, operands)
    return of(name)


def _weighted_sum(call: Call, operands: list[Span]) -> Span:
    """For one output with constant weights, such as a mean of probabilities or a choice among them."""
    x, weights = call.given[:2]
    if isinstance(weights, Traced) or not isinstance(x, Traced) or weights.size != x.size:
        return ANY
    weights = weights * call.get("alpha", 1.0)
    factors = float(weights.clip(min=0).sum()), float(weights.clip(max=0).sum())
    terms = [_arithmetic("Mul", [operands[0], (factor, factor)]) for factor in factors]
    if len(call.given) > 2:
        terms.append(_arithmetic("Mul", [operands[2], (call.get("beta", 1.0),) * 2]))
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
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    lows, highs = zip(*operands, strict=True)
    match op:
        case "Concat" | "Mean":
            return min(lows), max(highs)
        case "Max":
            return max(lows), max(highs)
        case "Min":
            return min(lows), min(highs)
        case "Clip":
            return min(max(low, other_low), other_high), min(max(high, other_low), other_high)
        case "Relu":
            return max(low, 0), max(high, 0)
        case "Exp":
            return _TINY, 1 if high <= 0 else math.inf
        case "Log" if high <= 1:
            return -math.inf, 0
    return (low, high) if op in _WITHIN_FIRST else _FIXED.get(op, ANY)
