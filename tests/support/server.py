"""A scripted HTTP server on a loopback socket."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """`body` is bytes, text, a JSON value, or an iterator of byte pieces to send chunked."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes
    port: int
    handler: BaseHTTPRequestHandler

    @property
    def json(self):
        return json.loads(self.body)


def sse(*events):
    """An event stream with one chunk for each event. Strings go as they are, the rest as JSON."""
    pieces = [f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n".encode() for e in events]
    return lambda request: Response(iter(pieces), headers={"content-type": "text/event-stream"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.path, headers, body, self.client_address[1], self)
        step = self.server.next_step(request)
        while callable(step):
            step = step(request)
        if step is None:
            self.close_connection = True
        else:
            self.respond(step if isinstance(step, Response) else Response(step))

    def respond(self, response):
        body = response.body
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        if hasattr(body, "__next__"):
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            for piece in filter(None, body):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")
            return
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    """Answers with each step of its script in turn, then repeats the last.

    A step is a `Response`, a JSON value, or a function of the request that gives one. A function may
    write to `request.handler.wfile` itself and return `None`, which closes the connection.
    """

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, *script, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.stopped = threading.Event()
        self._lock = threading.Lock()
        self.script(*script)
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def script(self, *steps):
        self._steps = list(steps)
        return self

    def next_step(self, request):
        with self._lock:
            self.requests.append(request)
            return self._steps.pop(0) if len(self._steps) > 1 else self._steps[0]

    def hang(self, request):
        """A step that never answers."""
        self.stopped.wait(60)

    def handle_error(self, request, client_address):
        """A client that has seen enough hangs up early."""

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()
