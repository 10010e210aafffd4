"""Elementwise operators: sums, products with constants, activations, minima and maxima."""

from functools import partial, reduce

import numpy as np
import torch

from assay_engine.models.network.layers import Activation, ActivationKind, Add, Opaque, PRelu
from assay_engine.models.network.operators.activation_patterns import gated_activation, softplus, softsign
from assay_engine.models.network.operators.call import Call, operator
from assay_engine.models.network.operators.masks import plus_mask
from assay_engine.models.network.operators.movement import move
from assay_engine.models.network.operators.sorting import pair_by_relu, sorted_pair
from assay_engine.models.network.tracing import Array, Builder, Traced, Value

PLAIN: dict[str, ActivationKind] = {
    "Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh", "Softplus": "softplus", "Softsign": "softsign",
    "Mish": "mish", "HardSwish": "hardswish", "Abs": "abs",
}  # fmt: skip
SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805
# Exporters write the largest float32 for a side that is open.
OPEN_END = 3e38
# Added to a limit this far off and taken away again, a float32 loses three digits.
FAR_LIMIT = 1e3


def add(builder: Builder, first: Value, second: Value) -> Traced:
    if not isinstance(first, Traced):
        first, second = second, first
    assert isinstance(first, Traced)
    if not isinstance(second, Traced):
        return builder.affine(first, shift=second)
    if most := pair_by_relu(builder, first, second, 1) or pair_by_relu(builder, second, first, 1):
        return most
    first, second = sorted((first, second), key=lambda operand: -operand.size)
    return builder.elementwise(
        Add(), builder.broadcast(first, second.shape), builder.broadcast(second, first.shape)
    )


