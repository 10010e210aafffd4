"""Confidence limits for a share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

ALPHA = 0.05


def clopper_pearson(
    hits: ArrayLike, trials: ArrayLike, alpha: float = ALPHA
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Exact two-sided limits for a binomial share; the arguments broadcast and need not be whole.

    With k hits in n trials, low is the α/2 quantile of Beta(k, n − k + 1) and high the 1 − α/2 quantile of
    Beta(k + 1, n − k). They invert the binomial tails, so each errs with probability at most α/2 at any n.
    With no trials they are 0 and 1.
    """
    hits = np.asarray(hits, dtype=np.float64)
    misses = np.asarray(trials, dtype=np.float64) - hits
    low = np.where(hits > 0, betaincinv(hits, misses + 1, alpha / 2), 0.0)
    high = np.where(misses > 0, 1 - betaincinv(misses, hits + 1, alpha / 2), 1.0)
    return low, high
