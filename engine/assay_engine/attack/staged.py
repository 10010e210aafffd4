"""The attack over a whole curve, which spends its steps where they may change a count.

Each example is attacked only at the largest eps at which it is neither broken nor certified: a failure there
settles the smaller ones, and a break moves it down the curve. A few steps go to every example, and each
later stage only to those that the ones before brought close. A guard checks that choice on a sample.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball, length
from assay_engine.attack.by_label import attack_labels
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.search import Break, Found, Rows, Search

# The float32 search aims this far inside the ball, so that float64 finds its points inside too.
INSIDE = 1 - 1e-4
BLOCK_ELEMENTS = {"cpu": 2**21, "cuda": 2**24}
EVERYONE = slice(None)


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
FIRST_RANDOM = len(GRADIENT_STAGES)
GUARD_SAMPLE = 24
# A stage's reach grows to this multiple of the most margin that it has seen left in an example that broke.
REACH_GROWTH = 1.5
# A break with this much of the margin left shows a network whose margins say little, so nothing is skipped.
CLIFF = 0.7
# With more of its margin left, an example has moved by no more than rounding.
UNMOVED = 1 - 1e-4
# The patience (see `Rows`) of the first stage, of a later one, and of one that does not trust the margins.
FIRST_PATIENCE, PATIENCE, FULL_PATIENCE = 10, 5, 100
# An example's nearest break makes the others needless, so up to this many wait to be confirmed.
UNCONFIRMED = 4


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
        """`inputs` gives flat examples, unrounded, and `clean` holds the gaps of each (see `Margins`)."""
        self.inputs, self.clean, self.found = inputs, clean, found
        self.margin = clean.amin(1)
        self.curve = torch.tensor([0.0, *curve], dtype=torch.float64)
        self.generator = torch.Generator().manual_seed(seed)
        self.proved = torch.zeros(len(clean), dtype=torch.float64)
        """Radii within which there is nothing to find. The caller may raise them."""
        self.stage = torch.zeros(len(clean), dtype=torch.int64)
        """The next stage for each example, at its present eps."""
        self.reached = clean.clone()
        """The least gap to each class so far, at that eps."""
        self.left_at = clean.new_zeros(len(clean), len(STAGES))
        """The share of the margin that was left when each stage began."""
        self.reach = clean.new_tensor([stage.reach for stage in STAGES])
        self.sampled = torch.zeros(len(clean), dtype=torch.bool)
        """The guard's examples, which get every gradient stage until they break."""
        self.judged_at = torch.zeros(len(clean), dtype=torch.float64)
        """The eps at which `run_on_labels` last attacked each example."""

    def undecided(self) -> Tensor:
        """Which examples are neither broken nor proved at some eps."""
        return self._eps_below(self.found.distance) > self.proved

    def searched(self, *, on_labels: bool) -> Tensor:
        """Which examples have had a whole search at the largest eps at which they are not broken."""
        return self.judged_at == self._eps_below(self.found.distance) if on_labels else self.stage > 0

    def probe(self, search: Search) -> None:
        """The first stage alone."""
        self._settle(search, 1)

    def run(self, search: Search) -> None:
        while True:
            # The guard's sample is drawn ahead of the longest stage, to share its batches.
            self._settle(search, FIRST_RANDOM - 1)
            skipped = self.undecided() & (self.stage < FIRST_RANDOM) & ~self._within_reach()
            self.sampled |= self._sample(skipped)
            sample = self.sampled.clone()
            self._settle(search, FIRST_RANDOM)
            if self.sampled[sample].all():
                return self._without_gradients(search)

    def run_on_labels(self, search: Search) -> None:
        """`run`, then a search whose every point is judged, for a decision that the margins may not show."""
        self.run(search)
        while (due := self.undecided() & ~self.searched(on_labels=True)).any():
            for index in due.nonzero()[:, 0].split(self._block_size(search, 0)):
                eps = self._eps_below(self.found.distance[index])
                rows = self._rows(search, index, eps, torch.full_like(index, PATIENCE))
                attack_labels(search, rows, self.inputs(index), index, self.found, self.generator)
                self.judged_at[index] = eps

    def challenge(self, search: Search, index: Tensor, eps: Tensor) -> None:
        """The gradient stages on these examples, each at its own eps, whatever was proved."""
        self.reached[index] = self.clean[index]
        for stage in GRADIENT_STAGES:
            for part in torch.arange(len(index)).split(self._block_size(search, 1)):
                rows = self._rows(search, index[part], eps[part], torch.full((len(part),), PATIENCE))
                found = self._search(search, index[part], rows, stage, math.inf)
                self._confirm([search.breaks(index[part], rows, found, self.clean, FIRST_RANDOM)])
            # A large network's radius is often too small to change its input at all.
            moved = (self.reached[index] < UNMOVED * self.clean[index]).any(1)
            if not moved.any():
                return
            index, eps = index[moved], eps[moved]

    def _settle(self, search: Search, stages: int) -> None:
        """The cheapest of the first `stages` that has examples within its reach, until none has."""
        while (due := self.undecided() & (self.stage < stages) & self._within_reach()).any():
            stage = int(self.stage[due].min())
            self._advance_all(search, due & (self.stage == stage), stage)

    def _without_gradients(self, search: Search) -> None:
        """Random search, if it gets anywhere on a sample of the examples whose gradients may be masked.

        Those are the ones that no gradient moved at all, or all of them in a network that rounds or compares.
        """
        masked = self._left() > UNMOVED
        sample = self._sample(
            self.undecided() & (masked | search.margins.network.stepped) & (self.stage < len(STAGES))
        )
        if not self._at_random(search, sample) and not (sample & masked & (self._left() < CLIFF)).any():
            return
        while (waiting := self.undecided() & (self.stage < len(STAGES))).any():
            self._settle(search, FIRST_RANDOM)
            self._at_random(search, waiting & self.undecided())

    def _at_random(self, search: Search, chosen: Tensor) -> bool:
        """Take each chosen example through the random searches until it breaks, and say whether one did."""
        before = self.found.distance.clone()
        self.stage[chosen] = self.stage[chosen].clamp(min=FIRST_RANDOM)
        for stage in range(FIRST_RANDOM, len(STAGES)):
            standing = chosen & (self.stage == stage) & (self.found.distance == before)
            # No guard lifts these stages' reach: they cost a hundred times what the others do.
            hopeless = standing & (self._left() > STAGES[stage].reach)
            self.stage[hopeless] = stage + 1
            self._advance_all(search, standing & ~hopeless, stage)
        return bool((self.found.distance < before).any())

    def _sample(self, among: Tensor) -> Tensor:
        """A few of these at random, more often those at a large eps, where the short searches miss most."""
        keys = torch.rand(len(among), generator=self.generator).log() / self._eps_below(self.found.distance)
        sample = torch.zeros_like(among)
        sample[keys.masked_fill(~among, -math.inf).argsort(descending=True)[:GUARD_SAMPLE]] = True
        return sample & among

    def _advance_all(self, search: Search, chosen: Tensor, stage: int) -> None:
        for index in chosen.nonzero()[:, 0].split(self._block_size(search, stage)):
            breaks: list[Break] = []
            try:
                self._advance(search, index, stage, breaks)
            finally:
                self._confirm(breaks)

    def _advance(self, search: Search, index: Tensor, stage: int, breaks: list[Break]) -> None:
        """One stage on these examples. Those that break go on down the curve, from their counterexamples."""
        eps, start = self._eps_below(self.found.distance[index]), None
        while len(index):
            if stage == 0:
                self.reached[index] = self.clean[index]
            self.left_at[index, stage] = self._left(index)
            reach = self._reach(index)
            patience = torch.where(reach.isinf(), FULL_PATIENCE if stage else FIRST_PATIENCE, PATIENCE)
            rows = self._rows(search, index, eps, patience)
            found = self._search(search, index, rows, STAGES[stage], reach[:, None], start)
            self.stage[index] = stage + 1
            breaks.append(search.breaks(index, rows, found, self.clean, stage))
            index, start = breaks[-1].index, breaks[-1].shortened
            if len(index) and 0 < stage < FIRST_RANDOM:
                self._widen_reach(self.left_at[index, 1 : stage + 1].amax(0))
            self.stage[index] = stage = 0
            self.sampled[index] = False
            if len(breaks) == UNCONFIRMED:
                self._confirm(breaks)
            eps = self._eps_below(length(start, rows.ball.norm).cpu().double())
            onward = (eps > self.proved[index]) & (self.stage[index] == 0)
            index, eps, start = index[onward], eps[onward], start[onward.to(start.device)]

    def _confirm(self, breaks: list[Break]) -> None:
        """Offer each example's nearest break. If that is refused, it goes back to where it was before it."""
        confirmed = torch.empty(0, dtype=torch.int64)
        while breaks:
            last = breaks.pop()
            last = last[~torch.isin(last.index, confirmed)]
            # The shortened point lies by the boundary, which another runtime may draw a little further out.
            for shorten in (True, False):
                if len(last.index):
                    delta = last.shortened if shorten else last.delta
                    taken = self.found.offer(last.index, self.inputs(last.index), delta)
                    if not shorten:
                        # It may have come to rest at a larger eps than the one that was searched next.
                        self.stage[last.index[taken]] = 0
                    confirmed, last = torch.cat([confirmed, last.index[taken]]), last[~taken]
            self.stage[last.index], self.reached[last.index] = last.stage + 1, last.gaps.cpu()

    def _widen_reach(self, left: Tensor) -> None:
        self.reach[1 : len(left) + 1].clamp_(min=REACH_GROWTH * left)
        if left.max() > CLIFF:
            self.reach.fill_(math.inf)

    def _search(
        self,
        search: Search,
        index: Tensor,
        rows: Rows,
        stage: Stage,
        reach: Tensor | float,
        start: Tensor | None = None,
    ) -> Found:
        """One stage's result for each example. Rivals past the nearest must be within `reach`."""
        reached = self.reached[index]
        if stage.first_step is None:
            found = search.wander(rows, stage.steps, self.generator)
        elif not stage.rivals:
            start = torch.zeros_like(rows.x) if start is None else rows.ball.project_(start)
            found = search.descend(rows, start, stage.steps, stage.first_step)
        else:
            others = reached.nan_to_num().scatter(1, self.found.y[index, None], math.inf)
            gaps, rivals = others.topk(min(stage.rivals, others.shape[1] - 1), largest=False)
            if stage.steps == 1:
                # Only this step tells how near a rival is, so it takes them all.
                found = search.leap_to_each(rows, rivals, stage.first_step)
            else:
                tried = ~(gaps / self.clean[index].gather(1, rivals) > reach)
                tried[:, 0] = True
                found = search.descend_to_each(rows, rivals, tried, stage.steps, stage.first_step)
        self.reached[index] = torch.minimum(reached, found.gaps.cpu())
        return found

    def _eps_below(self, distance: Tensor) -> Tensor:
        """The largest eps of the curve at which a break at this distance does not count, or 0."""
        return self.curve[(torch.searchsorted(self.curve, distance) - 1).clamp(min=0)]

    def _left(self, index: Tensor | slice = EVERYONE) -> Tensor:
        return self.reached[index].amin(1) / self.margin[index].clamp(min=1e-30)

    def _reach(self, index: Tensor | slice = EVERYONE) -> Tensor:
        """Of each example's next stage."""
        reach = self.reach[self.stage[index].clamp(max=len(STAGES) - 1)]
        return reach.masked_fill(self.sampled[index], math.inf)

    def _within_reach(self) -> Tensor:
        reach, left = self._reach(), self._left()
        # Where the first stage got nowhere, a single rival's gradient may, long before random search does.
        return (left < reach) | reach.isinf() | ((left > UNMOVED) & (self.stage == 1))

    def _block_size(self, search: Search, stage: int) -> int:
        network, work = search.margins.network, STAGES[stage]
        elements = max(network.nodes[0].size, network.classes, work.steps) * max(work.rivals, 1)
        return max(1, BLOCK_ELEMENTS[search.margins.device.type] // elements)

    def _rows(self, search: Search, index: Tensor, eps: Tensor, patience: Tensor) -> Rows:
        x, region = self.inputs(index).to(search.margins.device, search.margins.dtype), self.found.region
        ball = Ball.within(region.norm, (eps[:, None] * INSIDE).to(x), *region.room(x))
        return Rows(x, self.found.y[index].to(x.device), ball, patience[:, None].to(x))
