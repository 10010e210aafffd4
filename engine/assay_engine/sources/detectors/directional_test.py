"""Once some sources are rejected, the others are asked one more question: do they stray the same way?

A small source cannot show a difference in any of a hundred directions, but it can in one that is known.
"""

import numpy as np

from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.features.sample import Mask, Sample
from assay_engine.stats import Floats
from assay_engine.stats.permutation_test import fit_null

# The chance that any honest source is taken for an accomplice.
LEVEL = 0.02


def accomplices(sample: Sample, evidence: Evidence, rejected: Mask) -> tuple[Floats, Floats]:
    """For each source, the adjusted p-value of its leaning towards the rejected ones, and the effect.

    The direction is the rejected rows' whitened mean less the pool's, each block shrunk by its share of
    noise. It treats all rows of the pool alike, so along it they are still exchangeable.
    """
    sizes, pool = sample.sizes, evidence.pool
    theirs, ours = (sizes * among / sizes[among].sum() for among in (rejected, pool))
    noise = 1 / sizes[rejected].sum() + 1 / sizes[pool].sum()
    drawn = min(len(null.rows) for null in evidence.nulls)
    rows, leanings = np.zeros(drawn, np.float32), np.zeros(sample.sources)
    for means, null in zip(evidence.means, evidence.nulls, strict=True):
        direction = (theirs - ours) @ means
        direction *= max(1 - null.powers[0] * noise / max(direction @ direction, 1e-12), 0)
        rows += null.rows[:drawn] @ direction.astype(np.float32)
        leanings += (means - ours @ means) @ direction
    if rows.std() < 1e-6:
        return np.ones(sample.sources), leanings
    null = fit_null(rows[:, None] / rows.std())
    leanings /= rows.std() * (1 - ours * (ours < 1))
    p_values = null.p_values(leanings[:, None] @ null.whitener, evidence.effective_sizes) / 2
    effects = np.sqrt(np.maximum(leanings**2 - 1 / evidence.effective_sizes, 0))
    return np.where(pool & (leanings > 0), p_values * pool.sum(), 1), effects
