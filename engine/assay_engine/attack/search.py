"""Two searches of a ball for a negative margin: one follows the gradient, the other needs none."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.margins import Margins

# Steps longer than this share of eps follow the coarse gradient.
COARSE_STEP = 0.8
# Momentum steadies the signs of a long L∞ search; in L2, and over few steps, it only lags.
STEPS_FOR_MOMENTUM = 10
# How far past its estimate of the boundary `shorten` aims, as a share of the way that is left.
OVERSHOOT = 0.05


@dataclass(frozen=True, eq=False)
class Rows:
    """Searches that run side by side."""

    x: Tensor
    y: Tensor
    ball: Ball
    rival: Tensor | None = None
    """The class to move towards; None for whichever is nearest at each step."""

    def __getitem__(self, rows: Tensor) -> "Rows":
        rival = None if self.rival is None else self.rival[rows]
        return Rows(self.x.index_select(0, rows), self.y[rows], self.ball[rows], rival)


@dataclass(frozen=True, eq=False)
class Found:
    """Each row's best point: its first counterexample, else the one with the least margin."""

    delta: Tensor
    gaps: Tensor

    @property
    def margin(self) -> Tensor:
        return self.gaps.amin(1)

    def __getitem__(self, rows: Tensor) -> "Found":
        return Found(self.delta.index_select(0, rows), self.gaps[rows])


@dataclass(frozen=True, eq=False)
class Search:
    margins: Margins
    tolerance: float
    """A counterexample's margin is below minus this, so that it survives another runtime's rounding."""
    tick: Callable[[], None]
    """Called before each step. It ends the search by raising."""

    def descend(self, rows: Rows, delta: Tensor, steps: int, first: float, alike: int = 1) -> Found:
        """Projected gradient steps from `delta`, whose size falls from first·eps along a cosine.

        Each run of `alike` rows starts at one point, and shares its first pass through the network.
        On a CPU, broken rows leave the batch. On a GPU that would mean waiting for the device at each step,
        so they stay, and what they find later is ignored: the result is the same.
        """
        live = torch.arange(len(delta), device=delta.device)
        best = Found(delta.clone(), delta.new_full((len(delta), self.margins.network.classes), torch.inf))
        velocity = None
        for step in range(steps):
            self.tick()
            size = first * (1 + math.cos(math.pi * step / steps)) / 2
            shared = 1 if step else alike
            rivals = None if rows.rival is None else rows.rival.view(-1, shared)
            gaps, slope = self.margins.gaps_and_slopes(
                rows.x[::shared] + delta[::shared], rows.y[::shared], rivals, coarse=size > COARSE_STEP
            )
            standing = self._keep(best, live, delta, gaps, rows.rival)
            if rows.ball.norm == "linf" and steps >= STEPS_FOR_MOMENTUM:
                velocity = slope if velocity is None else velocity.lerp_(slope, 0.5)
                slope = velocity.clone()
            delta = rows.ball.step(delta, slope, size)
            # Copying the batch costs more than a few idle rows do.
            if not delta.is_cuda and int(standing.sum()) < 0.9 * len(live):
                kept = standing.nonzero()[:, 0]
                if not len(kept):
                    return best
                rows, live, delta = rows[kept], live[kept], delta.index_select(0, kept)
                velocity = None if velocity is None else velocity.index_select(0, kept)
        self._keep(best, live, delta, self.margins.gaps(rows.x + delta, rows.y), rows.rival)
        return best

    def _keep(self, best: Found, live: Tensor, delta: Tensor, gaps: Tensor, rival: Tensor | None) -> Tensor:
        """Note the rows that did better, and return which are still unbroken."""
        before = best.gaps[live]
        standing, broken = before.amin(1) >= -self.tolerance, gaps.amin(1) < -self.tolerance
        if rival is None:
            closer = gaps.amin(1) < before.amin(1)
        else:
            closer = (gaps.gather(1, rival[:, None]) < before.gather(1, rival[:, None]))[:, 0]
        better = (standing & (closer | broken))[:, None]
        best.gaps[live] = torch.where(better, gaps, before)
        if delta.is_cuda:
            torch.where(better, delta, best.delta, out=best.delta)
        else:
            improved = better.nonzero()[:, 0]
            best.delta.index_copy_(0, live[improved], delta.index_select(0, improved))
        return standing & ~broken

    def wander(self, rows: Rows, delta: Tensor, tries: int, generator: torch.Generator) -> Found:
        """Random search, after the Square attack (Andriushchenko et al., ECCV 2020) but for any input.

        Each try pushes a run of neighbouring inputs up or down, and is kept unless the margin grows. Runs
        shorten from a twentieth of the input to one value.
        """
        count, width = delta.shape
        best = Found(delta.clone(), self.margins.gaps(rows.x + delta, rows.y))
        places = torch.randint(width, (tries, count, 1), generator=generator).to(delta.device)
        signs = (torch.randint(2, (tries, count, 1), generator=generator) * 2.0 - 1).to(delta.device)
        for attempt in range(tries):
            self.tick()
            run = max(1, round((width / 20) ** (1 - attempt / tries)))
            where = (places[attempt] + torch.arange(run, device=delta.device)) % width
            push = 2.0 if rows.ball.norm == "linf" else (0.6, 0.3, 0.15)[attempt % 3] / math.sqrt(run)
            change = (signs[attempt] * rows.ball.eps * push).expand(-1, run)
            trial = rows.ball.project_(best.delta.scatter_add(1, where, change))
            gaps, margin = self.margins.gaps(rows.x + trial, rows.y), best.margin
            better = ((gaps.amin(1) <= margin) & (margin >= -self.tolerance))[:, None]
            best = Found(torch.where(better, trial, best.delta), torch.where(better, gaps, best.gaps))
        return best

    def shorten(self, x: Tensor, y: Tensor, found: Found, clean: Tensor) -> Tensor:
        """Counterexamples moved back to where the line from the `clean` gaps to theirs meets zero.

        One that is no counterexample there stays where it was.
        """
        rival = found.gaps.argmin(1, keepdim=True)
        near, far = clean.gather(1, rival), found.gaps.gather(1, rival)
        share = ((near + self.tolerance) / (near - far)).nan_to_num(1.0).clamp(0, 1)
        shorter = found.delta * (share + OVERSHOOT * (1 - share))
        margin = self.margins.gaps(x + shorter, y).amin(1, keepdim=True)
        return torch.where(margin < -self.tolerance, shorter, found.delta)
