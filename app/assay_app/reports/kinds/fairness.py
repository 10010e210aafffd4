"""The fairness report."""

from collections.abc import Mapping, Sequence

from assay.schemas.fairness import (
    Attribute,
    CalibrationBin,
    Change,
    FairnessResult,
    Gap,
    Individual,
    Metric,
    NearPair,
    Remedy,
)
from assay_app.reports.document import (
    Account,
    Block,
    Cell,
    Chart,
    Charts,
    Facts,
    Lines,
    Paragraph,
    Section,
    Series,
    Table,
    Tiles,
)
from assay_app.reports.kinds.fairness_groups import (
    confusion_table,
    detail_tables,
    group_name,
    impact_table,
    in_reading_order,
    rates_table,
)
from assay_app.reports.wording import (
    NONE,
    bound,
    count,
    decimal,
    estimate_cell,
    percent,
    share_cell,
    span,
    words,
)

_CURVES = 6
_CURVE_ROWS = 100
"""The curve of a smaller group is noise, and hides the others."""
_CLASSES = 20
_METHOD = (
    "A gap is the largest difference in a rate between two groups. Demographic parity compares how often "
    "groups are predicted positive; equal opportunity, how often their true positives are found; equalized "
    "odds, that and their false positives; predictive parity, how often a positive prediction is right.",
    "A gate passes only when its whole 95% interval meets it, and fails only when none of it does. "
    "Otherwise the data cannot tell, and the verdict is inconclusive. Decisions that are the same for "
    "everyone, or no better than chance, pass no gate.",
)
_LIMITS = (
    "A gap shows that groups are treated differently, not why, nor whether that is lawful.",
    "Labels are taken as true. If they carry a bias, the metrics that use them inherit it.",
    "The intervals cover sampling error only, and assume that these rows represent the people affected.",
)


def describe_fairness(result: FairnessResult) -> Account:
    evidence = [Section("Overview", _overview(result))]
    for attribute in map(in_reading_order, result.attributes):
        evidence.append(Section(f"By {attribute_name(attribute)}", _attribute(attribute, result)))
    if result.individual:
        evidence.append(Section("Similar people", _individual(result.individual)))
    return Account("Fairness", evidence, _METHOD, _LIMITS)


def attribute_name(attribute: Attribute) -> str:
    return " × ".join(attribute.columns)


def _overview(result: FairnessResult) -> list[Block]:
    missing = [(result.missing_predictions, "no prediction"), (result.missing_labels, "no label")]
    remarks = [f"{count(rows)} with {what}" for rows, what in missing if rows]
    remarks += [f"{count(result.people)} people"] * bool(result.people) + ["weighted"] * result.weighted
    tiles = [("Rows", Cell(count(result.rows), ", ".join(remarks)))]
    if result.positive is not None:
        cut = "" if result.threshold is None else f"score of {result.threshold:g} or more"
        tiles.append(("Positive class", Cell(result.positive, cut)))
    for attribute in result.attributes[:2]:
        if gap := attribute.gaps.get("demographic_parity"):
            tiles.append((f"Parity gap by {attribute_name(attribute)}", estimate_cell(gap)))
    metrics = list(
        dict.fromkeys(metric for each in result.attributes for metric, gap in each.gaps.items() if gap)
    )
    ratios = any(attribute.impact_ratio for attribute in result.attributes)
    rows: list[list[str | Cell]] = [
        [
            attribute_name(attribute),
            *(estimate_cell(attribute.gaps.get(metric)) for metric in metrics),
            *[estimate_cell(attribute.impact_ratio)] * ratios,
        ]
        for attribute in result.attributes
    ]
    headings = ["Attribute", *map(words, metrics), *["Impact ratio"] * ratios]
    caption = "A gap of 0 is equal treatment, as is an impact ratio of 1. Under each is its 95% interval."
    return [Tiles(tiles), Table("Largest gaps between groups", headings, rows, caption=caption)]


