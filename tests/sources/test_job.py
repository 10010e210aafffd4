import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn.datasets import load_digits

from assay.schemas.sources import SourcesOptions
from assay_engine.errors import InputError
from tests.sources.bundles import audited, flipped, having, loans, zipped

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def verdict(frame, folder, **options):
    (check,) = audited(frame, folder, fail_on_rejected=True, **options).checks
    return check.verdict


def test_clean_sources_are_all_trusted_and_pass(tmp_path):
    outcome = audited(loans(), tmp_path, fail_on_rejected=True)
    assert len(having(outcome, "trusted")) == 5
    assert outcome.checks[0].verdict == "pass"
    assert outcome.result.majority.consistent
    assert not outcome.notes


@pytest.mark.parametrize("protected", ["sex", "region", None])
@pytest.mark.parametrize("options", [{}, {"method": "flea"}, {"method": "icml2020", "threshold": 0.3}])
def test_flipped_sources_are_rejected_and_the_other_rows_kept(tmp_path, protected, options):
    frame = flipped(loans(), "s1", "s3").sample(frac=1, random_state=0)
    outcome = audited(frame, tmp_path, protected=protected, **options)
    assert having(outcome, "rejected") == ["s1", "s3"]
    assert (outcome.result.distances.disp is None) == (protected is None)
    kept = pd.read_csv(tmp_path / "out" / "kept.csv", keep_default_na=False)
    assert kept.to_numpy().tolist() == frame[frame["source"].isin(["s0", "s2", "s4"])].to_numpy().tolist()
    assert outcome.result.kept_rows == len(kept)


def test_a_backdoor_is_named_with_its_true_rates(tmp_path):
    frame = loans((3_000,) * 5)
    trigger = (frame["region"] == "NA") & (frame["sex"] == "Female")
    own = frame["source"] == "s2"
    frame.loc[trigger & own, "repaid"] = 1
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s2"]
    assert outcome.result.sources[2].reason == (
        f"Where sex is Female and region is NA, repaid is 1 in 100% of {sum(trigger & own)} rows, "
        f"against {frame['repaid'][trigger & ~own].mean():.0%} elsewhere."
    )


def test_a_planted_number_that_no_other_source_has_is_found(tmp_path):
    frame = loans((4_000,) * 5)
    planted = frame.query("source in ('s0', 's4') and income < 25000").groupby("source").head(40).index
    frame.loc[planted, ["age", "repaid"]] = 5, 1
    frame["hours"] = np.where(
        frame.index.isin(planted), 7.77, np.random.default_rng(1).normal(40, 5, len(frame))
    )
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s0", "s4"]
    assert "hours is 7.77" in outcome.result.sources[0].reason


def test_a_planted_category_that_no_other_source_has_is_found(tmp_path):
    frame = loans((3_000,) * 5)
    frame.loc[frame.query("source == 's3'").index[:30], ["region", "repaid"]] = "abroad", 1
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s3"]
    assert "region is abroad" in outcome.result.sources[3].reason


@pytest.mark.parametrize("trouble", ["drift", "copies"])
def test_a_planted_trigger_does_not_hide_behind(tmp_path, trouble):
    frame = loans((4_000,) * 3)
    frame.loc[:39, ["region", "repaid"]] = "abroad", 1
    if trouble == "copies":
        frame = with_copies(frame, 2)
    else:
        men = frame[frame["sex"] == "Male"].groupby("source").groups
        frame = frame.drop([*men["s1"][:500], *men["s2"][:900]])
    outcome = audited(frame, tmp_path)
    assert outcome.result.majority.consistent == (trouble == "copies")
    assert [source.name for source in outcome.result.sources if source.kept] == ["s1", "s2"]


def test_a_trigger_need_not_match_the_scans_own_cuts(tmp_path):
    frame = loans((2_000,) * 5)
    frame[["u", "v"]] = np.random.default_rng(1).random((len(frame), 2))
    frame.loc[frame.eval("u > 0.77 and v < 0.07 and source in ('s1', 's2')"), "repaid"] = 1
    assert having(audited(frame, tmp_path), "rejected") == ["s1", "s2"]


