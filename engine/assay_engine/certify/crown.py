"""CROWN (Zhang et al., 2018): bound a row by carrying it back to the input along straight lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.certify.boxes import Boxes
from assay_engine.certify.lines import Lines
from assay_engine.certify.program import Cone, Program, pull_back
from assay_engine.certify.stage import SLACK, batch_elements, check_deadline


@dataclass(frozen=True, eq=False)
class Crown:
    """Bounds on the last block of `cone`, given lines for the blocks before it."""

    program: Program
    boxes: Boxes
    cone: Cone

    def lower_bounds(
        self, wanted: Tensor, signs: Tensor, deadline: float, anchor: Tensor | None = None
    ) -> Tensor:
        """Lower bounds on signs_i·d_i + anchor·d, or −inf where not `wanted`. All are (neurons, examples)."""
        found = torch.full_like(signs, -torch.inf)
        ranking = wanted.to(torch.uint8).argsort(dim=0, descending=True, stable=True)
        windows = self.cone.windows
        passed = self.cone.terms if self.cone.rotated else windows
        widest = max(windows[at].grid(self.program.blocks[at].grid).size for at in passed)
        for examples, ranks in _groups(wanted.sum(0), batch_elements(signs.device) // widest):
            check_deadline(deadline)
            neurons = ranking[ranks, examples].T
            rows = signs.new_zeros(len(signs), *neurons.shape)
            rows.scatter_(0, neurons[None], signs[neurons, examples[:, None]][None])
            if anchor is not None:
                rows += anchor[:, examples, None]
            found[neurons, examples[:, None]] = self._least(examples, rows)
        return found.masked_fill_(~wanted, -torch.inf)

    def crop(self, position: int, values: Tensor) -> Tensor:
        """The cone's part of a block's (neurons, examples), as a view (rows, neurons a row, examples)."""
        (height, _, channels), window = self.program.blocks[position].grid, self.cone.windows[position]
        rows = values.view(height, -1, values.shape[1])
        return rows[window.top : window.bottom, window.left * channels : window.right * channels]

    def _least(self, examples: Tensor, rows: Tensor) -> Tensor:
        """A lower bound (examples, rows) on row·d, for `rows` (neurons, examples, rows).

        At an activation a positive coefficient takes the lower line and a negative one the upper. At the
        input, L∞ takes the worst corner of the box; L2 takes eps times the norm of those that have room.
        """
        boxes, total = self.boxes, rows.new_zeros(len(examples), 1, rows.shape[2])

        def table(position: int, values: Tensor) -> Tensor:
            window = self.crop(position, values)
            return window.gather(2, examples.expand(*window.shape[:2], -1)).flatten(0, 1)

        def through(position: int, flat: Tensor) -> Tensor:
            if position not in boxes.lines:
                return flat
            lines = Lines(*(table(position, part) for part in boxes.lines[position]))
            coefficients = flat.view(-1, *rows.shape[1:])
            negative = coefficients.clamp(max=0)
            total.add_(_weigh(lines.offset, coefficients)).add_(_weigh(lines.extra_offset, negative))
            coefficients.mul_(lines.slope[..., None]).addcmul_(negative, lines.extra_slope[..., None])
            return flat

        coefficients = pull_back(self.cone, rows.flatten(1), through).view(-1, *rows.shape[1:])
        if self.cone.rotated:
            total -= coefficients.square_().sum(0).sqrt_()[:, None] * boxes.eps[examples, None, None]
        elif boxes.gains is None:
            low, high = table(0, boxes.low[0]), table(0, boxes.high[0])
            total += _weigh((low + high) / 2, coefficients)
            total -= _weigh((high - low) / 2, coefficients.abs_())
        else:
            squares = _weigh(table(0, boxes.high[0]).sign(), coefficients.clamp(max=0).square_())
            squares += _weigh(table(0, boxes.low[0]).sign().neg_(), coefficients.clamp_(min=0).square_())
            total -= squares.sqrt_() * boxes.eps[examples, None, None]
        return (total - SLACK * total.abs())[:, 0]


def _weigh(weights: Tensor, coefficients: Tensor) -> Tensor:
    """(neurons, examples) and (neurons, examples, rows), summed over neurons to (examples, 1, rows)."""
    return weights.T.contiguous()[:, None] @ coefficients.transpose(0, 1)


def _groups(counts: Tensor, columns: int) -> Iterator[tuple[Tensor, slice]]:
    """Batches of about `columns` rows. Examples with like counts go together, so that little is padding."""
    ordered, order = counts.sort(descending=True)
    sizes, start, columns = ordered.tolist(), 0, max(columns, 16)
    while start < len(sizes) and (size := sizes[start]):
        end = start + 1
        while end < len(sizes) and (end + 1 - start) * size <= columns and sizes[end]:
            end += 1
        pieces = max(1, size // columns)
        for piece in range(pieces):
            yield order[start:end], slice(size * piece // pieces, size * (piece + 1) // pieces)
        start = end
