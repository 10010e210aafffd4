"""The fixed first step of every trained model."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Standardisation:
    """(x − mean) · scale, in float32.

    It stays a step of its own in the exported file: folded into the first layer, a mean that is large beside
    the spread (a date, say) would lose the variation to rounding.
    """

    mean: Tensor
    scale: Tensor

    @classmethod
    def on(cls, device: torch.device, mean: Tensor, scale: Tensor) -> Self:
        return cls(mean.to(device, torch.float32), scale.to(device, torch.float32))

    def __call__(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale
