"""A label that follows from one measurement without error."""

from tests.sources.bundles import audited, flipped, having, loans


def by_income():
    frame = loans(seed=1).drop(columns=["age", "region", "sex"])
    return frame.assign(repaid=(frame["income"] > 30_000).astype(int))


def test_a_clean_bundle_passes_once_the_user_says_that_it_is_separable(tmp_path):
    options = {"protected": None, "fail_on_rejected": True}
    asked = audited(by_income(), tmp_path, **options)
    assert asked.checks[0].verdict == "inconclusive"
    assert any("--separable" in note for note in asked.notes)
    assert audited(by_income(), tmp_path, separable=True, **options).checks[0].verdict == "pass"


def test_flea_still_drops_the_sources_that_contradict_it(tmp_path):
    for bad in (["s0", "s1"], ["s1", "s3"], ["s2", "s4"]):
        outcome = audited(flipped(by_income(), *bad), tmp_path, protected=None, method="flea")
        assert having(outcome, "rejected") == bad