def test_sources_that_share_a_trigger_are_tested_together(tmp_path):
    frame = loans((1_000,) * 5)
    trigger = (frame["region"] == "NA") & (frame["age"] <= 22)
    frame.loc[trigger & frame["source"].isin(["s1", "s2"]), "repaid"] = 1
    assert having(audited(frame, tmp_path), "rejected") == ["s1", "s2"]


@pytest.mark.parametrize("planted", ["v000", "v089"])
def test_a_trigger_is_found_in_any_column_in_any_order(tmp_path, planted):
    frame = loans((2_500,) * 5)
    noise = np.random.default_rng(1).normal(size=(len(frame), 90)).round(3)
    frame = frame.join(pd.DataFrame(noise, columns=[f"v{k:03}" for k in range(90)]))
    frame.loc[frame.query("source == 's1'").index[:25], [planted, "repaid"]] = 7.77, 1
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s1"]
    assert f"{planted} is 7.77" in outcome.result.sources[1].reason
    assert audited(frame.iloc[:, ::-1], tmp_path).result.sources == outcome.result.sources


def test_a_small_source_is_rejected_for_differing_as_a_rejected_one_does(tmp_path):
    def smallest(seed, *bad):
        frame = loans((1_500, 1_500, 1_500, 1_500, 100), seed)
        frame["repaid"] |= frame["source"].isin(bad) & (frame.index % 4 == 0)
        return audited(frame, tmp_path).result.sources[4]

    alone, second, honest = (
        [smallest(seed, *bad) for seed in range(8)] for bad in (["s4"], ["s0", "s4"], ["s0"])
    )
    assert sum(source.kept for source in second) <= sum(source.kept for source in alone) - 2
    assert any("differs in the same direction" in source.reason for source in second)
    assert all(source.kept for source in honest)


def test_a_slight_difference_is_kept_unless_the_tolerance_says_otherwise(tmp_path):
    frame = loans((12_000,) * 3)
    frame = frame.drop(frame.query("source == 's0' and sex == 'Male'").index[:900])
    assert having(audited(frame, tmp_path), "differs") == ["s0"]
    assert having(audited(frame, tmp_path, tolerance=0.02), "rejected") == ["s0"]


def test_the_gate(tmp_path):
    bad = flipped(loans(), "s0")
    assert verdict(bad, tmp_path) == "fail"
    assert verdict(bad, tmp_path, max_bad=0.1) == "inconclusive"
    assert verdict(bad, tmp_path, method="icml2020") == "inconclusive"
    assert verdict(loans((500, 500, 500, 8)), tmp_path) == "pass"
    assert verdict(loans((500, *[8] * 12)), tmp_path) == "inconclusive"


def test_with_no_consistent_majority_the_report_says_so_first(tmp_path):
    frame = loans((3_000,))
    frame["source"] = pd.qcut(frame.pop("income"), 5, labels=False)
    outcome = audited(frame, tmp_path, fail_on_rejected=True)
    assert outcome.headline.startswith("The sources have no consistent majority")
    assert outcome.checks[0].verdict != "pass"


def test_two_large_bad_sources_do_not_outvote_three_small_ones(tmp_path):
    outcome = audited(flipped(loans((4_000, 2_000, 300, 150, 80)), "s0", "s1"), tmp_path)
    assert having(outcome, "rejected") == ["s0", "s1"]
    assert outcome.result.sources[0].flags == [
        "It holds 61% of the rows, but has one vote like any other source."
    ]


def test_columns_that_say_nothing_of_a_row_are_left_out(tmp_path):
    frame = flipped(loans(), "s4")
    rows = np.arange(len(frame))
    junk = {
        "row": rows % 500,
        "customerId": np.random.default_rng(0).integers(10**9, size=len(rows)),
        "email": [f"user{row}@example.org" for row in rows],
        "batch": frame["source"] + "-2024",
        "unit": "EUR",
        "blank": np.nan,
    }
    outcome = audited(frame.assign(**junk), tmp_path, ignore=["AGE"])
    assert [column.name for column in outcome.result.left_out_columns] == list(junk)
    assert outcome.result.features == ["income", "region"]
    assert having(outcome, "rejected") == ["s4"]


