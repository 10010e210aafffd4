"""PostgreSQL, Redis, S3 and workers that share no disk with the API."""

import json
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from assay.service import embedded
from assay_store.bucket import BucketBlobs
from assay_store.keys import create_key
from assay_store.settings import Settings
from assay_store.store import open_store
from assay_store.tables import job_files, jobs
from tests.service import processes
from tests.service.calls import PARITY_GAP, Project, identity_model, parity_gap
from tests.service.processes import assay, eventually


@pytest.fixture(scope="module")
def site(postgresql, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        processes.redis(folder) as redis,
        processes.bucket(folder) as bucket,
        pytest.MonkeyPatch.context() as patch,
    ):
        # No sweep comes in time, so a job that starts was announced through Redis.
        shared = bucket | {"ASSAY_DATABASE_URL": postgresql.new_database(), "ASSAY_BROKER_URL": redis.url}
        env = lambda name: shared | {"ASSAY_HOME": str(folder / name), "ASSAY_SWEEP_SECONDS": "3600"}  # noqa: E731
        for name, value in bucket.items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        with (
            processes.api(folder, env("api")) as api,
            processes.worker(folder / "tables.log", env("tables"), "--queue", "tables") as worker,
            open_store(Settings(home=folder / "test", database_url=shared["ASSAY_DATABASE_URL"])) as store,
        ):
            project = Project(api.url, create_key(store, "team"))
            eventually(lambda: processes.subscribers(redis), "the worker to listen")
            blobs = BucketBlobs(bucket["ASSAY_BLOB_URL"])
            yield SimpleNamespace(**locals())


def keys_in(site):
    return {item["path"].rpartition("/")[2] for page in site.blobs.bucket.list() for item in page}


def test_bytes_travel_through_the_bucket_and_leave_it_on_delete(site):
    project, before = site.project, keys_in(site)
    dataset = project.upload(b"group,chosen\n" + b"secret-group,1\nb,0\n" * 700_000)
    job = project.submit(project.fairness(dataset))
    report = project.report(job)
    assert parity_gap(report) == 1
    assert (
        b"secret-group" in project.get(f"/v1/jobs/{job}/artefacts/{report['artefacts'][0]['name']}").content
    )
    assert keys_in(site) - before == {report["inputs"]["dataset"]["sha256"], report["artefacts"][0]["sha256"]}
    assert not list(site.folder.glob("*/blobs/*"))
    assert project.get("/readyz").status_code == 200

    for path in (f"/v1/jobs/{job}", f"/v1/datasets/{dataset}"):
        project.delete(path).raise_for_status()
    assert keys_in(site) == before


def test_logs_are_json_with_ids_and_hold_no_secret_or_data(site):
    project = site.project
    dataset = project.upload(b"group,score\na,private-value\nb,1\n", "private-name.csv")
    answer = project.post(
        "/v1/jobs", json=project.fairness(dataset, prediction=None, score="score", threshold=0.5)
    )
    job = project.ended(answer.json()["id"])
    assert "private-value" in job["error"]["message"]

    def events(process):
        lines = process.log.read_text().splitlines()
        return [json.loads(line) for line in lines if not line.startswith(("Assay is at", "Make a key"))]

    (line,) = [
        event for event in events(site.api) if event.get("request_id") == answer.headers["X-Request-Id"]
    ]
    assert (line["job_id"], line["details"]["status"]) == (job["id"], 202)
    eventually(lambda: [event.get("job_id") for event in events(site.worker)].count(job["id"]) == 2)
    logs = site.api.log.read_text() + site.worker.log.read_text()
    assert not [word for word in (project.key, "private", "a-bucket-secret") if word in logs]


def test_a_stopped_worker_hands_its_job_back_and_another_resumes_it(site):
    project = site.project
    job = project.submit(project.training(seconds=22))

    def worker(name):
        return processes.worker(site.folder / f"{name}.log", site.env(name), "--queue", "networks")

    def row():
        return tuple(
            site.store.rows(select(jobs.c.state, jobs.c.attempt, jobs.c.crashes).filter_by(id=job))[0]
        )

    with worker("first") as first:
        eventually(lambda: site.store.rows(select(job_files).filter_by(job_id=job)), "a checkpoint")
        assert first.stop() == 0
    assert row() == ("queued", 1, 0)
    with worker("second"):
        report = project.report(job)
    assert row() == ("succeeded", 2, 0)
    assert report["result"]["resumed"]
    model = project.get(f"/v1/models/{report['model_id']}").json()
    assert model["sha256"] in {file["sha256"] for file in report["artefacts"]} & keys_in(site)


def test_a_local_command_finds_the_blobs_of_a_local_database_in_its_bucket(site, monkeypatch, tmp_path):
    monkeypatch.setenv("ASSAY_HOME", str(tmp_path))
    monkeypatch.setenv("ASSAY_BLOB_URL", "s3://assay/local")
    with embedded() as address:
        Project(*address).upload()
    assert len(BucketBlobs("s3://assay/local").bucket.list().collect()) == 1


def test_keys_are_listed_and_revoked_from_the_command_line(site):
    env = site.env("api")
    other = Project(
        site.api.url, assay("keys", "create", "other", "--name", "nightly", env=env).stdout.strip()
    )
    assert other.get("/v1/session").json() == {"project": "other"}
    key_id, state, _, *names = assay("keys", "list", env=env).stdout.splitlines()[-1].split("\t")
    assert (state, names) == ("active", ["other", "nightly"])
    assay("keys", "revoke", key_id, env=env)
    assert (other.get("/v1/jobs").status_code, site.project.get("/v1/jobs").status_code) == (401, 200)


def test_a_backup_restores_whole_into_either_back_end(site, postgresql, tmp_path):
    project, backup = site.project, tmp_path / "backup.zip"
    model = project.upload(identity_model(), "m.onnx", "models")
    job = project.submit(project.fairness())
    artefact = project.report(job)["artefacts"][0]["name"]
    paths = ["/v1/jobs", "/v1/datasets", f"/v1/models/{model}/content", f"/v1/jobs/{job}/report"]
    paths.append(f"/v1/jobs/{job}/artefacts/{artefact}")
    expected = [project.get(path).raise_for_status().content for path in paths]
    assay("backup", backup, env=site.env("api"))

    local = {"ASSAY_HOME": str(tmp_path / "local")}
    assay("restore", backup, env=local)
    with embedded(home=tmp_path / "local") as (url, _):
        restored = Project(url, project.key)
        assert [restored.get(path).content for path in paths] == expected
        assert parity_gap(restored.report(restored.submit(project.job(job)["request"]))) == PARITY_GAP

    moved = site.env("moved") | {
        "ASSAY_DATABASE_URL": postgresql.new_database(),
        "ASSAY_BLOB_URL": "s3://assay/moved",
    }
    assay("restore", backup, env=moved)
    with processes.api(tmp_path, moved) as api:
        assert [Project(api.url, project.key).get(path).content for path in paths] == expected
