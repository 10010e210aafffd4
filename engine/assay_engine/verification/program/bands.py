"""A program's linear maps as dense bands, which can be cut down to any set of living neurons.

Neurons are numbered through all the blocks, end to end. A few rows of an image read only a few rows of the
image before, which are consecutive neurons, so a convolution's matrix is a short stack of small dense ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from assay_engine.verification.program.operators import Window, take_columns
from assay_engine.verification.program.program import Program

_LEAST_NEURONS = 128
"""In a band: products with fewer rows run slowly."""


class Band(NamedTuple):
    """Neurons [start, end) of a block. Each term is the first neuron read, and a matrix from there on."""

    start: int
    end: int
    terms: list[tuple[int, Tensor]]


Piece = tuple[slice, list[tuple[slice, Tensor]]]
"""Rows of a matrix, and the blocks in them that are not zero, each with its columns. Blocks may overlap."""


def bands(program: Program, position: int) -> list[Band]:
    block, found = program.blocks[position], []
    height, width, channels = block.grid
    step = -(-_LEAST_NEURONS // (width * channels))
    for top in range(0, height, step):
        target, terms = Window(top, min(top + step, height), 0, width), []
        for at, operator in block.terms:
            grid = program.blocks[at].grid
            source = operator.reads(target)._replace(left=0, right=grid.width)
            identity = torch.eye(
                target.grid(block.grid).size, dtype=block.bias.dtype, device=block.bias.device
            )
            weight = operator.cropped(target, source).transposed(identity).T.contiguous()
            terms.append((program.starts[at] + source.top * grid.width * grid.channels, weight))
        found.append(Band(top * width * channels, target.bottom * width * channels, terms))
    return found


def restricted(stack: list[Band], rows: Tensor, columns: Tensor) -> list[Piece]:
    """The block's matrix from the ascending neurons `columns` to its own ascending neurons `rows`."""
    rows_here, columns_here = rows.cpu().numpy(), columns.cpu().numpy()
    pieces: list[Piece] = []
    for band in stack:
        own, terms = slice(*rows_here.searchsorted((band.start, band.end))), []
        for start, weight in band.terms:
            read = slice(*columns_here.searchsorted((start, start + weight.shape[1])))
            weight = weight.index_select(0, rows[own] - band.start)
            terms.append((read, take_columns(weight, columns[read] - start)))
        pieces.append((own, terms))
    return pieces
