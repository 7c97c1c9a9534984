"""Cache backends. Each serves both clients."""

from importlib import import_module
from typing import TYPE_CHECKING

from vernllm.caches._memory import MemoryCache
from vernllm.caches._protocols import Cache, Lease, StateStore

__all__ = ["Cache", "Lease", "MemoryCache", "RedisCache", "SQLiteCache", "StateStore", "TieredCache"]

# A program pays to import only the backends that it uses.
_MODULES = {"RedisCache": "_redis", "SQLiteCache": "_sqlite", "TieredCache": "_tiered"}

if TYPE_CHECKING:
    from vernllm.caches._redis import RedisCache
    from vernllm.caches._sqlite import SQLiteCache
    from vernllm.caches._tiered import TieredCache
else:

    def __getattr__(name: str) -> type[Cache]:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
