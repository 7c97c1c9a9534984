"""Writes AWS's binary event stream, in which Bedrock streams."""

import json
import struct
from zlib import crc32

from tests.support.server import Response

CONTENT_TYPE = "application/vnd.amazon.eventstream"


def header(name, value):
    """One header with a string value."""
    name, value = name.encode(), value.encode()
    return bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value


def prelude(total_size, header_size):
    lengths = struct.pack(">II", total_size, header_size)
    return lengths + struct.pack(">I", crc32(lengths))


def frame(headers, payload=b""):
    """`headers` is a mapping of strings or their encoded bytes; `payload` is bytes or a JSON value."""
    if not isinstance(headers, bytes):
        headers = b"".join(header(name, value) for name, value in headers.items())
    if not isinstance(payload, bytes):
        payload = json.dumps(payload).encode()
    data = prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload
    return data + struct.pack(">I", crc32(data))


def event(kind, payload):
    """An event, such as `event("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Hi"}})`."""
    return frame(
        {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}, payload
    )


def exception(kind, message):
    """A failure, such as `exception("throttlingException", "Slow down")`."""
    headers = {":exception-type": kind, ":content-type": "application/json", ":message-type": "exception"}
    return frame(headers, {"message": message})


def eventstream(*frames):
    """A step for the scripted server, with one chunk for each frame."""
    return lambda request: Response(iter(frames), headers={"content-type": CONTENT_TYPE})
