"""Decisions that are equal between groups only because they tell nobody apart. They pass no gate."""

from dataclasses import replace

import numpy as np

from assay.schemas.base import Check
from assay_engine.fairness.groups.cells import Tally
from assay_engine.fairness.groups.shares import Mask, estimate
from assay_engine.fairness.inputs.outcomes import Outcomes

CHANCE_ALPHA = 0.01
"""Two-sided: one coin toss in 200 is taken for a model that has learnt something."""


def uninformative(tally: Tally, included: Mask, outcomes: Outcomes) -> str | None:
    """Why the decisions on the compared groups are no evidence of fairness, if they are none.

    Balanced accuracy is the mean of the K labels' recalls, which decisions that ignore the label hold to
    1/K. Its lower limit combines the recalls' own by MOVER, and must be above that.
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
    error = np.linalg.norm(recalls.value - recalls.limits(CHANCE_ALPHA)[0])
    if len(recalls.total) >= 2 and recalls.value.sum() - error <= 1:
        return "By balanced accuracy, the decisions are not shown to be better than chance"
    return None


def unearned(check: Check, reason: str) -> Check:
    """A failure stands: a gap is a gap, however the decisions were made."""
    if check.verdict != "pass":
        return check
    detail = f"{reason}, so this gate cannot pass. {check.detail}"
    return Check(name=check.name, verdict="inconclusive", detail=detail)
