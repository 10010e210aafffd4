"""Label leakage: columns that restate the label. One that is falsified with the label hides the change."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from assay_engine.data.table.categories import Categories
from assay_engine.sources.features.columns import LEAST_IDS, Feature, Numbers
from assay_engine.sources.features.sample import Ints, Mask, some_rows
from assay_engine.sources.features.words import Word
from assay_engine.stats import Floats

# Of the disagreement that chance gives. Two even classes reach it when 94% of the rows match. Higher would
# set aside real features: none in the tables of sources_trust reaches it.
MOST_DISAGREEMENT = 0.22
DRAWN_ROWS = 10_000


@dataclass(frozen=True)
class Restating:
    feature: Feature | Word
    is_measurement: bool
    """A number with many values may be a true cause of the label, not a copy of it."""

    @property
    def reason(self) -> str:
        if isinstance(self.feature, Word):
            return f"The word {self.feature.word!r} in it restates the label, so that word was set aside."
        return "It restates the label, so it could hide labels that were changed along with it."


class Finder:
    def __init__(self, labels: Ints, source: Ints) -> None:
        # In a shuffled order, so that the file's order breaks no tie.
        self._rows = some_rows(np.arange(len(labels)), DRAWN_ROWS)
        self._labels, self._source = labels[self._rows], source[self._rows]

    def restating(self, feature: Feature | Word) -> Restating | None:
        """If the column all but determines the label or, being a code, is determined by it.

        Each source may have a code of its own. A code counts even if only one source's restates the label.
        """
        if isinstance(feature, Word) and not (feature.word and feature.is_feature):
            return None
        values = np.unique(_values(feature)[self._rows], return_inverse=True)[1]
        is_measurement = isinstance(feature, Numbers) and bool(values.max() >= LEAST_IDS)
        directions = [(values, self._labels)] + [(self._labels, values)] * (not is_measurement)
        for given, predicted in directions:
            for source in (np.zeros_like(self._source), self._source):
                changes, chance = _changes(given, predicted, source)
                # Two standard deviations more, so that a few rows prove nothing.
                surely = (np.sqrt(changes) + 1) ** 2 <= MOST_DISAGREEMENT * chance
                in_sources = surely.sum() > is_measurement * np.count_nonzero(chance) / 2
                if in_sources or _are_few(changes, chance):
                    return Restating(feature, is_measurement)
        return None


def is_disputed(restating: Restating, labels: Ints, source: Ints, among: Mask) -> bool:
    """Whether these sources differ in how the label follows the column.

    Sorted by the column, a row disagrees if its label is not its neighbour's. χ² tests ask whether rows do so
    more often across sources than within them, and more often in some sources than in others.
    """
    rows: Ints = np.flatnonzero(among[source])
    rows, values = some_rows(rows, len(rows)), _values(restating.feature)
    rows = rows[np.argsort(values[rows], kind="stable")]
    first, second = rows[:-1], rows[1:]
    differ, across = labels[first] != labels[second], source[first] != source[second]
    tables = [(differ, across.astype(int)), (differ[across], source[first][across])]
    return any(_p_of_equal_rates(*table) < 0.01 for table in tables)


def has_no_common_rule(restating: Restating, labels: Ints, source: Ints, among: Mask) -> bool:
    """Whether these sources differ so much that, with their rows pooled, the column no longer restates."""
    if not is_disputed(restating, labels, source, among):
        return False
    rows = some_rows(np.flatnonzero(among[source]), DRAWN_ROWS)
    values = np.unique(_values(restating.feature)[rows], return_inverse=True)[1]
    return not _are_few(*_changes(values, labels[rows], np.zeros(len(rows), int)))


def _are_few(changes: Floats, chance: Floats) -> bool:
    return bool(max(changes.sum(), 1 / MOST_DISAGREEMENT) <= MOST_DISAGREEMENT * chance.sum())


def _p_of_equal_rates(hits: Mask, groups: Ints) -> float:
    rows = np.bincount(groups)
    if np.count_nonzero(rows) < 2 or hits.all() or not hits.any():
        return 1
    rate, counts, rows = hits.mean(), np.bincount(groups, hits)[rows > 0], rows[rows > 0]
    return float(chdtrc(len(rows) - 1, np.sum((counts - rate * rows) ** 2 / (rows * rate * (1 - rate)))))


def _values(feature: Feature | Word) -> Floats | Ints:
    if isinstance(feature, Word):
        return feature.holds.astype(np.int8)
    return feature.codes if isinstance(feature, Categories) else feature.values


def _changes(given: Ints, predicted: Ints, source: Ints) -> tuple[Floats, Floats]:
    """The runs test, for each source: how often `predicted` changes in the order of `given`, and at random.

    A random order of n rows, c of each value, has n − Σc²/n changes on average.
    """
    sizes = np.bincount(source)
    order = np.argsort(source.astype(np.int64) * (int(given.max()) + 1) + given, kind="stable")
    owners, ordered = source[order], predicted[order]
    changed = (ordered[1:] != ordered[:-1]) & (owners[1:] == owners[:-1])
    width = int(predicted.max()) + 1
    cells, counts = np.unique(source.astype(np.int64) * width + predicted, return_counts=True)
    chance = sizes - np.bincount(cells // width, counts**2) / np.maximum(sizes, 1)
    return np.bincount(owners[1:][changed], minlength=len(sizes)).astype(float), chance