def _attribute(attribute: Attribute, result: FairnessResult) -> list[Block]:
    alone = len(attribute.columns) == 1
    blocks: list[Block] = [
        *rates_table(f"Rates by {attribute_name(attribute)}", attribute.groups, brief=alone),
        *_gaps(f"Gaps by {attribute_name(attribute)}", attribute.gaps, attribute.impact_ratio, brief=alone),
        *([Paragraph(attribute.reasons["gaps"])] if "gaps" in attribute.reasons else []),
        *_pairs(
            "The two groups that differ most surely",
            "Value",
            [*attribute.gaps.items(), ("impact_ratio", attribute.impact_ratio)],
        ),
        *_changes(attribute),
        *([Paragraph(attribute.conflict)] if attribute.conflict else []),
        *impact_table(attribute, result.favourable, low_favourable=result.low_scores_favourable),
        *confusion_table(attribute),
        *_curves(attribute, result.threshold),
        Facts(_findings(attribute)),
    ]
    if attribute.remedy:
        blocks += _remedy(attribute.remedy)
    for audit in attribute.classes[:_CLASSES]:
        blocks += rates_table(f"Class {audit.label} against the rest", audit.groups, folded=True)
    if len(attribute.classes) > _CLASSES:
        blocks.append(Paragraph(f"The JSON report has all {count(len(attribute.classes))} classes."))
    return [*blocks, *detail_tables(attribute)]


def _gaps(
    title: str,
    gaps: Mapping[Metric, Gap | None],
    ratio: Gap | None,
    *,
    brief: bool = False,
    folded: bool = False,
) -> list[Table]:
    rows: list[list[str | Cell]] = [
        [
            Cell(words(name), words(gap.rate).lower() + (f" of class {gap.label}" if gap.label else "")),
            decimal(gap.value),
            span(gap),
            group_name(gap.highest),
            group_name(gap.lowest),
        ]
        for name, gap in [*gaps.items(), ("impact_ratio", ratio)]
        if gap
    ]
    headings = ["Metric", "Value", "95% interval", "Highest group", "Lowest group"]
    caption = "Each interval covers all pairs of groups, not only the highest and the lowest."
    table = Table(title, headings, rows, words=(0, 3, 4), caption=caption, brief=brief, folded=folded)
    return [table] if rows else []


def _pairs(title: str, figure: str, found: Sequence[tuple[str, Gap | Change | None]]) -> list[Table]:
    rows = [
        [
            words(name),
            group_name(pair.higher),
            group_name(pair.lower),
            group_name(pair.worse) if pair.worse else NONE,
            decimal(pair.value),
            span(pair),
        ]
        for name, each in found
        if each and (pair := each.clearest)
    ]
    headings = ["Metric", "Higher rate", "Lower rate", "Treated worse", figure, "Their own 95% interval"]
    return [Table(title, headings, rows, words=(0, 1, 2, 3))] if rows else []


def _changes(attribute: Attribute) -> list[Table]:
    rows = [
        [
            words(metric),
            decimal(change.before),
            decimal(change.after),
            decimal(change.value, "+"),
            span(change, "+"),
        ]
        for metric, change in attribute.changes.items()
        if change
    ]
    title = f"Gaps by {attribute_name(attribute)} since the baseline"
    headings = ["Metric", "Before", "Now", "Worse by", "95% interval"]
    return [
        *([Table(title, headings, rows, brief=len(attribute.columns) == 1)] if rows else []),
        *_pairs("The two groups that most surely drifted apart", "Worse by", [*attribute.changes.items()]),
    ]


def _calibration_curve(name: str, bins: list[CalibrationBin]) -> Series:
    observed = [each.observed for each in bins]
    return Series(name, [each.score for each in bins], [share.value for share in observed], observed)


def _curves(attribute: Attribute, threshold: float | None) -> list[Charts]:
    charts: list[Chart] = []
    captions = []
    calibration = [
        (group.rows, _calibration_curve(group_name(group.values), group.calibration.bins))
        for group in sorted(attribute.groups, key=lambda group: -group.rows)
        if group.calibration and group.calibration.bins
    ]
    drawn = [
        curve for rank, (rows, curve) in enumerate(calibration[:_CURVES]) if rank < 2 or rows >= _CURVE_ROWS
    ]
    if drawn:
        probabilities = all(0 <= score <= 1 for curve in drawn for score in curve.x)
        charts.append(Lines("Calibration: share that is positive", "Score", drawn, diagonal=probabilities))
        captions.append("Where the groups' curves agree, a score means the same for each.")
        if len(drawn) < len(calibration):
            captions.append(f"The {len(drawn)} largest groups are drawn.")
    if points := attribute.thresholds:
        curves = {"Accuracy": [point.accuracy for point in points]}
        curves |= {
            f"{words(metric)} gap": [point.gaps.get(metric) for point in points]
            for metric in points[0].gaps
            if metric != "accuracy"
        }
        cuts = [point.threshold for point in points]
        series = [Series(name, cuts, values) for name, values in curves.items() if set(values) != {None}]
        charts.append(Lines("At other thresholds", "Threshold for everybody", series, mark=threshold))
        captions += ["The upright line is the threshold in use."] * (threshold is not None)
    return [Charts(charts, " ".join(captions))] if charts else []


