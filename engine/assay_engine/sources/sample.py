"""A bundle as arrays: what every rule of the audit reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Sample:
    """Labelled rows, those of each source together. No source is empty."""

    features: Floats
    """(rows, width) float32, standardised on the pool."""
    conditions: Mask
    """(rows, conditions): simple facts about a row, such as `age is above 40`."""
    labels: Ints
    groups: Ints
    """All zero with no protected column."""
    bounds: Ints
    """(sources + 1,): source i holds the rows from bounds[i] up to bounds[i + 1]."""

    @property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def sources(self) -> int:
        return len(self.bounds) - 1

    def rows_of(self, source: int | np.integer) -> slice:
        return slice(self.bounds[source], self.bounds[source + 1])

    def only(self, sources: Sequence[int] | Ints) -> "Sample":
        rows = np.concatenate([np.arange(self.bounds[i], self.bounds[i + 1]) for i in sources])
        bounds = bounds_of(self.sizes[np.asarray(sources)])
        return Sample(
            self.features[rows], self.conditions[rows], self.labels[rows], self.groups[rows], bounds
        )


def bounds_of(sizes: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)])


def clean_count(sources: int, max_bad: float | None) -> int:
    """How many sources are assumed clean: a majority, or all but the share `max_bad`."""
    majority = sources // 2 + 1
    # 0.29 * 100 is just below 29 in floating point.
    return majority if max_bad is None else max(majority, sources - floor(max_bad * sources + 1e-9))


def kth_smallest(distances: Floats, count: int) -> Floats:
    """Each source's distance to its nearest `count` sources, itself included."""
    return np.partition(distances, count - 1, axis=1)[:, count - 1]


def fold(codes: Ints, limit: int) -> Ints:
    """Codes renumbered from 0, at most `limit` of them.

    Past the limit the commonest keep a code of their own and the rest are dealt out over the other codes,
    so that a change among rare values still moves some count.
    """
    counts = np.bincount(codes)
    if np.count_nonzero(counts) <= limit:
        return (np.cumsum(counts > 0) - 1)[codes]
    rank = np.argsort(np.argsort(-counts, kind="stable"))
    own = limit // 2
    return np.where(rank < own, rank, own + rank % (limit - own))[codes]


def one_hot(codes: Ints) -> Floats:
    """(rows, values) indicators. Of two values only the second's: the first's would repeat it."""
    values = int(codes.max()) + 1
    return np.asarray(codes[:, None] == np.arange(1 if values <= 2 else 0, values), np.float32)


def some_rows(rows: Ints, count: int) -> Ints:
    """At most `count` of `rows`, in a scrambled order that is fixed, so that a verdict needs no seed."""
    return np.random.default_rng(0).choice(rows, min(count, len(rows)), replace=False)
