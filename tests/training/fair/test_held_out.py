"""A pass needs held-out rows that are new, read as the training rows were, and a label that is predicted."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest

from assay_engine.errors import InputError
from tests.sources.bundles import loans
from tests.training.fair.test_job import predict, trained

GATE = {"max_gap": {"demographic_parity": 0.3}}


def verdicts(outcome):
    return [check.verdict for check in outcome.checks]


def with_debt(frame, write):
    return frame.assign(debt=[write(value) for value in np.random.default_rng(0).uniform(2, 90, len(frame))])


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("{:.1f}", "{:.1f}%", "--percent"),
        ("{:.1f}%", "{:.1f}", "--percent"),
        ("${:.2f}", "€{:.2f}", "one unit"),
    ],
)
def test_other_units_in_the_test_table_stop_the_job(tmp_path, train, test, message):
    with pytest.raises(InputError, match=message):
        trained(with_debt(loans((400,)), train.format), tmp_path, with_debt(loans((400,), 1), test.format))


def test_the_percent_option_settles_it(tmp_path):
    train, test = with_debt(loans((400,)), "{:.1f}".format), loans((400,), 1)
    plain = trained(train, tmp_path, with_debt(test, "{:.1f}".format)).result
    signed = trained(train, tmp_path, with_debt(test, "{:.1f}%".format), percent="number").result
    assert signed.comparison == plain.comparison


@pytest.mark.parametrize(("written", "unit"), [("{:.1f}", ""), ("{:.1f}%", "%"), ("€{:.2f}", "€")])
def test_the_file_records_its_units(tmp_path, written, unit):
    trained(with_debt(loans((400,)), written.format), tmp_path)
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "out" / "model.onnx").metadata_props}
    assert json.loads(metadata["units"]) == {"age": "", "income": "", "debt": unit}


def test_rows_sent_four_times_are_no_more_evidence_than_once(tmp_path):
    frame = loans((1_000,))
    once = trained(frame, tmp_path).result
    resent = trained(pd.concat([frame] * 4).assign(id=range(4_000)), tmp_path).result
    assert (resent.test.rows, resent.train_rows) == (once.test.rows, 4 * once.train_rows) == (200, 3_200)
    assert trained(frame, tmp_path, pd.concat([loans((300,), 1)] * 4)).result.test.rows == 300


def test_a_test_table_of_training_rows_cannot_pass(tmp_path):
    frame = loans((1_500,))
    assert verdicts(trained(frame, tmp_path, loans((700,), 1), **GATE)) == ["pass"]
    respelt = frame.sample(700, random_state=0).assign(sex=frame["sex"].str.upper()).iloc[:, ::-1]
    outcome = trained(frame, tmp_path, respelt, **GATE)
    assert verdicts(outcome) == ["inconclusive"]
    assert "700 of the 700 test rows are also training rows" in outcome.headline
    assert "passes" not in outcome.headline


def test_a_label_split_between_columns_is_no_input(tmp_path):
    frame = loans((1_000,))
    web = np.random.default_rng(0).random(len(frame)) < 0.5
    frame = frame.assign(web=frame["repaid"].where(web), branch=frame["repaid"].where(~web))
    result = trained(frame, tmp_path).result
    assert [column.name for column in result.left_out_columns] == ["web", "branch"]
    assert result.comparison[0].accuracy < 0.85


def test_a_model_that_reads_the_label_from_several_columns_cannot_pass(tmp_path):
    frame = loans((3_000,))
    desk = np.random.default_rng(0).integers(3, size=len(frame))
    frame = frame.assign(**{f"paid_{index}": frame["repaid"] * (desk == index) for index in range(3)})
    options = {"constraint": "equal_opportunity", "max_gap": {"equal_opportunity": 0.3}}
    outcome = trained(frame, tmp_path, **options)
    assert verdicts(outcome) == ["inconclusive"]
    assert "--ignore" in outcome.headline
    assert verdicts(trained(frame, tmp_path, separable=True, **options)) == ["pass"]


@pytest.mark.parametrize("in_large_groups", [0, 40])
def test_accuracy_counts_the_withheld_groups(tmp_path, in_large_groups):
    test = loans((in_large_groups + 12,), 1)
    test.loc[in_large_groups:, "region"] = ["north", "south", "east", "NA"] * 3
    test.loc[: in_large_groups - 1, "region"] = "west"
    result = trained(loans((600,)), tmp_path, test, protected="region").result
    assert sum(group.withheld for group in result.test.attributes[0].groups) == 4
    assert result.comparison[0].accuracy == pytest.approx(np.mean(predict(tmp_path, test) == test["repaid"]))


def test_too_few_held_out_rows_are_refused(tmp_path):
    with pytest.raises(InputError, match="too few to report on"):
        trained(loans((400,)), tmp_path, loans((4,), 1))
