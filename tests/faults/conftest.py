import ssl

import pytest
import trustme

from tests.faults.peers import PATIENCE, RawServer
from tests.support.protocols import CHAT


@pytest.fixture
def raw_server():
    """Makes raw loopback servers, and stops them after the test."""
    servers = []

    def make(*script, **options):
        servers.append(RawServer(*script, **options))
        return servers[-1]

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def raw(raw_server):
    return raw_server()


@pytest.fixture(params=["httpcore", "httptools"])
def parser(request):
    if request.param == "httptools":
        pytest.importorskip("httptools")
    return request.param


@pytest.fixture
def connect(client, raw, request):
    """Makes a client that tries once, on the test's `protocol` and `parser` where it has them."""
    given = {
        name: request.getfixturevalue(name) for name in ("protocol", "parser") if name in request.fixturenames
    }

    def make(target=None, **options):
        if not hasattr(target, "encode") or isinstance(target, str):
            target = given.get("protocol", CHAT).provider(target or raw.url)
        once = {
            "max_retries": 0,
            "circuit_breaker": None,
            "timeout": PATIENCE,
            "chunk_idle_timeout": PATIENCE,
        }
        return client(target, **{**once, "http_parser": given.get("parser", "httpcore"), **options})

    return make


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def tls_for(authority):
    """Makes a server's TLS context, with a certificate from the private authority."""

    def make(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(context)
        return context

    return make


@pytest.fixture
def trusted(authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


@pytest.fixture(params=["http", "https"])
def tls(request, tls_for, trusted):
    """Nothing, and then a server's TLS context that the client trusts."""
    return tls_for() if request.param == "https" else None
