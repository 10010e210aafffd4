"""Local certificates: a search along each example's curve, one attempt at one eps at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.certify.boxes import Boxes, Intervals
from assay_engine.certify.ellipsoids import Gain
from assay_engine.certify.region import Region
from assay_engine.certify.rows import Judge
from assay_engine.certify.stage import OutOfTimeError, Proof, batch_elements, check_deadline
from assay_engine.networks.graph import Network

_HEADROOM = 1.6
"""Losses grow about as fast as eps or faster, and further tuning seldom divides one by this much."""

Tightener = Callable[[Boxes, int, float], None]
"""Narrows a block's intervals in place. It is called on each block in turn, with the deadline."""


@dataclass(frozen=True, eq=False)
class Setting:
    """What the local stages of one job share. All of it is on the job's device."""

    network: Network
    """In float32."""
    region: Region
    judge: Judge
    gains: list[Gain] | None
    head: Tensor | None

    def linear_radius(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Where the nearest rival's gap would close if the network were linear, and that gap. A guess only."""
        with torch.enable_grad():
            x = x.detach().float().requires_grad_()
            logits = self.network(x)
            gap = logits.gather(1, y[:, None])[:, 0] - logits.scatter(1, y[:, None], -torch.inf).amax(1)
            (gradient,) = torch.autograd.grad(gap.sum(), x)
        down, up = self.region.room(x.detach())
        gradient = gradient * (torch.where(gradient > 0, down, up) > 0)
        return gap.detach() / gradient.norm(2 if self.region.norm == "l2" else 1, dim=1), gap.detach()


@dataclass(frozen=True, eq=False)
class LocalStage:
    """Bounds every neuron, with `tightener` where there is one, and hands the boxes to the judge."""

    method: str
    setting: Setting
    reach: Callable[[Tensor, Tensor], Tensor]
    """The largest eps worth trying on each example."""
    tightener: Tightener | None = None
    most_examples: int = 4096

    def prove(
        self, x: Tensor, y: Tensor, curve: Sequence[float], proved: Tensor, ceiling: Tensor, deadline: float
    ) -> Proof:
        """Bisect each example's undecided eps: a proof holds for all smaller ones, and a failure ends the larger."""
        radius = proved.to("cpu", torch.float64, copy=True)
        points = torch.tensor(curve, dtype=torch.float64)
        first = torch.searchsorted(points, radius, right=True)
        end = torch.searchsorted(points, ceiling.to(points).contiguous())
        like, program = self.setting.judge.program.blocks[0].bias, self.setting.judge.program
        batch = max(1, min(self.most_examples, 4 * batch_elements(like.device) // program.neurons))

        def batches() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
            parts = (first < end).nonzero()[:, 0].split(batch)
            return (
                (part, x[part].flatten(1).to(like), y[part].to(like.device)) for part in parts if len(part)
            )

        try:
            for part, inputs, labels in batches():
                check_deadline(deadline)
                worthwhile = self.reach(inputs, labels).to(points).nan_to_num(torch.inf)
                end[part] = torch.minimum(end[part], torch.searchsorted(points, worthwhile, right=True))
            while (first < end).any():
                for part, inputs, labels in batches():
                    middle = (first[part] + end[part] - 1) // 2
                    eps = points[middle]
                    won, headroom = self._attempt(inputs, labels, eps.to(like), deadline)
                    radius[part[won]], first[part[won]] = eps[won], middle[won] + 1
                    hopeful = torch.searchsorted(points, eps * headroom * _HEADROOM, right=True)
                    end[part] = torch.minimum(end[part], torch.where(won, hopeful, middle))
        except OutOfTimeError:
            return Proof(radius, finished=False)
        return Proof(radius)

    def boxes(self, x: Tensor, eps: Tensor, deadline: float) -> Boxes:
        setting, program = self.setting, self.setting.judge.program
        down, up = (torch.minimum(program.columns(room), eps) for room in setting.region.room(x))
        z = program.pre_activations(program.columns(x))
        boxes = Boxes(eps, z, [-down], [up], {}, setting.gains, setting.head)
        intervals = Intervals(program, boxes)
        for position in range(1, len(z)):
            check_deadline(deadline)
            intervals.open(position)
            if self.tightener:
                self.tightener(boxes, position, deadline)
            intervals.close(position)
        return boxes

    @torch.no_grad()
    def _attempt(self, x: Tensor, y: Tensor, eps: Tensor, deadline: float) -> tuple[Tensor, Tensor]:
        won, headroom = self.setting.judge.proves(self.boxes(x, eps, deadline), y, deadline)
        return won.cpu(), headroom.cpu()
