"""Copies that differ in some columns."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.sources.bundles import audited, flipped, having, loans, zipped

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CHANGES = {
    "none": lambda frame, rng: {},
    "fold": lambda frame, rng: {"fold": rng.integers(5, size=len(frame))},
    "weight": lambda frame, rng: {"weight": rng.random(len(frame))},
    "rounded": lambda frame, rng: {
        "income": frame["income"]
        .round(-1)
        .where(frame["source"] != "c1", frame["income"].round())
        .where(frame["source"] != "s0", frame["income"])
    },
    "three": lambda frame, rng: {
        "batch": rng.integers(500, size=len(frame)),
        "clerk": rng.choice(list("abcdefgh"), len(frame)),
        "weight": rng.random(len(frame)),
    },
}


def copied(frame, change):
    """With s0 sent twice more, as c1 and c2, in another order."""
    own = frame[frame["source"] == "s0"]
    copies = [own.sample(frac=1, random_state=k).assign(source=f"c{k}") for k in (1, 2)]
    frame = pd.concat([frame, *copies], ignore_index=True)
    return frame.assign(**CHANGES[change](frame, np.random.default_rng(1)))


@pytest.mark.parametrize("change", CHANGES)
def test_three_copies_are_no_majority_and_lose_no_column(tmp_path, change):
    outcome = audited(copied(loans((500,)), change), tmp_path, fail_on_rejected=True)
    assert outcome.checks[0].verdict == "inconclusive"
    assert outcome.headline.startswith("Counting copies as one source")
    assert outcome.result.left_out_columns == []


@pytest.mark.parametrize("change", CHANGES)
def test_nor_do_they_outvote_two_honest_sources(tmp_path, change):
    outcome = audited(copied(flipped(loans((500,) * 3), "s0"), change), tmp_path)
    assert having(outcome, "rejected") == ["c1", "c2", "s0"]


@pytest.mark.parametrize("change", ["fold", "weight"])
def test_nor_in_a_table_of_few_kinds_of_row(tmp_path, change):
    frame = flipped(loans((2_000,) * 3), "s0").drop(columns="income")
    assert having(audited(copied(frame, change), tmp_path), "rejected") == ["c1", "c2", "s0"]


def test_nor_as_arrays(tmp_path):
    files = {}
    for name, part in copied(flipped(loans((500,) * 3), "s0"), "weight").groupby("source"):
        np.savez(content := io.BytesIO(), x=part[["age", "income", "weight"]], y=part["repaid"])
        files[f"{name}.npz"] = content.getvalue()
    assert having(audited(zipped(files, tmp_path), tmp_path), "rejected") == ["c1", "c2", "s0"]


def test_sources_that_only_share_their_dates_are_not_copies(tmp_path):
    frame = loans()
    frame = frame.assign(day=frame.index % 500 * 1.5, weekday=frame.index % 500 % 7)
    assert {source.vote for source in audited(frame, tmp_path).result.sources} == {1}
