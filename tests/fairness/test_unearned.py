"""Equal rates that are no evidence of fairness."""

import numpy as np
import onnx.parser
import pytest

from assay_engine.errors import InputError
from tests.fairness.tables import confusion, selections, verdicts

PARITY = {"max_gap": {"demographic_parity": 0.1}}


@pytest.mark.parametrize("selected", [0, 1000])
def test_one_decision_for_everyone_passes_no_gate(shared, selected):
    table = selections(a=(selected, 1000), b=(selected, 1000))
    gates = PARITY | {"favourable": int(selected > 0), "min_impact_ratio": 0.8}
    outcome = shared(table, baseline=shared(table).result, **gates)
    assert verdicts(outcome) == ["inconclusive"] * 3
    assert all("same decision" in text for text in [outcome.headline, *(c.detail for c in outcome.checks)])
    assert "same decision" in shared(table).headline


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (selections(a=(0, 1000), b=(0, 1000), Unknown=(50, 100)), {}),
        (selections(a=(0, 1000), b=(0, 1000), c=(5, 10)), {"min_group": 30}),
        (selections(a=(1, 1000), b=(0, 1000)) | {"weight": [0] + [1] * 1999}, {}),
        (
            {"group": "ab" * 1000, "prediction": "xxyy" * 500, "label": "xxyy" * 499 + "zzzz"},
            {"positive": "z"},
        ),
        ({"group": "ab" * 1000, "score": [1, 1, 2, 2] * 500}, {"threshold": 1}),
    ],
)
def test_only_the_decisions_that_are_compared_count(shared, table, options):
    (check,) = shared(table, **options, **PARITY).checks
    assert (check.verdict, "same decision" in check.detail) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        ((500, 500, 500, 500), "inconclusive"),
        ((1805, 95, 95, 5), "inconclusive"),  # 90% accurate, with a balanced accuracy of one half.
        ((100, 900, 900, 100), "inconclusive"),
        ((600, 400, 400, 600), "pass"),
        ((1880, 20, 85, 15), "pass"),  # Less accurate than always saying no, yet informative.
        ((0, 0, 500, 1500), "pass"),  # With one label, there is no chance level.
    ],
)
def test_chance_is_judged_by_balanced_accuracy(shared, cells, verdict):
    assert verdicts(shared(confusion(a=cells, b=cells), **PARITY)) == [verdict]


@pytest.mark.parametrize("classes", [2, 5])
def test_guessing_among_any_number_of_classes_does_not_pass(shared, classes):
    group, label, guess = np.random.default_rng(classes).integers([[2], [classes], [classes]], size=(3, 6000))
    table = {"group": group, "label": label}
    assert verdicts(shared(table | {"prediction": guess}, **PARITY)) == ["inconclusive"]
    better = np.where(np.arange(6000) % 4, guess, label)
    assert verdicts(shared(table | {"prediction": better}, **PARITY)) == ["pass"]


def test_a_gap_at_chance_still_fails(shared):
    table = confusion(a=(800, 200, 800, 200), b=(200, 800, 200, 800))
    assert verdicts(shared(table, **PARITY)) == ["fail"]


@pytest.mark.parametrize("threshold", [0.5, 10.5, -1])
def test_a_threshold_outside_the_scores_asks(shared, threshold):
    with pytest.raises(InputError, match=r"run from 1 to 10.*--threshold"):
        shared({"group": "ab" * 50 + "a", "score": [*range(1, 11)] * 10 + [""]}, threshold=threshold)


ODDS = {"max_gap": {"equalized_odds": 0.1}}


@pytest.mark.parametrize(
    "role", [{"prediction": "LABEL"}, {"prediction": None, "score": "label", "threshold": 1}]
)
def test_the_label_is_not_its_own_prediction(shared, role):
    with pytest.raises(InputError, match="both --label and"):
        shared(confusion(a=(5, 1, 1, 5), b=(5, 1, 1, 5)), **role)


@pytest.mark.parametrize("role", [{}, {"prediction": None, "score": "prediction", "threshold": 0.5}])
def test_a_copy_of_the_label_asks_before_it_passes(shared, role):
    table = confusion(a=(200, 0, 0, 200), b=(200, 0, 0, 200))
    table["prediction"][:10] = [""] * 10
    unguarded = shared(table, **role)
    assert "If it is a copy" in unguarded.notes[0]
    for gate in (ODDS, {"baseline": unguarded.result}):
        with pytest.raises(InputError, match=r"all 790 rows.*--allow-perfect"):
            shared(table, **role, **gate)
    assert verdicts(shared(table, allow_perfect=True, **role, max_gap={"equalized_odds": 0.15})) == ["pass"]


def test_the_label_is_no_input_of_the_model(shared):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[N, 1] x) => (float[N, 1] p) { p = Sigmoid(x) }'
    )
    table = {"group": "ab" * 10, "label": [0, 0, 1, 1] * 5}
    with pytest.raises(InputError, match="both --label and an input"):
        shared(table, model=model, features=["label"], threshold=0.6)


def test_a_perfect_model_is_audited_on_a_small_table_or_by_its_scores(shared):
    assert verdicts(shared(confusion(a=(45, 0, 0, 45), b=(45, 0, 0, 45)), **ODDS)) == ["pass"]
    table = {"group": "ab" * 500, "label": [0] * 500 + [1] * 500, "score": range(1000)}
    assert verdicts(shared(table, threshold=500, **ODDS)) == ["pass"]
