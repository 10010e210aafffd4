"""Exact tests of a count: `hits` of `draws` rows are marked, as are `marked` of the `total`."""

from functools import cache

import numpy as np
from scipy.special import gammaln

from assay_engine.sources.sample import Floats


@cache
def _log_factorials(bits: int) -> Floats:
    return np.asarray(gammaln(np.arange(1, 2**bits + 1)))


def log_chance(hits: Floats, draws: Floats, marked: Floats, total: Floats) -> Floats:
    """ln P(X = hits), for counts that can occur."""
    table = _log_factorials(int(np.max(total, initial=0)).bit_length())
    hits, draws, marked, total = (np.asarray(count, np.intp) for count in (hits, draws, marked, total))
    margins = table[marked] + table[total - marked] + table[draws] + table[total - draws] - table[total]
    cells = table[hits] + table[marked - hits] + table[draws - hits] + table[total - marked - draws + hits]
    return np.asarray(margins - cells)


def log_tail(hits: Floats, draws: Floats, marked: Floats, total: Floats) -> Floats:
    """An upper bound on ln P(X ≥ hits), close where hits is well above the mean.

    The law is log-concave, so the tail is at most a geometric series with its first two terms' ratio.
    """
    ratio = (marked - hits) * (draws - hits) / ((hits + 1) * (total - marked - draws + hits + 1))
    bound = log_chance(hits, draws, marked, total) - np.log1p(-np.where(ratio < 1, ratio, 0))
    return np.where(ratio < 1, np.minimum(bound, 0), 0)
