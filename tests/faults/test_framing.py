"""HTTP's variations give the same result on both parsers, and its violations an error."""

import gzip
import itertools
import zlib

import pytest

from tests.faults.outcomes import ask, failure, outcome
from tests.faults.peers import (
    CHUNKED,
    LAST_CHUNK,
    Peer,
    answer,
    chunk,
    chunked,
    chunks,
    head,
    one_by_one,
    payload,
    sized,
    then,
)
from tests.support.asking import both_ways
from tests.support.protocols import CHAT

pytestmark = pytest.mark.usefixtures("parser")

GZIP = "content-encoding: gzip"
HELLO = ("Hello", [])
LARGE_REQUEST = {"system_prompt": "x" * 12_000_000}

VARIATIONS = {
    "interim heads": lambda body: (
        head(status="100 Continue")
        + head("content-length: 0", "link: </a>", status="103 Hints")
        + sized(body)
    ),
    "HTTP/1.0": lambda body: then(sized(body, version="1.0"), Peer.close),
    "close-delimited HTTP/1.0": lambda body: then(head(version="1.0") + body, Peer.close),
    "close-delimited": lambda body: then(head("connection: close") + body, Peer.close),
    "no reason phrase": lambda body: sized(body, status="200"),
    "201": lambda body: sized(body, status="201 Created"),
    "odd headers": lambda body: sized(body, "X-Empty:", "X-Name:\tJ\u00f8rn  ", "x-long: " + "x" * 50_000),
    "a chunk for each byte": lambda body: chunked(one_by_one(body)),
    "a packet for each byte": lambda body: lambda peer: peer.send(*one_by_one(chunked([body]))),
    "extensions": lambda body: CHUNKED + b"%X;a=b\r\n%b\r\n" % (len(body), body) + LAST_CHUNK,
    "trailers": lambda body: CHUNKED + chunk(body) + b"0\r\nx-checksum: 1\r\n\r\n",
    "identity": lambda body: sized(body, "content-encoding: identity"),
    "gzip": lambda body: sized(gzip.compress(body), "Content-Encoding: GZIP"),
    "gzip by the byte": lambda body: chunked(one_by_one(gzip.compress(body)), GZIP),
    "gzip members": lambda body: sized(b"".join(map(gzip.compress, (body[:9], b"", body[9:]))), GZIP),
    "deflate": lambda body: sized(zlib.compress(body), "content-encoding: deflate"),
}


@both_ways
def test_variations_give_the_same_result(connect, raw, stream):
    for name, framed in VARIATIONS.items():
        raw.script(framed(payload(CHAT, stream, "Hello")))
        assert outcome(connect(), stream) == HELLO, name


@both_ways
def test_a_large_reply_arrives_whole(connect, raw_server, tls, stream):
    text = "".join(map(str, range(200_000)))
    body, server = payload(CHAT, stream, text), raw_server(tls=tls)
    llm = connect(server.url)
    for step in sized(body), sized(gzip.compress(body, 1), GZIP), then(head() + body, Peer.close):
        server.script(step)
        assert ask(llm, stream).content == text


def test_violations_are_connection_failures(connect, raw):
    body, llm = CHAT.body("Hello"), connect()
    for response in (
        body + b"\r\n\r\n",
        b"\x15\x03\x03\x00\x02\x02\x28",
        sized(body, status="20 OK"),
        sized(body, "no colon"),
        sized(body, "content-length: 1"),
        head("content-length: -1") + body,
        head("content-length: " + "9" * 5000) + body,
        head("connection: upgrade", "upgrade: websocket", status="101 Switching") + sized(body),
        CHUNKED + b"zz\r\n" + body,
        CHUNKED + b"%x\r\n%b\r\n" % (len(body) - 1, body) + LAST_CHUNK,
    ):
        raw.script(response)
        assert outcome(llm) == "connection_failed", response


@pytest.mark.parametrize(
    ("first", "repeated"),
    [
        (b"HTTP/1.1 200 ", b"x"),
        (b"HTTP/1.1 200 OK\r\nx: ", b"x"),
        (b"HTTP/1.1 200 OK\r\n", b"x: y\r\n"),
        (b"", head(status="100 Continue")),
        (CHUNKED + b"1;", b"x"),
        (CHUNKED + b"1\r\n{\r\n0\r\n", b"x: y\r\n"),
    ],
    ids=["status-line", "header", "headers", "interim-heads", "chunk-extension", "trailers"],
)
def test_endless_framing_is_refused(connect, raw, first, repeated):
    raw.script(then(first, lambda peer: peer.drip(itertools.repeat(repeated * 4096), 0)))
    assert outcome(connect()) == "connection_failed"


@both_ways
def test_bad_compression_is_an_error(connect, raw, stream):
    body, llm = payload(CHAT, stream, "Hello"), connect()
    packed = gzip.compress(body, 0)
    for response in (
        sized(body, GZIP),
        sized(packed.replace(b"Hello", b"Jello"), GZIP),
        sized(packed, "content-encoding: br"),
    ):
        raw.script(response)
        assert outcome(llm, stream) == "malformed_response"
    raw.script(sized(packed[:60], GZIP))
    assert outcome(llm, stream) == ("stream_incomplete" if stream else "connection_failed")


def test_a_checksum_that_comes_after_the_end_marker_still_counts(connect, raw):
    packed = gzip.compress(payload(CHAT, True, "Hello"), 0).replace(b"Hello", b"Jello")

    class Reader(list):
        def append(self, item):
            raw.peers[0].send(chunk(packed[-8:]) + LAST_CHUNK)

    raw.script(head("transfer-encoding: chunked", GZIP) + chunks([packed[:-8]]))
    assert outcome(connect(), True, chunks=Reader()) == "malformed_response"


def test_a_204_is_not_a_reply(connect, raw):
    raw.script(head(status="204 No Content"), answer(CHAT, "Hello"))
    llm = connect()
    assert [outcome(llm), outcome(llm)] == ["malformed_response", HELLO]


@pytest.mark.parametrize("ending", [Peer.close, Peer.stall], ids=["hangs-up", "stays"])
def test_a_refusal_that_comes_before_a_large_body_is_read_is_heard(connect, raw_server, tls, ending):
    def refuse(peer):
        peer.drip([sized(b"Too much", status="413 Too Large")], 0.05)
        ending(peer)

    def accept(peer):
        peer.read_body()
        return sized(CHAT.body("Hello"))

    server = raw_server(refuse, accept, tls=tls, reads_body=False)
    llm = connect(server.url)
    assert failure(llm, **LARGE_REQUEST).message == "HTTP 413: Too much"
    assert outcome(llm) == HELLO


def test_an_early_head_does_not_stop_a_large_body(connect, raw_server, tls):
    def step(peer):
        peer.drip([head(status="100 Continue"), CHUNKED], 0.06)
        peer.read_body()
        return chunk(CHAT.body("Hello")) + LAST_CHUNK

    server = raw_server(step, tls=tls, reads_body=False)
    assert outcome(connect(server.url), **LARGE_REQUEST) == HELLO
    assert server.requests[0].json["messages"][0]["content"] == LARGE_REQUEST["system_prompt"]
