import os

import pytest
from hypothesis import settings

from tests.support.clients import AsyncDriver, SyncDriver
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

PROVIDER_SETTINGS = ("_API_KEY", "_BASE_URL", "_API_BASE", "_AUTH_TOKEN", "_PROXY")
CLOUD_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "OPENAI_", "ANTHROPIC_", "OTEL_")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    """No test sees the developer's keys, and no SDK asks a cloud's metadata service for any."""
    for name in list(os.environ):
        if name.upper().endswith(PROVIDER_SETTINGS) or name.startswith(CLOUD_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def new_server():
    """Makes loopback servers, and stops them after the test."""
    servers = []

    def make(*script, **options):
        servers.append(Server(*script, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture(params=[SyncDriver, AsyncDriver], ids=["sync", "async"])
def client(request):
    """Makes clients of one kind behind a blocking interface, so that one test covers both kinds."""
    drivers = []

    def make(target, **options):
        drivers.append(request.param(target, **options))
        return drivers[-1]

    yield make
    for driver in drivers:
        driver.close()
