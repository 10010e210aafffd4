"""Searches of a ball for a negative margin, with gradients and without."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.margins import Margins

# Steps longer than this share of eps follow the coarse gradient.
COARSE_STEP = 0.8
# Momentum steadies the signs of a long L∞ search; in L2, and over few steps, it only lags.
STEPS_FOR_MOMENTUM = 10
# How far past its estimate of the boundary a shortened break aims, as a share of the way that is left.
OVERSHOOT = 0.05
# Sizes are for L∞, in which 2 crosses the ball. In L2 a step has to turn the whole of δ, which takes more.
STRIDE = {"linf": 1, "l2": 2}
# A search's pace is taken over one in this many of its steps.
STEPS_PER_WINDOW = 7
# With less than this share of its first gap left, a search goes on however slowly it gains.
NEARLY_THERE = 0.02


@dataclass(frozen=True, eq=False)
class Rows:
    """Searches that run side by side."""

    x: Tensor
    y: Tensor
    ball: Ball
    patience: Tensor
    """(rows, 1). A search stalls once its gap would take more than this many steps at its present pace."""
    rival: Tensor | None = None
    """(rows, 1). The class to move towards; None for whichever is nearest at each step."""

    def __getitem__(self, rows: Tensor) -> "Rows":
        rival = None if self.rival is None else self.rival[rows]
        return Rows(self.x.index_select(0, rows), self.y[rows], self.ball[rows], self.patience[rows], rival)


@dataclass(frozen=True, eq=False)
class Found:
    """Where each row's search ended."""

    delta: Tensor
    """A counterexample, if the margin is negative."""
    gaps: Tensor
    """The least to each class on the way."""

    @property
    def margin(self) -> Tensor:
        return self.gaps.amin(1)

    def best_of(self, groups: Tensor) -> "Found":
        """One row for each line of `groups`, which lists rows of this."""
        groups = groups.to(self.gaps.device)
        gaps = self.gaps[groups]
        best = groups.gather(1, gaps.amin(2).argmin(1, keepdim=True))[:, 0]
        return Found(self.delta.index_select(0, best), gaps.amin(1))

    def note(self, rows: Tensor, delta: Tensor, gaps: Tensor) -> None:
        self.delta.index_copy_(0, rows, delta)
        self.gaps.index_copy_(0, rows, gaps)


@dataclass(frozen=True, eq=False)
class Break:
    """Counterexamples that one stage found, and that nothing has confirmed yet."""

    stage: int
    index: Tensor
    """The examples' numbers, on the CPU."""
    delta: Tensor
    gaps: Tensor
    shortened: Tensor
    """`delta`, drawn back towards the boundary."""

    def __getitem__(self, chosen: Tensor) -> "Break":
        rows = chosen.nonzero()[:, 0]
        parts = (self.index, self.delta, self.gaps, self.shortened)
        return Break(self.stage, *(part.index_select(0, rows.to(part.device)) for part in parts))


