"""An attack on a file whose decision is not the largest of its logits, so that no margin shows a break.

The file classifies every point tried: a full step up and down the gradient of each nearby rival, and of the
rivals together, then random points on the ball's surface.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.margins import ALL_RIVALS, Gradient
from assay_engine.attack.search import Search, SearchBatch

RIVALS, STEPS, RANDOM_POINTS, BISECTIONS = 3, 4, 32, 8


def attack_labels(
    search: Search,
    batch: SearchBatch,
    exact: Tensor,
    index: Tensor,
    found: Counterexamples,
    generator: torch.Generator,
) -> None:
    """`batch` holds the examples `index`, and `exact` their inputs as the user gave them."""
    unbroken, exact = torch.ones(len(index), dtype=torch.bool), exact.cpu()
    for delta in _trials(search, batch, generator):
        search.tick()
        tried, delta = unbroken.nonzero()[:, 0], delta.cpu()
        broken = tried[found.offer(index[tried], exact[tried], delta[tried])]
        if len(broken):
            _shorten(found, index[broken], exact[broken], delta[broken])
        unbroken[broken] = False
        if not unbroken.any():
            return


def _trials(search: Search, batch: SearchBatch, generator: torch.Generator) -> Iterator[Tensor]:
    ball, margins, start = batch.ball, search.margins, torch.zeros_like(batch.x)
    gaps = margins.gaps(batch.x, batch.y)
    nearest = gaps.topk(min(RIVALS, gaps.shape[1] - 1), largest=False).indices
    for rival in (*nearest.split(1, dim=1), torch.full_like(nearest[:, :1], ALL_RIVALS)):
        for sign in (1, -1):
            delta = start
            for step in range(STEPS):
                gradient: Gradient = "exact" if step else "widened"
                slopes = margins.gaps_and_slopes(batch.x + delta, batch.y, rival, gradient)[1]
                delta = ball.step(delta, sign * slopes[:, 0], 2.0 / (1 + step))
                yield delta
    for _ in range(RANDOM_POINTS):
        yield _on_surface(ball, start, generator)


def _on_surface(ball: Ball, start: Tensor, generator: torch.Generator) -> Tensor:
    return ball.step(start, torch.randn(start.shape, generator=generator).to(start), 2.0)


def _shorten(found: Counterexamples, index: Tensor, x: Tensor, delta: Tensor) -> None:
    share = delta.new_full((len(index), 1), 0.5)
    for halving in range(BISECTIONS):
        breaks = found.offer(index, x, delta * share)
        share += torch.where(breaks[:, None], -1, 1) * 0.25 / 2**halving
