"""Ellipsoids round one example at one eps, for deep networks in L2.

The recursion is that of `ellipsoids`, with what is known locally: a dead neuron drops out, a stable one has
slope 1, and an unstable one stays within a narrow sector of slopes through its clean point. The ellipsoid is
then a full matrix over the neurons, so this is the dearest method and the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.certify.boxes import Boxes
from assay_engine.certify.norms import ROUND_UP
from assay_engine.certify.program import Block, Program
from assay_engine.certify.stage import batch_elements, check_deadline
from assay_engine.networks.layers import PRelu

MOST_NEURONS = 4096
"""In one block. Time grows with the cube of it."""

_INFLATION = 1.8
"""The multiplier of an activation, over the least that is valid."""


class _Ellipsoid(NamedTuple):
    """Per unit of eps, the listed neurons of the listed blocks move within {G^½·u : ‖u‖ ≤ 1}; others stay."""

    gram: Tensor
    neurons: dict[int, Tensor]

    def spans(self) -> dict[int, slice]:
        spans, start = {}, 0
        for at, neurons in self.neurons.items():
            spans[at] = slice(start, start := start + len(neurons))
        return spans


@dataclass(frozen=True, eq=False)
class Sectors:
    program: Program

    @property
    def applies(self) -> bool:
        return all(
            block.grid.size <= MOST_NEURONS and isinstance(block.activation, PRelu | None)
            for block in self.program.blocks
        )

    def __call__(self, boxes: Boxes, positions: Iterator[int], deadline: float) -> None:
        first, shared = self._shared
        states = [shared] * len(boxes.eps)
        for position in positions:
            for example, state in enumerate(states if position >= first else []):
                check_deadline(deadline)
                states[example] = self._step(boxes, example, position, state)
        boxes.head = torch.stack([state.gram for state in states])

    @cached_property
    def _shared(self) -> tuple[int, _Ellipsoid]:
        """The first block with an activation, and the ellipsoid ahead of it, which all examples share."""
        like = self.program.blocks[0].bias
        state = _Ellipsoid(torch.eye(len(like), dtype=like.dtype, device=like.device), {0: _every(like)})
        for position, block in enumerate(self.program.blocks[1:], 1):
            state = self._extended(state, position, _every(block.bias))
            if block.activation:
                break
        return position, state

    def _step(self, boxes: Boxes, example: int, position: int, state: _Ellipsoid) -> _Ellipsoid:
        block = self.program.blocks[position]
        z, low, high = (values[position][:, example] for values in (boxes.z, boxes.low, boxes.high))
        can_die = block.activation is not None and block.leak is None
        if position not in state.neurons:
            state = self._extended(state, position, (z + high > 0).nonzero()[:, 0] if can_die else _every(z))
        neurons = state.neurons[position]
        variance = state.gram.diagonal()[: len(neurons)]
        spread = (variance + 1e-12 * variance.sum()).sqrt()
        reach = torch.full_like(z, torch.inf).index_copy_(0, neurons, spread * boxes.eps[example])
        low.clamp_(min=-reach)
        high.clamp_(max=reach)
        if block.activation is None:
            return state
        middle, radius = (part[neurons] for part in _sector(block, z, z + low, z + high))
        kept = ((middle != 0) | (radius != 0)).nonzero()[:, 0]
        rows = torch.cat([kept, torch.arange(len(neurons), len(state.gram), device=z.device)])
        gram = _activated(
            state.gram.index_select(0, rows).gather(1, rows.expand(len(rows), -1)),
            middle[kept],
            radius[kept],
            spread[kept],
        )
        return _Ellipsoid(gram, state.neurons | {position: neurons[kept]})

    def _extended(self, state: _Ellipsoid, position: int, neurons: Tensor) -> _Ellipsoid:
        """Put these neurons of the next block first, and drop the blocks that nothing reads any more."""
        needed = {at for block in self.program.blocks[position + 1 :] for at, _ in block.terms}
        spans = {at: span for at, span in state.spans().items() if at in needed}
        members = {position: neurons} | {at: state.neurons[at] for at in spans}
        size = sum(map(len, members.values()))
        extended = _Ellipsoid(state.gram.new_empty(size, size), members)
        cross = self._mapped(state, position, neurons, state.gram)
        own, *others = extended.spans().values()
        extended.gram[own, own] = self._mapped(state, position, neurons, cross.T)
        for new, old in zip(others, spans.values(), strict=True):
            extended.gram[own, new], extended.gram[new, own] = cross[:, old], cross[:, old].T
            for new_column, old_column in zip(others, spans.values(), strict=True):
                extended.gram[new, new_column] = state.gram[old, old_column]
        return extended

    def _mapped(self, state: _Ellipsoid, position: int, neurons: Tensor, columns: Tensor) -> Tensor:
        """These neurons of the block's linear map, on `columns` whose rows are the state's neurons."""
        blocks, spans = self.program.blocks, state.spans()
        mapped = columns.new_zeros(len(neurons), columns.shape[1])
        for at, operator in blocks[position].terms if mapped.numel() else ():
            width = max(16, batch_elements(columns.device) // blocks[at].grid.size)
            for part, into in zip(columns[spans[at]].split(width, 1), mapped.split(width, 1), strict=True):
                full = part.new_zeros(blocks[at].grid.size, part.shape[1])
                full[state.neurons[at]] = part
                into += operator.apply(full).index_select(0, neurons)
        return mapped


def _every(values: Tensor) -> Tensor:
    return torch.arange(len(values), device=values.device)


def _sector(block: Block, z: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the radius of the slopes (f(p) − f(z)) / (p − z) for p in [low, high]."""
    least = torch.where(z > 0, z / (z - low.clamp(max=0)), 0)
    most = torch.where(z > 0, 1, torch.where(high > 0, high / (high - z), 0))
    leak = 0 if block.leak is None else block.leak.flatten()
    return leak + (1 - leak) * (least + most) / 2, ((1 - leak) * (most - least) / 2).abs()


def _activated(gram: Tensor, middle: Tensor, radius: Tensor, spread: Tensor) -> Tensor:
    """In place, the update of `ellipsoids._activated` on the first rows, with S on the unstable ones alone.

    S is sized by power iteration. That is only a guess: the Cholesky factor is what proves S − G positive.
    """
    unstable = (radius * spread > 0).nonzero()[:, 0]
    if len(unstable):
        rows = gram.index_select(0, unstable)
        own, shape = rows[:, unstable], spread[unstable] / radius[unstable]
        vector = torch.cos(_every(shape).to(shape))
        for _ in range(8):
            vector = own @ (vector / vector.norm()) / shape
        multiplier = _INFLATION * vector.norm() * shape
        root, failed = torch.linalg.cholesky_ex(multiplier.diag() - own)
        if failed:
            multiplier = _INFLATION * own.abs().sum(1) + spread[unstable].square()
            root, failed = torch.linalg.cholesky_ex(multiplier.diag() - own)
        half = torch.linalg.solve_triangular(root, rows, upper=False).masked_fill_(failed > 0, torch.nan)
        _add_square(gram, half)
    gram[: len(middle)] *= middle[:, None]
    gram[:, : len(middle)] *= middle
    if len(unstable):
        gram.diagonal().index_add_(0, unstable, radius[unstable].square() * multiplier * ROUND_UP)
    return gram


def _add_square(gram: Tensor, half: Tensor, band: int = 256) -> None:
    """gram += halfᵀ·half, computing one triangle."""
    for start in range(0, len(gram), band):
        end = start + band
        gram[start:end, start:].addmm_(half[:, start:end].T, half[:, start:])
        gram[end:, start:end] = gram[start:end, end:].T
