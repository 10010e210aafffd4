"""Every attribute's audit and gates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from assay.schemas.base import Check
from assay.schemas.fairness import Attribute, FairnessOptions
from assay_engine.errors import InputError
from assay_engine.fairness.attribute import audit_attribute
from assay_engine.fairness.cells import Tally, count_cells
from assay_engine.fairness.gates import Evidence, gap_check, impact_check
from assay_engine.fairness.grouping import Grouping
from assay_engine.fairness.heavy_rows import heaviest_rows
from assay_engine.fairness.outcomes import Outcomes
from assay_engine.fairness.ranking import Ranking
from assay_engine.fairness.regression import Baseline, compare, regression_check
from assay_engine.fairness.scores import score_columns
from assay_engine.fairness.thresholds import find_remedy, threshold_curve

MOST_GROUP_CLASSES = 50_000
"""Each group and class is a line of the report."""


def audit_groups(
    groupings: Sequence[Grouping],
    outcomes: Outcomes,
    ranking: Ranking | None,
    baseline: Baseline | None,
    options: FairnessOptions,
    seed: int,
) -> Iterator[tuple[Attribute, list[Check]]]:
    classes = len(outcomes.classes)
    if (
        outcomes.positive is None
        and (lines := classes * sum(len(each.values) for each in groupings)) > MOST_GROUP_CLASSES
    ):
        raise InputError(
            f"Auditing each of {classes:,} classes in every group makes {lines:,} lines, past the limit of "
            f"{MOST_GROUP_CLASSES:,}. Choose one class with --positive, or fewer protected columns."
        )
    parts = [each.parts[0] for each in groupings if len(each.parts) == 1]
    cells = count_cells(
        [*(part.codes for part in parts), outcomes.label, outcomes.prediction],
        [*(len(part.labels) for part in parts), classes, classes],
        outcomes.design,
    )
    *codes, label, prediction = cells.columns
    ranked_codes = [part.codes[ranking.rows] for part in parts] if ranking else []
    for grouping in groupings:
        groups = len(grouping.values)
        heaviest = None if outcomes.design.plain else heaviest_rows(grouping.codes, groups, outcomes.design)
        outcomes = replace(outcomes, design=replace(outcomes.design, heaviest=heaviest))
        group = grouping.combine([codes[at] for at in grouping.positions])
        tally = Tally(group, groups, label, prediction, cells.rows, replace(cells.design, heaviest=heaviest))
        rows = tally.count()
        included = (rows / len(outcomes.prediction) if options.min_group < 1 else rows) >= options.min_group

        extra, found = {}, dict[str, Any]()
        if ranking:
            ranking = replace(ranking, design=replace(ranking.design, heaviest=heaviest))
            ranked = grouping.combine([ranked_codes[at] for at in grouping.positions])
            binned = ranking.cells(ranked, groups)
            extra = score_columns(ranking, ranked, binned, included)
            found["thresholds"] = threshold_curve(ranking, binned, included)
        attribute, evidence = audit_attribute(grouping, tally, outcomes, included, extra)
        gated = len(grouping.parts) == 1 or options.gate_intersections
        checks = _gate_checks(attribute, evidence, options) if gated else []
        if ranking and any(check.verdict != "pass" for check in checks):
            found["remedy"] = find_remedy(ranking, ranked, grouping, included, outcomes, options, seed)
        attribute = with_findings(attribute, found)
        if baseline:
            attribute = compare(attribute, evidence, grouping, outcomes, baseline)
            checks += [regression_check(attribute, *gate) for gate in baseline.tolerances.items() if gated]
        yield attribute, checks


def _gate_checks(attribute: Attribute, evidence: Evidence, options: FairnessOptions) -> list[Check]:
    checks = [
        gap_check(attribute, evidence, metric, tolerance) for metric, tolerance in options.max_gap.items()
    ]
    if options.min_impact_ratio is not None:
        checks.append(impact_check(attribute, evidence, options.min_impact_ratio))
    return checks


def with_findings(attribute: Attribute, found: dict[str, Any]) -> Attribute:
    """A finding that is text is the reason why its field stays null."""
    reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    fields = {name: value for name, value in found.items() if name not in reasons}
    return attribute.model_copy(update=fields | {"reasons": attribute.reasons | reasons})
