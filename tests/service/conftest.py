import secrets

import pytest

from assay_store.keys import create_key
from assay_store.settings import Settings
from assay_store.store import open_store
from tests.service import processes
from tests.service.calls import Project


@pytest.fixture(scope="session")
def postgresql():
    with processes.postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    url = request.getfixturevalue("postgresql").new_database() if request.param == "postgresql" else None
    return Settings(home=tmp_path / "home", database_url=url)


@pytest.fixture
def store(settings):
    with open_store(settings) as opened:
        yield opened


@pytest.fixture(scope="session")
def service_store(service):
    with open_store(Settings(home=service.home)) as opened:
        yield opened


@pytest.fixture
def new_project(service, service_store):
    return lambda: Project(service.url, create_key(service_store, secrets.token_hex(4)))


@pytest.fixture(scope="session")
def project(service):
    """The same for every test, so that its warm job processes are too."""
    with Project(service.url, service.key) as client:
        yield client
