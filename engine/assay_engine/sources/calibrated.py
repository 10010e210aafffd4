"""The calibrated verdict: reject a source only on significant evidence of an effect beyond tolerance."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.special import gammaincc

from assay.schemas.sources import DEFAULT_TOLERANCE, SourceStatus
from assay_engine.sources.accomplices import accomplices
from assay_engine.sources.conjunctions import Counts, count_conjunctions
from assay_engine.sources.embedding import design_of
from assay_engine.sources.evidence import ALPHA, Evidence, examine
from assay_engine.sources.majority import majority_order
from assay_engine.sources.sample import Floats, Ints, Mask, Sample
from assay_engine.sources.scan import Scanner
from assay_engine.sources.shortfalls import Kinds, count_kinds

STRONG_EFFECT = 0.7
DRIFT_FACTOR = 4
# Sources that drift in one block are different populations, which no fit describes well in any block.
SHARED_DRIFT_FACTOR = 1.5
# Of thousands of subsets, the one that differs most always differs more than the whole does.
LOCAL_FACTOR = 3
# By default, a class may lack 60% of its expected rows before that alone rejects a source.
SHORTFALL_FACTOR = 6
JOINT_LEVEL = 1e-4
MAX_ROUNDS, APPEAL_ROUNDS = 6, 3


@dataclass(frozen=True)
class Calibrated:
    """Each array has one entry a source; its figures are those of the block that decided it."""

    statuses: list[SourceStatus]
    blocks: list[str]
    effects: Floats
    tolerances: Floats
    p_values: Floats
    detectable: Floats
    spared: Mask
    """Beyond tolerance, and kept only because no more sources may be assumed bad."""
    following: Mask
    """Rejected for straying the same way as the others that are."""
    consistent: bool
    majority_effect: float
    label_effect: float
    evidence: Evidence
    counts: Counts
    kinds: Kinds

    @property
    def kept(self) -> Mask:
        return np.array([status != "rejected" for status in self.statuses])


def calibrate(
    sample: Sample,
    clean: float,
    tolerance: float = DEFAULT_TOLERANCE,
    progress: Callable[[float], None] = lambda share: None,
) -> Calibrated:
    """Judge every source, keeping at least `clean` votes.

    If all are samples of one distribution, the first round is a set of permutation tests at a joint level
    of ALPHA, and nothing is rejected unless one of them is significant.
    """
    design, counts, kinds = design_of(sample), count_conjunctions(sample), count_kinds(sample)
    scanner, rounds = Scanner(counts), count()

    def test(pool: Mask) -> Evidence:
        progress(1 - 0.6 ** next(rounds))
        return examine(sample, design, scanner, kinds, pool)

    evidence, order = _find_majority(sample, test, clean)
    evidence = _recount(sample, test, evidence, clean)
    consistent, own = not _drifts(evidence).any(), np.zeros(len(evidence.blocks))
    order = order[np.argsort(evidence.pool[order], kind="stable")]
    for appeals_left in range(0 if consistent else APPEAL_ROUNDS, -1, -1):
        own = np.maximum(own, np.median(evidence.effects[evidence.pool], axis=0) * _drifts(evidence))
        tolerances = _tolerances(own, tolerance)
        excess = np.where(evidence.significant, evidence.effects / np.maximum(tolerances, 1e-9), -1)
        differs, beyond = evidence.significant.any(1), excess.max(1) > 1
        rejected = _first(order, beyond, sample.votes, clean)
        if not (appeals_left and rejected.any() and (~rejected & ~evidence.pool).any()):
            break
        # A drifting majority is the tightest corner of the honest sources: it understates their drift, and
        # its fits reach the others poorly. So those within tolerance join it.
        evidence = test(~rejected)
    deciding = np.where(differs, excess.argmax(1), evidence.p_values[:, :-2].argmin(1))
    effects = evidence.effects[np.arange(sample.sources), deciding]
    following = np.zeros(sample.sources, bool)
    if consistent and rejected.any():
        alike, along = accomplices(sample, evidence, rejected)
        order = order[np.argsort(~rejected[order], kind="stable")]
        following = _first(order, rejected | (alike & (along > tolerance)), sample.votes, clean) & ~rejected
        rejected, effects = rejected | following, np.where(following, along, effects)
    detectable = _detectable(evidence)
    statuses = np.select(
        [rejected, detectable > STRONG_EFFECT, differs], ["rejected", "too_small", "differs"], "trusted"
    )
    on_labels = [name.startswith("label") for name in evidence.blocks]
    labelling = (evidence.effects * evidence.significant)[~rejected][:, on_labels]
    return Calibrated(
        statuses=statuses.tolist(),
        blocks=[evidence.blocks[block] for block in deciding],
        effects=effects,
        tolerances=np.where(following, tolerance, tolerances[deciding]),
        p_values=np.minimum(evidence.p_values.min(1) * ALPHA / evidence.level, 1),
        detectable=detectable,
        spared=beyond & ~rejected,
        following=following,
        consistent=consistent,
        majority_effect=float(own[:-2].max()),
        label_effect=float(labelling[labelling > tolerance].max(initial=0)),
        evidence=evidence,
        counts=counts,
        kinds=kinds,
    )


def _find_majority(sample: Sample, test: Callable[[Mask], Evidence], clean: float) -> tuple[Evidence, Ints]:
    """Set suspects aside, the farthest from a majority first; refit; let them appeal; repeat."""

    def is_least(pool: Mask) -> bool:
        return bool(sample.votes[pool].sum() - sample.votes[pool].min() < clean)

    pools = [np.ones(sample.sources, bool)]
    order: Ints = np.arange(sample.sources)
    while True:
        pool, earlier_order = pools[-1], order
        evidence = test(pool)
        suspects, settled = np.asarray(evidence.significant.any(1)), not _drifts(evidence).any()
        if settled and len(pools) == 1:
            return evidence, order
        order, outside = majority_order(sample, evidence, clean)
        # Against a pool that bad rows dominate, a bad source looks ordinary and an honest one does not.
        if len(pools) == 1 and outside.any():
            suspects = outside
        elif len(pools) > APPEAL_ROUNDS:
            suspects |= ~pool
        elif not settled and is_least(pool):
            suspects |= outside
        following = ~_first(order, suspects, sample.votes, clean)
        if _among(following, pools) and following.sum() > pool.sum():
            # They conflict with one another, but what is left is too small to say which is right.
            returning = following & ~pool
            following[earlier_order[returning[earlier_order]][: max(1, returning.sum() // 2)]] = False
        only_swaps = len(pools) > 2 and is_least(following) and is_least(pool)
        if _among(following, pools) or only_swaps or len(pools) == MAX_ROUNDS:
            return evidence, order
        pools.append(following)


def _recount(sample: Sample, test: Callable[[Mask], Evidence], evidence: Evidence, clean: float) -> Evidence:
    """A small source can lend the wrong camp a majority, which is then inconsistent. Try it in the other."""
    rivals = ~evidence.pool
    rivals[np.flatnonzero(evidence.pool)[sample.sizes[evidence.pool].argmin()]] = True
    if sample.votes[rivals].sum() < clean or not _drifts(evidence).any():
        return evidence
    return evidence if _drifts(other := test(rivals)).any() else other


def _tolerances(own: Floats, least: float) -> Floats:
    """For each block, from the majority's own effects and the user's tolerance."""
    shared = max(least, SHARED_DRIFT_FACTOR * own[:-2].max())
    floors = [*[shared] * (len(own) - 2), SHORTFALL_FACTOR * shared, max(shared, LOCAL_FACTOR * least)]
    return np.asarray(np.maximum(DRIFT_FACTOR * own, floors))


def _among(pool: Mask, pools: list[Mask]) -> bool:
    return any(np.array_equal(pool, other) for other in pools)


def _first(order: Ints, eligible: Mask, votes: Floats, clean: float) -> Mask:
    """As many of the eligible, in this order, as leave `clean` votes."""
    chosen, queue = np.zeros(len(order), bool), order[eligible[order]]
    chosen[queue] = votes.sum() - np.cumsum(votes[queue]) >= clean
    return chosen


def _drifts(evidence: Evidence) -> Mask:
    """The blocks in which the majority is inconsistent: by one member's test, or by Fisher's sum of all."""
    members = np.maximum(evidence.p_values[evidence.pool], 1e-300)
    jointly = gammaincc(len(members), -np.log(members).sum(0)) < JOINT_LEVEL
    return np.asarray(jointly | evidence.significant[evidence.pool].any(0))


def _detectable(evidence: Evidence) -> Floats:
    """In the least sensitive of the narrow blocks, which is where attacks on whole sources show."""
    narrow = [
        null for name, null in zip(evidence.blocks, evidence.nulls, strict=False) if "features" not in name
    ]
    effects = [null.detectable(evidence.effective_sizes, evidence.level) for null in narrow]
    return np.asarray(np.max(effects, axis=0))
