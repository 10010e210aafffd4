"""A Celery worker on each kind of device."""

import pytest

from assay.home import local_key
from tests.service import processes
from tests.service.calls import Project


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_worker_runs_network_jobs_on_its_device(tmp_path, device):
    with processes.redis(tmp_path) as redis:
        env = {"ASSAY_HOME": str(tmp_path / "home"), "ASSAY_BROKER_URL": redis.url}
        with (
            processes.api(tmp_path, env) as api,
            processes.worker(tmp_path / "worker.log", env, "--queue", "networks", "--device", device),
            Project(api.url, local_key(tmp_path / "home")) as project,
        ):
            audit = project.report(project.submit(project.robustness()))
            training = project.report(project.submit(project.training(epochs=2)))
    assert [report["device"].split()[0] for report in (audit, training)] == [device, device]
    # Each example is 1/√2 from the boundary, between the two eps.
    assert [(point["certified"], point["broken"]) for point in audit["result"]["curve"]] == [(40, 0), (0, 40)]
