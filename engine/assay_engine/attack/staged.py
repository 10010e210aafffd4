"""The attack over a whole curve, which spends its steps where they may change a count.

Each example is attacked only at the largest eps at which it is neither broken nor certified: a failure there
settles the smaller ones, and a break moves it down the curve. A few steps go to every example, and each
later stage only to those that the ones before brought close. A guard checks that choice on a sample.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.search import Found, Rows, Search

# The float32 search aims this far inside the ball, so that float64 finds its points inside too.
INSIDE = 1 - 1e-4
BLOCK_ELEMENTS = {"cpu": 2**21, "cuda": 2**24}


@dataclass(frozen=True)
class Stage:
    rivals: int
    """How many of the nearest classes get a search each; 0 for one search towards them all."""
    steps: int
    first_step: float | None
    """In units of eps; None for a search without gradients."""
    reach: float = math.inf
    """It is for the examples with less than this share of their clean margin left."""


GRADIENT_STAGES = (Stage(0, 4, 1.5), Stage(9, 1, 2.0, 0.45), Stage(3, 4, 1.5, 0.25), Stage(1, 22, 1.0, 0.1))
STAGES = (*GRADIENT_STAGES, Stage(0, 200, None), Stage(0, 2000, None, 0.9))
GUARD_SAMPLE = 24
# A stage's reach grows to this multiple of the most margin that it has seen left in an example that broke.
REACH_GROWTH = 1.5
# A break with this much of the margin left shows a network whose margins say little, so nothing is skipped.
CLIFF = 0.7


class Attack:
    """Examples are named by their index. Where a search's `tick` ends a method, calling it again goes on."""

    def __init__(
        self,
        inputs: Callable[[Tensor], Tensor],
        clean: Tensor,
        curve: Sequence[float],
        found: Counterexamples,
        seed: int,
    ) -> None:
        """`inputs` gives flat float32 examples, and `clean` holds the gaps of each (see `Margins`)."""
        self.inputs, self.clean, self.found = inputs, clean, found
        self.curve = torch.tensor([0.0, *curve], dtype=torch.float64)
        self.generator = torch.Generator().manual_seed(seed)
        self.proved = torch.zeros(len(clean), dtype=torch.float64)
        """Radii within which there is nothing to find. The caller may raise them."""
        self.stage = torch.zeros(len(clean), dtype=torch.int64)
        """The next stage for each example, at its present eps."""
        self.reached = clean.clone()
        """The least gap to each class so far, at that eps."""
        self.left_at = torch.zeros(len(clean), len(STAGES))
        """The share of the margin that was left when each stage began."""
        self.reach = torch.tensor([stage.reach for stage in GRADIENT_STAGES])

    def probe(self, search: Search) -> None:
        """The first stage alone."""
        for index in self._blocks(search, self.undecided() & (self.stage == 0), 0):
            self._advance(search, index, 0)

    def run(self, search: Search) -> None:
        self._until_settled(search)
        while self._guard(search):
            self._until_settled(search)
        self._without_gradients(search)

    def challenge(self, search: Search, index: Tensor, eps: Tensor) -> None:
        """Every gradient stage on these examples, each at its own eps, whatever was proved."""
        self.reached[index] = self.clean[index]
        for part in torch.arange(len(index)).split(self._block_size(search, 1)):
            rows = self._rows(search, index[part], eps[part])
            for stage in GRADIENT_STAGES:
                self._record(
                    search, index[part], rows, self._search(search, index[part], rows, stage, math.inf)
                )

    def _until_settled(self, search: Search) -> None:
        """The cheapest stage that has examples within its reach, until none has."""
        self.probe(search)
        stage = 1
        while stage < len(GRADIENT_STAGES):
            close = (self._left() < self.reach[stage]) | self.reach[stage].isinf()
            blocks = self._blocks(search, self.undecided() & (self.stage == stage) & close, stage)
            for index in blocks:
                self._advance(search, index, stage, float(self.reach[stage]))
            stage = 1 if blocks else stage + 1

    def _guard(self, search: Search) -> bool:
        """Give a sample of the skipped examples what they missed, and say whether one broke."""
        skipped = self.undecided() & (self.stage < len(GRADIENT_STAGES))
        return self._finish(search, self._sample(skipped), range(1, len(GRADIENT_STAGES)))

    def _without_gradients(self, search: Search) -> None:
        """Random search, if it gets anywhere on a sample of the examples whose gradients may be masked.

        Those are the ones that no gradient moved at all, or all of them in a network that rounds or compares.
        """
        stages = range(len(GRADIENT_STAGES), len(STAGES))
        masked = self._left() >= 1
        sample = self._sample(
            self.undecided() & (masked | search.margins.network.stepped) & (self.stage < stages.stop)
        )
        self.stage[sample] = self.stage[sample].clamp(min=stages.start)
        if not self._finish(search, sample, stages) and not (sample & masked & (self._left() < CLIFF)).any():
            return
        while (waiting := self.undecided() & (self.stage < stages.stop)).any():
            self._until_settled(search)
            self.stage[waiting] = self.stage[waiting].clamp(min=stages.start)
            self._finish(search, waiting & self.undecided(), stages)

    def _sample(self, among: Tensor) -> Tensor:
        """A few of these at random, more often those at a large eps, where the short searches miss most."""
        keys = torch.rand(len(among), generator=self.generator).log() / self._eps()
        sample = torch.zeros_like(among)
        sample[keys.masked_fill(~among, -math.inf).argsort(descending=True)[:GUARD_SAMPLE]] = True
        return sample & among

    def _finish(self, search: Search, chosen: Tensor, stages: range) -> bool:
        """Take each chosen example through these stages until it breaks, and say whether one did."""
        before = self.found.distance.clone()
        for stage in stages:
            standing = chosen & (self.stage == stage) & (self.found.distance == before)
            if STAGES[stage].first_step is None:
                # No guard lifts these stages' reach: they cost a hundred times what the others do.
                hopeless = standing & (self._left() > STAGES[stage].reach)
                self.stage[hopeless], standing = stage + 1, standing & ~hopeless
            for index in self._blocks(search, standing, stage):
                self._advance(search, index, stage)
        return bool((self.found.distance < before).any())

    def _advance(self, search: Search, index: Tensor, stage: int, reach: float = math.inf) -> None:
        """One stage on these examples. Those that break go on down the curve, from their counterexamples."""
        start = None
        while len(index):
            rows = self._rows(search, index, self._eps()[index])
            if stage == 0:
                self.reached[index] = self.clean[index]
            self.left_at[index, stage] = self._left()[index]
            best = self._search(search, index, rows, STAGES[stage], reach, start)
            self.stage[index] = stage + 1
            index, start = self._record(search, index, rows, best)
            if len(index) and 0 < stage < len(GRADIENT_STAGES):
                self._widen_reach(self.left_at[index, 1 : stage + 1].amax(0))
            onward = self.undecided()[index]
            self.stage[index] = stage = 0
            index, start = index[onward], start[onward.to(start.device)]

    def _widen_reach(self, left: Tensor) -> None:
        self.reach[1 : len(left) + 1].clamp_(min=REACH_GROWTH * left)
        if left.max() > CLIFF:
            self.reach.fill_(math.inf)

    def _towards_all(
        self, search: Search, index: Tensor, rows: Rows, stage: Stage, start: Tensor | None
    ) -> Found:
        start = torch.zeros_like(rows.x) if start is None else rows.ball.project_(start)
        if stage.first_step is None:
            found = search.wander(rows, start, stage.steps, self.generator)
        else:
            found = search.descend(rows, start, stage.steps, stage.first_step)
        self.reached[index] = torch.minimum(self.reached[index], found.gaps.cpu())
        return found

    def _search(
        self,
        search: Search,
        index: Tensor,
        rows: Rows,
        stage: Stage,
        reach: float,
        start: Tensor | None = None,
    ) -> Found:
        """The best point of one stage for each example. Rivals past the nearest must be within `reach`."""
        if not stage.rivals or stage.first_step is None:
            return self._towards_all(search, index, rows, stage, start)
        reached, device = self.reached[index], rows.x.device
        ranks = reached.nan_to_num().scatter(1, self.found.y[index, None], math.inf).argsort(1)
        rivals = ranks[:, : min(stage.rivals, ranks.shape[1] - 1)]
        # Only a single step tells how near a rival is, so that stage takes them all.
        tried = ~((reached / self.clean[index]).gather(1, rivals) > (reach if stage.steps > 1 else math.inf))
        tried[:, 0] = True
        pairs = replace(rows[tried.nonzero()[:, 0].to(device)], rival=rivals[tried].to(device))
        alike = rivals.shape[1] if tried.all() else 1
        found = search.descend(pairs, torch.zeros_like(pairs.x), stage.steps, stage.first_step, alike)
        gaps = reached.new_full((*tried.shape, reached.shape[1]), math.inf)
        gaps[tried] = found.gaps.cpu()
        self.reached[index] = torch.minimum(reached, gaps.amin(1))
        row_of_pair = tried.flatten().cumsum(0).view_as(tried) - 1
        return found[row_of_pair.gather(1, gaps.amin(2).argmin(1, keepdim=True))[:, 0].to(device)]

    def _record(self, search: Search, index: Tensor, rows: Rows, best: Found) -> tuple[Tensor, Tensor]:
        """The examples with a newly confirmed counterexample, and its perturbation."""
        broken = (best.margin < -search.tolerance).nonzero()[:, 0]
        index, x, best = index[broken.cpu()], rows.x[broken], best[broken]
        if not len(index):
            return index, best.delta
        delta = search.shorten(x, rows.y[broken], best, self.clean[index].to(x.device))
        confirmed = self.found.offer(index, x, delta)
        if (refused := ~confirmed).any():
            # The shortened point lies by the boundary, which another runtime may draw a little further out.
            confirmed[refused] = self.found.offer(index[refused], x.cpu()[refused], best.delta.cpu()[refused])
        return index[confirmed], delta[confirmed.to(x.device)]

    def _eps(self) -> Tensor:
        """The largest eps of the curve at which each example is not broken, or 0."""
        return self.curve[(torch.searchsorted(self.curve, self.found.distance) - 1).clamp(min=0)]

    def undecided(self) -> Tensor:
        """Which examples are neither broken nor proved at some eps."""
        return self._eps() > self.proved

    def _left(self) -> Tensor:
        return self.reached.amin(1) / self.clean.amin(1).clamp(min=1e-30)

    def _block_size(self, search: Search, stage: int) -> int:
        return max(
            1,
            BLOCK_ELEMENTS[search.margins.device.type]
            // (search.margins.network.nodes[0].size * max(STAGES[stage].rivals, 1)),
        )

    def _blocks(self, search: Search, chosen: Tensor, stage: int) -> Sequence[Tensor]:
        return chosen.nonzero()[:, 0].split(self._block_size(search, stage)) if chosen.any() else ()

    def _rows(self, search: Search, index: Tensor, eps: Tensor) -> Rows:
        x, region = self.inputs(index).to(search.margins.device), self.found.region
        ball = Ball.within(region.norm, (eps[:, None] * INSIDE).to(x), *region.room(x))
        return Rows(x, self.found.y[index].to(x.device), ball)
