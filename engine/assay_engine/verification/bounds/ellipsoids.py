"""How far each block can move per unit of L2 distance between two inputs, whatever the inputs.

This is ECLipsE-Fast, extended to convolutions and skip connections. The partial sums of all unfinished
blocks lie together in an ellipsoid {G^½·u : ‖u‖ ≤ 1}. A linear map M takes G to M·G·Mᴴ.
Images are laid on a torus with a margin of zeros, where convolutions are circular and G splits into one small
matrix a frequency. Zeroing the margin again is a slope of 0, so the activation's slope range covers it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from assay_engine.verification.lipschitz.circular import CircularConv
from assay_engine.verification.lipschitz.norms import ROUND_UP, SMALLEST_BOUND, top_eigenvalue
from assay_engine.verification.program.activations import Pool, slope_range
from assay_engine.verification.program.operators import Convolution, Matrix, Operator, Sparse
from assay_engine.verification.program.program import Block, Program

_WORK = 2e9
"""Frequencies × channels³ above which a block is bounded by the product of norms instead."""

_INFLATION = 1.35
"""The multiplier of an activation, over the least that is valid."""


@dataclass(frozen=True, eq=False)
class Gain:
    """A pre-activation moves by d with Σ (d_i / axes_i)² ≤ 1 and |d_i| ≤ reach_i. Both (neurons, 1)."""

    axes: Tensor
    reach: Tensor


class _Ellipsoid(NamedTuple):
    gram: Tensor
    """(torus height, torus width, channels, channels), the members' channels end to end."""
    members: list[int]


