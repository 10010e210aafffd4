"""docker-compose.yml, checked by Compose, then its own commands and settings run as plain processes."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.needs import program
from tests.service.calls import Project
from tests.service.processes import Process, assay, eventually, free_port, listening

ROOT = Path(__file__).parents[2]
SECRETS = {"POSTGRES_PASSWORD": "database-secret", "REDIS_PASSWORD": "broker-secret"}


def compose(*arguments, env=SECRETS):
    command = [program("docker-compose"), "--env-file", os.devnull, *arguments, "config", "--format", "json"]
    return subprocess.run(
        command, cwd=ROOT, env={"PATH": os.environ["PATH"]} | env, capture_output=True, text=True
    )


def services(*arguments):
    return json.loads(compose(*arguments).stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = compose(env={name: value for name, value in SECRETS.items() if name != missing})
    assert (done.returncode != 0, f"set {missing}" in done.stderr) == (True, True)


@pytest.mark.parametrize(("profile", "device"), [((), "cpu"), (("--profile", "gpu"), "cuda")])
def test_one_kind_of_worker_serves_networks_and_only_the_api_is_published(profile, device):
    found = services(*profile)
    workers = sorted(
        service["command"] for service in found.values() if (service["command"] or [""])[0] == "worker"
    )
    assert workers == [["worker", "--queue", "networks", "--device", device], ["worker", "--queue", "tables"]]
    assert {
        name: service["ports"][0]["host_ip"] for name, service in found.items() if "ports" in service
    } == {"api": "127.0.0.1"}
    assert {name for name, service in found.items() if "healthcheck" not in service} == {"migrate"}
    stages = re.findall(r"^FROM runtime AS (\w+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert {service["build"]["target"] for service in found.values() if "build" in service} == set(stages)


def test_both_jobs_run_on_it_and_their_reports_outlast_a_restart(postgresql, tmp_path):
    database = postgresql.new_database()
    api_port, redis_port = free_port(), free_port()
    # Only what a container's own network and disk would supply is changed.
    local = {
        "postgresql://assay@postgres:5432/assay": database,
        "5432": str(httpx.URL(database).port),
        "redis:6379": f"127.0.0.1:{redis_port}",
        "6379": str(redis_port),
        "8000": str(api_port),
        "0.0.0.0": "127.0.0.1",
        '"/data"': json.dumps(str(tmp_path / "data")),
    }
    found = json.loads(
        re.sub("|".join(map(re.escape, local)), lambda match: local[match[0]], json.dumps(services()))
    )
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    env = {name: service["environment"] | path for name, service in found.items()}

    def healthy(name):
        test = found[name]["healthcheck"]["test"][1:]
        return subprocess.run(test, env=os.environ | env[name], capture_output=True).returncode == 0

    def process(name):
        return Process(["assay", *found[name]["command"]], tmp_path / f"{name}.log", env[name])

    redis_command = [*found["redis"]["command"], "--bind", "127.0.0.1"]
    redis = Process(redis_command, tmp_path / "redis.log", ready=lambda: listening(redis_port))
    assay(*found["migrate"]["command"], env=env["migrate"])
    project = Project(
        f"http://127.0.0.1:{api_port}", assay("keys", "create", "team", env=env["api"]).stdout.strip()
    )
    with ExitStack() as stack:
        for each in (redis, *map(process, ("api", "tables", "networks"))):
            stack.enter_context(each)
        for name in ("postgres", "redis", "api", "tables"):
            eventually(lambda name=name: healthy(name), f"{name} to be healthy")
        jobs = [project.submit(project.robustness()), project.submit(project.sources())]
        robustness, sources = reports = [project.report(job) for job in jobs]
    assert [(point["certified"], point["broken"]) for point in robustness["result"]["curve"]] == [
        (40, 0),
        (0, 40),
    ]
    assert [source["name"] for source in sources["result"]["sources"] if source["kept"]] == ["s0", "s1", "s2"]

    postgresql.stop()
    postgresql.start()
    with process("api"):
        eventually(lambda: project.get("/healthz"))
        assert [project.report(job) for job in jobs] == reports
        assert project.get("/readyz").json()["detail"] == "The broker cannot be reached."
        assert not healthy("tables")
