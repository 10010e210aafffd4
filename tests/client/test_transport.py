import hashlib
import random
import socket

import pytest

from assay import errors
from assay._api import Api
from assay.schemas.fairness import FairnessRequest
from tests.client.stand_in import HANG_UP, job, page, problem, report, serving, upload

REQUEST = FairnessRequest(dataset_id="dataset_1", protected=["sex"], prediction="hired")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def table(tmp_path):
    (tmp_path / "table.csv").write_bytes(b"a,b\n1,2\n" * 300_000)
    return tmp_path / "table.csv"


def test_a_retried_job_keeps_its_idempotency_key_and_the_next_job_has_another(api, stand_in):
    stand_in.answer("POST /v1/jobs", HANG_UP, problem(503), job("queued"))
    api.submit(REQUEST)
    api.submit(REQUEST)
    keys = [request.headers["Idempotency-Key"] for request in stand_in.seen]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_retry_after_sets_the_pause(api, stand_in, pauses):
    stand_in.answer("GET /v1/jobs/job_1", problem(429, headers={"Retry-After": 7}), job())
    assert api.job("job_1").state == "succeeded"
    assert pauses == [7]


def test_retries_back_off_and_end_without_touching_the_users_random_numbers(api, stand_in, pauses):
    stand_in.answer("GET /v1/jobs/job_1", problem(503, "the database is down"))
    state = random.getstate()
    with pytest.raises(errors.ServiceError, match="the database is down"):
        api.job("job_1")
    assert pauses[0] < 1 < 60 < sum(pauses) < 120
    assert random.getstate() == state


def test_an_address_that_never_answered_is_given_up_sooner(pauses):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(errors.UnreachableError, match="No answer from"):
            Api(f"http://127.0.0.1:{unused.getsockname()[1]}", "key").job("job_1")
    assert sum(pauses) < 5


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (401, errors.AuthenticationError),
        (404, errors.NotFoundError),
        (413, errors.InputError),
        (422, errors.InputError),
        (500, errors.ServiceError),
    ],
)
def test_a_refusal_is_raised_with_its_detail_and_not_retried(api, stand_in, status, error):
    stand_in.answer("GET /v1/jobs/job_1", problem(status, "the cause"))
    with pytest.raises(error, match="the cause") as raised:
        api.job("job_1")
    assert raised.type is error
    assert len(stand_in.seen) == 1


def test_some_other_server_is_named_as_such(api, stand_in):
    stand_in.answer("GET /v1/jobs/job_1", b"<html>Welcome</html>")
    with pytest.raises(errors.ServiceError, match="Check the URL"):
        api.job("job_1")


def test_a_redirect_does_not_take_the_key_elsewhere(api, stand_in):
    with serving() as elsewhere:
        stand_in.answer("GET /v1/jobs/job_1", (307, b"", {"Location": elsewhere.url}))
        with pytest.raises(errors.InputError, match="It points to"):
            api.job("job_1")
    assert not elsewhere.seen


def test_a_local_service_is_not_reached_through_the_environments_proxy(stand_in, monkeypatch):
    stand_in.answer("GET /v1/jobs/job_1", job())
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Api(stand_in.url, "key").job("job_1")
    assert (len(stand_in.seen), len(proxy.seen)) == (1, 0)


def test_the_environment_gives_the_url_and_key(stand_in, monkeypatch):
    monkeypatch.setenv("ASSAY_URL", f"{stand_in.url}/assay/")
    monkeypatch.setenv("ASSAY_API_KEY", "secret\n")
    stand_in.answer("GET /assay/v1/jobs/job_1", job())
    Api().job("job_1")
    assert stand_in.seen[0].headers["Authorization"] == "Bearer secret"


def test_a_malformed_key_or_url_is_refused_without_showing_the_key(stand_in):
    with pytest.raises(errors.AuthenticationError) as raised:
        Api(stand_in.url, "sec\nret")
    assert "sec" not in str(raised.value)
    with pytest.raises(errors.InputError, match="must start with http"):
        Api("localhost:8000", "key")


