"""By default, a report holds no one person's values."""

import base64

import numpy as np
import pyarrow as pa
import pytest

from assay.schemas.fairness import FairnessOptions
from assay_app.reports.render import render
from assay_engine.data.table.table import Table
from assay_engine.fairness.job import audit_table
from assay_engine.job import Context
from tests.fairness.tables import confusion, first, selections, verdicts
from tests.reports.samples import report


def people(rows=600):
    rng = np.random.default_rng(0)
    score = rng.random(rows).round(2)
    return {
        "group": ["few"] * 3 + list(rng.choice(["a", "b"], rows - 3)),
        "account": rng.integers(10**8, 10**9, rows),
        "label": (rng.random(rows) < score).astype(int),
        "score": score,
    }


@pytest.mark.parametrize("min_group", [0, 30])
@pytest.mark.parametrize(("reference", "others"), [("a", []), ("few", []), ("a", ["sex"])])
def test_nothing_shown_depends_on_a_small_group_s_outcomes(shared, audit, min_group, reference, others):
    """But for the verdicts, and for figures of the whole table's scores, which a swap leaves as they are."""
    options = {"threshold": 0.5, "favourable": 1, "min_group": min_group, "reference": {"group": reference}}
    options["protected"] = ["group", *others]
    table = people() | {"sex": "fm" * 300}
    baseline = shared(table, **options).result
    seen = []
    for labels, scores in [([1, 1, 0], [0.9, 0.1, 0.2]), ([0, 0, 0], [0.1, 0.2, 0.9])]:
        table["label"][:3], table["score"][:3] = labels, scores
        gates = {"max_gap": {"equalized_odds": 0.05}, "min_impact_ratio": 0.8}
        outcome = shared(table, baseline=baseline, **options, **gates)
        text = (audit.output / "groups.csv").read_text()
        seen.append((outcome.result.attributes, outcome.headline, outcome.checks, outcome.notes, text))
    assert seen[0] == seen[1]
    few = first(outcome).groups[2]
    assert (few.rows, few.withheld, few.selected, few.calibration) == (3, True, None, None)


@pytest.mark.parametrize(
    ("small", "tolerance", "verdict"),
    [((0, 4), 0.1, "fail"), ((4, 4), 0.1, "inconclusive"), ((4, 4), 0.9, "pass")],
)
def test_a_withheld_group_counts_in_the_gates(shared, audit, small, tolerance, verdict):
    table, gate = selections(a=(950, 1000), b=(940, 1000), few=small), {"demographic_parity": tolerance}
    outcome = shared(table, max_gap=gate)
    assert verdicts(outcome) == verdicts(audit(table, max_gap=gate)) == [verdict]
    gap = first(outcome).gaps["demographic_parity"]
    assert (gap.value, gap.high) == (pytest.approx(0.01), 1)
    assert "few (4 rows)" in outcome.checks[0].detail


def test_five_rows_are_shown_unless_they_are_fewer_people(shared):
    table = selections(a=(50, 100), b=(2, 5))
    assert [group.selected for group in first(shared(table)).groups] == [50, 2]
    outcome = shared(table | {"person": [*range(100), *[100] * 5]})
    assert [group.selected for group in first(outcome).groups] == [50, None]


def test_each_class_of_a_small_group_is_withheld(shared):
    attribute = first(shared({"group": "a" * 30 + "b" * 30 + "c", "prediction": "xyz" * 20 + "x"}))
    assert [[group.selected for group in each.groups] for each in attribute.classes] == [[10, 10, None]] * 3


def test_near_pairs_need_show_rows(shared, audit):
    table = people()
    for run, shown in ((shared, False), (audit, True)):
        text = run(table, threshold=0.5).result.model_dump_json()
        assert any(str(account) in text for account in table["account"]) == shown


def test_curves_step_by_five_rows_or_more(shared):
    table = {"group": "ab" * 15, "label": [0, 0, 1] * 10, "score": np.arange(30) / 30}
    attribute = first(shared(table, threshold=0.5))
    assert [round(point.selection_rate * 30) for point in attribute.thresholds] == [25, 20, 15, 10, 5]
    assert [group.calibration.bins for group in attribute.groups] == [[], []]


