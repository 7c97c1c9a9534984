"""Reading Gemini's replies, streamed and not, and sending their signatures back."""

import json
import random
from itertools import pairwise

import pytest

from tests.support.request_matrix import TOOLS, Weather, sent
from tests.support.server import Response, sse
from vernllm import LLMError, ReasoningDelta, TextDelta, Usage, User, dump_history, load_history
from vernllm.providers import Gemini

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
EVENT_STREAM = {"content-type": "text/event-stream"}


def response(*parts, finish="STOP", **fields):
    candidate = {"content": {"role": "model", "parts": list(parts)}}
    return {"candidates": [candidate | ({"finishReason": finish} if finish else {})], **fields}


def call(city, **fields):
    return {"functionCall": {"name": "get_weather", "args": {"city": city}, **fields}}


@pytest.fixture
def llm(client, server):
    return client(Gemini("gemini-3-flash-preview", base_url=server.url), max_retries=0)


@pytest.fixture
def ask(llm, server):
    def answer_with(reply, stream, **options):
        server.script(sse(reply) if stream else reply)
        return llm.ask("Hi", stream=stream, tools=TOOLS, **options)

    return answer_with


def failure(ask, *args, **options):
    with pytest.raises(LLMError) as raised:
        ask(*args, **options)
    return raised.value


@both_ways
def test_text_reasoning_and_usage(ask, stream):
    counts = {
        "promptTokenCount": 10, "toolUsePromptTokenCount": 2, "cachedContentTokenCount": 4,
        "candidatesTokenCount": 5, "thoughtsTokenCount": 3, "totalTokenCount": 20,
    }  # fmt: skip
    parts = {"text": "Hm.", "thought": True}, {"text": "Rain\u2028"}, {"novel": 1}, {"text": "today."}
    result = ask(response(*parts, usageMetadata=counts, responseId="r1", modelVersion="g-001"), stream)
    assert (result.content, result.reasoning, result.finish_reason) == ("Rain\u2028today.", "Hm.", "stop")
    usage = result.usage
    assert (usage.input_tokens, usage.output_tokens, usage.total_tokens) == (12, 8, 20)
    assert (usage.reasoning_tokens, usage.cache_read_tokens) == (3, 4)
    assert (result.meta.response_id, result.meta.response_model) == ("r1", "g-001")


@both_ways
def test_calls_without_ids_or_arguments(ask, stream):
    bare = {"functionCall": {"name": "get_time"}}, {"functionCall": {"name": "get_time", "args": None}}
    result = ask(response(call("Oslo"), call("Rome"), *bare), stream)
    assert [c.arguments for c in result.tool_calls] == [Weather("Oslo"), Weather("Rome"), {}, {}]
    assert len({c.id for c in result.tool_calls}) == 4
    assert result.finish_reason == "tool_calls"


@both_ways
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (response({"text": "Part"}, finish="SAFETY"), "content_filtered"),
        ({"candidates": [{"finishReason": "RECITATION"}]}, "content_filtered"),
        ({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "content_filtered"),
        (response(call("Oslo"), finish="MAX_TOKENS"), "output_truncated"),
        (response({"text": "Part"}, finish="CONTINUATION"), "output_truncated"),
        (response(call("Oslo"), finish="MALFORMED_FUNCTION_CALL"), "malformed_response"),
        (response(call("Oslo", willContinue=True)), "malformed_response"),
        ({"candidates": [{"content": {"role": "model"}, "finishReason": "STOP"}]}, "empty_response"),
        (response({"text": "Hm.", "thought": True}), "empty_response"),
        ({"error": {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}}, "server_error"),
    ],
)
def test_failures_keep_their_usage(ask, stream, reply, code):
    error = failure(ask, reply | {"usageMetadata": {"promptTokenCount": 9, "totalTokenCount": 9}}, stream)
    assert (error.code, error.usage.input_tokens, error.usage.output_tokens) == (code, 9, 0)


@pytest.mark.parametrize("body", [{}, [], {"choices": []}, {"candidates": "none"}, "<html>"])
def test_a_body_of_another_format_is_malformed(ask, body):
    assert failure(ask, body, False).code == "malformed_response"


def test_a_failed_generation_keeps_the_output_out_of_the_message(ask):
    reply = {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "call(private)"}]}
    error = failure(ask, reply, False)
    assert "private" not in str(error)
    assert error.raw_output == "call(private)"


def test_repeated_keys_in_arguments_are_seen(ask):
    body = json.dumps(response(call("Oslo"))).replace('"Oslo"', '"Oslo", "city": "Rome"')
    assert failure(ask, body, False).code == "tool_arguments_parse_failed"


