"""An attack on a file whose decision is not the largest of its logits, so that no margin shows a break.

Every point tried goes to the judge: a full step up and down the gradient of each nearby rival, and of the
rivals together, then random points on the ball's surface.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from assay_engine.attack.ball import Ball
from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.search import Rows, Search

RIVALS, STEPS, RANDOM_POINTS, BISECTIONS = 3, 4, 32, 8


def attack_labels(
    search: Search,
    rows: Rows,
    exact: Tensor,
    index: Tensor,
    found: Counterexamples,
    generator: torch.Generator,
) -> None:
    """`rows` are the examples `index`, and `exact` their inputs as the user gave them."""
    standing = torch.ones(len(index), dtype=torch.bool)
    for delta in _trials(search, rows, generator):
        search.tick()
        tried, delta = standing.nonzero()[:, 0], delta.cpu()
        broken = tried[found.offer(index[tried], exact[tried], delta[tried])]
        if len(broken):
            _shorten(found, index[broken], exact[broken], delta[broken])
        standing[broken] = False
        if not standing.any():
            return


def _trials(search: Search, rows: Rows, generator: torch.Generator) -> Iterator[Tensor]:
    ball, margins, start = rows.ball, search.margins, torch.zeros_like(rows.x)
    gaps = margins.gaps(rows.x, rows.y)
    nearest = gaps.topk(min(RIVALS, gaps.shape[1] - 1), largest=False).indices
    for rival in (*nearest.split(1, dim=1), None):
        for sign in (1, -1):
            delta = start
            for step in range(STEPS):
                slopes = margins.gaps_and_slopes(rows.x + delta, rows.y, rival, coarse=not step)[1]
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
