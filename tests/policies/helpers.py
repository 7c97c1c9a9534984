"""What the tests of the policies share."""

import asyncio
import contextlib
import threading
import time
from concurrent.futures import Future

import msgspec
import pytest

from vernllm import LLMError, define_tool

PATIENCE = 10.0


class Weather(msgspec.Struct):
    """Current weather for a city."""

    city: str


WEATHER = define_tool("get_weather", Weather)


class Seen(list):
    """A hook that keeps what it is given."""

    def __call__(self, value):
        self.append(value)

    def of(self, kind):
        return [event for event in self if event.kind == kind]


class Gate:
    """A server step that holds its requests until it is opened."""

    def __init__(self, step):
        self._step = step
        self._opened = threading.Event()
        self.arrived = 0

    def __call__(self, request):
        self.arrived += 1
        self._opened.wait(PATIENCE)
        return self._step

    def open(self):
        self._opened.set()


class Store:
    """A `StateStore` in memory, with a time of its own, that can be made to fail."""

    def __init__(self):
        self.values, self.writes, self.now, self.down = {}, 0, 0.0, False
        self._lock = threading.Lock()

    def update(self, key, change, ttl):
        with self._lock:
            if self.down:
                raise ConnectionError("the store is down")
            if (value := change(self.values.get(key), self.now)) is not None:
                self.values[key] = value
                self.writes += 1


def fails(code, function, *args, **options):
    """The error that the function raises, which must have this code."""
    with pytest.raises(LLMError) as caught:
        function(*args, **options)
    assert caught.value.code == code, caught.value
    return caught.value


def raising(error):
    def hook(*args):
        raise error

    return hook


def in_background(driver, *args, method="call", **options):
    """Makes a call on another thread. The future gives its result, or its error as a value."""
    future = Future()

    def work():
        try:
            outcome = getattr(driver.llm, method)(*args, **options)
            future.set_result(asyncio.run(outcome) if driver.is_async else outcome)
        except Exception as error:
            future.set_result(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def until(condition):
    gives_up_at = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < gives_up_at, "the condition never held"
        time.sleep(0.001)


async def until_async(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


@contextlib.contextmanager
def reading(driver, *args, **options):
    """Opens a stream on either client, gives a function that reads one chunk, and leaves early."""
    opened = driver.llm.stream(*args, **options)
    if not driver.is_async:
        with opened:
            yield iter(opened).__next__
        return
    chunks = aiter(opened)

    async def read():
        return await anext(chunks)

    try:
        yield lambda: driver.runner.run(read())
    finally:
        driver.runner.run(opened.aclose())
