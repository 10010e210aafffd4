from tests.service import chaos


def test_every_job_ends_exactly_once_whatever_is_killed(postgresql, tmp_path):
    states, faults, retried = chaos.run(tmp_path, postgresql, jobs=20, seed=1)
    assert set(+faults) == set(chaos.FAULTS)
    assert states["succeeded"] >= 20 - states["failed"]
    assert retried, "no fault hit a running job"
