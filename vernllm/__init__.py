"""Call LLMs from production code: typed tool calls, checked replies, retries, fallback and caching."""

from vernllm import caches, providers
from vernllm._client import AsyncVernLLM, VernLLM
from vernllm._policy.backoff import RetryBudget, RetryBudgetStatus
from vernllm._policy.buckets import AIMD, RateLimit, RateLimitStatus
from vernllm._policy.circuit import CircuitBreaker, CircuitStatus, CooldownBackoff, Rolling
from vernllm._policy.fallback import default_fallback_on
from vernllm._policy.limiter import Limiter
from vernllm._policy.middleware import Middleware
from vernllm._settings import ClientOptions, Target, TargetLike, TargetOptions
from vernllm._stream import AsyncStream, Stream
from vernllm._values.chunks import Chunk, ReasoningDelta, TextDelta, ToolCallDelta, UsageChunk
from vernllm._values.clock import Clock
from vernllm._values.codes import ErrorCode, ErrorType, GaveUp
from vernllm._values.errors import (
    Attempt,
    FallbackExhaustedError,
    InvalidRequestError,
    LLMError,
    OutputError,
    OverloadError,
    ProviderError,
    ToolCallError,
)
from vernllm._values.events import (
    CacheEvent,
    CircuitState,
    CircuitStateEvent,
    Event,
    FallbackEvent,
    RateLimitedEvent,
    Refund,
    Reservation,
    RetryEvent,
    UsageEvent,
    UsageFailureEvent,
)
from vernllm._values.issues import (
    CapabilityIssue,
    DuplicateToolsIssue,
    HistoryIssue,
    Issue,
    SchemaIssue,
    ToolCallIssue,
    ToolChoiceIssue,
)
from vernllm._values.media import PDF, Block, Image
from vernllm._values.prompt import Effort
from vernllm._values.request import (
    CachedCallOptions,
    CallOptions,
    GenerationOptions,
    Request,
    WholeCallOptions,
)
from vernllm._values.results import Content, FinishReason, HistoryItem, Meta, Origin, Result, ToolCalls
from vernllm._values.tools import Tool, ToolChoice, ToolOptions, define_tool, json_schema
from vernllm._values.transcript import dump_history, load_history
from vernllm._values.turns import Assistant, ReasoningState, ToolCall, ToolResult, User, UserContent
from vernllm._values.usage import Price, Usage
from vernllm._version import __version__

__all__ = [
    "AIMD",
    "PDF",
    "Assistant",
    "AsyncStream",
    "AsyncVernLLM",
    "Attempt",
    "Block",
    "CacheEvent",
    "CachedCallOptions",
    "CallOptions",
    "CapabilityIssue",
    "Chunk",
    "CircuitBreaker",
    "CircuitState",
    "CircuitStateEvent",
    "CircuitStatus",
    "ClientOptions",
    "Clock",
    "Content",
    "CooldownBackoff",
    "DuplicateToolsIssue",
    "Effort",
    "ErrorCode",
    "ErrorType",
    "Event",
    "FallbackEvent",
    "FallbackExhaustedError",
    "FinishReason",
    "GaveUp",
    "GenerationOptions",
    "HistoryIssue",
    "HistoryItem",
    "Image",
    "InvalidRequestError",
    "Issue",
    "LLMError",
    "Limiter",
    "Meta",
    "Middleware",
    "Origin",
    "OutputError",
    "OverloadError",
    "Price",
    "ProviderError",
    "RateLimit",
    "RateLimitStatus",
    "RateLimitedEvent",
    "ReasoningDelta",
    "ReasoningState",
    "Refund",
    "Request",
    "Reservation",
    "Result",
    "RetryBudget",
    "RetryBudgetStatus",
    "RetryEvent",
    "Rolling",
    "SchemaIssue",
    "Stream",
    "Target",
    "TargetLike",
    "TargetOptions",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallError",
    "ToolCallIssue",
    "ToolCalls",
    "ToolChoice",
    "ToolChoiceIssue",
    "ToolOptions",
    "ToolResult",
    "Usage",
    "UsageChunk",
    "UsageEvent",
    "UsageFailureEvent",
    "User",
    "UserContent",
    "VernLLM",
    "WholeCallOptions",
    "__version__",
    "caches",
    "default_fallback_on",
    "define_tool",
    "dump_history",
    "json_schema",
    "load_history",
    "providers",
]
