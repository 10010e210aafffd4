"""Principal components, for tables and arrays that are too wide to work with."""

from collections.abc import Callable

import numpy as np

from assay_engine.data.threads import on_all_cores
from assay_engine.sources.features.sample import Ints, some_rows
from assay_engine.stats import Floats

# Fewer keeps more components of a small table, and overfits it (sources_trust false_alarms).
ROWS_PER_FEATURE = 12
DRAWN_ROWS, DRAWN_ELEMENTS = 3_000, 2**26
CHUNK_ELEMENTS = 2**21

Matrix = Callable[[slice | Ints], Floats]
"""Gives the chosen rows of a matrix that is not held whole, as a new float32 array."""


def workable_width(rows: int, most: int) -> int:
    return int(np.clip(rows // ROWS_PER_FEATURE, 8, most))


def principal_axes(matrix: Matrix, rows: int, width: int, count: int) -> tuple[Floats, Floats]:
    """(centre, axes) such that (x − centre)·axes are the `count` leading components, standardised.

    They come from subspace iteration on a sample of the rows.
    """
    drawn = matrix(some_rows(np.arange(rows), min(DRAWN_ROWS, max(4 * count, DRAWN_ELEMENTS // width))))
    centre = drawn.mean(0, dtype=np.float64).astype(np.float32)
    drawn -= centre
    scale = max(float(np.abs(drawn).max()), 1e-20)
    drawn /= scale
    basis = np.random.default_rng(0).standard_normal((width, min(count + 16, width)), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(drawn.T @ (drawn @ basis))[0]
    scores = (drawn @ basis).astype(np.float64)
    variances, rotation = np.linalg.eigh(scores.T @ scores / len(scores))
    variances, rotation = variances[::-1][:count], rotation[:, ::-1][:, :count]
    # Components that are only rounding error stay small.
    spreads = np.sqrt(np.maximum(variances, 1e-4 * variances[0] + 1e-20))
    return centre, (basis @ rotation / spreads / scale).astype(np.float32)


def components(matrix: Matrix, rows: int, width: int, count: int) -> Floats:
    centre, axes = principal_axes(matrix, rows, width, count)
    return in_chunks(lambda chunk: (matrix(chunk) - centre) @ axes, rows, width, count)


def in_chunks(matrix: Matrix, rows: int, read: int, width: int) -> Floats:
    """The whole (rows, width), made from `read` values a row, with no second copy of it."""
    whole, step = np.empty((rows, width), np.float32), max(1, CHUNK_ELEMENTS // max(read, 1))
    chunks = [slice(start, start + step) for start in range(0, rows if width else 0, step)]
    list(on_all_cores(lambda chunk: np.copyto(whole[chunk], matrix(chunk)), chunks))
    return whole
