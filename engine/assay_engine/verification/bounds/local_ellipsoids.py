"""Ellipsoids round one example at one eps, for deep networks in L2.

The recursion is that of `ellipsoids`, with what is known locally: a dead neuron drops out, a stable one has
slope 1, and an unstable one stays within a narrow sector of slopes through its clean point. The ellipsoid is
then a full matrix over the living neurons, so this is the costliest method and the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.models.network.layers import PRelu
from assay_engine.verification.bounds.boxes import Boxes
from assay_engine.verification.lipschitz.norms import ROUND_UP
from assay_engine.verification.program.bands import Band, bands, restricted
from assay_engine.verification.program.operators import take_columns
from assay_engine.verification.program.program import Block, Program
from assay_engine.verification.stage import check_deadline

MOST_NEURONS = 4096
"""In one block. Time grows with the cube of it."""

_INFLATION = 1.8
"""The multiplier of an activation, over the least that is valid."""


class _Ellipsoid(NamedTuple):
    """Per unit of eps, the outputs of `neurons` move within {P^½·u : ‖u‖ ≤ 1}. Others are dead or not read.

    P = D·(G + G_·u (S − G_uu)⁻¹ G_u·)·D + E is the update of `ellipsoids._activated` on the `unstable` ones,
    u. It is kept in factors, which are cheaper to carry through the next linear map than to multiply out.
    """

    neurons: Tensor
    """Ascending, in the numbering of `bands`."""
    gram: Tensor
    """G, ahead of the activation."""
    slopes: Tensor
    """The diagonal of D: the middle of each sector."""
    noise: Tensor
    """The diagonal of E: each sector's squared radius times S."""
    unstable: Tensor
    root: Tensor
    """The Cholesky factor of S − G_uu."""


class _Image(NamedTuple):
    """T·P·Tᵀ = `left`·Tᵀ + `half`·`half`ᵀ, where T copies the `carried` neurons and gives some of a block."""

    left: Tensor
    half: Tensor
    variance: Tensor
    """The diagonal, for the block's neurons."""
    carried: Tensor


@dataclass(frozen=True, eq=False)
class LocalEllipsoids:
    program: Program

    @property
    def applies(self) -> bool:
        return all(
            block.grid.size <= MOST_NEURONS and isinstance(block.activation, PRelu | None)
            for block in self.program.blocks
        )

    def __call__(self, boxes: Boxes, positions: Iterator[int], deadline: float) -> None:
        states: dict[int, _Ellipsoid] = {}
        for position in positions:
            for example in range(len(boxes.eps)):
                check_deadline(deadline)
                states[example] = self._step(boxes, example, position, states.get(example, self._first))
        boxes.head = torch.stack([state.gram for state in states.values()])

    @cached_property
    def _bands(self) -> list[list[Band]]:
        return [bands(self.program, position) for position in range(len(self.program.blocks))]

    @cached_property
    def _last_reader(self) -> Tensor:
        """For every neuron, the last block with a weight on it."""
        last = self.program.blocks[0].bias.new_zeros(self.program.neurons, dtype=torch.long)
        for position, block in enumerate(self._bands):
            for band in block:
                for start, weight in band.terms:
                    last[start : start + weight.shape[1]].masked_fill_((weight != 0).any(0), position)
        return last

    @cached_property
    def _first(self) -> _Ellipsoid:
        """Ahead of block 1's activation, where all examples share it."""
        inputs, neurons = (_every(block.bias) for block in self.program.blocks[:2])
        ball = _linear(inputs, torch.eye(len(inputs), dtype=torch.float64, device=inputs.device))
        image = self._image(ball, 1, neurons)
        return self._squared(ball, 1, neurons, neurons, image)

    def _step(self, boxes: Boxes, example: int, position: int, state: _Ellipsoid) -> _Ellipsoid:
        """Narrow the block's intervals to the ellipsoid, and put that through the block's activation."""
        block = self.program.blocks[position]
        z, low, high = (values[position][:, example] for values in (boxes.z, boxes.low, boxes.high))
        if position == 1:
            neurons, variance = _every(z), state.gram.diagonal()[-len(z) :]
        else:
            neurons = (~(z + high <= 0)).nonzero()[:, 0] if block.can_die else _every(z)
            image = self._image(state, position, neurons)
            variance = image.variance
        spread = (variance + 1e-12 * variance.sum()).sqrt()
        reach = torch.full_like(z, torch.inf).index_copy_(0, neurons, spread * boxes.eps[example])
        low.clamp_(min=-reach)
        high.clamp_(max=reach)
        middle, radius = (part[neurons] for part in _sector(block, z, z + low, z + high))
        kept = ((middle != 0) | (radius != 0)).nonzero()[:, 0]
        if position == 1:
            rows = _after(len(state.gram) - len(z), kept)
            state = _linear(state.neurons[rows], take_columns(state.gram.index_select(0, rows), rows))
        else:
            state = self._squared(state, position, neurons, kept, image)
        return _activated(state, middle[kept], radius[kept], spread[kept])

    def _image(self, state: _Ellipsoid, position: int, neurons: Tensor) -> _Image:
        """With X = T·D·G, `left` is X·D + T·E, and `half` is X_·u·root⁻ᵀ. Carried neurons come first."""
        carried = (self._last_reader[state.neurons] > position).nonzero()[:, 0]
        pieces = restricted(self._bands[position], neurons, state.neurons)
        left = state.gram.new_zeros(len(carried) + len(neurons), len(state.gram))
        copies, own = left.split([len(carried), len(neurons)])
        torch.index_select(state.gram, 0, carried, out=copies).mul_(state.slopes[carried, None])
        for rows, terms in pieces:
            for columns, weight in terms:
                own[rows].addmm_(weight * state.slopes[columns], state.gram[columns])
        half = torch.linalg.solve_triangular(
            state.root.T, take_columns(left, state.unstable), upper=True, left=False
        )
        left *= state.slopes
        copies[_every(carried), carried] += state.noise[carried]
        variance = half[len(carried) :].square().sum(1)
        for rows, terms in pieces:
            for columns, weight in terms:
                own[rows, columns].addcmul_(weight, state.noise[columns])
            for columns, weight in terms:
                variance[rows] += (own[rows, columns] * weight).sum(1)
        return _Image(left, half, variance, carried)

    def _squared(
        self, state: _Ellipsoid, position: int, neurons: Tensor, kept: Tensor, image: _Image
    ) -> _Ellipsoid:
        """Multiply the image out on the carried neurons and on `neurons[kept]`, computing one triangle."""
        count, neurons = len(image.carried), neurons[kept]
        left, half = (part.index_select(0, _after(count, kept)) for part in (image.left, image.half))
        gram = left.new_empty(len(left), len(left))
        gram[:count, :count] = take_columns(left[:count], image.carried).addmm_(half[:count], half[:count].T)
        for rows, terms in restricted(self._bands[position], neurons, state.neurons):
            start, end = count + rows.start, count + rows.stop
            strip = half[start:end] @ half[:end].T
            for columns, weight in terms:
                strip.addmm_(weight, left[:end, columns].T)
            gram[start:end, :end], gram[:start, start:end] = strip, strip[:, :start].T
        return _linear(
            torch.cat([state.neurons[image.carried], neurons + self.program.starts[position]]), gram
        )


