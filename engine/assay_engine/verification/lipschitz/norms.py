"""Upper bounds on the spectral norms of matrices and convolutions, in float64."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.models.network.layers import Conv, Dense, MaxPool, Pair, Shape

Periods = tuple[int | None, int | None]
"""After how many rows and columns an input repeats, if it does."""

ROUND_UP = 1 + 1e-9
"""Covers float64 rounding in a Gram matrix and its eigenvalues, about 1e-16 times the dimension."""

SMALLEST_BOUND = 1e-100
"""Bounds are raised to this, so that their squares cannot underflow to zero."""

_CONVOLUTION_WORK = 5e8
"""Frequencies × channels³ spent on one convolution (about a second) before its grid is coarsened."""

_MATRIX_WORK = 1e10
"""The rows × columns × the fewer of the two at which a matrix's norm takes about a second."""


def top_eigenvalue(gram: Tensor) -> float:
    """An upper bound on the eigenvalues of a batch of Hermitian matrices, infinite if an entry is."""
    if not math.isfinite(gram.abs().sum()):
        return math.inf
    return max(1e-280, float(torch.linalg.eigvalsh(gram).max())) * ROUND_UP


def smaller_gram(matrix: Tensor) -> Tensor:
    return matrix @ matrix.mH if matrix.shape[-2] <= matrix.shape[-1] else matrix.mH @ matrix


def matrix_norm(matrix: Tensor) -> float:
    """The largest singular value, by a full eigendecomposition: power iteration would give a lower bound."""
    return math.sqrt(top_eigenvalue(smaller_gram(matrix)))


def norm_seconds(layer: Dense | Conv, input_shape: Shape) -> float:
    """About how long `matrix_norm` or `convolution_norm` takes on one core."""
    if isinstance(layer, Dense) or layer.weight.shape[2:] == (1, 1):
        return _matrix_seconds(layer.weight.flatten(1))
    channels = layer.weight.shape[1] * math.prod(layer.stride), len(layer.weight) // layer.groups
    frequencies = math.prod(input_shape[1:]) / math.prod(layer.stride) / 2
    work = layer.groups * math.prod(channels) * min(channels) / _CONVOLUTION_WORK
    return min(frequencies * work, max(1, math.prod(layer.weight.shape[2:]) * work))


def _matrix_seconds(matrix: Tensor) -> float:
    return matrix.numel() * min(matrix.shape[-2:]) / _MATRIX_WORK


def norm_bracket(layer: Dense | Conv) -> tuple[float, float]:
    """Quickly, a number below the layer's tight bound and an upper bound on its norm.

    A convolution applies one matrix a group to each window of its input, and the windows together hold each
    pixel at most `most_windows` times. A matrix's norm lies between its longest row's and Frobenius's.
    """
    groups, copies = (1, 1) if isinstance(layer, Dense) else (layer.groups, most_windows(layer))
    matrices = layer.weight.flatten(1).unflatten(0, (groups, -1))
    if _matrix_seconds(matrices) < 0.2:
        low = high = matrix_norm(matrices)
    else:
        rows = matrices.norm(dim=2)
        low, high = float(rows.max()), max(float(rows.norm()), SMALLEST_BOUND) * ROUND_UP
    return low, high * math.sqrt(copies)


