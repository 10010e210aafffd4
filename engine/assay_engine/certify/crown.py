"""CROWN (Zhang et al., 2018): bound a neuron by carrying its row back to the input along straight lines."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from assay_engine.certify.activations import Pool
from assay_engine.certify.boxes import Boxes
from assay_engine.certify.lines import Lines
from assay_engine.certify.norms import ROUND_UP
from assay_engine.certify.operators import Grid, Matrix, Window
from assay_engine.certify.region import Region
from assay_engine.certify.program import Cone, Program, pull_back
from assay_engine.certify.stage import SLACK, batch_elements, check_deadline
from assay_engine.networks.layers import PRelu


_TILES = 8
"""At most this many tiles along each side of an image."""


def _least(program: Program, boxes: Boxes, cone: Cone, examples: Tensor, rows: Tensor) -> Tensor:
    """A lower bound (examples, rows) on row·d, for `rows` (neurons, examples, rows) on the cone's last block.

    At an activation a positive coefficient takes the lower line and a negative one the upper. At the input,
    L∞ takes the worst corner of the box; L2 takes eps times the norm of the coefficients that have room.
    """
    total = rows.new_zeros(len(examples), 1, rows.shape[2])

    def table(position: int, values: Tensor) -> Tensor:
        return (
            _crop(program, position, cone.windows[position], values).index_select(2, examples).flatten(0, 1)
        )

    def weigh(weights: Tensor, coefficients: Tensor) -> Tensor:
        return weights.T.contiguous()[:, None] @ coefficients.transpose(0, 1)

    def through(position: int, flat: Tensor) -> Tensor:
        if position not in boxes.lines:
            return flat
        lines = Lines(*(table(position, part) for part in boxes.lines[position]))
        coefficients = flat.view(-1, *rows.shape[1:])
        negative = coefficients.clamp(max=0)
        total.add_(weigh(lines.offset, coefficients)).add_(weigh(lines.extra_offset, negative))
        coefficients.mul_(lines.slope[..., None]).addcmul_(negative, lines.extra_slope[..., None])
        return flat

    coefficients = pull_back(cone, rows.flatten(1), through).view(-1, *rows.shape[1:])
    if cone.rotated:
        total -= coefficients.square_().sum(0).sqrt_()[:, None] * boxes.eps[examples, None, None]
    elif boxes.gains is None:
        low, high = table(0, boxes.low[0]), table(0, boxes.high[0])
        total += weigh((low + high) / 2, coefficients)
        total -= weigh((high - low) / 2, coefficients.abs_())
    else:
        squares = weigh(table(0, boxes.high[0]).sign(), coefficients.clamp(max=0).square_())
        squares += weigh(table(0, boxes.low[0]).sign().neg_(), coefficients.clamp_(min=0).square_())
        total -= squares.sqrt_() * boxes.eps[examples, None, None]
    return (total - SLACK * total.abs())[:, 0]


def lower_bounds(
    program: Program, boxes: Boxes, cone: Cone, wanted: Tensor, signs: Tensor, anchor: Tensor | None = None
) -> Tensor:
    """Lower bounds on signs_i·d_i + anchor·d in the cone's last block, or −inf where not `wanted`.

    All are (neurons in the window, examples).
    """
    found = torch.full_like(signs, -torch.inf)
    ranking = wanted.to(torch.uint8).argsort(dim=0, descending=True, stable=True)
    widest = max(
        cone.windows[at].grid(program.blocks[at].grid).size
        for at in (cone.terms if cone.rotated else cone.windows)
    )
    for examples, ranks in _groups(wanted.sum(0), batch_elements(signs.device) // widest):
        neurons = ranking[ranks, examples].T
        rows = signs.new_zeros(len(signs), *neurons.shape)
        rows.scatter_(0, neurons[None], signs[neurons, examples[:, None]][None])
        if anchor is not None:
            rows += anchor[:, examples, None]
        found[neurons, examples[:, None]] = _least(program, boxes, cone, examples, rows)
    return found


@dataclass(frozen=True, eq=False)
class Refiner:
    """Narrows by CROWN the intervals of those neurons on which the activation is not yet linear, or that are pooled.

    An image is done tile by tile, each on the part of the network that it depends on.
    """

    program: Program
    region: Region
    _cones: dict[int, list[Cone]] = field(default_factory=dict)

    def __call__(self, boxes: Boxes, positions: Iterator[int], deadline: float) -> None:
        for position in positions:
            self._narrow_block(boxes, position, deadline)

    def _narrow_block(self, boxes: Boxes, position: int, deadline: float) -> None:
        blocks, z = self.program.blocks, boxes.z[position]
        block, pools = blocks[position], [later for later in blocks if isinstance(later.activation, Pool)]
        pooled = any(at == position for pool in pools for at, _ in pool.terms)
        if position == 1 or block in pools or not (block.activation or pooled):
            return
        # The end nearer to a kink goes first: if that settles the neuron's side, the other is not needed.
        towards_kink = torch.where(z > 0, 1.0, -1.0).to(z)
        for signs in (towards_kink, -towards_kink):
            low, high = boxes.low[position], boxes.high[position]
            wanted = high > low
            if isinstance(block.activation, PRelu) and not pooled:
                wanted = (z + low < 0) & (z + high > 0) & (block.activation.slope != 1)
            elif isinstance(block.activation, PRelu) and block.leak is None:
                wanted &= z + high > 0
            for cone in self._tiles(position):
                check_deadline(deadline)
                here, sign, fall, rise = (
                    _crop(self.program, position, cone.windows[position], values)
                    for values in (wanted, signs, low, high)
                )
                found = lower_bounds(self.program, boxes, cone, here.flatten(0, 1), sign.flatten(0, 1))
                fall.clamp_(min=torch.where(sign > 0, found.view(sign.shape), -torch.inf))
                rise.clamp_(max=torch.where(sign < 0, -found.view(sign.shape), torch.inf))

    def _tiles(self, position: int) -> list[Cone]:
        if position not in self._cones:
            height, width, _ = self.program.blocks[position].grid
            side = max(2, -(-max(height, width) // _TILES))
            self._cones[position] = [
                self.program.cone(
                    position, Window(top, min(top + side, height), left, min(left + side, width))
                )
                for top in range(0, height, side)
                for left in range(0, width, side)
            ]
            if self.region.norm == "l2" and self._narrow:
                self._cones[position] = [
                    replace(cone, terms=cone.terms | {1: ((0, self._narrow),)}, rotated=True)
                    for cone in self._cones[position]
                ]
        return self._cones[position]

    @cached_property
    def _narrow(self) -> Matrix | None:
        """For a wide first layer Wᵀ = QR, the square Rᵀ: it maps the L2 ball to the same set, at less cost."""
        (_, first), *others = [term for block in self.program.blocks for term in block.terms if term[0] == 0]
        if others or not isinstance(first, Matrix) or first.source.size < 2 * len(first.weight):
            return None
        weight = first.weight
        if self.region.frozen is not None:
            weight = weight * self.program.columns(~self.region.frozen[None].to(weight.device)).T
        return Matrix(torch.linalg.qr(weight.T, mode="r").R.T * ROUND_UP, Grid(1, 1, len(weight)))


def _groups(counts: Tensor, columns: int) -> Iterator[tuple[Tensor, slice]]:
    """Batches of about `columns` rows. Examples with like counts go together, so that little is padding."""
    ordered, order = counts.sort(descending=True)
    sizes, start, columns = ordered.tolist(), 0, max(columns, 16)
    while start < len(sizes) and (size := sizes[start]):
        examples = order[start : start + max(1, columns // size)]
        for first in range(0, size, columns):
            yield examples, slice(first, min(first + columns, size))
        start += len(examples)


def _crop(program: Program, position: int, window: Window, values: Tensor) -> Tensor:
    """A view (window rows, neurons in a row, examples) of a block's (neurons, examples)."""
    height, _, channels = program.blocks[position].grid
    rows = values.unflatten(0, (height, -1))
    return rows[window.top : window.bottom, window.left * channels : window.right * channels]
