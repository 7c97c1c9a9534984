"""What goes to Anthropic, checked against its SDK where the SDK can tell."""

import base64

import anthropic
import pytest
from anthropic.types import message_create_params

from tests.support.request_matrix import (
    DOCUMENT,
    PNG,
    QUESTION,
    REJECTION,
    REQUESTS,
    TOOLS,
    Stop,
    assert_fits,
    sent,
)
from vernllm import Assistant, Image, LLMError, ToolCall, ToolResult, User
from vernllm.providers import Anthropic

KEY = "test-key-0123456789"
EPHEMERAL = {"type": "ephemeral"}


@pytest.fixture
def send(client, server):
    def request(keywords, model="claude-sonnet-4-6", stream=False, **options):
        llm = client(Anthropic(model, api_key=KEY, base_url=server.url, **options))
        return sent(llm, server, keywords, stream=stream)

    return request


def blocks_of(body, kind):
    contents = [message["content"] for message in body["messages"] if isinstance(message["content"], list)]
    return [block for content in contents for block in content if block["type"] == kind]


@pytest.mark.parametrize("name", sorted(REQUESTS.keys() - {"seed"}))
def test_bodies_fit_the_sdk_types(send, name):
    for model, stream in [("claude-sonnet-4-6", False), ("claude-haiku-4-5", True)]:
        body = send(REQUESTS[name], model, stream).json
        for option in (
            "temperature",
            "top_p",
        ):  # Older models take them, though the SDK no longer lists them.
            assert body.pop(option, None) == REQUESTS[name].get(option)
        kind = "MessageCreateParamsStreaming" if stream else "MessageCreateParamsNonStreaming"
        assert_fits(body, getattr(message_create_params, kind))
        roles = [message["role"] for message in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        ids = [block["id"] for block in blocks_of(body, "tool_use")]
        assert ids == [block["tool_use_id"] for block in blocks_of(body, "tool_result")]
        assert len(set(ids)) == len(ids)
        assert all(i.isascii() and i.replace("_", "").replace("-", "").isalnum() for i in ids)


@pytest.mark.parametrize("path", ["", "/", "/gateway/anthropic"])
def test_address_and_headers_are_the_sdks(client, server, path):
    ours = sent(client(Anthropic("m", api_key=KEY, base_url=server.url + path)), server, REQUESTS["text"])
    with (
        anthropic.Anthropic(api_key=KEY, base_url=server.url + path) as sdk,
        pytest.raises(anthropic.BadRequestError),
    ):
        sdk.messages.create(model="m", max_tokens=16_000, messages=[{"role": "user", "content": QUESTION}])
    theirs = server.requests[-1]
    assert (ours.path, ours.json) == (theirs.path, theirs.json)
    for name in ("authorization", "x-api-key", "content-type"):
        assert ours.headers.get(name) == theirs.headers.get(name)
    assert ours.headers["anthropic-version"] == "2023-06-01"  # The SDK's later version has no temperature.


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_a_key_from_the_environment_goes_only_to_the_address_from_there(
    client, server, monkeypatch, variable
):
    monkeypatch.setenv(variable, KEY)
    assert Anthropic("m").endpoint == "https://api.anthropic.com"
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert sent(client(Anthropic("m")), server, REQUESTS["text"]).headers["authorization"] == f"Bearer {KEY}"
    elsewhere = sent(client(Anthropic("m", base_url=server.url)), server, REQUESTS["text"])
    assert KEY not in str(elsewhere.headers)


def test_a_missing_key_names_its_variable():
    with pytest.raises(LLMError, match="ANTHROPIC_API_KEY"):
        Anthropic("m")


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("tools", "tool_choice", None),
        ("choice_none", "tool_choice", {"type": "none"}),
        ("choice_required", "tool_choice", {"type": "any"}),
        ("choice_named", "tool_choice", {"type": "tool", "name": "get_weather"}),
        ("no_parallel_calls", "tool_choice", {"type": "auto", "disable_parallel_tool_use": True}),
        ("system_prompt", "system", "Be brief."),
        ("temperature", "stop_sequences", ["END"]),
        ("prompt_cache", "cache_control", EPHEMERAL),
        ("prompt_cache", "system", [{"type": "text", "text": "Be brief.", "cache_control": EPHEMERAL}]),
    ],
)
def test_options_in_anthropics_spelling(send, name, field, value):
    assert send(REQUESTS[name]).json.get(field) == value


