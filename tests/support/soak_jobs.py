"""The calls of a soak, and the judgement of each outcome."""

import asyncio
import contextlib
import random
import threading
import time
from collections import Counter

import msgspec

from tests.support.flaky_server import JOB, answer_to
from vernllm import LLMError, TextDelta, define_tool

# Three attempts on each of two targets, each with a timeout and a wait for the limiter, end well before this.
_HANG_SECONDS = 120


class Record(msgspec.Struct):
    """Records a job."""

    job: str


_OPTIONS = {"text": {}, "tools": {"tools": (define_tool("record", Record),)}, "schema": {"schema": Record}}


class Job:
    """One call. Everything about it follows from the seed and its number."""

    def __init__(self, seed, number, clients):
        rng = random.Random(f"{seed}:{number}")
        self.llm, self.id, self.kind = rng.choice(clients), f"call-{number}", rng.choice(list(_OPTIONS))
        cached, self.streamed = rng.random() < 0.15, rng.random() < 0.4
        # Cached calls share a name with their neighbours, so that they meet in flight and in the cache.
        self.name = f"job-{f'shared{number // 300}' if cached else number}-{self.kind}"
        self.options = {**_OPTIONS[self.kind], "request_id": self.id, **({"ttl": 60} if cached else {})}
        self.method = self.llm.stream if self.streamed else self.llm.cached_call if cached else self.llm.call
        if rng.random() < 0.02:
            self.options["deadline"] = 10 ** rng.uniform(-4, 0)
        self.cancel_after = 10 ** rng.uniform(-4, 0) if rng.random() < 0.07 else None
        self.leave_after = rng.randint(1, 3) if rng.random() < 0.1 else None
        self.closes = self.leave_after is None or rng.random() < 0.5  # Otherwise the stream is just dropped.
        self.chunks = []

    def _leaves_at(self, chunk):
        self.chunks.append(chunk)
        return len(self.chunks) == self.leave_after

    def run(self):
        """The result, or `None` for an abandoned stream."""
        outcome = self.method(self.name, **self.options)
        if not self.streamed:
            return outcome
        with outcome if self.closes else contextlib.nullcontext():
            return None if any(map(self._leaves_at, outcome)) else outcome.result()

    async def run_async(self):
        outcome = self.method(self.name, **self.options)
        if not self.streamed:
            return await outcome
        async with outcome if self.closes else contextlib.nullcontext():
            async for chunk in outcome:
                if self._leaves_at(chunk):
                    return None
            return await outcome.result()

    def is_answered_by(self, result):
        meta = result.meta
        if meta.request_id != self.id or (
            meta.origin == "provider" and meta.provider_request_id != self.name
        ):
            return False
        if self.kind == "tools":
            return [call.arguments for call in getattr(result, "tool_calls", ())] == [Record(self.name)] * 2
        text = "".join(answer_to(self.name))
        previewed = "".join(chunk.text for chunk in self.chunks if isinstance(chunk, TextDelta))
        expected = text if self.kind == "text" else Record(self.name)
        return result.content == expected and previewed == (text if self.streamed else "")

    def is_failed_by(self, error):
        return (
            isinstance(error, LLMError)
            and error.type not in ("unknown", "invalid_params")
            and error.request_id == self.id
            and set(JOB.findall(str(error.to_dict()))) <= {self.name}
            and (error.code != "deadline_exceeded" or "deadline" in self.options)
        )


class Tally:
    """Runs jobs and counts how they end."""

    def __init__(self):
        self.outcomes, self.errors, self.events, self.breaches = Counter(), Counter(), Counter(), []
        self.slowest = 0.0
        self._lock = threading.Lock()

    def on_event(self, event):
        with self._lock:
            self.events[event.kind] += 1

    def run(self, job):
        with self._judging(job):
            self._judge(job, job.run())

    async def run_async(self, job):
        with self._judging(job):
            task, cancelled = asyncio.create_task(job.run_async()), False
            if job.cancel_after is not None:
                await asyncio.wait([task], timeout=job.cancel_after)
                cancelled = task.cancel()
            await asyncio.wait([task])
            if cancelled != task.cancelled():
                self.breaches.append(f"{job.id}: a cancellation was lost or made up: {task!r}")
            elif cancelled:
                self._count("cancelled")
            else:
                self._judge(job, task.result())

    def _count(self, outcome):
        with self._lock:
            self.outcomes[outcome] += 1

    def _judge(self, job, result):
        if result is not None and not job.is_answered_by(result):
            self.breaches.append(f"{job.id}: a wrong result for {job.name}: {result!r:.600}")
        self._count("abandoned" if result is None else result.meta.origin)

    @contextlib.contextmanager
    def _judging(self, job):
        started = time.monotonic()
        try:
            yield
        except Exception as error:
            self._count("failed")
            if job.is_failed_by(error):
                with self._lock:
                    self.errors[error.code] += 1
            else:
                self.breaches.append(f"{job.id}: a foreign exception for {job.name}: {error!r:.600}")
        took = time.monotonic() - started
        self.slowest = max(self.slowest, took)
        if took > _HANG_SECONDS:
            self.breaches.append(f"{job.id}: took {took:.0f} s")
