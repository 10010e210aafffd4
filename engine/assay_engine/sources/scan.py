"""Localised findings: a source that gives one label too often to rows that meet two conditions.

This is what shows a backdoor on 1% of the rows, or labels flipped by an XOR, which move no linear statistic.
Every count gets an exact hypergeometric test, so rare rows need no approximation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, log

import numpy as np

from assay_engine.sources.conjunctions import Counts
from assay_engine.sources.embedding import Embedding
from assay_engine.sources.hypergeometric import log_tail
from assay_engine.sources.sample import Floats, Ints, Mask
from assay_engine.sources.triggers import LEAST_HITS, find_triggers, nominate, sources_with

# How the scan's level is shared.
EXCESS_SHARE, RELABELLED_SHARE, PLANTED_SHARE = 0.2, 0.6, 0.2
# The chance that any honest source is found to have a trigger that others do have.
FOLLOWING_LEVEL = 0.04
CANDIDATES = 3
# How clearly a finding must exceed the pool's fit. A trigger has few rows, and its own test is the stricter.
UNEXPLAINED_Z, TRIGGER_Z = 4.0, 2.5
# Where few other rows meet the conditions, the linear fit stands in for this many.
PRIOR_ROWS = 20
LEAST_RATE = 0.05
# Conditions that more of a source's rows meet describe its population, and are no trigger.
MOST_TRIGGERED = 0.1
TILE_ELEMENTS = 2**17


@dataclass(frozen=True)
class Finding:
    pair: int
    label: int
    p_value: float
    """Adjusted for everything that the scan tries."""
    effect: float
    """Within the rows that meet the conditions."""
    shares: Floats
    """For each source, the mean of residual × meets-the-conditions over its rows, in standard deviations."""
    hits: Floats
    met: Floats
    """For each source, its rows that meet the conditions, and of those the `hits` that have the label."""
    is_trigger: bool = False


@dataclass(frozen=True)
class _Residuals:
    """For each source, its rows in one cell's conditions, those with the label, and those beyond the fit."""

    met: Floats
    hits: Floats
    sums: Floats
    base_rate: float

    def compare(self, own: Mask | int, rest: Mask) -> tuple[float, float, float]:
        """The difference in mean residual in its standard errors, as an effect, and one row's variance."""
        met, elsewhere = self.met[own].sum(), self.met[rest].sum() + PRIOR_ROWS
        difference = self.sums[own].sum() / met - self.sums[rest].sum() / elsewhere
        expected = min(max(self.hits[own].sum() / met - difference, LEAST_RATE), 1 - LEAST_RATE)
        noise = expected * (1 - expected) * (1 / met + 1 / elsewhere)
        variance = max(expected * (1 - expected), self.base_rate * (1 - self.base_rate))
        return difference / noise**0.5, (max(difference**2 - noise, 0) / variance) ** 0.5, variance

    def shares(self, sizes: Ints, variance: float) -> Floats:
        return np.asarray(self.sums / sizes / np.sqrt(variance * self.met.sum() / sizes.sum()))


