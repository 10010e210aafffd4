"""A model's summary figures on the held-out rows."""

from typing import Any

from assay.schemas.fair_training import Constraint
from assay.schemas.fairness import LEAST_SHOWN, FairnessResult
from assay_engine.errors import InputError


def figures(shown: FairnessResult, full: FairnessResult, constraint: Constraint) -> dict[str, Any]:
    """`full` is the same audit as `shown` with no group withheld.

    The withheld groups count as one. If even together they are too few to show, they are left out: their
    outcomes would follow from the overall accuracy and the other groups'.
    """
    groups = _correct_and_rows(shown)
    correct, rows = (
        sum(group[part] for group in _correct_and_rows(full)) - sum(group[part] for group in groups)
        for part in (0, 1)
    )
    if rows >= LEAST_SHOWN:
        groups.append((correct, rows))
    if not groups:
        raise InputError(
            f"Fewer than {LEAST_SHOWN} held-out rows have a label and a group, too few to report on. Give "
            "more rows or a larger --holdout."
        )
    (attribute,) = shown.attributes
    gap = attribute.gaps.get(constraint)
    return {
        "accuracy": sum(correct for correct, _ in groups) / sum(rows for _, rows in groups),
        "worst_group_accuracy": min(correct / rows for correct, rows in groups),
        "worst_cell_accuracy": attribute.worst_cell.accuracy.value if attribute.worst_cell else None,
        "gap": None if gap is None else gap.value,
    }


def _correct_and_rows(result: FairnessResult) -> list[tuple[int, int]]:
    (attribute,) = result.attributes
    rated = [(group.rates.get("accuracy"), group.rows - group.missing_labels) for group in attribute.groups]
    return [(round(rate.value * rows), rows) for rate, rows in rated if rate is not None]
