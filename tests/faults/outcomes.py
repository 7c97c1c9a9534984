"""How a call ended, in a form that tests can compare."""

import pytest

from tests.support.protocols import Call
from tests.support.request_matrix import WEATHER
from vernllm import LLMError

TEXT = ("Bl\u00e5b\u00e6r ", "\u2028\u0085\U0001f600", " data: [DONE]\n\n")
CALLS = (Call("get_weather", '{"city":"Troms\u00f8"}'), Call("get_weather", '{"city":"Oslo","unit":"F"}'))

text_or_calls = pytest.mark.parametrize("parts", [TEXT, (TEXT[0], *CALLS)], ids=["text", "calls"])


def ask(llm, stream=False, **options):
    return llm.ask("Hello?", stream=stream, **{"tools": [WEATHER], **options})


def failure(llm, stream=False, **options):
    with pytest.raises(LLMError) as raised:
        ask(llm, stream, **options)
    return raised.value


def outcome(llm, stream=False, **options):
    """The error's code, or the result's text and calls."""
    try:
        result = ask(llm, stream, **options)
    except LLMError as error:
        return error.code
    return result.content, [(call.name, call.raw_arguments) for call in getattr(result, "tool_calls", ())]


def whole(parts):
    """The outcome of a reply of these parts."""
    calls = [(part.name, part.arguments) for part in parts if isinstance(part, Call)]
    return "".join(part for part in parts if isinstance(part, str)) or None, calls
