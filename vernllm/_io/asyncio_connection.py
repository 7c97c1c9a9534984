"""httpcore over a plain asyncio transport, which costs far less than its default of anyio."""

from __future__ import annotations

import asyncio
import contextlib
import select
import ssl
import time
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Self, cast

import httpcore

from vernllm._io.connection import Destination, Limits, RawHeaders, packets

_PAUSE_ABOVE = 256 * 1024


class _Inbox(asyncio.Protocol):
    """What one socket has received, and the reader that waits for more."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.pieces: deque[bytes] = deque()
        self.size = 0
        self.paused = False
        self.ended = False
        self.failure: Exception | None = None
        self.reader: asyncio.Future[None] | None = None

    def data_received(self, data: bytes) -> None:
        self.pieces.append(data)
        self.size += len(data)
        if self.size > _PAUSE_ABOVE and not self.paused and self.transport:
            self.paused = True
            self.transport.pause_reading()
        self.wake()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended, self.failure = True, self.failure or exc
        self.wake()

    def wake(self) -> None:
        if self.reader is not None and not self.reader.done():
            self.reader.set_result(None)


class AsyncioWire(httpcore.AsyncNetworkBackend, httpcore.AsyncNetworkStream):
    """One socket. httpcore's own timeouts are ignored in favour of `limits`."""

    limits: Limits

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox = _Inbox()
        self._unsent: list[bytes] = []
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0

    async def connect_tcp(self, host: str, port: int, *args: Any, **kwargs: Any) -> Self:
        inbox = self._inbox = _Inbox()
        async with asyncio.timeout(self.limits.left_to_connect()):
            inbox.transport, _ = await self._loop.create_connection(lambda: inbox, host, port)
        return self

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> Self:
        inbox = self._inbox
        async with asyncio.timeout(self.limits.left_to_connect()):
            inbox.transport = await self._loop.start_tls(
                self._open(), inbox, ssl_context, server_hostname=server_hostname
            )
        return self

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        inbox, transport = self._inbox, self._open()
        if self._unsent:
            for packet in packets(self._unsent):
                transport.write(packet)
        left = self.limits.left()
        while not inbox.pieces:
            if inbox.failure is not None:
                raise httpcore.ReadError(inbox.failure) from inbox.failure
            if inbox.ended:
                return b""
            if inbox.paused:
                inbox.paused = False
                transport.resume_reading()
            self._set_alarm(left)
            inbox.reader = self._loop.create_future()
            await inbox.reader
            left = self.limits.left()
        piece = inbox.pieces.popleft()
        inbox.size -= len(piece)
        return piece

    def _set_alarm(self, left: float) -> None:
        """An earlier alarm is left to ring and be set again, so most reads cost no timer."""
        if self._alarm is None or self.limits.expires < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at = time.monotonic() + left
            self._alarm = self._loop.call_later(left, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._inbox.wake()

    def _open(self) -> asyncio.Transport:
        if self._inbox.transport is None:
            raise httpcore.ReadError("the connection is closed")
        return self._inbox.transport

    def close(self) -> None:
        transport, self._inbox.transport = self._inbox.transport, None
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        if transport is not None and not self._loop.is_closed():
            transport.abort()

    async def aclose(self) -> None:
        self.close()

    def get_extra_info(self, info: str) -> Any:
        inbox, transport = self._inbox, self._inbox.transport
        if info != "is_readable":
            return transport and transport.get_extra_info(info)
        if transport is None or inbox.ended or inbox.pieces or transport.is_closing():
            return True
        # The loop may not have run since the server hung up, so ask the socket itself.
        return transport.get_write_buffer_size() > 0 or _has_input(
            transport.get_extra_info("socket").fileno()
        )


def _has_input(descriptor: int) -> bool:
    if not hasattr(select, "poll"):
        return bool(select.select([descriptor], [], [], 0)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


class _ExclusiveConnection(httpcore.AsyncHTTP11Connection):
    """The pool lends a connection to one task at a time, so httpcore's lock would only cost loop turns."""

    def __init__(self, origin: httpcore.Origin, wire: AsyncioWire) -> None:
        super().__init__(origin, wire)
        self._state_lock = cast("Any", contextlib.nullcontext())


class AsyncioConnection:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._wire = AsyncioWire()
        self._http: httpcore.AsyncHTTP11Connection | httpcore.AsyncConnectionPool | None = None
        self._response: httpcore.Response | None = None
        self._pieces: AsyncIterator[bytes]

    async def _connect(self) -> httpcore.AsyncHTTP11Connection | httpcore.AsyncConnectionPool:
        origin, tls, proxy = self._destination
        if proxy is not None:
            return httpcore.AsyncConnectionPool(ssl_context=tls, proxy=proxy, network_backend=self._wire)
        await self._wire.connect_tcp(origin.host.decode(), origin.port)
        if tls is not None:
            await self._wire.start_tls(tls, origin.host.decode())
        return _ExclusiveConnection(origin, self._wire)

    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, limits: Limits
    ) -> tuple[int, RawHeaders]:
        self._wire.limits = limits
        self._http = self._http or await self._connect()
        request = httpcore.Request(b"POST", url, content=body)
        request.headers = headers
        response = self._response = await self._http.handle_async_request(request)
        self._pieces = aiter(cast("AsyncIterable[bytes]", response.stream))
        return response.status, response.headers

    async def read(self) -> bytes:
        return await anext(self._pieces, b"")

    async def finish(self, whole: bool) -> bool:
        response, self._response = self._response, None
        if whole and response is not None:
            await response.aclose()
            return True
        self.close()
        if response is not None:
            # Running httpcore's nested generators into the closed wire unwinds them all, here and now.
            # Left alone, they would be finalised by tasks that outlive the call.
            with contextlib.suppress(Exception):
                async for _ in self._pieces:
                    pass
        return False

    def is_stale(self) -> bool:
        return bool(self._wire.get_extra_info("is_readable"))

    def close(self, *, inherited: bool = False) -> None:
        # A child shares its parent's epoll set: closing the transport would deafen the parent.
        if not inherited:
            self._wire.close()
