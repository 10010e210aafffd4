"""The gaps at other thresholds, and per-group thresholds that would meet the gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from assay.schemas.fairness import FairnessOptions, GroupThreshold, Rate, Remedy, ThresholdPoint
from assay_engine.fairness.disclosure.people import merge_small_bins, some_people
from assay_engine.fairness.gates.chance import uninformative
from assay_engine.fairness.groups.attribute import audit_attribute
from assay_engine.fairness.groups.cells import (
    METRIC_RATES,
    RATES,
    AttributeCells,
    Cells,
    count_cells,
    drop_groups,
)
from assay_engine.fairness.groups.shares import Codes, Floats, Mask, or_none, quotient, totals
from assay_engine.fairness.inputs.grouping import Grouping
from assay_engine.fairness.inputs.outcomes import Outcomes
from assay_engine.fairness.scores.ranking import Ranking

MOST_GROUPS = 50
"""The search's memory grows with the square of the groups."""
MARGIN_ACCURACY = 0.02
"""The most accuracy that is given up for a margin inside the tolerance."""
# The six kinds of row: unlabelled, negative and positive, first as not selected and then as selected.
ACTUAL = np.tile([-1, 0, 1], 2)
SELECTED = np.repeat([False, True], 3)


@dataclass(frozen=True)
class Sweep:
    """The weight of each kind of row, [groups, thresholds, 6]. The last threshold selects nobody."""

    weight: Floats

    def hits_and_total(self, rate: Rate) -> tuple[Floats, Floats]:
        hit, among = RATES[rate](ACTUAL == 1, SELECTED)
        counted = among & ((ACTUAL >= 0) | (rate == "selection_rate"))
        return self.weight @ (hit & counted), self.weight @ counted

    def rate(self, rate: Rate) -> Floats:
        return quotient(*self.hits_and_total(rate))

    def pooled(self) -> "Sweep":
        return Sweep(self.weight.sum(0, keepdims=True))


def sweep(cells: Cells, groups: int, bins: int) -> Sweep:
    """From a ranking's cells. Rows of unknown group are left out."""
    group, bin_, actual = cells.columns
    slot = ((group.astype(np.intp) + 1) * (bins + 1) + bin_) * 3 + actual + 1
    weight = totals(slot, cells.design.weight, (groups + 1) * (bins + 1) * 3).reshape(-1, bins + 1, 3)[1:]
    selected = np.cumsum(weight[:, ::-1], axis=1)[:, ::-1]
    return Sweep(np.concatenate([selected[:, :1] - selected, selected], axis=2))


def threshold_curve(
    ranking: Ranking, cells: Cells, included: Mask, in_use: float | None, pooled: Cells
) -> list[ThresholdPoint]:
    """The gaps are those of `cells`. The selection rate, the accuracy and the steps are those of `pooled`."""
    by_group = sweep(cells, len(included), len(ranking.edges))
    compared = Sweep(by_group.weight[included])
    if len(compared.weight) < 2 or not by_group.weight.any():
        return []
    everyone = sweep(pooled, int(pooled.columns[0].max()) + 1, len(ranking.edges))
    # A rate that is undefined in any group leaves its gap undefined.
    gaps = {
        metric: np.max([np.ptp(compared.rate(rate), axis=0) for rate in rates], axis=0)
        for metric, rates in METRIC_RATES.items()
    }
    selection, accuracy = (everyone.pooled().rate(rate)[0] for rate in ("selection_rate", "accuracy"))
    shown = range(len(ranking.edges)) if ranking.show_rows else _spaced_bins(ranking, pooled, in_use)
    return [
        ThresholdPoint(
            threshold=ranking.edges[index] if ranking.edges[index] == in_use else ranking.threshold(index),
            selection_rate=selection[index],
            accuracy=or_none(accuracy[index]),
            gaps={metric: or_none(gap[index]) for metric, gap in gaps.items()},
        )
        for index in shown
    ]


def _spaced_bins(ranking: Ranking, cells: Cells, in_use: float | None) -> Sequence[int]:
    """The bin in use, and others with enough people between them: two points' difference shows the labels."""
    group, bin_, actual = cells.columns
    counted = (group >= 0) & (actual >= 0)
    if not counted.any():
        counted = group >= 0
    people = some_people(np.where(counted, bin_, -1), len(ranking.edges), cells)
    fixed = np.flatnonzero(ranking.edges == in_use).tolist()
    spaced = {
        start + first
        for start, end in pairwise([0, *fixed, len(people)])
        for first in merge_small_bins(people[start:end])
        if first
    }
    return sorted({*fixed, *spaced})