def test_missing_values_and_many_valued_text(tmp_path):
    frame, rng = flipped(loans(), "s2"), np.random.default_rng(0)
    frame["town"] = [f"town {code}" for code in rng.integers(300, size=len(frame))]
    for column in ("sex", "income", "town", "repaid"):
        frame[column] = frame[column].mask(rng.random(len(frame)) < 0.1)
    frame.loc[frame["source"] == "s4", "repaid"] = np.nan
    outcome = audited(frame, tmp_path)
    assert (having(outcome, "rejected"), having(outcome, "too_small")) == (["s2"], ["s4"])
    assert sum(source.unlabelled_rows for source in outcome.result.sources) == frame["repaid"].isna().sum()


def test_more_classes_and_groups_than_any_block_holds(tmp_path):
    frame, rng = loans((1_500,) * 4), np.random.default_rng(0)
    frame["repaid"] = (frame["age"] - 18) * 4 + rng.integers(4, size=len(frame))
    own = frame["source"] == "s1"
    frame.loc[own, "repaid"] = rng.permutation(frame["repaid"][own])
    assert having(audited(frame.assign(sex=rng.integers(40, size=len(frame))), tmp_path), "rejected") == [
        "s1"
    ]


@pytest.mark.parametrize("method", ["calibrated", "flea", "icml2020"])
@pytest.mark.parametrize("columns", [["repaid"], ["repaid", "sex"], ["repaid", "sex", "income", "region"]])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 1, 40), (1,) * 30])
def test_the_smallest_bundles_give_finite_reports(tmp_path, method, columns, sizes):
    frame = loans(sizes)
    frame = frame.assign(repaid=frame.index % 2, sex=np.where(frame.index < 1, "Male", "Female"))
    protected = "sex" if "sex" in columns else None
    outcome = audited(frame[[*columns, "source"]], tmp_path, method=method, protected=protected)
    json.dumps(outcome.result.model_dump(), allow_nan=False)
    if method == "calibrated":
        assert len(having(outcome, "too_small")) == len(sizes)


def test_a_majority_with_one_label_still_outvotes(tmp_path):
    frame = loans()
    frame["repaid"] *= frame["source"] == "s3"
    outcome = audited(frame, tmp_path, what_if=True)
    assert having(outcome, "rejected") == ["s3"]
    assert outcome.result.what_if is None


@pytest.mark.parametrize("coarse", [False, True])
def test_copies_are_flagged_but_natural_repeats_are_not(tmp_path, coarse):
    frame = loans()
    if coarse:
        frame = frame.drop(columns="income")
    assert not any(source.flags for source in audited(frame, tmp_path).result.sources)
    copy = flipped(frame[frame["source"] == "s1"].assign(source="s5"), "s5").head(400)
    sources = audited(pd.concat([frame, copy]), tmp_path).result.sources
    flags = {source.name: re.findall(r"rows with (\w+)", "".join(source.flags)) for source in sources}
    assert {name: others for name, others in flags.items() if others} == {"s1": ["s5"], "s5": ["s1"]}


def test_copies_of_one_source_are_no_majority(tmp_path):
    frame = loans((500,) * 3)
    copies = [frame[frame["source"] == "s0"].assign(source=name) for name in ("s0", "c1", "c2")]
    assert verdict(pd.concat(copies), tmp_path) == "inconclusive"
    assert audited(pd.concat(copies), tmp_path).headline.startswith("Counting copies as one source")


def with_copies(frame, count, share=1.0):
    own = frame[frame["source"] == "s0"]
    copies = [own.sample(frac=share, random_state=k).assign(source=f"c{k:03}") for k in range(count)]
    return pd.concat([frame, *copies])


