"""Verdicts on the intervals, and what would settle an inconclusive one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from assay.schemas.base import Check, Verdict
from assay.schemas.fairness import Attribute, Gap, Metric
from assay_engine.fairness import gaps
from assay_engine.fairness.gaps import Compared
from assay_engine.fairness.shares import Codes, quotient
from assay_engine.fairness.wording import attribute_name, group_name, listed, plural, span, spoken

ROUND_SIZES = np.array([digits * 10**power for power in range(8) for digits in range(10, 100, 2)])
"""The group sizes that an inconclusive gate may ask for: 10 to 980 million."""


@dataclass(frozen=True)
class Evidence:
    """What an attribute's gaps were computed from: the groups that are not excluded."""

    values: list[list[str]]
    rows: Codes
    metrics: dict[Metric, list[Compared]]
    favourable: Compared | None


def verdict_on(low: float, high: float, tolerance: float) -> Verdict:
    if low > tolerance:
        return "fail"
    return "pass" if high <= tolerance else "inconclusive"


def against_tolerance(verdict: Verdict, tolerance: float) -> str:
    relation = {"pass": "within", "fail": "above", "inconclusive": "not shown to be within"}[verdict]
    return f"{relation} the tolerance of {tolerance:g}"


def gap_check(attribute: Attribute, evidence: Evidence, metric: Metric, tolerance: float) -> Check:
    def decide(parts: Sequence[Compared]) -> Verdict:
        return verdict_on(gaps.gap_low(parts), gaps.gap_high(parts), tolerance)

    gap, name = attribute.gaps[metric], attribute_name(attribute)
    verdict = decide(evidence.metrics[metric])
    subject = f"The {spoken(metric)} gap by {name}"
    finding = f"{subject} is {_figures(gap)}: {against_tolerance(verdict, tolerance)}."
    if gap is None and verdict == "fail":
        finding = f"{subject} is {against_tolerance(verdict, tolerance)} in the rate that can be compared."
    remarks = _remarks(attribute, evidence, metric, evidence.metrics[metric], verdict, decide)
    return Check(name=f"{metric} by {name}", verdict=verdict, detail=finding + remarks)


def impact_check(attribute: Attribute, evidence: Evidence, minimum: float) -> Check:
    def decide(parts: Sequence[Compared]) -> Verdict:
        if gaps.impact_high(parts[0]) < minimum:
            return "fail"
        return "pass" if gaps.impact_low(parts[0]) >= minimum else "inconclusive"

    assert evidence.favourable is not None
    name, verdict = attribute_name(attribute), decide([evidence.favourable])
    relation = {"pass": "at least", "fail": "below", "inconclusive": "not shown to reach"}[verdict]
    finding = f"The impact ratio by {name} is {_figures(attribute.impact_ratio)}: {relation} {minimum:g}."
    remarks = _remarks(attribute, evidence, "impact_ratio", [evidence.favourable], verdict, decide)
    return Check(name=f"impact_ratio by {name}", verdict=verdict, detail=finding + remarks)


def _figures(gap: Gap | None) -> str:
    if gap is None:
        return "undefined"
    of_class = "" if gap.label is None else f" for class {gap.label}"
    between = f"{group_name(gap.highest)} and {group_name(gap.lowest)}"
    return f"{span(gap)}, in the {spoken(gap.rate)}{of_class} of {between}"


def _remarks(
    attribute: Attribute,
    evidence: Evidence,
    field: str,
    parts: Sequence[Compared],
    verdict: Verdict,
    decide: Callable[[Sequence[Compared]], Verdict],
) -> str:
    remarks = []
    if verdict != "pass" and field in attribute.reasons:
        remarks.append(attribute.reasons[field])
    if verdict == "inconclusive" and gaps.complete(parts):
        remarks.append(_rows_needed(evidence, parts, decide))
    return "".join(f" {remark}" for remark in [*remarks, *left_out(attribute, field)])


def left_out(attribute: Attribute, metric: str) -> list[str]:
    """A sentence on the rows that a gate did not see, if there are any."""
    omitted = [group_name(group.values) for group in attribute.groups if group.excluded and group.rows]
    unlabelled = sum(group.missing_labels for group in attribute.groups if not group.excluded)
    if unlabelled and metric not in ("demographic_parity", "impact_ratio"):
        omitted.insert(0, f"{plural(unlabelled, 'row')} with no label")
    if attribute.unknown_rows:
        omitted.insert(0, f"{plural(attribute.unknown_rows, 'row')} of unknown {attribute_name(attribute)}")
    return [f"Left out: {listed(omitted)}."] if omitted else []


def _rows_needed(
    evidence: Evidence, parts: Sequence[Compared], decide: Callable[[Sequence[Compared]], Verdict]
) -> str:
    """The least size to which the smaller groups must grow for a verdict, if their rates stay as they are."""
    rows = evidence.rows.astype(np.float64)

    def verdict_at(size: int) -> Verdict:
        factor = np.maximum(1, quotient(np.full_like(rows, size), rows, 1.0))
        return decide([part.grown(factor) for part in parts])

    low, high = 0, len(ROUND_SIZES) - 1
    if verdict_at(ROUND_SIZES[high]) == "inconclusive":
        return "At these rates, no number of rows would settle it."
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if verdict_at(ROUND_SIZES[middle]) == "inconclusive" else (low, middle)
    size = ROUND_SIZES[high]
    short = [
        f"{group_name(evidence.values[group])} ({plural(evidence.rows[group], 'row')})"
        for group in np.argsort(rows, kind="stable")
        if rows[group] < size
    ]
    outlook = f"At these rates, about {size:,} rows a group would make it {verdict_at(size)}."
    return f"In the way: {listed(short)}. {outlook}"
