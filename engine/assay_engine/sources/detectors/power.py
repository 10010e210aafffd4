"""The power of the audit against wrong labels, which depends on how well the features predict the label."""

import numpy as np
from scipy.special import chdtri, kl_div

from assay_engine.sources.detectors.conjunctions import Counts
from assay_engine.sources.detectors.evidence import Evidence
from assay_engine.stats import Floats

# The chance that columns of noise are taken to predict the label.
LEVEL = 0.001


def flipping_effect(evidence: Evidence, counts: Counts) -> float:
    """The effect of flipping all of a source's labels, or 0 if no column significantly predicts them.

    A correlation r with the label becomes −r, which is an effect of 2r. Uneven classes change shares too.
    """
    hits = counts.hits[evidence.pool].sum(0, dtype=np.float64)
    labels = np.bincount(counts.labels[np.repeat(evidence.pool, counts.sample.sizes)], minlength=len(hits))
    correlation = max(_linear(evidence), _local(hits, labels.astype(float)))
    if not (correlation and counts.sample.features.size):
        return 0
    shares = labels / labels.sum()
    return float(max(2 * correlation, np.ptp(shares) / np.sqrt(max(1 - shares @ shares, 1e-9) / 2)))


def _linear(evidence: Evidence) -> float:
    """The best class's multiple correlation, less its sampling part. By chance, n·R² is χ²."""
    gram, design = evidence.embedding.gram, evidence.embedding.design
    (target, given), constant = design.indices("label"), design.constant
    rows, cross = gram[constant, constant], gram[np.ix_(given, target)]
    coefficients, _, rank, _ = np.linalg.lstsq(gram[np.ix_(given, given)], cross, rcond=1e-6)
    shares = gram[constant, target] / rows
    explained = np.einsum("wt,wt->t", coefficients, cross) - rows * shares**2
    statistic = (explained / np.maximum(shares * (1 - shares), 1 / rows)).max(initial=0)
    if rank < 2 or statistic <= chdtri(rank - 1, LEVEL / len(target)):
        return 0
    return float(np.sqrt((statistic - rank + 1) / rows))


def _local(hits: Floats, labels: Floats) -> float:
    """The same for the best pair of conditions, from the deviance of its 2-by-2 table: n·r² again."""
    rows, met = labels.sum(), hits.sum(0)
    shares, misses = labels[:, None] / rows, labels[:, None] - hits
    deviances = np.zeros_like(hits)
    for count, total in ((hits, met), (misses, rows - met)):
        deviances += 2 * (kl_div(count, shares * total) + kl_div(total - count, (1 - shares) * total))
    excess = deviances.max(initial=0) - 2 * np.log(max(hits.size, 1) / LEVEL)
    return float(np.sqrt(max(excess, 0) / rows))
