"""Protected values that are no group."""

import pytest

from assay_engine.errors import InputError
from assay_engine.fairness.inputs.unknown import reads_as_unknown
from tests.fairness.tables import first, selections, verdicts

IMPACT = {"favourable": 1, "min_impact_ratio": 0.8}
UNKNOWN = (
    "Unknown|UNK|unknown.|Declined to state|Decline to self-identify|Patient Refused|Prefer not to say|"
    "I'd rather not say|prefer_not_to_answer|I don’t wish to answer|Choose not to disclose|Not specified|"
    "Undisclosed|Unknown/Invalid|Unknown or not reported|Race Not Available|No response|Don't know|N/A|"
    "?|null|Information not provided by applicant in mail|Missing"
)
GROUPS = (
    "Other|Other/Unknown|None|NA|-|Non-binary|Not Hispanic or Latino|Not married|Unmarried|No|No religion|"
    "Prefer to self-describe|I do not identify as a veteran|White, ethnicity unknown|Not disabled|+|0|女"
)


def test_which_values_read_as_unknown():
    assert [value for value in UNKNOWN.split("|") if not reads_as_unknown(value)] == []
    assert [value for value in GROUPS.split("|") if reads_as_unknown(value)] == []


def table(name):
    return selections(m=(2000, 5000), f=(1950, 5000), **{name: (620, 1000)})


def test_those_who_declined_are_counted_but_are_no_group(shared):
    outcome = shared(table("Declined to state"), **IMPACT)
    assert (verdicts(outcome), first(outcome).unknown_rows) == (["pass"], 1000)
    assert first(outcome).impact_ratio.value == pytest.approx(0.975)
    assert "1,000 rows of unknown group" in outcome.checks[0].detail
    assert "--keep-group" in outcome.notes[0]
    assert verdicts(shared(table("Declined to state"), keep_group=["declined to state"], **IMPACT)) == [
        "fail"
    ]


def test_other_values_can_be_named(shared):
    assert verdicts(shared(table("X9"), **IMPACT)) == ["fail"]
    assert verdicts(shared(table("X9"), unknown=["x9"], keep_group=["Unknown"], **IMPACT)) == ["pass"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_group": ["Unkown"]}, "does not occur"),
        ({"keep_group": ["m"], "unknown": ["M"]}, "both"),
        ({"unknown": ["m", "f"]}, "--keep-group"),
    ],
)
def test_what_cannot_be_meant_asks(shared, options, message):
    with pytest.raises(InputError, match=message):
        shared(table("Unknown"), **options)


def test_unknown_values_fall_in_no_band(audit):
    ages = {"age": [20, "Unknown", 50, 999, "", 60], "prediction": [1, 0, 1, 0, 1, 0]}
    attribute = first(audit(ages, protected=["age"], bands={"age": [30]}, unknown=[999]))
    assert [(group.values, group.rows) for group in attribute.groups] == [
        (["under 30"], 1),
        (["30 and over"], 2),
    ]
    assert attribute.unknown_rows == 3


@pytest.mark.parametrize(
    ("name", "before", "now"), [("Unknown", {"keep_group": ["Unknown"]}, {}), ("X9", {}, {"unknown": ["X9"]})]
)
def test_a_group_of_the_baseline_that_is_now_unknown_does_not_pass(shared, name, before, now):
    baseline = shared(table(name), **before).result
    assert verdicts(shared(table(name), baseline=baseline, **before)) == ["pass"]
    (check,) = shared(table(name), baseline=baseline, **now).checks
    assert (check.verdict, f"also compared {name}" in check.detail) == ("inconclusive", True)
