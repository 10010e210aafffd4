"""Confidence limits for a share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

ALPHA = 0.05


def clopper_pearson(
    hits: ArrayLike, trials: ArrayLike, alpha: float = ALPHA, unseen: ArrayLike = 1.0
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Exact two-sided limits for a binomial share; the arguments broadcast and need not be whole.

    With k hits in n trials, low is the α/2 quantile of Beta(k, n − k + 1) and high the 1 − α/2 quantile of
    Beta(k + 1, n − k). They invert the binomial tails, so each errs with probability at most α/2 at any n.
    With no trials they are 0 and 1.

    Each limit thus imagines one more trial, with the outcome that works against it. Where trials are
    weighted, that one counts as r = `unseen` of them, after Fay and Feuer: with the m others of its outcome
    it is a gamma variable of mean m + r and variance m + r², in place of Gamma(m + 1).
    """
    hits = np.asarray(hits, dtype=np.float64)
    misses = np.asarray(trials, dtype=np.float64) - hits
    weight = np.asarray(unseen, dtype=np.float64)

    def least_share(own: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
        scale = (others + weight**2) / (others + weight)
        quantile = betaincinv(own, (others + weight) / scale, alpha / 2)
        return np.where(own > 0, quantile / (scale - quantile * (scale - 1)), 0.0)

    return least_share(hits, misses), 1 - least_share(misses, hits)


def effective_trials(share: ArrayLike, low: ArrayLike, high: ArrayLike) -> NDArray[np.float64]:
    """The inverse of `clopper_pearson`: the most trials whose 95% limits at `share` enclose `low` and `high`.

    The limits narrow as the trials grow, so bisection on the logarithm finds it.
    """
    share, low, high = (np.asarray(each, dtype=np.float64) for each in (share, low, high))
    fewest, most = np.full(share.shape, np.log(0.5)), np.full(share.shape, np.log(1e12))
    for _ in range(40):
        middle = (fewest + most) / 2
        own_low, own_high = clopper_pearson(share * np.exp(middle), np.exp(middle))
        enclosed = (own_low <= low) & (own_high >= high)
        fewest, most = np.where(enclosed, middle, fewest), np.where(enclosed, most, middle)
    trials: NDArray[np.float64] = np.exp(fewest)
    return trials