def find_remedy(
    ranking: Ranking,
    group: Codes,
    grouping: Grouping,
    included: Mask,
    outcomes: Outcomes,
    options: FairnessOptions,
    seed: int,
) -> Remedy | str:
    """The remedy, or why there is none. One person's rows all fall in the same half."""
    assert outcomes.positive is not None
    groups, bins = len(included), len(ranking.edges)
    if not outcomes.labelled:
        return "Per-group thresholds need --label, to find the most accurate."
    if not 2 <= included.sum() <= MOST_GROUPS:
        return f"Per-group thresholds are searched for 2 to {MOST_GROUPS} groups."
    if len(outcomes.classes) > 2:
        return "Per-group thresholds are searched for two classes only."
    halves = np.random.default_rng(seed).integers(2, size=len(outcomes.prediction), dtype=np.bool_)
    held_out = halves[ranking.rows if ranking.design.person is None else ranking.design.person]
    group = drop_groups(group, ~included)
    fit = Sweep(sweep(ranking.cells(np.where(held_out, -1, group), groups), groups, bins).weight[included])
    pick = _choose(fit, outcomes, options)
    if pick is None:
        return "No per-group thresholds were found that meet the gates."

    first_bin = np.zeros(groups, np.int8)
    first_bin[included] = pick
    rows = np.flatnonzero(held_out & (group >= 0))
    own, label = group[rows], outcomes.label[ranking.rows[rows]]
    after = np.where(ranking.bin[rows] >= first_bin[own], outcomes.positive, 1 - outcomes.positive)
    before = outcomes.prediction[ranking.rows[rows]]
    cells = count_cells([own, label, before, after], [groups, 2, 2, 2], ranking.design.take(rows))
    old, new = (
        AttributeCells(cells.columns[0], groups, cells.columns[1], prediction, cells.rows, cells.design)
        for prediction in cells.columns[2:]
    )
    accuracies = [tally.accuracy().seen for tally in (old, new)]
    if not all(accuracy.defined.any() for accuracy in accuracies):
        return "There are too few labelled rows to hold any out."
    accuracy_before, accuracy_after = (accuracy.hits.sum() / accuracy.total.sum() for accuracy in accuracies)
    audit, evidence = audit_attribute(grouping, new, outcomes, included, {})
    met = [
        (gap := audit.gaps[metric]) is not None and gap.value <= most
        for metric, most in options.max_gap.items()
    ]
    if options.min_impact_ratio is not None:
        met.append(audit.impact_ratio is not None and audit.impact_ratio.value >= options.min_impact_ratio)
    edges = [*map(ranking.threshold, range(bins)), None]
    return Remedy(
        thresholds=[
            GroupThreshold(values=values, threshold=edges[index])
            for values, index in zip(evidence.values, pick, strict=True)
        ],
        held_out_rows=len(rows),
        accuracy_before=accuracy_before,
        accuracy_after=accuracy_after,
        gaps=audit.gaps,
        impact_ratio=audit.impact_ratio,
        meets_gates=all(met) and not uninformative(new, included, outcomes),
    )


def _choose(fit: Sweep, outcomes: Outcomes, options: FairnessOptions) -> Codes | None:
    """Each group's threshold. It leaves a margin for sampling error, if that loses little accuracy."""
    gated = [
        (fit.rate(rate), most) for metric, most in options.max_gap.items() for rate in METRIC_RATES[metric]
    ]
    if options.min_impact_ratio is not None:
        selection = fit.rate("selection_rate")
        favourable = selection if outcomes.favourable == outcomes.positive else 1 - selection
        gated.append(
            (np.log(np.where(favourable > 0, favourable, np.nan)), -np.log(options.min_impact_ratio))
        )
    points = np.array([rates / max(width, 1e-9) for rates, width in gated])
    right, total = fit.hits_and_total("accuracy")
    found = _most_accurate(points, right, (0.5, 0.75, 1.0))
    enough = found[-1][1] - MARGIN_ACCURACY * total[:, 0].sum()
    return next((pick for pick, gain in found if np.isfinite(gain) and gain >= enough), None)


def _most_accurate(points: Floats, right: Floats, widths: Sequence[float]) -> list[tuple[Codes, float]]:
    """For each width, the thresholds with the most `right` [groups, thresholds] whose points fit a window.

    `points` is [rates, groups, thresholds], in tolerances, so a window of width 1 meets the gates.
    A window is tried round each point together with every other group's nearest; inside it each group picks
    alone. With none that holds every group, the gain is −∞.
    """

    def distances(centres: Floats) -> Floats:
        """[centres, groups, thresholds]"""
        farthest = np.zeros((centres.shape[1], *points.shape[1:]))
        for rates, centre in zip(points, centres, strict=True):
            np.maximum(farthest, np.abs(rates - centre[:, None, None]), out=farthest)
        return np.nan_to_num(farthest, nan=np.inf)

    nearest = points[:, np.arange(len(right)), distances(points.reshape(len(points), -1)).argmin(2)]
    from_centre = distances((nearest.min(2) + nearest.max(2)) / 2)
    found = []
    for width in widths:
        gains = np.where(from_centre <= width / 2, right, -np.inf)
        best = gains[gains.max(2).sum(1).argmax()]
        found.append((best.argmax(1), float(best.max(1).sum())))
    return found
