"""The regression gate: how far each gap has grown since an earlier job."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.schemas.base import Check, Verdict
from assay.schemas.fairness import Attribute, Change, Decisions, FairnessOptions, FairnessResult, Gap, Metric
from assay_engine.datasets.categories import value_key
from assay_engine.errors import InputError
from assay_engine.fairness import gaps
from assay_engine.fairness.cells import METRIC_RATES, RATES
from assay_engine.fairness.classes import class_index
from assay_engine.fairness.gates import Evidence, against_tolerance, left_out, verdict_on
from assay_engine.fairness.grouping import Grouping
from assay_engine.fairness.outcomes import Outcomes
from assay_engine.fairness.shares import Mask, estimate, quotient
from assay_engine.fairness.wording import attribute_name, group_name, listed, span, spoken

DEFAULT_TOLERANCE = 0.05
PAIRED_ROWS = 200_000
"""Past this the decisions would swell the report, and unpaired intervals are narrow anyway."""
SORTED_SWITCHES = 0.5
"""Of those in a random order. Another sort may also fall below, which only costs power."""


def record_decisions(outcomes: Outcomes, groupings: Sequence[Grouping]) -> Decisions | None:
    if len(outcomes.prediction) > PAIRED_ROWS or len(outcomes.classes) != 2 or outcomes.prediction.min() < 0:
        return None
    digest = hashlib.sha256(repr([(each.columns, each.values) for each in groupings]).encode())
    for codes in _cells(outcomes, groupings):
        digest.update(codes.astype("<i4").tobytes())
    if outcomes.design.weight is not None:
        digest.update(outcomes.design.weight.astype("<f8").tobytes())
    bits = np.packbits(outcomes.prediction == outcomes.positive)
    return Decisions(rows_sha256=digest.hexdigest(), predictions=base64.b64encode(bits.tobytes()).decode())


def _cells(outcomes: Outcomes, groupings: Sequence[Grouping]) -> np.ndarray:
    actual = np.where(outcomes.label < 0, -1, outcomes.label == outcomes.positive)
    return np.stack([actual, *(each.codes for each in groupings)])


def _sorted_by_decision(cells: np.ndarray, selected: Mask) -> bool:
    """Then a position is no identity: pairing would hide the decisions that changed, and pass too easily.

    Among n rows of one (label, groups) cell with k selected, a random order switches 2k(n − k)/n times.
    """
    order = np.lexsort(cells)
    same_cell, selected = (np.diff(cells[:, order]) == 0).all(axis=0), selected[order]
    cell = np.concatenate([[0], np.cumsum(~same_cell)])
    rows, hits = np.bincount(cell), np.bincount(cell, selected)
    switches = np.count_nonzero(np.diff(selected) & same_cell)
    return bool(switches < SORTED_SWITCHES * (2 * hits * (rows - hits) / rows).sum())


@dataclass(frozen=True)
class Baseline:
    result: FairnessResult
    tolerances: dict[Metric, float]
    predicted: Mask | None
    """Its decisions, if it saw the same rows."""

    def attribute(self, columns: Sequence[str]) -> Attribute | None:
        wanted = _folded(columns)
        return next((each for each in self.result.attributes if _folded(each.columns) == wanted), None)


def _folded(names: Sequence[str]) -> list[str]:
    return sorted(name.casefold() for name in names)


def _identity(attribute: Attribute, values: Sequence[str]) -> frozenset[tuple[str, str]]:
    """Equal for one group in two jobs, in whatever order they name the columns."""
    return frozenset(zip(map(str.casefold, attribute.columns), map(value_key, values), strict=True))


def open_baseline(
    result: FairnessResult,
    outcomes: Outcomes,
    singles: Sequence[Grouping],
    decisions: Decisions | None,
    options: FairnessOptions,
) -> Baseline:
    if class_index(result.positive or "", (outcomes.positive_name or "",)) is None:
        raise InputError(
            f"The baseline's positive class is {result.positive}, and this job's is "
            f"{outcomes.positive_name}. Gaps can only be compared for the same class."
        )
    usual: list[Metric] = ["demographic_parity"]
    if outcomes.labelled or result.labelled:
        usual.append("equalized_odds")
    predicted = None
    if decisions and result.decisions and decisions.rows_sha256 == result.decisions.rows_sha256:
        bits = np.frombuffer(base64.b64decode(result.decisions.predictions), np.uint8)
        predicted = np.unpackbits(bits, count=len(outcomes.prediction)).view(np.bool_)
        both = predicted, outcomes.prediction == outcomes.positive
        if decisions != result.decisions and all(
            _sorted_by_decision(_cells(outcomes, singles), each) for each in both
        ):
            predicted = None
    return Baseline(result, options.max_regression or dict.fromkeys(usual, DEFAULT_TOLERANCE), predicted)


def compare(
    attribute: Attribute, evidence: Evidence, grouping: Grouping, outcomes: Outcomes, baseline: Baseline
) -> Attribute:
    """The attribute with its `changes`, and the reasons for those that are null."""
    earlier = baseline.attribute(attribute.columns)
    changes: dict[Metric, Change | None] = dict.fromkeys(METRIC_RATES)
    reasons = dict(attribute.reasons)
    if earlier is None:
        reasons["changes"] = f"The baseline did not audit {attribute_name(attribute)}."
        return attribute.model_copy(update={"changes": changes, "reasons": reasons})

    compared = {_identity(attribute, values) for values in evidence.values}
    was_compared = [group.values for group in earlier.groups if group.rows and not group.excluded]
    gone = [group_name(values) for values in was_compared if _identity(earlier, values) not in compared]
    if gone:
        reasons["changes"] = f"The baseline also compared {listed(gone)}, so a smaller gap shows nothing."
    included = np.array([not group.excluded for group in attribute.groups])
    for metric in METRIC_RATES:
        before, after = earlier.gaps.get(metric), attribute.gaps[metric]
        if before is None or after is None:
            continue
        change = _unpaired(before, after)
        if gone or not gaps.complete(evidence.metrics[metric]):
            change = change.model_copy(update={"high": 1.0})
        elif (
            baseline.predicted is not None
            and metric != "predictive_parity"
            and len(was_compared) == len(compared)
        ):
            high = max(change.value, _paired_high(metric, grouping, included, outcomes, baseline.predicted))
            change = change.model_copy(update={"high": min(change.high, high), "paired": True})
        changes[metric] = change
    return attribute.model_copy(update={"changes": changes, "reasons": reasons})


def _unpaired(before: Gap, after: Gap) -> Change:
    """The limits are subtracted whole. MOVER would pass too often: noise biases a max − min gap upwards."""
    return Change(
        before=before.value,
        after=after.value,
        value=after.value - before.value,
        low=after.low - before.high,
        high=after.high - before.low,
    )


def _paired_high(
    metric: Metric, grouping: Grouping, included: Mask, outcomes: Outcomes, before: Mask
) -> float:
    """An upper limit on the gap's growth, from the rows whose decision changed.

    If group i's rate moved by δᵢ, the gap grew by at most max(δᵢ − δⱼ). Each δ is the share of rows gained
    minus the share lost, so it is known far better than either rate. Both differences are taken by MOVER;
    the first allows for the correlation −√(gl / ((1 − g)(1 − l))) of two shares of the same rows.
    """
    actual, after = outcomes.label == outcomes.positive, outcomes.prediction == outcomes.positive
    high = 0.0
    for rate in METRIC_RATES[metric]:
        (was_hit, among), (is_hit, _) = RATES[rate](actual, before), RATES[rate](actual, after)
        rows = among & ((outcomes.label >= 0) | (rate == "selection_rate"))
        (gained, gained_low, gained_high), (lost, lost_low, lost_high) = (
            gaps.with_limits(
                estimate(grouping.codes, len(included), moved, rows, outcomes.design).take(included)
            )
            for moved in (is_hit & ~was_hit, was_hit & ~is_hit)
        )
        opposed = np.sqrt(quotient(gained * lost, (1 - gained) * (1 - lost), 0.0))
        down, up = (
            np.sqrt(one**2 + other**2 + 2 * opposed * one * other)
            for one, other in (
                (gained - gained_low, lost_high - lost),
                (gained_high - gained, lost - lost_low),
            )
        )
        shift = gained - lost
        limits = shift, shift - down, shift + up
        high = max(high, float(gaps.distinct_pairs(gaps.difference_high(gaps.column(limits), limits)).max()))
    return high


def regression_check(attribute: Attribute, metric: Metric, tolerance: float) -> Check:
    change, name = attribute.changes[metric], attribute_name(attribute)
    subject = f"The {spoken(metric)} gap by {name}"
    verdict: Verdict = "inconclusive"
    if change is None:
        sentences = [f"{subject} is undefined here or in the baseline."]
    else:
        verdict = verdict_on(change.low, change.high, tolerance)
        sentences = [
            f"{subject} went from {change.before:.3f} to {change.after:.3f}, a change of {span(change)}: "
            f"{against_tolerance(verdict, tolerance)}."
        ]
    if verdict == "inconclusive":
        smallest = sorted(
            (group.rows, group_name(group.values)) for group in attribute.groups if not group.excluded
        )
        causes = [attribute.reasons[field] for field in ("changes", metric) if field in attribute.reasons]
        sentences += causes or [
            f"The smallest group is {group} ({rows:,} rows)." for rows, group in smallest[:1]
        ]
    detail = " ".join([*sentences, *left_out(attribute, metric)])
    return Check(name=f"{metric} regression by {name}", verdict=verdict, detail=detail)
