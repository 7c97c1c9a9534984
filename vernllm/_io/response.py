"""A response in progress: its body, inflated and held to a size limit."""

from __future__ import annotations

import zlib
from collections.abc import Awaitable, Callable

from vernllm._io.connection import Connection, RawHeaders
from vernllm._values.errors import LLMError

_INFLATE_STEP = 256 * 1024
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Response:
    __slots__ = (
        "_compressed",
        "_connection",
        "_inflater",
        "_limit",
        "_size",
        "close",
        "headers",
        "status",
    )

    def __init__(self, connection: Connection, close: Callable[[], Awaitable[object]], limit: float) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self._connection = connection
        self.close = close
        self._limit = limit
        self._size = 0
        self._inflater: zlib._Decompress | None = None  # pyright: ignore[reportPrivateUsage]
        self._compressed = b""

    def begin(self, status: int, headers: RawHeaders) -> None:
        self.status = status
        self.headers = {name.lower().decode("latin-1"): value.decode("latin-1") for name, value in headers}
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding in ("gzip", "x-gzip", "deflate"):
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        if status >= 300:
            return
        if self._inflater is None and encoding not in ("identity", ""):
            raise LLMError(
                "malformed_response", f"the reply has an encoding that was not offered: {encoding}"
            )
        if (length := self.headers.get("content-length", "")).isdecimal() and float(length) > self._limit:
            raise self._too_large()

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        piece = await (self._connection.read() if self._inflater is None else self._inflate())
        self._size += len(piece)
        if self._size > self._limit:
            raise self._too_large()
        return piece

    async def read_all(self) -> bytes:
        piece = await self.read()
        if not piece or not (more := await self.read()):
            return piece
        body = bytearray(piece)  # A list of a dripped body's pieces would take far more than its size.
        while more:
            body += more
            more = await self.read()
        return bytes(body)

    async def _inflate(self) -> bytes:
        while (inflater := self._inflater) is not None:
            if inflater.eof and self._compressed:
                inflater = self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = b"" if inflater.eof else inflater.decompress(self._compressed, _INFLATE_STEP)
            except zlib.error as error:
                raise LLMError("malformed_response", "the reply's compression is damaged") from error
            self._compressed = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if piece:
                return piece
            if not self._compressed:
                self._compressed = await self._connection.read()
                if not self._compressed:
                    break
        if inflater is not None and not inflater.eof:
            raise ConnectionError("the compressed reply is cut short")
        return b""

    def _too_large(self) -> LLMError:
        return LLMError(
            "response_too_large", f"the reply is larger than max_response_bytes ({self._limit:,})"
        )
