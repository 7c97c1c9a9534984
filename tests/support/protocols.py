"""The five wire protocols behind one interface: a provider for a loopback URL, and valid replies for it.

    server.script(protocol.error(503), protocol.reply("Hello", Call("get_weather", '{"city": "Oslo"}')))
    llm = client(protocol.provider(server.url))

A reply is made of parts: each string is a piece of its text, and each `Call` a tool call.
"""

from typing import NamedTuple

import msgspec
import pytest

from tests.support import eventstream
from tests.support.replies import KEY
from tests.support.server import Response
from vernllm import providers

USAGE = (10, 5)
encode = msgspec.json.encode


class Call(NamedTuple):
    """`arguments` goes on the wire as it is, JSON or not. Without an `id`, its position gives it one."""

    name: str
    arguments: str = "{}"
    id: str | None = None

    @property
    def raw(self):
        return msgspec.Raw(self.arguments.encode())

    @property
    def halves(self):
        middle = len(self.arguments) // 2
        return self.arguments[:middle], self.arguments[middle:]


def _sorted_out(parts):
    calls = [part for part in parts if isinstance(part, Call)]
    numbered = [call._replace(id=call.id or f"call_{index}") for index, call in enumerate(calls)]
    return [part for part in parts if isinstance(part, str)], numbered


class Protocol:
    stream_type = "text/event-stream"

    def __repr__(self):
        return type(self).__name__.lower()

    def provider(self, url, model="test-model", **options):
        return self.provider_class(model, **{"api_key": KEY, "base_url": url, **options})

    def wants_stream(self, request):
        return bool(request.json.get("stream"))

    def value(self, *parts, usage=USAGE):
        """A whole reply, as a JSON value."""
        return self._value(*_sorted_out(parts), *usage)

    def events(self, *parts, usage=USAGE):
        """A streamed reply, as a JSON value for each event."""
        return list(self._events(*_sorted_out(parts), *usage))

    def frame(self, event):
        """One event as it goes on the wire."""
        name = event.get("type") if isinstance(event, dict) else None
        heading = f"event: {name}\n".encode() if isinstance(name, str) else b""
        return heading + b"data: " + (b"[DONE]" if event == "[DONE]" else encode(event)) + b"\n\n"

    def body(self, *parts, **options):
        """A whole reply, as bytes."""
        return encode(self.value(*parts, **options))

    def frames(self, *parts, **options):
        """A streamed reply, as bytes for each event."""
        return [self.frame(event) for event in self.events(*parts, **options)]

    def streaming(self, pieces):
        """A step that streams these bytes, a chunk for each piece."""
        return lambda request: Response(iter(pieces), headers={"content-type": self.stream_type})

    def reply(self, *parts, **options):
        """A step that answers whole or streamed, as it was asked."""

        def step(request):
            if self.wants_stream(request):
                return self.streaming(self.frames(*parts, **options))
            return Response(self.body(*parts, **options))

        return step

    def error(self, status=500, message="it failed", headers=None):
        """A step that fails with this status."""
        return Response(encode(self.error_value(message)), status, headers or {})

    def error_value(self, message):
        return {"error": {"message": message}}

    def error_event(self, message):
        """A failure of the server inside a stream."""
        return self.error_value(message)


class Chat(Protocol):
    provider_class = providers.OpenAIChat

    def _envelope(self, choices, **fields):
        return {"id": "reply_1", "model": "test-model", "choices": choices, **fields}

    def _usage(self, read, written):
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _call(self, call, arguments):
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

    def _value(self, texts, calls, *usage):
        message = {"role": "assistant", "content": "".join(texts) or None}
        if calls:
            message["tool_calls"] = [self._call(call, call.arguments) for call in calls]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return self._envelope([choice], usage=self._usage(*usage))

    def _events(self, texts, calls, *usage):
        def chunk(delta, finish=None):
            return self._envelope([{"index": 0, "delta": delta, "finish_reason": finish}])

        yield chunk({"role": "assistant", "content": ""})
        for text in texts:
            yield chunk({"content": text})
        for index, call in enumerate(calls):
            yield chunk({"tool_calls": [{"index": index, **self._call(call, "")}]})
            for half in call.halves:
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        yield chunk({}, "tool_calls" if calls else "stop")
        yield self._envelope([], usage=self._usage(*usage))
        yield "[DONE]"