def test_an_id_cannot_reach_another_route(api, stand_in):
    with pytest.raises(errors.NotFoundError):
        api.delete_job("../models/model_1")
    with pytest.raises(errors.InputError):
        api.delete_job("..")
    assert [request.route for request in stand_in.seen] == ["DELETE /v1/jobs/..%2Fmodels%2Fmodel_1"]


def test_a_delete_whose_answer_was_lost_still_succeeds(api, stand_in):
    stand_in.answer("DELETE /v1/jobs/job_1", HANG_UP, problem(404))
    api.delete_job("job_1")
    assert len(stand_in.seen) == 2


def test_a_retried_upload_is_sent_whole(api, stand_in, table):
    stand_in.answer("GET /v1/datasets", page())
    stand_in.answer("POST /v1/datasets", HANG_UP, lambda request: (201, upload(sha256(request.body))))
    api.upload_dataset(table)
    assert [request.body for request in stand_in.requests("POST /v1/datasets")] == [table.read_bytes()] * 2


def test_an_upload_that_is_stored_with_another_hash_is_not_used(api, stand_in, table):
    stand_in.answer("GET /v1/datasets", page())
    stand_in.answer("POST /v1/datasets", (201, upload(sha256(b"other"))))
    with pytest.raises(errors.InputError, match="changed while"):
        api.upload_dataset(table)


def test_lists_follow_the_cursor(api, stand_in):
    stand_in.answer("GET /v1/jobs", page(job(id="job_2"), next_cursor="on"), page(job(id="job_1")))
    assert [found.id for found in api.jobs(state="succeeded")] == ["job_2", "job_1"]
    assert stand_in.seen[1].query == {"state": "succeeded", "cursor": "on"}


def test_waiting_long_polls_through_a_restart(api, stand_in):
    stand_in.answer("GET /v1/jobs/job_1", job("queued"), job("running"), HANG_UP, problem(502), job())
    assert api.wait("job_1").state == "succeeded"
    assert all(float(request.query["wait"]) > 0 for request in stand_in.seen[1:])


def test_a_wait_that_times_out_leaves_the_job_alone(api, stand_in):
    stand_in.answer("GET /v1/jobs/job_1", job("running"))
    with pytest.raises(errors.StillRunningError):
        api.wait("job_1", timeout=0)
    assert {request.route for request in stand_in.seen} == {"GET /v1/jobs/job_1"}


def offer(stand_in, name, *answers):
    stand_in.answer(
        "GET /v1/jobs/job_1/report", report([{"name": name, "size": 3, "sha256": sha256(b"new")}])
    )
    stand_in.answer(f"GET /v1/jobs/job_1/artefacts/{name}", *answers)


@pytest.mark.parametrize("name", ["../escaped", "a/b", "..\\escaped", "C:escaped", "..", "."])
def test_an_artefacts_name_cannot_leave_the_folder(api, stand_in, tmp_path, name):
    offer(stand_in, name, b"new")
    with pytest.raises(errors.ServiceError, match="not a plain file name"):
        api.download("job_1", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_cut_download_is_repeated_and_a_damaged_one_replaces_nothing(api, stand_in, tmp_path):
    offer(stand_in, "groups.csv", (200, b"n", {"Content-Length": 3}), b"new", b"bad")
    api.download("job_1", tmp_path)
    with pytest.raises(errors.ServiceError, match="damaged"):
        api.download("job_1", tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"groups.csv": b"new"}


def test_an_artefact_does_not_replace_the_jobs_own_input(api, stand_in, tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"old")
    offer(stand_in, "model.onnx", b"new")
    api.download("job_1", tmp_path, keep=(tmp_path / "model.onnx",))
    saved = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert saved == {"model.onnx": b"old", "job_1-model.onnx": b"new"}
