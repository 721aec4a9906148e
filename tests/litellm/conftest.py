import os

import pytest

from tests.litellm import harness

os.environ.update(harness.OFFLINE)  # before LiteLLM is imported


@pytest.fixture(scope="session")
def providers(tmp_path_factory):
    with harness.providers(tmp_path_factory.mktemp("providers")).running() as server:
        yield server.wait().url
