"""Update rules whose whole state is a list of tensors, which a checkpoint saves and a CUDA graph replays."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam

MOMENTUM = 0.9
# The odd quintic of the Muon optimiser (Jordan et al., 2024), which drives singular values in (0, 1] near 1.
QUINTIC = (3.4445, -4.775, 2.0315)
QUINTIC_ROUNDS = 3


class Optimiser(Protocol):
    parameters: list[Tensor]
    state: list[Tensor]

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None: ...


class Adam:
    """Fused Adam at `scale` times the rate. `torch.optim.Adam` would spend seconds on its imports."""

    def __init__(self, parameters: Sequence[Tensor], scale: float = 1.0) -> None:
        self.parameters = list(parameters)
        self.scale = scale
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = [parameter.new_zeros(()) for parameter in parameters]
        self.state = self.means + self.squares + self.steps

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        # The fused kernel reads memory in order, so each gradient must be laid out as its parameter is.
        laid_out = [gradient.contiguous() for gradient in gradients]
        adam(
            self.parameters, laid_out, self.means, self.squares, [], self.steps,
            fused=True, capturable=rate.is_cuda, amsgrad=False, maximize=False,
            lr=rate * self.scale, beta1=MOMENTUM, beta2=0.99, eps=1e-12, weight_decay=0.0,
        )  # fmt: skip


class OrthogonalDescent:
    """Steepest descent, in the spectral norm, among matrices with orthonormal rows or columns.

    These are the weights that the AOL rescaling leaves alone. An unconstrained step perturbs every entry of
    WWᵀ, and the rescaling divides by the sum of a row of them; this rule avoids that loss. Each
    parameter is a stack (layers, rows, columns). For a wide W and Nesterov's momentum G, it takes the tangent
    T = G − sym(GWᵀ)W, equalises T's singular values, steps, and returns to WWᵀ = I by `orthogonalise`.
    """

    def __init__(self, parameters: Sequence[Tensor], dtype: torch.dtype) -> None:
        self.parameters = list(parameters)
        self.dtype = dtype
        self.state = [torch.zeros_like(parameter) for parameter in parameters]

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        for parameter, momentum, gradient in zip(self.parameters, self.state, gradients, strict=True):
            momentum.lerp_(gradient, 1 - MOMENTUM)
            ahead = _wide(gradient.lerp(momentum, MOMENTUM).to(self.dtype))
            weight = _wide(parameter.to(self.dtype))
            normal = ahead @ weight.mT
            tangent = torch.baddbmm(ahead, normal + normal.mT, weight, alpha=-0.5)
            _wide(parameter).addcmul_(_equalised(tangent), rate, value=-1)
            orthogonalise(parameter, self.dtype)


def orthogonalise(stack: Tensor, dtype: torch.dtype) -> None:
    """W ← W − ½(WWᵀ − I)W in place, a Newton–Schulz step: it squares the distance from orthogonality."""
    weight = _wide(stack.to(dtype))
    excess = weight @ weight.mT
    excess.diagonal(dim1=1, dim2=2).sub_(1)
    _wide(stack).sub_(excess @ weight, alpha=0.5)


def _wide(stack: Tensor) -> Tensor:
    return stack.mT if stack.shape[1] > stack.shape[2] else stack


def _equalised(stack: Tensor) -> Tensor:
    linear, cubic, quintic = QUINTIC
    stack = stack / (torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(QUINTIC_ROUNDS):
        gram = stack @ stack.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        stack = torch.baddbmm(stack, factor, stack, beta=linear)
    return stack
