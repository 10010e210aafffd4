"""The perturbations that an attack may try."""

from dataclasses import dataclass

import torch
from torch import Tensor

from assay.schemas.robustness import Norm


def length(delta: Tensor, norm: Norm) -> Tensor:
    """(rows,) from (rows, inputs)."""
    return torch.linalg.vector_norm(delta, dim=1) if norm == "l2" else delta.abs().amax(1)


@dataclass(frozen=True, eq=False)
class Ball:
    """For each row, {δ : ‖δ‖ ≤ eps and floor ≤ δ ≤ ceiling}. Perturbations are (rows, inputs)."""

    norm: Norm
    eps: Tensor
    """(rows, 1)."""
    floor: Tensor
    ceiling: Tensor
    """On either side of 0, and for L∞ within ±eps."""

    @classmethod
    def within(cls, norm: Norm, eps: Tensor, down: Tensor, up: Tensor) -> "Ball":
        """`down` and `up` are how far each input may fall and rise."""
        if norm == "l2":
            # Clamping a long step to ±eps would bend it away from the gradient.
            return cls(norm, eps, -down, up)
        return cls(norm, eps, torch.minimum(down, eps).neg_(), torch.minimum(up, eps))

    def __getitem__(self, rows: Tensor) -> "Ball":
        return Ball(self.norm, *(part.index_select(0, rows) for part in (self.eps, self.floor, self.ceiling)))

    def project_(self, delta: Tensor) -> Tensor:
        """Into the box, then towards 0 into the ball: in this order no length is spent outside the box."""
        delta.clamp_(self.floor, self.ceiling)
        if self.norm == "l2":
            delta.mul_((self.eps / length(delta, "l2")[:, None].clamp(min=1e-30)).clamp(max=1))
        return delta

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """`delta` moved by size·eps in the direction that is steepest in this norm. Overwrites `gradient`."""
        stride = size * self.eps
        if self.norm == "linf":
            gradient.sign_()
        else:
            # A saturated network's gradients can be too small to square in float32.
            stride = stride / length(gradient.mul_(2.0**30), "l2")[:, None].clamp(min=1e-18)
        return self.project_(gradient.mul_(stride).add_(delta))

    def draw(self) -> Tensor:
        """A random point: uniform in the cube for L∞, and for L2 of uniform direction and length."""
        if self.norm == "linf":
            return self.project_((torch.rand_like(self.floor) * 2 - 1) * self.eps)
        direction = torch.randn_like(self.floor)
        return self.project_(
            direction * (torch.rand_like(self.eps) * self.eps / length(direction, "l2")[:, None])
        )
