"""Feature columns or images as a standardised matrix, and as conditions that can be put in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay_engine.datasets.categories import Categories
from assay_engine.sources.columns import Feature, Numbers
from assay_engine.sources.sample import Floats, Ints, Mask, fold, one_hot, some_rows

MAX_LEVELS = 32
MAX_WIDTH = 96
ARRAY_WIDTH = 48
ROWS_PER_FEATURE = 12
MAX_CONDITIONS = 112
LEAST_CONDITION_SHARE, LEAST_CONDITION_ROWS = 0.002, 5
# Scaling a rare category to unit variance would make its few rows very long.
LEAST_VARIANCE = 0.02
FEW_VALUES = 6
COMPONENT_ROWS = 3_000
CHUNK_ELEMENTS = 2**22


@dataclass(frozen=True)
class Encoded:
    features: Floats
    conditions: Mask
    wording: list[str]
    """Each condition in words."""
    reduced_from: int | None
    """The width before principal components were taken."""


@dataclass(frozen=True)
class _Condition:
    priority: int
    wording: str
    holds: Callable[[], Mask]


def encode_columns(features: Sequence[Feature], rows: int) -> Encoded:
    """Numbers become ranks, so that no tail is heavy; text becomes indicators."""
    dense, levels, conditions = [], [], []
    for feature in features:
        if isinstance(feature, Numbers):
            ranks, more = _encode_numbers(feature)
            dense.append(ranks)
            conditions += more
            if (missing := np.isnan(feature.values)).any():
                levels.append(missing.astype(np.int8))
        else:
            levels.append(fold(feature.codes + 1, MAX_LEVELS).astype(np.int8))
            conditions += _text_conditions(feature)
    # Row k of a column's table is the standardised indicator vector of its level k.
    tables = []
    for codes in levels:
        shares = np.bincount(codes) / rows
        indicators = one_hot(np.arange(len(shares)))
        means = shares @ indicators
        scales = np.sqrt(np.maximum(means * (1 - means), LEAST_VARIANCE))
        tables.append(((indicators - means) / scales).astype(np.float32))

    def matrix(chosen: slice | Ints) -> Floats:
        parts = [ranks[chosen, None] for ranks in dense]
        parts += [table.take(codes[chosen], axis=0) for table, codes in zip(tables, levels, strict=True)]
        return np.hstack(parts)

    width = len(dense) + sum(table.shape[1] for table in tables)
    target = _workable(rows, MAX_WIDTH)
    if width > target:
        return Encoded(_components(matrix, rows, width, target), *_choose(conditions, rows), width)
    whole = matrix(slice(None)) if width else np.zeros((rows, 0), np.float32)
    return Encoded(whole, *_choose(conditions, rows), None)


def encode_arrays(x: NDArray[Any], order: Ints) -> Encoded:
    """The leading principal components of the examples x[order], each then treated as a column."""
    flat, rows = x.reshape(len(x), -1), len(order)
    width, target = flat.shape[1], _workable(rows, ARRAY_WIDTH)
    if width <= target:
        return encode_columns([Numbers(f"x[{k}]", flat[order, k]) for k in range(width)], rows)
    reduced = _components(lambda chosen: flat[order[chosen]].astype(np.float32), rows, width, target)
    named = [Numbers(f"principal component {k + 1} of x", column) for k, column in enumerate(reduced.T)]
    encoded = encode_columns(named, rows)
    return Encoded(encoded.features, encoded.conditions, encoded.wording, width)


def _workable(rows: int, most: int) -> int:
    return int(np.clip(rows // ROWS_PER_FEATURE, 8, most))


def _components(matrix: Callable[[slice | Ints], Floats], rows: int, width: int, count: int) -> Floats:
    """Standardised leading principal components, by subspace iteration on a sample of the rows."""
    drawn = matrix(
        some_rows(np.arange(rows), min(COMPONENT_ROWS, max(4 * count, 16 * CHUNK_ELEMENTS // width)))
    )
    centre = drawn.mean(0)
    drawn -= centre
    scale = max(float(np.abs(drawn).max()), 1e-30)
    drawn /= scale
    basis = np.random.default_rng(0).standard_normal((width, min(count + 16, width)), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(drawn.T @ (drawn @ basis))[0]
    scores = (drawn @ basis).astype(np.float64)
    variances, rotation = np.linalg.eigh(scores.T @ scores / len(scores))
    variances, rotation = variances[::-1][:count], rotation[:, ::-1][:, :count]
    # Components that are only rounding error stay small.
    spreads = np.sqrt(np.maximum(variances, 1e-4 * variances[0] + 1e-30))
    projection = (basis @ rotation / spreads).astype(np.float32)
    step = max(1, CHUNK_ELEMENTS // width)
    chunks = (matrix(slice(start, start + step)) for start in range(0, rows, step))
    return np.vstack([(chunk - centre) / np.float32(scale) @ projection for chunk in chunks])


def _encode_numbers(feature: Numbers) -> tuple[Floats, list[_Condition]]:
    """Standardised mid-ranks, 0 where missing, and the column's conditions."""
    values, name = feature.values, feature.column
    present = ~np.isnan(values)
    distinct, positions, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    below = np.cumsum(counts) / counts.sum()
    middles = below - counts / counts.sum() / 2 - 0.5
    ranks = np.zeros(len(values), np.float32)
    ranks[present] = (middles / np.sqrt(max(middles**2 @ counts / counts.sum(), LEAST_VARIANCE / 4)))[
        positions
    ]

    def compare(priority: int, words: str, test: np.ufunc, index: int) -> _Condition:
        return _Condition(
            priority, f"{name} is {words}{distinct[index]:.7g}", lambda: test(values, distinct[index])
        )

    conditions = [] if present.all() else [_Condition(1, f"{name} is missing", lambda: ~present)]
    if len(distinct) <= FEW_VALUES:
        commonest = np.argsort(-counts, kind="stable").tolist()
        return ranks, conditions + [compare(rank // 2, "", np.equal, i) for rank, i in enumerate(commonest)]
    cuts: set[tuple[str, int]] = set()
    for priority, share, sides in _CUTS:
        index = min(int(np.abs(below - share).argmin()), len(distinct) - 2)
        for words, test in sides:
            if (words, index) not in cuts:
                cuts.add((words, index))
                conditions.append(compare(priority, words, test, index))
    # A value far commoner than its neighbours is a code, a default or a planted trigger.
    padded = np.pad(counts, 1)
    spikes = np.flatnonzero(counts > 4 * np.maximum(padded[:-2], padded[2:]))
    spikes = spikes[np.argsort(-counts[spikes], kind="stable")[:3]]
    return ranks, conditions + [compare(2 + rank, "", np.equal, i) for rank, i in enumerate(spikes.tolist())]


_AT_MOST, _ABOVE = ("at most ", np.less_equal), ("above ", np.greater)
_CUTS = (
    (0, 0.5, (_AT_MOST, _ABOVE)),
    (1, 0.25, (_AT_MOST,)),
    (1, 0.75, (_ABOVE,)),
    (2, 0.08, (_AT_MOST,)),
    (2, 0.92, (_ABOVE,)),
)


def _text_conditions(feature: Categories) -> list[_Condition]:
    def equals(rank: int, code: int) -> _Condition:
        value = "missing" if code < 0 else feature.labels[code]
        return _Condition(rank // 3, f"{feature.column} is {value}", lambda: feature.codes == code)

    counts = np.append(len(feature.codes) - feature.counts.sum(), feature.counts)
    commonest = np.argsort(-counts, kind="stable")[:MAX_CONDITIONS] - 1
    return [equals(rank, code) for rank, code in enumerate(commonest.tolist())]


def _choose(conditions: list[_Condition], rows: int) -> tuple[Mask, list[str]]:
    """Every column's first conditions before any column's later ones."""
    least = max(LEAST_CONDITION_ROWS, LEAST_CONDITION_SHARE * rows)
    masks, wording = [], []
    for condition in sorted(conditions, key=lambda condition: condition.priority):
        if least <= np.count_nonzero(mask := condition.holds()) < rows:
            masks.append(mask)
            wording.append(condition.wording)
        if len(masks) == MAX_CONDITIONS:
            break
    return np.ascontiguousarray(np.array(masks, bool).reshape(len(masks), rows).T), wording
