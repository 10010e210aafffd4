"""Exact tests of a count: `hits` of `draws` rows are marked, as are `marked` of the `total`."""

from functools import cache

import numpy as np
from scipy.special import gammaln

from assay_engine.stats import Floats


@cache
def _log_factorials(bits: int) -> Floats:
    return np.asarray(gammaln(np.arange(1, 2**bits + 1)))


def log_chance(hits: Floats, draws: Floats, marked: Floats, total: Floats) -> Floats:
    """ln P(X = hits), for counts that can occur."""
    table = _log_factorials(int(np.max(total, initial=0)).bit_length())

    def log_product(*counts: Floats) -> Floats:
        # Past 2²⁴ rows, a float32 count can be off by one.
        return np.asarray(sum(table.take(np.asarray(count, np.intp), mode="clip") for count in counts))

    margins = log_product(marked, total - marked, draws, total - draws)
    return margins - log_product(total, hits, marked - hits, draws - hits, total - marked - draws + hits)


def log_tail(hits: Floats, draws: Floats, marked: Floats, total: Floats) -> Floats:
    """An upper bound on ln P(X ≥ hits), close where hits is well above the mean.

    The law is log-concave, so the tail is at most a geometric series with its first two terms' ratio.
    """
    ratio = (marked - hits) * (draws - hits) / ((hits + 1) * (total - marked - draws + hits + 1))
    bound = log_chance(hits, draws, marked, total) - np.log1p(-np.where(ratio < 1, ratio, 0))
    return np.where(ratio < 1, np.minimum(bound, 0), 0)