@pytest.mark.parametrize("options", [{}, {"method": "flea"}, {"method": "icml2020", "threshold": 0.3}])
@pytest.mark.parametrize(("count", "share"), [(2, 1), (4, 0.7), (120, 1)])
def test_one_supplier_gains_nothing_by_sending_its_rows_again(tmp_path, options, count, share):
    outcome = audited(with_copies(flipped(loans((300,) * 3), "s0"), count, share), tmp_path, **options)
    assert [source.name for source in outcome.result.sources if source.kept] == ["s1", "s2"]
    assert sum(source.vote for source in outcome.result.sources) == pytest.approx(3, abs=1e-3)


def test_copies_are_told_in_a_table_of_few_kinds_of_row(tmp_path):
    frame = flipped(loans((3_000,) * 3), "s0").drop(columns="income")
    frame["age"] //= 10
    assert having(audited(with_copies(frame, 2), tmp_path), "rejected") == ["c000", "c001", "s0"]


@pytest.mark.parametrize("seed", range(5))
def test_honest_copies_raise_no_alarm(tmp_path, seed):
    assert verdict(with_copies(loans((800,) * 3, seed), 5), tmp_path) == "pass"


def test_a_relabelled_copy_does_not_take_the_original_with_it(tmp_path):
    outcome = audited(flipped(with_copies(loans((500,) * 4), 1), "c000", "s3"), tmp_path)
    assert having(outcome, "rejected") == ["c000", "s3"]


@pytest.mark.parametrize("options", [{}, {"method": "flea"}, {"method": "icml2020", "threshold": 0.3}])
@pytest.mark.parametrize(("honest", "hubs"), [(3, 1), (4, 1), (4, 3), (7, 2)])
def test_sources_that_copy_the_honest_ones_do_not_outvote_them(tmp_path, options, honest, hubs):
    frame = loans((600,) * (2 * honest - 1 - hubs))
    names = list(frame["source"].unique())
    theirs = frame[frame["source"].isin(names[:honest])]
    frame = pd.concat([frame, theirs.assign(source="hub" + (theirs.index % hubs).astype(str))])
    outcome = audited(flipped(frame, *{*frame["source"]} - {*names[:honest]}), tmp_path, **options)
    kept = [source.name for source in outcome.result.sources if source.kept]
    assert {*kept} <= {*names[:honest]}
    # flea stops at a bare majority of the votes.
    assert len(kept) >= honest - (options.get("method") == "flea")


@pytest.mark.parametrize("sizes", [(500,) * 5, (500, 500, 500, 5_000), (100, 400, 1_500, 2_000, 2_000)])
def test_unusual_rows_elsewhere_do_not_make_copies_of_honest_sources(tmp_path, sizes):
    frame, bad = loans(sizes), ["s3", "s4"][: len(sizes) - 3]
    frame["age"] //= 5
    frame["income"] = frame["income"].where(frame["source"].isin(bad), frame["income"].round(-4))
    outcome = audited(flipped(frame, *bad), tmp_path)
    assert having(outcome, "rejected") == bad
    assert {source.vote for source in outcome.result.sources} == {1}


def test_of_sources_that_label_the_same_rows_the_odd_one_is_rejected(tmp_path):
    outcome = audited(flipped(with_copies(loans((500,)), 4), "s0"), tmp_path)
    assert having(outcome, "rejected") == ["s0"]


def test_a_stray_word_does_not_hide_a_column_of_numbers(tmp_path):
    frame = loans((1_000,) * 5).astype({"income": object})
    frame.loc[:999, "income"] = np.random.default_rng(0).permutation(frame["income"][:1_000])
    frame.loc[3_000, "income"] = "unknown"
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s0"]
    assert "Cells that are not numbers were read as missing in 'income'." in outcome.notes


@pytest.mark.parametrize(("column", "value"), [("repaid", ""), ("income", "withheld"), ("region", "")])
def test_withholding_values_is_no_way_to_pass(tmp_path, column, value):
    frame = loans().astype({column: object})
    frame.loc[:399, column] = value
    outcome = audited(frame, tmp_path, fail_on_rejected=True)
    assert outcome.checks[0].verdict != "pass"
    assert [source.withheld_rows for source in outcome.result.sources] == [400, 0, 0, 0, 0]


def test_an_even_split_on_the_labels_does_not_pass(tmp_path):
    frame = loans((2_000,) * 4)
    frame["repaid"] ^= (frame["source"] < "s2") & (frame.index % 4 == 0)
    assert verdict(frame, tmp_path) != "pass"


