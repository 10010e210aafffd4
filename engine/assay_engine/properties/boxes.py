"""A property's boxes as the file sees them, after the cast of its input."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from assay_engine.data.vnnlib.reading import Property


@dataclass(frozen=True, eq=False)
class CastBoxes:
    """Tensors are (boxes, inputs) and float64."""

    low: Tensor
    high: Tensor
    """For proofs: they hold every input of the box, and its cast."""
    first: Tensor
    last: Tensor
    """For counterexamples: the least and greatest number of the file's type in each range, or if there is
    none, the casts of its ends."""

    @classmethod
    def of(cls, unsafe: Property, dtype: np.dtype[np.generic]) -> "CastBoxes":
        low, high = unsafe.low.astype(dtype), unsafe.high.astype(dtype)
        first = np.where(low < unsafe.low, np.nextafter(low, np.array(np.inf, dtype)), low)
        last = np.where(high > unsafe.high, np.nextafter(high, np.array(-np.inf, dtype)), high)
        inner = np.where(first <= last, first, low), np.where(first <= last, last, high)
        outer = np.minimum(low, unsafe.low), np.maximum(high, unsafe.high)
        return cls(*(torch.from_numpy(ends.astype(np.float64)) for ends in (*outer, *inner)))

    def centre_and_reach(self, box: int) -> tuple[Tensor, Tensor]:
        """The box is within centre ± reach, whatever the rounding of either."""
        low, high = self.low[box], self.high[box]
        centre = (low / 2 + high / 2).clamp(low, high)
        return centre, torch.maximum(high - centre, centre - low) * (1 + 2**-50)

    def draw(self, boxes: Tensor, generator: torch.Generator) -> Tensor:
        """A point of each. About half of them have some or all of their inputs at an end of the range."""
        first, last = self.first[boxes], self.last[boxes]
        share = torch.rand(first.shape, generator=generator) - 0.5
        stretch = (0.5 / torch.rand(len(first), 1, generator=generator).clamp(min=1e-6)).clamp(min=1).square()
        return first.lerp(last, (share * stretch + 0.5).clamp(0, 1).double())