def gains(program: Program) -> tuple[list[Gain], Tensor]:
    """Every block's gain, and a matrix G such that c·logits is √(cᵀGc)-Lipschitz."""
    found: list[Gain] = []
    radii: list[float] = []
    state: _Ellipsoid | None = None
    for position, block in enumerate(program.blocks):
        size, channels = block.grid.size, block.grid.channels
        low, high = _slopes(block)
        if state is None:
            radius = sum(_term_radius(program, at, op, radii) for at, op in block.terms) if position else 1.0
            radius = max(radius, SMALLEST_BOUND)
            axes = reach = torch.full((channels,), radius, dtype=torch.float64)
        else:
            own = state.gram[..., :channels, :channels]
            radius = math.sqrt(top_eigenvalue(own))
            axes, reach = _enclosing(own, radius)
        found.append(Gain(axes.repeat(size // channels)[:, None], reach.repeat(size // channels)[:, None]))
        radii.append(max(radius * max(-low, high), SMALLEST_BOUND))
        if position == len(program.blocks) - 1:
            break
        if any(_circular(program, position, operator) for _, operator in _readers(program, position)):
            # An ellipsoid round the padded image would count its borders twice.
            state = None
        elif state is not None and SMALLEST_BOUND < radius < 1e100 and not isinstance(block.activation, Pool):
            low = min(low, 0.0) if state.gram.shape[:2] != block.grid[:2] else low
            state = _advance(program, position, _activated(state, axes, low, high))
        else:
            state = _restart(program, position, radii[-1])
    return found, axes.square().diag() if state is None else state.gram.real.mean((0, 1)) * ROUND_UP


def _term_radius(program: Program, at: int, operator: Operator, radii: list[float]) -> float:
    """How far the operator's image of block `at` can move, given the `radii` of the blocks' outputs."""
    radius = operator.norm * radii[at]
    if found := _circular(program, at, operator):
        conv, rows = found
        source, padding = program.blocks[at].terms[0]
        assert isinstance(padding, Sparse)
        unpadded = replace(padding, matrix=padding.matrix[rows.flatten().numpy()])
        radius = min(radius, conv.norm() * unpadded.norm * radii[source])
    return radius


def _circular(program: Program, at: int, reader: Operator) -> tuple[CircularConv, Tensor] | None:
    """The reader as a circular convolution, if block `at` is its padding; and the neurons of one period."""
    block = program.blocks[at]
    if not isinstance(reader, Convolution) or block.activation or len(block.terms) != 1:
        return None
    if not isinstance(padding := block.terms[0][1], Sparse):
        return None
    # Equal rows have equal products with any vector. A period that these suggest is then checked exactly.
    products = padding.matrix @ np.random.default_rng(0).random(padding.source.size)
    conv = CircularConv.of(reader.layer, torch.from_numpy(products).view(block.grid).permute(2, 0, 1))
    if conv is None:
        return None
    rows = conv.unpadded(torch.arange(block.grid.size).view(block.grid).permute(2, 0, 1))
    down, across = (torch.arange(block.grid[axis]) % rows.shape[axis + 1] for axis in (0, 1))
    repeated = rows[:, down][:, :, across].permute(1, 2, 0).flatten().numpy()
    return None if (padding.matrix[repeated] - padding.matrix).count_nonzero() else (conv, rows)


def _slopes(block: Block) -> tuple[float, float]:
    """A pool is not elementwise: its slopes only bound its norm."""
    if isinstance(block.activation, Pool):
        return 0.0, block.activation.members**-0.5
    return slope_range(block.activation) if block.activation else (1.0, 1.0)


def _enclosing(gram: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """The axes of an enclosing ellipsoid that is aligned with the channels, and each channel's reach."""
    variance = gram.diagonal(dim1=2, dim2=3).real.mean((0, 1)) + 1e-12 * radius * radius
    scale = variance.clamp(min=1e-200) ** 0.25
    return scale * math.sqrt(top_eigenvalue(gram / scale / scale[:, None])), variance.sqrt() * ROUND_UP


def _activated(state: _Ellipsoid, axes: Tensor, low: float, high: float) -> _Ellipsoid:
    """Put the first member through a function whose slopes lie in [low, high].

    Its output moves by m·d + r·e with |e_i| ≤ |d_i|, where m ± r are the slopes. For a diagonal S above
    d's own block G_dd, adding Σ (e_i² − d_i²) / S_i ≤ 0 to the ellipsoid's inequality leaves an ellipsoid in
    which e has matrix S and the rest G + G_·d (S − G_dd)⁻¹ G_d·.
    """
    gram, own = state.gram, len(axes)
    if low == high == 1:
        return state
    multiplier = (_INFLATION * axes.square()).diag()
    root = torch.linalg.cholesky(multiplier - gram[..., :own, :own])
    half = torch.linalg.solve_triangular(root, gram[..., :own, :], upper=False)
    gram = (gram + half.mH @ half) * ROUND_UP
    gram[..., :own, :] *= (low + high) / 2
    gram[..., :own] *= (low + high) / 2
    gram[..., :own, :own] += ((high - low) / 2) ** 2 * multiplier
    return state._replace(gram=gram)


def _restart(program: Program, position: int, radius: float) -> _Ellipsoid | None:
    """Start again from a ball round this block's output, unless an earlier block is still to be read."""
    later = program.blocks[position + 1 :]
    channels = program.blocks[position].grid.channels
    if any(at < position for block in later for at, _ in block.terms):
        return None
    (reader, operator), *others = _readers(program, position)
    if isinstance(operator, Matrix) and not others and len(operator.weight) ** 3 <= _WORK:
        return _Ellipsoid((operator.weight @ operator.weight.T * (radius * radius))[None, None], [reader])
    torus = _torus(program, position)
    if math.prod(torus) * channels**3 > _WORK or not math.isfinite(radius * radius):
        return None
    gram = torch.eye(channels, dtype=torch.float64) * radius**2
    return _advance(program, position, _Ellipsoid(gram.expand(*torus, -1, -1), [position]))


def _readers(program: Program, position: int) -> list[tuple[int, Operator]]:
    return [(to, op) for to, block in enumerate(program.blocks) for at, op in block.terms if at == position]


def _torus(program: Program, position: int) -> list[int]:
    """The smallest torus at this block that holds the convolutions after it and that their strides divide."""
    sizes = []
    for axis in (0, 1):
        scales, least = {position: 1}, program.blocks[position].grid[axis]
        for later, block in enumerate(program.blocks[position + 1 :], position + 1):
            for at, operator in block.terms:
                if at in scales and isinstance(operator, Convolution):
                    scales[later] = scales[at] * operator.layer.stride[axis]
                    least = max(least, scales[at] * _least_torus(operator, axis))
        step = math.lcm(*scales.values())
        sizes.append(-(-least // step) * step)
    return sizes


def _least_torus(operator: Convolution, axis: int) -> int:
    """The size at which no padding wraps round into the image and no two outputs share a place."""
    stride, padding, outputs = operator.layer.stride[axis], operator.padding[axis], operator.target[axis]
    last_read = stride * (outputs - 1) + operator.extent[axis] - padding
    return max(operator.source[axis] + padding, last_read, stride * outputs)


def _advance(program: Program, position: int, state: _Ellipsoid) -> _Ellipsoid | None:
    """Add the first member, now an output, to its readers' sums, if that splits by frequency."""
    blocks, torus, waiting = program.blocks, state.gram.shape[:2], state.members[1:]
    reads = _readers(program, position)
    members = sorted({*waiting, *(to for to, _ in reads)})
    ends = torch.tensor([0] + [blocks[at].grid.channels for at in members]).cumsum(0).tolist()
    places = {at: slice(start, end) for at, start, end in zip(members, ends, ends[1:], strict=False)}
    strides = {_stride(operator, torus) for _, operator in reads}
    if len(strides) > 1 or (stride := strides.pop()) is None or (waiting and stride != (1, 1)):
        return None
    flattens = all(isinstance(operator, Matrix) for _, operator in reads)
    if ends[-1] ** 3 * (1 if flattens else math.prod(torus)) > _WORK:
        return None
    dtype = torch.float64 if torus == (1, 1) else torch.complex128
    symbol = torch.zeros(*torus, ends[-1], state.gram.shape[-1], dtype=dtype)
    start = own = blocks[position].grid.channels
    for to, operator in reads:
        part = _symbol(operator, blocks[position], torus)
        symbol[..., places[to], :own] += part if part.dtype == dtype or dtype.is_complex else part.real
    for at in waiting:
        count = blocks[at].grid.channels
        symbol[..., places[at], start : start + count] = torch.eye(count)
        start += count
    # A stride folds together the frequencies that it can no longer tell apart.
    halves = [
        half.unflatten(1, (stride[1], -1)).unflatten(0, (stride[0], -1)).permute(1, 3, 4, 0, 2, 5).flatten(3)
        for half in (symbol @ state.gram.to(dtype), symbol)
    ]
    gram = halves[0] @ halves[1].mH / math.prod(stride)
    return _Ellipsoid(gram.real if gram.shape[:2] == (1, 1) else gram, members)


def _stride(operator: Operator, torus: torch.Size) -> tuple[int, int] | None:
    """By how much the operator shrinks the torus, if it is circular on it. A matrix leaves one point."""
    if isinstance(operator, Matrix):
        return torus[0], torus[1]
    if isinstance(operator, Sparse):
        return (1, 1) if operator.is_identity else None
    stride = operator.layer.stride
    fits = all(
        torus[axis] >= _least_torus(operator, axis) and not torus[axis] % stride[axis] for axis in (0, 1)
    )
    return stride if fits else None


def _symbol(operator: Operator, source: Block, torus: torch.Size) -> Tensor:
    """The operator's matrix at each frequency, (torus height, torus width, out, in)."""
    if isinstance(operator, Sparse):
        return torch.eye(source.grid.channels, dtype=torch.float64)
    if isinstance(operator, Matrix):
        kernel, padding = operator.weight.reshape(-1, *source.grid).permute(1, 2, 0, 3), (0, 0)
    else:
        kernel, padding = operator.kernel_of(operator.layer).permute(2, 3, 0, 1), operator.padding
    if torus == (1, 1):
        return kernel
    spectrum = kernel.to(torch.complex128)
    for axis in (0, 1):
        turns = torch.outer(torch.arange(torus[axis]), torch.arange(kernel.shape[axis]) - padding[axis])
        waves = torch.exp(2j * math.pi / torus[axis] * turns.double())
        spectrum = torch.tensordot(waves, spectrum, ([1], [axis])).movedim(0, axis)
    return spectrum
