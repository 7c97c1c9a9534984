"""Replies in OpenAI's two protocols, for scripting a server."""

from tests.support.server import Response, sse


def chat_call(arguments='{"city":"Oslo"}', call_id="call_1", name="get_weather", **fields):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def completion(content=None, *, finish="stop", usage=None, **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish,
    }
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "model": "m-1",
        "choices": [choice],
        "usage": usage,
    }


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "m-1", "choices": [choice]}


def fragment(arguments=None, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def chunks(*events, finish="stop"):
    return sse(*events, chunk(finish), "[DONE]")


def broken_off(*events):
    """A stream whose connection closes after `events`, without ending its body."""

    def pieces(request):
        yield from sse(*events)(request).body
        raise ConnectionAbortedError

    return lambda request: Response(pieces(request))


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": content,
        **fields,
    }


def function_call(arguments='{"city":"Oslo"}', call_id="call_1", **fields):
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": "get_weather"}
    return {**item, "arguments": arguments, **fields}


def reasoning(*summaries, encrypted="c2VhbGVk", **fields):
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": encrypted, **fields}


def response(*output, status="completed", **fields):
    return {
        "id": "resp_1",
        "object": "response",
        "model": "m-1",
        "status": status,
        "output": list(output),
        **fields,
    }


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def item_events(output):
    for index, item in enumerate(output):
        is_call = item["type"] == "function_call"
        start = {**item, "arguments": ""} if is_call else {**item, "content": [], "encrypted_content": "part"}
        yield event("output_item.added", output_index=index, item=start)
        if is_call:
            kind, text = "function_call_arguments.delta", item["arguments"]
        elif item["type"] == "message":
            kind, text = "output_text.delta", item["content"][0].get("text", "")
        else:
            kind, text = None, ""
        if isinstance(text, str):
            yield from (
                event(kind, output_index=index, delta=text[i : i + 4]) for i in range(0, len(text), 4)
            )
        yield event("output_item.done", output_index=index, item=item)


def served(whole):
    """Answers with the response, as a stream if the request asks for one."""
    stream = sse(
        event("created", response=response(status="in_progress")),
        *item_events(whole["output"]),
        event(whole["status"], response=whole),
    )
    return lambda request: stream if request.json.get("stream") else whole
