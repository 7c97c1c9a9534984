"""One process of a fleet. It reads a JSON order from each line of its input, and answers with a line."""

import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.caching.helpers import Crowd
from vernllm import CircuitBreaker, LLMError, RateLimit
from vernllm.caches import RedisCache
from vernllm.providers import OpenAIChat


class Member(logging.Handler):
    llm = redis = None

    def __init__(self, is_async):
        super().__init__(logging.WARNING)
        self.is_async = is_async
        logging.getLogger("vernllm").addHandler(self)

    def emit(self, record):
        self.logged.append(record.getMessage())

    def configure(self, provider, redis, breaker=None, limit=None):
        if self.llm:
            self.llm.close()
            self.redis.close()
        self.logged, self.reserved, self.pending = [], [], []
        self.redis = RedisCache(**redis)
        self.llm = Crowd(
            self.is_async,
            OpenAIChat("m", base_url=provider),
            cache=self.redis,
            circuit_breaker=CircuitBreaker(store=self.redis, **breaker or {}),
            rate_limit=limit and RateLimit(store=self.redis, **limit),
            max_retries=0,
            reserve_usage=self.reserved.append,
        )

    def start(self, method, count=1, question="Hi"):
        self.pending += [getattr(self.llm, method)(question) for _ in range(count)]

    def finish(self):
        """The origin of each result, or the code of each error."""
        pending, self.pending = self.pending, []
        return [_outcome(future) for future in pending]

    def run(self, *args):
        self.start(*args)
        return self.finish()

    def begun(self):
        return len(self.reserved)

    def warnings(self):
        return self.logged

    def circuit(self):
        return self.llm.circuit_status().result().state

    def count(self, times):
        def add_one(_):
            self.redis.update("count", lambda value, now: b"%d" % (int(value or 0) + 1), 60)

        with ThreadPoolExecutor(8) as threads:
            list(threads.map(add_one, range(times)))


def _outcome(future):
    try:
        result = future.result(30)
    except LLMError as error:
        return error.code
    return result and result.meta.origin


if __name__ == "__main__":
    member = Member(sys.argv[1] == "async")
    for line in sys.stdin:
        name, args, options = json.loads(line)
        print(json.dumps(getattr(member, name)(*args, **options)), flush=True)
    if member.llm:
        member.llm.close()