@pytest.mark.parametrize("seed", range(30))
def test_no_sum_of_shown_groups_gives_away_a_small_intersection(tmp_path, seed):
    """Were its rows' indicator a linear combination of the shown groups', so would its counts be."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 6, 2) if seed % 2 else rng.integers(2, 4, 3)
    sizes = rng.choice([0, 1, 3, 12, 20, 40], shape.prod(), p=[0.05, 0.1, 0.05, 0.3, 0.3, 0.2])
    codes = np.unravel_index(np.repeat(np.arange(shape.prod()), sizes), shape)
    columns = dict(zip("uvw", codes, strict=False))
    options = FairnessOptions(protected=list(columns), prediction="prediction")
    columns["prediction"] = rng.integers(2, size=sizes.sum())
    table = Table("", {name: pa.chunked_array([own]) for name, own in columns.items()}, int(sizes.sum()))
    shown, small, omitted = [], [], np.zeros(table.rows, bool)
    for own in codes:
        omitted |= np.bincount(own)[own] < 5
    for attribute in audit_table(table, options, Context(tmp_path)).result.attributes:
        for group in attribute.groups:
            rows = np.all(
                [columns[c] == int(v) for c, v in zip(attribute.columns, group.values, strict=True)], 0
            )
            if group.selected is not None:
                shown.append(rows & ~omitted if group.withheld_rows else rows)
                assert group.selected == columns["prediction"][shown[-1]].sum()
            if 0 < rows.sum() < 5:
                small.append(rows)
    shown, small = np.array(shown, float).T, np.array(small, float).reshape(-1, table.rows).T
    residuals = small - shown @ np.linalg.lstsq(shown, small, rcond=None)[0]
    assert (np.abs(residuals).max(0) > 1e-6).all()


def test_another_column_s_total_does_not_give_a_small_group_away(shared, audit):
    table = selections(a=(500, 1000), b=(500, 1000), c=(1, 1)) | {"sex": "fm" * 1000 + "f"}
    outcome = shared(table, protected=["group", "sex"])
    _, sex, both = outcome.result.attributes
    assert [(own.rows, own.withheld_rows, own.selected) for own in sex.groups] == [
        (1001, 1, 500),
        (1000, 0, 500),
    ]
    assert [own.selected for own in both.groups] == [250, 250, 250, 250, None, 0]

    # The one row decides this gate.
    highs = [run(table, protected=["group", "sex"]).result.attributes[1].gaps for run in (shared, audit)]
    gate = {"demographic_parity": np.mean([own["demographic_parity"].high for own in highs])}
    check = shared(table, protected=["group", "sex"], max_gap=gate).checks[1]
    assert (check.verdict, "counts 1 withheld row" in check.detail) == ("inconclusive", True)


def test_decisions_are_sealed_and_still_pair(shared, audit):
    table, options = people(), {"threshold": 0.5, "min_group": 30}
    bits = np.packbits(table["score"] >= 0.5).tobytes()
    plain, sealed = (run(table, **options).result for run in (audit, shared))
    assert base64.b64decode(plain.decisions.predictions) == bits
    assert not sealed.decisions.predictions
    assert bits[:8] not in base64.b64decode(sealed.decisions.sealed)
    outcomes = [shared(table, baseline=each, **options | {"threshold": 0.505}) for each in (plain, sealed)]
    assert first(outcomes[0]).changes == first(outcomes[1]).changes
    assert first(outcomes[1]).changes["demographic_parity"].paired
    assert verdicts(outcomes[1])[0] == "pass"


def test_a_sorted_table_with_a_withheld_group_keeps_no_decisions(shared):
    table = confusion(a=(4000, 1000, 1000, 4000), b=(4000, 1000, 1000, 4000), few=(1, 0, 0, 1))
    baseline = shared(table, min_group=5).result
    assert baseline.decisions is None
    assert verdicts(shared(table, baseline=baseline, min_group=5)) == ["pass", "pass"]
    assert verdicts(shared(table, baseline=baseline)) == ["inconclusive"] * 2


def test_near_pairs_give_the_rows_of_the_file(tmp_path):
    columns = {"group": "abababab", "x": [0, 9, 5, 9, 2, 7, 5, 3], "prediction": [0, 0, 1, 0, 0, 0, 0, 0]}
    table = Table("t.csv", {name: pa.chunked_array([list(own)]) for name, own in columns.items()}, 8)
    options = FairnessOptions(protected=["group"], prediction="prediction", show_rows=True)
    held_out = table.take(np.array([7, 6, 2, 1]))
    pair = audit_table(held_out, options, Context(tmp_path)).result.individual.pairs[0]
    assert sorted(pair.rows) == [3, 7]


@pytest.mark.parametrize("format", ["html", "markdown", "junit", "text"])
def test_every_format_says_what_it_withholds(shared, format):
    table, options = people(), {"threshold": 0.5, "favourable": 0}
    outcome = shared(table, baseline=shared(table, **options).result, **options | {"threshold": 0.6})
    checks = [check.model_dump() for check in outcome.checks]
    page = render(report("fairness", outcome.result, checks=checks, notes=outcome.notes), format)
    assert "withheld" in page
    assert not any(str(account) in page for account in table["account"])
    assert format != "html" or "Scored below the median" in page
