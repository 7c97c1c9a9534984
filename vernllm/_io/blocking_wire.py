"""A blocking socket, with a timeout that is total rather than for each read."""

from __future__ import annotations

import ssl

import httpcore

from vernllm._io.wire import PIECE, Limits, packets


class BlockingWire(httpcore.NetworkStream):
    limits: Limits

    def __init__(self) -> None:
        self.unsent: list[bytes] = []
        self._stream: httpcore.NetworkStream | None = None

    async def connect(self, host: str, port: int) -> None:
        self._stream = httpcore.SyncBackend().connect_tcp(host, port, self.limits.left_to_connect())

    async def secure(self, tls: ssl.SSLContext, host: str) -> None:
        self._stream = self._open().start_tls(tls, host, self.limits.left_to_connect())

    async def receive(self) -> bytes:
        return self.read(PIECE)

    def http(self, origin: httpcore.Origin) -> httpcore.HTTP11Connection:
        return httpcore.HTTP11Connection(origin, self)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.unsent.append(buffer)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        stream = self._open()
        if self.unsent:
            try:
                for packet in packets(self.unsent):
                    stream.write(packet, self.limits.left())
            except httpcore.WriteError:
                pass  # A server that hangs up on a large request may have said why.
        return stream.read(max_bytes, self.limits.left())

    def _open(self) -> httpcore.NetworkStream:
        if self._stream is None:
            raise httpcore.ReadError("the connection is closed")
        return self._stream

    def is_stale(self) -> bool:
        return self._stream is None or bool(self._stream.get_extra_info("is_readable"))

    def close(self, *, inherited: bool = False) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()
