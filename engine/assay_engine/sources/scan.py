"""Localised findings: a source that gives one label too often to rows that meet two conditions.

This is what shows a backdoor on 1% of the rows, or labels flipped by an XOR, which move no linear statistic.
Every (conjunction, label) count gets an exact hypergeometric test, so rare rows need no approximation.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import gammaln

from assay_engine.sources.embedding import MAX_CLASSES
from assay_engine.sources.sample import Floats, Ints, Mask, Sample, fold

MAX_GROUPS = 6
MAX_COUNTS = 2**25
CANDIDATES = 3
UNEXPLAINED_Z = 4.0
# A planted trigger gives nearly all of its rows one label.
PURITY = 0.75
# Where few other rows meet the conditions, the linear fit stands in for this many.
PRIOR_ROWS = 20
LEAST_RATE = 0.05


@dataclass(frozen=True)
class Counts:
    """What the scan needs of a sample, whichever sources are pooled."""

    facts: Mask
    """(facts, rows): the commonest groups, then the sample's conditions."""
    groups: Ints
    """The group of each of the first facts."""
    pairs: tuple[Ints, Ints]
    labels: Ints
    table: Floats
    """(sources, labels, pairs): the rows that have the label and meet both facts."""

    def rows_meeting(self, pair: int) -> Ints:
        return np.flatnonzero(self.facts[self.pairs[0][pair]] & self.facts[self.pairs[1][pair]])


@dataclass(frozen=True)
class Finding:
    pair: int
    label: int
    p_value: float
    """Adjusted for the number of conjunctions and labels."""
    effect: float
    """Within the rows that meet the conditions."""
    shares: Floats
    """For each source, the mean of residual × meets-the-conditions over its rows, in standard deviations."""


def count_conjunctions(sample: Sample) -> Counts:
    labels = fold(sample.labels, MAX_CLASSES)
    classes, sizes = int(labels.max()) + 1, np.bincount(sample.groups)
    groups = np.argsort(-sizes, kind="stable")[: min(MAX_GROUPS, np.count_nonzero(sizes))]
    groups = groups[: 0 if len(groups) == 1 else None]
    width = int((2 * MAX_COUNTS / (sample.sources * classes)) ** 0.5)
    facts = np.hstack([sample.groups[:, None] == groups, sample.conditions])[:, :width]
    first, second = np.triu_indices(facts.shape[1])
    flat = first * facts.shape[1] + second
    table = np.zeros((sample.sources, classes, len(flat)), np.float32)
    for source in range(sample.sources):
        rows = sample.rows_of(source)
        for label in np.flatnonzero(np.bincount(labels[rows])):
            met = facts[rows][labels[rows] == label].astype(np.float32)
            table[source, label] = (met.T @ met).take(flat)
    return Counts(np.ascontiguousarray(facts.T), groups, (first, second), labels, table)


def log_tail(hits: Floats, draws: Floats, marked: Floats, total: Floats) -> Floats:
    """An upper bound on ln P(X ≥ hits) for hypergeometric X, where hits is above the mean.

    The law is log-concave, so the tail is at most a geometric series with its first two terms' ratio.
    """

    def log_choose(count: Floats, chosen: Floats) -> Floats:
        return np.asarray(gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1))

    first = log_choose(marked, hits) + log_choose(total - marked, draws - hits) - log_choose(total, draws)
    ratio = (marked - hits) * (draws - hits) / ((hits + 1) * (total - marked - draws + hits + 1))
    return np.asarray(first - np.log1p(-ratio))


def _excesses(
    cells: Ints, hits: Floats, draws: Floats, marked: Floats, total: Floats, log_level: float
) -> list[tuple[int, float]]:
    """(cell, ln p) of the significant counts whose rates stand out most surely."""
    excess, others = hits * total - draws * marked, total - draws
    noise = draws * others * marked * ((total - marked) / total)
    # −ln p is at most about z², even for the most skewed count, so few need their exact tail.
    near = np.flatnonzero(excess * np.abs(excess) > -0.8 * log_level * noise)
    if not len(near):
        return []
    log_p = log_tail(*(count[near].astype(float) for count in (hits, draws, marked, total)))
    difference = excess[near] / (draws[near] * others[near])
    sure = difference * (1 - np.sqrt(log_level / np.minimum(log_p, -1e-9)))
    best = np.argsort(-sure, kind="stable")[:CANDIDATES]
    return [(int(cells[near[i]]), float(log_p[i])) for i in best if log_p[i] < log_level]


