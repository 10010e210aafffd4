import os
import signal
from types import SimpleNamespace

import pytest

from assay.service import embedded


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test may reach the developer's own service or data.
    for name in [name for name in os.environ if name.startswith(("ASSAY_", "AWS_"))]:
        if name != "ASSAY_REFERENCE_DATA":
            del os.environ[name]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASSAY_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One embedded service for every test that only needs somewhere to send jobs."""
    home = tmp_path_factory.mktemp("service")
    with embedded(home=home) as (url, key):
        yield SimpleNamespace(url=url, key=key, home=home)
