"""`RedisCache` in one process, and stores of a user's own."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.caching.helpers import PATIENCE, Gate, until
from tests.support.redis_server import PASSWORD
from tests.support.replies import chat, text
from vernllm import AsyncVernLLM, CircuitBreaker, Clock, LLMError, RateLimit
from vernllm.caches import MemoryCache, RedisCache, TieredCache
from vernllm.testing import FakeProvider, http_error


@pytest.fixture
def connect(redis_server, closing):
    return lambda url=redis_server.url, **options: closing(RedisCache(url, **{"timeout": 5, **options}))


def increment(value, now):
    return b"%d" % (int(value or 0) + 1)


def read(store, key):
    seen = []
    store.update(key, lambda value, now: seen.append(value), 60)
    return seen[-1]


def test_every_key_has_the_prefix_and_an_expiry(connect, redis_server):
    cache = connect(prefix="shop:")
    cache.set("k", b"entry", 60)
    cache.update("k", increment, 60)
    lease = cache.lease("k")
    keys = sorted(redis_server.admin.keys())
    assert keys == [b"shop:entry:k", b"shop:lease:k", b"shop:state:k"]
    assert all(redis_server.admin.pttl(key) > 0 for key in keys)
    assert connect().get("k") is None
    assert lease.held()


@pytest.mark.parametrize("query", ["?protocol=3", "?decode_responses=True&retry_on_timeout=True"])
def test_options_in_the_url_do_not_change_the_results(connect, redis_server, query):
    cache = connect(redis_server.url + query)
    cache.set("k", b"\xff", 60)
    cache.update("k", increment, 60)
    assert (cache.get("k"), read(cache, "k"), cache.lease("k").held()) == (b"\xff", b"1", True)


def test_a_lease_has_one_holder_until_it_is_released_or_revoked(connect):
    one, other = connect(), connect()
    first = one.lease("k")
    assert other.lease("k") is None
    other.delete("k")
    second = other.lease("k")
    assert not first.held()
    first.release()
    assert second.held()
    second.release()
    assert one.lease("k")


def heartbeats():
    return {thread for thread in threading.enumerate() if thread.name == "vernllm-leases"}


def test_one_thread_renews_leases_only_while_they_are_held(connect, redis_server):
    cache, others = connect(lease_ttl=1), heartbeats()
    kept = [cache.lease(str(number)) for number in range(5)]
    cache.lease("lost")
    [heartbeat] = heartbeats() - others
    until(lambda: not redis_server.admin.exists("vernllm:lease:lost"))
    assert all(lease.held() for lease in kept)
    for lease in kept:
        lease.release()
    until(lambda: not heartbeat.is_alive())


FORKS = """
import os, sys, time
from vernllm.caches import RedisCache
cache = RedisCache(sys.argv[1], timeout=5, lease_ttl=1)
parents = cache.lease("parent")
cache.set("k", b"x", 60)
if os.fork() == 0:
    parents.release()
    own, lost = cache.lease("child"), cache.lease("lost").held()
    while cache.lease("lost") is None and cache.get("k") == b"x":
        time.sleep(0.01)
    renewed = own.held()
    cache.close()
    os._exit(0 if renewed else 1)
print(os.wait()[1], parents.held())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_has_its_own_connections_and_leases(redis_server):
    command = [sys.executable, "-c", FORKS, redis_server.url]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE).strip() == "0 True"


def test_a_delete_elsewhere_that_overtakes_the_write_still_wins(client, connect, redis_server, closing):
    class Overtaken(RedisCache):
        def set(self, key, value, ttl):
            connect().delete(key)
            super().set(key, value, ttl)

    llm = client(FakeProvider("stale"), cache=closing(Overtaken(redis_server.url, timeout=5)))
    assert llm.cached_call("Hi").content == "stale"
    assert redis_server.admin.keys() == []


def test_waiting_for_a_lease_ends_at_the_deadline_or_the_timeout(client, connect):
    lease = connect().lease("k")
    llm = client(FakeProvider("own"), cache=connect(), clock=Clock())
    with pytest.raises(LLMError, match="deadline_exceeded"):
        llm.cached_call("Hi", cache_key="k", deadline=0.05)
    assert llm.cached_call("Hi", cache_key="k", timeout=0.2).content == "own"
    assert lease.held()


