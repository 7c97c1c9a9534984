"""A conversation moves between services, and reasoning state goes back to its issuer alone."""

import json

import msgspec
import pytest

from tests.support.protocols import PROTOCOLS, Call, every_protocol
from tests.support.replies import chat, completion
from tests.support.request_matrix import QUESTION, TOOLS
from vernllm import User, dump_history, load_history

STATE = "c2lnbmVkLXJlYXNvbmluZw=="
THOUGHT = "private train of thought"


def signed(protocol):
    """A reply with two calls, and reasoning state where this protocol puts it."""
    reply = protocol.value("Checking.", Call("get_weather", '{"city":"Oslo"}'), Call("get_time"))
    match repr(protocol):
        case "chat":
            details = [{"type": "reasoning.text", "text": THOUGHT, "signature": STATE}]
            reply["choices"][0]["message"]["reasoning_details"] = details
        case "responses":
            summary = [{"type": "summary_text", "text": THOUGHT}]
            reply["output"].insert(
                0, {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": STATE}
            )
        case "anthropic":
            reply["content"].insert(0, {"type": "thinking", "thinking": THOUGHT, "signature": STATE})
        case "gemini":
            parts = reply["candidates"][0]["content"]["parts"]
            parts[1]["thoughtSignature"] = STATE
            parts.insert(0, {"text": THOUGHT, "thought": True})
        case "bedrock":
            block = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": STATE}}}
            reply["output"]["message"]["content"].insert(0, block)
    return msgspec.json.encode(reply)


@pytest.fixture
def issued(client, new_server, protocol):
    """A history that went through the cache and through storage, with its issuer's client and server."""
    server = new_server(signed(protocol), protocol.reply("Done."))
    llm = client(protocol.provider(server.url))
    llm.cached_call(QUESTION, tools=TOOLS)
    result = llm.cached_call(QUESTION, tools=TOOLS)
    assert (result.meta.origin, result.content, result.reasoning) == ("cache", "Checking.", THOUGHT)
    outputs = [call.result(f"output of {call.name}") for call in result.tool_calls]
    return load_history(dump_history([User(QUESTION), result, *outputs])), llm, server


@every_protocol
def test_state_goes_back_to_its_issuer(issued):
    history, llm, server = issued
    assert llm.call(history=history, tools=TOOLS).content == "Done."
    assert STATE in json.dumps(server.requests[-1].json)


@every_protocol
@pytest.mark.parametrize("other", PROTOCOLS, ids=repr)
def test_another_service_gets_the_turn_without_it(issued, client, new_server, other):
    history, _, _ = issued
    server = new_server(other.reply("Done."))
    assert client(other.provider(server.url)).call(history=history, tools=TOOLS).content == "Done."
    sent = json.dumps(server.requests[0].json)
    assert (STATE in sent, THOUGHT in sent) == (False, False)
    assert [sent.count(text) for text in ("Checking.", "output of get_weather", "output of get_time")] == [
        1,
        1,
        1,
    ]


def test_a_compatible_vendors_other_model_gets_no_reasoning(client, server):
    server.script(completion({"content": "Oslo.", "reasoning": THOUGHT}))
    llm = client(chat(server, "openai/gpt-oss-120b", vendor="groq"))
    history = [User(QUESTION), llm.call(QUESTION)]
    llm.call("Sure?", history=history)
    llm.call("Sure?", history=history, model="llama-3.3-70b-versatile")
    assert [THOUGHT.encode() in request.body for request in server.requests[1:]] == [True, False]
