"""The cast of inputs to the file's own type, which moves an example and widens the ball around it.

With u the type's unit roundoff, the cast moves a value p by at most u·|p − mean| and a subnormal step. So the
casts of all inputs within eps of x lie within (1 + u)·eps + `widening` of the cast of x. A cast keeps values
in their order, so they also lie in the cast of the range, and frozen features stay where x's were cast to.
Inputs are flat and in the data's units, and float64 unless a method says otherwise.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from assay_engine.attack.ball import length
from assay_engine.attack.region import Region
from assay_engine.robustness.inputs.matching import Matched


class InputCast:
    def __init__(self, matched: Matched, region: Region) -> None:
        self.mean, self.std = (
            torch.tensor(part, dtype=torch.float64) for part in (matched.mean, matched.std)
        )
        self.normalises = bool(self.mean.any() or (self.std != 1).any())
        self.dtype = matched.model.runner.signature.dtype
        kind = np.finfo(self.dtype.name)
        self.unit, self.tiny = float(kind.eps) / 2, float(kind.smallest_subnormal) * self.std
        self.movable = (
            torch.ones(len(self.mean), dtype=torch.bool) if region.frozen is None else ~region.frozen
        )
        self.reach = (self.movable / self.std)[matched.order]
        """How far each of the file's inputs can change at a radius of 1, in the file's order."""
        low, high = (self.seen(torch.zeros_like(self.mean) + end) for end in (region.low, region.high))
        self.region = replace(region, low=low, high=high)
        """Holds the cast of every allowed input."""

    def fed(self, x: Tensor) -> Tensor:
        """The values that the file is given: infinite where its type cannot hold them."""
        values = ((x - self.mean) / self.std if self.normalises else x).numpy()
        with np.errstate(over="ignore"):
            return torch.from_numpy(values.astype(self.dtype, copy=False).astype(np.float64, copy=False))

    def seen(self, x: Tensor) -> Tensor:
        """The same values, back in the data's units."""
        return self.fed(x).mul_(self.std).add_(self.mean) if self.normalises else self.fed(x)

    def around(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`seen` and `widening` of examples in their own type: in one pass, if the file takes them as is."""
        if self.normalises or x.element_size() > self.dtype.itemsize:
            seen = self.seen(x.double())
            return seen, self.widening(x.double(), seen)
        # The factor is for the rounding of the length itself.
        sizes = length(x, self.region.norm).double() * (1 + len(self.mean) * torch.finfo(x.dtype).eps)
        return x, self.unit * sizes + self.tiny.sum()

    def widening(self, x: Tensor, seen: Tensor, within: float | None = None) -> Tensor:
        """(examples,). For eps up to `within`, a value whose whole interval is cast to one number adds 0."""
        errors = (x - self.mean).abs_().mul_(self.unit).add_((seen - x).abs_()).add_(self.tiny)
        if within is not None:
            # Rounded outwards, as the sums may themselves be inexact.
            low, high = (torch.nextafter(x + side * within, x + side * torch.inf) for side in (-1, 1))
            errors.masked_fill_(self.fed(low) == self.fed(high), 0)
        return length(errors.masked_fill_(~self.movable, 0), self.region.norm)
