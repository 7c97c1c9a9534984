"""Test doubles: a scripted provider whose replies pass through the real checks and policies, and a clock."""

from vernllm.testing._clock import FakeClock
from vernllm.testing._provider import FakeProvider, ScriptError
from vernllm.testing._script import (
    Scripted,
    dropped_connection,
    http_error,
    refusal,
    reply,
    timeout,
    tool_call,
    truncated,
)

__all__ = [
    "FakeClock", "FakeProvider", "ScriptError", "Scripted", "dropped_connection", "http_error", "refusal",
    "reply", "timeout", "tool_call", "truncated",
]  # fmt: skip
