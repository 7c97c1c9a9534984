"""Identical calls in flight, in one client."""

import asyncio
import threading

import pytest

from tests.caching.helpers import PATIENCE, WEATHER, Crowd, DictCache, Gate, Weather, until
from tests.support.replies import chat, chunk, failure, stalled, text, tool_calls
from vernllm import AsyncVernLLM, LLMError, TextDelta, VernLLM
from vernllm.testing import FakeProvider, reply


def join(start, count, **options):
    """Starts calls, and returns once they all wait for the one in flight."""
    reserved = []
    futures = [start("Hi", reserve_usage=reserved.append, **options) for _ in range(count)]
    until(lambda: len(reserved) == count)
    assert all(reservation.coalesced for reservation in reserved)
    return futures


def results(futures):
    return [future.result(PATIENCE) for future in futures]


def test_fifty_identical_calls_send_one_request(crowd, server, backend):
    gate, usages = Gate(text('{"city": "Oslo"}')), []
    llm = crowd(chat(server.script(gate)), cache=backend, on_usage=usages.append)
    leader = llm.cached_call("Hi", schema=Weather)
    gate.reached()
    waiters = join(llm.cached_call, 49, schema=Weather)
    gate.open()
    answers = results([leader, *waiters])
    assert len(server.requests) == len(usages) == 1
    assert [answer.meta.origin for answer in answers] == ["provider"] + ["coalesced"] * 49
    assert all(answer.content == Weather("Oslo") for answer in answers)
    assert len({id(a.content) for a in answers}) == len({a.meta.request_id for a in answers}) == 50
    assert sum(answer.usage for answer in answers).total_tokens == 15


def test_calls_that_race_the_answer_still_send_one_request_a_key(crowd, server, backend):
    llm = crowd(
        chat(server.script(lambda request: text(request.json["messages"][0]["content"]))), cache=backend
    )
    questions = [f"question {number // 20}" for number in range(200)]
    assert [answer.content for answer in results([llm.cached_call(q) for q in questions])] == questions
    assert len(server.requests) == 10


def test_a_provider_failure_reaches_every_caller_and_each_is_refunded(crowd, server):
    gate, refunds = Gate(failure(503)), []
    llm = crowd(chat(server.script(gate, text())), max_retries=0, refund_usage=refunds.append)
    leader = llm.cached_call("Hi", reserve_usage=lambda _: None)
    gate.reached()
    waiters = join(llm.cached_call, 3)
    gate.open()
    errors = [future.exception(PATIENCE) for future in (leader, *waiters)]
    assert [(error.status, len(error.attempts)) for error in errors] == [(503, 1)] * 4
    assert len({error.request_id for error in errors}) == 4
    assert sorted(refund.coalesced for refund in refunds) == [False, True, True, True]
    assert llm.circuit_status().result().consecutive_failures == 1
    assert llm.cached_call("Hi").result(PATIENCE).content == "ok"


def test_a_waiter_takes_over_from_a_cancelled_leader(server, backend, closing):
    gate = Gate(text("never read"))
    llm = closing(Crowd(True, chat(server.script(gate, text())), cache=backend))
    leader = llm.cached_call("Hi")
    gate.reached()
    waiters = join(llm.cached_call, 5)
    leader.cancel()
    assert [answer.content for answer in results(waiters)] == ["ok"] * 5
    assert len(server.requests) == 2


def test_a_cancelled_waiter_disturbs_nobody(server, closing):
    gate, refunds = Gate(text()), []
    llm = closing(Crowd(True, chat(server.script(gate)), refund_usage=refunds.append))
    leader = llm.cached_call("Hi")
    gate.reached()
    leaves, stays = join(llm.cached_call, 2)
    leaves.cancel()
    until(lambda: refunds)
    gate.open()
    assert [answer.meta.origin for answer in results([leader, stays])] == ["provider", "coalesced"]
    assert [(refund.coalesced, refund.error) for refund in refunds] == [(True, None)]


def test_a_leaders_deadline_is_its_own(crowd, server):
    gate = Gate(text("too late"))
    llm = crowd(chat(server.script(gate, text())))
    leader = llm.cached_call("Hi", deadline=0.5)
    gate.reached()
    waiters = [llm.cached_call("Hi") for _ in range(3)]
    assert leader.exception(PATIENCE).code == "deadline_exceeded"
    assert [answer.content for answer in results(waiters)] == ["ok"] * 3
    assert len(server.requests) == 2


def test_a_waiters_deadline_or_refused_reservation_is_its_own(crowd, server):
    gate = Gate(text())
    llm = crowd(chat(server.script(gate)))
    leader = llm.cached_call("Hi")
    gate.reached()
    assert llm.cached_call("Hi", deadline=0.02).exception(PATIENCE).code == "deadline_exceeded"
    assert (
        llm.cached_call("Hi", reserve_usage=lambda _: 1 / 0).exception(PATIENCE).code == "reservation_failed"
    )
    gate.open()
    assert leader.result(PATIENCE).content == "ok"
    assert len(server.requests) == 1


