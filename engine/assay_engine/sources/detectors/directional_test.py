"""A one-sided permutation test of each kept source, along the direction in which the rejected rows differ.

A test in one known direction needs far fewer rows than a test in all directions, so it finds small sources.
"""

import numpy as np

from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.sources.features.sample import Mask, Sample
from assay_engine.stats import Floats
from assay_engine.stats.permutation_test import fit_null

# The chance that it rejects any honest source. Higher catches more small bad ones (sources_ablation).
LEVEL = 0.02


def directional_test(sample: Sample, evidence: Evidence, rejected: Mask) -> tuple[Floats, Floats]:
    """For each source, the adjusted p-value of its shift towards the rejected ones, and the effect.

    The direction is the rejected rows' whitened mean less the pool's, each block shrunk by its share of
    noise. It treats all rows of the pool alike, so along it they are still exchangeable.
    """
    sizes, pool = sample.sizes, evidence.pool
    theirs, ours = (sizes * among / sizes[among].sum() for among in (rejected, pool))
    noise = 1 / sizes[rejected].sum() + 1 / sizes[pool].sum()
    drawn = min(len(null.rows) for null in evidence.nulls)
    rows, shifts = np.zeros(drawn, np.float32), np.zeros(sample.sources)
    for means, null in zip(evidence.means, evidence.nulls, strict=True):
        direction = (theirs - ours) @ means
        direction *= max(1 - null.powers[0] * noise / max(direction @ direction, 1e-12), 0)
        rows += null.rows[:drawn] @ direction.astype(np.float32)
        shifts += (means - ours @ means) @ direction
    if rows.std() < 1e-6:
        return np.ones(sample.sources), shifts
    null = fit_null(rows[:, None] / rows.std())
    shifts /= rows.std() * (1 - ours * (ours < 1))
    p_values = null.p_values(shifts[:, None] @ null.whitener, evidence.effective_sizes) / 2
    effects = np.sqrt(np.maximum(shifts**2 - 1 / evidence.effective_sizes, 0))
    return np.where(pool & (shifts > 0), p_values * pool.sum(), 1), effects
