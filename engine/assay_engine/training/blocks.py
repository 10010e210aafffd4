"""The pieces of an AOL network as it is trained: orthogonal matrices, stacked, on channels-last values.

A block's `layers` are the same map as graph layers, after the AOL rescaling in float64. That, and not the
optimiser, is what makes them 1-Lipschitz; on orthogonal weights it changes almost nothing.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.models.network.layers import Conv, Dense, GroupSort, Layer, Pad, Pair, Shape
from assay_engine.training.layers import initial_matrix, rescale_kernel, rescale_matrix
from assay_engine.training.learning.hardware import can_compile


class Block:
    """`depth` layers from `width_in` to `width` values at each point of a grid, each followed by MaxMin."""

    def __init__(self, width_in: int, width: int, depth: int, grid: Shape, device: torch.device) -> None:
        self.weight = self._initial(width_in, width, depth).to(device).requires_grad_()
        self.bias = torch.zeros(depth, width, device=device, requires_grad=True)
        self.activate = _activation(device)
        self.max_min = GroupSort(2, torch.Size(grid).numel() * width // 2, descending=True)

    def _initial(self, width_in: int, width: int, depth: int) -> Tensor:
        return initial_matrix(width, width_in).repeat(depth, 1, 1)

    def __call__(self, x: Tensor) -> Tensor:
        for weight, bias in zip(self.weight.to(x.dtype), self.bias.to(x.dtype), strict=True):
            x = self.activate(F.linear(x, weight), bias)
        return x

    def layers(self, weight: Tensor, bias: Tensor) -> list[Layer]:
        """From float64 copies of the block's own parameters."""
        pairs = zip(weight, bias, strict=True)
        return [
            layer for matrix, shift in pairs for layer in (Dense(rescale_matrix(matrix), shift), self.max_min)
        ]


class Patches(Block):
    """Pixel-unshuffle, then a 1×1 convolution: one matrix on each of the patches that tile the image."""

    def __init__(self, image: Shape, patch: Pair, width: int, device: torch.device) -> None:
        channels, height, across = image
        self.patch = patch
        self.grid = (-(-height // patch[0]), -(-across // patch[1]))
        self.padding = (0, -across % patch[1], 0, -height % patch[0])
        super().__init__(channels * patch[0] * patch[1], width, 1, self.grid, device)

    def __call__(self, x: Tensor) -> Tensor:
        x = F.pad(x, self.padding) if any(self.padding) else x
        tiles = x.unflatten(3, (-1, self.patch[1])).unflatten(2, (-1, self.patch[0]))
        return super().__call__(tiles.permute(0, 2, 4, 1, 3, 5).flatten(3))

    def layers(self, weight: Tensor, bias: Tensor) -> list[Layer]:
        kernel = rescale_matrix(weight[0]).unflatten(1, (-1, *self.patch))
        padding = [Pad(self.padding)] if any(self.padding) else []
        return [*padding, Conv(kernel, bias.view(-1, 1, 1), stride=self.patch), self.max_min]


class Convolutions(Block):
    """3×3 convolutions, each of three matrices (see `orthogonal_kernels`)."""

    def __init__(self, width: int, depth: int, grid: Pair, device: torch.device) -> None:
        super().__init__(width, width, depth, grid, device)
        self.taps = _taps().to(device)

    def _initial(self, width_in: int, width: int, depth: int) -> Tensor:
        return super()._initial(width_in, width, 3 * depth)

    def __call__(self, x: Tensor) -> Tensor:
        kernels = orthogonal_kernels(self.weight.to(x.dtype), self.taps.to(x.dtype))
        for kernel, bias in zip(kernels, self.bias.to(x.dtype), strict=True):
            x = self.activate(F.conv2d(x.permute(0, 3, 1, 2), kernel, padding=1).permute(0, 2, 3, 1), bias)
        return x

    def layers(self, weight: Tensor, bias: Tensor) -> list[Layer]:
        layers: list[Layer] = []
        for kernel, shift in zip(orthogonal_kernels(weight, self.taps.to(weight)), bias, strict=True):
            layers += [Conv(rescale_kernel(kernel), shift.view(-1, 1, 1), padding=(1, 1)), self.max_min]
        return layers


class Narrowing(Block):
    """A 1×1 convolution that keeps a few channels, with no activation; its output is flat, channels first."""

    def __call__(self, x: Tensor) -> Tensor:
        kept = F.linear(x, self.weight[0].to(x.dtype), self.bias[0].to(x.dtype))
        return kept.permute(0, 3, 1, 2).flatten(1)

    def layers(self, weight: Tensor, bias: Tensor) -> list[Layer]:
        return [Conv(rescale_matrix(weight[0])[:, :, None, None], bias.view(-1, 1, 1))]


def orthogonal_kernels(factors: Tensor, taps: Tensor) -> Tensor:
    """Kernels (layers, c, c, 3, 3) of the maps C·S·B·S⁻¹·A, from factors (3·layers, c, c).

    A, B and C act on each pixel's channels. S moves the quarters of the channels to the four corners of a
    2×2 square. If the factors are orthogonal, so is the convolution: the correlations that the AOL rescaling
    sums are then 1 for a channel with itself and 0 elsewhere. Identity factors give the identity.
    """
    width = factors.shape[-1]
    first, middle, last = factors.view(3, -1, width, width)
    quarters = middle.view(-1, 4, width // 4, 4, width // 4)
    paths = torch.einsum("lgphq,lhqi->lgphi", quarters, first.view(-1, 4, width // 4, width))
    placed = torch.einsum("lgphi,ghyx->lgpyxi", paths, taps).reshape(-1, width, 9 * width)
    return torch.bmm(last, placed).view(-1, width, 3, 3, width).permute(0, 1, 4, 2, 3)


def _taps() -> Tensor:
    """(4, 4, 3, 3): 1 at the kernel position that takes quarter h to quarter g."""
    taps = torch.zeros(4, 4, 3, 3)
    for g in range(4):
        for h in range(4):
            taps[g, h, 1 + g // 2 - h // 2, 1 + g % 2 - h % 2] = 1
    return taps


@cache
def _activation(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """MaxMin(x + bias) along the last axis. Run as separate kernels, it costs as much as the convolutions."""
    return torch.compile(_fusable_max_min, dynamic=False) if can_compile(device) else _LeanMaxMin.apply


def _fusable_max_min(x: Tensor, bias: Tensor) -> Tensor:
    halves = (x + bias).unflatten(-1, (2, -1))
    others = halves.flip(-2)
    wants_larger = torch.arange(2, device=x.device)[:, None] == 0
    return torch.where((halves > others) == wants_larger, halves, others).flatten(-2)


class _LeanMaxMin(torch.autograd.Function):
    """Autograd's own gradient of a maximum is split between ties, at several times the cost."""

    @staticmethod
    def forward(context: Any, x: Tensor, bias: Tensor) -> Tensor:
        first, second = (half.contiguous() for half in (x + bias).chunk(2, -1))
        lead = (first - second).relu_()
        context.save_for_backward(lead)
        return torch.cat([torch.maximum(first, second), torch.minimum(first, second)], -1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        larger, smaller = (half.contiguous() for half in gradient.chunk(2, -1))
        kept = torch.ops.aten.threshold_backward(larger - smaller, context.saved_tensors[0], 0)
        gradient = torch.cat([smaller + kept, larger - kept], -1)
        return gradient, gradient.flatten(0, -2).sum(0)
