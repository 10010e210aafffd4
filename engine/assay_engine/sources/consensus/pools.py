"""Which sources to pool, as those that every source is tested against."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaincc

from assay_engine.sources.consensus.majority import majority_order
from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.features.sample import Ints, Mask, Sample
from assay_engine.stats import Floats

JOINT_LEVEL = 1e-4
MAX_ROUNDS, APPEAL_ROUNDS = 6, 3


def find_majority(sample: Sample, test: Callable[[Mask], Evidence], clean: float) -> tuple[Evidence, Ints]:
    """The evidence against the pool that agrees best, and the sources, the farthest from it first."""
    evidence, order = _search(sample, test, clean)
    evidence = _recount(sample, test, evidence, clean)
    return evidence, order[np.argsort(evidence.pool[order], kind="stable")]


def _search(sample: Sample, test: Callable[[Mask], Evidence], clean: float) -> tuple[Evidence, Ints]:
    """Set suspects aside, the farthest from a majority first; refit; let them appeal; repeat."""

    def is_least(pool: Mask) -> bool:
        return bool(sample.votes[pool].sum() - sample.votes[pool].min() < clean)

    pools = [np.ones(sample.sources, bool)]
    order: Ints = np.arange(sample.sources)
    while True:
        pool, earlier_order = pools[-1], order
        evidence = test(pool)
        suspects, settled = np.asarray(evidence.significant.any(1)), not drifts(evidence).any()
        if settled and len(pools) == 1 and not suspects.any():
            return evidence, order
        order, outside = majority_order(sample, evidence, clean)
        # Against a pool that bad rows dominate, a bad source looks ordinary and an honest one does not.
        if len(pools) == 1 and (holders := _backdoor_holders(evidence)).any():
            suspects = holders
        elif len(pools) == 1 and outside.any():
            suspects = outside
        elif len(pools) > APPEAL_ROUNDS:
            suspects |= ~pool
        elif not settled and is_least(pool):
            suspects |= outside
        following = ~removable(order, suspects, sample.votes, clean)
        if _among(following, pools) and following.sum() > pool.sum():
            # They conflict with one another, but what is left is too small to say which is right.
            returning = following & ~pool
            following[earlier_order[returning[earlier_order]][: max(1, returning.sum() // 2)]] = False
        only_swaps = len(pools) > 2 and is_least(following) and is_least(pool)
        if _among(following, pools) or only_swaps or len(pools) == MAX_ROUNDS:
            return evidence, order
        pools.append(following)


def _backdoor_holders(evidence: Evidence) -> Mask:
    """If a trigger is the surest thing found, the sources that have it."""
    surest = evidence.p_values.min() * (1 + 1e-9)
    holders = np.zeros(len(evidence.pool), bool)
    for source, finding in evidence.findings.items():
        holders[source] = finding.is_backdoor and evidence.p_values[source, -1] <= surest
    return holders


def _recount(sample: Sample, test: Callable[[Mask], Evidence], evidence: Evidence, clean: float) -> Evidence:
    """A small source can lend the wrong camp a majority, which is then inconsistent. Try it in the other."""
    rivals = ~evidence.pool
    rivals[np.flatnonzero(evidence.pool)[sample.sizes[evidence.pool].argmin()]] = True
    if sample.votes[rivals].sum() < clean or not drifts(evidence).any():
        return evidence
    return evidence if drifts(other := test(rivals)).any() else other


def _among(pool: Mask, pools: list[Mask]) -> bool:
    return any(np.array_equal(pool, other) for other in pools)


def removable(order: Ints, eligible: Mask, votes: Floats, clean: float) -> Mask:
    """As many of the eligible, in this order, as leave `clean` votes."""
    chosen, queue = np.zeros(len(order), bool), order[eligible[order]]
    chosen[queue] = votes.sum() - np.cumsum(votes[queue]) >= clean
    return chosen


def drifts(evidence: Evidence) -> Mask:
    """The blocks in which the majority is inconsistent: by one member's test, or by Fisher's sum of all."""
    members = np.maximum(evidence.p_values[evidence.pool], 1e-300)
    jointly = gammaincc(len(members), -np.log(members).sum(0)) < JOINT_LEVEL
    return np.asarray(jointly | evidence.significant[evidence.pool].any(0))
