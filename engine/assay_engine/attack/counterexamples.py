"""The record of what was broken. It trusts no search: each entry is confirmed before it counts."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from assay_engine.attack.ball import length
from assay_engine.attack.region import Region

# Past this many bytes, counterexamples are still confirmed and counted, but not kept.
KEPT_BYTES = 2**30

Judge = Callable[[Tensor], Tensor]
"""The class that the uploaded file gives each flat input on the CPU, or -1 for none."""


def _last_inside(end: Tensor | float, inwards: int, frozen: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The last value of `dtype` inside this end of the range. For a frozen input, no value is inside."""
    exact, never = torch.as_tensor(end, dtype=torch.float64), torch.tensor(inwards * torch.inf, dtype=dtype)
    near = exact.to(dtype)
    inside = torch.where(inwards * near < inwards * exact, torch.nextafter(near, never), near)
    return inside if frozen is None else torch.where(frozen, never, inside)


class Counterexamples:
    def __init__(self, y: Tensor, region: Region, judge: Judge, float32_within: float = 0.0) -> None:
        """A float64 example gets float32 counterexamples if that moves it by less than `float32_within`."""
        self.y, self.region, self.judge, self.float32_within = y, region, judge, float32_within
        self.distance = torch.full((len(y),), torch.inf, dtype=torch.float64)
        """To each example's nearest counterexample."""
        self.predicted = torch.full_like(y, -1)
        self.inputs: dict[int, NDArray[np.floating]] = {}

    def offer(self, index: Tensor, x: Tensor, delta: Tensor) -> Tensor:
        """Record the x + δ that are nearer than any so far and that the judge gets wrong; return which were.

        `index` names each example once. The distance is that of the very values that were judged, in float64.
        """
        x, delta = x.cpu(), delta.cpu()
        point = self._moved(x, delta)
        if x.dtype == torch.float64:
            rounded = x.float()
            narrow = length(x - rounded, self.region.norm) < self.float32_within
            point[narrow] = self._moved(rounded[narrow], delta[narrow].float()).double()
        distance = length(point.double() - x, self.region.norm)
        predicted = self.judge(point)
        confirmed = (predicted != self.y[index]) & (predicted >= 0) & (distance < self.distance[index])
        index = index[confirmed]
        self.distance[index], self.predicted[index] = distance[confirmed], predicted[confirmed]
        for example, values in zip(index.tolist(), point.numpy()[confirmed.numpy()], strict=True):
            if example in self.inputs or len(self.inputs) * values.nbytes < KEPT_BYTES:
                single = values.astype(np.float32)
                self.inputs[example] = single if np.array_equal(single, values) else values.copy()
        return confirmed

    def _moved(self, x: Tensor, delta: Tensor) -> Tensor:
        """x + δ in the type of `x`, and inside the region."""
        low = _last_inside(self.region.low, 1, self.region.frozen, x.dtype)
        high = _last_inside(self.region.high, -1, self.region.frozen, x.dtype)
        point = x + delta
        # Rounding the sum can carry it out of the ball: then take the float before it.
        outside = (point - x).abs_().sub_(delta.abs()).sign_().clamp_(min=0)
        return point.lerp_(torch.nextafter(point, x), outside).clamp_(x.clamp(max=low), x.clamp(min=high))

    def forget(self, examples: Tensor) -> None:
        """`examples` is a mask that covers every counterexample."""
        self.distance[examples], self.predicted[examples] = torch.inf, -1
        self.inputs.clear()
