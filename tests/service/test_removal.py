"""A delete is reported as done only once the bytes are gone."""

import hashlib
from dataclasses import replace

import pytest

from assay import _http, cli
from assay.service import embedded
from assay_store import jobs, leases, uploads
from assay_store.blobs import FolderBlobs
from assay_store.bucket import BucketBlobs
from assay_store.errors import NotFoundError, UnavailableError
from assay_store.sweep import sweeping
from tests.client.stand_in import serving
from tests.service.calls import Project
from tests.service.processes import bucket_access, eventually
from tests.service.test_store import new_project, stored_bytes, submit, succeed, upload

GONE, THERE = (404, b""), (200, b"", {"ETag": '"0"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"})


def refuse(blobs, key):
    raise PermissionError(key)


@pytest.mark.parametrize(
    ("deleted", "afterwards", "done"),
    [((204, b""), GONE, True), (GONE, GONE, True), (GONE, THERE, False), ((403, b""), THERE, False)],
)
def test_a_bucket_needs_no_bulk_call_and_is_checked(monkeypatch, deleted, afterwards, done):
    with serving() as bucket:
        for name, value in bucket_access(bucket.url.rpartition(":")[2]).items():
            monkeypatch.setenv(name, value)
        bucket.answer("DELETE /assay/key", deleted)
        bucket.answer("HEAD /assay/key", afterwards)
        if done:
            BucketBlobs("s3://assay").delete("key")
        else:
            with pytest.raises(UnavailableError):
                BucketBlobs("s3://assay").delete("key")
    assert bucket.seen[0].route == "DELETE /assay/key"


def test_a_repeated_delete_fails_until_the_bytes_are_gone(store, monkeypatch):
    project = new_project(store)
    data = upload(store, project)
    job = submit(store, project, data.id)
    succeed(store, leases.claim_job(store, "tables"), "done")
    for delete, content in [
        (lambda: jobs.delete_job(store, project, job.id), b"artefact"),
        (lambda: uploads.delete_upload(store, project, "dataset", data.id), b"bytes"),
    ]:
        with monkeypatch.context() as broken:
            broken.setattr(FolderBlobs, "delete", refuse)
            for _ in range(2):
                with pytest.raises(UnavailableError, match="did not remove"):
                    delete()
        assert content in stored_bytes(store)
        with pytest.raises(NotFoundError):
            delete()
        assert content not in stored_bytes(store)


def test_the_sweep_retries_and_one_stuck_blob_holds_up_no_other(store, monkeypatch):
    store = replace(store, settings=store.settings.model_copy(update={"sweep_seconds": 0.01}))
    monkeypatch.setattr("assay_store.sweep.SWEEPS_PER_COLLECTION", 10**9)
    project, delete, stuck = new_project(store), FolderBlobs.delete, {b"one", b"two"}

    def unless_stuck(blobs, key):
        is_stuck = any(key.endswith(hashlib.sha256(content).hexdigest()) for content in tuple(stuck))
        (refuse if is_stuck else delete)(blobs, key)

    monkeypatch.setattr(FolderBlobs, "delete", unless_stuck)
    with sweeping(store):
        for content in (b"one", b"two"):
            with pytest.raises(UnavailableError):
                uploads.delete_upload(store, project, "dataset", upload(store, project, content).id)
        for content, left in ((b"two", 1), (b"one", 0)):
            stuck.remove(content)
            eventually(lambda left=left: len(list(store.blobs.root.glob("*/*"))) == left)


def test_the_command_does_not_say_deleted(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_http, "_pause", lambda attempt, retry_after: 0)
    monkeypatch.setattr(FolderBlobs, "delete", refuse)
    with embedded(home=tmp_path) as (url, key):
        monkeypatch.setenv("ASSAY_API_KEY", key)
        assert cli.run(["datasets", "delete", Project(url, key).upload(b"a,b", "a.csv"), "--url", url]) == 3
    assert "deleted" not in capsys.readouterr().out
