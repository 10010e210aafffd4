"""A class, or a group's part of one, that has all but vanished from a source.

In standard deviations, erasing a class of 0.5% is a small effect. To that class it is the whole.
"""

from dataclasses import dataclass

import numpy as np

from assay_engine.sources.features.sample import Ints, Mask, Sample
from assay_engine.stats import Floats
from assay_engine.stats.hypergeometric import log_tail

MAX_KINDS = 256
LEAST_SHORTFALL = 0.5


@dataclass(frozen=True)
class Kinds:
    """The commonest labels and (group, label) cells."""

    labels: Ints
    groups: Ints
    """-1 for a whole label."""
    counts: Floats
    """(sources, kinds)."""


def count_kinds(sample: Sample) -> Kinds:
    classes = int(sample.labels.max()) + 1
    codes, source = sample.labels.astype(np.int64), np.repeat(np.arange(sample.sources), sample.sizes)
    if sample.groups.any():
        codes, source = np.append(codes, codes + (sample.groups + 1) * classes), np.tile(source, 2)
    totals = np.bincount(codes)
    chosen = np.argsort(-totals, kind="stable")[: min(MAX_KINDS, int(np.count_nonzero(totals)))]
    column = np.full(len(totals), len(chosen))
    column[chosen] = np.arange(len(chosen))
    counts = np.bincount(
        source * (len(chosen) + 1) + column[codes], minlength=sample.sources * (len(chosen) + 1)
    )
    return Kinds(
        chosen % classes, chosen // classes - 1, counts.reshape(sample.sources, -1)[:, :-1].astype(float)
    )


def shortfalls(kinds: Kinds, sizes: Ints, pool: Mask) -> tuple[Floats, Floats, Ints]:
    """For each source, the exact p-value, the size and the kind of its most significant shortfall.

    The size is the share of the expected rows that is missing, taking (√count + 1)² for the count, which is
    two standard deviations more. The p-value is adjusted for the number of kinds.
    """
    rest = (sizes[pool].sum() - sizes * pool)[:, None]
    elsewhere = kinds.counts[pool].sum(0) - kinds.counts * pool[:, None]
    missing = 1 - (np.sqrt(kinds.counts) + 1) ** 2 / np.maximum(sizes[:, None] * elsewhere / rest, 1)
    log_p = np.zeros_like(missing)
    short = np.nonzero(missing > LEAST_SHORTFALL)
    others = rest[short[0], 0].astype(float)
    log_p[short] = log_tail(
        elsewhere[short], others, (elsewhere + kinds.counts)[short], others + sizes[short[0]]
    )
    kind = log_p.argmin(1)
    worst = np.arange(len(sizes)), kind
    return np.minimum(np.exp(log_p[worst]) * log_p.shape[1], 1), np.maximum(missing[worst], 0), kind