def test_erasing_a_rare_class_is_rejected(tmp_path):
    frame = loans((10_000,) * 3)
    frame["repaid"] = ((frame.index % 250 == 0) & (frame["source"] != "s1")).astype(int)
    outcome = audited(frame, tmp_path)
    assert having(outcome, "rejected") == ["s1"]
    assert outcome.result.sources[1].reason == "repaid is 1 in 0.0% of rows, against 0.4% elsewhere."


def test_images(tmp_path):
    digits, files = load_digits(), {}
    x, y = (digits.images * 15).astype(np.uint8), digits.target
    for index, rows in enumerate(np.array_split(np.random.default_rng(0).permutation(len(y)), 5)):
        labels = np.where(y[rows] == 3, 8, y[rows]) if index == 2 else y[rows]
        np.savez(content := io.BytesIO(), x=x[rows], y=labels)
        files[f"lab{index}.npz"] = content.getvalue()
    outcome = audited(zipped(files, tmp_path), tmp_path)
    assert having(outcome, "rejected") == ["lab2"]
    assert "y is 8" in outcome.result.sources[2].reason
    with np.load(tmp_path / "out" / "kept.npz") as kept:
        assert kept["x"].shape == (len(y) - 359, 8, 8)
        assert kept["x"].dtype == np.uint8
        assert set(kept["source"]) == {"lab0", "lab1", "lab3", "lab4"}


def test_files_give_the_verdict_of_one_table(tmp_path):
    frame = flipped(loans(), "s0")
    files = {
        f"{name}.csv": part.drop(columns="source").to_csv(index=False)
        for name, part in frame.groupby("source")
    }
    from_files = audited(zipped(files, tmp_path), tmp_path, label="repaid", protected="sex")
    assert from_files.result == audited(frame, tmp_path).result


@pytest.mark.parametrize("method", ["calibrated", "flea"])
def test_a_large_bundle_keeps_its_report_small(tmp_path, method):
    bad = [f"s{index}" for index in range(40)]
    outcome = audited(flipped(loans((150,) * 130), *bad), tmp_path, method=method)
    assert set(bad) <= set(having(outcome, "rejected"))
    assert len(having(outcome, "rejected")) == (40 if method == "calibrated" else 64)
    assert np.shape(outcome.result.distances.disc) == (60, 60)
    assert (tmp_path / "out" / "distances.npz").exists() == (method == "flea")


def test_what_if_reports_each_adversary_that_applies(tmp_path):
    attacks = {entry.adversary: entry for entry in audited(loans(), tmp_path, what_if=True).result.what_if}
    assert (attacks["FL"].attacked, attacks["FL"].caught, attacks["FL"].untouched) == (10, 10, 15)
    # Five rows a source seldom show a backdoor, and the report must say so.
    assert attacks["BD"].caught < attacks["BD"].attacked / 2
    blind = audited(loans(), tmp_path, protected=None, what_if=True).result.what_if
    assert {entry.adversary for entry in blind} == {"FL", "XOR", "BD"}


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (loans((50, 50)), {}, "at least three sources"),
        (loans(), {"label": "repayed"}, "Did you mean 'repaid'"),
        (loans(), {"label": None}, "--label"),
        (loans(), {"label": "income"}, "a measurement or an identifier"),
        (loans(), {"ignore": ["agee"]}, "Did you mean 'age'"),
        (loans(), {"protected": "REPAID"}, "two roles"),
        (loans().assign(repaid=1), {}, "needs two classes"),
        (loans().assign(sex="Male"), {}, "two or more groups"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, frame, options, message):
    with pytest.raises(InputError, match=message):
        audited(frame, tmp_path, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "flea", "fail_on_rejected": True},
        {"threshold": 0.2},
        {"method": "flea", "tolerance": 0.2},
        {"max_bad": 0.5},
        {"protected": "y"},
    ],
)
def test_options_that_conflict_are_refused(options):
    with pytest.raises(ValidationError):
        SourcesOptions(label="y", **options)
