"""Real replies from a real model, on all three of llama.cpp's endpoints."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import msgspec
import pytest

from vernllm import LLMError, TextDelta, ToolCallDelta, User, define_tool
from vernllm.providers import Anthropic, OpenAI, OpenAIChat

QUICKSTART = Path(__file__).parents[2] / "docs" / "examples" / "quickstart.py"
QUESTION = "What is the weather in Oslo?"


class Weather(msgspec.Struct):
    """Get the current weather for a city."""

    city: str


class Capital(msgspec.Struct):
    city: str
    continent: Literal["Europe", "Asia", "Africa"]


weather = define_tool("get_weather", Weather)

PROVIDERS = {
    "chat": lambda url: OpenAIChat("smollm2", base_url=f"{url}/v1"),
    "responses": lambda url: OpenAI("smollm2", base_url=f"{url}/v1"),
    "messages": lambda url: Anthropic("smollm2", base_url=url),
}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(params=PROVIDERS)
def llm(request, client, llama_url):
    return client(PROVIDERS[request.param](llama_url), temperature=0, max_tokens=100)


@pytest.fixture
def chat(client, llama_url):
    return client(PROVIDERS["chat"](llama_url), temperature=0, max_tokens=100)


@either_way
def test_a_typed_tool_call_and_its_result_make_a_round_trip(llm, stream):
    result = llm.ask(QUESTION, tools=[weather], tool_choice="required", stream=stream)
    assert [(call.name, call.arguments) for call in result.tool_calls] == [("get_weather", Weather("Oslo"))]
    assert result.usage.input_tokens > 0
    assert result.usage.output_tokens > 0

    history = [User(QUESTION), result, result.tool_calls[0].result("It is snowing in Oslo, at -4 C.")]
    # Unless told so, this small model repeats its call.
    nudge = "Now answer my question in plain English, without calling a tool."
    answer = llm.ask(nudge, history=history, tools=[weather], tool_choice="none", stream=stream)
    assert "snow" in answer.content.lower()


def test_streamed_fragments_add_up_to_the_call(llm):
    chunks = []
    result = llm.streamed(QUESTION, tools=[weather], tool_choice="required", chunks=chunks)
    fragments = [chunk.arguments for chunk in chunks if isinstance(chunk, ToolCallDelta)]
    assert len(fragments) > 1
    assert json.loads("".join(fragments)) == {"city": "Oslo"}
    assert "".join(c.text for c in chunks if isinstance(c, TextDelta)) == (result.content or "")


@either_way
def test_structured_output(chat, stream):
    result = chat.ask("What is the capital of France? Answer in JSON.", schema=Capital, stream=stream)
    assert result.content == Capital("Paris", "Europe")


@pytest.mark.parametrize("endpoint", ["responses", "messages"])
def test_an_endpoint_that_ignores_the_schema_gives_an_error(client, llama_url, endpoint):
    llm = client(PROVIDERS[endpoint](llama_url), temperature=0, max_tokens=100)
    with pytest.raises(LLMError) as caught:
        llm.call("What is the capital of France?", schema=Capital)
    assert caught.value.code == "invalid_json"


@either_way
def test_a_cut_off_call_is_never_a_result(llm, stream):
    with pytest.raises(LLMError) as caught:
        llm.ask(QUESTION, tools=[weather], tool_choice="required", max_tokens=18, stream=stream)
    assert caught.value.code == "output_truncated"


def test_cut_text_is_marked(llm):
    assert llm.call("Describe the ocean at length.", max_tokens=5).finish_reason == "length"


def test_a_prompt_beyond_the_context_is_named(llm):
    with pytest.raises(LLMError) as caught:
        llm.call("word " * 3000)
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("target", "variable", "path"),
    [
        ("openai-chat:smollm2", "OPENAI", "/v1"),
        ("openai:smollm2", "OPENAI", "/v1"),
        ("anthropic:smollm2", "ANTHROPIC", ""),
    ],
)
def test_the_quickstart(llama_url, target, variable, path):
    settings = {f"{variable}_BASE_URL": llama_url + path, f"{variable}_API_KEY": "dummy"}
    run = subprocess.run(
        [sys.executable, QUICKSTART, target], env=os.environ | settings, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "Weather(city='Oslo')" in run.stdout
    assert "Answer: " in run.stdout