class Responses(Protocol):
    provider_class = providers.OpenAI

    def _message(self, text):
        content = [{"type": "output_text", "text": text}] if text else []
        return {"type": "message", "id": "msg_1", "role": "assistant", "content": content}

    def _call(self, call, arguments):
        return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}

    def _value(self, texts, calls, read, written):
        output = [self._message("".join(texts))] if texts else []
        return {
            "id": "reply_1",
            "model": "test-model",
            "status": "completed",
            "output": output + [self._call(call, call.arguments) for call in calls],
            "usage": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
        }

    def _events(self, texts, calls, *usage):
        def item(index, empty, kind, deltas, whole):
            yield {"type": "response.output_item.added", "output_index": index, "item": empty}
            for delta in deltas:
                yield {"type": f"response.{kind}.delta", "output_index": index, "delta": delta}
            yield {"type": "response.output_item.done", "output_index": index, "item": whole}

        yield {"type": "response.created", "response": {"id": "reply_1", "status": "in_progress"}}
        if texts:
            yield from item(0, self._message(""), "output_text", texts, self._message("".join(texts)))
        for index, call in enumerate(calls, 1 if texts else 0):
            empty, whole = self._call(call, ""), self._call(call, call.arguments)
            yield from item(index, empty, "function_call_arguments", call.halves, whole)
        yield {"type": "response.completed", "response": self._value(texts, calls, *usage)}

    def error_event(self, message):
        return {"type": "error", "code": "server_error", "message": message}


class Anthropic(Protocol):
    provider_class = providers.Anthropic

    def _call(self, call, arguments):
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}

    def _value(self, texts, calls, read, written):
        content = [{"type": "text", "text": "".join(texts)}] if texts else []
        return {
            "type": "message",
            "id": "reply_1",
            "model": "test-model",
            "role": "assistant",
            "content": content + [self._call(call, call.raw) for call in calls],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": read, "output_tokens": written},
        }

    def _events(self, texts, calls, read, written):
        def block(index, start, kind, field, pieces):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for piece in pieces:
                yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}}
            yield {"type": "content_block_stop", "index": index}

        yield {"type": "message_start", "message": {**self._value([], [], read, 1), "stop_reason": None}}
        if texts:
            yield from block(0, {"type": "text", "text": ""}, "text_delta", "text", texts)
        for index, call in enumerate(calls, 1 if texts else 0):
            yield from block(index, self._call(call, {}), "input_json_delta", "partial_json", call.halves)
        stop = {"stop_reason": "tool_use" if calls else "end_turn"}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": written}}
        yield {"type": "message_stop"}

    def error_value(self, message):
        return {"type": "error", "error": {"message": message}}


class Gemini(Protocol):
    provider_class = providers.Gemini

    def wants_stream(self, request):
        return ":streamGenerateContent" in request.path

    def _response(self, parts, **candidate):
        candidates = [{"index": 0, "content": {"role": "model", "parts": parts}, **candidate}]
        return {"responseId": "reply_1", "modelVersion": "test-model", "candidates": candidates}

    def _call(self, call):
        return {"functionCall": {"id": call.id, "name": call.name, "args": call.raw}}

    def _value(self, texts, calls, read, written):
        parts = [{"text": "".join(texts)}] if texts else []
        counts = {"promptTokenCount": read, "candidatesTokenCount": written}
        response = self._response(parts + list(map(self._call, calls)), finishReason="STOP")
        return {**response, "usageMetadata": {**counts, "totalTokenCount": read + written}}

    def _events(self, texts, calls, *usage):
        for part in [*({"text": text} for text in texts), *map(self._call, calls)]:
            yield self._response([part])
        yield self._value([""], [], *usage)


class Bedrock(Protocol):
    """An event is an object with one member, which is named for its kind."""

    provider_class = providers.Bedrock
    stream_type = eventstream.CONTENT_TYPE

    def wants_stream(self, request):
        return "/converse-stream" in request.path

    def frame(self, event):
        ((kind, payload),) = event.items()
        if kind.endswith("Exception"):
            return eventstream.exception(kind, payload["message"])
        return eventstream.event(kind, encode(payload))

    def _value(self, texts, calls, read, written):
        content = [{"text": "".join(texts)}] if texts else []
        content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.raw}} for c in calls]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "tool_use" if calls else "end_turn",
            "usage": {"inputTokens": read, "outputTokens": written, "totalTokens": read + written},
        }

    def _events(self, texts, calls, *usage):
        def block(index, deltas):
            for delta in deltas:
                yield {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}
            yield {"contentBlockStop": {"contentBlockIndex": index}}

        yield {"messageStart": {"role": "assistant"}}
        if texts:
            yield from block(0, [{"text": text} for text in texts])
        for index, call in enumerate(calls, 1 if texts else 0):
            start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
            yield {"contentBlockStart": {"contentBlockIndex": index, "start": start}}
            yield from block(index, [{"toolUse": {"input": half}} for half in call.halves])
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}
        yield {"metadata": {"usage": self._value([], [], *usage)["usage"]}}

    def error_value(self, message):
        return {"message": message}

    def error_event(self, message):
        return {"internalServerException": {"message": message}}


CHAT, RESPONSES, ANTHROPIC, GEMINI, BEDROCK = PROTOCOLS = (
    Chat(), Responses(), Anthropic(), Gemini(), Bedrock(),
)  # fmt: skip
SSE_PROTOCOLS = (CHAT, RESPONSES, ANTHROPIC, GEMINI)

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS, ids=repr)
