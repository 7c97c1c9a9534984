"""What a model writes is checked strictly, and what a caller writes stays text."""

from urllib.parse import unquote

import msgspec
import pytest

from tests.faults.outcomes import ask, failure, outcome
from tests.faults.peers import answer, sized
from tests.support.asking import both_ways
from tests.support.protocols import BEDROCK, CHAT, GEMINI, RESPONSES, Call, every_protocol
from vernllm import LLMError, define_tool, json_schema
from vernllm.providers import Auth


class Payment(msgspec.Struct):
    amount: float = 0
    note: str = ""


TYPED = define_tool("pay", Payment)
RAW = define_tool("pay", {"type": "object", "properties": {"amount": {"type": "number"}}})

NOT_STRICT_JSON = (
    '{"amount":NaN}',
    '{"amount":-Infinity}',
    '{"amount":1e999}',
    '{"amount":%s}' % ("9" * 5000),
    '{"note":"\\ud800"}',
    '{"note":"\\udc00\\ud800"}',
    '{"amount":1,"amount":1000}',
    '{"amount":1,"\\u0061mount":1000}',
    '{"other":{"a":1,"a":2}}',
    '{"amount":1,}',
    '{"amount":1}{"amount":2}',
    "{'amount':1}",
)


@every_protocol
@both_ways
def test_arguments_that_are_not_strict_json_are_refused(connect, raw, protocol, stream):
    # Where arguments are not in a string, they can break the JSON around them.
    in_a_string = protocol in (CHAT, RESPONSES) or (stream and protocol is not GEMINI)
    allowed = [
        "tool_arguments_parse_failed",
        *["malformed_response", "stream_frame_invalid"] * (not in_a_string),
    ]
    llm = connect()
    for arguments in NOT_STRICT_JSON:
        raw.script(answer(protocol, Call("pay", arguments)))
        for tool in TYPED, RAW:
            assert outcome(llm, stream, tools=[tool]) in allowed, arguments


@every_protocol
@both_ways
def test_arguments_that_are_not_an_object_are_refused(connect, raw, protocol, stream):
    llm = connect()
    for arguments in "[]", '[{"amount":1}]', "7", "true", '"pay"':
        raw.script(answer(protocol, Call("pay", arguments)))
        assert outcome(llm, stream, tools=[RAW]) == "tool_arguments_invalid", arguments


def test_a_whole_number_beyond_floats_does_not_become_infinity(connect, raw):
    raw.script(answer(CHAT, Call("pay", '{"amount":%s}' % ("9" * 400))))
    assert outcome(connect(), tools=[TYPED]) in ("tool_arguments_invalid", "tool_arguments_parse_failed")


def test_an_answer_that_is_not_strict_json_is_refused(connect, raw):
    llm = connect()
    for text in NOT_STRICT_JSON:
        raw.script(answer(CHAT, text))
        assert outcome(llm, tools=None, schema=Payment) == "invalid_json", text


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema", "$id"])
def test_a_remote_schema_is_never_fetched(connect, raw, raw_server, keyword):
    remote, llm = raw_server(sized(b"{}")), connect()
    schema = {"type": "object", "properties": {"amount": {"$ref": "s#/amount", keyword: f"{remote.url}/s"}}}
    raw.script(answer(CHAT, Call("pay", '{"amount":1}')))
    with pytest.raises(LLMError) as for_tool:
        ask(llm, tools=[define_tool("pay", schema)])
    with pytest.raises(LLMError) as for_answer:
        ask(llm, tools=None, schema=json_schema(schema))
    assert (for_tool.value.code, for_answer.value.code, remote.peers) == (
        "invalid_request",
        "invalid_request",
        [],
    )


@every_protocol
@both_ways
def test_a_model_s_name_cannot_change_the_path_or_add_a_header(connect, raw, protocol, parser, stream):
    llm = connect()
    raw.script(answer(protocol, "ok"))
    ask(llm, stream, model="MODEL")
    plain = raw.requests[0]
    before, _, after = plain.path.partition("MODEL")
    for name in (
        "../../admin",
        "..",
        "a?key=1",
        "a#b",
        "a;b",
        "%2e%2e",
        "a\\..\\b",
        "a HTTP/1.1\r\nx-evil: 1",
        "\u00e5:x",
    ):
        if outcome(llm, stream, model=name) == "invalid_request":
            continue
        sent = raw.requests[-1]
        assert sent.headers.keys() == plain.headers.keys()
        if protocol in (GEMINI, BEDROCK):
            segment = sent.path.removeprefix(before).removesuffix(after)
            assert (sent.path, unquote(segment)) == (before + segment + after, name)
            # Gemini's resource names have slashes, so there a name may go deeper, but never up or out.
            assert not set(segment) & set("\\?#;: " + "/" * (protocol is BEDROCK)), name
            assert all(step.strip(".") for step in segment.split("/")), name
        else:
            assert (sent.path, sent.json["model"]) == (plain.path, name)


@pytest.mark.parametrize("name", ["a/b", "a\r\nb", "a\n", "", "a b", "\u00e5", "x" * 65])
def test_a_tool_s_name_is_plain(name):
    with pytest.raises(LLMError, match="invalid_request"):
        define_tool(name, Payment)


@pytest.mark.parametrize(
    "headers",
    [
        {"x-a": "1\r\nx-evil: 1"},
        {"x-a": "1\nx-evil: 1"},
        {"x-a": "1\x002"},
        {"x-a": "\ud800"},
        {"x-a: 1\r\nx-evil": "1"},
        {"x-a\n": "1"},
        {"Content-Length": "0"},
        {"transfer-encoding": "chunked"},
    ],
    ids=ascii,
)
def test_a_header_cannot_add_another_or_change_the_framing(connect, raw, headers):
    with pytest.raises(LLMError, match="invalid_request"):
        CHAT.provider(raw.url, headers=headers)
    assert (outcome(connect(), extra_headers=headers), raw.peers) == ("invalid_request", [])


@every_protocol
def test_a_key_cannot_add_a_header(connect, raw, protocol):
    key = "sk-0123456789\r\nx-evil: 1"
    with pytest.raises(LLMError, match="invalid_request"):
        protocol.provider(raw.url, api_key=key)
    error = failure(connect(protocol.provider(raw.url, api_key=lambda: key)))
    assert (error.code, "0123456789" in repr(error), raw.peers) == ("invalid_request", False, [])


def test_a_custom_auth_cannot_add_a_header(connect, raw, parser):
    class Careless(Auth):
        def fetch(self, request):
            return {"x-token": "sk-0123456789\r\nx-evil: 1"}

    provider = CHAT.provider(raw.url)
    provider.auth = Careless()
    error = failure(connect(provider))
    assert (error.code, error.__context__, raw.requests) == ("invalid_request", None, [])