def _findings(attribute: Attribute) -> list[tuple[str, str]]:
    findings = []
    if attribute.unknown_rows:
        findings.append(
            (
                "Rows in no group",
                f"{count(attribute.unknown_rows)}, whose value for this attribute is empty or unknown",
            )
        )
    for title, worst in {
        "Least accurate group": attribute.worst_group,
        "Least accurate group and label": attribute.worst_cell,
    }.items():
        if worst:
            cell, label = share_cell(worst.accuracy), "" if worst.label is None else f", label {worst.label}"
            findings.append((title, f"{group_name(worst.values)}{label}: {cell.text} ({cell.detail})"))
    if attribute.flip_rate:
        cell = share_cell(attribute.flip_rate)
        findings.append(
            ("Direct use", f"{cell.text} of decisions ({cell.detail}) change when only this column does")
        )
    if proxies := attribute.proxies:
        best = ", ".join(f"{proxy.column} ({proxy.auc:.2f})" for proxy in proxies.columns[:5])
        text = (
            f"The other columns tell the groups apart with an AUC of {proxies.auc:.2f}, where 0.5 is chance."
        )
        findings.append(("Proxies", text + (f" The most telling: {best}." if best else "")))
    return findings


def _remedy(remedy: Remedy) -> list[Block]:
    rows = [
        [
            group_name(group.values),
            "nobody is selected" if group.threshold is None else f"{group.threshold:.6g}",
        ]
        for group in remedy.thresholds
    ]
    outcome = (
        f"A threshold for each group {'would' if remedy.meets_gates else 'would not'} meet the gates on "
        f"{count(remedy.held_out_rows)} held-out rows. Accuracy would go from "
        f"{percent(remedy.accuracy_before)} "
        f"to {percent(remedy.accuracy_after)}. Setting thresholds by group is unlawful in some uses."
    )
    return [
        Paragraph(outcome),
        Table("Those thresholds", ["Group", "Threshold"], rows, folded=True),
        *_gaps("Gaps with those thresholds", remedy.gaps, remedy.impact_ratio, folded=True),
    ]


def _individual(individual: Individual) -> list[Block]:
    lower, upper = individual.lower_bound, individual.upper_bound
    facts = [
        ("Rows searched", count(individual.rows)),
        ("Columns compared", ", ".join(individual.columns[:100])),
        ("Identical but treated differently", f"{count(individual.identical_pairs)} rows"),
        (
            "Sensitivity, at least",
            individual.reasons.get("lower_bound", NONE) if lower is None else bound(lower, upper=False),
        ),
        (
            "Sensitivity, at most",
            individual.reasons.get("upper_bound", NONE) if upper is None else bound(upper, upper=True),
        ),
    ]
    rows = [
        [
            _places(pair),
            f"{pair.distance:.3g}",
            f"{pair.outputs[0]:.3g} and {pair.outputs[1]:.3g}",
            "; ".join(f"{name}: {one} and {other}" for name, (one, other) in pair.differences.items())
            or "Nothing",
        ]
        for pair in individual.pairs
    ]
    headings = ["Data rows", "Distance", f"{words(individual.output)}s", "They differ in"]
    meaning = (
        f"Do similar people get a similar {individual.output}? Sensitivity is the most that it "
        "changes per unit of "
        "distance, with numbers in standard deviations and a differing category counting 1."
    )
    pairs = (
        [Table("Near pairs with the most different outcomes", headings, rows, words=(0, 3))] if rows else []
    )
    withheld = [Paragraph(individual.reasons["pairs"])] if "pairs" in individual.reasons else []
    return [Paragraph(meaning), Facts(facts), *pairs, *withheld]


def _places(pair: NearPair) -> str:
    files = [f" of {file}" for file in pair.files] if pair.files else ["", ""]
    return " and ".join(f"{row}{file}" for row, file in zip(pair.rows, files, strict=True))
