"""Which sources to pool, as those that every source is tested against."""

from collections.abc import Callable

import numpy as np

from assay_engine.sources.consensus.majority import majority_order
from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.features.sample import Ints, Mask, Sample
from assay_engine.stats import Floats

# Each round is a refit. Sources that drift may never settle on one pool (sources_speed scale).
MAX_ROUNDS = 6


def find_majority(sample: Sample, test: Callable[[Mask], Evidence], clean: float) -> tuple[Evidence, Ints]:
    """The evidence against the pool that agrees best, and the sources, the farthest from it first.

    Each round refits without the significant sources and tests all again, until a pool comes up twice.
    """
    pools = [np.ones(sample.sources, bool)]
    while True:
        evidence = test(pools[-1])
        suspects = np.asarray(evidence.significant.any(1))
        if len(pools) == 1 and not suspects.any():
            return evidence, np.arange(sample.sources)
        order, outside = majority_order(sample, evidence, clean)
        # Against a pool that bad rows dominate, a bad source looks ordinary and an honest one does not.
        if len(pools) == 1 and outside.any():
            suspects = outside
        pool = ~removable(order, suspects, sample.votes, clean)
        if len(pools) == MAX_ROUNDS or any(np.array_equal(pool, earlier) for earlier in pools):
            return evidence, order[np.argsort(evidence.pool[order], kind="stable")]
        pools.append(pool)


def removable(order: Ints, eligible: Mask, votes: Floats, clean: float) -> Mask:
    """As many of the eligible, in this order, as leave `clean` votes."""
    chosen, queue = np.zeros(len(order), bool), order[eligible[order]]
    chosen[queue] = votes.sum() - np.cumsum(votes[queue]) >= clean
    return chosen
