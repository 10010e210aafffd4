"""The record of what was broken. It trusts no search: each entry is confirmed before it counts."""

from collections.abc import Callable

import torch
from torch import Tensor

from assay_engine.attack.ball import length
from assay_engine.certify.region import Region

# Past this many bytes, counterexamples are still confirmed and counted, but not kept.
KEPT_BYTES = 2**30

Judge = Callable[[Tensor], Tensor]
"""The class that the uploaded file gives each flat float32 input on the CPU, or -1 for none."""


class Counterexamples:
    def __init__(self, y: Tensor, region: Region, judge: Judge) -> None:
        self.y, self.region, self.judge = y, region, judge
        self.distance = torch.full((len(y),), torch.inf, dtype=torch.float64)
        """To each example's nearest counterexample."""
        self.predicted = torch.full_like(y, -1)
        self.inputs: dict[int, Tensor] = {}

    def offer(self, index: Tensor, x: Tensor, delta: Tensor) -> Tensor:
        """Record the x + δ that are nearer than any so far and that the judge gets wrong; return which were.

        `index` names each example once. The distance is that of the very float32 values that were judged,
        taken in float64.
        """
        x = x.cpu()
        exact = x.double()
        down, up = self.region.room(exact)
        wanted = delta.cpu().double().clamp_(-down, up)
        point = (exact + wanted).float()
        # Rounding the sum can carry it out of the ball or the range: then take the float before it.
        point = torch.where((point - exact).abs_() > wanted.abs_(), torch.nextafter(point, x), point)
        moved = point - exact
        distance = length(moved, self.region.norm)
        predicted = self.judge(point)
        allowed = ((moved >= -down) & (moved <= up)).all(1)
        confirmed = (
            allowed & (predicted != self.y[index]) & (predicted >= 0) & (distance < self.distance[index])
        )
        index = index[confirmed]
        self.distance[index], self.predicted[index] = distance[confirmed], predicted[confirmed]
        for example, values in zip(index.tolist(), point[confirmed], strict=True):
            if example in self.inputs or len(self.inputs) * values.nbytes < KEPT_BYTES:
                self.inputs[example] = values.clone()
        return confirmed

    def forget(self, examples: Tensor) -> None:
        """`examples` is a mask that covers every counterexample."""
        self.distance[examples], self.predicted[examples] = torch.inf, -1
        self.inputs.clear()
