"""Small seeded versions of the statistical benchmarks."""

import numpy as np
import pytest

from assay_engine.job import InputFile
from assay_engine.sources.attacks.adversaries import STRONG
from assay_engine.sources.rules import Rule
from benchmarks.sources_data import adult, blindly_attacked, compas, deal, sample_of, table, two_class_digits
from benchmarks.sources_paper import worst_cases
from benchmarks.sources_trust import blind_rejections, false_alarm_rate, flipped_rates, rejection_rates
from tests.needs import reference
from tests.sources.bundles import audited, flipped, having

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COMPAS = {"label": "two_year_recid", "protected": "sex"}


@pytest.fixture
def quarters():
    return reference("tables/compas_quarters.csv")


@pytest.fixture
def census():
    return reference("tables/adult.csv.gz")


@pytest.mark.parametrize("ratio", [1, 30])
@pytest.mark.parametrize("sources", [5, 21])
def test_clean_bundles_are_rarely_rejected(quarters, sources, ratio):
    assert false_alarm_rate(table("compas"), sources, ratio, 60) <= 0.05


@pytest.mark.parametrize("name", ["awkward", "rare positives", "digits", "breast cancer"])
def test_nor_are_those_of_other_tables(name):
    assert false_alarm_rate(table(name), 9, 30, 20) <= 0.05


@pytest.mark.parametrize("ratio", [1, 30])
def test_strong_attacks_are_rejected(quarters, ratio):
    bad, clean = rejection_rates(table("compas"), STRONG, ratio, 6)
    assert bad >= 0.98
    assert clean <= 0.01


@pytest.mark.parametrize(("adversary", "least"), [("XOR", 0.95), ("BD", 0.75), ("PT", 0.75)])
def test_attacks_on_conjunctions_are_rejected(census, adversary, least):
    bad, clean = rejection_rates(table("adult"), [adversary], 1, 6)
    assert bad >= least
    assert clean == 0


@pytest.mark.parametrize("attack", ["pair flip", "machine labels", "misaligned join", "padding"])
def test_attacks_written_without_the_detectors_are_rejected(quarters, attack):
    assert blind_rejections("compas", attack, 1, 2).tolist() == [[True, True, False, False, False]] * 2


@pytest.mark.parametrize("seed", [4, 12, 22, 37, 100, 192])
def test_small_honest_sources_do_not_give_a_mild_fault_the_majority(quarters, seed):
    assert Rule().kept(blindly_attacked("compas", "misaligned join", 30, seed))[2:].all()


@pytest.mark.parametrize(("ratio", "fairness_slack"), [(1, 2), (30, 4)])
def test_the_worst_case_is_the_oracles(quarters, ratio, fairness_slack):
    worst = worst_cases(table("compas"), ratio, 0, ("FL", "OL", "RP", "SP"))
    accuracy, fairness = worst["oracle"] - worst["calibrated"]
    assert accuracy <= 0.5
    assert fairness <= fairness_slack
    assert worst["naive"][1] < worst["oracle"][1] - fairness_slack


@pytest.mark.parametrize("seed", range(16))
def test_an_honest_source_is_not_rejected_with_flipped_ones(seed):
    bundle, _ = deal(two_class_digits(), 7, 1, np.random.default_rng(seed), share=1)
    assert flipped_rates(bundle, [(5, 6)]) == (1, 0)


def test_compas_loses_exactly_its_three_biased_quarters(quarters, tmp_path):
    outcome = audited(InputFile(quarters, quarters.name), tmp_path, source_column="quarter", **COMPAS)
    assert having(outcome, "rejected") == ["2014Q2", "2014Q3", "2014Q4"]
    # 1,933 of the other quarters' 5,297 rows are recidivists.
    assert outcome.result.sources[-1].reason == "two_year_recid is 1 in 100% of rows, against 37% elsewhere."


def test_flipped_occupations_are_told_from_honest_ones(census):
    flipped_share, honest_share = flipped_rates(
        sample_of(adult(), "income", "sex", "occupation"), [(4, 10), (2, 9), (1, 7)]
    )
    assert flipped_share >= 0.9
    assert honest_share <= 0.1


@pytest.mark.parametrize("seed", range(3))
def test_flea_keeps_the_three_clean_sources_of_compas(quarters, tmp_path, seed):
    frame = compas().drop(columns="quarter")
    frame["source"] = np.random.default_rng(seed).choice(list("abcde"), len(frame))
    outcome = audited(flipped(frame, "b", "e", label="two_year_recid"), tmp_path, method="flea", **COMPAS)
    assert having(outcome, "trusted") == ["a", "c", "d"]