def scaled(builder: Builder, x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return builder.affine(x, factor) if isinstance(x, Traced) else x.astype(np.float64) * factor


@operator("Add", "Sum", "Mean")
def total(call: Call) -> Value:
    first, *rest = sorted(call.given, key=lambda operand: not isinstance(operand, Traced))
    if call.op == "Add" and (masked := plus_mask(call, first, rest[0])):
        return masked
    result = reduce(lambda so_far, operand: add(call.builder, so_far, operand), rest, first)
    return scaled(call.builder, result, 1 / len(call.given) if call.op == "Mean" else 1)


@operator("Sub")
def subtract(call: Call) -> Traced:
    first, second = call.given
    if (
        isinstance(first, Traced)
        and isinstance(second, Traced)
        and (least := pair_by_relu(call.builder, first, second, -1))
    ):
        return least
    negated = scaled(call.builder, second, -1)
    return plus_mask(call, first, negated) or add(call.builder, first, negated)


@operator("Neg")
def negate(call: Call) -> Traced:
    return call.builder.affine(call.x, -1.0)


@operator("Mul")
def multiply(call: Call) -> Traced:
    first, second = sorted(call.given, key=lambda operand: not isinstance(operand, Traced))
    assert isinstance(first, Traced)
    if not isinstance(second, Traced):
        return call.builder.affine(first, second)
    if first.shape != second.shape:
        return call.opaque(torch.mul)
    product = call.builder.elementwise(Opaque("Mul", torch.mul), first, second)
    return gated_activation(call.builder, product) or product


@operator("Div")
def divide(call: Call) -> Traced:
    top, bottom = call.given
    if isinstance(bottom, Traced):
        return (isinstance(top, Traced) and softsign(call.builder, top, bottom)) or call.opaque(torch.div)
    if bottom.dtype.kind != "f":
        return call.opaque(partial(torch.div, rounding_mode="trunc"))
    if not bottom.all():
        raise ValueError("it divides by zero")
    return call.builder.affine(call.x, 1 / call.constant(1))


@operator("Pow")
def power(call: Call) -> Traced:
    base, exponent = call.given
    if isinstance(base, Traced) and not isinstance(exponent, Traced) and exponent.size == 1:
        base = call.builder.broadcast(base, exponent.shape)
        if (degree := exponent.item()) in (1, 2, 3):
            # As products, in which GELU's cubic is recognised.
            result = base
            for _ in range(int(degree) - 1):
                result = call.builder.elementwise(Opaque("Pow", torch.mul), result, base)
            return result
    return call.opaque(torch.pow)


@operator("Erf")
def erf(call: Call) -> Traced:
    return call.builder.elementwise(Opaque("Erf", torch.erf), call.x)


@operator(*PLAIN)
def activation(call: Call) -> Traced:
    return call.builder.elementwise(Activation(PLAIN[call.op]), call.x)


@operator("LeakyRelu")
def leaky_relu(call: Call) -> Traced:
    return call.builder.elementwise(Activation("leaky_relu", call.get("alpha", 0.01)), call.x)


@operator("PRelu")
def prelu(call: Call) -> Traced:
    x = call.builder.whole(call.x)
    slope = call.builder.coefficients(x, call.constant(1))
    return call.builder.elementwise(
        Activation("leaky_relu", slope.item()) if slope.numel() == 1 else PRelu(slope), x
    )


@operator("Gelu")
def gelu(call: Call) -> Traced:
    return call.builder.elementwise(
        Activation("gelu_tanh" if call.get("approximate") == "tanh" else "gelu"), call.x
    )


@operator("Elu", "Selu", "Celu", "Swish")
def scaled_activation(call: Call) -> Traced:
    """Each is `outer * f(inner * x)`."""
    alpha = call.get("alpha", SELU_ALPHA if call.op == "Selu" else 1.0)
    inner, layer, outer = 1.0, Activation("elu", alpha), 1.0
    if call.op == "Selu":
        outer = call.get("gamma", SELU_GAMMA)
    elif call.op != "Elu":
        if alpha <= 0:
            raise ValueError("its alpha must be positive")
        inner, outer = (1 / alpha, alpha) if call.op == "Celu" else (alpha, 1 / alpha)
        layer = Activation("elu", 1.0) if call.op == "Celu" else Activation("silu")
    builder = call.builder
    return builder.affine(builder.elementwise(layer, builder.affine(call.x, inner)), outer)


def _clipped(builder: Builder, x: Traced, low: float, high: float) -> Traced:
    if low >= high and np.isfinite(high):
        return builder.affine(x, 0.0, high)
    if low > -OPEN_END and high < OPEN_END:
        return builder.elementwise(Activation("clip", low, high), x)
    if low > -OPEN_END:
        return _beyond(builder, x, np.array(low), 1.0)
    return _beyond(builder, x, np.array(high), -1.0) if high < OPEN_END else x


def _beyond(builder: Builder, x: Traced, limit: Array, sign: float) -> Traced:
    """max(x, limit) for a sign of 1 and min(x, limit) for -1, as limit + sign * relu(sign * (x - limit))."""
    limit = limit.astype(np.float64)
    if (sign * limit == np.inf).any():
        raise ValueError("one of its limits makes the result infinite")
    if (sign * limit <= -OPEN_END).all():
        return builder.broadcast(x, limit.shape)
    if (sign * limit < -FAR_LIMIT).any():
        if limit.size == 1:
            ends = sorted((limit.item(), sign * np.inf))
            return builder.elementwise(Activation("clip", *ends), builder.broadcast(x, limit.shape))
        shortfall = builder.affine(x, -sign, (sign * limit).clip(min=-OPEN_END))
        return add(builder, x, builder.affine(builder.elementwise(Activation("relu"), shortfall), sign))
    excess = builder.affine(x, sign, -sign * limit)
    return builder.affine(builder.elementwise(Activation("relu"), excess), sign, limit)


@operator("Clip")
def clip(call: Call) -> Traced:
    low, high = call.constant(1, call.get("min", -np.inf)), call.constant(2, call.get("max", np.inf))
    return _clipped(call.builder, call.x, np.asarray(low).item(), np.asarray(high).item())


@operator("HardSigmoid")
def hard_sigmoid(call: Call) -> Traced:
    return _clipped(
        call.builder, call.builder.affine(call.x, call.get("alpha", 0.2), call.get("beta", 0.5)), 0, 1
    )


@operator("Max", "Min")
def extreme(call: Call) -> Traced:
    result, *rest = sorted(call.given, key=lambda operand: not isinstance(operand, Traced))
    assert isinstance(result, Traced)
    for other in rest:
        if isinstance(other, Traced):
            result = sorted_pair(call.builder, result, other)[call.op == "Max"]
        else:
            result = _beyond(call.builder, result, other, 1.0 if call.op == "Max" else -1.0)
    return result


@operator("Where")
def where(call: Call) -> Traced:
    condition, above, below = call.given
    if not isinstance(condition, Traced):
        return move(call, {1, 2})[0]
    test = call.makers.get(call.node.input[0])
    if test and test.op == "Greater" and isinstance(above, Traced) and isinstance(below, Traced):
        limit = test.given[1]
        scalar = not isinstance(limit, Traced) and limit.size == 1
        if scalar and (plain := softplus(call.builder, test.x, test.constant(1).item(), above, below)):
            return plain
    return call.opaque(lambda condition, yes, no: torch.where(condition != 0, yes, no))


@operator("BatchNormalization")
def batch_norm(call: Call) -> Traced:
    if call.get("training_mode") or (call.opset < 14 and len(call.node.output) > 1):
        raise ValueError("it is in training mode, which model.eval() ends")
    x = call.x
    scale, shift, mean, variance = (
        value.reshape(value.shape + (1,) * (len(x.shape) - 1 - value.ndim))
        for value in map(call.constant, range(1, 5))
    )
    factor = scale / np.sqrt(variance + call.get("epsilon", 1e-5))
    return call.builder.affine(x, factor, shift - factor * mean)


@operator("Imputer")
def imputer(call: Call) -> Traced:
    """The data hold no NaN, so there is nothing to fill in."""
    if not np.isnan(call.get("replaced_value_float", 0.0)):
        raise ValueError("it replaces a number, so the model jumps there")
    return call.x


@operator("Scaler")
def scaler(call: Call) -> Traced:
    scale = np.array(call.get("scale", 1.0))
    return call.builder.affine(call.x, scale, -scale * np.array(call.get("offset", 0.0)))
