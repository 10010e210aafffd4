"""What scores add to each group's line: the scoring rate, AUC and calibration."""

from itertools import pairwise

import numpy as np

from assay.schemas.base import Interval
from assay.schemas.fairness import Calibration
from assay_engine.data.threads import on_all_cores
from assay_engine.fairness.groups.cells import Cells, count_cells
from assay_engine.fairness.groups.figures import Columns, ratios_to_highest
from assay_engine.fairness.groups.shares import (
    ENOUGH_PEOPLE,
    Codes,
    Design,
    Floats,
    Mask,
    estimate,
    renumber,
    totals,
)
from assay_engine.fairness.scores.calibration import calibrate
from assay_engine.fairness.scores.ranking import Ranking
from assay_engine.stats.intervals import clopper_pearson


def score_columns(
    ranking: Ranking, group: Codes, cells: Cells, included: Mask, *, low_favourable: bool
) -> Columns:
    """`group` is in the ranking's order, and `cells` is the ranking's count of it."""
    groups = len(included)
    favoured = ranking.score < ranking.median if low_favourable else ranking.score > ranking.median
    halves = count_cells([group, favoured.view(np.int8)], [groups, 2], ranking.design)
    owner, half = halves.columns
    scoring = estimate(owner, groups, half == 1, owner >= 0, halves.design)
    columns: Columns = {
        "scoring_rate": scoring.intervals(),
        "scoring_ratio": ratios_to_highest(scoring, included),
    }
    if ranking.actual.max() < 0:
        return columns

    labelled = np.where(ranking.actual < 0, -1, group)
    # A stable sort of 16-bit integers is a radix sort, and keeps each group in the order of its scores.
    order = np.argsort(labelled.astype(np.int16 if groups < 2**15 else np.int32), kind="stable")
    ends = np.cumsum(np.bincount(labelled + 1, minlength=groups + 1))
    members = (order[start:end] for start, end in pairwise(ends))

    def own_auc(own: Codes) -> Interval | None:
        return auc(ranking.score[own], ranking.actual[own] == 1, ranking.design.take(own))

    columns["auc"] = list(on_all_cores(own_auc, members))
    columns["calibration"] = calibrate(ranking, labelled, groups, cells)
    columns["reasons"] = list(map(_reasons, columns["auc"], columns["calibration"]))
    return columns


def _reasons(area: Interval | None, calibration: Calibration | None) -> dict[str, str]:
    reasons = {} if area else {"auc": "It needs scored rows of both classes in this group."}
    if calibration is None:
        reasons["calibration"] = "No row of this group has a label and a score."
    elif calibration.p_value is None:
        reasons["calibration"] = "The scores are not all in [0, 1], so they are not tested as probabilities."
    elif calibration.error is None:
        reasons["calibration"] = "The error needs a bin with two rows."
    return reasons


def auc(score: Floats, positive: Mask, design: Design) -> Interval | None:
    """The chance that a positive row outscores a negative one, ties counting half. `score` is rising.

    A row's placement is the share of the other class that it is ranked rightly against; A is their mean.
    The limits are Clopper–Pearson's at the size A(1 − A) / v, with v DeLong's variance, summed by person.
    While a class is too small to estimate v, it is the smaller class's size, as v ≤ A(1 − A) / min(m, n).
    """
    weight = np.ones(len(score)) if design.weight is None else design.weight
    positives = weight * positive
    negatives = weight - positives
    if not positives.any() or not negatives.any():
        return None
    positives /= positives.sum()
    negatives /= negatives.sum()
    rises = score[1:] > score[:-1]
    ends, tie = np.flatnonzero(np.append(rises, True)), np.append(0, np.cumsum(rises))

    def share_below(shares: Floats) -> Floats:
        """Midway between the cumulative share before a row's ties, and after them."""
        through = np.append(0, np.cumsum(shares)[ends])
        below: Floats = ((through[:-1] + through[1:]) / 2)[tie]
        return below

    negatives_below = share_below(negatives)
    area = float(np.clip(positives @ negatives_below, 0, 1))
    influence = positives * (negatives_below - area) + negatives * (1 - share_below(positives) - area)
    if design.person is not None:
        person, people = renumber(design.person)
        positives, negatives, influence = (
            totals(person, own, len(people)) for own in (positives, negatives, influence)
        )
    size = 1 / max(positives @ positives, negatives @ negatives)
    variance = influence @ influence
    if size >= ENOUGH_PEOPLE and min(area, 1 - area) * size >= 5 and variance > 0:
        size = area * (1 - area) / variance
    low, high = clopper_pearson(area * size, size)
    return Interval(value=area, low=float(low), high=float(high))
