"""When no majority decides: a tie, or a lead that depends on small sources or on how copies are counted."""

import numpy as np

from assay_engine.sources.consensus.majority import cluster_log_odds
from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.features.sample import ROUNDING, Mask, Sample

# Odds of 20 to 1, squared because the blocks are correlated. Higher leaves more audits undecided; lower
# lets a small source tip the vote against honest ones (sources_ablation).
SURE_LOG_ODDS = 6
# The same for the least sure sources that could reverse the majority. Higher leaves a shuffled group
# undecided (sources_paper); lower rejects honest sources beside a misaligned join (sources_trust blind).
JOINING_LOG_ODDS = 5
TIED = "as many sources are on one side as on the other"
TIPPED = "sources with too few rows to take a side would decide which is the majority"
OVERLAPPING = "which is the majority depends on whether sources that overlap count as one"


def why_undecided(sample: Sample, opposed: Mask, small: Mask) -> str | None:
    """Why the other sources may not outvote the `opposed` ones, if they may not."""
    if not (opposed & ~small).any():
        return None
    lead = np.where(opposed, -sample.votes, sample.votes)
    if lead[~small].sum() <= ROUNDING < lead.sum():
        return TIPPED
    if sample.copies is not None and (
        lead.sum() <= ROUNDING or sample.originals(opposed & ~small) >= np.sum(~opposed & ~small)
    ):
        return OVERLAPPING
    return TIED if lead.sum() <= ROUNDING else None


def depends_on_unsure_sources(sample: Sample, evidence: Evidence, rejected: Mask) -> bool:
    """Whether the majority needs sources whose rows, even taken together, fit the rejected ones as well.

    They may leave it a tie by abstaining, or give the rejected sources the majority by joining them.
    """
    # A backdoor is not symmetric: the sources that have the trigger are the bad ones.
    if all(
        source in evidence.findings and evidence.findings[source].is_backdoor
        for source in np.flatnonzero(rejected).tolist()
    ):
        return False
    support = -cluster_log_odds(sample, evidence, rejected)
    # A mild fault in a large source shifts the pool, and only large honest sources differ significantly. The
    # small honest ones are then kept for lack of rows, not because they agree with it.
    weakest = np.flatnonzero(~rejected)[np.argsort(support[~rejected], kind="stable")]
    needed = sample.votes.sum() / 2 - sample.votes[rejected].sum() + ROUNDING
    joining = weakest[: np.searchsorted(np.cumsum(sample.votes[weakest]), needed) + 1]
    if support[joining].sum() < JOINING_LOG_ODDS:
        return True
    unsure = ~rejected & (support < SURE_LOG_ODDS)
    lead = np.where(rejected, -sample.votes, sample.votes)[~unsure].sum()
    return bool(unsure.any() and lead <= ROUNDING and support[unsure].sum() < SURE_LOG_ODDS)


def even_split(
    sample: Sample, evidence: Evidence, among: Mask, tolerance: float, drift_factor: float
) -> Mask | None:
    """One of two clusters with equal votes, into which these sources fall, if they do.

    Any majority then holds both clusters, and their gap passes for honest drift. So each block's means are
    halved along their first principal axis. The halves are clusters if their centres are further apart than
    chance, the tolerance, and `drift_factor` times the spread within them.
    """
    sources = np.flatnonzero(among)
    votes, sizes = sample.votes[sources], sample.sizes[sources]
    if len(sources) < 2:
        return None
    for all_means, null in zip(evidence.means, evidence.nulls, strict=True):
        means = all_means[sources]
        centred = means - means.mean(0)
        order = np.argsort(centred @ np.linalg.svd(centred, full_matrices=False)[2][0])
        halves = np.flatnonzero(np.abs(np.cumsum(votes[order])[:-1] - votes.sum() / 2) < ROUNDING)
        if not len(halves):
            continue
        clusters = np.split(order, halves[:1] + 1)
        first, second = (means[cluster].mean(0) for cluster in clusters)
        noise = sum(np.mean(1 / sizes[cluster]) / len(cluster) for cluster in clusters)
        within = sum(
            np.sum((means[cluster] - means[cluster].mean(0)) ** 2)
            - null.powers[0] * np.mean(1 / sizes[cluster]) * (len(cluster) - 1)
            for cluster in clusters
        )
        gap = np.sum((first - second) ** 2) - null.powers[0] * noise
        significant = null.p_values((first - second)[None], np.array([1 / noise]))[0] < evidence.level
        if significant and gap > max(tolerance**2, drift_factor**2 * within / max(len(sources) - 2, 1)):
            return np.isin(np.arange(sample.sources), sources[clusters[0]])
    return None
