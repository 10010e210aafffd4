"""The calibrated verdict: reject a source only on significant evidence of an effect beyond tolerance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Protocol

import numpy as np

from assay.schemas.sources import DEFAULT_TOLERANCE, SourceStatus
from assay_engine.sources.consensus.camps import TIPPED, even_split, rests_on_chance, why_undecided
from assay_engine.sources.consensus.pools import find_majority, removable
from assay_engine.sources.detectors.conjunctions import Counts, count_conjunctions
from assay_engine.sources.detectors.directional_test import LEVEL, accomplices
from assay_engine.sources.detectors.evidence import ALPHA, STRONG_EFFECT, Evidence, examine
from assay_engine.sources.detectors.power import flipping_effect
from assay_engine.sources.detectors.scan import Scanner
from assay_engine.sources.detectors.shortfalls import Kinds, count_kinds
from assay_engine.sources.features.design import design_of
from assay_engine.sources.features.sample import LEAST_SOURCES, ROUNDING, Ints, Mask, Sample
from assay_engine.stats import Floats

DRIFT_FACTOR = 4
# Sources that drift in one block are different populations, which no fit describes well in any block.
SHARED_DRIFT_FACTOR = 1.5
# Of thousands of subsets, the one that differs most always differs more than the whole does.
LOCAL_FACTOR = 3
# By default, a class may lack 60% of its expected rows before that alone rejects a source.
SHORTFALL_FACTOR = 6
APPEAL_ROUNDS = 3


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
    undecided: str | None = None
    """Why neither of two camps is a majority. No source is then rejected."""

    @property
    def rejected(self) -> Mask:
        return np.array([status == "rejected" for status in self.statuses])

    @property
    def flipping_effect(self) -> float:
        return flipping_effect(self.evidence, self.counts)


class _Test(Protocol):
    def __call__(self, pool: Mask, *, drifting: bool = False) -> Evidence: ...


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

    def test(pool: Mask, *, drifting: bool = False) -> Evidence:
        progress(1 - 0.6 ** next(rounds))
        return examine(sample, design, scanner, kinds, pool, drifting=drifting)

    decide = partial(_decide, sample, test, counts, kinds, tolerance)
    verdict = decide(*find_majority(sample, test, clean), sample.votes, clean)
    # By its own rows: a large source does not lose its vote because the pool is small.
    small = _detectable(verdict.evidence, sample.sizes) > STRONG_EFFECT
    if (undecided := _why_undecided(sample, verdict, small, tolerance)) is None:
        return verdict
    votes = sample.votes * ~small
    if small.any() and votes.sum() > LEAST_SOURCES - ROUNDING:
        # If the sources that can be judged all agree, they are the standard.
        evidence = test(~small)
        if not evidence.drifts.any() or evidence.effects[~small].max() <= tolerance:
            return decide(evidence, np.arange(sample.sources), votes, votes.sum() - ROUNDING)
    statuses: list[SourceStatus] = ["too_small" if each else "undecided" for each in small]
    nobody = np.zeros(sample.sources, bool)
    return replace(verdict, statuses=statuses, spared=nobody, following=nobody, undecided=undecided)


def _why_undecided(sample: Sample, verdict: Calibrated, small: Mask, tolerance: float) -> str | None:
    if reason := why_undecided(sample, verdict.rejected, small):
        return reason
    opposed = verdict.rejected | verdict.spared
    if opposed.any() and np.isclose(*(sample.votes[side & ~small].sum() for side in (opposed, ~opposed))):
        return why_undecided(sample, opposed, small)
    if (verdict.rejected & ~small).any() and rests_on_chance(sample, verdict.evidence, verdict.rejected):
        return TIPPED
    if verdict.consistent:
        return None
    camp = even_split(sample, verdict.evidence, ~small, tolerance, DRIFT_FACTOR)
    return None if camp is None else why_undecided(sample, camp, small)


def _decide(
    sample: Sample,
    test: _Test,
    counts: Counts,
    kinds: Kinds,
    tolerance: float,
    evidence: Evidence,
    order: Ints,
    votes: Floats,
    clean: float,
) -> Calibrated:
    """From the evidence against a majority: reject, in this order, those beyond tolerance."""
    consistent, own = not evidence.drifts.any(), np.zeros(len(evidence.blocks))
    if drifting := bool(evidence.drifts[:-1].any()):
        evidence = test(evidence.pool, drifting=True)
    for appeals_left in range(0 if consistent else APPEAL_ROUNDS, -1, -1):
        own = np.maximum(own, np.median(evidence.effects[evidence.pool], axis=0) * evidence.drifts)
        tolerances = _tolerances(own, tolerance)
        excess = np.where(evidence.significant, evidence.effects / np.maximum(tolerances, 1e-9), -1)
        differs, beyond = evidence.significant.any(1), excess.max(1) > 1
        rejected = removable(order, beyond, votes, clean)
        if not (appeals_left and rejected.any() and (~rejected & ~evidence.pool).any()):
            break
        # A drifting majority is the tightest corner of the honest sources: it understates their drift, and
        # its fits reach the others poorly. So those within tolerance join it.
        evidence = test(~rejected, drifting=drifting)
    deciding = np.where(differs, excess.argmax(1), evidence.p_values[:, :-2].argmin(1))
    effects = evidence.effects[np.arange(sample.sources), deciding]
    p_values = np.minimum(evidence.p_values.min(1) * ALPHA / evidence.level, 1)
    following = np.zeros(sample.sources, bool)
    if consistent and rejected.any():
        chances, along = accomplices(sample, evidence, rejected)
        alike = (chances < LEVEL) & (along > tolerance)
        order = order[np.argsort(~rejected[order], kind="stable")]
        following = removable(order, rejected | alike, votes, clean) & ~rejected
        rejected, effects = rejected | following, np.where(following, along, effects)
        p_values = np.where(following, chances, p_values)
    detectable = _detectable(evidence, evidence.effective_sizes)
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
        p_values=p_values,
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


def _tolerances(own: Floats, least: float) -> Floats:
    """For each block, from the majority's own effects and the user's tolerance."""
    shared = max(least, SHARED_DRIFT_FACTOR * own[:-2].max())
    floors = [*[shared] * (len(own) - 2), SHORTFALL_FACTOR * shared, max(shared, LOCAL_FACTOR * least)]
    return np.asarray(np.maximum(DRIFT_FACTOR * own, floors))


def _detectable(evidence: Evidence, sizes: Floats | Ints) -> Floats:
    """In the least sensitive of the narrow blocks, which is where attacks on whole sources show."""
    narrow = [
        null for name, null in zip(evidence.blocks, evidence.nulls, strict=False) if "features" not in name
    ]
    effects = [null.detectable(sizes.astype(float), evidence.level) for null in narrow]
    return np.asarray(np.max(effects, axis=0))
