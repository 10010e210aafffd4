"""CROWN (Zhang et al., 2018): bound a row by carrying it back to the input through linear relaxations."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.verification.bounds.boxes import Boxes
from assay_engine.verification.program.operators import take_columns
from assay_engine.verification.program.program import Cone, Program, pull_back
from assay_engine.verification.stage import SLACK, batch_elements, check_deadline

_Tables = dict[int, list[Tensor]]
"""The cone's part of each block's lines, and of the input's range, as (examples, neurons)."""


@dataclass(frozen=True, eq=False)
class Crown:
    """Bounds on the last block of `cone`, given lines for the blocks before it, in their precision."""

    program: Program
    boxes: Boxes
    cone: Cone

    def lower_bounds(
        self, wanted: Tensor, signs: Tensor, deadline: float, anchor: Tensor | None = None
    ) -> Tensor:
        """Lower bounds on signs_i·d_i + anchor·d, or −inf where not `wanted`. All are (neurons, examples)."""
        found = torch.full_like(signs, -torch.inf)
        counts, order = wanted.sum(0).sort(descending=True)
        sizes = [size for size in counts.tolist() if size]
        if not sizes:
            return found
        order, windows = order[: len(sizes)], self.cone.windows
        ranking = wanted[:, order].to(torch.uint8).argsort(dim=0, descending=True, stable=True)
        passed = self.cone.terms if self.cone.rotated else windows
        widest = max(windows[at].grid(self.program.blocks[at].grid).size for at in passed)
        tables = self._tables(order)
        elements = batch_elements(signs.device) * 8 // self.boxes.low[0].element_size()
        for group, ranks in _groups(sizes, elements // widest):
            check_deadline(deadline)
            neurons, examples = ranking[ranks, group].T, order[group, None]
            rows = self.boxes.low[0].new_zeros(len(signs), *neurons.shape)
            rows.scatter_(0, neurons[None], signs[neurons, examples][None].to(rows))
            if anchor is not None:
                rows += anchor[:, examples]
            found[neurons, examples] = self._least(rows, tables, group, self.boxes.eps[examples])
        found -= SLACK * found.abs()
        return found.masked_fill_(~(wanted & found.isfinite()), -torch.inf)

    def crop(self, position: int, values: Tensor) -> Tensor:
        """The cone's part of a block's (neurons, examples), as a view (rows, neurons a row, examples)."""
        (height, _, channels), window = self.program.blocks[position].grid, self.cone.windows[position]
        rows = values.view(height, -1, values.shape[1])
        return rows[window.top : window.bottom, window.left * channels : window.right * channels]

    def _tables(self, examples: Tensor) -> _Tables:
        def table(position: int, values: Tensor) -> Tensor:
            window = self.crop(position, values).flatten(0, 1)
            return take_columns(window, examples).T.contiguous()

        lines = self.boxes.lines
        tables = {at: [table(at, part) for part in lines[at]] for at in self.cone.terms if at in lines}
        if self.cone.rotated:
            return tables
        low, high = table(0, self.boxes.low[0]), table(0, self.boxes.high[0])
        if self.boxes.gains is None:
            return tables | {0: [(low + high) / 2, (high - low) / 2]}
        return tables | {0: [high.sign_(), low.sign_().neg_()]}

    def _least(self, rows: Tensor, tables: _Tables, group: slice, eps: Tensor) -> Tensor:
        """A float64 lower bound (examples, rows) on row·d, for `rows` (neurons, examples, rows).

        At an activation a positive coefficient takes the lower line and a negative one the upper. At the
        input, L∞ takes the worst corner of the box; L2 takes eps times the norm of those that have room.
        """
        total = eps.new_zeros(rows.shape[1:])

        def through(position: int, flat: Tensor) -> Tensor:
            if position not in tables:
                return flat
            slope, offset, extra_slope, extra_offset = (part[group] for part in tables[position])
            coefficients = flat.view(-1, *rows.shape[1:])
            negative = coefficients.clamp(max=0)
            total.add_(_weigh(offset, coefficients)).add_(_weigh(extra_offset, negative))
            coefficients.mul_(slope.T[..., None]).addcmul_(negative, extra_slope.T[..., None])
            return flat

        coefficients = pull_back(self.cone, rows.flatten(1), through).view(-1, *rows.shape[1:])
        if self.boxes.gains is None:
            middle, radius = (part[group] for part in tables[0])
            return total.add_(_weigh(middle, coefficients)).sub_(_weigh(radius, coefficients.abs_()))
        if self.cone.rotated:
            squares = coefficients.square_().sum(0)
        else:
            can_rise, can_fall = (part[group] for part in tables[0])
            squares = _weigh(can_rise, coefficients.clamp(max=0).square_())
            squares += _weigh(can_fall, coefficients.clamp_(min=0).square_())
        # Each square may have underflowed.
        return total - (squares.double() + 2 * len(coefficients) * torch.finfo(rows.dtype).tiny).sqrt_() * eps


def _weigh(weights: Tensor, coefficients: Tensor) -> Tensor:
    """(examples, neurons) and (neurons, examples, rows), summed over neurons to (examples, rows)."""
    return torch.bmm(weights[:, None], coefficients.transpose(0, 1))[:, 0]


def _groups(sizes: list[int], columns: int) -> Iterator[tuple[slice, slice]]:
    """The examples and ranks of batches of about `columns` rows. `sizes` descend, so little is padding."""
    start, columns = 0, max(columns, 16)
    while start < len(sizes):
        size = sizes[start]
        end, pieces = start + max(1, columns // size), max(1, size // columns)
        for piece in range(pieces):
            yield slice(start, end), slice(size * piece // pieces, size * (piece + 1) // pieces)
        start = end
