"""Which sources form the majority: FLEA's order, on pairwise z-scores in place of raw distances."""

from dataclasses import dataclass

import numpy as np

from assay_engine.sources.evidence import Evidence
from assay_engine.sources.sample import Floats, Ints, Mask, Sample, kth_smallest

FAR_Z = 3.5
FINDINGS = 4
# A source's own variance is trusted over the pool's once it has more rows than this.
PRIOR_ROWS = 10


@dataclass(frozen=True)
class _View:
    """The sources' whitened means in one block. One row's q = ‖f‖² has this mean and these variances."""

    means: Floats
    noise: Floats
    """For each source, its variance over the pool's, divided by its size."""
    mean: float = 1
    variance: float = 2
    rarity: float = 0

    def z_scores(self, clean: int) -> Floats:
        """Wilson and Hilferty's normal scores of the squared distances between the means.

        Their expected size includes the spread among honest sources. Without it, where those drift, the
        order would be that of the sources' sizes and not of their distances.
        """
        centred = (self.means - np.median(self.means, axis=0)).astype(np.float32)
        lengths, own = np.sum(centred**2, axis=1), self.noise.astype(np.float32)
        squares = np.maximum(lengths[:, None] + lengths[None] - 2 * centred @ centred.T, 0)
        noise = own[:, None] + own[None]
        spread = max(float(np.quantile(kth_smallest(squares - self.mean * noise, clean), 0.25)), 0)
        expected = self.mean * noise + spread
        variance = ((self.variance + self.rarity * noise) * noise**2 + spread**2) / (9 * expected**2)
        variance = np.minimum(variance, 0.5)
        return np.asarray((np.cbrt(squares / expected) - 1 + variance) / np.sqrt(variance))


def majority_order(sample: Sample, evidence: Evidence, clean: int) -> tuple[Ints, Mask]:
    """The sources, the farthest from any majority first, and which of them are clearly outside it."""
    views = _views(sample, evidence)
    scores = views[0].z_scores(clean)
    for view in views[1:]:
        np.maximum(scores, view.z_scores(clean), out=scores)
    distance = kth_smallest(scores, clean)
    far = distance > FAR_Z
    # A small source is near to everyone, so it can lend a bad pair a majority. Its leaning tells more.
    outvoted = _smaller_camp(views, scores, sample.sizes, ~far)
    opposed = np.count_nonzero(scores > FAR_Z, axis=1)
    return np.lexsort((-distance, -opposed, ~outvoted, -distance * far)), far | outvoted


def _views(sample: Sample, evidence: Evidence) -> list[_View]:
    """Honest rows scatter more under a fit that bad rows dominate, so each source has its own variance."""
    sizes, starts, views = sample.sizes, sample.bounds[:-1], []
    for block, means, null in zip(evidence.embedding.blocks, evidence.means, evidence.nulls, strict=True):
        scatter = np.add.reduceat(np.einsum("rw,rw->r", block.left, block.left), starts, dtype=np.float64)
        scatter -= np.sum(np.add.reduceat(block.left, starts) ** 2, axis=1) / sizes
        pooled = max(scatter[evidence.pool].sum() / sizes[evidence.pool].sum(), 1e-3)
        ratio = np.maximum((scatter / pooled + PRIOR_ROWS) / (sizes + PRIOR_ROWS), 1)
        views.append(_View(means, ratio / sizes, null.powers[0], 2 * null.powers[1], null.variance_of_q))
    strongest = sorted(evidence.findings.values(), key=lambda finding: finding.p_value)
    local = {(finding.pair, finding.label): finding.shares[:, None] for finding in strongest}
    return views + [_View(shares, 1 / sizes) for shares in list(local.values())[:FINDINGS]]


def _smaller_camp(views: list[_View], scores: Floats, sizes: Ints, voters: Mask) -> Mask:
    """Split the voters between the two that differ most, by which camp's mean each is nearer to.

    A source's own noise cancels in that difference, so this sees much more than its z-scores do.
    """
    contest = np.where(voters[:, None] & voters[None], scores, -np.inf)
    camps = np.zeros((2, len(sizes)), bool)
    if contest.max() <= FAR_Z:
        return np.asarray(camps[0])
    seeds = np.unravel_index(contest.argmax(), contest.shape)
    camps[[0, 1], seeds] = True
    for _ in range(3):
        lean = np.sum(
            [_distance_to(view, sizes, camps[0]) - _distance_to(view, sizes, camps[1]) for view in views], 0
        )
        lean[list(seeds)] = -1, 1
        camps = np.stack([lean < 0, lean >= 0]) & voters
    votes = camps.sum(1)
    return np.asarray(camps[votes.argmin()] & (votes[0] != votes[1]))


def _distance_to(view: _View, sizes: Ints, camp: Mask) -> Floats:
    """Each source's squared distance to the mean of the camp's other rows, less that mean's noise."""
    weights = sizes * camp
    rows = np.maximum(weights.sum() - weights, 1)
    centres = (weights @ view.means - weights[:, None] * view.means) / rows[:, None]
    noise = (weights**2 @ view.noise - weights**2 * view.noise) / rows**2
    return np.asarray(np.sum((view.means - centres) ** 2, axis=1) - view.mean * noise)