def test_an_update_that_changes_nothing_is_one_round_trip_on_the_servers_clock(connect, redis_server):
    cache, admin, times = connect(), redis_server.admin, []
    cache.update("k", increment, 60)
    admin.config_resetstat()
    cache.update("k", lambda value, now: times.append(now), 60)
    calls = {
        name: stats["calls"] for name, stats in admin.info("commandstats").items() if "config" not in name
    }
    assert calls == {"cmdstat_eval": 1, "cmdstat_time": 1, "cmdstat_get": 1}
    assert times == [pytest.approx(admin.time()[0], abs=PATIENCE)]


def test_a_change_is_run_again_after_a_conflict(connect):
    cache, rival, seen = connect(), connect(), []

    def change(value, now):
        seen.append(value)
        if len(seen) == 1:
            rival.update("k", lambda value, now: b"", 60)
        return b"mine"

    cache.update("k", change, 60)
    assert (seen, read(cache, "k")) == ([None, b""], b"mine")


def test_a_slow_writer_is_not_starved_by_fast_ones(connect):
    slow, fast, done, tries = connect(), connect(), threading.Event(), []

    def hammer():
        while not done.is_set():
            fast.update("k", increment, 60)

    def dawdle(value, now):
        tries.append(value)
        time.sleep(0.02)
        return increment(value, now) if len(tries) < 50 else None

    with ThreadPoolExecutor(2) as threads:
        rivals = [threads.submit(hammer) for _ in range(2)]
        until(lambda: read(slow, "k"))
        slow.update("k", dawdle, 60)
        done.set()
    assert [rival.result() for rival in rivals] == [None, None]
    assert len(tries) < 10


def test_a_change_that_raises_fails_alone(connect):
    cache = connect()
    with ThreadPoolExecutor(16) as threads:
        updates = [threads.submit(cache.update, "k", increment if n % 2 else divmod, 60) for n in range(200)]
    assert [type(update.exception()) for update in updates] == [TypeError, type(None)] * 100
    assert read(cache, "k") == b"100"


def test_after_a_failure_only_a_delete_tries_the_server(connect, redis_server):
    cache = connect(timeout=0.3, cooldown=600)
    redis_server.freeze()
    with pytest.raises(ConnectionError, match="Timeout"):
        cache.get("k")
    redis_server.thaw()
    for use in (
        cache.get,
        cache.lease,
        lambda k: cache.set(k, b"", 1),
        lambda k: cache.update(k, increment, 1),
    ):
        with pytest.raises(ConnectionError, match="not tried again yet"):
            use("k")
    cache.delete("k")
    assert cache.get("k") is None


def test_a_full_server_still_serves_reads(client, connect, redis_server, caplog):
    llm = client(FakeProvider("one", "two"), cache=connect())
    llm.cached_call("first")
    redis_server.admin.config_set("maxmemory", 1)
    assert llm.cached_call("second").content == "two"
    assert "maxmemory" in caplog.text
    assert llm.cached_call("first").meta.origin == "cache"


def test_a_restarted_or_closed_link_is_reconnected_unnoticed(connect, redis_server):
    cache = connect()
    cache.set("k", b"x", 60)
    cache.close()
    assert cache.get("k") == b"x"
    redis_server.restart()
    assert cache.get("k") is None


def test_a_near_tier_keeps_an_answer_that_arrives_while_redis_is_down(crowd, server, connect, redis_server):
    gate = Gate(text())
    llm = crowd(chat(server.script(gate)), cache=TieredCache(MemoryCache(), connect()))
    first = llm.cached_call("Hi")
    gate.reached()
    redis_server.kill()
    gate.open()
    first.result(PATIENCE)
    assert llm.cached_call("Hi").result(PATIENCE).meta.origin == "cache"
    assert llm.delete_cached("Hi").exception(PATIENCE).code == "cache_delete_failed"