@pytest.mark.parametrize(("raised", "seen"), [(PermissionError, LLMError), (BaseException, BaseException)])
def test_a_waiter_takes_over_from_a_refused_or_interrupted_leader(crowd, server, raised, seen):
    asked, answer = threading.Event(), threading.Event()

    class Stop(raised):
        pass

    def refuse(reservation):
        asked.set()
        answer.wait(PATIENCE)
        raise Stop

    llm = crowd(chat(server.script(text())))
    hook = (lambda reservation: asyncio.to_thread(refuse, reservation)) if llm.is_async else refuse
    leader = llm.cached_call("Hi", reserve_usage=hook)
    assert asked.wait(PATIENCE)
    waiters = join(llm.cached_call, 3)
    answer.set()
    assert isinstance(leader.exception(PATIENCE), seen)
    assert [result.content for result in results(waiters)] == ["ok"] * 3
    assert len(server.requests) == 1


def test_a_delete_stops_the_call_in_flight_from_being_stored_or_joined(crowd, server, backend):
    gate = Gate(text("stale"))
    llm = crowd(chat(server.script(gate, text("fresh"))), cache=backend)
    leader = llm.cached_call("Hi")
    gate.reached()
    llm.delete_cached("Hi").result(PATIENCE)
    assert llm.cached_call("Hi").result(PATIENCE).content == "fresh"
    gate.open()
    assert leader.result(PATIENCE).content == "stale"
    hit = llm.cached_call("Hi").result(PATIENCE)
    assert (hit.content, hit.meta.origin) == ("fresh", "cache")


def test_a_delete_that_overtakes_the_write_still_wins(crowd):
    class Overtaken(DictCache):
        def set(self, key, value, ttl):
            llm.delete_cached("Hi").result(PATIENCE)
            super().set(key, value, ttl)

    cache = Overtaken()
    llm = crowd(FakeProvider("stale"), cache=cache)
    assert llm.cached_call("Hi").result(PATIENCE).content == "stale"
    assert not cache.entries


@pytest.mark.parametrize(("shared", "requests"), [(True, 1), (False, 4)])
def test_tool_calls_are_shared_only_if_they_are_cached(crowd, server, shared, requests):
    gate = Gate(tool_calls(("get_weather", {"city": "Oslo"})))
    llm = crowd(chat(server.script(gate)), cache_tool_calls=shared)
    leader = llm.cached_call("Hi", tools=[WEATHER])
    gate.reached()
    waiters = join(llm.cached_call, 3, tools=[WEATHER])
    gate.open()
    assert all(answer.tool_calls[0].arguments == Weather("Oslo") for answer in results([leader, *waiters]))
    assert len(server.requests) == requests


def test_streams_and_plain_calls_share_a_request(crowd, server):
    gate = Gate(text("Hello"))
    llm = crowd(chat(server.script(gate)))
    leader = llm.streamed("Hi", ttl=1e-6)
    gate.reached()
    [stream], [plain] = join(llm.streamed, 1, ttl=60), join(llm.cached_call, 1)
    gate.open()
    chunks, result = stream.result(PATIENCE)
    assert (chunks, result.meta.origin) == ([TextDelta("Hello")], "coalesced")
    assert plain.result(PATIENCE).content == leader.result(PATIENCE)[1].content == "Hello"
    assert len(server.requests) == 1


def test_a_waiter_outwaits_a_stream_only_for_its_own_timeout(crowd, server):
    llm = crowd(chat(server.script(stalled(server, chunk("Hel")), text())))
    with_reader = llm.streamed("Hi", ttl=60)
    until(lambda: server.requests)
    assert llm.cached_call("Hi", timeout=0.5).result(PATIENCE).content == "ok"
    server.stopped.set()
    assert with_reader.exception(PATIENCE).code == "stream_incomplete"


def test_a_streams_own_reader_does_not_wait_for_it():
    llm = VernLLM(FakeProvider(reply("Hel", "lo"), "inner"))
    with llm.stream("Hi", ttl=60) as stream:
        next(iter(stream))
        assert llm.cached_call("Hi").content == "inner"
        assert stream.result().content == "Hello"


def test_a_waiter_takes_over_from_a_stream_that_is_left():
    async def main():
        llm, joined = AsyncVernLLM(FakeProvider(reply("Hel", "lo"), "own")), asyncio.Event()
        async with llm.stream("Hi", ttl=60) as stream:
            await anext(aiter(stream))
            waiter = asyncio.create_task(llm.cached_call("Hi", reserve_usage=lambda _: joined.set()))
            await joined.wait()
        return await waiter

    assert asyncio.run(main()).content == "own"
