"""Both clients behind one blocking interface. `llm` is the real client."""

import asyncio

import vernllm


class SyncDriver:
    is_async = False

    def __init__(self, target, **options):
        self.llm = vernllm.VernLLM(target, **options)

    def __getattr__(self, name):
        return getattr(self.llm, name)

    def streamed(self, *args, chunks=None, **options):
        """Reads a whole stream, appending to `chunks`, and returns its result."""
        with self.llm.stream(*args, **options) as stream:
            for chunk in stream:
                if chunks is not None:
                    chunks.append(chunk)
            return stream.result()

    def ask(self, *args, stream, **options):
        return (self.streamed if stream else self.call)(*args, **options)


class AsyncDriver(SyncDriver):
    is_async = True

    def __init__(self, target, **options):
        self.llm = vernllm.AsyncVernLLM(target, **options)
        self.runner = asyncio.Runner()

    def __getattr__(self, name):
        def blocking(*args, **options):
            outcome = getattr(self.llm, name)(*args, **options)
            return self.runner.run(outcome) if asyncio.iscoroutine(outcome) else outcome

        return blocking

    def streamed(self, *args, chunks=None, **options):
        async def read():
            async with self.llm.stream(*args, **options) as stream:
                async for chunk in stream:
                    if chunks is not None:
                        chunks.append(chunk)
                return await stream.result()

        return self.runner.run(read())

    def close(self):
        self.runner.run(self.llm.aclose())
        self.runner.close()
