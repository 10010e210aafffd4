"""What an adversary may do to an input."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

Norm = Literal["l2", "linf"]


@dataclass(frozen=True, eq=False)
class Region:
    """Perturbations measured in `norm` that keep an input in its valid range and leave frozen features alone.

    Tensors are flat, one entry per input element, in the network's raw input units.
    """

    norm: Norm
    low: Tensor | float = -torch.inf
    high: Tensor | float = torch.inf
    frozen: Tensor | None = None
    """True where a feature may not move."""

    def l2_radius(self, inputs: int) -> float:
        """The radius of the L2 ball that holds this region at eps 1: in L∞, √(movable inputs)."""
        frozen = 0 if self.frozen is None else int(self.frozen.sum())
        return 1.0 if self.norm == "l2" else math.sqrt(max(1, inputs - frozen))

    def room(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """How far each element of `x` (batch, inputs) may fall and rise: never negative, maybe infinite."""
        low, high = (torch.as_tensor(end, dtype=x.dtype, device=x.device) for end in (self.low, self.high))
        down, up = (x - low).clamp(min=0), (high - x).clamp(min=0)
        if self.frozen is None:
            return down, up
        frozen = self.frozen.to(x.device)
        return down.masked_fill(frozen, 0), up.masked_fill(frozen, 0)
