"""The perturbations that an attack may try."""

from dataclasses import dataclass

import torch
from torch import Tensor

from assay.schemas.robustness import Norm

# Each round of an L2 projection leaves about a tenth of the error.
L2_ROUNDS = 2
# Halvings in the search for the longest rounded perturbation that stays in an L2 ball.
ROUNDING_BISECTIONS = 6


def length(delta: Tensor, norm: Norm) -> Tensor:
    """Along the last axis."""
    return torch.linalg.vector_norm(delta, dim=-1) if norm == "l2" else delta.abs().amax(-1)


@dataclass(frozen=True, eq=False)
class Ball:
    """For each row, {δ : ‖δ‖ ≤ eps and floor ≤ δ ≤ ceiling}. Perturbations are (rows, inputs)."""

    norm: Norm
    eps: Tensor
    """(rows, 1)."""
    floor: Tensor
    ceiling: Tensor
    """On either side of 0, and for L∞ within ±eps."""
    levels: int = 0
    """If not 0, only multiples of 1/levels count. The floor and the ceiling are such multiples."""

    @classmethod
    def within(cls, norm: Norm, eps: Tensor, down: Tensor, up: Tensor) -> "Ball":
        """`down` and `up` are how far each input may fall and rise."""
        if norm == "l2":
            # Clamping a long step to ±eps would bend it away from the gradient.
            return cls(norm, eps, -down, up)
        return cls(norm, eps, torch.minimum(down, eps).neg_(), torch.minimum(up, eps))

    def for_several(self) -> "Ball":
        """The same set, for perturbations of shape (rows, any number, inputs)."""
        return Ball(self.norm, self.eps[:, None], self.floor[:, None], self.ceiling[:, None])

    def project_(self, delta: Tensor) -> Tensor:
        """A point of the set near `delta`, which is overwritten.

        In L2 the nearest is clamp(t·δ), for the largest t ≤ 1 that keeps it in the ball. Most of t is found
        before the clamp, because shrinking after it would move inputs off the faces of the box.
        """
        if self.norm == "linf":
            return delta.clamp_(self.floor, self.ceiling)
        for _ in range(L2_ROUNDS):
            delta.mul_(self._shrinkage(delta.clamp(self.floor, self.ceiling)))
        delta.clamp_(self.floor, self.ceiling)
        return delta.mul_(self._shrinkage(delta))

    def rounded(self, delta: Tensor) -> Tensor:
        """A point that counts, near `delta`, which is in the set.

        Rounding changes an L2 length, so there it is round(t·δ) for about the largest t in [0.5, 1.5] that
        stays in the ball. Failing that, δ is rounded towards 0.
        """
        if not self.levels:
            return delta
        scaled = delta * self.levels
        if self.norm == "linf":
            return scaled.round_().div_(self.levels)
        factor = torch.full_like(self.eps, 0.5)
        for halving in range(1, ROUNDING_BISECTIONS + 1):
            trial = factor + 0.5**halving
            inside = length((scaled * trial).round_(), "l2")[:, None] <= self.eps * self.levels
            factor = torch.where(inside, trial, factor)
        whole = torch.where(factor > 0.5, (scaled * factor).round_(), scaled.trunc())
        return whole.div_(self.levels).clamp_(self.floor, self.ceiling)

    def _shrinkage(self, delta: Tensor) -> Tensor:
        return (self.eps / length(delta, "l2")[..., None].clamp_(min=1e-30)).clamp_(max=1)

    def step(self, delta: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """`delta` moved by size·eps in the direction that is steepest in this norm."""
        stride = size * self.eps
        if self.norm == "linf":
            direction = gradient.sign()
        else:
            # A saturated network's gradients can be too small to square in float32.
            direction = gradient * 2.0**30
            stride = stride / length(direction, "l2")[..., None].clamp_(min=1e-18)
        return self.project_(torch.addcmul(delta, direction, stride, out=direction))

    def draw(self) -> Tensor:
        """A random point: uniform in the cube for L∞, and for L2 of uniform direction and length."""
        if self.norm == "linf":
            return self.project_((torch.rand_like(self.floor) * 2 - 1) * self.eps)
        direction = torch.randn_like(self.floor)
        return self.project_(
            direction * (torch.rand_like(self.eps) * self.eps / length(direction, "l2")[:, None])
        )
