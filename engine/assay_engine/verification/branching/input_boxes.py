"""Boxes of input changes δ, each within an L2 ball or none, and linear functions over them.

Tensors are float64, with the free inputs last.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.verification.stage import SLACK

_MULTIPLIER_STEPS = 4
"""Any multiplier gives a bound, and this many steps mostly reach the best."""


class Box(NamedTuple):
    low: Tensor
    high: Tensor
    eps: Tensor | None
    """In L2, (..., 1): the radius of the ball round δ = 0."""

    def take(self, rows: Tensor) -> "Box":
        eps = None if self.eps is None else self.eps.index_select(0, rows)
        return Box(self.low.index_select(0, rows), self.high.index_select(0, rows), eps)

    def for_several(self) -> "Box":
        """The same boxes, for slopes of shape (boxes, any number, inputs)."""
        return Box(self.low[:, None], self.high[:, None], None if self.eps is None else self.eps[:, None])

    def corner(self, slopes: Tensor) -> Tensor:
        return torch.where(slopes > 0, self.low, self.high)

    def least(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """A lower bound on slopes·δ, and a point of the box where it is nearly met.

        In L2, for any t > 0 the least of slopes·δ + (‖δ‖² − eps²)/2t over the box is a bound, and is met at
        clamp(−t·slopes). Each step gives the inputs that are not clamped what is left of the ball.
        """
        point = self.corner(slopes)
        best = (slopes * point).sum(-1)
        if self.eps is None:
            return best, point
        ball, squares = self.eps.square(), slopes.square()
        t = (ball / squares.sum(-1, keepdim=True)).sqrt()
        for _ in range(_MULTIPLIER_STEPS):
            aim = -t * slopes
            trial = aim.clamp(self.low, self.high)
            used = trial.square().sum(-1, keepdim=True)
            penalty = (used * (1 - SLACK) - ball * (1 + SLACK)) / (2 * t)
            bound = (slopes * trial).sum(-1) + penalty[..., 0]
            better = (bound > best) & bound.isfinite()
            best, point = bound.where(better, best), trial.where(better[..., None], point)
            moving = (squares * (trial == aim)).sum(-1, keepdim=True)
            exact = (t.square() + (ball - used) / moving).sqrt()
            t = exact.where(exact.isfinite() & (exact > 0), torch.where(used > ball, t / 4, t * 4))
        return best, point

    def clipped(self, slopes: Tensor, offset: Tensor) -> "Box":
        """A box that still holds every point with slopes·δ + offset ≤ 0 (Zhou et al., Clip-and-Verify, 2025).

        No input can leave the worst corner by more than the bound's shortfall over its slope.
        """
        shortfall = -((slopes * self.corner(slopes)).sum(-1) + offset)
        reach = shortfall.clamp(min=0)[..., None] * (1 + SLACK) / slopes.abs()
        reach = reach.where(shortfall.isfinite()[..., None], torch.inf)
        low = self.low.fmax(self.high - reach).where(slopes < 0, self.low)
        return Box(low, self.high.fmin(self.low + reach).where(slopes > 0, self.high), self.eps)

    def within_ball(self) -> tuple["Box", Tensor]:
        """The box cut down to the ball, and whether the two may meet."""
        if self.eps is None:
            return self, torch.ones_like(self.low[:, 0], dtype=torch.bool)
        nearest = torch.zeros_like(self.low).clamp(self.low, self.high).square()
        spare = self.eps.square() * (1 + SLACK) - nearest.sum(1, keepdim=True)
        reach = (spare.clamp(min=0) + nearest).sqrt() * (1 + SLACK)
        return Box(self.low.fmax(-reach), self.high.fmin(reach), self.eps), ~(spare[:, 0] < 0)

    def allowed(self, point: Tensor) -> Tensor:
        """A point of the box, drawn towards 0 until it is in the ball."""
        if self.eps is None:
            return point
        return point * (self.eps / point.square().sum(-1, keepdim=True).sqrt()).nan_to_num(1.0).clamp(max=1)
