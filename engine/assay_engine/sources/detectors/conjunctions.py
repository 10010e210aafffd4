"""Each source's count of each label among the rows that meet two conditions."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import kl_div

from assay_engine.sources.features.design import MAX_CLASSES
from assay_engine.sources.features.sample import Ints, Mask, Sample, cap_codes
from assay_engine.stats import Floats

MAX_GROUPS = 6
# How many conditions are paired: as many as these counts and multiplications allow, within the two bounds.
# More finds more triggers in wide tables, but costs time and a larger Bonferroni factor, which many small
# sources lack the power for (sources_trust attacks, sources_speed scale).
USUAL_COUNTS, USUAL_PRODUCTS = 6_000_000, 2**35
LEAST_PAIRED, MOST_COUNTS = 112, 2**24


@dataclass(frozen=True)
class Counts:
    """The conditions are the commonest groups, then the sample's own. A cell is (label, pair)."""

    sample: Sample
    groups: Ints
    """The group of each of the first conditions."""
    pairs: tuple[Ints, Ints]
    """A condition alone is its pair with itself."""
    searched: float
    """How many pairs of conditions there are for each one counted."""
    labels: Ints
    hits: Floats
    """(sources, labels, pairs): the rows that have the label and meet both conditions."""
    met: Floats
    """(sources, pairs): the rows that meet both conditions."""

    def tests(self, pooled: Floats) -> float:
        """How many cells Bonferroni's correction covers, given the pool's hits."""
        return max(int(np.count_nonzero(pooled)), 1) * self.searched

    def rows_meeting(self, pair: int) -> Ints:
        first, second = (self._holds(conditions[pair]) for conditions in self.pairs)
        return np.flatnonzero(first & second)

    def _holds(self, condition: int) -> Mask:
        if condition < len(self.groups):
            return np.asarray(self.sample.groups == self.groups[condition])
        return self.sample.conditions[:, condition - len(self.groups)]


def count_conjunctions(sample: Sample) -> Counts:
    """Every condition alone, and every pair: of all conditions, or of those where sources differ most."""
    labels = cap_codes(sample.labels, MAX_CLASSES)
    classes, sizes = int(labels.max()) + 1, np.bincount(sample.groups)
    groups = np.argsort(-sizes, kind="stable")[: min(MAX_GROUPS, np.count_nonzero(sizes))]
    groups = groups[: 0 if len(groups) == 1 else None]
    conditions = len(groups) + sample.conditions.shape[1]

    def tally(chosen: Ints | slice, cells: Ints | None, source: int) -> Floats:
        """(labels, ·): the counts of the chosen conditions, or those `cells` of their square of pairs."""
        rows = sample.rows_of(source)
        holds = np.vstack([groups[:, None] == sample.groups[rows], sample.conditions[rows].T])[chosen]
        found = np.zeros((classes, len(holds if cells is None else cells)), np.float32)
        for label in np.flatnonzero(np.bincount(labels[rows])):
            met = holds.compress(labels[rows] == label, axis=1).astype(np.float32)
            found[label] = met.sum(1) if cells is None else (met @ met.T).take(cells)
        return found

    per_pair = sample.sources * classes / 2
    usual = min(USUAL_COUNTS / sample.sources / per_pair, USUAL_PRODUCTS / len(labels))
    most = int(min(max(usual, LEAST_PAIRED**2), MOST_COUNTS / per_pair) ** 0.5)
    paired, alone = np.arange(conditions), np.arange(0)
    singles = np.zeros((sample.sources, classes, conditions))
    if conditions > most:
        singles = np.array(list(sample.each(partial(tally, slice(None), None))))
        deviances = _deviances(singles, sample.sizes)
        deviances[: len(groups)] = np.inf
        paired, alone = np.split(np.argsort(-deviances, kind="stable"), [most])
    first, second = np.triu_indices(len(paired))
    hits = np.empty((sample.sources, classes, len(first) + len(alone)), np.float32)
    hits[:, :, len(first) :] = singles[:, :, alone]
    for source, found in enumerate(sample.each(partial(tally, paired, first * len(paired) + second))):
        hits[source, :, : len(first)] = found
    pairs = np.append(paired[first], alone), np.append(paired[second], alone)
    searched = max(conditions * (conditions + 1) / 2 / max(hits.shape[2], 1), 1)
    return Counts(sample, groups, pairs, searched, labels, hits, hits.sum(1))


def _deviances(singles: Floats, sizes: Ints) -> Floats:
    """For each condition, the largest Poisson deviance of a source's count from its expected count."""
    totals, largest = singles.sum(0), np.zeros(singles.shape[2])
    for counts, share in zip(singles, sizes / sizes.sum(), strict=True):
        largest = np.maximum(largest, kl_div(counts, share * totals).sum(0))
    return largest
