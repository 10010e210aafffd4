"""Columns that could blind the audit, and what the report may quote of them."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from assay_engine.errors import InputError
from tests.sources.bundles import audited, flipped, having, loans, zipped

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def gated(frame, folder, **options):
    outcome = audited(frame, folder, fail_on_rejected=True, **options)
    return outcome, outcome.checks[0].verdict


def noise(frame):
    return np.random.default_rng(1).random(len(frame))


FORMS = {
    "text": lambda frame: frame["repaid"].map({0: "no", 1: "yes"}),
    "codes": lambda frame: 10 * (frame.index % 4) + frame["repaid"],
    "number": lambda frame: 100 * frame["repaid"] + 50 * noise(frame),
    "nearly": lambda frame: frame["repaid"] ^ (noise(frame) < 0.04),
    "missing": lambda frame: np.where(frame["repaid"], noise(frame), np.nan),
    "own words": lambda frame: frame["source"] + frame["repaid"].astype(str),
    "own scale": lambda frame: frame["source"].str[1].astype(int) + frame["repaid"] + noise(frame),
    "where filled": lambda frame: frame["repaid"].where(noise(frame) < 0.5),
    "synonyms": lambda frame: [
        f"case {row} {['denied', 'approved', 'refused', 'granted', 'lost', 'won'][row % 3 * 2 + label]} today"
        for row, label in enumerate(frame["repaid"])
    ],
    "a word": lambda frame: [
        f"note {'abcdefgh'[row % 8]} by {'ijklmno'[row % 7]} on {row}: {'settled' if label else 'open'}"
        for row, label in enumerate(frame["repaid"])
    ],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("along", [True, False])
def test_a_column_that_restates_the_label_is_set_aside(tmp_path, form, along):
    frame = flipped(loans(), "s3")
    outcome, _ = gated(frame.assign(status=FORMS[form](frame if along else loans())), tmp_path)
    assert having(outcome, "rejected") == ["s3"]
    assert "Set aside for restating the label: 'status'." in outcome.notes
    assert [column.name for column in outcome.result.left_out_columns] == ["status"]


@pytest.mark.parametrize("form", FORMS)
def test_nor_does_it_count_against_honest_sources(tmp_path, form):
    assert gated(loans().assign(status=FORMS[form](loans())), tmp_path)[1] == "pass"


def partly_flipped():
    frame = loans()
    return frame.assign(repaid=frame["repaid"] ^ ((frame["source"] == "s3") & (noise(frame) < 0.4)))


@pytest.mark.parametrize("elsewhere", [np.nan, 0])
@pytest.mark.parametrize("desks", [2, 3])
def test_a_label_split_over_columns_hides_nothing(tmp_path, desks, elsewhere):
    frame = partly_flipped()
    split = {f"desk{k}": frame["repaid"].where(frame.index % desks == k, elsewhere) for k in range(desks)}
    outcome, _ = gated(frame.assign(**split), tmp_path)
    assert having(outcome, "rejected") == ["s3"]
    assert {column.name for column in outcome.result.left_out_columns} == {*split}


@pytest.mark.parametrize("noise_values", [0, 200])
def test_nor_does_a_label_among_the_values_of_x(tmp_path, noise_values):
    frame, files = partly_flipped(), {}
    padding = np.random.default_rng(2).normal(0, 0.1, (len(frame), noise_values))
    x = np.column_stack([np.log(frame["income"]), frame["age"] / 15, frame["repaid"], padding])
    for name, rows in frame.groupby("source").indices.items():
        np.savez(content := io.BytesIO(), x=x[rows], y=frame["repaid"].to_numpy()[rows])
        files[f"{name}.npz"] = content.getvalue()
    outcome = audited(zipped(files, tmp_path), tmp_path)
    assert having(outcome, "rejected") == ["s3"]
    assert [column.name for column in outcome.result.left_out_columns] == ["x[2]"]


def test_indicators_of_several_classes_are_set_aside(tmp_path):
    frame = loans()
    frame["repaid"] = (frame["age"] // 18 + (noise(frame) < 0.2) + (frame["source"] == "s1")) % 3
    outcome, _ = gated(frame.join(pd.get_dummies(frame["repaid"], prefix="is")), tmp_path)
    assert [column.name for column in outcome.result.left_out_columns] == ["is_0", "is_1", "is_2"]
    assert having(outcome, "rejected") == ["s1"]


@pytest.mark.parametrize("share", [1, 0.1])
def test_a_measurement_that_decides_the_label_still_counts(tmp_path, share):
    frame = loans()
    frame["repaid"] = (frame["income"] > 30_000) ^ ((frame["source"] == "s2") & (noise(frame) < share))
    assert having(gated(frame, tmp_path)[0], "rejected") == ["s2"]


def test_a_code_that_means_the_opposite_in_one_source_is_a_question(tmp_path):
    frame = loans().assign(code=flipped(loans(), "s1")["repaid"])
    outcome, verdict = gated(frame, tmp_path)
    assert (verdict, outcome.result.disputed_columns) == ("inconclusive", ["code"])
    assert gated(frame, tmp_path, ignore=["code"])[1] == "pass"


@pytest.mark.parametrize("column", ["identifier", "noise", "label"])
def test_with_nothing_to_test_the_gate_is_inconclusive(tmp_path, column):
    frame = flipped(loans(), "s0").assign(repaid=lambda frame: frame.index % 2)[["repaid", "source"]]
    values = {"identifier": "u" + frame.index.astype(str), "noise": noise(frame), "label": frame["repaid"]}
    outcome, verdict = gated(frame.assign(only=values[column]), tmp_path, protected=None)
    assert verdict == "inconclusive"
    assert "wrong labels could not have shown" in outcome.headline


def test_a_label_that_only_two_columns_together_predict_can_pass(tmp_path):
    frame = loans()
    frame["repaid"] = (frame["age"] > 43) ^ (noise(frame) < 0.5)
    assert gated(frame.assign(other=noise(frame)), tmp_path)[1] == "pass"


def reviews(separator, words):
    frame, rng = loans((800,) * 5), np.random.default_rng(2)
    filler = rng.choice(words[2:], (len(frame), 8))
    telling = np.array(words)[frame["repaid"].to_numpy() ^ (rng.random(len(frame)) < 0.15)]
    texts = [separator.join(row) for row in np.column_stack([filler, telling])]
    return frame[["repaid", "source"]].assign(text=texts)


@pytest.mark.parametrize(
    ("separator", "words"),
    [
        (" ", ["poor", "good", *(a + b + c for a in "bcdfghjklm" for b in "aeiou" for c in "nprstvwxyz")]),
        ("", list("差好我们的人在这里是大中小上下")),
    ],
)
def test_free_text_is_compared_by_its_words(tmp_path, separator, words):
    frame = reviews(separator, words)
    assert gated(frame, tmp_path, protected=None)[1] == "pass"
    outcome, _ = gated(flipped(frame, "s1", "s4"), tmp_path, protected=None)
    assert having(outcome, "rejected") == ["s1", "s4"]
    assert re.search(f"text has the word '({words[0]}|{words[1]})'", outcome.result.sources[1].reason)


@pytest.mark.parametrize("writers", [["s2"], ["s0", "s1", "s2", "s3", "s4"]])
def test_amounts_with_a_currency_sign_are_numbers(tmp_path, writers):
    frame = flipped(loans(), "s2")[["income", "repaid", "source"]]
    frame["income"] = (
        frame["income"].map("${:,.2f}".format).where(frame["source"].isin(writers), frame["income"])
    )
    outcome, _ = gated(frame, tmp_path, protected=None)
    assert (having(outcome, "rejected"), outcome.notes) == (["s2"], [])


@pytest.mark.parametrize("stray", [False, True])
@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        ("${:.2f}", "€{:.2f}", r"data row 1,001, column 'income' holds '€.*one unit"),
        ("{:.0f}%", "{:.0f}", r"data row 1,001, column 'income'.*--percent"),
    ],
)
def test_two_units_in_a_column_are_refused_with_or_without_a_stray_word(tmp_path, usual, odd, message, stray):
    frame = loans()
    frame["income"] = (
        frame["income"].map(odd.format).where(frame["source"] == "s2", frame["income"].map(usual.format))
    )
    if stray:
        frame.loc[7, "income"] = "ask again"
    with pytest.raises(InputError, match=message):
        audited(frame, tmp_path)


def test_a_sign_in_a_stray_remark_is_no_second_currency(tmp_path):
    frame = loans().assign(income=lambda frame: frame["income"].map("${:.2f}".format))
    frame.loc[7, "income"] = "paid in €, ask again"
    assert gated(frame, tmp_path)[1] == "pass"


def test_a_trusted_source_is_told_what_was_compared(tmp_path):
    assert audited(loans(), tmp_path).result.sources[0].reason == (
        "The shares of repaid and sex, and how they follow from age, income, region, differ no more than "
        "chance from the 2,000 rows of 4 other sources."
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_report_quotes_nobody(tmp_path, seed):
    frame = flipped(loans((400, 400, 400, 400, 2), seed), "s0", "s4").drop(columns="age")
    frame["income"] = frame["income"].round(-1)
    result = audited(frame, tmp_path).result
    (cut,) = re.findall(r"income is (?:above|at most) ([\d.]+)", result.sources[0].reason)
    assert not 0 < sum(frame["income"] == float(cut)) < 5
    assert "%" not in result.sources[4].reason
    assert "s4" not in result.distances.sources


@pytest.mark.parametrize("stray", [False, True])
def test_kept_rows_have_decimal_points_throughout(tmp_path, stray):
    frame, files = loans((300,) * 3), {}
    for name, part in frame.groupby("source"):
        marks = {"sep": ";", "decimal": ","} if name == "s1" else {}
        files[f"{name}.csv"] = part.drop(columns="source").to_csv(index=False, **marks)
    if stray:
        files["s2.csv"] += "Male,30,ask again,north,1\n"
    audited(zipped(files, tmp_path), tmp_path, label="repaid")
    kept = pd.read_csv(tmp_path / "out" / "kept.csv", dtype=str)["income"]
    assert kept[:900].astype(float).tolist() == frame["income"].tolist()
    assert kept[900:].tolist() == ["ask again"] * stray
