import pytest

from tests.caching.helpers import Crowd
from tests.support.redis_server import redis_server  # noqa: F401
from vernllm import caches


@pytest.fixture
def closing():
    """Passes its argument through, and closes it after the test."""
    things = []

    def keep(thing):
        things.append(thing)
        return thing

    yield keep
    for thing in reversed(things):
        thing.close()


@pytest.fixture(params=[False, True], ids=["threads", "tasks"])
def crowd(request, closing):
    return lambda target, **options: closing(Crowd(request.param, target, **options))


@pytest.fixture(params=["memory", "sqlite", "redis", "tiered"])
def backend(request, tmp_path, closing):
    if request.param == "memory":
        return caches.MemoryCache()
    if request.param == "sqlite":
        return closing(caches.SQLiteCache(tmp_path / "cache.db"))
    shared = caches.RedisCache(request.getfixturevalue("redis_server").url, timeout=5)
    return closing(shared if request.param == "redis" else caches.TieredCache(caches.MemoryCache(), shared))
