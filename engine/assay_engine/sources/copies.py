"""Sources that share more rows than chance explains. A copy gives one supplier two votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from assay_engine.sources.columns import Feature, Numbers
from assay_engine.sources.sample import Ints

# A row that occurs more often than this is a common kind of row, and says nothing of copying.
MOST_REPEATS = 100
LEAST_SHARED = 5
# Of the rare rows that chance would leave unshared.
LEAST_SHARE = 0.2
SIGMAS = 5
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Copy:
    other: int
    shared: int
    """Distinct rows that both hold, common kinds of row apart."""
    expected: float


def column_keys(features: Sequence[Feature], groups: Ints) -> Ints:
    """A 64-bit hash of each row. The label is left out: a copy with its labels changed is still a copy."""
    keys = groups.astype(np.uint64)
    for feature in features:
        values = feature.values if isinstance(feature, Numbers) else feature.codes
        keys = (keys ^ np.nan_to_num(values + 0.0, nan=np.inf).astype(np.float64).view(np.uint64)) * _MIXER
        keys ^= keys >> np.uint64(29)
    return keys


def array_keys(x: NDArray[Any], order: Ints) -> Ints:
    return np.fromiter((hash(x[row].tobytes()) for row in order), np.int64, len(order))


def find_copies(keys: Ints, sizes: Ints) -> dict[int, Copy]:
    """For each source that has one, the source with which it shares rows far beyond chance.

    Dealt at random, a row that occurs c times is in both i and j with probability
    1 − (1 − s_i)^c − (1 − s_j)^c + (1 − s_i − s_j)^c, where s are the sources' shares of all rows.
    Tables of a few coarse columns repeat rows all the time, and that is what this expects of them.
    """
    _, kinds, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    rare = repeats[kinds] <= min(MOST_REPEATS, 4 * len(sizes))
    sources = np.repeat(np.arange(len(sizes)), sizes)[rare]
    holds = csr_array((np.ones(len(sources), np.float32), (sources, kinds[rare])), (len(sizes), len(repeats)))
    holds.data[:] = 1
    shared = (holds @ holds.T).toarray()
    held = shared.diagonal().copy()
    np.fill_diagonal(shared, 0)
    partners = (shared / np.sqrt(np.maximum(held, 1))).argmax(1)
    times, kinds_of = np.unique(repeats[np.unique(kinds[rare])], return_counts=True)
    own, other = sizes[:, None] / sizes.sum(), sizes[partners, None] / sizes.sum()
    chances = np.clip(1 - (1 - own) ** times - (1 - other) ** times + (1 - own - other) ** times, 0, 1)
    expected, variance = chances @ kinds_of, (chances * (1 - chances)) @ kinds_of
    found = shared[np.arange(len(sizes)), partners]
    unshared = np.minimum(held, held[partners]) - expected
    needed = np.maximum(LEAST_SHARE * unshared, LEAST_SHARED + SIGMAS * np.sqrt(variance))
    return {
        int(source): Copy(int(partners[source]), int(found[source]), float(expected[source]))
        for source in np.flatnonzero(found - expected >= needed)
    }
