"""The most differently treated similar rows, and the lower bound on μ that they prove."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from assay.schemas.fairness import Individual, NearPair
from assay_engine.data.table.table import Table
from assay_engine.fairness.groups.shares import Codes, Floats
from assay_engine.fairness.inputs.features import Feature

SAMPLE_ROWS = 2_000
"""Every two of them are compared."""
BLOCK_ROWS = 64
SHOWN_PAIRS = 10
SHOWN_DIFFERENCES = 20


@dataclass(frozen=True)
class Space:
    """d² = Σ (Δ number / its standard deviation)² + the count of differing categories."""

    columns: list[str]
    deviations: dict[str, float]
    """Of the numeric columns."""
    numbers: Floats
    """[numeric columns, rows], in standard deviations."""
    codes: Codes
    """[categories, rows]. Whether a number is missing is one too."""

    def squared_distances(self, rows: slice, others: slice) -> Floats:
        """By subtraction, not from inner products: the smallest distances are the ones that matter."""
        squares = np.zeros((self.numbers[:, rows].shape[1], self.numbers[:, others].shape[1]))
        for column in self.numbers:
            difference = column[rows, None] - column[others]
            difference *= difference
            squares += difference
        differing = np.zeros(squares.shape, np.uint16)
        for codes in self.codes:
            differing += codes[rows, None] != codes[others]
        return squares + differing


def build_space(features: Sequence[Feature], rows: int, whole: Mapping[str, Floats]) -> Space:
    """`whole` has every row of some columns, whose deviations then do not depend on the sample."""
    deviations, numbers, codes = {}, [], []
    for feature in features:
        if feature.numbers is None:
            codes.append(feature.codes)
            continue
        missing = np.isnan(feature.numbers)
        deviations[feature.name] = _deviation(whole.get(feature.name, feature.numbers))
        scaled = feature.numbers / deviations[feature.name]
        numbers.append(np.where(missing, 0 if missing.all() else np.nanmean(scaled), scaled))
        if missing.any():
            codes.append(missing)
    names = [feature.name for feature in features]
    return Space(
        names, deviations, np.reshape(numbers, (-1, rows)), np.array(codes, np.int16).reshape(-1, rows)
    )


def _deviation(numbers: Floats) -> float:
    """1 for a constant. The numbers are scaled first, so that no square overflows."""
    numbers = numbers[~np.isnan(numbers)]
    largest = np.abs(numbers).max(initial=0)
    return (float((numbers / largest).std() * largest) if largest else 0.0) or 1.0


def find_near_pairs(
    sample: Table, space: Space, output: Floats, *, scored: bool, protected: Sequence[str]
) -> Individual:
    """Any pair's |Δ output| / d is at most μ."""
    count = sample.rows
    twin, partner = np.full(count, -1), np.zeros(count, np.intp)
    twin_gap, ratio, contradicted = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    for start in range(0, count, BLOCK_ROWS):
        block, later = slice(start, start + BLOCK_ROWS), slice(start, None)
        squares = space.squared_distances(block, later)
        gaps = (output[block, None] - output[later]) ** 2
        same = squares == 0
        clashes = gaps * same
        if clashes.any():
            twin[block], twin_gap[block] = start + clashes.argmax(1), clashes.max(1)
            contradicted[block] |= clashes.any(1)
            contradicted[later] |= clashes.any(0)
        squares[same] = np.inf
        gaps /= squares
        partner[block], ratio[block] = start + gaps.argmax(1), np.sqrt(gaps.max(1))

    def describe(first: int, second: int) -> NearPair:
        distance = float(
            np.sqrt(space.squared_distances(slice(first, first + 1), slice(second, second + 1))[0, 0])
        )
        differences: dict[str, tuple[str, str]] = {}
        for name in dict.fromkeys([*protected, *space.columns]):
            one, other = (sample.columns[name][row].as_py() for row in (first, second))
            if one != other and len(differences) < SHOWN_DIFFERENCES:
                differences[name] = ("" if one is None else str(one), "" if other is None else str(other))
        files, rows = zip(_place(sample, first), _place(sample, second), strict=True)
        return NearPair(
            rows=rows,
            files=files if sample.parts else None,
            distance=distance,
            outputs=(output[first], output[second]),
            ratio=abs(output[first] - output[second]) / distance if distance else None,
            differences=differences,
        )

    found = _strongest(twin, twin_gap, SHOWN_PAIRS // 2)
    found += _strongest(partner, ratio, SHOWN_PAIRS - len(found))
    return Individual(
        rows=count,
        columns=space.columns,
        deviations=space.deviations,
        output="score" if scored else "decision",
        pairs=[describe(*pair) for pair in found],
        identical_pairs=int(contradicted.sum()),
        lower_bound=float(ratio.max()),
        upper_bound=None,
    )


def _place(sample: Table, index: int) -> tuple[str, int]:
    """The user's file that holds a row of the sample, and its data row there, from 1."""
    row = index if sample.row_numbers is None else int(sample.row_numbers[index])
    for part in sample.parts:
        if row < part.rows:
            return part.name, row + 1
        row -= part.rows
    return sample.name, row + 1


def _strongest(partner: Codes, strength: Floats, most: int) -> list[tuple[int, int]]:
    """No row twice: one odd row would otherwise fill the list."""
    pairs: list[tuple[int, int]] = []
    used: set[int] = set()
    for row in np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)].tolist():
        pair = row, int(partner[row])
        if len(pairs) < most and used.isdisjoint(pair):
            pairs.append(pair)
            used.update(pair)
    return pairs
