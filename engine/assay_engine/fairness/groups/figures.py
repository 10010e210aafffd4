"""Each group's line of the report: counts, rates, and comparisons with other groups."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from assay.schemas.base import Interval
from assay.schemas.fairness import Group, Rate
from assay_engine.fairness.groups import gaps
from assay_engine.fairness.groups.cells import AttributeCells
from assay_engine.fairness.groups.gaps import GroupRates
from assay_engine.fairness.groups.shares import Mask, Shares, intervals
from assay_engine.fairness.inputs.grouping import Grouping

Columns = dict[str, list[Any]]
"""Fields of `Group`, each with one value for every group."""

NEEDS: dict[Rate, str] = {
    "selection_rate": "a prediction",
    "true_positive_rate": "a positive label and a prediction",
    "false_negative_rate": "a positive label and a prediction",
    "false_positive_rate": "a negative label and a prediction",
    "true_negative_rate": "a negative label and a prediction",
    "precision": "a label and a positive prediction",
    "negative_predictive_value": "a label and a negative prediction",
    "accuracy": "a label and a prediction",
    "base_rate": "a label",
}
FOUR_FIFTHS = Fraction(4, 5)
WEIGHT_ROUNDING = Fraction(1, 10**9)
"""Sums of fractional weights are rounded, which must not put a ratio of exactly 4/5 below it."""


def describe_groups(
    grouping: Grouping,
    tally: AttributeCells,
    rates: Mapping[Rate, GroupRates],
    positive: int | None,
    included: Mask,
    extra: Columns,
) -> list[Group]:
    by_rate = {name: part.seen.intervals() for name, part in rates.items()}
    against = {} if grouping.reference is None else _against(rates, grouping.reference)
    columns: Columns = {
        "values": grouping.values,
        "rows": tally.count().tolist(),
        "missing_predictions": tally.count(~tally.predicted).tolist(),
        "excluded": (~included).tolist(),
        **_confusion(tally, positive, labelled="accuracy" in rates),
        **extra,
    }
    weighted = "" if tally.design.square is None else ", and a weight above 0"
    groups = []
    for index in range(tally.groups):
        fields = {name: column[index] for name, column in columns.items()}
        own = {name: column[index] for name, column in by_rate.items()}
        reasons = {
            name: f"No row of this group has {NEEDS[name]}{weighted}." for name in own if own[name] is None
        }
        unset = [name for name in ("impact_ratio", "scoring_ratio") if fields.get(name, True) is None]
        why = (
            "This group's rate is undefined, or every group's is 0." if included[index] else "It is excluded."
        )
        fields["reasons"] = reasons | dict.fromkeys(unset, why) | fields.get("reasons", {})
        differences = {name: column[index] for name, column in against.items()}
        groups.append(Group(rates=own, against_reference=differences, **fields))
    return groups


def _confusion(tally: AttributeCells, positive: int | None, *, labelled: bool) -> Columns:
    columns: Columns = dict.fromkeys(("tp", "fp", "tn", "fn", "selected"), [None] * tally.groups)
    if labelled:
        columns["missing_labels"] = tally.count(~tally.labelled).tolist()
    if positive is None:
        return columns
    actual, predicted = tally.label == positive, tally.prediction == positive
    columns["selected"] = tally.count(predicted).tolist()
    if labelled:
        both = tally.labelled & tally.predicted
        cells = {
            "tp": actual & predicted,
            "fp": ~actual & predicted,
            "tn": ~actual & ~predicted,
            "fn": actual & ~predicted,
        }
        columns |= {name: tally.count(both & cell).tolist() for name, cell in cells.items()}
    return columns


def _against(rates: Mapping[Rate, GroupRates], reference: int) -> dict[Rate, list[Interval | None]]:
    differences = {}
    for name, part in rates.items():
        own, other = gaps.with_limits(part.seen), gaps.with_limits(part.seen.take(np.array([reference])))
        value, low, high = (
            own[0] - other[0],
            gaps.difference_low(own, other),
            gaps.difference_high(own, other),
        )
        low[reference] = high[reference] = 0
        differences[name] = intervals(value, low, high)
    return differences


def _highest(shares: Shares, included: Mask) -> int | None:
    candidates = np.where(included & shares.defined, shares.value, 0)
    return int(candidates.argmax()) if candidates.any() else None


def ratios_to_highest(shares: Shares, included: Mask) -> list[Interval | None]:
    """Each group's rate over that of the highest included group. Excluded groups have none."""
    highest = _highest(shares, included)
    if highest is None:
        return [None] * len(included)
    own, best = gaps.with_limits(shares), gaps.with_limits(shares.take(np.array([highest])))
    low, high = gaps.ratio_low(own, best), gaps.ratio_high(own, best)
    low[highest] = high[highest] = 1
    return intervals(np.where(included & np.isfinite(high), own[0] / best[0], np.nan), low, high)


def impact_columns(tally: AttributeCells, favourable: int, shares: Shares, included: Mask) -> Columns:
    """The four-fifths table."""
    ratios, highest = ratios_to_highest(shares, included), _highest(shares, included)
    limit = FOUR_FIFTHS if tally.design.square is None else FOUR_FIFTHS - WEIGHT_ROUNDING

    def exact(group: int) -> Fraction:
        return Fraction(shares.hits[group]) / Fraction(shares.total[group])

    return {
        "favourable_rows": tally.count(tally.prediction == favourable).tolist(),
        "favourable_rate": shares.intervals(),
        "impact_ratio": ratios,
        "adverse": [
            None if ratio is None or highest is None else exact(group) < limit * exact(highest)
            for group, ratio in enumerate(ratios)
        ],
    }
