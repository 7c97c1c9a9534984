"""However a stream's bytes are split, cut or spelled, it gives the whole answer or an error."""

import itertools
import random
import re

import httpx
import pytest

from tests.faults.outcomes import CALLS, TEXT, ask, outcome, text_or_calls, whole
from tests.faults.peers import CHUNKED, LAST_CHUNK, chunk, chunked, one_by_one, payload
from tests.support.protocols import CHAT, SSE_PROTOCOLS, every_protocol

every_sse_protocol = pytest.mark.parametrize("protocol", SSE_PROTOCOLS, ids=repr)


class Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A socket joins pieces as it likes. A transport hands each to the decoder exactly as it is."""

    pieces = ()

    def __iter__(self):
        return iter(self.pieces)

    async def __aiter__(self):
        for piece in self.pieces:
            yield piece


@pytest.fixture
def read(connect):
    """Gives the outcome and the chunks of a stream that arrives in the given pieces."""
    body = Pieces()
    llm = connect(transport=httpx.MockTransport(lambda request: httpx.Response(200, stream=body)))

    def read_pieces(pieces):
        body.pieces, seen = pieces, []
        return outcome(llm, True, chunks=seen), seen

    return read_pieces


def splits(data, count):
    pick = random.Random(7)
    for _ in range(count):
        cuts = [0, *sorted(pick.sample(range(len(data)), pick.choice([1, 2, 5, 40]))), len(data)]
        yield [data[start:end] for start, end in itertools.pairwise(cuts)]


@every_protocol
@text_or_calls
def test_any_split_gives_the_same_result_and_chunks(read, protocol, parts):
    data = payload(protocol, True, *parts)
    result, seen = expected = read([data])
    assert result == whole(parts)
    assert "".join(piece.text for piece in seen if hasattr(piece, "text")) == result[0]
    assert seen[-1].usage.total_tokens == 15
    for pieces in one_by_one(data), *splits(data, 30):
        assert read(pieces) == expected, pieces


@every_protocol
def test_any_split_gives_the_same_chunks_before_an_error(read, protocol):
    data = b"".join([*protocol.frames(*TEXT)[:3], protocol.frame(protocol.error_event("gone"))])
    code, seen = expected = read([data])
    assert (code, seen[0].text) == ("server_error", TEXT[0])
    for pieces in one_by_one(data), *splits(data, 10):
        assert read(pieces) == expected, pieces


@every_protocol
def test_a_split_between_packets_gives_the_same_result_and_chunks(connect, raw, protocol, parser):
    llm, parts, found = connect(), (*TEXT, *CALLS), []
    data = payload(protocol, True, *parts)
    for pieces in [data], *splits(data, 5):
        raw.script(
            lambda peer, pieces=pieces: peer.send(CHUNKED, *map(chunk, filter(None, pieces)), LAST_CHUNK)
        )
        found.append([])
        assert outcome(llm, True, chunks=found[-1]) == whole(parts)
        assert found[-1] == found[0]


@every_protocol
@text_or_calls
def test_a_cut_is_an_error_or_the_whole_answer(read, protocol, parts):
    frames = protocol.frames(*parts)
    data, edges = b"".join(frames), list(itertools.accumulate(map(len, frames)))
    near_edges = {edge + step for edge in [0, *edges] for step in (-3, -2, -1, 0, 1, 6, 13)}
    cuts = sorted(near_edges.union(random.Random(7).sample(range(len(data)), 40)))
    found = [read([data[:cut]])[0] for cut in cuts if 0 <= cut <= len(data)]
    assert [key for key, _ in itertools.groupby(found)] == ["stream_incomplete", whole(parts)]


@pytest.mark.parametrize("protocol", [p for p in SSE_PROTOCOLS if p is not CHAT], ids=repr)
def test_done_from_a_proxy_does_not_make_a_broken_stream_whole(read, protocol):
    assert read([*protocol.frames(*TEXT)[:3], b"data: [DONE]\n\n"])[0] == "stream_incomplete"


SPELLINGS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "mixed line ends": lambda data: data.replace(b"\n\n", b"\r\n\r"),
    "no space": lambda data: data.replace(b"data: {", b"data:{"),
    "more spaces": lambda data: data.replace(b"data: {", b"data:   {").replace(b"\n\n", b" \n\n"),
    "several data lines": lambda data: data.replace(b',"', b',\ndata: "'),
    "several data lines with CRLF": lambda data: data.replace(b',"', b',\ndata: "').replace(b"\n", b"\r\n"),
    "comments": lambda data: b":\n\n" + data.replace(b"\n\n", b"\n: data: {\n\n: ping\n\n"),
    "other fields": lambda data: data.replace(b"\n\n", b"\nid: 7\nretry: 10\nx-trace: 1\n\n"),
    "empty events": lambda data: data.replace(b"\n\n", b"\n\n\n\ndata:\n\ndata\n\ndata:  \n\n"),
    "byte order mark": lambda data: b"\xef\xbb\xbf" + data,
    "no last blank line": lambda data: data.rstrip(),
    "a closing [DONE]": lambda data: data + b"data: [DONE]\n\ndata: not JSON\n\n",
}


@every_sse_protocol
def test_every_spelling_of_server_sent_events_reads_the_same(read, protocol):
    data = payload(protocol, True, TEXT[1], CALLS[0])
    expected = read([data])
    for name, spelled in SPELLINGS.items():
        for pieces in [spelled(data)], re.split(rb"(?<=[\r\xef])", spelled(data)), *splits(spelled(data), 1):
            assert read(pieces) == expected, name


@every_sse_protocol
def test_bad_utf8_or_json_in_an_event_is_an_invalid_frame(connect, raw, protocol):
    llm, data = connect(), payload(protocol, True, "one", "two", "three")
    for damage in b'"tw\xff"', b'"\xc3"', b'"\xed\xa0\x80"', b'"\\ud800"', b'"two', b"two", b'"t"}}}}}}}':
        raw.script(chunked([data.replace(b'"two"', damage, 1)]))
        assert outcome(llm, True) == "stream_frame_invalid", damage


@every_protocol
def test_a_whole_reply_to_a_stream_request_is_read(connect, raw, protocol):
    raw.script(chunked([protocol.body("Hello")]))
    seen = []
    assert ask(connect(), True, chunks=seen).content == seen[0].text == "Hello"
