"""Constant or chance-level decisions, which are equal between groups and so pass no gate."""

from dataclasses import replace

import numpy as np

from assay.schemas.base import Check
from assay_engine.fairness.groups.cells import AttributeCells
from assay_engine.fairness.groups.shares import Mask, estimate
from assay_engine.fairness.inputs.outcomes import Outcomes
from assay_engine.stats.chance import balanced_accuracy_lower_limit

CHANCE_ALPHA = 0.01
"""Two-sided: one random classifier in 200 is taken to be better than chance."""


def uninformative(tally: AttributeCells, included: Mask, outcomes: Outcomes) -> str | None:
    """Why the decisions on the compared groups are no evidence of fairness, if they are none.

    Balanced accuracy is the mean of the K labels' recalls, which decisions that ignore the label hold to
    1/K. Its lower limit must be above that.
    """
    counted = np.append(included, False)[tally.group] & tally.predicted
    if tally.design.weight is not None:
        counted &= tally.design.weight > 0
    label, decision, classes = tally.label, tally.prediction, len(outcomes.classes)
    if outcomes.positive is not None:
        label, decision = ((own == outcomes.positive).view(np.int8) for own in (label, decision))
    if counted.any() and np.ptp(decision[counted]) == 0:
        return "Every person compared gets the same decision"

    design = tally.design
    if design.heaviest is not None:
        design = replace(design, heaviest=np.full(classes, design.heaviest[included].max(initial=0)))
    recalls = estimate(label, classes, label == decision, counted & tally.labelled, design)
    recalls = recalls.take(recalls.defined)
    if len(recalls.total) < 2:
        return None
    if balanced_accuracy_lower_limit(recalls.value, recalls.limits(CHANCE_ALPHA)[0]) <= 1 / len(
        recalls.total
    ):
        return "By balanced accuracy, the decisions are not shown to be better than chance"
    return None


def without_pass(check: Check, reason: str) -> Check:
    """A pass becomes inconclusive. A failure stands, however the decisions were made."""
    if check.verdict != "pass":
        return check
    detail = f"{reason}, so this gate cannot pass. {check.detail}"
    return Check(name=check.name, verdict="inconclusive", detail=detail)
