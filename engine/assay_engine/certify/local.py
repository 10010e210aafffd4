"""Local certificates: a search along each example's curve, one attempt at one eps at a time.

The guesses here choose what to attempt. They can lose a proof, but never make one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.certify.boxes import Boxes, Intervals
from assay_engine.certify.ellipsoids import Gain
from assay_engine.certify.margin import pair_rates
from assay_engine.certify.region import Region
from assay_engine.certify.rows import Judge
from assay_engine.certify.stage import OutOfTimeError, Proof, batch_elements, check_deadline
from assay_engine.certify.threads import in_batches
from assay_engine.networks.graph import Network

_BEYOND_LINEAR = 1.5
"""No eps is tried past this many times the radius that an example would have if the network were linear."""

_HEADROOM = 1.6
"""Losses grow about as fast as eps or faster, and further tuning seldom divides one by this much."""

Tightener = Callable[[Boxes, Iterator[int], float], None]
"""Runs through the positions, narrowing each block's intervals in place, until the deadline."""


def leave_as_they_are(boxes: Boxes, positions: Iterator[int], deadline: float) -> None:
    for _ in positions:
        check_deadline(deadline)


@dataclass(frozen=True, eq=False)
class Setting:
    """What the local stages of one job share. All of it is on the job's device."""

    network: Network
    """In float32."""
    region: Region
    judge: Judge
    gains: list[Gain] | None = None
    head: Tensor | None = None

    def linearised(self, x: Tensor, y: Tensor) -> Tensor:
        """(2, examples): where the nearest rival's gap would close at its clean slope, and the looseness.

        The looseness is the global bound on that slope, over the slope.
        """
        with torch.enable_grad():
            x = x.detach().float().requires_grad_()
            logits = self.network(x)
            nearest, rival = logits.scatter(1, y[:, None], -torch.inf).max(1)
            gap = logits.gather(1, y[:, None])[:, 0] - nearest
            (gradient,) = torch.autograd.grad(gap.sum(), x)
        down, up = self.region.room(x.detach())
        free = gradient * (torch.where(gradient > 0, down, up) > 0)
        radius = gap.detach() / free.norm(2 if self.region.norm == "l2" else 1, dim=1)
        rate = torch.inf if self.head is None else pair_rates(self.head, y).gather(1, rival[:, None])[:, 0]
        return torch.stack([radius, (rate / gradient.norm(dim=1)).float()]).nan_to_num(torch.inf)


@dataclass(frozen=True, eq=False)
class LocalStage:
    """Bounds every neuron, lets `tightener` narrow the bounds, and hands them to the judge."""

    method: str
    setting: Setting
    tightener: Tightener
    least_looseness: float = 0
    """The stage does nothing where the median looseness is below this."""
    most_examples: int = 4096

    def prove(
        self, x: Tensor, y: Tensor, curve: Sequence[float], proved: Tensor, ceiling: Tensor, deadline: float
    ) -> Proof:
        radius = proved.to("cpu", torch.float64, copy=True)
        try:
            self._search(x.flatten(1), y, radius.new_tensor(curve), radius, ceiling, deadline)
        except OutOfTimeError:
            return Proof(radius, finished=False)
        return Proof(radius)

    def boxes(self, x: Tensor, eps: Tensor, deadline: float) -> Boxes:
        setting, program = self.setting, self.setting.judge.program
        down, up = (torch.minimum(program.columns(room), eps) for room in setting.region.room(x))
        z = program.pre_activations(program.columns(x))
        boxes = Boxes(eps, z, [-down], [up], {}, setting.gains, setting.head)
        self.tightener(boxes, iter(Intervals(program, boxes)), deadline)
        return boxes

    def _search(
        self, x: Tensor, y: Tensor, curve: Tensor, radius: Tensor, ceiling: Tensor, deadline: float
    ) -> None:
        """Raise `radius` by bisecting curve[first:end]: a proof settles all smaller eps, a failure all larger."""
        first = torch.searchsorted(curve, radius, right=True)
        end = torch.searchsorted(curve, ceiling.to(curve).contiguous())
        judge, like = self.setting.judge, self.setting.judge.program.blocks[0].bias
        size = max(1, min(self.most_examples, 8 * batch_elements(like.device) // judge.program.neurons))

        guesses = torch.full((2, len(y)), torch.nan, dtype=curve.dtype)
        if not (first < end).any():
            return
        for part in (first < end).nonzero()[:, 0].split(size):
            check_deadline(deadline)
            guesses[:, part] = self.setting.linearised(x[part].to(like), y[part].to(like.device)).to(curve)
        if guesses[1].nanmedian() < self.least_looseness:
            return
        end.clamp_(max=torch.searchsorted(curve, guesses[0] * _BEYOND_LINEAR, right=True))

        def attempt(part: Tensor) -> None:
            middle = (first[part] + end[part] - 1) // 2
            eps = curve[middle]
            boxes = self.boxes(x[part].to(like), eps.to(like), deadline)
            won, headroom = (
                result.cpu() for result in judge.proves(boxes, y[part].to(like.device), deadline)
            )
            radius[part[won]], first[part[won]] = eps[won], middle[won] + 1
            hopeful = torch.searchsorted(curve, eps * headroom * _HEADROOM, right=True)
            end[part] = torch.minimum(end[part], torch.where(won, hopeful, middle))

        while len(waiting := (first < end).nonzero()[:, 0]):
            in_batches(attempt, waiting, size, like.device)
