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
SCREEN_Z = 4.0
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
    hits: Floats, draws: Floats, marked: Floats, total: Floats, log_level: float
) -> list[tuple[int, int, float]]:
    """(label, pair, ln p) of the significant counts whose rates stand out most surely."""
    others = total - draws
    excess = hits * total - draws * marked
    noise = draws * others * marked * ((total - marked) / np.maximum(total, 1))
    labels, pairs = np.nonzero((excess * np.abs(excess) > SCREEN_Z**2 * noise) & (hits > 2))
    if not len(labels):
        return []
    chosen = [
        np.broadcast_to(x, hits.shape)[labels, pairs].astype(float) for x in (hits, draws, marked, total)
    ]
    log_p = log_tail(*chosen)
    difference = excess[labels, pairs] / (chosen[1] * (chosen[3] - chosen[1]))
    sure = difference * (1 - np.sqrt(log_level / np.minimum(log_p, -1e-9)))
    best = np.argsort(-sure, kind="stable")[:CANDIDATES]
    return [(int(labels[i]), int(pairs[i]), float(log_p[i])) for i in best if log_p[i] < log_level]


def scan(
    sample: Sample, counts: Counts, predictions: Floats, pool: Mask, clean: int, level: float
) -> dict[int, Finding]:
    """The largest finding of each source that has one significant at `level`, against the rest of the pool.

    A count is tested twice: among the rows that meet the conditions, and, since a planted trigger may occur
    nowhere else, among all rows. Either way the pool's fit must not explain it.
    """
    sizes = sample.sizes
    pooled = np.tensordot(pool.astype(np.float32), counts.table, 1)
    tests = 2 * max(np.count_nonzero(pooled), 1)
    log_level = float(np.log(level / tests))
    base_rates = np.bincount(counts.labels) / len(counts.labels)
    pooled_rows = sizes[pool].sum()

    @cache
    def residual_sums(label: int, pair: int) -> Floats:
        rows = counts.rows_meeting(pair)
        fitted = predictions[rows, label if predictions.shape[1] > 1 else 0]
        if predictions.shape[1] == 1 and label == 0:
            fitted = 1 - fitted
        running = np.cumsum((counts.labels[rows] == label) - np.clip(fitted, 0, 1), dtype=np.float64)
        return np.diff(np.append(0, running)[np.searchsorted(rows, sample.bounds)])

    def judge(source: int, label: int, pair: int, log_p: float, accomplices: int) -> Finding | None:
        met, sums = counts.table[:, :, pair].sum(1), residual_sums(label, pair)
        others = np.flatnonzero(pool & (np.arange(len(pool)) != source))
        if accomplices > 0:
            others = others[np.argsort(met[others] / sizes[others], kind="stable")[:-accomplices]]
        elsewhere = met[others].sum() + PRIOR_ROWS
        difference = sums[source] / met[source] - sums[others].sum() / elsewhere
        expected = counts.table[source, label, pair] / met[source] - difference
        expected = np.clip(expected, LEAST_RATE, 1 - LEAST_RATE)
        noise = expected * (1 - expected) * (1 / met[source] + 1 / elsewhere)
        if difference < SCREEN_Z * np.sqrt(noise):
            return None
        variance = max(expected * (1 - expected), base_rates[label] * (1 - base_rates[label]))
        shares = sums / sizes / np.sqrt(variance * met.sum() / sizes.sum())
        effect = np.sqrt((difference**2 - noise) / variance)
        return Finding(pair, label, float(np.exp(log_p) * tests), float(effect), shares)

    findings = {}
    for source, hits in enumerate(counts.table):
        marked = pooled if pool[source] else pooled + hits
        met, rows = hits.sum(0), np.float32(sizes[source])
        everyone = np.float32(pooled_rows + (0 if pool[source] else sizes[source]))
        among_met = _excesses(hits, met, marked, marked.sum(0), log_level)
        among_all = _excesses(hits * (hits >= PURITY * met), rows, marked, everyone, log_level)
        judged = [judge(source, *candidate, 0) for candidate in among_met]
        judged += [judge(source, *candidate, int(pool.sum()) - clean - 1) for candidate in among_all]
        if found := [finding for finding in judged if finding]:
            findings[source] = max(found, key=lambda finding: finding.effect)
    return findings
