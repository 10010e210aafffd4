"""Resizing. Interpolation is one constant matrix along each axis, so it has bounds like any linear layer."""

from dataclasses import dataclass

import numpy as np

from assay_engine.models.network.operators.call import Call, operator
from assay_engine.models.network.operators.linear import times_matrix
from assay_engine.models.network.operators.movement import move
from assay_engine.models.network.tracing import Array, Traced

# Before it, the operands are the input and the scales, and coordinates are asymmetric.
COORDINATE_MODES_OPSET = 11


@dataclass(frozen=True)
class Axis:
    position: int
    before: int
    after: int
    scale: float
    """Not always `after / before`: a size that follows from a scale is rounded."""
    start: float
    end: float
    """The part that is cropped, as shares of the axis."""


@operator("Resize", "Upsample")
def resize(call: Call) -> Traced:
    x, builder = call.x, call.builder
    crops = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if call.get("mode", "nearest") == "nearest":
        if crops:
            raise ValueError("its mode nearest is not supported with tf_crop_and_resize")
        sizes = _sizes(call)
        return move(call, {0}, [*call.operands[:3], sizes] if len(sizes) else None)[0]
    inside = np.ones((1,) * len(x.shape), bool)
    axes = _axes(call)
    # onnxruntime then copies an axis whose size stays, where the standard resamples it.
    copies = crops or call.get("antialias") or all(axis.after == axis.before for axis in axes)
    for axis in axes:
        if (axis.after, axis.scale, axis.start, axis.end) == (axis.before, 1, 0, 1):
            continue
        builder.check_size((axis.before, axis.after))
        centres = _centres(call, axis)
        weights = _weights(call, axis, centres)
        if copies and axis.after == axis.before and not np.allclose(weights, np.eye(axis.before)):
            raise ValueError("runtimes disagree on scales or a roi that leave the size of an axis as it is")
        last = x.picking(np.moveaxis(x.index, axis.position, -1))
        last = times_matrix(builder, last, weights.T)
        x = last.picking(np.moveaxis(last.index, -1, axis.position))
        if crops:
            within = (centres >= 0) & (centres <= axis.before - 1)
            inside = inside & within.reshape(-1, *[1] * (len(x.shape) - 1 - axis.position))
    if inside.all():
        return x
    return builder.affine(x, inside, np.where(inside, 0.0, call.get("extrapolation_value", 0.0)))


def _positions(call: Call) -> list[int]:
    every = range(len(call.x.shape))
    return [every[axis] for axis in call.get("axes", every)]


def _sizes(call: Call) -> Array:
    """The sizes asked for, if any. A batch size that the file wrote into them becomes the traced one."""
    sizes, batch = np.array(call.constant(3, []), np.int64), call.x.shape[0]
    if len(sizes) and _positions(call)[0] == 0 and sizes[0] == batch * call.batch:
        sizes[0] = batch
    return sizes


def _axes(call: Call) -> list[Axis]:
    positions, sizes = _positions(call), _sizes(call)
    before = np.array(call.x.shape)[positions]
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if not len(sizes):
        place = 2 if call.opset >= COORDINATE_MODES_OPSET else 1
        scales = np.array(call.constant(place, call.get("scales", [])))
        # In float32, as the file's scales are: 10 × 0.7 is 7 there, and just below it in float64.
        sizes = np.floor(scales.astype(np.float32) * before.astype(np.float32))
    elif policy == "stretch":
        scales = sizes / before
    else:
        scales = np.full(len(before), (min if policy == "not_larger" else max)(sizes / before))
        sizes = np.floor(scales * before + 0.5)
    if sizes.min() < 1:
        raise ValueError("its output would be empty")
    crops = call.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    starts, ends = call.constant(1, np.zeros(0)).reshape(2, -1) if crops else np.indices((2, len(before)))[0]
    return [
        Axis(position, int(old), int(new), float(scale), float(start), float(end))
        for position, old, new, scale, start, end in zip(
            positions, before, sizes, scales, starts, ends, strict=True
        )
    ]


def _centres(call: Call, axis: Axis) -> Array:
    """Where each output lies, in the input's coordinates."""
    usual = "half_pixel" if call.opset >= COORDINATE_MODES_OPSET else "asymmetric"
    outputs, last = np.arange(axis.after), axis.before - 1
    half_pixel: Array = (outputs + 0.5) / axis.scale - 0.5
    match call.get("coordinate_transformation_mode", usual):
        case "asymmetric":
            return outputs / axis.scale
        case "tf_half_pixel_for_nn":
            return half_pixel + 0.5
        case "half_pixel_symmetric":
            return half_pixel + (axis.before - axis.after / axis.scale) / 2
        case "pytorch_half_pixel" if axis.after == 1:
            return np.zeros(1)
        case "align_corners":
            return np.linspace(0, last, axis.after)
        case "tf_crop_and_resize" if axis.after == 1:
            return np.array([(axis.start + axis.end) / 2 * last])
        case "tf_crop_and_resize":
            return np.linspace(axis.start * last, axis.end * last, axis.after)
    return half_pixel


def _weights(call: Call, axis: Axis, centres: Array) -> Array:
    """Each input's weight in each output, (after, before). Beyond its ends the input repeats them."""
    cubic = call.get("mode") == "cubic"
    # Antialiasing stretches the filter by as much as the axis shrinks.
    stretch = max(1.0, 1 / axis.scale) if call.get("antialias") else 1.0
    reach = int(np.ceil(stretch * (2 if cubic else 1)))
    taps = np.floor(centres).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - centres[:, None]) / stretch
    weights = _cubic(distance, call.get("cubic_coeff_a", -0.75)) if cubic else (1 - distance).clip(min=0)
    nearest = taps.clip(0, axis.before - 1)
    if call.get("exclude_outside"):
        kept = weights * (taps == nearest)
        weights = np.where(kept.any(axis=1, keepdims=True), kept, weights)
    matrix = np.zeros((axis.after, axis.before))
    np.add.at(matrix, (np.arange(axis.after)[:, None], nearest), weights / weights.sum(axis=1, keepdims=True))
    return matrix


def _cubic(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0.0))
