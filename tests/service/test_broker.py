"""Which Redis we talk to, and whether it must prove who it is."""

import pytest
from redis import Redis

from assay.errors import InputError
from assay.service import read_settings
from assay_store.broker import Broker
from assay_store.errors import UnavailableError
from tests.service import processes
from tests.service.processes import eventually, subscribers


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with processes.redis_with_tls(tmp_path_factory.mktemp("redis")) as running:
        yield running


def calls(server, *commands):
    with Redis.from_url(server.url) as client:
        counts = client.info("commandstats")
    return sum(counts.get(f"cmdstat_{command}", {}).get("calls", 0) for command in commands)


def test_a_trusted_certificate_is_accepted(server):
    broker, before = Broker(server.url), calls(server, "publish")
    broker.check()
    broker.publish("tables", "job_1")
    assert calls(server, "publish") > before


@pytest.mark.parametrize("fault", ["unknown authority", "other option", "other host name"])
def test_the_password_goes_to_no_unverified_server(server, fault):
    url = {
        "unknown authority": server.address,
        "other option": f"{server.address}?ssl_ciphers=HIGH",
        "other host name": server.url.replace("127.0.0.1", "localhost"),
    }[fault]
    first, before = calls(server, "auth", "hello"), calls(server, "auth", "hello")
    broker = Broker(url)
    with pytest.raises(UnavailableError, match="ssl_ca_certs"):
        broker.check()
    broker.publish("tables", "job_1")
    # Counting signs in too.
    assert calls(server, "auth", "hello") - before == before - first > 0


def test_a_worker_verifies_too_and_ignores_celerys_variables(server, tmp_path):
    env = {"ASSAY_HOME": str(tmp_path), "CELERY_BROKER_READ_URL": server.url}
    log = tmp_path / "worker.log"
    with processes.worker(log, env | {"ASSAY_BROKER_URL": server.address}, "--queue", "tables"):
        eventually(lambda: "consumer" in log.read_text() or subscribers(server))
        assert not subscribers(server)
    with processes.worker(log, env | {"ASSAY_BROKER_URL": server.url}, "--queue", "tables"):
        eventually(lambda: subscribers(server))


@pytest.mark.parametrize("name", ["BROKER_URL", "BROKER_WRITE_URL", "RESULT_BACKEND", "LOADER"])
def test_celerys_variables_do_not_override_the_setting(server, monkeypatch, name):
    monkeypatch.setenv(f"CELERY_{name}", processes.no_broker()["ASSAY_BROKER_URL"])
    broker, before = Broker(server.url), calls(server, "publish")
    broker.check()
    broker.publish("tables", "job_1")
    assert calls(server, "publish") > before


@pytest.mark.parametrize(
    "end", ["?ssl_cert_reqs=none", "?ssl_cert_reqs=CERT_OPTIONAL", "?ssl_check_hostname=false", ";rediss://b"]
)
def test_a_url_cannot_turn_verification_off(end):
    with pytest.raises(InputError, match="ASSAY_BROKER_URL") as refusal:
        read_settings(broker_url=f"rediss://:secret@127.0.0.1:1/0{end}")
    assert "secret" not in str(refusal.value)
