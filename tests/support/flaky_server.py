"""python -m tests.support.flaky_server SEED

A loopback server for all five protocols that answers each job in its own words, and spoils one reply in five.
It prints its address, then its counts for each line that it reads, and ends with its standard input.
"""

import asyncio
import gzip
import json
import random
import re
import sys
from collections import Counter

import httptools

from tests.support.protocols import PROTOCOLS, Call, encode
from tests.support.server import Received

FAULT_SHARE = 0.2
LARGEST_REPLY = 100_000
JOB = re.compile(r"job-\w+-(?:text|tools|schema)")
# What a spoilt reply says, so that it cannot be taken for the right one.
_SPOILT = json.dumps({"job": "spoilt"})


def answer_to(job):
    """The parts of the right reply."""
    document = json.dumps({"job": job})
    if job.endswith("tools"):
        return [Call("record", document), Call("record", document)]
    return [document[:9], document[9:]] if job.endswith("schema") else ["Här är ", job, " ☔"]


class Turn:
    """One request, and the ways to answer it."""

    def __init__(self, request, transport, rng):
        self.protocol = PROTOCOLS[int(request.path.split("/")[1])]
        self.streamed = self.protocol.wants_stream(request)
        self.job = JOB.search(request.body.decode())[0]
        self.transport, self.rng = transport, rng

    def pieces(self, *parts):
        return self.protocol.frames(*parts) if self.streamed else [self.protocol.body(*parts)]

    def right(self):
        return self.pieces(*answer_to(self.job))

    def http(self, pieces, status=200, extra=""):
        """A response, as a write for each piece."""
        streamed = self.streamed and status == 200
        kind = self.protocol.stream_type if streamed else "application/json"
        head = f"HTTP/1.1 {status} -\r\nx-request-id: {self.job}\r\ncontent-type: {kind}\r\n{extra}"
        if not streamed:
            body = b"".join(pieces)
            return [f"{head}content-length: {len(body)}\r\n\r\n".encode(), body]
        chunks = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece]
        return [f"{head}transfer-encoding: chunked\r\n\r\n".encode(), *chunks, b"0\r\n\r\n"]

    def send(self, writes, then=None, pause=None):
        """Writes in two goes, a moment apart, or with `pause` after every write."""
        if pause is None:
            middle = self.rng.randint(0, len(writes))
            writes, pause = [b"".join(writes[:middle]), b"".join(writes[middle:])], self.rng.uniform(0, 0.02)
        if self.transport.is_closing():
            return
        self.transport.write(writes[0])
        if writes[1:]:
            asyncio.get_running_loop().call_later(pause, self.send, writes[1:], then, pause)
        elif then:
            then()

    def reply(self, *parts):
        self.send(self.http(self.pieces(*parts)))

    def fail(self, status, extra=""):
        self.send(self.http([encode(self.protocol.error_value(f"{self.job} failed"))], status, extra))

    def cut(self, then=None):
        whole = b"".join(self.http(self.right()))
        self.send([whole[: self.rng.randrange(len(whole))]], then)

    def end_early(self):
        whole = b"".join(self.right())
        self.send(self.http([whole[: self.rng.randrange(len(whole))]]))

    def error_in_200(self):
        protocol, message = self.protocol, f"{self.job} failed"
        event = [*self.right()[:2], protocol.frame(protocol.error_event(message))]
        self.send(self.http(event if self.streamed else [encode(protocol.error_value(message))]))

    def drip(self):
        head, *rest = self.http(self.right())
        self.send([head, *(bytes([byte]) for byte in b"".join(rest))], pause=0.25)

    def answer_twice(self):
        """The second response must not be taken for the answer to the next request on this connection."""
        self.transport.write(b"".join(self.http(self.right()) + self.http(self.pieces(_SPOILT))))


FAULTS = {
    "400": lambda turn: turn.fail(400),
    "429": lambda turn: turn.fail(429, "retry-after-ms: 5\r\n"),
    "500": lambda turn: turn.fail(500),
    "503, closing": lambda turn: turn.fail(503, "connection: close\r\n"),
    "redirect": lambda turn: turn.fail(307, "location: /elsewhere\r\n"),
    "no response": lambda turn: turn.transport.close(),
    "not HTTP": lambda turn: turn.send([b"220 ready\r\n\r\n"]),
    "closed midway": lambda turn: turn.cut(turn.transport.close),
    "closed afterwards": lambda turn: turn.send(turn.http(turn.right()), turn.transport.close),
    "silent midway": Turn.cut,
    "dripped": Turn.drip,
    "ended early": Turn.end_early,
    "answered twice": Turn.answer_twice,
    "error in a 200": Turn.error_in_200,
    "HTML in a 200": lambda turn: turn.send(turn.http([b"<html>Sign in</html>"])),
    "damaged gzip": lambda turn: turn.send(
        turn.http([gzip.compress(b"".join(turn.right()))[:40], bytes(40)], extra="content-encoding: gzip\r\n")
    ),
    "too large": lambda turn: turn.reply("x" * LARGEST_REPLY),
    "empty": Turn.reply,
    "arguments not JSON": lambda turn: turn.reply(Call("record", _SPOILT[:-2])),
    "arguments off the schema": lambda turn: turn.reply(Call("record", '{"job": 1}')),
    "unknown tool": lambda turn: turn.reply(Call("erase", _SPOILT)),
    "repeated id": lambda turn: turn.reply(Call("record", _SPOILT, "a"), Call("record", _SPOILT, "a")),
}


class Connection(asyncio.Protocol):
    def __init__(self, rng, counts):
        self._rng, self._counts = rng, counts
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._url = self._body = b""

    def on_url(self, url):
        self._url += url

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        turn = Turn(Received(self._url.decode(), {}, self._body, 0, None), self._transport, self._rng)
        self._counts["requests"] += 1
        if self._rng.random() < FAULT_SHARE:
            self._counts["faults"] += 1
            self._rng.choice(list(FAULTS.values()))(turn)
        else:
            turn.reply(*answer_to(turn.job))


async def serve(seed):
    rng, counts, loop = random.Random(seed), Counter(requests=0, faults=0), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(rng, counts), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(counts), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
