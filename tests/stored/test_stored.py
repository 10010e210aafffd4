"""What an earlier release stored opens whole, through every migration since."""

import hashlib
import json
import socket
import zipfile
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from assay.schemas.kinds import AnyReport
from assay.service import served, url_of
from assay_store.backup import restore
from assay_store.keys import create_key
from assay_store.settings import Settings
from assay_store.store import open_store
from tests.service import processes
from tests.service.calls import Project

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/home.zip"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=["data folder", "backup in PostgreSQL"])
def settings(request, release, tmp_path):
    # With a broker named, the API starts no job processes.
    local = {"home": tmp_path, "broker_url": f"redis://127.0.0.1:{processes.free_port()}"}
    if request.param == "data folder":
        zipfile.ZipFile(release / "home.zip").extractall(tmp_path)
        yield Settings(**local)
        return
    with processes.postgresql() as server:
        deployed = Settings(**local, database_url=server.new_database())
        with open_store(deployed, upgrade=False) as store:
            restore(store, release / "backup.zip")
        yield deployed


def holds(now, then):
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_job_report_and_file_opens(release, settings):
    with zipfile.ZipFile(release / "backup.zip") as backup:
        stored = {
            table: [json.loads(line) for line in backup.open(f"rows/{table}.jsonl")]
            for table in ("jobs", "reports", "uploads")
        }
    with open_store(settings) as store:
        key = create_key(store, "default")
    listener = socket.create_server(("127.0.0.1", 0))
    with served(settings, listener), Project(url_of(listener), key) as project:

        def get(path, **params):
            return project.get(f"/v1/{path}", params=params).raise_for_status()

        states = {job["id"]: job["state"] for job in get("jobs").json()["items"]}
        assert states == {job["id"]: job["state"] for job in stored["jobs"]}
        assert len(stored["reports"]) >= 6
        for upload in stored["uploads"]:
            assert get(f"{upload['kind']}s/{upload['id']}").json()["sha256"] == upload["sha256"]
            get(f"{upload['kind']}s/{upload['id']}/{'content' if upload['kind'] == 'model' else 'preview'}")
        for row in stored["reports"]:
            job, then = f"jobs/{row['job_id']}", json.loads(row["body"])
            now = TypeAdapter(AnyReport).validate_json(get(f"{job}/report").content)
            assert holds(now.model_dump(mode="json"), then), then["kind"]
            for format in ("html", "markdown", "junit", "text"):
                assert row["job_id"] in get(f"{job}/report", format=format).text
            for file in then["artefacts"]:
                content = get(f"{job}/artefacts/{file['name']}").content
                assert hashlib.sha256(content).hexdigest() == file["sha256"]