@pytest.mark.parametrize("form", ["redis://:{}@127.0.0.1:{}", "redis://127.0.0.1:{1}?password={0}"])
@pytest.mark.parametrize("password", [PASSWORD, "a-wrong-password"])
def test_the_password_is_never_shown(client, connect, redis_server, caplog, form, password):
    caplog.set_level(logging.DEBUG)
    cache = connect(form.format(password, redis_server.port))
    if password == PASSWORD:
        redis_server.kill()
    llm = client(FakeProvider("ok"), cache=cache, circuit_breaker=CircuitBreaker(store=cache))
    assert llm.cached_call("Hi").content == "ok"
    with pytest.raises(LLMError, match=f"127.0.0.1:{redis_server.port}") as caught:
        llm.delete_cached("Hi")
    assert password not in f"{cache!r} {caplog.text} {traceback.format_exception(caught.value)}"


@pytest.mark.parametrize(
    "url",
    [
        None,
        "127.0.0.1:6379",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2#x@127.0.0.1",
        "redis://127.0.0.1:1/hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1?no_such_option=1",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    pytest.importorskip("redis")
    with pytest.raises(LLMError, match="url must be") as caught:
        RedisCache(url)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(LLMError, match=r"vernllm\[redis\]"):
        RedisCache("redis://127.0.0.1")


@pytest.mark.parametrize(
    "damage", [b"{", b'{"state": 7}', b'{"state": "\xff"}', b'{"failures": {"\xff": 1}}']
)
def test_damaged_shared_state_starts_afresh(client, connect, redis_server, damage):
    breaker = CircuitBreaker(threshold=1, store=connect())
    one, other = (client(FakeProvider("ok", http_error(401)), circuit_breaker=breaker) for _ in range(2))
    one.open_circuit()
    redis_server.admin.set(*redis_server.admin.keys(), damage)
    assert one.call("Hi").content == "ok"
    one.open_circuit()
    assert other.circuit_status().state == "open"


def test_a_store_may_be_a_coroutine():
    class Store(dict):
        async def update(self, key, change, ttl):
            self[key] = change(self.get(key), 0.0) or self.get(key)

    async def main():
        breaker = CircuitBreaker(store=Store())
        one, other = (AsyncVernLLM(FakeProvider(), circuit_breaker=breaker) for _ in range(2))
        await one.open_circuit()
        return await other.circuit_status()

    assert asyncio.run(main()).state == "open"


def test_a_store_that_answers_too_late_changes_nothing(client, caplog):
    in_flight, answered, written = threading.Event(), threading.Event(), []

    class Late:
        def update(self, key, change, ttl):
            if answered.is_set():
                raise ConnectionError
            in_flight.wait(PATIENCE)
            written.append(change(None, 0.0))
            answered.set()

    def answer(prompt):
        in_flight.set()
        assert answered.wait(PATIENCE)
        return "ok"

    llm = client(
        FakeProvider(then=answer), rate_limit=RateLimit(max_concurrent=1, max_queue_wait=1, store=Late())
    )
    assert [llm.call("Hi").content for _ in range(2)] == ["ok", "ok"]
    assert written == [None]
    assert caplog.text.count("the shared store failed") == 1
    assert "no answer in 1 s" in caplog.text


def test_a_stranded_slot_survives_a_lost_write(client):
    class Contended:
        value, down = None, False

        def update(self, key, change, ttl):
            if self.down:
                raise ConnectionError
            # A write that is pooled with another, loses to a rival and is made again.
            change(change(self.value, 0.0) or self.value, 0.0)
            self.value = change(self.value, 0.0) or self.value

    def go_down(prompt):
        store.down = True
        return "ok"

    store = Contended()
    llm = client(
        FakeProvider(go_down, "ok"), rate_limit=RateLimit(max_concurrent=1, max_queue_wait=1, store=store)
    )
    llm.call("Hi")
    store.down = False
    assert llm.call("Hi").content == "ok"


def test_a_burst_that_queues_for_a_healthy_server_keeps_to_the_shared_limit(client, redis_server, closing):
    class Queued(RedisCache):
        delay = 0

        def update(self, *args):
            delay, self.delay = self.delay, 0
            time.sleep(delay)
            super().update(*args)

    store = closing(Queued(redis_server.url, timeout=5))
    one, other = (
        client(
            FakeProvider("ok"), rate_limit=RateLimit(requests_per_minute=1, max_queue_wait=0.1, store=store)
        )
        for _ in range(2)
    )
    one.call("Hi")
    store.delay = 1.1
    with pytest.raises(LLMError, match="rate_limit_queue_timeout"):
        other.call("Hi")
