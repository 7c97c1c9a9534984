"""A broken reply is a precise error, never a success."""

import copy
import random

import msgspec
import pytest

from tests.faults.outcomes import CALLS, TEXT, ask, failure, outcome, text_or_calls, whole
from tests.faults.peers import Peer, answer, chunked, head, payload, sized, then
from tests.support.asking import both_ways
from tests.support.protocols import encode, every_protocol
from vernllm import Price, RateLimit

pytestmark = every_protocol


@both_ways
@pytest.mark.parametrize("ending", [Peer.close, Peer.reset], ids=["closed", "reset"])
def test_a_connection_lost_at_any_point_never_gives_a_shorter_answer(
    connect, raw, protocol, parser, stream, ending
):
    parts, llm, pick = (TEXT[0], *CALLS), connect(), random.Random(7)
    body = payload(protocol, stream, *parts)
    for response in sized(body), chunked([body[:99], body[99:]]), head() + body:
        head_size = response.index(b"\r\n\r\n") + 4
        for cut in 0, 5, head_size - 1, head_size, len(response) - 1, *pick.sample(range(len(response)), 4):
            raw.script(then(response[:cut], ending))
            allowed = ["connection_failed"]
            if cut >= head_size and stream:
                allowed += ["stream_incomplete", whole(parts)]
            elif cut >= head_size and response.startswith(head()):
                allowed += ["malformed_response"]
            assert outcome(llm, stream) in allowed, response[:cut]


@both_ways
def test_a_lost_connection_is_retried(connect, raw, protocol, stream):
    raw.script(Peer.reset, then(head("content-length: 99"), Peer.close), answer(protocol, "ok"))
    result = ask(connect(max_retries=2, base_delay=0.001), stream)
    assert (result.content, result.meta.attempts) == ("ok", 3)


@both_ways
def test_a_200_that_is_not_a_reply_is_an_error(connect, raw, protocol, stream):
    llm = connect()
    page = b"<!DOCTYPE html>\n<html><body>\n\n<h1>Sign in to the network</h1></body></html>\n"
    for body in page, b"", b"OK", b"{}", b"[]", b"null", b'"Hi"', b"1", b"\xff\xfe\x00" * 9, b'{"ok":true}':
        raw.script(sized(body, "content-type: text/html"))
        error = failure(llm, stream)
        assert error.code in (
            "malformed_response",
            *("stream_incomplete", "stream_frame_invalid") * stream,
        ), body
        assert error.retryable


@both_ways
def test_an_error_inside_a_200_is_reported(connect, raw, protocol, stream):
    raw.script(sized(encode(protocol.error_value("the upstream fell over"))))
    error = failure(connect(), stream)
    assert error.code == "server_error"
    assert "the upstream fell over" in error.message


def test_an_error_after_any_event_but_the_last_ones_is_reported(connect, raw, protocol):
    llm, frames = connect(), protocol.frames(*TEXT)
    for count in range(len(frames)):
        raw.script(chunked([*frames[:count], protocol.frame(protocol.error_event("gone")), *frames[count:]]))
        assert outcome(llm, True) == "server_error", count


@both_ways
def test_a_redirect_is_not_followed(connect, raw, raw_server, protocol, parser, stream):
    elsewhere, llm = raw_server(answer(protocol, "ok")), connect(max_retries=2)
    for status in 301, 302, 303, 307, 308:
        raw.script(sized(protocol.body("ok"), f"location: {elsewhere.url}/", status=f"{status} Moved"))
        error = failure(llm, stream)
        assert (error.code, error.status, len(error.attempts)) == ("bad_request", status, 1)
    assert not elsewhere.peers


@both_ways
def test_a_status_is_reported_whatever_its_body(connect, raw, protocol, stream):
    llm, status = connect(), "401 Unauthorized"
    for step in (
        sized(b"<html>No</html>", status=status),
        sized(b"\xff\xfe", status=status),
        sized(b"[" * 100_000, status=status),
        sized(b"not gzip", "content-encoding: gzip", status=status),
        sized(b"\x0b\x01", "content-encoding: br", status=status),
        then(head("content-length: 999999999999", status=status) + b'{"err', Peer.close),
    ):
        raw.script(step)
        assert outcome(llm, stream) == "authentication"


def places(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (*path, key), member
        yield from places(member, (*path, key))


def with_value_at(value, path, other):
    if not path:
        return other
    changed = copy.copy(value)
    changed[path[0]] = with_value_at(value[path[0]], path[1:], other)
    return changed


@both_ways
@text_or_calls
def test_a_field_of_the_wrong_type_is_an_error_or_changes_nothing(connect, raw, protocol, stream, parts):
    parts, pick = (parts[0], parts[-1]), random.Random(7)
    llm = connect(price=Price(1, 2))
    valid = protocol.events(*parts) if stream else protocol.value(*parts)
    for path, original in places(valid):
        if original is None or (stream and len(path) == 1):
            continue
        kind = dict if isinstance(original, msgspec.Raw) else type(original)
        others = [other for other in (7, 1.5, True, "x", ["x"], {"x": 1}) if type(other) is not kind]
        for other in pick.sample(others, 1 if stream else 3):
            changed = with_value_at(valid, path, other)
            raw.script(chunked(map(protocol.frame, changed)) if stream else sized(encode(changed)))
            found = outcome(llm, stream)
            assert found != "unknown", (path, other)
            assert isinstance(found, str) or found == whole(parts), (path, other)


@both_ways
@pytest.mark.parametrize("count", [-5, 10**400], ids=["negative", "beyond-floats"])
def test_an_absurd_token_count_is_a_broken_reply(connect, raw, protocol, stream, count):
    raw.script(sized(payload(protocol, stream, "ok", usage=(count, count))), answer(protocol, "ok"))
    llm = connect(price=Price(1, 2), rate_limit=RateLimit(tokens_per_minute=10**6))
    assert outcome(llm, stream) == ("stream_frame_invalid" if stream else "malformed_response")
    assert ask(llm, stream).usage.total_tokens == 15