@dataclass(frozen=True, eq=False)
class Search:
    margins: Margins
    tolerance: float
    """A counterexample's margin is below minus this, so that it survives another runtime's rounding."""
    tick: Callable[[], None]
    """Called before each step. It ends the search by raising."""

    def descend(self, rows: Rows, delta: Tensor, steps: int, first: float) -> Found:
        """Projected gradient steps that overwrite `delta`. Their sizes fall from `first` along a cosine.

        A row stops where it breaks or stalls. On a CPU it then leaves the batch. On a GPU that would mean
        waiting for the device at each step, so it stays, with steps of length 0: the result is the same.
        """
        live = torch.arange(len(delta), device=delta.device)
        going = torch.ones_like(live, dtype=torch.bool)[:, None]
        least = delta.new_full((len(delta), self.margins.network.classes), torch.inf)
        found, trail, heading = Found(torch.empty_like(delta), least.clone()), least[:, :0], delta
        steadied = rows.ball.norm == "linf" and steps >= STEPS_FOR_MOMENTUM
        sizes = [first * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]
        coarse = sum(size > COARSE_STEP for size in sizes) if self.margins.widened else 0
        window = steps // STEPS_PER_WINDOW
        for step, size in enumerate(sizes):
            self.tick()
            gaps, slopes = self.margins.gaps_and_slopes(
                rows.x + delta, rows.y, rows.rival, coarse=step < coarse
            )
            slope = slopes[:, 0]
            least = torch.where(going, torch.minimum(least, gaps), least)
            margin = gaps.amin(1, keepdim=True)
            going &= margin >= -self.tolerance
            trail = torch.cat([trail, margin if rows.rival is None else gaps.gather(1, rows.rival)], dim=1)
            heading = heading.lerp_(slope, 0.5) if steadied and step else slope
            before, delta = delta, rows.ball.step(delta, heading, going * (size * STRIDE[rows.ball.norm]))
            # Coarse steps come to rest where the true gradient still has some way to go.
            if step >= max(coarse + window, 1):
                promise = before.sub_(delta).mul_(slope).sum(1, keepdim=True).neg_()
                going &= ~_stalled(trail, window, promise, rows.patience)
            # Copying the batch costs more than a few idle rows do.
            if not delta.is_cuda and int(going.sum()) < 0.9 * len(live):
                found.note(live, delta, least)
                kept = going.nonzero()[:, 0]
                if not len(kept):
                    return found
                rows = rows[kept]
                live, going, least, trail, delta = (
                    part.index_select(0, kept) for part in (live, going, least, trail, delta)
                )
                heading = heading.index_select(0, kept) if steadied else heading
        last = self.margins.gaps(rows.x + delta, rows.y)
        found.note(live, delta, torch.where(going, torch.minimum(least, last), least))
        return found

    def descend_to_each(self, rows: Rows, rivals: Tensor, tried: Tensor, steps: int, first: float) -> Found:
        """Each row's best of a search towards each of its `rivals` that is `tried`. Both are on the CPU."""
        device = rows.x.device
        pairs = replace(rows[tried.nonzero()[:, 0].to(device)], rival=rivals[tried][:, None].to(device))
        found = self.descend(pairs, torch.zeros_like(pairs.x), steps, first)
        # A rival that was not tried stands for the one before it.
        return found.best_of(tried.flatten().cumsum(0).view_as(tried) - 1)

    def leap_to_each(self, rows: Rows, rivals: Tensor, size: float) -> Found:
        """Each row's best of a single step towards each of its `rivals`. The gradients share one pass."""
        self.tick()
        (count, width), x = rivals.shape, rows.x[:, None]
        _, slopes = self.margins.gaps_and_slopes(rows.x, rows.y, rivals.to(x.device), coarse=True)
        delta = rows.ball.for_several().step(x.new_zeros(()), slopes, size * STRIDE[rows.ball.norm])
        points = torch.add(x, delta, out=slopes).flatten(0, 1)
        gaps = self.margins.gaps(points, rows.y[:, None].expand(-1, width).flatten())
        return Found(delta.flatten(0, 1), gaps).best_of(torch.arange(count * width).view(count, width))

    def wander(self, rows: Rows, tries: int, generator: torch.Generator) -> Found:
        """Random search, after the Square attack (Andriushchenko et al., ECCV 2020) but for any input.

        Each try pushes a run of neighbouring inputs up or down, and is kept unless the margin grows. Runs
        shorten from a twentieth of the input to one value.
        """
        (count, width), device = rows.x.shape, rows.x.device
        best = Found(torch.zeros_like(rows.x), self.margins.gaps(rows.x, rows.y))
        places = torch.randint(width, (tries, count, 1), generator=generator).to(device)
        signs = (torch.randint(2, (tries, count, 1), generator=generator) * 2.0 - 1).to(device)
        for attempt in range(tries):
            self.tick()
            run = max(1, round((width / 20) ** (1 - attempt / tries)))
            where = (places[attempt] + torch.arange(run, device=device)) % width
            push = 2.0 if rows.ball.norm == "linf" else (0.6, 0.3, 0.15)[attempt % 3] / math.sqrt(run)
            change = (signs[attempt] * rows.ball.eps * push).expand(-1, run)
            trial = rows.ball.project_(best.delta.scatter_add(1, where, change))
            gaps, margin = self.margins.gaps(rows.x + trial, rows.y), best.margin
            better = ((gaps.amin(1) <= margin) & (margin >= -self.tolerance))[:, None]
            best = Found(torch.where(better, trial, best.delta), torch.where(better, gaps, best.gaps))
        return best

    def breaks(self, index: Tensor, rows: Rows, found: Found, clean: Tensor, stage: int) -> Break:
        """The counterexamples among the rows, which are the examples `index`; `clean` has everyone's gaps.

        Each is shortened to where the line from its clean gap meets zero, if it still breaks there.
        """
        broken = (found.margin < -self.tolerance).nonzero()[:, 0]
        index = index[broken.cpu()]
        x, y, delta, gaps = (
            part.index_select(0, broken) for part in (rows.x, rows.y, found.delta, found.gaps)
        )
        if not len(index):
            return Break(stage, index, delta, gaps, delta)
        far, rival = gaps.min(1, keepdim=True)
        near = clean[index].to(x.device).gather(1, rival)
        share = ((near + self.tolerance) / (near - far)).nan_to_num(1.0).clamp(0, 1)
        share += OVERSHOOT * (1 - share)
        margin = self.margins.gaps(x + delta * share, y).amin(1, keepdim=True)
        return Break(stage, index, delta, gaps, delta * share.where(margin < -self.tolerance, 1))


def _stalled(trail: Tensor, window: int, promise: Tensor, patience: Tensor) -> Tensor:
    """Which searches gain too slowly. `trail` (rows, steps) holds each one's gap at every step so far.

    The pace is the larger of the next step's `promise`, its gain to first order, and the swing of the gap
    over the last `window` steps.
    """
    low, high = trail[:, -window - 1 :].aminmax(dim=1, keepdim=True)
    pace = torch.maximum(high - low, promise)
    return trail.amin(1, keepdim=True) > torch.maximum(patience * pace, NEARLY_THERE * trail[:, :1])
