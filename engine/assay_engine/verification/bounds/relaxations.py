"""Linear relaxations: a lower and an upper linear bound on an activation over an interval.

Everything is a deviation from the clean example: with pre-activation z, the input moves by d in [low, high]
and the output by f(z + d) − f(z). A slope may be chosen by any rule, as its offset is then made to fit.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.models.network.layers import Activation, PRelu
from assay_engine.verification.program.activations import Nonlinearity, Pool, Relu, properties, slope_range

_SAMPLES = 17


class Lines(NamedTuple):
    """`slope·d + offset ≤ f(z + d) − f(z) ≤ (slope + extra_slope)·d + offset + extra_offset`."""

    slope: Tensor
    offset: Tensor
    extra_slope: Tensor
    extra_offset: Tensor


def relax(activation: Nonlinearity, z: Tensor, low: Tensor, high: Tensor) -> Lines:
    if isinstance(activation, Pool):
        return _max_pool(activation, z, low, high)
    if isinstance(activation, PRelu):
        lines = _relu(z, z + low, z + high)
        return lines if isinstance(activation, Relu) else _leaky_relu(lines, activation.slope)
    bound = _s_shaped if activation.kind in ("sigmoid", "tanh") else _sampled
    (slope, least), (upper_slope, most) = bound(activation, z + low, z + high)
    offset = least + slope * z - activation.forward(z)
    return Lines(slope, offset, upper_slope - slope, most - least + (upper_slope - slope) * z)


def output_range(activation: Nonlinearity, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the most of f over [low, high], which here are values, not deviations."""
    if isinstance(activation, Pool | Relu) or (
        isinstance(activation, Activation) and slope_range(activation)[0] >= 0
    ):
        return activation.forward(low), activation.forward(high)
    if isinstance(activation, Activation):
        return _extremes(activation, torch.zeros_like(low), low, high)
    ends = activation.forward(low), activation.forward(high)
    middle = activation.forward(torch.zeros_like(low).clamp(low, high))
    return torch.minimum(torch.minimum(*ends), middle), torch.maximum(torch.maximum(*ends), middle)


def _relu(z: Tensor, low: Tensor, high: Tensor) -> Lines:
    """Above relu is its chord, and below it the nearer of 0 and p."""
    below, above = (-low).relu_(), high.relu()
    tangent = (above > below).to(z.dtype)
    chord = above / (above + below).clamp_(min=torch.finfo(z.dtype).tiny)
    at_z = tangent * z
    return Lines(tangent, at_z - z.relu(), chord - tangent, below.add_(z).mul_(chord).sub_(at_z))


def _leaky_relu(lines: Lines, leak: Tensor) -> Lines:
    """From relu's lines, those of leak·p + (1 − leak)·relu(p). They change places where 1 − leak < 0."""
    share = 1 - leak
    flipped = share.clamp(max=0)
    return Lines(
        leak + share * lines.slope + flipped * lines.extra_slope,
        share * lines.offset + flipped * lines.extra_offset,
        share.abs() * lines.extra_slope,
        share.abs() * lines.extra_offset,
    )


def _max_pool(pool: Pool, *values: Tensor) -> Lines:
    """Below a maximum is any mean of its members. Above is the chord of max(highest member, the rest)."""
    z, low, high = map(pool.windows, values)
    clean, middle = z.amax(1, keepdim=True), z + (low + high) / 2
    slope = (middle == middle.amax(1, keepdim=True)).to(z.dtype)
    slope /= slope.sum(1, keepdim=True)
    top, leader = (z + high).max(1, keepdim=True)
    bottom = (z + low).gather(1, leader)
    floor = torch.maximum(bottom, (z + high).scatter(1, leader, -torch.inf).amax(1, keepdim=True))
    chord = (top - floor) / (top - bottom).clamp(min=torch.finfo(z.dtype).tiny)
    upper_slope, upper_offset = (
        torch.zeros_like(z).scatter_(1, leader, value)
        for value in (chord, floor - chord * low.gather(1, leader) - clean)
    )
    offset = slope * (z - clean)
    return Lines(
        *(part.flatten(0, 2) for part in (slope, offset, upper_slope - slope, upper_offset - offset))
    )


_Line = tuple[Tensor, Tensor]


def _s_shaped(activation: Activation, low: Tensor, high: Tensor) -> tuple[_Line, _Line]:
    """tanh is odd, and sigmoid(p) = (1 + tanh(p/2)) / 2."""
    scale, shift = (0.5, 0.5) if activation.kind == "sigmoid" else (1.0, 0.0)
    slope, offset = _above_tanh(-high * scale, -low * scale)
    upper_slope, upper_offset = _above_tanh(low * scale, high * scale)
    return (slope * scale**2, shift - offset * scale), (upper_slope * scale**2, shift + upper_offset * scale)


def _above_tanh(low: Tensor, high: Tensor) -> _Line:
    """The line of least area: the tangent at the middle, or else the steepest line from the left end.

    tanh(p) − a·p has its only interior maximum where p ≥ 0 and tanh′(p) = a, so three points fix the offset.
    """

    def touch(slope: Tensor) -> Tensor:
        return slope.clamp(1e-300, 1).rsqrt().acosh().clamp(low, high)

    point, start, middle = high, low.tanh(), (low + high) / 2
    for _ in range(4):
        slope = (point.tanh() - start) / (point - low).clamp(min=1e-12)
        point = torch.where(high > 0, touch(slope), high)
    slope = torch.where((point <= middle) | (low >= 0), 1 - middle.tanh().square(), slope)
    heights = [p.tanh() - slope * p for p in (low, high, touch(slope))]
    return slope, torch.stack(heights).amax(0)


def _sampled(activation: Activation, low: Tensor, high: Tensor) -> tuple[_Line, _Line]:
    slope = (activation.forward(high) - activation.forward(low)) / (high - low).clamp(min=1e-12)
    least, most = _extremes(activation, slope, low, high)
    return (slope, least), (slope, most)


def _extremes(activation: Activation, slope: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Bounds on f(p) − slope·p. Between samples h apart, with no kink, a chord errs by h²·max|f″| / 8."""
    step = (high - low) / (_SAMPLES - 1)
    known = properties(activation)
    points = [low + i * step for i in range(_SAMPLES)]
    points += [torch.full_like(low, kink).clamp(low, high) for kink in known.kinks]
    least, most = torch.stack([activation.forward(p) - slope * p for p in points]).aminmax(dim=0)
    error = step.square() * (known.curvature / 8)
    return least - error, most + error
