"""One socket, as HTTP sees it on either port."""

from __future__ import annotations

import ssl
import time
from collections.abc import Iterable
from typing import Protocol

import httpcore

TIMEOUTS = (httpcore.TimeoutException, TimeoutError)
NETWORK_FAILURES = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, OSError)

PIECE = 64 * 1024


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


class Wire(Protocol):
    limits: Limits
    # Written by the next `receive`, so that a head and a small body share a packet.
    unsent: list[bytes]

    async def connect(self, host: str, port: int) -> None: ...

    async def secure(self, tls: ssl.SSLContext, host: str) -> None: ...

    async def receive(self) -> bytes:
        """The next bytes, or nothing once the peer has closed."""
        ...

    def http(self, origin: httpcore.Origin) -> httpcore.HTTP11Connection | httpcore.AsyncHTTP11Connection:
        """httpcore's connection of the right kind, over this socket."""
        ...

    def is_stale(self) -> bool:
        """Whether the peer has closed the idle socket, or sent something unasked."""
        ...

    def close(self, *, inherited: bool = False) -> None:
        """`inherited` means in a forked child, which must not disturb the parent's use of the socket."""


def packets(unsent: list[bytes]) -> Iterable[bytes]:
    """Takes what is unsent: as one packet if it is small, else in slices, so that it is never copied whole."""
    taken = unsent.copy()
    unsent.clear()
    if sum(map(len, taken)) < PIECE:
        return (b"".join(taken),)
    return (data[start : start + PIECE] for data in taken for start in range(0, len(data), PIECE))
