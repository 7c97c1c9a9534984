"""Makes one call under a memory cap, and prints how it ended: `capped.py URL CLIENT PARSER METHOD`."""

import asyncio
import resource
import sys

import vernllm
from vernllm.providers import OpenAIChat

CAP = 768 * 2**20


def main(url, client, parser, method):
    provider = OpenAIChat("test-model", base_url=url)
    kind = vernllm.AsyncVernLLM if client == "async" else vernllm.VernLLM
    llm = kind(provider, http_parser=parser, max_retries=1, base_delay=0.001)
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    try:
        result = getattr(llm, method)("Hello?", json_mode=True)
        result = result.result() if method == "stream" else result
        print((asyncio.run(result) if client == "async" else result).type)
    except vernllm.LLMError as error:
        print(error.code, *["MemoryError"] * isinstance(error.__cause__, MemoryError))


if __name__ == "__main__":
    main(*sys.argv[1:])
