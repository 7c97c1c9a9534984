"""What the reader of a stream can and cannot do."""

from tests.policies.helpers import fails
from tests.support.replies import chunk, text
from tests.support.server import sse
from vernllm import TextDelta, Usage, UsageChunk
from vernllm.providers import OpenAI


def steps(llm):
    """Blocking functions that read one stream to its end, give its result, and close it."""
    stream = llm.llm.stream("hi")
    if not llm.is_async:
        return lambda: list(stream), stream.result, stream.close

    async def read():
        return [each async for each in stream]

    return [lambda step=step: llm.runner.run(step()) for step in (read, stream.result, stream.aclose)]


def test_the_result_drains_a_stream_which_is_iterated_once(make, server):
    server.script(text())
    read, result, _ = steps(make())
    assert result() is result()
    assert "only once" in fails("invalid_request", read).message
    assert len(server.requests) == 1


def test_a_failure_is_raised_from_the_iteration_and_again_for_the_result(make, server):
    server.script(sse(chunk("He")))
    read, result, _ = steps(make())
    assert fails("stream_incomplete", read) is fails("stream_incomplete", result)


def test_a_closed_stream_has_no_result(make, server):
    _, result, close = steps(make())
    close()
    assert ("closed before" in fails("invalid_request", result).message, server.requests) == (True, [])


def test_a_stream_whose_reply_came_all_at_once_still_shows_it(make, server):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "whole"}]}
    response = {"status": "completed", "output": [message], "usage": {"input_tokens": 1, "output_tokens": 1}}
    server.script(sse({"type": "response.completed", "response": response}))
    chunks = []
    make(OpenAI("model", base_url=server.url)).streamed("hi", chunks=chunks)
    assert chunks == [TextDelta("whole"), UsageChunk(Usage(1, 1, 2))]
