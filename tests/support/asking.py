"""Asks one question, with tools, of a server that gives a chosen reply."""

import pytest

from tests.support.request_matrix import QUESTION, TOOLS
from vernllm import LLMError

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def asker(llm, server):
    def answered_with(step, stream=True, **options):
        server.script(step)
        return llm.ask(QUESTION, stream=stream, **{"tools": TOOLS, **options})

    return answered_with


def error_of(ask, *args, **options):
    with pytest.raises(LLMError) as raised:
        ask(*args, **options)
    return raised.value