def test_only_strict_tools_are_strict(send):
    assert not any("strict" in tool for tool in send(REQUESTS["tools"]).json["tools"])
    tools = send(REQUESTS["strict_tools"]).json["tools"]
    assert [(t["strict"], t["input_schema"]["additionalProperties"]) for t in tools] == [(True, False)] * 3


def test_without_a_system_prompt_the_tools_are_cached_and_stay_unmarked_for_others(send):
    mark = {"type": "ephemeral", "ttl": "1h"}
    body = send({**REQUESTS["tools"], "prompt_cache": True, "extra_body": {"cache_control": mark}}).json
    assert [tool.get("cache_control") for tool in body["tools"]] == [None, None, mark]
    assert b"cache_control" not in send(REQUESTS["tools"]).body


def test_results_come_in_call_order_and_before_any_text(send):
    history = [*REQUESTS["parallel_results"]["history"], User("And tomorrow?")]
    assert send({"history": history, "tools": TOOLS}).json["messages"][-1]["content"] == [
        {"type": "tool_result", "tool_use_id": "call_1", "content": '{"celsius":4,"$ref":"#/station"}'},
        {"type": "tool_result", "tool_use_id": "call_2", "content": "No such city.", "is_error": True},
        {"type": "tool_result", "tool_use_id": "call_3"},
        {"type": "text", "text": "And tomorrow?"},
    ]


def test_nothing_blank_is_sent(send):
    step = [Assistant("\n\n", [ToolCall("a", "get_time", {})]), ToolResult("a", " ", is_error=True)]
    body = send({"history": [User(QUESTION), *step], "tools": TOOLS, "system_prompt": " "}).json
    assert "system" not in body
    assert blocks_of(body, "text") == []
    assert blocks_of(body, "tool_result")[0]["content"] == "Error"


def test_media_keeps_its_order_and_bytes(send):
    before, image, after = send(REQUESTS["image_data"]).json["messages"][0]["content"]
    assert (before["text"], after["text"]) == ("Before.", "After.")
    assert base64.b64decode(image["source"]["data"], validate=True) == PNG
    (document,) = blocks_of(send(REQUESTS["pdf_data"]).json, "document")
    assert (base64.b64decode(document["source"]["data"]), document["title"]) == (DOCUMENT, "report.pdf")


def test_json_mode_is_an_instruction_after_the_system_prompt(send):
    system = send({**REQUESTS["json_mode"], "system_prompt": "Be brief."}).json["system"]
    assert system.startswith("Be brief.\n\n")
    assert "JSON" in system


def test_a_schema_and_an_effort_share_the_output_config(send):
    config = send({**REQUESTS["schema"], "reasoning_effort": "low"}).json["output_config"]
    assert (config["effort"], config["format"]["schema"]["required"]) == ("low", ["title", "stops"])


def test_an_older_model_answers_a_schema_through_a_forced_tool(client, server):
    def answer(request):
        (tool,) = request.json["tools"]
        assert request.json["tool_choice"] == {"type": "tool", "name": tool["name"]}
        (key,) = tool["input_schema"]["properties"]
        block = {
            "type": "tool_use",
            "id": "a",
            "name": tool["name"],
            "input": {key: [{"city": "Oslo", "nights": 2}]},
        }
        return {"content": [block], "stop_reason": "tool_use"}

    llm = client(Anthropic("claude-sonnet-4-0", base_url=server.script(answer).url), max_retries=0)
    result = llm.call(QUESTION, schema=list[Stop])
    assert (result.type, result.content, result.finish_reason) == ("content", [Stop("Oslo", 2)], "stop")


@pytest.mark.parametrize(
    ("keywords", "capability"),
    [(REQUESTS["seed"], "seed"), ({"user_content": [Image(url="gs://bucket/cat.png")]}, "media_url")],
)
def test_what_the_format_cannot_carry_is_refused(client, server, keywords, capability):
    with pytest.raises(LLMError) as raised:
        client(Anthropic("m", base_url=server.script(REJECTION).url)).call(**keywords)
    assert (raised.value.code, raised.value.issues[0].capability) == ("unsupported_capability", capability)
    assert not server.requests
