"""Which examples a limit keeps."""

import numpy as np
from numpy.typing import NDArray

_FALSE_ALARM = 1e-5
"""The chance that each test takes a shuffled file for an ordered one."""
_RARE_SHARE = 0.1
"""The most of a subset that goes to classes whose share is less than one example."""


def limited_rows(codes: NDArray[np.int32], limit: int | None, *, grouped: bool = False) -> NDArray[np.int64]:
    """Ascending positions: the first `limit`, or each class's share where the order depends on the class.

    `codes` number the classes from 0, with none left out. `grouped` data is known to be ordered.
    """
    if limit is None or limit >= len(codes):
        return np.arange(len(codes))
    counts = np.bincount(codes)
    if len(counts) == 1 or not (grouped or _ordered_by_class(codes, counts, limit)):
        return np.arange(limit)
    members = np.split(np.argsort(codes, kind="stable"), counts.cumsum()[:-1])
    # Evenly spaced, since what is sorted by class is often sorted within each class too.
    chosen = [
        rows[np.arange(quota) * len(rows) // quota]
        for rows, quota in zip(members, _quotas(counts, limit), strict=True)
        if quota
    ]
    return np.sort(np.concatenate(chosen))


def _quotas(counts: NDArray[np.intp], limit: int) -> NDArray[np.int64]:
    """Rounding the running total keeps each class within one example of its share."""
    total = counts.sum()
    quotas: NDArray[np.int64] = np.diff((counts.cumsum() * limit + total // 2) // total, prepend=0)
    missed = np.flatnonzero(quotas == 0)
    if len(counts) <= limit and len(missed) <= max(1, _RARE_SHARE * limit):
        for rare in missed:
            surplus = np.where(quotas > 1, quotas - counts * limit / total, -np.inf)
            quotas[surplus.argmax()] -= 1
            quotas[rare] = 1
    return quotas


def _ordered_by_class(codes: NDArray[np.int32], counts: NDArray[np.intp], limit: int) -> bool:
    """Tests against a random order: of runs (blocks), of rank sums (a rough sort), and of the first rows."""
    from scipy.special import bdtr, bdtrc, ndtr

    rows, classes = len(codes), len(counts)
    repeats = int((codes[1:] == codes[:-1]).sum())
    # One run a class needs no test, which a short file could not pass.
    if repeats == rows - classes > 0:
        return True
    runs = bdtrc(repeats - 1, rows - 1, (counts * (counts - 1.0)).sum() / (rows * (rows - 1.0)))
    rank_sums = np.bincount(codes, np.arange(rows) - (rows - 1) / 2)
    ranks = ndtr(-np.abs(rank_sums) / np.sqrt(counts * (rows + 1.0) * (rows - counts) / 12))
    first, share = np.bincount(codes[:limit], minlength=classes), counts / rows
    start = np.minimum(bdtr(first, limit, share), bdtrc(first - 1, limit, share))
    return bool(min(runs, 2 * classes * ranks.min(), 2 * classes * start.min()) < _FALSE_ALARM)
