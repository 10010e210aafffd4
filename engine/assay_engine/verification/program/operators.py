"""Linear maps that act on many columns at once, and can be cropped to a window.

A tensor is (neurons, columns), with neurons in (height, width, channel) order. With the columns last, a
convolution is a few batched matrix products over views. In float64 that is several times faster than torch's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from assay_engine.models.network.layers import Conv, Pair
from assay_engine.verification.lipschitz.norms import ROUND_UP, dilated_kernel, unshuffled

WeightMap = Callable[[Tensor], Tensor]
"""Applied to every weight. It keeps zeros zero."""

_SKIP_ZEROS_FROM = 2**14
"""The size of a product's result from which it pays to look for rows of zeros."""


def take_columns(matrix: Tensor, index: Tensor) -> Tensor:
    """`matrix[:, index]`, several times faster."""
    return matrix.gather(1, index.expand(len(matrix), -1))


class Grid(NamedTuple):
    height: int
    width: int
    channels: int

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def whole(self) -> "Window":
        return Window(0, self.height, 0, self.width)


class Window(NamedTuple):
    """Every channel of the positions [top, bottom) × [left, right)."""

    top: int
    bottom: int
    left: int
    right: int

    def grid(self, whole: Grid) -> Grid:
        return Grid(self.bottom - self.top, self.right - self.left, whole.channels)

    def neurons(self, whole: Grid) -> NDArray[np.int64]:
        cells = np.arange(self.top, self.bottom)[:, None] * whole.width + np.arange(self.left, self.right)
        return (cells[..., None] * whole.channels + np.arange(whole.channels)).ravel()

    def union(self, other: "Window") -> "Window":
        top, left = min(self.top, other.top), min(self.left, other.left)
        return Window(top, max(self.bottom, other.bottom), left, max(self.right, other.right))