def most_windows(layer: Conv | MaxPool) -> int:
    """The most windows that hold one pixel."""
    kernel = layer.weight.shape[2:] if isinstance(layer, Conv) else layer.kernel
    axes = zip(kernel, layer.stride, layer.dilation, strict=True)
    return math.prod(min(k, -(-(d * (k - 1) + 1) // s)) for k, s, d in axes)


def dilated_kernel(layer: Conv) -> Tensor:
    """The kernel with its dilation written out as zeros, (out, in / groups, extent, extent)."""
    (height, width), (down, across) = layer.weight.shape[2:], layer.dilation
    kernel = layer.weight.new_zeros(
        *layer.weight.shape[:2], down * (height - 1) + 1, across * (width - 1) + 1
    )
    kernel[:, :, ::down, ::across] = layer.weight
    return kernel


def convolution_norm(layer: Conv, input_shape: Shape, periods: Periods = (None, None)) -> float:
    """An upper bound on the norm of a zero-padded convolution of a (C, H, W) input.

    With `periods`, the map is from one period of a circularly padded input. Along such an axis the grid below
    is the period itself, so the bound is exact if the stride divides it and the output covers it once.

    Unshuffling the input turns a stride into channels. The result is a block of the circular convolution on
    any grid of at least n + k − 1 points an axis, whose norm is the largest over frequencies ω of the norm of
    the kernel's transform K(ω). Where that grid is too costly, N points an axis bound every frequency:
    Re u*K(ω)v is a trigonometric polynomial of degree (k − 1)/2, so it exceeds its largest sample by at most
    1 / cos(π(k − 1) / 2N) (Ehlich and Zeller). The AOL bound, the largest absolute row sum of the kernel's
    autocorrelation, holds at every frequency too, and is exact for AOL and orthogonal layers.
    """
    kernel, stride, repeats = dilated_kernel(layer), list(layer.stride), 1
    exact = []
    for axis, period in enumerate(periods):
        size, extent, step = input_shape[axis + 1], kernel.shape[axis + 2], stride[axis]
        if period:
            # The outputs are among those of the largest stride that divides the period. Some may repeat.
            stride[axis] = math.gcd(step, period)
            exact.append(period // stride[axis])
            repeats *= -(-((size - extent) // step + 1) // exact[-1])
            kernel = _wrapped(kernel, axis + 2, period)
        else:
            # The phases of one pixel's stride cell can straddle the padding, which takes one more cell.
            exact.append(-(-(size + layer.padding[axis] % step) // step) + -(-extent // step) - 1)
    kernel = unshuffled(kernel, (stride[0], stride[1])).flatten(1, 3).unflatten(0, (layer.groups, -1))
    return _largest_over_frequencies(kernel, exact) * math.sqrt(repeats)


def _wrapped(kernel: Tensor, axis: int, period: int) -> Tensor:
    """Taps that are a whole period apart read the same pixel, so they are added."""
    if kernel.shape[axis] <= period:
        return kernel
    places = torch.arange(kernel.shape[axis]) % period
    return torch.zeros_like(kernel.narrow(axis, 0, period)).index_add_(axis, places, kernel)


def _largest_over_frequencies(kernel: Tensor, exact: list[int]) -> float:
    """Bounds ‖K(ω)‖ on a grid of `exact` points an axis. The kernel is (groups, out, in, rows, columns)."""
    groups, channels, extents = len(kernel), sorted(kernel.shape[1:3]), kernel.shape[3:]
    affordable = math.isqrt(int(2 * _CONVOLUTION_WORK / (groups * channels[0] ** 2 * channels[1])))
    grid, excess = [], 1.0
    for n, k in zip(exact, extents, strict=True):
        points = 1 if k == 1 else min(n, max(affordable, 2 * k - 1))
        if k > 1 and points < n:
            excess /= math.cos(math.pi * (k - 1) / (2 * points))
        grid.append(points)
    spectrum = torch.fft.rfft2(kernel, s=grid).permute(3, 4, 0, 1, 2).contiguous()
    sampled = math.sqrt(top_eigenvalue(smaller_gram(spectrum))) * excess
    if excess == 1 or any(points < 2 * k - 1 for points, k in zip(grid, extents, strict=True)):
        return sampled
    correlation = torch.fft.irfft2(spectrum.mH @ spectrum, s=grid, dim=(0, 1))
    return min(sampled, math.sqrt(float(correlation.abs().sum((0, 1, 4)).max()) * ROUND_UP))


def unshuffled(kernel: Tensor, stride: Pair) -> Tensor:
    """The kernel of the same map at stride 1 on the unshuffled input, (out, in, *stride, rows, columns)."""
    down, across = stride
    kernel = F.pad(kernel, (0, -kernel.shape[3] % across, 0, -kernel.shape[2] % down))
    return kernel.reshape(*kernel.shape[:2], -1, down, kernel.shape[3] // across, across).permute(
        0, 1, 3, 5, 2, 4
    )
