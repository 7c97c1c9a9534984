"""One HTTP/1.1 connection, as the pool and the core see it on either port."""

from __future__ import annotations

import ssl
import time
from typing import NamedTuple, Protocol, TypeAlias

import httpcore

RawHeaders: TypeAlias = list[tuple[bytes, bytes]]

TIMEOUTS = (httpcore.TimeoutException, TimeoutError)
NETWORK_FAILURES = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, OSError)

_JOIN_BELOW = 64 * 1024


class Destination(NamedTuple):
    origin: httpcore.Origin
    tls: ssl.SSLContext | None
    proxy: httpcore.Proxy | None


class Limits:
    """When the present wait must end, on the real clock. Every read and write gets the time left."""

    __slots__ = ("connect_timeout", "expires")

    def __init__(self, expires: float, connect_timeout: float) -> None:
        self.expires = expires
        self.connect_timeout = connect_timeout

    def left(self) -> float:
        left = self.expires - time.monotonic()
        if left <= 0:
            raise httpcore.ReadTimeout
        return left if left < 1e6 else 1e6  # Sockets refuse infinity.

    def left_to_connect(self) -> float:
        return min(self.left(), self.connect_timeout)


class Connection(Protocol):
    async def send(
        self, url: httpcore.URL, headers: RawHeaders, body: bytes, limits: Limits
    ) -> tuple[int, RawHeaders]:
        """Sends a POST, connecting first if need be, and reads the head of the response."""
        ...

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        ...

    async def finish(self, whole: bool) -> bool:
        """Ends the exchange, closing the connection unless it can serve another. Never waits."""
        ...

    def is_stale(self) -> bool:
        """Whether the server has closed the idle connection, or sent something unasked."""
        ...

    def close(self, *, inherited: bool = False) -> None:
        """`inherited` means in a forked child, which must not disturb the parent's use of it."""


def packets(unsent: list[bytes]) -> list[bytes]:
    """Takes the pending writes, as one if they are small: a head and its body then share a packet."""
    taken = [b"".join(unsent)] if sum(map(len, unsent)) < _JOIN_BELOW else unsent.copy()
    unsent.clear()
    return taken
