"""Which sources form the majority: FLEA's order, on pairwise z-scores in place of raw distances."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.detectors.scan import Finding
from assay_engine.sources.features.sample import Ints, Mask, Sample, reach
from assay_engine.stats import Floats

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

    def z_scores(self, votes: Floats, clean: float) -> Floats:
        """Wilson and Hilferty's normal scores of the squared distances between the means.

        Their expected size includes the spread among honest sources. Without it, where those drift, the
        order would be that of the sources' sizes and not of their distances.
        """
        centred = (self.means - np.median(self.means, axis=0)).astype(np.float32)
        lengths, own = np.sum(centred**2, axis=1), self.noise.astype(np.float32)
        squares = np.maximum(lengths[:, None] + lengths[None] - 2 * centred @ centred.T, 0)
        noise = own[:, None] + own[None]
        spread = max(float(np.quantile(reach(squares - self.mean * noise, votes, clean), 0.25)), 0)
        expected = self.mean * noise + spread
        variance = ((self.variance + self.rarity * noise) * noise**2 + spread**2) / (9 * expected**2)
        variance = np.minimum(variance, 0.5)
        return np.asarray((np.cbrt(squares / expected) - 1 + variance) / np.sqrt(variance))


def majority_order(sample: Sample, evidence: Evidence, clean: float) -> tuple[Ints, Mask]:
    """The sources, the farthest from any majority first, and which of them are clearly outside it."""
    blocks, findings = _views(sample, evidence), _surest(evidence)
    views = blocks + [_View(finding.shares[:, None], 1 / sample.sizes) for finding in findings]
    scores = views[0].z_scores(sample.votes, clean)
    for view in views[1:]:
        np.maximum(scores, view.z_scores(sample.votes, clean), out=scores)
    distance = reach(scores, sample.votes, clean)
    far = distance > FAR_Z
    # A small source is near to everyone, so it can lend a bad pair a majority. Its leaning tells more.
    outvoted = _smaller_camp(blocks, findings, scores, sample, ~far)
    return np.lexsort((-distance, ~outvoted, -distance * far)), far | outvoted


def _views(sample: Sample, evidence: Evidence) -> list[_View]:
    """Honest rows scatter more under a fit that bad rows dominate, so each source has its own variance."""
    sizes, starts, views = sample.sizes, sample.bounds[:-1], []
    for block, means, null in zip(evidence.embedding.blocks, evidence.means, evidence.nulls, strict=True):
        scatter = np.add.reduceat(np.einsum("rw,rw->r", block.left, block.left), starts, dtype=np.float64)
        scatter -= np.sum(np.add.reduceat(block.left, starts) ** 2, axis=1) / sizes
        pooled = max(scatter[evidence.pool].sum() / sizes[evidence.pool].sum(), 1e-3)
        ratio = np.maximum((scatter / pooled + PRIOR_ROWS) / (sizes + PRIOR_ROWS), 1)
        views.append(_View(means, ratio / sizes, null.powers[0], 2 * null.powers[1], null.variance_of_q))
    return views


def _surest(evidence: Evidence) -> list[Finding]:
    """The first few of the scan's findings, one for each pair of conditions."""
    surest: dict[int, Finding] = {}
    for finding in sorted(evidence.findings.values(), key=lambda finding: finding.p_value):
        surest.setdefault(finding.pair, finding)
    return list(surest.values())[:FINDINGS]


def _smaller_camp(
    views: list[_View], findings: list[Finding], scores: Floats, sample: Sample, voters: Mask
) -> Mask:
    """Split the voters between the two that differ most, by which camp's mean each is nearer to.

    A source's own noise cancels in that difference, so this sees much more than its z-scores do.
    """
    contest = np.where(voters[:, None] & voters[None], scores, -np.inf)
    sizes, camps = sample.sizes, np.zeros((2, sample.sources), bool)
    if contest.max() <= FAR_Z:
        return np.asarray(camps[0])
    seeds = np.unravel_index(contest.argmax(), contest.shape)
    camps[[0, 1], seeds] = True
    for _ in range(3):
        lean = _leanings(views, findings, sizes, camps)
        lean[list(seeds)] = -1, 1
        camps = np.stack([lean < 0, lean >= 0]) & voters
    votes = camps @ sample.votes
    return np.asarray(camps[votes.argmin()] & ~np.isclose(*votes))


def leanings(sample: Sample, evidence: Evidence, camp: Mask) -> Floats:
    """For each source, the log odds that its rows are from this camp and not from the others'."""
    return _leanings(_views(sample, evidence), _surest(evidence), sample.sizes, np.stack([~camp, camp]))


def _leanings(views: list[_View], findings: list[Finding], sizes: Ints, camps: Mask) -> Floats:
    lean = np.sum([_lean(view, sizes, camps) for view in views], 0)
    if findings:
        # They often describe the same rows, so they count once between them.
        lean += np.mean([_log_odds(finding, camps) for finding in findings], 0)
    return np.asarray(lean)


def _lean(view: _View, sizes: Ints, camps: Mask) -> Floats:
    """The log odds of the second camp. A view in which the camps differ only by noise has no say."""
    first, second = sizes * camps / (camps @ sizes)[:, None]
    gap, noise = np.sum(((first - second) @ view.means) ** 2), view.mean * (first - second) ** 2 @ view.noise
    signal = max(1 - noise / max(gap, 1e-12), 0)
    return np.asarray(
        signal * sizes / 2 * (_distance_to(view, sizes, camps[0]) - _distance_to(view, sizes, camps[1]))
    )


def _log_odds(finding: Finding, camps: Mask) -> Floats:
    """The same from exact counts: one row with another label rules out a camp whose hundreds have none."""
    own = finding.hits, finding.met - finding.hits
    hits, misses = ((camps @ count)[:, None] - camps * count + 0.5 for count in own)
    first, second = betaln(hits + own[0], misses + own[1]) - betaln(hits, misses)
    return np.asarray(second - first)


def _distance_to(view: _View, sizes: Ints, camp: Mask) -> Floats:
    """Each source's squared distance to the mean of the camp's other rows, less that mean's noise."""
    weights = sizes * camp
    rows = np.maximum(weights.sum() - weights, 1)
    centres = (weights @ view.means - weights[:, None] * view.means) / rows[:, None]
    noise = (weights**2 @ view.noise - weights**2 * view.noise) / rows**2
    return np.asarray(np.sum((view.means - centres) ** 2, axis=1) - view.mean * noise)