def _every(values: Tensor) -> Tensor:
    return torch.arange(len(values), device=values.device)


def _after(count: int, index: Tensor) -> Tensor:
    """The first `count` places, then `index` among those that follow."""
    return torch.cat([torch.arange(count, device=index.device), index + count])


def _linear(neurons: Tensor, gram: Tensor) -> _Ellipsoid:
    ones = gram.new_ones(len(gram))
    return _Ellipsoid(neurons, gram, ones, 0 * ones, neurons[:0], gram.new_empty(0, 0))


def _sector(block: Block, z: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The middle and the radius of the slopes (f(p) − f(z)) / (p − z) for p in [low, high]."""
    if block.activation is None:
        return torch.ones_like(z), torch.zeros_like(z)
    least = torch.where(z > 0, z / (z - low.clamp(max=0)), 0)
    most = torch.where(z > 0, 1, torch.where(high > 0, high / (high - z), 0))
    leak = 0 if block.leak is None else block.leak.flatten()
    return leak + (1 - leak) * (least + most) / 2, ((1 - leak) * (most - least) / 2).abs()


def _activated(state: _Ellipsoid, middle: Tensor, radius: Tensor, spread: Tensor) -> _Ellipsoid:
    """Put the last neurons of a `_linear` ellipsoid through their sectors.

    S is sized by power iteration. That is only a guess: the Cholesky factor is what proves S − G_uu positive.
    """
    carried, loose = len(state.gram) - len(middle), (radius * spread > 0).nonzero()[:, 0]
    state.slopes[carried:], unstable = middle, loose + carried
    if not len(unstable):
        return state
    own, shape = take_columns(state.gram.index_select(0, unstable), unstable), spread[loose] / radius[loose]
    vector = torch.cos(_every(shape).to(shape))
    for _ in range(8):
        vector = own @ (vector / vector.norm()) / shape
    multiplier = _INFLATION * vector.norm() * shape
    root, failed = torch.linalg.cholesky_ex(multiplier.diag().sub_(own))
    if failed:
        multiplier = _INFLATION * own.abs().sum(1) + spread[loose].square()
        root, failed = torch.linalg.cholesky_ex(multiplier.diag().sub_(own))
        root.masked_fill_(failed > 0, torch.nan)
    state.noise[unstable] = radius[loose].square() * multiplier * ROUND_UP
    return state._replace(unstable=unstable, root=root)
