"""Kinds of reply that have tripped other clients. The cases are synthetic, and their expected values model-labelled."""

import json
from pathlib import Path

import pytest

from tests.support.server import Response
from vernllm import LLMError, TextDelta, define_tool, providers

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "fixtures" / "quirks.jsonl").read_bytes().splitlines()
]
PROVIDERS = {
    "openai_chat": providers.OpenAIChat,
    "openai_responses": providers.OpenAI,
    "anthropic": providers.Anthropic,
    "gemini": providers.Gemini,
    "bedrock": lambda model, **options: providers.Bedrock(model, region="us-east-1", **options),
}


def cases(*, failing):
    chosen = [case for case in CASES if (case["expect"]["kind"] == "error") == failing]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case["id"])


@pytest.fixture
def ask(case, client, server):
    body = case["body"].encode()
    server.script(
        Response(iter([body[at : at + 7] for at in range(0, len(body), 7)]), case["status"], case["headers"])
    )
    llm = client(
        PROVIDERS[case["protocol"]](case["model"], api_key="dummy-key", base_url=server.url), max_retries=0
    )
    tools = [define_tool(tool["name"], tool["parameters"]) for tool in case["tools"]]
    if case["stream"]:
        return lambda chunks: llm.streamed("Hi", tools=tools, max_tokens=1024, chunks=chunks)
    return lambda chunks: llm.call("Hi", tools=tools, max_tokens=1024)


@cases(failing=True)
def test_a_faulty_reply_gets_its_code(case, ask):
    with pytest.raises(LLMError) as caught:
        ask([])
    assert caught.value.code == case["expect"]["code"]


@cases(failing=False)
def test_an_unusual_reply_is_read(case, ask):
    expected, chunks = case["expect"], []
    result = ask(chunks)
    calls = getattr(result, "tool_calls", ())
    assert (result.type, result.content or "") == (expected["kind"], expected["text"])
    assert [(call.id, call.name, call.arguments) for call in calls] == [
        (want["id"] or call.id, want["name"], want["arguments"])
        for want, call in zip(expected["tool_calls"], calls, strict=True)
    ]
    assert len({call.id for call in calls if call.id}) == len(calls)
    if case["stream"]:
        assert "".join(chunk.text for chunk in chunks if isinstance(chunk, TextDelta)) == expected["text"]
