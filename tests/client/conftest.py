import types
from dataclasses import dataclass

import pytest

from assay import _http, cli
from assay._api import Api
from tests.client.stand_in import serving
from tests.workspace import workspace  # noqa: F401


@pytest.fixture
def stand_in():
    with serving() as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between retries, recorded and not taken."""
    taken = []
    monkeypatch.setattr(_http, "time", types.SimpleNamespace(sleep=taken.append))
    return taken


@pytest.fixture
def api(stand_in, pauses):
    with Api(stand_in.url, "key", progress=False) as client:
        yield client


@dataclass
class Ran:
    code: int
    out: str
    err: str


@pytest.fixture
def assay(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return Ran(cli.run([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
