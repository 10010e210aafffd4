import pytest
from pydantic import ValidationError

from assay.schemas.training import AdversarialRequest, AolOptions
from assay_engine.training.learning.schedule import schedule_for


def test_the_rate_is_a_triangle_that_peaks_at_the_one_given():
    schedule = schedule_for(AolOptions(seconds=10, learning_rate=0.2), 50, 0.01)
    rates = [schedule.rate_at(1, schedule.share(1, seconds, 0)) for seconds in (0.5, 1, 5.5, 10)]
    assert rates == pytest.approx([0.1, 0.2, 0.1, 0])


def test_setup_counts_against_the_budget_but_skips_no_warm_up():
    schedule = schedule_for(AolOptions(seconds=10), 50, 0.01)
    assert [schedule.share(9, seconds, setup=4) for seconds in (4, 7, 10)] == [0, 0.5, 1]
    assert schedule.share(1, 12, setup=12) == 1


def test_without_a_budget_it_ends_at_a_minute_or_a_hundred_epochs():
    schedule = schedule_for(AolOptions(), 10, 0.01)
    assert (schedule.share(1000, 3, 0), schedule.share(20, 60, 0), schedule.share(20, 30, 0)) == (1, 1, 0.5)


def test_a_run_eight_times_as_long_has_half_the_rate():
    assert schedule_for(AolOptions(epochs=8), 1000, 0.01).peak(4000, 0.5) == pytest.approx(0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 1, "epochs": 1}, "not both"),
        ({"seconds": 60, "timeout": 60}, "leave time"),
        ({"norm": "linf"}, "needs --eps"),
        ({"min_certified": 0.5}, "needs --eps"),
        ({"model_id": "model_1", "preset": "conv"}, "not both"),
        ({"mean": [0.5]}, "describe --model"),
        ({"model_id": "model_1", "std": [0]}, "greater than 0"),
    ],
)
def test_contradictory_options_are_refused_before_a_job_is_queued(options, message):
    with pytest.raises(ValidationError, match=message):
        AdversarialRequest(dataset_id="dataset_1", **options)
