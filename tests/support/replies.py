"""Small replies for the loopback `server`. Each is a step that answers whole or streamed, as it was asked.

server.script(failure(503), text("Hello", usage=(10, 2)))
llm = client(chat(server))
"""

import json

from tests.support.server import Response, sse
from vernllm.providers import Anthropic, OpenAIChat

KEY = "sk-test-0123456789abcdef"


def chat(server, model="chat-model", **options):
    """A Chat Completions provider on `server`."""
    return OpenAIChat(model, **{"api_key": KEY, "base_url": server.url, **options})


def messages(server, model="messages-model", **options):
    """An Anthropic Messages provider on `server`."""
    return Anthropic(model, **{"api_key": KEY, "base_url": server.url, **options})


def counts(usage):
    """Chat's usage object for a pair of input and output tokens. A dict or `None` goes as it is."""
    return {"prompt_tokens": usage[0], "completion_tokens": usage[1]} if isinstance(usage, tuple) else usage


def chunk(delta=None, finish=None, usage=None):
    """One event of a Chat stream. `delta` may be plain text."""
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": counts(usage)}


def completion(message, *, finish="stop", usage=(10, 5), headers=None):
    """A Chat reply with this message."""

    def step(request):
        if request.json.get("stream"):
            response = sse(chunk(message), chunk(None, finish, usage), "[DONE]")(request)
        else:
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
            response = Response({"choices": [choice], "usage": counts(usage)})
        response.headers.update(headers or {})
        return response

    return step


def text(content="ok", **options):
    """A Chat reply with text. The options are those of `completion`."""
    return completion({"content": content}, **options)


def tool_calls(*calls, finish="tool_calls", **options):
    """A Chat reply with calls, each `(name, arguments)` or `(name, arguments, id)`. Text arguments go as they are."""
    listed = [
        {
            "index": index,
            "id": given_id[0] if given_id else f"call_{index}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for index, (name, given, *given_id) in enumerate(calls)
    ]
    return completion({"tool_calls": listed}, finish=finish, **options)


def failure(status, message="it failed", *, headers=None, **fields):
    """An error response. `fields` go into the error object, as `code=` does."""
    return Response({"error": {"message": message, **fields}}, status, headers or {})


def stalled(server, *events):
    """A stream that sends these events and then nothing, until the server stops."""

    def step(request):
        def pieces():
            yield from response_pieces
            server.stopped.wait(60)

        response = sse(*events)(request)
        response_pieces, response.body = response.body, pieces()
        return response

    return step


def hang_up(request):
    """Closes the connection without an answer."""


def messages_text(content="ok", *, usage=(10, 5)):
    """An Anthropic Messages reply with text."""
    tokens = {"input_tokens": usage[0], "output_tokens": usage[1]}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [], "usage": tokens}

    def step(request):
        if not request.json.get("stream"):
            return {**message, "content": [{"type": "text", "text": content}], "stop_reason": "end_turn"}
        return sse(
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": content}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": tokens},
            {"type": "message_stop"},
        )

    return step
