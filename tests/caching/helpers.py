"""What the caching tests share: backends of a user's own, and ways to hold calls in flight."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from vernllm import AsyncVernLLM, VernLLM, define_tool

PATIENCE = 20


class Weather(msgspec.Struct):
    """Current weather for a city."""

    city: str


WEATHER = define_tool("get_weather", Weather)


def until(condition):
    """Waits for what another thread or process does, and returns it."""
    gives_up_at = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < gives_up_at, "it never happened"
        time.sleep(0.005)
    return outcome


class Gate:
    """A server step that holds requests until it is opened."""

    def __init__(self, step):
        self._step = step
        self._reached, self._opened = threading.Event(), threading.Event()

    def __call__(self, request):
        self._reached.set()
        self._opened.wait(PATIENCE)
        return self._step

    def reached(self):
        assert self._reached.wait(PATIENCE)

    def open(self):
        self._opened.set()


class DictCache:
    """The least that a backend can be. Nothing expires."""

    def __init__(self):
        self.entries = {}

    def get(self, key):
        return self.entries.get(key)

    def set(self, key, value, ttl):
        self.entries[key], self.ttl = value, ttl

    def delete(self, key):
        self.entries.pop(key, None)


class BrokenCache:
    def get(self, *args):
        raise OSError("the disk is gone")

    set = delete = get


class Crowd:
    """A client whose calls run in the background, as threads or as tasks. Each method gives a future."""

    def __init__(self, is_async, target, **options):
        self.is_async = is_async
        self.llm = (AsyncVernLLM if is_async else VernLLM)(target, **options)
        self._threads = ThreadPoolExecutor(64)
        if is_async:
            self._loop = asyncio.new_event_loop()
            self._threads.submit(self._loop.run_forever)

    def _start(self, work, *args, **options):
        if self.is_async:
            return asyncio.run_coroutine_threadsafe(work(*args, **options), self._loop)
        return self._threads.submit(work, *args, **options)

    def __getattr__(self, name):
        return lambda *args, **options: self._start(getattr(self.llm, name), *args, **options)

    def streamed(self, *args, **options):
        """The future gives the chunks and the result."""

        def read():
            with self.llm.stream(*args, **options) as stream:
                return list(stream), stream.result()

        async def read_async():
            async with self.llm.stream(*args, **options) as stream:
                return [chunk async for chunk in stream], await stream.result()

        return self._start(read_async if self.is_async else read)

    def close(self):
        if self.is_async:
            self.aclose().result(PATIENCE)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._threads.shutdown()
            self._loop.close()
        else:
            self.llm.close()
            self._threads.shutdown(wait=False)