def _candidates(
    counts: Floats, rows: int, marked: Floats, everyone: int, log_level: float
) -> tuple[list[tuple[int, float]], list[tuple[int, float]]]:
    """A source's excesses among the rows that meet the conditions, and among all rows.

    `counts` are the source's (labels, pairs), and `marked` those of the pool with it. A cell is a flat index.
    """
    cells = np.flatnonzero(counts > 2)
    pairs = cells % counts.shape[1]
    hits, met, of_label = counts.take(cells), counts.sum(0)[pairs], marked.take(cells)
    pure = np.flatnonzero(hits >= PURITY * met)
    draws, total = (np.full(len(pure), size, np.float32) for size in (rows, everyone))
    return (
        _excesses(cells, hits, met, of_label, marked.sum(0)[pairs], log_level),
        _excesses(cells[pure], hits[pure], draws, of_label[pure], total, log_level),
    )


def scan(
    sample: Sample, counts: Counts, predictions: Floats, pool: Mask, clean: int, level: float
) -> dict[int, Finding]:
    """The largest finding of each source that has one significant at `level`, against the rest of the pool.

    A count is tested twice: among the rows that meet the conditions, and, since a planted trigger may occur
    nowhere else, among all rows. Either way the pool's fit must not explain it.
    """
    sizes = sample.sizes
    pooled = np.tensordot(pool.astype(np.float32), counts.table, 1)
    tests = 2 * max(int(np.count_nonzero(pooled)), 1)
    log_level = float(np.log(level / tests))
    base_rates = np.bincount(counts.labels) / len(counts.labels)
    pooled_rows = sizes[pool].sum()

    @cache
    def residual_sums(label: int, pair: int) -> tuple[Ints, Floats]:
        """For each source, its rows that meet the conditions, and their residuals' sum."""
        rows = counts.rows_meeting(pair)
        fitted = predictions[rows, label if predictions.shape[1] > 1 else 0]
        if predictions.shape[1] == 1 and label == 0:
            fitted = 1 - fitted
        running = np.cumsum((counts.labels[rows] == label) - np.clip(fitted, 0, 1), dtype=np.float64)
        edges = np.searchsorted(rows, sample.bounds)
        return np.diff(edges), np.diff(np.append(0, running)[edges])

    def judge(source: int, cell: int, log_p: float, accomplices: int) -> Finding | None:
        label, pair = divmod(cell, pooled.shape[1])
        met, sums = residual_sums(label, pair)
        others = np.flatnonzero(pool & (np.arange(len(pool)) != source))
        if accomplices > 0:
            others = others[np.argpartition(met[others] / sizes[others], -accomplices)[:-accomplices]]
        elsewhere = met[others].sum() + PRIOR_ROWS
        difference = sums[source] / met[source] - sums[others].sum() / elsewhere
        expected = counts.table[source, label, pair] / met[source] - difference
        expected = np.clip(expected, LEAST_RATE, 1 - LEAST_RATE)
        noise = expected * (1 - expected) * (1 / met[source] + 1 / elsewhere)
        if difference < UNEXPLAINED_Z * np.sqrt(noise):
            return None
        variance = max(expected * (1 - expected), base_rates[label] * (1 - base_rates[label]))
        shares = sums / sizes / np.sqrt(variance * met.sum() / sizes.sum())
        effect = np.sqrt((difference**2 - noise) / variance)
        return Finding(pair, label, float(np.exp(log_p) * tests), float(effect), shares)

    findings = {}
    for source, hits in enumerate(counts.table):
        marked = pooled if pool[source] else pooled + hits
        everyone = pooled_rows + (0 if pool[source] else sizes[source])
        among_met, among_all = _candidates(hits, sizes[source], marked, everyone, log_level)
        judged = [judge(source, *candidate, 0) for candidate in among_met]
        judged += [judge(source, *candidate, int(pool.sum()) - clean - 1) for candidate in among_all]
        if found := [finding for finding in judged if finding]:
            findings[source] = max(found, key=lambda finding: finding.effect)
    return findings