@dataclass(frozen=True, eq=False)
class Matrix:
    weight: Tensor
    source: Grid
    norm: float
    """An upper bound, before any `mapped`."""
    skips_zeros: bool = True
    """Whether `transposed` looks for rows of zeros, which a matrix without its dead neurons need not."""

    @property
    def fan_out(self) -> int:
        """The most products with a weight other than zero in one entry of `transposed`."""
        return len(self.weight)

    def apply(self, x: Tensor) -> Tensor:
        return self.weight @ x

    def transposed(self, x: Tensor) -> Tensor:
        if self.skips_zeros and x.is_cpu and x.shape[1] * self.source.size >= _SKIP_ZEROS_FROM:
            # The columns are mostly of one example, whose dead neurons are then rows of zeros.
            used = x.abs().amax(1).nonzero()[:, 0]
            if len(used) < 0.85 * len(x):
                return self.weight.index_select(0, used).T @ x.index_select(0, used)
        return self.weight.T @ x

    def mapped(self, change: WeightMap) -> Self:
        return replace(self, weight=change(self.weight))

    def reads(self, window: Window) -> Window:
        return self.source.whole

    def cropped(self, target: Window, source: Window) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Convolution:
    """A convolution without its bias, run at stride 1 on the unshuffled input."""

    layer: Conv
    source: Grid
    target: Grid
    padding: Pair
    """Above and to the left; negative where a cropped source starts before the first position read."""
    taps: Tensor
    """(kernel rows, out, kernel columns · phases · in)."""
    reversed_taps: Tensor
    """(kernel rows, phases · in, kernel columns · out), flipped."""
    norm: float

    @classmethod
    def of(cls, layer: Conv, source: Grid, target: Grid, norm: float) -> Self:
        cells = unshuffled(cls.kernel_of(layer), layer.stride).permute(4, 5, 2, 3, 1, 0).flatten(2, 4)
        taps = cells.permute(0, 3, 1, 2).flatten(2).contiguous()
        reversed_taps = cells.flip(0, 1).transpose(1, 2).flatten(2).contiguous()
        return cls(layer, source, target, layer.padding, taps, reversed_taps, norm)

    @staticmethod
    def kernel_of(layer: Conv) -> Tensor:
        """(out, in, height, width), with dilation and groups written out as zeros."""
        groups = torch.stack(dilated_kernel(layer).chunk(layer.groups))
        identity = torch.eye(layer.groups, dtype=groups.dtype)[:, None, :, None, None, None]
        return (groups[:, :, None] * identity).flatten(2, 3).flatten(0, 1)

    @property
    def extent(self) -> Pair:
        (height, width), (down, across) = self.layer.weight.shape[2:], self.layer.dilation
        return down * (height - 1) + 1, across * (width - 1) + 1

    @property
    def fan_out(self) -> int:
        return math.prod(self._cells) * self.target.channels

    def apply(self, x: Tensor) -> Tensor:
        (down, across), (rows, columns) = self.layer.stride, self._cells
        height, width = self.target.height + rows - 1, self.target.width + columns - 1
        padded = _frame(x.reshape(*self.source, -1), self.padding, height * down, width * across)
        cells = padded.view(height, down, width, -1, x.shape[1]).transpose(1, 2).flatten(2, 3)
        return _correlate(cells.contiguous(), self.taps).reshape(self.target.size, -1)

    def transposed(self, x: Tensor) -> Tensor:
        (down, across), (rows, columns) = self.layer.stride, self._cells
        (first_row, top), (first_column, left) = (
            divmod(self.padding[0], down),
            divmod(self.padding[1], across),
        )
        height, width = -(-(top + self.source.height) // down), -(-(left + self.source.width) // across)
        corner = (rows - 1 - first_row, columns - 1 - first_column)
        padded = _frame(x.reshape(*self.target, -1), corner, height + rows - 1, width + columns - 1)
        cells = _correlate(padded, self.reversed_taps).view(height, width, down, -1, x.shape[1])
        pixels = cells.transpose(1, 2).reshape(height * down, width * across, -1)
        return pixels[top : top + self.source.height, left : left + self.source.width].reshape(-1, x.shape[1])

    def mapped(self, change: WeightMap) -> Self:
        return replace(self, taps=change(self.taps), reversed_taps=change(self.reversed_taps))

    def reads(self, window: Window) -> Window:
        ends: list[int] = []
        for axis, (first, end) in enumerate((window[:2], window[2:])):
            stride, padding, size = self.layer.stride[axis], self.padding[axis], self.source[axis]
            start = min(max(first * stride - padding, 0), size - 1)
            ends += start, max(min((end - 1) * stride + self.extent[axis] - padding, size), start + 1)
        return Window(*ends)

    def cropped(self, target: Window, source: Window) -> Self:
        (down, across), (top, left) = self.layer.stride, self.padding
        padding = (top + source.top - target.top * down, left + source.left - target.left * across)
        return replace(
            self, source=source.grid(self.source), target=target.grid(self.target), padding=padding
        )

    @property
    def _cells(self) -> Pair:
        return len(self.taps), self.reversed_taps.shape[2] // self.target.channels


def _frame(x: Tensor, corner: Pair, height: int, width: int) -> Tensor:
    """Zeros of (height, width, ...) with `x` laid over them at `corner`, cut off where it sticks out."""
    if corner == (0, 0) and x.shape[:2] == (height, width):
        return x.contiguous()
    framed = x.new_zeros(height, width, *x.shape[2:])
    (top, left), bottom, right = corner, min(height, corner[0] + len(x)), min(width, corner[1] + x.shape[1])
    if bottom > max(top, 0) and right > max(left, 0):
        inside = x[max(-top, 0) : bottom - top, max(-left, 0) : right - left]
        framed[max(top, 0) : bottom, max(left, 0) : right] = inside
    return framed


def _correlate(x: Tensor, taps: Tensor) -> Tensor:
    """The unpadded correlation of a contiguous (height, width, channels, columns) tensor.

    One kernel row reads consecutive memory, so it is one product batched over positions. Positions whose
    window wraps round the right edge are computed and left out of the view.
    """
    (full_height, full_width, channels, columns), (rows, outputs, span) = x.shape, taps.shape
    height, width = full_height - rows + 1, full_width - span // channels + 1
    count, cell = (height - 1) * full_width + width, channels * columns
    total = x.new_empty(count, outputs, columns)
    for row in range(rows):
        start = x.storage_offset() + row * full_width * cell
        windows = x.as_strided((count, span, columns), (cell, columns, 1), start)
        total.baddbmm_(taps[row].expand(count, -1, -1), windows, beta=min(row, 1))
    cell = outputs * columns
    return total.as_strided((height, width, outputs, columns), (full_width * cell, cell, columns, 1))


@dataclass(frozen=True, eq=False)
class Sparse:
    """A map with few entries a row: a skip connection, a shuffle, a scaling or a pool."""

    matrix: csr_array
    source: Grid
    target: Grid
    changes: tuple[WeightMap, ...] = ()

    @cached_property
    def is_identity(self) -> bool:
        entries = self.matrix.tocoo()
        plain = (entries.row == entries.col) & (entries.data == 1)
        return self.source == self.target and entries.nnz == self.source.size and bool(plain.all())

    @cached_property
    def fan_out(self) -> int:
        return int(np.bincount(self.matrix.indices, minlength=1).max())

    def apply(self, x: Tensor) -> Tensor:
        return self._multiply(x, *self._rows)

    def transposed(self, x: Tensor) -> Tensor:
        return self._multiply(x, *self._columns)

    def mapped(self, change: WeightMap) -> Self:
        return replace(self, changes=(*self.changes, change))

    @property
    def norm(self) -> float:
        """‖A‖² is at most the largest absolute row sum of AAᵀ (Gershgorin)."""
        return float(np.sqrt(abs(self.matrix @ self.matrix.T).sum(axis=1).max())) * ROUND_UP

    def reads(self, window: Window) -> Window:
        cells = self.matrix[window.neurons(self.target)].indices // self.source.channels
        rows, columns = np.divmod(cells if len(cells) else np.zeros(1, int), self.source.width)
        return Window(int(rows.min()), int(rows.max()) + 1, int(columns.min()), int(columns.max()) + 1)

    def cropped(self, target: Window, source: Window) -> Self:
        matrix = self.matrix[target.neurons(self.target)][:, source.neurons(self.source)]
        return replace(self, matrix=matrix, source=source.grid(self.source), target=target.grid(self.target))

    @cached_property
    def _rows(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._tensors(self.matrix)

    @cached_property
    def _columns(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._tensors(csr_array(self.matrix.T))

    def _tensors(self, matrix: csr_array) -> tuple[Tensor, Tensor, Tensor]:
        weights = torch.tensor(matrix.data, dtype=torch.float64)
        for change in self.changes:
            weights = change(weights)
        index, starts = (
            torch.tensor(a, device=weights.device).long() for a in (matrix.indices, matrix.indptr)
        )
        return index, starts[:-1], weights

    @staticmethod
    def _multiply(x: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
        return F.embedding_bag(index, x.contiguous(), starts, mode="sum", per_sample_weights=weights)


Operator = Matrix | Convolution | Sparse
