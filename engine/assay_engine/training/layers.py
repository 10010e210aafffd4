"""Almost-orthogonal layers (AOL; Prach and Lampert, ECCV 2022) and MaxMin, as torch modules.

Each is 1-Lipschitz in L2 whatever its parameters, and so is any stack of them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FLOOR = 1e-6
"""Keeps the rescaling of a zero column finite. It can only lower the norm."""


def rescale_matrix(weight: Tensor) -> Tensor:
    """P·D with d_i = (Σ_j |PᵀP|_ij + floor)^(−1/2), for P (out, in). Its spectral norm is at most 1.

    ‖PDx‖² = Σ_ij (PᵀP)_ij d_i x_i d_j x_j ≤ Σ_ij |PᵀP|_ij d_i² x_i² ≤ ‖x‖², as 2|ab| ≤ a² + b². Nothing is
    lost where the columns are orthogonal. Those of a layer that narrows cannot be, so its rows are rescaled
    instead: a matrix and its transpose have one norm.
    """
    if weight.shape[0] < weight.shape[1]:
        return rescale_matrix(weight.T).T
    with torch.autocast(weight.device.type, enabled=False):
        return weight * ((weight.T @ weight).abs().sum(0) + FLOOR).rsqrt()


def rescale_kernel(kernel: Tensor) -> Tensor:
    """`rescale_matrix` for the convolution by a kernel (out, in, height, width), at any image size.

    On an unbounded image, the entries of JᵀJ for input channels i and j are the correlations of their kernel
    slices, summed over output channels. Zero padding, cropping and strides only remove rows and columns of J.
    Jᵀ is the convolution by the transposed, mirrored kernel, and mirroring leaves these sums as they are.
    """
    if kernel.shape[0] < kernel.shape[1]:
        return rescale_kernel(kernel.transpose(0, 1)).transpose(0, 1)
    slices = kernel.transpose(0, 1)
    with torch.autocast(kernel.device.type, enabled=False):
        correlations = F.conv2d(slices, slices, padding=(kernel.shape[2] - 1, kernel.shape[3] - 1))
    return kernel * (correlations.abs().sum((1, 2, 3)) + FLOOR).rsqrt()[:, None, None]


def initial_matrix(rows: int, columns: int) -> Tensor:
    """The identity, or a random orthogonal matrix where the width changes."""
    return torch.eye(rows) if rows == columns else nn.init.orthogonal_(torch.empty(rows, columns))


class AOLLinear(nn.Linear):
    """`nn.Linear`, with the same arguments, whose weight is rescaled to a spectral norm of at most 1."""

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.copy_(initial_matrix(self.out_features, self.in_features))
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, rescale_matrix(self.weight), self.bias)


class AOLConv2d(nn.Conv2d):
    """A zero-padded convolution whose kernel is rescaled to an operator norm of at most 1.

    An odd kernel keeps the image's size. To reduce it, put `nn.PixelUnshuffle` in front: unlike a stride,
    that discards no input.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, *, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=bias)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        centre = self.kernel_size[0] // 2
        self.weight.zero_()[:, :, centre, centre] = initial_matrix(self.out_channels, self.in_channels)
        if self.bias is not None:
            self.bias.zero_()

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input, rescale_kernel(self.weight), self.bias, padding=self.padding)


class MaxMin(nn.Module):
    """Pairs the first half of the channels with the second; gives the larger of each pair, then the smaller.

    It only permutes its input, so unlike ReLU it keeps the gradient's norm. The channels must be even.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1] % 2:
            raise ValueError(f"MaxMin needs an even number of channels, not {input.shape[1]}")
        first, second = input.chunk(2, dim=1)
        return torch.cat([torch.maximum(first, second), torch.minimum(first, second)], dim=1)
