"""httpcore over a blocking socket, with a timeout that is total rather than for each read."""

from __future__ import annotations

import contextlib
import ssl
from collections.abc import Iterable, Iterator
from typing import Any, Self, cast

import httpcore

from vernllm._io.connection import Destination, Limits, RawHeaders, packets

_WRITE_SIZE = 64 * 1024


class BlockingWire(httpcore.NetworkBackend, httpcore.NetworkStream):
    """One socket. httpcore's own timeouts are ignored in favour of `limits`."""

    limits: Limits

    def __init__(self) -> None:
        self._stream: httpcore.NetworkStream | None = None
        self._unsent: list[bytes] = []

    def connect_tcp(self, host: str, port: int, *args: Any, **kwargs: Any) -> Self:
        self._stream = httpcore.SyncBackend().connect_tcp(host, port, self.limits.left_to_connect())
        return self

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> Self:
        self._stream = self._open().start_tls(ssl_context, server_hostname, self.limits.left_to_connect())
        return self

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        stream = self._open()
        if self._unsent:
            try:
                for packet in packets(self._unsent):
                    for start in range(0, len(packet), _WRITE_SIZE):
                        stream.write(packet[start : start + _WRITE_SIZE], self.limits.left())
            except httpcore.WriteError:
                pass  # A server that hangs up on a large request may have said why.
        return stream.read(max_bytes, self.limits.left())

    def _open(self) -> httpcore.NetworkStream:
        if self._stream is None:
            raise httpcore.ReadError("the connection is closed")
        return self._stream

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info) if self._stream else info == "is_readable" or None


class BlockingConnection:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._wire = BlockingWire()
        self._http: httpcore.HTTP11Connection | httpcore.ConnectionPool | None = None
        self._response: httpcore.Response | None = None
        self._pieces: Iterator[bytes] = iter(())

    def _connect(self) -> httpcore.HTTP11Connection | httpcore.ConnectionPool:
        origin, tls, proxy = self._destination
        if proxy is not None:
            return httpcore.ConnectionPool(ssl_context=tls, proxy=proxy, network_backend=self._wire)
        self._wire.connect_tcp(origin.host.decode(), origin.port)
        if tls is not None:
            self._wire.start_tls(tls, origin.host.decode())
        return httpcore.HTTP11Connection(origin, self._wire)

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, limits: Limits
    ) -> tuple[int, RawHeaders]:
        self._wire.limits = limits
        self._http = self._http or self._connect()
        request = httpcore.Request(b"POST", url, content=body)
        request.headers = headers
        response = self._response = self._http.handle_request(request)
        self._pieces = iter(cast("Iterable[bytes]", response.stream))
        return response.status, response.headers

    async def read(self) -> bytes:
        return next(self._pieces, b"")

    async def finish(self, whole: bool) -> bool:
        response, self._response, self._pieces = self._response, None, iter(())
        if whole and response is not None:
            response.close()
        else:
            self.close()
        return whole

    def is_stale(self) -> bool:
        return bool(self._wire.get_extra_info("is_readable"))

    def close(self, *, inherited: bool = False) -> None:
        with contextlib.suppress(OSError):
            self._wire.close()
