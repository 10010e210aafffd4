import re

import numpy as np
import pytest

from assay_engine.errors import InputError
from tests.fairness.tables import confusion, first, selections, verdicts

PARITY = {"max_gap": {"demographic_parity": 0.1}}
IMPACT = {"favourable": 1, "min_impact_ratio": 0.8}
EVEN = {"a": (500, 1000), "b": (500, 1000)}


@pytest.mark.parametrize(
    ("groups", "verdict"),
    [
        (EVEN, "pass"),
        ({"a": (500, 1000), "b": (300, 1000)}, "fail"),
        ({"a": (500, 1000), "b": (0, 1000)}, "fail"),
        ({"a": (10, 20), "b": (10, 20)}, "inconclusive"),
        ({"a": (10, 20), "b": (6, 20)}, "inconclusive"),
        (EVEN | {"c": (1, 2)}, "inconclusive"),
        ({"a": (500, 1000)}, "inconclusive"),
    ],
)
def test_gates_are_decided_on_the_interval(audit, groups, verdict):
    assert verdicts(audit(selections(**groups), **PARITY, **IMPACT)) == [verdict, verdict]


@pytest.mark.parametrize("gate", [PARITY, IMPACT])
@pytest.mark.parametrize(("share", "verdict"), [(0.5, "pass"), (0.25, "fail")])
def test_the_rows_asked_for_settle_the_gate(audit, gate, share, verdict):
    def check(rows):
        return audit(selections(a=(2500, 5000), small=(round(rows * share), rows)), **gate).checks[0]

    detail = check(8).detail
    assert "In the way: small (8 rows)." in detail
    needed = int(re.search(rf"about (\d+) rows a group would make it {verdict}", detail)[1])
    assert check(-(-needed // 4) * 4).verdict == verdict
    assert check(int(needed * 0.8) // 4 * 4).verdict == "inconclusive"


def test_an_undefined_rate_never_passes_but_the_others_can_fail(audit):
    gate = {"max_gap": {"equalized_odds": 0.99}}
    fine, no_positives = (900, 100, 100, 900), (900, 100, 0, 0)
    assert verdicts(audit(confusion(a=fine, b=fine), **gate)) == ["pass"]
    outcome = audit(confusion(a=fine, b=fine, c=no_positives), **gate)
    assert verdicts(outcome) == ["inconclusive"]
    assert "undefined in c" in outcome.checks[0].detail
    assert verdicts(
        audit(confusion(a=(100, 900, 100, 900), c=no_positives), max_gap={"equalized_odds": 0.1})
    ) == ["fail"]


@pytest.mark.parametrize(("missing", "verdict"), [(5, "pass"), (400, "inconclusive")])
def test_missing_predictions_cannot_hide_a_gap(audit, missing, verdict):
    table = confusion(a=(900, 100, 100, 900), b=(900, 100, 100, 900))
    for name, extra in {"group": "b", "label": 1, "prediction": ""}.items():
        table[name] += [extra] * missing * 2
    gates = dict.fromkeys(("demographic_parity", "equal_opportunity", "equalized_odds", "accuracy"), 0.1)
    assert verdicts(audit(table, max_gap=gates, **IMPACT)) == [verdict] * 5


def test_missing_predictions_cannot_make_a_gap(audit):
    """Had b's 400 missing predictions all been positive, both groups would select half."""
    table = selections(a=(500, 1000), b=(100, 600))
    table = {"group": table["group"] + ["b"] * 400, "prediction": table["prediction"] + [""] * 400}
    outcome = audit(table, **PARITY, **IMPACT)
    assert verdicts(outcome) == ["inconclusive"] * 2
    assert (first(outcome).gaps["demographic_parity"].low, first(outcome).impact_ratio.high) == (0, 1)


def test_a_gate_names_the_unlabelled_rows_that_it_did_not_see(audit):
    table = confusion(a=(50, 50, 50, 50), b=(50, 50, 50, 50))
    table["label"][:3] = [""] * 3
    checks = audit(table, max_gap={"demographic_parity": 0.5, "accuracy": 0.5}).checks
    assert ["Left out: 3 rows with no label." in check.detail for check in checks] == [False, True]


def test_a_group_with_no_predictions_blocks_a_pass(audit):
    table = selections(**EVEN)
    table = {"group": [*table["group"], "c"], "prediction": [*table["prediction"], ""]}
    assert verdicts(audit(table, **PARITY, **IMPACT)) == ["inconclusive"] * 2


@pytest.mark.parametrize("min_group", [30, 0.02])
def test_excluded_groups_are_named_wherever_they_matter(audit, min_group):
    outcome = audit(selections(**EVEN, tiny=(5, 5)), min_group=min_group, **PARITY, **IMPACT)
    assert verdicts(outcome) == ["pass", "pass"]
    assert all("Left out: tiny." in check.detail for check in outcome.checks)
    assert [(group.excluded, group.adverse) for group in first(outcome).groups] == [
        (False, False),
        (False, False),
        (True, None),
    ]
    assert "tiny (5 rows)" in outcome.notes[0]
    assert verdicts(audit(selections(**EVEN), min_group=5000, **PARITY, **IMPACT)) == ["inconclusive"] * 2


def test_intersections_are_gated_on_request(audit):
    table = selections(ax=(900, 1000), ay=(100, 1000), bx=(100, 1000), by=(900, 1000))
    table |= {"group": [name[0] for name in table["group"]], "sex": [name[1] for name in table["group"]]}
    options = PARITY | {"protected": ["group", "sex"]}
    assert verdicts(audit(table, **options)) == ["pass", "pass"]
    assert verdicts(audit(table, gate_intersections=True, **options)) == ["pass", "pass", "fail"]


def test_a_gap_in_any_class_fails(audit):
    table = {"group": "a" * 2000 + "b" * 2000, "prediction": "xy" * 1000 + "xz" * 1000}
    outcome = audit(table, favourable="x", min_impact_ratio=0.8, **PARITY)
    assert verdicts(outcome) == ["fail", "pass"]
    assert first(outcome).gaps["demographic_parity"].label == "y"


def test_accuracy_counts_every_class_whichever_is_positive(audit):
    table = {"group": "a" * 300 + "b" * 300, "label": "xyz" * 200, "prediction": "xyz" * 100 + "xzy" * 100}
    outcome = audit(table, positive="x", max_gap={"accuracy": 0.1})
    assert (verdicts(outcome), first(outcome).gaps["accuracy"].value) == (["fail"], pytest.approx(2 / 3))


def test_the_favourable_outcome_may_be_the_negative_one(audit):
    table = selections(a=(900, 1000), b=(950, 1000))
    assert verdicts(audit(table, **IMPACT)) == ["pass"]
    outcome = audit(table, favourable=0, min_impact_ratio=0.8)
    assert (verdicts(outcome), first(outcome).impact_ratio.value) == (["fail"], pytest.approx(0.5))
    assert first(audit(table)).impact_ratio is None


def test_repeating_each_person_adds_no_certainty(audit):
    table = selections(a=(50, 100), b=(45, 100)) | {"person": range(200)}
    repeated = {name: [*column] * 10 for name, column in table.items()}
    once, often = (first(audit(each)).gaps["demographic_parity"] for each in (table, repeated))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))
    assert first(audit(repeated, person=None)).gaps["demographic_parity"].high < once.high / 2


def test_a_few_heavy_rows_are_worth_few(audit):
    table = selections(**EVEN)
    assert verdicts(audit(table | {"weight": [7] * 2000}, **PARITY)) == ["pass"]
    assert verdicts(audit(table | {"weight": ([1000] + [1] * 499) * 4}, **PARITY)) == ["inconclusive"]
    assert verdicts(audit(table | {"weight": [1] * 1000 + [0] * 1000}, **PARITY)) == ["inconclusive"]


class TestRegression:
    BEFORE = confusion(a=(200, 50, 50, 200), b=(240, 10, 100, 150))

    def test_the_same_decisions_pass_though_the_gap_is_uncertain(self, audit):
        outcome = audit(self.BEFORE, baseline=audit(self.BEFORE).result)
        assert verdicts(outcome) == ["pass", "pass"]
        assert first(outcome).changes["demographic_parity"].paired

    def test_other_rows_are_compared_as_another_sample(self, audit):
        reordered = {name: column[::-1] for name, column in self.BEFORE.items()}
        baseline = audit(self.BEFORE).result
        assert verdicts(audit(reordered, baseline=baseline)) == ["inconclusive"] * 2
        assert verdicts(audit(reordered, baseline=baseline, max_regression={"demographic_parity": 0.15})) == [
            "pass"
        ]

    @pytest.mark.parametrize(
        ("b", "verdict"), [((250, 0, 230, 20), "fail"), ((240, 10, 130, 120), "inconclusive")]
    )
    def test_a_wider_gap_does_not_pass(self, audit, b, verdict):
        outcome = audit(confusion(a=(200, 50, 50, 200), b=b), baseline=audit(self.BEFORE).result)
        assert verdicts(outcome) == [verdict] * 2
        assert first(outcome).changes["demographic_parity"].after == pytest.approx(0.5 - (b[1] + b[3]) / 500)

    def test_rows_sorted_by_their_decision_are_not_paired(self, audit):
        after = confusion(a=(200, 50, 50, 200), b=(240, 10, 102, 148))

        def paired(order):
            before, now = ({name: np.take(t[name], order) for name in t} for t in (self.BEFORE, after))
            return first(audit(now, baseline=audit(before).result)).changes["demographic_parity"].paired

        assert paired(np.random.default_rng(0).permutation(1000))
        assert not paired(np.arange(1000))

    def test_a_group_that_has_gone_is_no_improvement(self, audit):
        baseline = audit(selections(**EVEN, c=(100, 1000))).result
        outcome = audit(selections(**EVEN), baseline=baseline)
        assert verdicts(outcome) == ["inconclusive"]
        assert "also compared c" in outcome.checks[0].detail

    def test_an_intersection_that_has_gone_is_not_taken_for_its_mirror(self, audit):
        def table(**groups):
            rows = selections(**groups)
            return rows | dict(zip(("group", "sex"), zip(*rows["group"], strict=True), strict=True))

        even = dict.fromkeys(("yy", "yn", "nn"), (500, 1000))
        options = {"protected": ["group", "sex"], "gate_intersections": True, "min_group": 1}
        baseline = audit(table(**even, ny=(0, 1000)), **options).result
        check = audit(table(**even), baseline=baseline, **options).checks[-1]
        assert (check.verdict, "also compared n × y" in check.detail) == ("inconclusive", True)

    def test_a_column_that_has_gone_does_not_pass(self, shared):
        table = selections(a=(5000, 10000), b=(5000, 10000)) | {"sex": "fm" * 10000}
        baseline = shared(table, protected=["group", "sex"]).result
        assert verdicts(shared(table, protected=["SEX", "group"], baseline=baseline)) == ["pass", "pass"]
        outcome = shared(table, baseline=baseline)
        assert verdicts(outcome) == ["pass", "inconclusive"]
        assert "regression by sex" in outcome.headline

    @pytest.mark.parametrize(("unknown", "verdict"), [(20, "pass"), (4000, "inconclusive")])
    def test_rows_that_have_become_unknown_cannot_hide_a_regression(self, shared, unknown, verdict):
        baseline = shared(selections(a=(10000, 20000), b=(10000, 20000))).result
        rest = 20000 - unknown
        later = selections(a=(10000, 20000), b=(rest // 2, rest), Unknown=(0, unknown))
        assert verdicts(shared(later, baseline=baseline)) == [verdict]

    def test_true_is_the_same_class_as_one(self, audit):
        table = self.BEFORE | {"label": map(bool, self.BEFORE["label"])}
        assert verdicts(audit(table, baseline=audit(self.BEFORE).result)) == ["pass", "pass"]

    def test_a_baseline_of_something_else(self, audit):
        table = selections(**EVEN) | {"sex": np.tile(["f", "m"], 1000)}
        baseline = audit(table).result
        assert verdicts(audit(table, protected=["sex"], baseline=baseline)) == ["inconclusive"] * 2
        with pytest.raises(InputError, match="positive class"):
            audit(table, positive=0, baseline=baseline)


@pytest.mark.parametrize("by", ["weight", "person"])
def test_a_group_that_lacks_the_rare_heavy_rows_does_not_pass(audit, by):
    """Nobody light is selected, so all depends on heavy rows, of which group a has none to show."""
    weight = np.array([1] * 1000 + [40] * 4)
    table = {"group": np.array(["a"] * 100 + ["b"] * 904), "prediction": np.zeros(1004, int)}
    table["prediction"][-1] = 1
    if by == "weight":
        table["weight"] = weight
    else:
        table = {name: own.repeat(weight) for name, own in (table | {"person": np.arange(1004)}).items()}
    outcome = audit(table, max_gap={"demographic_parity": 0.15})
    assert first(outcome).gaps["demographic_parity"].high > 0.15
    # Group b has 15% of its weight in such rows. In a sample of 100, they are absent two times in three.
    assert first(outcome).groups[0].rates["selection_rate"].high > 160 / 1060
    assert verdicts(outcome) == ["inconclusive"]


def test_groups_sampled_at_different_rates_lose_no_certainty(audit):
    table = selections(a=(500, 1000), b=(490, 1000))
    plain, weighted = (
        first(audit(table | extra)).gaps["demographic_parity"].high
        for extra in ({}, {"weight": [1] * 1000 + [300] * 1000})
    )
    assert weighted == pytest.approx(plain)
