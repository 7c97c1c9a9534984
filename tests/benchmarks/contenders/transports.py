"""httpx transports over native HTTP parsers, to show what such a library would gain.

They keep connections alive to one plain-HTTP origin, and leave out timeouts, proxies and stale connections.
A complete transport would cost a little more, so what they gain is an upper bound.
"""

import asyncio
import socket

import aiohttp
import httptools
import httpx

_READ_SIZE = 65536


def native_transport(library, is_async):
    if library == "aiohttp":
        return AiohttpTransport()
    return AsyncHttptoolsTransport() if is_async else HttptoolsTransport()


class AiohttpTransport(httpx.AsyncBaseTransport):
    _session = None

    async def handle_async_request(self, request):
        if self._session is None:  # A session needs a running loop.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        response = await self._session.request(
            request.method,
            str(request.url),
            headers=request.headers.multi_items(),
            data=await request.aread(),
            allow_redirects=False,
        )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_AiohttpBody(response))


class _AiohttpBody(httpx.AsyncByteStream):
    def __init__(self, response):
        self._response = response

    def __aiter__(self):
        return self._response.content.iter_any()

    async def aclose(self):
        self._response.release()


class _Exchange:
    """One response as httptools parses it. The body is handed on a read at a time, not a chunk at a time."""

    def __init__(self, connection, idle):
        self._connection, self._idle = connection, idle
        self._headers, self._pieces = [], []
        self._has_head = self._complete = False
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name, value):
        self._headers.append((name, value))

    def on_headers_complete(self):
        self._has_head = True

    def on_message_complete(self):
        self._complete = True

    def _feed(self, data):
        if not data:
            raise httpx.RemoteProtocolError("the server closed the connection")
        self._parser.feed_data(data)

    def _response(self):
        return httpx.Response(self._parser.get_status_code(), headers=self._headers, stream=self)

    def _take(self):
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data

    def _release(self, closable):
        self._parser = None  # It refers back to this object.
        if self._complete:
            self._idle.append(self._connection)
        else:
            closable.close()


def _head(request):
    lines = b"".join([b"%b: %b\r\n" % header for header in request.headers.raw])
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (request.method.encode(), request.url.raw_path, lines)


class _SyncExchange(_Exchange, httpx.SyncByteStream):
    def send(self, request):
        self._connection.sendall(_head(request) + request.read())
        while not self._has_head:
            self._feed(self._connection.recv(_READ_SIZE))
        return self._response()

    def __iter__(self):
        yield self._take()
        while not self._complete:
            self._feed(self._connection.recv(_READ_SIZE))
            yield self._take()

    def close(self):
        self._release(self._connection)


class _AsyncExchange(_Exchange, httpx.AsyncByteStream):
    async def send(self, request):
        reader, writer = self._connection
        writer.write(_head(request) + await request.aread())
        while not self._has_head:
            self._feed(await reader.read(_READ_SIZE))
        return self._response()

    async def __aiter__(self):
        yield self._take()
        while not self._complete:
            self._feed(await self._connection[0].read(_READ_SIZE))
            yield self._take()

    async def aclose(self):
        self._release(self._connection[1])


class HttptoolsTransport(httpx.BaseTransport):
    def __init__(self):
        self._idle = []

    def handle_request(self, request):
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = socket.create_connection((request.url.host, request.url.port))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _SyncExchange(connection, self._idle).send(request)


class AsyncHttptoolsTransport(httpx.AsyncBaseTransport):
    def __init__(self):
        self._idle = []

    async def handle_async_request(self, request):
        url = request.url
        connection = self._idle.pop() if self._idle else await asyncio.open_connection(url.host, url.port)
        return await _AsyncExchange(connection, self._idle).send(request)
