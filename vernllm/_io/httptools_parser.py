"""HTTP by llhttp, through the `httptools` extra. Imported only when asked for."""

from __future__ import annotations

import httpcore
import httptools

from vernllm._io.connection import RawHeaders
from vernllm._io.wire import Wire

# httpcore's limit on a head; here it also bounds trailers and chunk extensions.
_LONGEST_FRAMING = 100 * 1024


class _Message:
    """Collects the callbacks for one response."""

    def __init__(self) -> None:
        self.parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: RawHeaders = []
        self.pieces: list[bytes] = []
        self.ended = False
        self.reusable = False

    def on_message_begin(self) -> None:
        if self.ended:
            raise ValueError("stray bytes follow the response")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value.rstrip()))

    def on_headers_complete(self) -> None:
        if self.parser is not None and (status := self.parser.get_status_code()) >= 200:
            self.status, self.reusable = status, self.parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.ended = self.status > 0


class HttptoolsParser:
    def __init__(self, wire: Wire, origin: httpcore.Origin) -> None:
        self._wire = wire
        self._message: _Message
        self._framing = 0
        self._failure: str | None = None

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, method: bytes = b"POST"
    ) -> tuple[int, RawHeaders]:
        head = b"\r\n".join([b"%b %b HTTP/1.1" % (method, url.target), *map(b": ".join, headers), b"\r\n"])
        if not head.count(b"\n") == head.count(b"\r") == len(headers) + 2:
            raise httpcore.LocalProtocolError("a header holds a line break")
        self._wire.unsent += head, body
        message = self._message = _Message()
        self._framing = 0
        while not message.status:
            await self._receive()
        return message.status, message.headers

    async def read(self) -> bytes:
        message = self._message
        while not (message.pieces or message.ended):
            await self._receive()
        body = b"".join(message.pieces)
        message.pieces.clear()
        self._framing = 0
        return body

    async def _receive(self) -> None:
        """A failure is raised only once what came before it has been read."""
        message = self._message
        if self._failure is not None or message.parser is None:
            raise httpcore.RemoteProtocolError(self._failure)
        if self._framing > _LONGEST_FRAMING:
            raise httpcore.RemoteProtocolError("the response's head or framing is too long")
        data = await self._wire.receive()
        self._framing += len(data)
        if not data:
            framed = any(
                name.lower() in (b"content-length", b"transfer-encoding") for name, _ in message.headers
            )
            message.ended, self._failure = (
                message.status > 0 and not framed,
                "the server closed the connection early",
            )
            return
        try:
            message.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._failure = f"the response is not valid HTTP: {error}"

    async def finish(self) -> bool:
        if (message := getattr(self, "_message", None)) is None:
            return False
        message.parser = None  # It refers back to the message.
        return bool(message.ended and message.reusable and not message.pieces and self._failure is None)
