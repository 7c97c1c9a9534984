"""Wire formats, and all that you need to write one of your own."""

from importlib import import_module
from typing import TYPE_CHECKING

from vernllm._values.errors import unsupported
from vernllm._values.prompt import AssistantTurn, PastCall, PastResult, Prompt, ToolTurn, Turn, UserTurn
from vernllm._values.reply import DraftCall, Reply
from vernllm._values.shape import Shape
from vernllm.providers._auth import ApiKey, Auth, KeyAuth
from vernllm.providers._base import Provider, ProviderOptions
from vernllm.providers._body import json_body
from vernllm.providers._profile import Profile
from vernllm.providers._sse import SseDecoder
from vernllm.providers._wire import HttpRequest, StreamDecoder

__all__ = [
    "Anthropic", "ApiKey", "AssistantTurn", "Auth", "Bedrock", "DraftCall", "Gemini", "HttpRequest", "KeyAuth",
    "OpenAI", "OpenAIChat", "PastCall", "PastResult", "Profile", "Prompt", "Provider", "ProviderOptions",
    "Reply", "Shape", "SseDecoder", "StreamDecoder", "ToolTurn", "Turn", "UserTurn", "Vovix", "json_body",
    "unsupported",
]  # fmt: skip

# A program pays to import only the formats that it uses.
_MODULES = {
    "Anthropic": "_anthropic",
    "Bedrock": "_bedrock",
    "Gemini": "_gemini",
    "OpenAI": "_responses",
    "OpenAIChat": "_chat",
    "Vovix": "_vovix",
}

if TYPE_CHECKING:
    from vernllm.providers._anthropic import Anthropic
    from vernllm.providers._bedrock import Bedrock
    from vernllm.providers._chat import OpenAIChat
    from vernllm.providers._gemini import Gemini
    from vernllm.providers._responses import OpenAI
    from vernllm.providers._vovix import Vovix
else:

    def __getattr__(name: str) -> type[Provider]:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
