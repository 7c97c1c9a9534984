"""One HTTP/1.1 connection, written once over either kind of socket."""

from __future__ import annotations

import ssl
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import httpcore

from vernllm._io.wire import Limits, Wire

RawHeaders: TypeAlias = list[tuple[bytes, bytes]]


class Destination(NamedTuple):
    origin: httpcore.Origin
    tls: ssl.SSLContext | None
    proxy: httpcore.Proxy | None


class Connection(Protocol):
    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, limits: Limits
    ) -> tuple[int, RawHeaders]:
        """Sends a POST, connecting first if need be, and reads the head of the response."""
        ...

    async def read(self) -> bytes:
        """All of the body that has arrived, waiting for some if need be. Nothing marks its end."""
        ...

    async def finish(self) -> bool:
        """Ends the exchange, and tells whether the connection can serve another."""
        ...


class Parser(Protocol):
    """HTTP on a socket that is already connected."""

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, method: bytes = b"POST"
    ) -> tuple[int, RawHeaders]: ...

    async def read(self) -> bytes: ...

    async def finish(self) -> bool: ...


class HttpcoreParser:
    """httpcore exchanges the heads. The body comes straight from its h11 state, all that has arrived at once.

    That state is private to httpcore, hence its narrow range in pyproject.toml. Its public iterator takes
    one HTTP chunk at a time, at twice the cost, and cannot tell of stray bytes behind a response.
    """

    def __init__(self, wire: Wire, origin: httpcore.Origin) -> None:
        self._wire = wire
        self._http = wire.http(origin)
        self._h11 = cast("Any", self._http)._h11_state
        self._response: httpcore.Response | None = None
        self._ended = False
        self._failure: Exception | None = None

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, method: bytes = b"POST"
    ) -> tuple[int, RawHeaders]:
        request, http = httpcore.Request(method, url, content=body), self._http
        request.headers = headers
        self._ended = False
        if isinstance(http, httpcore.HTTP11Connection):
            response = self._response = http.handle_request(request)
        else:
            response = self._response = await http.handle_async_request(request)
        return response.status, response.headers

    async def read(self) -> bytes:
        while not self._ended:
            if self._failure is not None:
                raise httpcore.RemoteProtocolError(self._failure) from self._failure
            if body := self._parsed():
                return body
            if not self._ended and self._failure is None:
                self._h11.receive_data(await self._wire.receive())
        return b""

    def _parsed(self) -> bytes:
        pieces: list[bytes] = []
        next_event = self._h11.next_event
        try:
            # h11 gives an event with data, an event that ends the message, or a class that asks for more.
            while (data := getattr(event := next_event(), "data", None)) is not None:
                pieces.append(data)
            self._ended = getattr(event, "__name__", "") != "NEED_DATA"
        except Exception as error:
            self._failure = error  # Raised once what came before it has been read.
        return b"".join(pieces)

    async def finish(self) -> bool:
        response, self._response = self._response, None
        # Stray bytes would be taken for the answer to the next request.
        if response is None or not self._ended or self._h11.trailing_data[0]:
            return False
        if isinstance(self._http, httpcore.HTTP11Connection):
            response.close()
        else:
            await response.aclose()
        return self._http.is_idle()


class ParserKind(Protocol):
    def __call__(self, wire: Wire, origin: httpcore.Origin) -> Parser: ...


class SocketConnection:
    """Reaches the origin, directly or through a proxy, and then speaks HTTP to it."""

    def __init__(self, wire: Wire, destination: Destination, parser_kind: ParserKind) -> None:
        self.wire = wire
        self._destination = destination
        self._connected = False
        origin, tls, proxy = destination
        self._forwarder = None if tls else proxy
        self._parser = parser_kind(wire, self._forwarder.url.origin if self._forwarder else origin)
        self.read = self._parser.read
        self.finish = self._parser.finish

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, limits: Limits
    ) -> tuple[int, RawHeaders]:
        self.wire.limits = limits
        if not self._connected:
            await self._connect()
            self._connected = True
        if (proxy := self._forwarder) is not None:
            url, headers = (
                _at_proxy(proxy, b"http://" + authority(url.host, url.port) + url.target),
                headers + proxy.headers,
            )
        return await self._parser.send(url, headers, body)

    async def _connect(self) -> None:
        wire, (origin, tls, proxy) = self.wire, self._destination
        first_hop = origin if proxy is None else proxy.url.origin
        await wire.connect(first_hop.host.decode(), first_hop.port)
        if proxy is not None and proxy.ssl_context is not None:
            await wire.secure(proxy.ssl_context, first_hop.host.decode())
        if tls is None:
            return
        if proxy is not None:
            target = authority(origin.host, origin.port)
            tunnel = HttpcoreParser(wire, first_hop)
            status, _ = await tunnel.send(
                _at_proxy(proxy, target), [(b"host", target), *proxy.headers], b"", b"CONNECT"
            )
            if not 200 <= status < 300:
                raise httpcore.ProxyError(f"the proxy refused a tunnel with HTTP {status}")
        await wire.secure(tls, origin.host.decode())


def authority(host: bytes, port: int | None) -> bytes:
    return (b"[%b]" % host if b":" in host else host) + (b":%d" % port if port else b"")


def _at_proxy(proxy: httpcore.Proxy, target: bytes) -> httpcore.URL:
    return httpcore.URL(scheme=proxy.url.scheme, host=proxy.url.host, port=proxy.url.port, target=target)
