"""Who may outvote whom."""

import numpy as np
import pandas as pd
import pytest

from tests.sources.bundles import audited, flipped, having, loans

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_undecided(frame, folder, **options):
    outcome = audited(frame, folder, fail_on_rejected=True, **options)
    assert outcome.checks[0].verdict == "inconclusive"
    assert "cannot be told apart" in outcome.headline
    assert (having(outcome, "rejected"), outcome.result.kept_rows) == ([], 0)
    assert not (folder / "out" / "kept.csv").exists()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("large", "tiny"), [(3, 3), (3, 4), (4, 12)])
def test_tiny_sources_do_not_outvote_those_that_can_be_judged(tmp_path, large, tiny, seed):
    frame = loans((1_000,) * large + (25,) * tiny, seed)
    outcome = audited(
        flipped(frame, *(f"s{large + k}" for k in range(tiny))), tmp_path, fail_on_rejected=True
    )
    assert {f"s{k}" for k in range(large)} <= {*having(outcome, "trusted")}
    assert outcome.checks[0].verdict == "fail"


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("sizes", "bad"),
    [
        ((800,) * 4, "01"),
        ((800,) * 6, "035"),
        ((2_000, 300, 900, 500), "01"),
        ((800, 800, 800, 800, 3), "01"),
        ((800, 800, 800, 800, 20), "014"),
        ((800, 800, 20), "0"),
        ((800, 800, 25, 25, 25), "01"),
    ],
)
def test_a_tie_keeps_no_rows_whichever_side_the_tiny_sources_take(tmp_path, sizes, bad, seed):
    assert_undecided(flipped(loans(sizes, seed), *(f"s{k}" for k in bad)), tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_nor_does_a_source_tip_a_dispute_too_slight_for_it_to_see(tmp_path, seed):
    frame = loans((4_000, 4_000, 4_000, 4_000, 70), seed)
    frame["repaid"] |= (frame["source"] < "s2") & (frame.index % 6 == 0)
    assert not {"s2", "s3"} & {*having(audited(frame, tmp_path), "rejected")}


def overlapping(share, others):
    """s0 to s2 each hold this share of one set of rows."""
    frame = loans((1_000,) * (1 + others))
    common = frame[frame["source"] == "s0"]
    rest = frame[frame["source"] != "s0"].assign(source=lambda rest: rest["source"].str.replace("s", "t"))
    parts = [common.sample(frac=share, random_state=k).assign(source=f"s{k}") for k in range(3)]
    return pd.concat([*parts, rest])


@pytest.mark.parametrize("options", [{}, {"method": "icml2020", "threshold": 0.3}])
@pytest.mark.parametrize("share", [0.4, 0.9])
def test_honest_sources_that_overlap_are_not_outvoted(tmp_path, share, options):
    assert_undecided(flipped(overlapping(share, 2), "t1", "t2"), tmp_path, **options)


def test_nor_are_they_by_one_source(tmp_path):
    assert_undecided(flipped(overlapping(0.6, 1), "t1"), tmp_path)


def test_overlap_does_not_matter_where_both_counts_agree(tmp_path):
    assert having(audited(flipped(overlapping(0.6, 3), "t1"), tmp_path), "rejected") == ["t1"]


def test_sources_that_drift_by_degrees_are_no_two_clusters(tmp_path):
    frame = loans((3_000,) * 4)
    share = frame["source"].str[1].astype(int) * 0.1
    frame["repaid"] |= np.random.default_rng(0).random(len(frame)) < share
    assert audited(frame, tmp_path).result.undecided is None
