"""The attributes that each translation understands. Any other is refused, since it may change the result."""

from collections.abc import Collection
from functools import cache
from typing import Any

import onnx
from onnx import helper

from assay_engine.models.network.operators.call import Call

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_RECURRENT = "activation_alpha activation_beta activations direction hidden_size"
# Some are listed because they cannot matter: they concern training (momentum, seed), intermediate precision
# (stash_type, precision), or an output or a type that is refused (storage_order, saturate).
_UNDERSTOOD = {
    "Attention": "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon momentum spatial training_mode",
    "Binarizer": "threshold",
    "Cast": "round_mode saturate to",
    "CastLike": "round_mode saturate",
    "Celu Elu LeakyRelu Swish ThresholdedRelu": "alpha",
    "Clip": "max min",
    "Compress Concat Flatten Gather GatherElements LogSoftmax ScatterElements Softmax": "axis",
    "Conv": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} group output_padding output_shape",
    "DepthToSpace SpaceToDepth": "blocksize mode",
    "DequantizeLinear": "axis block_size output_dtype",
    "Dropout": "ratio seed",
    "Einsum": "equation",
    "GatherND": "batch_dims",
    "Gelu": "approximate",
    "Gemm": "alpha beta transA transB",
    "GroupNormalization": "epsilon num_groups stash_type",
    "GRU": f"{_RECURRENT} linear_before_reset",
    "HardSigmoid": "alpha beta",
    "Imputer": "imputed_value_floats replaced_value_float",
    "InstanceNormalization": "epsilon",
    "IsInf": "detect_negative detect_positive",
    "LayerNormalization RMSNormalization": "axis epsilon stash_type",
    "LinearClassifier": "classlabels_ints classlabels_strings coefficients intercepts multi_class "
    "post_transform",
    "LpNormalization": "axis p",
    "LRN": "alpha beta bias size",
    "LSTM RNN": _RECURRENT,
    "MaxPool": f"{_WINDOW} ceil_mode storage_order",
    "Normalizer": "norm",
    "Pad": "mode pads value",
    "QuantizeLinear": "axis block_size output_dtype precision saturate",
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum "
    "ReduceSumSquare": "axes keepdims noop_with_empty_axes",
    "Reshape": "allowzero",
    "Resize": "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
    "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
    "ReverseSequence": "batch_axis time_axis",
    "Scaler": "offset scale",
    "Selu": "alpha gamma",
    "Shape": "end start",
    "Slice": "axes ends starts",
    "Split": "axis num_outputs split",
    "Squeeze Unsqueeze": "axes",
    "TopK": "axis k largest sorted",
    "Transpose": "perm",
    "Upsample": "mode scales",
}
UNDERSTOOD = {op: names.split() for ops, names in _UNDERSTOOD.items() for op in ops.split()}
# The values understood of each attribute that chooses among cases.
CHOICES: dict[str, Collection[Any]] = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "coordinate_transformation_mode": (
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "align_corners",
        "asymmetric", "tf_crop_and_resize",
    ),
    "direction": ("forward", "reverse", "bidirectional"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "norm": ("L1", "L2", "MAX"),
    "p": (1, 2),
    "post_transform": ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"),
    **dict.fromkeys(
        (
            "allowzero", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "is_causal",
            "keepdims", "largest", "noop_with_empty_axes",
        ),
        (0, 1),
    ),
}  # fmt: skip
MODES: dict[str, Collection[Any]] = {
    "DepthToSpace": ("DCR", "CRD"),
    "SpaceToDepth": ("DCR", "CRD"),
    "Pad": ("constant", "reflect", "edge", "wrap", "symmetric"),
    "Resize": ("nearest", "linear", "cubic"),
    "Upsample": ("nearest", "linear"),
}


def check_attributes(call: Call) -> None:
    """An attribute that the translation does not read may only have the standard's default value."""
    for name, value in call.attributes.items():
        if name in UNDERSTOOD.get(call.op, ()):
            choices = MODES[call.op] if name == "mode" else CHOICES.get(name)
            supported = choices is None or value in choices
        else:
            defaults = _defaults(call.op)
            supported = name in defaults and value == defaults[name]
        if not supported:
            raise ValueError(f"its attribute {name[:80]} = {value!r:.80} is not supported")


@cache
def _defaults(op: str) -> dict[str, Any]:
    domain = "" if onnx.defs.has(op) else "ai.onnx.ml"
    declared = onnx.defs.get_schema(op, domain=domain).attributes if onnx.defs.has(op, domain) else {}
    values = {
        name: helper.get_attribute_value(attribute.default_value)
        for name, attribute in declared.items()
        if attribute.default_value.type
    }
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