def test_only_the_first_candidate_counts(llm, server):
    other = {"candidates": [{"index": 1, "content": {"parts": [{"text": "B"}]}, "finishReason": "SAFETY"}]}
    server.script(sse(other, response({"text": "A"})))
    assert llm.streamed("Hi").content == "A"


SIGNED = [
    {"text": "Hm.", "thought": True, "thoughtSignature": "c2lnMQ=="},
    {"executableCode": {"language": "PYTHON", "code": "1"}, "thoughtSignature": "c2lnMg=="},
    {"codeExecutionResult": {"outcome": "OUTCOME_OK"}},
    {"text": "Let me "},
    {"text": "look.", "thoughtSignature": "c2lnMw=="},
    call("Tromsø", id="a") | {"thoughtSignature": "c2lnNA=="},
    call("Rome", id="b"),
    {"text": "", "thoughtSignature": "c2lnNQ=="},
]


@both_ways
@pytest.mark.parametrize("vertex", [False, True])
def test_a_turn_goes_back_as_it_came_to_its_own_service_alone(client, server, stream, vertex):
    own, other = (client(Gemini("gemini-3", base_url=server.url, vertex=v)) for v in (vertex, not vertex))
    events = [*(response(part, finish=None) for part in SIGNED), response()]
    server.script(sse(*events) if stream else response(*SIGNED))
    result = own.ask("Hi", tools=TOOLS, stream=stream)
    history = load_history(dump_history([User("Hi"), result, *(c.result("Rain") for c in result.tool_calls)]))

    _, turn, results = sent(own, server, {"history": history, "tools": TOOLS}).json["contents"]
    assert turn == {"role": "model", "parts": SIGNED}
    assert [part["functionResponse"]["id"] for part in results["parts"]] == ["a", "b"]

    parts = sent(other, server, {"history": history, "tools": TOOLS}).json["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == [
        None,
        "skip_thought_signature_validator",
        None,
    ]


EVENTS = [
    response({"text": "Hm…", "thought": True}, finish=None, usageMetadata={"promptTokenCount": 7}),
    response({"text": "Snø "}, finish=None, usageMetadata={"candidatesTokenCount": 1}),
    response({"text": "☃"}, call("Oslo", id="a"), finish="FINISH_REASON_UNSPECIFIED"),
    response({"text": ""}, usageMetadata={"candidatesTokenCount": 4}),
]
STREAM = b"".join(b"data: %b\r\n\r\n" % json.dumps(e, ensure_ascii=False).encode() for e in EVENTS)


def test_a_stream_split_anywhere_gives_one_result(llm, server):
    for seed in range(10):
        cuts = [0, *sorted(random.Random(seed).sample(range(len(STREAM)), 60)), None]
        server.script(Response((STREAM[a:b] for a, b in pairwise(cuts)), headers=EVENT_STREAM))
        chunks = []
        result = llm.streamed("Hi", tools=TOOLS, chunks=chunks)
        assert chunks[:3] == [ReasoningDelta("Hm…"), TextDelta("Snø "), TextDelta("☃")]
        assert (result.content, result.tool_calls[0].arguments) == ("Snø ☃", Weather("Oslo"))
        assert (result.usage.input_tokens, result.usage.output_tokens) == (7, 4)


def test_a_stream_cut_before_its_finish_is_incomplete(client, server):
    llm = client(Gemini("gemini-3", base_url=server.url), max_retries=0, circuit_breaker=None)
    ends = [n for n in range(len(STREAM) - 4) if STREAM[n] == ord("\r")]
    for size in [*range(0, len(STREAM) - 4, 23), *ends]:
        server.script(Response(iter([STREAM[:size]]), headers=EVENT_STREAM))
        assert failure(llm.streamed, "Hi", tools=TOOLS).code == "stream_incomplete"


@pytest.mark.parametrize("wrap", [lambda error: error, lambda error: [error]])
def test_an_error_as_bare_json_in_a_stream(llm, server, wrap):
    error = {"error": {"code": 429, "message": "Slow down.", "status": "RESOURCE_EXHAUSTED"}}
    first = STREAM[: STREAM.index(b"\r\n\r\n") + 4]
    server.script(Response(iter([first, json.dumps(wrap(error), indent=2).encode()]), headers=EVENT_STREAM))
    raised = failure(llm.streamed, "Hi")
    assert (raised.code, raised.status) == ("provider_rate_limited", 429)
    assert "Slow down." in raised.message


def test_a_negative_detail_count_is_unknown(client, server):
    counts = {
        "promptTokenCount": 9,
        "candidatesTokenCount": 2,
        "cachedContentTokenCount": -1,
    }
    candidate = {"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}
    server.script({"candidates": [candidate], "usageMetadata": counts})
    assert client(Gemini("m", api_key="dummy-key", base_url=server.url)).call("q").usage == Usage(9, 2, 11)
