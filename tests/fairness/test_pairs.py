"""Sentences about two groups, and the baseline's watch on every two."""

import numpy as np
import pytest
from scipy import stats

from assay_engine.stats.intervals import clopper_pearson, effective_trials
from tests.fairness.tables import confusion, first, selections, verdicts

PARITY = {"max_gap": {"demographic_parity": 0.1}}
RATIO = {"favourable": 1, "max_regression": {"impact_ratio": 0.05}}
JANUARY = {"a": (3000, 5000), "b": (2950, 5000), "c": (2000, 5000)}


def mover(one, other):
    (p, (p_low, p_high)), (q, (q_low, q_high)) = (
        (hits / rows, stats.binomtest(hits, rows).proportion_ci()) for hits, rows in (one, other)
    )
    return p - q, p - q - np.hypot(p - p_low, q_high - q), p - q + np.hypot(p_high - p, q - q_low)


@pytest.mark.parametrize("show_rows", [True, False])
def test_a_sentence_gives_its_own_pair_s_interval(audit, show_rows):
    table = selections(all=(4, 4), nil=(0, 2), a=(700, 1000), b=(400, 1000))
    figures = "by {:.3f} (95% interval {:.3f} to {:.3f})".format(*mover((700, 1000), (400, 1000)))
    headline = audit(table, show_rows=show_rows).headline
    assert f"b has a lower selection rate than a, {figures}" in headline
    (check,) = audit(table, favourable=0, show_rows=show_rows, **PARITY).checks
    assert f"a is treated worse than b, with a higher selection rate, {figures}" in check.detail


@pytest.mark.parametrize(
    ("metric", "favourable", "worse"),
    [
        ("demographic_parity", None, None),
        ("demographic_parity", 1, ["b"]),
        ("demographic_parity", 0, ["a"]),
        ("equal_opportunity", None, ["b"]),
        ("equal_opportunity", 0, ["a"]),
        ("equalized_odds", None, ["a"]),
        ("equalized_odds", 1, ["b"]),
        ("accuracy", 1, ["a"]),
    ],
)
def test_who_is_treated_worse(shared, metric, favourable, worse):
    """Group a is flagged more, mostly wrongly."""
    table = confusion(a=(500, 500, 100, 900), b=(900, 100, 200, 800))
    assert first(shared(table, favourable=favourable)).gaps[metric].clearest.worse == worse


def test_the_scoring_ratio_follows_the_favourable_outcome(audit):
    table = {"group": "aaaabbbb", "score": [1, 2, 3, 8, 4, 5, 6, 7]}
    for favourable, ratios in {None: [1 / 3, 1], 1: [1 / 3, 1], 0: [1, 1 / 3]}.items():
        result = audit(table, threshold=5, favourable=favourable).result
        assert [group.scoring_ratio.value for group in result.attributes[0].groups] == pytest.approx(ratios)
        assert result.low_scores_favourable == (favourable == 0)


def test_a_report_s_interval_gives_back_its_sample_size():
    hits, trials = np.array([[0, 7, 3, 500, 2], [7, 7, 10, 1000, 10**6]])
    assert effective_trials(hits / trials, *clopper_pearson(hits, trials)) == pytest.approx(trials, rel=1e-6)


@pytest.mark.parametrize("extra", [{}, {"weight": [1, 2] * 7500}, {"person": np.arange(15000) // 2}])
def test_a_group_between_the_extremes_is_watched(shared, extra):
    baseline = shared(selections(**JANUARY) | extra).result
    february = selections(**JANUARY | {"b": (2050, 5000)}) | extra
    outcome = shared(february, baseline=baseline, favourable=1)
    change = first(outcome).changes["demographic_parity"]
    assert verdicts(outcome) == ["fail"]
    assert (change.before, change.after, change.value) == pytest.approx((0.01, 0.19, 0.18))
    assert "b is treated worse than a" in outcome.checks[0].detail
    outcome = shared(february, baseline=baseline, **RATIO)
    assert verdicts(outcome) == ["fail"]
    assert first(outcome).changes["impact_ratio"].value == pytest.approx((59 - 41) / 60)


def test_a_ratio_can_fall_while_the_gap_stays(shared):
    baseline = shared(selections(a=(12000, 20000), b=(10000, 20000))).result
    later = selections(b=(2000, 20000), a=(4000, 20000))
    gates = {"demographic_parity": 0.05, "impact_ratio": 0.05}
    assert verdicts(shared(later, baseline=baseline, favourable=1, max_regression=gates)) == ["pass", "fail"]
    assert verdicts(shared(later, baseline=baseline, favourable=0, max_regression=gates)) == ["pass", "pass"]


@pytest.mark.parametrize("favourable", [0, 1])
def test_the_same_decisions_keep_their_ratio(shared, favourable):
    table = selections(a=(300, 500), b=(250, 500))
    outcome = shared(table, baseline=shared(table).result, **RATIO | {"favourable": favourable})
    assert (verdicts(outcome), first(outcome).changes["impact_ratio"].paired) == (["pass"], True)


def test_a_group_is_watched_in_every_class(shared):
    def table(b):
        return {
            "group": "a" * 6000 + "b" * 6000 + "c" * 6000,
            "prediction": "xyz" * 2000 + b * 2000 + "xxx" * 2000,
        }

    baseline = shared(table("xyz")).result
    assert verdicts(shared(table("xyz"), baseline=baseline)) == ["pass"]
    assert verdicts(shared(table("xxz"), baseline=baseline)) == ["fail"]


@pytest.mark.parametrize(("new", "verdict"), [(2500, "pass"), (500, "fail")])
def test_a_new_group_is_held_to_the_widest_earlier_gap(shared, new, verdict):
    baseline = shared(selections(**JANUARY)).result
    assert verdicts(shared(selections(**JANUARY, d=(new, 5000)), baseline=baseline)) == [verdict]


def test_the_baseline_s_missing_predictions_could_have_been_anything(shared):
    table = selections(a=(3000, 5000), b=(2000, 5000))
    partly = {"group": table["group"] + ["b"] * 2000, "prediction": table["prediction"] + [""] * 2000}
    assert verdicts(shared(table, baseline=shared(partly).result)) == ["inconclusive"]
