"""Cache backends. Each serves both clients."""

from vernllm.caches._memory import MemoryCache
from vernllm.caches._protocols import Cache, Lease, StateStore

__all__ = ["Cache", "Lease", "MemoryCache", "StateStore"]
