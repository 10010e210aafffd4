"""Starting and stopping the service, on machines that are set up well and badly."""

import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from sqlalchemy import select

from assay import cli
from assay.home import data_folder, local_key
from assay.service import read_settings
from assay_store.broker import Broker
from assay_store.bucket import BucketBlobs
from assay_store.errors import UnavailableError
from assay_store.settings import Settings
from assay_store.store import open_store
from assay_store.tables import jobs
from tests.service import processes
from tests.service.calls import PARITY_GAP, TABLE, Project, parity_gap
from tests.service.processes import ASSAY, begin_upload, eventually, no_broker


def refuses(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_the_printed_link_signs_in_and_ctrl_c_lets_an_upload_finish(tmp_path):
    screen, terminal = pty.openpty()
    env = os.environ | no_broker() | {"ASSAY_HOME": "odd ?#%41 földer"}
    with (
        open(screen) as lines,  # noqa: PTH123
        subprocess.Popen([*ASSAY, "serve", "--port", "0"], stdout=terminal, env=env, cwd=tmp_path) as server,
    ):
        os.close(terminal)
        try:
            link = next(line for line in lines if line.startswith("Sign in: ")).split()[-1]
            project = Project(*link.split("/#key="))
            assert project.post("/v1/session").json() == {"project": "default"}
            with begin_upload(project, len(TABLE)) as connection:
                eventually(lambda: list(tmp_path.glob("*/scratch/*/*/body")), "the upload to start")
                server.send_signal(signal.SIGINT)
                eventually(lambda: refuses(project.base_url.port), "the API to stop listening")
                connection.sendall(TABLE)
                assert connection.recv(100).startswith(b"HTTP/1.1 201")
            assert server.wait() == 0
        finally:
            server.kill()
    assert list(tmp_path.glob("*/scratch/*")) == []


def test_sigterm_to_every_process_at_once_costs_the_job_nothing(tmp_path):
    with processes.api(tmp_path, {"ASSAY_HOME": str(tmp_path)}) as server:
        project = Project(server.url, local_key(tmp_path))
        project.running(project.submit(project.training(seconds=600)))
        children = psutil.Process(server.popen.pid).children()
        # The upload keeps the API, and so its supervisors, alive after the signal.
        with begin_upload(project, len(TABLE)) as connection:
            eventually(lambda: list(tmp_path.glob("scratch/*/*/body")), "the upload to start")
            for process in (*children, server.popen):
                process.terminate()
            assert psutil.wait_procs(children, timeout=0.5)[0] == []
            connection.sendall(TABLE)
            assert connection.recv(100).startswith(b"HTTP/1.1 201")
        assert server.popen.wait() == 0
    assert not any(child.is_running() for child in children)
    with open_store(Settings(home=tmp_path)) as store:
        assert store.rows(select(jobs.c.state, jobs.c.attempt, jobs.c.crashes)) == [("queued", 1, 0)]


def without(folder, *libraries):
    """The environment of a machine that lacks these."""
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({libraries}))")
    return {"PYTHONPATH": str(folder)}


def test_each_part_runs_on_its_own_extra_and_with_redis_down(tmp_path):
    env = no_broker() | {"ASSAY_HOME": str(tmp_path / "home"), "ASSAY_SWEEP_SECONDS": "0.1"}
    light = without(tmp_path / "light", "torch", "psutil", "scipy", "sklearn", "onnx", "onnxruntime")
    headless = without(tmp_path / "headless", "fastapi", "starlette", "uvicorn", "jinja2", "matplotlib")
    with (
        processes.worker(tmp_path / "worker.log", env | headless, "--queue", "tables") as worker,
        processes.api(tmp_path, env | light) as api,
    ):
        project = Project(api.url, local_key(tmp_path / "home"))
        request = project.fairness()
        job = project.submit(request)
        assert parity_gap(project.report(job)) == PARITY_GAP
        for path in (f"/v1/jobs/{job}/report?format=html", f"/v1/datasets/{request['dataset_id']}/preview"):
            assert project.get(path).status_code == 200
        assert worker.stop() == 0


@pytest.mark.parametrize(
    ("command", "env", "words"),
    [
        ("worker --device cuda", {"CUDA_VISIBLE_DEVICES": ""}, "needs a working GPU"),
        ("worker", {}, "ASSAY_BROKER_URL"),
        ("worker", {"ASSAY_BROKER_URL": "127.0.0.1:1"}, "ASSAY_BROKER_URL: It must look like redis://"),
        ("migrate", {"ASSAY_DATABASE_URL": "sqlite:///assay.db"}, "like postgresql://"),
        ("migrate", {"ASSAY_DATABASE_URL": "postgresql://me:secret/word@127.0.0.1:1/a"}, "percent-encoded"),
        ("migrate", {"ASSAY_LIMITS__ROWS": "many"}, "ASSAY_LIMITS__ROWS"),
        ("migrate", {"ASSAY_SWEEP_SECONDS": "inf"}, "ASSAY_SWEEP_SECONDS"),
        ("keys revoke key_0", {}, "no key"),
    ],
)
def test_a_service_that_cannot_start_says_why(command, env, words, monkeypatch, capsys):
    monkeypatch.setattr("assay_store.logs.configure_logs", lambda: None)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert cli.run(command.split()) == 2
    said = capsys.readouterr().err
    assert (words in said, "secret" in said) == (True, False), said


def test_a_worker_without_the_engines_libraries_takes_no_job(monkeypatch, capsys):
    monkeypatch.setattr("assay_store.logs.configure_logs", lambda: None)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert cli.run(["worker"]) == 2
    assert "[worker] extra, and torch is not installed" in capsys.readouterr().err


@pytest.mark.parametrize("home", ["data", "~/data"])
def test_the_service_and_the_client_agree_on_the_data_folder(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ASSAY_HOME", home)
    assert read_settings().home == data_folder() == tmp_path / "data"


def test_a_silent_redis_holds_up_two_threads_and_no_job_goes_unannounced(monkeypatch):
    broker, sent, release = Broker(no_broker()["ASSAY_BROKER_URL"]), [], threading.Event()
    monkeypatch.setattr(
        broker.celery, "send_task", lambda *call, **route: (sent.append(call), release.wait())
    )
    with ThreadPoolExecutor(20) as pool:
        try:
            pool.submit(broker.publish, "tables", "first")
            eventually(lambda: sent)
            later = [pool.submit(broker.publish, "tables", "later") for _ in range(19)]
            eventually(lambda: sum(call.done() for call in later) == 18)
        finally:
            release.set()
    assert [arguments[1] for _, arguments in sent] == ["first", "later"]


def test_a_silent_bucket_is_given_up_on(monkeypatch):
    monkeypatch.setattr("assay_store.bucket.SILENCE", timedelta(seconds=0.05))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name, value in processes.bucket_access(silent.getsockname()[1]).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(UnavailableError):
            BucketBlobs("s3://assay").check()
