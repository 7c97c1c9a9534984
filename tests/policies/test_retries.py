"""Backoff, waits that the provider asks for, retry budgets and soft failures."""

import time
from email.utils import formatdate

import pytest

from tests.policies.helpers import WEATHER, Seen, fails, raising
from tests.support.replies import chat, failure, hang_up, text, tool_calls
from vernllm import LLMError, RetryBudget, RetryBudgetStatus, Usage


def test_a_retry_sends_the_same_request_and_is_counted(make, server, stream):
    server.script(failure(503), hang_up, text("third time"))
    result = make().ask("hi", stream=stream)
    assert (result.content, result.meta.attempts) == ("third time", 3)
    assert len({request.body for request in server.requests}) == 1


@pytest.mark.parametrize(("options", "sent"), [({}, 3), ({"max_retries": 0}, 1), ({"max_retries": 5}, 6)])
def test_max_retries_counts_extra_attempts(make, server, stream, options, sent):
    server.script(failure(503))
    error = fails("server_error", make(**options).ask, "hi", stream=stream)
    assert (len(server.requests), len(error.attempts), error.gave_up) == (sent, sent, "retries_exhausted")


@pytest.mark.parametrize(
    ("step", "longest"),
    [(hang_up, [1, 2, 4, 8, 10]), (failure(503), [1.5, 3, 6, 10, 10]), (failure(429), [2, 4, 8, 10, 10])],
    ids=["other", "5xx", "429"],
)
@pytest.mark.parametrize("jitter", [1, 0.25])
def test_backoff_doubles_to_its_cap_with_full_jitter(make, server, clock, step, longest, jitter):
    server.script(*[step] * 5, text())
    clock.jitter = jitter
    assert make(max_retries=5).call("hi").meta.latency == sum(clock.waits)
    assert clock.waits == [jitter * wait for wait in longest]


def test_the_base_and_the_cap_can_be_set(make, server, clock):
    server.script(hang_up, hang_up, text())
    make(base_delay=2, max_delay=5).call("hi")
    assert clock.waits == [4, 5]


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "45"}, 45),
        ({"retry-after": "0.25"}, 0.25),
        ({"retry-after": "0"}, 0),
        ({"retry-after-ms": "100", "x-retry-after-ms": "200", "retry-after": "3"}, 0.1),
        ({"x-retry-after-ms": "200", "retry-after": "3"}, 0.2),
        ({"retry-after-ms": "soon", "retry-after": "3"}, 3),
        *(
            ({"retry-after": value}, None)
            for value in ("-1", "nan", "inf", "soon", formatdate(0, usegmt=True))
        ),
    ],
    ids=str,
)
def test_the_providers_wait_replaces_the_backoff(make, server, clock, events, stream, headers, wait):
    server.script(failure(429, headers=headers), text())
    make().ask("hi", stream=stream)
    assert clock.waits == [2 if wait is None else pytest.approx(wait)]
    assert events.of("retry")[0].provider_set_delay == (wait is not None)


def test_the_wait_may_be_a_date(make, server, clock):
    server.script(failure(503, headers={"retry-after": formatdate(time.time() + 50, usegmt=True)}), text())
    make().call("hi")
    assert 30 < clock.waits[0] <= 50


@pytest.mark.parametrize(
    ("wait", "options", "why"), [(61, {}, "retry_after_too_long"), (20, {"deadline": 10}, "deadline")]
)
def test_a_wait_that_is_too_long_abandons_the_target_at_once(
    make, server, new_server, clock, wait, options, why
):
    server.script(failure(429, headers={"retry-after": str(wait)}))
    llm = make(fallback=[chat(new_server(text()))], **options)
    error = fails("provider_rate_limited", llm.call, "hi", target="primary")
    assert (error.gave_up, error.retry_after, error.retryable, len(server.requests)) == (why, wait, True, 1)
    assert llm.call("hi").meta.used_fallback
    assert clock.waits == []


def test_any_wait_is_sat_out_without_max_retry_after(make, server, clock):
    server.script(failure(429, headers={"retry-after": "3600"}), text())
    make(max_retry_after=None).call("hi")
    assert clock.waits == [3600]


def test_non_retryable_status_fails_at_once(make, server, stream):
    server.script(failure(500), failure(503))
    error = fails("server_error", make(non_retryable_status={503}).ask, "hi", stream=stream)
    assert (error.retryable, error.gave_up, len(server.requests)) == (False, "not_retryable", 2)


def test_the_last_real_failure_is_raised(make, server):
    server.script(failure(503), failure(401))
    error = fails("authentication", make().call, "hi")
    assert [attempt.error["code"] for attempt in error.attempts] == ["server_error", "authentication"]


def test_a_spent_budget_stops_retries_but_never_first_attempts(make, server, clock, stream):
    server.script(failure(429))
    llm = make(retry_budget=RetryBudget(min_calls=4, retry_ratio=0.5), base_delay=0)
    errors = [fails("provider_rate_limited", llm.ask, "hi", stream=stream) for _ in range(3)]
    assert [len(error.attempts) for error in errors] == [3, 1, 2]
    assert [error.gave_up for error in errors] == ["retries_exhausted", *["retry_budget_exhausted"] * 2]
    assert llm.retry_budget_status() == RetryBudgetStatus(6, 0.5)
    clock.advance(59)
    assert llm.retry_budget_status().attempts == 6
    clock.advance(1)
    assert llm.retry_budget_status() == RetryBudgetStatus(0, 0.0)
    assert len(fails("provider_rate_limited", llm.ask, "hi", stream=stream).attempts) == 3


def test_each_target_has_its_own_budget(make, server, new_server):
    server.script(failure(429))
    llm = make(retry_budget=RetryBudget(), fallback=[chat(new_server(text()))])
    llm.call("hi")
    assert [llm.retry_budget_status(name).attempts for name in ("primary", "fallback[0]")] == [3, 1]
    assert "no retry budget" in fails("invalid_request", make().retry_budget_status).message


def test_a_soft_failure_is_retried(make, server):
    server.script(text("As an AI"), text("Oslo"))
    seen = Seen()
    llm = make(
        detect_soft_failure=lambda result: seen(result) or ("evasive" if "AI" in result.content else None)
    )
    assert llm.call("hi").content == "Oslo"
    assert [(r.meta.target, r.meta.attempts, r.usage) for r in seen] == [
        ("primary", number, Usage(10, 5, 15)) for number in (1, 2)
    ]


def test_a_soft_failure_ends_a_stream_that_has_delivered(make, server):
    server.script(text())
    error = fails("soft_failure_detected", make(detect_soft_failure=lambda result: "evasive").streamed, "hi")
    assert ("evasive" in error.message, len(server.requests)) == (True, 1)


def test_the_detector_sees_only_validated_results(make, server):
    server.script(tool_calls(("get_weather", {})), tool_calls(("get_weather", {"city": "Oslo"})))
    seen = Seen()
    llm = make(detect_soft_failure=seen)
    fails("tool_arguments_invalid", llm.call, "hi", tools=[WEATHER])
    assert [llm.call("hi", tools=[WEATHER])] == seen


@pytest.mark.parametrize(
    "cause", [KeyError("oops"), TimeoutError(), LLMError("server_error", "a judge is down")]
)
def test_a_detector_that_raises_fails_the_call_without_blaming_the_target(make, server, stream, cause):
    server.script(text())
    llm = make(detect_soft_failure=raising(cause))
    assert fails("hook_failed", llm.ask, "hi", stream=stream).__cause__ is cause
    assert (len(server.requests), llm.circuit_status().failures) == (1, {})
