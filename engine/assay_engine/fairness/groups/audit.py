"""Every attribute's audit and gates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from assay.schemas.base import Check
from assay.schemas.fairness import Attribute, FairnessOptions
from assay_engine.errors import InputError
from assay_engine.fairness.disclosure.bins import bins_to_show
from assay_engine.fairness.disclosure.plan import Disclosure
from assay_engine.fairness.disclosure.redaction import withhold, without_bins
from assay_engine.fairness.gates.baseline import Baseline
from assay_engine.fairness.gates.chance import uninformative, without_pass
from assay_engine.fairness.gates.checks import Evidence, gap_check, impact_check
from assay_engine.fairness.gates.regression import Comparison, regression_check
from assay_engine.fairness.groups.attribute import audit_attribute
from assay_engine.fairness.groups.cells import AttributeCells, Cells, drop_groups
from assay_engine.fairness.groups.counts import Counts
from assay_engine.fairness.groups.heavy_rows import heaviest_rows
from assay_engine.fairness.inputs.grouping import Grouping
from assay_engine.fairness.inputs.outcomes import Outcomes
from assay_engine.fairness.scores.by_group import score_columns
from assay_engine.fairness.scores.ranking import Ranking
from assay_engine.fairness.scores.thresholds import find_remedy, threshold_curve

MOST_GROUP_CLASSES = 50_000
"""Each group and class is a line of the report."""


@dataclass(frozen=True)
class Audited:
    attribute: Attribute
    """As the report may show it."""
    checks: list[Check]
    """Decided on every group, withheld or not."""
    uninformative: str | None
    """Why none of them can pass."""


def audit_groups(
    groupings: Sequence[Grouping],
    outcomes: Outcomes,
    counts: Counts,
    disclosure: Disclosure,
    ranking: Ranking | None,
    baseline: Baseline | None,
    options: FairnessOptions,
    seed: int,
) -> Iterator[Audited]:
    classes = len(outcomes.classes)
    if (
        outcomes.positive is None
        and (lines := classes * sum(len(each.values) for each in groupings)) > MOST_GROUP_CLASSES
    ):
        raise InputError(
            f"Auditing each of {classes:,} classes in every group makes {lines:,} lines, past the limit of "
            f"{MOST_GROUP_CLASSES:,}. Choose one class with --positive, or fewer protected columns."
        )
    cells, withheld_cells = counts.cells, disclosure.withheld_cells
    parts = [each.parts[0] for each in groupings if len(each.parts) == 1]
    ranked_codes = [part.codes[ranking.rows] for part in parts] if ranking else []
    withheld_rows = withheld_ranks = counts.rows_in(withheld_cells)
    if ranking and not isinstance(withheld_rows, bool):
        withheld_ranks = withheld_rows[ranking.rows]
    with_bins = [True] * len(groupings)
    if ranking:
        with_bins = bins_to_show(groupings, disclosure, ranking, ranked_codes, withheld_ranks)
    first_curve: Cells | None = None
    for grouping, withheld, show_bins in zip(groupings, disclosure.withheld_groups, with_bins, strict=True):
        groups = len(grouping.values)
        heaviest = None if outcomes.design.plain else heaviest_rows(grouping.codes, groups, outcomes.design)
        outcomes = replace(outcomes, design=replace(outcomes.design, heaviest=heaviest))
        group = counts.group(grouping)
        design = replace(cells.design, heaviest=heaviest)
        tally = AttributeCells(group, groups, counts.label, counts.prediction, cells.rows, design)
        rows = tally.count()
        included = (rows / len(outcomes.prediction) if options.min_group < 1 else rows) >= options.min_group
        shown, partial = included & ~withheld, bool((included & withheld).any())

        extra, found = {}, dict[str, Any]()
        if ranking:
            ranking = replace(ranking, design=replace(ranking.design, heaviest=heaviest))
            ranked = drop_groups(
                grouping.combine([ranked_codes[at] for at in grouping.positions]), withheld, withheld_ranks
            )
            binned = ranking.cells(ranked, groups)
            extra = score_columns(
                ranking, ranked, binned, shown, low_favourable=outcomes.low_scores_favourable
            )
            # Curves over different rows could be subtracted, which would give the other rows' labels.
            pooled = first_curve or binned
            found["thresholds"] = threshold_curve(ranking, binned, shown, options.threshold, pooled)
            first_curve = pooled if found["thresholds"] and not options.show_rows else first_curve
        rest = replace(tally, group=drop_groups(group, withheld, withheld_cells))
        attribute, shown_evidence = audit_attribute(grouping, rest, outcomes, shown, extra)
        evidence = shown_evidence
        if withheld.any() or np.any(withheld_cells):
            whole, evidence = audit_attribute(grouping, tally, outcomes, included, {})
            attribute = withhold(whole, attribute, withheld)
        if not show_bins:
            attribute = without_bins(attribute)

        gated = len(grouping.parts) == 1 or options.gate_intersections
        checks = _gate_checks(attribute, evidence, shown_evidence, options) if gated else []
        if ranking and any(check.verdict != "pass" for check in checks):
            found["remedy"] = (
                "Thresholds for groups whose outcomes are withheld need --show-rows."
                if partial
                else find_remedy(ranking, ranked, grouping, included, outcomes, options, seed)
            )
        if baseline:
            comparison = Comparison(drop_groups(grouping.codes, withheld, withheld_rows), outcomes, baseline)
            changes = comparison.changes(attribute, shown_evidence, shown, partial=partial)
            attribute = with_findings(attribute, {"changes": changes})
            if caveat := comparison.coverage_loss(attribute) or comparison.caveat(attribute):
                attribute = with_findings(attribute, {"changes": caveat})
            if gated and evidence is not shown_evidence:
                comparison = replace(comparison, group=grouping.codes)
                changes = comparison.changes(attribute, evidence, included, partial=False)
            checks += [
                regression_check(attribute, changes, *gate) for gate in baseline.tolerances.items() if gated
            ]
        reason = uninformative(tally, included, outcomes) if gated else None
        yield Audited(
            with_findings(attribute, found),
            [without_pass(check, reason) if reason else check for check in checks],
            reason,
        )


def _gate_checks(
    attribute: Attribute, evidence: Evidence, shown: Evidence, options: FairnessOptions
) -> list[Check]:
    checks = [
        gap_check(attribute, evidence, shown, metric, tolerance)
        for metric, tolerance in options.max_gap.items()
    ]
    if options.min_impact_ratio is not None:
        checks.append(impact_check(attribute, evidence, shown, options.min_impact_ratio))
    return checks


def with_findings(attribute: Attribute, found: dict[str, Any]) -> Attribute:
    """A finding that is text is the reason why its field stays null."""
    reasons = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    fields = {name: value for name, value in found.items() if name not in reasons}
    return attribute.model_copy(update=fields | {"reasons": attribute.reasons | reasons})
