"""Calibration within each group, and whether it differs between groups."""

from dataclasses import replace

import numpy as np
from scipy.special import betainc, ndtr

from assay.schemas.fairness import Calibration, CalibrationBin
from assay_engine.fairness.disclosure.bins import merged_bins
from assay_engine.fairness.groups.cells import Cells
from assay_engine.fairness.groups.shares import Codes, Floats, Shares, estimate, or_none, quotient, totals
from assay_engine.fairness.scores.ranking import Ranking


def calibrate(ranking: Ranking, labelled: Codes, groups: int, cells: Cells) -> list[Calibration | None]:
    """`labelled` is each ranked row's group, or -1 if it has no label."""
    group, fine, actual = cells.columns
    fine_bins = len(ranking.edges)
    coarse = ranking.coarse_bin
    bins = int(coarse.max()) + 1
    usable = (group >= 0) & (actual >= 0)

    def observed(slot: Codes, slots: int) -> Shares:
        design = cells.design
        if design.heaviest is not None:
            design = replace(design, heaviest=np.repeat(design.heaviest, slots))
        return estimate(group.astype(np.intp) * slots + slot, groups * slots, actual == 1, usable, design)

    overall, binned = observed(np.zeros_like(fine), 1), observed(coarse[fine], bins)
    against_others = _mantel_haenszel(observed(fine, fine_bins), overall)

    slot = (labelled.astype(np.intp) + 1) * bins + coarse[ranking.bin]
    weight = ranking.design.weight
    rows = np.bincount(slot, minlength=(groups + 1) * bins)[bins:]
    scores = totals(slot, ranking.score if weight is None else ranking.score * weight, (groups + 1) * bins)[
        bins:
    ]
    expected = quotient(scores, binned.total)

    error = p_value = np.full(groups, np.nan)
    if ranking.score[0] >= 0 and ranking.score[-1] <= 1:
        error = _debiased_error(binned, expected, groups)
        whole = _binomial_test(overall, quotient(scores.reshape(groups, bins).sum(1), overall.total))
        parts = _binomial_test(binned, expected).reshape(groups, bins)
        # Half of α tests for a shift in all of a group's scores, and half is divided among its bins.
        p_value = np.minimum(
            1, 2 * np.minimum(whole, parts.min(1) * binned.defined.reshape(groups, bins).sum(1))
        )

    if not ranking.show_rows:
        merged = merged_bins(np.where(usable, group, -1), coarse[fine], groups, bins, cells)
        if (merged != np.arange(bins)).any():
            binned = observed(merged[group, coarse[fine]], bins)
            into = (merged + bins * np.arange(groups)[:, None]).ravel()
            rows = np.bincount(into, rows, len(rows)).astype(np.int64)
            expected = quotient(totals(into, scores, len(rows)), binned.total)
    shown = [
        CalibrationBin(score=score, rows=count, observed=share) if share else None
        for score, count, share in zip(expected.tolist(), rows.tolist(), binned.intervals(), strict=True)
    ]
    return [
        Calibration(
            bins=[entry for entry in shown[index * bins : (index + 1) * bins] if entry],
            error=or_none(error[index]),
            p_value=or_none(p_value[index]),
            p_value_against_others=or_none(against_others[index]),
        )
        if overall.defined[index]
        else None
        for index in range(groups)
    ]


def _binomial_test(observed: Shares, expected: Floats) -> Floats:
    """Twice the smaller binomial tail of the observed share, at its effective size; 1 where undefined.

    Rows with unequal probabilities scatter less than a binomial with their mean (Hoeffding), so it holds
    at any size, where a χ² test does not.
    """
    hits = observed.effective_hits
    misses, chance = observed.size - hits, np.clip(expected, 0, 1)
    upper = np.where(hits > 0, betainc(hits, misses + 1, chance), 1)
    lower = np.where(misses > 0, betainc(misses, hits + 1, 1 - chance), 1)
    p_value: Floats = np.minimum(1, 2 * np.minimum(lower, upper))
    return p_value


def _debiased_error(binned: Shares, expected: Floats, groups: int) -> Floats:
    """√Σ share·((observed − score)² − observed·(1 − observed) / (n − 1)), after Kumar, Liang and Ma.

    The subtracted term is what chance adds to each square. A bin with fewer than two rows cannot show it.
    """
    share = binned.value
    usable = binned.size >= 2
    squares = (share - expected) ** 2 - quotient(share * (1 - share), binned.size - 1)
    weight = np.where(usable, binned.total, 0).reshape(groups, -1)
    total = (weight * np.where(usable, squares, 0).reshape(groups, -1)).sum(1)
    return np.sqrt(np.maximum(0, quotient(total, weight.sum(1))))


def _mantel_haenszel(binned: Shares, overall: Shares) -> Floats:
    """The Mantel–Haenszel test of each group against all the others, within bins of nearly equal score.

    Sizes are effective ones, and a group's bins are together worth no more than the group, since one
    person's rows may lie in several.
    """
    groups = len(overall.total)
    portion = quotient(binned.total.reshape(groups, -1), overall.total[:, None], 0.0)
    size = np.minimum(binned.size.reshape(groups, -1), portion * overall.size[:, None])
    hits = np.nan_to_num(binned.value).reshape(groups, -1) * size
    everyone = size.sum(0)
    pooled = quotient(hits.sum(0), everyone, 0.0)
    excess = (hits - size * pooled).sum(1)
    spread = quotient(size * (everyone - size) * pooled * (1 - pooled), np.maximum(everyone - 1, 1)).sum(1)
    p_value: Floats = 2 * ndtr(-quotient(np.maximum(np.abs(excess) - 0.5, 0), np.sqrt(np.maximum(spread, 0))))
    return p_value
