"""Operators that have no bound here, but can be run and attacked."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from torch import Tensor

from assay_engine.models.network.operators.call import INTEGER_TYPES, Call, check_type, operator
from assay_engine.models.network.operators.linear import reduced_axes
from assay_engine.models.network.operators.movement import straight_through
from assay_engine.models.network.tracing import Array, Traced, Value

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Exp": torch.exp, "Expm1": torch.expm1, "Log1p": torch.log1p,
    "Log": torch.log, "Sqrt": torch.sqrt, "Reciprocal": torch.reciprocal,
    "Sin": torch.sin, "Cos": torch.cos, "Tan": torch.tan, "Asin": torch.asin, "Acos": torch.acos,
    "Atan": torch.atan, "Sinh": torch.sinh, "Cosh": torch.cosh, "Asinh": torch.asinh, "Acosh": torch.acosh,
    "Atanh": torch.atanh, "Greater": torch.gt, "GreaterOrEqual": torch.ge, "Less": torch.lt,
    "LessOrEqual": torch.le, "Equal": torch.eq, "And": torch.logical_and, "Or": torch.logical_or,
    "Xor": torch.logical_xor, "Not": torch.logical_not, "IsNaN": torch.isnan,
}  # fmt: skip
PREDICATES = (
    "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "And", "Or", "Xor", "Not", "IsNaN", "IsInf",
)  # fmt: skip
STEP_FUNCTIONS = {"Round": torch.round, "Floor": torch.floor, "Ceil": torch.ceil, "Sign": torch.sign}
REDUCTIONS: dict[str, Callable[[Tensor, tuple[int, ...], bool], Tensor]] = {
    "ReduceL1": lambda x, axes, keep: x.abs().sum(axes, keep),
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: x.square().sum(axes, keep),
    "ReduceLogSum": lambda x, axes, keep: x.sum(axes, keep).log(),
    "ReduceLogSumExp": torch.logsumexp,
}


@operator(*FUNCTIONS)
def function(call: Call) -> Traced:
    return call.opaque(FUNCTIONS[call.op])


@operator("IsInf")
def is_infinite(call: Call) -> Traced:
    above, below = bool(call.get("detect_positive", 1)), bool(call.get("detect_negative", 1))
    return call.opaque(lambda x: (x.isposinf() & above) | (x.isneginf() & below))


@operator(*STEP_FUNCTIONS)
def staircase(call: Call) -> Traced:
    step = STEP_FUNCTIONS[call.op]
    return call.opaque(lambda x: straight_through(step(x), x))


@operator(*REDUCTIONS)
def reduction(call: Call) -> Traced:
    apply, axes, keep = REDUCTIONS[call.op], reduced_axes(call), bool(call.get("keepdims", 1))
    if not axes:
        # To torch, no axes means all of them.
        return call.opaque(lambda x: apply(x[None], (0,), False), [call.x])
    return call.opaque(lambda x: apply(x, axes, keep), [call.x])


@operator("ThresholdedRelu", "Binarizer")
def threshold(call: Call) -> Traced:
    if call.op == "Binarizer":
        level = call.get("threshold", 0.0)
        return call.opaque(lambda x: straight_through((x > level).to(x.dtype), x))
    level = call.get("alpha", 1.0)
    return call.opaque(lambda x: x * (x > level))


def softmax_axes(call: Call) -> range:
    """Before opset 13, a softmax runs over every axis from its own on."""
    rank = len(call.x.shape)
    axis = call.get("axis", -1 if call.opset >= 13 else 1) % rank
    return range(axis, axis + 1 if call.opset >= 13 else rank)


@operator("Softmax", "LogSoftmax")
def softmax(call: Call) -> Traced:
    axes, apply = softmax_axes(call), torch.softmax if call.op == "Softmax" else torch.log_softmax
    return call.opaque(lambda x: apply(x.flatten(axes[0], axes[-1]), axes[0]).reshape(x.shape))


@operator("LayerNormalization", "RMSNormalization")
def layer_norm(call: Call) -> list[Traced]:
    shape, epsilon = call.given[0].shape[call.get("axis", -1) :], call.get("epsilon", 1e-5)
    normalise = F.layer_norm if call.op == "LayerNormalization" else F.rms_norm

    def apply(x: Tensor, scale: Tensor, shift: Tensor | float = 0.0) -> Tensor:
        return normalise(x, shape, eps=epsilon) * scale + shift

    return [call.opaque(apply)]


@operator("InstanceNormalization", "GroupNormalization")
def group_norm(call: Call) -> Traced:
    shape, epsilon = call.x.shape, call.get("epsilon", 1e-5)
    groups = call.get("num_groups", shape[1])
    size = math.prod(shape[1:]) // groups

    def apply(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        normal = F.layer_norm(x.reshape(shape[0], groups, size), (size,), eps=epsilon)
        return (normal.reshape(shape[0], len(scale), -1) * scale[:, None] + shift[:, None]).reshape(shape)

    return call.opaque(apply)


@operator("LpNormalization", "Normalizer")
def unit_length(call: Call) -> Traced:
    if call.op == "Normalizer" and call.get("norm", "MAX") == "MAX":
        # The largest value, not the largest magnitude.
        return call.opaque(lambda x: x / torch.where((top := x.amax(-1, keepdim=True)) == 0, 1, top))
    order = 1 if call.get("norm") == "L1" else call.get("p", 2)
    axis = call.get("axis", -1)
    return call.opaque(lambda x: F.normalize(x, order, axis, eps=1e-30))


@operator("LRN")
def local_response_norm(call: Call) -> Traced:
    if call.get("size") % 2 == 0:
        raise ValueError("its size must be odd")
    settings = call.get("size"), call.get("alpha", 1e-4), call.get("beta", 0.75), call.get("bias", 1.0)
    return call.opaque(lambda x: F.local_response_norm(x, *settings))


@operator("Einsum")
def einsum(call: Call) -> Traced:
    equation = call.get("equation")
    return call.opaque(lambda *operands: torch.einsum(equation, *operands))


@operator("Attention")
def attention(call: Call) -> list[Traced]:
    if any(operand is not None for operand in call.operands[4:]):
        raise ValueError("its cache of past keys and values is not supported")
    operands, cap = call.given, call.get("softcap")
    packed, boolean = len(operands[0].shape) == 3, len(operands) == 4 and _is_boolean(call, 3)

    def apply(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        if packed:
            query = query.unflatten(2, (call.get("q_num_heads"), -1)).transpose(1, 2)
            key, value = (
                x.unflatten(2, (call.get("kv_num_heads"), -1)).transpose(1, 2) for x in (key, value)
            )
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
        scores = query @ key.mT * (call.get("scale") or query.shape[-1] ** -0.5)
        scores = cap * (scores / cap).tanh() if cap else scores
        if mask is not None:
            mask = torch.where(mask != 0, 0, -torch.inf).to(scores.dtype) if boolean else mask
            scores = scores + mask
        if call.get("is_causal"):
            later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
            scores = scores.masked_fill(later, -torch.inf)
        # A query that may see no key gives zeros.
        blind = scores.isneginf().all(-1, keepdim=True)
        result: Tensor = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0) @ value
        return result.transpose(1, 2).flatten(2) if packed else result

    return [call.opaque(apply, operands)]


def _is_boolean(call: Call, place: int) -> bool:
    """Traced values carry no type, so follow the operand back to the operator that settles it."""
    while isinstance(operand := call.operands[place], Traced):
        maker = call.makers.get(call.node.input[place])
        if maker is None or maker.op == "If":
            return False
        if maker.op in PREDICATES or maker.op == "Cast":
            return maker.op != "Cast" or maker.get("to") == TensorProto.BOOL
        call, place = maker, int(maker.op in ("Where", "CastLike"))
    return operand is not None and operand.dtype == bool


def _along(call: Call, values: Array) -> Array:
    """A quantiser's constant for each channel or block, shaped to broadcast."""
    if values.size == 1:
        return values.reshape(())
    shape = call.x.shape
    axis = call.get("axis", 1) % len(shape)
    if block := call.get("block_size"):
        return np.asarray(values.take(np.arange(shape[axis]) // block, axis))
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis))


@operator("QuantizeLinear")
def quantise(call: Call) -> Traced:
    stated = call.get("output_dtype") or TensorProto.UINT8
    given = call.operands[2] if len(call.operands) > 2 else None
    zero = given if isinstance(given, np.ndarray) else np.zeros((), helper.tensor_dtype_to_np_dtype(stated))
    check_type(helper.np_dtype_to_tensor_dtype(zero.dtype), INTEGER_TYPES)
    levels = np.iinfo(zero.dtype)
    operands: list[Value] = [call.x, _along(call, call.constant(1)), _along(call, zero)]
    return call.opaque(
        lambda x, scale, offset: (straight_through((x / scale).round(), x / scale) + offset).clamp(
            levels.min, levels.max
        ),
        operands,
    )


@operator("DequantizeLinear")
def dequantise(call: Call) -> Traced:
    scale = _along(call, call.constant(1))
    return call.builder.affine(call.x, scale, -scale * _along(call, call.constant(2, np.zeros(()))))