class Scanner:
    def __init__(self, counts: Counts) -> None:
        self._counts, self._sample = counts, counts.sample
        self._base_rates = np.bincount(counts.labels) / len(counts.labels)
        self._coalitions = [
            (nominate(counts, planted=False), RELABELLED_SHARE),
            (nominate(counts, planted=True), PLANTED_SHARE),
        ]

    def scan(self, embedding: Embedding, pool: Mask, level: float) -> dict[int, Finding]:
        """Each source's largest finding against the rest of the pool, if the pool's fit does not explain it.

        Where all sources are alike, there is any finding with probability `level` at most.
        """
        pooled = np.tensordot(pool.astype(np.float32), self._counts.hits, 1)
        found = [
            *self._excesses(embedding, pool, pooled, level),
            *self._triggers(embedding, pool, pooled, level),
        ]
        # Beside a trigger, honest sources seem to give the other labels too often.
        surest = {finding.pair: finding for _, finding in sorted(found, key=lambda each: -each[1].p_value)}
        return {
            source: finding
            for source, finding in sorted(found, key=lambda each: each[1].effect)
            if not surest[finding.pair].is_trigger or surest[finding.pair].label == finding.label
        }

    def _excesses(
        self, embedding: Embedding, pool: Mask, pooled: Floats, level: float
    ) -> Iterator[tuple[int, Finding]]:
        counts, seen = self._counts, {}
        tests = max(np.count_nonzero(pooled), 1) * counts.searched * len(pool) / EXCESS_SHARE
        for source, label, pair, log_p in _significant_counts(counts, pool, pooled, log(level / tests)):
            if (label, pair) not in seen:
                seen[label, pair] = self._residuals(embedding, label, pair)
            residuals = seen[label, pair]
            z, effect, variance = residuals.compare(source, pool & (np.arange(len(pool)) != source))
            if z >= UNEXPLAINED_Z:
                shares = residuals.shares(self._sample.sizes, variance)
                yield (
                    source,
                    Finding(pair, label, exp(log_p) * tests, effect, shares, residuals.hits, residuals.met),
                )

    def _triggers(
        self, embedding: Embedding, pool: Mask, pooled: Floats, level: float
    ) -> Iterator[tuple[int, Finding]]:
        counts, sizes = self._counts, self._sample.sizes
        for coalitions, share in self._coalitions:
            for trigger in find_triggers(counts, coalitions, pool, pooled, level * share):
                members, rest = trigger.members, pool & ~trigger.members
                residuals = self._residuals(embedding, trigger.label, trigger.pair, members & pool)
                z, effect, variance = residuals.compare(members, rest)
                if z >= TRIGGER_Z:
                    shares = residuals.shares(sizes, variance)
                    finding = Finding(
                        trigger.pair,
                        trigger.label,
                        trigger.p_value / share,
                        effect,
                        shares,
                        residuals.hits,
                        residuals.met,
                        True,
                    )
                    having = sources_with(counts, trigger, pool, FOLLOWING_LEVEL / len(pool))
                    yield from ((source, finding) for source in np.flatnonzero(having).tolist())

    def _residuals(
        self, embedding: Embedding, label: int, pair: int, unseen: Mask | None = None
    ) -> _Residuals:
        """The fit would learn a value that only the suspects have, so it forgets their rows, `unseen`."""
        counts, rows = self._counts, self._counts.rows_meeting(pair)
        met, hits = counts.met[:, pair].astype(float), counts.hits[:, label, pair].astype(float)
        if unseen is not None and 0 < met[unseen].sum() <= MOST_TRIGGERED * self._sample.sizes[unseen].sum():
            predictions = embedding.predictions_without(rows[np.repeat(unseen, met.astype(int))], rows)
        else:
            predictions = embedding.predictions[rows]
        fitted = predictions[:, label if predictions.shape[1] > 1 else 0]
        fitted = 1 - fitted if predictions.shape[1] == 1 and label == 0 else fitted
        expected = np.zeros(len(met))
        starts = (np.cumsum(met) - met)[met > 0].astype(int)
        expected[met > 0] = np.add.reduceat(np.clip(fitted, 0, 1), starts, dtype=np.float64)
        return _Residuals(met, hits, hits - expected, self._base_rates[label])


def _significant_counts(
    counts: Counts, pool: Mask, pooled: Floats, log_level: float
) -> Iterator[tuple[int, int, int, float]]:
    """(source, label, pair, ln p) of each source's counts whose rates stand out most surely."""
    everyone = pooled.sum(0)
    rates = pooled / np.maximum(everyone, 1)
    # −ln p is at most about z², even for the most skewed count, so few need their exact tail.
    margins = np.sqrt(np.float32(-0.8 * log_level) * rates * (1 - rates))
    step = max(1, TILE_ELEMENTS // max(pooled.size, 1))
    for start in range(0, len(pool), step):
        tile = slice(start, start + step)
        met, inside = counts.met[tile], pool[tile, None]
        spreads = np.sqrt(met * (1 - inside * met / np.maximum(everyone, 1)))
        least = met[:, None] * rates + spreads[:, None] * margins
        for source, near in enumerate(counts.hits[tile] > np.maximum(least, LEAST_HITS - 1), start):
            if not len(cells := np.flatnonzero(near)):
                continue
            pairs, outside = cells % len(everyone), not pool[source]
            hits, draws = counts.hits[source].take(cells), counts.met[source].take(pairs)
            marked, total = pooled.take(cells) + outside * hits, everyone.take(pairs) + outside * draws
            log_p = log_tail(hits, draws, marked, total)
            difference = hits / draws - (marked - hits) / np.maximum(total - draws, 1)
            sure = np.maximum(difference, 1e-9) * (1 - np.sqrt(log_level / np.minimum(log_p, -1e-9)))
            for best in np.argpartition(-sure, min(CANDIDATES, len(sure) - 1))[:CANDIDATES]:
                if log_p[best] < log_level:
                    yield source, int(cells[best]) // len(everyone), int(pairs[best]), float(log_p[best])
